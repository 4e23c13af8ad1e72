"""The float64 functions of the C library, under their names there.

An engine may use a vector version that differs from `math` in the last places, unless the
instruction has the attribute "exact".
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autobatch.instructions import Array, PrimOp
from autobatch.primops.families import ELEMENTWISE, alike


def _function(name: str, ufunc: Any = None, exact: Callable[..., float] | None = None) -> PrimOp:
    arity = ufunc.nin if ufunc else 1
    reference = exact or getattr(math, name)

    def one(*args: float) -> float:
        try:
            return float(reference(*args))
        except (ValueError, OverflowError) as error:
            if ufunc:
                return float(ufunc(*args))
            if name == "lgamma":
                return math.inf
            is_infinite = isinstance(error, OverflowError) or args[0] == 0
            return math.copysign(math.inf, args[0]) if is_infinite else math.nan

    each = np.frompyfunc(one, arity, 1)

    def evaluate(*args: Array) -> Array:
        fast = ufunc and len(args) == arity
        return np.asarray((ufunc if fast else each)(*args[:arity]), np.float64)

    return PrimOp(name, ELEMENTWISE, alike("f", arity), evaluate, cost=30 * arity)


LIBRARY = {
    op.name: op
    for op in (
        _function("acos", np.arccos),
        _function("acosh", np.arccosh),
        _function("asin", np.arcsin),
        _function("asinh", np.arcsinh),
        _function("atan", np.arctan),
        _function("atan2", np.arctan2),
        _function("atanh", np.arctanh),
        _function("cbrt", np.cbrt),
        _function("cos", np.cos),
        _function("cosh", np.cosh),
        _function("erf"),
        _function("erfc"),
        _function("exp", np.exp),
        _function("exp2", np.exp2),
        _function("expm1", np.expm1),
        _function("lgamma"),
        _function("log", np.log),
        _function("log10", np.log10),
        _function("log1p", np.log1p),
        _function("log2", np.log2),
        _function("nextafter", np.nextafter),
        _function("pow", np.power),
        _function("sin", np.sin),
        _function("sinh", np.sinh),
        _function("tan", np.tan),
        _function("tanh", np.tanh),
        _function("tgamma", exact=math.gamma),
    )
}
