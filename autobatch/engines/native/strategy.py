"""Choose where native code keeps a program's arrays, and lower the program to match.

In "lanes" each element is a variable. In "buffers" a member's arrays are memory that it writes in
place. With "handles" they never change, and each is behind an address.
"""

from collections.abc import Iterable
from functools import partial
from typing import Literal

from autobatch.engines.native.operations import OPERATIONS, SCALAR_OPERATIONS
from autobatch.instructions import Apply, Const, Function, Program, Shared
from autobatch.instructions.flow import call_cycles
from autobatch.instructions.traversal import applies, size_of
from autobatch.lowering import PACKING_PASSES, common_passes, run_passes
from autobatch.lowering.buffers import buffer_bytes, use_buffers
from autobatch.lowering.handles import use_handles
from autobatch.lowering.hoisting import Hoisted
from autobatch.lowering.narrowing import narrow_integers
from autobatch.lowering.pipeline import FIRST_PASSES, Pass
from autobatch.lowering.scalarisation import array_sizes, element_count, product_size, scalarise
from autobatch.primops import core
from autobatch.primops.families import ELEMENTWISE

Strategy = Literal["lanes", "buffers", "handles"]
# Arrays are kept in lanes while that takes this many instructions, and their mean size is this.
# Larger ones both compile and run faster with the vectors along each member's own elements.
_LANE_ELEMENTS, _LANE_MEAN_SIZE = 4_000, 40
# In lanes, a computed index costs a select for each element that it might pick.
_MOST_SELECTED = 16
# Larger pieces of an array, and larger products, suit vectors along a member's own elements.
_SMALL_PIECE, _SMALL_PRODUCT = 32, 4096
# Buffers are on the stack, where the frames of a recursion must be small beside the margin.
_MOST_BYTES, _MOST_RECURSIVE_BYTES = 256 << 20, 4 << 20


def lower(
    program: Program, narrow: bool, forced: Strategy | None = None
) -> tuple[Strategy, Hoisted, Program]:
    """The program as the emitters take it, and the work that was taken out to be done once.

    With `narrow` its integers have 32 bits, unless its arrays have handles.
    """
    hoisted, on_scalars = Hoisted(), common_passes(SCALAR_OPERATIONS)
    on_scalars[:0] = [narrow_integers] * narrow
    passes: dict[Strategy, list[Pass]] = {
        "lanes": [scalarise, *on_scalars],
        "buffers": [*FIRST_PASSES, use_buffers, *on_scalars, partial(hoisted.hoist, scalars=False)],
        "handles": [*common_passes(OPERATIONS), partial(use_handles, hoisted=hoisted)],
    }
    lowered = hoisted.hoist(program, scalars=False, tables=False)
    strategy = forced or array_strategy(lowered)
    lowered = run_passes(lowered, passes[strategy])
    most = _MOST_RECURSIVE_BYTES if any(call_cycles(lowered).values()) else _MOST_BYTES
    if sum(map(buffer_bytes, lowered.functions.values())) > most:
        return lower(program, narrow, "handles")
    return strategy, hoisted, run_passes(lowered, PACKING_PASSES)


def array_strategy(program: Program) -> Strategy:
    """Foreign code in Python takes its arrays from lanes only."""
    if program.foreign or (not (sizes := array_sizes(program)) and not element_count(program)):
        return "lanes"
    steps = _steps(program.functions.values())
    is_wide = sum(sizes) > _LANE_MEAN_SIZE * len(sizes)
    is_indexed = any(map(_picks_a_piece, steps))
    if not (is_wide or is_indexed or element_count(program) > _LANE_ELEMENTS):
        return "lanes"
    multiplies = any(x.op is core.contract and product_size(x) > _SMALL_PRODUCT for x in steps)
    # A recursion would copy its buffers from call to call.
    recursion = _steps(program.functions[x] for x, cycle in call_cycles(program).items() if cycle)
    streams = any(
        x.op.family is ELEMENTWISE and size_of(x.result) > _LANE_MEAN_SIZE for x in recursion
    )
    return "handles" if multiplies or streams or (is_wide and not is_indexed) else "buffers"


def _steps(functions: Iterable[Function]) -> list[Apply]:
    return applies(block for function in functions for block in function.blocks)


def _picks_a_piece(x: Apply) -> bool:
    """Whether it reads or writes a small part of a member's long array, at a computed place."""
    if x.op not in (core.take, core.put) or isinstance(x.args[1], Const):
        return False
    whole, piece = size_of(x.args[0]), size_of(x.args[2] if x.op is core.put else x.result)
    is_own = x.op is core.put or not isinstance(x.args[0], Shared)
    return is_own and piece <= _SMALL_PIECE and whole > _MOST_SELECTED * max(piece // 4, 1)
