"""Build functions of the IR, a block at a time."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from autobatch.instructions.errors import NOWHERE, Failure, Location, UnsupportedError
from autobatch.instructions.flow import ordered
from autobatch.instructions.interpreter import evaluate
from autobatch.instructions.nodes import (
    FALSE,
    Apply,
    Block,
    Call,
    Check,
    Const,
    Family,
    Function,
    Instruction,
    Jump,
    Label,
    Operand,
    PrimOp,
    Terminator,
    Var,
)
from autobatch.instructions.traversal import size_of
from autobatch.instructions.types import UNKNOWN, TensorType
from autobatch.instructions.verifier import MalformedProgramError

MOST_ELEMENTS = 1 << 27
_TUPLES = Family("tuples", lambda *args: (), lambda emitter, op, args, attrs: Var())
PACK, ITEM = (PrimOp(name, _TUPLES, lambda *args: UNKNOWN.dtype) for name in ("pack", "item"))


def check_size(shape: Sequence[int], allowed: int = 0) -> None:
    """Refuse an array past the limit, unless it is within `allowed`."""
    if math.prod(shape) > max(MOST_ELEMENTS, allowed):
        raise UnsupportedError(
            f"this array has shape {tuple(shape)}, and the limit is {MOST_ELEMENTS} elements",
            "Work on it in parts, in a loop.",
        )


@dataclass(eq=False)
class Draft:
    """A block that is still being written."""

    params: tuple[Var, ...] = ()
    label: Label = field(default_factory=Label)
    body: list[Instruction] = field(default_factory=list)
    terminator: Terminator | None = None

    def jump(self, *args: Operand) -> Jump:
        """A jump to this block."""
        return Jump(self.label, args)


class Builder:
    """Appends to the block `current`, and computes at once what has only constant operands."""

    def __init__(self, params: Iterable[Var] = (), location: Location = NOWHERE) -> None:
        self.location = location
        self._drafts: list[Draft] = []
        self.current = self.block(params)
        self.params = self.current.params

    def block(self, params: Iterable[Var] = ()) -> Draft:
        """A new, empty block. Assign it to `current` to write to it."""
        self._drafts.append(Draft(tuple(params)))
        return self._drafts[-1]

    def apply(self, op: PrimOp, *args: Operand, attrs: tuple[Hashable, ...] = ()) -> Operand:
        result = Var(op.infer(args, attrs))
        if result.type.shape:
            check_size(result.type.sizes, max(map(size_of, args), default=0))
        constants = [arg for arg in args if isinstance(arg, Const)]
        if len(constants) == len(args) and result.type is not UNKNOWN and not op.in_order:
            return evaluate(self, op, constants, attrs)
        self.current.body.append(Apply(result, op, args, attrs, self.location))
        return result

    def pack(self, *items: Operand) -> Var:
        """A tuple, which may hold tuples. Type inference replaces it with its items."""
        return self._untyped(PACK, items, ())

    def item(self, packed: Operand, index: int) -> Var:
        return self._untyped(ITEM, (packed,), (index,))

    def _untyped(self, op: PrimOp, args: tuple[Operand, ...], attrs: tuple[int, ...]) -> Var:
        self.current.body.append(Apply(result := Var(), op, args, attrs, self.location))
        return result

    def check(
        self, failed: Operand, error: type[BaseException], message: str, limit: bool = False
    ) -> None:
        if failed != FALSE:
            self.current.body.append(Check(failed, Failure(error, message, self.location, limit)))

    def call(
        self, callee: str, args: Iterable[Operand], result_types: Iterable[TensorType] = (UNKNOWN,)
    ) -> tuple[Var, ...]:
        results = tuple(Var(result_type) for result_type in result_types)
        self.current.body.append(Call(results, callee, tuple(args), self.location))
        return results

    def end(self, terminator: Terminator) -> None:
        self.current.terminator = terminator

    def finish(self, name: str, result_types: Iterable[TensorType] = (UNKNOWN,)) -> Function:
        """The function, without the blocks that its entry does not reach."""
        ended = [
            Block(x.label, x.params, tuple(x.body), x.terminator)
            for x in self._drafts
            if x.terminator
        ]
        try:
            blocks = ordered(ended)
        except KeyError:
            raise MalformedProgramError(f"{name} jumps to a block that was never ended") from None
        return Function(name, blocks, tuple(result_types))
