from collections import namedtuple

import numpy as np
import pytest

from autobatch import NumpyBackend, TypeMismatchError, frontend, instructions

Pair = namedtuple("Pair", "first second")
INT32, INT64 = (instructions.TensorType(x, ()) for x in (np.int32, np.int64))


@pytest.fixture(params=["auto", "masked", "stackless"])
def call(request):
    def run(function, *args, **keywords):
        chosen = function.options(engine="masked") if request.param == "masked" else function
        return chosen(*args, stackless=request.param == "stackless", **keywords)

    return run


def fibonacci_context(add=lambda a, b: a + b):
    context = frontend.Context()

    @context.batch(type_inference=lambda types: INT64)
    def fibonacci(n):
        if frontend.truthy(n <= 1):
            return 1
        return add(fibonacci(n - 2), fibonacci(n - 1))

    return context, fibonacci


def test_members_stay_in_step(call):
    runs = []
    _, fibonacci = fibonacci_context(lambda a, b: runs.append(a.shape) or a + b)
    assert call(fibonacci, np.array([3, 7, 4, 5]), backend=NumpyBackend()).tolist() == [3, 21, 5, 8]
    assert len(runs) <= 22 and {len(shape) for shape in runs} == {1}


def test_max_stack_depth_is_a_call_keyword(call):
    _, fibonacci = fibonacci_context()
    assert call(fibonacci, [7], max_stack_depth=6).tolist() == [21]
    with pytest.raises(RecursionError, match="max_stack_depth"):
        call(fibonacci, [7], max_stack_depth=5)


def test_a_dry_run_is_plain_python_on_a_batch_of_one():
    _, fibonacci = fibonacci_context()
    assert fibonacci(np.array([6]), dry_run=True) == 13
    with pytest.raises(ValueError, match="one member"):
        fibonacci(np.array([6, 7]), dry_run=True)


def test_functions_call_each_other_by_name_in_any_order(call):
    context = frontend.Context()

    def even(n):
        return True if n == 0 else odd(n - 1)  # noqa: F821

    def define_odd():
        def odd(n):
            return False if n == 0 else even(n - 1)

        context.batch_uncurried(odd)

    batched = context.batch_uncurried(even)
    define_odd()
    assert context.function_names() == ["even", "odd"]
    assert call(batched, [5, 10, 0]).tolist() == [False, True, True]


def test_any_other_function_is_a_primitive_with_nested_results(call):
    context, text = frontend.Context(), "four"

    def describe(x, word):
        return Pair(np.sum(x, axis=tuple(range(1, x.ndim))), [len(word), (x[:, 0], 0.5)])

    @context.batch()
    def summary(x):
        total, [size, (first, half)] = describe(x, text)
        return total + size, first * half if total > 3 else first

    total, first = call(summary, np.arange(6.0).reshape(2, 3))
    assert total.tolist() == [7, 16] and first.tolist() == [0, 1.5]


def test_type_inference_gets_the_argument_types_and_is_merged(call):
    context, seen = frontend.Context(), []

    @context.batch(
        lambda types: seen.append(types) or [instructions.TensorType(np.float32), types[0]]
    )
    def constants(n, pair):
        return 1, 2

    first, second = call(constants, np.zeros(2, np.int32), (np.zeros((2, 3)), 1))
    assert seen[0] == [INT32, (instructions.TensorType(np.float64, (3,)), INT64)]
    assert (first.dtype, second.dtype) == (np.float32, np.int32)
    with pytest.raises(TypeMismatchError, match="declared"):
        context.batch_uncurried(lambda n: (n, n), lambda types: INT64)([1])


def test_equal_signatures_give_the_same_program():
    context, _ = fibonacci_context()
    assert "function fibonacci" in str(context.program("fibonacci"))
    for stage in (context.program_compiled, context.program_lowered):
        first = stage("fibonacci", [INT64], NumpyBackend())
        assert stage("fibonacci", [instructions.TensorType("int64", [])], NumpyBackend()) is first
        assert stage("fibonacci", [INT32], NumpyBackend()) is not first
    assert context.lowered_for_args("fibonacci", [np.array([1, 2])], NumpyBackend()) is first
    with pytest.raises(ValueError, match="no function 'other'"):
        context.program("other")
