"""Trace a function, given the types of its arguments, into a whole program."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType

from autobatch.instructions import (
    NOWHERE,
    Const,
    Location,
    Program,
    Return,
    Shared,
    TensorType,
    UnsupportedError,
    Var,
)
from autobatch.instructions.flow import with_functions
from autobatch.tracing.captures import Captures
from autobatch.tracing.frame import Frame, PathEnded, WriteFound
from autobatch.tracing.headroom import recursion_limit
from autobatch.tracing.host import Host
from autobatch.tracing.source import definition_of
from autobatch.tracing.specialisation import Specialiser
from autobatch.tracing.values import (
    Formatted,
    Number,
    SharedList,
    Value,
    disassemble,
    type_of,
    variables_for,
    whole_array,
)
from autobatch.type_inference import (
    Instance,
    Keys,
    NumberType,
    Static,
    Structure,
    Type,
    describe,
    generalised,
    number_type,
)

ENTRY = "main"
# The tracer takes about a dozen Python frames for each nested call, `elif` or operator.
_TRACING_FRAMES = 20


@dataclass(frozen=True, slots=True)
class Input:
    """An argument that arrives when the program runs: a value for each member, or shared."""

    name: str
    type: TensorType
    python: bool
    shared: bool
    # Inputs are passed in this order, and equals in order of appearance.
    position: int = 0


Argument = Input | Static | Structure["Argument"]


@dataclass(frozen=True)
class Traced:
    """A program, and how its inputs and outputs relate to the Python call.

    The entry takes the batched inputs in order. The shared inputs come first in
    `program.shared`, and then the arrays of `captures`.
    """

    program: Program
    result: Type
    captures: Captures


def trace(
    function: FunctionType | Program,
    args: Sequence[Argument],
    kwargs: Mapping[str, Argument],
    host: Host | None = None,
) -> Traced:
    params: dict[Var, int] = {}
    shared: dict[Shared, int] = {}

    def value_of(argument: Argument) -> Value:
        match argument:
            case Structure(kind, items):
                return Structure(kind, tuple(map(value_of, items)))
            case Input(name, tensor, python, True):
                shared[slot := Shared(tensor, name)] = argument.position
                return whole_array(slot, python)
            case Input(name, tensor, python):
                params[var := Var(tensor, name)] = argument.position
                return Number(var, Const.of(python))
        assert isinstance(argument, Static)
        return argument

    values = [value_of(x) for x in args]
    named = {name: value_of(x) for name, x in kwargs.items()}
    if isinstance(function, Program):
        callee, location, built = Static(function.main), NOWHERE, function.functions
    else:
        callee, location, built = Static(function), definition_of(function.__code__), {}
    host = host or Host()
    inputs = sorted(params, key=params.__getitem__)

    def attempt(writes: bool) -> Traced:
        specialiser = Specialiser(ENTRY, host, built, writes)
        frame = Frame(specialiser, inputs, location)
        try:
            given = (
                [_made(frame, x) for x in values],
                {name: _made(frame, x) for name, x in named.items()},
            )
            value = frame.snapshot(specialiser.call(frame, callee, *given, known=True))
        except PathEnded:
            result: Type = NumberType(TensorType(float))
        else:
            result = _returnable(generalised(type_of(value)), location)
            frame.builder.end(Return(tuple(disassemble(frame.builder, value, result))))
        entry = frame.builder.finish(ENTRY, [var.type for var in variables_for(result)])
        slots = (*sorted(shared, key=shared.__getitem__), *specialiser.captures.arrays)
        functions = [entry, *specialiser.finished.values(), *specialiser.foreign]
        return Traced(
            with_functions(Program({}, ENTRY, slots), functions), result, specialiser.captures
        )

    with _reporting(location):
        try:
            return attempt(writes=False)
        except WriteFound:
            before, traced = host.uses_framework, attempt(writes=True)
            return traced if host.uses_framework == before else attempt(writes=True)


def _made(frame: Frame, value: Value) -> Value:
    """An argument as the member's own, with a cell for whatever in it can be written to."""
    if isinstance(value, Structure):
        value = Structure(value.kind, tuple(_made(frame, item) for item in value.items))
    return (
        frame.allocate(value)
        if isinstance(value, Structure) and isinstance(value.kind, Instance)
        else frame.own(value)
    )


def _returnable(known: Type, location: Location) -> Type:
    """`known` as the caller gets it, to whom a number's rules no longer matter."""
    if number := number_type(known):
        return NumberType(number.tensor)
    match known:
        case Structure(kind, items) if isinstance(kind, Keys | Instance) or (
            isinstance(kind, type)
            and issubclass(kind, tuple | list | complex)
            and kind is not Formatted
        ):
            return Structure(
                list if kind is SharedList else kind,
                tuple(_returnable(item, location) for item in items),
            )
        case Static(None | str()):
            return known
    raise UnsupportedError(
        f"a batched function cannot return {describe(known)}",
        "Return numbers and arrays, or tuples and dicts of them.",
        location,
    )


@contextmanager
def _reporting(location: Location) -> Iterator[None]:
    try:
        with recursion_limit(times=_TRACING_FRAMES):
            yield
    except RecursionError:
        remedy = "Break up the deepest chain of calls, operators or elif."
        raise UnsupportedError("this code is nested too deeply", remedy, location) from None
    except UnsupportedError as error:
        error.location = error.location or location
        raise error.with_traceback(None) from None
