"""The threads that share a job's tiles, and the memory that each uses as its stack."""

import ctypes
import mmap
import os
import threading
from array import array
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from queue import SimpleQueue

import numpy as np

from autobatch.engines.native.layout import Job
from autobatch.engines.native.runtime import runtime
from autobatch.instructions import Array

# Memory of these sizes is kept for later calls. Only the pages that are used take memory.
_KEPT_BYTES = (128 << 20, 896 << 20)
_HEADER_BYTES = object.__basicsize__
_read_word = ctypes.c_int64.from_address


# Set by a caller that shares the machine with others, such as a worker of a cluster.
THREAD_SHARE: ContextVar[int | None] = ContextVar("autobatch_threads", default=None)


def thread_count() -> int:
    """The environment variable AUTOBATCH_THREADS, or the cores that this call may use."""
    if text := os.environ.get("AUTOBATCH_THREADS"):
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"AUTOBATCH_THREADS must be a positive integer, not {text!r}")
        return int(text)
    if share := THREAD_SHARE.get():
        return share
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def address(data: Array) -> int:
    """Where an array's data starts.

    That is the first field of NumPy's C structure, and reading it there takes a tenth of the
    time of `data.ctypes.data`.
    """
    return _read_word(id(data) + _HEADER_BYTES).value


class _Stack:
    def __init__(self, size: int) -> None:
        self.size = size + -size % mmap.PAGESIZE
        self._memory = np.frombuffer(mmap.mmap(-1, self.size, flags=mmap.MAP_PRIVATE), np.uint8)
        self.address = address(self._memory)


class Task:
    """A job's words, and the objects that must live for as long as any thread may work on it."""

    def __init__(self, stack_bytes: int, owned: object, words: list[int]) -> None:
        self.stack_bytes, self._owned, self.words = stack_bytes, owned, array("q", words)
        self.left: SimpleQueue[None] = SimpleQueue()


class _Pool:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stacks: dict[int, list[_Stack]] = {size: [] for size in _KEPT_BYTES}

    def run(self, task: Task, threads: int) -> None:
        """Work on `task` with up to `threads` threads, this one among them, until it is done."""
        while len(self._threads) < threads - 1:
            self._threads.append(
                threading.Thread(target=self._serve, name="autobatch", daemon=True)
            )
            self._threads[-1].start()
        try:
            for _ in range(threads - 1):
                self._tasks.put(task)
            if not self._work(task, runtime().lead):
                while task.words[Job.DONE] < task.words[Job.SIZE]:
                    task.left.get()
        except BaseException:
            task.words[Job.FIRST_FAILURE] = -1
            raise

    def _serve(self) -> None:
        while True:
            task = self._tasks.get()
            # A thread that gets no memory for its stack leaves the work to the others.
            with suppress(OSError):
                self._work(task, runtime().work)
            task.left.put(None)
            del task

    def _work(self, task: Task, function: Callable[[int, int, int], int]) -> int:
        size = next((x for x in _KEPT_BYTES if task.stack_bytes <= x), task.stack_bytes)
        kept = self._stacks.get(size, [])
        try:
            stack = kept.pop()
        except IndexError:
            stack = _Stack(size)
        done = function(task.words.buffer_info()[0], stack.address, stack.size)
        kept.append(stack)
        return done


POOL = _Pool()
