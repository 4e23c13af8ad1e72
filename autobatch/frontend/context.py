"""The explicit interface: a set of functions that call each other, and their programs by stage."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import optree

from autobatch.backends import NUMPY, Backend, backend_of_tensor
from autobatch.engines import MaskedEngine
from autobatch.frontend.compilation import Compiled
from autobatch.frontend.decorator import Batched
from autobatch.frontend.options import Options
from autobatch.frontend.plain import PLAIN_RUN, run_plain
from autobatch.instructions import INT, Program, TensorType
from autobatch.lowering import StackProgram
from autobatch.tracing import Decorated

TypeInference = Callable[[list[Any]], Any]


class _Truthy(Decorated):
    """The truth of a condition, which in a dry run is a batch of one. It is traced as `bool`."""

    __wrapped__ = bool

    def __call__(self, value: Any) -> bool:
        if (backend := backend_of_tensor(value)) and backend.mode() != "eager":
            raise ValueError("a dry run needs values, so it cannot be part of a graph")
        if (array := np.asarray(value)).size != 1:
            raise ValueError(f"a dry run follows one member, but this condition is {array.shape}")
        return bool(array.item())


truthy = _Truthy()


class ContextFunction(Batched):
    def __call__(
        self,
        /,
        *args: Any,
        max_stack_depth: int | None = None,
        backend: Backend | None = None,
        stackless: bool = False,
        dry_run: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Run on a batch. A `dry_run` is the plain function, on the arguments as they are."""
        if PLAIN_RUN.get() is not None:
            return self.__wrapped__(*args, **kwargs)
        if dry_run:
            return run_plain(self.__wrapped__, args, kwargs)
        changes = {
            "max_stack_depth": max_stack_depth,
            "backend": backend,
            "engine": "stackless" if stackless else None,
        }
        options = replace(self._options, **{key: x for key, x in changes.items() if x is not None})  # type: ignore[arg-type]
        return self.call(args, kwargs, options)


class Context:
    """Functions that are batched together. Any other function that they call is a primitive."""

    def __init__(self) -> None:
        self._functions: dict[str, ContextFunction] = {}
        self._inference: dict[Any, TypeInference | None] = {}

    def batch(
        self, type_inference: TypeInference | None = None
    ) -> Callable[[Callable[..., Any]], ContextFunction]:
        """A decorator that adds a function to this context.

        `type_inference` gets the list of argument types, and gives a `TensorType`, or tuples of
        them, to merge with the inferred type of the result.
        """
        return functools.partial(self.batch_uncurried, type_inference=type_inference)

    def batch_uncurried(
        self, fn: Callable[..., Any], type_inference: TypeInference | None = None
    ) -> ContextFunction:
        """Add `fn` to this context, in place of any earlier function of its name."""
        function = ContextFunction(fn, Options(), (self._functions, self._inference))
        self._inference[function.__wrapped__] = type_inference
        self._functions[function.__wrapped__.__name__] = function
        return function

    def function_names(self) -> list[str]:
        return list(self._functions)

    def program(self, main: str) -> Program:
        """The IR of `main` as traced, for its latest signature, or at first for int64 scalars."""
        function = self._function(main)
        if function.cache.latest is None:
            code = function.__wrapped__.__code__
            self._compiled(
                main,
                [INT] * (code.co_argcount - len(function.__wrapped__.__defaults__ or ())),
                NUMPY,
            )
        assert function.cache.latest is not None
        return function.cache.latest.traced.program

    def program_compiled(
        self, main: str, sig: Sequence[Any], backend: Backend | None = None
    ) -> Program:
        """The typed and optimised IR. `sig` has each argument's type, without the batch axis."""
        return _masked(self._compiled(main, sig, backend or NUMPY), backend).compiled

    def program_lowered(
        self, main: str, sig: Sequence[Any], backend: Backend | None = None
    ) -> StackProgram:
        """The steps, registers and stacks that the masked engine runs."""
        return _masked(self._compiled(main, sig, backend or NUMPY), backend).lowered

    def lowered_for_args(
        self, name: str, args: Sequence[Any], backend: Backend | None = None
    ) -> StackProgram:
        """`program_lowered` for the signature of a batch of arguments."""
        function = self._function(name)
        arguments = function.bind(tuple(args), {}, Options(backend=backend))
        if arguments.shape is None:
            raise ValueError("none of these arguments has a batch axis")
        return _masked(function.compiled(arguments, Options(backend=backend)), backend).lowered

    def _function(self, name: str) -> ContextFunction:
        if name not in self._functions:
            raise ValueError(
                f"this context has no function {name!r}; it has {self.function_names()}"
            )
        return self._functions[name]

    def _compiled(self, main: str, sig: Sequence[Any], backend: Backend) -> Compiled:
        """An empty batch of each type stands for the signature."""

        def empty(tensor: TensorType) -> Any:
            if not isinstance(tensor, TensorType):
                raise TypeError(f"a signature is a list of TensorTypes, not of {tensor!r}")
            return np.empty((0, *tensor.sizes), tensor.dtype)

        function, options, types = (
            self._function(main),
            Options(backend=backend),
            cast(Any, tuple(sig)),
        )
        inspect.signature(function.__wrapped__).bind(*sig)
        return function.compiled(
            function.bind(tuple(optree.tree_map(empty, types)), {}, options), options
        )


def _masked(compiled: Compiled, backend: Backend | None) -> MaskedEngine:
    engine = compiled.engine("masked", backend or compiled.backend)
    assert isinstance(engine, MaskedEngine)
    return engine
