"""Trace assignment to targets, and the comprehensions and generator expressions that use it."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import gast

from autobatch.instructions import UnsupportedError
from autobatch.tracing import objects, operators, prelude, sequences
from autobatch.tracing.builtin_functions import is_builtin
from autobatch.tracing.expressions import Expressions
from autobatch.tracing.heap import Path
from autobatch.tracing.loops import Loop
from autobatch.tracing.refusals import refusal
from autobatch.tracing.source import Node
from autobatch.tracing.values import SizeError, Value
from autobatch.type_inference import MAYBE_BOUND, UNBOUND, Conflict, Static, Structure, mismatch

# A loop is unrolled for speed if that copies at most this many syntax nodes.
_UNROLLED_NODES, _UNROLLED_TURNS = 300, 9
_FOLDS = {sum: (operator.add, 0), math.prod: (operator.mul, 1)}
_EXTREMES = {min: prelude.minimum, max: prelude.maximum}


def cheap_turns(body: Sequence[Node]) -> int:
    nodes = [x for part in body for x in gast.walk(part)]
    innermost = not any(isinstance(x, gast.For | gast.While) for x in nodes)
    return min(_UNROLLED_TURNS - 1, _UNROLLED_NODES // len(nodes)) if innermost else 0


class Comprehensions(Expressions):
    def assign(self, target: Node, value: Value) -> None:
        match target:
            case gast.Name():
                self.store(target.id, value)
            case gast.Attribute():
                self.change(
                    target.value, lambda x: objects.set_attribute(self, x, target.attr, value)
                )
            case gast.Subscript():
                self.change(
                    target.value,
                    lambda x: sequences.set_item(self, x, self.evaluate(target.slice), value),
                )
            case gast.Tuple() | gast.List():
                self._unpack_into(list(target.elts), list(sequences.unpack(self, value)))
            case _:
                raise refusal(target)

    def change(self, node: Node, write: Callable[[Value], None]) -> None:
        """Trace a write to the object that `node` gives."""
        if not isinstance(node, gast.Subscript):
            return write(self.evaluate(node))
        self.change(
            node.value, lambda x: sequences.change_item(self, x, self.evaluate(node.slice), write)
        )

    def _unpack_into(self, targets: list[Node], items: list[Value]) -> None:
        for at, element in enumerate(targets):
            if isinstance(element, gast.Starred) and len(items) >= len(targets) - 1:
                rest = slice(at, at + len(items) - len(targets) + 1)
                items[rest], targets[at] = [Structure(list, tuple(items[rest]))], element.value
        if len(items) != len(targets):
            self.fail(ValueError, f"cannot unpack {len(items)} values into {len(targets)} names")
        for element, item in zip(targets, items, strict=True):
            self.assign(element, item)

    def comprehend(self, node: Node) -> Value:
        def append(items: Value) -> Value:
            if not isinstance(items, Structure):
                raise _ragged()
            parts = [node.key, node.value] if isinstance(node, gast.DictComp) else [node.elt]
            return Structure(tuple, (*items.items, *map(self.evaluate, parts)))

        items = self._fold(node, Structure(tuple, ()), append, sequences.MOST_ITEMS)
        if not isinstance(items, Structure):
            raise _ragged()
        if isinstance(node, gast.DictComp):
            return objects.dictionary(list(zip(items.items[::2], items.items[1::2], strict=True)))
        return Structure(list, items.items)

    def consume(self, callee: Value, node: Node) -> Value:
        generator = node.args[0]
        function = callee.value if isinstance(callee, Static) else None
        if not is_builtin(function):
            with self.at(generator):
                raise UnsupportedError(
                    "only a builtin can take a generator expression", "Use a list comprehension."
                )
        element, turns = partial(self.evaluate, generator.elt), cheap_turns([generator.elt])
        options = {x.arg: x.value for x in node.keywords}
        if function is sum and len(node.args) == 2 and not options:
            options = {"start": node.args[1]}
        elif len(node.args) > 1:
            options = {None: node.args[1]}
        allowed = (
            {"start"} if function in _FOLDS else {"default"} if function in _EXTREMES else set()
        )
        if set(options) - allowed or function not in (any, all, *_FOLDS, *_EXTREMES):
            args = [self.own(self.comprehend(generator)), *self._spread(node.args[1:])]
            return self.session.call(self, callee, args, self._keywords(node.keywords))
        given = self.evaluate(*options.values()) if options else None
        if function is sum and prelude.IS_COMPENSATED:
            running = self._fold(
                generator,
                Structure(tuple, (given or Static(0), Static(0.0))),
                lambda running: self.call(prelude.added, _settled(running), element()),
                turns,
            )
            return self.call(prelude.summed, _settled(running))
        if function in _FOLDS:
            combine, start = _FOLDS[function]
            return _settled(
                self._fold(
                    generator,
                    given or Static(start),
                    lambda total: operators.binary(self, combine, _settled(total), element()),
                    turns,
                )
            )
        if function in _EXTREMES:
            return self._extreme(generator, _EXTREMES[function], turns, given)
        return self._search(generator, function is any, turns)

    def _extreme(
        self, generator: Node, choose: Callable[..., object], turns: int, default: Value | None
    ) -> Value:
        def better(best: Value) -> Value:
            item = self.evaluate(generator.elt)
            if isinstance(best, Structure) and best.kind == MAYBE_BOUND:
                pair = Structure(tuple, (best.items[1], item))
                return self.choose(
                    sequences.truth(self, best.items[0]),
                    lambda: self.call(choose, pair),
                    lambda: item,
                )
            return (
                item
                if best is UNBOUND
                else self.call(choose, Structure(tuple, (_settled(best), item)))
            )

        best = _settled(self._fold(generator, UNBOUND, better, turns))
        if isinstance(best, Structure) and best.kind == MAYBE_BOUND:
            is_found, item = best.items
            if default:
                return self.choose(sequences.truth(self, is_found), lambda: item, lambda: default)
            (~sequences.truth(self, is_found)).fails(ValueError, "there are no items")
            return item
        return (default or self.fail(ValueError, "there are no items")) if best is UNBOUND else best

    def _search(self, generator: Node, wanted: bool, turns: int) -> Value:
        """`any` or `all`, which stop at the first item that settles them."""
        found: list[Path] = []
        outer = set(self.variables)

        def test(nothing: Value) -> Value:
            stopping, going = self.decide(generator.elt)[:: 1 if wanted else -1]
            found.extend(stopping)
            self.join(going)
            return nothing

        def search() -> Value:
            self._fold(generator, Static(None), test, turns)
            return Static(not wanted)

        shadowed = {name: self.variables[name] for name in _targets(generator) & outer}
        self.escapes.append(found)
        exhausted = self.evaluate_on([self.pause()], search)
        self.escapes.pop()
        stopped = [
            Path(
                x.block,
                {name: v for name, v in x.variables.items() if name not in _targets(generator)}
                | shadowed,
            )
            for x in found
        ]
        return self.join_values(exhausted + self.evaluate_on(stopped, lambda: Static(wanted)))

    def _fold(self, node: Node, start: Value, step: Callable[[Value], Value], turns: int) -> Value:
        """Loop as a comprehension does, with `step` on a running value in place of its element."""
        total = f"total.{id(node)}"

        def nest(clauses: Sequence[Node], iterable: Value | None = None) -> None:
            if not clauses:
                return self.bind(total, self.own(step(self.binding(self.pause(), total).value)))
            clause, *inner = clauses

            def body() -> None:
                for test in clause.ifs:
                    passed, skipped = self.decide(test)
                    self.loops[-1].continues += skipped
                    self.join(passed)
                nest(inner)

            iterable = iterable or self.evaluate(clause.iter)
            self.iterate(
                Loop(clause, body, None, turns), iterable, partial(self.assign, clause.target)
            )

        first = self.evaluate(node.generators[0].iter)
        with self.shadowing(_targets(node)):
            self.bind(total, start)
            nest(node.generators, first)
        return self.variables.pop(total).value


def _targets(node: Node) -> set[str]:
    return {
        x.id
        for clause in node.generators
        for x in gast.walk(clause.target)
        if isinstance(x, gast.Name)
    }


def _settled(value: Value) -> Value:
    if isinstance(value, Conflict):
        raise mismatch("the running value", value)
    return value


def _ragged() -> UnsupportedError:
    return SizeError("the length of this comprehension depends on the data")
