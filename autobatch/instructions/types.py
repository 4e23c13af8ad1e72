"""The type of every value in the IR: a dtype and a shape."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

DType = np.dtype[Any]
Shape = tuple[int | None, ...]


@dataclass(frozen=True, init=False, slots=True)
class TensorType:
    """One member's dtype and shape. `None` in a shape is the batch dimension, once added."""

    dtype: DType
    shape: Shape

    def __init__(self, dtype: DTypeLike, shape: Iterable[int | None] = ()) -> None:
        object.__setattr__(self, "dtype", np.dtype(dtype))
        object.__setattr__(self, "shape", tuple(shape))

    @property
    def is_batched(self) -> bool:
        return None in self.shape

    @property
    def member(self) -> "TensorType":
        """This type without the batch dimension."""
        return TensorType(self.dtype, self.sizes) if self.is_batched else self

    @property
    def sizes(self) -> tuple[int, ...]:
        """One member's shape."""
        return tuple([size for size in self.shape if size is not None]) if self.shape else ()

    def __str__(self) -> str:
        if self.dtype == object:
            return "?"
        sizes = ", ".join("batch" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]" if sizes else str(self.dtype)


BOOL = TensorType(np.bool_)
INT = TensorType(np.int64)
FLOAT = TensorType(np.float64)
# In a program built by hand: a type that is left to be inferred, which may be a tuple's.
UNKNOWN = TensorType(object)


def is_supported(dtype: DType) -> bool:
    """Whether every engine computes in `dtype`."""
    return dtype.kind in "biu" or dtype.char in "fd"


def limits(dtype: DType) -> tuple[int, int]:
    """The least and greatest value of a bool or integer dtype."""
    if dtype.kind == "b":
        return 0, 1
    count = 1 << 8 * dtype.itemsize
    return (0, count - 1) if dtype.kind == "u" else (-count // 2, count // 2 - 1)
