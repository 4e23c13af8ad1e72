"""Keep each member's arrays in buffers that are written in place, an element at a time."""

from autobatch.lowering.buffers.operations import (
    ALLOCATE,
    CLEAR,
    FETCH,
    LOAD,
    RELEASE,
    SEND,
    STORE,
    buffer_bytes,
)
from autobatch.lowering.buffers.rewriting import use_buffers

__all__ = [
    "ALLOCATE",
    "CLEAR",
    "FETCH",
    "LOAD",
    "RELEASE",
    "SEND",
    "STORE",
    "buffer_bytes",
    "use_buffers",
]
