"""Run a batch slowly and in the open, with a lane for each member, to see who runs what.

The engines fuse, pack and speculate, after which there are no lines left to count. Here each
member does just what the Python loop does, and the earliest step that has members runs next.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autobatch.backends import NUMPY, backend_of_tensor
from autobatch.engines.evaluation import Evaluator
from autobatch.instructions import Apply, Array, Call, Check, Instruction, Operand, Program, Var
from autobatch.instructions.traversal import reads
from autobatch.lowering import Step, add_batch_dimension, allocate_stacks, common_passes, run_passes
from autobatch.lowering.alternatives import Slot


class Observer:
    """Foreign code that is told which members have reached it."""

    host_only, shareable = True, False

    def __call__(
        self, rows: Any, args: Sequence[Any], batched: Sequence[bool], shared: Mapping[Operand, Any]
    ) -> list[Any]:
        return []

    def observe(self, members: Array) -> None:
        raise NotImplementedError


@dataclass
class _Group:
    """The members in a step, and their rows of the values that the step has read or made."""

    members: Array
    values: dict[Operand, Array] = field(default_factory=dict)


class Lockstep:
    """`failed` says which members have failed."""

    def __init__(
        self, program: Program, batched: Sequence[Array], shared: Sequence[Array], depth: int
    ) -> None:
        passes = [*common_passes(NUMPY.primops, speculate=False), add_batch_dimension]
        self._program = lowered = allocate_stacks(run_passes(program, passes))
        fixed = zip(lowered.shared, (*shared, np.asarray(depth)), strict=True)
        self._values, self._size = Evaluator(NUMPY, dict(fixed)), len(batched[0])
        self._registers = {x: np.array(y) for x, y in zip(lowered.params, batched, strict=True)}
        self._level = self._registers[lowered.level] = np.zeros(self._size, np.int64)
        # A stack is a list of levels, each with a row for every member.
        self._stacks: dict[Slot, Array] = {}
        self._waiting: dict[int, list[Array]] = defaultdict(list)
        self.failed = np.zeros(self._size, bool)

    def run(self) -> None:
        program = self._program
        # As in the masked engine, a primitive waits for all the members that can reach it.
        turn = [(self._calls_out(step), at) for at, step in enumerate(program.steps)]
        self._send(program.start, np.arange(self._size))
        with np.errstate(all="ignore"):
            once = _Group(np.arange(self._size), self._values.fixed)
            for instruction in program.prologue:
                self._execute(instruction, once)
            while self._waiting:
                at = min(self._waiting, key=turn.__getitem__)
                self._step(program.steps[at], _Group(np.concatenate(self._waiting.pop(at))))

    def _calls_out(self, step: Step) -> bool:
        callees = (self._program.foreign[x.callee] for x in step.body if isinstance(x, Call))
        return not all(isinstance(x, Observer) for x in callees)

    def _send(self, target: int, members: Array) -> None:
        if len(members) and target < len(self._program.steps):
            self._waiting[target].append(members)

    def _step(self, step: Step, group: _Group) -> None:
        for var, stack in step.pops:
            group.values[var] = self._stacks[stack][self._level[group.members] - 1, group.members]
        for instruction in step.body:
            self._execute(instruction, group)
            if not len(group.members):
                return
        # Everything is read before anything is stored.
        pushed = [(stack, self._rows(x, group)) for stack, x in step.pushes]
        stored, sent = [], []
        for way in step.exits:
            going = self._rows(way.condition, group)
            members, targets = group.members[going], self._rows(way.target, group)[going]
            stored += [(x, members, self._rows(value, group)[going]) for x, value in way.stores]
            sent += [(at, members[targets == at]) for at in np.flatnonzero(np.bincount(targets))]
        for register, members, rows in stored:
            if register not in self._registers:
                self._registers[register] = np.zeros((self._size, *rows.shape[1:]), rows.dtype)
            self._registers[register][members] = rows
        for stack, rows in pushed:
            self._push(stack, group.members, rows)
        for target, members in sent:
            self._send(int(target), members)

    def _push(self, stack: Slot, members: Array, rows: Array) -> None:
        levels = self._level[members] - 1
        old = self._stacks.get(stack, ())
        if len(old) <= levels.max():
            shape = (2 * levels.max() + 1, self._size, *rows.shape[1:])
            self._stacks[stack] = np.zeros(shape, rows.dtype)
            if len(old):
                self._stacks[stack][: len(old)] = old
        self._stacks[stack][levels, members] = rows

    def _execute(self, instruction: Instruction, group: _Group) -> None:
        args = [self._read(x, group) for x in reads(instruction)]
        match instruction:
            case Apply():
                group.values[instruction.result] = self._values.apply(instruction, args)
            case Check() if args[0].any():
                failed = self._rows(instruction.failed, group)
                self.failed[group.members[failed]] = True
                group.members = group.members[~failed]
                group.values = {x: rows[~failed] for x, rows in group.values.items()}
            case Call() if isinstance(
                callee := self._program.foreign[instruction.callee], Observer
            ):
                callee.observe(group.members)
            case Call(results, name, operands):
                count = len(group.members) if results[-1].type.is_batched else None
                varying = [x.type.is_batched for x in operands]
                found = self._program.foreign[name](count, args, varying, self._values.fixed)
                for var, value in zip(results, found, strict=True):
                    group.values[var] = (backend_of_tensor(value) or NUMPY).to_numpy(value)

    def _read(self, operand: Operand, group: _Group) -> Any:
        if not (isinstance(operand, Var) and operand.type.is_batched):
            return self._values.read(operand)
        if operand not in group.values:
            group.values[operand] = self._registers[operand][group.members]
        return group.values[operand]

    def _rows(self, operand: Operand, group: _Group) -> Any:
        return self._values.spread(self._read(operand, group), operand.type, len(group.members))
