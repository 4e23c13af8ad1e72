"""Raise Python's recursion limit for a while."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Reentrant, because a signal handler may call a batched function.
_lock = threading.RLock()
# The limit that the user set, and then one for each holder.
_limits: list[int] = []


@contextmanager
def recursion_limit(times: int) -> Iterator[None]:
    """Allow at least `times` the usual number of frames. Threads may overlap."""
    with _lock:
        if not _limits:
            _limits.append(sys.getrecursionlimit())
        _limits.append(limit := min(_limits[0] * times, 2**31 - 1))
        sys.setrecursionlimit(max(_limits))
    try:
        yield
    finally:
        with _lock:
            del _limits[_limits.index(limit, 1)]
            sys.setrecursionlimit(max(_limits))
            if len(_limits) == 1:
                _limits.clear()
