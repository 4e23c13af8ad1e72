"""What an expression stands for while tracing: static parts, and operands of the IR."""

import string
from collections import abc
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy as np

from autobatch.instructions import (
    BOOL,
    FALSE,
    TRUE,
    Builder,
    Const,
    DType,
    Location,
    Operand,
    Shared,
    Undefined,
    UnsupportedError,
    Var,
    limits,
)
from autobatch.primops import Term, core, defined
from autobatch.type_inference import (
    MAYBE_BOUND,
    MAYBE_NONE,
    UNBOUND,
    Conflict,
    Instance,
    NumberType,
    Static,
    Structure,
    Type,
    Window,
    describe,
    narrow_dtype,
    number_type,
)


@dataclass(frozen=True, slots=True)
class Number:
    """A number or an array known only when the program runs.

    `python` is a bool operand: whether Python's rules apply, rather than NumPy's. It is nearly
    always a constant, or is never read and so is dropped.
    """

    operand: Operand
    python: Operand = TRUE
    # The dtype that it really has for the members in `narrowed`, as in `NumberType`.
    narrow: DType | None = None
    narrowed: Operand = FALSE


@dataclass(frozen=True, slots=True)
class Closure:
    """The kind of a function made while tracing. Its items are its defaults, its keyword
    defaults, and a reference to each variable in `free`."""

    function: FunctionType
    free: tuple[str, ...]

    def __str__(self) -> str:
        return f"function {self.function.__name__}"


@dataclass(frozen=True, slots=True)
class Iterator:
    """The kind of what `enumerate`, `reversed` or `zip` gives. Its items are their arguments.

    One that `is_eager`, as that of `map` is, holds a tuple of all its results.
    """

    name: str
    is_eager: bool = False


class SharedList(list[Any]):
    """The kind of a list from outside, which members may not change."""


class Formatted(tuple[Any, ...]):
    """The kind of an f-string. Each item is a value, its conversion and its format."""

    def __str__(self) -> str:
        text = string.Formatter()
        return "".join(
            format(text.convert_field(x, chr(how) if how > 0 else None), str(form))
            for x, how, form in self
        )


class SizeError(UnsupportedError):
    """A size that is not known while tracing. Unrolling a loop may make it known."""

    def __init__(self, reason: str, remedy: str = "", location: Location | None = None) -> None:
        super().__init__(
            reason, remedy or "Pad it to a fixed size, or use autobatch.per_example.", location
        )


Value = Static | Number | Structure["Value"] | Conflict
NONE = Static(None)
_CONTAINER_METHODS = "eq ne lt le gt ge bool len iter getitem contains add radd mul rmul".split()


def constant(value: Any) -> Value:
    if isinstance(value, complex):
        return Structure(complex, (Static(float(value.real)), Static(float(value.imag))))
    return Static(value)


def known_value(value: Value) -> Any:
    """The Python value of something that must be known while tracing, such as a shape."""
    if isinstance(value, Static):
        return value.value
    if isinstance(value, Number) and isinstance(value.operand, Const):
        return value.operand.array[()]
    if (items := items_of(value)) is None:
        raise SizeError("a size, an axis or a dtype here depends on the data")
    return tuple(map(known_value, items))


def name_of(value: Value) -> str:
    return describe(type_of(value))


def class_of(value: Value) -> type | None:
    """The class of an object that is not a number, a container or a function."""
    if isinstance(value, Structure):
        return value.kind.cls if isinstance(value.kind, Instance) else None
    written = isinstance(value, Static) and type(value.value).__flags__ & 1 << 9
    return (
        type(value.value)
        if written and isinstance(value, Static) and not isinstance(value.value, type)
        else None
    )


def whole_array(array: Shared, python: bool = False) -> Value:
    """The value of a shared array. One with no dimensions is a number."""
    return (
        Structure(Window(array, 0, python), (Static(0),))
        if array.type.shape
        else Number(array, Const.of(python))
    )


def array_shape(value: Value) -> tuple[int, ...]:
    """The shape of an array, and `()` for anything else."""
    known = number_type_of(value)
    return known.tensor.sizes if known else ()


def window_of(value: Value) -> Window | None:
    return value.kind if isinstance(value, Structure) and isinstance(value.kind, Window) else None


