"""Trace expressions."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import Any

import gast

from autobatch.instructions import Location, UnsupportedError, Var
from autobatch.tracing import operators, prelude
from autobatch.tracing.captures import MISSING
from autobatch.tracing.frame import RESULT, Frame, Path, PathEnded, Session, number
from autobatch.tracing.refusals import refusal
from autobatch.tracing.sequences import subscript, truth, unpack
from autobatch.tracing.source import Node, definition_of
from autobatch.tracing.values import NONE, Value, number_type_of, window_of
from autobatch.type_inference import MAYBE_BOUND, UNBOUND, Conflict, Static, Structure, mismatch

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
                callee, args = self.evaluate(node.func), self._spread(node.args)
                if any(keyword.arg is None for keyword in node.keywords):
                    raise UnsupportedError("** in a call cannot be batched", "Name each keyword.")
                kwargs = {keyword.arg: self.evaluate(keyword.value) for keyword in node.keywords}
                return self.session.call(self, callee, args, kwargs)
        raise refusal(node)

    def _arm(self, paths: Sequence[Path], node: Node) -> list[Path]:
        with self.at(node):
            return self.evaluate_on(paths, lambda: self._evaluate(node))

    def _spread(self, nodes: Sequence[Node]) -> tuple[Value, ...]:
        values: list[Value] = []
        for node in nodes:
            starred = isinstance(node, gast.Starred)
            values += unpack(self, self.evaluate(node.value)) if starred else [self.evaluate(node)]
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
            window = window_of(right)
            if window and (len(window.shape) > 1 or not number_type_of(left)):
                raise UnsupportedError("`in` needs a number and one row", "Loop over the rows.")
            found = truth(self, self.call(prelude.contains, right, left))
            return number(found if isinstance(relation, gast.In) else ~found)
        return operators.compare(self, OPERATORS[type(relation)], left, right)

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
