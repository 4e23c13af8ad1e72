"""Run a compiled program over a batch: choose its form, its tiles and its threads."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from autobatch.engines.interface import Outcome
from autobatch.engines.native.callbacks import Callback
from autobatch.engines.native.collector import HEAP_BYTES
from autobatch.engines.native.forms import Forms
from autobatch.engines.native.layout import (
    CODE_BITS,
    CONTEXT_BYTES,
    NO_FAILURE,
    Job,
)
from autobatch.engines.native.packed import MOST_PACKETS
from autobatch.engines.native.runtime import STACK_MARGIN_BYTES
from autobatch.engines.native.workers import POOL, Task, address, thread_count
from autobatch.instructions import Array, DType, Operand, Program, UnsupportedError
from autobatch.lowering.scalarisation import element_count, from_columns, to_columns

MOST_ELEMENTS = 20_000
_MOST_STACK_BYTES, _PACKED_STACK_BYTES = 256 << 20, 16 << 20
# A job that is expected to take less than this is not worth waking a thread for.
_SHARED_SECONDS = 60e-6
_TILES_EACH = 4
_TILE_SECONDS = 10e-6
# The two forms race on this fraction of a batch, if that is enough members to tell.
_RACE_SHARE, _FEWEST_RACED = 16, 256
# They race again once this many times the cost of the race has been spent on calls.
_RACE_INTERVAL = 200
# A short race understates the packed form, whose queues grow with the tile.
_PACKED_HANDICAP = 1.05
# Compiling the packed form may take this long, and this many times the scalar form's work.
_FREE_SECONDS, _PACKING_SHARE = 0.5, 20


class NativeEngine:
    """Runs whichever of the two forms is faster. They give the same bits."""

    def __init__(self, program: Program) -> None:
        if program.foreign and (count := element_count(program)) > MOST_ELEMENTS:
            raise UnsupportedError(
                f"beside a primitive, the native engine keeps arrays in lanes, and these would "
                f"take {count} instructions, where the limit is {MOST_ELEMENTS}",
                'Use engine="auto" or engine="stackless".',
            )
        self._program, self._forms = program, (forms := Forms(program))
        self._seconds_each = math.inf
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
    ) -> Outcome:
        forms, callback, packed_bytes = self._forms, None, _PACKED_STACK_BYTES
        if forms.has_foreign:
            slots: dict[Operand, Array] = dict(zip(self._program.shared, shared, strict=True))
            callback = Callback(list(forms.program.functions.values()), slots)
            packed_bytes = _MOST_STACK_BYTES // 4
        types, delivered = self._program.main.result_types, []
        if forms.hoisted.steps:
            shared = [*shared, *forms.hoisted.values(self._program.shared, shared)]
        if forms.strategy != "lanes":
            delivered = [np.empty((size, *x.sizes), x.dtype) for x in types if x.shape]
            inputs = [x if x.ndim == 1 else _addresses(x) for x in (*batched, *delivered)]
        else:
            inputs = to_columns(batched)
        heap_bytes = HEAP_BYTES * forms.has_handles
        outputs = [_column(size, x.dtype) for x in forms.program.main.result_types]
        codes = np.zeros(size, np.int32) if keep_going else None
        words = [0, 0, 0, 0, NO_FAILURE, 0 if codes is None else address(codes), forms.scalar, 0]
        words += [packed_bytes, heap_bytes, callback.address if callback else 0, 0]
        words += [len(shared) + 1, *map(_as_word, shared), max_stack_depth]
        words += map(address, (*inputs, *outputs))
        frames = min(_MOST_STACK_BYTES, max_stack_depth * forms.frame_bytes) + forms.buffer_bytes
        task = partial(
            Task,
            CONTEXT_BYTES + heap_bytes + STACK_MARGIN_BYTES + packed_bytes + frames,
            (self, batched, inputs, shared, *outputs, *delivered, codes),
        )
        if not forms.packed:
            self._consider_packing(task, words, size)
        if forms.packed and self._seconds_to_race <= 0 and size >= _RACE_SHARE * _FEWEST_RACED:
            self._race(task, words, min(size // _RACE_SHARE, forms.most_rows))
        # Foreign code runs on the caller's thread, whose state it may depend on.
        threads = (
            thread_count() if size * self._seconds_each > _SHARED_SECONDS and not callback else 1
        )
        seconds, first = self._time(task, words, size, threads, self._packed)
        self._seconds_each = seconds * threads / size
        self._seconds_to_race -= seconds
        self._seconds_to_pack -= seconds
        if callback and first < 0:
            raise callback.error
        if forms.strategy != "lanes":
            results = [(delivered if x.shape else outputs).pop(0) for x in types]
        else:
            results = from_columns(size, outputs, types)
        return Outcome(
            results,
            forms.failures,
            codes,
            None if first == NO_FAILURE else divmod(first, 1 << CODE_BITS),
        )

    def _consider_packing(
        self, task: Callable[[list[int]], Task], words: list[int], size: int
    ) -> None:
        ahead = 0.0
        if self._seconds_to_pack > 0 and (sample := min(size // _RACE_SHARE, _FEWEST_RACED)):
            ahead = self._time(task, words, sample, 1, packed=False)[0] * size / sample
        if ahead >= self._seconds_to_pack:
            self._forms.compile_packed()

    def _race(self, task: Callable[[list[int]], Task], words: list[int], size: int) -> None:
        """Time both forms on the first members."""
        # The first run warms the caches and touches the memory.
        _, scalar, packed = (self._time(task, words, size, 1, x)[0] for x in (True, False, True))
        self._packed = packed < scalar * _PACKED_HANDICAP
        self._seconds_to_race = _RACE_INTERVAL * (scalar + 2 * packed)

    def _time(
        self,
        task: Callable[[list[int]], Task],
        words: list[int],
        size: int,
        threads: int,
        packed: bool,
    ) -> tuple[float, int]:
        """Run the first `size` members. Gives the seconds taken, and the first failure."""
        share = -(-size // (_TILES_EACH * threads)) if threads > 1 else size
        if share > (group := MOST_PACKETS * self._forms.target.width):
            # Cheap members come in long tiles, so that handing tiles out costs little.
            cheap = int(_TILE_SECONDS / (self._seconds_each + 1e-12))
            share = min(share, max(self._forms.most_rows, cheap))
            share += -share % group
        words[Job.SIZE], words[Job.TILE] = size, share
        words[Job.RUN_PACKED] = self._forms.packed if packed else 0
        job = task(words)
        started = time.perf_counter()
        POOL.run(job, min(threads, -(-size // share)))
        return time.perf_counter() - started, job.words[Job.FIRST_FAILURE]


def _as_word(shared: Array) -> int:
    """An array's address, or a scalar's own bits."""
    return (
        address(shared) if shared.ndim else int.from_bytes(shared.tobytes(), "little", signed=True)
    )


def _addresses(array: Array) -> Array:
    return address(array) + np.arange(len(array)) * (array.nbytes // len(array))


def _column(size: int, dtype: DType) -> Array:
    """A long one is aligned: no store straddles cache lines, and frameworks can adopt it."""
    if size < 1 << 13:
        return np.empty(size, dtype)
    padded = np.empty(size + 64, dtype)
    return padded[-address(padded) % 64 // dtype.itemsize :][:size]
