"""Tuples, lists, dicts, ranges, arrays and iterators: their length, their items and their truth."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autobatch.instructions import Const, UnsupportedError
from autobatch.primops import Term, core
from autobatch.tracing import prelude
from autobatch.tracing.arithmetic import binary, fold, integer, is_plain, known_type, natural
from autobatch.tracing.arrays import array_item, position, set_array_item
from autobatch.tracing.captures import MISSING
from autobatch.tracing.frame import Frame, number
from autobatch.tracing.heap import ref_of
from autobatch.tracing.values import (
    NONE,
    Closure,
    Iterator,
    Number,
    SizeError,
    Value,
    array_shape,
    class_of,
    items_of,
    name_of,
    number_type_of,
)
from autobatch.type_inference import UNBOUND, Keys, Static, Structure

MOST_ITEMS, _MOST_PARTS = 4096, 1 << 17
# A write through a computed index is traced once for each object that it may reach.
_MOST_CHOICES = 16


def _kind(value: Value) -> Any:
    return value.kind if isinstance(value, Structure) else None


def special(frame: Frame, owner: Value, name: str, *args: Value) -> Value | None:
    """Call a method such as `__len__`, if `owner` is an object whose class has it in Python."""
    kind = class_of(frame.peek(owner))
    method = getattr(kind, name, None)
    return frame.call(method, owner, *args) if hasattr(method, "__code__") else None


def is_eager(value: Value) -> bool:
    return isinstance(kind := _kind(value), Iterator) and kind.is_eager


def refuse_iterator(value: Value) -> None:
    if isinstance(kind := _kind(value), Iterator):
        remedy = "Loop over it where it is made, or make it a list."
        raise UnsupportedError(
            f"the result of {kind.name}() cannot be kept, since it is used up", remedy
        )


def truth(frame: Frame, value: Value) -> Term:
    if (told := special(frame, value, "__bool__") or special(frame, value, "__len__")) is not None:
        return truth(frame, told)
    value = frame.peek(value)
    if isinstance(value, Static):
        found = value.value
        custom = hasattr(type(found), "__bool__") or hasattr(type(found), "__len__")
        if not custom or found is None or isinstance(found, int | float | str | np.generic):
            return frame.term(Const.of(bool(found)))
    elif number_type_of(value):
        x = natural(frame, value)
        if math.prod(x.shape) != 1:
            frame.fail(ValueError, "the truth value of an array is ambiguous")
        x = x.apply(core.reshape, attrs=((),)) if x.shape else x
        return x if x.dtype.kind == "b" else x.differs(0)
    elif _kind(value) is complex and isinstance(value, Structure):
        return truth(frame, value.items[0]) | truth(frame, value.items[1])
    elif class_of(value) or isinstance(_kind(value), Closure | Iterator):
        return frame.term(Const.of(True))
    return truth(frame, length(frame, value))


def as_dict(frame: Frame, value: Value) -> Structure[Value] | None:
    """A dict's entries, whether it was built here or comes from outside."""
    value = frame.peek(value)
    if isinstance(value, Static) and type(table := value.value) is dict:
        frame.session.captures.read(table, Keys, "keys", lambda: tuple(table))
        return Structure(
            Keys(tuple(table)), tuple(subscript(frame, value, Static(key)) for key in table)
        )
    return value if isinstance(value, Structure) and isinstance(value.kind, Keys) else None


def iterable(frame: Frame, value: Value) -> Value:
    """Something with the items that a loop over `value` gets."""
    if entries := as_dict(frame, value):
        return Structure(tuple, tuple(map(Static, entries.kind.keys)))
    if isinstance(value, Static) and isinstance(value.value, str):
        return Structure(tuple, tuple(map(Static, value.value)))
    if (known := number_type_of(frame.peek(value))) and not known.tensor.shape:
        frame.fail(TypeError, "a number is not iterable")
    if class_of(frame.peek(value)):
        raise UnsupportedError(
            f"{name_of(frame.peek(value))} cannot be looped over", "Use a tuple or an array."
        )
    return value


def has_items(frame: Frame, value: Value) -> bool:
    """Whether it runs over a tuple or a list, whose items may differ in type or be constants."""
    if isinstance(value, Structure) and isinstance(value.kind, Iterator):
        return any(has_items(frame, x) for x in value.items)
    items = items_of(frame.peek(value))
    return items is not None and (len(items) <= 32 or as_table(items) is None)


