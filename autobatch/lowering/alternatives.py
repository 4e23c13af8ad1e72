"""Carry one of several lists of values in one list of variables, with a number that says which."""

from collections import Counter
from collections.abc import Iterable, Sequence

from autobatch.instructions import (
    BOOL,
    INT,
    NOWHERE,
    Apply,
    Block,
    Branch,
    Const,
    Instruction,
    Jump,
    Label,
    Operand,
    TensorType,
    Terminator,
    Undefined,
    Var,
)
from autobatch.primops import core

Slot = tuple[TensorType, int]


def slots(operands: Iterable[Operand]) -> list[Slot]:
    """For each operand, its type and how many of that type come before it."""
    seen: Counter[TensorType] = Counter()
    found = []
    for operand in operands:
        found.append((operand.type, seen[operand.type]))
        seen[operand.type] += 1
    return found


class Alternatives:
    """The alternatives share `variables` wherever their types allow."""

    def __init__(self, lists: Sequence[Sequence[Operand]]) -> None:
        self._lists = lists
        self._carriers = {
            slot: Var(x.type, x.name if isinstance(x, Var) else "")
            for operands in lists
            for slot, x in zip(slots(operands), operands, strict=True)
        }
        self._which = Var(BOOL if len(lists) <= 2 else INT, "which")
        self.variables = (self._which, *self._carriers.values())

    def pack(self, which: int, operands: Sequence[Operand]) -> tuple[Operand, ...]:
        """The values of `variables` for one alternative."""
        given = dict(zip(slots(operands), operands, strict=True))
        carried = (given.get(slot) or Undefined(slot[0]) for slot in self._carriers)
        return (Const.of(which, self._which.type.dtype), *carried)

    def unpack(self, which: int) -> tuple[Var, ...]:
        return tuple(self._carriers[slot] for slot in slots(self._lists[which]))

    def dispatch(self, start: Block, ends: Sequence[Terminator]) -> list[Block]:
        """`start`, ended so that it goes on with the one of `ends` that was packed."""
        label, params = start.label, start.params
        body: tuple[Instruction, ...] = start.body
        blocks = []
        for which in range(len(ends) - 1, 0, -1):
            chosen, taken, rest = self._which, Label(), Label()
            if chosen.type != BOOL:
                chosen = Var(BOOL)
                body += (Apply(chosen, core.equal, (self._which, Const.of(which)), (), NOWHERE),)
            blocks.append(Block(label, params, body, Branch(chosen, Jump(taken), Jump(rest))))
            blocks.append(Block(taken, (), (), ends[which]))
            label, params, body = rest, (), ()
        return [*blocks, Block(label, params, body, ends[0] if ends else start.terminator)]
