"""Run one compiled program over a batch: choose its form, its tiles and its threads."""

import math
import time
from array import array
from collections.abc import Sequence

import numpy as np

from autobatch.engines.interface import Outcome, Report
from autobatch.engines.native.callbacks import Callback
from autobatch.engines.native.collector import HEAP_BYTES
from autobatch.engines.native.forms import Forms
from autobatch.engines.native.layout import (
    CODE_BITS,
    CONTEXT_BYTES,
    INTERRUPTED,
    NO_FAILURE,
    STACK_MARGIN_BYTES,
    TIMED_OUT,
    Job,
)
from autobatch.engines.native.packed import MOST_PACKETS
from autobatch.engines.native.workers import POOL, address, thread_count
from autobatch.instructions import Array, DType, Operand, Program
from autobatch.lowering.scalarisation import from_columns, to_columns

_MOST_STACK_BYTES, _PACKED_STACK_BYTES = 256 << 20, 16 << 20
# LLVM may turn a recursion into a loop that needs no stack, so the depth has a limit of its own.
_MOST_DEPTH = 1 << 24
# A job that is expected to take less than this is not worth sharing.
_SHARED_SECONDS = 20e-6
_TILES_EACH = 4
_TILE_SECONDS = 5e-6
# The two forms race on this fraction of a batch, if that is enough members to tell.
_RACE_SHARE, _FEWEST_RACED = 16, 256
# A trial that takes longer than this is tried again on fewer members.
_TRIAL_SECONDS = 0.02
# They race again once this many times the cost of the race has been spent on calls.
_RACE_INTERVAL = 200
# A short race understates the packed form, whose queues grow with the tile.
_PACKED_HANDICAP = 1.05
# Compiling the packed form may take this long, and this many times the scalar form's work.
_FREE_SECONDS, _PACKING_SHARE = 0.5, 20
# An enum's members are slow to look up, and every call sets these.
_SIZE, _TILE, _RUN_PACKED, _FIRST_FAILURE, _REPORT = map(
    int, (Job.SIZE, Job.TILE, Job.RUN_PACKED, Job.FIRST_FAILURE, Job.REPORT)
)


