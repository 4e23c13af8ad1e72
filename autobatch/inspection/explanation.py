"""What `f.explain(...)` gives: how a call would run, and its program at each stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from autobatch.backends import Backend
from autobatch.engines import MaskedEngine
from autobatch.engines.native.forms import Forms
from autobatch.inspection.drawing import Drawing, draw
from autobatch.inspection.tables import Report, Table, as_html, as_text
from autobatch.instructions import Program
from autobatch.lowering import StackProgram, add_batch_dimension

_STAGES: dict[str, Callable[[Program, Backend], Program | StackProgram]] = {
    "traced": lambda program, _: program,
    "optimised": lambda program, backend: MaskedEngine(program, backend).compiled,
    "batched": lambda *given: add_batch_dimension(MaskedEngine(*given).compiled),
    "stacks": lambda program, backend: MaskedEngine(program, backend).lowered,
    "native": lambda program, _: Forms(program, narrow=False).program,
}


class Passed(NamedTuple):
    """An input's type for one member, and whether it is batched or shared."""

    type: str
    how: str


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """How a call would run.

    `types` has the types that each function's variables take. `stacks` has, for each function
    that recurses, the values that it must keep during a recursive call.
    """

    function: str
    shape: tuple[int, ...]
    engine: str
    reason: str
    inputs: Mapping[str, Passed]
    result: str
    types: Mapping[str, Mapping[str, list[str]]]
    stacks: Mapping[str, list[str]]
    program: Program
    backend: Backend

    stages = tuple(_STAGES)

    def ir(self, stage: str = "traced") -> str:
        """The program as text, at one of `stages`."""
        return str(self._at(stage))

    def graph(self, stage: str = "traced") -> Drawing:
        """A drawing of the control-flow graph, at one of `stages`."""
        if isinstance(program := self._at(stage), StackProgram):
            raise ValueError(f"there are no blocks at this stage; read it with ir({stage!r})")
        return draw(program)

    def _at(self, stage: str) -> Program | StackProgram:
        if stage not in _STAGES:
            raise ValueError(f"stage must be one of {self.stages}, not {stage!r}")
        return _STAGES[stage](self.program, self.backend)

    def __repr__(self) -> str:
        return as_text([*self._report(), f"For the IR, call .ir(stage) with one of {self.stages}."])

    def _repr_html_(self) -> str:
        try:
            drawing = self.graph().svg
        except ModuleNotFoundError:
            drawing = "To see the control-flow graph, install pygraphviz."
        return as_html(self._report(), f'<div style="overflow: auto">{drawing}</div>')

    def _report(self) -> Report:
        inputs = [[name, *passed] for name, passed in self.inputs.items()]
        variables = [
            [function * (at == 0), name, " or ".join(types)]
            for function, found in self.types.items()
            for at, (name, types) in enumerate(found.items())
        ]
        stacks = [
            f"{function} keeps on a stack, during a recursive call: "
            f"{', '.join([*names, 'the place to return to'])}."
            for function, names in self.stacks.items()
        ]
        return [
            f"{self.function}, on a batch of shape {self.shape}, returns {self.result} for each "
            f"member.\nIt runs on the {self.engine} engine, because {self.reason}.",
            Table(("input", "type", "passed as"), inputs),
            *([Table(("function", "variable", "type"), variables)] if variables else []),
            "\n".join(stacks) or "No value needs a stack: there is no recursion, tail calls aside.",
        ]
