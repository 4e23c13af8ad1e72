"""Integers in 32-bit lanes, and the way back to 64 bits."""

import itertools
import math

import numpy as np
import pytest

import autobatch
from autobatch.engines.native.launching import Launcher
from autobatch.engines.native.target import available_targets
from benchmarks.workloads import assorted, fresh, scalar
from tests.differential.campaign import trying_narrow_lanes
from tests.reference import assert_matches_loop, define, outcomes

pytestmark = pytest.mark.skipif(
    [*available_targets()] == ["portable"], reason="the portable form has one width"
)
EDGES = [0, 1, -1, 2, -3, 7, 31, 32, 33, 64, 46340, 46341, -46341, 2**24 - 1, 2**24 + 1, -(2**24),
         -(2**24) - 1, 2**30, 2**31 - 1, 1 - 2**31, -(2**31), 2**31, -(2**40)]  # fmt: skip
EXPRESSIONS = [
    *(f"a {op} b" for op in "+ - * // % & ^ < == <<".split()),
    *"a>>b -a abs(a) ~a a*3 a<<4 a//7 a%7 a//-1 a%-7 a//2**40 a&2**35 a<2**31".split(),
    *"a**2 min(a,b) a.bit_length() math.gcd(a,b) math.isqrt(a)".split(),
    *"int(a*1.5) round(a/b) int(np.abs(a)) a*b<2**31 a+b>=-(2**31)".split(),
    *"TABLE[a] LARGE[a%2] int(np.int64(a)*b) int(np.uint32(a%9)) sum(range(a,a+3,abs(b)))".split(),
]


@pytest.fixture
def widths(monkeypatch):
    """The bits in a lane, for each run of native code."""
    found, run = [], Launcher.run
    monkeypatch.setattr(
        Launcher, "run", lambda x, *args: found.append(x._forms.target.lane_bits) or run(x, *args)
    )
    return found


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_member_in_narrow_lanes_gets_pythons_answer_or_fails(monkeypatch, expression):
    scope = define(
        "import math, numpy as np\nTABLE, LARGE = np.arange(9), np.array([5, 2**33])\n"
        f"def f(a, b): return {expression}"
    )
    monkeypatch.setattr("autobatch.engines.native.widths._is_doubtful", lambda _: False)
    a, b = np.array([*itertools.product(EDGES, repeat=2)]).T
    if "<<" in expression:
        b = np.minimum(b, 100)
    with trying_narrow_lanes():
        function = autobatch.batch(scope["f"])
        ok = function.options(errors="status")(a, b)[1].ok
        assert ok.any() and function(a[ok], b[ok]).tolist() == outcomes(scope["f"], a[ok], b[ok])
        scalars = function.options(errors="status")(a, b)[0]
    assert scalars[ok].tolist() == outcomes(scope["f"], a[ok], b[ok])


@pytest.mark.parametrize("name", ["queens", "knapsack", "totient", "edit_distance", "count_primes"])
def test_small_integers_stay_narrow(widths, name):
    function, make_args = (scalar.CASES | assorted.CASES | fresh.CASES)[name]
    args = make_args(np.random.default_rng(0), 600)
    found = autobatch.batch(function)(*args)
    assert widths == [32]
    members = zip(*(x.tolist() if x.ndim == 1 else x for x in args), strict=True)
    assert found.tolist() == [function(*member) for member in members]


def factorial(n):
    assert n >= 0
    return 1 if n == 0 else n * factorial(n - 1)


def test_one_large_member_sends_the_function_to_64_bits_for_good(widths):
    function, n = autobatch.batch(factorial), np.arange(5000) % 13
    assert function(n).max() == math.factorial(12)
    n[4321] = 20
    assert function(n)[4321] == math.factorial(20) and function(n % 3).max() == 2
    assert widths == [32, 32, 64, 64]


def test_failures_are_the_loops_own_at_either_width(widths):
    n = np.arange(700) % 14 - 1
    assert_matches_loop(autobatch.batch(factorial), n)
    assert set(widths) == {32}
    n[[600, 650]] = 15, 21
    assert_matches_loop(autobatch.batch(factorial), n)


def test_large_inputs_go_straight_to_64_bits(widths):
    assert set(autobatch.batch(scalar.gcd)(np.arange(1, 999) * 10**12, 10**12)) == {10**12}
    assert widths == [64]


def test_floats_and_library_functions_keep_their_bits_in_narrow_lanes(target):
    function, make_args = scalar.CASES["simpson"]
    args, found = make_args(np.random.default_rng(0), 300), []
    for narrow in (False, True):
        with trying_narrow_lanes(narrow):
            found.append(autobatch.batch(function)(*args).tobytes())
    assert found[0] == found[1]
