"""The order of the passes."""

from collections.abc import Callable, Container, Iterable
from functools import partial

from autobatch.instructions import PrimOp, Program
from autobatch.lowering.depth import count_depth
from autobatch.lowering.exactness import mark_exact_calls
from autobatch.lowering.inlining import inline
from autobatch.lowering.outlining import outline_costly_branches, outline_loops
from autobatch.lowering.peeling import peel_base_cases
from autobatch.lowering.ranges import apply_ranges
from autobatch.lowering.selects import select_cheap_branches
from autobatch.lowering.simplification import simplify
from autobatch.lowering.tail_calls import loop_tail_calls
from autobatch.primops import PRIMOPS

Pass = Callable[[Program], Program]
FIRST_PASSES: list[Pass] = [inline, simplify, loop_tail_calls, inline, simplify, mark_exact_calls]


def common_passes(provided: Container[PrimOp], speculate: bool = True) -> list[Pass]:
    """For every engine. The primops that it has not `provided` give way to their definitions.

    To `speculate` is to compute both sides of a cheap branch, which would spoil gradients.
    """
    expanded = {op for op in PRIMOPS.values() if op not in provided}
    return [
        *FIRST_PASSES,
        apply_ranges,
        # No value may be dropped in between: the ranges count on the checks in its definition.
        partial(simplify, expanded=expanded),
        *([select_cheap_branches, simplify] if speculate else []),
    ]


# For the native engine, after those: functions without loops, ready for `predicate`.
PACKING_PASSES: list[Pass] = [
    count_depth,
    outline_loops,
    partial(inline, within_cycles=True),
    simplify,
    peel_base_cases,
    simplify,
    outline_costly_branches,
    simplify,
]


def run_passes(program: Program, passes: Iterable[Pass]) -> Program:
    simplified = None
    for lowering_pass in passes:
        if lowering_pass is not simplify:
            program = lowering_pass(program)
        elif program != simplified:
            simplified = program = simplify(program)
    return program
