"""The compiled programs of one function, by signature."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from autobatch.backends import NumpyBackend
from autobatch.engines import COMPILING, Engine, MaskedEngine, NativeEngine
from autobatch.frontend.arguments import Arguments
from autobatch.frontend.options import Options
from autobatch.instructions import Array
from autobatch.tracing import Traced, trace
from autobatch.type_inference import NumberType, Static, Structure, Type

_MOST_PROGRAMS = 64


@dataclass(frozen=True)
class Compiled:
    traced: Traced
    engine: Engine


class Cache:
    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._programs: dict[Hashable, Compiled] = {}

    def compiled(self, arguments: Arguments, options: Options) -> Compiled:
        """The program for these arguments, and for the function's globals as they are now."""
        masked = options.engine == "masked"
        key: Any = (arguments.signature, masked and (options.backend or NumpyBackend()))
        if (found := self._current(key)) is not None:
            return found
        with COMPILING:
            if (found := self._current(key)) is None:
                traced = trace(self._function, *arguments.described())
                program = traced.program
                engine = (
                    MaskedEngine(program, options.backend or NumpyBackend())
                    if masked
                    else NativeEngine(program)
                )
                self._programs[key] = found = Compiled(traced, engine)
                if len(self._programs) > _MOST_PROGRAMS:
                    del self._programs[next(iter(self._programs))]
            return found

    def _current(self, key: Hashable) -> Compiled | None:
        found = self._programs.get(key)
        return found if found and found.traced.captures.are_current() else None


def structured(known: Type, columns: Iterator[Array]) -> Any:
    """A result of the function's own structure, with the next of `columns` for each number."""
    match known:
        case NumberType():
            return next(columns)
        case Structure(kind, items):
            return getattr(kind, "_make", kind)([structured(item, columns) for item in items])
    assert isinstance(known, Static)
    return known.value
