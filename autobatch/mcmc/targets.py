"""From the forms in which a user may give a target, to one on a chain's NumPy position."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from autobatch.frontend import batch, primitive
from autobatch.frontend.markers import Primitive
from autobatch.instructions import Array, TensorType
from autobatch.mcmc.frameworks import ON_ROWS, OnRows, Probe, as_tensors, package_of
from autobatch.mcmc.trajectory import Target

_FORMS = (
    "The target takes one position and returns (log density, gradient). The gradient may be left "
    "out only where the log density is a TensorFlow, PyTorch or JAX tensor."
)
# The framework's code for the run in progress.
_RUNNING: ContextVar[OnRows] = ContextVar("autobatch_target")


@batch(in_axes=None)
def call_plainly(function: Callable[..., Any], *args: Any) -> Any:
    """Nothing is batched, so this is plain Python, in which a primitive gets a batch of one."""
    return function(*args)


@contextmanager
def as_target(function: Callable[..., Any], position: Array, example: Any) -> Iterator[Target]:
    """`example` is `position` in the user's own kind of array."""
    probe = _probe(function, position, example)
    package = package_of(probe.results[0])
    _check(probe.results, position.shape, is_frameworks=package is not None)
    if package is None:
        yield function
        return
    on_rows = ON_ROWS[package](function, probe)
    if not probe.takes_rows:
        on_rows = functools.partial(call_plainly, on_rows)
    # Here the framework's complaints reach the user as they are.
    on_rows(position[None].copy())
    token = _RUNNING.set(on_rows)
    try:
        yield _stand_in(TensorType(position.dtype, position.shape))
    finally:
        _RUNNING.reset(token)


def _probe(function: Callable[..., Any], position: Array, example: Any) -> Probe:
    """The initial positions need not be in the array library that the target is written for."""
    try:
        return _tried(function, example)
    except Exception:
        for other in [position] if package_of(example) else as_tensors(position):
            with suppress(Exception):
                return _tried(function, other)
        raise


def _tried(function: Callable[..., Any], example: Any) -> Probe:
    with np.errstate(all="ignore"):
        # A computed copy, since a primitive would take the argument itself to be shared.
        result = call_plainly(lambda x: function(1 * x), example)
    results = tuple(result) if isinstance(result, tuple | list) and result else (result,)
    return Probe(example, results, takes_rows=isinstance(function, Primitive))


def _check(results: tuple[Any, ...], shape: tuple[int, ...], is_frameworks: bool) -> None:
    if len(results) != 2 and not (len(results) == 1 and is_frameworks):
        raise TypeError(f"the target returned {', '.join(map(repr, results))}. {_FORMS}")
    for name, result, wanted in zip(
        ("log density", "gradient"), results, ((), shape), strict=False
    ):
        if (found := tuple(np.shape(result))) != wanted:
            raise ValueError(f"the target's {name} has shape {found}, not {wanted}. {_FORMS}")


@functools.cache
def _stand_in(position: TensorType) -> Any:
    """One primitive for every framework's target on such positions, so they compile only once."""

    def log_density_and_gradient(rows: Array) -> tuple[Array, Array]:
        return _RUNNING.get()(rows)

    return primitive(log_density_and_gradient, returns=(TensorType(np.dtype(float)), position))


def tolerating_overflow(target: Target) -> Target:
    """Python's `math` and floats raise where NumPy gives an infinity, which is a divergence."""

    def tolerant(position: Array) -> tuple[Any, Any]:
        try:
            return target(position)
        except ArithmeticError:
            return -np.inf, position

    return tolerant
