"""Trace each function once for each signature, and find result types through recursion.

A signature has the types of the arguments, and of the cells that they lead to. What comes back
is the result, with the cells that the function changed or made.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from types import FunctionType

from autobatch.instructions import (
    NOWHERE,
    Fail,
    Failure,
    Function,
    Location,
    Return,
    UnsupportedError,
    Var,
)
from autobatch.instructions.flow import unused_name
from autobatch.tracing import heap
from autobatch.tracing.builtin_functions import is_prelude
from autobatch.tracing.calls import Dispatcher
from autobatch.tracing.captures import Captures
from autobatch.tracing.frame import RESULT, Frame
from autobatch.tracing.heap import ALIASES, SHARED, Path
from autobatch.tracing.host import Host
from autobatch.tracing.sequences import MOST_ITEMS, refuse_iterator
from autobatch.tracing.source import parse
from autobatch.tracing.statements import Statements
from autobatch.tracing.untyped import infer_function
from autobatch.tracing.values import NONE, Value, assemble, disassemble, type_of, variables_for
from autobatch.type_inference import (
    Conflict,
    Inferred,
    NumberType,
    Static,
    Structure,
    Type,
    TypeMismatchError,
    generalised,
    merge,
    mismatch,
    refine,
)

# A function is specialised on the values of constant arguments until it has this many versions.
_VERSIONS_ON_CONSTANTS = 16
_MOST_NESTED_VERSIONS = _MOST_ROUNDS = 64
_MOST_STEPS = 20_000
# Arrays that grow from call to call may do so for this many calls, and then up to this size.
_FREE_NESTING, _MOST_ELEMENTS = 4, 1 << 20
_CALLERS = "@caller"
# The types of the result, under `RESULT`, and of the cells that come back with it.
Outcome = dict[str, Inferred]


@dataclass(eq=False)
class _Version:
    """A function, specialised. `outcome` is empty until some path is known to return."""

    name: str
    function: FunctionType | Function
    params: Mapping[str, Type]
    site: Location | None
    outcome: Outcome
    # Whether a recursive call relied on `outcome` before it was final.
    assumed: bool = False


class Specialiser(Dispatcher):
    """The trace of a whole program."""

    def __init__(
        self, reserved_name: str, host: Host, built: Mapping[str, Function], writes: bool
    ) -> None:
        """`built` are functions of the IR, made by hand, which may call each other."""
        self.host, self._built, self.writes = host, built, writes
        self.has_other_orders = self.has_arrays_of_no_axes = self.can_unroll = False
        self.captures = Captures(host)
        self.foreign: list[Function] = []
        self.loop_types: dict[Hashable, dict[str, Inferred]] = {}
        self.finished: dict[str, Function] = {}
        self._names = [reserved_name]
        self._versions: dict[Hashable, _Version] = {}
        self._counts: Counter[Hashable] = Counter()
        self._active: list[_Version] = []
        self._recursive: set[int] = set()
        self._spent = 0

    def spend(self) -> None:
        self._spent += 1
        if self._spent > _MOST_STEPS:
            raise UnsupportedError(
                f"this takes more than {_MOST_STEPS} unrolled turns and specialised calls to trace",
                "Keep the data in NumPy arrays, and loop over those or over a range.",
            )

    def is_outermost(self) -> bool:
        return len(self._active) == 1 and id(self._active[0].function) not in self._recursive

    def declare(self, function: Function) -> str:
        self._names.append(name := unused_name(function.name, self._names))
        self.foreign.append(replace(function, name=name))
        return name

    def enter(
        self, frame: Frame, function: FunctionType | Function, args: Mapping[str, Value]
    ) -> Value:
        site = frame.builder.location if is_prelude(function) else None
        values, cells = _lend(frame, args)
        for value in () if site else values.values():
            refuse_iterator(value)
        nesting = sum(version.function is function for version in self._active)
        if nesting and not site:
            self._recursive.add(id(function))
        exact = {name: type_of(value) for name, value in values.items()}
        is_swelling = nesting > _FREE_NESTING and _elements(*exact.values()) > max(
            _MOST_ELEMENTS, _elements(*self._active[-1].params.values())
        )
        is_sprawling = nesting and _size(*exact.values()) > MOST_ITEMS
        if nesting > _MOST_NESTED_VERSIONS or is_sprawling or is_swelling:
            raise UnsupportedError(
                f"each recursive call to {_name(function)} has arguments of a new structure",
                "Keep tuples and arrays at a fixed length, and pass a position or a count.",
            )

        def keeps_constants() -> bool:
            few = self._counts[id(function), site] < _VERSIONS_ON_CONSTANTS
            return few and id(function) not in self._recursive

        if keeps_constants():
            version = self._version(frame, function, exact, site)
        if not keeps_constants():
            general = {name: generalised(known) for name, known in exact.items()}
            version = self._version(frame, function, general, site)
        builder, types = frame.builder, _types(version.outcome)
        operands = [
            x for name, t in version.params.items() for x in disassemble(builder, values[name], t)
        ]
        results = iter(builder.call(version.name, operands, [x.type for x in _variables(types)]))
        if not types:
            frame.fail(RecursionError, f"{_name(function)} never returns", limit=True)
        return _take_back(frame, {name: assemble(t, results) for name, t in types.items()}, cells)

    def _version(
        self,
        caller: Frame,
        function: FunctionType | Function,
        params: Mapping[str, Type],
        site: Location | None,
    ) -> _Version:
        key = (id(function), site, self.doubts, *params.items())
        if key not in self._versions:
            self._names.append(unused_name(_name(function), self._names))
            self._versions[key] = _Version(self._names[-1], function, params, site, {})
            self._counts[id(function), site] += 1
        version = self._versions[key]
        if version in self._active:
            version.assumed = True
        elif version.name not in self.finished:
            try:
                self._settle(version)
            except UnsupportedError as error:
                if self._active and not site and error.location != caller.builder.location:
                    error.add_note(f"called from\n{caller.builder.location.excerpt()}")
                raise
        return version

    def _settle(self, version: _Version) -> None:
        """Trace until the outcome that recursive calls assumed is the one that comes out."""
        self._active.append(version)
        earlier = len(self.finished)
        try:
            for _ in range(_MOST_ROUNDS):
                version.assumed, assumption = False, _types(version.outcome)
                function = self._trace(version)
                if not version.assumed or [*_types(version.outcome).items()] == [
                    *assumption.items()
                ]:
                    self.finished[version.name] = function
                    return
                if _size(*assumption.values()) > MOST_ITEMS:
                    break
                # The functions traced on the way may rest on the wrong assumption.
                while len(self.finished) > earlier:
                    self.finished.popitem()
            raise UnsupportedError(
                f"the result of {_name(version.function)} grows without end",
                "Return a fixed tuple.",
            )
        finally:
            self._active.pop()

    def _trace(self, version: _Version) -> Function:
        self.spend()
        params = _variables(version.params)
        operands = iter(params)
        args = {name: assemble(known, operands) for name, known in version.params.items()}
        declared = None
        if isinstance(version.function, Function):
            frame = Frame(self, params, NOWHERE)
            returns = infer_function(frame, version.function, [*args.values()], self._built)
        else:
            frame, returns = self._trace_python(version, version.function, params, args)
            types = [known for name, known in version.params.items() if not name.startswith("@")]
            declared = self.host.declared_result(version.function, types)
        if returns:
            lent = [name for name in args if name.startswith(_CALLERS)]
            returns = [Path(x.block, heap.only(x.variables, [RESULT, *lent])) for x in returns]
            returns = heap.unify(frame.builder, returns, "result", lambda x: x.startswith(_CALLERS))
            version.outcome = _outcome(frame, returns, args, version.outcome)
            known, _ = version.outcome[RESULT] = refine(version.outcome[RESULT], declared)
            if isinstance(known, Conflict):
                raise mismatch(f"the result of {_name(version.function)}", known)
        for path in returns:
            frame.builder.current, frame.builder.location = (
                path.block,
                path.variables[RESULT].location,
            )
            parts = [
                disassemble(frame.builder, frame.binding(path, name).value, t.type)
                for name, t in version.outcome.items()
            ]
            frame.builder.end(Return(tuple(x for part in parts for x in part)))
        return frame.builder.finish(
            version.name, [x.type for x in _variables(_types(version.outcome))]
        )

    def _trace_python(
        self,
        version: _Version,
        function: FunctionType,
        params: list[Var],
        args: Mapping[str, Value],
    ) -> tuple[Frame, list[Path]]:
        """The frame of a function's body, and the paths that return from it."""
        if "__autograph_generated" in function.__code__.co_filename:
            raise UnsupportedError(
                f"AutoGraph has rewritten {function.__name__}, since a tf.function defines it",
                "Define it outside, or pass autograph=False to tf.function.",
            )
        definition = parse(function)
        frame = Statements(self, params, function, version.site)
        frame.enter(args)
        for end in frame.run(definition, version):
            with frame.at(definition.body[-1]):
                # Running off the end gives None. If other paths give a value, that is an error.
                nothing = Inferred(NONE, frame.builder.location)
                others = [path.variables[RESULT].inferred for path in frame.returns]
                clash = merge((*others, version.outcome.get(RESULT, nothing))[0], nothing).type
                if isinstance(clash, Conflict):
                    reason = mismatch(f"the result of {function.__name__}", clash).reason
                    message = f"{reason}\nIt runs off its end. End every path with return or raise."
                    end.block.terminator = Fail(
                        Failure(TypeMismatchError, message, nothing.location, True)
                    )
                else:
                    frame.returns += frame.evaluate_on([end], lambda: NONE)
        return frame, frame.returns


