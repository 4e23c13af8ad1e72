"""The primops that every engine provides itself. Integers wrap, and floats follow IEEE 754."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autobatch.instructions import BOOL, FLOAT, Array, DType, PrimOp
from autobatch.primops.families import (
    CONTRACTION,
    ELEMENTWISE,
    INDEXING,
    JOINING,
    REDUCTION,
    RESHAPE_OP,
    WRITING,
    alike,
    chosen,
    converted,
    element,
    joined,
    written,
)

# Integers up to this size convert to float64 exactly.
EXACT_INTEGERS = 2**53


def _ufunc(ufunc: Any, kinds: str, cost: int = 1, result: DType | None = None) -> PrimOp:
    rule = alike(kinds, ufunc.nin, result)
    # Attributes are hints to an engine, and do not change the answer.
    evaluate: Callable[..., Any] = lambda *args: ufunc(*args[: ufunc.nin])  # noqa: E731
    return PrimOp(ufunc.__name__, ELEMENTWISE, rule, evaluate, cost=cost)


def _divide_integers(first: Array, second: Array) -> Array:
    first, second = np.broadcast_arrays(first, second)
    quotient = np.array(first / second)
    wide = (np.abs(first * 1.0) >= EXACT_INTEGERS) | (np.abs(second * 1.0) >= EXACT_INTEGERS)
    wide &= second != 0
    quotient[wide] = first[wide].astype(object) / second[wide].astype(object)
    return quotient


add = _ufunc(np.add, "iuf")
subtract = _ufunc(np.subtract, "iuf")
multiply = _ufunc(np.multiply, "iuf")
negative = _ufunc(np.negative, "iuf")
absolute = _ufunc(np.absolute, "if")

divide = _ufunc(np.divide, "f", cost=8)
sqrt = _ufunc(np.sqrt, "f", cost=12)
fmod = _ufunc(np.fmod, "f", cost=20)
copysign = _ufunc(np.copysign, "f")
floor = _ufunc(np.floor, "f")
ceil = _ufunc(np.ceil, "f")
trunc = _ufunc(np.trunc, "f")
rint = _ufunc(np.rint, "f")

# These three give an unspecified value for a zero divisor. The first two round down, and take
# the hint "small": both operands are known to be within `SMALL_INTEGERS`.
SMALL_INTEGERS = 2**50
floor_divide = _ufunc(np.floor_divide, "iu", cost=16)
remainder = _ufunc(np.remainder, "iu", cost=16)
# The quotient of two int64 values, rounded once, as Python's `/` gives it.
divide_integers = PrimOp(
    "divide_integers", ELEMENTWISE, alike("i", 2, FLOAT.dtype), _divide_integers, cost=14
)

bitwise_and = _ufunc(np.bitwise_and, "biu")
bitwise_or = _ufunc(np.bitwise_or, "biu")
bitwise_xor = _ufunc(np.bitwise_xor, "biu")
invert = _ufunc(np.invert, "biu")
# A count that is negative or past the width shifts every bit out.
left_shift = _ufunc(np.left_shift, "iu")
right_shift = _ufunc(np.right_shift, "iu")

equal = _ufunc(np.equal, "biuf", result=BOOL.dtype)
not_equal = _ufunc(np.not_equal, "biuf", result=BOOL.dtype)
less = _ufunc(np.less, "iuf", result=BOOL.dtype)
less_equal = _ufunc(np.less_equal, "iuf", result=BOOL.dtype)

select = PrimOp("select", ELEMENTWISE, chosen, np.where)
# A float that does not fit the integer dtype gives an unspecified value.
cast = PrimOp("cast", ELEMENTWISE, converted, lambda x, dtype: x.astype(dtype))
# The same bits as another dtype of the same size.
reinterpret = PrimOp("reinterpret", ELEMENTWISE, converted, lambda x, dtype: x.view(dtype))
# The same value, through which no gradient flows.
detach = PrimOp("detach", ELEMENTWISE, alike("f", 1), lambda x: x)


def _take(array: Array, index: Array, axes: int) -> Array:
    rows = array.reshape(math.prod(array.shape[:axes]), *array.shape[axes:])
    return rows.take(index, axis=0, mode="clip")


def _put(array: Array, index: Array, values: Array) -> Array:
    array = np.array(array, order="C")
    array.put(index, values, mode="clip")
    return array


def _reduce(array: Array, how: str, axes: tuple[int, ...]) -> Any:
    return getattr(np, how).reduce(array, axes, array.dtype)


def _contract(first: Array, second: Array, subscripts: str) -> Any:
    return np.einsum(subscripts, first, second, optimize=first.size * second.size > 1 << 16)


# Indexes the array's first `axes` axes as one, in C order. An index outside reads some row inside.
take = PrimOp("take", INDEXING, element, _take, cost=10)
reshape = RESHAPE_OP
# A copy of an array with values at flat positions. The positions and values are of one shape.
put = PrimOp("put", WRITING, written, _put, cost=10)
# Joins rows end to end.
concatenate = PrimOp("concatenate", JOINING, joined, lambda *rows: np.concatenate(rows, -1), cost=4)
# Its attributes are the name of a primop that takes two operands, and axes that are not empty.
reduce = PrimOp("reduce", REDUCTION, alike("biuf", 1), _reduce, cost=10)
contract = PrimOp("contract", CONTRACTION, alike("iuf", 2), _contract, cost=40)
