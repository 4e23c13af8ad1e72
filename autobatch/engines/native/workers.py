"""The threads that share a job's tiles, and the memory that each uses as its stack."""

import mmap
import os
import threading
from queue import SimpleQueue

import numpy as np

from autobatch.engines.native.layout import Job
from autobatch.engines.native.runtime import runtime
from autobatch.instructions import Array

# Stacks of this size are kept for later calls. Only the pages that are used take memory.
USUAL_STACK_BYTES = 64 << 20


def thread_count() -> int:
    """The cores that this process may use, or the environment variable AUTOBATCH_THREADS."""
    if text := os.environ.get("AUTOBATCH_THREADS"):
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"AUTOBATCH_THREADS must be a positive integer, not {text!r}")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Stack:
    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
        self.address = self._memory.ctypes.data


class _Task:
    """A job, and the objects that must live for as long as any thread may work on it."""

    def __init__(self, job: Array, stack_bytes: int, owned: object) -> None:
        self.job, self.address, self.stack_bytes, self.owned = (
            job,
            job.ctypes.data,
            stack_bytes,
            owned,
        )
        self.left: SimpleQueue[None] = SimpleQueue()


class _Pool:
    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._tasks: SimpleQueue[_Task] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stacks: list[_Stack] = []

    def run(self, job: Array, threads: int, stack_bytes: int, owned: object) -> None:
        """Work on `job` with up to `threads` threads, this one among them, until it is done."""
        task = _Task(job, stack_bytes, owned)
        while len(self._threads) < threads - 1:
            self._threads.append(
                thread := threading.Thread(target=self._serve, name="autobatch", daemon=True)
            )
            thread.start()
        try:
            for _ in range(threads - 1):
                self._tasks.put(task)
            if not self._work(task, leading=True):
                while job[Job.DONE] < job[Job.SIZE]:
                    task.left.get()
        except BaseException:
            job[Job.FIRST_FAILURE] = -1
            raise

    def _serve(self) -> None:
        while True:
            task = self._tasks.get()
            if task.job[Job.NEXT] < task.job[Job.SIZE]:
                self._work(task, leading=False)
                task.left.put(None)
            del task

    def _work(self, task: _Task, leading: bool) -> bool:
        usual = task.stack_bytes <= USUAL_STACK_BYTES
        try:
            stack = self._stacks.pop() if usual else _Stack(task.stack_bytes)
        except IndexError:
            stack = _Stack(USUAL_STACK_BYTES)
        done = (runtime().lead if leading else runtime().work)(task.address, stack.address, stack.size)
        if usual:
            self._stacks.append(stack)
        return bool(done)


POOL = _Pool()
