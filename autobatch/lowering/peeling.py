"""Test for the base case before a recursive call, not after it.

Half of the calls in a tree are leaves, and so is the last turn of every loop. With the test
copied into the caller, those members are never packed, pushed or called.
"""

from autobatch.instructions import Block, Branch, Call, Function, Label, Program
from autobatch.instructions.flow import Flow, unused_name, with_blocks, with_functions
from autobatch.instructions.graphs import reverse_postorder
from autobatch.instructions.traversal import cost, tail_call
from autobatch.lowering.inlining import splice
from autobatch.lowering.outlining import closed, free_variables, tail_calling

# How much may be copied to the call sites of a recursive function in all, and to one of a loop.
_RECURSION_COST = 900
_LOOP_COST = 40


def peel_base_cases(program: Program) -> Program:
    """Needs a program without loops, as `outline_loops` leaves it."""
    functions, heads = dict(program.functions), {}
    for name, function in program.functions.items():
        flow = Flow(function)
        if (cut := _cut(function, flow)) is None:
            continue
        rest = [flow.blocks[x] for x in reverse_postorder(cut, flow.successors.__getitem__)]
        free, inner = free_variables(rest), unused_name(f"{name}.rest", functions)
        functions[inner] = closed(inner, rest, free, function.result_types)
        params = rest[0].params
        stand_in = tail_calling(cut, params, inner, (*params, *free), function.result_types)
        heads[name] = with_blocks(function, (flow.blocks | {cut: stand_in}).values())
    return with_functions(program, (splice(f, heads) for f in (functions | heads).values()))


def _cut(function: Function, flow: Flow) -> Label | None:
    """The last block that all recursing members reach after cheap tests that others fail."""

    def own_calls(block: Block) -> list[Call]:
        return [x for x in block.body if isinstance(x, Call) and x.callee == function.name]

    sites = [call for block in function.blocks for call in own_calls(block)]
    recursing: set[Label] = set()
    for block in reversed(function.blocks):
        if own_calls(block) or recursing.intersection(flow.successors[block.label]):
            recursing.add(block.label)
    loop = all(own_calls(block) in ([], [tail_call(block)]) for block in function.blocks)
    budget = _LOOP_COST if loop else _RECURSION_COST // len(sites)
    cut, block = None, function.blocks[0]
    while isinstance(block.terminator, Branch) and not own_calls(block):
        onward = [x for x in flow.successors[block.label] if x in recursing]
        if len(onward) != 1 or len(flow.predecessors[onward[0]]) > 1:
            break
        head = reverse_postorder(flow.entry, flow.successors.__getitem__, {onward[0]})
        if cost(flow.blocks[x] for x in head) > budget:
            break
        cut, block = onward[0], flow.blocks[onward[0]]
    return cut
