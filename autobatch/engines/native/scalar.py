"""The scalar form: one member at a time, with real branches and calls."""

from collections.abc import Container, Iterable, Sequence
from itertools import chain

from autobatch.engines.native.assembly import NO, YES, Code, Module, Reg, word
from autobatch.engines.native.callbacks import call_back
from autobatch.engines.native.lanes import Lanes, stored_type
from autobatch.engines.native.layout import (
    BYTES_PER_TICK,
    OUT_OF_MEMORY,
    OUT_OF_STACK,
    Context,
    Job,
    Tally,
    field,
    spend,
)
from autobatch.engines.native.operations import SCALAR_OPERATIONS
from autobatch.engines.native.target import Target
from autobatch.instructions import (
    NOWHERE,
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Const,
    Fail,
    Failure,
    Function,
    Jump,
    Operand,
    Program,
    Return,
    Shared,
    Undefined,
    Var,
)
from autobatch.instructions.flow import call_cycles
from autobatch.instructions.traversal import calls, defined_in, tail_call
from autobatch.lowering.buffers import buffer_bytes
from autobatch.lowering.depth import TOO_LARGE
from autobatch.lowering.handles import RowKernel
from autobatch.lowering.predication import Masked

_MOST_INLINED = 500
_NO_STACK = Failure(RecursionError, "the recursion needs more stack than is allowed", NOWHERE, True)
_NO_FRAMES = Failure(RecursionError, TOO_LARGE, NOWHERE, True)
_NO_MEMORY = Failure(
    MemoryError, "one member's arrays need more memory than the native engine has", NOWHERE, True
)


def calls_python(program: Program) -> bool:
    return not all(isinstance(x, RowKernel) for x in program.foreign.values())


class Unit:
    """What the two forms of a program agree on: names, failure codes and calling conventions.

    A function of rows takes the context, a count, and then for each parameter a column, or one
    value if it is not `varying`, and a column for each result. It returns whether it stopped.
    """

    def __init__(
        self, program: Program, target: Target, varying: Container[Var], queued: bool
    ) -> None:
        self.program, self.target, self.varying, self.queued = program, target, varying, queued
        self.number = {name: at for at, name in enumerate(program.functions)}
        self.cycles = call_cycles(program)
        # The functions in a cycle, other than those that are just a loop.
        self.recursive = {
            name
            for name, function in program.functions.items()
            for block in function.blocks
            for x in block.body
            if isinstance(x, Call) and x.callee in self.cycles[name]
            if x.callee != name or x is not tail_call(block)
        }
        self.kept_apart = _kept_apart(program)
        # A longer queue is split, which keeps a call's columns in the cache and bounds its
        # memory. Foreign code costs much for each call, so it gets longer queues.
        self.has_foreign = calls_python(program)
        self.most_rows = 1 << 15 if self.has_foreign else 1 << 10
        no_memory = _NO_FRAMES if self.recursive else _NO_MEMORY
        self.codes = {_NO_STACK: OUT_OF_STACK, no_memory: OUT_OF_MEMORY}

    def define_rows(self, module: Module, prefix: str, function: Function) -> Code:
        params = [
            "ptr"
            if x in self.varying
            else "i1"
            if x.type.dtype.kind == "b"
            else stored_type(x.type.dtype)
            for x in function.params
        ]
        results = ["ptr"] * len(function.result_types)
        return module.define(
            f"{prefix}{self.number[function.name]}", "i1", ["ptr", "i64", *params, *results]
        )

    def advanced(self, code: Code, function: Function, args: Sequence[Reg], rows: Reg) -> list[Reg]:
        """The arguments of a function of rows, with every column moved on by `rows`."""
        types = [x.type if x in self.varying else None for x in function.params]
        return [
            code.offset(arg, stored_type(tensor.dtype), rows) if tensor else arg
            for arg, tensor in zip(args, chain(types, function.result_types), strict=True)
        ]

    def define_tile(self, module: Module, prefix: str) -> None:
        """A function of (context, start, count) that runs members of the job."""
        code = module.define(f"{prefix}_tile", "i1", ["ptr", "i64", "i64"])
        context, start, count = code.params
        job, main = field(code, context, Context.JOB, "ptr").get(), self.program.main
        first = Job.PROGRAM + len(self.program.shared)
        columns = [
            field(code, job, first + at, "ptr").get()
            for at in range(len(main.params) + len(main.result_types))
        ]
        name = f"{prefix}{self.number[main.name]}"
        stopped = code.call("i1", name, context, count, *self.advanced(code, main, columns, start))
        code.end(f"ret {stopped}")


