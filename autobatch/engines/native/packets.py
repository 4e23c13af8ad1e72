"""Masked straight-line code on a few packets at once, whose instructions interleave."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial, reduce
from itertools import groupby

from autobatch.engines.native.assembly import Reg
from autobatch.engines.native.lanes import Lanes
from autobatch.engines.native.operations import PACKET_OPERATIONS
from autobatch.engines.native.scalar import Scalars
from autobatch.instructions import TRUE, Apply, Check, Const, Operand, Undefined, Var
from autobatch.lowering.predication import Masked


def is_uniform(step: Masked, varying: Container[Var]) -> bool:
    return isinstance(step.instruction, Apply) and step.instruction.result not in varying


class Packets:
    """`active` has a mask for each packet, of the lanes that hold a row."""

    def __init__(
        self, lanes: Lanes, scalars: Scalars, varying: Container[Var], active: Sequence[Reg]
    ) -> None:
        self.lanes, self.active = lanes, active
        self.values: dict[Operand, list[Reg]] = {}
        self._scalars, self._varying = scalars, varying

    def read(self, operand: Operand) -> list[Reg]:
        if operand in self._varying:
            return self.values[operand]
        if isinstance(operand, Const | Undefined):
            value = self.lanes.constant(getattr(operand, "value", 0), operand.type.dtype)
        else:
            value = self._scalars.read(operand)
            value = value if operand.type.shape else self.lanes.splat(value)
        return [value] * len(self.active)

    def each(self, compute: Callable[..., Reg], *args: Iterable[Reg]) -> list[Reg]:
        return [compute(*regs) for regs in zip(*args, strict=True)]

    def within(self, mask: Operand) -> list[Reg]:
        """The active lanes that are in `mask`."""
        if mask == TRUE:
            return list(self.active)
        return self.each(partial(self.lanes.op, "and"), self.active, self.read(mask))

    def union(self, masks: Iterable[Reg]) -> Reg:
        return reduce(partial(self.lanes.op, "or"), masks)

    def run(self, body: Iterable[Masked], stop: str) -> None:
        """Emit the varying steps of `body`, and jump to `stop` if an active lane fails."""
        lanes, code = self.lanes, self.lanes.code
        failures: list[list[Reg]] = []
        steps = (step for step in body if not is_uniform(step, self._varying))
        for mask, group in groupby(steps, lambda step: step.mask if step.skippable else None):
            if mask is None:
                for step in group:
                    self._step(step, failures, stop)
                continue
            run = list(group)
            made = [x.instruction.result for x in run if isinstance(x.instruction, Apply)]
            kept = {
                x: [code.variable(lanes.constant(0, x.type.dtype)) for _ in self.active]
                for x in made
            }
            with code.when(lanes.any(self.union(self.within(mask)))):
                inside: list[list[Reg]] = []
                for step in run:
                    self._step(step, inside, stop)
                self._stop_if(inside, stop)
                for x, variables in kept.items():
                    for variable, value in zip(variables, self.values[x], strict=True):
                        variable.set(value)
            self.values |= {x: [variable.get() for variable in kept[x]] for x in made}
        self._stop_if(failures, stop)

    def _step(self, step: Masked, failures: list[list[Reg]], stop: str) -> None:
        lanes, x = self.lanes, step.instruction
        if isinstance(x, Apply):
            # Only costly primops look at their mask.
            masks = self.within(step.mask) if x.op.cost > 1 else self.active
            operation = partial(PACKET_OPERATIONS[x.op], lanes, x)
            args = [self.read(arg) for arg in x.args]
            if x.op.in_order and len(args) > 1 and x.args[1] not in self._varying:
                args[1] = [self._scalars.read(x.args[1])] * len(masks)
            self.values[x.result] = self.each(operation, masks, *args)
        elif isinstance(x, Check) and x.failed not in self._varying:
            with lanes.code.when(self._scalars.read(x.failed), rare=True):
                lanes.code.jump_if(lanes.any(self.union(self.within(step.mask))), stop)
        elif isinstance(x, Check):
            failed = self.read(x.failed)
            if step.mask != TRUE:
                failed = self.each(partial(lanes.op, "and"), failed, self.read(step.mask))
            failures[:] = [
                self.each(partial(lanes.op, "or"), failed, *failures) if failures else failed
            ]

    def _stop_if(self, failures: list[list[Reg]], stop: str) -> None:
        for failed in failures:
            masks = self.each(partial(self.lanes.op, "and"), self.active, failed)
            self.lanes.code.jump_if(self.lanes.any(self.union(masks)), stop, rare=True)
