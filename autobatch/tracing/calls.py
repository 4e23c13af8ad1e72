"""Work out what a call calls, and bind its arguments."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from autobatch.instructions import Function
from autobatch.tracing import numpy_functions, objects, sequences
from autobatch.tracing.builtin_functions import (
    call_builtin,
    is_builtin,
    is_plain_named_tuple,
    is_prelude,
)
from autobatch.tracing.captures import Captures
from autobatch.tracing.foreign_calls import call_elementwise, call_foreign
from autobatch.tracing.frame import Frame, Session
from autobatch.tracing.impurity import impurity_remedy
from autobatch.tracing.objects import METHOD, Rule
from autobatch.tracing.values import Closure, Value, check_container, class_of, name_of
from autobatch.type_inference import Keys, Static, Structure

Keywords = Mapping[str, Value]


class Decorated:
    """A wrapper that the tracer sees through."""

    __wrapped__: Any


class Dispatcher(Session):
    def enter(self, frame: Frame, function: FunctionType | Function, args: Keywords) -> Value:
        """Trace a call, given the value of each parameter."""
        raise NotImplementedError

    def call(
        self,
        frame: Frame,
        callee: Value,
        args: Sequence[Value],
        kwargs: Keywords,
        known: bool = False,
    ) -> Value:
        """A `known` callee is the tracer's own choice, and so is never foreign."""
        if isinstance(callee, Structure) and callee.kind == METHOD:
            return self.call(frame, callee.items[0], [*callee.items[1:], *args], kwargs, known=True)
        if isinstance(callee, Structure) and callee.kind is functools.partial:
            function, named, *given = callee.items
            return self.call(frame, function, [*given, *args], {**_entries(named), **kwargs})
        if isinstance(callee, Structure) and isinstance(callee.kind, Closure):
            defaults, named, *cells = callee.items
            values = _bind(frame, callee.kind.function, args, kwargs, defaults, named)
            return self.enter(
                frame,
                callee.kind.function,
                values | dict(zip(callee.kind.free, cells, strict=True)),
            )
        if isinstance(callee, Static):
            return self._call_static(
                frame, callee.value, args, kwargs, frame.is_users and not known
            )
        if class_of(frame.peek(callee)):
            return self.call(frame, objects.attribute(frame, callee, "__call__"), args, kwargs)
        frame.fail(TypeError, f"{name_of(callee)} is not callable")

    def _call_static(
        self,
        frame: Frame,
        function: Any,
        args: Sequence[Value],
        kwargs: Keywords,
        may_be_foreign: bool,
    ) -> Value:
        read = self.captures.read
        if (name := self.host.operation(function)) and not kwargs:
            if (value := call_elementwise(frame, name, [*map(frame.peek, args)])) is not None:
                return value
        if function is print or (
            may_be_foreign and self.host.is_foreign(function) and not is_builtin(function)
        ):
            return call_foreign(frame, function, args, kwargs)
        function = function.__wrapped__ if isinstance(function, Decorated) else function
        if isinstance(function, Rule):
            return function.apply(frame, *args, **kwargs)
        if isinstance(function, Function):
            names = [f"{param.name or 'x'}{at or ''}" for at, param in enumerate(function.params)]
            if len(names) != len(args) or kwargs:
                frame.fail(
                    TypeError, f"{function.name}() takes {len(names)} positional arguments", True
                )
            return self.enter(frame, function, dict(zip(names, args, strict=True)))
        if numpy_functions.is_numpy(function) and not is_plain_named_tuple(function):
            return numpy_functions.call_numpy(frame, function, args, kwargs)
        if impurity_remedy(function):
            return call_builtin(frame, function, args, kwargs)
        if isinstance(function, MethodType):
            return self.call(
                frame, Static(function.__func__), [Static(function.__self__), *args], kwargs
            )
        if isinstance(function, functools.partial):
            given = sequences.unpack(
                frame, read(function, "args", "argument", lambda: function.args)
            )
            named = _entries(sequences.as_dict(frame, Static(function.keywords)))
            return self.call(frame, Static(function.func), [*given, *args], {**named, **kwargs})
        if isinstance(function, FunctionType):
            return self.enter(frame, function, self._bind_outside(frame, function, args, kwargs))
        if is_plain_named_tuple(function):
            check_container(function)
            fields = self._bind_outside(frame, function.__new__, [Static(function), *args], kwargs)
            return Structure(function, tuple(fields.values())[1:])
        if not is_builtin(function) and objects.is_plain_class(function):
            return objects.instantiate(frame, function, args, kwargs)
        method = inspect.getattr_static(type(function), "__call__", None)
        if isinstance(method, FunctionType) and not isinstance(function, type):
            return frame.call(method, Static(function), *args, **kwargs)
        return call_builtin(frame, function, args, kwargs)

    def _bind_outside(
        self, frame: Frame, function: FunctionType, args: Sequence[Value], kwargs: Keywords
    ) -> dict[str, Value]:
        """For a function from outside, whose code and defaults may be replaced between calls."""
        read = self.captures.read if not is_prelude(function) else Captures(self.host).read
        read(function, "code", "", lambda: function.__code__)
        defaults = read(function, "defaults", "default", lambda: function.__defaults__ or ())
        named = {
            name: read(
                function, f"={name}", name, functools.partial(_keyword_default, function, name)
            )
            for name in function.__kwdefaults__ or ()
        }
        return _bind(
            frame,
            function,
            args,
            kwargs,
            defaults,
            Structure(Keys(tuple(named)), tuple(named.values())),
        )


def _keyword_default(function: FunctionType, name: str) -> Any:
    return (function.__kwdefaults__ or {}).get(name)


def _entries(value: Value | None) -> dict[str, Value]:
    assert isinstance(value, Structure)
    return dict(zip(value.kind.keys, value.items, strict=True))


def _bind(
    frame: Frame,
    function: FunctionType,
    args: Sequence[Value],
    kwargs: Keywords,
    defaults: Value,
    named: Value,
) -> dict[str, Value]:
    """The value of each parameter."""
    assert isinstance(defaults, Structure)
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    fallback = dict(zip(positional[::-1], defaults.items[::-1], strict=False)) | _entries(named)
    signature = inspect.signature(FunctionType(code, {}, None, None, function.__closure__))
    try:
        given = signature.bind_partial(*args, **kwargs).arguments
    except TypeError as error:
        frame.fail(TypeError, f"{function.__name__}(): {error}")
    values: dict[str, Value] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            rest = given.get(name, {})
            values[name] = Structure(Keys(tuple(rest)), tuple(rest.values()))
        elif parameter.kind is parameter.VAR_POSITIONAL:
            values[name] = Structure(tuple, given.get(name, ()))
        else:
            values[name] = (
                given.get(name)
                or fallback.get(name)
                or frame.fail(TypeError, f"{function.__name__}() is missing {name!r}")
            )
    return values
