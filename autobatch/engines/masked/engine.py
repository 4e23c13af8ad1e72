"""Drive the masked machine from the host: in chunks of members, on stacks that grow."""

from collections.abc import Sequence

import numpy as np

from autobatch.backends import Backend
from autobatch.engines.interface import Outcome
from autobatch.engines.masked.machine import BURST, Machine, failure_codes
from autobatch.instructions import Array, Program
from autobatch.lowering import add_batch_dimension, allocate_stacks, common_passes, run_passes

_CHUNK = 1 << 14
_MOST_STACK_BYTES = 128 << 20


class MaskedEngine:
    def __init__(self, program: Program, backend: Backend) -> None:
        self._backend = backend
        program = run_passes(program, [*common_passes(backend.primops), add_batch_dimension])
        self.lowered = allocate_stacks(program)
        self._failures = list(failure_codes(self.lowered))
        self._level_bytes = max(1, sum(tensor.dtype.itemsize for tensor, _ in self.lowered.stacks))

    def run(
        self,
        size: int,
        batched: Sequence[Array],
        shared: Sequence[Array],
        max_stack_depth: int,
        keep_going: bool,
    ) -> Outcome:
        results = [np.empty(size, x.type.dtype) for x in self.lowered.results]
        codes = np.zeros(size, np.int32)
        depth = min(max_stack_depth, _MOST_STACK_BYTES // self._level_bytes // 2 - BURST)
        shared = [*shared, np.asarray(depth, np.int32)]
        start, chunk = 0, _CHUNK
        while start < size:
            members = slice(start, min(size, start + chunk))
            count = members.stop - start
            with np.errstate(all="ignore"):
                done = self._run_chunk(count, [x[members] for x in batched], shared, keep_going)
            if done is None:
                chunk = max(1, count // 16)
                continue
            for whole, part in zip((*results, codes), done, strict=True):
                whole[members] = part
            if not keep_going and (failed := np.flatnonzero(codes[members])).size:
                first = start + int(failed[0])
                return Outcome(results, self._failures, first=(first, int(codes[first])))
            start += count
        return Outcome(results, self._failures, codes if keep_going else None)

    def _run_chunk(
        self, size: int, args: Sequence[Array], shared: Sequence[Array], keep_going: bool
    ) -> list[Array] | None:
        """The results and the codes, or `None` if this many members' stacks do not fit."""
        backend = self._backend
        machine = Machine(self.lowered, backend, size, shared, keep_going)
        levels = 0
        state = machine.start(args, levels)
        while machine.is_running(state):
            needed = BURST + 1 - int(backend.least(-machine.levels(state)))
            if needed > levels:
                if 2 * needed * size * self._level_bytes > _MOST_STACK_BYTES and size > 1:
                    return None
                used, levels = backend.arange(levels * size), 2 * needed
                pairs = zip(machine.new_stacks(levels), state[machine.first_stack :], strict=True)
                state[machine.first_stack :] = [
                    backend.scatter(new, used, old) for new, old in pairs
                ]
            state = machine.burst(state)
        results, codes = machine.outcome(state)
        return [*results, codes]
