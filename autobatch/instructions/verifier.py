"""Check that a program is well formed."""

from collections.abc import Iterable

from autobatch.instructions.flow import Flow
from autobatch.instructions.nodes import (
    Apply,
    Branch,
    Call,
    Check,
    Function,
    Instruction,
    Label,
    Operand,
    Program,
    Return,
    Shared,
    Terminator,
    Var,
)
from autobatch.instructions.printer import Printer
from autobatch.instructions.traversal import calls, jumps, nodes, reads, writes
from autobatch.instructions.types import BOOL, TensorType


class MalformedProgramError(ValueError):
    """A program that breaks a rule of the IR."""


def verify(program: Program) -> None:
    """Raise `MalformedProgramError` at the first broken rule."""
    if program.entry not in program.functions:
        raise MalformedProgramError(f"the entry {program.entry} is not defined")
    for name, function in program.functions.items():
        try:
            _require(name == function.name, "it is listed under another name")
            _verify_function(program, function)
        except MalformedProgramError as error:
            raise MalformedProgramError(f"in {name}: {error}") from None


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise MalformedProgramError(problem)


def _verify_function(program: Program, function: Function) -> None:
    labels = {block.label for block in function.blocks}
    _require(len(labels) == len(function.blocks), "two blocks have one label")
    targets = {jump.target for block in function.blocks for jump in jumps(block.terminator)}
    _require(targets <= labels, "a jump leads out of the function")
    flow = Flow(function)
    _require(flow.entry not in targets, "a jump leads to the entry block")
    _require(len(flow.dominators.parent) == len(labels), "a block is never reached")
    _require(all(c.callee != program.entry for c in calls(function)), "it calls the entry")
    printer = Printer(flow.blocks)
    homes: dict[Var, Label] = {}

    def define(variables: Iterable[Var], label: Label) -> None:
        for var in variables:
            _require(var not in homes, "a variable is defined twice")
            homes[var] = label

    for block in function.blocks:
        define(block.params, block.label)
        for node in nodes(block):
            try:
                for x in reads(node):
                    if isinstance(x, Var):
                        seen = x in homes and flow.dominators.dominates(homes[x], block.label)
                        _require(seen, "a variable is read where it may not be defined")
                    elif isinstance(x, Shared):
                        _require(x in program.shared, "the shared value is not an input")
                _verify_types(program, function, flow, node)
            except (MalformedProgramError, TypeError) as error:
                raise MalformedProgramError(f"{error}: {printer.node(node)}") from None
            if isinstance(node, Instruction):
                define(writes(node), block.label)


def _verify_types(
    program: Program, function: Function, flow: Flow, node: Instruction | Terminator
) -> None:
    match node:
        case Apply(result, op, args, attrs):
            _expect([result], [op.infer(args, attrs)])
        case Check(condition) | Branch(condition):
            _expect([condition], [BOOL])
        case Call(results, name, args):
            _require(name in program.functions, "the callee is not defined")
            _expect(args, [param.type for param in program.functions[name].params])
            _expect(results, program.functions[name].result_types)
        case Return(values):
            _expect(values, function.result_types)
    if isinstance(node, Terminator):
        for jump in jumps(node):
            _expect(jump.args, [param.type for param in flow.blocks[jump.target].params])


def _expect(operands: Iterable[Operand], types: Iterable[TensorType]) -> None:
    # Shared values have no batch dimension, and fit wherever batched ones do.
    found, wanted = [x.type.member for x in operands], [x.member for x in types]
    if found != wanted:
        raise MalformedProgramError(
            f"expected ({', '.join(map(str, wanted))}), found ({', '.join(map(str, found))})"
        )
