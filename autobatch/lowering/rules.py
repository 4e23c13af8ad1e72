"""Algebraic rewrites of one primop. Each keeps every bit of the result."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from autobatch.instructions import Apply, Operand, PrimOp, Undefined
from autobatch.primops import Term, core, defined

# The instruction that computes each variable.
Origins = Mapping[Operand, Apply]
Rule = Callable[..., Term | None]

COMMUTATIVE = {
    *(core.add, core.multiply, core.equal, core.not_equal),
    *(core.bitwise_and, core.bitwise_or, core.bitwise_xor),
    *(defined.CHECKED[core.add], defined.CHECKED[core.multiply]),
}


def _negated(origins: Origins, x: Term) -> Term | None:
    origin = origins.get(x.operand)
    return Term(x.emitter, origin.args[0]) if origin and origin.op is core.invert else None


def _all_ones(x: Term) -> bool:
    return x.constant is not None and (~x).constant == 0


def _select(origins: Origins, condition: Term, a: Term, b: Term) -> Term | None:
    if condition.constant is not None:
        return a if condition.constant else b
    if a.operand == b.operand or isinstance(b.operand, Undefined):
        return a
    if isinstance(a.operand, Undefined):
        return b
    if (opposite := _negated(origins, condition)) is not None:
        return opposite.select(b, a)
    if a.dtype.kind == "b" and (a.constant is not None or a.operand == condition.operand):
        return ~condition & b if a.constant is False else condition | b
    if a.dtype.kind == "b" and (b.constant is not None or b.operand == condition.operand):
        return ~condition | a if b.constant else condition & a
    return None


def _and(origins: Origins, a: Term, b: Term) -> Term | None:
    return b if b.constant == 0 else a if _all_ones(b) or a.operand == b.operand else None


def _or(origins: Origins, a: Term, b: Term) -> Term | None:
    return b if _all_ones(b) else a if b.constant == 0 or a.operand == b.operand else None


def _unless_zero(origins: Origins, a: Term, b: Term) -> Term | None:
    return a if b.constant == 0 and a.dtype.kind != "f" else None


def _multiply(origins: Origins, a: Term, b: Term) -> Term | None:
    return a if b.constant == 1 else b if b.constant == 0 and a.dtype.kind != "f" else None


def _exponent(x: Term) -> int | None:
    """`n`, if `x` is the constant `2**n` and both it and its reciprocal are normal floats."""
    fraction, exponent = math.frexp(x.constant or 0)
    exact = fraction == 0.5 and abs(exponent) < 100 and 2 ** (exponent - 1) == x.constant
    return exponent - 1 if exact else None


def _divide(origins: Origins, a: Term, b: Term) -> Term | None:
    return None if (n := _exponent(b)) is None else a * 2.0**-n


def _floor_divide(origins: Origins, a: Term, b: Term) -> Term | None:
    return None if (n := _exponent(b)) is None else a >> n


def _remainder(origins: Origins, a: Term, b: Term) -> Term | None:
    return None if _exponent(b) is None else a & (b - 1)


def _same(origins: Origins, a: Term, b: Term) -> Term | None:
    """An integer is never NaN."""
    return (
        Term.of(a.emitter, np.zeros(a.shape, bool))
        if a.operand == b.operand and a.dtype.kind != "f"
        else None
    )


RULES: dict[PrimOp, Rule] = {
    core.select: _select,
    core.invert: _negated,
    core.not_equal: _same,
    core.bitwise_and: _and,
    core.bitwise_or: _or,
    core.bitwise_xor: _unless_zero,
    core.add: _unless_zero,
    core.subtract: _unless_zero,
    core.left_shift: _unless_zero,
    core.right_shift: _unless_zero,
    core.multiply: _multiply,
    core.divide: _divide,
    core.floor_divide: _floor_divide,
    core.remainder: _remainder,
    defined.CHECKED[core.add]: _unless_zero,
    defined.CHECKED[core.subtract]: _unless_zero,
    defined.CHECKED[core.multiply]: _multiply,
}
