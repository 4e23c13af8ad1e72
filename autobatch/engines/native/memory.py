"""The LLVM code for the primops on memory.

A packet's buffer has the lanes of one element side by side, so an index that is the same in all
lanes reads or writes one vector.
"""

from collections.abc import Callable
from typing import cast

from autobatch.engines.native.assembly import NO, Reg, word
from autobatch.engines.native.lanes import Lanes, element_of, is_packet, stored_type
from autobatch.instructions import Apply, DType, PrimOp
from autobatch.lowering.buffers import ALLOCATE, CLEAR, FETCH, LOAD, RELEASE, SEND, STORE


def _allocate(lanes: Lanes, x: Apply, mask: Reg) -> Reg:
    # One more element takes the writes of idle lanes.
    count = (x.result.type.sizes[0] + 1) * lanes.width
    alignment = ", align 64" * (lanes.width > 1)
    return lanes.code.slot(f"[{count} x {stored_type(x.result.type.dtype)}]{alignment}").address


def clamped(lanes: Lanes, index: Reg, size: int) -> Reg:
    """A lane may hold junk, or a member that has failed but not yet stopped."""
    if is_packet(index):
        greatest = 2 ** (int(element_of(index)[1:]) - 1) - 1
        return lanes.intrinsic("umin", index, min(max(size - 1, 0), greatest))
    index = lanes.code.convert("zext", index, "i64")
    return lanes.code.call("i64", "llvm.umin.i64", index, word(max(size - 1, 0)))


def _places(lanes: Lanes, index: Reg) -> Reg:
    """Where each lane's element is in a buffer."""
    return lanes.op("add", lanes.op("mul", index, lanes.width), lanes.numbered(word(0)))


def _load(lanes: Lanes, x: Apply, mask: Reg, buffer: Reg, index: Reg) -> Reg:
    code, dtype = lanes.code, x.result.type.dtype
    index = clamped(lanes, index, x.args[0].type.sizes[0])
    if not is_packet(index):
        return lanes.load(buffer, code.op("mul", index, lanes.width), dtype)
    return lanes.gather(buffer, _places(lanes, index), dtype)


def _blend(lanes: Lanes, mask: Reg, value: Reg, buffer: Reg, index: Reg, dtype: DType) -> None:
    """A masked store would stall the next load of the same element, and is slow on Zen."""
    code, stored = lanes.code, lanes.to_stored(value, dtype)
    place = code.offset(buffer, stored.type, index)
    if lanes.width > 1:
        # Volatile, or LLVM would make a masked store of it after all.
        old = code.emit(stored.type, f"load volatile {stored.type}, {place}")
        stored = lanes.select(mask, stored, old)
    code.store(stored, place)


def _clear(lanes: Lanes, x: Apply, mask: Reg, buffer: Reg) -> Reg:
    code, dtype, size = lanes.code, x.args[0].type.dtype, x.args[0].type.sizes[0]
    if lanes.width == 1:
        count = word(size * dtype.itemsize)
        code.call("void", "llvm.memset.p0.i64", buffer, Reg("i8", "0"), count, NO)
        return lanes.none
    with code.count(word(size)) as index:
        _blend(lanes, mask, lanes.constant(0, dtype), buffer, index, dtype)
    return lanes.none


def _store(lanes: Lanes, x: Apply, mask: Reg, buffer: Reg, index: Reg, value: Reg) -> Reg:
    code, dtype, size = lanes.code, x.args[2].type.dtype, x.args[0].type.sizes[0]
    index = clamped(lanes, index, size)
    if not is_packet(index):
        _blend(lanes, mask, value, buffer, index, dtype)
        return lanes.none
    places, stored = _places(lanes, lanes.select(mask, index, size)), lanes.to_stored(value, dtype)
    for at in map(word, range(lanes.width)):
        code.store(
            lanes.lane(stored, at), code.offset(buffer, stored_type(dtype), lanes.lane(places, at))
        )
    return lanes.none


def _addresses(lanes: Lanes, x: Apply, row: Reg, index: Reg) -> tuple[Reg, DType]:
    dtype, size = cast(tuple[DType, int], x.attrs)
    index = clamped(lanes, index, size)
    index = lanes.convert("zext", index, "i64") if is_packet(index) else lanes.splat(index)
    return lanes.op("add", row, lanes.op("mul", index, dtype.itemsize)), dtype


def _fetch(lanes: Lanes, x: Apply, mask: Reg, row: Reg, index: Reg) -> Reg:
    """Every lane holds some member's address, even an idle one."""
    addresses, dtype = _addresses(lanes, x, row, index)
    return lanes.gather(None, addresses, dtype)


def _send(lanes: Lanes, x: Apply, mask: Reg, row: Reg, index: Reg, value: Reg) -> Reg:
    code, (addresses, dtype) = lanes.code, _addresses(lanes, x, row, index)

    def send(address: Reg, element: Reg) -> Reg:
        code.store(element, code.convert("inttoptr", address, "ptr"))
        return address

    lanes.each(mask, (addresses, lanes.to_stored(value, dtype)), addresses, send)
    return lanes.none


MEMORY_OPERATIONS: dict[PrimOp, Callable[..., Reg]] = {
    ALLOCATE: _allocate,
    RELEASE: lambda lanes, x, mask: lanes.none,
    LOAD: _load,
    STORE: _store,
    CLEAR: _clear,
    FETCH: _fetch,
    SEND: _send,
}
