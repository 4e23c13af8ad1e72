import itertools

import numpy as np
import pytest

import autobatch
from tests.reference import assert_matches_loop, define

ROW = tuple(range(3, 43))


def doubling_array(n, row=(1.0, 2.0)):
    return row[0] if n == 0 else doubling_array(n - 1, np.concatenate((row, row))) + 1


def doubling_tuple(n):
    pair = n, n
    for _ in range(60):
        pair = pair, pair
    return n if pair else 0


def huge_comprehension(n):
    return [[n + a * b for a in range(2000)] for b in range(2000)][n][n]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (doubling_array, "new structure"),
        (doubling_tuple, "values in all"),
        (huge_comprehension, "unrolled turns"),
    ],
)
def test_a_program_that_would_take_for_ever_to_trace_is_refused(function, reason):
    with pytest.raises(autobatch.UnsupportedError, match=reason):
        autobatch.batch(function)([1, 2])


def test_nested_loops_over_tuples_are_not_unrolled_without_end():
    def total(n):
        found = 0
        for a in ROW[:30]:
            for b in ROW[:30]:
                for c in ROW[:30]:
                    found += (a * n + b) % c
        return found

    function = autobatch.batch(total)
    assert_matches_loop(function, [0, 5])
    assert len(str(function.cache.latest.traced.program).splitlines()) < 5000


def test_the_program_grows_in_proportion_to_the_source():
    def lines_of_ir(count):
        steps = (f"    if n % {at + 2}:\n        n = n // 2 + {at}\n" for at in range(count))
        function = autobatch.batch(define("".join(["def f(n):\n", *steps, "    return n"]))["f"])
        assert_matches_loop(function, [7, 10**9])
        return len(str(function.cache.latest.traced.program).splitlines())

    for fewer, more in itertools.pairwise(map(lines_of_ir, (4, 40, 400))):
        assert more < 11 * fewer
