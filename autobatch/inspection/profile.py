"""What `f.profile(...)` gives: the counts for each source line."""

import linecache
from dataclasses import dataclass
from itertools import groupby
from textwrap import dedent
from typing import TYPE_CHECKING

from autobatch.inspection.probes import Line
from autobatch.inspection.tables import Report, Table, as_html, as_text
from autobatch.instructions import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class LineCount:
    """An execution runs the line once, for all the members that are waiting at it.

    `members` is the total that its executions served, which is how often the Python loop runs it.
    `utilisation` is the share of the lanes that were busy meanwhile, or zero if it never ran.
    """

    file: str
    function: str
    line: int
    source: str
    executions: int
    members: int
    utilisation: float

    @staticmethod
    def at(line: Line, executions: int, members: int, lanes: int) -> "LineCount":
        file, name = line.code.co_filename, line.code.co_name
        source = linecache.getline(file, line.number).rstrip().expandtabs(4)
        utilisation = _utilisation(executions, members, lanes)
        return LineCount(file, name, line.number, source, executions, members, utilisation)


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """How a batch ran with a lane for each member. `failed` members stopped at an error.

    `timeline` has a row for each of the first executions, and a column for each of the first
    members. It holds the position in `lines` of the line that the member ran, or -1 if it waited.
    """

    function: str
    lanes: int
    failed: int
    lines: tuple[LineCount, ...]
    timeline: Array

    @property
    def executions(self) -> int:
        return sum(x.executions for x in self.lines)

    @property
    def utilisation(self) -> float:
        """The share of the lanes that were busy, over all executions."""
        return _utilisation(self.executions, sum(x.members for x in self.lines), self.lanes)

    def plot(self) -> "Figure":
        """Bars for each line: its busy and idle lanes, and its utilisation."""
        from autobatch.inspection.plots import plot_lines

        return plot_lines(self)

    def plot_timeline(self, executions: int = 200) -> "Figure":
        """The line that each of the first members runs, in each of the first executions."""
        from autobatch.inspection.plots import plot_timeline

        return plot_timeline(self, executions)

    def __repr__(self) -> str:
        return as_text(self._report())

    def _repr_html_(self) -> str:
        return as_html(self._report())

    def _report(self) -> Report:
        rows = []
        for name, group in groupby(self.lines, lambda x: x.function):
            lines = list(group)
            sources = dedent("\n".join(x.source for x in lines)).split("\n")
            for x, source in zip(lines, sources, strict=True):
                share = f"{x.utilisation:.1%}" if x.executions else ""
                counts = f"{x.line}", f"{x.executions:,}", f"{x.members:,}", share
                rows.append([name * (x is lines[0]), *counts, source])
        summary = (
            f"{self.function} on {self.lanes:,} lanes: {self.executions:,} executions, "
            f"{self.utilisation:.1%} lane utilisation"
            + (f"; {self.failed:,} of the members failed" if self.failed else "")
        )
        headers = "function", "line", "executions", "members served", "utilisation", "source"
        return [summary, Table(headers, rows, numeric=range(1, 5))]


def _utilisation(executions: int, members: int, lanes: int) -> float:
    return members / (executions * lanes) if executions else 0.0
