"""Flatten a function without loops into straight-line code under masks."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from autobatch.instructions import (
    FALSE,
    TRUE,
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Fail,
    Function,
    Instruction,
    Label,
    Operand,
    PrimOp,
    Return,
    Undefined,
    Var,
)
from autobatch.instructions.flow import Flow
from autobatch.instructions.graphs import Dominators, inverted
from autobatch.instructions.traversal import cost, jumps, reads, rename, tail_call, writes
from autobatch.lowering.folding import Folder, fold
from autobatch.primops import Term

# A block that costs this much is worth a test for whether any lane is in it.
_SKIPPED_COST = 28
# A way into a block: where from, the condition there, and the values passed.
_Arrival = tuple[Label, Term, tuple[Operand, ...]]


@dataclass(frozen=True, slots=True)
class Masked:
    """An instruction that counts for the lanes in `mask`. Others may get any result."""

    instruction: Instruction
    mask: Operand
    skippable: bool = False


@dataclass(frozen=True, slots=True)
class Kernel:
    """A function as one pass. Where `again` holds, it starts over with `next_args`."""

    name: str
    params: tuple[Var, ...]
    body: tuple[Masked, ...]
    results: tuple[Operand, ...]
    again: Operand
    next_args: tuple[Operand, ...]

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return (*self.results, self.again, *self.next_args)


def predicate(function: Function, expanded: Container[PrimOp] = ()) -> Kernel:
    """The primops in `expanded` give way to their definitions."""
    return _Predicator(fold(function, expanded)).kernel


class _Predicator:
    def __init__(self, function: Function) -> None:
        self._flow = flow = Flow(function)
        self._parent = flow.dominators.parent
        # Work in a masked scope may be skipped or meaningless elsewhere, so it is not reused.
        self._folder = Folder(lambda scope: scope is None or scope is self._folder.scope)
        self._names: dict[Var, Operand] = {}
        self._body: list[Masked] = []
        self._arrivals: dict[Label, list[_Arrival]] = defaultdict(list)
        self._conditions: dict[tuple[Label, Label], Term] = {}
        finish = Label()
        onward = {label: targets or [finish] for label, targets in flow.successors.items()}
        self._afterwards = Dominators(finish, inverted(onward | {finish: []}))

        returns: list[_Arrival] = []
        repeats: list[_Arrival] = []
        for block in function.blocks:
            call = tail_call(block)
            if call and call.callee == function.name:
                self._visit(replace(block, body=block.body[:-1]))
                repeats.append((block.label, self._term(TRUE), rename(call, self._names).args))
                continue
            self._visit(block)
            if isinstance(block.terminator, Return):
                returns.append(
                    (block.label, self._term(TRUE), reads(rename(block.terminator, self._names)))
                )
        results = self._merge(returns) if returns else tuple(map(Undefined, function.result_types))
        again = reduce(or_, (self._given(x, flow.entry) for x, _, _ in repeats), self._term(FALSE))
        next_args = self._merge(repeats) if repeats else ()
        self._flush(TRUE)
        kernel = Kernel(function.name, function.params, (), results, again.operand, next_args)
        self.kernel = replace(kernel, body=_needed(self._body, kernel.outputs))

    def _term(self, operand: Operand) -> Term:
        return Term(self._folder, operand)

    def _flush(self, mask: Operand, skippable: bool = False) -> None:
        self._body += [Masked(x, mask, skippable) for x in self._folder.body]
        self._folder.body.clear()

    def _given(self, label: Label, above: Label) -> Term:
        """Whether a member that reaches `above`, a dominator of `label`, reaches `label`."""
        path = []
        while label is not above and (label, above) not in self._conditions:
            path.append(label)
            label = self._parent[label]
        reached = self._term(TRUE) if label is above else self._conditions[label, above]
        for label in reversed(path):
            reached &= self._conditions[label, self._parent[label]]
            self._conditions[label, above] = reached
        return reached

    def _merge(self, arrivals: list[_Arrival]) -> tuple[Operand, ...]:
        """The values passed by whichever arrival a member takes, if it takes one."""
        above = self._flow.dominators.common([source for source, _, _ in arrivals])
        values = [self._term(x) for x in arrivals[-1][2]]
        for source, condition, args in reversed(arrivals[:-1]):
            taken = self._given(source, above) & condition
            values = [taken.select(self._term(x), old) for x, old in zip(args, values, strict=True)]
        return tuple(value.operand for value in values)

    def _visit(self, block: Block) -> None:
        label, folder = block.label, self._folder
        if arrivals := self._arrivals[label]:
            parent = self._parent[label]
            ways = (self._given(source, parent) & condition for source, condition, _ in arrivals)
            certain = self._afterwards.dominates(label, parent)
            self._conditions[label, parent] = self._term(TRUE) if certain else reduce(or_, ways)
            self._names.update(zip(block.params, self._merge(arrivals), strict=True))
        mask = self._given(label, self._flow.entry).operand
        self._flush(TRUE)
        skippable = mask != TRUE and cost([block]) >= _SKIPPED_COST
        confined: set[Operand] = set()
        held: list[Masked] = []
        for instruction in block.body:
            instruction = rename(instruction, self._names)
            if not isinstance(instruction, Apply) or instruction.op.in_order:
                may_skip = not isinstance(instruction, Call) and not any(
                    x.type.shape for x in writes(instruction)
                )
                held.append(Masked(instruction, mask, skippable and may_skip))
                confined.update(writes(instruction))
                continue
            masked = instruction.op.cost > 4 or not confined.isdisjoint(instruction.args)
            folder.scope = label if masked and mask != TRUE else None
            result = folder.apply(instruction.op, *instruction.args, attrs=instruction.attrs)
            self._names[instruction.result] = result
            if masked:
                confined.add(result)
                held += [Masked(x, mask, skippable) for x in folder.body]
                folder.body.clear()
            self._flush(TRUE)
        folder.scope = None
        self._body += held
        end = rename(block.terminator, self._names)
        if isinstance(end, Fail):
            self._body.append(Masked(Check(TRUE, end.failure), mask))
        condition = self._term(end.condition if isinstance(end, Branch) else TRUE)
        for jump, taken in zip(jumps(end), (condition, ~condition), strict=False):
            self._arrivals[jump.target].append((label, taken, jump.args))


def _needed(body: list[Masked], outputs: tuple[Operand, ...]) -> tuple[Masked, ...]:
    needed, kept = set(outputs), []
    for step in reversed(body):
        x = step.instruction
        if not isinstance(x, Apply) or x.op.in_order or x.result in needed:
            needed.update((step.mask, *reads(x)))
            kept.append(step)
    return tuple(reversed(kept))
