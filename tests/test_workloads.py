import numpy as np
import pytest

from benchmarks.workloads import assorted, awkward, scalar
from tests.reference import assert_matches_loop, outcomes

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
