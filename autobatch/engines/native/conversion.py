"""Conversions between dtypes."""

from autobatch.engines.native.assembly import Reg
from autobatch.engines.native.lanes import Lanes, stored_type
from autobatch.instructions import FLOAT, INT, DType

# Added to an integer below 2**51, this leaves the integer in the low bits of a float64.
_MAGIC = 1.5 * 2.0**52
_MAGIC_BITS = 0x4338000000000000


def converts_natively(lanes: Lanes) -> bool:
    return lanes.width == 1 or lanes.target.form != "avx2"


def small_to_float(lanes: Lanes, n: Reg) -> Reg:
    """Convert an int64 that is below 2**51 in size."""
    if converts_natively(lanes):
        return lanes.convert("sitofp", n, "double")
    return lanes.op(
        "fsub", lanes.convert("bitcast", lanes.op("add", n, _MAGIC_BITS), "double"), _MAGIC
    )


def small_to_integer(lanes: Lanes, x: Reg) -> Reg:
    """Convert a float64 that is below 2**51 in size, rounding it either way."""
    if converts_natively(lanes):
        return to_integer(lanes, x)
    return lanes.op(
        "sub", lanes.convert("bitcast", lanes.op("fadd", x, _MAGIC), "i64"), _MAGIC_BITS
    )


def nearest_integer(lanes: Lanes, x: Reg) -> Reg:
    """Convert a float64 that is below 2**51 in size."""
    return small_to_integer(lanes, lanes.intrinsic("rint", x) if converts_natively(lanes) else x)


def to_float(lanes: Lanes, n: Reg, signed: bool = True) -> Reg:
    if converts_natively(lanes):
        return lanes.convert("sitofp" if signed else "uitofp", n, "double")
    # Each half goes into the low bits of a float exactly, and only their sum is rounded.
    low = lanes.op("or", lanes.op("and", n, 0xFFFFFFFF), 0x4330000000000000)
    high = lanes.op("xor", lanes.op("lshr", n, 32), 0x4530000000000000 | signed << 31)
    offset = 2.0**84 + signed * 2.0**63 + 2.0**52
    high = lanes.op("fsub", lanes.convert("bitcast", high, "double"), offset)
    return lanes.op("fadd", high, lanes.convert("bitcast", low, "double"))


def to_integer(lanes: Lanes, x: Reg, opcode: str = "fptosi", element: str = "i64") -> Reg:
    whole = lanes.convert(opcode, x, element)
    return lanes.code.emit(whole.type, f"freeze {whole}")


def _truncated(lanes: Lanes, x: Reg) -> Reg:
    """Only a packet with a large value is converted a lane at a time."""
    result = lanes.code.variable(small_to_integer(lanes, lanes.intrinsic("trunc", x)))
    with lanes.code.when(lanes.any(lanes.compare("fcmp uge", lanes.intrinsic("fabs", x), 2.0**51))):
        result.set(to_integer(lanes, x))
    return result.get()


def cast(lanes: Lanes, x: Reg, source: DType, target: DType) -> Reg:
    element, wider = stored_type(target), target.itemsize > source.itemsize
    sign = "u" if "u" in (source.kind, target.kind) else "s"
    if target.kind == "b":
        return lanes.compare("fcmp une" if source.kind == "f" else "icmp ne", x, 0)
    if source.kind == "b":
        return lanes.select(x, lanes.constant(1, target), 0)
    if source.kind == "f":
        if target.kind == "f":
            return lanes.convert("fpext" if wider else "fptrunc", x, element)
        if (source, target) == (FLOAT.dtype, INT.dtype) and not converts_natively(lanes):
            return _truncated(lanes, x)
        return to_integer(lanes, x, f"fpto{sign}i", element)
    if target.kind == "f":
        if source.itemsize == target.itemsize == 8:
            return to_float(lanes, x, sign == "s")
        return lanes.convert(f"{sign}itofp", x, element)
    return lanes.convert(
        ("zext" if source.kind == "u" else "sext") if wider else "trunc", x, element
    )
