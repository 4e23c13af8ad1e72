"""The state of one function while it is traced: its variables, and the paths through it."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, NoReturn, Protocol

from autobatch.instructions import (
    FALSE,
    TRUE,
    Branch,
    Builder,
    Draft,
    Fail,
    Failure,
    Location,
    Operand,
    Var,
)
from autobatch.primops import Term
from autobatch.tracing.captures import Captures
from autobatch.tracing.host import Host
from autobatch.tracing.values import (
    Number,
    Value,
    assemble,
    disassemble,
    type_of,
    variables_for,
)
from autobatch.type_inference import UNBOUND, Conflict, Inferred, Static, merge, mismatch

# The variable that carries the value of an expression along its paths.
RESULT = ""


class PathEnded(Exception):
    """No member gets past this point."""


class Binding(NamedTuple):
    value: Value
    location: Location

    @property
    def inferred(self) -> Inferred:
        return Inferred(type_of(self.value), self.location)


@dataclass(frozen=True, slots=True)
class Path:
    """A block that is not yet ended, and the variables at its end."""

    block: Draft
    variables: Mapping[str, Binding]


class Session(Protocol):
    """What a frame needs from the trace of the whole program."""

    host: Host
    captures: Captures
    # The types that each loop's variables last settled on, which saves finding them again.
    loop_types: dict[Hashable, dict[str, Inferred]]

    def call(
        self, frame: "Frame", callee: Value, args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Value: ...


class Frame:
    """Follows one path at a time. The others wait as `Path`s, to be joined."""

    def __init__(self, session: Session, params: Iterable[Var], location: Location) -> None:
        self.session = session
        # False in our own prelude.
        self.is_users = True
        self.builder = Builder(params, location)
        self.variables: dict[str, Binding] = {}

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, operand)

    def bind(self, name: str, value: Value) -> None:
        self.variables[name] = Binding(value, self.builder.location)

    def call(self, function: Any, *args: Value) -> Value:
        """Trace a call to a Python function or a builtin."""
        return self.session.call(self, Static(function), args, {})

    def fail(self, error: type[BaseException], message: str, limit: bool = False) -> NoReturn:
        """Fail every member that gets here."""
        self.builder.end(Fail(Failure(error, message, self.builder.location, limit)))
        raise PathEnded

    def pause(self) -> Path:
        return Path(self.builder.current, dict(self.variables))

    def split(self, condition: Operand) -> tuple[list[Path], list[Path]]:
        """End this path, and give the paths on which `condition` holds and does not."""
        if condition in (TRUE, FALSE):
            return ([self.pause()], []) if condition == TRUE else ([], [self.pause()])
        then, otherwise = self.builder.block(), self.builder.block()
        self.builder.end(Branch(condition, then.jump(), otherwise.jump()))
        variables = dict(self.variables)
        return [Path(then, variables)], [Path(otherwise, variables)]

    def follow(self, paths: Sequence[Path], action: Callable[[], object]) -> list[Path]:
        """Join `paths` and trace `action`. Gives the path that comes out, if one does."""
        try:
            self.join(paths)
            action()
        except PathEnded:
            return []
        return [self.pause()]

    def evaluate_on(self, paths: Sequence[Path], compute: Callable[[], Value]) -> list[Path]:
        """Like `follow`, for an expression. `join_values` collects the result."""
        return self.follow(paths, lambda: self.bind(RESULT, compute()))

    def join_values(self, paths: Sequence[Path]) -> Value:
        self.join(paths)
        value = self.variables.pop(RESULT).value
        if isinstance(value, Conflict):
            raise mismatch("this expression", value)
        return value

    def choose(
        self, condition: Term, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """Trace `then() if condition else otherwise()`."""
        yes, no = self.split(condition.operand)
        return self.join_values(self.evaluate_on(yes, then) + self.evaluate_on(no, otherwise))

    def join(self, paths: Sequence[Path]) -> None:
        """Go on from where `paths` meet."""
        if not paths:
            raise PathEnded
        first, *others = paths
        if not others:
            self.builder.current, self.variables = first.block, dict(first.variables)
            return
        types = {}
        for name in {name: None for path in paths for name in path.variables}:
            kept = first.variables.get(name)
            if any(path.variables.get(name) is not kept for path in others):
                bindings = [self.binding(path, name) for path in paths]
                if any(binding.value != bindings[0].value for binding in bindings):
                    types[name] = reduce(merge, (binding.inferred for binding in bindings))
        meeting = self.meeting(types, first.variables)
        for path in paths:
            self.jump(path, meeting.block, types)
        self.join([meeting])

    def binding(self, path: Path, name: str) -> Binding:
        return path.variables.get(name) or Binding(UNBOUND, self.builder.location)

    def meeting(self, types: Mapping[str, Inferred], others: Mapping[str, Binding]) -> Path:
        """A new block, whose parameters are the variables in `types`."""
        params = [x for name, known in types.items() for x in variables_for(known.type, name)]
        operands = iter(params)
        merged = {name: Binding(assemble(t, operands), at) for name, (t, at) in types.items()}
        return Path(self.builder.block(params), {**others, **merged})

    def jump(self, path: Path, target: Draft, types: Mapping[str, Inferred]) -> None:
        """End `path` with a jump to a block that `meeting` made for `types`."""
        here, self.builder.current = self.builder.location, path.block
        args = []
        for name, known in types.items():
            value, self.builder.location = self.binding(path, name)
            args += disassemble(self.builder, value, known.type)
        self.builder.end(target.jump(*args))
        self.builder.location = here


def number(term: Term, python: Term | None = None) -> Number:
    """The value of a term. It follows Python's rules unless `python` says otherwise."""
    return Number(term.operand, TRUE if python is None else python.operand)
