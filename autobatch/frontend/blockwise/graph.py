"""Build the Dask graph of a call: a task for each block, and a lazy array for each result."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from autobatch.backends import as_numpy
from autobatch.frontend.blockwise.blocks import Blocks, as_dask
from autobatch.frontend.blockwise.tasks import Job
from autobatch.frontend.failures import Status
from autobatch.frontend.results import numbers_in, with_whole_complex
from autobatch.frontend.structures import from_structure
from autobatch.instructions import Array
from autobatch.tracing import Traced


class LazyCall:
    """Nothing here computes anything, until `error` is asked about a member."""

    def __init__(self, job: Job, blocks: Blocks, traced: Traced) -> None:
        self._name, self._traced, self._blocks = job.name, traced, blocks
        # A key of its own, so that it is sent to each worker once.
        self._job = dask.delayed(job, name=f"job-{tokenize(job)}", traverse=False)
        self._axes = tuple(range(len(blocks.chunks)))
        self._ends = blocks.ends()
        captured = [as_dask(as_numpy(read())) for read in traced.captures.arrays.values()]
        counts = [len(slot.batch) for slot in blocks.template.slots] + [0] * len(captured)
        # Each input of a task, with a label for each of its axes. A member's own are whole.
        self._inputs: list[Any] = [(x, (axis,)) for axis, x in enumerate(self._ends)]
        labels = itertools.count(len(self._axes))
        for array, count in zip([*blocks.arrays, *captured], counts, strict=True):
            own = itertools.islice(labels, array.ndim - count)
            self._inputs.append((array, (*self._axes[len(self._axes) - count :], *own)))

    def result(self, has_status: bool) -> Any:
        known, outcomes = self._traced.result, self._for_each_block(Job.results, len(self._axes))
        empty = (np.empty((0, *x.sizes), x.dtype) for x in self._traced.program.main.result_types)
        whole = with_whole_complex(known)
        examples = [x for _, x in numbers_in(whole, from_structure(known, empty))]
        arrays = (self._part(outcomes, at, x) for at, x in enumerate(examples))
        if not has_status:
            return from_structure(whole, arrays)
        ok = self._part(outcomes, len(examples), np.empty(0, bool))
        return from_structure(whole, arrays), LazyStatus(ok, self.error)

    def error(self, index: Sequence[int]) -> BaseException | None:
        if len(index) != len(self._axes):
            raise IndexError(f"the batch has {len(self._axes)} axes, but the index is {index}")
        all_ends = dask.compute(*self._ends)
        member = [range(ends[-1])[at] for ends, at in zip(all_ends, index, strict=True)]
        block = tuple(int(np.searchsorted(*x, "right")) for x in zip(all_ends, member, strict=True))
        (error,) = self._for_each_block(Job.error, tuple(member)).to_delayed()[block].compute()
        return error  # type: ignore[no-any-return]

    def _for_each_block(self, method: Callable[..., list[Any]], setting: Any) -> Any:
        """In the form of an array, whose blocks are really the lists that `method` gives."""
        return da.blockwise(
            method,
            self._axes,
            *(self._job, None, setting, None),
            *(x for pair in self._inputs for x in pair),
            token=self._name.strip("<>"),
            adjust_chunks=dict(enumerate(self._blocks.chunks)),
            align_arrays=False,
            concatenate=True,
            meta=np.empty((0,) * len(self._axes), object),
        )

    def _part(self, outcomes: Any, at: int, example: Array) -> Any:
        sizes = dict(enumerate(example.shape[1:], len(self._axes)))
        return da.blockwise(
            operator.getitem,
            (*self._axes, *sizes),
            *(outcomes, self._axes, at, None),
            token=f"{self._name.strip('<>')}-result",
            new_axes=sizes,
            align_arrays=False,
            meta=np.empty((0,) * (len(self._axes) + len(sizes)), example.dtype),
        )


class LazyStatus(Status):
    """`ok` is a Dask array, and `error` computes the one block that holds its member."""

    def __init__(self, ok: Any, error: Callable[[Sequence[int]], BaseException | None]) -> None:
        self.ok, self._error = ok, error

    def error(self, index: int | tuple[int, ...] = ()) -> BaseException | None:
        return self._error(index if isinstance(index, tuple) else (index,))
