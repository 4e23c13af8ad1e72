"""Memory for arrays: a pool of equal slots for each size, with a conservative collector.

Arrays never change and hold no addresses, and a thread's whole stack is ours. So a slot is in use
just if its address is somewhere on that stack, and nothing has to count references.
"""

from collections.abc import Iterable
from typing import NamedTuple

from autobatch.engines.native.assembly import NO, YES, Code, Module, Reg, word
from autobatch.engines.native.layout import HEAP_HEADER_BYTES, OUT_OF_MEMORY, Context, field

HEAP_BYTES = 384 << 20


def slot_bytes(size: int) -> int:
    return max(64, size + -size % 64)


class _Pool(NamedTuple):
    """Offsets in the heap. The header has the counts of free slots and of slots so far."""

    header: int
    marks: int
    free: int
    slots: int
    most: int


class Heap:
    def __init__(self, sizes: Iterable[int]) -> None:
        classes = sorted({slot_bytes(size) for size in sizes})
        share = (HEAP_BYTES - HEAP_HEADER_BYTES) // max(len(classes), 1) & -64
        self._pools = {}
        for at, size in enumerate(classes):
            start, most = HEAP_HEADER_BYTES + at * share, share // (size + 9) & -64
            self._pools[size] = _Pool(16 * at, start, start + most, start + 9 * most, most)

    def _at(self, code: Code, offset: int) -> Reg:
        return code.offset(field(code, code.params[0], Context.HEAP, "ptr").get(), "i8", offset)

    def reserve(self, code: Code, size: int, count: Reg, stop: str) -> None:
        """See that `count` slots are free. Only here can a collection happen."""
        pool = self._pools[slot_bytes(size)]
        with code.when(
            code.test("slt", field(code, self._at(code, pool.header), 0).get(), count), rare=True
        ):
            places = (self._at(code, offset) for offset in pool[:4])
            full = code.call(
                "i1",
                "collect",
                code.params[0],
                *places,
                word(pool.most),
                word(slot_bytes(size)),
                count,
            )
            code.jump_if(full, stop)

    def allocate(self, code: Code, size: int) -> Reg:
        pool = self._pools[slot_bytes(size)]
        free = field(code, self._at(code, pool.header), 0)
        free.set(left := code.op("sub", free.get(), 1))
        return code.load("ptr", code.offset(self._at(code, pool.free), "ptr", left))


def define_collector(module: Module) -> None:
    code = module.define("collect", "i1", ["ptr"] * 5 + ["i64"] * 3, "internal")
    code.attributes += " noinline"
    context, header, marks, free, slots, most, size, needed = code.params
    # This puts the callers' registers on the stack too.
    code.call("void", "llvm.eh.unwind.init")
    used, zero = field(code, header, 1).get(), Reg("i8", "0")
    code.call("void", "llvm.memset.p0.i64", marks, zero, used, NO)
    bottom = code.call("ptr", "llvm.stacksave.p0")
    top, first = (
        field(code, context, Context.STACK_TOP).get(),
        code.convert("ptrtoint", slots, "i64"),
    )
    words = code.op("lshr", code.op("sub", top, code.convert("ptrtoint", bottom, "i64")), 3)
    live, span = code.variable(word(0)), code.op("mul", used, size)
    with code.count(words) as at:
        inside = code.op(
            "sub", code.emit("i64", f"load volatile i64, {code.offset(bottom, 'i64', at)}"), first
        )
        with code.when(code.test("ult", inside, span)):
            mark = code.offset(marks, "i8", code.op("udiv", inside, size))
            fresh = code.convert("zext", code.test("eq", code.load("i8", mark), 0), "i64")
            live.set(code.op("add", live.get(), fresh))
            code.store(Reg("i8", "1"), mark)
    least = code.op("add", live.get(), needed)
    allowed = code.op("udiv", field(code, context, Context.HEAP_ALLOWANCE).get(), size)
    most = code.call("i64", "llvm.smin.i64", most, allowed)
    with code.when(code.test("sgt", least, most)):
        field(code, context, Context.CODE).set(word(OUT_OF_MEMORY))
        code.end(f"ret {YES}")
    # Enough spare slots that filling them takes far longer than reading the stack did.
    spare = code.op("add", least, code.op("udiv", code.op("shl", words, 6), size))
    count = code.call(
        "i64",
        "llvm.smin.i64",
        most,
        code.call("i64", "llvm.smax.i64", used, code.op("add", least, spare)),
    )
    code.call(
        "void",
        "llvm.memset.p0.i64",
        code.offset(marks, "i8", used),
        zero,
        code.op("sub", count, used),
        NO,
    )
    found = code.variable(word(0))
    with code.count(count) as at:
        slot = code.op("sub", code.op("sub", count, 1), at)
        code.store(
            code.offset(slots, "i8", code.op("mul", slot, size)),
            code.offset(free, "ptr", found.get()),
        )
        unmarked = code.test("eq", code.load("i8", code.offset(marks, "i8", slot)), 0)
        found.set(code.op("add", found.get(), code.convert("zext", unmarked, "i64")))
    field(code, header, 0).set(found.get())
    field(code, header, 1).set(count)
    code.end(f"ret {NO}")
