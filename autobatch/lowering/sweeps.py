"""Fuse the steps of a loop or a recursion into one pass of straight-line code under masks.

In one pass a member takes as many steps as lie ahead of it. Its counter is written only where it
leaves that order, and it pops and pushes at most once, so each stack is read and written once.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import or_

import numpy as np

from autobatch.instructions import (
    FALSE,
    Apply,
    Call,
    Check,
    Const,
    Failure,
    Instruction,
    Operand,
    Undefined,
    Var,
)
from autobatch.instructions.traversal import reads, rename, writes
from autobatch.lowering.alternatives import Slot
from autobatch.lowering.folding import Folder
from autobatch.lowering.stacks import StackProgram, Step
from autobatch.primops import Term, core

_MOST_INSTRUCTIONS = 400


@dataclass(frozen=True, slots=True)
class Sweep:
    """One pass: `pops` read below the register `level`, and `pushes` write at `top`.

    Members that are not `pushing` may write too, since for them that is a free level.

    A sweep with a call to foreign code has just that one step, and `active` is its mask.
    """

    steps: range
    # From the first to the last of those at which a member may be waiting.
    entries: range
    active: Operand | None
    pops: dict[Var, Slot]
    body: list[Instruction]
    pushes: dict[Slot, Operand]
    pushing: Operand
    top: Operand
    stores: dict[Var, Operand]


def failure_codes(program: StackProgram) -> dict[Failure, int]:
    """A failed member's counter is past the finished one's by its failure's code."""
    failures = {
        x.failure: None for step in program.steps for x in step.body if isinstance(x, Check)
    }
    return {failure: at + 1 for at, failure in enumerate(failures)}


