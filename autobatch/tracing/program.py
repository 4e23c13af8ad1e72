"""Trace a function, given the types of its arguments, into a whole program."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType

from autobatch.instructions import (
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
from autobatch.tracing.frame import Frame, PathEnded
from autobatch.tracing.headroom import recursion_limit
from autobatch.tracing.source import definition_of
from autobatch.tracing.specialisation import Specialiser
from autobatch.tracing.values import Number, Value, disassemble, type_of, variables_for, whole_array
from autobatch.type_inference import NumberType, Static, Structure, Type, describe, generalised

ENTRY = "main"
# The tracer takes about a dozen Python frames for each nested call, `elif` or operator.
_TRACING_FRAMES = 20


@dataclass(frozen=True, slots=True)
class Input:
    """An argument that arrives when the program runs: a number for each member, or shared."""

    name: str
    type: TensorType
    python: bool
    shared: bool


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
    function: FunctionType, args: Sequence[Argument], kwargs: Mapping[str, Argument]
) -> Traced:
    params: list[Var] = []
    shared: list[Shared] = []

    def value_of(argument: Argument) -> Value:
        match argument:
            case Structure(kind, items):
                return Structure(kind, tuple(map(value_of, items)))
            case Input(name, tensor, python, True):
                shared.append(slot := Shared(tensor, name))
                return whole_array(slot) if tensor.shape else Number(slot, Const.of(python))
            case Input(name, tensor, python):
                params.append(var := Var(tensor, name))
                return Number(var, Const.of(python))
        assert isinstance(argument, Static)
        return argument

    values = [value_of(x) for x in args]
    named = {name: value_of(x) for name, x in kwargs.items()}
    location = definition_of(function.__code__)
    specialiser = Specialiser(ENTRY)
    frame = Frame(specialiser, params, location)
    try:
        with _reporting(location):
            value = specialiser.call(frame, Static(function), values, named)
    except PathEnded:
        result: Type = NumberType(TensorType(float))
    else:
        result = _returnable(generalised(type_of(value)), location)
        frame.builder.end(Return(tuple(disassemble(frame.builder, value, result))))
    entry = frame.builder.finish(ENTRY, [var.type for var in variables_for(result)])
    program = Program({}, ENTRY, (*shared, *specialiser.captures.arrays))
    return Traced(
        with_functions(program, [entry, *specialiser.finished.values()]),
        result,
        specialiser.captures,
    )


def _returnable(known: Type, location: Location) -> Type:
    """`known` as the caller gets it, to whom a number's rules no longer matter."""
    match known:
        case NumberType(tensor):
            return NumberType(tensor)
        case Structure(type() as kind, items) if issubclass(kind, tuple | list):
            return Structure(kind, tuple(_returnable(item, location) for item in items))
        case Static(None | str()):
            return known
    raise UnsupportedError(
        f"a batched function cannot return {describe(known)}",
        "Return numbers, or tuples of numbers.",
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
