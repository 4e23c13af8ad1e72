"""Trace each function once for each signature, and find result types through recursion."""

import inspect
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from types import FunctionType
from typing import Any

from autobatch.instructions import (
    NOWHERE,
    Fail,
    Failure,
    Function,
    Location,
    Return,
    UnsupportedError,
    Var,
)
from autobatch.instructions.flow import unused_name
from autobatch.tracing import prelude
from autobatch.tracing.builtin_functions import (
    call_builtin,
    is_builtin,
    is_numpy,
    is_plain_named_tuple,
)
from autobatch.tracing.captures import Captures
from autobatch.tracing.foreign_calls import call_elementwise, call_foreign
from autobatch.tracing.frame import RESULT, Frame, Path
from autobatch.tracing.host import Host
from autobatch.tracing.operators import METHOD
from autobatch.tracing.sequences import MOST_ITEMS, name_of
from autobatch.tracing.source import parse
from autobatch.tracing.statements import Statements
from autobatch.tracing.untyped import infer_function
from autobatch.tracing.values import (
    NONE,
    Value,
    assemble,
    check_container,
    disassemble,
    type_of,
    variables_for,
)
from autobatch.type_inference import (
    Conflict,
    Inferred,
    Keys,
    Static,
    Structure,
    Type,
    TypeMismatchError,
    generalised,
    merge,
    mismatch,
    refine,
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
    function: FunctionType | Function
    params: Mapping[str, Type]
    site: Location | None
    result: Inferred | None = None
    # Whether a recursive call relied on `result` before it was final.
    assumed: bool = False


class Specialiser:
    """The trace of a whole program."""

    def __init__(self, reserved_name: str, host: Host, built: Mapping[str, Function]) -> None:
        """`built` are functions of the IR, made by hand, which may call each other."""
        self.host, self._built = host, built
        self.captures = Captures(host)
        self.foreign: list[Function] = []
        self.loop_types: dict[Hashable, dict[str, Inferred]] = {}
        self.finished: dict[str, Function] = {}
        self._names = [reserved_name]
        self._versions: dict[Hashable, _Version] = {}
        self._counts: Counter[Hashable] = Counter()
        self._active: list[_Version] = []
        self._recursive: set[Hashable] = set()

    def call(
        self, frame: Frame, callee: Value, args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Value:
        if isinstance(callee, Structure) and callee.kind == METHOD:
            return self.call(frame, callee.items[0], [callee.items[1], *args], kwargs)
        if not isinstance(callee, Static):
            frame.fail(TypeError, f"{name_of(callee)} is not callable")
        function = callee.value
        if (name := self.host.operation(function)) and not kwargs:
            if (value := call_elementwise(frame, name, args)) is not None:
                return value
        if frame.is_users and self.host.is_foreign(function) and not is_builtin(function):
            return call_foreign(frame, function, args, kwargs, self._declare)
        if isinstance(function, Decorated):
            function = function.__wrapped__
        if isinstance(function, Function):
            names = [f"{param.name or 'x'}{at or ''}" for at, param in enumerate(function.params)]
            if len(names) != len(args) or kwargs:
                frame.fail(
                    TypeError, f"{function.name}() takes {len(names)} positional arguments", True
                )
            return self._call_python(frame, function, dict(zip(names, args, strict=True)))
        if isinstance(function, FunctionType) and not is_numpy(function):
            return self._call_python(frame, function, self._bind(frame, function, args, kwargs))
        if is_plain_named_tuple(function):
            check_container(function)
            fields = self._bind(frame, function.__new__, [callee, *args], kwargs)
            return Structure(function, tuple(fields.values())[1:])
        return call_builtin(frame, function, args, kwargs)

    def _declare(self, function: Function) -> str:
        self._names.append(name := unused_name(function.name, self._names))
        self.foreign.append(replace(function, name=name))
        return name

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
                rest = given.get(name, {})
                values[name] = Structure(Keys(tuple(rest)), tuple(rest.values()))
            elif parameter.kind is parameter.VAR_POSITIONAL:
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
        self, frame: Frame, function: FunctionType | Function, values: Mapping[str, Value]
    ) -> Value:
        ours = getattr(function, "__globals__", None) is vars(prelude)
        site = frame.builder.location if ours else None
        nesting = sum(version.function is function for version in self._active)
        if nesting and not ours:
            self._recursive.add(id(function))
        exact = {name: type_of(value) for name, value in values.items()}
        if nesting > _MOST_NESTED_VERSIONS or (nesting and _size(*exact.values()) > MOST_ITEMS):
            raise UnsupportedError(
                f"each recursive call to {_name(function)} has arguments of a new structure",
                "Keep tuples at a fixed length, and pass a position or a count.",
            )
        if (
            id(function) not in self._recursive
            and self._counts[id(function), site] < _VERSIONS_ON_CONSTANTS
        ):
            version = self._version(frame, function, exact, site)
        if (
            id(function) in self._recursive
            or self._counts[id(function), site] >= _VERSIONS_ON_CONSTANTS
        ):
            general = {name: generalised(known) for name, known in exact.items()}
            version = self._version(frame, function, general, site)
        builder = frame.builder
        args = [
            x for name, t in version.params.items() for x in disassemble(builder, values[name], t)
        ]
        known = version.result.type if version.result else NONE
        results = builder.call(version.name, args, [var.type for var in variables_for(known)])
        if version.result is None:
            frame.fail(RecursionError, f"{_name(function)} never returns", limit=True)
        return assemble(known, iter(results))

    def _version(
        self,
        caller: Frame,
        function: FunctionType | Function,
        params: Mapping[str, Type],
        site: Location | None,
    ) -> _Version:
        key = (id(function), site, *params.values())
        if key not in self._versions:
            self._names.append(unused_name(_name(function), self._names))
            self._versions[key] = _Version(self._names[-1], function, params, site)
            self._counts[id(function), site] += 1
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
        params = [x for name, known in version.params.items() for x in variables_for(known, name)]
        operands = iter(params)
        args = {name: assemble(known, operands) for name, known in version.params.items()}
        if isinstance(version.function, Function):
            frame = Frame(self, params, NOWHERE)
            returns, declared = (
                infer_function(frame, version.function, [*args.values()], self._built),
                None,
            )
        else:
            frame, returns = self._trace_python(version, version.function, params, args)
            declared = self.host.declared_result(version.function, [*version.params.values()])
        found = [path.variables[RESULT].inferred for path in returns]
        if version.result and (version.result.type != NONE or not found):
            found.append(version.result)
        if found:
            known, location = refine(reduce(merge, found), declared)
            if isinstance(known, Conflict):
                raise mismatch(f"the result of {_name(version.function)}", known)
            if version.assumed and _size(known) > MOST_ITEMS:
                raise UnsupportedError(
                    "this result grows without end", "Return a fixed tuple.", location
                )
            version.result = Inferred(known, location)
        known = _type(version.result) or NONE
        for path in returns:
            frame.builder.current = path.block
            value, frame.builder.location = path.variables[RESULT]
            frame.builder.end(Return(tuple(disassemble(frame.builder, value, known))))
        return frame.builder.finish(version.name, [var.type for var in variables_for(known)])

    def _trace_python(
        self,
        version: _Version,
        function: FunctionType,
        params: list[Var],
        args: Mapping[str, Value],
    ) -> tuple[Frame, list[Path]]:
        """The frame of a function's body, and the paths that return from it."""
        definition = parse(function)
        frame = Statements(self, params, function, version.site)
        for name, value in args.items():
            frame.bind(name, value)
        for end in frame.run(definition, version):
            with frame.at(definition.body[-1]):
                # Running off the end gives None. If other paths give a value, that is an error.
                nothing = Inferred(NONE, frame.builder.location)
                others = [path.variables[RESULT].inferred for path in frame.returns]
                clash = merge((*others, version.result or nothing)[0], nothing).type
                if isinstance(clash, Conflict):
                    error = mismatch(f"the result of {function.__name__}", clash)
                    message = (
                        f"{error.reason}\nIt runs off its end. End every path with return or raise."
                    )
                    end.block.terminator = Fail(
                        Failure(TypeMismatchError, message, nothing.location, True)
                    )
                else:
                    frame.returns += frame.evaluate_on([end], lambda: NONE)
        return frame, frame.returns


def _type(inferred: Inferred | None) -> Type | None:
    return inferred.type if inferred else None


def _size(*types: Type) -> int:
    return sum(1 + _size(*x.items) if isinstance(x, Structure) else 1 for x in types)


def _name(function: FunctionType | Function) -> str:
    return function.name if isinstance(function, Function) else function.__name__
