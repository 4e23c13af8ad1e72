"""Operator syntax for emitting core primops, so that definitions read as formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autobatch.instructions import Const, DType, Emitter, Operand, PrimOp
from autobatch.primops import core


def _forward(op: PrimOp) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: self.apply(op, other)


def _reflected(op: PrimOp) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: self.like(other).apply(op, self)


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """An operand and its emitter. A Python number beside a term takes the term's dtype."""

    emitter: Emitter
    operand: Operand

    __add__, __radd__ = _forward(core.add), _reflected(core.add)
    __sub__, __rsub__ = _forward(core.subtract), _reflected(core.subtract)
    __mul__, __rmul__ = _forward(core.multiply), _reflected(core.multiply)
    __truediv__, __rtruediv__ = _forward(core.divide), _reflected(core.divide)
    __and__, __or__ = _forward(core.bitwise_and), _forward(core.bitwise_or)
    __xor__ = _forward(core.bitwise_xor)
    __lshift__, __rshift__ = _forward(core.left_shift), _forward(core.right_shift)
    __lt__, __gt__ = _forward(core.less), _reflected(core.less)
    __le__, __ge__ = _forward(core.less_equal), _reflected(core.less_equal)
    equals, differs = _forward(core.equal), _forward(core.not_equal)

    @staticmethod
    def of(emitter: Emitter, value: Any) -> Term:
        return Term(emitter, Const.of(value))

    def __neg__(self) -> Term:
        return self.apply(core.negative)

    def __invert__(self) -> Term:
        return self.apply(core.invert)

    def __abs__(self) -> Term:
        return self.apply(core.absolute)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value: use select or fails")

    @property
    def dtype(self) -> DType:
        return self.operand.type.dtype

    @property
    def constant(self) -> Any:
        """The term's value if it is a known scalar, or `None`."""
        return self.operand.value if isinstance(self.operand, Const) and not self.shape else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operand.type.sizes

    def like(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) else Term(self.emitter, Const.of(other, self.dtype))

    def apply(self, op: PrimOp, *others: Term | float, attrs: tuple[Hashable, ...] = ()) -> Term:
        args = [self.like(other).operand for other in others]
        return Term(self.emitter, self.emitter.apply(op, self.operand, *args, attrs=attrs))

    def cast(self, dtype: Any) -> Term:
        return self if self.dtype == dtype else self.apply(core.cast, attrs=(np.dtype(dtype),))

    def select(self, first: Term | float, second: Term | float) -> Term:
        """`first` where this bool holds, and `second` elsewhere. One of them must be a term."""
        model = first if isinstance(first, Term) else second
        assert isinstance(model, Term)
        return self.apply(core.select, model.like(first), model.like(second))

    def fails(self, error: type[BaseException], message: str, limit: bool = False) -> None:
        """Fail the members for which this bool holds, in any of its elements."""
        axes = tuple(range(-len(self.shape), 0))
        failed = self.apply(core.reduce, attrs=("bitwise_or", axes)) if axes else self
        self.emitter.check(failed.operand, error, message, limit)

    def is_nan(self) -> Term:
        return self.differs(self)

    def is_inf(self) -> Term:
        return abs(self).equals(math.inf)

    def is_finite(self) -> Term:
        return abs(self) < math.inf


def definition(formula: Callable[..., Term]) -> Callable[..., Operand]:
    """A primop's `define`, from a function of terms and then attributes."""

    def define(emitter: Emitter, *args: Any) -> Operand:
        return formula(*(Term(emitter, x) if isinstance(x, Operand) else x for x in args)).operand

    return define
