"""Compile a program to machine code, and run it over a batch."""

import time
from collections.abc import Sequence

import numpy as np

from autobatch.engines.native.assembly import Module
from autobatch.engines.native.jit import compile_module, link
from autobatch.engines.native.layout import (
    BYTES_PER_TICK,
    CODE_BITS,
    NO_FAILURE,
    PACKED_STACK_BYTES,
    Job,
)
from autobatch.engines.native.loops import PackedLoop
from autobatch.engines.native.operations import OPERATIONS, SCALAR_OPERATIONS
from autobatch.engines.native.packed import MOST_PACKETS, MOST_ROWS, PackedFunction
from autobatch.engines.native.runtime import STACK_MARGIN_BYTES, runtime
from autobatch.engines.native.scalar import Unit, scalar_module, ticks
from autobatch.engines.native.target import current_target
from autobatch.engines.native.workers import POOL, thread_count
from autobatch.engines.outcome import Outcome
from autobatch.instructions import FALSE, Array, Program
from autobatch.lowering import PACKING_PASSES, common_passes, run_passes
from autobatch.lowering.predication import predicate
from autobatch.lowering.scheduling import varying_values
from autobatch.primops import PRIMOPS

_MOST_STACK_BYTES = 256 << 20
# A job that is expected to take less than this is not worth waking a thread for.
_SHARED_SECONDS = 60e-6


class NativeEngine:
    def __init__(self, program: Program) -> None:
        target = current_target()
        self.lowered = program = run_passes(
            program, [*common_passes(SCALAR_OPERATIONS), *PACKING_PASSES]
        )
        expanded = {op for op in PRIMOPS.values() if op not in OPERATIONS}
        kernels = {
            name: predicate(function, expanded) for name, function in program.functions.items()
        }
        unit = Unit(program, target, varying_values(kernels, program.entry))
        packed = Module()
        for kernel in kernels.values():
            (PackedFunction if kernel.again == FALSE else PackedLoop)(unit, packed, kernel).emit()
        unit.define_tile(packed, "packed")
        objects = [compile_module(target, scalar_module(unit), optimise=True), compile_module(target, packed, optimise=False)]
        forms = ("scalar_tile", "packed_tile")
        self._library = link(objects, runtime().exports, forms)
        self._forms = [self._library[form] for form in forms]
        self._failures = list(unit.codes)
        self._group = MOST_PACKETS * target.width
        recursive = [f for name, f in program.functions.items() if unit.cycles[name]]
        self._frame_bytes = BYTES_PER_TICK * sum(map(ticks, recursive))
        self._seconds_each = float("inf")

    def run(
        self,
        size: int,
        batched: Sequence[Array],
        shared: Sequence[Array],
        max_stack_depth: int,
        keep_going: bool,
    ) -> Outcome:
        results = [np.empty(size, x.dtype) for x in self.lowered.main.result_types]
        codes = np.zeros(size, np.int32) if keep_going else None
        threads = thread_count() if size * self._seconds_each > _SHARED_SECONDS else 1
        share = -(-size // (4 * threads if threads > 1 else 1))
        tile = min(MOST_ROWS, share if share < self._group else share + -share % self._group)
        words = [
            0,
            0,
            size,
            tile,
            NO_FAILURE,
            0 if codes is None else codes.ctypes.data,
            *self._forms,
            len(shared) + 1,
        ]
        words += [
            x.ctypes.data if x.ndim else int.from_bytes(x.tobytes(), "little", signed=True)
            for x in shared
        ]
        words += [max_stack_depth, *(x.ctypes.data for x in (*batched, *results))]
        job = np.array(words, np.int64)
        stack = (
            STACK_MARGIN_BYTES
            + PACKED_STACK_BYTES
            + min(_MOST_STACK_BYTES, max_stack_depth * self._frame_bytes)
        )
        started = time.perf_counter()
        threads = min(threads, -(-size // tile))
        POOL.run(job, threads, stack + -stack % 4096, (self, batched, shared, results, codes))
        self._seconds_each = (time.perf_counter() - started) * threads / size
        if (first := int(job[Job.FIRST_FAILURE])) != NO_FAILURE:
            return Outcome(results, self._failures, first=divmod(first, 1 << CODE_BITS))
        return Outcome(results, self._failures, codes)
