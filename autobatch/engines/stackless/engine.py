"""Run a program without stacks, and see that each failure is the one the loop would have."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from autobatch.backends import Backend, Tensor
from autobatch.engines.evaluation import Evaluator
from autobatch.engines.interface import MOST_HOST_DEPTH, Outcome, Report, outcome_of
from autobatch.engines.stackless.execution import Execution
from autobatch.engines.stackless.plan import plan
from autobatch.engines.stackless.rows import Rows
from autobatch.instructions import Array, Failure, Operand, Program
from autobatch.instructions.flow import call_cycles
from autobatch.lowering import add_batch_dimension, common_passes, run_passes

_FIRST_SCOUT = 1 << 13


class StacklessEngine:
    def __init__(self, program: Program, backend: Backend) -> None:
        passes = common_passes(backend.primops, speculate=not backend.has_gradients)
        self.lowered = program = run_passes(program, [*passes, add_batch_dimension])
        self._backend, self._cycles = backend, call_cycles(program)
        self._plans = {name: plan(function) for name, function in program.functions.items()}
        self._reorders = any(x.fused != x.ordered for x in self._plans.values())

    def run(
        self,
        size: int,
        batched: Sequence[Tensor],
        shared: Sequence[Tensor],
        max_stack_depth: int,
        keep_going: bool,
        report: Report | None = None,
    ) -> Outcome:
        inputs: dict[Operand, Tensor] = dict(zip(self.lowered.shared, shared, strict=True))
        values, args = Evaluator(self._backend, inputs), [Rows(x) for x in batched]
        start = partial(
            Execution,
            self._plans,
            self._cycles,
            values,
            max_stack_depth=min(max_stack_depth, MOST_HOST_DEPTH),
            keep_going=keep_going,
        )

        def in_order(members: Array, most_steps: float) -> list[Failure | None]:
            """The failures of some members, with nothing run ahead of its turn."""
            again = start(len(members), fusing=False)
            for count, _ in enumerate(
                again.steps(self._plans[self.lowered.entry], [x.chosen(members) for x in args])
            ):
                if count > most_steps:
                    break
            return again.failures

        execution = start(size, fusing=True)
        steps, count = execution.steps(self._plans[self.lowered.entry], args), 0
        with np.errstate(all="ignore"):
            try:
                while True:
                    next(steps)
                    count += 1
                    if report:
                        report(execution.finished)
                    if (
                        count >= _FIRST_SCOUT
                        and count.bit_count() == 1
                        and not (keep_going or self.lowered.foreign)
                    ):
                        # Members may be waiting for work that the loop would never have reached.
                        early = np.arange(execution.running.min() + 1)
                        for member, failure in enumerate(in_order(early, count // 8)):
                            if failure:
                                execution.fail(np.array([member]), failure)
            except StopIteration as finished:
                results = [self._own(x) for x in finished.value]
            found = execution.failures
            failed = np.array(
                [at for at, x in enumerate(found) if x][: None if keep_going else 1], int
            )
            if failed.size and self._reorders:
                for member, failure in zip(failed, in_order(failed, np.inf), strict=True):
                    found[member] = failure or found[member]
        numbers = {x: at + 1 for at, x in enumerate({found[at]: None for at in failed}) if x}
        codes = np.zeros(size, np.int32)
        codes[failed] = [numbers[x] for at in failed if (x := found[at])]
        return outcome_of(results, list(numbers), codes, keep_going)

    def _own(self, rows: Rows) -> Tensor:
        """A result that shares no memory with an input."""
        return self._backend.gather(rows.base, rows.positions())
