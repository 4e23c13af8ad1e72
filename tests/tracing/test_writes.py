import numpy as np
import pytest

import autobatch
from benchmarks.workloads.awkward import alias
from tests.reference import assert_close_to_loop


def through_views(x, n):
    row, column, flat = x[n], x[:, 1], x.reshape(-1)
    row[::2] = 0
    column += row[:3]
    x.T[3, ::-1] *= 2
    flat[-1] = flat[n]
    return x, row, column.copy(), x[::-1].ravel()


def bump(array, at):
    array[at] += 1
    return array


def through_callees(x, n):
    same = bump(x, (n, n))
    bump(same[1], n)
    kept = x.copy()
    total = x + bump(x, 0)
    return same, kept, total


def fill(row, n):
    if n >= 0:
        row[n] = row[n - 1] * 2
        fill(row, n - 1)


def through_recursion(x, n):
    fill(x[1], n + 1)
    return x


def two_buffers(x, n):
    old, new = x[0].copy(), np.zeros(4)
    for _ in range(n + 2):
        for i in range(4):
            new[i] = old[i - 1] + old[i]
        old, new = new, old
    return old, new


def a_new_row_each_turn(x, n):
    previous = x[0]
    for i in range(n + 9):
        current = np.zeros(4)
        for j in range(1, 4):
            current[j] = previous[j] + current[j - 1] + i
        previous = current
    return previous


def by_index_arrays_and_masks(x, n):
    x[[0, n]] = x[[n, 0]]
    x[x > 6] = -1
    x[[2, 1], np.array([n, 3])] = 9, 8
    counts = np.zeros(3, np.int32)
    counts[n] = 2.9
    return x, counts


def in_containers(x, n):
    state = {"rows": [x[0], x[1].copy()], "calls": 0}
    for row in state["rows"]:
        row -= n
        state["calls"] += 1
    for row in x:
        row[n] = row.sum()
    return x, state["rows"][1], state["calls"]


def rebinding_on_one_path(x, n):
    y = x[0].copy()
    if n == 1:
        y = y * 2
    y[0] = 5
    return y, x


@pytest.mark.parametrize(
    "function",
    [
        *(through_views, through_callees, through_recursion, two_buffers, a_new_row_each_turn),
        *(by_index_arrays_and_masks, in_containers, rebinding_on_one_path),
        lambda x, n: alias(x[0, n]),
    ],
)
def test_a_write_is_seen_wherever_python_sees_it(batch_arrays, function):
    x = np.random.default_rng(0).integers(1, 9, (10, 3, 4)) * 1.0
    assert_close_to_loop(batch_arrays(function), x, np.arange(10) % 3, same_dtypes=True)


def in_a_branch(x, n):
    y = x if n else x.copy()
    y[0] = 1
    return x


def maybe_copied(x, n):
    return x if n else x.copy()


def in_a_callee(x, n):
    maybe_copied(x, n)[0] = 1
    return x


def in_a_loop(x, n):
    y = x
    for _ in range(n):
        y[0] += 1
        y = y.copy()
    return x


@pytest.mark.parametrize("function", [in_a_branch, in_a_callee, in_a_loop])
def test_a_read_that_depends_on_an_unknown_alias_is_refused(function):
    with pytest.raises(autobatch.UnsupportedError, match=r"(?s)wrote to this.*\.copy\(\)"):
        autobatch.batch(function)(np.zeros((2, 3)), [0, 1])
