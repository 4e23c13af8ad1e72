"""Merge dtypes, shapes and structures to a fixed point through branches, loops and recursion."""

from autobatch.type_inference.merging import (
    Inferred,
    TypeMismatchError,
    merge,
    mismatch,
    narrow_dtype,
    promote,
    refine,
)
from autobatch.type_inference.types import (
    MAYBE_BOUND,
    UNBOUND,
    Conflict,
    Instance,
    Keys,
    NumberType,
    Static,
    Structure,
    Type,
    Window,
    describe,
    generalised,
    number_type,
)

__all__ = [
    "MAYBE_BOUND",
    "UNBOUND",
    "Conflict",
    "Inferred",
    "Instance",
    "Keys",
    "NumberType",
    "Static",
    "Structure",
    "Type",
    "TypeMismatchError",
    "Window",
    "describe",
    "generalised",
    "merge",
    "mismatch",
    "narrow_dtype",
    "number_type",
    "promote",
    "refine",
]
