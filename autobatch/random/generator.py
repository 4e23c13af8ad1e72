"""NumPy's `Generator` interface: its parameters, their checks, and the types of its results."""

import math
from typing import Any

import numpy as np

from autobatch.primops.bits import WORD
from autobatch.random import distributions
from autobatch.random.distributions import anywhere
from autobatch.random.streams import Source

Size = int | tuple[int, ...] | None


class Generator:
    """One member's random numbers, in a batched function or in plain Python.

    The methods take the parameters of `numpy.random.Generator`'s, and give other numbers.
    `size=n` gives the same values as `n` calls without it.

    Args:
        key: One row of `keys(seed, n)`.
        stream: Which of the key's 2**32 independent streams to read, such as one for each call.
    """

    def __init__(self, key: Any, stream: int = 0) -> None:
        key = np.asarray(key)
        if key.shape != (2,) or key.dtype.kind not in "iu":
            raise TypeError(
                "a Generator takes one key, which is a row of autobatch.random.keys(seed, n)"
            )
        if not 0 <= stream <= WORD or stream != int(stream):
            raise ValueError("stream must be an integer from 0 to 2**32 - 1")
        words = key.astype(np.uint64) & WORD
        self._key, self._stream = words[0] | words[1] << 32, int(stream)
        # Not a Python int, for each of whose values the tracer would specialise the methods.
        self._position: Any = np.uint64(0)

    def random(self, size: Size = None, dtype: Any = np.float64) -> Any:
        """Uniform floats in [0, 1)."""
        source = self._take(size)
        if np.dtype(dtype) == np.float32:
            return _floats(distributions.single_uniform(source), dtype)
        return _floats(source.uniforms()[0], dtype)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        """Uniform floats from `low` up to `high`."""
        low = _real(low)
        width = _real(high) - low
        if anywhere(~np.isfinite(width)):
            raise OverflowError("high - low range exceeds valid bounds")
        if anywhere(is_bad := width < 0.0):
            raise ValueError("high - low < 0")
        return _floats(low + width * self._take(size, is_bad).uniforms()[0])

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Size = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        """Uniform integers in [low, high), or [0, low). With `endpoint` the range is closed."""
        least, most = _limits(dtype)
        low, high = (0, _whole(low)) if high is None else (_whole(low), _whole(high))
        if anywhere(is_bad := low > high if endpoint else low >= high):
            raise ValueError("low > high" if endpoint else "low >= high")
        last = high if endpoint else high - 1
        if anywhere(low < least) or anywhere(last > most):
            raise ValueError(f"low or high is out of bounds for {np.dtype(dtype)}")
        value = distributions.integer(self._take(size, is_bad), low, last).astype(dtype)
        return dtype(value) if (dtype is int or dtype is bool) and value.ndim == 0 else value

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        """Normal floats with mean `loc` and standard deviation `scale`."""
        loc, scale = _real(loc), _scale(scale)
        return _floats(loc + scale * distributions.normal(self._take(size, loc < scale)))

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Any:
        """Exponential floats with mean `scale`."""
        scale = _scale(scale)
        return _floats(scale * distributions.exponential(self._take(size, scale)))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Size = None) -> Any:
        """Gamma-distributed floats with mean `shape * scale`."""
        shape, scale = _real(shape), _scale(scale)
        if anywhere(shape < 0.0):
            raise ValueError("shape < 0")
        return _floats(scale * distributions.gamma(self._take(size, shape < scale), shape))

    def standard_normal(self, size: Size = None, dtype: Any = np.float64) -> Any:
        return _floats(self.normal(size=size), dtype)

    def standard_exponential(self, size: Size = None, dtype: Any = np.float64) -> Any:
        return _floats(self.exponential(size=size), dtype)

    def standard_gamma(self, shape: Any, size: Size = None, dtype: Any = np.float64) -> Any:
        return _floats(self.gamma(shape, size=size), dtype)

    def _take(self, size: Size, model: Any = None) -> Source:
        """Use up a position for each value. `model` has the shape of the parameters."""
        position, shape = self._position, model.shape if isinstance(model, np.ndarray) else ()
        if size is not None:
            # This refuses a size to which the parameters do not broadcast.
            shape = np.broadcast_to(np.empty(shape, bool), size).shape
        count = math.prod(shape)
        self._position = position + count
        if shape:
            position = position + np.arange(count, dtype=np.uint64).reshape(shape)
        return Source(self._key, self._stream, position)


def _is_array(parameter: Any) -> bool:
    return False if isinstance(parameter, (int, float)) else np.ndim(parameter) > 0


def _real(parameter: Any) -> Any:
    return np.asarray(parameter, np.float64) if _is_array(parameter) else float(parameter)


def _whole(bound: Any) -> Any:
    if not _is_array(bound):
        return int(bound)
    bound = np.asarray(bound)
    return bound if bound.dtype == np.uint64 else bound.astype(np.int64)


def _scale(scale: Any) -> Any:
    if anywhere((scale := _real(scale)) < 0.0):
        raise ValueError("scale < 0")
    return scale


def _limits(dtype: Any) -> tuple[int, int]:
    if np.dtype(dtype).kind == "b":
        return 0, 1
    if np.dtype(dtype).kind not in "iu":
        raise TypeError(f"Unsupported dtype {np.dtype(dtype)} for integers")
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _floats(values: Any, dtype: Any = np.float64) -> Any:
    """An array of `dtype`, or a Python float with its precision."""
    if np.dtype(dtype) != np.float64 and np.dtype(dtype) != np.float32:
        raise TypeError(f"Unsupported dtype {np.dtype(dtype)}; use float32 or float64")
    values = np.asarray(values, dtype)
    return values if values.ndim else float(values)
