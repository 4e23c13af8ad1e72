import pytest

from benchmarks.workloads.awkward import runaway, triangle


def test_recursion_works_ten_thousand_deep_and_no_deeper(batch):
    assert batch(triangle)([3, 10_000]).tolist() == [6, 50_005_000]
    with pytest.raises(RecursionError, match="max_stack_depth"):
        batch(triangle)([3, 10_001])


def test_max_stack_depth_sets_the_limit_for_each_member(batch_everywhere):
    result, status = batch_everywhere(triangle, max_stack_depth=20, errors="status")(range(40))
    assert status.ok.tolist() == [n <= 20 for n in range(40)]
    assert result[20] == 210


def test_runaway_recursion_raises_for_the_first_such_member(batch):
    with pytest.raises(RecursionError, match="member 1 "):
        batch(runaway)([0, *[5] * 200])


def test_a_failure_is_raised_though_a_later_member_would_never_finish(batch):
    def wait(n):
        while n != 0:
            n = n - 1 if n > 0 else -1
        return 1 // n

    with pytest.raises(ZeroDivisionError, match="member 0 "):
        batch(wait)([3, *[-1] * 99])
