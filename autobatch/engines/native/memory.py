"""The LLVM code for the primops on memory.

A packet's buffer has the lanes of one element side by side, so an index that is the same in all
lanes reads or writes one vector.
"""

from collections.abc import Callable
from typing import cast

from autobatch.engines.native.assembly import Reg, word
from autobatch.engines.native.lanes import Lanes, stored_type
from autobatch.instructions import Apply, DType, PrimOp
from autobatch.lowering.buffers import ALLOCATE, FETCH, LOAD, RELEASE, SEND, STORE


def _allocate(lanes: Lanes, x: Apply, mask: Reg) -> Reg:
    # One more element takes the writes of idle lanes.
    count = (x.result.type.sizes[0] + 1) * lanes.width
    alignment = ", align 64" * (lanes.width > 1)
    return lanes.code.slot(f"[{count} x {stored_type(x.result.type.dtype)}]{alignment}").address


def _clamped(lanes: Lanes, index: Reg, size: int) -> Reg:
    """A lane may hold junk, or a member that has failed but not yet stopped."""
    like = lanes if index.type != "i64" else Lanes(lanes.code, lanes.target, 1)
    return like.intrinsic("umin", index, max(size - 1, 0))


def _places(lanes: Lanes, index: Reg) -> Reg:
    """Where each lane's element is in a buffer."""
    return lanes.op("add", lanes.op("mul", index, lanes.width), lanes.numbered(word(0)))


def _load(lanes: Lanes, x: Apply, mask: Reg, buffer: Reg, index: Reg) -> Reg:
    code, dtype = lanes.code, x.result.type.dtype
    index = _clamped(lanes, index, x.args[0].type.sizes[0])
    if index.type == "i64":
        return lanes.load(buffer, code.op("mul", index, lanes.width), dtype)
    return lanes.gather(buffer, _places(lanes, index), dtype)


def _store(lanes: Lanes, x: Apply, mask: Reg, buffer: Reg, index: Reg, value: Reg) -> Reg:
    code, dtype, size = lanes.code, x.args[2].type.dtype, x.args[0].type.sizes[0]
    index = _clamped(lanes, index, size)
    if index.type == "i64":
        # A masked store would stall the next load of the same element.
        row = code.op("mul", index, lanes.width)
        lanes.store(lanes.select(mask, value, lanes.load(buffer, row, dtype)), buffer, row, dtype)
        return lanes.none
    places, stored = _places(lanes, lanes.select(mask, index, size)), lanes.to_stored(value, dtype)
    for at in map(word, range(lanes.width)):
        code.store(
            lanes.lane(stored, at), code.offset(buffer, stored_type(dtype), lanes.lane(places, at))
        )
    return lanes.none


def _addresses(lanes: Lanes, x: Apply, row: Reg, index: Reg) -> tuple[Reg, DType]:
    dtype, size = cast(tuple[DType, int], x.attrs)
    index = _clamped(lanes, index, size)
    index = lanes.splat(index) if index.type == "i64" else index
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
    FETCH: _fetch,
    SEND: _send,
}
