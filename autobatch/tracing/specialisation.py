"""Trace each function once for each signature, and find result types through recursion."""

import inspect
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from types import FunctionType
from typing import Any

from autobatch.instructions import Fail, Failure, Function, Location, Return, UnsupportedError
from autobatch.instructions.flow import unused_name
from autobatch.tracing import prelude
from autobatch.tracing.builtin_functions import call_builtin
from autobatch.tracing.captures import Captures
from autobatch.tracing.frame import RESULT, Frame, Path
from autobatch.tracing.operators import METHOD
from autobatch.tracing.sequences import MOST_ITEMS, name_of
from autobatch.tracing.source import parse
from autobatch.tracing.statements import Statements
from autobatch.tracing.values import NONE, Value, assemble, disassemble, type_of, variables_for
from autobatch.type_inference import (
    Conflict,
    Inferred,
    Static,
    Structure,
    Type,
    TypeMismatchError,
    generalised,
    merge,
    mismatch,
)

# A function is specialised on the values of constant arguments until it has this many versions.
_VERSIONS_ON_CONSTANTS = 16
_MOST_NESTED_VERSIONS = 64


class Decorated:
    """A wrapper that the tracer sees through."""

    __wrapped__: Any


@dataclass(eq=False)
class _Version:
    """A function, specialised. `result` is `None` until some path is known to return."""

    name: str
    function: FunctionType
    params: Mapping[str, Type]
    site: Location | None
    result: Inferred | None = None
    # Whether a recursive call relied on `result` before it was final.
    assumed: bool = False


