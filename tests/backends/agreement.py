"""Comparisons of a backend with NumPy and with the loop, which each framework's tests share."""

import itertools

import numpy as np

from autobatch import NumpyBackend
from autobatch.engines import MaskedEngine
from tests.primops.test_records import DTYPES, every_primop, samples

EVERY_DTYPE = [*DTYPES, np.dtype("i2"), np.dtype("u2")]


def assert_primops_agree(backend, dtype):
    names, program = every_primop(dtype)
    a, b = np.array(list(itertools.product(samples(dtype), repeat=2)), dtype).T.copy()
    with backend.computing():
        wanted, found = (
            MaskedEngine(program, x).run(len(a), [x.convert(a), x.convert(b)], [], 1, False).results
            for x in (NumpyBackend(), backend)
        )
    for name, mine, theirs in zip(names, found, wanted, strict=True):
        defined_for = b != 0 if name in ("floor_divide", "remainder") else slice(None)
        np.testing.assert_array_equal(
            backend.to_numpy(mine)[defined_for], theirs[defined_for], name, strict=True
        )


def normal(*columns):
    """Without the members that hold or give subnormal floats, which XLA reads as zero."""
    keep = np.all(
        [(x == 0) | ~((abs(x * 1.0) < 1e-300) | (abs(x * 1.0) == 1e308)) for x in columns], 0
    )
    return [x[keep] for x in columns]


def members(count):
    """Arguments for a random program."""
    rng = np.random.default_rng(0)
    levels, whole = rng.integers(0, 3, count), rng.integers(-30, 60, (2, count))
    return levels, *whole, rng.normal(0, 9, count).round(2)


def assert_division_is_exact(batch):
    def divide(x, y):
        return int(x / 49), x / y / 3, x / (y / 7), x / (y + 1) ** 0.5

    x, y = np.arange(1.0, 60) * 49, np.random.default_rng(0).random(59) + 1
    expected = [[x / 49 // 1, x / y / 3, x / (y / 7), x / np.sqrt(y + 1)]]
    np.testing.assert_array_equal([batch(divide)(x, y)], expected)
