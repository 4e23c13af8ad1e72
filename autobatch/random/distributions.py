"""From random bits to the standard distributions, for scalars and arrays alike."""

import math
from typing import Any

import numpy as np

from autobatch.primops.bits import WORD
from autobatch.random.streams import Source


def anywhere(condition: Any) -> Any:
    """`np.any`, which plain Python would find slow on a scalar."""
    return condition.any() if isinstance(condition, np.ndarray) else condition


def _where(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(a, np.ndarray):
        return np.where(condition, a, b)
    return a if condition else b


def single_uniform(source: Source) -> Any:
    """A multiple of 2**-24. Rounding a finer one to float32 could give 1."""
    return (source.bits()[0] >> 40) * 2.0**-24


def exponential(source: Source, block: int = 0) -> Any:
    return 0.0 - np.log(1.0 - source.uniforms(block)[0])


def normal(source: Source, block: int = 0) -> Any:
    """Box and Muller's transform, which has no branch."""
    radial, angular = source.uniforms(block)
    return np.sqrt(-2.0 * np.log(1.0 - radial)) * np.cos(math.tau * angular)


def gamma(source: Source, shape: Any) -> Any:
    """Marsaglia and Tsang's rejection method. A shape below 1 is raised by 1, then scaled back."""
    centre = shape + (shape < 1.0) - 1.0 / 3.0
    value, is_rejected = _gamma_candidate(source, centre, 1)
    block = 3
    while anywhere(is_rejected):
        other, is_rejected_too = _gamma_candidate(source, centre, block)
        value, is_rejected = _where(is_rejected, other, value), is_rejected & is_rejected_too
        block += 2
    if anywhere(shape < 1.0):
        shrinkage = np.exp(-exponential(source) / np.maximum(shape, 1e-300))
        value = value * _where(shape < 1.0, shrinkage, 1.0)
    return value


def _gamma_candidate(source: Source, centre: Any, block: int) -> tuple[Any, Any]:
    """A value from two blocks, and whether to reject it. NaN is accepted, so the loop ends."""
    x = normal(source, block)
    root = 1.0 + x / (3.0 * np.sqrt(centre))
    cube = root * root * root
    # An infinite centre has a cube of 1, and would give NaN with a warning.
    slack = np.minimum(centre, 1e300) * (1.0 - cube + np.log(np.maximum(cube, 1e-300)))
    is_unlikely = 0.5 * x * x + slack < -exponential(source, block + 1)
    return centre * cube, (root <= 0.0) | is_unlikely


def integer(source: Source, low: Any, last: Any) -> Any:
    """An integer from `low` to `last`, as the uint64 with the same bits.

    The offset is the whole part of the count times a fraction of 128 bits. That leaves a bias
    below 2**-64 for any count, with no loop. The count has two words, and no product overflows.
    """
    start = _unsigned(low)
    span = np.subtract(_unsigned(last), start)
    lower, upper = (span & WORD) + 1, span >> 32
    offset = np.uint64(0)
    coarse, fine = source.bits()
    for word in (fine & WORD, fine >> 32, coarse & WORD, coarse >> 32):
        offset = word * upper + (offset >> 32) + ((word * lower + (offset & WORD)) >> 32)
    return np.add(start, offset)


def _unsigned(n: Any) -> Any:
    """By halves, since a Python int here may be negative or too large for int64."""
    return (np.asarray((n >> 32) & WORD, np.uint64) << 32) | np.asarray(n & WORD, np.uint64)
