"""Keep the last place of a library function wherever the program would magnify it.

`int(math.log(n, 2))` and `x ** (1 / 3) == 3` turn a difference in the last place into a
different answer, so those calls must give just what `math` gives.
"""

import math
from dataclasses import replace

from autobatch.instructions import Apply, Block, Const, Function, Operand, Program
from autobatch.instructions.flow import with_functions
from autobatch.primops import LIBRARY, core, defined

_STEPS = (
    core.floor,
    core.ceil,
    core.trunc,
    core.rint,
    core.fmod,
    defined.float_floor_divide,
    defined.float_remainder,
)


def mark_exact_calls(program: Program) -> Program:
    return with_functions(program, map(_mark, program.functions.values()))


def _magnifies(x: Apply) -> bool:
    if x.op in (core.equal, core.not_equal):
        # Every version agrees on which results are zero, infinite or NaN.
        special = any(isinstance(a, Const) and abs(a.value) in (0, math.inf) for a in x.args)
        return not special and x.args[0] != x.args[1]
    return x.op in _STEPS


def _mark(function: Function) -> Function:
    sensitive: set[Operand] = set()
    blocks: list[Block] = []
    for block in reversed(function.blocks):
        body = []
        for x in reversed(block.body):
            if isinstance(x, Apply) and (x.result in sensitive or _magnifies(x)):
                sensitive.update(arg for arg in x.args if arg.type.dtype.kind == "f")
                if x.op.name in LIBRARY:
                    x = replace(x, attrs=("exact",))
            body.append(x)
        blocks.append(replace(block, body=tuple(reversed(body))))
    return replace(function, blocks=tuple(reversed(blocks)))
