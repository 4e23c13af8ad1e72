"""Python's operators on any traced value."""

import dataclasses
import enum
import operator
from typing import Any

import numpy as np

from autobatch.instructions import Const, UnsupportedError
from autobatch.primops import Term
from autobatch.tracing import arithmetic, comparisons, complex_prelude, identity, prelude
from autobatch.tracing.arithmetic import Operator
from autobatch.tracing.arrays import as_array, set_array_item
from autobatch.tracing.frame import Frame, number, numpy_value
from autobatch.tracing.heap import aliases, ref_of
from autobatch.tracing.objects import attribute
from autobatch.tracing.sequences import combine, iterable, special, truth, unpack
from autobatch.tracing.values import (
    NONE,
    Number,
    Value,
    array_shape,
    class_of,
    items_of,
    name_of,
    number_type_of,
)
from autobatch.type_inference import Instance, Static, Structure

_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def _is_complex(value: Value) -> bool:
    return isinstance(value, Structure) and value.kind is complex


def _operands(frame: Frame, left: Value, right: Value) -> tuple[Value, Value]:
    """Beside an array, a list or a tuple is an array too."""
    sides = [frame.peek(left), frame.peek(right)]
    if any(map(array_shape, sides)):
        sides = [x if items_of(x) is None else numpy_value(as_array(frame, x)) for x in sides]
    return sides[0], sides[1]


def _overloaded(frame: Frame, function: Operator, left: Value, right: Value) -> Value | None:
    name = function.__name__.rstrip("_")
    for owner, method, other in (
        (left, name, right),
        (right, _REFLECTED.get(name, f"r{name}"), left),
    ):
        found = special(frame, owner, f"__{method}__", other)
        if found is not None and found != Static(NotImplemented):
            return found
    return None


def _on_complex(frame: Frame, function: Operator, *args: Value) -> Value:
    rule = getattr(complex_prelude, f"complex_{function.__name__}", None)
    if any(map(array_shape, args)):
        raise UnsupportedError(
            "arrays of complex numbers are not supported", "Keep the two parts in two arrays."
        )
    if rule is None:
        frame.fail(TypeError, "complex numbers do not have this operator")
    return frame.call(rule, *(frame.call(complex, x) for x in args))


