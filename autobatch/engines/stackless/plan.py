"""A function's blocks in the order that they run, each with its calls gathered into waves."""

from dataclasses import dataclass
from typing import NamedTuple

from autobatch.instructions import TRUE, Block, Call, Function, Instruction, Label, Var
from autobatch.instructions.flow import Flow
from autobatch.instructions.traversal import defined_in, size_of
from autobatch.lowering.predication import Masked
from autobatch.lowering.scheduling import waves

_SMALL_BYTES = 2048


class Step(NamedTuple):
    """Primops and checks, and then calls: for each callee, those that are independent.

    The host reads all that it needs from a step at once, so it waits for a device only once.
    """

    body: list[Instruction]
    calls: list[list[Call]]


@dataclass(frozen=True)
class Plan:
    function: Function
    blocks: list[Block]
    number: dict[Label, int]
    # For each block: its steps, in the program's order and with sibling calls fused. Only the
    # last has no calls.
    ordered: list[list[Step]]
    fused: list[list[Step]]
    live: list[list[Var]]
    # About how much one row holds on to during a call.
    row_bytes: int


def plan(function: Function) -> Plan:
    flow = Flow(function)
    blocks = [flow.blocks[label] for label in flow.loops_first()]
    variables = [x for x in defined_in(blocks) if x.type.is_batched]
    live = [[x for x in variables if x in flow.live_in[block.label]] for block in blocks]
    # A parameter's large array stays where it was made.
    passed = {x for block in blocks for x in block.params}
    sizes = {x: 8 * size_of(x) for x in variables}
    row_bytes = 24 + sum(
        n if n > _SMALL_BYTES and x not in passed else min(n, _SMALL_BYTES) // 2
        for x, n in sizes.items()
    )
    number = {block.label: at for at, block in enumerate(blocks)}
    ordered, fused = [*map(_in_order, blocks)], [*map(_in_waves, blocks)]
    return Plan(function, blocks, number, ordered, fused, live, row_bytes)


def _in_order(block: Block) -> list[Step]:
    steps = [Step([], [])]
    for x in block.body:
        if isinstance(x, Call):
            steps[-1].calls.append([x])
            steps.append(Step([], []))
        else:
            steps[-1].body.append(x)
    return steps


def _in_waves(block: Block) -> list[Step]:
    return [
        Step(
            [x.instruction for x in wave.body],
            [[site.call for site in sites] for sites in wave.calls.values()],
        )
        for wave in waves(Masked(x, TRUE) for x in block.body)
    ]
