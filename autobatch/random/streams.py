"""Keys, and the random bits at each position of a key's stream."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autobatch.instructions import Array
from autobatch.primops.bits import philox, random_bits
from autobatch.tracing.arrays import as_array
from autobatch.tracing.frame import Frame, numpy_value
from autobatch.tracing.objects import Rule
from autobatch.tracing.values import Value
from autobatch.type_inference import Structure


def keys(seed: int | Sequence[int] | None, n: int) -> Array:
    """`n` different keys, one for each member. A key depends only on `seed` and its own index.

    They are the rows of an (n, 2) array of int32, which every array library holds unchanged.
    `seed` is as for `numpy.random.default_rng`, so `None` takes entropy from the system.
    """
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, and is {n}")
    # Philox needs keys only to differ, so consecutive ones serve and never collide.
    wide = np.random.SeedSequence(seed).generate_state(1, np.uint64) + np.arange(n, dtype=np.uint64)
    return wide.astype("<u8", copy=False).view("<i4").reshape(n, 2)


class _Philox(Rule):
    """The tracer emits the primop. Plain Python uses ints, which are faster than NumPy's."""

    def __call__(self, key: Any, position: Any, high: int) -> tuple[Any, Any]:
        low = position if isinstance(position, np.ndarray) else int(position)
        return random_bits(int(key), low, high)


def _emit(frame: Frame, *operands: Value) -> Value:
    key, *counter = (as_array(frame, x).cast(np.uint64) for x in operands)
    halves = (key.apply(philox, *counter, attrs=(half,)) for half in range(2))
    return Structure(tuple, tuple(map(numpy_value, halves)))


_philox = _Philox(_emit)


class Source(NamedTuple):
    """The bits for one value or an array of them. Each has a position of its own in the stream.

    A position has as many blocks as its value may need, so a rejection moves no later value.
    """

    key: Any
    stream: Any
    position: Any

    def bits(self, block: int = 0) -> tuple[Any, Any]:
        """Two unsigned integers of 64 bits."""
        return _philox(self.key, self.position, block << 32 | self.stream)

    def uniforms(self, block: int = 0) -> tuple[Any, Any]:
        """Two multiples of 2**-53 in [0, 1)."""
        first, second = self.bits(block)
        return (first >> 11) * 2.0**-53, (second >> 11) * 2.0**-53