def binary(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    if (found := _overloaded(frame, function, left, right)) is not None:
        return found
    left, right = _operands(frame, left, right)
    if number_type_of(left) and number_type_of(right):
        return (
            frame.call(np.matmul, left, right)
            if function is operator.matmul
            else arithmetic.binary(frame, function, left, right)
        )
    if _is_complex(left) or _is_complex(right):
        return _on_complex(frame, function, left, right)
    return combine(frame, function, left, right)


def in_place(frame: Frame, function: Any, left: Value, right: Value, is_computed: bool) -> Value:
    """An operator such as `+=`. Gives what the target is then bound to.

    A target that `is_computed` only ever holds the results of operators, never an array of no axes.
    """
    if (found := special(frame, left, f"__i{function.__name__.rstrip('_')}__", right)) is not None:
        return found
    held = frame.peek(left)
    if isinstance(held, Structure) and isinstance(held.kind, type) and issubclass(held.kind, list):
        more = Structure(list, unpack(frame, right)) if function is operator.add else right
        frame.write(frame.cell_of(left), binary(frame, function, held, more))
        return left
    result = binary(frame, function, left, right)
    old, new = number_type_of(held), number_type_of(result)
    if not (old and new) or frame.session.host.uses_framework:
        return result
    if not old.tensor.shape:
        may_be_array = frame.session.has_arrays_of_no_axes and not (old.python or is_computed)
        if ref_of(left) or (may_be_array and frame.is_users):
            raise UnsupportedError(
                "this may be an array of no axes, which the operator would change in place",
                "Write a = a + b, or make that array a number with float() or int().",
            )
        return result
    if not np.can_cast(new.tensor.dtype, old.tensor.dtype, "same_kind"):
        frame.fail(
            TypeError, f"{new.tensor.dtype} cannot be written to an array of {old.tensor.dtype}"
        )
    if new.tensor.shape != old.tensor.shape:
        frame.fail(
            ValueError, f"a result of shape {new.tensor.shape} does not fit {old.tensor.shape}"
        )
    set_array_item(frame, left, Static(...), result)
    return left


def unary(frame: Frame, function: Operator, value: Value) -> Value:
    if function is operator.not_:
        return number(~truth(frame, value))
    if (found := special(frame, value, f"__{function.__name__}__")) is not None:
        return found
    if number_type_of(value := frame.peek(value)):
        return arithmetic.unary(frame, function, value)
    if _is_complex(value):
        return _on_complex(frame, function, value)
    raise UnsupportedError(
        f"this operator is not supported on {name_of(value)}", "Compute on numbers and arrays."
    )


def compare(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    sides = _operands(frame, left, right)
    if all(map(number_type_of, sides)):
        return comparisons.compare(frame, function, *sides)
    kinds = [x.kind if isinstance(x, Structure) else None for x in sides]
    first, second = (x.items if isinstance(x, Structure) else () for x in sides)
    generated = (
        isinstance(kinds[0], Instance)
        and getattr(
            getattr(
                getattr(kinds[0].cls, f"__{function.__name__}__".replace("__ne__", "__eq__")),
                "__code__",
                None,
            ),
            "co_filename",
            "",
        )
        == "<string>"
    )
    sequences = (
        all(items_of(x) is not None for x in sides)
        and len({issubclass(x or tuple, list) for x in kinds}) == 1
    )
    if alike := generated and class_of(sides[0]) is class_of(sides[1]):
        names = [x.name for x in dataclasses.fields(kinds[0].cls) if x.compare]  # type: ignore[union-attr]
        first, second = (tuple(attribute(frame, x, name) for name in names) for x in (left, right))
    if sequences or alike:
        # A pair that is one object is equal, and so decides nothing.
        common = min(len(first), len(second))
        pairs = [x for x in zip(first, second, strict=False) if not identity.is_one_float(*x)]
        identity.fail_if_unsettled(frame, pairs)
        first = (*(a for a, _ in pairs), *first[common:])
        second = (*(b for _, b in pairs), *second[common:])
        return frame.call(
            prelude.compare_tuples,
            Static(function),
            Structure(tuple, first),
            Structure(tuple, second),
        )
    if not generated and (found := _overloaded(frame, function, left, right)) is not None:
        return found
    if (
        function is operator.ne
        and not generated
        and (found := _overloaded(frame, operator.eq, left, right))
    ):
        return unary(frame, operator.not_, found)
    if any(map(_is_complex, sides)) and all(_is_complex(x) or number_type_of(x) for x in sides):
        return _on_complex(frame, function, *sides)
    constants = [
        x.value
        for x in sides
        if isinstance(x, Static) and isinstance(x.value, str | None | enum.Enum | type | np.dtype)
    ]
    if len(constants) == 2:
        return arithmetic.fold(frame, function, *constants)
    if constants and not any(map(class_of, sides)) and not any(map(array_shape, sides)):
        return arithmetic.fold(frame, function, constants[0], object())
    raise UnsupportedError(
        f"{name_of(sides[0])} cannot be compared with {name_of(sides[1])}",
        "Compare numbers, or tuples of numbers.",
    )


def identical(frame: Frame, left: Value, right: Value) -> Value:
    if isinstance(left, Static) and isinstance(right, Static):
        if any(isinstance(x.value, bool) or not number_type_of(x) for x in (left, right)):
            return Static(left.value is right.value)
    if NONE in (left, right):
        return Static(False)
    for value, other in ((left, right), (right, left)):
        flag = isinstance(other, Static) and isinstance(other.value, bool)
        if flag and isinstance(value, Number) and value.operand.type == Const.of(True).type:
            return number(
                frame.term(value.python) & truth(frame, value).equals(truth(frame, other))
            )
    first, second = ref_of(left), ref_of(right)
    if (
        first
        and second
        and not (
            first.shape
            or second.shape
            or frozenset((first.cell, second.cell)) in aliases(frame.variables)
        )
    ):
        return Static(first == second)
    raise UnsupportedError("`is` cannot be decided for these values", "Use == for numbers.")


def contains(frame: Frame, container: Value, item: Value) -> Term:
    if (found := special(frame, container, "__contains__", item)) is not None:
        return truth(frame, found)
    if (
        isinstance(container, Static)
        and isinstance(container.value, str)
        and isinstance(item, Static)
    ):
        return truth(frame, arithmetic.fold(frame, operator.contains, container.value, item.value))
    held = frame.peek(iterable(frame, container))
    if array_shape(held):
        return truth(frame, frame.call(np.any, compare(frame, operator.eq, held, item)))
    if isinstance(held, Structure) and held.kind is range and number_type_of(item):
        return truth(frame, frame.call(prelude.range_contains, *held.items, item))
    pairs = [(x, item) for x in items_of(held) or ()]
    if any(identity.is_one_float(*pair) for pair in pairs):
        return frame.term(Const.of(True))
    identity.fail_if_unsettled(frame, pairs)
    return truth(frame, frame.call(prelude.contains, held, item))
