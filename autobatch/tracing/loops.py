"""Trace loops: unrolled, or again and again until the types at the head settle."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from autobatch.instructions import Location, UnsupportedError, Var, limits
from autobatch.primops import defined
from autobatch.tracing import heap, sequences
from autobatch.tracing.arithmetic import natural
from autobatch.tracing.frame import Frame, Session, number
from autobatch.tracing.heap import Path
from autobatch.tracing.values import SizeError, Value, items_of, number_type_of
from autobatch.type_inference import Conflict, Inferred, Static, Structure, generalised

# A loop whose sizes or types change from turn to turn is unrolled, up to this many turns.
_MOST_UNROLLED = 256
# Nested loops over tuples of like numbers stay loops, past this many copies of their body.
_MOST_COPIES = 256
Split = tuple[list[Path], list[Path]]


class Loop(NamedTuple):
    """`cheap_turns` is how many turns are worth unrolling for speed alone."""

    identity: Hashable
    body: Callable[[], None]
    otherwise: Callable[[], None] | None = None
    cheap_turns: int = 0


@dataclass
class Exits:
    breaks: list[Path] = field(default_factory=list)
    continues: list[Path] = field(default_factory=list)


class Loops(Frame):
    def __init__(self, session: Session, params: Iterable[Var], location: Location) -> None:
        super().__init__(session, params, location)
        self.loops: list[Exits] = []
        # Lists of the paths that leave all loops at once, as `return` does.
        self.escapes: list[list[Path]] = []
        # Tells apart the times that one loop's text is traced, in specialising and unrolling.
        self.occasion: tuple[Hashable, ...] = ()
        # How many times the loops around this place are unrolled, all told.
        self._copies = 1

    def iterate(self, loop: Loop, iterable: Value, assign: Callable[[Value], None]) -> None:
        """Trace a `for` loop."""
        # A variable holds the iterable, so that its cells are kept and follow any renaming.
        holder = f"iterable.{len(self.loops)}.{id(loop.identity)}"
        self.bind(holder, iterable := sequences.iterable(self, iterable))
        size = sequences.known_length(self, iterable)
        items = items_of(self.peek(iterable))

        def take(position: Value) -> None:
            held = self.variables[holder].value
            if items is not None and sequences.known_length(self, held) != size:
                raise UnsupportedError(
                    "this list changes in length while it is looped over", "Loop over a copy."
                )
            assign(sequences.subscript(self, held, position))

        mixed = sequences.has_items(self, iterable) and (size or 0) <= _MOST_UNROLLED
        if (size or 0) * self._copies > _MOST_COPIES and _are_alike(items):
            mixed = False
        if size is None or (size > loop.cheap_turns and not mixed):
            restore, can_unroll = self._checkpoint(), size is not None and size <= _MOST_UNROLLED
            could_unroll = self.session.can_unroll
            self.session.can_unroll |= can_unroll
            try:
                if isinstance(iterable, Structure) and iterable.kind is range:
                    self._count(loop, iterable.items, assign, can_unroll)
                else:
                    bounds = Static(0), sequences.length(self, iterable), Static(1)
                    self._count(loop, bounds, take, can_unroll)
                size = None
            except SizeError:
                if not can_unroll:
                    raise
                restore()
            finally:
                self.session.can_unroll = could_unroll
        if size is not None:
            self._unroll(loop, size, take)
        self.variables.pop(holder, None)

    def _checkpoint(self) -> Callable[[], None]:
        """A function that forgets all that is traced from now on."""
        path, depth, occasion = self.pause(), len(self.loops), self.occasion
        lengths = [len(paths) for paths in self.escapes]

        def restore() -> None:
            self.join([path])
            self.occasion = occasion
            del self.loops[depth:], self.escapes[len(lengths) :]
            for paths, length in zip(self.escapes, lengths, strict=True):
                del paths[length:]

        return restore

    def _unroll(self, loop: Loop, size: int, take: Callable[[Value], None]) -> None:
        going, breaks, outer, copies = [self.pause()], [], self.occasion, self._copies
        self._copies *= size
        try:
            for turn in range(size):
                self.occasion = (*outer, id(loop.identity), turn)
                exits = self._turn(self.follow(going, partial(take, Static(turn))), loop)
                going = exits.continues
                breaks += exits.breaks
        finally:
            self._copies = copies
        self.occasion = outer
        self._finish(loop, going, breaks)

    def _turn(self, paths: Sequence[Path], loop: Loop) -> Exits:
        self.session.spend()
        self.loops.append(exits := Exits())
        exits.continues += self.follow(paths, loop.body)
        return self.loops.pop()

    def _finish(self, loop: Loop, finished: list[Path], breaks: list[Path]) -> None:
        self.join((self.follow(finished, loop.otherwise) if loop.otherwise else finished) + breaks)

    def _count(
        self, loop: Loop, bounds: Sequence[Value], take: Callable[[Value], None], can_unroll: bool
    ) -> None:
        stop, step = (natural(self, x) for x in bounds[1:])
        counter = f"next{len(self.loops) or ''}.position"
        self.bind(counter, number(natural(self, bounds[0])))

        def advance(position: Value) -> None:
            i = natural(self, position)
            # Past the end of int64 is past `stop`. A constant keeps members' counters in step.
            end = (step > 0).select(step.like(limits(i.dtype)[1]), limits(i.dtype)[0])
            self.bind(counter, number(i.apply(defined.add_overflows, step).select(end, i + step)))
            take(position)

        def test() -> Split:
            position = self.variables[counter].value
            i = natural(self, position)
            yes, no = self.split((step > 0).select(i < stop, i > stop).operand)
            return self.follow(yes, lambda: advance(position)), no

        self.repeat(loop, test, [counter], can_unroll)
        self.variables.pop(counter, None)

    def repeat(
        self,
        loop: Loop,
        test: Callable[[], Split],
        changing: Sequence[str] = (),
        can_unroll: bool = False,
    ) -> None:
        """Trace a loop that runs while `test` gives paths into it."""
        before, restore = self.pause(), self._checkpoint()
        key = (*self.occasion, id(loop.identity))
        hints = {} if heap.ALIASES in self.variables else self.session.loop_types.get(key, {})
        types = {
            name: self.merged(name, self.binding(before, name).inferred, x)
            for name, x in hints.items()
        }
        for name in changing:
            known, location = self.binding(before, name).inferred
            types[name] = Inferred(generalised(known), location)
        entry = before
        while True:
            head, doubts = self.meeting(types, entry.variables), self.session.doubts
            self.join([head])
            inside, finished = test()
            exits = self._turn(inside, loop)
            entry, same, *continues = heap.unify(
                self.builder, [before, head, *exits.continues], f"loop{hash(key)}"
            )
            widened = self.differing([entry, same, *continues])
            if can_unroll and any(isinstance(x.type, Conflict) for x in widened.values()):
                raise SizeError("a type changes from turn to turn")
            is_settled = _values(same) == _values(head) and doubts == self.session.doubts
            if is_settled and all(
                x in types and types[x].type == t.type for x, t in widened.items()
            ):
                break
            types = widened
            restore()
        if heap.ALIASES not in head.variables:
            self.session.loop_types[key] = types
        for path in (entry, *continues):
            self.jump(path, head.block, types)
        self._finish(loop, finished, exits.breaks)


def _are_alike(items: Sequence[Value] | None) -> bool:
    types = {number_type_of(x) for x in items or ()}
    return len(types) == 1 and None not in types


def _values(path: Path) -> dict[str, Value]:
    return {name: binding.value for name, binding in path.variables.items()}
