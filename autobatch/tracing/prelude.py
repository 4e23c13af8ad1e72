"""Builtins and methods on sequences, in Python that is traced.

A failure in here is reported at the user's call.
"""

import math
import operator
import sys
from types import EllipsisType
from typing import Any

import numpy as np

# From this version on, `sum` keeps track of what rounding loses.
IS_COMPENSATED = sys.version_info >= (3, 12)


def minimum(items: Any, *, key: Any = None, default: Any = ...) -> Any:
    return _extreme(operator.lt, items, key, default)


def maximum(items: Any, *, key: Any = None, default: Any = ...) -> Any:
    return _extreme(operator.gt, items, key, default)


def _extreme(beats: Any, items: Any, key: Any, default: Any) -> Any:
    if len(items) == 0:
        if isinstance(default, EllipsisType):
            raise ValueError("there are no items")
        return default
    best = items[0]
    score = best if key is None else key(best)
    for at, item in enumerate(items):
        if at > 0 and beats(other := item if key is None else key(item), score):
            best, score = item, other
    return best


def in_order(items: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    """Each item sinks through those before it, past only the ones that it beats."""
    if len(items) > 256:
        raise NotImplementedError("sorted() takes at most 256 items; use np.sort")
    done: tuple[Any, ...] = ()
    for item in tuple(items):
        held = item if key is None else key(item), item
        after: tuple[Any, ...] = ()
        for other in done[::-1]:
            sinks = other[0] < held[0] if reverse else held[0] < other[0]
            held, passed = (held, other) if sinks else (other, held)
            after = (passed, *after)
        done = (held, *after)
    return [item for _, item in done]


def sort_list(items: list[Any], *, key: Any = None, reverse: bool = False) -> None:
    items[:] = in_order(items, key=key, reverse=reverse)


def mapped(function: Any, *columns: Any) -> tuple[Any, ...]:
    return tuple([function(*row) for row in zip(*columns, strict=False)])


def accumulated(iterable: Any, func: Any = None, *, initial: Any = None) -> tuple[Any, ...]:
    items = tuple(iterable) if initial is None else (initial, *iterable)
    totals = items[:1]
    for item in items[1:]:
        totals += (totals[-1] + item if func is None else func(totals[-1], item),)
    return totals


def chained(*iterables: Any) -> tuple[Any, ...]:
    return tuple([item for items in iterables for item in items])


def combinations(iterable: Any, r: int) -> tuple[Any, ...]:
    if r < 0:
        raise ValueError("r must be non-negative")
    items = tuple(iterable)
    return tuple([tuple([items[at] for at in chosen]) for chosen in _choices(len(items), r)])


def _choices(size: int, count: int) -> list[tuple[int, ...]]:
    found: list[tuple[int, ...]] = [()]
    for _ in range(count):
        found = [(*x, at) for x in found for at in range(x[-1] + 1 if x else 0, size)]
    return found


def pairwise(iterable: Any, /) -> tuple[Any, ...]:
    items = tuple(iterable)
    return tuple([(items[at], items[at + 1]) for at in range(len(items) - 1)])


def cartesian(*iterables: Any, repeat: int = 1) -> tuple[Any, ...]:
    found: list[tuple[Any, ...]] = [()]
    for items in iterables * repeat:
        found = [(*x, item) for x in found for item in items]
    return tuple(found)


def bisect_left(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return _bisect(False, a, x, lo, len(a) if hi is None else hi, key)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return _bisect(True, a, x, lo, len(a) if hi is None else hi, key)


def _bisect(is_right: bool, items: Any, wanted: Any, low: int, high: int, key: Any) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    high = len(items) if high == -1 else high
    while low < high:
        middle = (low + high) // 2
        item = items[middle] if key is None else key(items[middle])
        if (not wanted < item) if is_right else item < wanted:
            low = middle + 1
        else:
            high = middle
    return low


def reduced(function: Any, items: Any, *start: Any) -> Any:
    every = start + tuple(items)
    result = every[0]
    for item in every[1:]:
        result = function(result, item)
    return result


def count(items: Any, wanted: Any) -> int:
    return sum(1 for item in items if item == wanted)


def index(items: Any, wanted: Any) -> int:
    for at, item in enumerate(items):
        if item == wanted:
            return at
    raise ValueError("the item is not there")


def get(table: Any, key: Any, default: Any = None) -> Any:
    return table[key] if key in table else default


def look_up(keys: Any, values: Any, wanted: Any) -> Any:
    for key, value in zip(keys, values, strict=True):
        if key == wanted:
            return value
    raise KeyError(wanted)


def range_item(start: int, stop: int, step: int, at: int) -> int:
    size = range_length(start, stop, step)
    if not -size <= at < size:
        raise IndexError("range object index out of range")
    return start + step * (at + size if at < 0 else at)


def conjugate(z: complex) -> complex:
    return complex(z.real, -z.imag)


def total(items: Any, /, start: Any = 0) -> Any:
    running = start, 0.0
    for item in items:
        running = added(running, item)
    return summed(running)


def added(running: tuple[Any, float], item: Any) -> tuple[Any, float]:
    """A step of Neumaier's summation, which Python applies to its own floats only."""
    old, lost = running
    new = old + item
    if IS_COMPENSATED and _is_python_float(old) and _is_python_float(item):
        lost += (old - new) + item if abs(old) >= abs(item) else (item - new) + old
    return new, lost


def summed(running: tuple[Any, float]) -> Any:
    rough, lost = running
    return rough + lost if lost and math.isfinite(lost) else rough


def _is_python_float(x: Any) -> bool:
    return isinstance(x, float) and not isinstance(x, np.floating)


def product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_of(items: Any, /) -> bool:
    for item in items:
        if item:
            return True
    return False


def all_of(items: Any, /) -> bool:
    for item in items:
        if not item:
            return False
    return True


def contains(items: Any, wanted: Any) -> bool:
    for item in items:
        if item == wanted:
            return True
    return False


def compare_tuples(relation: Any, first: Any, second: Any) -> Any:
    if len(first) == 0 or len(second) == 0:
        return relation(len(first), len(second))
    if first[0] != second[0]:
        return relation(first[0], second[0])
    return compare_tuples(relation, first[1:], second[1:])


def quotient_and_remainder(a: Any, b: Any, /) -> tuple[Any, Any]:
    return a // b, a % b


def range_length(start: int, stop: int, step: int) -> int:
    return max(0, -((start - stop) // step))


def range_contains(start: int, stop: int, step: int, n: Any) -> bool:
    inside = start <= n < stop if step > 0 else stop < n <= start
    return bool(inside and n == int(n) and int(n) % step == start % step)
