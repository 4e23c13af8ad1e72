"""Remove the blocks, jumps and block parameters that do nothing."""

from collections import Counter, defaultdict
from dataclasses import replace

from autobatch.instructions import (
    BOOL,
    TRUE,
    Apply,
    Block,
    Branch,
    Check,
    Const,
    Fail,
    Function,
    Jump,
    Label,
    Operand,
    Return,
    Var,
)
from autobatch.instructions.flow import with_blocks
from autobatch.instructions.traversal import jumps, map_jumps, read_in, rename, rename_block
from autobatch.primops import core


def tidy(function: Function) -> Function:
    if len(function.blocks) == 1:
        return function
    return _merge_chains(_drop_fixed_params(_skip_empty(function)))


def _skip_empty(function: Function) -> Function:
    """Do at each jump what its target would do, if that is only to jump, return or fail."""
    blocks = {block.label: block for block in function.blocks}
    rank = {label: at for at, label in enumerate(blocks)}
    # A way into a loop must stay the only one.
    headers = {
        jump.target
        for block in function.blocks
        for jump in jumps(block.terminator)
        if rank[jump.target] <= rank[block.label]
    }
    readers = Counter(var for block in function.blocks for var in read_in([block]))

    def onward(jump: Jump) -> Jump | Branch | Return | Fail | None:
        target = blocks[jump.target]
        if target.body or target.label in headers:
            return None
        own = read_in([originals[target.label]])
        if any(readers[param] > (param in own) for param in target.params):
            return None
        return rename(target.terminator, dict(zip(target.params, jump.args, strict=True)))

    def thread(jump: Jump) -> Jump:
        match onward(jump):
            case Jump() as further:
                return further
            case Branch(Const() as condition, then, otherwise):
                return then if condition == TRUE else otherwise
        return jump

    originals = dict(blocks)
    for block in reversed(function.blocks):
        body, end = block.body, map_jumps(block.terminator, thread)
        if isinstance(end, Branch) and isinstance(failing := onward(end.then), Fail):
            body, end = (*body, Check(end.condition, failing.failure)), end.otherwise
        elif isinstance(end, Branch) and isinstance(failing := onward(end.otherwise), Fail):
            opposite = Apply(Var(BOOL), core.invert, (end.condition,), (), failing.failure.location)
            body, end = (*body, opposite, Check(opposite.result, failing.failure)), end.then
        if isinstance(end, Jump) and isinstance(leaving := onward(end), Return | Fail):
            blocks[block.label] = Block(block.label, block.params, body, leaving)
        else:
            blocks[block.label] = Block(block.label, block.params, body, end)
    return with_blocks(function, blocks.values())


def _drop_fixed_params(function: Function) -> Function:
    """Replace each parameter that only ever gets one value with that value."""
    arrivals: dict[Label, list[Jump]] = defaultdict(list)
    for block in function.blocks:
        for jump in jumps(block.terminator):
            arrivals[jump.target].append(jump)
    names: dict[Var, Operand] = {}

    def resolved(operand: Operand) -> Operand:
        while isinstance(operand, Var) and operand in names:
            operand = names[operand]
        return operand

    count = -1
    while count != len(names):
        count = len(names)
        for block in function.blocks[1:]:
            for at, param in enumerate(block.params):
                given = {resolved(jump.args[at]) for jump in arrivals[block.label]} - {param}
                if len(given) == 1 and param not in names:
                    names[param] = given.pop()
    if not names:
        return function
    names = {param: resolved(param) for param in names}
    blocks = keep_params(function, {p for b in function.blocks for p in b.params} - names.keys())
    return replace(function, blocks=tuple(rename_block(block, names) for block in blocks))


def keep_params(function: Function, kept: set[Var]) -> list[Block]:
    """The blocks without the parameters that are not in `kept`, or the arguments to those."""
    params = {block.label: block.params for block in function.blocks}

    def shorten(jump: Jump) -> Jump:
        pairs = zip(jump.args, params[jump.target], strict=True)
        return Jump(jump.target, tuple(arg for arg, param in pairs if param in kept))

    return [
        Block(
            x.label,
            tuple(p for p in x.params if p in kept),
            x.body,
            map_jumps(x.terminator, shorten),
        )
        for x in function.blocks
    ]


def _merge_chains(function: Function) -> Function:
    arrivals = Counter(jump.target for block in function.blocks for jump in jumps(block.terminator))
    waiting = {block.label: block for block in function.blocks}
    merged = []
    for block in function.blocks:
        if block.label in waiting:
            body, end = list(block.body), block.terminator
            while isinstance(end, Jump) and arrivals[end.target] == 1:
                following = waiting.pop(end.target)
                body += following.body
                end = following.terminator
            merged.append(Block(block.label, block.params, tuple(body), end))
    return replace(function, blocks=tuple(merged))
