import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import autobatch
from autobatch import DifferenceError, check
from benchmarks.workloads import everyday, scalar

CASES = scalar.CASES | everyday.CASES


class Box:
    def __init__(self, content):
        self.content = content


@dataclass
class Point:
    x: object
    y: object


def skewed(change):
    """A primitive that applies `change` in a batch, and not to a batch of one."""
    return autobatch.primitive(lambda rows: rows if len(rows) == 1 else change(rows))


def caught(*args, checker=check, **kwargs):
    with pytest.raises(DifferenceError) as error:
        checker(*args, **kwargs)
    return error.value


@pytest.mark.parametrize("name", ["fibonacci", "kepler", "simpson", "gauss_solve", "drop_ball"])
def test_a_sound_program_agrees(name):
    function, make_args = CASES[name]
    report = check(function, *make_args(np.random.default_rng(0), 12))
    assert report and report.compared == tuple(range(12))
    assert repr(report) == f"{function.__name__} agrees with plain Python on 12 of 12 members"


def test_the_first_difference_shows_the_member_its_arguments_and_both_outcomes(batch):
    off = skewed(lambda rows: rows + (rows > 6))

    def scaled(n, *, by):
        return {"value": (n, int(off(n)) * by)}

    error = caught(batch(scaled), [5, 6, 7, 8], by=10)
    assert isinstance(error, AssertionError)
    assert (error.member, error.arguments, error.keywords) == (2, (7,), {"by": 10})
    assert str(pickle.loads(pickle.dumps(error))).splitlines() == [
        "member 2 differs: result['value'][1] is 80, and 70 in plain Python",
        "  call:         scaled(7, by=10)",
        "  batched:      returns {'value': (7, 80)}",
        "  plain Python: returns {'value': (7, 70)}",
    ]


def test_structures_axes_and_grids():
    off = skewed(lambda rows: np.where(rows == 11, 0, rows))

    @autobatch.batch(in_axes=(0, None), batch_ndim=2)
    def placed(point, table):
        return Box(Point([off(table * point.x + point.y)], 1j * point.x)), None, "label"

    table = np.array([0.0, 4.0])
    assert len(check(placed, Point([[1], [5]], [1, 2, 3]), table).compared) == 6
    error = caught(placed, Point([[1], [2]], [1, 2, 3]), table)
    assert error.member == (1, 2)
    assert error.reason.startswith("result[0].content.x[0][1] is 0.0, and 11.0")
    assert check(autobatch.batch(lambda row: row.sum(), in_axes=1), np.ones((2, 5))).size == 5


def test_the_same_exception_both_ways_is_agreement():
    report = check(lambda x: math.sqrt(x) / x, [4.0, -1.0, 0.0])
    assert report.raised == (1, 2) and "2 of them raised" in repr(report)


def test_an_exception_on_one_side_is_a_difference():
    error = caught(lambda n: n * n, [3, 2**40])
    assert isinstance(error.batched, OverflowError) and error.plain == 2**80
    off = skewed(lambda rows: rows + 1)
    error = caught(lambda n: 0 // int(off(n)), [1, 0])
    assert error.member == 1 and error.__cause__ is error.plain
    assert "raises ZeroDivisionError" in str(error)


def test_exceptions_of_two_classes_are_a_difference():
    error = caught(lambda n: n * n // (n - n), [2**40])
    assert (type(error.batched), type(error.plain)) == (OverflowError, ZeroDivisionError)


def test_a_result_of_another_structure_or_shape_is_a_difference():
    pair = autobatch.primitive(lambda rows: (rows, rows) if len(rows) > 1 else (rows,))
    assert "another structure" in caught(lambda x: pair(x), [1, 2]).reason
    wide = autobatch.primitive(lambda rows: np.zeros((len(rows), 2 if len(rows) > 1 else 3)))
    assert "shape (2,), and (3,)" in caught(lambda x: wide(x), [1, 2]).reason


def test_floats_have_a_tolerance_that_suits_their_dtype():
    off, x = skewed(lambda rows: rows * (1 + 1e-6)), np.array([1, np.nan, np.inf, 0])
    assert caught(lambda x: off(x), x).member == 0
    assert check.options(rtol=1e-5)(lambda x: off(x), x)
    assert check(lambda x: off(x) / 3, x.astype(np.float32))
    assert caught(lambda x: x / 3, x.astype(np.float32), checker=check.options(rtol=0, atol=0))


def test_integers_have_none():
    off = skewed(lambda rows: rows + 1)
    assert caught(lambda n: off(n), [2**62, 1]).member == 0


def test_the_sample_has_the_ends_the_extremes_and_the_failures():
    x = np.random.default_rng(0).uniform(1, 2, 10_000)
    x[[1234, 5678, 4321]] = 9, 0.5, 1.5
    report = check.options(members=20)(lambda x: 1 / (x - 1.5), x)
    assert len(report.compared) == 20 and {0, 1234, 4321, 5678, 9999} < set(report.compared)


def test_a_member_writes_to_its_own_copy():
    def bump(row):
        row[0] += 1
        return row

    rows = np.zeros((3, 2))
    assert check(bump, rows) and not rows.any()


def test_members_too_deep_for_python_are_named_and_left_out():
    def count(n):
        return n if n == 0 else count(n - 1)

    report = check(count, [3, 10**6])
    assert (report.compared, report.too_deep) == ((0,), (1,)) and "too deep" in repr(report)


def test_nothing_to_compare():
    assert check(lambda x: x, np.zeros(0)).compared == ()
    with pytest.raises(ValueError, match="batch axis"):
        check(lambda x: x, 3)
    with pytest.raises(ValueError, match="members"):
        check.options(members=0)


def test_tensors():
    tf = pytest.importorskip("tensorflow")
    weights = tf.Variable([[0.5, -1.0], [2.0, 0.25]])

    def settle(v, n):
        return v if n == 0 else settle(tf.tanh(tf.linalg.matvec(weights, v)), n - 1)

    assert len(check(settle, tf.ones((3, 2)), tf.constant([0, 2, 5])).compared) == 3
