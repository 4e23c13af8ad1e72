"""Definitions of core primops in others, for an array library that lacks them."""

import math
from collections.abc import Callable

import numpy as np

from autobatch.instructions import PrimOp
from autobatch.primops import core
from autobatch.primops.defined import rounding_error
from autobatch.primops.library import LIBRARY
from autobatch.primops.terms import Term, definition


def _call(name: str, x: Term, *others: Term | float) -> Term:
    return x.apply(LIBRARY[name], *others)


def _sign_bit(x: Term) -> Term:
    return x.apply(core.reinterpret, attrs=(np.dtype(f"i{x.dtype.itemsize}"),)) < 0


def _copysign(x: Term, sign: Term) -> Term:
    # By negation rather than on the bits, so that it has a gradient.
    return _sign_bit(x).differs(_sign_bit(sign)).select(-x, x)


def _trunc(x: Term) -> Term:
    return (x < 0).select(x.apply(core.ceil), x.apply(core.floor))


def _snap(estimate: Term, whole: Term, exact: Term) -> Term:
    """`whole` where `exact` holds, with the gradient of `estimate` everywhere."""
    return estimate + exact.select(whole - estimate.apply(core.detach), 0)


def _logarithm(base: float, x: Term) -> Term:
    estimate = _call("log", x) / math.log(base)
    whole = estimate.apply(core.detach).apply(core.rint)
    return _snap(estimate, whole, _call("pow", x.like(base), whole).equals(x) & whole.is_finite())


def _cbrt(x: Term) -> Term:
    root = _call("pow", abs(x), 1 / 3)
    refined = root - (root - abs(x) / (root * root)) / 3
    return _copysign((x.is_finite() & x.differs(0)).select(refined, abs(x)), x)


def _gamma(x: Term) -> Term:
    size = x.equals(math.inf).select(x, _call("exp", _call("lgamma", x)))
    floor = x.apply(core.floor)
    factorials = Term.of(x.emitter, np.array([float(math.factorial(n)) for n in range(171)]))
    known = factorials.apply(core.take, (floor - 1).cast(np.int64), attrs=(1,))
    size = _snap(size, known, floor.equals(x) & (x > 0) & (x < 172))
    return ((x < 0) & floor.apply(core.fmod, 2).differs(0)).select(-size, size)


def _halves(x: Term) -> tuple[Term, Term]:
    bits = x.apply(core.reinterpret, attrs=(np.dtype(np.int64),))
    high = ((bits + (1 << 26)) & -(1 << 27)).apply(core.reinterpret, attrs=(x.dtype,))
    return high, x - high


def _divide_integers(n: Term, m: Term) -> Term:
    """The quotient of the rounded operands, corrected by what it leaves of the exact ones."""
    a, b = n.cast(np.float64), m.cast(np.float64)
    rough = a / b
    (p, q), (r, s) = _halves(rough), _halves(b)
    left = (((a - p * r) - p * s) - q * r) - q * s
    left += n.apply(rounding_error) - rough * m.apply(rounding_error)
    return left.equals(0).select(rough, rough + left / b)


_FORMULAS: dict[PrimOp, Callable[..., Term]] = {
    core.copysign: _copysign,
    core.trunc: _trunc,
    core.divide_integers: _divide_integers,
    LIBRARY["exp2"]: lambda x, *exact: _call("pow", x.like(2), x),
    LIBRARY["log2"]: lambda x, *exact: _logarithm(2, x),
    LIBRARY["log10"]: lambda x, *exact: _logarithm(10, x),
    LIBRARY["cbrt"]: lambda x, *exact: _cbrt(x),
    LIBRARY["tgamma"]: lambda x, *exact: _gamma(x),
}
FORMULAS = {op: definition(formula) for op, formula in _FORMULAS.items()}
