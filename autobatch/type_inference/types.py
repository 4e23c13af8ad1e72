"""What is known about a Python value before the program runs."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass
from types import MethodType
from typing import Any, Generic, TypeVar

import numpy as np

from autobatch.instructions import (
    BOOL,
    FLOAT,
    INT,
    DType,
    Location,
    Shared,
    TensorType,
    is_supported,
)

Item = TypeVar("Item", covariant=True)
PYTHON_TYPES = {bool: BOOL, int: INT, float: FLOAT}


@dataclass(frozen=True, eq=False, slots=True)
class Static:
    """A value known in full: a constant, a function, a module, a string, `None`."""

    value: Any

    def _key(self) -> object:
        value = self.value
        if isinstance(value, float | np.floating):
            return type(value), repr(value)
        return (
            (type(value), value)
            if isinstance(value, int | str | np.generic | np.dtype | frozenset | MethodType)
            else id(value)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, slots=True)
class NumberType:
    """A value known only by its tensor type, and by whose rules its operators follow.

    `python` is true for Python's rules, false for NumPy's, and `None` where that depends on
    the path that a member took. On some paths it is really of the dtype `narrow`, if that is set:
    an int that shares a variable with a float, for one.
    """

    tensor: TensorType
    python: bool | None = True
    narrow: DType | None = None

    @property
    def weak(self) -> bool:
        """Whether it takes the other operand's precision, as Python's numbers do in NumPy."""
        python = self.python or (
            self.python is None and self.narrow is not None and self.narrow != INT.dtype
        )
        return bool(python) and self.tensor in (BOOL, INT, FLOAT)


@dataclass(frozen=True, slots=True)
class Structure(Generic[Item]):
    """Items in a fixed arrangement. `kind` is a class, such as `tuple`, or a marker."""

    kind: Any
    items: tuple[Item, ...]


@dataclass(frozen=True, slots=True)
class Conflict:
    """Two types that do not merge. It is an error only if the value is used."""

    first: Type
    first_location: Location
    second: Type
    second_location: Location


@dataclass(frozen=True, slots=True)
class Window:
    """The kind of a structure that is a shared array with its first `axes` axes indexed.

    Its one item is that index, flat. The array's identity is part of the type, so that it is
    never passed or stored for each member.
    """

    array: Shared
    axes: int = 0
    # Whether its elements are Python numbers, as those of a list are.
    python: bool = False

    @property
    def tensor(self) -> TensorType:
        return TensorType(self.array.type.dtype, self.array.type.shape[self.axes :])


@dataclass(frozen=True, slots=True)
class Keys:
    """The kind of a structure that is a dict."""

    keys: tuple[Any, ...]

    def __str__(self) -> str:
        return f"dict({', '.join(map(repr, self.keys))})"


@dataclass(frozen=True, slots=True)
class Instance:
    """The kind of a structure that is an object's fields."""

    cls: type
    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.cls.__name__}({', '.join(self.names)})"


Type = Static | NumberType | Structure["Type"] | Conflict

# The value of a variable before its first assignment.
UNBOUND = Static(object())
# The kind of a structure of a bool and a value: a variable that only some paths assigned.
MAYBE_BOUND = "maybe bound"
# The same for a variable that is None on the other paths.
MAYBE_NONE = "maybe None"


def number_type(known: Type) -> NumberType | None:
    """The type of a number or an array, whether or not its value is known."""
    match known:
        case NumberType():
            return known
        case Structure(Window() as window):
            return NumberType(window.tensor, python=False)
        case Static(np.generic() as value) if is_supported(value.dtype):
            return NumberType(TensorType(value.dtype), python=False)
        case Static(value) if type(value) in PYTHON_TYPES:
            return NumberType(PYTHON_TYPES[type(value)])
    return None


def generalised(known: Type) -> Type:
    """`known` without the values of its numbers."""
    if isinstance(known, Structure):
        return Structure(known.kind, tuple(map(generalised, known.items)))
    return number_type(known) or known


def describe(known: Type) -> str:
    """A type in the words of an error message."""
    if number := number_type(known):
        return str(number.tensor)
    match known:
        case Structure(type() as kind, items):
            return f"{kind.__name__}({', '.join(map(describe, items))})"
        case Structure(kind, items):
            return describe(items[1]) if kind in (MAYBE_BOUND, MAYBE_NONE) else str(kind)
        case Static(None | str() as value):
            return repr(value)
        case Static(value):
            return (
                f"{type(value).__name__} {getattr(value, '__name__', None) or reprlib.repr(value)}"
            )
    return "a value of more than one type"
