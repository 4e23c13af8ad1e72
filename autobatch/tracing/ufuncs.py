"""NumPy's elementwise functions, in the dtypes that NumPy itself chooses."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autobatch.instructions import UnsupportedError, is_supported
from autobatch.primops import LIBRARY, Term, core, defined
from autobatch.tracing import arithmetic, comparisons, numpy_prelude
from autobatch.tracing.arrays import as_array, converted, spread
from autobatch.tracing.foreign_calls import call_foreign
from autobatch.tracing.frame import Frame, numpy_value
from autobatch.tracing.values import Value, number_type_of
from autobatch.type_inference import NumberType, promote

_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"},
    **{"floor_divide": "floordiv", "remainder": "mod", "float_power": "pow"},
    **{"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor"},
    **{"left_shift": "lshift", "right_shift": "rshift"},
}
_UNARY = {
    "negative": "neg",
    "positive": "pos",
    "absolute": "abs",
    "fabs": "abs",
    "invert": "invert",
}
_COMPARISONS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
_LIBRARY = {
    **{name: name for name in LIBRARY},
    **{f"arc{name[1:]}": name for name in LIBRARY if name[0] == "a"},
    **{"gammaln": "lgamma", "gamma": "tgamma"},
}


def _rounding(op: Any) -> Callable[[Term], Term]:
    return lambda x: x.apply(op) if x.dtype.kind == "f" else x


def _extreme(op: Any, logical: Any) -> Callable[[Term, Term], Term]:
    return lambda a, b: a.apply(logical if a.dtype.kind == "b" else op, b)


_FORMULAS: dict[str, Callable[..., Term]] = {
    **{op.name: _rounding(op) for op in (core.floor, core.ceil, core.trunc, core.rint, core.sqrt)},
    "copysign": lambda a, b: a.apply(core.copysign, b),
    "minimum": _extreme(defined.minimum, core.bitwise_and),
    "maximum": _extreme(defined.maximum, core.bitwise_or),
    "isnan": Term.is_nan,
    "isinf": lambda x: x.cast(np.float64).is_inf(),
    "isfinite": lambda x: x.cast(np.float64).is_finite(),
    "logical_and": lambda a, b: a.cast(bool) & b.cast(bool),
    "logical_or": lambda a, b: a.cast(bool) | b.cast(bool),
    "logical_xor": lambda a, b: a.cast(bool) ^ b.cast(bool),
    "logical_not": lambda x: ~x.cast(bool),
    "sign": lambda x: (x > 0).select(x.like(1), (x < 0).select(-x.like(1), x + 0)),
    "signbit": lambda x: x.like(1).apply(core.copysign, x) < 0,
    "square": lambda x: x * x,
    "ndtr": lambda x: (
        (x.cast(np.float64) * -math.sqrt(0.5)).apply(LIBRARY["erfc"]).cast(x.dtype) / 2
    ),
}
NAMES = {*_OPERATORS, *_UNARY, *_COMPARISONS, *_LIBRARY, *_FORMULAS, *numpy_prelude.UFUNCS}


def _operand(frame: Frame, value: Value) -> tuple[Value, NumberType]:
    value = (
        frame.peek(value)
        if number_type_of(frame.peek(value))
        else numpy_value(as_array(frame, value))
    )
    return value, arithmetic.known_type(value)


def promoted(frame: Frame, first: Value, second: Value) -> tuple[Term, Term]:
    (a, a_type), (b, b_type) = _operand(frame, first), _operand(frame, second)
    dtype = promote(a_type, b_type)
    return converted(frame, a, dtype), converted(frame, b, dtype)


def check_shapes(frame: Frame, *terms: Term) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(x.shape for x in terms))
    except ValueError as error:
        frame.fail(ValueError, str(error))


def call_ufunc(frame: Frame, ufunc: np.ufunc, args: Sequence[Value]) -> Value:
    """One that has no primops is called as foreign code."""
    name = ufunc.__name__
    values, types = zip(*(_operand(frame, x) for x in args), strict=True)
    if name in _COMPARISONS:
        return numpy_value(
            arithmetic.natural(
                frame, comparisons.compare(frame, getattr(operator, _COMPARISONS[name]), *values)
            )
        )
    given = [
        {"i": int, "f": float}.get(x.tensor.dtype.kind, x.tensor.dtype)
        if x.weak
        else x.tensor.dtype
        for x in types
    ]
    try:
        resolved = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError as error:
        frame.fail(TypeError, str(error))
    dtypes, result = resolved[: ufunc.nin], resolved[-1]
    if not all(map(is_supported, resolved)):
        raise UnsupportedError(
            f"{name}() would compute in {result}", "Convert its operand to float first."
        )
    terms = [converted(frame, x, dtype) for x, dtype in zip(values, dtypes, strict=True)]
    shape = check_shapes(frame, *terms)
    operands = [numpy_value(x) for x in terms]
    if name in _OPERATORS:
        return arithmetic.binary(frame, getattr(operator, _OPERATORS[name]), *operands)
    if name in _UNARY:
        return arithmetic.unary(frame, getattr(operator, _UNARY[name]), *operands)
    if name in _LIBRARY:
        first, *others = (x.cast(np.float64) for x in terms)
        return numpy_value(first.apply(LIBRARY[_LIBRARY[name]], *others).cast(result))
    if name in _FORMULAS:
        return numpy_value(_FORMULAS[name](*terms))
    if name not in NAMES:
        return call_foreign(frame, ufunc, [numpy_value(spread(x, shape)) for x in terms], {})
    return numpy_value(
        as_array(frame, frame.call(numpy_prelude.UFUNCS[name], *operands)).cast(result)
    )
