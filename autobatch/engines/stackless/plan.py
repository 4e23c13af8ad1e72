"""A function's blocks in the order that they run, each with its calls gathered into waves."""

import math
from dataclasses import dataclass

from autobatch.instructions import TRUE, Block, Call, Function, Instruction, Label, Var
from autobatch.instructions.flow import Flow
from autobatch.instructions.traversal import defined_in
from autobatch.lowering.predication import Masked
from autobatch.lowering.scheduling import waves

# An instruction, or independent calls to one function.
Action = Instruction | list[Call]


@dataclass(frozen=True)
class Plan:
    function: Function
    blocks: list[Block]
    number: dict[Label, int]
    # For each block: what it does, in the program's order and with sibling calls fused.
    ordered: list[list[Action]]
    fused: list[list[Action]]
    live: list[list[Var]]
    # About how much one row holds on to during a call.
    row_bytes: int


def plan(function: Function) -> Plan:
    flow = Flow(function)
    blocks = [flow.blocks[label] for label in flow.loops_first()]
    ordered: list[list[Action]] = []
    fused: list[list[Action]] = []
    for block in blocks:
        ordered.append([[x] if isinstance(x, Call) else x for x in block.body])
        fused.append([])
        for wave in waves(Masked(x, TRUE) for x in block.body):
            fused[-1] += [step.instruction for step in wave.body]
            fused[-1] += [[site.call for site in sites] for sites in wave.calls.values()]
    variables = [x for x in defined_in(blocks) if x.type.is_batched]
    live = [[x for x in variables if x in flow.live_in[block.label]] for block in blocks]
    row_bytes = 24 + sum(8 * min(math.prod(x.type.sizes), 256) for x in variables) // 2
    number = {block.label: at for at, block in enumerate(blocks)}
    return Plan(function, blocks, number, ordered, fused, live, row_bytes)
