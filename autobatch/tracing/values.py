"""What an expression stands for while tracing: static parts, and operands of the IR."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autobatch.instructions import (
    BOOL,
    FALSE,
    TRUE,
    Builder,
    Const,
    DType,
    Operand,
    Shared,
    Undefined,
    Var,
    limits,
)
from autobatch.primops import Term, defined
from autobatch.type_inference import (
    MAYBE_BOUND,
    UNBOUND,
    Conflict,
    NumberType,
    Static,
    Structure,
    Type,
    number_type,
)


@dataclass(frozen=True, slots=True)
class Number:
    """A number known only when the program runs.

    `python` is a bool operand: whether Python's rules apply, rather than NumPy's. It is nearly
    always a constant, or is never read and so is dropped.
    """

    operand: Operand
    python: Operand = TRUE


@dataclass(frozen=True, slots=True)
class Window:
    """The kind of a structure that is part of a shared array. Its one item is a flat offset."""

    array: Shared
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.array.type.dtype}{list(self.shape)} in {self.array.name}"


Value = Static | Number | Structure["Value"] | Conflict
NONE = Static(None)


def whole_array(array: Shared) -> Value:
    """The value of a shared array. One with no dimensions is a NumPy scalar."""
    shape = tuple(size or 0 for size in array.type.shape)
    return Structure(Window(array, shape), (Static(0),)) if shape else Number(array, FALSE)


def window_of(value: Value) -> Window | None:
    return value.kind if isinstance(value, Structure) and isinstance(value.kind, Window) else None


def items_of(value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple, a named tuple or a list."""
    if isinstance(value, Structure) and isinstance(value.kind, type):
        return value.items if issubclass(value.kind, tuple | list) else None
    return None


def type_of(value: Value) -> Type:
    match value:
        case Number(operand, python):
            return NumberType(operand.type, python.value if isinstance(python, Const) else None)
        case Structure(kind, items):
            return Structure(kind, tuple(map(type_of, items)))
    return value


def number_type_of(value: Value) -> NumberType | None:
    return number_type(type_of(value))


def python_flag(value: Value) -> Operand:
    """Whether a number follows Python's rules."""
    if isinstance(value, Number):
        return value.python
    known = number_type_of(value)
    return TRUE if known and known.python else FALSE


def variables_for(known: Type, name: str = "") -> list[Var]:
    """Fresh variables for the parts of a value that its type leaves open."""
    match known:
        case NumberType(tensor, python):
            return [Var(tensor, name)] + ([Var(BOOL)] if python is None else [])
        case Structure(_, items):
            return [var for item in items for var in variables_for(item, name)]
    return []


def assemble(known: Type, operands: Iterator[Operand]) -> Value:
    """The value of a type whose open parts are the next of `operands`."""
    match known:
        case NumberType(_, python):
            return Number(next(operands), next(operands) if python is None else Const.of(python))
        case Structure(kind, items):
            return Structure(kind, tuple(assemble(item, operands) for item in items))
    return known


def disassemble(builder: Builder, value: Value, wider: Type) -> list[Operand]:
    """The operands for `variables_for(wider)`, converted as needed."""
    match wider:
        case NumberType(tensor, python):
            operand = convert(builder, value, tensor.dtype, exactly=True).operand
            return [operand] + ([python_flag(value)] if python is None else [])
        case Structure(kind, types):
            if value is UNBOUND:
                return [FALSE, *(Undefined(var.type) for var in variables_for(types[1]))]
            if isinstance(value, Structure) and value.kind == kind:
                items = value.items
            else:
                assert kind == MAYBE_BOUND
                items = (Static(True), value)
            pairs = zip(items, types, strict=True)
            return [x for item, known in pairs for x in disassemble(builder, item, known)]
    return []


def convert(builder: Builder, value: Value, dtype: Any, exactly: bool = False) -> Term:
    """A number in `dtype`. An integer must fit, and with `exactly` may not round to a float."""
    target = np.dtype(dtype)
    if isinstance(value, Static):
        return Term(builder, _constant(builder, value.value, target))
    assert isinstance(value, Number)
    term = Term(builder, value.operand)
    if term.dtype == target or term.dtype.kind not in "iu" or (target.kind == "f" and not exactly):
        return term.cast(target)
    return term.apply(defined.checked_cast, attrs=(target,))


def _constant(builder: Builder, number: Any, dtype: DType) -> Operand:
    if dtype.kind == "f":
        fits = not isinstance(number, int) or number.bit_length() < 1024
    else:
        fits = limits(dtype)[0] <= int(number) <= limits(dtype)[1]
    if not fits:
        builder.check(TRUE, OverflowError, defined.overflow_message(dtype), limit=True)
        return Const.of(0, dtype)
    # By way of a cast, so that a float too large for float32 is infinite without a warning.
    return (
        Term(builder, Const.of(float(number))).cast(dtype).operand
        if dtype.kind == "f"
        else Const.of(int(number), dtype)
    )
