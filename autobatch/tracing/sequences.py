"""Tuples, lists, ranges and shared arrays: their length, their items and their truth."""

import math
import operator
from typing import Any

import numpy as np

from autobatch.instructions import Const, UnsupportedError
from autobatch.primops import Term, core
from autobatch.tracing import prelude
from autobatch.tracing.arithmetic import is_plain, known_type, natural, whole
from autobatch.tracing.arrays import array_item, position
from autobatch.tracing.captures import MISSING
from autobatch.tracing.frame import Frame, number
from autobatch.tracing.values import (
    Value,
    array_shape,
    convert,
    items_of,
    number_type_of,
    type_of,
)
from autobatch.type_inference import UNBOUND, Keys, Static, Structure, describe


def name_of(value: Value) -> str:
    return describe(type_of(value))


def is_range(value: Value) -> bool:
    return isinstance(value, Structure) and value.kind is range


def known_range(value: Value) -> range | None:
    if isinstance(value, Structure) and value.kind is range:
        bounds = [x.value for x in value.items if isinstance(x, Static)]
        return range(*bounds) if len(bounds) == 3 else None
    return None


def integer(frame: Frame, value: Value, what: str) -> Value:
    """`value` as a Python int, where a float is an error."""
    known = number_type_of(value)
    if known is None or known.tensor.shape:
        frame.fail(TypeError, f"{what} needs integers, not {name_of(value)}")
    value = whole(frame, value, what)
    if isinstance(value, Static):
        return Static(int(value.value))
    return number(convert(frame.builder, value, np.int64))


def truth(frame: Frame, value: Value) -> Term:
    if not isinstance(value, Static) and number_type_of(value):
        x = natural(frame, value)
        if math.prod(x.shape) != 1:
            frame.fail(ValueError, "the truth value of an array is ambiguous")
        x = x.apply(core.reshape, attrs=((),)) if x.shape else x
        return x if x.dtype.kind == "b" else x.differs(0)
    if isinstance(value, Static):
        found = value.value
        custom = hasattr(type(found), "__bool__") or hasattr(type(found), "__len__")
        if not custom or found is None or isinstance(found, int | float | str | np.generic):
            return frame.term(Const.of(bool(found)))
    else:
        return truth(frame, length(frame, value))
    raise UnsupportedError(f"the truth of {name_of(value)} is not known", "Test a number instead.")


def length(frame: Frame, value: Value) -> Value:
    if (items := items_of(value)) is not None:
        return Static(len(items))
    if shape := array_shape(value):
        return Static(shape[0])
    if isinstance(value, Structure) and isinstance(value.kind, Keys):
        return Static(len(value.items))
    if isinstance(value, Structure) and is_range(value):
        return frame.call(prelude.range_length, *value.items)
    if number_type_of(value):
        frame.fail(TypeError, "a number has no length")
    raise UnsupportedError(
        f"the length of {name_of(value)} is not known", "Use a tuple or an array."
    )


def unpack(frame: Frame, value: Value) -> tuple[Value, ...]:
    """The items of something whose length is known while tracing."""
    if (items := items_of(value)) is not None:
        return items
    if shape := array_shape(value):
        return tuple(subscript(frame, value, Static(i)) for i in range(_few(shape[0])))
    if (numbers := known_range(value)) is not None:
        return tuple(Static(numbers[i]) for i in range(_few(len(numbers))))
    if number_type_of(value):
        frame.fail(TypeError, "a number is not iterable")
    raise UnsupportedError(
        f"the items of {name_of(value)} cannot be listed ahead of time",
        "Use a tuple, a shared array, or a for loop over range().",
    )


MOST_ITEMS = 4096


def _few(count: int) -> int:
    if count > MOST_ITEMS:
        raise UnsupportedError(
            f"this makes a tuple of {count} items, and the limit is {MOST_ITEMS}",
            "Loop over the items instead.",
        )
    return count


def combine(frame: Frame, function: Any, left: Value, right: Value) -> Value:
    """`+` or `*` on tuples."""
    sides = [
        x.items if isinstance(x, Structure) and x.kind is tuple else None for x in (left, right)
    ]
    if function is operator.add and sides[0] is not None and sides[1] is not None:
        _few(len(sides[0]) + len(sides[1]))
        return Structure(tuple, sides[0] + sides[1])
    for items, count in ((sides[0], right), (sides[1], left)):
        if function is operator.mul and items is not None and isinstance(count, Static):
            if isinstance(count.value, int):
                _few(len(items) * count.value)
                return Structure(tuple, items * count.value)
    if Static(None) in (left, right):
        frame.fail(TypeError, "None is not a number")
    raise UnsupportedError(
        f"this operator is not supported between {name_of(left)} and {name_of(right)}",
        "Unpack tuples, and compute on numbers and arrays.",
    )


def subscript(frame: Frame, container: Value, index: Value) -> Value:
    if array_shape(container) or (number_type_of(container) and index == Static(None)):
        return array_item(frame, container, index)
    if (
        isinstance(container, Structure)
        and isinstance(container.kind, Keys)
        and isinstance(index, Static)
    ):
        entries = dict(zip(container.kind.keys, container.items, strict=True))
        return entries.get(index.value) or frame.fail(KeyError, str(index.value))
    if isinstance(container, Structure) and items_of(container) is not None:
        return _tuple_item(frame, container, index)
    if (
        isinstance(container, Static)
        and type(container.value) is dict
        and isinstance(index, Static)
    ):
        table, key = container.value, index.value
        found = frame.session.captures.read(table, index, str(key), lambda: table.get(key, MISSING))
        return frame.fail(KeyError, str(key)) if found is UNBOUND else found
    if number_type_of(container):
        frame.fail(TypeError, "a number cannot be indexed")
    raise UnsupportedError(
        f"{name_of(container)} cannot be indexed by {name_of(index)}",
        "Put the entries in a tuple or a NumPy array, and index it by an integer.",
    )


def _tuple_item(frame: Frame, container: Structure[Value], index: Value) -> Value:
    items = container.items
    if isinstance(index, Structure) and index.kind is slice:
        bounds = [x.value for x in index.items if isinstance(x, Static)]
        if len(bounds) < 3:
            raise UnsupportedError(
                "the length of this slice depends on the data",
                "Loop over range() and index instead.",
            )
        try:
            return Structure(list if container.kind is list else tuple, items[slice(*bounds)])
        except (TypeError, ValueError) as error:
            frame.fail(type(error), str(error))
    i = position(frame, integer(frame, index, "an index"), len(items))
    if i.constant is not None:
        return items[int(i.constant) % len(items)]
    if (table := as_table(items)) is not None:
        return subscript(frame, frame.session.captures.table(table), number(i))
    return _pick(frame, items, i, 0)


def _pick(frame: Frame, items: tuple[Value, ...], i: Term, first: int) -> Value:
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return frame.choose(
        i < first + half,
        lambda: _pick(frame, items[:half], i, first),
        lambda: _pick(frame, items[half:], i, first + half),
    )


def as_table(items: tuple[Value, ...]) -> Any:
    """An array of `items`, if they are many known Python numbers of one type."""
    numbers = [x.value for x in items if isinstance(x, Static) and is_plain(x)]
    if len(numbers) != len(items) or len(items) <= 4 or len(set(map(type, numbers))) > 1:
        return None
    table = np.array(numbers)
    return table if table.dtype == known_type(items[0]).tensor.dtype else None
