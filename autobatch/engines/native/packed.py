"""The packed form: a function runs on a queue of rows, stored by column, a packet at a time.

Rows stay where they are for the length of a call. Those that reach a call are packed into the
callee's queue, and its results are spread back in the same order, so nothing is scattered.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from autobatch.engines.native.assembly import NO, YES, Module, Reg, Variable, word
from autobatch.engines.native.lanes import Lanes
from autobatch.engines.native.layout import Context, field, spend
from autobatch.engines.native.packets import Packets
from autobatch.engines.native.packing import Packing
from autobatch.engines.native.scalar import Scalars, Unit
from autobatch.instructions import FALSE, TRUE, Apply, Operand, Var
from autobatch.instructions.traversal import reads, writes
from autobatch.lowering.predication import Kernel
from autobatch.lowering.scheduling import Segment, Site, segments

# The most packets that run interleaved. Every column has room for that many past its rows.
MOST_PACKETS = 4


@dataclass(frozen=True)
class _Queue:
    callee: str
    sites: Sequence[Site]
    # A column for each varying parameter, by its position.
    inputs: Mapping[int, Reg]
    outputs: Sequence[Reg]

    @property
    def dense(self) -> bool:
        """Whether it has every row, so that each keeps its place."""
        return len(self.sites) == 1 and self.sites[0].mask == TRUE


class PackedFunction:
    """Emits one kernel that does not loop."""

    def __init__(self, unit: Unit, module: Module, kernel: Kernel) -> None:
        self.unit, self.kernel = unit, kernel
        self.function = unit.program.functions[kernel.name]
        self.code = code = unit.define_rows(module, "packed", self.function)
        self.lanes = Lanes(code, unit.target, unit.target.width)
        self.scalars = Scalars(unit, code)
        self.context, self.count, *self.args = code.params
        self.outputs = self.args[len(kernel.params) :]
        self.segments = segments(kernel)
        self.cost = 8 + sum(
            x.instruction.op.cost if isinstance(x.instruction, Apply) else 2 for x in kernel.body
        )
        # Under this many rows, the scalar form of a recursive function is faster.
        self.fewest_rows = 0 if unit.has_foreign else unit.target.width // 2
        self.stop = code.label()
        # Where each varying value is kept from one segment to another.
        self.homes: dict[Operand, Reg] = {}
        # The entry's columns are the user's arrays, which have no slack.
        self._exact = self.function is unit.program.main

    def emit(self) -> None:
        code = self.code
        self._divert()
        width = self.lanes.width
        self._room = code.op(
            "and", code.op("add", self.count, (MOST_PACKETS + 1) * width - 1), -width
        )
        self._queues = [[self._queue(*call) for call in x.calls.items()] for x in self.segments]
        for param, arg in zip(self.kernel.params, self.args, strict=False):
            if param in self.unit.varying:
                self.homes[param] = arg
            else:
                self.scalars.values[param] = arg
        for at, segment in enumerate(self.segments):
            for x in self._inputs(at, segment):
                if x not in self.homes:
                    self.homes[x] = self.column()
        self.body()
        code.end(f"ret {NO}")
        code.begin(self.stop)
        code.end(f"ret {YES}")

    def body(self) -> None:
        self.charge(self.count)
        self.scalars.apply_uniform(self.kernel.body)
        with self.last_segment(self.count) as (row, packets):
            for result, column in zip(self.kernel.results, self.outputs, strict=True):
                self._store(packets, result, column, row)

    def column(self, times: int = 1) -> Reg:
        size = self.code.op("mul", self._room, times)
        return self.code.emit("ptr", f"alloca i64, {size}, align 64")

    def charge(self, rows: Reg) -> None:
        work = self.code.op("mul", self.code.op("add", rows, 32), self.cost)
        spend(self.code, self.context, self.code.op("lshr", work, 4), self.stop)

    def call_rows(self, prefix: str, name: str, count: Reg, args: Sequence[Reg]) -> Reg:
        return self.code.call("i1", f"{prefix}{self.unit.number[name]}", self.context, count, *args)

    def _divert(self) -> None:
        """Hand over a queue that is too short, too deep or too long."""
        code, count, name = self.code, self.count, self.kernel.name
        if self.unit.cycles[name]:
            floor = field(code, self.context, Context.PACKED_FLOOR, "ptr").get()
            deep = code.test("ult", code.call("ptr", "llvm.stacksave.p0"), floor)
            short = code.variable(code.test("slt", count, self.fewest_rows))
            widens = any(len(sites) > 1 for x in self.segments for sites in x.calls.values())
            # A loop's first round counts on a queue that is not short.
            if widens and self.kernel.again == FALSE:
                with code.when(short.get()):
                    chances = field(code, self.context, Context.CHANCES)
                    chances.set(left := code.op("sub", chances.get(), 1))
                    short.set(code.test("slt", left, 0))
            with code.when(code.op("or", deep, short.get())):
                code.end(f"ret {self.call_rows('scalar', name, count, self.args)}")
        with code.when(code.test("sgt", count, self.unit.most_rows)):
            half = code.op("and", code.op("lshr", count, 1), -MOST_PACKETS * self.lanes.width)
            code.jump_if(self.call_rows("packed", name, half, self.args), self.stop)
            rest = self.unit.advanced(code, self.function, self.args, half)
            code.end(f"ret {self.call_rows('packed', name, code.op('sub', count, half), rest)}")

    def _queue(self, callee: str, sites: Sequence[Site]) -> _Queue:
        function, varying = self.unit.program.functions[callee], self.unit.varying
        inputs = {
            at: self.column(len(sites)) for at, x in enumerate(function.params) if x in varying
        }
        return _Queue(
            callee, sites, inputs, [self.column(len(sites)) for _ in function.result_types]
        )

    def _inputs(self, at: int, segment: Segment) -> list[Var]:
        """The varying values that a segment reads from its parameters or earlier segments."""
        read = segment.operands(self.segments[at - 1], self.kernel)
        read += [x for step in segment.repeated for x in reads(step.instruction)]
        made = {
            *self._made(at, segment),
            *(x for step in segment.repeated for x in writes(step.instruction)),
        }
        return [
            x
            for x in dict.fromkeys(read)
            if isinstance(x, Var) and x in self.unit.varying and x not in made
        ]

    def _made(self, at: int, segment: Segment) -> list[Var]:
        returned = [
            x for queue in self._queues[at - 1] for site in queue.sites for x in site.call.results
        ]
        return returned + [x for step in segment.body for x in writes(step.instruction)]

    @contextmanager
    def last_segment(self, count: Reg) -> Iterator[tuple[Reg, Packets]]:
        """Run all segments on `count` rows. The caller finishes each packet of the last."""
        code, lanes = self.code, self.lanes
        for at, segment in enumerate(self.segments):
            taken = [(queue, code.variable(word(0))) for queue in self._queues[at - 1]]
            filled = [(queue, code.variable(word(0))) for queue in self._queues[at]]
            with code.count(count, lanes.width) as row:
                active = [lanes.below(code.op("sub", count, row))]
                packets = Packets(lanes, self.scalars, self.unit.varying, active)
                for x in self._inputs(at, segment):
                    packets.values[x] = [self._load(packets, x, row)]
                packets.run(segment.repeated, self.stop)
                for queue, position in taken:
                    self._collect(packets, queue, position, row)
                packets.run(segment.body, self.stop)
                for x in self._made(at, segment):
                    if x in self.homes:
                        self._save(packets.read(x)[0], x, row)
                for queue, position in filled:
                    self._enqueue(packets, queue, position, row)
                if not filled:
                    yield row, packets
            for queue, position in filled:
                self._call(queue, count if queue.dense else position.get())

    def _load(self, packets: Packets, x: Var, row: Reg) -> Reg:
        if x in self.kernel.params:
            only = packets.active[0] if self._exact else None
            return self.lanes.load(self.homes[x], row, x.type.dtype, only)
        return self.code.load(self.lanes.type(x.type.dtype), self._saved_at(x, row))

    def _save(self, value: Reg, x: Var, row: Reg) -> None:
        """Only this function reads it back, so a packet is stored just as it is in a register."""
        self.code.store(value, self._saved_at(x, row))

    def _saved_at(self, x: Var, row: Reg) -> Reg:
        return self.code.offset(self.homes[x], self.lanes.element(x.type.dtype), row)

    def _store(self, packets: Packets, x: Operand, column: Reg, row: Reg) -> None:
        only = packets.active[0] if self._exact else None
        self.lanes.store(packets.read(x)[0], column, row, x.type.dtype, only)

    def _packings(
        self, packets: Packets, queue: _Queue, position: Variable
    ) -> Iterator[tuple[Site, Packing]]:
        for site in queue.sites:
            packing = Packing(self.lanes, packets.within(site.mask)[0], position.get())
            position.set(packing.end)
            yield site, packing

    def _enqueue(self, packets: Packets, queue: _Queue, position: Variable, row: Reg) -> None:
        for site, packing in self._packings(packets, queue, position):
            for at, column in queue.inputs.items():
                value, dtype = packets.read(site.call.args[at])[0], site.call.args[at].type.dtype
                if queue.dense:
                    self.lanes.store(value, column, row, dtype)
                else:
                    packing.compress(value, column, dtype)

    def _collect(self, packets: Packets, queue: _Queue, position: Variable, row: Reg) -> None:
        for site, packing in self._packings(packets, queue, position):
            for x, column in zip(site.call.results, queue.outputs, strict=True):
                dtype = x.type.dtype
                value = (
                    self.lanes.load(column, row, dtype)
                    if queue.dense
                    else packing.expand(column, dtype)
                )
                packets.values[x] = [value]

    def _call(self, queue: _Queue, count: Reg) -> None:
        with self.code.when(self.code.test("sgt", count, 0)):
            given = enumerate(queue.sites[0].call.args)
            args = [queue.inputs.get(at) or self.scalars.read(x) for at, x in given]
            form = "scalar" if self.unit.program.functions[queue.callee].foreign else "packed"
            stopped = self.call_rows(form, queue.callee, count, [*args, *queue.outputs])
            self.code.jump_if(stopped, self.stop, rare=True)
