"""Run a program on 32-bit integers, and so on twice the lanes, for as long as its values fit."""

from collections.abc import Sequence

from autobatch.engines.interface import COMPILING, Outcome, Report
from autobatch.engines.native.launching import Launcher
from autobatch.engines.native.strategy import array_strategy
from autobatch.engines.native.target import current_target
from autobatch.instructions import BOOL, FLOAT, INT, Apply, Array, Const, Program
from autobatch.instructions.flow import Flow, call_cycles
from autobatch.instructions.traversal import applies, nodes, reads
from autobatch.lowering.narrowing import is_on_int64, may_be_too_narrow

# A smaller batch does not repay the risk of compiling twice.
_FEWEST_MEMBERS = 512
# An input or a constant of this size foretells values that will not fit.
_OMINOUS = 2**26


class Widths:
    """The first member that does not fit sends its whole call, and all later ones, to 64 bits."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._launchers: dict[bool, Launcher] = {}
        self._is_hopeful = suits_narrow_lanes(program)

    def run(
        self,
        size: int,
        batched: Sequence[Array],
        shared: Sequence[Array],
        max_stack_depth: int,
        keep_going: bool,
        report: Report | None = None,
    ) -> Outcome:
        args = size, batched, shared, max_stack_depth, keep_going, report
        if self._is_hopeful and (True in self._launchers or _promises(size, [*batched, *shared])):
            outcome = self._launcher(narrow=True).run(*args)
            if not _is_doubtful(outcome):
                return outcome
            self._is_hopeful = False
        return self._launcher(narrow=False).run(*args)

    def _launcher(self, narrow: bool) -> Launcher:
        if narrow not in self._launchers:
            with COMPILING:
                if narrow not in self._launchers:
                    self._launchers[narrow] = Launcher(self._program, narrow)
        return self._launchers[narrow]


def suits_narrow_lanes(program: Program) -> bool:
    """Whether it repeats work that is mostly on integers, and those may well be small."""
    if program.foreign or current_target().form == "portable":
        return False
    functions = program.functions.values()
    blocks = [block for function in functions for block in function.blocks]
    found, steps = (x for block in blocks for x in nodes(block)), applies(blocks)
    floats = sum(FLOAT.dtype in (a.type.dtype for a in (x.result, *x.args)) for x in steps)
    # A constant that is only compared with is not held, and the largest mark the end of a range.
    held = (a for x in found if not isinstance(x, Apply) or x.result.type != BOOL for a in reads(x))
    sizes = (abs(x.value) for x in held if isinstance(x, Const) and x.type == INT)
    return (
        sum(map(is_on_int64, steps)) > floats
        and not any(_OMINOUS <= size < 2**63 - 1 for size in sizes)
        and (any(call_cycles(program).values()) or any(Flow(x).loops for x in functions))
        and array_strategy(program) != "handles"
    )


def _promises(size: int, inputs: Sequence[Array]) -> bool:
    """Judging by the first values of each input."""
    samples = (x.flat[:256] for x in inputs if x.dtype.kind in "iu")
    return size >= _FEWEST_MEMBERS and all((abs(x * 1.0) < _OMINOUS).all() for x in samples)


def _is_doubtful(outcome: Outcome) -> bool:
    return any(map(may_be_too_narrow, outcome.failures_met()))
