"""One record for each operation: `core` and `library` in engines, `defined` in terms of those."""

from autobatch.instructions import PrimOp
from autobatch.primops import core, defined
from autobatch.primops.library import LIBRARY
from autobatch.primops.terms import Term

PRIMOPS = {
    op.name: op
    for op in (*vars(core).values(), *vars(defined).values(), *defined.CHECKED.values())
    if isinstance(op, PrimOp)
} | LIBRARY

__all__ = ["LIBRARY", "PRIMOPS", "Term", "core", "defined"]