class Launcher:
    """Runs whichever of the two forms is faster. They give the same bits."""

    def __init__(self, program: Program, narrow: bool) -> None:
        self._program, self._forms = program, (forms := Forms(program, narrow))
        self._types = program.main.result_types
        self._columns = [x.dtype for x in forms.program.main.result_types]
        self._group = MOST_PACKETS * forms.target.width
        self._seconds_each, self._blank_job = math.inf, (0, array("q"))
        self._packed, self._seconds_to_race = True, 0.0
        # A large program gets its packed form only once that may repay the time to compile it.
        self._seconds_to_pack = (forms.packing_seconds - _FREE_SECONDS) / _PACKING_SHARE
        if forms.has_foreign:
            # Foreign code is never run twice for the sake of timing it.
            self._seconds_to_pack, self._seconds_to_race = 0.0, math.inf

    def run(
        self,
        size: int,
        batched: Sequence[Array],
        shared: Sequence[Array],
        max_stack_depth: int,
        keep_going: bool,
        report: Report | None = None,
    ) -> Outcome:
        forms, types, callback, codes = self._forms, self._types, None, None
        depth, job = self._blank_job
        if depth != max_stack_depth:
            self._blank_job = _, job = max_stack_depth, self._blank(max_stack_depth)
        job = job[:]
        if forms.has_foreign:
            slots: dict[Operand, Array] = dict(zip(self._program.shared, shared, strict=True))
            callback = Callback(list(forms.program.functions.values()), slots)
            job[Job.CALLBACK] = callback.address
        if keep_going:
            job[Job.CODES] = address(codes := np.zeros(size, np.int32))
        if forms.hoisted.steps:
            shared = [*shared, *forms.hoisted.values(self._program.shared, shared)]
        if forms.strategy == "lanes":
            inputs = to_columns(batched)
        else:
            delivered = [np.empty((size, *x.sizes), x.dtype) for x in types if x.shape]
            inputs = [x if x.ndim == 1 else _addresses(x) for x in (*batched, *delivered)]
        outputs = [_column(size, dtype) for dtype in self._columns]
        limit = min(max_stack_depth, _MOST_DEPTH)
        job.extend([*map(_as_word, shared), limit, *map(address, inputs), *map(address, outputs)])
        if not forms.packed:
            self._consider_packing(job, size)
        if self._seconds_to_race <= 0 and forms.packed and size >= _RACE_SHARE * _FEWEST_RACED:
            self._race(job, min(size // _RACE_SHARE, forms.most_rows))
        # Foreign code runs on the caller's thread, whose state it may depend on.
        is_long = size * self._seconds_each > _SHARED_SECONDS
        threads = thread_count() if is_long and not callback else 1
        job[_REPORT] = id(report) if report else 0
        seconds = self._time(job, size, threads, self._packed)
        self._seconds_each = seconds * threads / size
        self._seconds_to_race -= seconds
        self._seconds_to_pack -= seconds
        if (first := job[_FIRST_FAILURE]) == INTERRUPTED and callback:
            raise callback.error
        if forms.strategy == "lanes":
            results = from_columns(size, outputs, types)
        else:
            results = [(delivered if x.shape else outputs).pop(0) for x in types]
        failure = None if first == NO_FAILURE else divmod(first, 1 << CODE_BITS)
        return Outcome(results, forms.failures, codes, failure)

    def _blank(self, max_stack_depth: int) -> "array[int]":
        """The words that all jobs with this depth start from."""
        forms, job = self._forms, array("q", bytes(8 * Job.PROGRAM))
        frames = min(_MOST_STACK_BYTES, max_stack_depth * forms.frame_bytes) + forms.buffer_bytes
        job[Job.FIRST_FAILURE], job[Job.RUN_SCALAR] = NO_FAILURE, forms.scalar
        job[Job.PACKED_BYTES] = _MOST_STACK_BYTES // 4 if forms.has_foreign else _PACKED_STACK_BYTES
        job[Job.HEAP_BYTES] = HEAP_BYTES * forms.has_handles
        stack = STACK_MARGIN_BYTES + job[Job.PACKED_BYTES] + frames
        job[Job.MEMORY_BYTES] = CONTEXT_BYTES + job[Job.HEAP_BYTES] + stack
        job[Job.SHARED_COUNT] = len(forms.program.shared)
        return job

    def _consider_packing(self, job: "array[int]", size: int) -> None:
        ahead = 0.0
        sample = min(size // _RACE_SHARE, _FEWEST_RACED)
        if 0 < self._seconds_to_pack < math.inf and sample:
            ahead = min(self._trial(job, sample, packed=False), _TRIAL_SECONDS) * size / sample
        if ahead >= self._seconds_to_pack:
            self._forms.compile_packed()

    def _race(self, job: "array[int]", size: int) -> None:
        """Time both forms on the first members."""
        # The first run also warms the caches and touches the memory.
        began, self._packed = time.perf_counter(), True
        while size >= self._group and self._trial(job, size, packed=True) == math.inf:
            size //= 8
        if size >= self._group:
            scalar, packed = (self._trial(job, size, x) for x in (False, True))
            self._packed = packed <= scalar * _PACKED_HANDICAP
        self._seconds_to_race = _RACE_INTERVAL * (time.perf_counter() - began)

    def _trial(self, job: "array[int]", size: int, packed: bool) -> float:
        """The seconds that the first `size` members take, or infinity if that is too long."""
        job = job[:]
        job[Job.TIME_LIMIT] = int(_TRIAL_SECONDS * 1e9)
        seconds = self._time(job, size, 1, packed)
        return math.inf if job[Job.FIRST_FAILURE] == TIMED_OUT else seconds

    def _time(self, job: "array[int]", size: int, threads: int, packed: bool) -> float:
        forms, share = self._forms, -(-size // (_TILES_EACH * threads)) if threads > 1 else size
        if share > self._group:
            # Cheap members come in long tiles, so that handing tiles out costs little.
            cheap = int(_TILE_SECONDS / (self._seconds_each + 1e-12))
            share = min(share, max(forms.most_rows, cheap))
            share += -share % self._group
        job[_SIZE], job[_TILE], job[_RUN_PACKED] = size, share, forms.packed if packed else 0
        if helpers := min(threads, size) - 1:
            # One member fills the lanes only if its calls branch out.
            job[Job.FINEST] = self._group // 2 if job[_RUN_PACKED] and not forms.branches else 1
            # Together they take about as much memory as the caller may.
            own = max(_MOST_STACK_BYTES // helpers, _PACKED_STACK_BYTES + (1 << 20))
            job[Job.HELPER_BYTES] = own + forms.buffer_bytes
        began = time.perf_counter()
        POOL.run(job, helpers)
        return time.perf_counter() - began


def _as_word(shared: Array) -> int:
    """An array's address, or a scalar's own bits."""
    return (
        address(shared) if shared.ndim else int.from_bytes(shared.tobytes(), "little", signed=True)
    )


def _addresses(rows: Array) -> Array:
    return address(rows) + np.arange(len(rows)) * (rows.nbytes // len(rows))


def _column(size: int, dtype: DType) -> Array:
    """A long one is aligned: no store straddles cache lines, and frameworks can adopt it."""
    if size < 1 << 13:
        return np.empty(size, dtype)
    padded = np.empty(size + 64, dtype)
    return padded[-address(padded) % 64 // dtype.itemsize :][:size]
