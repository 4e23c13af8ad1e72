"""Pack the lanes of a mask together in memory, and spread them out again."""

from autobatch.engines.native.assembly import Reg, word
from autobatch.engines.native.lanes import Lanes, mangled, stored_type
from autobatch.instructions import DType


class Packing:
    """Moves values between the lanes in `mask` and the rows from `first` on.

    A whole packet of rows is read or overwritten, so columns need that much slack.
    """

    def __init__(self, lanes: Lanes, mask: Reg, first: Reg) -> None:
        self._lanes, self._mask, self._first = lanes, mask, first
        self._code = code = lanes.code
        self.end = code.op("add", first, lanes.count(mask))

    def compress(self, value: Reg, column: Reg, dtype: DType) -> None:
        lanes, code = self._lanes, self._code
        stored = lanes.to_stored(value, dtype)
        if lanes.target.form == "portable":
            # A lane that is not kept is overwritten by the next.
            for at, row in enumerate(self._rows()):
                code.store(
                    lanes.lane(stored, word(at)), code.offset(column, stored_type(dtype), row)
                )
        else:
            address = code.offset(column, stored_type(dtype), self._first)
            code.store(self._permute("compress", stored, dtype), address, ", align 1")

    def expand(self, column: Reg, dtype: DType) -> Reg:
        lanes, code, element = self._lanes, self._code, stored_type(dtype)
        stored = Reg(lanes.of(element), "poison")
        if lanes.target.form == "portable":
            for at, row in enumerate(self._rows()):
                one = code.load(element, code.offset(column, element, row))
                stored = code.emit(stored.type, f"insertelement {stored}, {one}, i64 {at}")
        else:
            stored = code.load(stored.type, code.offset(column, element, self._first), ", align 1")
            stored = self._permute("expand", stored, dtype)
        return lanes.from_stored(stored, dtype)

    def _rows(self) -> list[Reg]:
        rows = [self._first]
        for at in range(self._lanes.width - 1):
            rows.append(self._code.op("sub", rows[-1], self._lanes.lane(self._mask, word(at))))
        return rows

    def _permute(self, direction: str, stored: Reg, dtype: DType) -> Reg:
        lanes, code, bits = self._lanes, self._code, f"i{8 * dtype.itemsize}"
        whole = lanes.convert("bitcast", stored, bits)
        if lanes.target.form == "avx512":
            whole = lanes.convert("zext", whole, "i64" if bits == "i64" else "i32")
            name = f"llvm.x86.avx512.mask.{direction}.{mangled(whole.type)}"
            # Zeroing the other lanes would make Zen wait for the register's last value.
            moved = code.call(whole.type, name, whole, whole, self._mask)
        else:
            halves = code.convert("bitcast", lanes.convert("zext", whole, "i64"), "<8 x i32>")
            code.module.declarations[direction] = _TABLES[direction]
            entry = code.offset(
                Reg("ptr", f"@{direction}"), halves.type, lanes.as_integer(self._mask)
            )
            order = code.load(halves.type, entry, ", !invariant.load !{}")
            moved = lanes.convert(
                "bitcast", code.call(halves.type, "llvm.x86.avx2.permd", halves, order), "i64"
            )
        return lanes.convert("bitcast", lanes.convert("trunc", moved, bits), stored_type(dtype))


def _table(direction: str) -> str:
    """For each mask of four lanes, the 32-bit half that each half of the result comes from."""
    entries = []
    for mask in range(16):
        kept = [lane for lane in range(4) if mask >> lane & 1]
        if direction == "compress":
            sources = (kept + kept[:1] * 4 + [0] * 4)[:4]
        else:
            sources = [kept.index(lane) if lane in kept else 0 for lane in range(4)]
        halves = ", ".join(f"i32 {2 * lane + half}" for lane in sources for half in (0, 1))
        entries.append(f"<8 x i32> <{halves}>")
    return f"@{direction} = private constant [16 x <8 x i32>] [{', '.join(entries)}], align 32"


_TABLES = {direction: _table(direction) for direction in ("compress", "expand")}
