import math
import traceback

import numpy as np
import pytest


class OutOfRange(Exception):
    def __init__(self, value, limit):
        super().__init__(f"{value} is over {limit}")


def limited(x):
    if x > 5:
        raise OutOfRange(x, 5)
    return x


def outer(x, scale):
    return math.sqrt(limited(x) * scale)


def frames(error):
    return [(frame.name, frame.line) for frame in traceback.extract_tb(error.__traceback__)]


def test_the_exception_is_the_first_members_own_with_its_index_and_traceback(batch):
    with pytest.raises(OutOfRange, match="7 is over 5") as caught:
        batch(outer)([1, 7, -1, 9], scale=2)
    assert caught.value.__notes__ == ["raised for member 1 of the batch: outer(7, scale=2)"]
    assert frames(caught.value)[-2:] == [
        ("outer", "return math.sqrt(limited(x) * scale)"),
        ("limited", "raise OutOfRange(x, 5)"),
    ]


def test_one_of_our_limits_points_at_the_users_line_too(batch):
    with pytest.raises(OverflowError, match="int64") as caught:
        batch(outer)([1, 4], 2**62)
    assert frames(caught.value)[-1] == ("outer", "return math.sqrt(limited(x) * scale)")


def test_a_failure_deeper_than_python_goes_keeps_its_class(batch):
    def descend(n):
        return limited(9) if n == 0 else descend(n - 1)

    with pytest.raises(OutOfRange, match="member 0 "):
        batch(descend)([5000])


def test_status_keeps_the_good_results_and_explains_the_others(batch):
    result, status = batch(outer, errors="status", batch_ndim=2)([[4, 7], [-1, 1]], 1)
    np.testing.assert_array_equal(result, [[2.0, np.nan], [np.nan, 1.0]])
    assert status.ok.tolist() == [[True, False], [False, True]]
    assert status.error((0, 0)) is None
    assert isinstance(status.error((0, 1)), OutOfRange)
    assert "member (1, 0)" in status.error((-1, 0)).__notes__[0]
