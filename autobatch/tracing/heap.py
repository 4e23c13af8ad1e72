"""Things that can be written to: arrays, lists, dicts, objects, and the variables of closures.

Each is a cell, kept among a frame's variables under a name that starts with "@", so that branches,
loops and calls carry it as they carry any variable. A value refers to a cell by name. Where paths
meet with different cells in one place, that place gets a cell of its own, which may be an alias of
the others. A write leaves those stale, and reading a stale cell is refused.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from autobatch.instructions import FALSE, Array, Builder, Draft, Location, UnsupportedError
from autobatch.primops import core
from autobatch.tracing.values import (
    Number,
    Value,
    array_shape,
    convert,
    number_type_of,
    type_of,
    window_of,
)
from autobatch.type_inference import (
    MAYBE_BOUND,
    UNBOUND,
    Conflict,
    Inferred,
    Static,
    Structure,
    mismatch,
)

# The variable that holds the pairs of cells which may be one object.
ALIASES = "@"
# In such a pair, any array that all members share.
SHARED = "@shared"
_STALE = Static(object())
Pairs = frozenset[frozenset[str]]


class Binding(NamedTuple):
    value: Value
    location: Location

    @property
    def inferred(self) -> Inferred:
        return Inferred(type_of(self.value), self.location)


Variables = dict[str, Binding]


@dataclass(frozen=True, slots=True)
class Path:
    """A block that is not yet ended, and the variables at its end."""

    block: Draft
    variables: Mapping[str, Binding]


@dataclass(frozen=True, slots=True)
class Ref:
    """The kind of a structure that refers to a cell.

    A view of an array also has a shape and strides, in elements, and its one item is an offset.
    """

    cell: str
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] = ()
    writable: bool = True

    def places(self) -> Array:
        """Where a view's elements are in the flat array, from its offset."""
        grids = np.indices(self.shape or (), sparse=True)
        return np.broadcast_to(
            sum(map(np.multiply, grids, self.strides), np.int64(0)), self.shape or ()
        )

    def __str__(self) -> str:
        return "an array or a container"


@dataclass(frozen=True, slots=True)
class Entries:
    """The kind of what a dict's `keys`, `values` or `items` gives. Its one item is the dict."""

    name: str

    def of(self, entries: Structure[Value]) -> Value:
        keys, values = tuple(map(Static, entries.kind.keys)), entries.items
        pairs = tuple(Structure(tuple, x) for x in zip(keys, values, strict=True))
        return Structure(tuple, {"keys": keys, "values": values, "items": pairs}[self.name])


def ref_of(value: Value) -> Ref | None:
    return value.kind if isinstance(value, Structure) and isinstance(value.kind, Ref) else None


def aliases(variables: Mapping[str, Binding]) -> Pairs:
    found = variables[ALIASES].value if ALIASES in variables else Static(frozenset())
    assert isinstance(found, Static)
    return frozenset(found.value)


def content(variables: Mapping[str, Binding], cell: str) -> Value:
    """What a cell holds. If only some paths made it, then only those refer to it."""
    value = variables[cell].value
    return value.items[1] if isinstance(value, Structure) and value.kind == MAYBE_BOUND else value


def read(builder: Builder, variables: Mapping[str, Binding], value: Value) -> Value:
    """What a reference refers to. That is a `Conflict` if it cannot be known."""
    assert isinstance(value, Structure)
    held = content(variables, value.kind.cell)
    if value.kind.shape is None or (known := number_type_of(held)) is None:
        return held
    array = convert(builder, held, known.tensor.dtype)
    flat = convert(builder, value.items[0], np.int64) + array.of(builder, value.kind.places())
    return Number(array.apply(core.take, flat, attrs=(len(array.shape),)).operand, FALSE)


def unreadable(subject: str, conflict: Conflict) -> UnsupportedError:
    if conflict.first is not _STALE:
        return mismatch(subject, conflict)
    return UnsupportedError(
        f"line {conflict.first_location.line} wrote to this, or to another like it",
        "Write through this name, or use .copy() where the two names come to share it.",
    )


