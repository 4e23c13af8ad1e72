"""Merge dtypes, shapes and structures to a fixed point through branches, loops and recursion."""

from autobatch.type_inference.merging import Inferred, TypeMismatchError, merge, mismatch, promote
from autobatch.type_inference.types import (
    MAYBE_BOUND,
    UNBOUND,
    Conflict,
    NumberType,
    Static,
    Structure,
    Type,
    describe,
    generalised,
    number_type,
)

__all__ = [
    "MAYBE_BOUND",
    "UNBOUND",
    "Conflict",
    "Inferred",
    "NumberType",
    "Static",
    "Structure",
    "Type",
    "TypeMismatchError",
    "describe",
    "generalised",
    "merge",
    "mismatch",
    "number_type",
    "promote",
]
