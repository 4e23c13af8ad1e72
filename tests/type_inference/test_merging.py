import math

import numpy as np
import pytest

import autobatch
from autobatch import TensorType, TypeMismatchError
from autobatch.instructions import NOWHERE
from autobatch.type_inference import Conflict, Inferred, NumberType, Static, Structure, merge
from tests.reference import assert_matches_loop, define


def number(dtype, shape=(), python=True, narrow=None):
    return NumberType(TensorType(dtype, shape), python, narrow and np.dtype(narrow))


def merged(first, second):
    return merge(Inferred(first, NOWHERE), Inferred(second, NOWHERE)).type


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (Static(1), Static(1), Static(1)),
        (Static(1), Static(True), number(np.int64)),
        (Static(0.0), Static(-0.0), number(np.float64)),
        (Static(1), number(np.float64), number(np.float64, narrow=np.int64)),
        (number(np.float64), number(np.float32), number(np.float64)),
        (
            Static(-1),
            number(np.uint8, python=False),
            number(np.int64, python=None, narrow=np.uint8),
        ),
        (Static(0.5), number(np.float32), number(np.float32)),
        (number(np.int32), number(np.float32), number(np.float64, narrow=np.int64)),
        (Static(0), number(np.int8, python=False), number(np.int8, python=None)),
        (
            number(np.float32, (3,), False),
            number(np.float64, (3,), False),
            number(np.float64, (3,), False),
        ),
        (
            Structure(tuple, (Static(1), Structure(tuple, (Static(None),)))),
            Structure(tuple, (Static(2.0), Structure(tuple, (Static(None),)))),
            Structure(
                tuple, (number(np.float64, narrow=np.int64), Structure(tuple, (Static(None),)))
            ),
        ),
    ],
)
def test_types_merge_the_same_in_either_order(first, second, expected):
    assert merged(first, second) == merged(second, first) == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (number(np.float64, (3,)), number(np.float64, (4,))),
        (Static(None), Static(1)),
        (Structure(tuple, (Static(1),)), Structure(list, (Static(1),))),
        (Structure(tuple, (Static(1),)), Structure(tuple, (Static(1), Static(2)))),
    ],
)
def test_other_shapes_and_structures_conflict(first, second):
    assert isinstance(merged(first, second), Conflict)


@pytest.mark.parametrize(
    "body",
    [
        "if n > 0:\n        return n\n    else:\n        return n, 0.5",
        "if n > 0:\n        y = n\n    else:\n        y = n, 0.5\n    return y",
        "pass\n    y = n\n    for _ in range(n):\n        y = n, 0.5\n    return y",
        "pass\n    return (n\n        if n > 0 else\n        (n, 0.5))",
    ],
)
def test_a_mismatch_names_both_types_and_both_lines(body):
    with pytest.raises(TypeMismatchError) as caught:
        autobatch.batch(define(f"def f(n):\n    {body}")["f"])([1, 2])
    assert "int64 from line 3 but tuple(int64, float64) from line 5" in str(caught.value)


def test_a_mismatch_that_is_never_read_is_harmless():
    def scratch(n):
        temporary = (n, n) if False else n
        if n > 1:
            temporary = n, n
            n = temporary[0] * 2
        return n

    assert autobatch.batch(scratch)([1, 2]).tolist() == [1, 4]


def test_a_missing_return_fails_only_the_members_that_reach_it(batch):
    function = batch(define("def f(n):\n    if n > 0:\n        return n")["f"])
    assert function([1, 2]).tolist() == [1, 2]
    with pytest.raises(TypeMismatchError, match="int64 from line 3 but None from line 2"):
        function([1, 0])


def test_an_int_that_merges_with_a_float_is_never_rounded(batch):
    function = batch(lambda n: (n if n > 0 else 0.5) % 2)
    assert function([2**53 - 1, 0]).tolist() == [1.0, 0.5]
    with pytest.raises(OverflowError, match="exactly"):
        function([2**53 + 1])


SINGLES, BYTES = np.array([0.5, 1.5], np.float32), np.array([200, 100], np.uint8)


def test_a_value_is_never_narrowed_by_what_it_shares_a_variable_with(batch):
    def pick(x, i):
        return (
            SINGLES[0] if x < 0 else x,
            SINGLES[i] if i < 2 else 16777217,
            BYTES[i] if i < 2 else -1,
        )

    assert_matches_loop(batch(pick), [0.1, 1e300, -1.0], [0, 2, 1])


def test_a_constant_gives_way_to_float32(batch):
    def total(n):
        result = 0.0
        for i in range(n):
            result += SINGLES[i % 2] / 3
        return result

    assert batch(total)([5]).dtype == np.float32
    assert_matches_loop(batch(total), [0, 5])


def test_an_int_that_merges_with_a_float_is_still_an_int(batch):
    def use(n):
        k = n if n < 3 else n / 2
        return math.atan2(-k, -1.0), k * k % 5, k & 1, len(range(k)), SINGLES[k - 1]

    assert_matches_loop(batch(use), [0, 1, 2, 3, 4])


def test_arithmetic_that_the_wider_type_would_get_wrong_is_an_error(batch):
    def power(a):
        result = 1 if a > 0 else math.nan
        for _ in range(5):
            result = result * a % (10**9 + 7)
        return result

    def doubled(i):
        x = BYTES[i] if i < 2 else -1
        return x + x

    assert batch(power)([7]).tolist() == [7**5] and batch(doubled)([1, 2]).tolist() == [200, -2]
    for function, member in ((power, 10**9 + 6), (doubled, 0)):
        with pytest.raises(OverflowError, match="one type on every path"):
            batch(function)([member])
