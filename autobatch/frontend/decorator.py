"""The `batch` decorator."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from autobatch.backends import NUMPY, Backend
from autobatch.frontend.arguments import Arguments
from autobatch.frontend.blockwise.detection import has_dask_array
from autobatch.frontend.calling import BatchedCall
from autobatch.frontend.compilation import Cache, Compiled
from autobatch.frontend.failures import Status
from autobatch.frontend.host import Registry
from autobatch.frontend.inspecting import Subject
from autobatch.frontend.options import Options
from autobatch.frontend.plain import PLAIN_RUN, run_plain
from autobatch.frontend.progress import Progress
from autobatch.frontend.repeats import Repeat
from autobatch.frontend.structures import from_structure
from autobatch.inspection import Explanation, Profile
from autobatch.instructions import Program
from autobatch.tracing import Decorated, remember_source

if TYPE_CHECKING:
    from autobatch.frontend.blockwise.blocks import Blocks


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
        self._new_cache = functools.partial(Cache, function, registry)
        self._options, self.cache = options, self._new_cache()
        # Programs for Dask's workers. They never run here, so they hold no machine code.
        self._shipped = self._new_cache()
        # In a context, plain Python would not give the primitives their batch axis.
        self._is_plain = isinstance(function, FunctionType) and registry is None
        self._last: Repeat | None = None

    def options(self, **changes: Any) -> "Batched":
        """The same function with other options. The two share their compiled programs."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _options=replace(self._options, **changes), _last=None)
        return other

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """How this call would run: its engine, types, stacks and IR. It is traced, and not run."""
        if blocks := self._blocks(args, kwargs, self._options):
            explanation = self.subject(*blocks.template.example()).explain()
            return replace(explanation, shape=tuple(map(sum, blocks.chunks)))
        return self.subject(args, kwargs).explain()

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Run this call slowly, and count the executions and the members of each source line."""
        if isinstance(self.__wrapped__, Program):
            raise TypeError("a program that was built by hand has no source lines to profile")
        return self.subject(args, kwargs).profile()

    def __repr__(self) -> str:
        return f"<batched function {self.__name__}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        named = getattr(sys.modules.get(self.__module__), self.__name__, None)
        if named is self:
            return self.__name__
        by_name = isinstance(named, Batched) and named.__wrapped__ is self.__wrapped__
        return (Batched, (named, self._options)) if by_name else self.by_value()

    def by_value(self) -> Any:
        """What to pickle for a process that may not be able to import this function."""
        return Batched, (self.__wrapped__, self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if PLAIN_RUN.get() is not None and self._is_plain:
            return self.__wrapped__(*args, **kwargs)
        if (last := self._last) and not kwargs and (inputs := last.inputs(args)):
            with Progress(self.__name__, inputs[0], self._options.progress) as progress:
                outcome = last.engine.run(*inputs, last.depth, False, progress)
            self.cache.latest = last.compiled
            if outcome.first:
                arguments = self.bind(args, kwargs, self._options)
                raise self._bound(last.compiled, arguments, self._options).first_error(outcome)
            return from_structure(last.compiled.traced.result, iter(outcome.results))
        return self.call(args, kwargs, self._options)

    def _bound(self, compiled: Compiled, arguments: Arguments, options: Options) -> BatchedCall:
        return BatchedCall(self.__name__, self._as_python(compiled), compiled, arguments, options)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options) -> Arguments:
        return Arguments(self._names, args, kwargs, options)

    def compiled(
        self, arguments: Arguments, options: Options, cache: Cache | None = None
    ) -> Compiled:
        backend = arguments.backend if options.backend in (None, NUMPY) else options.backend
        cache = cache or self.cache
        return cache.compiled(arguments.signature, arguments.described, backend or NUMPY)

    def subject(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Subject:
        """A call to look into. Of Dask arrays it takes the first block."""
        options = self._options
        if blocks := self._blocks(args, kwargs, options):
            args, kwargs = blocks.first()
        arguments = self.bind(args, kwargs, options)
        if arguments.shape is None:
            raise ValueError(
                "none of these arguments has a batch axis, so the call is plain Python"
            )
        compiled = self.compiled(arguments, options)
        return Subject(
            self.__name__,
            self._as_python(compiled),
            compiled,
            arguments,
            options,
            lambda: self.compiled(arguments, options, self._new_cache()),
        )

    def _as_python(self, compiled: Compiled) -> Callable[..., Any] | None:
        """The function, if plain Python can run it for one member."""
        function = self.__wrapped__
        can_run = self._is_plain or (callable(function) and not compiled.has_foreign)
        return function if can_run else None

    def _blocks(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
    ) -> "Blocks | None":
        """The call in blocks, if it has a Dask array and a batch axis."""
        if not has_dask_array(args, kwargs):
            return None
        from autobatch.frontend.blockwise.blocks import Blocks

        blocks = Blocks(self._names, (args, kwargs), options)
        return blocks if blocks.chunks else None

    def _call_lazily(self, blocks: "Blocks", options: Options) -> Any:
        from autobatch.frontend.blockwise.graph import LazyCall
        from autobatch.frontend.blockwise.tasks import Job

        example = self.bind(*blocks.template.example(), options)
        compiled = self.compiled(example, options, self._shipped)
        plain = self._as_python(compiled)
        job = Job.of(self.__name__, self._names, plain, compiled, blocks.template, options)
        return LazyCall(job, blocks, compiled.traced).result(options.errors == "status")

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options) -> Any:
        if blocks := self._blocks(args, kwargs, options):
            return self._call_lazily(blocks, options)
        arguments, function = self.bind(args, kwargs, options), self.__wrapped__
        if arguments.shape is not None:
            compiled = self.compiled(arguments, options)
            if options is self._options and not kwargs and Repeat.suits(args, compiled, options):
                self._last = Repeat(args, arguments, compiled, options)
            return self._bound(compiled, arguments, options).result()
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
    progress: bool | None = ...,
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
    progress: bool | None = ...,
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
    progress: bool | None = None,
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
        progress: Whether to show a bar. By default a call that has run for two seconds does, in
            a terminal or a notebook.
    """
    options = Options(in_axes, batch_ndim, engine, backend, max_stack_depth, errors, progress)
    return functools.partial(Batched, options=options) if fn is None else Batched(fn, options)
