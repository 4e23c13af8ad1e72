"""What every engine takes and gives."""

import os
import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from autobatch.instructions import Array, Failure

# One compilation at a time, and none while the process forks.
COMPILING = threading.RLock()
os.register_at_fork(
    before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
)


class Outcome(NamedTuple):
    """A failure's code is its position in `failures`, plus one. A failed member's results are junk.

    A run that kept going has `codes`, with zero for each good member. Otherwise `first` is
    the index and the code of the first member that failed, if one did.
    """

    results: list[Array]
    failures: Sequence[Failure]
    codes: Array | None = None
    first: tuple[int, int] | None = None


class Engine(Protocol):
    """A compiled program. Its arrays are contiguous and aligned, and `size` is at least one."""

    def run(
        self,
        size: int,
        batched: Sequence[Array],
        shared: Sequence[Array],
        max_stack_depth: int,
        keep_going: bool,
    ) -> Outcome: ...
