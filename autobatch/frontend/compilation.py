"""The compiled programs of one function, by signature, and the choice of an engine for each."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from autobatch.backends import NUMPY, Backend, Tensor
from autobatch.engines import COMPILING, Engine, MaskedEngine, NativeEngine, StacklessEngine
from autobatch.frontend.host import FrontendHost, Registry
from autobatch.frontend.options import Options
from autobatch.instructions import Program, UnsupportedError
from autobatch.lowering.scalarisation import element_count
from autobatch.tracing import Argument, trace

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
        backend: Backend,
        registry: Registry | None,
    ) -> None:
        host = FrontendHost(backend, registry)
        self.traced, self.backend = trace(source, *described, host), host.backend
        program = self.traced.program
        self.has_foreign = bool(program.foreign)
        self._host_only = any(foreign.host_only for foreign in program.foreign.values())
        # A framework's code may hide variables, and is best given whole batches of its tensors.
        wants_tensors = self.has_foreign and self.backend != NUMPY
        self._suits_native = not (self._host_only or wants_tensors) and (
            not self.has_foreign or element_count(program) <= _NATIVE_ELEMENTS
        )
        self._engines: dict[Any, Any] = {}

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
        return "native" if native else "stackless"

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


class Cache:
    def __init__(self, source: FunctionType | Program, registry: Registry | None) -> None:
        self._source, self._registry = source, registry
        self._programs: dict[Any, Compiled] = {}
        self.latest: Compiled | None = None

    def compiled(
        self, signature: Any, describe: Callable[[], Described], backend: Backend
    ) -> Compiled:
        """The program for a signature, and for the function's globals as they are now."""
        key = (signature, type(backend))
        found = self._programs.get(key)
        if found is None or not found.traced.captures.are_current():
            # Not under the lock: tracing runs the user's primitives, which may wait on others.
            self._programs[key] = found = Compiled(
                self._source, describe(), backend, self._registry
            )
            for oldest in list(self._programs)[:-_MOST_PROGRAMS]:
                self._programs.pop(oldest, None)
        self.latest = found
        return found
