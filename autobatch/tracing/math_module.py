"""The functions of `math`, with the errors that it raises."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autobatch.instructions import FLOAT, INT, PrimOp
from autobatch.primops import LIBRARY, Term, core, defined
from autobatch.tracing import math_prelude
from autobatch.tracing.arithmetic import Pair, float_power, integer, natural
from autobatch.tracing.frame import Frame, number
from autobatch.tracing.values import NONE, Value, array_shape, convert, name_of, number_type_of
from autobatch.type_inference import Structure

# Takes the frame and the call's arguments.
Rule = Callable[..., Value]


def real(frame: Frame, value: Value) -> Term:
    """`value` as a float64."""
    if not number_type_of(value) or array_shape(value):
        frame.fail(TypeError, f"expected a number, not {name_of(value)}")
    return convert(frame.builder, value, np.float64)


def to_integer(rounding: PrimOp) -> Rule:
    """The rule for a function that rounds a float to an int."""

    def rule(frame: Frame, value: Value, /) -> Value:
        x = real(frame, value)
        if natural(frame, value).dtype.kind != "f":
            return integer(frame, value, "")
        x.is_nan().fails(ValueError, "cannot convert float NaN to integer")
        x.is_inf().fails(OverflowError, "cannot convert float infinity to integer")
        too_large = (x >= 2.0**63) | (x < -(2.0**63))
        too_large.fails(OverflowError, defined.overflow_message(INT.dtype), limit=True)
        return number(x.apply(rounding).cast(np.int64))

    return rule


truncated = to_integer(core.trunc)


def _outside_domain(failed: Term) -> None:
    failed.fails(ValueError, "math domain error")


def _outside_range(x: Term, y: Term) -> None:
    (y.is_inf() & x.is_finite()).fails(OverflowError, "math range error")


def _of_one(op: PrimOp, invalid: Callable[[Term], Term] | None = None, grows: bool = False) -> Rule:
    def rule(frame: Frame, value: Value, /) -> Value:
        x = real(frame, value)
        if invalid:
            _outside_domain(invalid(x))
        y = x.apply(op)
        if grows:
            _outside_range(x, y)
        return number(y)

    return rule


def _of_two(op: PrimOp) -> Rule:
    return lambda frame, x, y, /: number(real(frame, x).apply(op, real(frame, y)))


def _test(test: Callable[[Term], Term]) -> Rule:
    return lambda frame, x, /: number(test(real(frame, x)))


def _pole(x: Term) -> Term:
    return (x <= 0) & x.apply(core.floor).equals(x)


def _log(frame: Frame, x: Value, base: Value | None = None, /) -> Value:
    if base is None:
        return _of_one(LIBRARY["log"], lambda x: x <= 0)(frame, x)
    top, bottom = (real(frame, frame.call(math.log, value)) for value in (x, base))
    bottom.equals(0).fails(ZeroDivisionError, "float division by zero")
    return number(top / bottom)


def _pow(frame: Frame, x: Value, y: Value, /) -> Value:
    return float_power(
        Pair(frame, *(number(real(frame, v)) for v in (x, y))), FLOAT.dtype, math.pow
    )


def _fmod(frame: Frame, first: Value, second: Value, /) -> Value:
    x, y = real(frame, first), real(frame, second)
    _outside_domain((x.is_inf() | y.equals(0)) & x.equals(x) & y.equals(y))
    return number(x.apply(core.fmod, y))


def _modf(frame: Frame, value: Value, /) -> Value:
    x = real(frame, value)
    whole = x.apply(core.trunc)
    part = x.is_inf().select(0.0, x - whole).apply(core.copysign, x)
    return Structure(tuple, (number(part), number(whole)))


def _from_bits(bits: Term) -> Term:
    return bits.apply(core.reinterpret, attrs=(FLOAT.dtype,))


def _frexp(frame: Frame, value: Value, /) -> Value:
    x = real(frame, value)
    tiny = abs(x) < 2.0**-1022
    bits = tiny.select(x * 2.0**64, x).apply(core.reinterpret, attrs=(INT.dtype,))
    exponent = ((bits >> 52) & 0x7FF) - 1022
    exponent = tiny.select(exponent - 64, exponent)
    fraction = _from_bits((bits & ~(0x7FF << 52)) | (1022 << 52))
    ordinary = x.is_finite() & x.differs(0)
    return Structure(
        tuple, (number(ordinary.select(fraction, x)), number(ordinary.select(exponent, 0)))
    )


def _ldexp(frame: Frame, value: Value, count: Value, /) -> Value:
    x = y = real(frame, value)
    n = natural(frame, integer(frame, count, "ldexp()"))
    for _ in range(2):
        # A step down stops 53 bits short of the subnormals, so that only the last one rounds.
        step = (n > 1023).select(1023, (n < -1022).select(n.like(-969), 0))
        y, n = y * _from_bits((step + 1023) << 52), n - step
    y *= _from_bits(((n > 1023).select(1023, (n < -1022).select(-1022, n)) + 1023) << 52)
    _outside_range(x, y)
    return number(y)


def _on_floats(function: Callable[..., Any]) -> Rule:
    def rule(frame: Frame, *args: Value, **kwargs: Value) -> Value:
        floats = [number(real(frame, x)) for x in args]
        named = {name: number(real(frame, x)) for name, x in kwargs.items()}
        return frame.call(function, *floats, **named)

    return rule


def _on_integers(function: Callable[..., Any]) -> Rule:
    def rule(frame: Frame, *args: Value) -> Value:
        name = f"{function.__name__}()"
        return frame.call(function, *(x if x == NONE else integer(frame, x, name) for x in args))

    return rule


RULES: dict[Any, Rule] = {
    **{
        getattr(math, name): _of_one(LIBRARY[name])
        for name in ("asinh", "atan", "cbrt", "erf", "erfc", "tanh")
    },
    **{
        getattr(math, name): _of_one(LIBRARY[name], grows=True)
        for name in ("cosh", "exp", "exp2", "expm1", "sinh")
    },
    **{getattr(math, name): _of_one(LIBRARY[name], Term.is_inf) for name in ("cos", "sin", "tan")},
    **{
        getattr(math, name): _on_floats(getattr(math_prelude, name))
        for name in ("degrees", "hypot", "isclose", "radians", "remainder", "ulp")
    },
    **{
        getattr(math, name): _on_integers(getattr(math_prelude, name))
        for name in ("comb", "factorial", "gcd", "isqrt", "lcm", "perm")
    },
    math.acos: _of_one(LIBRARY["acos"], lambda x: abs(x) > 1),
    math.acosh: _of_one(LIBRARY["acosh"], lambda x: x < 1),
    math.asin: _of_one(LIBRARY["asin"], lambda x: abs(x) > 1),
    math.atan2: _of_two(LIBRARY["atan2"]),
    math.atanh: _of_one(LIBRARY["atanh"], lambda x: abs(x) >= 1),
    math.ceil: to_integer(core.ceil),
    math.copysign: _of_two(core.copysign),
    math.fabs: _of_one(core.absolute),
    math.floor: to_integer(core.floor),
    math.fmod: _fmod,
    math.frexp: _frexp,
    math.gamma: _of_one(LIBRARY["tgamma"], _pole, grows=True),
    math.isfinite: _test(Term.is_finite),
    math.isinf: _test(Term.is_inf),
    math.isnan: _test(Term.is_nan),
    math.ldexp: _ldexp,
    math.lgamma: _of_one(LIBRARY["lgamma"], lambda x: _pole(x) & x.is_finite(), grows=True),
    math.log: _log,
    math.log10: _of_one(LIBRARY["log10"], lambda x: x <= 0),
    math.log1p: _of_one(LIBRARY["log1p"], lambda x: x <= -1),
    math.log2: _of_one(LIBRARY["log2"], lambda x: x <= 0),
    math.modf: _modf,
    math.nextafter: _of_two(LIBRARY["nextafter"]),
    math.pow: _pow,
    math.sqrt: _of_one(core.sqrt, lambda x: x < 0),
    math.trunc: truncated,
}
