"""Drop the values, parameters and results that nothing needs, across the whole program."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

from autobatch.instructions import (
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Const,
    Function,
    Instruction,
    Operand,
    Program,
    Return,
    Shared,
    Var,
)
from autobatch.instructions.flow import with_functions
from autobatch.instructions.graphs import reverse_postorder
from autobatch.instructions.traversal import calls, jumps, rename
from autobatch.lowering.blocks import keep_params

T = TypeVar("T")


def drop_dead_code(program: Program) -> Program:
    """Checks and calls always stay, since they may fail."""
    needs = dependencies(program)
    needed = set(reverse_postorder(None, lambda x: needs.get(x, ())))
    return with_functions(program, [_prune(program, f, needed) for f in program.functions.values()])


def dependencies(program: Program) -> dict[Hashable, list[Hashable]]:
    """What each variable, and each (function, position) of a result, is computed from.

    `None` stands for the outcome of the program.
    """
    needs: dict[Hashable, list[Hashable]] = defaultdict(list)
    outcome = needs[None]
    outcome += program.main.params
    outcome += [(program.entry, at) for at in range(len(program.main.result_types))]

    def link(targets: Iterable[Hashable], sources: Iterable[Hashable]) -> None:
        for target, source in zip(targets, sources, strict=True):
            needs[target].append(source)

    for name, function in program.functions.items():
        if function.foreign:
            outcome += [*function.params, *((name, at) for at in range(len(function.result_types)))]
        params = {block.label: block.params for block in function.blocks}
        for block in function.blocks:
            for node in (*block.body, block.terminator):
                match node:
                    case Apply():
                        needs[node.result] += [x for x in node.args if isinstance(x, Var)]
                        outcome += [node.result] * node.op.in_order
                    case Check(condition) | Branch(condition):
                        outcome.append(condition)
                    case Call(results, callee, args):
                        link(program.functions[callee].params, args)
                        link(results, [(callee, at) for at in range(len(results))])
                    case Return(values):
                        link([(name, at) for at in range(len(values))], values)
            for jump in jumps(block.terminator):
                link(params[jump.target], jump.args)
    return needs


def _prune(program: Program, function: Function, needed: set[Hashable]) -> Function:
    def returned(name: str, items: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(item for at, item in enumerate(items) if (name, at) in needed)

    def shorten(instruction: Instruction) -> Instruction:
        if not isinstance(instruction, Call):
            return instruction
        pairs = zip(instruction.args, program.functions[instruction.callee].params, strict=True)
        args = tuple(arg for arg, param in pairs if param in needed)
        return replace(
            instruction, results=returned(instruction.callee, instruction.results), args=args
        )

    blocks = []
    for block in keep_params(
        function, {p for x in function.blocks for p in x.params if p in needed}
    ):
        body = [shorten(x) for x in block.body if not isinstance(x, Apply) or x.result in needed]
        end = block.terminator
        end = Return(returned(function.name, end.values)) if isinstance(end, Return) else end
        blocks.append(Block(block.label, block.params, tuple(body), end))
    return replace(
        function, blocks=tuple(blocks), result_types=returned(function.name, function.result_types)
    )


def bind_fixed_params(program: Program) -> Program:
    """Where every call passes one constant or shared value, read that instead."""
    given: dict[Var, set[Operand]] = defaultdict(set)
    for function in program.functions.values():
        for call in calls(function):
            for param, arg in zip(program.functions[call.callee].params, call.args, strict=True):
                given[param] |= {arg} - {param}
    names = {
        param: arg
        for param, args in given.items()
        for arg in args
        if len(args) == 1 and isinstance(arg, Const | Shared)
    }

    def bind(block: Block) -> Block:
        body = tuple(rename(instruction, names) for instruction in block.body)
        return Block(block.label, block.params, body, rename(block.terminator, names))

    return with_functions(
        program,
        (
            replace(f, blocks=tuple(map(bind, f.blocks))) if names.keys() & f.params else f
            for f in program.functions.values()
        ),
    )
