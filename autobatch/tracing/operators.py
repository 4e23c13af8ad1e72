"""Python's operators and attributes on any traced value."""

import inspect
import math
import operator
from types import MemberDescriptorType, ModuleType
from typing import Any

from autobatch.instructions import UnsupportedError
from autobatch.tracing import arithmetic, prelude
from autobatch.tracing.arithmetic import Operator
from autobatch.tracing.arrays import matrix_product
from autobatch.tracing.captures import MISSING
from autobatch.tracing.frame import Frame, number
from autobatch.tracing.sequences import combine, name_of, truth
from autobatch.tracing.values import NONE, Value, items_of, number_type_of
from autobatch.type_inference import UNBOUND, Static, Structure

# The kind of a structure of a function and its first argument.
METHOD = "method"
_METHODS = {
    "bit_length": ("bi", prelude.bit_length),
    "bit_count": ("bi", prelude.bit_count),
    "is_integer": ("f", prelude.is_integer),
}


def binary(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    if number_type_of(left) and number_type_of(right):
        if function is operator.matmul:
            return matrix_product(frame, left, right)
        return arithmetic.binary(frame, function, left, right)
    return combine(frame, function, left, right)


def unary(frame: Frame, function: Operator, value: Value) -> Value:
    if function is operator.not_:
        return number(~truth(frame, value))
    if number_type_of(value):
        return arithmetic.unary(frame, function, value)
    raise UnsupportedError(
        f"this operator is not supported on {name_of(value)}", "Compute on single numbers."
    )


def compare(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    sides = left, right
    if number_type_of(left) and number_type_of(right):
        return arithmetic.compare(frame, function, left, right)
    if isinstance(left, Structure) and isinstance(right, Structure):
        sequences = items_of(left) is not None and items_of(right) is not None
        if sequences and (left.kind is list) == (right.kind is list):
            return frame.call(prelude.compare_tuples, Static(function), left, right)
    texts = [x.value for x in sides if isinstance(x, Static) and isinstance(x.value, str | None)]
    if len(texts) == 2:
        return arithmetic.fold(frame, function, *texts)
    if texts and any(number_type_of(x) or items_of(x) is not None for x in sides):
        return arithmetic.fold(frame, function, texts[0], 0)
    raise UnsupportedError(
        f"{name_of(left)} cannot be compared with {name_of(right)}",
        "Compare numbers, or tuples of numbers.",
    )


def identical(left: Value, right: Value) -> bool:
    if isinstance(left, Static) and isinstance(right, Static):
        if isinstance(left.value, bool) or not number_type_of(left):
            return left.value is right.value
    if NONE in (left, right):
        return False
    raise UnsupportedError("`is` works only with None and other constants", "Use == for numbers.")


def attribute(frame: Frame, owner: Value, name: str) -> Value:
    if known := number_type_of(owner):
        shape, dtype = known.tensor.sizes, known.tensor.dtype
        facts: dict[str, Value] = {
            "shape": Structure(tuple, tuple(map(Static, shape))),
            "ndim": Static(len(shape)),
            "size": Static(math.prod(shape)),
            "dtype": Static(dtype),
        }
        if name in facts and (not known.python or frame.session.host.has_tensors):
            return facts[name]
        if name in _METHODS and dtype.kind in _METHODS[name][0]:
            plain = frame.call(float if name == "is_integer" else int, owner)
            return Structure(METHOD, (Static(_METHODS[name][1]), plain))
    elif isinstance(owner, Structure):
        if name in getattr(owner.kind, "_fields", ()):
            return owner.items[int(owner.kind._fields.index(name))]
    elif isinstance(owner, Static) and _is_stored(owner.value, name):
        target = owner.value
        value = frame.session.captures.read(
            target, f".{name}", name, lambda: getattr(target, name, MISSING)
        )
        return frame.fail(AttributeError, f"no attribute {name!r}") if value is UNBOUND else value
    raise UnsupportedError(
        f".{name} is not supported on {name_of(owner)}",
        "Use a plain function, and pass it numbers, tuples and shared arrays.",
    )


def _is_stored(owner: Any, name: str) -> bool:
    """Whether reading the attribute runs none of the user's code, which might be impure."""
    if isinstance(owner, ModuleType):
        return True
    found = inspect.getattr_static(owner, name, MISSING)
    if found is MISSING:
        return not hasattr(type(owner), "__getattr__")
    if isinstance(found, MemberDescriptorType | staticmethod) or name in getattr(
        owner, "__dict__", ()
    ):
        return not isinstance(found, classmethod)
    return not hasattr(type(found), "__get__")
