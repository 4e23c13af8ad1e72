"""Each row's vector times one shared matrix, as one matrix product over the whole queue.

Every element is summed in the same order however the rows are grouped, so a member's result does
not depend on its neighbours.
"""

from autobatch.engines.native.assembly import Reg, word
from autobatch.engines.native.lanes import Lanes, stored_type
from autobatch.instructions import DType

_ROWS = 6


def multiply_add(lanes: Lanes, a: Reg, b: Reg, total: Reg, dtype: DType) -> Reg:
    if dtype.kind != "f":
        return lanes.op("add", lanes.op("mul", a, b), total)
    if lanes.target.fused_multiply_add:
        return lanes.intrinsic("fma", a, b, total)
    return lanes.op("fadd", lanes.op("fmul", a, b), total)


def multiply_rows(
    lanes: Lanes,
    count: Reg,
    vectors: Reg,
    matrix: Reg,
    results: Reg,
    shape: tuple[int, ...],
    dtype: DType,
) -> None:
    """`vectors` and `results` are columns of addresses."""
    code, (depth, width) = lanes.code, shape
    # The totals for a block of rows and a panel of columns fill the registers.
    panel = (4 if lanes.target.registers >= 32 else 2) * lanes.width

    def block(first: Reg, rows: int, start: Reg, columns: int) -> None:
        # Past the end, the last row is computed again.
        numbers = [
            code.call("i64", "llvm.smin.i64", code.op("add", first, at), code.op("sub", count, 1))
            for at in range(rows)
        ]
        sources = [code.load("ptr", code.offset(vectors, "ptr", row)) for row in numbers]
        offsets = range(0, columns, lanes.width)
        masks = [
            None if columns - at >= lanes.width else lanes.below(word(columns - at))
            for at in offsets
        ]
        totals = [[code.variable(lanes.constant(0, dtype)) for _ in offsets] for _ in numbers]
        with code.count(word(depth)) as k:
            line = code.offset(
                matrix, stored_type(dtype), code.op("add", code.op("mul", k, width), start)
            )
            # The next panel is too far from line to line for the processor to foresee.
            ahead = code.offset(line, stored_type(dtype), panel)
            code.call("void", "llvm.prefetch.p0", ahead, *(Reg("i32", x) for x in "021"))
            weights = [
                lanes.load(line, word(at), dtype, mask)
                for at, mask in zip(offsets, masks, strict=True)
            ]
            for source, row in zip(sources, totals, strict=True):
                x = lanes.splat(
                    code.load(stored_type(dtype), code.offset(source, stored_type(dtype), k))
                )
                for weight, total in zip(weights, row, strict=True):
                    total.set(multiply_add(lanes, x, weight, total.get(), dtype))
        for number, row in zip(numbers, totals, strict=True):
            target = code.load("ptr", code.offset(results, "ptr", number))
            for at, mask, total in zip(offsets, masks, row, strict=True):
                lanes.store(total.get(), target, code.op("add", start, at), dtype, mask)

    def all_rows(start: Reg, columns: int) -> None:
        with code.count(count, _ROWS) as first:
            done = code.label()
            for rows in range(2, _ROWS, 2):
                with code.when(code.test("sle", code.op("sub", count, first), rows)):
                    block(first, rows, start, columns)
                    code.jump(done)
            block(first, _ROWS, start, columns)
            code.begin(done)

    if whole := width - width % panel:
        with code.count(word(whole), panel) as start:
            all_rows(start, panel)
    if width % panel:
        all_rows(word(whole), width % panel)
