"""See inside a call: how it will run, where its lanes go, and whether it matches plain Python."""

from autobatch.inspection.comparison import Agreement, DifferenceError, Index, Tolerance, difference
from autobatch.inspection.counting import count_lines
from autobatch.inspection.explanation import Explanation, Passed
from autobatch.inspection.lockstep import Lockstep
from autobatch.inspection.profile import LineCount, Profile
from autobatch.inspection.variables import Names, spelled

__all__ = [
    "Agreement",
    "DifferenceError",
    "Explanation",
    "Index",
    "LineCount",
    "Lockstep",
    "Names",
    "Passed",
    "Profile",
    "Tolerance",
    "count_lines",
    "difference",
    "spelled",
]