def length(frame: Frame, value: Value) -> Value:
    if (told := special(frame, value, "__len__")) is not None:
        return told
    value = frame.peek(value)
    if (items := items_of(value)) is not None:
        return Static(len(items))
    if shape := array_shape(value):
        return Static(shape[0])
    if entries := as_dict(frame, value):
        return Static(len(entries.items))
    if isinstance(value, Static) and isinstance(value.value, str):
        return Static(len(value.value))
    if isinstance(value, Structure) and value.kind is range:
        return frame.call(prelude.range_length, *value.items)
    if isinstance(value, Structure) and isinstance(value.kind, Iterator):
        if value.kind.name != "zip":
            return length(frame, value.items[0])
        parts = value.items
        return (
            frame.call(prelude.minimum, Structure(tuple, tuple(length(frame, x) for x in parts)))
            if parts
            else Static(0)
        )
    if number_type_of(value) or value == NONE:
        frame.fail(TypeError, f"{name_of(value)} has no length")
    raise UnsupportedError(
        f"the length of {name_of(value)} is not known", "Use a tuple or an array."
    )


def known_length(frame: Frame, value: Value) -> int | None:
    if isinstance(value, Structure) and value.kind is range:
        bounds = [x.value for x in value.items if isinstance(x, Static)]
        return prelude.range_length(*bounds) if len(bounds) == 3 else None
    return size.value if isinstance(size := length(frame, value), Static) else None


def unpack(frame: Frame, value: Value) -> tuple[Value, ...]:
    """The items of something whose length is known while tracing."""
    if (items := items_of(frame.peek(value := iterable(frame, value)))) is not None:
        return items
    if (size := known_length(frame, value)) is None:
        raise SizeError("the number of these items depends on the data")
    return tuple(subscript(frame, value, Static(i)) for i in range(_few(size)))


def _few(count: int) -> int:
    if count > MOST_ITEMS:
        raise UnsupportedError(
            f"this makes a tuple of {count} items, and the limit is {MOST_ITEMS}",
            "Loop over the items instead.",
        )
    return count


def refuse_sprawl(value: Value) -> None:
    """Tuples of tuples can double at each step, while taking no more memory."""
    waiting = [value]
    for count, part in enumerate(waiting):
        if isinstance(part, Structure):
            waiting += part.items
        if count > _MOST_PARTS:
            raise UnsupportedError(
                f"this holds more than {_MOST_PARTS} values in all", "Use a NumPy array."
            )


def _plain_kind(value: Value) -> type | None:
    return None if items_of(value) is None else list if issubclass(_kind(value), list) else tuple


def combine(frame: Frame, function: Any, left: Value, right: Value) -> Value:
    """`+` or `*` on tuples and lists."""
    first, second = items_of(left), items_of(right)
    if function is operator.add and first is not None and second is not None:
        if _plain_kind(left) is not _plain_kind(right):
            frame.fail(TypeError, "a list and a tuple do not concatenate")
        _few(len(first) + len(second))
        return Structure(_plain_kind(left), first + second)
    for sequence, count in ((left, right), (right, left)):
        if (
            function is operator.mul
            and (items := items_of(sequence)) is not None
            and number_type_of(count)
        ):
            if not isinstance(count := integer(frame, count, "repeating"), Static):
                raise SizeError("the length of this depends on the data")
            _few(len(items) * count.value)
            return Structure(_plain_kind(sequence), items * count.value)
    if NONE in (left, right):
        frame.fail(TypeError, "None is not a number")
    raise UnsupportedError(
        f"this operator is not supported between {name_of(left)} and {name_of(right)}",
        "Compute on numbers and arrays.",
    )


def _entries(value: Structure[Value]) -> dict[Any, Value]:
    return dict(zip(value.kind.keys, value.items, strict=True))


def subscript(frame: Frame, container: Value, index: Value) -> Value:
    if (told := special(frame, container, "__getitem__", index)) is not None:
        return told
    held = frame.peek(container)
    if array_shape(held) or (number_type_of(held) and index in (NONE, Static(...))):
        return array_item(frame, container, index)
    if isinstance(held, Structure) and items_of(held) is not None:
        return _tuple_item(frame, held, frame.peek(index))
    if isinstance(held, Structure) and isinstance(held.kind, Iterator):
        return _next_item(frame, held, index)
    if isinstance(held, Structure) and held.kind is range and number_type_of(index):
        if isinstance(index, Static) and known_length(frame, held) is not None:
            return fold(frame, operator.getitem, range(*(x.value for x in held.items)), index.value)  # type: ignore[union-attr]
        return frame.call(prelude.range_item, *held.items, integer(frame, index, "an index"))
    if isinstance(held, Static) and type(table := held.value) is dict and isinstance(index, Static):
        key = index.value
        found = frame.session.captures.read(table, index, str(key), lambda: table.get(key, MISSING))
        return frame.fail(KeyError, str(key)) if found is UNBOUND else found
    if entries := as_dict(frame, held):
        if isinstance(index, Static):
            return _entries(entries).get(index.value) or frame.fail(KeyError, str(index.value))
        keys = Structure(tuple, tuple(map(Static, entries.kind.keys)))
        return frame.call(prelude.look_up, keys, Structure(tuple, entries.items), index)
    if number_type_of(held):
        frame.fail(TypeError, "a number cannot be indexed")
    raise UnsupportedError(
        f"{name_of(held)} cannot be indexed by {name_of(index)}",
        "Put the entries in a tuple or a NumPy array, and index it by an integer.",
    )


