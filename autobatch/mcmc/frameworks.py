"""Map a framework's log density over rows of NumPy positions, and differentiate it.

The sampler's own steps are small and many, so they stay on NumPy, and each gradient is one call
into the framework.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autobatch.instructions import Array

OnRows = Callable[[Array], tuple[Array, Array]]
_UNCONNECTED = "the log density has no gradient with respect to the position"


class Probe(NamedTuple):
    """What a target gave for one position: the log density, and perhaps its gradient."""

    position: Any
    results: tuple[Any, ...]
    takes_rows: bool

    @property
    def has_gradient(self) -> bool:
        return len(self.results) == 2


def _tensorflow(function: Any, probe: Probe) -> OnRows:
    import tensorflow as tf

    # TensorFlow converts a NumPy array to the dtype that the code uses, but not a tensor.
    dtype = (probe.position if tf.is_tensor(probe.position) else probe.results[0]).dtype
    # The tf.function lets AutoGraph turn the function's branches into ones that can be mapped.
    mapped = (
        function
        if probe.takes_rows
        else functools.partial(tf.vectorized_map, tf.function(function))
    )

    def differentiated(positions: Any) -> tuple[Any, Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(positions)
            log_densities = mapped(positions)
        if (gradients := tape.gradient(log_densities, positions)) is None:
            raise TypeError(_UNCONNECTED)
        return log_densities, tf.convert_to_tensor(gradients)

    both = mapped if probe.has_gradient else differentiated
    if not probe.takes_rows:
        signature = [tf.TensorSpec((None, *probe.position.shape), dtype)]
        both = tf.function(both, signature, autograph=False)

    def on_rows(rows: Array) -> tuple[Array, Array]:
        log_densities, gradients = both(tf.constant(rows, dtype))
        return np.asarray(log_densities), np.asarray(gradients)

    return on_rows


def _torch(function: Any, probe: Probe) -> OnRows:
    import torch

    mapped = function if probe.takes_rows else torch.vmap(function)

    def on_rows(rows: Array) -> tuple[Array, Array]:
        positions = torch.as_tensor(rows, device=probe.position.device)
        with torch.enable_grad():
            results = mapped(positions.requires_grad_(not probe.has_gradient))
            if not probe.has_gradient:
                if not results.requires_grad:
                    raise TypeError(_UNCONNECTED)
                results = results, *torch.autograd.grad(results.sum(), positions)
        return results[0].numpy(force=True), results[1].numpy(force=True)

    return on_rows


def _jax(function: Any, probe: Probe) -> OnRows:
    import jax

    mapped = function if probe.takes_rows else jax.vmap(function)

    def differentiated(positions: Any) -> tuple[Any, Any]:
        log_densities, pull_back = jax.vjp(mapped, positions)
        return log_densities, pull_back(jax.numpy.ones_like(log_densities))[0]

    both = jax.jit(mapped if probe.has_gradient else differentiated)

    def on_rows(rows: Array) -> tuple[Array, Array]:
        # JAX compiles for each number of rows, so they are repeated up to a power of two.
        count = len(rows)
        log_densities, gradients = both(rows[np.arange(1 << (count - 1).bit_length()) % count])
        return np.asarray(log_densities)[:count], np.asarray(gradients)[:count]

    return on_rows


ON_ROWS = {"tensorflow": _tensorflow, "torch": _torch, "jax": _jax}
# The function that makes a tensor, in the frameworks that refuse NumPy's arrays in places.
_CONVERTERS = {"tensorflow": "constant", "torch": "as_tensor"}


def as_tensors(position: Array) -> list[Any]:
    """`position` in each such framework that is in use."""
    loaded = [package for package in _CONVERTERS if package in sys.modules]
    return [getattr(sys.modules[x], _CONVERTERS[x])(position) for x in loaded]


def package_of(value: Any) -> str | None:
    """The framework that a tensor belongs to. JAX's arrays come from jaxlib."""
    package = type(value).__module__.partition(".")[0].removesuffix("lib")
    return package if package in ON_ROWS else None
