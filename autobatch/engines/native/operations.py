"""The LLVM code for each core primop, at any number of lanes."""

import typing
from collections.abc import Callable, Hashable, Sequence

from autobatch.engines.native import division
from autobatch.engines.native.assembly import Reg
from autobatch.engines.native.conversion import cast, converts_natively
from autobatch.engines.native.lanes import Lanes, mangled, stored_type
from autobatch.engines.native.math_library import call_library
from autobatch.engines.native.memory import MEMORY_OPERATIONS, clamped
from autobatch.instructions import INT, NOWHERE, Apply, Const, Emitter, Operand, PrimOp, Var
from autobatch.instructions.traversal import size_of
from autobatch.primops import DEFINITIONS, LIBRARY, core, defined

# Takes the lanes, the instruction, the mask of lanes whose result matters, and the operands.
Operation = Callable[..., Reg]


def _kind(x: Apply) -> str:
    return x.args[0].type.dtype.kind


def _arithmetic(integers: str, floats: str = "") -> Operation:
    return lambda lanes, x, mask, a, b: lanes.op(floats if _kind(x) == "f" else integers, a, b)


def _comparison(signed: str, unsigned: str, floats: str) -> Operation:
    opcodes = {"f": f"fcmp {floats}", "i": f"icmp {signed}"}
    return lambda lanes, x, mask, a, b: lanes.compare(
        opcodes.get(_kind(x), f"icmp {unsigned}"), a, b
    )


def _intrinsic(name: str) -> Operation:
    return lambda lanes, x, mask, *args: lanes.intrinsic(name, *args)


def _negative(lanes: Lanes, x: Apply, mask: Reg, a: Reg) -> Reg:
    return (
        lanes.code.emit(a.type, f"fneg {a}")
        if _kind(x) == "f"
        else lanes.op("sub", lanes.like(a, 0), a)
    )


def _absolute(lanes: Lanes, x: Apply, mask: Reg, a: Reg) -> Reg:
    return (
        lanes.intrinsic("fabs", a)
        if _kind(x) == "f"
        else lanes.intrinsic("abs", a, Reg("i1", "false"))
    )


def _shift(lanes: Lanes, x: Apply, mask: Reg, a: Reg, count: Reg) -> Reg:
    bits = 8 * x.result.type.dtype.itemsize
    if x.op is core.right_shift and _kind(x) == "i":
        return lanes.op("ashr", a, lanes.intrinsic("umin", count, bits - 1))
    shifted = lanes.op("shl" if x.op is core.left_shift else "lshr", a, count)
    return lanes.select(lanes.compare("icmp ult", count, bits), shifted, 0)


def _take(lanes: Lanes, x: Apply, mask: Reg, array: Reg, index: Reg) -> Reg:
    index = clamped(lanes, index, size_of(x.args[0]))
    return lanes.gather(array, index, x.result.type.dtype, ", !invariant.load !{}")


def _overflows(name: str) -> Operation:
    """A scalar has a flag for this. Vectors use the primop's definition."""

    def operation(lanes: Lanes, x: Apply, mask: Reg, a: Reg, b: Reg) -> Reg:
        intrinsic = f"llvm.{'u' if _kind(x) == 'u' else 's'}{name}.with.overflow.{mangled(a.type)}"
        pair = lanes.code.call(f"{{{a.type}, i1}}", intrinsic, a, b)
        return lanes.code.emit("i1", f"extractvalue {pair}, 1")

    return operation


class _Expansion:
    """An emitter for a primop's definition, which must have no checks."""

    def __init__(self, lanes: Lanes, x: Apply, mask: Reg, args: Sequence[Reg]) -> None:
        self._lanes, self._mask, self._values = lanes, mask, dict(zip(x.args, args, strict=True))
        self.result = self._read(DEFINITIONS[x.op](typing.cast(Emitter, self), *x.args))

    def _read(self, x: Operand) -> Reg:
        return (
            self._lanes.constant(x.value, x.type.dtype) if isinstance(x, Const) else self._values[x]
        )

    def apply(self, op: PrimOp, *args: Operand, attrs: tuple[Hashable, ...] = ()) -> Operand:
        x = Apply(Var(op.infer(args, attrs)), op, args, attrs, NOWHERE)
        self._values[x.result] = OPERATIONS[op](self._lanes, x, self._mask, *map(self._read, args))
        return x.result


def _product_overflows(lanes: Lanes, x: Apply, mask: Reg, a: Reg, b: Reg) -> Reg:
    """Where the definition's conversions are costly, small factors go without it."""
    if converts_natively(lanes) or x.args[0].type != INT or isinstance(x.args[1], Const):
        return _Expansion(lanes, x, mask, (a, b)).result
    code, result = lanes.code, lanes.code.variable(lanes.none)
    bits = lanes.op("or", *(lanes.op("add", n, 2**31) for n in (a, b)))
    large = lanes.compare("icmp ne", lanes.op("lshr", bits, 32), 0)
    with code.when(lanes.any(lanes.op("and", mask, large))):
        result.set(_Expansion(lanes, x, mask, (a, b)).result)
    return result.get()


OPERATIONS: dict[PrimOp, Operation] = {
    core.add: _arithmetic("add", "fadd"),
    core.subtract: _arithmetic("sub", "fsub"),
    core.multiply: _arithmetic("mul", "fmul"),
    core.divide: _arithmetic("", "fdiv"),
    core.bitwise_and: _arithmetic("and"),
    core.bitwise_or: _arithmetic("or"),
    core.bitwise_xor: _arithmetic("xor"),
    core.invert: lambda lanes, x, mask, a: lanes.negate(a),
    core.negative: _negative,
    core.absolute: _absolute,
    core.left_shift: _shift,
    core.right_shift: _shift,
    core.floor_divide: division.floor_division,
    core.remainder: division.floor_division,
    core.divide_integers: division.divide_integers,
    core.fmod: division.fmod,
    **{
        op: _intrinsic(op.name)
        for op in (core.sqrt, core.copysign, core.floor, core.ceil, core.trunc, core.rint)
    },
    core.equal: _comparison("eq", "eq", "oeq"),
    core.not_equal: _comparison("ne", "ne", "une"),
    core.less: _comparison("slt", "ult", "olt"),
    core.less_equal: _comparison("sle", "ule", "ole"),
    core.select: lambda lanes, x, mask, condition, a, b: lanes.select(condition, a, b),
    core.cast: lambda lanes, x, mask, a: cast(lanes, a, x.args[0].type.dtype, x.result.type.dtype),
    core.reinterpret: lambda lanes, x, mask, a: lanes.convert(
        "bitcast", a, stored_type(x.result.type.dtype)
    ),
    core.take: _take,
    core.detach: lambda lanes, x, mask, a: a,
    **dict.fromkeys(LIBRARY.values(), call_library),
    **MEMORY_OPERATIONS,
}
PACKET_OPERATIONS = OPERATIONS | {defined.multiply_overflows: _product_overflows}
SCALAR_OPERATIONS = OPERATIONS | {
    defined.add_overflows: _overflows("add"),
    defined.subtract_overflows: _overflows("sub"),
    defined.multiply_overflows: _overflows("mul"),
}
