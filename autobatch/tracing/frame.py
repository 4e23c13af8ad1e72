"""The state of one function while it is traced: its variables, and the paths through it."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from typing import Any, NoReturn, Protocol, cast

from autobatch.instructions import (
    FALSE,
    TRUE,
    Branch,
    Builder,
    Draft,
    Fail,
    Failure,
    Function,
    Location,
    Operand,
    Var,
)
from autobatch.primops import Term
from autobatch.tracing import heap
from autobatch.tracing.captures import Captures
from autobatch.tracing.heap import ALIASES, Binding, Path, Ref, ref_of
from autobatch.tracing.host import Host
from autobatch.tracing.values import Closure, Number, Value, assemble, disassemble, variables_for
from autobatch.type_inference import (
    UNBOUND,
    Conflict,
    Inferred,
    Keys,
    Static,
    Structure,
    merge,
    mismatch,
)

# The variable that carries the value of an expression along its paths.
RESULT = ""
_serial_numbers = count()


class PathEnded(Exception):
    """No member gets past this point."""


class WriteFound(Exception):
    """The program writes to an array, a list or a dict, so those must be traced as cells."""


class Session(Protocol):
    """What a frame needs from the trace of the whole program."""

    host: Host
    captures: Captures
    # Whether arrays, lists and dicts are kept in cells. Most programs never write to one.
    writes: bool
    # Whether an array may be in some order of memory other than C's, as the copy of a transpose is.
    has_other_orders: bool
    # Whether what is traced as a NumPy scalar may be an array.
    has_arrays_of_no_axes: bool
    # Whether a loop around this place will be unrolled if a size proves to be unknown.
    can_unroll: bool
    # The types that each loop's variables last settled on, which saves finding them again.
    loop_types: dict[Hashable, dict[str, Inferred]]

    def spend(self) -> None:
        """Count one turn of a loop or one trace of a function against their limit."""
        ...

    def is_outermost(self) -> bool:
        """Whether the function being traced is only ever called with the batch's own arguments."""
        ...

    @property
    def doubts(self) -> Hashable:
        """Changes when writes that were already traced may have to be refused."""
        return self.writes and self.has_other_orders, self.has_arrays_of_no_axes

    def declare(self, function: Function) -> str:
        """Add a foreign function to the program, and give the name that it gets there."""
        ...

    def call(
        self,
        frame: "Frame",
        callee: Value,
        args: Sequence[Value],
        kwargs: Mapping[str, Value],
        known: bool = False,
    ) -> Value: ...


class Frame:
    """Follows one path at a time. The others wait as `Path`s, to be joined."""

    def __init__(self, session: Session, params: Iterable[Var], location: Location) -> None:
        self.session = session
        # False in our own preludes.
        self.is_users = True
        self.builder = Builder(params, location)
        self.variables: dict[str, Binding] = {}
        # The variables that the source compares with None, which may be None on only some paths.
        self.nullable: Container[str] = ()

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, operand)

    def bind(self, name: str, value: Value) -> None:
        self.variables[name] = Binding(value, self.builder.location)

    def call(self, function: Any, /, *args: Value, **kwargs: Value) -> Value:
        """Trace a call to a Python function or a builtin."""
        return self.session.call(self, Static(function), args, kwargs, known=True)

    def fail(self, error: type[BaseException], message: str, limit: bool = False) -> NoReturn:
        """Fail every member that gets here."""
        self.builder.end(Fail(Failure(error, message, self.builder.location, limit)))
        raise PathEnded

    def allocate(self, value: Value) -> Value:
        """A reference to a new cell."""
        if ALIASES not in self.variables:
            self.bind(ALIASES, Static(frozenset()))
        self.bind(cell := f"@{next(_serial_numbers)}", value)
        return Structure(Ref(cell), ())

    def own(self, value: Value) -> Value:
        """`value`, with a cell for each new array, list and dict in it, if the program writes."""
        if not self.session.writes:
            return value
        if isinstance(value, Structure) and (isinstance(value.kind, type | Keys)):
            value = Structure(value.kind, tuple(map(self.own, value.items)))
            return (
                self.allocate(value)
                if value.kind is list or isinstance(value.kind, Keys)
                else value
            )
        mutable = isinstance(value, Number) and value.operand.type.shape
        return self.allocate(value) if mutable else value

    def borrowed(self, part: Value, cell: str = heap.SHARED) -> Value:
        """A copy of what may be a view of `cell`, by default of a shared array."""
        if ref := ref_of(part := self.own(part)):
            known = heap.aliases(self.variables)
            others = {cell}.union(*(x for x in known if cell in x and cell != heap.SHARED))
            self.bind(ALIASES, Static(known | {frozenset((ref.cell, x)) for x in others}))
        return part

    def peek(self, value: Value) -> Value:
        """What `value` refers to, if it is a reference."""
        if not ref_of(value):
            if isinstance(value, Structure) and isinstance(value.kind, heap.Entries):
                return value.kind.of(cast(Structure[Value], self.peek(value.items[0])))
            return value
        held = heap.read(self.builder, self.variables, value)
        if isinstance(held, Conflict):
            raise heap.unreadable("this", held)
        return held

    def snapshot(self, value: Value) -> Value:
        """`value` as it is now, with no references left in its tuples, lists, dicts or fields."""
        if isinstance(value := self.peek(value), Structure) and not isinstance(value.kind, Closure):
            return Structure(value.kind, tuple(map(self.snapshot, value.items)))
        return value

    def cell_of(self, value: Value) -> Ref:
        """The reference through which to write to `value`."""
        if ref := ref_of(value):
            return ref
        raise heap.shared_write() if self.session.writes else WriteFound

    def write(self, ref: Ref, value: Value) -> None:
        heap.write(self.variables, ref.cell, value, self.builder.location)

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
        return self.follow(paths, lambda: self.bind(RESULT, self.own(compute())))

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
        if len(paths) > 1:
            paths = heap.unify(self.builder, paths, str(next(_serial_numbers)))
            types = self.differing(paths)
            meeting = self.meeting(types, paths[0].variables)
            for path in paths:
                self.jump(path, meeting.block, types)
            paths = [meeting]
        self.builder.current, self.variables = paths[0].block, dict(paths[0].variables)

    def differing(self, paths: Sequence[Path]) -> dict[str, Inferred]:
        """The merged type of each variable whose value is not the same on all of `paths`."""
        first, *others = paths
        types = {}
        for name in {name: None for path in paths for name in path.variables}:
            kept = first.variables.get(name)
            if any(path.variables.get(name) is not kept for path in others):
                bindings = [self.binding(path, name) for path in paths]
                if any(binding.value != bindings[0].value for binding in bindings):
                    types[name] = self.merged(name, *(binding.inferred for binding in bindings))
        return types

    def merged(self, name: str, *types: Inferred) -> Inferred:
        return reduce(partial(merge, nullable=name in self.nullable), types)

    def binding(self, path: Path, name: str) -> Binding:
        return path.variables.get(name) or Binding(UNBOUND, self.builder.location)

    def meeting(self, types: Mapping[str, Inferred], others: Mapping[str, Binding]) -> Path:
        """A new block, whose parameters are the variables in `types`."""
        params = [
            x
            for name, known in types.items()
            for x in variables_for(known.type, name * ("@" not in name))
        ]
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
    """The value of a term. A scalar follows Python's rules unless `python` says otherwise."""
    return Number(term.operand, FALSE if term.shape else TRUE if python is None else python.operand)


def numpy_value(term: Term) -> Number:
    return Number(term.operand, FALSE)
