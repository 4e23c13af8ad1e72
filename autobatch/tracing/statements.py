"""Trace statements, and find the types of a loop's variables."""

import importlib
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NoReturn

import gast

from autobatch.instructions import UnsupportedError
from autobatch.primops import defined
from autobatch.tracing import operators, sequences
from autobatch.tracing.arithmetic import natural
from autobatch.tracing.expressions import OPERATORS, Expressions
from autobatch.tracing.frame import RESULT, Path, PathEnded, number
from autobatch.tracing.refusals import refusal
from autobatch.tracing.source import Node
from autobatch.tracing.values import NONE, Value, array_shape, items_of
from autobatch.type_inference import UNBOUND, Inferred, Static, Structure, generalised, merge

# A loop over a known range is unrolled if that copies at most this many syntax nodes.
_UNROLLED_NODES = 300
Split = tuple[list[Path], list[Path]]


@dataclass
class _Exits:
    breaks: list[Path] = field(default_factory=list)
    continues: list[Path] = field(default_factory=list)


class Statements(Expressions):
    """Runs a function's body. `returns` collects the paths that leave it by `return`."""

    returns: list[Path]

    def run(self, definition: Node, identity: Hashable) -> list[Path]:
        """Trace the body, and give the path that runs off its end, if there is one."""
        self.returns = []
        self._loops: list[_Exits] = []
        # Tells apart the times that one loop's text is traced, in specialising and unrolling.
        self._occasion: tuple[Hashable, ...] = (identity,)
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
            with self.at(node):
                self._execute(node)

    def _execute(self, node: Node) -> None:
        match node:
            case gast.Expr():
                self.evaluate(node.value)
            case gast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self._assign(target, value)
            case gast.AnnAssign():
                if node.value:
                    self._assign(node.target, self.evaluate(node.value))
            case gast.AugAssign():
                left, right = self.evaluate(node.target), self.evaluate(node.value)
                if array_shape(left) and not self.session.host.has_tensors:
                    remedy = "Make a new array instead, as in x = x + y."
                    raise UnsupportedError("changing an array in place cannot be batched", remedy)
                self._assign(
                    node.target, operators.binary(self, OPERATORS[type(node.op)], left, right)
                )
            case gast.Delete():
                for target in node.targets:
                    self.evaluate(target)
                    self._assign(target, UNBOUND)
            case gast.If():
                yes, no = self.decide(node.test)
                self.join(self._suite(yes, node.body) + self._suite(no, node.orelse))
            case gast.While():
                self._loop(node, [], lambda: self.decide(node.test))
            case gast.For():
                self._for(node, self.evaluate(node.iter))
            case gast.Break():
                self._leave(self._loops[-1].breaks)
            case gast.Continue():
                self._leave(self._loops[-1].continues)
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
            case gast.Import() | gast.ImportFrom():
                self._import(node)
            case gast.Pass() | gast.Global() | gast.Nonlocal():
                pass
            case _:
                raise refusal(node)

    def _leave(self, destination: list[Path]) -> NoReturn:
        destination.append(self.pause())
        raise PathEnded

    def _assign(self, target: Node, value: Value) -> None:
        if isinstance(target, gast.Name):
            return self.store(target.id, value)
        if not isinstance(target, gast.Tuple | gast.List):
            raise UnsupportedError(
                "writing to an item or an attribute cannot be batched",
                "Keep the changing values in variables or tuples, and return them.",
            )
        if value is UNBOUND:
            raise refusal(target)
        items, targets = list(sequences.unpack(self, value)), list(target.elts)
        for at, element in enumerate(targets):
            if isinstance(element, gast.Starred) and len(items) >= len(targets) - 1:
                rest = slice(at, at + len(items) - len(targets) + 1)
                items[rest], targets[at] = [Structure(list, tuple(items[rest]))], element.value
        if len(items) != len(targets):
            self.fail(ValueError, f"cannot unpack {len(items)} values into {len(targets)} names")
        for element, item in zip(targets, items, strict=True):
            self._assign(element, item)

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
                self.store(name, operators.attribute(self, Static(module), alias.name))

    def _for(self, node: Node, iterable: Value) -> None:
        items, numbers = items_of(iterable), sequences.known_range(iterable)
        if numbers is not None and _worth_unrolling(node, numbers):
            self._unroll(node, map(Static, numbers))
        elif isinstance(iterable, Structure) and sequences.is_range(iterable):
            self._count(node, iterable.items, lambda position: position)
        elif (shape := array_shape(iterable)) and _worth_unrolling(node, range(shape[0])):
            self._unroll(node, sequences.unpack(self, iterable))
        elif shape or (items and len(items) > 32 and sequences.as_table(items) is not None):
            bounds = Static(0), sequences.length(self, iterable), Static(1)
            self._count(node, bounds, partial(sequences.subscript, self, iterable))
        else:
            self._unroll(node, sequences.unpack(self, iterable))

    def _unroll(self, node: Node, items: Iterable[Value]) -> None:
        going, breaks, outer = [self.pause()], [], self._occasion
        for turn, item in enumerate(items):
            self._occasion = (*outer, id(node), turn)
            exits = self._turn(self.follow(going, partial(self._assign, node.target, item)), node)
            going = exits.continues
            breaks += exits.breaks
        self._occasion = outer
        self.join(self._suite(going, node.orelse) + breaks)

    def _turn(self, paths: Sequence[Path], loop: Node) -> _Exits:
        self._loops.append(exits := _Exits())
        exits.continues += self._suite(paths, loop.body)
        return self._loops.pop()

    def _count(self, node: Node, bounds: Sequence[Value], item: Callable[[Value], Value]) -> None:
        stop, step = (natural(self, x) for x in bounds[1:])
        counter = f"next{len(self._loops) or ''}.position"
        self.bind(counter, bounds[0])

        def advance(position: Value) -> None:
            i = natural(self, position)
            self.bind(counter, number(i.apply(defined.add_overflows, step).select(stop, i + step)))
            self._assign(node.target, item(position))

        def test() -> Split:
            position = self.variables[counter].value
            i = natural(self, position)
            more = (step > 0).select(i < stop, i > stop)
            yes, no = self.split(more.operand)
            return self.follow(yes, lambda: advance(position)), no

        self._loop(node, [counter], test)
        self.variables.pop(counter, None)

    def _loop(self, node: Node, hidden: list[str], test: Callable[[], Split]) -> None:
        """Trace the loop again until the types at its head cover those that come round."""
        before, returned = self.pause(), len(self.returns)
        settled = self.session.loop_types.setdefault((*self._occasion, id(node)), {})
        types = {}
        for name in (*hidden, *_assigned(node)):
            known, location = self.binding(before, name).inferred
            # A constant start is left as it is, since it gives way to a narrower dtype.
            start = Inferred(generalised(known) if name in hidden else known, location)
            types[name] = merge(start, settled.get(name, start))
        while True:
            head = self.meeting(types, before.variables)
            self.join([head])
            inside, finished = test()
            exits = self._turn(inside, node)
            widened = {
                name: reduce(
                    merge, (self.binding(x, name).inferred for x in exits.continues), known
                )
                for name, known in types.items()
            }
            if all(widened[name].type == known.type for name, known in types.items()):
                break
            types = widened
            del self.returns[returned:]
        settled.update(types)
        for path in (before, *exits.continues):
            self.jump(path, head.block, types)
        self.join(self._suite(finished, node.orelse) + exits.breaks)


def _inside(loop: Node) -> list[Node]:
    head = loop.test if isinstance(loop, gast.While) else loop.target
    return [x for part in (head, *loop.body) for x in gast.walk(part)]


def _assigned(loop: Node) -> Iterable[str]:
    names = []
    for x in _inside(loop):
        if isinstance(x, gast.Name) and not isinstance(x.ctx, gast.Load):
            names.append(x.id)
        elif isinstance(x, gast.alias):
            names.append((x.asname or x.name).partition(".")[0])
    return dict.fromkeys(names)


def _worth_unrolling(loop: Node, numbers: range) -> bool:
    nodes = _inside(loop)
    innermost = not any(isinstance(x, gast.For | gast.While) for x in nodes)
    return not numbers or (innermost and not numbers[min(8, _UNROLLED_NODES // len(nodes)) :])


def _text(node: Node) -> str:
    return str(node.value) if isinstance(node, gast.Constant) else str(gast.unparse(node))
