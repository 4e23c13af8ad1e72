"""The records that Python and generated code share, as numbered 64-bit words."""

from enum import IntEnum, auto

from autobatch.engines.native.assembly import Code, Reg, Variable, word

# A failure is recorded as its member's index above this many bits of failure code.
CODE_BITS = 20
NO_FAILURE = 2**63 - 1
# The codes for running out of stack, and of memory for arrays. A program's own follow them.
OUT_OF_STACK, OUT_OF_MEMORY = 1, 2
# A thread's memory has the context, then any heap, and its stack at the end. The start of the
# heap is zeroed for each job.
CONTEXT_BYTES, HEAP_HEADER_BYTES = 1 << 20, 1 << 12
# Work is counted in ticks of a few simple instructions, and this many pass between polls.
TICKS_PER_POLL = 1 << 17
# No function uses more stack than this for each tick that it charges on entry.
BYTES_PER_TICK = 64


class Job(IntEnum):
    """One call, shared by the threads that work on it. The program's own words follow."""

    NEXT = 0
    DONE = auto()
    SIZE = auto()
    TILE = auto()
    # Tiles that start past the member in here are not needed. Interruption makes it negative.
    FIRST_FAILURE = auto()
    # The address of an int32 for each member if all are to run, or else zero.
    CODES = auto()
    RUN_SCALAR = auto()
    RUN_PACKED = auto()
    # How much stack packed code may use. It leaves what is deeper to the scalar form.
    PACKED_BYTES = auto()
    HEAP_BYTES = auto()
    # The address of the Python function that runs foreign code, and its sign that it has.
    CALLBACK = auto()
    ANSWERED = auto()
    SHARED_COUNT = auto()
    PROGRAM = auto()


class Context(IntEnum):
    """One thread's state. A copy of the shared inputs follows."""

    FUEL = 0
    JOB = auto()
    TILE_START = auto()
    TILE_SIZE = auto()
    # Why the scalar form stopped, or zero if it was told to, and at which row.
    CODE = auto()
    ROW = auto()
    HEAP = auto()
    STACK_TOP = auto()
    STACK_FLOOR = auto()
    PACKED_FLOOR = auto()
    # Polls in this tile of packed code, or minus the polls left to a scout, or else zero.
    POLLS = auto()
    # The calling thread's Python state, and when it last looked for signals.
    THREAD = auto()
    LAST_LOOK = auto()
    SHARED = auto()


def field(code: Code, record: Reg, at: int, kind: str = "i64") -> Variable:
    return Variable(code, kind, code.offset(record, "i64", int(at)))


def spend(code: Code, context: Reg, ticks: Reg | int, stop: str) -> None:
    """Charge for work, poll when it is due, and jump to `stop` if the poll says so."""
    fuel = field(code, context, Context.FUEL)
    fuel.set(left := code.op("sub", fuel.get(), ticks))
    with code.when(code.test("slt", left, 0), rare=True):
        code.jump_if(code.call("i1", "autobatch_poll", context), stop)


class Tally:
    """Counts a loop's ticks in a register, and charges for them now and then."""

    def __init__(self, code: Code, context: Reg, stop: str) -> None:
        self._code, self._context, self._stop = code, context, stop
        self._ticks = code.variable(word(0))

    def add(self, ticks: int) -> None:
        self._ticks.set(total := self._code.op("add", self._ticks.get(), ticks))
        with self._code.when(self._code.test("sge", total, TICKS_PER_POLL), rare=True):
            self.settle()

    def settle(self) -> None:
        spend(self._code, self._context, self._ticks.get(), self._stop)
        self._ticks.set(word(0))
