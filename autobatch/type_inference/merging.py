"""The one type that covers the values arriving along several paths.

Merging only ever widens, and no chain of widenings is endless, so repeating it around a loop
or a recursion reaches a fixed point.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from autobatch.instructions import BOOL, INT, DType, Location, TensorType, UnsupportedError, limits
from autobatch.type_inference.types import (
    MAYBE_BOUND,
    MAYBE_NONE,
    UNBOUND,
    Conflict,
    NumberType,
    Static,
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


def merge(first: Inferred, second: Inferred, nullable: bool = False) -> Inferred:
    """The narrowest type that covers both, or a `Conflict`. If `nullable`, None merges with all."""
    merged = _merge(first.type, second.type, nullable)
    if merged is None:
        merged = Conflict(*first, *second)
    return Inferred(merged, second.location if first.type is UNBOUND else first.location)


def refine(inferred: Inferred, declared: Any) -> Inferred:
    """Merge with a declaration: a `TensorType`, `None` for anything, or tuples and lists of them.

    A Python number takes the declared precision, and the inferred structure's class is kept.
    """
    known, location = inferred
    if declared is None or isinstance(known, Conflict):
        return inferred
    if isinstance(declared, TensorType):
        number = number_type(known)
        if number and number.tensor.shape == declared.shape:
            dtype = promote(number, NumberType(declared, python=False))
            return Inferred(
                NumberType(
                    TensorType(dtype, declared.shape),
                    number.python,
                    narrow_dtype(number, dtype)
                    if np.can_cast(number.tensor.dtype, dtype)
                    else None,
                ),
                location,
            )
    elif (
        isinstance(known, Structure)
        and not number_type(known)
        and len(known.items) == len(declared)
    ):
        parts = (
            [declared[key] for key in known.kind.keys] if isinstance(declared, dict) else declared
        )
        items = (
            refine(Inferred(x, location), part).type
            for x, part in zip(known.items, parts, strict=True)
        )
        return Inferred(Structure(known.kind, tuple(items)), location)
    raise TypeMismatchError(
        f"this is {describe(known)}, but it was declared as {declared}",
        "Declare one member's type, without the batch axis.",
        location,
    )


def _merge(first: Type, second: Type, nullable: bool = False) -> Type | None:
    if first == second or isinstance(first, Conflict):
        return first
    if isinstance(second, Conflict):
        return second
    for kind, absent in ((MAYBE_BOUND, UNBOUND), (MAYBE_NONE, Static(None)))[: 1 + nullable]:
        values = _if_present(first, kind, absent), _if_present(second, kind, absent)
        if values != (first, second):
            present = [value for value in values if value is not None]
            inner = _merge(present[0], present[-1], nullable)
            if inner is None or isinstance(inner, Conflict):
                return inner
            return Structure(kind, (NumberType(BOOL), inner))
    if any(isinstance(x, Structure) and x.kind is complex for x in values):
        first, second = (
            Structure(complex, (x, Static(0.0))) if number_type(x) else x for x in (first, second)
        )
    if isinstance(first, Structure) and isinstance(second, Structure) and first.kind == second.kind:
        if len(first.items) != len(second.items):
            return None
        items = [_merge(a, b) for a, b in zip(first.items, second.items, strict=True)]
        merged = tuple(item for item in items if item is not None)
        return Structure(first.kind, merged) if len(merged) == len(items) else None
    a, b = number_type(first), number_type(second)
    if a is None or b is None or a.tensor.shape != b.tensor.shape:
        return None
    dtype = promote(a, b)
    if not all(_holds(dtype, known, number) for known, number in ((first, a), (second, b))):
        dtype = np.result_type(a.tensor.dtype, b.tensor.dtype)
    narrows = [x for x in (narrow_dtype(a, dtype), narrow_dtype(b, dtype)) if x is not None]
    narrow = min(narrows, key=lambda x: (x.kind == "f", x.itemsize, x.kind), default=None)
    return NumberType(
        TensorType(dtype, a.tensor.shape), a.python if a.python == b.python else None, narrow
    )


def _holds(dtype: DType, known: Type, number: NumberType) -> bool:
    """Whether a value may be kept as `dtype`. Only a constant gives way to a narrower one."""
    if not (isinstance(known, Static) and number.weak):
        return bool(np.can_cast(number.tensor.dtype, dtype))
    if dtype.kind != "f":
        return bool(limits(dtype)[0] <= known.value <= limits(dtype)[1])
    if isinstance(known.value, int):
        return bool(abs(known.value) <= 2 ** (np.finfo(dtype).nmant + 1))
    return (
        not math.isfinite(known.value)
        or not known.value
        or float(np.finfo(dtype).tiny) <= abs(known.value) <= float(np.finfo(dtype).max)
    )


def narrow_dtype(number: NumberType, wider: DType) -> DType | None:
    """The dtype whose own rules a number kept as `wider` has, if those would differ."""
    dtype = number.tensor.dtype
    if number.narrow is not None or number.tensor.shape or dtype == wider:
        return number.narrow
    if number.python is True or number.weak:
        return INT.dtype if wider.kind == "f" and dtype.kind != "f" else None
    return dtype


def _if_present(known: Type, kind: str, absent: Static) -> Type | None:
    if isinstance(known, Structure) and known.kind == kind:
        return known.items[1]
    return None if known == absent else known
