"""Run a function for one example, as ordinary Python."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from autobatch.tracing import recursion_limit

# During such a run, the arrays that all members would share. A batched function that is called
# meanwhile is just its Python function, as it is when traced.
PLAIN_RUN: ContextVar[Sequence[Any] | None] = ContextVar("autobatch_plain_run", default=None)
# A call through the decorator counts this many times against Python's recursion limit.
_FRAMES_PER_CALL = 4


def run_plain(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    shared: Sequence[Any] = (),
) -> Any:
    token = PLAIN_RUN.set(shared)
    try:
        with recursion_limit(times=_FRAMES_PER_CALL):
            return function(*args, **kwargs)
    finally:
        PLAIN_RUN.reset(token)
