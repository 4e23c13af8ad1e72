"""Share a job out in tiles, and run them.

Packed code never says which member failed. It gives up on its tile, and the scalar form then
runs that tile's members in order, so the first failure is the loop's own. The earliest member that
is not done is always being worked on, so an endless later one cannot hide its failure.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from autobatch.engines.native.assembly import NO, YES, Code, Module, Reg, Variable, word
from autobatch.engines.native.layout import (
    CHANCES_PER_TILE,
    CODE_BITS,
    CONTEXT_BYTES,
    HEAP_HEADER_BYTES,
    MOST_HELPERS,
    OUT_OF_MEMORY,
    STACK_MARGIN_BYTES,
    TICKS_PER_POLL,
    Context,
    Job,
    field,
    now,
    read,
    since,
    update,
)
from autobatch.engines.native.polling import MOST_PIECES, is_unwanted, run_form

_SPLIT = 8
# Every thread may put a tile back just as the table fills.
PIECE_TABLE_WORDS = 2 * (MOST_PIECES + _SPLIT * (MOST_HELPERS + 2))
# The caller watches this long for the helpers to finish, and then naps for a share of its wait.
_WATCH_NANOSECONDS, _NAP_SHARE, _LONGEST_NAP_NANOSECONDS = 1 << 20, 64, 1 << 22


def define(module: Module) -> None:
    for part in (_put_back, _tile, _tiles, _work):
        part(module)


@contextmanager
def _locked(code: Code, job: Reg) -> Iterator[Reg]:
    """Gives the table of pieces, which has the start and the size of each."""
    with code.loop() as held:
        code.jump_if(code.test("eq", update(code, job, Job.LOCK, "xchg", 1), 0), held)
    yield field(code, job, Job.PIECE_TABLE, "ptr").get()
    update(code, job, Job.LOCK, "xchg", 0)


def _put_back(module: Module) -> None:
    code = module.define("put_back", "void", ["ptr", "i64", "i64"], "internal")
    job, start, end = code.params
    count = code.op("sub", end, start)
    share = code.op("udiv", code.op("add", count, _SPLIT - 1), _SPLIT)
    size = code.call("i64", "llvm.smax.i64", share, field(code, job, Job.FINEST).get())
    first = code.variable(start)
    with _locked(code, job) as table, code.loop() as after:
        code.jump_if(code.test("sge", at := first.get(), end), after)
        entry = code.offset(table, "[2 x i64]", update(code, job, Job.PIECES, "add", 1))
        field(code, entry, 0).set(at)
        field(code, entry, 1).set(code.call("i64", "llvm.smin.i64", size, code.op("sub", end, at)))
        first.set(code.op("add", at, size))
    code.end("ret void")


def _take(code: Code, job: Reg, start: Variable, count: Variable) -> None:
    """The earliest piece, or else the next tile. With neither, `count` is not positive."""
    count.set(word(0))
    with code.when(code.test("ne", read(code, job, Job.PIECES), 0), rare=True):
        with _locked(code, job) as table:
            with code.when(code.test("ne", pieces := read(code, job, Job.PIECES), 0)):
                best = code.variable(table)
                with code.count(pieces) as at:
                    last = code.offset(table, "[2 x i64]", at)
                    starts = (field(code, x, 0).get() for x in (last, best.get()))
                    best.set(code.select(code.test("slt", *starts), last, best.get()))
                for place, variable in enumerate((start, count)):
                    variable.set(field(code, best.get(), place).get())
                    field(code, best.get(), place).set(field(code, last, place).get())
                update(code, job, Job.PIECES, "sub", 1)
        with code.when(code.test("ne", count.get(), 0)):
            code.call("void", "invite", job)
    size, tile = (field(code, job, at).get() for at in (Job.SIZE, Job.TILE))
    is_left = code.test("slt", read(code, job, Job.NEXT), size)
    with code.when(code.op("and", is_left, code.test("eq", count.get(), 0))):
        start.set(first := update(code, job, Job.NEXT, "add", tile))
        count.set(code.call("i64", "llvm.smin.i64", tile, code.op("sub", size, first)))


def _tile(module: Module) -> None:
    """Runs some members. Gives the first that is left to be put back."""
    code = module.define("tile", "i64", ["ptr", "ptr", "i64", "i64"], "internal")
    job, context, start, count = code.params
    polls, put_back = (field(code, context, at) for at in (Context.POLLS, Context.PUT_BACK))
    position, end, done = code.variable(start), code.op("add", start, count), code.label()
    put_back.set(word(0))
    field(code, context, Context.CHANCES).set(word(CHANCES_PER_TILE))
    code.jump_if(is_unwanted(code, job, start), done)
    with code.when(code.test("ne", field(code, job, Job.RUN_PACKED).get(), 0)):
        # A scout would call foreign code again.
        may_scout = code.test("eq", field(code, job, Job.CALLBACK).get(), 0)
        polls.set(code.convert("zext", may_scout, "i64"))
        stopped = run_form(code, job, Job.RUN_PACKED, context, start, count)
        code.jump_if(
            code.op("or", code.op("xor", stopped, YES), is_unwanted(code, job, start)), done
        )
        with code.when(code.test("ne", put_back.get(), 0)):
            code.end(f"ret {start}")
    polls.set(word(0))
    with code.loop():
        code.jump_if(code.test("eq", first := position.get(), end), done)
        stopped = run_form(code, job, Job.RUN_SCALAR, context, first, code.op("sub", end, first))
        code.jump_if(code.op("xor", stopped, YES), done)
        why = field(code, context, Context.CODE).get()
        member = code.op("add", first, field(code, context, Context.ROW).get())
        with code.when(code.test("ne", put_back.get(), 0)):
            code.end(f"ret {member}")
        code.jump_if(code.test("eq", why, 0), done)
        is_helper = code.test("eq", field(code, context, Context.THREAD).get(), 0)
        with code.when(code.op("and", is_helper, code.test("sle", why, OUT_OF_MEMORY))):
            code.call("void", "put_back", job, member, end)
            for at in (Job.ALONE, Job.RECALLED):
                update(code, job, at, "xchg", 1)
            update(code, job, Job.DONE, "sub", code.op("sub", end, member))
            code.jump(done)
        with code.when(code.test("eq", codes := field(code, job, Job.CODES).get(), 0)):
            failure = code.op("or", code.op("shl", member, CODE_BITS), why)
            update(code, job, Job.FIRST_FAILURE, "min", failure)
            code.jump(done)
        place = code.offset(code.convert("inttoptr", codes, "ptr"), "i32", member)
        code.store(code.convert("trunc", why, "i32"), place)
        position.set(code.op("add", member, 1))
    code.jump(done)
    code.begin(done)
    code.end(f"ret {end}")


def _wait(code: Code, job: Reg, context: Reg, finished: str) -> None:
    """Until the job is finished, or there is a piece to take."""
    began, nap = now(code), code.slot("[2 x i64]").address
    with code.loop() as offered:
        size = field(code, job, Job.SIZE).get()
        code.jump_if(code.test("eq", read(code, job, Job.DONE), size), finished)
        code.jump_if(code.test("ne", read(code, job, Job.PIECES), 0), offered)
        with code.when(code.test("sgt", waited := since(code, began), _WATCH_NANOSECONDS)):
            code.call("void", "look", context)
            share = code.op("udiv", waited, _NAP_SHARE)
            field(code, nap, 0).set(word(0))
            field(code, nap, 1).set(
                code.call("i64", "llvm.smin.i64", share, word(_LONGEST_NAP_NANOSECONDS))
            )
            code.call("i32", "nanosleep", nap, Reg("ptr", "null"))


def _tiles(module: Module) -> None:
    """A helper leaves when it finds nothing to take, and the caller when all is done."""
    code = module.define("tiles", "void", ["ptr", "ptr"], "internal")
    code.attributes += " noinline"
    job, context = code.params
    start, count = (field(code, context, at) for at in (Context.TILE_START, Context.TILE_SIZE))
    is_helper = code.test("eq", field(code, context, Context.THREAD).get(), 0)
    with code.loop() as finished:
        onward = code.label()
        with code.when(code.test("ne", read(code, job, Job.ALONE), 0)):
            code.jump_if(is_helper, finished)
            update(code, job, Job.RECALLED, "xchg", 0)
        _take(code, job, start, count)
        with code.when(code.test("sle", count.get(), 0)):
            code.jump_if(is_helper, finished)
            _wait(code, job, context, finished)
            code.jump(onward)
        field(code, context, Context.TILE_TIME).set(began := now(code))
        first, end = start.get(), code.op("add", start.get(), count.get())
        left = code.call("i64", "tile", job, context, first, count.get())
        with code.when(code.test("eq", left, end)):
            update(code, job, Job.LONGEST, "max", since(code, began))
        with code.when(code.test("ne", left, end)):
            code.call("void", "put_back", job, left, end)
        update(code, job, Job.DONE, "add", code.op("sub", left, first))
        code.begin(onward)
    code.end("ret void")


def _work(module: Module) -> None:
    """Sets up a thread's context. Its first argument is zero for a helper."""
    code = module.define("work", "void", ["i64", "ptr", "ptr", "i64"], "internal")
    code.attributes += ' noinline "frame-pointer"="all"'
    thread, job, context, size = code.params
    heap, top = code.offset(context, "i8", CONTEXT_BYTES), code.offset(context, "i8", size)
    heap_bytes, packed_bytes, helper_bytes = (
        field(code, job, at).get() for at in (Job.HEAP_BYTES, Job.PACKED_BYTES, Job.HELPER_BYTES)
    )
    with code.when(code.test("ne", heap_bytes, 0)):
        code.call("void", "llvm.memset.p0.i64", heap, Reg("i8", "0"), word(HEAP_HEADER_BYTES), NO)
    stack_bytes = code.op("sub", field(code, job, Job.MEMORY_BYTES).get(), heap_bytes)
    stack_bytes = code.op("sub", stack_bytes, CONTEXT_BYTES + STACK_MARGIN_BYTES)
    allowed = code.select(code.test("eq", thread, 0), helper_bytes, size)

    def below_top(count: Reg) -> Reg:
        return code.offset(top, "i8", code.op("mul", count, -1))

    for at, value in {
        Context.FUEL: word(TICKS_PER_POLL),
        Context.JOB: job,
        Context.THREAD: thread,
        Context.BEGAN: (began := now(code)),
        Context.LAST_LOOK: began,
        Context.HEAP: heap,
        Context.HEAP_ALLOWANCE: allowed,
        Context.STACK_TOP: top,
        Context.STACK_FLOOR: below_top(code.call("i64", "llvm.smin.i64", stack_bytes, allowed)),
        Context.PACKED_FLOOR: below_top(packed_bytes),
    }.items():
        field(code, context, at).set(value)
    with code.count(field(code, job, Job.SHARED_COUNT).get()) as index:
        source, copy = (
            field(code, *x).address for x in ((job, Job.PROGRAM), (context, Context.SHARED))
        )
        code.store(
            code.load("i64", code.offset(source, "i64", index)), code.offset(copy, "i64", index)
        )
    # Recursion runs on a stack whose size we choose, whichever thread this is.
    own = code.call("ptr", "llvm.stacksave.p0")
    code.call("void", "llvm.stackrestore.p0", top)
    code.call("void", "tiles", job, context)
    code.call("void", "llvm.stackrestore.p0", own)
    code.end("ret void")
