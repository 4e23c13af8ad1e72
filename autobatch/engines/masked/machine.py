"""The steps of a stack program on whole batches, in a backend's operations and fixed shapes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from autobatch.backends import Backend, State, Tensor
from autobatch.instructions import (
    Apply,
    Check,
    Const,
    Failure,
    Operand,
    PrimOp,
    TensorType,
    Undefined,
)
from autobatch.lowering import StackProgram
from autobatch.primops import core

# The most steps in one burst, and so the most levels by which a stack can grow in it.
BURST = 32
# After this many steps, the first unfinished member gets one of its own.
_FAIR_PERIOD = 16 * BURST
_INDEX = TensorType(np.int32)


def failure_codes(program: StackProgram) -> dict[Failure, int]:
    failures = {
        x.failure: None for step in program.steps for x in step.body if isinstance(x, Check)
    }
    return {failure: at + 1 for at, failure in enumerate(failures)}


class Machine:
    """A state is the next step, the steps taken, the failure codes, the registers, the stacks.

    A stack is flat: level `k` of member `i` is row `k * size + i`.
    """

    def __init__(
        self,
        program: StackProgram,
        backend: Backend,
        size: Tensor,
        shared: Sequence[Tensor],
        keep_going: bool,
    ) -> None:
        self._program, self._backend, self._size, self._keep_going = (
            program,
            backend,
            size,
            keep_going,
        )
        self._codes = failure_codes(program)
        self._registers, self._stacks = program.registers, program.stacks
        self.first_stack = 3 + len(self._registers)
        self._members = backend.arange(size)
        self._fixed: dict[Operand, Tensor] = dict(zip(program.shared, shared, strict=True))
        for x in program.prologue:
            self._fixed[x.result] = backend.apply(
                x.op, [self._read(arg, {}) for arg in x.args], x.attrs
            )
        self._steps = [partial(self._step, at) for at in range(len(program.steps))]

    def start(self, args: Sequence[Tensor], levels: int) -> State:
        program = self._program
        given = dict(zip(program.params, args, strict=True))
        given[program.counter] = self._filled(self._size, _INDEX, program.start)
        registers = [
            given[x] if x in given else self._filled(self._size, x.type) for x in self._registers
        ]
        zero, codes = self._number(0), self._filled(self._size, _INDEX)
        return [self._number(program.start), zero, codes, *registers, *self.new_stacks(levels)]

    def new_stacks(self, levels: int) -> list[Tensor]:
        return [self._filled(self._size * levels, tensor) for tensor, _ in self._stacks]

    def is_running(self, state: State) -> Tensor:
        return self._do(core.less, state[0], len(self._steps))

    def levels(self, state: State) -> Tensor:
        return state[3 + self._registers.index(self._program.level)]

    def outcome(self, state: State) -> tuple[list[Tensor], Tensor]:
        """The results, and the failure codes."""
        return [state[3 + self._registers.index(x)] for x in self._program.results], state[2]

    def burst(self, state: State) -> State:
        """Take up to `BURST` steps, each time the earliest that any member waits at."""
        backend, last = self._backend, self._do(core.add, state[1], BURST)

        def more(state: State) -> Tensor:
            return self._do(
                core.bitwise_and, self.is_running(state), self._do(core.not_equal, state[1], last)
            )

        def step(state: State) -> State:
            _, taken, *rest = backend.switch(state[0], self._steps, state)
            return [backend.least(rest[1]), self._do(core.add, taken, 1), *rest]

        state = backend.while_loop(more, step, state)
        due = self._do(core.equal, self._do(core.bitwise_and, state[1], _FAIR_PERIOD - 1), 0)
        which = backend.apply(core.cast, [due], (_INDEX.dtype,))
        return backend.switch(which, [lambda state: state, self._serve_first], state)

    def _serve_first(self, state: State) -> State:
        """See that the loop's first failure is reached, though later members never finish."""
        _, taken, codes, counter, *rest = state
        finished = len(self._steps)
        if not self._keep_going:
            unneeded = self._do(
                core.less, self._first(self._do(core.not_equal, codes, 0)), self._members
            )
            counter = self._do(core.select, unneeded, finished, counter)
        first = self._first(self._do(core.less, counter, finished))
        return [self._backend.gather(counter, first), taken, codes, counter, *rest]

    def _first(self, mask: Tensor) -> Tensor:
        return self._backend.least(self._do(core.select, mask, self._members, self._size))

    def _step(self, at: int, state: State) -> State:
        program, backend, step = self._program, self._backend, self._program.steps[at]
        registers = dict(zip(self._registers, state[3:], strict=False))
        stacks = dict(zip(self._stacks, state[self.first_stack :], strict=True))
        values: dict[Operand, Tensor] = dict(registers.items())
        active, codes = self._do(core.equal, registers[program.counter], at), state[2]
        level = registers[program.level]
        if step.pops:
            rows = self._rows(self._do(core.subtract, level, 1))
            values |= {x: backend.gather(stacks[stack], rows) for x, stack in step.pops}
        checks = []
        for x in step.body:
            if isinstance(x, Apply):
                values[x.result] = backend.apply(
                    x.op, [self._read(arg, values) for arg in x.args], x.attrs
                )
            elif isinstance(x, Check):
                checks.append(x)
        stores = {
            x: self._read(value, values)
            for x, value in step.stores
            if not isinstance(value, Undefined)
        }
        if checks:
            code = self._number(0)
            for check in reversed(checks):
                code = self._do(
                    core.select, self._read(check.failed, values), self._codes[check.failure], code
                )
            codes = self._do(core.select, active, code, codes)
            good = self._do(core.equal, code, 0)
            stores[program.counter] = self._do(
                core.select, good, stores[program.counter], len(self._steps)
            )
        for register, value in stores.items():
            registers[register] = self._do(core.select, active, value, registers[register])
        if step.pushes:
            # Other members write too, to their first free level, which saves a read.
            top = self._do(
                core.select, active, self._do(core.subtract, registers[program.level], 1), level
            )
            rows = self._rows(top)
            for stack, operand in step.pushes:
                stacks[stack] = backend.scatter(stacks[stack], rows, self._read(operand, values))
        return [*state[:2], codes, *registers.values(), *stacks.values()]

    def _rows(self, level: Tensor) -> Tensor:
        return self._do(core.add, self._do(core.multiply, level, self._size), self._members)

    def _read(self, operand: Operand, values: dict[Operand, Tensor]) -> Tensor:
        if isinstance(operand, Const):
            return self._backend.constant(operand.array)
        if isinstance(operand, Undefined):
            return self._backend.constant(np.zeros((), operand.type.dtype))
        return values[operand] if operand in values else self._fixed[operand]

    def _number(self, value: int) -> Tensor:
        return self._backend.constant(np.asarray(value, np.int32))

    def _filled(self, rows: Tensor, tensor: TensorType, value: int = 0) -> Tensor:
        member = TensorType(tensor.dtype, (size for size in tensor.shape if size is not None))
        return self._backend.fill(
            rows, self._backend.constant(np.asarray(value, tensor.dtype)), member
        )

    def _do(self, op: PrimOp, *args: Tensor) -> Tensor:
        """Apply a primop. A Python int stands for an int32."""
        return self._backend.apply(op, [self._number(x) if type(x) is int else x for x in args], ())
