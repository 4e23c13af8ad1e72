"""Replace a branch between two cheap arms by computing both and selecting."""

from collections import Counter

from autobatch.instructions import (
    Apply,
    Block,
    Branch,
    Builder,
    Check,
    Function,
    Jump,
    Label,
    Program,
    Return,
    Terminator,
)
from autobatch.instructions.flow import with_blocks, with_functions
from autobatch.instructions.traversal import cost, defined_in, has_effect, jumps, reads
from autobatch.primops import core

_ARM_COST = 10


def select_cheap_branches(program: Program) -> Program:
    return with_functions(program, map(_convert, program.functions.values()))


def _convert(function: Function) -> Function:
    blocks = {block.label: block for block in function.blocks}
    arrivals = Counter(jump.target for block in function.blocks for jump in jumps(block.terminator))

    def arm(jump: Jump) -> Block:
        """What runs on this side alone, and how it goes on."""
        target = blocks[jump.target]
        cheap = cost([target]) <= _ARM_COST and not any(map(has_effect, target.body))
        if cheap and arrivals[target.label] == 1 and not target.params:
            return target
        return Block(Label(), (), (), jump)

    for block in reversed(function.blocks):
        if isinstance(branch := block.terminator, Branch):
            then, otherwise = arm(branch.then), arm(branch.otherwise)
            values = [*defined_in([then, otherwise]), *reads(then.terminator)]
            if _go_on_alike(then.terminator, otherwise.terminator) and not any(
                x.type.shape for x in values
            ):
                blocks[block.label] = block = _both(block, branch, then, otherwise)
                arrivals.subtract(jump.target for jump in jumps(block.terminator))
    return with_blocks(function, blocks.values())


def _go_on_alike(first: Terminator, second: Terminator) -> bool:
    if isinstance(first, Jump) and isinstance(second, Jump):
        return first.target is second.target
    return isinstance(first, Return) and isinstance(second, Return)


def _both(block: Block, branch: Branch, then: Block, otherwise: Block) -> Block:
    builder = Builder()
    body = builder.current.body
    opposite = builder.apply(core.invert, branch.condition)
    for taken, side in ((branch.condition, then), (opposite, otherwise)):
        for instruction in side.body:
            if isinstance(instruction, Apply):
                builder.location = instruction.location
            if isinstance(instruction, Check):
                failed = builder.apply(core.bitwise_and, taken, instruction.failed)
                instruction = Check(failed, instruction.failure)
            body.append(instruction)
    pairs = zip(reads(then.terminator), reads(otherwise.terminator), strict=True)
    values = tuple(
        a if a == b else builder.apply(core.select, branch.condition, a, b) for a, b in pairs
    )
    end = (
        Jump(then.terminator.target, values)
        if isinstance(then.terminator, Jump)
        else Return(values)
    )
    return Block(block.label, block.params, (*block.body, *body), end)
