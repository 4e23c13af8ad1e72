"""Functions of NumPy and `scipy.special` that follow from others, in Python that is traced."""

import math
from typing import Any

import numpy as np

from autobatch.tracing import linalg_prelude


def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = np.sum(np.asarray(a) * 1.0, axis, keepdims=keepdims)
    return total / (np.size(a) // max(np.size(total), 1))


def var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    total = np.sum(np.square(a - mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return total / max(np.size(a) // max(np.size(total), 1) - ddof, 0)


def std(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def median(a: Any) -> Any:
    row = np.sort(np.ravel(a))
    middle = mean(row[(len(row) - 1) // 2 : len(row) // 2 + 1])
    return np.where(np.isnan(row[-1]), math.nan, middle)


def count_nonzero(a: Any, axis: Any = None) -> Any:
    return np.sum(np.not_equal(a, 0), axis)


def trace(a: Any, offset: int = 0) -> Any:
    return np.sum(np.diagonal(a, offset), -1)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = np.copy(a) if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def round(a: Any, decimals: int = 0) -> Any:
    a = np.asarray(a)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(a.dtype)
    return np.rint(a * scale) / scale if a.dtype.kind == "f" else np.copy(a)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = np.multiply(b, 1.0)
    near = (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | (a == b)
    return near | np.isnan(a) & np.isnan(b) & equal_nan


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


def array_equal(a1: Any, a2: Any) -> bool:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2)))


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise ValueError("order must be non-negative")
    if n == 0:
        return a
    if n > 1:
        return diff(diff(a, 1, axis), n - 1, axis)
    a = np.moveaxis(a, axis, 0)
    return np.moveaxis(a[1:] ^ a[:-1] if a.dtype.kind == "b" else a[1:] - a[:-1], 0, axis)


def append(arr: Any, values: Any) -> Any:
    return np.concatenate((np.ravel(arr), np.ravel(values)))


def take(a: Any, indices: Any) -> Any:
    return np.ravel(a)[np.asarray(indices)]


def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    start = (np.asarray(start) if np.ndim(start) else start) * 1.0
    stop = (np.asarray(stop) if np.ndim(stop) else stop) * 1.0
    width, steps = np.subtract(stop, start), max(num - 1, 1) if endpoint else max(num, 1)
    turns = np.arange(num).astype(width.dtype).reshape((num,) + (1,) * width.ndim)
    return np.where(turns == steps, stop, turns * (width / steps) + start)


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("cross() needs vectors of three elements")
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


def polyval(p: Any, x: Any) -> Any:
    p = np.asarray(p)
    total = np.zeros_like(x) * x + p[0]
    for coefficient in p[1:]:
        total = total * x + coefficient
    return total


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    low, width = np.zeros(v.shape, np.int64), len(a)
    while width > 0:
        x = a[np.minimum(low + (width - 1) // 2, len(a) - 1)]
        before = (x < v) | np.isnan(v) & ~np.isnan(x) if side == "left" else (x <= v) | np.isnan(v)
        low = np.where(before, low + (width + 1) // 2, low)
        width //= 2
    return low


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp, float)
    if len(xp) != len(fp):
        raise ValueError("fp and xp are not of the same length")
    low = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    high = np.minimum(low + 1, len(xp) - 1)
    y = (fp[high] - fp[low]) / (xp[high] - xp[low]) * (x - xp[low]) + fp[low]
    y = np.where(x == xp[low], fp[low], y)
    y = np.where(x > xp[-1], fp[-1] if right is None else right, y)
    return np.where(x < xp[0], fp[0] if left is None else left, y)


def nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.where(np.isnan(a), np.zeros_like(a), a), axis, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = nansum(np.asarray(a) * 1.0, axis, keepdims=keepdims)
    return total / np.sum(~np.isnan(a), axis, keepdims=keepdims).astype(total.dtype)


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.array(x)
    if x.dtype.kind != "f":
        return x
    largest = np.finfo(x.dtype).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    infinite = np.where(x > 0, high, low)
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), infinite, x)).astype(x.dtype)


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims))


def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return mean(a, axis)
    if np.shape(weights) != np.shape(a):
        raise NotImplementedError("give the weights the shape of the array")
    weighted = np.multiply(np.multiply(a, 1.0), weights)
    total = np.sum(np.asarray(weights, weighted.dtype), axis)
    if np.any(total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return np.sum(weighted, axis) / total


def inner(a: Any, b: Any, /) -> Any:
    return np.dot(a, np.swapaxes(b, -1, -2) if np.ndim(b) > 1 and np.ndim(a) else b)


def vdot(a: Any, b: Any, /) -> Any:
    return np.dot(np.ravel(a), np.ravel(b))


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    if a.ndim != 1 or v.ndim != 1 or mode not in ("full", "same", "valid"):
        raise ValueError("convolve() takes two rows, and a mode of full, same or valid")
    a, v = (v, a) if len(v) > len(a) else (a, v)
    margin = np.zeros(len(v) - 1, a.dtype)
    windows = np.arange(len(a) + len(margin))[:, None] + np.arange(len(v))
    full = np.concatenate((margin, a, margin))[windows] @ v[::-1]
    if mode == "same":
        return full[len(margin) // 2 :][: len(a)]
    return full[len(margin) : len(a)] if mode == "valid" else full


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    y = np.asarray(y)
    return np.sum((dx if x is None else diff(np.asarray(x))) * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


def isin(element: Any, test_elements: Any) -> Any:
    return np.any(np.expand_dims(element, -1) == np.ravel(test_elements), -1)


def sinc(x: Any) -> Any:
    angle = math.pi * np.asarray(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)


def hypot(a: Any, b: Any) -> Any:
    a, b = np.abs(a).astype(float), np.abs(b).astype(float)
    large = np.maximum(a, b)
    scale = np.where(large > 1e140, 2.0**-600, np.where(large < 1e-140, 2.0**600, 1.0))
    size = np.sqrt(np.square(a * scale) + np.square(b * scale)) / scale
    return np.where(np.isinf(a) | np.isinf(b), math.inf, size)


def logaddexp(a: Any, b: Any) -> Any:
    return np.where(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))))


def expit(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def xlogy(x: Any, y: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))


def xlog1py(x: Any, y: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y))


def log_expit(x: Any) -> Any:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def fmin(a: Any, b: Any) -> Any:
    return np.where((a <= b) | np.isnan(b), a, b)


def fmax(a: Any, b: Any) -> Any:
    return np.where((a >= b) | np.isnan(b), a, b)


def deg2rad(x: Any) -> Any:
    return x * (math.pi / 180)


def rad2deg(x: Any) -> Any:
    return x * (180 / math.pi)


def heaviside(x: Any, at_zero: Any) -> Any:
    return np.where(x == 0, at_zero, np.maximum(np.sign(x), 0))


def array_power(base: Any, exponent: Any) -> Any:
    power = np.ones_like(base + exponent)
    while np.any(exponent):
        power, base, exponent = (
            np.where(exponent & 1, power * base, power),
            np.square(base),
            exponent >> 1,
        )
    return power


def array_fill(array: Any, value: Any) -> None:
    array[...] = value


def array_flatten(array: Any) -> Any:
    return np.copy(np.ravel(array))


def array_item(array: Any) -> Any:
    x = np.reshape(array, ())
    return float(x) if x.dtype.kind == "f" else bool(x) if x.dtype.kind == "b" else int(x)


def array_reshape(array: Any, *shape: Any) -> Any:
    return np.reshape(array, shape[0] if len(shape) == 1 else shape)


def array_sort(array: Any, axis: int = -1) -> None:
    array[...] = np.sort(array, axis)


def array_tolist(array: Any) -> Any:
    return [array_tolist(row) for row in array] if array.ndim else array_item(array)


def array_transpose(array: Any, *axes: Any) -> Any:
    return np.transpose(array, None if not axes else axes[0] if len(axes) == 1 else axes)


# By name, since SciPy is not imported. The operands arrive in NumPy's own choice of dtype.
UFUNCS: dict[str, Any] = {
    **{
        f.__name__: f
        for f in (expit, fmax, fmin, heaviside, hypot, log_expit, logaddexp, xlog1py, xlogy)
    },
    **{"deg2rad": deg2rad, "radians": deg2rad, "rad2deg": rad2deg, "degrees": rad2deg},
}
_OF_NUMPY = (
    "allclose append array_equal average clip convolve count_nonzero cross diff inner interp "
    "isclose isin mean median nan_to_num nanmean nansum outer polyval ptp round searchsorted sinc "
    "std take trace trapezoid var vdot"
)
FUNCTIONS: dict[Any, Any] = {
    **{getattr(np, name): globals()[name] for name in _OF_NUMPY.split()},
    **linalg_prelude.FUNCTIONS,
    np.around: round,
}
