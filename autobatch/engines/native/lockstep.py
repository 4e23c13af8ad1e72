"""The lockstep form: a few packets of members run the whole program together, under masks.

No member ever leaves its lane, so the members of a packet can share buffers, a lane each.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from autobatch.engines.native.assembly import (
    NO,
    YES,
    Code,
    Module,
    Reg,
    Variable,
    get_all,
    set_all,
    word,
)
from autobatch.engines.native.lanes import Lanes
from autobatch.engines.native.layout import Context, Tally, field
from autobatch.engines.native.packets import Packets
from autobatch.engines.native.scalar import Scalars, Unit
from autobatch.instructions import FALSE, Call, Operand, Var
from autobatch.lowering.predication import Kernel, Masked

# With two, one's instructions fill the time that the other's spend waiting.
PACKETS = 2


def lockstep_module(unit: Unit, kernels: Mapping[str, Kernel]) -> Module:
    module = Module()
    steps = (step.instruction for kernel in kernels.values() for step in kernel.body)
    sites = Counter(x.callee for x in steps if isinstance(x, Call))
    for name, kernel in kernels.items():
        code = _Function(unit, module, kernels, kernel).code
        if sites[name] < 2 and name not in unit.recursive | unit.kept_apart:
            code.attributes += " alwaysinline"
    _define_entry(unit, module, kernels[unit.program.entry])
    return module


def _result_varies(unit: Unit, kernel: Kernel) -> list[bool]:
    return [kernel.again in unit.varying or x in unit.varying for x in kernel.results]


def _types(unit: Unit, operands: Iterable[Operand], varies: Iterable[bool]) -> list[list[str]]:
    """For each operand, the type of its register in each packet, or of the one that they share."""
    code = Code(Module(), "", "", (), "")
    one, many = Lanes(code, unit.target, 1), Lanes(code, unit.target, unit.target.width)
    return [
        [many.holder(x)] * PACKETS if wide else [one.holder(x)]
        for x, wide in zip(operands, varies, strict=True)
    ]


def _returned(unit: Unit, kernel: Kernel) -> list[list[str]]:
    return [["i1"], *_types(unit, kernel.results, _result_varies(unit, kernel))]


def _record(types: Iterable[Iterable[str]]) -> str:
    return "{" + ", ".join(x for group in types for x in group) + "}"


def _call(
    unit: Unit, code: Code, kernel: Kernel, args: Iterable[Sequence[Reg]], stop: str
) -> list[list[Reg]]:
    """`args` starts with the masks."""
    types, name = _returned(unit, kernel), f"lockstep{unit.number[kernel.name]}"
    outcome = code.call(_record(types), name, code.params[0], *(x for group in args for x in group))
    positions = iter(range(sum(map(len, types))))
    (stopped,), *results = [
        [code.emit(x, f"extractvalue {outcome}, {next(positions)}") for x in group]
        for group in types
    ]
    code.jump_if(stopped, stop, rare=True)
    return results


def _define_entry(unit: Unit, module: Module, kernel: Kernel) -> None:
    code = unit.define_rows(module, "packed", unit.program.main)
    one, lanes = Lanes(code, unit.target, 1), Lanes(code, unit.target, unit.target.width)
    (_, count, *columns), stop = code.params, code.label()
    with code.count(count, PACKETS * lanes.width) as first:
        rows = [code.op("add", first, at * lanes.width) for at in range(PACKETS)]
        left = code.call("i64", "llvm.smin.i64", code.op("sub", count, first), word(1 << 30))
        masks = [lanes.below(code.op("sub", left, at * lanes.width)) for at in range(PACKETS)]
        args = [masks]
        for column, dtype in zip(columns, (x.type.dtype for x in kernel.params), strict=False):
            # An idle lane repeats the first member's argument, which may be an address.
            spare = lanes.splat(one.load(column, first, dtype))
            found = (lanes.load(column, row, dtype, x) for row, x in zip(rows, masks, strict=True))
            args.append([lanes.select(*pair, spare) for pair in zip(masks, found, strict=True)])
        results = _call(unit, code, kernel, args, stop)
        for x, values, column in zip(
            kernel.results, results, columns[len(kernel.params) :], strict=True
        ):
            values = values if len(values) > 1 else [lanes.splat(values[0])] * PACKETS
            for value, row, mask in zip(values, rows, masks, strict=True):
                lanes.store(value, column, row, x.type.dtype, mask)
    code.end(f"ret {NO}")
    code.begin(stop)
    code.end(f"ret {YES}")


class _Function:
    """Emits a function of (context, masks, arguments) that returns (stopped, results)."""

    def __init__(
        self, unit: Unit, module: Module, kernels: Mapping[str, Kernel], kernel: Kernel
    ) -> None:
        self._unit, self._kernels, self._kernel = unit, kernels, kernel
        varies = [True, *(x in unit.varying for x in kernel.params)]
        given, returned = _types(unit, (FALSE, *kernel.params), varies), _returned(unit, kernel)
        params = ["ptr", *(x for group in given for x in group)]
        name = f"lockstep{unit.number[kernel.name]}"
        self.code = code = module.define(name, _record(returned), params, "internal")
        self._lanes, self._scalars = (
            Lanes(code, unit.target, unit.target.width),
            Scalars(unit, code),
        )
        self._stop, (context, *args) = code.label(), code.params
        if kernel.name in unit.recursive:
            floor = field(code, context, Context.PACKED_FLOOR, "ptr").get()
            code.jump_if(
                code.test("ult", code.call("ptr", "llvm.stacksave.p0"), floor),
                self._stop,
                rare=True,
            )
        alive, *state = [[code.variable(args.pop(0)) for _ in group] for group in given]
        results = [self._zeros(group) for group in returned[1:]]
        tally = Tally(code, context, self._stop)
        with code.loop() as finished:
            tally.add(2 + len(kernel.body) // 2)
            self._turn(alive, state, results, finished)
        tally.settle()
        code.give([NO, *(x.get() for group in results for x in group)])
        code.begin(self._stop)
        code.give([YES])

    def _zeros(self, types: Iterable[str]) -> list[Variable]:
        return [self.code.variable(Reg(x, "zeroinitializer")) for x in types]

    def _turn(
        self,
        alive: list[Variable],
        state: list[list[Variable]],
        results: list[list[Variable]],
        finished: str,
    ) -> None:
        code, kernel, lanes, varying = self.code, self._kernel, self._lanes, self._unit.varying
        self._packets = packets = Packets(lanes, self._scalars, varying, get_all(alive))
        for param, variables in zip(kernel.params, state, strict=True):
            self._define(param, variables)
        for is_call, steps in groupby(kernel.body, lambda step: isinstance(step.instruction, Call)):
            (self._calls if is_call else self._compute)([*steps])
        for result, kept in zip(kernel.results, results, strict=True):
            values = self._read(result, len(kept) > 1)
            if kernel.again in varying:
                # A lane's result is overwritten for as long as it is alive.
                values = packets.each(lanes.select, packets.active, values, get_all(kept))
            set_all(kept, values)
        for arg, variables in zip(kernel.next_args, state, strict=False):
            set_all(variables, self._read(arg, len(variables) > 1))
        if kernel.again in varying:
            set_all(alive, going := packets.within(kernel.again))
            again = lanes.any(packets.union(going))
        else:
            again = self._scalars.read(kernel.again)
        code.jump_if(code.op("xor", again, YES), finished)

    def _read(self, x: Operand, varies: bool) -> list[Reg]:
        return self._packets.read(x) if varies else [self._scalars.read(x)]

    def _define(self, x: Var, variables: Sequence[Variable]) -> None:
        if len(variables) > 1:
            self._packets.values[x] = get_all(variables)
        else:
            self._scalars.values[x] = variables[0].get()

    def _compute(self, steps: Sequence[Masked]) -> None:
        self._scalars.apply_uniform(steps)
        self._packets.run(steps, self._stop)

    def _calls(self, steps: Iterable[Masked]) -> None:
        unit, packets = self._unit, self._packets
        for step in steps:
            call = step.instruction
            assert isinstance(call, Call)
            callee, masks = self._kernels[call.callee], packets.within(step.mask)
            kept = [self._zeros(group) for group in _returned(unit, callee)[1:]]
            with self.code.when(self._lanes.any(packets.union(masks))):
                pairs = zip(call.args, callee.params, strict=True)
                args = [masks, *(self._read(x, param in unit.varying) for x, param in pairs)]
                for pair in zip(
                    kept, _call(unit, self.code, callee, args, self._stop), strict=True
                ):
                    set_all(*pair)
            for result, variables in zip(call.results, kept, strict=True):
                self._define(result, variables)
