"""Trace a program with a probe before each of the user's statements.

A probe is a call that the tracer carries out itself, so it sees the frame at that line. Lines
that leave nothing in the IR, such as `count = 0`, have one too.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FunctionType
from typing import NamedTuple

import gast

from autobatch.tracing.builtin_functions import is_prelude
from autobatch.tracing.frame import Frame
from autobatch.tracing.objects import Rule
from autobatch.tracing.source import REWRITE, Node
from autobatch.tracing.values import NONE, Value


class Line(NamedTuple):
    """A line of one function's source."""

    code: CodeType
    number: int


Visit = Callable[[Frame, Line], None]


@contextmanager
def probing(visit: Visit) -> Iterator[list[Line]]:
    """Call `visit` wherever tracing reaches a line. Gives the lines that have probes."""
    lines: list[Line] = []
    # The tracer knows a loop by the identity of its node, so each tree is made once.
    trees: dict[Node, Node] = {}

    def rewrite(function: FunctionType, definition: Node) -> Node:
        if is_prelude(function):
            return definition
        if definition not in trees:
            trees[definition] = _Inserter(function.__code__, visit, lines).rewritten(definition)
        return trees[definition]

    token = REWRITE.set(rewrite)
    try:
        yield lines
    finally:
        REWRITE.reset(token)


class _Inserter:
    """Rewrites one function. Those that it defines are rewritten when they are traced."""

    def __init__(self, code: CodeType, visit: Visit, lines: list[Line]) -> None:
        self._code, self._visit, self._lines = code, visit, lines
        self._seen: set[int] = set()

    def rewritten(self, definition: Node) -> Node:
        node = copy.copy(definition)
        if isinstance(node, gast.Lambda):
            node.body = self._before(node.body, self._probe(node.body))
        else:
            has_docstring = gast.get_docstring(node) is not None and len(node.body) > 1
            node.body = self._suite(node.body[has_docstring:])
        return node

    def _suite(self, body: list[Node]) -> list[Node]:
        return [new for node in body for new in self._statement(copy.copy(node))]

    def _statement(self, node: Node) -> list[Node]:
        if isinstance(node, gast.Global | gast.Nonlocal):
            return [node]
        # Of the statements on one line, the first stands for them all.
        probe = None if node.lineno in self._seen else self._probe(node)
        ahead = [gast.copy_location(gast.Expr(probe), node)] if probe else []
        if isinstance(node, gast.If | gast.While | gast.For):
            node.body, node.orelse = self._suite(node.body), self._suite(node.orelse)
        match node:
            case gast.Match():
                node.cases = [
                    gast.match_case(x.pattern, x.guard, self._suite(x.body)) for x in node.cases
                ]
            # As in Python, a loop's first line runs for each turn, and again to end the loop.
            case gast.While():
                node.test, ahead = self._before(node.test, probe), []
            case gast.For():
                node.body, node.orelse, ahead = ahead + node.body, ahead + node.orelse, []
        return [*ahead, node]

    def _probe(self, node: Node) -> Node:
        self._seen.add(node.lineno)
        self._lines.append(line := Line(self._code, node.lineno))
        callee = gast.copy_location(gast.Constant(Rule(partial(self._reach, line)), None), node)
        return gast.copy_location(gast.Call(callee, [], []), node)

    def _reach(self, line: Line, frame: Frame) -> Value:
        self._visit(frame, line)
        return NONE

    @staticmethod
    def _before(expression: Node, probe: Node) -> Node:
        """A probe gives `None`, so `probe or expression` is the expression."""
        return gast.copy_location(gast.BoolOp(gast.Or(), [probe, expression]), expression)