class Scalars:
    """The scalar value of each operand, in one function."""

    def __init__(self, unit: Unit, code: Code) -> None:
        self.lanes = Lanes(code, unit.target, 1)
        self.values: dict[Var, Reg] = {}
        self._varying = unit.varying
        self._shared = {slot: Context.SHARED + at for at, slot in enumerate(unit.program.shared)}

    def read(self, operand: Operand) -> Reg:
        code, dtype = self.lanes.code, operand.type.dtype
        match operand:
            case Const():
                return self.lanes.constant(operand.value, dtype)
            case Undefined():
                return self.lanes.constant(0, dtype)
            case Shared():
                kind = "ptr" if operand.type.shape else stored_type(dtype)
                address = field(code, code.params[0], self._shared[operand]).address
                value = code.load(kind, address, ", !invariant.load !{}")
                return value if operand.type.shape else self.lanes.from_stored(value, dtype)
        return self.values[operand]

    def apply(self, x: Apply) -> None:
        self.values[x.result] = SCALAR_OPERATIONS[x.op](self.lanes, x, YES, *map(self.read, x.args))

    def apply_uniform(self, steps: Iterable[Masked]) -> None:
        """Compute, whatever their masks, those of `steps` that are the same for all rows."""
        for x in (step.instruction for step in steps):
            if isinstance(x, Apply) and x.result not in self._varying:
                self.apply(x)


def ticks(function: Function) -> int:
    """What one call charges. It also bounds the call's frame, through `BYTES_PER_TICK`."""
    return 2 + len(defined_in(function.blocks)) // 4 + buffer_bytes(function) // BYTES_PER_TICK


def scalar_module(unit: Unit) -> Module:
    module = Module()
    for function in unit.program.functions.values():
        if isinstance(function.foreign, RowKernel):
            continue
        if function.foreign:
            call_back(unit.define_rows(module, "scalar", function), unit.number[function.name])
            continue
        _Function(unit, module, function)
        if function is unit.program.main or (unit.queued and unit.cycles[function.name]):
            _define_rows(unit, module, function)
    for name in unit.kept_apart:
        module.functions[f"member{unit.number[name]}"].attributes += " noinline"
    unit.define_tile(module, "scalar")
    return module


def _kept_apart(program: Program) -> set[str]:
    """Functions for LLVM not to inline, since its time grows faster than a function's size."""
    sizes: dict[str, int] = {}
    apart = set()
    for name, function in reversed(program.functions.items()):
        size = sum(len(block.body) + 2 for block in function.blocks)
        for callee in (x.callee for x in calls(function) if x.callee in sizes):
            if size + sizes[callee] > _MOST_INLINED:
                apart.add(callee)
            else:
                size += sizes[callee]
        sizes[name] = size
    return apart - program.foreign.keys()


def _returned(lanes: Lanes, function: Function) -> str:
    return "{" + ", ".join(["i1", *(lanes.type(x.dtype) for x in function.result_types)]) + "}"


def _call(unit: Unit, lanes: Lanes, callee: Function, args: Iterable[Reg], stop: str) -> list[Reg]:
    code = lanes.code
    if callee.foreign:
        types = [*(x.type for x in callee.params), *callee.result_types]
        cells = [(code.slot("i64").address, word(0), x.dtype) for x in types]
        for arg, cell in zip(args, cells, strict=False):
            lanes.store(arg, *cell)
        name, addresses = f"scalar{unit.number[callee.name]}", [cell[0] for cell in cells]
        code.jump_if(code.call("i1", name, code.params[0], word(1), *addresses), stop)
        return [lanes.load(*cell) for cell in cells[len(callee.params) :]]
    outcome = code.call(
        _returned(lanes, callee), f"member{unit.number[callee.name]}", code.params[0], *args
    )
    code.jump_if(code.emit("i1", f"extractvalue {outcome}, 0"), stop, rare=True)
    return [
        code.emit(lanes.type(x.dtype), f"extractvalue {outcome}, {at + 1}")
        for at, x in enumerate(callee.result_types)
    ]


