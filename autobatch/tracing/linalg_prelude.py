"""The functions of `numpy.linalg`, in Python that is traced."""

import math
from typing import Any

import numpy as np


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    size = np.abs(np.asarray(x) * 1.0)
    if ord is None or ord == "fro":
        return np.sqrt(np.sum(size * size, axis, keepdims=keepdims))
    if not isinstance(axis, int) and size.ndim != 1:
        if size.ndim != 2 or axis is not None or abs(ord) not in (1, math.inf):
            raise NotImplementedError("a matrix has only the norms fro, 1, -1, inf and -inf here")
        totals = np.sum(size, 0 if abs(ord) == 1 else 1, keepdims=True)
        return (np.max if ord > 0 else np.min)(totals, keepdims=keepdims)
    if ord == math.inf:
        return np.max(size, axis, keepdims=keepdims)
    if ord == -math.inf:
        return np.min(size, axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(np.sign(size), axis, keepdims=keepdims)
    return np.sum(size**ord, axis, keepdims=keepdims) ** (1 / ord)


def _square(a: Any) -> Any:
    a = np.asarray(a) * 1.0
    if a.ndim > 2:
        raise NotImplementedError("stacks of matrices are not supported; loop over them")
    if a.ndim < 2 or a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError("the matrix must be square")
    return a


def _eliminated(a: Any) -> tuple[Any, Any]:
    """Gaussian elimination with row swaps, on a matrix that may have more columns than rows.

    Gives the upper triangle with those columns, and the sign of the swaps.
    """
    rows, sign = np.arange(len(a)), 1
    for column in range(len(a)):
        pivot = np.argmax(np.where(rows >= column, np.abs(a[:, column]), -1))
        top, best = a[column], a[pivot]
        a = np.where((rows == column)[:, None], best, np.where((rows == pivot)[:, None], top, a))
        sign = sign if pivot == column else -sign
        factors = a[:, column] / np.where(best[column] == 0, 1, best[column])
        a = np.where((rows > column)[:, None], a - factors[:, None] * best, a)
    return a, sign


def solve(a: Any, b: Any) -> Any:
    a, b = _square(a), np.asarray(b)
    size = len(a)
    upper = _eliminated(np.column_stack((a, b)))[0]
    if np.any(np.diagonal(upper) == 0):
        raise np.linalg.LinAlgError("Singular matrix")
    rows, x = np.arange(size)[:, None], upper[:, size:]
    for row in range(size - 1, -1, -1):
        solved = x[row] / upper[row, row]
        x = np.where(rows == row, solved, np.where(rows < row, x - upper[:, row, None] * solved, x))
    return np.reshape(x, b.shape)


def inv(a: Any) -> Any:
    a = _square(a)
    return solve(a, np.eye(len(a), dtype=a.dtype))


def det(a: Any) -> Any:
    upper, sign = _eliminated(_square(a))
    return np.prod(np.diagonal(upper)) * sign


def cholesky(a: Any) -> Any:
    a = _square(a)
    rows, lower = np.arange(len(a)), np.zeros_like(a)
    for column in range(len(a)):
        rest = a[:, column] - lower @ lower[column]
        if rest[column] <= 0:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        rest = np.where(rows >= column, rest / np.sqrt(rest[column]), 0)
        lower = np.where(rows == column, rest[:, None], lower)
    return lower


def slogdet(a: Any) -> Any:
    upper, sign = _eliminated(_square(a))
    pivots = np.diagonal(upper)
    return _SignAndLog(np.prod(np.sign(pivots)) * sign + 0, np.sum(np.log(np.abs(pivots))))


def matrix_power(a: Any, n: int) -> Any:
    _square(a)
    if n < 0 and np.asarray(a).dtype.kind != "f":
        raise NotImplementedError("for a negative power, make the matrix one of floats")
    base = np.asarray(a)
    if base.dtype.kind == "f" and n < 0:
        base = inv(base)
    power, n = np.eye(len(base), dtype=base.dtype), abs(n)
    while n:
        power, base, n = power @ base if n & 1 else power, base @ base, n >> 1
    return power


_SignAndLog = type(np.linalg.slogdet(np.eye(1)))
_NAMES = "cholesky det inv matrix_power norm slogdet solve"
FUNCTIONS: dict[Any, Any] = {getattr(np.linalg, name): globals()[name] for name in _NAMES.split()}
