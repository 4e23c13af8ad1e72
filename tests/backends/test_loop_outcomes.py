"""The differential and awkward-case tests, on JAX and on PyTorch."""

import functools
import random

import numpy as np
import pytest

import autobatch
from benchmarks.workloads import awkward, everyday, tensor
from tests.backends.agreement import (
    EVERY_DTYPE,
    assert_division_is_exact,
    assert_primops_agree,
    members,
    normal,
)
from tests.programs import random_program
from tests.reference import assert_close_to_loop, assert_matches_loop, define
from tests.tracing import test_numpy
from tests.tracing.test_operators import CLOSE, EXACT, case

ALL = ["jax masked", "jax stackless", "torch masked", "torch stackless"]
# The engine that "auto" picks on each, when it cannot pick the native one.
USUAL = ["jax masked", "torch stackless"]


@pytest.fixture
def on(request):
    """The decorator, for a framework and an engine."""
    package, engine = request.param.split()
    library = pytest.importorskip(package)
    batch = functools.partial(
        autobatch.batch, engine=engine, backend=autobatch.backends.adapter(package)()
    )
    if package == "jax":
        with library.enable_x64(True):
            yield batch
    else:
        yield batch


def engines(names):
    return pytest.mark.parametrize("on", names, indirect=True)


@engines(USUAL)
@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_a_framework_agrees_with_numpy_on_every_primop(on, dtype):
    assert_primops_agree(on.keywords["backend"], dtype)


@engines(["jax masked", "torch masked", "torch stackless"])
@pytest.mark.parametrize("seed", range(3))
def test_a_random_program_has_the_outcome_of_the_loop(on, seed):
    function = define(random_program(random.Random(seed)))["f0"]
    assert_matches_loop(on(function), *members(20))


@engines(ALL)
@pytest.mark.parametrize("name", sorted(awkward.CASES.keys() - {"alias", "runaway"}))
def test_an_awkward_program_has_the_outcome_of_the_loop(on, name):
    function, *columns = awkward.CASES[name]
    assert_matches_loop(on(function), *columns)


@engines(ALL)
def test_an_alias_an_overflow_and_runaway_recursion_have_the_outcome_of_the_loop(on):
    assert_close_to_loop(on(awkward.alias), np.array([2.0, 3.0]))
    for function, column in awkward.OVERFLOWS.values():
        with pytest.raises(OverflowError, match="member 1 "):
            on(function)(column)
    with pytest.raises(RecursionError, match="member 1 "):
        on(awkward.runaway, max_stack_depth=4)([0, -1])


@engines(USUAL)
@pytest.mark.parametrize("name", EXACT)
def test_an_operator_is_an_exact_copy_of_pythons(on, name):
    texts = [x for x in EXACT[name] if not any(word in x for word in ("-1060", "ulp", "nextafter"))]
    function, *columns = case(name.split()[0], *texts)
    assert_matches_loop(on(function), *normal(*columns))


@engines(USUAL)
@pytest.mark.parametrize("name", CLOSE)
def test_a_library_function_is_close_and_has_pythons_errors(on, name):
    function, *columns = case(name.split()[0], *CLOSE[name])
    is_rough = "gamma" in name or on.keywords["backend"].name == "JAX"
    assert_matches_loop(on(function), *normal(*columns), ulps=2000 if is_rough else 8)


@engines(USUAL)
@pytest.mark.parametrize("name", test_numpy.EXPRESSIONS)
def test_numpys_functions_run_on_a_framework(on, name):
    function, *columns = test_numpy.case(test_numpy.EXPRESSIONS[name])
    assert_close_to_loop(on(function), *columns, same_dtypes=True)


@engines(USUAL)
@pytest.mark.parametrize("name", everyday.CASES | tensor.CASES)
def test_a_program_on_arrays_and_objects_matches_the_loop(on, name):
    function, make_args = (everyday.CASES | tensor.CASES)[name]
    args = [
        x[:, :1] if x.shape[1:] == (10, 100) else x for x in make_args(np.random.default_rng(1), 3)
    ]
    assert_close_to_loop(on(function), *args, rtol=1e-6)


@engines(ALL)
def test_a_division_is_not_regrouped(on):
    assert_division_is_exact(on)
