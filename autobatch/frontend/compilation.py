"""The compiled programs of one function, by signature, and the choice of an engine for each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from autobatch.backends import NUMPY, Backend, Tensor, combined
from autobatch.engines import COMPILING, Engine, MaskedEngine, NativeEngine, StacklessEngine
from autobatch.frontend.arguments import Signature
from autobatch.frontend.host import FrontendHost, Registry
from autobatch.frontend.options import Options
from autobatch.instructions import NOWHERE, Program, UnsupportedError
from autobatch.lowering.scalarisation import element_count
from autobatch.tracing import Argument, Traced, trace
from autobatch.tracing.source import definition_of

_MOST_PROGRAMS = 64
# Beside a primitive, arrays are kept in lanes. Past this many instructions, that is too slow.
_NATIVE_ELEMENTS = 2_000
Described = tuple[Sequence[Argument], dict[str, Argument]]


class Compiled:
    """A function traced for one signature. `backend` is that of the tensors it works with."""

    def __init__(
        self,
        source: FunctionType | Program,
        described: Described,
        signature: Signature,
        registry: Registry | None,
    ) -> None:
        self.traced, self.backend = _traced(source, described, signature, registry)
        program = self.traced.program
        self._placement = self._placed()
        self._opaque = not all(foreign.shareable for foreign in program.foreign.values())
        # A transformation's tensors must not outlive it, and they may hide in any of these.
        self.is_transient = self.backend.is_tracing() and (
            self._opaque
            or signature.holds_objects
            or any(map(self.backend.is_transient, self.captured_tensors()))
        )
        self.has_foreign = bool(program.foreign)
        self._host_only = any(foreign.host_only for foreign in program.foreign.values())
        # A framework's code may hide variables, and is best given whole batches of its tensors.
        wants_tensors = self.has_foreign and self.backend != NUMPY
        self._suits_native = not (self._host_only or wants_tensors) and (
            not self.has_foreign or element_count(program) <= _NATIVE_ELEMENTS
        )
        self._engines: dict[Any, Any] = {}

    def captured_tensors(self) -> list[Tensor]:
        found = (read() for read in self.traced.captures.arrays.values())
        return [x for x in found if not isinstance(x, np.ndarray)]

    def _placed(self) -> Backend | None:
        """The framework's settings as they are now, and where the captured tensors are."""
        return (
            None if self.backend == NUMPY else type(self.backend)().beside(self.captured_tensors())
        )

    def is_current(self) -> bool:
        return self.traced.captures.are_current() and self._placed() == self._placement

    def choose(self, options: Options, backend: Backend, tensors: Sequence[Tensor]) -> str:
        """The engine to run on. `tensors` are those of the inputs that are the backend's own."""
        staged = backend.mode() != "eager" or backend.always_stages
        if staged and options.engine not in ("auto", "masked"):
            raise ValueError(
                f'engine="{options.engine}" cannot be part of a graph; use "auto" or "masked"'
            )
        if staged and self._host_only:
            remedy = "Call the function eagerly, or make that function a primitive."
            raise UnsupportedError("a per_example function cannot be part of a graph", remedy)
        if staged or options.engine != "auto":
            return "masked" if staged else options.engine
        native = (
            self._suits_native
            and all(map(backend.is_on_host, tensors))
            and not backend.is_watched(tensors)
        )
        if native:
            return "native"
        return "masked" if not self._opaque and backend.prefers_graph(tensors) else "stackless"

    def engine(self, name: str, backend: Backend) -> Engine:
        key = (name, NUMPY if name == "native" else backend)
        if key not in self._engines:
            with COMPILING:
                if key not in self._engines:
                    kind = MaskedEngine if name == "masked" else StacklessEngine
                    program = self.traced.program
                    self._engines[key] = (
                        NativeEngine(program) if name == "native" else kind(program, backend)
                    )
        engine: Engine = self._engines[key]
        return engine


def _traced(
    source: FunctionType | Program,
    described: Described,
    signature: Signature,
    registry: Registry | None,
) -> tuple[Traced, Backend]:
    host = FrontendHost(signature, registry)
    traced = trace(source, *described, host)
    while host.start_again(traced.captures):
        traced = trace(source, *described, host)
    if (narrowing := host.narrowing(None)).dtypes:
        where = NOWHERE if isinstance(source, Program) else definition_of(source.__code__)
        traced = replace(traced, program=narrowing.of_results(traced.program, where))
    return traced, host.backend


class Cache:
    def __init__(self, source: FunctionType | Program, registry: Registry | None) -> None:
        self._source, self._registry = source, registry
        self._programs: dict[Any, Compiled] = {}
        self.latest: Compiled | None = None

    def compiled(
        self, signature: Signature, describe: Callable[[], Described], backend: Backend
    ) -> Compiled:
        """The program for a signature, and for the function's globals as they are now."""
        if (wanted := combined(signature.backend, backend)) is not signature.backend:
            signature = signature._replace(backend=wanted.beside([]))
        found = self._programs.get(signature)
        if found is None or not found.is_current():
            # Not under the lock: tracing runs the user's primitives, which may wait on others.
            found = Compiled(self._source, describe(), signature, self._registry)
            if found.is_transient:
                return found
            self._programs[signature] = found
            for oldest in list(self._programs)[:-_MOST_PROGRAMS]:
                self._programs.pop(oldest, None)
        self.latest = found
        return found
