"""The code that every program runs under: it shares out tiles, and stops what must stop.

Packed code never says which member failed. It gives up on its tile, and the scalar form then
runs that tile's members in order, so the first failure is the loop's own.
"""

import ctypes
import functools
import time

from autobatch.engines.native.assembly import NO, YES, Code, Module, Reg, listed, word
from autobatch.engines.native.jit import compile_module, link
from autobatch.engines.native.layout import (
    CODE_BITS,
    CONTEXT_BYTES,
    HEAP_HEADER_BYTES,
    OUT_OF_STACK,
    TICKS_PER_POLL,
    Context,
    Job,
    field,
)
from autobatch.engines.native.target import available_targets

# Python's signal handlers get a turn this often.
_LOOK_NANOSECONDS = 1 << 25
# The caller watches this long for the other threads to finish, which is quicker than sleeping.
_WATCH_NANOSECONDS = 1 << 19
_FIRST_SCOUT_POLLS = 1 << 11
# Room below the floor for what is used between two polls, for a scout, and for signals.
STACK_MARGIN_BYTES = 24 << 20


class Runtime:
    """`lead` and `work` take a job, memory and its size, and run tiles until none is left.

    `lead` is for the calling thread. It raises what a signal handler raises, and returns
    whether the whole job is done.
    """

    def __init__(self) -> None:
        module = Module()
        for define in (_poll, _tiles, _work, _lead):
            define(module)
        python = {
            name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
            for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
        }
        image = compile_module(next(iter(available_targets().values())), module, optimise=False)
        self._library = library = link([image], python, ("autobatch_poll", "lead", "work"))
        self.exports = {"autobatch_poll": library["autobatch_poll"]}
        words = [ctypes.c_int64] * 3
        self.lead = ctypes.PYFUNCTYPE(ctypes.c_int64, *words)(library["lead"])
        self.work = functools.partial(
            ctypes.CFUNCTYPE(None, ctypes.c_int64, *words)(library["work"]), 0
        )


runtime = functools.cache(Runtime)


def _now(code: Code) -> Reg:
    stamp = code.slot("[2 x i64]").address
    code.call("i32", "clock_gettime", Reg("i32", str(time.CLOCK_MONOTONIC)), stamp)
    return code.op(
        "add", code.op("mul", field(code, stamp, 0).get(), 10**9), field(code, stamp, 1).get()
    )


def _read(code: Code, job: Reg, at: Job) -> Reg:
    return code.emit("i64", f"load atomic i64, {field(code, job, at).address} acquire, align 8")


def _update(code: Code, job: Reg, at: Job, how: str, value: Reg) -> Reg:
    return code.emit("i64", f"atomicrmw {how} {field(code, job, at).address}, {value} acq_rel")


def _is_unwanted(code: Code, job: Reg, start: Reg) -> Reg:
    return code.test("sgt", code.op("shl", start, CODE_BITS), _read(code, job, Job.FIRST_FAILURE))


def _run(code: Code, job: Reg, form: Job, *args: Reg) -> Reg:
    return code.emit("i1", f"call i1 {field(code, job, form, 'ptr').get().name}({listed(args)})")


def _poll(module: Module) -> None:
    code = module.define("autobatch_poll", "i1", ["ptr"])
    (context,) = code.params
    job, stop = field(code, context, Context.JOB, "ptr").get(), code.label()
    fuel, why, polls = (
        field(code, context, at) for at in (Context.FUEL, Context.CODE, Context.POLLS)
    )
    fuel.set(word(TICKS_PER_POLL))
    why.set(word(0))

    thread = field(code, context, Context.THREAD)
    with code.when(code.test("ne", thread.get(), 0)):
        last, now = field(code, context, Context.LAST_LOOK), _now(code)
        with code.when(code.test("sgt", code.op("sub", now, last.get()), _LOOK_NANOSECONDS)):
            last.set(now)
            code.call("void", "PyEval_RestoreThread", thread.get())
            raised = code.call("i32", "PyErr_CheckSignals")
            code.call("i64", "PyEval_SaveThread")
            with code.when(code.test("ne", raised, 0)):
                _update(code, job, Job.FIRST_FAILURE, "min", word(-1))
    start = field(code, context, Context.TILE_START).get()
    code.jump_if(_is_unwanted(code, job, start), stop)

    here = code.call("ptr", "llvm.stacksave.p0")
    with code.when(code.test("ult", here, field(code, context, Context.STACK_FLOOR, "ptr").get())):
        why.set(word(OUT_OF_STACK))
        code.jump(stop)

    count = polls.get()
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
        stopped = _run(code, job, Job.RUN_SCALAR, context, start, size)
        polls.set(count)
        code.jump_if(code.op("and", stopped, code.test("ne", why.get(), 0)), stop)
    code.end(f"ret {NO}")
    code.begin(stop)
    code.end(f"ret {YES}")


