"""Calls to functions that have no Python source: the builtins, `math` and `operator`."""

import bisect
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from autobatch.instructions import FALSE, TRUE, UnsupportedError
from autobatch.primops import Term, core
from autobatch.tracing import (
    complex_prelude,
    linalg_prelude,
    math_module,
    math_prelude,
    numpy_prelude,
    objects,
    operators,
    prelude,
)
from autobatch.tracing.arithmetic import fold, integer, is_plain, natural
from autobatch.tracing.frame import Frame, number
from autobatch.tracing.impurity import impurity_remedy
from autobatch.tracing.math_module import Rule, real, to_integer
from autobatch.tracing.sequences import as_dict, iterable, length, subscript, truth, unpack
from autobatch.tracing.values import (
    NONE,
    Iterator,
    Number,
    Value,
    class_of,
    known_value,
    number_type_of,
    python_flag,
)
from autobatch.type_inference import Keys, Static, Structure

_ZERO = Static(0)
_EMPTY: Value = Structure(tuple, ())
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
    def rule(frame: Frame, first: Value, *others: Value, **kwargs: Value) -> Value:
        return frame.call(
            search,
            Structure(tuple, (first, *others)) if others else iterable(frame, first),
            **kwargs,
        )

    return rule


def _iterator(name: str) -> Rule:
    return lambda frame, *items: Structure(Iterator(name), tuple(iterable(frame, x) for x in items))


def _eager(name: str, function: Any) -> Rule:
    def rule(frame: Frame, *args: Value, **kwargs: Value) -> Value:
        return Structure(Iterator(name, is_eager=True), (frame.call(function, *args, **kwargs),))

    return rule


def _enumerate(frame: Frame, items: Value, start: Value = _ZERO) -> Value:
    return Structure(
        Iterator("enumerate"), (iterable(frame, items), integer(frame, start, "enumerate()"))
    )


def _zip(frame: Frame, *items: Value, strict: Value = _ZERO) -> Value:
    for other in items[1:] if known_value(strict) else ():
        differ = operators.compare(
            frame, operator.ne, length(frame, items[0]), length(frame, other)
        )
        truth(frame, differ).fails(ValueError, "zip() has arguments of different lengths")
    return _iterator("zip")(frame, *items)


def _dict(frame: Frame, entries: Value = _EMPTY, /, **kwargs: Value) -> Value:
    pairs: list[Any] = (
        [unpack(frame, x) for x in unpack(frame, entries)]
        if not (known := as_dict(frame, entries))
        else [*zip(map(Static, known.kind.keys), known.items, strict=True)]
    )
    return objects.dictionary([*pairs, *zip(map(Static, kwargs), kwargs.values(), strict=True)])


def _float(frame: Frame, value: Value, /) -> Value:
    x = real(frame, value)
    # From NumPy's float it makes a new object, which matters to a NaN.
    return number(x if python_flag(value) == TRUE else x.apply(core.cast, attrs=(x.dtype,)))


def _complex(frame: Frame, first: Value = _ZERO, second: Value = _ZERO, /) -> Value:
    if isinstance(first, Structure) and first.kind is complex and second is _ZERO:
        return first
    return Structure(complex, (frame.call(float, first), frame.call(float, second)))


def _isinstance(frame: Frame, value: Value, classes: Value, /) -> Value:
    held, wanted = frame.peek(value), known_value(classes)
    if isinstance(held, Static):
        return Static(isinstance(held.value, wanted))
    if (known := number_type_of(held)) is None:
        assert isinstance(held, Structure)
        kind = class_of(held) or (
            held.kind
            if isinstance(held.kind, type)
            else dict
            if isinstance(held.kind, Keys)
            else FunctionType
        )
        return Static(issubclass(kind, wanted))
    if known.tensor.shape:
        return Static(issubclass(np.ndarray, wanted))

    def among(dtype: Any) -> Term:
        python, numpy = (
            Term.of(frame.builder, isinstance(x, wanted))
            for x in (dtype.type(0).item(), dtype.type(0))
        )
        return frame.term(python_flag(held)).select(python, numpy)

    narrowed = held.narrowed if isinstance(held, Number) else FALSE
    return number(
        frame.term(narrowed).select(
            among(known.narrow or known.tensor.dtype), among(known.tensor.dtype)
        )
    )


