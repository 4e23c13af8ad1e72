"""Count the executions of each source line, and the members that each one serves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from autobatch.inspection.lockstep import Lockstep, Observer
from autobatch.inspection.probes import Line, probing
from autobatch.inspection.profile import LineCount, Profile
from autobatch.instructions import Array, Block, Function, Label, Program, Return
from autobatch.tracing.frame import Frame

# The timeline keeps this many executions from the start, for this many members.
_RECORDED_EXECUTIONS, _RECORDED_MEMBERS = 2_000, 64


@dataclass(eq=False)
class _Tally(Observer):
    """`history` is shared by all lines."""

    history: list[tuple["_Tally", Array]]
    executions: int = 0
    members: int = 0

    def observe(self, members: Array) -> None:
        self.executions += 1
        self.members += len(members)
        if len(self.history) < _RECORDED_EXECUTIONS:
            self.history.append((self, members[members < _RECORDED_MEMBERS]))


def count_lines(
    name: str,
    trace: Callable[[], Program],
    run: Callable[[Program], Lockstep],
) -> Profile:
    """The profile of a call. `trace` traces its function afresh."""
    history: list[tuple[_Tally, Array]] = []
    tallies: dict[Line, _Tally] = {}

    def call_tally(frame: Frame, line: Line) -> None:
        tally = tallies.setdefault(line, _Tally(history))
        entry = Block(Label(), (), (), Return(()))
        callee = Function(f"line{line.number}", (entry,), (), tally)
        frame.builder.call(frame.session.declare(callee), (), ())

    with probing(call_tally) as lines:
        program = trace()
    (lockstep := run(program)).run()
    lanes = len(lockstep.failed)
    rows = {tallies.setdefault(x, _Tally(history)): x for x in _in_source_order(lines)}
    position = {tally: at for at, tally in enumerate(rows)}
    timeline = np.full((len(history), min(lanes, _RECORDED_MEMBERS)), -1)
    for row, (tally, members) in zip(timeline, history, strict=True):
        row[members] = position[tally]
    counts = tuple(LineCount.at(x, t.executions, t.members, lanes) for t, x in rows.items())
    return Profile(name, lanes, int(lockstep.failed.sum()), counts, timeline)


def _in_source_order(lines: Sequence[Line]) -> list[Line]:
    """Functions stay in the order in which they were first called."""
    functions = list(dict.fromkeys(line.code for line in lines))
    return sorted(lines, key=lambda line: (functions.index(line.code), line.number))
