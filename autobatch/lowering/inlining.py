"""Replace calls with copies of their callees."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from autobatch.instructions import Block, Call, Function, Instruction, Jump, Label, Program, Return
from autobatch.instructions.flow import call_cycles, with_blocks, with_functions
from autobatch.instructions.traversal import calls, clone, cost
from autobatch.lowering.buffers import buffer_bytes

# A function is inlined if all its extra copies together cost at most this.
_COPIED_COST = 1200
# Each level of inlining copies all those below it, so one pass goes only this deep.
_MOST_LEVELS = 12


def inline(program: Program, within_cycles: bool = False) -> Program:
    """Inline what is small or called once.

    Calls within a cycle measure the depth of recursion, so they stay unless that depth has
    been made explicit.
    """
    cycles = call_cycles(program)
    functions = dict(program.functions)
    sites = Counter(call.callee for function in functions.values() for call in calls(function))

    def worthwhile(callee: Function) -> bool:
        if within_cycles:
            recursive = any(call.callee == callee.name for call in calls(callee))
        else:
            recursive = bool(cycles[callee.name])
        size = cost(callee.blocks) + len(callee.blocks)
        stays = recursive or callee.foreign or buffer_bytes(callee)
        return not stays and size * (sites[callee.name] - 1) <= _COPIED_COST

    levels: Counter[str] = Counter()
    for name in reversed(program.functions):
        callees = {call.callee for call in calls(functions[name])}
        chosen = {
            x: functions[x]
            for x in callees
            if levels[x] < _MOST_LEVELS and worthwhile(functions[x])
        }
        functions[name] = splice(functions[name], chosen)
        levels[name] = 1 + max((levels[x] for x in chosen), default=0)
    return with_functions(program, functions.values())


def splice(function: Function, callees: Mapping[str, Function]) -> Function:
    """`function` with its calls to any of `callees` inlined, one level deep."""
    if not any(call.callee in callees for call in calls(function)):
        return function
    blocks: list[Block] = []
    for block in function.blocks:
        label, params = block.label, block.params
        body: list[Instruction] = []
        for instruction in block.body:
            if not (isinstance(instruction, Call) and instruction.callee in callees):
                body.append(instruction)
                continue
            copies = clone(callees[instruction.callee].blocks)
            blocks.append(
                Block(label, params, tuple(body), Jump(copies[0].label, instruction.args))
            )
            label, params, body = Label(), instruction.results, []
            for copy in copies:
                end = copy.terminator
                blocks.append(
                    replace(copy, terminator=Jump(label, end.values))
                    if isinstance(end, Return)
                    else copy
                )
        blocks.append(Block(label, params, tuple(body), block.terminator))
    return with_blocks(function, blocks)
