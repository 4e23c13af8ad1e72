import dataclasses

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


def a_table_of_lists(x, n):
    table = [[0.0] * 3 for _ in range(3)]
    for i in range(1, n + 1):
        for j in range(3):
            table[i][j] = max(table[i - 1][j], table[i - 1][j - 1] + x[i, j])
    table[n][0] += 1
    return table[0][0], table[1][0], table[2][2], table[n][1]


def through_a_dicts_views(x, n):
    entries, total = {"a": x[0, 0], "b": x[0, 1]}, 0.0
    values = entries.values()
    for _, value in entries.items():
        entries["b"] = x[n, 3]
        total += value
    return total, sum(values)


def through_diagonals(x, n):
    seen, one = np.diag(x), x[0, :1].squeeze()
    np.einsum("ii->i", x[:, :3])[:] += n
    np.float64(x)[1, 1] = 0
    return seen + 0, one + 0, x


def beside_an_array_of_no_axes(x, n):
    scale = np.asarray(x[0, 0])
    total = 0.0
    for i in range(n):
        total += scale * i
    return total


@dataclasses.dataclass
class Labelled:
    value: float
    label: int = dataclasses.field(compare=False)


@pytest.mark.parametrize(
    "function",
    [
        *(a_table_of_lists, through_a_dicts_views, through_diagonals, beside_an_array_of_no_axes),
        lambda x, n: Labelled(x[0, 0], n) == Labelled(x[0, 0], 1),
        lambda x, n: (np.linspace(x[0], x[n], 4), np.linspace(0, x[0, 0], 3, endpoint=False)),
        lambda x, n: np.diff(x, 0),
    ],
)
def test_less_common_forms_match_the_loop(batch, function):
    x = np.random.default_rng(0).integers(1, 9, (10, 3, 4)) * 1.0
    assert_close_to_loop(batch(function), x, np.arange(10) % 3, same_dtypes=True)


def in_another_order(x):
    y = x.T * 2
    y.ravel()[0] = 1
    return y


def of_no_axes(x):
    y = total = np.array(0.0)
    total += x[0, 0]
    return y


def poke(y):
    y.ravel()[0] = 1
    return y


def increment(y):
    y += 1
    return y


@pytest.mark.parametrize(
    "function",
    [
        *(in_another_order, of_no_axes),
        lambda x: (poke(x[:, :3] * 1), poke(x[:, :3].T * 1)),
        lambda x: (increment(x[0, 0]), increment(np.array(x[0, 1]))),
    ],
)
def test_a_write_that_may_or_may_not_be_shared_is_refused(function):
    with pytest.raises(autobatch.UnsupportedError, match=r"wrote to this|no axes"):
        autobatch.batch(function)(np.zeros((2, 3, 4)))


def test_a_read_only_view_stays_so():
    def write(x):
        np.broadcast_to(x, (2, 3))[0][1] = 1
        return x

    with pytest.raises(ValueError, match="read-only"):
        autobatch.batch(write)(np.zeros((2, 3)))


class Counter:
    def __init__(self, start):
        super().__init__()
        self.count = start

    def step(self):
        self.count += 1


class DoubleCounter(Counter):
    def __init__(self, start):
        super().__init__(2 * start)

    def step(self):
        super().step()
        self.count *= 2


def test_super_reaches_the_methods_of_a_base_class(batch):
    def count(n):
        counter = DoubleCounter(n)
        for _ in range(n):
            counter.step()
        return counter.count

    assert_close_to_loop(batch(count), np.arange(6))


def test_a_write_to_one_of_many_lists_is_refused_with_the_remedy():
    def write(n):
        rows = [[0] for _ in range(17)]
        rows[n][0] = 1
        return rows[0][0]

    with pytest.raises(autobatch.UnsupportedError, match=r"(?s)limit is 16.*NumPy array"):
        autobatch.batch(write)([0, 1])
