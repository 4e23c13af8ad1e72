"""Calls to functions that have no Python source: the builtins, `math` and `operator`."""

import inspect
import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from autobatch.instructions import FALSE, UnsupportedError
from autobatch.primops import core
from autobatch.tracing import math_module, operators, prelude
from autobatch.tracing.arithmetic import fold, is_plain, natural
from autobatch.tracing.frame import Frame, number
from autobatch.tracing.math_module import Rule, real, to_integer
from autobatch.tracing.sequences import integer, is_range, length, subscript, truth, unpack
from autobatch.tracing.values import NONE, Value, python_flag
from autobatch.type_inference import Static, Structure

# 10**22 is the last power of ten that a float holds exactly.
_POWERS_OF_TEN = Structure(tuple, tuple(Static(float(10**n)) for n in range(23)))


def _range(
    frame: Frame, first: Value, stop: Value | None = None, step: Value | None = None, /
) -> Value:
    bounds = (Static(0), first) if stop is None else (first, stop)
    items = tuple(integer(frame, x, "range()") for x in (*bounds, step or Static(1)))
    if items[2] == Static(0):
        frame.fail(ValueError, "range() arg 3 must not be zero")
    natural(frame, items[2]).equals(0).fails(ValueError, "range() arg 3 must not be zero")
    return Structure(range, items)


def _extreme(search: Any) -> Rule:
    def rule(frame: Frame, first: Value, *others: Value) -> Value:
        if others or is_range(first):
            first = Structure(tuple, (first, *others) if others else unpack(frame, first))
        return frame.call(search, first)

    return rule


def _pow(frame: Frame, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if mod == NONE:
        return operators.binary(frame, operator.pow, base, exp)
    return frame.call(
        prelude.modular_power, *(integer(frame, x, "pow()") for x in (base, exp, mod))
    )


def _round(frame: Frame, value: Value, /, ndigits: Value = NONE) -> Value:
    if ndigits == NONE:
        return to_integer(core.rint)(frame, value)
    real(frame, value)
    digits, x = integer(frame, ndigits, "round()"), natural(frame, value)
    if x.dtype.kind != "f":
        return frame.call(prelude.round_integer, integer(frame, value, "round()"), digits)
    n = natural(frame, digits)
    ((n < -22) | (n > 22)).fails(ValueError, "round() takes at most 22 digits either way", True)
    unit = subscript(frame, _POWERS_OF_TEN, number(abs(n)))

    def as_python() -> Value:
        rounded = frame.call(prelude.round_float, number(real(frame, value)), digits, unit)
        return number(real(frame, rounded).cast(x.dtype))

    def as_numpy() -> Value:
        scale = real(frame, unit).cast(x.dtype)
        up, down = (x * scale).apply(core.rint) / scale, (x / scale).apply(core.rint) * scale
        return number((n < 0).select(down, up), frame.term(FALSE))

    return frame.choose(frame.term(python_flag(value)), as_python, as_numpy)


def _operator(apply: Any, function: Any, frame: Frame, *args: Value) -> Value:
    result: Value = apply(frame, function, *args)
    return result


_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor"
_RULES: dict[Any, Rule] = {
    **math_module.RULES,
    **{
        getattr(operator, name): partial(_operator, apply, getattr(operator, name))
        for apply, names in (
            (operators.binary, _ARITHMETIC),
            (operators.unary, "neg pos invert abs not_"),
            (operators.compare, "lt le gt ge eq ne"),
        )
        for name in names.split()
    },
    abs: lambda frame, x, /: operators.unary(frame, operator.abs, x),
    bool: lambda frame, x, /: number(truth(frame, x)),
    float: lambda frame, x, /: number(real(frame, x)),
    int: to_integer(core.trunc),
    len: length,
    max: _extreme(prelude.maximum),
    min: _extreme(prelude.minimum),
    pow: _pow,
    range: _range,
    round: _round,
    tuple: lambda frame, x, /: Structure(tuple, unpack(frame, x)),
}
_IN_PRELUDE: dict[Any, Any] = {
    all: prelude.all_of,
    any: prelude.any_of,
    divmod: prelude.quotient_and_remainder,
    sum: prelude.total,
    math.dist: prelude.dist,
    math.fsum: prelude.fsum,
    math.prod: prelude.product,
}
# On constants these could take without bound, or give what is not one number.
_NEVER_FOLDED = {
    *(pow, range, tuple, math.comb, math.factorial, math.frexp, math.modf, math.perm),
    *(operator.pow, operator.lshift),
}


def is_builtin(function: Any) -> bool:
    """Whether the tracer itself knows what `function` does: a rule here, or the prelude."""
    if inspect.isbuiltin(function) or isinstance(function, type):
        return function in _RULES or function in _IN_PRELUDE or is_plain_named_tuple(function)
    return getattr(function, "__globals__", None) is vars(prelude)


def is_numpy(function: Any) -> bool:
    """Its source is no use to follow, and a refusal in it would not be at the user's line."""
    return str(function.__module__).partition(".")[0] == "numpy"


def is_plain_named_tuple(kind: Any) -> bool:
    """Whether calling `kind` only stores its arguments: no subclass has a `__new__` of its own."""
    if not (isinstance(kind, type) and issubclass(kind, tuple)):
        return False
    return "_fields" in vars(next(base for base in kind.__mro__ if "__new__" in vars(base)))


def call_builtin(
    frame: Frame, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    """Trace a call to something that is not a Python function."""
    if not is_builtin(function):
        raise _refusal(function)
    if function in _IN_PRELUDE:
        return frame.session.call(frame, Static(_IN_PRELUDE[function]), args, kwargs)
    constants = [
        x.value for x in args if isinstance(x, Static) and (is_plain(x) or type(x.value) is str)
    ]
    if len(constants) == len(args) and not kwargs and function not in _NEVER_FOLDED:
        return fold(frame, function, *constants)
    try:
        inspect.signature(_RULES[function]).bind(frame, *args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(
            f"this form of {function.__name__}() is not supported: {error}",
            "Pass it just the numbers, or write the loop out.",
        ) from None
    return _RULES[function](frame, *args, **kwargs)


def _refusal(function: Any) -> UnsupportedError:
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(owner).__module__
    if "random" in module or module == "time":
        remedy = "Each member needs a value of its own: make them beforehand, and pass them in."
    elif hasattr(function, "cache_info"):
        remedy = f"Its cache cannot be batched. Call {name}.__wrapped__, or index a table."
    elif module.startswith("numpy") and hasattr(math, name):
        remedy = f"Use math.{name} on single numbers."
    elif function is print:
        remedy = "Return the values instead, or wrap it as autobatch.per_example(print)."
    else:
        remedy = "Write it in plain Python, or mark it with autobatch.primitive or per_example."
    name = f"numpy.{name}" if module.startswith("numpy") else name
    return UnsupportedError(f"{name}() cannot be batched", remedy)
