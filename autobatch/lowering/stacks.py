"""Lay a batched program out for members that each have a program counter.

A value lives in a temporary if one step both makes and uses it, and in a register if a later
step uses it. It goes on a stack only while a call that may overwrite its register is running.
"""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from autobatch.instructions import (
    INT,
    TRUE,
    Block,
    Branch,
    Builder,
    Call,
    Check,
    Const,
    Fail,
    Foreign,
    Function,
    Instruction,
    Jump,
    Label,
    Operand,
    Program,
    Return,
    Shared,
    TensorType,
    Var,
)
from autobatch.instructions.flow import Flow, call_cycles
from autobatch.instructions.printer import Printer
from autobatch.instructions.traversal import defined_in, rename, writes
from autobatch.lowering.alternatives import Slot, slots
from autobatch.lowering.batch_dimension import batched
from autobatch.lowering.depth import check_depth
from autobatch.primops import Term, core

_COUNTER = TensorType(np.int32)


@dataclass(frozen=True, slots=True)
class Exit:
    """Where `condition` holds: store these all at once, and go to the step `target`."""

    condition: Operand
    target: Operand
    stores: tuple[tuple[Var, Operand], ...]


@dataclass(frozen=True, slots=True)
class Step:
    """What the members at one program counter do: pop, compute, push, and take an exit.

    Pops read the level below the register `level`. Pushes write the level below the value that
    it has after the exit.
    """

    name: str
    # Equal for the steps of one loop or one recursion, and `None` outside those.
    cycle: Hashable
    # The program's variables that must be in registers when a member gets here.
    live: frozenset[Var]
    pops: tuple[tuple[Var, Slot], ...]
    body: tuple[Instruction, ...]
    pushes: tuple[tuple[Slot, Operand], ...]
    exits: tuple[Exit, ...]


@dataclass(frozen=True, slots=True)
class StackProgram:
    """Members start at step `start`, and are finished when `counter` is `len(steps)`.

    `prologue` runs once a call. `level` counts the recursive calls that a member is inside,
    and the last of `shared` is the limit on that. `links` are the registers through which
    functions return.
    """

    params: tuple[Var, ...]
    shared: tuple[Shared, ...]
    foreign: Mapping[str, Foreign]
    prologue: tuple[Instruction, ...]
    steps: tuple[Step, ...]
    start: int
    counter: Var
    level: Var
    links: tuple[Var, ...]
    results: tuple[Var, ...]

    @property
    def stacks(self) -> list[Slot]:
        return list({stack: None for step in self.steps for stack, _ in step.pushes})

    def __str__(self) -> str:
        show, stacks = Printer(), self.stacks
        lines = [f"stack{at}: {stack[0]}" for at, stack in enumerate(stacks)]
        lines += [f"once: {show.node(instruction)}" for instruction in self.prologue]
        for at, step in enumerate(self.steps):
            lines.append(f"step {at}, in {step.name}{' (start)' if at == self.start else ''}:")
            lines += [f"    {show.operand(x)} = pop stack{stacks.index(s)}" for x, s in step.pops]
            lines += [f"    {show.node(instruction)}" for instruction in step.body]
            lines += [f"    push stack{stacks.index(s)}, {show.operand(x)}" for s, x in step.pushes]
            for way in step.exits:
                test = "" if way.condition == TRUE else f"if {show.operand(way.condition)} "
                stores = "".join(f", {show.operand(x)} <- {show.operand(v)}" for x, v in way.stores)
                lines.append(f"    {test}go to {show.operand(way.target)}{stores}")
        return "\n".join(lines)


@dataclass
class _Layout:
    """One function, cut so that a call is the last thing in its block."""

    function: Function
    flow: Flow
    results: tuple[Var, ...]
    return_to: Var
    # For each block that follows a call, that call.
    resumed: dict[Label, Call] = field(default_factory=dict)


def allocate_stacks(program: Program) -> StackProgram:
    return _Allocator(program).result


def _cut_at_calls(function: Function, foreign: Container[str]) -> _Layout:
    blocks, resumed = [], {}
    for block in function.blocks:
        label, params = block.label, block.params
        body: list[Instruction] = []
        for x in block.body:
            if isinstance(x, Call) and x.callee not in foreign:
                resumed[after := Label()] = x
                blocks.append(Block(label, params, (*body, replace(x, results=())), Jump(after)))
                label, params, body = after, x.results, []
                continue
            if isinstance(x, Call) and any(isinstance(earlier, Check) for earlier in body):
                # Foreign code sees only the members that passed every check before it.
                blocks.append(Block(label, params, tuple(body), Jump(after := Label())))
                label, params, body = after, (), []
            body.append(x)
        blocks.append(Block(label, params, tuple(body), block.terminator))
    function = replace(function, blocks=tuple(blocks))
    results = tuple(Var(tensor, f"{function.name}.result") for tensor in function.result_types)
    return_to = Var(batched(_COUNTER), f"{function.name}.return")
    return _Layout(function, Flow(function), results, return_to, resumed)


