import math

import numpy as np
import pytest

import autobatch
from autobatch import TensorType, UnsupportedError, per_example, primitive
from tests.reference import assert_matches_loop

WEIGHTS = np.arange(6.0).reshape(3, 2)


def test_a_primitive_is_called_once_for_all_who_wait_and_sees_no_one_else(batch):
    seen = []

    @primitive(returns=TensorType(np.float64))
    def root(x):
        seen.append(x.tolist())
        return np.sqrt(x)

    result = batch(lambda x: root(x) if x > 0 else -1.0)([4.0, -1.0, 9.0, 0.0, 16.0])
    assert result.tolist() == [2, -1, 3, -1, 4] and seen == [[4, 9, 16]]


def test_a_primitive_sees_no_member_that_has_failed(batch):
    seen = []
    note = primitive(lambda n: seen.extend(n.tolist()) or n, returns=lambda types: types[0])

    def chain(n):
        if n <= 0:
            return n
        assert chain(n - 2) == 0 or n > 2
        return note(n)

    result, status = batch(chain, errors="status")([1, 2])
    assert status.ok.tolist() == [False, True] and result[1] == 2 and set(seen) == {2}


def test_a_primitive_takes_and_returns_structures_of_arrays(batch):
    @primitive
    def layer(pair, weights, scale=1):
        assert weights.shape == (3, 2) and pair[1].ndim == 1 and type(scale) is int
        return {"out": pair[0] @ weights * scale + pair[1][:, None], "fixed": [np.ones(2), 7]}

    def network(x):
        bias = 0.5
        result = layer((x, bias), WEIGHTS, scale=2)
        return result["out"] + result["fixed"][0], result["fixed"][1]

    x = np.arange(6.0).reshape(2, 3)
    out, constant = batch(network)(x)
    assert out.tolist() == (x @ WEIGHTS * 2 + 1.5).tolist() and constant.tolist() == [7, 7]


def test_a_primitive_gets_a_batch_of_one_in_plain_python():
    total = primitive(lambda x, table: x + table.sum(axis=0)[1] * np.ones(len(x)))
    assert autobatch.batch(lambda x: total(x, WEIGHTS))(1.0) == 10.0


@pytest.mark.parametrize("mark", [primitive, per_example])
def test_an_exception_in_foreign_code_belongs_to_the_first_member_that_causes_it(batch, mark):
    @mark
    def picky(n):
        if np.any(n % 10 == 7):
            raise KeyError(f"not {np.max(n)}")
        return n * 2

    function = batch(lambda n: picky(n) + 1)
    with pytest.raises(KeyError, match=r"(?s)not 17.*member 7 "):
        function(range(10, 40))
    result, status = function.options(errors="status")(range(10, 40))
    assert np.flatnonzero(~status.ok).tolist() == [7, 17, 27] and result[8] == 37
    assert "not 37" in str(status.error(27))


def test_an_interrupt_in_a_primitive_stops_the_call(batch):
    @primitive(returns=TensorType(int))
    def interrupted(n):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        batch(lambda n: interrupted(n))([1, 2])


def test_a_primitive_may_call_a_batched_function_and_change_its_arguments(batch):
    inner = batch(lambda n: n + 1)

    @primitive
    def outer(n):
        n *= 2
        return inner(n)

    n = np.arange(3)
    assert batch(lambda n: outer(n) + n)(n).tolist() == [1, 4, 7] and n.tolist() == [0, 1, 2]


def test_a_result_of_another_type_is_a_clear_error(batch):
    shifting = per_example(lambda n: n if n < 2 else n / 2)
    with pytest.raises(TypeError, match="returns="):
        batch(lambda n: shifting(n))([1, 3])
    wide = primitive(lambda n: np.ones((len(n), 3)), returns=TensorType(float, (2,)))
    with pytest.raises(TypeError, match="returns="):
        batch(lambda n: wide(n))([1, 3])


def test_a_function_that_rejects_every_sample_must_be_declared():
    fussy = per_example(lambda n: {5: 1.0}[n])
    with pytest.raises(UnsupportedError, match="returns="):
        autobatch.batch(lambda n: fussy(n))([5])


def test_per_example_runs_once_for_each_member_that_reaches_it(batch):
    seen = []

    @per_example(returns=(TensorType(int), TensorType(float)))
    def digits(n, base):
        seen.append(n)
        return len(np.base_repr(n, base)), math.log(n, base)

    function = batch(lambda n: digits(n, 2) if n > 0 else (0, 0.0))
    assert function([5, 0, 8])[0].tolist() == [3, 0, 4]
    assert seen == [5, 8] and type(seen[0]) is int
    assert_matches_loop(function, range(9))


def test_a_primitive_that_pools_the_members_is_refused():
    pooled = primitive(lambda x: np.linalg.norm(x))
    with pytest.raises(UnsupportedError, match="its own row"):
        autobatch.batch(lambda x: pooled(x))(np.ones((2, 2)))


def test_per_example_gets_pythons_numbers_as_they_are(batch):
    second = per_example(lambda row, x: x)
    assert batch(lambda row, x: second(row, x))(np.ones((1, 2), np.float32), [1e300]) == 1e300


def test_print_runs_for_the_members_that_reach_it(batch, capsys):
    def report(x):
        if x > 1:
            print(f"{x:.1f} is over {1!r}", x * 2, sep="|")
        return x

    batch(report)([0.5, 1.25, 3.0])
    assert capsys.readouterr().out == "1.2 is over 1|2.5\n3.0 is over 1|6.0\n"
