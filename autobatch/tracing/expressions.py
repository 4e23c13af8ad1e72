"""Trace expressions."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import Any

import gast

from autobatch.instructions import Location, UnsupportedError, Var
from autobatch.tracing import operators, prelude
from autobatch.tracing.arithmetic import natural
from autobatch.tracing.builtin_functions import is_builtin
from autobatch.tracing.captures import MISSING
from autobatch.tracing.frame import RESULT, Frame, Path, PathEnded, Session, number
from autobatch.tracing.refusals import refusal
from autobatch.tracing.sequences import subscript, truth, unpack
from autobatch.tracing.source import Node, definition_of
from autobatch.tracing.values import NONE, Number, Value, array_shape, number_type_of, python_flag
from autobatch.type_inference import (
    MAYBE_BOUND,
    UNBOUND,
    Conflict,
    Keys,
    Static,
    Structure,
    mismatch,
)

OPERATORS: dict[type, Any] = {
    gast.Add: operator.add,
    gast.Sub: operator.sub,
    gast.Mult: operator.mul,
    gast.MatMult: operator.matmul,
    gast.Div: operator.truediv,
    gast.FloorDiv: operator.floordiv,
    gast.Mod: operator.mod,
    gast.Pow: operator.pow,
    gast.LShift: operator.lshift,
    gast.RShift: operator.rshift,
    gast.BitAnd: operator.and_,
    gast.BitOr: operator.or_,
    gast.BitXor: operator.xor,
    gast.USub: operator.neg,
    gast.UAdd: operator.pos,
    gast.Invert: operator.invert,
    gast.Not: operator.not_,
    gast.Eq: operator.eq,
    gast.NotEq: operator.ne,
    gast.Lt: operator.lt,
    gast.LtE: operator.le,
    gast.Gt: operator.gt,
    gast.GtE: operator.ge,
}


class Expressions(Frame):
    """Evaluates expressions in the scope of one function.

    `site` is the user's call, for a function of ours: it stands in for all its locations.
    """

    def __init__(
        self, session: Session, params: Iterable[Var], function: FunctionType, site: Location | None
    ) -> None:
        self.function, self.code, self._site = function, function.__code__, site
        self.local_names = {*self.code.co_varnames, *self.code.co_cellvars}
        super().__init__(session, params, site or definition_of(self.code))
        self.is_users = site is None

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

    def evaluate(self, node: Node) -> Value:
        with self.at(node):
            return self._evaluate(node)

    def _evaluate(self, node: Node) -> Value:
        match node:
            case gast.Constant():
                return Static(node.value)
            case gast.Name():
                return self.load(node.id)
            case gast.Tuple() | gast.List():
                return Structure(
                    tuple if isinstance(node, gast.Tuple) else list, self._spread(node.elts)
                )
            case gast.Dict() if None not in node.keys:
                pairs = [
                    (self.evaluate(k), self.evaluate(v))
                    for k, v in zip(node.keys, node.values, strict=True)
                ]
                if all(isinstance(key, Static) for key, _ in pairs):
                    entries = {key.value: value for key, value in pairs if isinstance(key, Static)}
                    return Structure(Keys(tuple(entries)), tuple(entries.values()))
            case gast.Slice():
                bounds = (node.lower, node.upper, node.step)
                return Structure(slice, tuple(self.evaluate(x) if x else NONE for x in bounds))
            case gast.BinOp():
                left, right = self.evaluate(node.left), self.evaluate(node.right)
                return operators.binary(self, OPERATORS[type(node.op)], left, right)
            case gast.UnaryOp():
                return operators.unary(self, OPERATORS[type(node.op)], self.evaluate(node.operand))
            case gast.BoolOp():
                return self._short_circuit(isinstance(node.op, gast.And), node.values)
            case gast.Compare():
                return self._chain(self.evaluate(node.left), node.ops, node.comparators)
            case gast.IfExp():
                yes, no = self.decide(node.test)
                return self.join_values(self._arm(yes, node.body) + self._arm(no, node.orelse))
            case gast.NamedExpr():
                self.store(node.target.id, value := self.evaluate(node.value))
                return value
            case gast.Attribute():
                return operators.attribute(self, self.evaluate(node.value), node.attr)
            case gast.Subscript():
                return subscript(self, self.evaluate(node.value), self.evaluate(node.slice))
            case gast.Call():
                callee = self.evaluate(node.func)
                marked = (
                    isinstance(callee, Static)
                    and self.session.host.takes_batches(callee.value)
                    and not is_builtin(callee.value)
                )
                args = self._spread(
                    node.args, self._as_batched if marked and self.is_users else None
                )
                return self.session.call(self, callee, args, self._keywords(node.keywords))
        raise refusal(node)

    def _keywords(self, keywords: Sequence[Node]) -> dict[str, Value]:
        pairs: list[tuple[str, Value]] = []
        for keyword in keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg is not None:
                pairs.append((keyword.arg, value))
            elif isinstance(value, Structure) and isinstance(value.kind, Keys):
                pairs += zip(value.kind.keys, value.items, strict=True)
            else:
                raise UnsupportedError(
                    "** takes only a dict that is built here", "Name each keyword."
                )
        if len(dict(pairs)) < len(pairs):
            self.fail(TypeError, "a keyword argument is given twice")
        return dict(pairs)

    def _arm(self, paths: Sequence[Path], node: Node) -> list[Path]:
        with self.at(node):
            return self.evaluate_on(paths, lambda: self._evaluate(node))

    def _as_batched(self, node: Node) -> Value:
        """A primitive gets the batch axis on the caller's variables, even those known by now."""
        if isinstance(node, gast.Tuple | gast.List):
            return Structure(
                tuple if isinstance(node, gast.Tuple) else list,
                self._spread(node.elts, self._as_batched),
            )
        value = self.evaluate(node)
        own = any(isinstance(x, gast.Name) and x.id in self.local_names for x in gast.walk(node))
        return self._unknown(value) if own else value

    def _unknown(self, value: Value) -> Value:
        if isinstance(value, Static) and number_type_of(value):
            return Number(natural(self, value).operand, python_flag(value))
        if isinstance(value, Structure) and not number_type_of(value):
            return Structure(value.kind, tuple(map(self._unknown, value.items)))
        return value

    def _spread(
        self, nodes: Sequence[Node], evaluate: Callable[[Node], Value] | None = None
    ) -> tuple[Value, ...]:
        evaluate = evaluate or self.evaluate
        values: list[Value] = []
        for node in nodes:
            starred = isinstance(node, gast.Starred)
            values += unpack(self, evaluate(node.value)) if starred else [evaluate(node)]
        return tuple(values)

    def _short_circuit(self, conjunction: bool, nodes: Sequence[Node]) -> Value:
        finished: list[Path] = []
        going = [self.pause()]
        for node in nodes[:-1]:
            if not (going := self._arm(going, node)):
                break
            yes, no = self.split(truth(self, self.variables[RESULT].value).operand)
            going, done = (yes, no) if conjunction else (no, yes)
            finished += done
        return self.join_values(finished + self._arm(going, nodes[-1]))

    def _chain(self, left: Value, relations: Sequence[Node], nodes: Sequence[Node]) -> Value:
        right = self.evaluate(nodes[0])
        holds = self._relate(relations[0], left, right)
        if len(nodes) == 1:
            return holds
        rest = lambda: self._chain(right, relations[1:], nodes[1:])  # noqa: E731
        return self.choose(truth(self, holds), rest, lambda: holds)

    def _relate(self, relation: Node, left: Value, right: Value) -> Value:
        if isinstance(relation, gast.Is | gast.IsNot):
            return Static(operators.identical(left, right) == isinstance(relation, gast.Is))
        if isinstance(relation, gast.In | gast.NotIn):
            if (shape := array_shape(right)) and (len(shape) > 1 or not number_type_of(left)):
                raise UnsupportedError("`in` needs a number and one row", "Loop over the rows.")
            found = truth(self, self._contains(right, left))
            return number(found if isinstance(relation, gast.In) else ~found)
        return operators.compare(self, OPERATORS[type(relation)], left, right)

    def _contains(self, container: Value, item: Value) -> Value:
        if isinstance(container, Structure) and container.kind is range and number_type_of(item):
            return self.call(prelude.range_contains, *container.items, item)
        if isinstance(container, Structure) and isinstance(container.kind, Keys):
            container = Structure(tuple, tuple(map(Static, container.kind.keys)))
        return self.call(prelude.contains, container, item)

    def decide(self, node: Node) -> tuple[list[Path], list[Path]]:
        """End this path at a test. Gives the paths on which it is true, and false."""
        match node:
            case gast.UnaryOp(op=gast.Not()):
                return self.decide(node.operand)[::-1]
            case gast.BoolOp():
                order = 1 if isinstance(node.op, gast.And) else -1
                going, finished = [self.pause()], []
                for operand in node.values:
                    if going:
                        self.join(going)
                        going, done = self.decide(operand)[::order]
                        finished += done
                return (going, finished) if order == 1 else (finished, going)
        try:
            with self.at(node):
                return self.split(truth(self, self._evaluate(node)).operand)
        except PathEnded:
            return [], []

    def store(self, name: str, value: Value) -> None:
        if name not in self.local_names:
            raise UnsupportedError(
                f"{name} is shared by all members, so they cannot assign to it",
                "Pass it as an argument, and return its new value.",
            )
        self.bind(name, value)

    def load(self, name: str) -> Value:
        if name not in self.local_names:
            value = self._load_outer(name)
            return (
                self.fail(NameError, f"name {name!r} is not defined") if value is UNBOUND else value
            )
        value = self.variables[name].value if name in self.variables else UNBOUND
        unbound = f"local variable {name!r} is read before it is assigned"
        if isinstance(value, Conflict):
            raise mismatch(name, value)
        if isinstance(value, Structure) and value.kind == MAYBE_BOUND:
            (~truth(self, value.items[0])).fails(UnboundLocalError, unbound)
            return value.items[1]
        return self.fail(UnboundLocalError, unbound) if value is UNBOUND else value

    def _load_outer(self, name: str) -> Value:
        function, read = self.function, self.session.captures.read
        if self.is_users and name in (named := self.session.host.named):
            return read(named, name, name, lambda: named[name])
        if function.__closure__ and name in self.code.co_freevars:
            cell = function.__closure__[self.code.co_freevars.index(name)]
            return read(cell, None, name, lambda: _contents(cell))
        scope, builtins = function.__globals__, function.__builtins__  # type: ignore[attr-defined]
        if name in scope:
            return read(scope, name, name, lambda: scope.get(name, MISSING))
        return read(scope, name, name, lambda: scope.get(name, builtins.get(name, MISSING)))


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