def _outcome(
    frame: Frame, returns: Sequence[Path], args: Mapping[str, Value], assumed: Outcome
) -> Outcome:
    found: Outcome = {}
    for name in sorted({name for path in returns for name in path.variables}):
        bindings = [frame.binding(path, name) for path in returns]
        if name in assumed or name not in args or any(x.value != args[name] for x in bindings):
            found[name] = reduce(merge, (x.inferred for x in bindings))
    # Cells may be named differently as more paths are found, so only a plain result is kept.
    if ALIASES not in found and assumed and assumed[RESULT].type != NONE:
        found[RESULT] = merge(found[RESULT], assumed[RESULT])
    return found


def _lend(frame: Frame, args: Mapping[str, Value]) -> tuple[dict[str, Value], dict[str, str]]:
    """The callee's first variables, and the caller's name for each cell among them."""
    cells = {
        cell: f"{_CALLERS}{at}"
        for at, cell in enumerate(heap.reachable(frame.variables, args.values()))
    }
    values = {**args, **{new: frame.variables[old].value for old, new in cells.items()}}
    values = {name: heap.map_cells(value, cells.__getitem__) for name, value in values.items()}
    if cells:
        names = cells | {SHARED: SHARED}
        pairs = (frozenset(map(names.get, pair)) for pair in heap.aliases(frame.variables))
        values[ALIASES] = Static(frozenset(pair for pair in pairs if None not in pair))
    return values, {new: old for old, new in cells.items()}


