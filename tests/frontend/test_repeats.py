"""A call that follows one on plain arrays takes a short cut, which must change nothing."""

import numpy as np
import pytest

import autobatch
from tests.reference import define

SOURCE = """
import numpy as np
SHIFT, TABLE = 1, np.arange(3.0)
def f(x, row, k):
    return x // k + row[1] + SHIFT + TABLE[2]
"""
X, ROWS = np.arange(1, 5), np.arange(8.0).reshape(4, 2)


def outcome(function, args):
    try:
        result = np.asarray(function(*args))
    except Exception as error:
        return type(error), str(error), getattr(error, "__notes__", None)
    return result.dtype, result.shape, result.tolist()


@pytest.mark.parametrize(
    "args",
    [
        (X[:2], ROWS[:2], 3),
        (X[::-1], np.asfortranarray(ROWS), -2),
        (X[:1], ROWS, 2),
        (X, ROWS[:1], 2),
        (X, ROWS[:3], 2),
        (X[:0], ROWS[:0], 2),
        (X.astype(">i8"), ROWS.astype("f4"), 2),
        (np.array(3), ROWS, 2),
        (X, ROWS[:, :1], 2),
        (X, ROWS, 0),
        (X, ROWS, 2.5),
        (X, ROWS, 2**70),
        (X, ROWS, X),
        (np.ma.array(X), ROWS, 2),
        (3, ROWS[0, 0], 2),
        (X, ROWS),
    ],
)
def test_the_next_call_is_as_if_it_were_the_first(args):
    function = define(SOURCE)["f"]
    (warm := autobatch.batch(function))(X, ROWS, 2)
    assert outcome(warm, args) == outcome(autobatch.batch(function), args)


@pytest.mark.parametrize("change", ["SHIFT = 5", "TABLE[2] = 6", "TABLE = np.full(4, 6)"])
def test_a_change_outside_takes_effect(change):
    function = autobatch.batch((scope := define(SOURCE))["f"])
    before = function(X, ROWS, 2)
    exec(change, scope)
    assert (function(X, ROWS, 2) == before + 4).all()
