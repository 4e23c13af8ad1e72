"""The one type that covers the values arriving along several paths.

Merging only ever widens, and no chain of widenings is endless, so repeating it around a loop
or a recursion reaches a fixed point.
"""

from typing import Any, NamedTuple

import numpy as np

from autobatch.instructions import BOOL, DType, Location, TensorType, UnsupportedError
from autobatch.type_inference.types import (
    MAYBE_BOUND,
    UNBOUND,
    Conflict,
    NumberType,
    Structure,
    Type,
    describe,
    number_type,
)

_PYTHON_ZEROS: dict[str, Any] = {"b": False, "i": 0, "f": 0.0}


class Inferred(NamedTuple):
    """A type, and a line that gives a value of it."""

    type: Type
    location: Location


class TypeMismatchError(UnsupportedError, TypeError):
    """Paths that meet with values which no one type covers."""


def mismatch(subject: str, conflict: Conflict) -> TypeMismatchError:
    """The error for using a value whose type is a conflict."""
    return TypeMismatchError(
        f"{subject} is {describe(conflict.first)} from line {conflict.first_location.line} "
        f"but {describe(conflict.second)} from line {conflict.second_location.line}\n"
        f"{conflict.first_location.excerpt()}",
        "Give it the same structure and shapes on every path, with a placeholder such as "
        "math.nan where a path has no value.",
        conflict.second_location,
    )


def promote(first: NumberType, second: NumberType) -> DType:
    """The dtype in which two numbers meet, by the rules of NumPy 2."""
    return np.result_type(
        *(_PYTHON_ZEROS[x.tensor.dtype.kind] if x.weak else x.tensor.dtype for x in (first, second))
    )


def merge(first: Inferred, second: Inferred) -> Inferred:
    """The narrowest type that covers both, or a `Conflict`."""
    merged = _merge(first.type, second.type)
    if merged is None:
        merged = Conflict(*first, *second)
    return Inferred(merged, second.location if first.type is UNBOUND else first.location)


def _merge(first: Type, second: Type) -> Type | None:
    if first == second or isinstance(first, Conflict):
        return first
    if isinstance(second, Conflict):
        return second
    values = _if_bound(first), _if_bound(second)
    if values != (first, second):
        present = [value for value in values if value is not None]
        inner = _merge(present[0], present[-1])
        if inner is None or isinstance(inner, Conflict):
            return inner
        return Structure(MAYBE_BOUND, (NumberType(BOOL), inner))
    if isinstance(first, Structure) and isinstance(second, Structure):
        if first.kind != second.kind or len(first.items) != len(second.items):
            return None
        items = [_merge(a, b) for a, b in zip(first.items, second.items, strict=True)]
        merged = tuple(item for item in items if item is not None)
        return Structure(first.kind, merged) if len(merged) == len(items) else None
    a, b = number_type(first), number_type(second)
    if a is None or b is None or a.tensor.shape != b.tensor.shape:
        return None
    python = a.python if a.python == b.python else None
    return NumberType(TensorType(promote(a, b), a.tensor.shape), python)


def _if_bound(known: Type) -> Type | None:
    if isinstance(known, Structure) and known.kind == MAYBE_BOUND:
        return known.items[1]
    return None if known is UNBOUND else known