def _define_rows(unit: Unit, module: Module, function: Function) -> None:
    code = unit.define_rows(module, "scalar", function)
    lanes, stop = Lanes(code, unit.target, 1), code.label()
    context, count, *columns = code.params
    with code.count(count) as row:
        if function is unit.program.main:
            spend(code, context, ticks(function), stop)
        args = [
            lanes.load(column, row, x.type.dtype) if x in unit.varying else column
            for x, column in zip(function.params, columns, strict=False)
        ]
        results = _call(unit, lanes, function, args, stop)
        for value, column, x in zip(
            results, columns[len(args) :], function.result_types, strict=True
        ):
            lanes.store(value, column, row, x.dtype)
    code.end(f"ret {NO}")
    code.begin(stop)
    field(code, context, Context.ROW).set(row)
    code.end(f"ret {YES}")


class _Function:
    """Emits a function of (context, arguments) that returns (stopped, results)."""

    def __init__(self, unit: Unit, module: Module, function: Function) -> None:
        self._unit, self._function = unit, function
        lanes = Lanes(Code(module, "", "", (), ""), unit.target, 1)
        params = ["ptr", *map(lanes.holder, function.params)]
        self._code = code = module.define(
            f"member{unit.number[function.name]}", _returned(lanes, function), params, "internal"
        )
        self._scalars = scalars = Scalars(unit, code)
        self._stop = code.label()
        self._labels = {block.label: code.label() for block in function.blocks}
        self._params = {
            block.label: [code.slot(lanes.holder(x)) for x in block.params]
            for block in function.blocks
        }
        for slot, arg in zip(self._params[function.blocks[0].label], code.params[1:], strict=True):
            slot.set(arg)
        is_loop = unit.cycles[function.name] and function.name not in unit.recursive
        self._tally = Tally(code, code.params[0], self._stop) if is_loop else None
        for block in function.blocks:
            code.begin(self._labels[block.label])
            scalars.values |= {
                x: slot.get()
                for x, slot in zip(block.params, self._params[block.label], strict=True)
            }
            if block is function.blocks[0] and self._tally:
                self._tally.add(ticks(function))
            elif block is function.blocks[0] and unit.cycles[function.name]:
                spend(code, code.params[0], ticks(function), self._stop)
            self._block(block)
        code.begin(self._stop)
        code.give([YES])

    def _block(self, block: Block) -> None:
        code, scalars, function = self._code, self._scalars, self._function
        body, end = block.body, block.terminator
        if (call := tail_call(block)) and call.callee == function.name:
            body, end = body[:-1], Jump(function.blocks[0].label, call.args)
        for instruction in body:
            match instruction:
                case Apply():
                    scalars.apply(instruction)
                case Check(failed, failure):
                    with code.when(scalars.read(failed), rare=True):
                        self._fail(failure)
                case Call(results, callee, args):
                    given = [scalars.read(x) for x in args]
                    found = _call(
                        self._unit,
                        scalars.lanes,
                        self._unit.program.functions[callee],
                        given,
                        self._stop,
                    )
                    scalars.values.update(zip(results, found, strict=True))
        match end:
            case Branch(condition, then, otherwise):
                with code.when(scalars.read(condition)):
                    self._jump(then)
                self._jump(otherwise)
            case Jump():
                self._jump(end)
            case Return(values):
                if self._tally:
                    self._tally.settle()
                code.give([NO, *map(scalars.read, values)])
            case Fail(failure):
                self._fail(failure)

    def _jump(self, jump: Jump) -> None:
        for slot, arg in zip(self._params[jump.target], jump.args, strict=True):
            slot.set(self._scalars.read(arg))
        self._code.jump(self._labels[jump.target])

    def _fail(self, failure: Failure) -> None:
        codes, code = self._unit.codes, self._code
        field(code, code.params[0], Context.CODE).set(
            word(codes.setdefault(failure, len(codes) + 1))
        )
        code.jump(self._stop)
