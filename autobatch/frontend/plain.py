"""Run a function for one example, as ordinary Python."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from autobatch.tracing import recursion_limit

# While true, a batched function that is called is just its Python function, as when traced.
RUNNING_PLAIN: ContextVar[bool] = ContextVar("autobatch_running_plain", default=False)
# A call through the decorator counts this many times against Python's recursion limit.
_FRAMES_PER_CALL = 3


def run_plain(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    token = RUNNING_PLAIN.set(True)
    try:
        with recursion_limit(times=_FRAMES_PER_CALL):
            return function(*args, **kwargs)
    finally:
        RUNNING_PLAIN.reset(token)
