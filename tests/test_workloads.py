import numpy as np
import pytest

import autobatch
from benchmarks.workloads import assorted, awkward, everyday, fresh, scalar, tensor
from tests.reference import assert_close_to_loop, assert_matches_loop, outcomes

PROGRAMS = scalar.CASES | assorted.CASES
# These use library functions, which may differ from `math` in the last places.
INEXACT = {"kepler", "simpson", "lyapunov", "volatility", "regimes"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_benchmark_program_matches_the_loop(batch_everywhere, name):
    function, make_args = PROGRAMS[name]
    args = make_args(np.random.default_rng(3), 37)
    assert_matches_loop(batch_everywhere(function), *args, ulps=200 if name in INEXACT else 0)


@pytest.mark.parametrize("name", sorted(awkward.CASES.keys() - {"alias", "runaway"}))
def test_an_awkward_program_has_the_outcome_of_the_loop(batch, name):
    function, *columns = awkward.CASES[name]
    assert_matches_loop(batch(function), *columns)


@pytest.mark.parametrize("name", awkward.OVERFLOWS)
def test_an_answer_past_int64_is_an_overflow_error(batch, name):
    function, column = awkward.OVERFLOWS[name]
    assert outcomes(function, column)[1] >= 2**63
    with pytest.raises(OverflowError, match="member 1 "):
        batch(function)(column)


@pytest.mark.parametrize("name", everyday.CASES | fresh.CASES)
def test_an_everyday_program_matches_the_loop(batch_arrays, name):
    function, make_args = (everyday.CASES | fresh.CASES)[name]
    assert_close_to_loop(
        batch_arrays(function), *make_args(np.random.default_rng(1), 21), rtol=1e-7
    )


@pytest.mark.parametrize("name", tensor.CASES)
def test_a_program_on_large_arrays_matches_the_loop(batch, name):
    function, make_args = tensor.CASES[name]
    args = [
        x[:, :2] if x.shape[1:] == (10, 100) else x for x in make_args(np.random.default_rng(1), 9)
    ]
    assert_close_to_loop(batch(function), *args, rtol=1e-7)


def test_a_size_that_depends_on_the_data_is_refused_at_its_line():
    function, make_args = everyday.RAGGED["edit_distance"]
    with pytest.raises(autobatch.UnsupportedError, match=r"(?s)a\[:len_a\].*per_example"):
        autobatch.batch(function)(*make_args(np.random.default_rng(1), 3))
