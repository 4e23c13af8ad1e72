"""The clean-up that follows every other pass."""

from collections.abc import Container

from autobatch.instructions import PrimOp, Program
from autobatch.instructions.flow import with_functions
from autobatch.lowering.blocks import tidy
from autobatch.lowering.dead_code import bind_fixed_params, drop_dead_code
from autobatch.lowering.folding import fold


def simplify(program: Program, expanded: Container[PrimOp] = ()) -> Program:
    """Fold, tidy and prune while that removes blocks or parameters."""
    while True:
        before = _outline(program)
        functions = [tidy(fold(function, expanded)) for function in program.functions.values()]
        program = drop_dead_code(bind_fixed_params(with_functions(program, functions)))
        if _outline(program) == before:
            return program


def _outline(program: Program) -> list[tuple[int, bool, type]]:
    return [
        (len(block.params), not block.body, type(block.terminator))
        for function in program.functions.values()
        for block in function.blocks
    ]
