"""Exact integer division and float remainders, on processors that divide only floats in vectors."""

from functools import partial

from autobatch.engines.native.assembly import NO, YES, Code, Reg, word
from autobatch.engines.native.conversion import (
    cast,
    nearest_integer,
    small_to_float,
    small_to_integer,
    to_float,
    to_integer,
)
from autobatch.engines.native.lanes import Lanes, element_of
from autobatch.instructions import INT, Apply, Const
from autobatch.primops import core

# A quotient below this size is within a tenth of its estimate in floats.
_CLOSE = 2**48


def floor_division(lanes: Lanes, x: Apply, mask: Reg, a: Reg, b: Reg) -> Reg:
    """The quotient or the remainder, whichever `x` asks for."""
    dtype, part = x.result.type.dtype, int(x.op is core.remainder)
    signed, code = dtype.kind == "i", lanes.code
    if lanes.width == 1:
        return _scalar(code, signed, part, a, b)
    divisor = x.args[1].value if isinstance(x.args[1], Const) and x.args[1].value > 0 else None
    if signed and dtype.itemsize == 4:
        quotient = _narrow_quotient(lanes, mask, a, b, divisor is not None)
        return lanes.op("sub", a, lanes.op("mul", quotient, b)) if part else quotient
    a, b = (cast(lanes, value, dtype, INT.dtype) for value in (a, b))
    if x.attrs or dtype.itemsize < 8:
        return cast(lanes, _of_small(lanes, a, b, divisor, part), INT.dtype, dtype)
    if signed and divisor and 2**63 // divisor < _CLOSE:
        rough = lanes.op("fmul", to_float(lanes, a), 1 / divisor)
        return _corrected(lanes, a, b, rough, is_positive=True)[part]
    result = _of_any(lanes, mask, a, b, divisor, part)
    if signed and divisor:
        return result
    if signed:
        unusual = _beyond(lanes, b, core.SMALL_INTEGERS)
    else:
        large = lanes.compare("icmp uge", b, core.SMALL_INTEGERS)
        unusual = lanes.op("or", large, lanes.compare("icmp slt", a, 0))
    unusual = lanes.op("and", mask, unusual)
    return lanes.patched(result, unusual, (a, b), partial(_scalar, code, signed, part))


def _of_small(lanes: Lanes, a: Reg, b: Reg, divisor: int | None, part: int) -> Reg:
    """For operands that are not much beyond `SMALL_INTEGERS`, which floats divide exactly."""
    dividend = small_to_float(lanes, a)
    unit = lanes.like(dividend, divisor or small_to_float(lanes, b))
    if divisor and divisor < core.SMALL_INTEGERS // 2:
        # Half-way between integers, the product's two roundings cannot cross one.
        quotient = lanes.op("fmul", lanes.op("fadd", dividend, 0.5), 1 / divisor)
    else:
        quotient = lanes.op("fdiv", dividend, unit)
    quotient = lanes.intrinsic("floor", quotient)
    rest = lanes.op("fsub", dividend, lanes.op("fmul", quotient, unit))
    return small_to_integer(lanes, rest if part else quotient)


def _of_any(lanes: Lanes, mask: Reg, a: Reg, b: Reg, divisor: int | None, part: int) -> Reg:
    """For a divisor within `SMALL_INTEGERS`."""
    code, done = lanes.code, lanes.code.label()
    rest, whole, result = code.variable(a), code.variable(lanes.like(a, 0)), code.slot(a.type)
    with code.when(lanes.any(lanes.op("and", mask, _beyond(lanes, a, core.SMALL_INTEGERS)))):
        dividend = to_float(lanes, a)
        if divisor:
            rough = lanes.op("fmul", dividend, 1 / divisor)
        else:
            rough = lanes.op("fdiv", dividend, small_to_float(lanes, b))
            far = lanes.compare("fcmp uge", lanes.intrinsic("fabs", rough), _CLOSE)
            with code.when(code.op("xor", lanes.any(lanes.op("and", mask, far)), YES)):
                result.set(_corrected(lanes, a, b, rough, is_positive=False)[part])
                code.jump(done)
        # An estimate, a little low so that it fits, leaves a rest of the divisor's size.
        convert = small_to_integer if divisor and divisor >= 2**13 else to_integer
        whole.set(estimate := convert(lanes, lanes.op("fmul", rough, 1 - 2.0**-40)))
        rest.set(lanes.op("sub", a, lanes.op("mul", estimate, b)))
    found = _of_small(lanes, rest.get(), b, divisor, part)
    result.set(found if part else lanes.op("add", whole.get(), found))
    code.begin(done)
    return result.get()


def _corrected(lanes: Lanes, a: Reg, b: Reg, rough: Reg, is_positive: bool) -> tuple[Reg, Reg]:
    """The quotient and the remainder, from a `rough` quotient that is within a tenth."""
    estimate = nearest_integer(lanes, rough)
    rest = lanes.op("sub", a, lanes.op("mul", estimate, b))
    over = lanes.compare("icmp slt", rest if is_positive else lanes.op("xor", rest, b), 0)
    if not is_positive:
        over = lanes.op("and", over, lanes.compare("icmp ne", rest, 0))
    ones = lanes.convert("sext", lanes.bits(over), "i64")
    return lanes.op("add", estimate, ones), lanes.op("add", rest, lanes.op("and", ones, b))


