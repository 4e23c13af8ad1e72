"""The threads that share a job's tiles, and the memory that each uses as its stack."""

import ctypes
import mmap
import os
import threading
from array import array
from contextvars import ContextVar

import numpy as np

from autobatch.engines.native.layout import MAILBOX_WORDS, MOST_HELPERS, Job, Mailbox
from autobatch.engines.native.runtime import runtime
from autobatch.instructions import Array

# Memory of these sizes is kept for later calls. Only the pages that are used take memory.
_KEPT_BYTES = (128 << 20, 768 << 20)
_HEADER_BYTES = object.__basicsize__
_MEMORY_BYTES = int(Job.MEMORY_BYTES)
_read_word = ctypes.c_int64.from_address
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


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


class _Memory:
    """A thread's context, heap and stack, of at least `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size = next((x for x in _KEPT_BYTES if size <= x), size + -size % mmap.PAGESIZE)
        self._bytes = np.frombuffer(mmap.mmap(-1, self.size, flags=mmap.MAP_PRIVATE), np.uint8)
        self.address = address(self._bytes)


class _Pool:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._mailboxes = np.zeros((MOST_HELPERS, MAILBOX_WORDS), np.int64)
        self._helpers, self._hiring = 0, threading.RLock()
        self._spare: list[_Memory] = []

    def run(self, job: "array[int]", helpers: int) -> None:
        """Work on `job` with this thread and up to `helpers` more, until it is done."""
        if helpers:
            job[Job.HELPERS] = helpers = min(helpers, MOST_HELPERS)
            job[Job.MAILBOXES] = address(self._mailboxes)
            if helpers > self._helpers:
                self._hire(helpers)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = _Memory(0)
        if memory.size < job[_MEMORY_BYTES]:
            memory = _Memory(job[_MEMORY_BYTES])
        runtime().lead(job.buffer_info()[0], memory.address, memory.size)
        if memory.size in _KEPT_BYTES:
            self._spare.append(memory)

    def _hire(self, count: int) -> None:
        with self._hiring:
            while self._helpers < count:
                mailbox = self._mailboxes[self._helpers]
                mailbox[Mailbox.LOCK] = lock = _new_lock()
                _acquire(lock, 1)
                self._helpers += 1
                threading.Thread(
                    target=_serve, args=[mailbox], name="autobatch", daemon=True
                ).start()


def _serve(mailbox: Array) -> None:
    place = size = 0
    while True:
        needed = runtime().serve(address(mailbox), place, size)
        try:
            memory = _Memory(needed)
            place, size = memory.address, memory.size
        except OSError:
            # A helper that gets no memory leaves the work to the others.
            mailbox[Mailbox.JOB] = 0


POOL = _Pool()