def _take_back(frame: Frame, values: dict[str, Value], lent: dict[str, str]) -> Value:
    """Bring the cells that a call changed or made into the caller's frame. Gives the result."""
    result, pairs = values.pop(RESULT), values.pop(ALIASES, Static(frozenset()))
    assert isinstance(pairs, Static)
    names = {
        name: frame.cell_of(frame.allocate(NONE)).cell for name in values if name not in lent
    } | lent
    for name in (name for name in values if name in lent):
        frame.write(heap.Ref(lent[name]), NONE)
    for name, value in values.items():
        frame.bind(names[name], heap.map_cells(value, names.__getitem__))
    if pairs.value:
        old = heap.aliases(frame.variables)
        new = {frozenset(names.get(x, x) for x in pair) for pair in pairs.value}
        # What may be one of the caller's cells may also be whatever that may be.
        made = set(names.values()) - set(lent.values())
        further = {
            a ^ b for a in new if a & made for b in old if len(a & b) == 1 and SHARED not in a & b
        }
        frame.bind(ALIASES, Static(old | new | further))
    return heap.map_cells(result, names.__getitem__)


def _types(outcome: Outcome) -> dict[str, Type]:
    return {name: known.type for name, known in outcome.items()}


def _variables(types: Mapping[str, Type]) -> list[Var]:
    return [
        x for name, known in types.items() for x in variables_for(known, name * ("@" not in name))
    ]


def _size(*types: Type) -> int:
    return sum(1 + _size(*x.items) if isinstance(x, Structure) else 1 for x in types)


def _elements(*types: Type) -> int:
    own = sum(math.prod(x.tensor.sizes) for x in types if isinstance(x, NumberType))
    return own + sum(_elements(*x.items) for x in types if isinstance(x, Structure))


def _name(function: FunctionType | Function) -> str:
    return function.name if isinstance(function, Function) else function.__name__
