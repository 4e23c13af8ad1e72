"""Run a stack program's sweeps on whole batches, in a backend's operations.

A sweep repeats while any member is in it, and the machine goes round the sweeps until every
member is finished. A call to foreign code waits until the members that could still join it have.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from autobatch.backends import Backend, State, Tensor
from autobatch.engines.evaluation import Evaluator
from autobatch.engines.interface import Report
from autobatch.instructions import INT, Apply, Call, Const, Instruction, Operand, Var
from autobatch.instructions.traversal import reads
from autobatch.lowering import StackProgram
from autobatch.lowering.alternatives import Slot
from autobatch.lowering.sweeps import Sweep
from autobatch.primops import core

# A sweep gives way after this many passes, and a call stops waiting after this many rounds, so
# that a member reaches its failure even if a later member never finishes.
_PASSES, _PATIENCE = 256, 64
_UNROLLED = 240
# Rows are packed at most this often in a round, while rows times instructions is this many.
_PACKINGS, _PACKED_WORK = 16, 32_000
_COUNTER = np.int32
Place = Var | Slot


class StacksFull(Exception):
    """The stacks of this many members do not fit in the memory allowed."""


class Machine:
    """A stack is flat: level `k` of member `i` is row `k * size + i`."""

    def __init__(
        self,
        program: StackProgram,
        sweeps: Sequence[Sweep],
        backend: Backend,
        size: Tensor,
        shared: Sequence[Tensor],
        keep_going: bool,
    ) -> None:
        self._program, self._sweeps, self._backend = program, sweeps, backend
        self._size, self._keep_going, self._finished = size, keep_going, len(program.steps)
        self._values = Evaluator(backend, dict(zip(program.shared, shared, strict=True)))
        self._do, self._members = self._values.do, backend.arange(size)
        self._places: dict[Place, Tensor] = {}
        instructions = [*program.prologue, *(x for sweep in sweeps for x in sweep.body)]
        self._values.disguise(
            arg for x in instructions for arg in reads(x) if isinstance(arg, Const)
        )
        self._compute(program.prologue, self._values.fixed, None)

    def run(
        self, args: Sequence[Tensor], levels: int, most_levels: int, report: Report | None = None
    ) -> list[Tensor]:
        """The results, and then the failure codes. Run eagerly, stacks grow up to `most_levels`."""
        program, values, places = self._program, self._values, self._places
        self._levels, self._most_levels, self._report = levels, most_levels, report
        stored = list({x: None for sweep in self._sweeps for x in sweep.stores})
        for x in (program.counter, program.level, *program.links, *stored):
            initial = values.number(program.start if x is program.counter else 0, x.type.dtype)
            places[x] = self._backend.broadcast(initial, (self._size, *x.type.sizes))
        places.update(zip(program.params, args, strict=True))
        places |= {x: self._backend.table(self._size * levels, x[0]) for x in program.stacks}
        self._repeat(
            [*dict.fromkeys([program.counter, *stored]), *program.stacks],
            lambda _: self._any(self._in(range(self._finished))),
            self._round,
        )
        codes = self._do(core.subtract, self._counter, self._finished, dtype=_COUNTER)
        return [*(places[x] for x in program.results), codes]

    @property
    def _counter(self) -> Tensor:
        return self._places[self._program.counter]

    def _repeat(
        self,
        changed: Sequence[Place],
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
        if len(steps) == 1:
            return self._do(core.equal, self._counter, steps.start, dtype=_COUNTER)
        below = self._do(core.less, self._counter, steps.stop, dtype=_COUNTER)
        if not steps.start:
            return below
        return self._do(
            core.bitwise_and,
            below,
            self._do(core.less_equal, steps.start, self._counter, dtype=_COUNTER),
        )

    def _first(self, mask: Tensor) -> Tensor:
        return self._backend.least(self._do(core.select, mask, self._members, self._size))

    def _round(self, rounds: Tensor) -> None:
        do = self._do
        for sweep in self._sweeps:
            steps = [self._program.steps[at] for at in sweep.steps]
            simple = steps[0].cycle and not any(x.pops or x.pushes for x in steps)
            if sweep.active is not None:
                continue
            if simple and self._backend.mode() != "compiled":
                self._loop(sweep)
            elif steps[0].cycle or self._values.eager:
                self._sweep(sweep, _PASSES)
            else:
                self._pass(sweep)
        # Calls come after all other steps, so the earliest step that has a member says it all.
        earliest = None
        for sweep in self._sweeps:
            if sweep.active is not None:
                earliest = self._backend.least(self._counter) if earliest is None else earliest
                due = do(core.equal, do(core.bitwise_and, rounds, _PATIENCE - 1), _PATIENCE - 1)
                first = do(core.equal, earliest, sweep.steps.start, dtype=_COUNTER)
                self._sweep(sweep, do(core.select, do(core.bitwise_or, due, first), 1, 0))
        if self._report:
            unfinished = self._backend.to_numpy(self._in(range(self._finished)))
            self._report(self._size - int(unfinished.sum()))
        if not self._keep_going:
            failed = do(core.less, self._finished, self._counter, dtype=_COUNTER)
            unneeded = do(core.less, self._first(failed), self._members)
            self._places[self._program.counter] = do(
                core.select, unneeded, self._finished, self._counter, dtype=_COUNTER
            )

    def _loop(self, sweep: Sweep) -> None:
        """Run a loop that needs no stack, and stop computing on the rows that have left it."""
        do, places = self._do, self._places
        self._sweep(sweep, _PASSES, self._size)
        read = {x for node in sweep.body for x in reads(node)} | {
            *sweep.stores,
            *sweep.stores.values(),
        }

        def packed(count: Tensor) -> None:
            backend, outer, size = self._backend, dict(places), self._size
            rows, back = backend.packing(inside := self._in(sweep.entries))
            self._size = backend.shape(rows)[0]
            places.update({x: backend.gather(outer[x], rows) for x in outer if x in read})
            self._sweep(sweep, _PASSES, self._size)
            for x in sweep.stores:
                mask = self._values.by_row(inside, len(x.type.sizes))
                outer[x] = do(core.select, mask, backend.gather(places[x], back), outer[x])
            self._size = size
            places.update(outer)

        def more(count: Tensor) -> Tensor:
            return do(
                core.bitwise_and,
                do(core.less, count, _PACKINGS),
                self._any(self._in(sweep.entries)),
            )

        self._repeat([*sweep.stores], more, packed)

    def _sweep(self, sweep: Sweep, passes: Tensor, rows: Tensor = None) -> None:
        """With `rows`, also stop once half of that many have left, if that is worth packing."""
        do, backend = self._do, self._backend
        if rows is not None:
            fewest = do(
                core.select,
                do(core.less, rows, _PACKED_WORK // (len(sweep.body) + 1)),
                0,
                do(core.right_shift, rows, 1),
            )

        def more(count: Tensor) -> Tensor:
            inside = self._in(sweep.entries)
            if rows is None:
                enough = self._any(inside)
            else:
                ones = backend.apply(core.cast, [inside], (INT.dtype,))
                enough = do(core.less, fewest, backend.apply(core.reduce, [ones], ("add", (-1,))))
            return do(core.bitwise_and, do(core.less, count, passes), enough)

        # A turn of a graph's loop costs as much as a short pass, so it takes several.
        loops = backend.mode() == "graph" and self._program.steps[sweep.steps.start].cycle
        copies = (
            _UNROLLED // max(len(sweep.body), _UNROLLED // 4) if loops and not sweep.active else 1
        )

        def turn(count: Tensor) -> None:
            for _ in range(max(copies, 1)):
                self._pass(sweep)

        self._repeat([*sweep.stores, *sweep.pushes], more, turn)

    def _pass(self, sweep: Sweep) -> None:
        backend, places = self._backend, self._places
        local: dict[Operand, Tensor] = {}
        if sweep.pops:
            rows = self._rows(self._do(core.subtract, places[self._program.level], 1))
            local |= {x: backend.gather(places[stack], rows) for x, stack in sweep.pops.items()}
        self._compute(sweep.body, local, sweep.active)

        def whole(x: Operand) -> Tensor:
            return self._values.spread(self._read(x, local), x.type, self._size)

        if sweep.pushes:
            top = whole(sweep.top)
            if self._values.eager:
                self._make_room(1 - int(backend.least(self._do(core.negative, top))))
            rows, needed = self._rows(top), whole(sweep.pushing)
            places |= {
                stack: backend.scatter(places[stack], rows, whole(x), needed)
                for stack, x in sweep.pushes.items()
            }
        places |= {register: whole(x) for register, x in sweep.stores.items()}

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
        if not isinstance(operand, Var):
            return self._values.read(operand)
        if operand in local:
            return local[operand]
        return self._places[operand] if operand in self._places else self._values.fixed[operand]

    def _compute(
        self, body: Iterable[Instruction], local: dict[Operand, Tensor], active: Operand | None
    ) -> None:
        for x in body:
            args = [self._read(arg, local) for arg in reads(x)]
            if isinstance(x, Apply):
                local[x.result] = self._values.apply(x, args)
            elif isinstance(x, Call):
                results = self._call(x, args, active and self._read(active, local))
                local.update(zip(x.results, results, strict=True))

    def _call(self, call: Call, args: list[Tensor], active: Tensor) -> list[Tensor]:
        """Foreign code sees only the rows of members that are at the call."""
        backend, batched = self._backend, [x.type.is_batched for x in call.args]
        foreign = self._program.foreign[call.callee]
        if active is None:
            return [backend.convert(x) for x in foreign(None, args, batched, self._values.fixed)]
        if self._values.eager:
            rows, back = backend.packing(active)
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
