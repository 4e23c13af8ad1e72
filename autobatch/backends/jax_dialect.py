"""JAX's functions and array methods in single-example code."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autobatch.backends.dialect import Dialect, Traits
from autobatch.backends.interface import Backend, Flat, Tensor, UnusableTensor
from autobatch.backends.tables import elementwise_names, method_of
from autobatch.instructions import TensorType

_AS_IN_NUMPY = (
    "all any concatenate dot matmul max mean min outer prod ravel reshape square stack sum"
)
_FUNCTIONS = {
    **elementwise_names(jnp),
    **{id(getattr(jnp, name)): name for name in _AS_IN_NUMPY.split()},
    id(jax.nn.relu): "relu",
}


def plain(value: Tensor) -> Tensor:
    """An array of typed random keys as its bits, which `jax.random` takes as well."""
    if not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    if jax.random.key_impl(value) != jax.config.jax_default_prng_impl:
        raise UnusableTensor(
            "holds random keys that are not of the default kind; pass their key_data"
        )
    return jax.random.key_data(value)


class JaxDialect(Dialect):
    rebinds = clamps = True
    properties, false_friends = frozenset({"at", "mT"}), frozenset({"sort"})

    def operation(self, callee: Any) -> str | None:
        return _FUNCTIONS.get(id(callee))

    def method(self, name: str) -> Callable[..., Any] | None:
        own = name in self.properties or name in ("argsort", "ptp", "sort")
        return method_of("jax", name, name in self.properties) if own else None

    def can_remake(self, value: Any) -> bool:
        is_indexer = type(value).__name__.startswith("_IndexUpdate")
        return is_indexer or callable(value) or isinstance(value, np.finfo | jnp.finfo | jnp.iinfo)

    def examine(
        self, backend: Backend, callee: Any, function: Flat, types: Sequence[TensorType]
    ) -> Traits:
        with backend.users_settings():
            stand_ins = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types]
            traced = jax.make_jaxpr(function)(*stand_ins).jaxpr
        reached = set(map(id, traced.invars))
        for equation in traced.eqns:
            if not reached.isdisjoint(map(id, equation.invars)):
                reached.update(map(id, equation.outvars))
        varying = {at for at, x in enumerate(traced.outvars) if id(x) in reached}
        return Traits(is_pure=not traced.effects, varying=varying)

    def vectorize(self, function: Flat, types: Sequence[TensorType]) -> Flat:
        axes = tuple(0 if x.is_batched else None for x in types)
        return lambda count, *args: list(
            jax.vmap(lambda args: function(*args), (axes,), axis_size=count)(args)
        )
