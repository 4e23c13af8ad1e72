"""The poll that generated code makes now and then, which stops what must stop."""

from autobatch.engines.native.assembly import NO, YES, Code, Module, Reg, listed, word
from autobatch.engines.native.layout import (
    CODE_BITS,
    INTERRUPTED,
    OUT_OF_STACK,
    TICKS_PER_POLL,
    TIMED_OUT,
    Context,
    Job,
    field,
    now,
    read,
    since,
    update,
)

# Python's signal handlers get a turn this often.
_LOOK_NANOSECONDS = 1 << 25
_FIRST_SCOUT_POLLS = 1 << 11
# A tile is overdue after this many times the longest so far, and no sooner than this.
_OVERDUE_TIMES, _OVERDUE_NANOSECONDS = 8, 1 << 18
MOST_PIECES = 64


def define(module: Module) -> None:
    _look(module)
    _poll(module)


def is_unwanted(code: Code, job: Reg, start: Reg) -> Reg:
    return code.test("sgt", code.op("shl", start, CODE_BITS), read(code, job, Job.FIRST_FAILURE))


def run_form(code: Code, job: Reg, form: Job, *args: Reg) -> Reg:
    return code.emit("i1", f"call i1 {field(code, job, form, 'ptr').get().name}({listed(args)})")


def _look(module: Module) -> None:
    """On the calling thread: let Python handle signals, and tell it how far the job is."""
    code = module.define("look", "void", ["ptr"], "internal")
    (context,) = code.params
    job, last = (
        field(code, context, Context.JOB, "ptr").get(),
        field(code, context, Context.LAST_LOOK),
    )
    limit, thread = (
        field(code, job, Job.TIME_LIMIT).get(),
        field(code, context, Context.THREAD).get(),
    )
    is_late = code.test("sgt", since(code, field(code, context, Context.BEGAN).get()), limit)
    with code.when(code.op("and", code.test("ne", limit, 0), is_late)):
        update(code, job, Job.FIRST_FAILURE, "min", TIMED_OUT)
    is_due = code.test("sgt", since(code, last.get()), _LOOK_NANOSECONDS)
    # No Python code may run while an exception is waiting to be raised.
    is_calm = code.test("ne", read(code, job, Job.FIRST_FAILURE), INTERRUPTED)
    with code.when(code.op("and", is_due, is_calm)):
        code.call("void", "PyEval_RestoreThread", thread)
        raised = code.variable(code.test("ne", code.call("i32", "PyErr_CheckSignals"), 0))
        report = field(code, job, Job.REPORT).get()
        with code.when(code.test("ne", code.select(raised.get(), word(0), report), 0)):
            done = code.call("i64", "PyLong_FromLongLong", read(code, job, Job.DONE))
            answer = code.call("i64", "PyObject_CallOneArg", report, done)
            raised.set(code.test("eq", answer, 0))
            for owned in (done, answer):
                code.call("void", "Py_DecRef", owned)
        code.call("i64", "PyEval_SaveThread")
        last.set(now(code))
        with code.when(raised.get()):
            update(code, job, Job.FIRST_FAILURE, "min", INTERRUPTED)
    code.end("ret void")


def _is_overdue(code: Code, job: Reg, context: Reg) -> Reg:
    """Whether this tile holds so much of the work that other threads should share it.

    Packed code loses what it has done, so a tile that is long past due is left to finish.
    """
    longest = read(code, job, Job.LONGEST)
    due = code.call(
        "i64", "llvm.smax.i64", code.op("mul", longest, _OVERDUE_TIMES), word(_OVERDUE_NANOSECONDS)
    )
    taken = since(code, field(code, context, Context.TILE_TIME).get())
    size = field(code, context, Context.TILE_SIZE).get()
    overdue = YES
    for condition in (
        code.test("ne", longest, 0),
        code.test("ult", code.op("sub", taken, due), code.op("mul", due, 8)),
        code.test("sgt", size, field(code, job, Job.FINEST).get()),
        code.test("slt", read(code, job, Job.PIECES), MOST_PIECES),
        code.test("eq", read(code, job, Job.ALONE), 0),
    ):
        overdue = code.op("and", overdue, condition)
    return overdue


def _poll(module: Module) -> None:
    code = module.define("autobatch_poll", "i1", ["ptr"])
    (context,) = code.params
    job, stop = field(code, context, Context.JOB, "ptr").get(), code.label()
    fuel, why, polls = (
        field(code, context, at) for at in (Context.FUEL, Context.CODE, Context.POLLS)
    )
    fuel.set(word(TICKS_PER_POLL))
    why.set(word(0))
    is_caller = code.test("ne", field(code, context, Context.THREAD).get(), 0)
    with code.when(is_caller):
        code.call("void", "look", context)
    start = field(code, context, Context.TILE_START).get()
    code.jump_if(is_unwanted(code, job, start), stop)

    here = code.call("ptr", "llvm.stacksave.p0")
    with code.when(code.test("ult", here, field(code, context, Context.STACK_FLOOR, "ptr").get())):
        why.set(word(OUT_OF_STACK))
        code.jump(stop)

    count, has_helpers = polls.get(), code.test("ne", field(code, job, Job.HELPERS).get(), 0)
    with code.when(code.op("and", has_helpers, code.test("sge", count, 0))):
        is_recalled = code.op("and", is_caller, code.test("ne", read(code, job, Job.RECALLED), 0))
        with code.when(code.op("or", is_recalled, _is_overdue(code, job, context))):
            field(code, context, Context.PUT_BACK).set(word(1))
            code.jump(stop)

    with code.when(code.test("eq", count, 0)):
        code.end(f"ret {NO}")
    polls.set(count := code.op("add", count, 1))
    code.jump_if(code.test("eq", count, 0), stop)
    # A member that would fail may be waiting on work that never ends, which the loop would
    # not have reached. So now and then a scout takes the members in order, for a short while.
    doubled = code.test("eq", code.op("and", count, code.op("sub", count, 1)), 0)
    with code.when(code.op("and", doubled, code.test("sge", count, _FIRST_SCOUT_POLLS))):
        polls.set(code.op("sdiv", count, -32))
        size = field(code, context, Context.TILE_SIZE).get()
        stopped = run_form(code, job, Job.RUN_SCALAR, context, start, size)
        polls.set(count)
        code.jump_if(code.op("and", stopped, code.test("ne", why.get(), 0)), stop)
    code.end(f"ret {NO}")
    code.begin(stop)
    code.end(f"ret {YES}")