def write(variables: Variables, cell: str, value: Value, location: Location) -> None:
    for pair in aliases(variables):
        if cell in pair:
            (other,) = pair - {cell}
            if other == SHARED:
                raise shared_write()
            variables[other] = Binding(Conflict(_STALE, location, _STALE, location), location)
    variables[cell] = Binding(value, location)


def shared_write() -> UnsupportedError:
    return UnsupportedError(
        "this may be shared by all members, so they cannot write to it",
        "Write to a copy, or keep the changing values in variables and return them.",
    )


def map_cells(value: Value, name: Callable[[str], str]) -> Value:
    if not isinstance(value, Structure):
        return value
    kind = replace(value.kind, cell=name(value.kind.cell)) if ref_of(value) else value.kind
    return Structure(kind, tuple(map_cells(item, name) for item in value.items))


def reachable(variables: Mapping[str, Binding], roots: Iterable[Value]) -> list[str]:
    """The cells that `roots` lead to, in order of appearance."""
    found: dict[str, None] = {}
    waiting = list(roots)[::-1]
    while waiting:
        if isinstance(value := waiting.pop(), Structure):
            waiting += value.items[::-1]
            if (ref := ref_of(value)) and ref.cell not in found:
                found[ref.cell] = None
                waiting.append(variables[ref.cell].value)
    return list(found)


def only(variables: Mapping[str, Binding], names: Iterable[str]) -> Variables:
    """The given variables and cells, with the cells that they lead to."""
    kept = {name: variables[name] for name in names}
    kept |= {x: variables[x] for x in reachable(variables, [x.value for x in kept.values()])}
    if ALIASES in variables:
        pairs = frozenset(x for x in aliases(variables) if all(y in kept or y == SHARED for y in x))
        same = pairs == aliases(variables)
        kept[ALIASES] = (
            variables[ALIASES] if same else Binding(Static(pairs), variables[ALIASES].location)
        )
    return kept


def unify(
    builder: Builder, paths: Sequence[Path], tag: str, lasting: Callable[[str], bool] | None = None
) -> list[Path]:
    """The same paths, with cells renamed so that each place refers to one cell on all of them.

    A new cell is named for `tag` and for the first place that refers to it, so that a loop finds
    the same names each time. Only the `lasting` cells, by default those on all paths, keep theirs.
    """
    if not any(ALIASES in path.variables for path in paths):
        return list(paths)
    here = builder.current
    unifier = _Unifier(
        builder, paths, tag, lasting or (lambda x: all(x in p.variables for p in paths))
    )
    builder.current = here
    return [Path(path.block, x) for path, x in zip(paths, unifier.variables, strict=True)]


