"""The `batch` decorator."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any, overload

import numpy as np

from autobatch.backends import Backend
from autobatch.engines import Outcome
from autobatch.frontend.arguments import Arguments, clean
from autobatch.frontend.compilation import Cache, structured
from autobatch.frontend.failures import Status, member_error
from autobatch.frontend.options import Options
from autobatch.frontend.plain import RUNNING_PLAIN, run_plain
from autobatch.tracing import Decorated, remember_source


class Batched(Decorated):
    """A function written for one example, which takes a batch of them."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        function = function.__wrapped__ if isinstance(function, Decorated) else function
        if not isinstance(function, FunctionType):
            raise TypeError(f"batch takes a function made by def or lambda, not {function!r}")
        functools.update_wrapper(self, function)
        remember_source(function)
        self._options, self._cache = options, Cache(function)

    def options(self, **changes: Any) -> "Batched":
        """The same function with other options. The two share their compiled programs."""
        other = copy.copy(self)
        other._options = replace(self._options, **changes)
        return other

    def __repr__(self) -> str:
        return f"<batched function {self.__wrapped__.__qualname__}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, options = self.__wrapped__, self._options
        if RUNNING_PLAIN.get():
            return function(*args, **kwargs)
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        arguments = Arguments(names, args, kwargs, options)
        keep_going = options.errors == "status"
        if arguments.shape is None:
            return (_plain_with_status if keep_going else run_plain)(function, args, kwargs)
        compiled = self._cache.compiled(arguments, options)
        traced, size = compiled.traced, math.prod(arguments.shape)
        if size:
            shared = arguments.shared + [clean(read()) for read in traced.captures.arrays.values()]
            outcome = compiled.engine.run(
                size, arguments.batched, shared, options.depth, keep_going
            )
        else:
            empty = [np.empty(0, x.dtype) for x in traced.program.main.result_types]
            outcome = Outcome(empty, (), np.empty(0, np.int32) if keep_going else None)
        if outcome.first:
            raise member_error(
                function, arguments, outcome.first[0], outcome.failures[outcome.first[1] - 1]
            )
        result = structured(traced.result, (x.reshape(arguments.shape) for x in outcome.results))
        if (codes := outcome.codes) is None:
            return result
        for column in outcome.results:
            column[codes != 0] = math.nan if column.dtype.kind == "f" else 0
        failures = outcome.failures
        ok = (codes == 0).reshape(arguments.shape)
        return result, Status(
            ok, lambda at: member_error(function, arguments, at, failures[codes[at] - 1])
        )


def _plain_with_status(
    function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Status]:
    errors: list[BaseException] = []
    try:
        result = run_plain(function, args, kwargs)
    except Exception as error:
        result = None
        errors.append(error)
    return result, Status(np.array(not errors), errors.__getitem__)


@overload
def batch(
    fn: Callable[..., Any],
    *,
    in_axes: Any = ...,
    batch_ndim: int = ...,
    engine: str = ...,
    backend: Backend | None = ...,
    max_stack_depth: int | None = ...,
    errors: str = ...,
) -> Batched: ...


@overload
def batch(
    *,
    in_axes: Any = ...,
    batch_ndim: int = ...,
    engine: str = ...,
    backend: Backend | None = ...,
    max_stack_depth: int | None = ...,
    errors: str = ...,
) -> Callable[[Callable[..., Any]], Batched]: ...


def batch(
    fn: Callable[..., Any] | None = None,
    *,
    in_axes: Any = 0,
    batch_ndim: int = 1,
    engine: str = "auto",
    backend: Backend | None = None,
    max_stack_depth: int | None = None,
    errors: str = "raise",
) -> Batched | Callable[[Callable[..., Any]], Batched]:
    """Make a function written for one example run over a batch. Use it bare or with options.

    Args:
        fn: A plain Python function. The functions that it calls are batched with it.
        in_axes: The batch axis of every argument, or a tuple with one for each. `None` shares
            an array among all members.
        batch_ndim: How many leading axes form the batch. They broadcast as in NumPy.
        engine: "native", "masked", or "auto" for the fastest that fits.
        backend: The array library for the masked engine. By default it follows the inputs.
        max_stack_depth: How deep recursion may go, tail calls aside. The default is 10,000.
        errors: "raise" raises the exception of the first member that fails. "status" returns
            `(result, status)` instead, with the results of all the other members.
    """
    options = Options(in_axes, batch_ndim, engine, backend, max_stack_depth, errors)
    return functools.partial(Batched, options=options) if fn is None else Batched(fn, options)
