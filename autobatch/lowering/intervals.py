"""The interval that a primop's result lies in, and what a comparison says of its operands."""

import operator
from collections.abc import Callable
from itertools import product

from autobatch.instructions import PrimOp
from autobatch.primops import core, defined

# The least and the greatest value, both included.
Interval = tuple[int, int]
ANY_BOOL = (0, 1)


def hull(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def overlap(a: Interval, b: Interval) -> Interval:
    """The values in both. If there are none, no member gets here and either will do."""
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else b


def within(a: Interval, b: Interval) -> bool:
    return b[0] <= a[0] and a[1] <= b[1]


def _corners(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    def rule(a: Interval, b: Interval) -> Interval:
        values = [function(x, y) for x, y in product(a, b)]
        return min(values), max(values)

    return rule


def _count(n: int) -> int:
    return min(max(n, 0), 64)


def _shift(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    # A negative count shifts every bit out, as the largest does.
    return lambda a, b: _corners(function)(a, (_count(b[0]), 64 if b[0] < 0 else _count(b[1])))


def _absolute(a: Interval) -> Interval:
    return max(0, a[0], -a[1]), max(-a[0], a[1])


def _floor_divide(a: Interval, b: Interval) -> Interval:
    if b[0] >= 0:
        return _corners(operator.floordiv)(a, (max(b[0], 1), max(b[1], 1)))
    return -_absolute(a)[1], _absolute(a)[1]


def _remainder(a: Interval, b: Interval) -> Interval:
    return min(0, b[0] + 1), max(0, min(b[1] - 1, a[1]) if a[0] >= 0 else b[1] - 1)


def _bits(a: Interval, b: Interval) -> Interval:
    low, high = hull(a, b)
    size = 1 << max(high, ~low, 0).bit_length()
    return -size if low < 0 else 0, size - 1


def _and(a: Interval, b: Interval) -> Interval:
    bounds = [x[1] for x in (a, b) if x[0] >= 0]
    return (0, min(bounds)) if bounds else _bits(a, b)


def _relation(always: bool, never: bool) -> Interval:
    return int(always), int(not never)


def _equal(a: Interval, b: Interval) -> Interval:
    return _relation(a[0] == a[1] == b[0] == b[1], a[1] < b[0] or b[1] < a[0])


def negated(a: Interval) -> Interval:
    return 1 - a[1], 1 - a[0]


# Each rule takes its operands' intervals, and ignores the limits of the dtype.
RULES: dict[PrimOp, Callable[..., Interval]] = {
    core.add: _corners(operator.add),
    core.subtract: _corners(operator.sub),
    core.multiply: _corners(operator.mul),
    core.left_shift: _shift(operator.lshift),
    core.right_shift: _shift(operator.rshift),
    core.absolute: _absolute,
    core.floor_divide: _floor_divide,
    core.remainder: _remainder,
    core.bitwise_and: _and,
    core.bitwise_or: _bits,
    core.bitwise_xor: _bits,
    core.cast: lambda a: a,
    defined.checked_cast: lambda a: a,
    core.equal: _equal,
    core.not_equal: lambda a, b: negated(_equal(a, b)),
    core.less: lambda a, b: _relation(a[1] < b[0], a[0] >= b[1]),
    core.less_equal: lambda a, b: _relation(a[1] <= b[0], a[0] > b[1]),
    core.select: lambda c, a, b: hull(a, b) if c == ANY_BOOL else a if c[0] else b,
}


def given(op: PrimOp, holds: bool, a: Interval, b: Interval) -> tuple[Interval, Interval]:
    """The intervals of a comparison's operands where it holds, or where it does not."""
    if op in (core.equal, core.not_equal):
        if holds == (op is core.equal):
            return overlap(b, a), overlap(a, b)
        return _without(a, b), _without(b, a)
    if not holds:
        second, first = given(core.less if op is core.less_equal else core.less_equal, True, b, a)
        return first, second
    gap = int(op is core.less)
    return overlap((a[0], b[1] - gap), a), overlap((a[0] + gap, b[1]), b)


def _without(a: Interval, b: Interval) -> Interval:
    if b[0] != b[1]:
        return a
    return overlap((a[0] + (a[0] == b[0]), a[1] - (a[1] == b[0])), a)
