"""A call that is bound and traced, for `explain`, `profile` and `check` to look into."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from autobatch.backends import NUMPY, Backend, Tensor, as_numpy
from autobatch.frontend.arguments import Arguments
from autobatch.frontend.calling import BatchedCall
from autobatch.frontend.compilation import Compiled
from autobatch.frontend.options import Options
from autobatch.inspection import (
    Explanation,
    Lockstep,
    Names,
    Passed,
    Profile,
    count_lines,
    spelled,
)
from autobatch.instructions import Array, Program
from autobatch.tracing import Argument, Input
from autobatch.type_inference import Structure


class Subject:
    """`retrace` compiles the same call afresh. `plain` is the function as Python, if it has one."""

    def __init__(
        self,
        name: str,
        plain: Callable[..., Any] | None,
        compiled: Compiled,
        arguments: Arguments,
        options: Options,
        retrace: Callable[[], Compiled],
    ) -> None:
        self.name, self.plain, self.compiled = name, plain, compiled
        self._arguments, self._options, self._retrace = arguments, options, retrace
        self.shape, self.member = arguments.shape or (), arguments.member
        chosen = options.backend
        self.backend: Backend = chosen if chosen and chosen != NUMPY else compiled.backend

    def run(self, **changes: Any) -> Any:
        options = replace(self._options, **changes)
        return BatchedCall(self.name, self.plain, self.compiled, self._arguments, options).result()

    def arrays(self, compiled: Compiled | None = None) -> tuple[list[Array], list[Array]]:
        """A program's batched inputs and its shared ones, on the host."""
        if self.backend.mode() != "eager":
            raise ValueError("this needs the arguments' values, so it cannot be part of a graph")
        shared = self._shared(compiled or self.compiled)
        return [*map(_on_host, self._arguments.batched)], [*map(_on_host, shared)]

    def _shared(self, compiled: Compiled) -> list[Tensor]:
        captured = compiled.traced.captures.arrays.values()
        return [*self._arguments.shared, *(read() for read in captured)]

    def profile(self) -> Profile:
        traces: list[Compiled] = []

        def trace() -> Program:
            traces.append(self._retrace())
            return traces[-1].traced.program

        depth = self._options.depth(eager=True)
        return count_lines(self.name, trace, lambda x: Lockstep(x, *self.arrays(traces[-1]), depth))

    def explain(self) -> Explanation:
        traced = self.compiled.traced
        given = [*self._arguments.batched, *self._shared(self.compiled)]
        tensors = [self.backend.convert(x) for x in given if not isinstance(x, np.ndarray)]
        engine = self.compiled.choose(self._options, self.backend, tensors)
        args, kwargs = self._arguments.described()
        inputs = {
            x.name: Passed(str(x.type), "shared" if x.shared else "batched")
            for argument in (*args, *kwargs.values())
            for x in _inputs(argument)
        }
        for slot in traced.captures.arrays:
            inputs.setdefault(slot.name, Passed(str(slot.type), "shared, from outside"))
        names = Names(lambda: self._retrace().traced.program)
        return Explanation(
            self.name,
            self.shape,
            engine,
            self._reason(engine, tensors),
            inputs,
            spelled(traced.result),
            names.types,
            names.stacked(),
            traced.program,
            self.backend,
        )

    def _reason(self, engine: str, tensors: list[Tensor]) -> str:
        backend, foreign = self.backend, self.compiled.traced.program.foreign
        on_host = ", ".join(name for name, x in foreign.items() if x.host_only)
        reasons = {
            f'engine="{engine}" was asked for': self._options.engine != "auto",
            "the call is part of a graph, which on the CPU may call the native engine": (
                backend.mode() != "eager" and backend.calls_back
            ),
            "the call is part of a graph": backend.mode() != "eager",
            "the backend compiles the call as one computation": backend.always_stages,
            "the data is on the CPU and needs no gradient": engine == "native",
            "a gradient is being recorded": backend.is_watched(tensors),
            "the data is not on the CPU": not all(map(backend.is_on_host, tensors)),
            f"Python must run {on_host}": bool(on_host),
            f"{', '.join(foreign)} works on a framework's tensors": backend != NUMPY
            and bool(foreign),
            f"it calls {', '.join(foreign)} beside large arrays": bool(foreign),
        }
        return next((x for x, holds in reasons.items() if holds), "that suits these arguments")


def _on_host(value: Tensor) -> Array:
    return NUMPY.convert(as_numpy(value))  # type: ignore[no-any-return]


def _inputs(argument: Argument) -> Iterator[Input]:
    if isinstance(argument, Input):
        yield argument
    elif isinstance(argument, Structure):
        for item in argument.items:
            yield from _inputs(item)
