"""Give the masked machine its stacks: fixed in a caller's graph, and as needed outside one."""

import math
from collections.abc import Sequence

import numpy as np

from autobatch.backends import Backend, Tensor
from autobatch.backends.interface import Flat
from autobatch.engines.interface import MOST_HOST_DEPTH, Outcome, Report, outcome_of
from autobatch.engines.masked.machine import Machine, StacksFull
from autobatch.instructions import Program, TensorType, Var
from autobatch.instructions.traversal import size_of, writes
from autobatch.lowering import add_batch_dimension, allocate_stacks, common_passes, run_passes
from autobatch.lowering.depth import TOO_DEEP
from autobatch.lowering.sweeps import failure_codes, sweeps

_CHUNK = 1 << 14
_FIRST_LEVELS = 32
_MOST_STACK_BYTES = _MOST_PASS_BYTES = 128 << 20


def _bytes(x: Var) -> int:
    return size_of(x) * x.type.dtype.itemsize


class MaskedEngine:
    def __init__(self, program: Program, backend: Backend) -> None:
        self._backend = backend
        self.compiled = run_passes(program, common_passes(backend.primops))
        self.lowered = allocate_stacks(add_batch_dimension(self.compiled))
        self._sweeps = sweeps(self.lowered)
        self.failures = list(failure_codes(self.lowered))
        self._too_deep = [at + 1 for at, x in enumerate(self.failures) if x.message == TOO_DEEP]
        self._level_bytes = sum(
            x.dtype.itemsize * math.prod(x.sizes) for x, _ in self.lowered.stacks
        )
        # What one pass computes for each member.
        self._row_bytes = 1 + max(
            sum(_bytes(x) for node in sweep.body for x in writes(node) if x.type.is_batched)
            for sweep in self._sweeps
        )
        self._staged: dict[tuple[int, bool, str], Flat | None] = {}

    def run(
        self,
        size: Tensor,
        batched: Sequence[Tensor],
        shared: Sequence[Tensor],
        max_stack_depth: int,
        keep_going: bool,
        report: Report | None = None,
    ) -> Outcome:
        backend = self._backend
        if backend.mode() != "eager":
            staged = self._stage(max_stack_depth, keep_going)
            *results, codes = (staged or self._fixed(max_stack_depth, keep_going))(
                *batched, *shared
            )
            return Outcome(results, self.failures, codes)
        depth = min(
            max_stack_depth, MOST_HOST_DEPTH, _MOST_STACK_BYTES // max(1, self._level_bytes) - 1
        )
        parts, start, chunk = [], 0, min(_CHUNK, _MOST_PASS_BYTES // self._row_bytes + 1)

        def tell(finished: int) -> None:
            if report:
                report(start + finished)

        while start < size:
            tell(0)
            count = min(chunk, size - start)
            args = [x[start : start + count] for x in batched] if count < size else batched
            try:
                with np.errstate(all="ignore"):
                    parts.append(self._run_chunk(count, args, shared, depth, keep_going, tell))
            except StacksFull:
                chunk = max(1, count // 16)
                continue
            start += count
            if not keep_going and backend.to_numpy(parts[-1][-1]).any():
                break
        *results, codes = map(backend.concatenate, zip(*parts, strict=True))
        return outcome_of(results, self.failures, backend.to_numpy(codes), keep_going)

    def _types(self) -> list[TensorType]:
        program = self.lowered
        return [x.type for x in program.params] + [x.type for x in program.shared[:-1]]

    def _fixed(self, depth: int, keep_going: bool) -> Flat:
        """A function of the inputs, whose stacks have room for `depth` calls."""

        def run(*inputs: Tensor) -> list[Tensor]:
            count, size = len(self.lowered.params), self._backend.shape(inputs[0])[0]
            shared = [*inputs[count:], self._backend.convert(np.int64(depth))]
            machine = Machine(self.lowered, self._sweeps, self._backend, size, shared, keep_going)
            return machine.run(inputs[:count], depth + 1, depth + 1)

        return run

    def _run_chunk(
        self,
        size: int,
        args: Sequence[Tensor],
        shared: Sequence[Tensor],
        depth: int,
        keep_going: bool,
        report: Report,
    ) -> list[Tensor]:
        backend = self._backend
        most_levels = _MOST_STACK_BYTES // max(1, self._level_bytes * size) + 1
        tried = min(depth, _FIRST_LEVELS) if self._level_bytes else 0
        while staged := self._stage(tried, keep_going):
            # A graph's stacks cannot grow, so it runs again with deeper ones.
            if tried > most_levels:
                raise StacksFull
            done = staged(*args, *shared)
            if tried in (0, depth) or not np.isin(backend.to_numpy(done[-1]), self._too_deep).any():
                return done
            tried = min(depth, 8 * tried)
        machine = Machine(
            self.lowered,
            self._sweeps,
            backend,
            size,
            [*shared, backend.convert(np.int64(depth))],
            keep_going,
        )
        return machine.run(args, min(_FIRST_LEVELS, most_levels), most_levels, report)

    def _stage(self, depth: int, keep_going: bool) -> Flat | None:
        key = (depth, keep_going, mode := self._backend.mode())
        if key in self._staged:
            return self._staged[key]
        opaque = not all(x.shareable for x in self.lowered.foreign.values())
        staged = self._backend.stage(self._fixed(depth, keep_going), self._types(), opaque)
        # The user's code may close over the tensors of the graph that is being built.
        if mode == "eager" or not opaque:
            self._staged[key] = staged
        return staged
