"""Keep the last place of a library function wherever the program would magnify it.

`int(math.log(n, 2))` and `x ** (1 / 3) == 3` turn a difference in the last place into a
different answer, so those calls must give just what `math` gives.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from autobatch.instructions import Apply, Block, Const, Operand, Program, Var
from autobatch.instructions.flow import with_functions
from autobatch.instructions.graphs import reverse_postorder
from autobatch.instructions.traversal import applies
from autobatch.lowering.dead_code import dependencies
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
# These are expected to give whole numbers at times, which is what they are compared with.
_LANDING = ("pow", "cbrt", "exp2", "log2", "log10")


def mark_exact_calls(program: Program) -> Program:
    blocks = [block for function in program.functions.values() for block in function.blocks]
    origins: dict[Hashable, Apply] = {x.result: x for x in applies(blocks)}
    needs = dependencies(program)
    needs[None] = [arg for x in origins.values() if _magnifies(x) for arg in x.args]

    def sources(node: Hashable) -> list[Hashable]:
        return [
            x for x in needs.get(node, ()) if not isinstance(x, Var) or x.type.dtype.kind == "f"
        ]

    def lands(operand: Operand) -> list[Hashable]:
        """The calls behind a power, a logarithm, or a logarithm to a base."""
        if (x := origins.get(operand)) is None:
            return []
        logs = x.op is core.divide and getattr(origins.get(x.args[0]), "op", None) is LIBRARY["log"]
        return [*x.args] if logs else [x.result] * (x.op.name in _LANDING)

    sensitive = set(reverse_postorder(None, sources))
    for x in origins.values():
        if x.op in (core.less, core.less_equal):
            sensitive.update(*map(lands, x.args))

    def mark(block: Block) -> Block:
        body = [
            replace(x, attrs=("exact",))
            if isinstance(x, Apply) and x.op.name in LIBRARY and x.result in sensitive
            else x
            for x in block.body
        ]
        return replace(block, body=tuple(body))

    return with_functions(
        program, (replace(f, blocks=tuple(map(mark, f.blocks))) for f in program.functions.values())
    )


def _magnifies(x: Apply) -> bool:
    if x.op in (core.equal, core.not_equal):
        # Every version agrees on which results are zero, infinite or NaN.
        special = any(
            isinstance(a, Const) and np.isin(abs(a.array), (0, np.inf)).all() for a in x.args
        )
        return not special and x.args[0] != x.args[1]
    return x.op in _STEPS
