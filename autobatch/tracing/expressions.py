"""Trace expressions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import gast

from autobatch.instructions import UnsupportedError
from autobatch.tracing import objects, operators
from autobatch.tracing.arithmetic import natural
from autobatch.tracing.builtin_functions import is_builtin
from autobatch.tracing.frame import RESULT, PathEnded, number
from autobatch.tracing.heap import Path
from autobatch.tracing.refusals import refusal
from autobatch.tracing.scope import Scope
from autobatch.tracing.sequences import subscript, truth, unpack
from autobatch.tracing.source import Node
from autobatch.tracing.syntax import compared_with_none
from autobatch.tracing.values import (
    NONE,
    Formatted,
    Number,
    Value,
    constant,
    known_value,
    number_type_of,
    python_flag,
)
from autobatch.type_inference import Keys, Static, Structure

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


class Expressions(Scope):
    def evaluate(self, node: Node) -> Value:
        with self.at(node):
            return self.own(self._evaluate(node))

    def _evaluate(self, node: Node) -> Value:
        match node:
            case gast.Constant():
                return constant(node.value)
            case gast.Name():
                return self.load(node.id)
            case gast.Tuple() | gast.List():
                return Structure(
                    tuple if isinstance(node, gast.Tuple) else list, self._spread(node.elts)
                )
            case gast.Dict() if None not in node.keys:
                pairs = zip(node.keys, node.values, strict=True)
                return objects.dictionary([(self.evaluate(k), self.evaluate(v)) for k, v in pairs])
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
                if (name := compared_with_none(node)) and (
                    is_none := self.none_test(name)
                ) is not None:
                    return number(is_none if isinstance(node.ops[0], gast.Is) else ~is_none)
                return self._chain(self.evaluate(node.left), node.ops, node.comparators)
            case gast.IfExp():
                yes, no = self.decide(node.test)
                return self.join_values(self._arm(yes, node.body) + self._arm(no, node.orelse))
            case gast.NamedExpr():
                self.local_names |= {node.target.id} - set(self.code.co_names)
                self.store(node.target.id, value := self.evaluate(node.value))
                return value
            case gast.Attribute(value=gast.Call(func=gast.Name(id="super"), args=[])) if (
                self.load("super") == Static(super) and self.code.co_argcount
            ):
                instance = self.load(self.code.co_varnames[0])
                return objects.inherited(
                    self, known_value(self.load("__class__")), instance, node.attr
                )
            case gast.Attribute():
                return objects.attribute(self, self.evaluate(node.value), node.attr)
            case gast.Subscript():
                return subscript(self, self.evaluate(node.value), self.evaluate(node.slice))
            case gast.Lambda():
                return self.define(node)
            case gast.ListComp() | gast.DictComp():
                return self.comprehend(node)
            case gast.JoinedStr():
                return Structure(Formatted, tuple(map(self._field, node.values)))
            case gast.Call():
                return self._call(node, self.evaluate(node.func))
        raise refusal(node)

    def comprehend(self, node: Node) -> Value:
        """The list or the dict that a comprehension makes."""
        raise NotImplementedError

    def consume(self, callee: Value, node: Node) -> Value:
        """The value of a call whose first argument is a generator expression."""
        raise NotImplementedError

    def define(self, node: Node) -> Value:
        named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        defaults = tuple(map(self.evaluate, node.args.defaults))
        return self.closure(
            node, defaults, {x.id: self.evaluate(default) for x, default in named if default}
        )

    def _field(self, node: Node) -> Value:
        if isinstance(node, gast.Constant):
            return Structure(tuple, (Static(node.value), Static(-1), Static("")))
        form = self.evaluate(node.format_spec) if node.format_spec else Static("")
        return Structure(
            tuple, (self.snapshot(self.evaluate(node.value)), Static(node.conversion), form)
        )

    def _call(self, node: Node, callee: Value) -> Value:
        if node.args and isinstance(node.args[0], gast.GeneratorExp):
            return self.consume(callee, node)
        marked = (
            self.is_users
            and isinstance(callee, Static)
            and self.session.host.takes_batches(callee.value)
            and not is_builtin(callee.value)
        )
        args = self._spread(node.args, self._as_batched if marked else None)
        return self.session.call(self, callee, args, self._keywords(node.keywords))

    def _keywords(self, keywords: Sequence[Node]) -> dict[str, Value]:
        pairs: list[tuple[str, Value]] = []
        for keyword in keywords:
            value = self.evaluate(keyword.value)
            value = value if keyword.arg else self.peek(value)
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
        return self._unknown(self.snapshot(value)) if own else value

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
        is_search = isinstance(relations[0], gast.In | gast.NotIn) and len(nodes) == 1
        right = (
            Structure(tuple, self._spread(nodes[0].elts))
            if is_search and isinstance(nodes[0], gast.Set)
            else self.evaluate(nodes[0])
        )
        holds = self._relate(relations[0], left, right)
        if len(nodes) == 1:
            return holds
        rest = lambda: self._chain(right, relations[1:], nodes[1:])  # noqa: E731
        return self.choose(truth(self, holds), rest, lambda: holds)

    def _relate(self, relation: Node, left: Value, right: Value) -> Value:
        if isinstance(relation, gast.Is | gast.IsNot):
            same = operators.identical(self, left, right)
            return (
                same
                if isinstance(relation, gast.Is)
                else operators.unary(self, operator.not_, same)
            )
        if isinstance(relation, gast.In | gast.NotIn):
            found = operators.contains(self, right, left)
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
