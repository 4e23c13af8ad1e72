"""Run a program for one member. This defines what the IR means."""

from collections.abc import Generator, Hashable, Sequence
from typing import Any, cast

import numpy as np

from autobatch.instructions.errors import NOWHERE, Failure
from autobatch.instructions.nodes import (
    TRUE,
    Apply,
    Branch,
    Call,
    Check,
    Const,
    Emitter,
    Fail,
    Function,
    Jump,
    Operand,
    PrimOp,
    Program,
    Return,
    Undefined,
)

Values = Sequence[Const]


def evaluate(emitter: Emitter, op: PrimOp, args: Values, attrs: tuple[Hashable, ...]) -> Const:
    """Compute a primop on constants. The checks in its definition go to `emitter`."""
    if op.evaluate is None:
        assert op.define is not None
        return cast(Const, op.define(emitter, *args, *attrs))
    with np.errstate(all="ignore"):
        return Const.of(op.evaluate(*(arg.array for arg in args), *attrs))


def interpret(program: Program, args: Sequence[Any], shared: Sequence[Any] = ()) -> list[Any]:
    """The results of `program` for one member's `args`. Raises the error of a failed check."""
    inputs: dict[Operand, Const] = {
        slot: Const.of(value, slot.type.dtype)
        for slot, value in zip(program.shared, shared, strict=True)
    }
    given = [Const.of(x, p.type.dtype) for x, p in zip(args, program.main.params, strict=True)]
    # Frames are generators on a list, so Python's recursion limit does not apply.
    frames = [_Frame(inputs).run(program.main, given)]
    results: Values | None = None
    while frames:
        try:
            callee, given = frames[-1].send(results)  # type: ignore[arg-type]
        except StopIteration as returned:
            results = returned.value
            frames.pop()
        else:
            results = None
            frames.append(_Frame(inputs).run(program.functions[callee], given))
    return [result.array[()] for result in results or ()]


class _Frame:
    def __init__(self, inputs: dict[Operand, Const]) -> None:
        self._values = dict(inputs)

    def apply(self, op: PrimOp, *args: Operand, attrs: tuple[Hashable, ...] = ()) -> Const:
        return evaluate(self, op, self._read(args), attrs)

    def check(
        self, failed: Operand, error: type[BaseException], message: str, limit: bool = False
    ) -> None:
        self._fail_if(failed, Failure(error, message, NOWHERE, limit))

    def _fail_if(self, failed: Operand, failure: Failure) -> None:
        if self._read([failed])[0].value:
            raise failure.error(failure.message)

    def _read(self, operands: Sequence[Operand]) -> list[Const]:
        return [
            Const.of(np.zeros(x.type.sizes, x.type.dtype))
            if isinstance(x, Undefined)
            else (x if isinstance(x, Const) else self._values[x])
            for x in operands
        ]

    def run(
        self, function: Function, args: Values
    ) -> Generator[tuple[str, list[Const]], Values, Values]:
        if function.foreign:
            shared = {slot: value.array for slot, value in self._values.items()}
            rows = function.foreign(1, [x.array[None] for x in args], [True] * len(args), shared)
            return [Const.of(np.asarray(x)[0]) for x in rows]
        blocks = {block.label: block for block in function.blocks}
        block = function.blocks[0]
        while True:
            self._values.update(zip(block.params, args, strict=True))
            for instruction in block.body:
                match instruction:
                    case Apply(result, op, operands, attrs):
                        self._values[result] = self.apply(op, *operands, attrs=attrs)
                    case Check(failed, failure):
                        self._fail_if(failed, failure)
                    case Call(results, callee, operands):
                        returned = yield callee, self._read(operands)
                        self._values.update(zip(results, returned, strict=True))
            match block.terminator:
                case Return(values):
                    return self._read(values)
                case Fail(failure):
                    self._fail_if(TRUE, failure)
                case Branch(condition, then, otherwise):
                    jump = then if self._read([condition])[0].value else otherwise
                case Jump() as jump:
                    pass
            block, args = blocks[jump.target], self._read(jump.args)