def items_of(value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple, a named tuple or a list."""
    if isinstance(value, Structure) and isinstance(value.kind, type):
        return value.items if issubclass(value.kind, tuple | list) else None
    return None


def check_container(kind: type) -> None:
    """Refuse a subclass that changes what a tuple's or a list's operators do."""
    base = list if issubclass(kind, list) else tuple
    for name in _CONTAINER_METHODS:
        if getattr(kind, f"__{name}__", None) is not getattr(base, f"__{name}__", None):
            raise UnsupportedError(
                f"{kind.__name__} has its own __{name}__", "Use a plain named tuple."
            )


def type_of(value: Value) -> Type:
    match value:
        case Number(operand, python, narrow):
            return NumberType(
                operand.type, python.value if isinstance(python, Const) else None, narrow
            )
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


def narrowed_flag(value: Value, wider: DType) -> Operand:
    """Whether a number that is kept as `wider` is really of a narrower dtype."""
    known = number_type_of(value)
    if known and narrow_dtype(replace(known, narrow=None), wider) is not None:
        return TRUE
    return value.narrowed if isinstance(value, Number) else FALSE


def variables_for(known: Type, name: str = "") -> list[Var]:
    """Fresh variables for the parts of a value that its type leaves open."""
    match known:
        case NumberType(tensor, python, narrow):
            return [
                Var(tensor, name),
                *(Var(BOOL) for _ in range((python is None) + (narrow is not None))),
            ]
        case Structure(_, items):
            return [var for item in items for var in variables_for(item, name)]
    return []


def assemble(known: Type, operands: abc.Iterator[Operand]) -> Value:
    """The value of a type whose open parts are the next of `operands`."""
    match known:
        case NumberType(_, python, narrow):
            operand, flag = next(operands), next(operands) if python is None else Const.of(python)
            return Number(operand, flag, narrow, FALSE if narrow is None else next(operands))
        case Structure(kind, items):
            return Structure(kind, tuple(assemble(item, operands) for item in items))
    return known


def disassemble(builder: Builder, value: Value, wider: Type) -> list[Operand]:
    """The operands for `variables_for(wider)`, converted as needed."""
    match wider:
        case NumberType(tensor, python, narrow):
            operands = [convert(builder, value, tensor.dtype, exactly=True).operand]
            operands += [python_flag(value)] if python is None else []
            return operands + ([] if narrow is None else [narrowed_flag(value, tensor.dtype)])
        case Structure(kind, types):
            if value is UNBOUND or (kind == MAYBE_NONE and value == NONE):
                return [FALSE, *(Undefined(var.type) for var in variables_for(types[1]))]
            if isinstance(value, Structure) and value.kind == kind:
                items = value.items
            elif kind is complex:
                items = (value, Static(0.0))
            else:
                assert kind in (MAYBE_BOUND, MAYBE_NONE)
                items = (Static(True), value)
            pairs = zip(items, types, strict=True)
            return [x for item, known in pairs for x in disassemble(builder, item, known)]
    return []


def convert(builder: Builder, value: Value, dtype: Any, exactly: bool = False) -> Term:
    """A number in `dtype`. An integer must fit, and with `exactly` may not round to a float."""
    target = np.dtype(dtype)
    if isinstance(value, Static):
        return Term(builder, _constant(builder, value.value, target))
    if isinstance(value, Structure):
        term = Term(builder, value.kind.array)
        if value.kind.axes:
            index = convert(builder, value.items[0], np.int64)
            term = term.apply(core.take, index, attrs=(value.kind.axes,))
        return term.cast(target)
    assert isinstance(value, Number)
    term = Term(builder, value.operand)
    if term.shape:
        return term.cast(target)
    if term.dtype == target or term.dtype.kind not in "iu" or (target.kind == "f" and not exactly):
        return term.cast(target)
    if exactly or target == np.int64:
        return term.apply(defined.checked_cast, attrs=(target,))
    # NumPy raises this too, so the check stays even if the value is never used.
    (least, most), (low, high) = limits(term.dtype), limits(target)
    outside = (term < max(low, least)) | (term > min(high, most))
    outside.fails(OverflowError, defined.overflow_message(target), limit=value.python != TRUE)
    return term.cast(target)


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
