"""Arithmetic and bitwise operators on numbers, with Python's rules or NumPy's."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from autobatch.instructions import (
    FALSE,
    FLOAT,
    INT,
    TRUE,
    DType,
    PrimOp,
    TensorType,
    UnsupportedError,
    limits,
)
from autobatch.primops import LIBRARY, Term, core, defined
from autobatch.tracing import math_prelude, numpy_prelude
from autobatch.tracing.frame import Frame, number
from autobatch.tracing.values import (
    Number,
    Value,
    array_shape,
    convert,
    name_of,
    number_type_of,
    python_flag,
)
from autobatch.type_inference import NumberType, Static, promote

Operator = Callable[..., Any]
# Constants may outgrow int64 on the way to a smaller one, but not without bound.
_LARGEST_CONSTANT_BITS = 1 << 16
_COMPLEX = "a negative number to a fractional power is complex; write complex(a) ** b"


def is_plain(value: Value) -> bool:
    """Whether `value` is a known Python number."""
    return isinstance(value, Static) and type(value.value) in (bool, int, float)


def plain_values(*values: Value) -> list[Any]:
    """The Python numbers in `values`, if all are known ones, and otherwise nothing."""
    return [x.value for x in values if isinstance(x, Static)] if all(map(is_plain, values)) else []


def fold(frame: Frame, function: Operator, *args: Any) -> Static:
    """Let Python compute on known numbers. An error waits for a member to reach it."""
    if function in (operator.pow, operator.lshift) and all(isinstance(x, int) for x in args):
        growth = args[0].bit_length() - 1 if function is operator.pow else bool(args[0])
        if growth > 0 and growth * args[1] > _LARGEST_CONSTANT_BITS:
            frame.fail(OverflowError, defined.overflow_message(INT.dtype), limit=True)
    try:
        result = function(*args)
    except (ArithmeticError, TypeError, ValueError) as error:
        frame.fail(type(error), str(error))
    if isinstance(result, complex):
        frame.fail(ValueError, _COMPLEX, limit=True)
    return Static(result)


def known_type(value: Value) -> NumberType:
    known = number_type_of(value)
    assert known is not None
    return known


def natural(frame: Frame, value: Value) -> Term:
    """A number in its own dtype."""
    return convert(frame.builder, value, known_type(value).tensor.dtype)


@dataclass(frozen=True)
class Pair:
    """The two operands of an operator."""

    frame: Frame
    left: Value
    right: Value

    @property
    def dtype(self) -> DType:
        dtype = promote(known_type(self.left), known_type(self.right))
        constants = [x.value for x in (self.left, self.right) if isinstance(x, Static)]
        if dtype.kind == "i" and all(known_type(x).python for x in (self.left, self.right)):
            # The loop would pass a narrow input as a Python int, so a larger constant is no error.
            fits = all(limits(dtype)[0] <= x <= limits(dtype)[1] for x in constants)
            return dtype if fits else INT.dtype
        return dtype

    @property
    def python(self) -> Term:
        """Whether both follow Python's rules, and so the result does."""
        flags = [flag for x in (self.left, self.right) if (flag := python_flag(x)) != TRUE]
        if len(flags) < 2 or FALSE in flags:
            return self.frame.term(FALSE if FALSE in flags else (*flags, TRUE)[0])
        return self.frame.term(flags[0]) & self.frame.term(flags[1])

    def check_shapes(self) -> None:
        try:
            np.broadcast_shapes(array_shape(self.left), array_shape(self.right))
        except ValueError as error:
            self.frame.fail(ValueError, str(error))

    def terms(self, dtype: Any = None) -> tuple[Term, Term]:
        dtype = self.dtype if dtype is None else dtype
        a, b = (convert(self.frame.builder, x, dtype) for x in (self.left, self.right))
        return a, b

    def result(self, term: Term) -> Value:
        return number(term, self.python)

    def fails_in_python(self, failed: Term, error: type[Exception], message: str) -> None:
        if self.python.operand != FALSE:
            (failed & self.python).fails(error, message)


