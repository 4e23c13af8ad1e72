"""Calls to code that is run rather than traced."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from autobatch.instructions import (
    BOOL,
    Block,
    Check,
    Failure,
    Function,
    Label,
    Operand,
    Return,
    Undefined,
    UnsupportedError,
    Var,
)
from autobatch.tracing.arithmetic import known_type, natural
from autobatch.tracing.equivalents import call_elementwise as call_elementwise
from autobatch.tracing.equivalents import call_equivalent, view_of
from autobatch.tracing.frame import Frame
from autobatch.tracing.rule import Rule
from autobatch.tracing.values import (
    Number,
    Value,
    assemble,
    convert,
    items_of,
    known_value,
    name_of,
    number_type_of,
    variables_for,
    window_of,
)
from autobatch.type_inference import Instance, Keys, NumberType, Static, Structure, Type


def call_foreign(
    frame: Frame, callee: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    host, builder = frame.session.host, frame.builder
    if (name := host.operation(callee)) and (value := call_equivalent(frame, name, args, kwargs)):
        return value
    given = Structure(tuple, tuple(map(frame.snapshot, args)))
    named = Structure(Keys(tuple(kwargs)), tuple(map(frame.snapshot, kwargs.values())))
    operands: list[Operand] = []
    beside = _dtypes_beside([given, named]) if host.is_frameworks(callee) else {}
    narrowing = host.narrowing(callee)

    def passed(value: Value) -> Type:
        if (window := window_of(value)) and not window.axes:
            # For the sake of its check. The array itself goes as it is.
            narrowing.of_term(natural(frame, value))
            return Static(window.array)
        if isinstance(value, Structure) and not window:
            if not isinstance(value.kind, type | Keys | Instance) or value.kind is range:
                raise UnsupportedError(
                    f"{name_of(value)} cannot be passed to foreign code",
                    "Pass numbers, arrays, and functions that are defined outside the batched one.",
                )
            return Structure(value.kind, tuple(map(passed, value.items)))
        if isinstance(value, Number | Structure):
            known = known_type(value)
            dtype = known.tensor.dtype
            term = convert(builder, value, beside.get(dtype.kind, dtype) if known.weak else dtype)
            operands.append(narrowing.of_term(term).operand)
            return NumberType(operands[-1].type, python=False)
        return value

    found = host.foreign(
        callee,
        [*map(passed, given.items)],
        dict(zip(kwargs, map(passed, named.items), strict=True)),
    )
    name = getattr(callee, "__name__", type(callee).__name__)
    frame.session.captures.read(callee, "settings", name, partial(host.settings, callee))
    if found.source:
        return frame.call(found.source, *args, **kwargs)
    if found.result is None:
        return Structure(_RECIPE, (Static(callee), given, named))
    types = (*(var.type for var in variables_for(found.result)), BOOL)
    entry = Block(
        Label(), tuple(Var(x.type) for x in operands), (), Return(tuple(map(Undefined, types)))
    )
    *results, failed = builder.call(
        frame.session.declare(Function(name, (entry,), types, found.foreign)), operands, types
    )
    failure = Failure(RuntimeError, f"{name} raised an exception", builder.location, foreign=True)
    builder.current.body.append(Check(failed, failure))
    value = assemble(found.result, iter(results))
    return _views(frame, [*args, *kwargs.values()], value) if found.makes_views else value


def _views(frame: Frame, sources: Sequence[Value], value: Value) -> Value:
    if isinstance(value, Structure):
        return Structure(value.kind, tuple(_views(frame, sources, x) for x in value.items))
    inner = [x for source in sources for x in items_of(frame.peek(source)) or (source,)]
    return view_of(frame, inner, value)


def _dtypes_beside(values: Sequence[Value]) -> dict[str, Any]:
    """By kind, the dtypes among `values` that a framework would convert a Python number to."""
    found: dict[str, Any] = {}
    for value in values:
        if known := number_type_of(value):
            found |= {} if known.weak else {known.tensor.dtype.kind: known.tensor.dtype}
        elif isinstance(value, Structure):
            found |= _dtypes_beside(value.items)
    return found


def use_recipe(name: str, frame: Frame, recipe: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Make the object again, and read its attribute `name`, or call that if it is special."""
    assert isinstance(recipe, Structure)
    use = frame.session.host.use_of(known_value(recipe.items[0]), name)
    return call_foreign(frame, use, [*recipe.items[1:], *args], kwargs)


class Recipe:
    """A framework's object that is not data, such as `jax.grad(f)`, `x.at` or a distribution.

    It is kept as the call that makes it, and each use of it is one foreign call that does both.
    """

    __call__ = Rule(partial(use_recipe, "__call__"))
    __getitem__ = Rule(partial(use_recipe, "__getitem__"))


_RECIPE = Instance(Recipe, ("maker", "args", "kwargs"))
