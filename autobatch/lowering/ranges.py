"""Find the range of every integer, and drop the checks and tests that those ranges settle."""

from collections import ChainMap
from collections.abc import MutableMapping
from dataclasses import replace

import numpy as np

from autobatch.instructions import (
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Const,
    Function,
    Instruction,
    Label,
    Operand,
    Program,
    Var,
    limits,
)
from autobatch.instructions.flow import Flow, with_functions
from autobatch.instructions.traversal import jumps
from autobatch.lowering import intervals
from autobatch.lowering.intervals import ANY_BOOL, RULES, Interval, hull, overlap, within
from autobatch.primops import core, defined

_UNCHECKED = {checked: op for op, checked in defined.CHECKED.items()}
_TESTED = {test: op for op, test in defined.OVERFLOWS.items()}
_COMPARISONS = (core.equal, core.not_equal, core.less, core.less_equal)
_FREE_WIDENINGS = 2
_MOST_FACTS = 64
# What is known in one place, beyond what holds wherever a variable is defined.
Facts = MutableMapping[Operand, Interval]


def apply_ranges(program: Program) -> Program:
    analysis = _Analysis(program)
    sweeps = 0
    while analysis.widen(abruptly=(sweeps := sweeps + 1) > _FREE_WIDENINGS):
        pass
    # What arrives under safe assumptions is safe to assume, and often tighter.
    analysis.assumed = analysis.arrived
    analysis.sweep()

    def rewrite(block: Block) -> Block:
        body: list[Instruction] = []
        for x in block.body:
            known = analysis.operands.get(x.result) if isinstance(x, Apply) else None
            body += _cheaper(x, known, analysis.found) if known and isinstance(x, Apply) else [x]
        return replace(block, body=tuple(body))

    functions = [
        replace(f, blocks=tuple(map(rewrite, f.blocks))) for f in program.functions.values()
    ]
    return with_functions(program, functions)


def _is_whole(operand: Operand) -> bool:
    return operand.type.dtype.kind != "f" and not operand.type.shape


