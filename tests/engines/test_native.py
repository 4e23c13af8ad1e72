import ctypes
import math
import mmap

import numpy as np
import pytest

import autobatch
from benchmarks.workloads import assorted, awkward, scalar, tensor
from tests.reference import assert_close_to_loop


def before_a_guard_page(dtype):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    return pages[: mmap.PAGESIZE].view(dtype)


@pytest.mark.parametrize("name", ["kepler", "simpson", "regimes", "queens"])
def test_a_result_does_not_depend_on_the_batch_or_the_threads(target, monkeypatch, name):
    function, make_args = (scalar.CASES | assorted.CASES)[name]
    batched, args = autobatch.batch(function), make_args(np.random.default_rng(0), 5000)
    whole = batched(*args)
    assert [batched(*(x[at : at + 1] for x in args)).item() for at in range(60)] == whole[
        :60
    ].tolist()
    for threads in ("1", "5"):
        monkeypatch.setenv("AUTOBATCH_THREADS", threads)
        assert batched(*(x[::-1] for x in args))[::-1].tobytes() == whole.tobytes()


def test_the_first_failure_wins_across_tiles_and_threads(monkeypatch):
    monkeypatch.setenv("AUTOBATCH_THREADS", "4")
    n = np.ones(200_000, int)
    n[[70_001, 70_002, 199_999]] = -2, 3, 3
    with pytest.raises(KeyError, match="member 70001 "):
        autobatch.batch(awkward.checked)(n)
    _, status = autobatch.batch(awkward.checked, errors="status")(n)
    assert np.flatnonzero(~status.ok).tolist() == [70_001, 70_002, 199_999]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, np.int64])
def test_nothing_past_the_end_of_an_input_is_read(target, dtype):
    function = autobatch.batch(
        lambda x, table, i: x + table[i] if i < 33 else x, in_axes=(0, None, 0)
    )
    usable = before_a_guard_page(dtype)
    usable[:] = 1
    for size in (1, 7, 9, 33):
        indices = np.arange(size) * 10**9 + 32
        expected = [function.__wrapped__(usable[0].item(), usable[-33:], i) for i in indices]
        assert function(usable[-size:], usable[-33:], indices).tolist() == expected


def test_a_huge_depth_limit_ends_in_an_error_and_not_a_crash():
    assert (
        autobatch.batch(awkward.triangle, max_stack_depth=10**6)([10**6] * 9)[0] == 500_000_500_000
    )
    with pytest.raises(RecursionError):
        autobatch.batch(awkward.runaway, max_stack_depth=10**12)([5] * 64)


def test_an_unknown_target_is_refused(monkeypatch):
    monkeypatch.setenv("AUTOBATCH_TARGET", "abacus")
    with pytest.raises(ValueError, match="portable"):
        autobatch.batch(scalar.gcd)([1], [2])


def test_a_result_on_large_arrays_does_not_depend_on_the_batch(target):
    function, make_args = tensor.CASES["nuts_gaussian"]
    batched, args = autobatch.batch(function), make_args(np.random.default_rng(0), 70)
    assert batched(*(x[:3] for x in args))[0].tobytes() == batched(*args)[0][:3].tobytes()


def test_large_arrays_are_collected_and_running_out_of_memory_is_an_error():
    def churn(x, turns):
        for _ in range(turns):
            x = x[::-1] + 1
        return x[0]

    def hoard(x, depth):
        return x[0] if depth == 0 else hoard(y := x + 1, depth - 1) + y[depth]

    x = np.zeros((3, 20_000))
    assert autobatch.batch(churn)(x, [10_000, 0, 7]).tolist() == [10_000, 0, 7]
    result, status = autobatch.batch(hoard, errors="status")(x, [3, 9000, 100])
    assert result[[0, 2]].tolist() == [9, 5150] and isinstance(status.error(1), RecursionError)


def test_a_short_queue_may_enter_a_loop_with_sibling_calls(target):
    def fan(n):
        total = 1
        for k in range(n):
            total += fan(k) + fan(k // 2)
        return total

    for n in ([6], [5, 0, 7], range(9)):
        assert autobatch.batch(fan)(n).tolist() == [*map(fan, n)]


@pytest.mark.parametrize("heavy", [slice(20), slice(-20, None), slice(5000, 5003)])
def test_a_tile_that_holds_most_of_the_work_is_split_without_a_trace(monkeypatch, heavy):
    monkeypatch.setenv("AUTOBATCH_THREADS", "3")
    n = np.arange(20_000) % 6
    n[heavy] = 29
    table = np.array([1, 1, 2, 3, 5, 8, *[0] * 23, 832_040])
    assert (autobatch.batch(scalar.fibonacci)(n) == table[n]).all()


def test_a_member_too_deep_for_a_helper_is_left_to_the_caller(monkeypatch):
    def descend(n):
        return 0.5 if n == 0 else math.sqrt(descend(n - 1) + n)

    monkeypatch.setenv("AUTOBATCH_THREADS", "16")
    n = np.where(np.arange(64) % 4, 3, 1_500_000)
    found = autobatch.batch(descend, max_stack_depth=10**7)(n)
    assert set(found.round(1).tolist()) == {2.2, 1225.2}


def test_common_failures_keep_their_exceptions_in_a_large_batch(target):
    def fragile(n):
        if n > 2:
            return fragile(n - 3) + 1
        assert n != 1
        return 2**62 * 2**n if n == 2 else 6 // n

    n, batched = np.arange(70_000) % 11 - 1, autobatch.batch(fragile, errors="status")
    for _ in range(2):
        result, status = batched(n)
        assert (status.ok == (n < 0)).all() and (result[status.ok] == -6).all()
        found = [type(status.error(at)) for at in (4, 5, 6)]
        assert found == [ZeroDivisionError, AssertionError, OverflowError]


@pytest.mark.parametrize("strategy", ["lanes", "buffers", "handles"])
def test_nothing_past_the_end_of_a_members_array_is_read(target, monkeypatch, strategy):
    def shuffle(row, at):
        row[at % 19] += row[-1]
        return row[::-1] * 2, row.sum()

    monkeypatch.setattr("autobatch.engines.native.strategy.array_strategy", lambda _: strategy)
    usable = before_a_guard_page(np.float32)
    usable[:] = np.arange(len(usable))
    function = autobatch.batch(shuffle)
    for size in (1, 9, 33):
        assert_close_to_loop(
            function,
            usable[-size * 19 :].reshape(size, 19),
            np.arange(size),
        )
