"""Habits of everyday code: None as a first value, the standard library, and NaN in containers."""

import bisect
import itertools
import math

import numpy as np
import pytest

import autobatch
from tests.reference import assert_close_to_loop, assert_matches_loop

EDGES = [0.5, 1.0, 1.0, 2.5, 4.0, 9.0]
NAN = np.array([math.nan, math.nan, 1.0, 1.0]), np.array([math.nan, 1.0, math.nan, 1.0])


def test_a_variable_may_be_none_until_a_loop_sets_it(batch):
    def best_of(n):
        best = None
        for k in range(n):
            if best is None or (k * k % 7, k) > best:
                best = k * k % 7, k
        return best if best is not None else (-1, -1)

    assert_matches_loop(batch(best_of), range(9))


def test_using_a_variable_that_is_still_none_is_an_error_for_that_member(batch):
    def last(n):
        found = None
        for k in range(n):
            found = k if found is None else found + k
        return found

    result, status = batch(last, errors="status")([3, 0])
    assert result[0] == 3 and "found is None here" in str(status.error(1))


def test_bisect_searches_as_python_does(batch):
    def places(x):
        return bisect.bisect_left(EDGES, x), bisect.bisect(EDGES, x, 1, 5), bisect.bisect(EDGES, x)

    assert_matches_loop(batch(places), [-1.0, 0.5, 1.0, 3.0, 9.0, 10.0, math.nan])


def test_itertools_and_map_give_their_items(batch):
    def mixed(a, b):
        doubled = map(abs, (a, b, -3))
        total = sum(x * y for x, y in itertools.product(doubled, range(3)))
        for x, y in itertools.chain(
            itertools.pairwise((a, b, 1)), itertools.combinations((b, 2, a), 2)
        ):
            total = total * 3 + x - y
        return total, list(itertools.accumulate((a, b, 4), max)), max((), default=a)

    assert_matches_loop(batch(mixed), [1, -7, 9], [5, 2, -4])


def test_errstate_may_quieten_warnings(batch):
    def ratio(v):
        with np.errstate(divide="ignore", invalid="ignore"):
            return v / v[0]

    assert_close_to_loop(batch(ratio), np.array([[0.0, 1.0], [2.0, 1.0]]))


def test_a_window_is_a_view_and_must_lie_inside_its_array(batch_arrays):
    def smooth(v, at):
        window = v[at - 1 : at + 2]
        window *= 2
        v[at : at + 2] = v[at - 1 : at + 1]
        return v

    rows = np.arange(18.0).reshape(3, 6)
    assert_close_to_loop(batch_arrays(smooth), rows, np.array([1, 4, -3]))
    _, status = batch_arrays(smooth, errors="status")(rows, [0, 5, -2])
    assert not status.ok.any() and "past an end" in str(status.error(1))


def test_sum_rounds_as_this_python_does(batch):
    def totals(x, n):
        return sum([1e100, x, -1e100]), sum(x / 10 for _ in range(n)), sum((n, x, 0.1, n), 0.2)

    assert_matches_loop(batch(totals), [1.0, 0.3, math.inf], [10, 7, 3])


def test_nan_in_a_container_matches_only_the_same_object(batch):
    def matches(a, b):
        known = math.nan in (math.nan,), a in (1.0, a), (a, b) == (a, b), [a, 1] < [a, 2]
        return *known, a in (b,), (a, b) == (b, a), (a + 0,) == (a,)

    assert_matches_loop(batch(matches), *NAN)


def test_two_nans_of_unknown_identity_are_an_error():
    def matches(a, b):
        return (a if b > 0 else b) in (a,)

    with pytest.raises(ValueError, match=r"(?s)one object.*member 0 "):
        autobatch.batch(matches)(*NAN)


def test_the_last_window_of_a_known_loop_may_be_short(batch):
    def peaks(v):
        total = 0.0
        for at in range(0, len(v), 3):
            total += v[at : at + 3].max()
        return total

    assert_close_to_loop(batch(peaks), np.random.default_rng(0).normal(size=(2, 40)))
