"""The JAX backend: eagerly, and under jit, vmap, scan and differentiation."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import get_opaque_trace_state
from jax.interpreters.ad import JVPTracer

from autobatch.backends.interface import Backend, Flat, State, Tensor
from autobatch.backends.jax_dialect import JaxDialect, plain
from autobatch.backends.jax_primops import OPERATIONS
from autobatch.backends.jax_rules import forward_only, hosted, in_x64, raising, underived
from autobatch.backends.numpy_backend import NUMPY
from autobatch.instructions import Array, DType, PrimOp, TensorType
from autobatch.primops import core

_NARROWED = {np.dtype(f"{kind}8"): np.dtype(f"{kind}4") for kind in "iuf"}
_PROBE = np.zeros((), bool)
with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()
_register = functools.cache(jax.tree_util.register_pytree_node_class)


def _concrete(value: Tensor) -> Tensor | None:
    return value.to_concrete_value() if isinstance(value, Tracer) else value


def _is_reversed(value: Tensor) -> bool:
    return _is_reversed(value.primal) if isinstance(value, JVPTracer) else isinstance(value, Tracer)


@functools.lru_cache(maxsize=4096)
def _kept_wide(op: PrimOp, attrs: tuple[Hashable, ...]) -> Flat:
    operation: Flat = jax.jit(
        functools.partial(in_x64, lambda *args: [OPERATIONS[op](*args, *attrs)])
    )
    return operation


@functools.partial(jax.jit, donate_argnums=0)
def _scatter(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return table.at[rows].set(values, unique_indices=True, mode="drop", wrap_negative_indices=False)


@dataclass(frozen=True)
class JaxBackend(Backend):
    """Programs compute in 64 bits where Python would. With x64 off, their results are narrowed."""

    # Each call fills these in: the user's setting, whether an input has no value yet, and the
    # device that the inputs are committed to.
    x64: bool = field(default=True, repr=False)
    abstract: bool = field(default=False, repr=False)
    device: Any = field(default=None, repr=False)
    name, dialect = "JAX", JaxDialect()
    primops = frozenset(OPERATIONS)
    has_gradients = raises_when_compiled = calls_back = True
    stop_gradient = "jax.lax.stop_gradient"
    gradient_remedy = (
        "Use jax.jvp or jax.jacfwd, or else jax.grad outside jit, vmap and scan with "
        'engine="stackless" or "auto"'
    )
    widening_remedy = 'jax.config.update("jax_enable_x64", True)'

    @property
    def narrowed(self) -> Mapping[DType, DType]:
        return {} if self.x64 else _NARROWED

    def beside(self, values: Sequence[Any]) -> Self:
        known = [_concrete(x) for x in values]
        places = {y for x in known if x is not None and x.committed for y in x.devices()}
        abstract = self.abstract or any(x is None for x in known)
        device = places.pop() if len(places) == 1 else self.device
        return type(self)(jax.config.jax_enable_x64, abstract, device)

    def computing(self) -> AbstractContextManager[Any]:
        return jax.enable_x64(True)  # type: ignore[no-any-return]

    def users_settings(self) -> AbstractContextManager[Any]:
        return jax.enable_x64(self.x64)  # type: ignore[no-any-return]

    def register(self, container: type) -> None:
        _register(container)

    def apply(self, op: PrimOp, args: Sequence[Tensor], attrs: tuple[Hashable, ...]) -> Tensor:
        if not self.x64 and any(isinstance(x, Tracer) and _concrete(x) is not None for x in args):
            # Reverse mode comes back to this operation after the call is over.
            return _kept_wide(op, attrs)(*args)[0]
        return OPERATIONS[op](*args, *attrs)

    def convert(self, value: Any) -> Tensor:
        if isinstance(value, Tracer) and not jax.config.jax_enable_x64:
            # It may hold a NumPy array that is wider than its type, until JAX takes that in.
            return jnp.copy(plain(value))
        if isinstance(value, jax.Array):
            return plain(value)
        with self.computing():
            # A copy, since JAX may go on reading an array after its owner has changed it.
            return jnp.asarray(NUMPY.convert(value).copy())

    def adopt(self, value: Any) -> Tensor:
        if not isinstance(value, np.ndarray) or self.mode() != "eager":
            return self.convert(value)
        return jax.device_put(value, self.device, may_alias=True)

    def to_numpy(self, value: Tensor) -> Array:
        return np.asarray(_concrete(value) if _concrete(value) is not None else value)

    def type_of(self, value: Tensor) -> TensorType:
        value = plain(value)
        return TensorType(value.dtype, value.shape)

    def reshape(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        return self.apply(core.reshape, [value], (tuple(shape),))

    def transpose(self, value: Tensor, axes: Sequence[int]) -> Tensor:
        return jnp.transpose(value, axes)

    def broadcast(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        return jnp.broadcast_to(value, shape)

    def complex(self, real: Tensor, imag: Tensor) -> Tensor:
        return jax.lax.complex(real, imag)

    def concatenate(self, values: Sequence[Tensor]) -> Tensor:
        return jnp.concatenate(values)

    def arange(self, count: Tensor) -> Tensor:
        return jax.lax.iota(np.int64, count)

    def packing(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        return jnp.flatnonzero(mask), jnp.cumsum(mask) - 1

    def least(self, values: Tensor) -> Tensor:
        return jnp.min(values)

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:
        return self.apply(core.take, [table, rows], (1,))

    def table(self, rows: Tensor, row: TensorType) -> Tensor:
        return jnp.zeros((rows, *row.sizes), row.dtype)

    def scatter(self, table: Tensor, rows: Tensor, values: Tensor, needed: Tensor = None) -> Tensor:
        return _scatter(table, rows, values)

    def while_loop(
        self, more: Callable[[State], Tensor], body: Callable[[State], State], state: State
    ) -> State:
        if self.mode() == "eager":
            return super().while_loop(more, body, state)
        return list(jax.lax.while_loop(more, body, state))

    def mode(self) -> Literal["eager", "graph", "compiled"]:
        # Only where operations are staged does one on a constant give a tracer.
        staging = self.abstract or (
            self.is_tracing() and isinstance(jax.device_put(_PROBE), Tracer)
        )
        return "compiled" if staging else "eager"

    def stage(self, function: Flat, types: Sequence[TensorType], opaque: bool) -> Flat | None:
        if opaque and self.mode() == "eager":
            return None
        staged: Flat = jax.jit(function if self.x64 else functools.partial(in_x64, function))
        return staged

    def calling_back(self, on_host: Callable[..., list[Array]], staged: Flat) -> Flat:
        either = hosted(on_host, staged)
        return either if self.x64 else functools.partial(in_x64, either)

    def fail_where(
        self, codes: Tensor, reasons: Sequence[str], results: list[Tensor]
    ) -> list[Tensor]:
        with self.users_settings():
            return list(raising(tuple(reasons), codes, results))

    def is_on_host(self, value: Tensor) -> bool:
        known = _concrete(value)
        return known is not None and [x.platform for x in known.devices()] == ["cpu"]

    def is_tracing(self) -> bool:
        return bool(get_opaque_trace_state() != _TOP_LEVEL)

    def is_transient(self, value: Tensor) -> bool:
        return isinstance(value, Tracer)

    def prefers_graph(self, values: Sequence[Tensor]) -> bool:
        # One at a time, each operation would be compiled again for each number of rows.
        return not any(map(_is_reversed, values))

    def is_watched(self, values: Sequence[Tensor]) -> bool:
        return any(isinstance(x, Tracer) and x.dtype.kind == "f" for x in values)

    def without_gradient(
        self, results: list[Tensor], sources: Sequence[Tensor], why: str, tangents: bool = False
    ) -> list[Tensor]:
        message = self.no_gradient(why)
        if tangents:
            return [forward_only(x, message) if self.is_watched([x]) else x for x in results]
        inexact = any(x.dtype.kind == "f" for x in results)
        watched = [x for x in sources if self.is_watched([x])]
        return underived(results, watched, message) if inexact and watched else results
