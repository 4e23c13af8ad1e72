"""Turn a loop that sums the results of recursive calls into two calls that can share a queue.

A search such as `count += search(child)` carries on with the next child only once the last is
done. If nothing but the sum depends on that, then the rest of the loop can start from zero at the
same time, and be added afterwards.
"""

from dataclasses import replace

from autobatch.instructions import (
    FALSE,
    INT,
    TRUE,
    Apply,
    Builder,
    Call,
    Check,
    Const,
    Operand,
    Var,
)
from autobatch.instructions.traversal import reads, writes
from autobatch.lowering.predication import Kernel, Masked
from autobatch.primops import Term, core

# While every partial sum is this small, neither order of adding can overflow.
_SAFE = 2**61


def split_sum(kernel: Kernel) -> Kernel:
    calls = [x for step in kernel.body if isinstance(x := step.instruction, Call)]
    if kernel.again == FALSE or [x.type for x in kernel.results] != [INT]:
        return kernel
    if not any(call.callee == kernel.name for call in calls):
        return kernel
    late = _dependents(kernel, {x for call in calls for x in call.results})
    waiting = [at for at, x in enumerate(kernel.next_args) if x in late]
    if kernel.again in late or len(waiting) != 1 or not _only_added_to(kernel, waiting[0]):
        return kernel
    args = list(kernel.next_args)
    builder = Builder(location=calls[0].location)
    so_far, args[waiting[0]] = Term(builder, args[waiting[0]]), Const.of(0)
    rest = Term(builder, builder.call(kernel.name, args, [INT])[0])
    ((so_far + _SAFE).cast("u8") > 2 * _SAFE).fails(OverflowError, "left to the scalar form", True)
    ((rest + _SAFE).cast("u8") > 2 * _SAFE).fails(OverflowError, "left to the scalar form", True)
    result = Term(builder, kernel.again).select(so_far + rest, Term(builder, kernel.results[0]))
    steps = [
        Masked(x, TRUE if isinstance(x, Apply) else kernel.again) for x in builder.current.body
    ]
    return replace(
        kernel, body=(*kernel.body, *steps), results=(result.operand,), again=FALSE, next_args=()
    )


def _dependents(kernel: Kernel, sources: set[Var]) -> set[Operand]:
    found: set[Operand] = set(sources)
    for step in kernel.body:
        if found.intersection((step.mask, *reads(step.instruction))):
            found.update(writes(step.instruction))
    return found


def _only_added_to(kernel: Kernel, at: int) -> bool:
    """Whether the result is the parameter `at` plus something that does not depend on it."""
    total = kernel.params[at]
    depends, linear = _dependents(kernel, {total}), {total}
    for step in kernel.body:
        x, which = step.instruction, [arg in depends for arg in reads(step.instruction)]
        if isinstance(x, Apply):
            adds = x.op is core.add and sum(which) == 1
            subtracts = x.op is core.subtract and which == [True, False]
            chooses = x.op is core.select and which == [False, True, True]
            if (adds or subtracts or chooses) and depends.intersection(x.args) <= linear:
                linear.add(x.result)
        elif (any(which) or step.mask in depends) and not (
            isinstance(x, Check) and x.failure.limit
        ):
            return False
    others = (kernel.again, *kernel.next_args[:at], *kernel.next_args[at + 1 :])
    return {kernel.results[0], kernel.next_args[at]} <= linear and depends.isdisjoint(others)
