"""Take the work on shared values alone out of a program, to be done once a call."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from autobatch.instructions import (
    Apply,
    Array,
    Block,
    Const,
    Function,
    Operand,
    Program,
    Shared,
)
from autobatch.instructions.flow import with_functions
from autobatch.instructions.traversal import nodes, reads, rename
from autobatch.primops import core


@dataclass
class Hoisted:
    """The shared inputs that were added to a program, in order, and how to compute each."""

    steps: dict[Shared, Apply | Const] = field(default_factory=dict)

    def values(self, slots: Sequence[Shared], given: Sequence[Array]) -> list[Array]:
        known: dict[Operand, Array] = dict(zip(slots, given, strict=True))
        with np.errstate(all="ignore"):
            for slot, step in self.steps.items():
                if isinstance(step, Apply):
                    assert step.op.evaluate is not None
                    args = (x.array if isinstance(x, Const) else known[x] for x in step.args)
                    known[slot] = np.asarray(step.op.evaluate(*args, *step.attrs), order="C")
                else:
                    known[slot] = step.array
        return [known[slot] for slot in self.steps]

    def hoist(self, program: Program, scalars: bool = True, tables: bool = True) -> Program:
        """Take out the work that makes or reduces an array.

        With `scalars` the rest goes too, and with `tables` so do the constant arrays.
        """
        before = len(self.steps)
        slots: dict[object, Shared] = {}

        def shared(step: Apply | Const) -> Shared:
            key = step if isinstance(step, Const) else (step.op, step.args, step.attrs)
            if key not in slots:
                slots[key] = Shared(
                    step.type if isinstance(step, Const) else step.result.type, "once"
                )
                self.steps[slots[key]] = step
            return slots[key]

        def without(function: Function) -> Function:
            names: dict[Operand, Operand] = {}
            blocks = []
            for block in function.blocks:
                constants = (
                    x for node in nodes(block) for x in reads(node) if isinstance(x, Const)
                )
                names |= {x: shared(x) for x in constants if x.type.shape and tables}
                body = []
                for x in (rename(instruction, names) for instruction in block.body):
                    if isinstance(x, Apply) and _is_shared(x) and (scalars or _is_bulky(x)):
                        names[x.result] = shared(x)
                    else:
                        body.append(x)
                blocks.append(
                    Block(block.label, block.params, tuple(body), rename(block.terminator, names))
                )
            return replace(function, blocks=tuple(blocks))

        program = with_functions(program, map(without, program.functions.values()))
        return replace(program, shared=(*program.shared, *list(self.steps)[before:]))


def _is_shared(x: Apply) -> bool:
    return x.op.evaluate is not None and all(isinstance(arg, Const | Shared) for arg in x.args)


def _is_bulky(x: Apply) -> bool:
    return bool(x.result.type.shape) or x.op in (core.reduce, core.contract)
