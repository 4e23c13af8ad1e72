"""The IR: immutable SSA, in blocks with typed parameters."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from autobatch.instructions.errors import Failure, Location
from autobatch.instructions.types import BOOL, UNKNOWN, DType, Shape, TensorType

Array = NDArray[Any]


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """A value defined once, by an instruction or as a block's parameter."""

    type: TensorType = UNKNOWN
    name: str = ""


@dataclass(frozen=True, slots=True)
class Const:
    """A value known at compile time. Its bytes identify it, so -0.0 is not 0.0."""

    type: TensorType
    data: bytes

    def __hash__(self) -> int:
        return hash(self.data)

    @staticmethod
    def of(value: Any, dtype: DType | None = None) -> Const:
        """The constant for a number or an array."""
        array = np.asarray(value, dtype)
        return Const(TensorType(array.dtype, array.shape), array.tobytes())

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.type.dtype).reshape(self.type.sizes)

    @property
    def value(self) -> Any:
        """The Python number in a scalar constant."""
        return _number(self.type.dtype, self.data)


@lru_cache(maxsize=4096)
def _number(dtype: DType, data: bytes) -> Any:
    return np.frombuffer(data, dtype).item()


@dataclass(frozen=True, eq=False, slots=True)
class Shared:
    """An input that is the same for all members. Every function can read it."""

    type: TensorType
    name: str


@dataclass(frozen=True, slots=True)
class Undefined:
    """A value that no member goes on to use, so anything may stand in for it."""

    type: TensorType


Operand = Var | Const | Shared | Undefined
TRUE = Const(BOOL, b"\1")
FALSE = Const(BOOL, b"\0")


class Emitter(Protocol):
    """What a primop's definition is written against: a builder, or the interpreter."""

    def apply(self, op: PrimOp, *args: Operand, attrs: tuple[Hashable, ...] = ()) -> Operand: ...

    def check(
        self, failed: Operand, error: type[BaseException], message: str, limit: bool = False
    ) -> None: ...


@dataclass(frozen=True, slots=True)
class Family:
    """Primops that treat shapes, and so the batch dimension, alike."""

    name: str
    # Takes the operands' shapes, and then the attributes.
    shape: Callable[..., Shape]
    # Takes an emitter, the primop, operands of which some are batched, and the attributes.
    batch: Callable[[Emitter, PrimOp, Sequence[Operand], tuple[Any, ...]], Operand]


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class PrimOp:
    """An operation, given by a NumPy function or by a definition in other primops.

    One with `evaluate` is total: it never traps, whatever is in the rows of members that are
    elsewhere. A definition may check our limits, and is dropped with its checks when unused.
    `cost` is rough, in simple instructions. One that is `in_order` works on memory, so it is never
    moved, merged or dropped.
    """

    name: str
    family: Family
    dtype: Callable[..., DType]
    evaluate: Callable[..., Any] | None = None
    define: Callable[..., Operand] | None = None
    cost: int = 1
    in_order: bool = False

    def infer(self, args: Sequence[Operand], attrs: tuple[Hashable, ...] = ()) -> TensorType:
        """The result's type. Raises `TypeError` for operands that the primop does not take."""
        if any(arg.type is UNKNOWN for arg in args):
            return UNKNOWN
        dtype = self.dtype(*(arg.type.dtype for arg in args), *attrs)
        return TensorType(dtype, self.family.shape([arg.type.shape for arg in args], *attrs))

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Apply:
    """Compute a primop. `attrs` are its static arguments."""

    result: Var
    op: PrimOp
    args: tuple[Operand, ...]
    attrs: tuple[Hashable, ...]
    location: Location


@dataclass(frozen=True, slots=True)
class Check:
    """Fail the members for which `failed` holds."""

    failed: Operand
    failure: Failure


@dataclass(frozen=True, slots=True)
class Call:
    results: tuple[Var, ...]
    callee: str
    args: tuple[Operand, ...]
    location: Location


Instruction = Apply | Check | Call


class Label:
    """The identity of a block."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Jump:
    """Go to a block. Also one side of a `Branch`."""

    target: Label
    args: tuple[Operand, ...] = ()


@dataclass(frozen=True, slots=True)
class Branch:
    condition: Operand
    then: Jump
    otherwise: Jump


@dataclass(frozen=True, slots=True)
class Return:
    values: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Fail:
    failure: Failure


Terminator = Jump | Branch | Return | Fail


@dataclass(frozen=True, slots=True)
class Block:
    label: Label
    params: tuple[Var, ...]
    body: tuple[Instruction, ...]
    terminator: Terminator


class Foreign(Protocol):
    """Code outside the IR, which runs on many rows at once."""

    # Whether it needs concrete values, so that it cannot be part of a graph.
    host_only: bool
    # Whether it gives unbatched results for unbatched arguments.
    shareable: bool

    def __call__(
        self, rows: Any, args: Sequence[Any], batched: Sequence[bool], shared: Mapping[Operand, Any]
    ) -> list[Any]:
        """Results with `rows` rows, or unbatched if that is `None`. The last says which raised."""


@dataclass(frozen=True, slots=True)
class Function:
    """Blocks in reverse postorder. The first is the entry, and nothing jumps to it.

    A `foreign` function's one block only declares its parameters.
    """

    name: str
    blocks: tuple[Block, ...]
    result_types: tuple[TensorType, ...]
    foreign: Foreign | None = None

    @property
    def params(self) -> tuple[Var, ...]:
        return self.blocks[0].params


@dataclass(frozen=True, slots=True)
class Program:
    """Functions by name. Each member calls `entry` once, and no function calls it."""

    functions: dict[str, Function]
    entry: str
    shared: tuple[Shared, ...] = ()

    @property
    def main(self) -> Function:
        return self.functions[self.entry]

    @property
    def foreign(self) -> dict[str, Foreign]:
        return {name: f.foreign for name, f in self.functions.items() if f.foreign}

    def __str__(self) -> str:
        # The printer is built on this module.
        from autobatch.instructions.printer import format_program

        return format_program(self)
