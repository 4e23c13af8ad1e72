"""The primops on memory. A buffer is an operand with one axis, and an index is clamped to it."""

from collections.abc import Callable
from typing import Any

from autobatch.instructions import BOOL, DType, Family, Function, PrimOp, Shape
from autobatch.instructions.traversal import applies


def _on_memory(
    name: str,
    dtype: Callable[..., DType],
    shape: Callable[..., Shape] = lambda *_: (),
    cost: int = 2,
) -> PrimOp:
    return PrimOp(name, Family("memory", shape, _never_batched), dtype, cost=cost, in_order=True)


def _never_batched(*args: Any) -> Any:
    raise NotImplementedError("only the native engine has buffers")


def _nothing(*args: Any) -> DType:
    return BOOL.dtype


# Its attributes are a dtype and a size. The buffer lasts until its function returns.
ALLOCATE = _on_memory("allocate", lambda dtype, size: dtype, lambda _, dtype, size: (size,), 0)
# Ends a function that has buffers, so that no call which borrows one is taken for a tail call.
RELEASE = _on_memory("release", _nothing, cost=0)
# These take a buffer and an index, and the second a value.
LOAD = _on_memory("load", lambda buffer, index: buffer)
STORE = _on_memory("store", _nothing)
# Fills a whole buffer with zeros.
CLEAR = _on_memory("clear", _nothing, cost=40)
# The same for the address of a member's row of an argument or a result. The attributes are its
# dtype and size.
FETCH = _on_memory("fetch", lambda address, index, dtype, size: dtype, cost=10)
SEND = _on_memory("send", _nothing, cost=10)


def buffer_bytes(function: Function) -> int:
    """How much one member's call to `function` allocates."""
    types = (x.result.type for x in applies(function.blocks) if x.op is ALLOCATE)
    return sum(x.dtype.itemsize * x.sizes[0] for x in types)
