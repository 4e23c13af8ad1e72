"""The source's names for a program's values: their types, and which of them need a stack."""

import linecache
from collections.abc import Callable, Iterator
from types import CodeType

from autobatch.inspection.probes import Line, probing
from autobatch.instructions import (
    Call,
    Check,
    Function,
    Label,
    Location,
    Operand,
    Program,
    TensorType,
    Var,
)
from autobatch.instructions.flow import Flow, call_cycles, with_functions
from autobatch.instructions.traversal import reads, tail_call, writes
from autobatch.lowering.blocks import tidy
from autobatch.lowering.dead_code import bind_fixed_params, drop_dead_code
from autobatch.tracing.frame import Frame
from autobatch.tracing.heap import Variables, content, ref_of
from autobatch.tracing.values import Closure, Number, Value, number_type_of, type_of
from autobatch.type_inference import (
    MAYBE_BOUND,
    UNBOUND,
    Conflict,
    Instance,
    Keys,
    Static,
    Structure,
    Type,
    describe,
    number_type,
)


class Names:
    """`types` has each function's variables, with the types that each one takes."""

    def __init__(self, trace: Callable[[], Program]) -> None:
        """`trace` traces the function afresh."""
        seen: list[tuple[Label, CodeType, Variables]] = []

        def look(frame: Frame, line: Line) -> None:
            seen.append((frame.builder.current.label, line.code, dict(frame.variables)))

        with probing(look):
            self._program = trace()
        # Blocks that were traced on the way to the final types are not in the program.
        labels = {x.label for f in self._program.functions.values() for x in f.blocks}
        self.types: dict[str, dict[str, list[str]]] = {}
        self._names: dict[Operand, str] = {}
        for label, code, variables in seen:
            if label in labels:
                self._note(code, variables)

    def _note(self, code: CodeType, variables: Variables) -> None:
        names: dict[Operand, str] = {}
        for name in dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars)):
            value = _resolved(variables, variables[name].value) if name in variables else UNBOUND
            if value is not UNBOUND and not isinstance(value, Conflict):
                types = self.types.setdefault(code.co_name, {}).setdefault(name, [])
                types += {spelled(type_of(value))} - set(types)
                names = dict.fromkeys(_operands(value), name) | names
        # Of two names for one value, the one that keeps it longer is the reason to save it.
        self._names |= names

    def stacked(self) -> dict[str, list[str]]:
        """For each recursive function, the values that it needs again after a recursive call.

        These are the source's values. The optimiser may save others in their place, such as
        `n - 1` for `n`. One that has no name is given by the expression that computes it.
        """
        program = self._program
        # No folding, which would make new variables. Each round exposes more to the next.
        for _ in range(2):
            program = with_functions(program, map(tidy, program.functions.values()))
            program = drop_dead_code(bind_fixed_params(program))
        stacked: dict[str, dict[str, None]] = {}
        for name, cycle in call_cycles(program).items():
            varying = _varying(function := program.functions[name])
            for call, live in _live_after_calls(function):
                if call.callee in cycle:
                    kept = stacked.setdefault(call.location.function, {})
                    kept |= {
                        self._name(x, place): None for x, place in varying.items() if x in live
                    }
        return {function: list(names) for function, names in stacked.items()}

    def _name(self, var: Var, place: Location | None) -> str:
        if var in self._names or var.name.isidentifier():
            return self._names.get(var, var.name)
        if place and place.end_column:
            line = linecache.getline(place.file, place.line).encode()
            return line[place.column : place.end_column].decode(errors="ignore")
        if place:
            return f"a value from line {place.line}"
        return "a loop's position" if var.name.endswith(".position") else "a partial result"


def _varying(function: Function) -> dict[Var, Location | None]:
    """The variables that can differ between members, with the places that compute them."""
    found: dict[Var, Location | None] = {}
    for block in function.blocks:
        found |= dict.fromkeys(block.params)
        for x in block.body:
            if not isinstance(x, Check) and (isinstance(x, Call) or found.keys() & x.args):
                found |= dict.fromkeys(writes(x), x.location)
    return found


def _live_after_calls(function: Function) -> Iterator[tuple[Call, set[Operand]]]:
    """Each call other than a tail call, with the earlier values that are read after it."""
    flow = Flow(function)
    for block in function.blocks:
        later = (flow.live_in[x] for x in flow.successors[block.label])
        live = set(reads(block.terminator)).union(*later)
        found = []
        for x in reversed(block.body):
            live = live - set(writes(x))
            if isinstance(x, Call) and x is not tail_call(block):
                found.append((x, live))
            live = live | set(reads(x))
        yield from reversed(found)


def spelled(known: Type) -> str:
    """A type, written like the value that has it."""
    if not isinstance(known, Structure) or number_type(known):
        return describe(known)
    items = [spelled(x) for x in known.items]
    match known.kind:
        case Keys(keys):
            return "{" + ", ".join(f"{k!r}: {x}" for k, x in zip(keys, items, strict=True)) + "}"
        case Instance(cls, names):
            fields = (f"{name}={x}" for name, x in zip(names, items, strict=True))
            return f"{cls.__name__}({', '.join(fields)})"
        case kind if kind is complex:
            return "complex128"
        case type() as kind if issubclass(kind, list):
            alike = len(items) > 3 and len(set(items)) == 1
            return f"[{items[0]}] * {len(items)}" if alike else f"[{', '.join(items)}]"
        case type() as kind:
            return f"{'' if kind is tuple else kind.__name__}({', '.join(items)})"
    return describe(known)


def _resolved(variables: Variables, value: Value) -> Value:
    """`value` with what its references lead to. A view gets only its type."""
    if ref := ref_of(value):
        if ref.cell not in variables:
            return Static(...)
        # Objects may refer to each other in a circle.
        others = {name: x for name, x in variables.items() if name != ref.cell}
        held = _resolved(others, content(variables, ref.cell))
        if ref.shape is not None and (known := number_type_of(held)):
            return Number(Var(TensorType(known.tensor.dtype, ref.shape)))
        return held
    if not isinstance(value, Structure) or isinstance(value.kind, Closure):
        return value
    items = tuple(_resolved(variables, x) for x in value.items)
    return items[1] if value.kind == MAYBE_BOUND else Structure(value.kind, items)


def _operands(value: Value) -> Iterator[Operand]:
    if isinstance(value, Number):
        yield value.operand
    elif isinstance(value, Structure):
        for item in value.items:
            yield from _operands(item)
