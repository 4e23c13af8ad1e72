from textwrap import dedent

from autobatch.instructions import INT, format_program, interpret
from autobatch.instructions.traversal import calls
from autobatch.lowering import (
    PACKING_PASSES,
    add_batch_dimension,
    allocate_stacks,
    common_passes,
    run_passes,
)
from autobatch.lowering.predication import predicate
from autobatch.lowering.scheduling import segments, varying_values
from autobatch.tracing import Input, trace
from benchmarks.workloads import scalar
from tests.reference import define


def lowered(function, *more, shared=()):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    program = trace(function, [Input(x, INT, True, x in shared) for x in names], {}).program
    return run_passes(program, [*common_passes(()), *more])


def test_a_tail_call_becomes_a_loop():
    assert format_program(lowered(scalar.gcd)) == dedent("""\
        function main(%a: int64, %b: int64) -> (int64):
            jump block1(%a, %b)
        block1(%a.2: int64, %b.2: int64):
            %4: bool = equal %b.2, 0
            branch %4, block2, block3
        block2:
            return %a.2
        block3:
            %5: int64 = remainder %a.2, %b.2
            jump block1(%b.2, %5)""")


def test_ranges_drop_only_the_checks_that_cannot_fail():
    source = "import numpy\nA = numpy.ones(8)\n"
    source += "def f(n): return A[n % 8], n % 100 * 3, 9 // (n % 4 + 1)"
    assert (
        "fail" not in (text := format_program(lowered(define(source)["f"])))
        and "checked" not in text
    )
    text = format_program(lowered(define(source.replace("% 8", "% 9").replace("+ 1", "- 1"))["f"]))
    assert "fail IndexError" in text and "fail ZeroDivisionError" in text


def test_a_cheap_branch_becomes_a_select_and_its_check_keeps_its_condition():
    source = "def f(n):\n    return n * n if n & 1 else n"
    program = lowered(define(source)["f"])
    assert len(program.main.blocks) == 1 and "select" in format_program(program)
    assert interpret(program, [2**62]) == [2**62]


def test_work_on_shared_values_gets_no_batch_dimension_and_runs_once():
    program = lowered(lambda n, k: n ^ (k | 1), add_batch_dimension, shared="k")
    assert "%1: int64 = bitwise_or $k, 1" in format_program(program)
    assert "%2: int64[batch] = bitwise_xor %n, %1" in format_program(program)
    assert [x.op.name for x in allocate_stacks(program).prologue] == ["bitwise_or"]


def test_only_values_that_outlive_a_recursive_call_get_stacks():
    def pushed(function):
        steps = allocate_stacks(lowered(function, add_batch_dimension)).steps
        return [[x.name for _, x in step.pushes] for step in steps if step.pushes]

    assert pushed(scalar.collatz) == pushed(scalar.gcd) == []
    assert pushed(scalar.fibonacci) == [
        ["n", "fibonacci.return"],
        ["fibonacci.result", "fibonacci.return"],
    ]


def test_independent_calls_share_a_queue_and_dependent_ones_do_not():
    def widths(function):
        kernel = predicate(list(lowered(function, *PACKING_PASSES).functions.values())[-1])
        return [len(segment.sites) for segment in segments(kernel)]

    nested = define("def f(n):\n    return n if n < 2 else f(f(n - 1) - 1) + 1")["f"]
    assert widths(scalar.fibonacci) == [2, 0]
    assert widths(nested) == [1, 1, 0]


def test_a_loop_counter_is_the_same_for_all_rows():
    program = lowered(scalar.collatz, *PACKING_PASSES)
    kernels = {name: predicate(function) for name, function in program.functions.items()}
    (call,) = calls(program.main)
    varying = varying_values(kernels, program.main.params, queued=True)
    assert {x.name: x in varying for x in kernels[call.callee].params} == {
        "n": True,
        "steps": False,
    }


def test_an_outer_counter_stays_the_same_for_all_rows_around_an_uneven_inner_loop():
    def nested(n):
        total = 0
        for i in range(20):
            for j in range(n):
                total ^= i * j
        return total

    program = lowered(nested, *PACKING_PASSES)
    kernels = {name: predicate(function) for name, function in program.functions.items()}
    varying = varying_values(kernels, program.main.params, queued=True)
    counters = [x for kernel in kernels.values() for x in kernel.params if "position" in x.name]
    assert len(counters) > 1 and varying.isdisjoint(counters)