def sweeps(program: StackProgram) -> list[Sweep]:
    keys, size = [], 0
    for at, step in enumerate(program.steps):
        size = size + len(step.body) + 2 if at and step.cycle == program.steps[at - 1].cycle else 0
        alone = any(isinstance(x, Call) for x in step.body)
        keys.append((at if alone else None, step.cycle, size // _MOST_INSTRUCTIONS))
    groups = [list(group) for _, group in groupby(range(len(keys)), keys.__getitem__)]
    spans = [range(group[0], group[-1] + 1) for group in groups]
    direct = [(at, x) for span in spans for at in span for x in _ahead(program.steps[at], at, span)]
    ways = [
        (at, x.target.value)
        for at, step in enumerate(program.steps)
        for x in step.exits
        if isinstance(x.target, Const)
    ]
    # Members wait between passes at the steps that are not only reached from just before.
    passed = {x for _, x in direct} - {x for _, x in set(ways) - set(direct)}
    waited = set(range(len(program.steps))) - passed
    kept = {
        program.counter,
        program.level,
        *program.links,
        *(x for at in waited for x in program.steps[at].live),
    }
    codes = failure_codes(program)
    return [_Fuser(program, waited, kept, codes).fuse(span) for span in spans]


def _ahead(step: Step, at: int, span: range) -> list[int]:
    """The steps that members go on to within the same pass."""
    targets = [x.target.value for x in step.exits if isinstance(x.target, Const)]
    return [] if step.pushes else [x for x in targets if at < x < span.stop]


class _Fuser:
    def __init__(
        self, program: StackProgram, waited: set[int], kept: set[Var], codes: dict[Failure, int]
    ) -> None:
        self._program, self._waited, self._kept, self._codes = program, waited, kept, codes
        self._folder = Folder(lambda scope: True)
        self._registers: dict[Var, Operand] = {}
        self._arriving: dict[int, list[Term]] = defaultdict(list)
        self._pops: dict[Slot, Var] = {}
        self._pushes: dict[Slot, Operand] = {}
        self._pushing = self._term(FALSE)
        # Values for the counter that wait until the pass is over.
        self._later: list[tuple[Term, Operand]] = []
        self._failures: list[tuple[Term, Operand]] = []
        self._after_pop: set[int] = set()

    def _term(self, operand: Operand) -> Term:
        return Term(self._folder, operand)

    def _select(self, mask: Term, new: Operand, old: Operand) -> Operand:
        if isinstance(old, Undefined) and new.type.is_batched:
            return new
        # A register's value always has the batch dimension, as the code that reads it expects.
        old = (
            Const.of(np.zeros(old.type.sizes, old.type.dtype))
            if isinstance(old, Undefined)
            else old
        )
        return core.select.family.batch(self._folder, core.select, (mask.operand, new, old), ())

    def _store(self, mask: Term, register: Var, value: Operand) -> None:
        initial = register if register in self._kept else Undefined(register.type.member)
        self._registers[register] = self._select(
            mask, value, self._registers.get(register, initial)
        )

    def fuse(self, span: range) -> Sweep:
        program, counter = self._program, self._program.counter
        for at in span:
            mask = self._step(at, span)
        for taken, target in (*self._later, *reversed(self._failures)):
            self._store(taken, counter, target)
        level = self._term(self._registers.get(program.level, program.level))
        top = self._pushing.select(level - 1, level).operand
        stores = {x: v for x, v in self._registers.items() if x in self._kept and v is not x}
        active = mask.operand if any(isinstance(x, Call) for x in self._folder.body) else None
        needed, body = (
            {top, active, self._pushing.operand, *stores.values(), *self._pushes.values()},
            [],
        )
        for x in reversed(self._folder.body):
            if isinstance(x, Call) or needed.intersection(writes(x)):
                needed.update(reads(x))
                body.append(x)
        pops = {var: stack for stack, var in self._pops.items() if var in needed}
        entries = range(span.start, max(self._waited.intersection(span)) + 1)
        return Sweep(
            span,
            entries,
            active,
            pops,
            body[::-1],
            self._pushes,
            self._pushing.operand,
            top,
            stores,
        )

    def _step(self, at: int, span: range) -> Term:
        program, folder, step = self._program, self._folder, self._program.steps[at]
        entries = [x for x in span if x in self._waited]
        if at in entries:
            self._arriving[at].append(
                self._term(self._registers.get(program.counter, program.counter)).equals(at)
            )
        mask = entered = reduce(or_, self._arriving[at])
        names = dict(self._registers)
        for var, stack in step.pops:
            names[var] = self._pops.setdefault(stack, Var(stack[0]))
        for x in step.body:
            # A variable may be redefined here, while its register still has the last value.
            for var in writes(x):
                names.pop(var, None)
            match rename(x, names):
                case Apply(result, op, args, attrs):
                    names[result] = folder.apply(op, *args, attrs=attrs)
                case Check(failed, failure):
                    code = Const.of(np.int32(len(program.steps) + self._codes[failure]))
                    self._failures.append((entered & self._term(failed), code))
                    # A member that has failed may go on to the end of the pass, but not deeper.
                    mask = mask & ~self._term(failed) if failure.error is RecursionError else mask
                case Call() as call:
                    fresh = {var: Var(var.type) for var in call.results}
                    folder.body.append(rename(call, fresh))
                    names |= fresh
        popped = bool(step.pops) or at in self._after_pop
        for stack, value in step.pushes:
            old = self._pushes.get(stack, Undefined(stack[0].member))
            self._pushes[stack] = self._select(mask, _renamed(value, names), old)
        self._pushing |= mask if step.pushes else self._term(FALSE)
        for way in step.exits:
            taken, target = (
                mask & self._term(_renamed(way.condition, names)),
                _renamed(way.target, names),
            )
            for register, value in way.stores:
                self._store(taken, register, _renamed(value, names))
            number = (
                target.value
                if isinstance(way.target, Const) and isinstance(target, Const)
                else None
            )
            if number in _ahead(step, at, span):
                self._arriving[number].append(taken)
                self._after_pop |= {number} if popped else set()
            elif number is None and not popped:
                self._store(taken, program.counter, target)
            elif entries != [number]:
                self._later.append((taken, target))
        return entered


def _renamed(operand: Operand, names: dict[Var, Operand]) -> Operand:
    return names.get(operand, operand) if isinstance(operand, Var) else operand
