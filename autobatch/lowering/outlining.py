"""Move loops and costly branches into functions of their own.

The native engine packs members together at each call, so whatever is a function runs on
full vectors. A loop becomes a function that calls itself in tail position.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from autobatch.instructions import (
    NOWHERE,
    Block,
    Call,
    Fail,
    Failure,
    Function,
    Jump,
    Label,
    Operand,
    Program,
    Return,
    TensorType,
    Terminator,
    Undefined,
    Var,
)
from autobatch.instructions.flow import Flow, ordered, unused_name, with_blocks, with_functions
from autobatch.instructions.traversal import (
    clone,
    cost,
    defined_in,
    jumps,
    map_jumps,
    read_in,
    rename,
    tail_call,
)
from autobatch.lowering.alternatives import Alternatives

# Packing a value away and back costs about this many simple instructions.
_PACKING_COST = 10
_LEAST_OUTLINED_COST = 50


def free_variables(blocks: Sequence[Block]) -> tuple[Var, ...]:
    inside = set(defined_in(blocks))
    return tuple(var for var in read_in(blocks) if var not in inside)


def closed(
    name: str, blocks: Sequence[Block], free: Iterable[Var], types: Iterable[TensorType]
) -> Function:
    """A function of copies of `blocks`, which takes `free` after the first block's parameters."""
    entry = replace(blocks[0], params=(*blocks[0].params, *free))
    return Function(name, ordered(clone([entry, *blocks[1:]])), tuple(types))


def tail_calling(
    label: Label,
    params: tuple[Var, ...],
    callee: str,
    args: Iterable[Operand],
    types: Iterable[TensorType],
) -> Block:
    results = tuple(map(Var, types))
    return Block(label, params, (Call(results, callee, tuple(args), NOWHERE),), Return(results))


def outline_loops(program: Program) -> Program:
    functions = dict(program.functions)
    waiting = list(functions)
    while waiting:
        function = functions[waiting.pop()]
        flow = Flow(function)
        blocks = dict(flow.blocks)
        moved: set[Label] = set()
        for header, members in flow.loops.items():
            if header not in moved:
                moved |= members
                name = unused_name(f"{function.name}.loop", functions)
                functions[name], stand_ins = _outline_loop(flow, members, name)
                blocks |= {block.label: block for block in stand_ins}
                waiting.append(name)
        functions[function.name] = with_blocks(function, blocks.values())
    return with_functions(program, functions.values())


def _outline_loop(flow: Flow, members: set[Label], name: str) -> tuple[Function, list[Block]]:
    """The loop's function, and the blocks that call it in place of its header."""
    blocks = [block for label, block in flow.blocks.items() if label in members]
    header, inside = blocks[0], defined_in(blocks)

    def destination(jump: Jump) -> tuple[Label | None, tuple[Operand, ...]]:
        """Where an exit leads, or `None` if to a return, and the values that it takes along."""
        target = flow.blocks[jump.target]
        if not target.body and isinstance(end := target.terminator, Return):
            return None, rename(end, dict(zip(target.params, jump.args, strict=True))).values
        return jump.target, jump.args

    leaving = [j for block in blocks for j in jumps(block.terminator) if j.target not in members]
    exits = dict(map(destination, leaving))
    outcome = Alternatives(list(exits.values()))
    live = {x for target in exits if target for x in flow.live_in[target]}
    # Values that later blocks read directly are returned too, and keep their variables.
    lasting = tuple(var for var in inside if var in live)
    results = (*outcome.variables, *lasting)
    types = [var.type for var in results]

    stubs: list[Block] = []
    again = Label()

    def redirect(jump: Jump) -> Jump:
        if jump.target in members:
            return Jump(again, jump.args) if jump.target is header.label else jump
        target, values = destination(jump)
        needed = flow.live_in[target] if target else ()
        kept = (var if var in needed else Undefined(var.type) for var in lasting)
        packed = outcome.pack(list(exits).index(target), values)
        stubs.append(Block(Label(), (), (), Return((*packed, *kept))))
        return Jump(stubs[-1].label)

    body = [replace(block, terminator=map_jumps(block.terminator, redirect)) for block in blocks]
    free = free_variables(body + stubs)
    carried, params = (tuple(Var(x.type, x.name) for x in header.params) for _ in range(2))
    stubs.append(tail_calling(again, carried, name, (*carried, *free), types))
    call = Call(results, name, (*params, *free), NOWHERE)
    ends: list[Terminator] = [
        Jump(target, outcome.unpack(at)) if target else Return(outcome.unpack(at))
        for at, target in enumerate(exits)
    ]
    never = Fail(Failure(AssertionError, "an endless loop ended", NOWHERE, limit=True))
    stand_ins = outcome.dispatch(Block(header.label, params, (call,), never), ends)
    return closed(name, body + stubs, free, types), stand_ins


def outline_costly_branches(program: Program) -> Program:
    """Outline each block that only some members run, if that saves more than packing costs."""
    functions = dict(program.functions)
    for function in program.functions.values():
        flow = Flow(function)
        repeats = [
            x.label for x in function.blocks if (c := tail_call(x)) and c.callee == function.name
        ]
        ends = repeats or [x.label for x in function.blocks if isinstance(x.terminator, Return)]
        blocks = []
        for block in function.blocks:
            usual = all(flow.dominators.dominates(block.label, end) for end in ends)
            count = next(
                (at for at, x in enumerate(block.body) if isinstance(x, Call)), len(block.body)
            )
            part = Block(Label(), (), block.body[:count], Return(()))
            if not usual and cost([part]) >= _LEAST_OUTLINED_COST:
                rest = replace(block, body=block.body[count:])
                later = {
                    *read_in([rest]),
                    *(x for s in flow.successors[block.label] for x in flow.live_in[s]),
                }
                results = tuple(var for var in defined_in([part]) if var in later)
                part = replace(part, terminator=Return(results))
                free = free_variables([part])
                # A call also moves a loop's variables out of registers.
                moved = len(free) + len(results) + (len(function.params) if repeats else 0)
                if cost([part]) >= _LEAST_OUTLINED_COST + _PACKING_COST * moved:
                    name = unused_name(f"{function.name}.branch", functions)
                    functions[name] = closed(name, [part], free, [x.type for x in results])
                    block = replace(rest, body=(Call(results, name, free, NOWHERE), *rest.body))
            blocks.append(block)
        functions[function.name] = replace(function, blocks=tuple(blocks))
    return with_functions(program, functions.values())
