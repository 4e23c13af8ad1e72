"""The records that Python and generated code share, as numbered 64-bit words, and their use."""

import time
from enum import IntEnum, auto

from autobatch.engines.native.assembly import Code, Reg, Variable, word

# A failure is recorded as its member's index above this many bits of failure code.
CODE_BITS = 20
NO_FAILURE, INTERRUPTED, TIMED_OUT = 2**63 - 1, -2, -1
# The codes for running out of stack, and of memory for arrays. A program's own follow them.
OUT_OF_STACK, OUT_OF_MEMORY = 1, 2
# A thread's memory has the context, then any heap, and its stack at the end. The start of the
# heap is zeroed for each job.
CONTEXT_BYTES, HEAP_HEADER_BYTES = 1 << 20, 1 << 12
# Room below a stack's floor for what is used between two polls, for a scout, and for signals.
STACK_MARGIN_BYTES = 24 << 20
# Each mailbox has a cache line to itself.
MOST_HELPERS, MAILBOX_WORDS = 1023, 8
# Work is counted in ticks of a few simple instructions, and this many pass between polls.
TICKS_PER_POLL = 1 << 17
CHANCES_PER_TILE = 8
# No function uses more stack than this for each tick that it charges on entry.
BYTES_PER_TICK = 64


class Job(IntEnum):
    """One call, shared by the threads that work on it. The program's own words follow."""

    NEXT = 0
    DONE = auto()
    # Tiles that start past the member in here are not needed. Interruption makes it negative.
    FIRST_FAILURE = auto()
    # The nanoseconds of the longest tile that has finished.
    LONGEST = auto()
    # Pieces of tiles that were put back: a lock, their number, and the address of their table.
    LOCK = auto()
    PIECES = auto()
    PIECE_TABLE = auto()
    # The address of the caller's floating-point settings, which its helpers take on.
    FLOAT_SETTINGS = auto()
    # A member needed more than a helper's memory, so the caller does the rest alone. `RECALLED`
    # holds until it has dropped its own tile for that member's.
    ALONE = auto()
    RECALLED = auto()
    # The sign that foreign code has run, and the address of the Python function that runs it.
    ANSWERED = auto()
    CALLBACK = auto()
    SIZE = auto()
    TILE = auto()
    # A piece of this many members is not split further.
    FINEST = auto()
    # How many helpers to invite, and the address of their mailboxes.
    HELPERS = auto()
    MAILBOXES = auto()
    # If not zero: a Python callable to tell how many members are done, and the nanoseconds after
    # which the job is dropped.
    REPORT = auto()
    TIME_LIMIT = auto()
    # The address of an int32 for each member if all are to run, or else zero.
    CODES = auto()
    RUN_SCALAR = auto()
    RUN_PACKED = auto()
    # A thread's whole memory, and the stack that packed code may use. It leaves what is deeper to
    # the scalar form.
    MEMORY_BYTES = auto()
    PACKED_BYTES = auto()
    HEAP_BYTES = auto()
    # How much of its stack, and of its heap, a helper may use.
    HELPER_BYTES = auto()
    SHARED_COUNT = auto()
    PROGRAM = auto()


class Mailbox(IntEnum):
    """A helper's inbox. `JOB` is zero, or the address of a job, plus one once it is taken."""

    JOB = 0
    ASLEEP = auto()
    # The Python lock on which it sleeps.
    LOCK = auto()


class Context(IntEnum):
    """One thread's state. A copy of the shared inputs follows."""

    FUEL = 0
    JOB = auto()
    TILE_START = auto()
    TILE_SIZE = auto()
    # When the tile was started, and whether it was stopped so as to be put back.
    TILE_TIME = auto()
    PUT_BACK = auto()
    # Why the scalar form stopped, or zero if it was told to, and at which row.
    CODE = auto()
    ROW = auto()
    HEAP = auto()
    HEAP_ALLOWANCE = auto()
    STACK_TOP = auto()
    STACK_FLOOR = auto()
    PACKED_FLOOR = auto()
    # Polls in this tile of packed code, or minus the polls left to a scout, or else zero.
    POLLS = auto()
    # How many more short queues may stay in packed code, in case their calls branch out.
    CHANCES = auto()
    # The calling thread's Python state, when it began, and when it last looked for signals.
    THREAD = auto()
    BEGAN = auto()
    LAST_LOOK = auto()
    SHARED = auto()


def field(code: Code, record: Reg, at: int, kind: str = "i64") -> Variable:
    return Variable(code, kind, code.offset(record, "i64", int(at)))


def read(code: Code, record: Reg, at: int) -> Reg:
    """A word that other threads write."""
    return code.emit("i64", f"load atomic i64, {field(code, record, at).address} seq_cst, align 8")


def update(code: Code, record: Reg, at: int, how: str, value: Reg | int) -> Reg:
    """Change such a word in one step. Gives what it was."""
    value = word(value) if isinstance(value, int) else value
    return code.emit("i64", f"atomicrmw {how} {field(code, record, at).address}, {value} seq_cst")


def swap(code: Code, record: Reg, at: int, old: Reg, new: Reg) -> Reg:
    """Whether the word was `old`, in which case it is now `new`."""
    address = field(code, record, at).address
    pair = code.emit("{i64, i1}", f"cmpxchg {address}, {old}, {new} seq_cst seq_cst")
    return code.emit("i1", f"extractvalue {pair}, 1")


def now(code: Code) -> Reg:
    """A time in nanoseconds."""
    stamp = code.slot("[2 x i64]").address
    code.call("i32", "clock_gettime", Reg("i32", str(time.CLOCK_MONOTONIC)), stamp)
    seconds, rest = (field(code, stamp, at).get() for at in range(2))
    return code.op("add", code.op("mul", seconds, 10**9), rest)


def since(code: Code, then: Reg) -> Reg:
    return code.op("sub", now(code), then)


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
