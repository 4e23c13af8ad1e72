"""The `batch` decorator."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, overload

import numpy as np

from autobatch.backends import NUMPY, Backend
from autobatch.frontend.arguments import Arguments
from autobatch.frontend.calling import BatchedCall
from autobatch.frontend.compilation import Cache, Compiled
from autobatch.frontend.failures import Status
from autobatch.frontend.host import Registry
from autobatch.frontend.options import Options
from autobatch.frontend.plain import PLAIN_RUN, run_plain
from autobatch.instructions import Program
from autobatch.tracing import Decorated, remember_source


class Batched(Decorated):
    """A function written for one example, which takes a batch of them."""

    # TensorFlow's AutoGraph leaves alone what has this attribute.
    autograph_info__ = None

    def __init__(
        self,
        function: Callable[..., Any] | Program,
        options: Options,
        registry: Registry | None = None,
    ) -> None:
        function = function.__wrapped__ if isinstance(function, Decorated) else function
        if isinstance(function, FunctionType):
            functools.update_wrapper(self, function)
            remember_source(function)
            self._names = function.__code__.co_varnames[: function.__code__.co_argcount]
        elif isinstance(function, Program):
            self.__wrapped__, self.__name__ = function, function.entry
            self._names = tuple(x.name or f"x{at}" for at, x in enumerate(function.main.params))
        else:
            raise TypeError(f"batch takes a function made by def or lambda, not {function!r}")
        self._options, self.cache = options, Cache(function, registry)
        # In a context, plain Python would not give the primitives their batch axis.
        self._is_plain = isinstance(function, FunctionType) and registry is None

    def options(self, **changes: Any) -> "Batched":
        """The same function with other options. The two share their compiled programs."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _options=replace(self._options, **changes))
        return other

    def __repr__(self) -> str:
        return f"<batched function {self.__name__}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        named = getattr(sys.modules.get(self.__module__), self.__name__, None)
        if named is self:
            return self.__name__
        by_name = isinstance(named, Batched) and named.__wrapped__ is self.__wrapped__
        return Batched, (named if by_name else self.__wrapped__, self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if PLAIN_RUN.get() is not None and self._is_plain:
            return self.__wrapped__(*args, **kwargs)
        return self.call(args, kwargs, self._options)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options) -> Arguments:
        return Arguments(self._names, args, kwargs, options)

    def compiled(self, arguments: Arguments, options: Options) -> Compiled:
        backend = arguments.backend if options.backend in (None, NUMPY) else options.backend
        return self.cache.compiled(arguments.signature, arguments.described, backend or NUMPY)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options) -> Any:
        arguments, function = self.bind(args, kwargs, options), self.__wrapped__
        if arguments.shape is not None:
            compiled = self.compiled(arguments, options)
            replayed = (
                function
                if self._is_plain or (callable(function) and not compiled.has_foreign)
                else None
            )
            return BatchedCall(self.__name__, replayed, compiled, arguments, options).result()
        if not callable(function):
            raise TypeError("a program that was built by hand needs at least one batched argument")
        if options.errors == "raise":
            return run_plain(function, args, kwargs, args)
        errors: list[BaseException] = []
        try:
            result = run_plain(function, args, kwargs, args)
        except Exception as error:
            result = None
            errors.append(error)
        return result, Status(np.array(not errors), np.array(len(errors)), lambda *_: errors[0])


@overload
def batch(
    fn: Callable[..., Any] | Program,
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
    fn: Callable[..., Any] | Program | None = None,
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
            It may also be a `Program` that was built by hand.
        in_axes: The batch axis of every argument, or a tuple with one for each. `None` shares
            an array among all members.
        batch_ndim: How many leading axes form the batch. They broadcast as in NumPy.
        engine: "native", "stackless", "masked", or "auto" for the fastest that fits.
        backend: The array library to run on. By default it follows the inputs.
        max_stack_depth: How deep recursion may go, tail calls aside. The default is 10,000,
            or 64 inside a caller's graph.
        errors: "raise" raises the exception of the first member that fails. "status" returns
            `(result, status)` instead, with the results of all the other members.
    """
    options = Options(in_axes, batch_ndim, engine, backend, max_stack_depth, errors)
    return functools.partial(Batched, options=options) if fn is None else Batched(fn, options)
