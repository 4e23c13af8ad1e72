"""The NumPy backend."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autobatch.backends.interface import State, Tensor
from autobatch.instructions import Array, PrimOp, TensorType
from autobatch.primops import PRIMOPS


@dataclass(frozen=True)
class NumpyBackend:
    primops: ClassVar[Container[PrimOp]] = frozenset(op for op in PRIMOPS.values() if op.evaluate)

    def apply(self, op: PrimOp, args: Sequence[Tensor], attrs: tuple[Hashable, ...]) -> Tensor:
        assert op.evaluate is not None
        return op.evaluate(*args, *attrs)

    def constant(self, array: Array) -> Tensor:
        return array

    def fill(self, rows: Tensor, value: Tensor, tensor: TensorType) -> Tensor:
        return np.full((rows, *tensor.shape), value, tensor.dtype)

    def arange(self, count: Tensor) -> Tensor:
        return np.arange(count, dtype=np.int32)

    def least(self, values: Tensor) -> Tensor:
        return values.min()

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:
        return table.take(rows, axis=0, mode="clip")

    def scatter(self, table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        table[rows] = values
        return table

    def while_loop(
        self, more: Callable[[State], Tensor], body: Callable[[State], State], state: State
    ) -> State:
        while more(state):
            state = body(state)
        return state

    def switch(
        self, index: Tensor, branches: Sequence[Callable[[State], State]], state: State
    ) -> State:
        return branches[index](state)
