"""Hand a job to helper threads, which wait for one in native code and never need the GIL.

The caller does not return while a helper holds its job, so a job needs no other owner.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from autobatch.engines.native.assembly import Code, Module, Reg, word
from autobatch.engines.native.layout import (
    CONTEXT_BYTES,
    MAILBOX_WORDS,
    Job,
    Mailbox,
    field,
    now,
    read,
    since,
    swap,
    update,
)
from autobatch.engines.native.tiles import PIECE_TABLE_WORDS

# A helper watches this long for the next job before it sleeps, since waking takes about as long.
_WATCH_NANOSECONDS = 1 << 18


def define(module: Module) -> None:
    for part in (_invite, _lead, _serve):
        part(module)


@contextmanager
def _mailboxes(code: Code, job: Reg) -> Iterator[Reg]:
    helpers = field(code, job, Job.HELPERS).get()
    with code.when(code.test("ne", helpers, 0)), code.count(helpers) as at:
        first = field(code, job, Job.MAILBOXES, "ptr").get()
        yield code.offset(first, f"[{MAILBOX_WORDS} x i64]", at)


def _invite(module: Module) -> None:
    """A helper that is busy, perhaps with another caller's job, is passed over."""
    code = module.define("invite", "void", ["ptr"], "internal")
    (job,) = code.params
    with _mailboxes(code, job) as box:
        offer = code.convert("ptrtoint", job, "i64")
        with code.when(swap(code, box, Mailbox.JOB, word(0), offer)):
            with code.when(code.test("ne", update(code, box, Mailbox.ASLEEP, "xchg", 0), 0)):
                code.call("void", "PyThread_release_lock", field(code, box, Mailbox.LOCK).get())
    code.end("ret void")


def _lead(module: Module) -> None:
    code = module.define("lead", "void", ["ptr", "ptr", "i64"])
    job, memory, _ = code.params
    table = code.offset(memory, "i8", CONTEXT_BYTES - 8 * PIECE_TABLE_WORDS)
    field(code, job, Job.PIECE_TABLE).set(table)
    field(code, job, Job.FLOAT_SETTINGS).set(settings := code.slot("[16 x i64]").address)
    code.call("i32", "fegetenv", settings)
    thread = code.call("i64", "PyEval_SaveThread")
    code.call("void", "invite", job)
    code.call("void", "work", thread, *code.params)
    offer = code.convert("ptrtoint", job, "i64")
    with _mailboxes(code, job) as box:
        swap(code, box, Mailbox.JOB, offer, word(0))
        with code.loop() as free:
            taken = code.op("or", offer, 1)
            code.jump_if(code.test("ne", read(code, box, Mailbox.JOB), taken), free)
            code.call("i32", "sched_yield")
    code.call("void", "PyEval_RestoreThread", thread)
    code.end("ret void")


def _serve(module: Module) -> None:
    """Returns only to ask for more memory. It keeps the job meanwhile."""
    code = module.define("serve", "i64", ["ptr", "ptr", "i64"])
    box, memory, size = code.params
    with code.loop():
        began = code.variable(now(code))
        with code.loop() as offered:
            code.jump_if(code.test("ne", offer := read(code, box, Mailbox.JOB), 0), offered)
            with code.when(code.test("sgt", since(code, began.get()), _WATCH_NANOSECONDS)):
                update(code, box, Mailbox.ASLEEP, "xchg", 1)
                awake = code.label()
                with code.when(code.test("ne", read(code, box, Mailbox.JOB), 0)):
                    # Whoever clears the flag first decides whether the lock is released.
                    cleared = update(code, box, Mailbox.ASLEEP, "xchg", 0)
                    code.jump_if(code.test("ne", cleared, 0), awake)
                lock = field(code, box, Mailbox.LOCK).get()
                code.call("i32", "PyThread_acquire_lock", lock, Reg("i32", "1"))
                code.begin(awake)
                began.set(now(code))
        with code.when(swap(code, box, Mailbox.JOB, offer, code.op("or", offer, 1))):
            job = code.convert("inttoptr", code.op("and", offer, -2), "ptr")
            with code.when(
                code.test("sgt", needed := field(code, job, Job.MEMORY_BYTES).get(), size)
            ):
                code.end(f"ret {needed}")
            code.call("i32", "fesetenv", field(code, job, Job.FLOAT_SETTINGS, "ptr").get())
            code.call("void", "work", word(0), job, memory, size)
            update(code, box, Mailbox.JOB, "xchg", 0)
    code.end("unreachable")
