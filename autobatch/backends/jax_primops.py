"""The core primops in JAX's operations, with NumPy's answers at the edges."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autobatch.backends.interface import Tensor
from autobatch.backends.tables import Operations, library_of, unrewritten, with_rows
from autobatch.primops import core

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": lambda x, axes: jnp.sum(x, axes, x.dtype),
    "multiply": lambda x, axes: jnp.prod(x, axes, x.dtype),
    "minimum": jnp.min,
    "maximum": jnp.max,
    "bitwise_and": jnp.all,
    "bitwise_or": jnp.any,
}


def _reduce(x: Tensor, how: str, axes: tuple[int, ...]) -> Tensor:
    found = _REDUCTIONS[how](x, axes)
    if how in ("minimum", "maximum") and x.dtype.kind == "f":
        # Whether these keep a NaN depends on the device.
        return jnp.where(jnp.any(x != x, axes), np.nan, found)
    return found


def _divide(a: Tensor, b: Tensor) -> Tensor:
    # Even an eager division is compiled, and a scalar divisor there becomes a reciprocal.
    return jnp.divide(*unrewritten(jnp.where, a, b, np.array(np.nan, a.dtype)))


def _hinted(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, b, *hints: function(a, b)


def gather(table: Tensor, rows: Tensor) -> Tensor:
    return jnp.take(table, rows, 0, mode="clip")


def _take(array: Tensor, index: Tensor, axes: int) -> Tensor:
    return gather(array.reshape(math.prod(array.shape[:axes]), *array.shape[axes:]), index)


def _put(array: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return array.ravel().at[index.ravel()].set(values.ravel(), mode="clip").reshape(array.shape)


def _contract(a: Tensor, b: Tensor, subscripts: str) -> Tensor:
    # By default, an accelerator would round float32 operands to fewer bits.
    return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)


def _reinterpret(x: Tensor, dtype: Any) -> Tensor:
    return lax.bitcast_convert_type(lax.stop_gradient(x), dtype)


_SAME_NAME = (
    "absolute add bitwise_and bitwise_or bitwise_xor ceil equal floor fmod invert "
    "left_shift less less_equal multiply negative not_equal right_shift rint sqrt subtract"
)
OPERATIONS: Operations = {
    **{getattr(core, name): getattr(jnp, name) for name in _SAME_NAME.split()},
    **library_of(lax),
    core.divide: _divide,
    core.floor_divide: _hinted(jnp.floor_divide),
    core.remainder: _hinted(jnp.remainder),
    core.select: jnp.where,
    core.cast: lax.convert_element_type,
    core.reinterpret: _reinterpret,
    core.detach: lax.stop_gradient,
    core.take: _take,
    core.put: _put,
    core.concatenate: lambda *rows: jnp.concatenate(rows, -1),
    core.reshape: lambda x, shape: x.reshape(with_rows(shape, x)),
    core.reduce: _reduce,
    core.contract: _contract,
}