def _tiles(module: Module) -> None:
    code = module.define("tiles", "void", ["ptr", "ptr"], "internal")
    code.attributes += " noinline"
    job, context = code.params
    size, tile, codes = (field(code, job, at).get() for at in (Job.SIZE, Job.TILE, Job.CODES))
    polls = field(code, context, Context.POLLS)
    with code.loop() as finished:
        start = _update(code, job, Job.NEXT, "add", tile)
        code.jump_if(code.test("sge", start, size), finished)
        count = code.call("i64", "llvm.smin.i64", tile, code.op("sub", size, start))
        field(code, context, Context.TILE_START).set(start)
        field(code, context, Context.TILE_SIZE).set(count)
        position, end = code.variable(start), code.op("add", start, count)
        done = code.label()
        code.jump_if(_is_unwanted(code, job, start), done)
        with code.when(code.test("ne", field(code, job, Job.RUN_PACKED).get(), 0)):
            # A scout would call foreign code again.
            alone = code.test("eq", field(code, job, Job.CALLBACK).get(), 0)
            polls.set(code.convert("zext", alone, "i64"))
            code.jump_if(
                code.op("xor", _run(code, job, Job.RUN_PACKED, context, start, count), YES), done
            )
            code.jump_if(_is_unwanted(code, job, start), done)
        polls.set(word(0))
        with code.loop():
            first = position.get()
            code.jump_if(code.test("eq", first, end), done)
            stopped = _run(code, job, Job.RUN_SCALAR, context, first, code.op("sub", end, first))
            why = field(code, context, Context.CODE).get()
            code.jump_if(code.op("or", code.op("xor", stopped, YES), code.test("eq", why, 0)), done)
            member = code.op("add", first, field(code, context, Context.ROW).get())
            with code.when(code.test("eq", codes, 0)):
                _update(
                    code,
                    job,
                    Job.FIRST_FAILURE,
                    "min",
                    code.op("or", code.op("shl", member, CODE_BITS), why),
                )
                code.jump(done)
            place = code.offset(code.convert("inttoptr", codes, "ptr"), "i32", member)
            code.store(code.convert("trunc", why, "i32"), place)
            position.set(code.op("add", member, 1))
        code.jump(done)
        code.begin(done)
        _update(code, job, Job.DONE, "add", count)
    code.end("ret void")


def _work(module: Module) -> None:
    code = module.define("work", "void", ["i64", "ptr", "ptr", "i64"])
    code.attributes += ' noinline "frame-pointer"="all"'
    thread, job, context, size = code.params
    heap, top = code.offset(context, "i8", CONTEXT_BYTES), code.offset(context, "i8", size)
    with code.when(code.test("ne", field(code, job, Job.HEAP_BYTES).get(), 0)):
        code.call("void", "llvm.memset.p0.i64", heap, Reg("i8", "0"), word(HEAP_HEADER_BYTES), NO)
    for at, value in {
        Context.FUEL: word(TICKS_PER_POLL),
        Context.JOB: job,
        Context.THREAD: thread,
        Context.LAST_LOOK: _now(code),
        Context.HEAP: heap,
        Context.STACK_TOP: top,
        Context.STACK_FLOOR: code.offset(
            heap, "i8", code.op("add", field(code, job, Job.HEAP_BYTES).get(), STACK_MARGIN_BYTES)
        ),
        Context.PACKED_FLOOR: code.offset(
            top, "i8", code.op("mul", field(code, job, Job.PACKED_BYTES).get(), -1)
        ),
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


def _lead(module: Module) -> None:
    code = module.define("lead", "i64", ["ptr", "ptr", "i64"])
    job = code.params[0]
    thread = code.call("i64", "PyEval_SaveThread")
    code.call("void", "work", thread, *code.params)
    deadline = code.op("add", _now(code), _WATCH_NANOSECONDS)
    with code.loop() as after:
        done = code.test("eq", _read(code, job, Job.DONE), field(code, job, Job.SIZE).get())
        code.jump_if(code.op("or", done, code.test("sgt", _now(code), deadline)), after)
    code.call("void", "PyEval_RestoreThread", thread)
    code.end(f"ret {code.convert('zext', done, 'i64')}")
