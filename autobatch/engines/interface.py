"""What every engine takes and gives."""

import gc
import os
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from autobatch.backends import Tensor
from autobatch.instructions import Array, Failure

# An engine that the host drives takes seconds to get this deep, and goes no deeper.
MOST_HOST_DEPTH = 100_000
# A long run calls this now and then, with the number of members that are known to be done.
Report = Callable[[int], None]


class _Compiling:
    """One compilation at a time, and none while the process forks.

    The passes make many objects and no cycles, so the collector waits. It would take a third of
    the time, and more in a process that has a framework loaded.
    """

    def __init__(self) -> None:
        self._lock = lock = threading.RLock()
        self._was_collecting: list[bool] = []
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )

    def __enter__(self) -> None:
        self._lock.acquire()
        self._was_collecting.append(gc.isenabled())
        gc.disable()

    def __exit__(self, *error: object) -> None:
        if self._was_collecting.pop():
            gc.enable()
        self._lock.release()


COMPILING = _Compiling()


class Outcome(NamedTuple):
    """A failure's code is its position in `failures`, plus one. A failed member's results are junk.

    A run that kept going, or is part of a graph, has `codes`, with zero for each good member.
    Otherwise `first` is the index and the code of the first member that failed, if one did.
    """

    results: list[Tensor]
    failures: Sequence[Failure]
    codes: Tensor | None = None
    first: tuple[int, int] | None = None

    def failures_met(self) -> list[Failure]:
        """For an outcome in NumPy."""
        if self.codes is None or not self.codes.any():
            return [self.failures[self.first[1] - 1]] if self.first else []
        return [self.failures[at] for at in np.flatnonzero(np.bincount(self.codes)[1:]).tolist()]


def outcome_of(
    results: list[Tensor], failures: Sequence[Failure], codes: Array, keep_going: bool
) -> Outcome:
    if keep_going:
        return Outcome(results, failures, codes)
    failed = np.flatnonzero(codes)
    return Outcome(
        results, failures, first=(int(failed[0]), int(codes[failed[0]])) if failed.size else None
    )


class Engine(Protocol):
    """A compiled program, on its backend's tensors. Outside a graph, `size` is at least one."""

    def run(
        self,
        size: Tensor,
        batched: Sequence[Tensor],
        shared: Sequence[Tensor],
        max_stack_depth: int,
        keep_going: bool,
        report: Report | None = None,
    ) -> Outcome: ...