class _Unifier:
    def __init__(
        self, builder: Builder, paths: Sequence[Path], tag: str, lasting: Callable[[str], bool]
    ) -> None:
        self._builder, self._paths, self._tag, self._lasting = builder, paths, tag, lasting
        self.variables: list[Variables] = [{} for _ in paths]
        self._cells: dict[tuple[Value, ...], str] = {}
        # For each cell, the one that it comes from on each path.
        self._sources: dict[str, list[str | None]] = {SHARED: [SHARED] * len(paths)}
        for name in {name: None for path in paths for name in path.variables}:
            if name != ALIASES and (not name.startswith("@") or lasting(name)):
                self._sources |= {name: [name] * len(paths)} if name.startswith("@") else {}
                bindings = [
                    x.variables.get(name) or Binding(UNBOUND, builder.location) for x in paths
                ]
                self._keep(name, bindings)
        known = [aliases(path.variables) for path in paths]
        pairs = frozenset(
            frozenset(pair)
            for pair in combinations(self._sources, 2)
            if any(
                a and b and (a == b or frozenset((a, b)) in old)
                for a, b, old in zip(*map(self._sources.__getitem__, pair), known, strict=True)
            )
        )
        binding = Binding(Static(pairs), builder.location)
        for variables in self.variables:
            variables[ALIASES] = binding

    def _keep(self, name: str, bindings: Sequence[Binding]) -> None:
        values = self._walk([binding.value for binding in bindings], name)
        for variables, old, value in zip(self.variables, bindings, values, strict=True):
            variables[name] = old if value == old.value else Binding(value, old.location)

    def _walk(self, values: Sequence[Value], place: str) -> list[Value]:
        present = {at: x for at, x in enumerate(values) if x is not UNBOUND}
        structures = [x for x in present.values() if isinstance(x, Structure)]
        if not structures:
            return list(values)
        if any(x.kind == MAYBE_BOUND for x in structures):
            maybe = {
                at: x
                for at, x in present.items()
                if isinstance(x, Structure) and x.kind == MAYBE_BOUND
            }
            inner = self._walk(
                [maybe[at].items[1] if at in maybe else x for at, x in enumerate(values)], place
            )
            return [
                Structure(MAYBE_BOUND, (maybe[at].items[0], x)) if at in maybe else x
                for at, x in enumerate(inner)
            ]
        first = structures[0]
        alike = len(structures) == len(present) and all(
            (x.kind, len(x.items)) == (first.kind, len(first.items)) for x in structures
        )
        if any(ref_of(x) or (window_of(x) and not alike) for x in structures):
            if alike and self._lasting(first.kind.cell):
                return list(values)
            if all(ref_of(x) or array_shape(x) for x in present.values()):
                return self._own_cell(values, place)
        if not alike:
            # These will conflict, so what they refer to can never be read.
            return [_without_cells(x) for x in values]
        columns = [
            self._walk(
                [x.items[at] if isinstance(x, Structure) else x for x in values], f"{place}.{at}"
            )
            for at in range(len(first.items))
        ]
        return [
            Structure(x.kind, tuple(column[at] for column in columns))
            if isinstance(x, Structure)
            else x
            for at, x in enumerate(values)
        ]

    def _own_cell(self, values: Sequence[Value], place: str) -> list[Value]:
        refs = [ref_of(x) for x in values]
        layouts = {
            (x.shape, x.strides, x.writable) if x else None
            for x, v in zip(refs, values, strict=True)
            if v is not UNBOUND
        }
        if len(layouts) == 1 and (layout := layouts.pop()) and layout[0] is not None:
            # Views of one layout stay views, of the one cell that their arrays become.
            bases = self._walk(
                [Structure(Ref(x.cell), ()) if x else UNBOUND for x in refs], f"{place}.base"
            )
            return [
                Structure(Ref(base.kind.cell, *layout), x.items)
                if isinstance(base, Structure) and isinstance(x, Structure)
                else x
                for base, x in zip(bases, values, strict=True)
            ]
        if (key := tuple(values)) not in self._cells:
            self._cells[key] = name = f"@{self._tag}:{place}"
            self._sources[name] = [
                x.cell if x else SHARED if window_of(v) else None
                for x, v in zip(refs, values, strict=True)
            ]
            self._keep(
                name, [self._held(path, x) for path, x in zip(self._paths, values, strict=True)]
            )
        return [x if x is UNBOUND else Structure(Ref(self._cells[key]), ()) for x in values]

    def _held(self, path: Path, value: Value) -> Binding:
        builder, ref = self._builder, ref_of(value)
        if ref and ref.shape is None:
            return path.variables[ref.cell]
        builder.current = path.block
        if ref:
            value = read(builder, path.variables, value)
        elif window := window_of(value):
            value = Number(convert(builder, value, window.tensor.dtype).operand, FALSE)
        return Binding(value, builder.location)


def _without_cells(value: Value) -> Value:
    if not isinstance(value, Structure):
        return value
    kind = str(value.kind) if ref_of(value) else value.kind
    return Structure(kind, tuple(map(_without_cells, value.items)))
