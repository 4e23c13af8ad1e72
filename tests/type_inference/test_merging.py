import numpy as np
import pytest

import autobatch
from autobatch import TensorType, TypeMismatchError
from autobatch.instructions import NOWHERE
from autobatch.type_inference import Conflict, Inferred, NumberType, Static, Structure, merge
from tests.reference import define


def number(dtype, shape=(), python=True):
    return NumberType(TensorType(dtype, shape), python)


def merged(first, second):
    return merge(Inferred(first, NOWHERE), Inferred(second, NOWHERE)).type


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (Static(1), Static(1), Static(1)),
        (Static(1), Static(True), number(np.int64)),
        (Static(0.0), Static(-0.0), number(np.float64)),
        (Static(1), number(np.float64), number(np.float64)),
        (Static(0.5), number(np.float32), number(np.float32)),
        (number(np.int32), number(np.float32), number(np.float64)),
        (Static(0), number(np.int8, python=False), number(np.int8, python=None)),
        (
            number(np.float32, (3,), False),
            number(np.float64, (3,), False),
            number(np.float64, (3,), False),
        ),
        (
            Structure(tuple, (Static(1), Structure(tuple, (Static(None),)))),
            Structure(tuple, (Static(2.0), Structure(tuple, (Static(None),)))),
            Structure(tuple, (number(np.float64), Structure(tuple, (Static(None),)))),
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
