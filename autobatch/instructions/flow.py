"""Control flow within a function and between functions."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from autobatch.instructions.graphs import Dominators, components, inverted, reverse_postorder
from autobatch.instructions.nodes import Block, Function, Label, Program, Var
from autobatch.instructions.traversal import calls, defined_in, jumps, read_in


def ordered(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """The blocks reached from the first, in reverse postorder."""
    table = {block.label: block for block in blocks}
    order = reverse_postorder(
        next(iter(table)), lambda label: [jump.target for jump in jumps(table[label].terminator)]
    )
    return tuple(table[label] for label in order)


def with_blocks(function: Function, blocks: Iterable[Block]) -> Function:
    return replace(function, blocks=ordered(blocks))


def with_functions(program: Program, functions: Iterable[Function]) -> Program:
    """`program` with those of `functions` that its entry reaches, callers first."""
    table = {function.name: function for function in functions}
    order = reverse_postorder(program.entry, lambda name: [c.callee for c in calls(table[name])])
    return replace(program, functions={name: table[name] for name in order})


def unused_name(name: str, taken: Iterable[str]) -> str:
    names, candidate, count = taken if isinstance(taken, dict) else set(taken), name, 1
    while candidate in names:
        count += 1
        candidate = f"{name}.{count}"
    return candidate


class Flow:
    """The control-flow graph of one function."""

    def __init__(self, function: Function) -> None:
        self.blocks = {block.label: block for block in function.blocks}
        self.entry = function.blocks[0].label
        self.successors = {
            block.label: [jump.target for jump in jumps(block.terminator)]
            for block in function.blocks
        }
        self.predecessors = inverted(self.successors)

    @cached_property
    def dominators(self) -> Dominators[Label]:
        return Dominators(self.entry, self.successors)

    @cached_property
    def loops(self) -> dict[Label, set[Label]]:
        """The blocks of each loop by its header, outer loops first."""
        loops = {}
        for header, sources in self.predecessors.items():
            members = {header}
            latches = [x for x in sources if self.dominators.dominates(header, x)]
            for latch in latches:
                if latch not in members:
                    reverse_postorder(latch, self.predecessors.__getitem__, members)
            if latches:
                loops[header] = members
        return loops

    def loops_first(self) -> list[Label]:
        """An order in which members wait for each other after a loop, if earlier goes first."""
        nesting = Counter(label for members in self.loops.values() for label in members)
        return reverse_postorder(
            self.entry, lambda label: sorted(self.successors[label], key=lambda x: -nesting[x])
        )

    @cached_property
    def live_in(self) -> dict[Label, set[Var]]:
        """The variables from earlier blocks that each block, or one after it, reads."""
        defined = {label: set(defined_in([block])) for label, block in self.blocks.items()}
        live = {x: set(read_in([block])) - defined[x] for x, block in self.blocks.items()}
        changed = True
        while changed:
            changed = False
            for label in reversed(self.blocks):
                before = len(live[label])
                for target in self.successors[label]:
                    live[label] |= live[target] - defined[label]
                changed |= len(live[label]) != before
        return live


def call_cycles(program: Program) -> dict[str, frozenset[str]]:
    """For each function, those that it both reaches and is reached by. Callers come first.

    The set is empty unless the function is recursive.
    """
    callees = {name: [c.callee for c in calls(f)] for name, f in program.functions.items()}
    cycles = {}
    for group in components(program.entry, callees):
        recursive = len(group) > 1 or group[0] in callees[group[0]]
        cycles.update(dict.fromkeys(group, frozenset(group if recursive else ())))
    return cycles
