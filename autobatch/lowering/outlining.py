"""Move loops and costly branches into functions of their own.

The native engine packs members together at each call, so whatever is a function runs on
full vectors. A loop becomes a function that calls itself in tail position.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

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
from autobatch.instructions.flow import (
    Flow,
    call_cycles,
    ordered,
    unused_name,
    with_blocks,
    with_functions,
)
from autobatch.instructions.graphs import reverse_postorder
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
from autobatch.lowering.blocks import tidy

# Packing a value away and back costs about this many simple instructions.
_PACKING_COST = 10
_LEAST_OUTLINED_COST = 50
# The one way into a region, and whether a block is part of it.
_Region = tuple[Label, Callable[[Label], bool]]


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
    def regions(function: Function, flow: Flow) -> Iterator[_Region]:
        return ((header, labels.__contains__) for header, labels in reversed(flow.loops.items()))

    return _outline_all(program, "loop", regions)


def outline_costly_branches(program: Program) -> Program:
    """Outline what only some members run, where that saves more than packing costs."""
    cycles = call_cycles(program)

    def regions(function: Function, flow: Flow) -> Iterator[_Region]:
        for root in _costly_roots(function, flow, cycles[function.name]):
            yield root, partial(flow.dominators.dominates, root)

    return _outline_all(program, "branch", regions)


def _costly_roots(function: Function, flow: Flow, cycle: Container[str]) -> list[Label]:
    """The blocks to outline, each with all that it dominates. Inner ones come first."""
    looping = any(
        (x := tail_call(block)) and x.callee == function.name for block in function.blocks
    )
    # A call also moves a loop's variables out of registers.
    overhead = _LEAST_OUTLINED_COST + _PACKING_COST * (len(function.params) if looping else 0)
    weight = {block.label: cost([block]) + len(block.params) + 1 for block in function.blocks}
    recursing = {
        block.label
        for block in function.blocks
        if any(isinstance(x, Call) and x.callee in cycle for x in block.body)
    }
    roots = []
    for block in reversed(function.blocks[1:]):
        label, parent = block.label, flow.dominators.parent[block.label]
        packing = overhead + _PACKING_COST * (len(flow.live_in[label]) + 1)
        if label in recursing:
            recursing.add(parent)
        elif flow.predecessors[label] == [parent] and weight[label] >= packing:
            roots.append(label)
            weight[label] = packing // 3
        weight[parent] += weight[label]
    return roots


def _outline_all(
    program: Program, kind: str, regions: Callable[[Function, Flow], Iterable[_Region]]
) -> Program:
    """Regions come inner ones first, so that each block is copied once."""
    functions = dict(program.functions)
    for function in program.functions.values():
        flow = Flow(function)
        blocks = dict(flow.blocks)
        # For each block, the one of the original function whose place it has.
        origins = {label: label for label in blocks}
        for count, (header, contains) in enumerate(regions(function, flow)):
            name = unused_name(f"{function.name}.{kind}{count or ''}", functions)
            members = _reached(blocks, header, contains, origins)
            functions[name], stand_ins = _outline(blocks, flow.live_in, members, name)
            blocks |= {block.label: block for block in stand_ins}
            origins |= {block.label: header for block in stand_ins}
        functions[function.name] = with_blocks(function, blocks.values())
    return with_functions(program, functions.values())


def _reached(
    blocks: Mapping[Label, Block],
    header: Label,
    contains: Callable[[Label], bool],
    origins: Mapping[Label, Label],
) -> list[Label]:
    def inside(label: Label) -> list[Label]:
        return [x.target for x in jumps(blocks[label].terminator) if contains(origins[x.target])]

    return reverse_postorder(header, inside)


def _outline(
    table: Mapping[Label, Block], live_in: Mapping[Label, set[Var]], labels: list[Label], name: str
) -> tuple[Function, list[Block]]:
    """The function for a region with one way in, and the blocks that call it in its place."""
    blocks, members = [table[label] for label in labels], set(labels)
    header, inside = blocks[0], defined_in(blocks)

    def destination(end: Jump | Return) -> tuple[Label | None, tuple[Operand, ...]]:
        """Where an exit leads, or `None` if to a return, and the values that it takes along."""
        if isinstance(end, Return):
            return None, end.values
        target = table[end.target]
        if not target.body and isinstance(target.terminator, Return):
            return destination(
                rename(target.terminator, dict(zip(target.params, end.args, strict=True)))
            )
        return end.target, end.args

    leaving = [j for block in blocks for j in jumps(block.terminator) if j.target not in members]
    returns = [block.terminator for block in blocks if isinstance(block.terminator, Return)]
    ways = [*map(destination, leaving), *map(destination, returns)]
    exits, local = dict(ways), set(inside)
    # The positions of the values that the region decides. The others bypass it, so that what is
    # the same for all members, such as an outer loop's counter, is still seen to be.
    decided: dict[Label | None, set[int]] = {target: set() for target in exits}
    for target, values in ways:
        pairs = enumerate(zip(values, exits[target], strict=True))
        decided[target] |= {at for at, (x, other) in pairs if x != other or x in local}

    def carried_out(target: Label | None, values: Sequence[Operand]) -> tuple[Operand, ...]:
        return tuple(values[at] for at in sorted(decided[target]))

    def arriving(number: int, target: Label | None) -> tuple[Operand, ...]:
        given = dict(zip(sorted(decided[target]), outcome.unpack(number), strict=True))
        return tuple(given.get(at, x) for at, x in enumerate(exits[target]))

    outcome = Alternatives([carried_out(*way) for way in exits.items()])
    live = {x for target in exits if target for x in live_in[target]}
    # Values that later blocks read directly are returned too, and keep their variables.
    lasting = tuple(var for var in inside if var in live)
    results = (*outcome.variables, *lasting)
    types = [var.type for var in results]
    stubs: list[Block] = []
    again = Label()

    def leave(end: Jump | Return) -> Jump:
        target, values = destination(end)
        needed = live_in[target] if target else ()
        kept = (var if var in needed else Undefined(var.type) for var in lasting)
        packed = outcome.pack(list(exits).index(target), carried_out(target, values))
        stubs.append(Block(Label(), (), (), Return((*packed, *kept))))
        return Jump(stubs[-1].label)

    def redirect(jump: Jump) -> Jump:
        if jump.target is header.label:
            return Jump(again, jump.args)
        return jump if jump.target in members else leave(jump)

    body = [
        replace(
            x,
            terminator=leave(end)
            if isinstance(end := x.terminator, Return)
            else map_jumps(end, redirect),
        )
        for x in blocks
    ]
    free = free_variables(body + stubs)
    carried, params = (tuple(Var(x.type, x.name) for x in header.params) for _ in range(2))
    stubs.append(tail_calling(again, carried, name, (*carried, *free), types))
    call = Call(results, name, (*params, *free), NOWHERE)
    ends: list[Terminator] = [
        Jump(target, arriving(at, target)) if target else Return(arriving(at, target))
        for at, target in enumerate(exits)
    ]
    never = Fail(Failure(AssertionError, "code with no way out was left", NOWHERE, limit=True))
    stand_ins = outcome.dispatch(Block(header.label, params, (call,), never), ends)
    return tidy(closed(name, body + stubs, free, types)), stand_ins