def _partial(frame: Frame, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return Structure(
        partial, (function, Structure(Keys(tuple(kwargs)), tuple(kwargs.values())), *args)
    )


def _pow(frame: Frame, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if mod == NONE:
        return operators.binary(frame, operator.pow, base, exp)
    return frame.call(
        math_prelude.modular_power, *(integer(frame, x, "pow()") for x in (base, exp, mod))
    )


def _round(frame: Frame, value: Value, /, ndigits: Value = NONE) -> Value:
    if ndigits == NONE:
        return to_integer(core.rint)(frame, value)
    real(frame, value)
    digits, x = integer(frame, ndigits, "round()"), natural(frame, value)
    if x.dtype.kind != "f":
        return frame.call(math_prelude.round_integer, integer(frame, value, "round()"), digits)
    n = natural(frame, digits)
    ((n < -22) | (n > 22)).fails(ValueError, "round() takes at most 22 digits either way", True)
    unit = subscript(frame, _POWERS_OF_TEN, number(abs(n)))

    def as_python() -> Value:
        rounded = frame.call(math_prelude.round_float, number(real(frame, value)), digits, unit)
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
    float: _float,
    int: to_integer(core.trunc),
    len: length,
    max: _extreme(prelude.maximum),
    min: _extreme(prelude.minimum),
    pow: _pow,
    range: _range,
    round: _round,
    tuple: lambda frame, x=_EMPTY, /: Structure(tuple, unpack(frame, x)),
    list: lambda frame, x=_EMPTY, /: Structure(list, unpack(frame, x)),
    dict: _dict,
    complex: _complex,
    enumerate: _enumerate,
    isinstance: _isinstance,
    reversed: _iterator("reversed"),
    zip: _zip,
    map: _eager("map", prelude.mapped),
    itertools.accumulate: _eager("accumulate", prelude.accumulated),
    itertools.chain: _eager("chain", prelude.chained),
    itertools.combinations: _eager("combinations", prelude.combinations),
    itertools.pairwise: _eager("pairwise", prelude.pairwise),
    itertools.product: _eager("product", prelude.cartesian),
    partial: _partial,
    operator.index: lambda frame, x, /: integer(frame, x, "index()"),
}
_IN_PRELUDE: dict[Any, Any] = {
    all: prelude.all_of,
    any: prelude.any_of,
    divmod: prelude.quotient_and_remainder,
    bisect.bisect_left: prelude.bisect_left,
    bisect.bisect_right: prelude.bisect_right,
    sorted: prelude.in_order,
    sum: prelude.total,
    functools.reduce: prelude.reduced,
    **complex_prelude.FUNCTIONS,
    math.dist: math_prelude.dist,
    math.fsum: math_prelude.fsum,
    math.prod: prelude.product,
}
KNOWN = {*_RULES, *_IN_PRELUDE}
# These give one number, and soon, so Python itself can compute them on constants.
_FOLDED = {*math_module.RULES, abs, bool, float, int, max, min, round} - {
    math.comb,
    math.factorial,
    math.frexp,
    math.modf,
    math.perm,
}


def is_prelude(function: Any) -> bool:
    scope = getattr(function, "__globals__", None)
    return any(
        scope is vars(module)
        for module in (prelude, complex_prelude, linalg_prelude, math_prelude, numpy_prelude)
    )


def is_builtin(function: Any) -> bool:
    """Whether the tracer itself knows what `function` does: a rule here, or the prelude."""
    if inspect.isbuiltin(function) or isinstance(function, type):
        return function in KNOWN or is_plain_named_tuple(function)
    return is_prelude(function)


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
        return frame.call(_IN_PRELUDE[function], *args, **kwargs)
    constants = [
        x.value for x in args if isinstance(x, Static) and (is_plain(x) or type(x.value) is str)
    ]
    if len(constants) == len(args) and not kwargs and function in _FOLDED:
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
    if hasattr(function, "cache_info"):
        remedy = f"Its cache cannot be batched. Call {name}.__wrapped__, or index a table."
    else:
        remedy = "Write it in plain Python, or mark it with autobatch.primitive or per_example."
    return UnsupportedError(f"{name}() cannot be batched", impurity_remedy(function) or remedy)