def binary(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    """An arithmetic or bitwise operator, named by its function in `operator`."""
    if constants := plain_values(left, right):
        return fold(frame, function, *constants)
    pair = Pair(frame, left, right)
    pair.check_shapes()
    _refuse_unknown_wrapping(known_type(left), known_type(right))
    if pair.dtype.kind == "b" and function not in _BITWISE:
        return frame.choose(
            pair.python,
            lambda: binary(frame, function, *(number(x.cast(np.int64)) for x in pair.terms())),
            lambda: _numpy_bools(pair, function),
        )
    if function in _ON_BITS and pair.dtype.kind == "f":
        if "f" not in {known_type(x).tensor.dtype.kind for x in (left, right)}:
            frame.fail(TypeError, "uint64 and a signed integer have no common integer type")
        return binary(
            frame, function, *(whole(frame, x, "a bitwise operator") for x in (left, right))
        )
    result = _BINARY[function](pair)
    return (
        result
        if function is operator.truediv
        else _still_narrow(frame, result, function, left, right)
    )


def whole(frame: Frame, value: Value, what: str) -> Value:
    """A number that must be an integer. One that shares a variable with a float may still be."""
    if known_type(value).tensor.dtype.kind != "f":
        return value
    message = f"{what} needs integers, not floats"
    if not isinstance(value, Number) or value.narrow is None or value.narrow.kind == "f":
        frame.fail(TypeError, message)
    (~frame.term(value.narrowed)).fails(TypeError, message)
    return Number(natural(frame, value).cast(np.int64).operand, value.python)


def integer(frame: Frame, value: Value, what: str) -> Value:
    """`value` as a Python int, where a float is an error."""
    known = number_type_of(value := frame.peek(value))
    if known is None or known.tensor.shape:
        frame.fail(TypeError, f"{what} needs integers, not {name_of(value)}")
    value = whole(frame, value, what)
    if isinstance(value, Static):
        return Static(int(value.value))
    x = convert(frame.builder, value, np.int64)
    return number(x) if x.constant is None else Static(x.constant)


def _still_narrow(frame: Frame, result: Value, function: Operator, *operands: Value) -> Value:
    """Follow the members for which an operator really works on narrower integers.

    Their results are computed in the wider dtype, which is right for as long as they fit both.
    """
    types = [known_type(x) for x in operands]
    if (
        not isinstance(result, Number)
        or array_shape(result)
        or all(x.narrow is None for x in types)
    ):
        return result
    own = [
        x if x.narrow is None else NumberType(TensorType(x.narrow), x.narrow == INT.dtype)
        for x in types
    ]
    narrow, y = promote(own[0], own[-1]), frame.term(result.operand)
    if narrow == y.dtype or any(x.tensor.dtype.kind == "f" for x in own):
        return result
    flag = reduce(
        operator.and_,
        (
            frame.term(x.narrowed)
            for x in operands
            if isinstance(x, Number) and x.narrow is not None
        ),
    )
    if function is operator.pow:
        flag &= ~(natural(frame, operands[1]) < 0) if types[1].tensor.dtype.kind != "b" else flag
    low, high = limits(narrow) if narrow.kind != "f" else limits(INT.dtype)
    checked = [y]
    if y.dtype.kind == "f":
        exact = 2 ** (np.finfo(y.dtype).nmant + 1) - 1
        low, high = max(low, -exact), min(high, exact)
        checked += [
            convert(frame.builder, x, y.dtype)
            for x, t in zip(operands, types, strict=True)
            if t.tensor == INT
        ]
        # An integer zero has no sign.
        y = flag.select(y + 0, y)
    outside = reduce(operator.or_, ((x < low) | (x > high) for x in checked))
    message = (
        f"a value that is {narrow} on some paths and {y.dtype} on others outgrew what both hold"
    )
    (outside & flag).fails(OverflowError, f"{message}; give it one type on every path", limit=True)
    return Number(y.operand, result.python, narrow, flag.operand)


def _refuse_unknown_wrapping(*types: NumberType) -> None:
    for wide, other in (types, types[::-1]):
        if wide == NumberType(INT, None) and other.tensor.dtype.kind == "u":
            raise UnsupportedError(
                "an unsigned integer meets a value that is a Python int on some paths and a "
                "NumPy int64 on others, so it is not known whether the result wraps",
                "Convert one of the two with int().",
            )


def _numpy_bools(pair: Pair, function: Operator) -> Value:
    a, b = pair.terms()
    if function is operator.sub:
        pair.frame.fail(TypeError, "NumPy's bools do not subtract; use ^ or int()")
    if function in (operator.add, operator.mul):
        return Number((a | b if function is operator.add else a & b).operand, FALSE)
    return binary(pair.frame, function, *(Number(x.cast(np.int8).operand, FALSE) for x in (a, b)))


def _ring(op: PrimOp) -> Callable[[Pair], Value]:
    """An operator that can outgrow an integer dtype."""

    def apply(pair: Pair) -> Value:
        a, b = pair.terms()
        if a.constant is not None and op in (core.add, core.multiply):
            a, b = b, a
        if a.dtype.kind == "u" and pair.python.operand != FALSE:
            # A Python int that shares a variable with an unsigned one must not wrap.
            overflows = a.apply(defined.OVERFLOWS[op], b) & pair.python
            overflows.fails(OverflowError, defined.overflow_message(a.dtype), limit=True)
        return pair.result(
            a.apply(
                defined.CHECKED[op] if a.dtype.kind == "i" and not (a.shape or b.shape) else op, b
            )
        )

    return apply


def _divide(pair: Pair) -> Value:
    dtype = pair.dtype if pair.dtype.kind == "f" else FLOAT.dtype
    a, b = pair.terms(dtype)
    pair.fails_in_python(b.equals(0), ZeroDivisionError, "division by zero")
    # Dividing by a power of two adds no rounding to that of the conversion.
    scales = b.constant is not None and abs(math.frexp(b.constant)[0]) == 0.5
    if pair.dtype.kind != "i" or scales or pair.python.operand == FALSE:
        return pair.result(a / b)
    for side in (pair.left, pair.right):
        if (
            isinstance(side, Static)
            and abs(side.value) >= 2**63
            and float(side.value) == side.value
        ):
            a, b = (convert(pair.frame.builder, x, dtype, True) for x in (pair.left, pair.right))
            return pair.result(a / b)
    n, m = pair.terms(np.int64)
    return pair.result(pair.python.select(n.apply(core.divide_integers, m), a / b))


def _rounding_down(whole: PrimOp, real: PrimOp) -> Callable[[Pair], Value]:
    def apply(pair: Pair) -> Value:
        a, b = pair.terms()
        if a.dtype.kind == "f":
            pair.fails_in_python(b.equals(0), ZeroDivisionError, "float division by zero")
            return pair.result(a.apply(real, b))
        if a.shape or b.shape:
            return pair.result(b.equals(0).select(0, a.apply(whole, b)))
        b.equals(0).fails(ZeroDivisionError, "integer division or modulo by zero")
        if whole is core.floor_divide and a.dtype.kind == "i":
            overflows = a.equals(limits(a.dtype)[0]) & b.equals(-1)
            overflows.fails(OverflowError, defined.overflow_message(a.dtype), limit=True)
        return pair.result(a.apply(whole, b))

    return apply


def _bitwise(op: PrimOp) -> Callable[[Pair], Value]:
    def apply(pair: Pair) -> Value:
        a, b = pair.terms()
        if op in (core.left_shift, core.right_shift):
            pair.fails_in_python(b < 0, ValueError, "negative shift count")
        return _ring(op)(pair) if op is core.left_shift else pair.result(a.apply(op, b))

    return apply


def _power(pair: Pair) -> Value:
    exponent = pair.right.value if isinstance(pair.right, Static) else None
    if pair.dtype.kind == "f":
        return float_power(pair, pair.dtype, operator.pow)
    if exponent is not None and exponent < 0:
        (~pair.python).fails(ValueError, "NumPy's integers have no negative powers")
        return float_power(pair, FLOAT.dtype, operator.pow)
    frame, (a, b) = pair.frame, pair.terms()
    message = "an int to a negative power is a float, and to any other an int; write float(a) ** b"
    (b < 0).fails(ValueError, message, limit=True)
    if (a.shape or b.shape) and exponent is None:
        return frame.call(numpy_prelude.array_power, pair.result(a), pair.result(b))
    if a.constant == 2 and not b.shape:
        return binary(frame, operator.lshift, pair.result(a.like(1)), pair.result(b))
    if exponent is None:
        return frame.call(math_prelude.integer_power, *map(pair.result, (a.like(1), a, b)))
    power = pair.result(a if exponent else (a ^ a) + 1)
    for bit in f"{int(exponent):b}"[1:]:
        power = binary(frame, operator.mul, power, power)
        power = binary(frame, operator.mul, power, pair.result(a)) if bit == "1" else power
    return power


def float_power(pair: Pair, dtype: DType, rules: Operator) -> Value:
    """A power of floats, with the errors of `operator.pow` or of `math.pow`."""
    a, b = (x.cast(np.float64) for x in pair.terms(dtype))
    finite = a.is_finite() & b.is_finite()
    pole = a.equals(0) & ((b < 0) & b.is_finite())
    pole_error = ZeroDivisionError if rules is operator.pow else ValueError
    pair.fails_in_python(pole, pole_error, "zero to a negative power")
    if pair.python.operand != FALSE:
        imaginary = (a < 0) & b.apply(core.floor).differs(b) & finite & pair.python
        imaginary.fails(ValueError, _COMPLEX, limit=rules is operator.pow)
    match b.constant:
        case 1 | 2 | 3 | 4:
            power = {1: a, 2: (square := a * a), 3: square * a, 4: square * square}[b.constant]
        case 0.5:
            power = a.equals(-math.inf).select(math.inf, (a + 0).apply(core.sqrt))
        case _:
            power = a.apply(LIBRARY["pow"], b)
    if b.constant is None or not 0 <= b.constant <= 1:
        pair.fails_in_python(power.is_inf() & finite, OverflowError, "result too large")
    return pair.result(power.cast(dtype))


_BITWISE = {
    operator.and_: _bitwise(core.bitwise_and),
    operator.or_: _bitwise(core.bitwise_or),
    operator.xor: _bitwise(core.bitwise_xor),
}
_ON_BITS = {*_BITWISE, operator.lshift, operator.rshift}
_BINARY: dict[Operator, Callable[[Pair], Value]] = {
    operator.add: _ring(core.add),
    operator.sub: _ring(core.subtract),
    operator.mul: _ring(core.multiply),
    operator.truediv: _divide,
    operator.floordiv: _rounding_down(core.floor_divide, defined.float_floor_divide),
    operator.mod: _rounding_down(core.remainder, defined.float_remainder),
    operator.pow: _power,
    operator.lshift: _bitwise(core.left_shift),
    operator.rshift: _bitwise(core.right_shift),
    **_BITWISE,
}


def unary(frame: Frame, function: Operator, value: Value) -> Value:
    """`-`, `+`, `~` or `abs`, named by its function in `operator`."""
    if isinstance(value, Static) and is_plain(value):
        return fold(frame, function, int(value.value) if type(value.value) is bool else value.value)
    if function is operator.invert:
        value = whole(frame, value, "~")
    return _still_narrow(frame, _unary(frame, function, value), function, value)


def _unary(frame: Frame, function: Operator, value: Value) -> Value:
    x, python = natural(frame, value), frame.term(python_flag(value))
    kind = x.dtype.kind
    if kind == "b":
        return frame.choose(
            python,
            lambda: unary(frame, function, number(x.cast(np.int64))),
            lambda: _numpy_bool(frame, function, x),
        )
    if function is operator.pos or (function is operator.abs and kind == "u"):
        return value
    if function is operator.neg:
        return (
            number(-x, python)
            if kind == "f"
            else binary(frame, operator.sub, number(x.like(0), python), value)
        )
    if function is operator.abs:
        if kind == "i" and not x.shape:
            x.equals(limits(x.dtype)[0]).fails(
                OverflowError, defined.overflow_message(x.dtype), True
            )
        return number(abs(x), python)
    if kind == "u":
        python.fails(OverflowError, defined.overflow_message(x.dtype), limit=True)
    return number(~x, python)


def _numpy_bool(frame: Frame, function: Operator, x: Term) -> Value:
    if function in (operator.neg, operator.pos):
        frame.fail(TypeError, "NumPy's bools take no sign; use ~ or int()")
    return Number((~x if function is operator.invert else x).operand, FALSE)
