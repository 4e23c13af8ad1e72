"""The packed form of a loop: rounds of a few turns, with the finished rows packed away between.

Every row in a round has taken the same number of turns. A row carries its original position,
to which its results go once the loop is over.
"""

from collections.abc import Mapping, Sequence

from autobatch.engines.native.assembly import YES, Module, Reg, Variable, get_all, set_all, word
from autobatch.engines.native.packed import MOST_PACKETS, PackedFunction
from autobatch.engines.native.packets import Packets
from autobatch.engines.native.packing import Packing
from autobatch.engines.native.scalar import Unit
from autobatch.instructions import Apply, Operand, Var
from autobatch.lowering.predication import Kernel

# Packing one column between rounds costs about this many simple instructions.
_PACKING_COST = 8
# The most that a packet may cost in one round, which keeps polls frequent.
_ROUND_COST = 1 << 16


class PackedLoop(PackedFunction):
    def __init__(self, unit: Unit, module: Module, kernel: Kernel) -> None:
        super().__init__(unit, module, kernel)
        self._next = dict(zip(kernel.params, kernel.next_args, strict=True))
        self._columns = [x for x in kernel.params if x in unit.varying]
        self._counters = [
            x for x in kernel.params if x not in unit.varying and self._next[x] is not x
        ]

    def body(self) -> None:
        code, scalars = self.code, self.scalars
        self._state = {x: self.column() for x in self._columns}
        self._positions, self._finished_positions = self.column(), self.column()
        self._finished = [self.column() for _ in self.outputs]
        self._finished_count, self._kept = code.variable(word(0)), code.variable(self.count)
        sources = {x: code.variable(self.homes[x]) for x in self._columns}
        self._counts = {x: code.variable(scalars.values[x]) for x in self._counters}
        first, turns = code.variable(YES), code.variable(word(self._first_turns()))
        with code.loop() as over:
            count, self._is_first = self._kept.get(), first.get()
            self.homes |= {x: source.get() for x, source in sources.items()}
            scalars.values |= {x: value.get() for x, value in self._counts.items()}
            with code.when(code.test("slt", count, self.fewest_rows)):
                self._finish_as_scalars(count)
                code.jump(over)
            self._kept.set(word(0))
            if len(self.segments) == 1:
                self._round_in_registers(count, turns.get())
                self._adapt(turns, count)
            else:
                self._round_with_calls(count)
            code.jump_if(code.test("eq", self._kept.get(), 0), over)
            first.set(Reg("i1", "false"))
            for x, source in sources.items():
                source.set(self._state[x])
        self._deliver()

    def _first_turns(self) -> int:
        if self.kernel.again not in self.unit.varying:
            return self._most_turns()
        return max(1, 3 * self._packing_cost() // self.cost)

    def _most_turns(self) -> int:
        return max(1, _ROUND_COST // self.cost)

    def _packing_cost(self) -> int:
        return _PACKING_COST * (len(self._columns) + len(self.outputs) + 2)

    def _adapt(self, turns: Variable, count: Reg) -> None:
        """Balance the turns that finished rows sat through against the cost of packing."""
        code, now = self.code, turns.get()
        wasted = code.op(
            "mul", code.op("mul", code.op("sub", count, self._kept.get()), now), self.cost // 2
        )
        packing = code.op("mul", count, self._packing_cost())
        longer = code.call("i64", "llvm.smin.i64", code.op("shl", now, 1), word(self._most_turns()))
        shorter = code.op("lshr", code.op("add", now, 1), 1)
        now = code.select(code.test("slt", code.op("shl", wasted, 1), packing), longer, now)
        turns.set(code.select(code.test("sgt", wasted, code.op("shl", packing, 1)), shorter, now))

    def _round_with_calls(self, count: Reg) -> None:
        self.charge(count)
        self.scalars.apply_uniform(self.kernel.body)
        with self.last_segment(count) as (row, packets):
            results = [packets.read(x)[0] for x in self.kernel.results]
            state = {x: packets.read(self._next[x])[0] for x in self._columns}
            self._retire(
                row, packets.active[0], packets.within(self.kernel.again)[0], results, state
            )
        for x, variable in self._counts.items():
            variable.set(self.scalars.read(self._next[x]))

    def _interleaving(self) -> int:
        """How many packets it takes to hide the latency of one. Some spills are worth that."""
        held = [x.type.dtype for x in (*self._columns, *self.kernel.results)]
        needed = 1 + sum(-(-x.itemsize // self.lanes.whole.itemsize) for x in held)
        most = MOST_PACKETS if self.cost < 400 else 2 if self.cost < 800 else 1
        return max(min(most, 2), min(most, 3 * self.unit.target.registers // needed))

    def _round_in_registers(self, count: Reg, turns: Reg) -> None:
        code, lanes, scalars, kernel = self.code, self.lanes, self.scalars, self.kernel
        changing: set[Operand] = set(self._counters)
        for step in kernel.body:
            if isinstance(step.instruction, Apply) and changing.intersection(step.instruction.args):
                changing.add(step.instruction.result)
        each_turn = [s for s in kernel.body if getattr(s.instruction, "result", None) in changing]
        self.scalars.apply_uniform(
            [s for s in kernel.body if getattr(s.instruction, "result", None) not in changing]
        )
        at_start = {x: scalars.values[x] for x in self._counters}
        offsets = range(0, self._interleaving() * lanes.width, lanes.width)
        with code.count(count, len(offsets) * lanes.width) as first_row:
            rows = [code.op("add", first_row, offset) for offset in offsets]
            active = [lanes.below(code.op("sub", count, row)) for row in rows]
            alive = [code.variable(mask) for mask in active]
            # Zeros in the spare lanes, since junk there could be slow subnormal numbers.
            state = {
                x: [
                    code.variable(
                        lanes.select(mask, lanes.load(self.homes[x], row, x.type.dtype), 0)
                    )
                    for row, mask in zip(rows, active, strict=True)
                ]
                for x in self._columns
            }
            results = [
                [code.variable(lanes.constant(0, x.type.dtype)) for _ in rows]
                for x in kernel.results
            ]
            counters = {x: code.variable(value) for x, value in at_start.items()}
            left = code.variable(turns)
            with code.loop() as paused:
                scalars.values |= {x: variable.get() for x, variable in counters.items()}
                self.scalars.apply_uniform(each_turn)
                packets = Packets(lanes, scalars, self.unit.varying, get_all(alive))
                packets.values |= {x: get_all(variables) for x, variables in state.items()}
                packets.run(kernel.body, self.stop)
                # A row's result is overwritten for as long as it is alive.
                for result, kept in zip(kernel.results, results, strict=True):
                    set_all(
                        kept,
                        packets.each(
                            lanes.select, packets.active, packets.read(result), get_all(kept)
                        ),
                    )
                for x, variables in state.items():
                    set_all(variables, packets.read(self._next[x]))
                for x, variable in counters.items():
                    variable.set(scalars.read(self._next[x]))
                set_all(alive, going := packets.within(kernel.again))
                left.set(remaining := code.op("sub", left.get(), 1))
                any_going = lanes.any(packets.union(going))
                code.jump_if(code.test("eq", remaining, 0), paused)
                code.jump_if(code.op("xor", any_going, YES), paused)
            for x, variable in self._counts.items():
                variable.set(code.select(any_going, counters[x].get(), variable.get()))
            self.charge(code.op("mul", code.op("sub", turns, remaining), len(rows) * lanes.width))
            for at, row in enumerate(rows):
                now = {x: variables[at].get() for x, variables in state.items()}
                self._retire(row, active[at], going[at], [kept[at].get() for kept in results], now)

    def _retire(
        self, row: Reg, active: Reg, going: Reg, results: Sequence[Reg], state: Mapping[Var, Reg]
    ) -> None:
        """Put one packet's rows back: in the queue if they go on, and with the finished if not."""
        code, lanes = self.code, self.lanes
        types = [x.type.dtype for x in self.kernel.results]
        positions = code.slot(lanes.type(self.lanes.whole))
        onward = code.label()
        with code.when(self._is_first):
            positions.set(lanes.numbered(row))
            for value, column, dtype in zip(results, self.outputs, types, strict=True):
                lanes.store(value, column, row, dtype)
            code.jump(onward)
        positions.set(lanes.load(self._positions, row, self.lanes.whole))
        packing = Packing(lanes, lanes.op("xor", active, going), self._finished_count.get())
        packing.compress(positions.get(), self._finished_positions, self.lanes.whole)
        for value, column, dtype in zip(results, self._finished, types, strict=True):
            packing.compress(value, column, dtype)
        self._finished_count.set(packing.end)
        code.begin(onward)
        packing = Packing(lanes, going, self._kept.get())
        packing.compress(positions.get(), self._positions, self.lanes.whole)
        for x, value in state.items():
            packing.compress(value, self._state[x], x.type.dtype)
        self._kept.set(packing.end)

    def _finish_as_scalars(self, count: Reg) -> None:
        code, done = self.code, self._finished_count.get()
        args = [self.homes.get(x) or self.scalars.values[x] for x in self.kernel.params]
        outputs = self.unit.advanced(code, self.function, [*args, *self._finished], done)[
            len(args) :
        ]
        code.jump_if(
            self.call_rows("scalar", self.kernel.name, count, [*args, *outputs]),
            self.stop,
            rare=True,
        )
        self.lanes.store(
            self.lanes.load(self._positions, word(0), self.lanes.whole),
            self._finished_positions,
            done,
            self.lanes.whole,
        )
        self._finished_count.set(code.op("add", done, count))

    def _deliver(self) -> None:
        code, one, count = self.code, self.scalars.lanes, self._finished_count.get()
        with code.when(code.test("sgt", count, 0)), code.count(count) as row:
            position = one.load(self._finished_positions, row, self.lanes.whole)
            for x, source, column in zip(
                self.kernel.results, self._finished, self.outputs, strict=True
            ):
                one.store(one.load(source, row, x.type.dtype), column, position, x.type.dtype)
