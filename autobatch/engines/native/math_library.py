"""Calls to the C library's math functions, in their vector versions where glibc has them."""

import ctypes
import functools

from autobatch.engines.native.assembly import Reg, word
from autobatch.engines.native.lanes import Lanes
from autobatch.engines.native.target import Target
from autobatch.instructions import Apply

_PREFIXES = {"avx512": "_ZGVeN8", "avx2": "_ZGVdN4"}


@functools.cache
def _vector_symbol(target: Target, name: str, arity: int) -> str | None:
    if target.form not in _PREFIXES:
        return None
    try:
        library = ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        return None
    symbol = f"{_PREFIXES[target.form]}{'v' * arity}_{name}"
    return symbol if hasattr(library, symbol) else None


def call_library(lanes: Lanes, x: Apply, mask: Reg, *args: Reg) -> Reg:
    code, name = lanes.code, x.op.name
    symbol = None if x.attrs else _vector_symbol(lanes.target, name, len(args))
    if symbol is None:
        # Plain lgamma writes to a global, which the cores would fight over.
        extra = [code.slot("i32").address] if name == "lgamma" else []
        name = "lgamma_r" if extra else name
        return lanes.each(mask, args, args[0], lambda *xs: _call(lanes, name, *xs, *extra))
    if lanes.width > 1:
        # Junk in an idle lane could send the whole packet down the library's slow path.
        parts = (lanes.split(lanes.select(mask, arg, 1.0)) for arg in args)
        return lanes.join([_call(lanes, symbol, *xs) for xs in zip(*parts, strict=True)])
    # One lane uses the vector function too, or a result would depend on the member's company.
    packet = lanes.wide
    return packet.lane(_call(lanes, symbol, *map(packet.splat, args)), word(0))


def _call(lanes: Lanes, name: str, *args: Reg) -> Reg:
    result = lanes.code.call(args[0].type, name, *args)
    # Without `nobuiltin`, LLVM would rewrite some calls in one form and not in the other.
    lanes.code.module.declarations[name] += " nobuiltin nounwind willreturn"
    return result
