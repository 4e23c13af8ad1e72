"""What any node of the IR reads, defines and leads to, and copies with those replaced."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

from autobatch.instructions.nodes import (
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Function,
    Instruction,
    Jump,
    Label,
    Operand,
    Return,
    Terminator,
    Var,
)

Node = TypeVar("Node", bound=Instruction | Terminator)


def reads(node: Instruction | Terminator) -> tuple[Operand, ...]:
    match node:
        case Apply() | Call() | Jump():
            return node.args
        case Check():
            return (node.failed,)
        case Branch():
            return (node.condition, *node.then.args, *node.otherwise.args)
        case Return():
            return node.values
    return ()


def writes(instruction: Instruction) -> tuple[Var, ...]:
    match instruction:
        case Apply():
            return (instruction.result,)
        case Call():
            return instruction.results
    return ()


def has_effect(instruction: Instruction) -> bool:
    """Whether it must run just for the members that reach it. A check can be made conditional."""
    return isinstance(instruction, Call) or (
        isinstance(instruction, Apply) and instruction.op.in_order
    )


def size_of(x: Operand) -> int:
    """How many elements one member has in it."""
    return math.prod(x.type.sizes)


def jumps(terminator: Terminator) -> tuple[Jump, ...]:
    match terminator:
        case Jump():
            return (terminator,)
        case Branch():
            return (terminator.then, terminator.otherwise)
    return ()


def nodes(block: Block) -> tuple[Instruction | Terminator, ...]:
    return (*block.body, block.terminator)


def defined_in(blocks: Iterable[Block]) -> list[Var]:
    found: list[Var] = []
    for block in blocks:
        found += block.params
        for instruction in block.body:
            found += writes(instruction)
    return found


def read_in(blocks: Iterable[Block]) -> list[Var]:
    """The variables that `blocks` read, each once."""
    operands = (x for block in blocks for node in nodes(block) for x in reads(node))
    return list({x: None for x in operands if isinstance(x, Var)})


def applies(blocks: Iterable[Block]) -> list[Apply]:
    return [x for block in blocks for x in block.body if isinstance(x, Apply)]


def calls(function: Function) -> Iterator[Call]:
    return (node for block in function.blocks for node in block.body if isinstance(node, Call))


def tail_call(block: Block) -> Call | None:
    """The call that ends `block`, if the block returns just what the call gives."""
    last = block.body[-1] if block.body else None
    return last if isinstance(last, Call) and block.terminator == Return(last.results) else None


def cost(blocks: Iterable[Block]) -> int:
    """A rough count of the simple instructions in `blocks`, callees left out."""
    return sum(x.op.cost if isinstance(x, Apply) else 1 for block in blocks for x in block.body)


def map_jumps(terminator: Terminator, change: Callable[[Jump], Jump]) -> Terminator:
    match terminator:
        case Jump():
            return change(terminator)
        case Branch(condition, then, otherwise):
            return Branch(condition, change(then), change(otherwise))
    return terminator


def rename(node: Node, names: Mapping[Any, Operand]) -> Node:
    """`node` with each operand in `names` replaced, wherever it is read or defined."""

    def each(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
        return tuple([names.get(x, x) for x in operands])

    new: Instruction | Terminator = node
    if not names:
        return node
    match new:
        case Apply(result, op, args, attrs, location):
            if result in names or not names.keys().isdisjoint(args):
                new = Apply(cast(Var, names.get(result, result)), op, each(args), attrs, location)
        case Call(results, callee, args, location):
            new = Call(cast(tuple[Var, ...], each(results)), callee, each(args), location)
        case Check(failed, failure):
            new = Check(each((failed,))[0], failure)
        case Jump(target, args):
            new = Jump(target, each(args))
        case Branch(condition, then, otherwise):
            new = Branch(each((condition,))[0], rename(then, names), rename(otherwise, names))
        case Return(values):
            new = Return(each(values))
    return cast(Node, new)


def rename_block(block: Block, names: Mapping[Any, Operand]) -> Block:
    params = tuple(cast(Var, names.get(param, param)) for param in block.params)
    body = tuple([rename(instruction, names) for instruction in block.body])
    return Block(block.label, params, body, rename(block.terminator, names))


def clone(blocks: Iterable[Block]) -> list[Block]:
    """Copies of `blocks` with fresh labels and fresh variables for all that they define."""
    blocks = list(blocks)
    names = {var: Var(var.type, var.name) for var in defined_in(blocks)}
    labels = {block.label: Label() for block in blocks}
    copies = []
    for block in blocks:
        block = rename_block(block, names)
        end = map_jumps(block.terminator, lambda j: Jump(labels.get(j.target, j.target), j.args))
        copies.append(Block(labels[block.label], block.params, block.body, end))
    return copies
