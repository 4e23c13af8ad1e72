"""Turn chosen failures into early returns, with a code as one more result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from autobatch.instructions import (
    BOOL,
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Const,
    Fail,
    Failure,
    Function,
    Instruction,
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
from autobatch.instructions.flow import with_blocks, with_functions
from autobatch.instructions.traversal import calls, nodes
from autobatch.lowering.pipeline import FIRST_PASSES, run_passes
from autobatch.primops import core

_CODE = TensorType(np.int32)
_NONE = Const.of(0, _CODE.dtype)


def _failures(function: Function) -> Iterator[Failure]:
    found = (x for block in function.blocks for x in nodes(block))
    return (x.failure for x in found if isinstance(x, Check | Fail))


def explicit_failures(program: Program) -> list[Failure]:
    """Those that are not hidden in a primop's definition."""
    return list({x: None for f in program.functions.values() for x in _failures(f)})


def return_failures(program: Program, chosen: Sequence[Failure]) -> Program:
    """The entry's last result is a failure's position in `chosen` plus one, or else zero."""
    # Tail calls must become loops first, since a test will follow each call.
    program = run_passes(program, FIRST_PASSES)
    codes = {x: Const.of(at + 1, _CODE.dtype) for at, x in enumerate(chosen)}
    functions, count = program.functions.values(), 0
    failing = {program.entry, *(f.name for f in functions if codes.keys() & _failures(f))}
    while count != (count := len(failing)):
        failing |= {f.name for f in functions if any(x.callee in failing for x in calls(f))}
    return with_functions(
        program, [_returning(f, codes, failing) if f.name in failing else f for f in functions]
    )


def _returning(function: Function, codes: dict[Failure, Const], failing: set[str]) -> Function:
    code, leave = Var(_CODE, "failure"), Label()
    blocks: list[Block] = []
    for block in function.blocks:
        label, params = block.label, block.params
        body: list[Instruction] = []
        for x in block.body:
            found: Operand
            if isinstance(x, Check) and x.failure in codes:
                failed, found = x.failed, codes[x.failure]
            elif isinstance(x, Call) and x.callee in failing:
                failed, found = Var(BOOL), Var(_CODE)
                body.append(replace(x, results=(*x.results, found)))
                body.append(Apply(failed, core.not_equal, (found, _NONE), (), x.location))
            else:
                body.append(x)
                continue
            onward = Label()
            fork = Branch(failed, Jump(leave, (found,)), Jump(onward))
            blocks.append(Block(label, params, tuple(body), fork))
            label, params, body = onward, (), []
        end: Terminator = block.terminator
        if isinstance(end, Return):
            end = Return((*end.values, _NONE))
        elif isinstance(end, Fail) and end.failure in codes:
            end = Jump(leave, (codes[end.failure],))
        blocks.append(Block(label, params, tuple(body), end))
    junk = map(Undefined, function.result_types)
    blocks.append(Block(leave, (code,), (), Return((*junk, code))))
    return with_blocks(replace(function, result_types=(*function.result_types, _CODE)), blocks)
