"""The NumPy backend."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autobatch.backends.interface import Backend, Tensor
from autobatch.instructions import Array, PrimOp, TensorType
from autobatch.primops import PRIMOPS


@dataclass(frozen=True)
class NumpyBackend(Backend):
    primops = frozenset(op for op in PRIMOPS.values() if op.evaluate)

    def apply(self, op: PrimOp, args: Sequence[Tensor], attrs: tuple[Hashable, ...]) -> Tensor:
        assert op.evaluate is not None
        return op.evaluate(*args, *attrs)

    def convert(self, value: Any) -> Tensor:
        """In C order, aligned, and in this machine's byte order, as native code needs it."""
        array = np.asarray(value)
        if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
            return array
        return np.array(array, array.dtype.newbyteorder("="), order="C")

    def copy(self, value: Tensor) -> Tensor:
        return value.copy()

    def to_numpy(self, value: Tensor) -> Array:
        return np.asarray(value)

    def type_of(self, value: Tensor) -> TensorType:
        return TensorType(value.dtype.newbyteorder("="), value.shape)

    def reshape(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        return value.reshape(shape)

    def transpose(self, value: Tensor, axes: Sequence[int]) -> Tensor:
        return value.transpose(axes)

    def broadcast(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        is_ready = type(value) is np.ndarray and value.shape == shape
        return value if is_ready else np.broadcast_to(value, shape)

    def concatenate(self, values: Sequence[Tensor]) -> Tensor:
        return np.concatenate(values)

    def arange(self, count: Tensor) -> Tensor:
        return np.arange(count, dtype=np.int64)

    def packing(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        return np.flatnonzero(mask), np.cumsum(mask) - 1

    def least(self, values: Tensor) -> Tensor:
        return values.min()

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:
        return table.take(rows, axis=0, mode="clip")

    def table(self, rows: Tensor, row: TensorType) -> Tensor:
        return np.zeros((rows, *row.sizes), row.dtype)

    def scatter(self, table: Tensor, rows: Tensor, values: Tensor, needed: Tensor = None) -> Tensor:
        table[rows] = values
        return table


NUMPY = NumpyBackend()
