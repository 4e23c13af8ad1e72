"""Emit loops that compute arrays an element at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from autobatch.instructions import (
    INT,
    Apply,
    Branch,
    Builder,
    Const,
    Operand,
    Shared,
    TensorType,
    Undefined,
    Var,
)
from autobatch.instructions.traversal import size_of
from autobatch.lowering.buffers.operations import CLEAR, FETCH, LOAD, STORE
from autobatch.primops import PRIMOPS, Term, core

# A loop of at most this many turns is unrolled, so that small buffers end up in registers.
_MOST_UNROLLED = 4
# Zeros of these sizes are written in one step. More would take too long without a poll.
_CLEARED = range(16, 4097)
Element = Callable[[Term], Term]


class Elements:
    """An array is in one of `buffers`, or at one of `addresses`, or `fused`, shared or constant."""

    def __init__(
        self,
        builder: Builder,
        buffers: Mapping[Operand, Operand],
        addresses: Mapping[Operand, Operand],
        fused: Mapping[Operand, Apply],
    ) -> None:
        self._builder, self._buffers, self._addresses, self._fused = (
            builder,
            buffers,
            addresses,
            fused,
        )
        self._term = partial(Term, builder)

    def repeat(
        self, count: int, body: Callable[..., Sequence[Term] | None], *carried: Term
    ) -> Sequence[Term]:
        """Emit `body` for each index below `count`. It takes and gives the `carried` values."""
        builder, values = self._builder, [*carried]
        if count <= _MOST_UNROLLED:
            for at in range(count):
                values = [*(body(Term.of(builder, at), *values) or ())]
            return values
        head, after = (
            builder.block([Var(INT), *(Var(x.operand.type) for x in values)]),
            builder.block(),
        )
        builder.end(head.jump(Const.of(0), *(x.operand for x in values)))
        builder.current = head
        index, *values = map(self._term, head.params)
        values, following = [*(body(index, *values) or ())], index + 1
        again = head.jump(following.operand, *(x.operand for x in values))
        builder.end(Branch((following < count).operand, again, after.jump()))
        builder.current = after
        return values

    def read(self, x: Operand, index: Term) -> Term:
        """An element of an array, by its flat position. A scalar is the same at all."""
        if not x.type.shape:
            return self._term(x)
        if x in self._buffers:
            return self._term(self._buffers[x]).apply(LOAD, index)
        if x in self._addresses:
            attrs = x.type.dtype, size_of(x)
            return self._term(self._addresses[x]).apply(FETCH, index, attrs=attrs)
        if x in self._fused:
            return self._element(self._fused[x], index)
        if isinstance(x, Undefined) or not size_of(x):
            return self._term(Undefined(TensorType(x.type.dtype)))
        if isinstance(x, Const) and (regular := _progression(x, index)) is not None:
            return regular
        assert isinstance(x, Const | Shared)
        return self._term(x).apply(core.take, index, attrs=(len(x.type.shape),))

    def fill(self, buffer: Operand, count: int, element: Element, start: int = 0) -> None:
        self.repeat(count, lambda at: self._store(buffer, at + start, element(at)))

    def copy(self, buffer: Operand, x: Operand, start: int = 0) -> None:
        size = size_of(x)
        if (
            size == size_of(buffer)
            and size in _CLEARED
            and isinstance(x, Const)
            and not any(x.data)
        ):
            self._term(buffer).apply(CLEAR)
        elif self._buffers.get(x) is not buffer and not isinstance(x, Undefined):
            self.fill(buffer, size, partial(self.read, x), start)

    def scalar(self, x: Apply) -> Operand:
        """The result of an instruction that reads arrays and gives none."""
        return self._element(x, Term.of(self._builder, 0)).operand

    def compute(self, x: Apply) -> None:
        """Put the result of an instruction in its buffer."""
        buffer, start = self._buffers[x.result], 0
        if x.op is core.put:
            self.copy(buffer, x.args[0])
            self.repeat(
                size_of(x.args[1]),
                lambda at: self._store(buffer, *(self.read(y, at) for y in x.args[1:])),
            )
        elif x.op is core.concatenate:
            for part in x.args:
                self.copy(buffer, part, start)
                start += size_of(part)
        else:
            self.fill(buffer, size_of(x.result), partial(self._element, x))

    def _store(self, buffer: Operand, index: Term, value: Term) -> None:
        self._term(buffer).apply(STORE, index, value)

    def _element(self, x: Apply, index: Term) -> Term:
        attrs: Any = x.attrs
        first, last = partial(self.read, x.args[0]), partial(self.read, x.args[-1])
        if x.op is core.reshape:
            return first(index)
        if x.op is core.take:
            row, column = _divided(index, attrs[1], size_of(x.result))
            return first(last(row) * attrs[1] + column)
        if x.op is core.reduce:
            return self._folded(x, attrs[0], attrs[1], lambda at: first(index * attrs[1] + at))
        if x.op is core.contract and attrs == (None,):
            width = size_of(x.result)
            return self._folded(
                x, "add", size_of(x.args[0]), lambda at: first(at) * last(at * width + index)
            )
        if x.op is core.contract:
            batch, rows, columns, depth = attrs
            row, column = _divided(index, columns, size_of(x.result))
            other = _divided(row, rows, batch * rows)[0] * columns + column
            return self._folded(
                x, "add", depth, lambda at: first(row * depth + at) * last(other * depth + at)
            )
        head, *others = (self.read(arg, index) for arg in x.args)
        return head.apply(x.op, *others, attrs=attrs)

    def _folded(self, x: Apply, how: str, count: int, element: Element) -> Term:
        if not count:
            return self._term(Const.of(0, x.result.type.dtype))
        first = element(Term.of(self._builder, 0))
        return self.repeat(
            count - 1, lambda at, total: [total.apply(PRIMOPS[how], element(at + 1))], first
        )[0]


def _divided(index: Term, width: int, size: int) -> tuple[Term, Term]:
    """The row and the column of an index below `size`."""
    if width == size:
        return index.like(0), index
    return index.apply(core.floor_divide, width), index.apply(core.remainder, width)


def _progression(x: Const, index: Term) -> Term | None:
    """An element of a constant that needs no table: all are alike, or they are evenly spaced."""
    values = x.array.ravel()
    if x.data == values[:1].tobytes() * len(values):
        return Term.of(index.emitter, values[0])
    if values.dtype == INT.dtype and np.ptp(steps := np.diff(values)) == 0:
        return index * int(steps[0]) + int(values[0])
    return None
