"""Decide which arrays share a buffer, as a register allocator decides for scalars.

A write is in place if its result shares the buffer of its operand, which it can whenever the old
array is not needed afterwards. The same goes for a jump, a call and a return.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from autobatch.instructions import (
    Apply,
    Block,
    Call,
    Function,
    Instruction,
    Operand,
    Program,
    Return,
    TensorType,
    Var,
)
from autobatch.instructions.flow import Flow
from autobatch.instructions.graphs import reverse_postorder
from autobatch.instructions.traversal import defined_in, jumps, nodes, reads, size_of, writes
from autobatch.primops import core
from autobatch.primops.families import ELEMENTWISE

# For each array that a function returns, by position: the parameter whose buffer it comes back in.
# Any other parameter is only read. For any other result, the caller passes one more buffer.
Homes = dict[int, int]
_MOST_FUSED = 24


def buffer_type(tensor: TensorType) -> TensorType:
    return TensorType(tensor.dtype, (max(math.prod(tensor.sizes), 1),))


def arrays_in(operands: Iterable[Operand]) -> list[Var]:
    return [x for x in operands if isinstance(x, Var) and x.type.shape]


def find_homes(program: Program) -> dict[str, Homes]:
    homes: dict[str, Homes] = {name: {} for name in program.functions}
    # Twice, for the sake of functions that call each other.
    for function in [*reversed(program.functions.values())] * 2:
        if function is not program.main:
            homes[function.name] = _homes(function, homes)
    return homes


def _homes(function: Function, known: Mapping[str, Homes]) -> Homes:
    sources: dict[Var, list[Var]] = defaultdict(list)
    results = [Var(x) for x in function.result_types]
    for new, old in _successions(function, known, dict(enumerate(results))):
        sources[new].append(old)
    homes: Homes = {}
    for at, result in enumerate(results):
        origins = set(reverse_postorder(result, sources.__getitem__))
        free = [
            n for n, x in enumerate(function.params) if x in origins and n not in homes.values()
        ]
        homes |= {at: free[0]} if free else {}
    return homes


def _successions(
    function: Function, homes: Mapping[str, Homes], results: Mapping[int, Var]
) -> Iterator[tuple[Var, Var]]:
    """Pairs of an array and the one that it starts as a copy of, the most pressing first."""
    params = {block.label: block.params for block in function.blocks}
    pairs: list[tuple[Operand, Operand]] = []
    for x in (x for block in function.blocks for x in block.body):
        if isinstance(x, Apply) and x.op is core.put:
            pairs.append((x.result, x.args[0]))
        elif isinstance(x, Call):
            pairs += [(x.results[at], x.args[param]) for at, param in homes[x.callee].items()]
    depth = Counter(label for labels in Flow(function).loops.values() for label in labels)
    for block in sorted(function.blocks, key=lambda x: -depth[x.label]):
        for jump in jumps(block.terminator):
            pairs += zip(params[jump.target], jump.args, strict=True)
        if isinstance(end := block.terminator, Return):
            pairs += [(home, end.values[at]) for at, home in results.items()]
    return ((both[0], both[1]) for pair in pairs if len(both := arrays_in(pair)) == 2)


class Assignment:
    """`owner` maps each array that needs a buffer to the one array that names that buffer.

    An array in `fused` has none: each element is computed where the array's one reader needs it.
    Nor does one in `outside`, which is read where the caller of the program keeps it.
    `results` has, for each array that is returned, the parameter or new variable that it goes to.
    """

    def __init__(
        self, function: Function, homes: Mapping[str, Homes], outside: Sequence[Var]
    ) -> None:
        self._homes, own = homes, homes[function.name]
        self.fused = _fusible(function)
        self.results = {
            at: function.params[own[at]] if at in own else Var(x)
            for at, x in enumerate(function.result_types)
            if x.shape
        }
        given = {*arrays_in(function.params), *self.results.values()}
        arrays = [*self.results.values(), *arrays_in(defined_in(function.blocks))]
        self.owner = {x: x for x in arrays if x not in self.fused and x not in outside}
        self._members = {x: [x] for x in self.owner}
        self._clashes: dict[Var, set[Var]] = defaultdict(set)
        flow = Flow(function)
        for block in function.blocks:
            self._find_clashes(
                block, chain(*map(flow.live_in.__getitem__, flow.successors[block.label]))
            )
        self._clash(given, given)
        self._clash(given - set(self.results.values()), self.owner)
        for new, old in _successions(function, homes, self.results):
            if new in self.owner and old in self.owner:
                self._join(new, old)
        # What is left takes turns in as few buffers as will do, so that they stay in the cache.
        kept: list[Var] = []
        for x in [x for x in self._members if given.isdisjoint(self._members[x])]:
            if not any(self._join(earlier, x) for earlier in kept):
                kept.append(x)

    def _clash(self, first: Iterable[Var], second: Iterable[Var]) -> None:
        others = set(second)
        for x in first:
            self._clashes[x] |= others - {x}
            for other in others - {x}:
                self._clashes[other].add(x)

    def _join(self, first: Var, second: Var) -> bool:
        kept, gone = self.owner[first], self.owner[second]
        if kept is gone or buffer_type(kept.type) != buffer_type(gone.type):
            return kept is gone
        if not self._clashes[kept].isdisjoint(self._members[gone]):
            return False
        self._clashes[kept] |= self._clashes.pop(gone, set())
        self._members[kept] += (moved := self._members.pop(gone))
        self.owner |= dict.fromkeys(moved, kept)
        return True

    def _find_clashes(self, block: Block, live_out: Iterable[Var]) -> None:
        live = set(arrays_in([*live_out, *reads(block.terminator)]))
        for x in reversed(block.body):
            made = arrays_in(writes(x))
            if made and made[0] in self.fused:
                continue
            self._clash(made, [*live, *made])
            for result in made:
                self._clash([result], self._read_meanwhile(x, result))
            live = live.difference(made).union(self._leaves(reads(x)))
        params = arrays_in(block.params)
        self._clash(params, [*live, *params])

    def _leaves(self, operands: Iterable[Operand]) -> Iterator[Var]:
        for x in arrays_in(operands):
            yield from self._leaves(self.fused[x].args) if x in self.fused else [x]

    def _read_meanwhile(self, x: Instruction, result: Var) -> Iterator[Var]:
        """The arrays of which any element may be read after one of `result` is written."""
        if isinstance(x, Call):
            home = self._homes[x.callee].get(x.results.index(result))
            yield from arrays_in(arg for at, arg in enumerate(x.args) if at != home)
        elif isinstance(x, Apply) and x.op.family is ELEMENTWISE:
            for arg in x.args:
                yield from (
                    self._read_meanwhile(self.fused[arg], result) if arg in self.fused else ()
                )
        else:
            yield from self._leaves(reads(x)[isinstance(x, Apply) and x.op is core.put :])


def _fusible(function: Function) -> dict[Operand, Apply]:
    readers = Counter(x for block in function.blocks for node in nodes(block) for x in reads(node))
    fused: dict[Operand, Apply] = {}
    for block in function.blocks:
        made: dict[Operand, Apply] = {}
        # How many arrays lie behind each, which bounds the depth of the tracing of an element.
        weights: Counter[Operand] = Counter()
        for x in (x for x in block.body if isinstance(x, Apply)):
            for at, arg in enumerate(x.args):
                if arg in made and readers[arg] == 1 and _reads_once(x, at, made[arg]):
                    fused[arg] = made[arg]
                    weights[x.result] += weights[arg] + 1
            lazy = x.op.family is ELEMENTWISE or x.op is core.take
            if lazy and x.result.type.shape and weights[x.result] < _MOST_FUSED:
                made[x.result] = x
    return fused


def _reads_once(x: Apply, at: int, source: Apply) -> bool:
    """Whether `x` may compute the elements of an operand as it goes."""
    if x.op is core.put:
        # It could otherwise read what it has just written.
        return at > 0 and not arrays_in(source.args)
    if x.op is core.contract:
        return size_of(x.result) == 1
    return x.op is not core.take or size_of(x.result) <= size_of(x.args[at])