def _narrow_quotient(lanes: Lanes, mask: Reg, a: Reg, b: Reg, by_constant: bool) -> Reg:
    if by_constant:
        # LLVM multiplies by the reciprocal.
        sign = lanes.op("ashr", a, 31)
        return lanes.op("xor", lanes.op("udiv", lanes.op("xor", a, sign), b), sign)

    def as_floats(element: str) -> Reg:
        """Rounding cannot cross an integer, if the float has a digit for each of the dividend's."""
        rough = lanes.op("fdiv", *(lanes.convert("sitofp", n, element) for n in (a, b)))
        return to_integer(lanes, lanes.intrinsic("floor", rough), element="i32")

    code, size = lanes.code, lanes.intrinsic("abs", a, NO)
    result, done = code.slot(a.type), code.label()
    with code.when(lanes.any(lanes.op("and", mask, lanes.compare("icmp uge", size, 2**24)))):
        result.set(as_floats("double"))
        code.jump(done)
    result.set(as_floats("float"))
    code.begin(done)
    return result.get()


def _beyond(lanes: Lanes, n: Reg, size: int) -> Reg:
    """Whether `n` is outside [-size, size), for a power of two."""
    return lanes.compare("icmp ne", lanes.op("and", lanes.op("add", n, size), -2 * size), 0)


def _scalar(code: Code, signed: bool, part: int, a: Reg, b: Reg) -> Reg:
    one, zero = Reg(a.type, "1"), Reg(a.type, "0")
    if not signed:
        return code.op(("udiv", "urem")[part], a, code.select(code.test("eq", b, 0), one, b))
    result = code.slot(a.type)
    other, done = code.label(), code.label()
    code.jump_if(code.test("sle", b, 0), other, rare=True)
    # For a positive divisor, flipping the bits of a negative dividend rounds down.
    sign = code.op("ashr", a, int(a.type[1:]) - 1)
    quotient = code.op("xor", code.op("udiv", code.op("xor", a, sign), b), sign)
    rest = code.op("xor", code.op("urem", code.op("xor", a, sign), b), sign)
    result.set(code.op("add", rest, code.op("and", b, sign)) if part else quotient)
    code.jump(done)
    code.begin(other)
    # Dividing by 0 or by -1 may trap.
    tame = code.test("slt", b, -1)
    b = code.select(tame, b, one)
    quotient, rest = code.op("sdiv", a, b), code.op("srem", a, b)
    crosses = code.test("sgt", rest, 0)
    quotient = code.op("sub", quotient, code.select(crosses, one, zero))
    quotient = code.select(tame, quotient, code.op("sub", zero, a))
    result.set(code.op("add", rest, code.select(crosses, b, zero)) if part else quotient)
    code.begin(done)
    return result.get()


def divide_integers(lanes: Lanes, x: Apply, mask: Reg, a: Reg, b: Reg) -> Reg:
    wide = lanes.op("or", *(_beyond(lanes, n, core.EXACT_INTEGERS) for n in (a, b)))
    usual = lanes.op("fdiv", to_float(lanes, a), to_float(lanes, b))
    return lanes.patched(
        usual, lanes.op("and", mask, wide), (a, b), partial(_rounded_once, lanes.code)
    )


def _rounded_once(caller: Code, first: Reg, second: Reg) -> Reg:
    if "long_division" not in caller.module.functions:
        code = caller.module.define("long_division", "double", ("i64", "i64"), "internal")
        code.attributes += " noinline"
        floats = [code.convert("sitofp", n, "double") for n in code.params]
        rough = code.op("fdiv", *floats)
        with code.when(code.op("or", *(code.test("eq", n, 0) for n in code.params))):
            code.end(f"ret {rough}")
        sizes = [code.call("i64", "llvm.abs.i64", n, Reg("i1", "false")) for n in code.params]
        shifts = [code.call("i64", "llvm.ctlz.i64", n, YES) for n in sizes]
        a, b = (
            code.op("lshr", code.op("shl", n, s), 1) for n, s in zip(sizes, shifts, strict=True)
        )
        rest, bits = code.variable(a), code.variable(word(0))
        with code.count(word(63)):
            fits = code.test("uge", rest.get(), b)
            bits.set(
                code.op("or", code.op("shl", bits.get(), 1), code.convert("zext", fits, "i64"))
            )
            rest.set(code.op("shl", code.op("sub", rest.get(), code.select(fits, b, word(0))), 1))
        # A last bit for whatever is left keeps the conversion from seeing a false tie.
        inexact = code.convert("zext", code.test("ne", rest.get(), 0), "i64")
        digits = code.convert("sitofp", code.op("or", bits.get(), inexact), "double")
        exponent = code.op("add", code.op("sub", shifts[1], shifts[0]), word(1023 - 62))
        size = code.op(
            "fmul", digits, code.convert("bitcast", code.op("shl", exponent, 52), "double")
        )
        code.end(f"ret {code.call('double', 'llvm.copysign.f64', size, rough)}")
    return caller.call("double", "long_division", first, second)


def fmod(lanes: Lanes, x: Apply, mask: Reg, a: Reg, b: Reg) -> Reg:
    double = element_of(a) == "double"
    library = partial(lanes.code.call, element_of(a), "fmod" if double else "fmodf")
    if not lanes.target.fused_multiply_add:
        return lanes.each(mask, (a, b), a, library)
    size, unit = lanes.intrinsic("fabs", a), lanes.intrinsic("fabs", b)
    count = lanes.intrinsic("trunc", lanes.op("fdiv", size, unit))
    # The count is right or one too many, and either way this difference is exact.
    rest = lanes.intrinsic("fma", lanes.op("fmul", count, -1), unit, size)
    rest = lanes.select(lanes.compare("fcmp olt", rest, 0), lanes.op("fadd", rest, unit), rest)
    many = lanes.compare("fcmp uge", count, 2.0 ** (52 if double else 23))
    unusual = lanes.op("and", mask, lanes.op("or", many, lanes.compare("fcmp uno", rest, 0)))
    return lanes.patched(lanes.intrinsic("copysign", rest, a), unusual, (a, b), library)
