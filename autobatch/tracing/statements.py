"""Trace statements."""

import importlib
import operator
import sys
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NoReturn

import gast
import numpy as np

from autobatch.tracing import heap, objects, operators, sequences, syntax
from autobatch.tracing.comprehensions import Comprehensions, cheap_turns
from autobatch.tracing.expressions import OPERATORS
from autobatch.tracing.frame import RESULT, PathEnded
from autobatch.tracing.heap import Path
from autobatch.tracing.loops import Loop, Split
from autobatch.tracing.refusals import refusal
from autobatch.tracing.source import Node
from autobatch.tracing.values import NONE, Value, items_of
from autobatch.type_inference import UNBOUND, Static


class Statements(Comprehensions):
    """Runs a function's body. `returns` collects the paths that leave it by `return`."""

    returns: list[Path]

    def run(self, definition: Node, identity: Hashable) -> list[Path]:
        """Trace the body, and give the path that runs off its end, if there is one."""
        self.returns, self._definition = [], definition
        self.escapes, self.occasion = [self.returns], (identity,)
        self.nullable = syntax.nullable_names(definition)
        self.read_once = syntax.names_read_once(definition)
        if isinstance(definition, gast.Lambda):
            self.returns += self.evaluate_on([self.pause()], lambda: self.evaluate(definition.body))
            return []
        for node in gast.walk(definition):
            if isinstance(node, gast.Yield | gast.YieldFrom | gast.AsyncFunctionDef):
                with self.at(node):
                    raise refusal(node)
        return self._suite([self.pause()], definition.body)

    def _suite(self, paths: Sequence[Path], body: Sequence[Node]) -> list[Path]:
        return self.follow(paths, lambda: self._execute_all(body)) if body else list(paths)

    def _execute_all(self, body: Sequence[Node]) -> None:
        for node in body:
            if heap.ALIASES in self.variables:
                # Between statements, nothing else refers to a cell. The caller's are "@caller".
                roots = [
                    x for x in self.variables if not x.startswith("@") or x.startswith("@caller")
                ]
                self.variables = heap.only(self.variables, roots)
            with self.at(node):
                self._execute(node)

    def _execute(self, node: Node) -> None:
        match node:
            case gast.Expr():
                self.evaluate(node.value)
            case gast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case gast.AnnAssign():
                if node.value:
                    self.assign(node.target, self.evaluate(node.value))
            case gast.AugAssign():
                self._augment(node.target, OPERATORS[type(node.op)], node.value)
            case gast.Delete() if all(isinstance(x, gast.Name) for x in node.targets):
                for target in node.targets:
                    self.evaluate(target)
                    self.assign(target, UNBOUND)
            case gast.FunctionDef():
                decorators, function = [*map(self.evaluate, node.decorator_list)], self.define(node)
                for decorator in reversed(decorators):
                    function = self.session.call(self, decorator, [function], {})
                self.store(node.name, function)
            case gast.If():
                yes, no = self.decide(node.test)
                self.join(self._suite(yes, node.body) + self._suite(no, node.orelse))
            case gast.Match():
                self._match(node)
            case gast.While():
                self.repeat(self._loop(node), lambda: self.decide(node.test))
            case gast.For():
                self.iterate(
                    self._loop(node), self.evaluate(node.iter), partial(self.assign, node.target)
                )
            case gast.Break():
                self._leave(self.loops[-1].breaks)
            case gast.Continue():
                self._leave(self.loops[-1].continues)
            case gast.Return():
                self.bind(RESULT, self.evaluate(node.value) if node.value else NONE)
                self._leave(self.returns)
            case gast.Raise():
                self._raise(node.exc)
            case gast.Assert():
                if not sys.flags.optimize:
                    yes, no = self.decide(node.test)
                    message = _text(node.msg or node.test)
                    self.follow(no, lambda: self.fail(AssertionError, message))
                    self.join(yes)
            case gast.With() if all(map(self._only_quietens, node.items)):
                self._execute_all(node.body)
            case gast.Import() | gast.ImportFrom():
                self._import(node)
            case gast.Pass() | gast.Global() | gast.Nonlocal():
                pass
            case _:
                raise refusal(node)

    def _only_quietens(self, item: Node) -> bool:
        """Whether it is an `np.errstate` that makes nothing raise. We issue no warnings anyway."""
        call = item.context_expr
        return (
            isinstance(call, gast.Call)
            and not (item.optional_vars or call.args)
            and self.evaluate(call.func) == Static(np.errstate)
            and {*self._keywords(call.keywords).values()} <= {Static("ignore"), Static("warn")}
        )

    def _loop(self, node: Node) -> Loop:
        otherwise = partial(self._execute_all, node.orelse) if node.orelse else None
        return Loop(node, partial(self._execute_all, node.body), otherwise, cheap_turns(node.body))

    def _leave(self, destination: list[Path]) -> NoReturn:
        destination.append(self.pause())
        raise PathEnded

    def _augment(self, target: Node, function: object, operand: Node) -> None:
        """The parts of the target are evaluated once."""

        is_computed = (
            self.session.has_arrays_of_no_axes
            and isinstance(target, gast.Name)
            and target.id not in self.code.co_freevars
            and syntax.is_computed(self._definition, target.id)
        )

        def updated(old: Value) -> Value:
            return self.own(
                operators.in_place(
                    self, function, self.own(old), self.evaluate(operand), is_computed
                )
            )

        if isinstance(target, gast.Name):
            return self.store(target.id, updated(self.evaluate(target)))

        def write(owner: Value) -> None:
            if isinstance(target, gast.Attribute):
                old = objects.attribute(self, owner, target.attr)
                return objects.set_attribute(self, owner, target.attr, updated(old))
            index = self.evaluate(target.slice)
            sequences.set_item(self, owner, index, updated(sequences.subscript(self, owner, index)))

        self.change(target.value, write)

    def _match(self, node: Node) -> None:
        subject = f"subject.{id(node)}"
        self.bind(subject, self.evaluate(node.subject))
        waiting, done = [self.pause()], []
        for case in node.cases:
            if waiting:
                self.join(waiting)
                matched, waiting = self._pattern(case.pattern, self.variables[subject].value)
                if case.guard and matched:
                    self.join(matched)
                    matched, refused = self.decide(case.guard)
                    waiting += refused
                done += self._suite(matched, case.body)
        self.join(done + waiting)
        del self.variables[subject]

    def _pattern(self, pattern: Node, value: Value) -> Split:
        """End this path. Gives the paths on which `value` matches, and does not."""
        matched, failed = [self.pause()], list[Path]()
        match pattern:
            case gast.MatchValue():
                return self.split(
                    sequences.truth(
                        self,
                        operators.compare(self, operator.eq, value, self.evaluate(pattern.value)),
                    ).operand
                )
            case gast.MatchSingleton():
                return self.split(
                    sequences.truth(
                        self, operators.identical(self, value, Static(pattern.value))
                    ).operand
                )
            case gast.MatchAs():
                matched, failed = (
                    self._pattern(pattern.pattern, value) if pattern.pattern else (matched, failed)
                )
                return self.follow(
                    matched, lambda: self.store(pattern.name, value)
                ) if pattern.name else matched, failed
            case gast.MatchOr():
                matched, failed = failed, matched
                for option in pattern.patterns:
                    if failed:
                        self.join(failed)
                        more, failed = self._pattern(option, value)
                        matched += more
                return matched, failed
            case gast.MatchSequence() if not any(
                isinstance(x, gast.MatchStar) for x in pattern.patterns
            ):
                items = items_of(self.peek(value))
                if items is None or len(items) != len(pattern.patterns):
                    return failed, matched
                for part, item in zip(pattern.patterns, items, strict=True):
                    if matched:
                        self.join(matched)
                        matched, more = self._pattern(part, item)
                        failed += more
                return matched, failed
        raise refusal(pattern)

    def _raise(self, exception: Node | None) -> NoReturn:
        # Only the class is needed: Python builds the exception when the member runs again.
        if exception is None:
            self.fail(RuntimeError, "No active exception to reraise")
        called = isinstance(exception, gast.Call)
        named = self.evaluate(exception.func if called else exception)
        found = named.value if isinstance(named, Static) else None
        kind = found if isinstance(found, type) else type(found)
        message = _text(exception.args[0] if called and exception.args else exception)
        self.fail(kind if issubclass(kind, BaseException) else RuntimeError, message)

    def _import(self, node: Node) -> None:
        for alias in node.names:
            name = alias.asname or alias.name
            if isinstance(node, gast.Import):
                importlib.import_module(alias.name)
                name = name.partition(".")[0]
                self.store(name, Static(sys.modules[alias.name if alias.asname else name]))
            else:
                origin = node.module or ""
                module = __import__(
                    origin, self.function.__globals__, None, [alias.name], node.level
                )
                self.store(name, objects.attribute(self, Static(module), alias.name))


def _text(node: Node) -> str:
    return str(node.value) if isinstance(node, gast.Constant) else str(gast.unparse(node))
