"""One record for each operation: `core` and `library` in engines, `defined` in terms of those."""

from autobatch.instructions import PrimOp
from autobatch.primops import bits, core, defined
from autobatch.primops.formulas import FORMULAS
from autobatch.primops.library import LIBRARY
from autobatch.primops.terms import Term

PRIMOPS = {
    op.name: op
    for op in (
        *vars(core).values(),
        *vars(defined).values(),
        *defined.CHECKED.values(),
        bits.philox,
    )
    if isinstance(op, PrimOp)
} | LIBRARY

# For every primop that can be written in others: a function of an emitter and its arguments.
DEFINITIONS = {op: op.define for op in PRIMOPS.values() if op.define} | FORMULAS

__all__ = ["DEFINITIONS", "LIBRARY", "PRIMOPS", "Term", "bits", "core", "defined"]
