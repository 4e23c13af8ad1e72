"""Primops defined in other primops, which every engine therefore has."""

from collections.abc import Callable

import numpy as np

from autobatch.instructions import BOOL, FLOAT, DType, PrimOp, limits
from autobatch.primops import core
from autobatch.primops.families import ELEMENTWISE, alike, converted
from autobatch.primops.library import LIBRARY
from autobatch.primops.terms import Term, definition


def _defined(rule: Callable[..., DType], cost: int) -> Callable[[Callable[..., Term]], PrimOp]:
    return lambda formula: PrimOp(
        formula.__name__, ELEMENTWISE, rule, define=definition(formula), cost=cost
    )


def overflow_message(dtype: DType) -> str:
    remedy = "floats or smaller steps" if dtype.itemsize == 8 else "a wider dtype, such as int64"
    return f"an integer does not fit {dtype}; use {remedy}"


def _overflows(failed: Term, dtype: DType) -> None:
    failed.fails(OverflowError, overflow_message(dtype), limit=True)


def _outside(x: Term, low: int, high: int) -> Term:
    """Whether `x` is not in [low, high], in one comparison."""
    least, most = limits(x.dtype)
    if low <= least:
        return x > min(high, most)
    if high >= most:
        return x < low
    # The subtraction wraps, and takes `low` to the dtype's least value.
    shift = (low - 2 * least) % (most - least + 1) + least
    return x - shift > high - low + least


@_defined(alike("iu", 2, BOOL.dtype), cost=3)
def add_overflows(a: Term, b: Term) -> Term:
    low, high = limits(a.dtype)
    if b.constant is not None:
        return _outside(a, low - b.constant, high - b.constant)
    total = a + b
    return total < a if a.dtype.kind == "u" else ((a ^ total) & (b ^ total)) < 0


@_defined(alike("iu", 2, BOOL.dtype), cost=3)
def subtract_overflows(a: Term, b: Term) -> Term:
    low, high = limits(a.dtype)
    if b.constant is not None:
        return _outside(a, low + b.constant, high + b.constant)
    if a.constant is not None:
        return _outside(b, a.constant - high, a.constant - low)
    return a < b if a.dtype.kind == "u" else ((a ^ b) & (a ^ (a - b))) < 0


@_defined(alike("iu", 2, BOOL.dtype), cost=5)
def multiply_overflows(a: Term, b: Term) -> Term:
    low, high = limits(a.dtype)
    if factor := b.constant:
        first, last = (low, high) if factor > 0 else (high, low)
        return _outside(a, -(-first // factor), last // factor)
    # A wrapped product is off by a multiple of 2**bits, far more than rounding explains.
    rough = np.float64 if a.dtype.itemsize == 8 else np.float32
    error = a.cast(rough) * b.cast(rough) - (a * b).cast(rough)
    return abs(error) > (high - low) / 2


@_defined(alike("iu", 2, BOOL.dtype), cost=3)
def left_shift_overflows(a: Term, b: Term) -> Term:
    if b.constant is not None and b.constant >= 0:
        low, high = limits(a.dtype)
        return _outside(a, -(-low >> b.constant), high >> b.constant)
    return ((a << b) >> b).differs(a)


def _checked(op: PrimOp, overflows: PrimOp) -> PrimOp:
    def formula(a: Term, b: Term) -> Term:
        _overflows(a.apply(overflows, b), a.dtype)
        return a.apply(op, b)

    formula.__name__ = f"checked_{op.name}"
    return _defined(op.dtype, overflows.cost + 2)(formula)


OVERFLOWS = {
    core.add: add_overflows,
    core.subtract: subtract_overflows,
    core.multiply: multiply_overflows,
    core.left_shift: left_shift_overflows,
}
# For each wrapping primop, the one that fails a member instead.
CHECKED = {op: _checked(op, overflows) for op, overflows in OVERFLOWS.items()}


@_defined(alike("i", 1, FLOAT.dtype), cost=6)
def rounding_error(n: Term) -> Term:
    """`n - float(n)` for an int64, exactly."""
    low = n & 0xFFFFFFFF
    return ((n - low).cast(np.float64) - n.cast(np.float64)) + low.cast(np.float64)


@_defined(converted, cost=4)
def checked_cast(x: Term, dtype: DType) -> Term:
    """Convert an integer, and fail the members whose value that would change."""
    if dtype.kind != "f":
        _overflows(_outside(x, *limits(dtype)), dtype)
        return x.cast(dtype)
    rounded = x.cast(dtype)
    changed = rounded.cast(x.dtype).differs(x) | (rounded >= float(limits(x.dtype)[1] + 1))
    message = f"an integer shares a variable with a float, and {dtype} cannot hold it exactly"
    changed.fails(OverflowError, f"{message}; round it with float(), or keep the two apart", True)
    return rounded


@_defined(alike("iuf", 2), cost=3)
def minimum(a: Term, b: Term) -> Term:
    """NumPy's: it is NaN if either is."""
    return ((a <= b) | a.is_nan()).select(a, b)


@_defined(alike("iuf", 2), cost=3)
def maximum(a: Term, b: Term) -> Term:
    return ((a >= b) | a.is_nan()).select(a, b)


def log_beta(x: Term) -> Term:
    """The logarithm of the multivariate beta function, over the last axis."""
    each, total = x.apply(LIBRARY["lgamma"]), x.apply(core.reduce, attrs=("add", (-1,)))
    return each.apply(core.reduce, attrs=("add", (-1,))) - total.apply(LIBRARY["lgamma"])


def _float_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    rest = a.apply(core.fmod, b)
    crosses = rest.differs(0) & ((b < 0) ^ (rest < 0))
    quotient = (a - rest) / b
    quotient = crosses.select(quotient - 1, quotient)
    whole = quotient.apply(core.floor)
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    zero = a.like(0)
    whole = quotient.equals(0).select(zero.apply(core.copysign, a / b), whole)
    rest = rest.equals(0).select(zero.apply(core.copysign, b), crosses.select(rest + b, rest))
    return b.equals(0).select(a / b, whole), rest


@_defined(alike("f", 2), cost=50)
def float_floor_divide(a: Term, b: Term) -> Term:
    return _float_divmod(a, b)[0]


@_defined(alike("f", 2), cost=28)
def float_remainder(a: Term, b: Term) -> Term:
    return _float_divmod(a, b)[1]
