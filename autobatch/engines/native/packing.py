"""Pack the lanes of a mask together in memory, and spread them out again."""

import functools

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
        if dtype.itemsize > lanes.whole.itemsize:
            for half, part in zip(self._halves(), lanes.split(value), strict=True):
                half.compress(part, column, dtype)
        elif lanes.target.form == "portable":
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
        if dtype.itemsize > lanes.whole.itemsize:
            return lanes.join([half.expand(column, dtype) for half in self._halves()])
        stored = Reg(lanes.of(element), "poison")
        if lanes.target.form == "portable":
            for at, row in enumerate(self._rows()):
                one = code.load(element, code.offset(column, element, row))
                stored = code.emit(stored.type, f"insertelement {stored}, {one}, i64 {at}")
        else:
            stored = code.load(stored.type, code.offset(column, element, self._first), ", align 1")
            stored = self._permute("expand", stored, dtype)
        return lanes.from_stored(stored, dtype)

    def _halves(self) -> tuple["Packing", "Packing"]:
        """For values that take two registers."""
        lanes, wide = self._lanes, self._lanes.wide
        low, high = map(wide.mask, lanes.split(lanes.bits(self._mask)))
        return (first := Packing(wide, low, self._first)), Packing(wide, high, first.end)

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
            lane, table = stored_type(lanes.whole), f"{direction}{lanes.width}"
            words = code.convert("bitcast", lanes.convert("zext", whole, lane), "<8 x i32>")
            code.module.declarations[table] = _table(table, direction, lanes.width)
            entry = code.offset(Reg("ptr", f"@{table}"), "<8 x i8>", lanes.as_integer(self._mask))
            order = code.convert(
                "zext", code.load("<8 x i8>", entry, ", !invariant.load !{}"), words.type
            )
            moved = lanes.convert(
                "bitcast", code.call(words.type, "llvm.x86.avx2.permd", words, order), lane
            )
        return lanes.convert("bitcast", lanes.convert("trunc", moved, bits), stored_type(dtype))


@functools.cache
def _table(name: str, direction: str, width: int) -> str:
    """For each mask, the 32-bit word that each of the result's eight comes from."""
    entries, words = [], 8 // width
    for mask in range(1 << width):
        kept = [lane for lane in range(width) if mask >> lane & 1]
        if direction == "compress":
            sources = (kept + kept[:1] * width + [0] * width)[:width]
        else:
            sources = [kept.index(lane) if lane in kept else 0 for lane in range(width)]
        entries += [f"\\{words * lane + at:02x}" for lane in sources for at in range(words)]
    return f'@{name} = private constant [{len(entries)} x i8] c"{"".join(entries)}", align 64'