class _Analysis:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._flows = {name: Flow(function) for name, function in program.functions.items()}
        self._origins: dict[Operand, Apply] = {}
        # For parameters: what came in during this sweep, and what may come round a cycle.
        self.arrived: dict[Operand, Interval] = {}
        self.assumed: dict[Operand, Interval] = {}
        self.found: dict[Operand, Interval] = {}
        self.operands: dict[Var, list[Interval]] = {}
        self._reached: set[Label] = set()

    def widen(self, abruptly: bool) -> bool:
        """Sweep once, and say whether some parameter got more than was assumed."""
        reached = len(self._reached)
        self.sweep()
        changed = len(self._reached) != reached
        for param, (low, high) in self.arrived.items():
            used = self.found.get(param, (low, high))
            if not within((low, high), used):
                changed = True
                least, most = limits(param.type.dtype)
                if abruptly:
                    low = used[0] if low >= used[0] else 0 if low >= 0 else least
                    high = used[1] if high <= used[1] else most
                self.assumed[param] = hull((low, high), used)
        return changed

    def sweep(self) -> None:
        self.arrived, self.found, self.operands = {}, {}, {}
        self._reached.add(self._program.main.blocks[0].label)
        for function in self._program.functions.values():
            self._visit(function)

    def _interval(self, operand: Operand, facts: Facts) -> Interval:
        if isinstance(operand, Const):
            return (int(operand.value),) * 2
        return facts.get(operand) or self.found.get(operand) or limits(operand.type.dtype)

    def _pass(self, target: Block, args: tuple[Operand, ...], facts: Facts) -> None:
        self._reached.add(target.label)
        for param, arg in zip(target.params, args, strict=True):
            if _is_whole(param):
                interval = self._interval(arg, facts)
                self.arrived[param] = hull(interval, self.arrived.get(param, interval))

    def _visit(self, function: Function) -> None:
        flow = self._flows[function.name]
        at_end: dict[Label, Facts] = {}
        at_start: dict[Label, Facts] = {}
        for block in function.blocks:
            if block.label not in self._reached:
                continue
            inherited = at_end.get(flow.dominators.parent[block.label], {})
            at_end[block.label] = facts = dict(at_start.get(block.label, inherited))
            # Copying every fact into every block would take quadratic time.
            for oldest in [*facts][:-_MOST_FACTS]:
                del facts[oldest]
            for param in block.params:
                known = [x[param] for x in (self.arrived, self.assumed) if param in x]
                if known:
                    self.found[param] = hull(known[0], known[-1])
            for instruction in block.body:
                match instruction:
                    case Apply():
                        self._apply(instruction, facts)
                    case Check(failed):
                        self._learn(failed, False, facts)
                    case Call(_, callee, args):
                        self._pass(self._program.functions[callee].blocks[0], args, facts)
            end = block.terminator
            for jump, holds in zip(jumps(end), (True, False), strict=False):
                here = facts
                if isinstance(end, Branch):
                    if self._interval(end.condition, facts) == (not holds,) * 2:
                        continue
                    self._learn(end.condition, holds, here := dict(facts))
                self._pass(flow.blocks[jump.target], jump.args, here)
                if len(flow.predecessors[jump.target]) == 1:
                    at_start[jump.target] = here

    def _apply(self, instruction: Apply, facts: Facts) -> None:
        result, op = instruction.result, instruction.op
        if not all(map(_is_whole, instruction.args)):
            return
        self._origins[result] = instruction
        self.operands[result] = args = [self._interval(x, facts) for x in instruction.args]
        if not _is_whole(result):
            return
        if op is core.select:
            for at, holds in ((1, True), (2, False)):
                self._learn(instruction.args[0], holds, side := ChainMap({}, facts))
                args[at] = self._interval(instruction.args[at], side)
        bounds = limits(result.type.dtype)
        if op in _TESTED:
            fits = within(RULES[_TESTED[op]](*args), limits(instruction.args[0].type.dtype))
            self.found[result] = (0, 0) if fits else ANY_BOOL
        elif op is core.invert:
            self.found[result] = (sum(bounds) - args[0][1], sum(bounds) - args[0][0])
        elif op in _UNCHECKED or op is defined.checked_cast:
            self.found[result] = overlap(RULES[_UNCHECKED.get(op, op)](*args), bounds)
        elif op in RULES and within(exact := RULES[op](*args), bounds):
            self.found[result] = exact

    def _learn(self, condition: Operand, holds: bool, facts: Facts, depth: int = 3) -> None:
        """Add to `facts` what follows from the value of a bool."""
        origin = self._origins.get(condition)
        if origin is None or not depth:
            return
        if origin.op is core.invert:
            self._learn(origin.args[0], not holds, facts, depth - 1)
        elif origin.op is (core.bitwise_and if holds else core.bitwise_or):
            for part in origin.args:
                self._learn(part, holds, facts, depth - 1)
        elif origin.op in _COMPARISONS:
            a, b = (self._interval(x, facts) for x in origin.args)
            facts.update(zip(origin.args, intervals.given(origin.op, holds, a, b), strict=True))


def _cheaper(x: Apply, args: list[Interval], found: dict[Operand, Interval]) -> list[Instruction]:
    """What to compute in place of `x`, given its operands' intervals."""
    dtype = x.result.type.dtype
    exact = all(within(a, (-core.EXACT_INTEGERS, core.EXACT_INTEGERS)) for a in args)
    low, high = found.get(x.result, ANY_BOOL)
    if (dtype.kind == "b" and low == high) or (x.op is defined.rounding_error and exact):
        return [replace(x, op=core.cast, args=(Const.of(low, dtype),), attrs=(dtype,))]
    if x.op in _UNCHECKED and within(RULES[_UNCHECKED[x.op]](*args), limits(dtype)):
        return [replace(x, op=_UNCHECKED[x.op])]
    if x.op is defined.checked_cast:
        most = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else None
        if within(args[0], (-most, most) if most else limits(dtype)):
            return [replace(x, op=core.cast)]
    if x.op is core.divide_integers and exact:
        casts = [Apply(Var(x.result.type), core.cast, (a,), (dtype,), x.location) for a in x.args]
        return [*casts, replace(x, op=core.divide, args=tuple(cast.result for cast in casts))]
    if x.op in (core.floor_divide, core.remainder):
        if all(within(a, (-core.SMALL_INTEGERS, core.SMALL_INTEGERS)) for a in args):
            return [replace(x, attrs=("small",))]
    return [x]
