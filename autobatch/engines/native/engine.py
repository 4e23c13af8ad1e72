"""The native engine, which keeps a second program for batches in which many members fail."""

from collections.abc import Sequence

import numpy as np

from autobatch.engines.interface import Outcome, Report
from autobatch.engines.native.widths import Widths
from autobatch.instructions import Array, Failure, Program, UnsupportedError
from autobatch.lowering.failure_results import explicit_failures, return_failures
from autobatch.lowering.scalarisation import element_count

MOST_ELEMENTS = 20_000
# A batch of this many members is worth compiling again for, if one in this many fails.
_LARGE, _COMMON = 4096, 2048
# The first members of a batch this large are run ahead, to see how they fail.
_HUGE, _SAMPLE = 1 << 16, 4096


class NativeEngine:
    """Packed code gives up on a tile in which a member fails, and leaves it to the scalar form.

    So the failures that prove to be common are compiled as ordinary results.
    """

    def __init__(self, program: Program) -> None:
        if program.foreign and (count := element_count(program)) > MOST_ELEMENTS:
            raise UnsupportedError(
                f"beside a primitive, the native engine keeps arrays in lanes, and these would "
                f"take {count} instructions, where the limit is {MOST_ELEMENTS}",
                'Use engine="auto" or engine="stackless".',
            )
        self._program, self._plain = program, Widths(program)
        self._common: tuple[Failure, ...] = ()
        self._tolerant: tuple[tuple[Failure, ...], Widths] = (), self._plain
        self._has_sampled = False

    def run(
        self,
        size: int,
        batched: Sequence[Array],
        shared: Sequence[Array],
        max_stack_depth: int,
        keep_going: bool,
        report: Report | None = None,
    ) -> Outcome:
        if not keep_going or size < _LARGE or self._program.foreign:
            return self._plain.run(size, batched, shared, max_stack_depth, keep_going, report)
        if size >= _HUGE and not self._has_sampled:
            self._has_sampled = True
            self.run(_SAMPLE, [x[:_SAMPLE] for x in batched], shared, max_stack_depth, True)
        if self._tolerant[0] != (common := self._common):
            self._tolerant = common, Widths(return_failures(self._program, common))
        returned, launcher = self._tolerant
        outcome = launcher.run(size, batched, shared, max_stack_depth, True, report)
        results, failures, codes, _ = outcome
        assert codes is not None
        if np.count_nonzero(codes) * _COMMON >= size:
            seen = set(outcome.failures_met())
            possible = explicit_failures(self._program)
            self._common = tuple(x for x in possible if x in seen or x in returned)
        if not returned:
            return outcome
        # Those that were returned come first in the numbering.
        numbers = results.pop()
        if codes.any():
            numbers = np.where(codes, codes + len(returned), numbers)
        return Outcome(results, [*returned, *failures], numbers)
