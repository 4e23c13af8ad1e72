"""Operations that behave in ways of their own under JAX's transformations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from autobatch.backends.interface import Flat, Tensor
from autobatch.instructions import Array

_WIDE = Primitive("autobatch_x64")
_WIDE.multiple_results = True


def in_x64(function: Flat, *args: Tensor) -> list[Tensor]:
    """Call `function` with x64 on, and keep it on whenever that call is transformed or compiled.

    JAX's own rules run later, under the user's setting, and would mix the two widths.
    """
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(function)(*args)
        return list(_WIDE.bind(*traced.consts, *args, jaxpr=traced.jaxpr))


def _evaluate(*operands: Tensor, jaxpr: Any) -> list[Tensor]:
    count = len(jaxpr.constvars)
    with jax.enable_x64(True):
        return list(jax.core.eval_jaxpr(jaxpr, operands[:count], *operands[count:]))


def _of_some(jaxpr: Any, operands: Sequence[Tensor], places: Sequence[int]) -> Flat:
    """The float results, as a function of the operands at `places`."""

    def evaluate(*some: Tensor) -> list[Tensor]:
        given = dict(enumerate(operands)) | dict(zip(places, some, strict=True))
        return [x for x in _evaluate(*given.values(), jaxpr=jaxpr) if x.dtype.kind == "f"]

    return evaluate


def _differentiate(primals: Sequence[Tensor], tangents: Sequence[Any], jaxpr: Any) -> Any:
    moving = {at: x for at, x in enumerate(tangents) if not isinstance(x, ad.Zero)}
    function, point = _of_some(jaxpr, primals, [*moving]), [primals[at] for at in moving]
    # Apart from the tangents, since reverse mode must know the results before it knows those.
    results = _WIDE.bind(*primals, jaxpr=jaxpr)
    slopes = iter(in_x64(lambda: jax.jvp(function, point, [*moving.values()])[1]))
    return results, [
        next(slopes) if x.dtype.kind == "f" else ad.Zero(jax.typeof(x).to_tangent_aval())
        for x in results
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Any) -> list[Tensor]:
    linear = {at: x.aval for at, x in enumerate(operands) if ad.is_undefined_primal(x)}

    def pull_back() -> list[Tensor]:
        origin = [jnp.zeros(x.shape, x.dtype) for x in linear.values()]
        _, pull = jax.vjp(_of_some(jaxpr, operands, [*linear]), *origin)
        return list(pull([ad.instantiate_zeros(x) for x in cotangents]))

    found = dict(zip(linear, in_x64(pull_back), strict=True))
    return [found.get(at) for at in range(len(operands))]


def _map(operands: Sequence[Tensor], axes: Sequence[int | None], jaxpr: Any) -> Any:
    results = in_x64(jax.vmap(functools.partial(_evaluate, jaxpr=jaxpr), tuple(axes)), *operands)
    return results, [0] * len(results)


_WIDE.def_impl(_evaluate)
_WIDE.def_effectful_abstract_eval(
    lambda *_, jaxpr: ([x.aval for x in jaxpr.outvars], jaxpr.effects)
)
ad.primitive_jvps[_WIDE], ad.primitive_transposes[_WIDE] = _differentiate, _transpose
batching.primitive_batchers[_WIDE] = _map
mlir.register_lowering(_WIDE, jax.enable_x64(True)(mlir.lower_fun(_evaluate)))

_ONE_WAY = Primitive("autobatch_forward_only")


def forward_only(value: Tensor, message: str) -> Tensor:
    """`value`, with its tangent. Reverse mode raises instead, before it comes to a loop."""
    return _ONE_WAY.bind(value, message=message)


def _refuse(*args: Any, message: str) -> Any:
    raise NotImplementedError(message)


_ONE_WAY.def_impl(lambda x, message: x)
_ONE_WAY.def_abstract_eval(lambda x, message: x)
ad.deflinear(_ONE_WAY, _refuse)
batching.defvectorized(_ONE_WAY)
mlir.register_lowering(_ONE_WAY, lambda context, x, message: [x])


def underived(results: list[Tensor], sources: Sequence[Tensor], message: str) -> list[Tensor]:
    """`results`, which either mode refuses to differentiate with respect to `sources`."""
    linked = jax.custom_jvp(lambda results, sources: results)
    linked.defjvp(functools.partial(_refuse, message=message))
    return list(linked(results, list(sources)))


@functools.partial(jax.jit, static_argnums=0)
def raising(reasons: tuple[str, ...], codes: Tensor, results: list[Tensor]) -> list[Tensor]:
    """`results`, by way of a callback that raises if a code is not zero."""

    def report(codes: Any) -> None:
        place = tuple(np.argwhere(codes)[0])
        reason = reasons[np.asarray(codes)[place] - 1]
        raise RuntimeError(f"{reason}\nraised for member {place[-1]} of the batch")

    def call_back(codes: Tensor) -> Tensor:
        return jax.pure_callback(report, jax.ShapeDtypeStruct((), bool), codes)

    @jax.custom_batching.custom_vmap  # type: ignore[untyped-decorator]
    def failed(codes: Tensor) -> Tensor:
        return jax.lax.cond(jnp.any(codes), call_back, lambda codes: False, codes)

    # A mapped condition would run both its sides, so one test serves the outer batch too.
    failed.def_vmap(lambda size, mapped, codes: (failed(codes), False))
    stopped = failed(codes)
    return [jnp.where(stopped, jnp.zeros_like(x), x) for x in results]


def _as_bytes(x: Tensor) -> Tensor:
    return x if x.dtype == bool else jax.lax.bitcast_convert_type(x, np.uint8)


def hosted(on_host: Callable[..., list[Array]], staged: Flat) -> Flat:
    """On the CPU, `on_host` computes the results of `staged`, which still gives their tangents.

    Values cross as bytes, since the thread that calls back may have x64 off.
    """

    def call_back(*args: Tensor) -> list[Tensor]:
        types, results = [*map(jax.typeof, args)], jax.eval_shape(staged, *args)
        crossing = [jax.eval_shape(_as_bytes, x) for x in results]

        def answer(*given: Tensor) -> list[Array]:
            found = on_host(*map(_viewed, given, types))
            return [*map(_viewed, found, crossing)]

        found = jax.pure_callback(answer, crossing, *map(_as_bytes, args), vmap_method="sequential")
        return [
            x if x.dtype == bool else jax.lax.bitcast_convert_type(x, like.dtype)
            for x, like in zip(found, results, strict=True)
        ]

    def on_any_device(*args: Tensor) -> list[Tensor]:
        return list(jax.lax.platform_dependent(*args, cpu=call_back, default=staged))

    either: Any = jax.custom_jvp(on_any_device)
    either.defjvp(functools.partial(jax.jvp, staged))
    return lambda *args: list(either(*args))


def _viewed(value: Any, like: Any) -> Array:
    viewed: Array = np.ravel(value).view(like.dtype)
    return viewed.reshape(like.shape)