class _Allocator:
    def __init__(self, program: Program) -> None:
        self._cycles, self._foreign = call_cycles(program), program.foreign
        self._layouts = {
            name: _cut_at_calls(program.functions[name], self._foreign)
            for name in reversed(self._cycles)
            if name not in self._foreign
        }
        order = [(x, label) for x in self._layouts.values() for label in x.flow.loops_first()]
        # Steps that call foreign code go last, which leaves the rest of each cycle together.
        order.sort(
            key=lambda at: any(
                isinstance(x, Call) and x.callee in self._foreign
                for x in at[0].flow.blocks[at[1]].body
            )
        )
        self._number = {label: Const.of(np.int32(at)) for at, (_, label) in enumerate(order)}
        self._finished = Const.of(np.int32(len(order)))
        self._counter, self._level = Var(batched(_COUNTER), "counter"), Var(batched(INT), "level")
        self._limit = Shared(INT, "max_stack_depth")
        self._entry = program.entry
        self._prologue: list[Instruction] = []
        steps = tuple(self._step(layout, layout.flow.blocks[label]) for layout, label in order)
        self.result = StackProgram(
            program.main.params,
            (*program.shared, self._limit),
            self._foreign,
            tuple(self._prologue),
            steps,
            self._number[program.main.blocks[0].label].value,
            self._counter,
            self._level,
            tuple(
                x for layout in self._layouts.values() for x in (layout.return_to, *layout.results)
            ),
            self._layouts[program.entry].results,
        )

    def _cycle(self, layout: _Layout, label: Label) -> Hashable:
        """The recursion that a block is part of, or else its innermost loop."""
        headers = [header for header, members in layout.flow.loops.items() if label in members]
        return self._cycles[layout.function.name] or (headers[-1] if headers else None)

    def _saved(self, layout: _Layout, call: Call, after: Label) -> dict[Var, Slot]:
        if call.callee not in self._cycles[layout.function.name]:
            return {}
        live = layout.flow.live_in[after]
        saved = [x for x in defined_in(layout.function.blocks) if x in live and x.type.is_batched]
        saved.append(layout.return_to)
        return dict(zip(saved, slots(saved), strict=True))

    def _step(self, layout: _Layout, block: Block) -> Step:
        builder = Builder()
        level = Term(builder, self._level)
        # The value that each register has by now, where this step has changed it.
        now: dict[Var, Operand] = {}
        pops: list[tuple[Var, Slot]] = []
        pushes: list[tuple[Slot, Operand]] = []
        if resumed := layout.resumed.get(block.label):
            now.update(zip(block.params, self._layouts[resumed.callee].results, strict=True))
            for register, stack in self._saved(layout, resumed, block.label).items():
                now[register] = popped = Var(register.type, register.name)
                pops.append((popped, stack))
            if pops:
                now[self._level] = (level := level - 1).operand
        call = None
        for instruction in (rename(x, now) for x in block.body):
            if isinstance(instruction, Call) and instruction.callee not in self._foreign:
                call = instruction
            elif any(not x.type.is_batched for x in writes(instruction)):
                self._prologue.append(instruction)
            else:
                builder.current.body.append(instruction)
                now |= {result: result for result in writes(instruction)}
        changed = {x: now[x] for x in (self._level, layout.return_to) if x in now}

        def going(jump: Jump, condition: Operand = TRUE) -> Exit:
            stores = changed | {
                x: v for x, v in now.items() if x in layout.flow.live_in[jump.target]
            }
            stores.update(zip(layout.flow.blocks[jump.target].params, jump.args, strict=False))
            return Exit(condition, self._number[jump.target], tuple(stores.items()))

        exits: list[Exit] = []
        match rename(block.terminator, now):
            case Jump(after) as jump if call:
                stores = dict(going(jump).stores)
                if saved := self._saved(layout, call, after):
                    builder.location = call.location
                    check_depth(level, self._limit)
                    pushes += [(stack, now.get(x, x)) for x, stack in saved.items()]
                    stores = {} if pops else {self._level: (level + 1).operand}
                callee = self._layouts[call.callee]
                stores.update(zip(callee.function.params, call.args, strict=True))
                stores[callee.return_to] = self._number[after]
                exits = [Exit(TRUE, self._number[callee.flow.entry], tuple(stores.items()))]
            case Jump() as jump:
                exits = [going(jump)]
            case Branch(condition, then, otherwise):
                exits = [
                    going(then, condition),
                    going(otherwise, builder.apply(core.invert, condition)),
                ]
            case Return(values):
                last = layout.function.name == self._entry
                target = self._finished if last else changed.pop(layout.return_to, layout.return_to)
                exits = [
                    Exit(
                        TRUE, target, (*changed.items(), *zip(layout.results, values, strict=True))
                    )
                ]
            case Fail(failure):
                builder.current.body.append(Check(TRUE, failure))
        live = frozenset((*layout.flow.live_in[block.label], *(() if resumed else block.params)))
        name, body = layout.function.name, tuple(builder.current.body)
        return Step(
            name,
            self._cycle(layout, block.label),
            live,
            tuple(pops),
            body,
            tuple(pushes),
            tuple(exits),
        )
