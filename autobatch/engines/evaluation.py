"""Compute the instructions of a batched program on a backend."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from autobatch.backends import Backend, Tensor
from autobatch.instructions import Apply, Const, Operand, PrimOp, TensorType, Undefined
from autobatch.primops import core


class Evaluator:
    """`fixed` has the values that are the same for all members."""

    def __init__(self, backend: Backend, fixed: Mapping[Operand, Tensor]) -> None:
        self.backend, self.fixed = backend, dict(fixed)
        self.eager = backend.mode() == "eager"
        self._constants: dict[Any, Tensor] = {}

    def read(self, operand: Operand) -> Tensor:
        if (known := self._constants.get(operand)) is not None:
            return known
        if isinstance(operand, Const):
            return self._constant(operand, lambda: operand.array)
        if isinstance(operand, Undefined):
            return self._constant(operand, lambda: np.zeros(operand.type.sizes, operand.type.dtype))
        return self.fixed[operand]

    def disguise(self, constants: Iterable[Const]) -> None:
        """In a graph, hide these constants from the library's optimiser.

        It would regroup float arithmetic around them, and turn division into multiplication. It
        cannot see through a loop, so each is chosen by the result of one.
        """
        if self.eager or not (
            hidden := [x for x in dict.fromkeys(constants) if x.type.dtype.kind in "fu"]
        ):
            return
        (count,) = self.backend.while_loop(
            lambda state: self.do(core.less, state[0], 3),
            lambda state: [self.do(core.add, self.do(core.multiply, state[0], state[0]), 2)],
            [self.number(0, np.int64)],
        )
        never = self.do(core.less, count, 0)
        for x in hidden:
            self._constants[x] = self.do(
                core.select, never, self.number(7, x.type.dtype), self.read(x)
            )

    def number(self, value: float, dtype: Any) -> Tensor:
        return self._constant((value, dtype), lambda: np.asarray(value, dtype))

    def _constant(self, key: Any, make: Any) -> Tensor:
        if (found := self._constants.get(key)) is None:
            found = self.backend.convert(make())
            # In a graph, a constant belongs to the loop body that made it.
            if self.eager:
                self._constants[key] = found
        return found

    def do(self, op: PrimOp, *args: Tensor, dtype: Any = np.int64) -> Tensor:
        """Apply a primop. A Python int among `args` stands for one of `dtype`."""
        return self.backend.apply(
            op, [self.number(x, dtype) if type(x) is int else x for x in args], ()
        )

    def by_row(self, values: Tensor, rank: int) -> Tensor:
        """A value for each row, shaped to broadcast against members of `rank`."""
        return (
            self.backend.apply(core.reshape, [values], ((None, *(1,) * rank),)) if rank else values
        )

    def spread(self, value: Tensor, tensor: TensorType, rows: Tensor) -> Tensor:
        """`value` with the batch dimension, if its type does not have it already."""
        return value if tensor.is_batched else self.backend.broadcast(value, (rows, *tensor.sizes))

    def apply(self, x: Apply, args: Sequence[Tensor]) -> Tensor:
        if x.op is core.take and x.args[0].type.is_batched:
            return self.take_own(
                x, args[0], self.backend.arange(self.backend.shape(args[0])[0]), args[1]
            )
        if x.op in (core.put, core.concatenate) and x.result.type.is_batched:
            pairs = list(zip(args, (operand.type for operand in x.args), strict=True))
            rows = next(
                self.backend.shape(value)[0] for value, tensor in pairs if tensor.is_batched
            )
            args = [self.spread(value, tensor, rows) for value, tensor in pairs]
            if x.op is core.put:
                args[1] = self._own_positions(args[1], x, rows)
        return self.backend.apply(x.op, args, x.attrs)

    def _own_positions(self, index: Tensor, x: Apply, rows: Tensor) -> Tensor:
        """Flat positions in the whole batch. A junk row's must not reach its neighbours."""
        size = math.prod(x.result.type.sizes)
        inside = self.do(
            core.bitwise_and, self.do(core.less_equal, 0, index), self.do(core.less, index, size)
        )
        first = self.by_row(
            self.do(core.multiply, self.backend.arange(rows), size), len(x.args[1].type.sizes)
        )
        return self.do(core.add, first, self.do(core.select, inside, index, 0))

    def take_own(self, x: Apply, arrays: Tensor, owners: Tensor, index: Tensor) -> Tensor:
        """`take` where each row indexes the one of `arrays` that `owners` names."""
        backend, sizes, axes = self.backend, x.args[0].type.sizes, int(str(x.attrs[0]))
        count = math.prod(sizes[:axes])
        table = backend.reshape(arrays, (backend.shape(arrays)[0] * count, *sizes[axes:]))
        first = self.by_row(self.do(core.multiply, owners, count), len(x.args[1].type.sizes))
        return backend.gather(table, self.do(core.add, first, index))