def _next_item(frame: Frame, iterator: Structure[Value], at: Value) -> Value:
    first = iterator.items[0]
    if iterator.kind.is_eager:
        return subscript(frame, first, at)
    if iterator.kind.name == "zip":
        return Structure(tuple, tuple(subscript(frame, x, at) for x in iterator.items))
    if iterator.kind.name == "enumerate":
        return Structure(
            tuple, (binary(frame, operator.add, at, iterator.items[1]), subscript(frame, first, at))
        )
    last = binary(frame, operator.sub, length(frame, first), Static(1))
    return subscript(frame, first, binary(frame, operator.sub, last, at))


def _known_slice(index: Value) -> slice | None:
    if not (isinstance(index, Structure) and index.kind is slice):
        return None
    if len(bounds := [x.value for x in index.items if isinstance(x, Static)]) < 3:
        raise SizeError("the length of this slice depends on the data")
    return slice(*bounds)


def _tuple_item(frame: Frame, container: Structure[Value], index: Value) -> Value:
    items = container.items
    if (part := _known_slice(index)) is not None:
        try:
            return Structure(_plain_kind(container), items[part])
        except (TypeError, ValueError) as error:
            frame.fail(type(error), str(error))
    i = position(frame, integer(frame, index, "an index"), len(items))
    if i.constant is not None:
        return items[int(i.constant) % len(items)]
    if (table := as_table(items)) is not None:
        return subscript(frame, frame.session.captures.table(table), number(i))
    return _pick(frame, items, i, 0)


def _pick(
    frame: Frame,
    items: tuple[Value, ...],
    i: Term,
    first: int,
    then: Callable[[Value], Value] = lambda item: item,
) -> Value:
    if len(items) == 1:
        return then(items[0])
    half = len(items) // 2
    return frame.choose(
        i < first + half,
        lambda: _pick(frame, items[:half], i, first, then),
        lambda: _pick(frame, items[half:], i, first + half, then),
    )


def change_item(
    frame: Frame, container: Value, index: Value, change: Callable[[Value], None]
) -> None:
    """Trace `change(container[index])`, on a path for each object that the index may pick."""

    def changed(item: Value) -> Value:
        change(item)
        return NONE

    held = frame.peek(container)
    items = items_of(held) or ()
    if _kind(held) in (list, tuple) and any(map(ref_of, items)) and isinstance(index, Number):
        if len(items) > _MOST_CHOICES:
            raise SizeError(
                f"this writes to one of {len(items)} objects, and the limit is {_MOST_CHOICES}",
                "Keep the table in one NumPy array.",
            )
        i = position(frame, integer(frame, index, "an index"), len(items))
        _pick(frame, items, i, 0, changed)
    else:
        change(subscript(frame, container, index))


def as_table(items: tuple[Value, ...]) -> Any:
    """An array of `items`, if they are many known Python numbers of one type."""
    numbers = [x.value for x in items if isinstance(x, Static) and is_plain(x)]
    if len(numbers) != len(items) or len(items) <= 4 or len(set(map(type, numbers))) > 1:
        return None
    table = np.array(numbers)
    return table if table.dtype == known_type(items[0]).tensor.dtype else None


def set_item(frame: Frame, container: Value, index: Value, value: Value) -> None:
    if special(frame, container, "__setitem__", index, value) is not None:
        return
    held = frame.peek(container)
    if array_shape(held):
        return set_array_item(frame, container, index, value)
    if _plain_kind(held) is tuple or number_type_of(held):
        frame.fail(TypeError, f"{name_of(held)} does not support item assignment")
    ref = frame.cell_of(container)
    assert isinstance(held, Structure)
    if isinstance(held.kind, Keys):
        if not isinstance(index, Static):
            raise SizeError("the keys of this dict depend on the data")
        entries = _entries(held) | {index.value: value}
        return frame.write(ref, Structure(Keys(tuple(entries)), tuple(entries.values())))
    items = list(held.items)
    if (part := _known_slice(index)) is not None:
        try:
            items[part] = unpack(frame, value)
        except ValueError as error:
            frame.fail(ValueError, str(error))
    else:
        i = position(frame, integer(frame, index, "an index"), len(items))
        items = [
            _pick(frame, (old, value), i.equals(at).cast(np.int64), 0)
            for at, old in enumerate(items)
        ]
    frame.write(ref, Structure(list, tuple(items)))
