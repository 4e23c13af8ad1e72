"""`primitive` and `per_example`, which mark functions to be called rather than traced."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import optree

from autobatch.backends import backend_of_tensor
from autobatch.frontend.plain import PLAIN_RUN


class Marked:
    """`returns` is what the user declared about one member's result."""

    # TensorFlow's AutoGraph leaves alone what has this attribute.
    autograph_info__ = None

    def __init__(self, function: Callable[..., Any], returns: Any) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self.function, self.returns = function, returns

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class PerExample(Marked):
    pass


class Primitive(Marked):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Called by a function that is running for one example, it gets a batch of one."""
        if (run := PLAIN_RUN.get()) is None:
            return self.function(*args, **kwargs)
        caller = sys._getframe(1)
        outside = [
            *run,
            *caller.f_globals.values(),
            *map(caller.f_locals.get, caller.f_code.co_freevars),
        ]
        shared = {id(x) for x in outside if _has_axes(x)}

        def add_axis(x: Any) -> Any:
            if isinstance(x, bool | int | float | np.generic):
                return np.asarray(x)[None]
            return x[None] if _has_axes(x) and id(x) not in shared else x

        named = {key: add_axis(x) if _has_axes(x) else x for key, x in kwargs.items()}
        token = PLAIN_RUN.set(None)
        try:
            given: Any = args
            result = self.function(*optree.tree_map(add_axis, given), **named)
        finally:
            PLAIN_RUN.reset(token)
        return optree.tree_map(
            lambda x: x[0] if _has_axes(x) and x.shape[:1] == (1,) else x, result
        )


def _has_axes(value: Any) -> bool:
    return isinstance(value, np.ndarray) or backend_of_tensor(value) is not None


def primitive(fn: Callable[..., Any] | None = None, *, returns: Any = None) -> Any:
    """Mark a function that already takes a leading batch axis, such as a network or a gradient.

    It is called once for all the members that are waiting at it. The caller's own variables get
    the batch axis. Literals and shared arrays are passed as they are.

    Args:
        fn: The function. It must treat each row apart from the others.
        returns: One member's result: a `TensorType`, tuples of them, or a function that makes
            those from the list of argument types. By default `fn` is tried on a sample.
    """
    return functools.partial(primitive, returns=returns) if fn is None else Primitive(fn, returns)


def per_example(fn: Callable[..., Any] | None = None, *, returns: Any = None) -> Any:
    """Mark a function to be called in Python, once for each member that reaches it.

    `returns` is as for `primitive`.
    """
    return (
        functools.partial(per_example, returns=returns) if fn is None else PerExample(fn, returns)
    )
