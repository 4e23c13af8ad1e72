"""Calls to code that is run rather than traced, and to a framework's elementwise functions."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autobatch.instructions import (
    BOOL,
    FALSE,
    Block,
    Check,
    Failure,
    Function,
    Label,
    Operand,
    Return,
    Undefined,
    UnsupportedError,
    Var,
)
from autobatch.primops import LIBRARY, core, defined
from autobatch.tracing import arithmetic
from autobatch.tracing.arithmetic import known_type, natural
from autobatch.tracing.frame import Frame
from autobatch.tracing.values import (
    Number,
    Value,
    assemble,
    convert,
    name_of,
    number_type_of,
    variables_for,
    window_of,
)
from autobatch.type_inference import Instance, Keys, NumberType, Static, Structure, Type

_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_OF_FLOATS = {
    op.name: op
    for op in (core.sqrt, core.floor, core.ceil, core.absolute, core.negative, *LIBRARY.values())
}


def call_elementwise(frame: Frame, name: str, args: Sequence[Value]) -> Value | None:
    """The primops for a framework's function on floats, where there are any."""
    types = [number_type_of(x) for x in args if not isinstance(x, Static)]
    if not all(map(number_type_of, args)) or {x and x.tensor.dtype.kind for x in types} != {"f"}:
        return None
    if name in _OPERATORS and len(args) == 2:
        # A framework divides by zero as NumPy does. Its scalars still take the other's precision.
        dtype = arithmetic.Pair(frame, *args).dtype
        left, right = (Number(convert(frame.builder, x, dtype).operand, FALSE) for x in args)
        return arithmetic.binary(frame, _OPERATORS[name], left, right)
    if name == "lbeta" and len(args) == 1 and (x := natural(frame, args[0])).shape[-1:] > (0,):
        return Number(defined.log_beta(x.cast(np.float64)).cast(x.dtype).operand, FALSE)
    if name not in _OF_FLOATS or len(args) != 1:
        return None
    x = natural(frame, args[0])
    return Number(
        (x.cast(np.float64) if name in LIBRARY else x)
        .apply(_OF_FLOATS[name])
        .cast(x.dtype)
        .operand,
        FALSE,
    )


def call_foreign(
    frame: Frame, callee: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    host, builder = frame.session.host, frame.builder
    args, kwargs = (
        [*map(frame.snapshot, args)],
        {key: frame.snapshot(x) for key, x in kwargs.items()},
    )
    operands: list[Operand] = []
    narrow = _narrow_dtypes([*args, *kwargs.values()]) if host.is_frameworks(callee) else {}

    def passed(value: Value) -> Type:
        if (window := window_of(value)) and not window.axes:
            return Static(window.array)
        if isinstance(value, Structure) and not window:
            if not isinstance(value.kind, type | Keys | Instance) or value.kind is range:
                raise UnsupportedError(
                    f"{name_of(value)} cannot be passed to foreign code", "Pass numbers and arrays."
                )
            return Structure(value.kind, tuple(map(passed, value.items)))
        if isinstance(value, Number | Structure):
            known = known_type(value)
            dtype = known.tensor.dtype
            operands.append(
                convert(
                    builder, value, narrow.get(dtype.kind, dtype) if known.weak else dtype
                ).operand
            )
            return NumberType(operands[-1].type, python=False)
        return value

    foreign, result = host.foreign(
        callee, [*map(passed, args)], {key: passed(x) for key, x in kwargs.items()}
    )
    name = getattr(callee, "__name__", type(callee).__name__)
    types = (*(var.type for var in variables_for(result)), BOOL)
    entry = Block(
        Label(), tuple(Var(x.type) for x in operands), (), Return(tuple(map(Undefined, types)))
    )
    *results, failed = builder.call(
        frame.session.declare(Function(name, (entry,), types, foreign)), operands, types
    )
    failure = Failure(RuntimeError, f"{name} raised an exception", builder.location, foreign=True)
    builder.current.body.append(Check(failed, failure))
    return assemble(result, iter(results))


def _narrow_dtypes(values: Sequence[Value]) -> dict[str, Any]:
    """By kind, the dtypes among `values` that a framework would convert a Python number to."""
    found: dict[str, Any] = {}
    for value in values:
        if known := number_type_of(value):
            found |= {} if known.weak else {known.tensor.dtype.kind: known.tensor.dtype}
        elif isinstance(value, Structure):
            found |= _narrow_dtypes(value.items)
    return found
