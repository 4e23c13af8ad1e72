"""The names of one function: locals, the variables of closures, globals and builtins."""

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any, cast

from autobatch.instructions import Location, UnsupportedError, Var
from autobatch.primops import Term
from autobatch.tracing import heap
from autobatch.tracing.captures import MISSING
from autobatch.tracing.frame import Session
from autobatch.tracing.loops import Loops
from autobatch.tracing.sequences import is_eager, refuse_iterator, refuse_sprawl, truth
from autobatch.tracing.source import Node, definition_of, parse
from autobatch.tracing.values import Closure, Value, name_of
from autobatch.type_inference import (
    MAYBE_BOUND,
    MAYBE_NONE,
    UNBOUND,
    Conflict,
    Keys,
    Structure,
    TypeMismatchError,
)

_COMPREHENSIONS = ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")


def _definitions(code: CodeType) -> Iterator[CodeType]:
    """The functions that `code` itself defines, within its comprehensions too."""
    for x in code.co_consts:
        if isinstance(x, CodeType):
            yield from _definitions(x) if x.co_name in _COMPREHENSIONS else [x]


class Scope(Loops):
    """`site` is the user's call, for a function of ours: it stands in for all its locations."""

    def __init__(
        self, session: Session, params: Iterable[Var], function: FunctionType, site: Location | None
    ) -> None:
        self.function, self.code, self._site = function, function.__code__, site
        super().__init__(session, params, site or definition_of(self.code))
        self.is_users = site is None
        self.local_names = {*self.code.co_varnames, *self.code.co_cellvars}
        # The variables that hold a reference to the cell with their value, as closures need.
        self.celled: set[str] = set()
        # The variables whose value is read at most once, so that it may be an iterator.
        self.read_once: Container[str] = ()

    def enter(self, args: Mapping[str, Value]) -> None:
        """Bind parameters, the cells that they lead to, and a closure's free variables."""
        for name, value in args.items():
            self.bind(name, value)
        free = {name for name in self.code.co_freevars if name in args}
        captured = {name for code in _definitions(self.code) for name in code.co_freevars}
        own = [name for name in self.code.co_cellvars if name in captured]
        self.local_names |= free
        self.celled = {*free, *own}
        for name in [*(x for x in args if not x.startswith("@") and x not in own), *own]:
            value = self.own(args.get(name, UNBOUND))
            self.bind(name, self.allocate(value) if name in own else value)

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        """Attribute instructions and errors to `node`."""
        outer = self.builder.location
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        here = Location(self.code.co_filename, node.lineno, self.code.co_name, node.col_offset, end)
        self.builder.location = here = self._site or here
        try:
            yield
        except UnsupportedError as error:
            error.location = error.location or here
            raise
        finally:
            self.builder.location = outer

    @contextmanager
    def shadowing(self, names: Iterable[str]) -> Iterator[None]:
        """Give a comprehension's variables a scope of their own."""
        names, local_names, celled = set(names), self.local_names, self.celled
        hidden = {
            name: f"{name}.outer{len(self.loops)}" for name in names if name in self.variables
        }
        self.variables |= {aside: self.variables.pop(name) for name, aside in hidden.items()}
        self.local_names, self.celled = local_names | names, celled - names
        try:
            yield
        finally:
            self.local_names, self.celled = local_names, celled
        self.variables = {name: x for name, x in self.variables.items() if name not in names}
        self.variables |= {name: self.variables.pop(aside) for name, aside in hidden.items()}

    def store(self, name: str, value: Value) -> None:
        if name not in self.local_names:
            raise UnsupportedError(
                f"{name} is shared by all members, so they cannot assign to it",
                "Pass it as an argument, and return its new value.",
            )
        if self.is_users and not (is_eager(value) and name in self.read_once):
            refuse_iterator(value)
        refuse_sprawl(value)
        value = self.own(value)
        if name in self.celled:
            self.write(self.cell_of(self.variables[name].value), value)
        else:
            self.bind(name, value)

    def load(self, name: str) -> Value:
        if (is_none := self.none_test(name)) is None:
            return self._load(name)
        value = cast(Structure[Value], self._load(name)).items[1]
        message = (
            f"{name} is None here, but {name_of(value)} on other paths. Test it with `is None` "
            f"before this, or give it a placeholder such as math.nan."
        )
        is_none.fails(TypeMismatchError, message, limit=True)
        return value

    def none_test(self, name: str) -> Term | None:
        """Whether a variable is None, if that depends on the path."""
        value = self._load(name) if name in self.nullable else None
        is_either = isinstance(value, Structure) and value.kind == MAYBE_NONE
        return ~truth(self, cast(Structure[Value], value).items[0]) if is_either else None

    def _load(self, name: str) -> Value:
        if name not in self.local_names:
            value = self._load_outer(name)
            return (
                self.fail(NameError, f"name {name!r} is not defined") if value is UNBOUND else value
            )
        value = self.variables[name].value if name in self.variables else UNBOUND
        if name in self.celled:
            value = self.variables[self.cell_of(value).cell].value
        error = NameError if name in self.code.co_freevars else UnboundLocalError
        unbound = f"variable {name!r} is read before it is assigned"
        if isinstance(value, Conflict):
            raise heap.unreadable(name, value)
        if isinstance(value, Structure) and value.kind == MAYBE_BOUND:
            (~truth(self, value.items[0])).fails(error, unbound)
            return value.items[1]
        return self.fail(error, unbound) if value is UNBOUND else value

    def _load_outer(self, name: str) -> Value:
        function, read = self.function, self.session.captures.read
        if self.is_users and name in (named := self.session.host.named):
            return read(named, name, name, lambda: named[name])
        if function.__closure__ and name in self.code.co_freevars:
            cell = function.__closure__[self.code.co_freevars.index(name)]
            return read(cell, None, name, lambda: _contents(cell))
        # Whether mypy knows of this attribute depends on its cache.
        scope, builtins = function.__globals__, cast(Any, function).__builtins__
        if name in scope:
            return read(scope, name, name, lambda: scope.get(name, MISSING))
        return read(scope, name, name, lambda: scope.get(name, builtins.get(name, MISSING)))

    def closure(
        self, node: Node, defaults: tuple[Value, ...], keyword_defaults: dict[str, Value]
    ) -> Value:
        """The value of a lambda or a nested `def`."""
        function = _nested_function(self.function, self.code, node.lineno, node.col_offset)
        free = tuple(name for name in function.__code__.co_freevars if name in self.local_names)
        if loose := set(free) - self.celled:
            remedy = f"Pass it as a default, as in lambda {min(loose)}={min(loose)}: ..."
            raise UnsupportedError("a closure cannot keep a comprehension's variable", remedy)
        named = Structure(Keys(tuple(keyword_defaults)), tuple(keyword_defaults.values()))
        cells = (self.variables[name].value for name in free)
        return Structure(Closure(function, free), (Structure(tuple, defaults), named, *cells))


@lru_cache(maxsize=256)
def _nested_function(
    outer: FunctionType, outer_code: CodeType, line: int, column: int
) -> FunctionType:
    """A real function for the definition at a place in `outer`, with the cells that `outer` has."""
    cells = dict(zip(outer_code.co_freevars, outer.__closure__ or (), strict=True))
    for code in _definitions(outer_code):
        closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
        function = FunctionType(code, outer.__globals__, None, None, closure)
        if ((node := parse(function)).lineno, node.col_offset) == (line, column):
            return function
    raise UnsupportedError("this function's code was not found", "Define it at the top level.")


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
