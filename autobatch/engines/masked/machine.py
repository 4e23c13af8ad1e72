"""Run a stack program on whole batches, in a backend's operations and with fixed shapes.

Steps are grouped into sweeps. A sweep runs its steps in order under masks, again and again while
any member is in it, and the machine goes round the sweeps until every member is finished. A step
that calls foreign code waits until the members that could still join it have.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from autobatch.backends import Backend, State, Tensor
from autobatch.engines.evaluation import Evaluator
from autobatch.instructions import (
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
from autobatch.instructions.traversal import reads
from autobatch.lowering import StackProgram, Step
from autobatch.lowering.alternatives import Slot
from autobatch.primops import core

# A sweep gives way after this many passes, and a waiting step after this many rounds, so that
# a member reaches its failure even if a later member never finishes.
_PASSES, _PATIENCE = 256, 64
_SWEEP_INSTRUCTIONS = 400
_COUNTER = np.int32


class StacksFull(Exception):
    """The stacks of this many members do not fit in the memory allowed."""


@dataclass(frozen=True)
class _Sweep:
    steps: range
    waits: bool
    # The registers and stacks that it writes.
    changed: list[Var | Slot]


def failure_codes(program: StackProgram) -> dict[Failure, int]:
    failures = {
        x.failure: None for step in program.steps for x in step.body if isinstance(x, Check)
    }
    return {failure: at + 1 for at, failure in enumerate(failures)}


def _sweeps(program: StackProgram) -> list[_Sweep]:
    keys, size = [], 0
    for at, step in enumerate(program.steps):
        waits = any(isinstance(x, Call) for x in step.body)
        size = size + len(step.body) if at and step.cycle == program.steps[at - 1].cycle else 0
        keys.append((waits and at + 1, step.cycle, size // _SWEEP_INSTRUCTIONS))
    sweeps = []
    for (own, _, _), group in groupby(range(len(keys)), keys.__getitem__):
        numbers = list(group)
        changed: list[Var | Slot] = [program.counter]
        for at in numbers:
            changed += [*dict(program.steps[at].stores), *dict(program.steps[at].pushes)]
        sweeps.append(
            _Sweep(range(numbers[0], numbers[-1] + 1), bool(own), list(dict.fromkeys(changed)))
        )
    return sweeps


class Machine:
    """A failed member's counter is past the finished one's, by its failure's code.

    A stack is flat: level `k` of member `i` is row `k * size + i`. It starts with `levels`
    levels. Run eagerly, it grows up to `most_levels`.
    """

    def __init__(
        self,
        program: StackProgram,
        backend: Backend,
        size: Tensor,
        shared: Sequence[Tensor],
        keep_going: bool,
    ) -> None:
        self._program, self._backend, self._size, self._keep_going = (
            program,
            backend,
            size,
            keep_going,
        )
        self._values = Evaluator(backend, dict(zip(program.shared, shared, strict=True)))
        self._do, self._finished = self._values.do, len(program.steps)
        self._codes, self._sweeps = failure_codes(program), _sweeps(program)
        self._members = backend.arange(size)
        self._places: dict[Var | Slot, Tensor] = {}
        instructions = [*program.prologue, *(x for step in program.steps for x in step.body)]
        self._values.disguise(
            arg for x in instructions for arg in reads(x) if isinstance(arg, Const)
        )
        for x in program.prologue:
            self._compute(x, self._values.fixed, None)

    def run(self, args: Sequence[Tensor], levels: int, most_levels: int) -> list[Tensor]:
        """The results, and then the failure codes."""
        program, values, places = self._program, self._values, self._places
        self._levels, self._most_levels = levels, most_levels
        for x in program.registers:
            initial = values.number(program.start if x is program.counter else 0, x.type.dtype)
            places[x] = self._backend.broadcast(initial, (self._size, *x.type.sizes))
        places.update(zip(program.params, args, strict=True))
        places |= {x: self._backend.table(self._size * levels, x[0]) for x in program.stacks}
        changed = list(dict.fromkeys(x for sweep in self._sweeps for x in sweep.changed))
        self._repeat(changed, lambda _: self._any_in(range(self._finished)), self._round)
        codes = self._do(core.subtract, places[program.counter], self._finished, dtype=_COUNTER)
        return [*(places[x] for x in program.results), codes]

    def _repeat(
        self,
        changed: Sequence[Var | Slot],
        more: Callable[[Tensor], Tensor],
        body: Callable[[Tensor], None],
    ) -> None:
        """Loop on `changed`. Both functions take the number of turns so far."""
        outer = dict(self._places)

        def enter(state: State) -> Tensor:
            self._places |= outer | dict(zip(changed, state[1:], strict=True))
            return state[0]

        def turn(state: State) -> State:
            body(count := enter(state))
            return [self._do(core.add, count, 1), *(self._places[x] for x in changed)]

        state = [self._values.number(0, np.int64), *(outer[x] for x in changed)]
        enter(self._backend.while_loop(lambda state: more(enter(state)), turn, state))

    def _any(self, mask: Tensor) -> Tensor:
        return self._backend.apply(core.reduce, [mask], ("bitwise_or", (-1,)))

    def _in(self, steps: range) -> Tensor:
        counter = self._places[self._program.counter]
        if len(steps) == 1:
            return self._do(core.equal, counter, steps.start, dtype=_COUNTER)
        below = self._do(core.less, counter, steps.stop, dtype=_COUNTER)
        if not steps.start:
            return below
        return self._do(
            core.bitwise_and, below, self._do(core.less_equal, steps.start, counter, dtype=_COUNTER)
        )

    def _any_in(self, steps: range) -> Tensor:
        return self._any(self._in(steps))

    def _round(self, rounds: Tensor) -> None:
        for sweep in self._sweeps:
            if not sweep.waits:
                self._sweep(sweep, _PASSES)
        if waiting := [sweep for sweep in self._sweeps if sweep.waits]:
            # One pass for the earliest step that any member waits at, or for all now and then.
            counter = self._places[self._program.counter]
            moving = np.ones(self._finished + 1, bool)
            moving[[*(sweep.steps.start for sweep in waiting), -1]] = False
            bounded = self._do(
                core.select,
                self._in(range(self._finished)),
                counter,
                self._finished,
                dtype=_COUNTER,
            )
            settled = self._do(
                core.invert, self._any(self._backend.gather(self._backend.convert(moving), bounded))
            )
            due = self._do(
                core.equal, self._do(core.bitwise_and, rounds, _PATIENCE - 1), _PATIENCE - 1
            )
            for sweep in waiting:
                first = self._do(
                    core.equal, self._backend.least(counter), sweep.steps.start, dtype=_COUNTER
                )
                go = self._do(core.bitwise_or, due, self._do(core.bitwise_and, settled, first))
                self._sweep(sweep, self._do(core.select, go, 1, 0))
        if self._codes and not self._keep_going:
            counter = self._places[self._program.counter]
            failed = self._do(core.less, self._finished, counter, dtype=_COUNTER)
            unneeded = self._do(core.less, self._first(failed), self._members)
            self._places[self._program.counter] = self._do(
                core.select, unneeded, self._finished, counter, dtype=_COUNTER
            )

    def _first(self, mask: Tensor) -> Tensor:
        return self._backend.least(self._do(core.select, mask, self._members, self._size))

    def _sweep(self, sweep: _Sweep, passes: Tensor) -> None:
        def more(count: Tensor) -> Tensor:
            return self._do(
                core.bitwise_and, self._do(core.less, count, passes), self._any_in(sweep.steps)
            )

        def each_step(count: Tensor) -> None:
            for at in sweep.steps:
                active = self._in(range(at, at + 1))
                if not self._values.eager or len(sweep.steps) == 1 or self._any(active):
                    self._step(self._program.steps[at], active)

        self._repeat(sweep.changed, more, each_step)

    def _step(self, step: Step, active: Tensor) -> None:
        program, places, do = self._program, self._places, self._do
        local: dict[Operand, Tensor] = {}
        level = places[program.level]
        if step.pops:
            rows = self._rows(do(core.subtract, level, 1))
            local |= {x: self._backend.gather(places[stack], rows) for x, stack in step.pops}
        for x in step.body:
            self._compute(x, local, active)
        stores = {
            x: self._read(value, local)
            for x, value in step.stores
            if not isinstance(value, Undefined)
        }
        pushes = {
            stack: self._values.spread(self._read(x, local), x.type, self._size)
            for stack, x in step.pushes
        }
        for x in reversed(step.body):
            if isinstance(x, Check):
                failed, code = self._read(x.failed, local), self._finished + self._codes[x.failure]
                stores[program.counter] = do(
                    core.select, failed, code, stores[program.counter], dtype=_COUNTER
                )
        for var, value in stores.items():
            mask = self._values.by_row(active, len(var.type.sizes))
            places[var] = do(core.select, mask, value, places[var])
        if pushes:
            # Other members write too, to their first free level, which saves a read.
            top = do(core.select, active, do(core.subtract, places[program.level], 1), level)
            if self._values.eager:
                self._make_room(1 - int(self._backend.least(do(core.negative, top))))
            rows = self._rows(top)
            places |= {
                stack: self._backend.scatter(places[stack], rows, x) for stack, x in pushes.items()
            }

    def _make_room(self, needed: int) -> None:
        if needed > self._levels:
            if needed > self._most_levels:
                raise StacksFull
            backend, used = self._backend, self._backend.arange(self._levels * self._size)
            self._levels = min(2 * needed, self._most_levels)
            for stack in self._program.stacks:
                larger = backend.table(self._levels * self._size, stack[0])
                self._places[stack] = backend.scatter(larger, used, self._places[stack])

    def _rows(self, level: Tensor) -> Tensor:
        return self._do(core.add, self._do(core.multiply, level, self._size), self._members)

    def _read(self, operand: Operand, local: dict[Operand, Tensor]) -> Tensor:
        if operand in local:
            return local[operand]
        if isinstance(operand, Var) and operand.type.is_batched:
            return self._places[operand]
        return self._values.read(operand)

    def _compute(self, x: Instruction, local: dict[Operand, Tensor], active: Tensor) -> None:
        if isinstance(x, Apply):
            local[x.result] = self._values.apply(x, [self._read(arg, local) for arg in x.args])
        elif isinstance(x, Call):
            args = [self._read(arg, local) for arg in x.args]
            local.update(zip(x.results, self._call(x, args, active), strict=True))

    def _call(self, call: Call, args: list[Tensor], active: Tensor) -> list[Tensor]:
        """Foreign code sees only the rows of members that are at the call."""
        backend, batched = self._backend, [x.type.is_batched for x in call.args]
        foreign = self._program.foreign[call.callee]
        if active is None:
            return [backend.convert(x) for x in foreign(None, args, batched, self._values.fixed)]
        if self._values.eager:
            mask = backend.to_numpy(active)
            rows, back = np.flatnonzero(mask), np.cumsum(mask) - 1
        else:
            # Shapes are fixed, so each of the other rows repeats the first such member.
            rows, back = self._do(core.select, active, self._members, self._first(active)), None
        args = [
            backend.gather(x, rows) if varies else x
            for x, varies in zip(args, batched, strict=True)
        ]
        results = foreign(
            self._size if back is None else len(rows), args, batched, self._values.fixed
        )
        return [
            backend.convert(x) if back is None else backend.gather(backend.convert(x), back)
            for x in results
        ]