class Specialiser:
    """The trace of a whole program."""

    def __init__(self, reserved_name: str) -> None:
        self.captures = Captures()
        self.loop_types: dict[Hashable, dict[str, Inferred]] = {}
        self.finished: dict[str, Function] = {}
        self._names = [reserved_name]
        self._versions: dict[Hashable, _Version] = {}
        self._counts: Counter[Hashable] = Counter()
        self._active: list[_Version] = []
        self._recursive: set[FunctionType] = set()

    def call(
        self, frame: Frame, callee: Value, args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Value:
        if isinstance(callee, Structure) and callee.kind == METHOD:
            return self.call(frame, callee.items[0], [callee.items[1], *args], kwargs)
        if not isinstance(callee, Static):
            frame.fail(TypeError, f"{name_of(callee)} is not callable")
        function = callee.value
        if isinstance(function, Decorated):
            function = function.__wrapped__
        if isinstance(function, FunctionType):
            return self._call_python(frame, function, self._bind(frame, function, args, kwargs))
        if isinstance(function, type) and _is_plain_named_tuple(function):
            fields = self._bind(frame, function.__new__, [callee, *args], kwargs)  # type: ignore[arg-type]
            return Structure(function, tuple(fields.values())[1:])
        return call_builtin(frame, function, args, kwargs)

    def _bind(
        self,
        frame: Frame,
        function: FunctionType,
        args: Sequence[Value],
        kwargs: Mapping[str, Value],
    ) -> dict[str, Value]:
        """The value of each parameter."""
        read = self.captures.read
        read(function, "code", "", lambda: function.__code__)
        defaults = read(function, "defaults", "default", lambda: function.__defaults__ or ())
        assert isinstance(defaults, Structure)
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            frame.fail(TypeError, f"{function.__name__}(): {error}")
        values: dict[str, Value] = {}
        for at, (name, parameter) in enumerate(signature.parameters.items()):
            if parameter.kind is parameter.VAR_KEYWORD:
                remedy = "Give it a parameter for each keyword."
                raise UnsupportedError(f"{function.__name__} takes **{name}", remedy)
            if parameter.kind is parameter.VAR_POSITIONAL:
                values[name] = Structure(tuple, given.get(name, ()))
            elif name in given:
                values[name] = given[name]
            elif parameter.kind is parameter.KEYWORD_ONLY:
                reader = lambda key=name: (function.__kwdefaults__ or {}).get(key)  # noqa: E731
                values[name] = read(function, f"={name}", name, reader)
            else:
                values[name] = defaults.items[at - function.__code__.co_argcount]
        return values

    def _call_python(
        self, frame: Frame, function: FunctionType, values: Mapping[str, Value]
    ) -> Value:
        ours = function.__globals__ is vars(prelude)
        site = frame.builder.location if ours else None
        nesting = sum(version.function is function for version in self._active)
        if nesting and not ours:
            self._recursive.add(function)
        exact = {name: type_of(value) for name, value in values.items()}
        if nesting > _MOST_NESTED_VERSIONS or (nesting and _size(*exact.values()) > MOST_ITEMS):
            raise UnsupportedError(
                f"each recursive call to {function.__name__} has arguments of a new structure",
                "Keep tuples at a fixed length, and pass a position or a count.",
            )
        if (
            function not in self._recursive
            and self._counts[function, site] < _VERSIONS_ON_CONSTANTS
        ):
            version = self._version(frame, function, exact, site)
        if function in self._recursive or self._counts[function, site] >= _VERSIONS_ON_CONSTANTS:
            general = {name: generalised(known) for name, known in exact.items()}
            version = self._version(frame, function, general, site)
        builder = frame.builder
        args = [
            x for name, t in version.params.items() for x in disassemble(builder, values[name], t)
        ]
        known = version.result.type if version.result else NONE
        results = builder.call(version.name, args, [var.type for var in variables_for(known)])
        if version.result is None:
            frame.fail(RecursionError, f"{function.__name__} never returns", limit=True)
        return assemble(known, iter(results))

    def _version(
        self,
        caller: Frame,
        function: FunctionType,
        params: Mapping[str, Type],
        site: Location | None,
    ) -> _Version:
        key = (function, site, *params.values())
        if key not in self._versions:
            self._names.append(unused_name(function.__name__, self._names))
            self._versions[key] = _Version(self._names[-1], function, params, site)
            self._counts[function, site] += 1
        version = self._versions[key]
        if version in self._active:
            version.assumed = True
        elif version.name not in self.finished:
            try:
                self._settle(version)
            except UnsupportedError as error:
                if self._active and not site and error.location != caller.builder.location:
                    error.add_note(f"called from\n{caller.builder.location.excerpt()}")
                raise
        return version

    def _settle(self, version: _Version) -> None:
        """Trace until the result type that recursive calls assumed is the one that comes out."""
        self._active.append(version)
        earlier = len(self.finished)
        try:
            while True:
                version.assumed, assumption = False, version.result
                function = self._trace(version)
                if not version.assumed or _type(version.result) == _type(assumption):
                    self.finished[version.name] = function
                    return
                # The functions traced on the way may rest on the wrong assumption.
                while len(self.finished) > earlier:
                    self.finished.popitem()
        finally:
            self._active.pop()

    def _trace(self, version: _Version) -> Function:
        definition = parse(version.function)
        params = [x for name, known in version.params.items() for x in variables_for(known, name)]
        frame = Statements(self, params, version.function, version.site)
        operands = iter(params)
        for name, known in version.params.items():
            frame.bind(name, assemble(known, operands))
        ends = frame.run(definition, version)
        found = [path.variables[RESULT].inferred for path in frame.returns]
        if version.result and (version.result.type != NONE or not found):
            found.append(version.result)
        if ends:
            with frame.at(definition.body[-1]):
                self._fall_off(frame, ends[0], found)
        if found:
            known, location = reduce(merge, found)
            if isinstance(known, Conflict):
                raise mismatch(f"the result of {version.function.__name__}", known)
            if version.assumed and _size(known) > MOST_ITEMS:
                raise UnsupportedError(
                    "this result grows without end", "Return a fixed tuple.", location
                )
            version.result = Inferred(generalised(known) if version.assumed else known, location)
        known = _type(version.result) or NONE
        for path in frame.returns:
            frame.builder.current = path.block
            value, frame.builder.location = path.variables[RESULT]
            frame.builder.end(Return(tuple(disassemble(frame.builder, value, known))))
        return frame.builder.finish(version.name, [var.type for var in variables_for(known)])

    def _fall_off(self, frame: Statements, end: Path, found: list[Inferred]) -> None:
        """Return `None` at the end of a body. If other paths give a value, that is an error."""
        nothing = Inferred(NONE, frame.builder.location)
        clash = merge(found[0], nothing).type if found else NONE
        if isinstance(clash, Conflict):
            error = mismatch(f"the result of {frame.function.__name__}", clash)
            message = f"{error.reason}\nEnd every path with return or raise."
            end.block.terminator = Fail(Failure(TypeMismatchError, message, nothing.location, True))
        else:
            frame.returns += frame.evaluate_on([end], lambda: NONE)
            found.append(nothing)


def _type(inferred: Inferred | None) -> Type | None:
    return inferred.type if inferred else None


def _size(*types: Type) -> int:
    return sum(1 + _size(*x.items) if isinstance(x, Structure) else 1 for x in types)


def _is_plain_named_tuple(kind: type) -> bool:
    """Whether calling `kind` only stores its arguments: no subclass has a `__new__` of its own."""
    maker = next(base for base in kind.__mro__ if "__new__" in vars(base))
    return issubclass(kind, tuple) and "_fields" in vars(maker)
