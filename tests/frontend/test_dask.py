"""Dask arrays in and out, on Dask's schedulers in this process."""

import collections
import math
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import autobatch
from autobatch.engines.native.workers import thread_count
from autobatch.frontend import compilation
from tests.reference import define, leaves

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

Pair = collections.namedtuple("Pair", "low high")
X = np.arange(1.0, 24.0)


@dataclass
class State:
    position: object
    label: object


def halvings(x, limit=1.0):
    return 0 if x <= limit else 1 + halvings(x / 2, limit)


def root(x):
    if x == 13:
        raise KeyError(f"unlucky {x}")
    return math.sqrt(x)


def refuse(*args, **kwargs):
    raise AssertionError("something was computed")


def assert_like_eager(function, *args, **kwargs):
    """The call computes nothing, and gives lazy arrays with the eager call's types and values."""
    with dask.config.set(scheduler=refuse):
        lazy = function(*args, **kwargs)
    args, kwargs = dask.compute(args, kwargs)
    eager = function(*args, **kwargs)
    assert type(lazy) in (type(eager), da.Array)
    for found, expected in zip(leaves(lazy), leaves(eager), strict=True):
        if not isinstance(expected, np.ndarray):
            assert found == expected
            continue
        assert isinstance(found, da.Array) and found.dtype == expected.dtype
        assert all(a == b or a != a for a, b in zip(found.shape, expected.shape, strict=True))
        np.testing.assert_array_equal(found.compute(), expected, strict=True)
    return lazy


def test_a_dask_array_gives_a_lazy_one_in_the_same_chunks(batch):
    assert assert_like_eager(batch(halvings), da.from_array(X, 5)).chunks == ((5, 5, 5, 5, 3),)


def test_nested_arguments_and_results():
    @autobatch.batch
    def step(state, settings):
        moved = state.position * settings["rate"]
        return {"state": State(moved, state.label), "range": Pair(moved.min(), [moved[0] * 1j])}

    rows = da.from_array(X[:21].reshape(7, 3), (3, 2))
    assert_like_eager(step, State(rows, "walker"), settings={"rate": da.arange(7, chunks=4)})


@pytest.mark.parametrize(
    "other",
    [
        X[::-1],
        X.tolist(),
        range(1, 24),
        2.5,
        np.float32(2),
        np.array(3.0),
        X[4:5],
        da.from_array(X, 7),
        da.from_array(X, ((0, 20, 0, 3),)),
        da.from_array(X, 7)[4:5],
        da.from_array(X, 7).mean(),
    ],
    ids=lambda x: type(x).__name__,
)
def test_other_arguments_line_up_with_the_blocks(other):
    assert_like_eager(autobatch.batch(lambda x, y: x * y - y), da.from_array(X, 5), other)


@pytest.mark.parametrize(
    "table", [X, X.tolist(), da.from_array(X, 4)], ids=["numpy", "list", "dask"]
)
def test_every_block_sees_the_whole_of_a_shared_argument(table):
    lookup = autobatch.batch(lambda at, table: table[at] + table[-1], in_axes=(0, None))
    assert_like_eager(lookup, da.arange(20, chunks=6), table=table)


def test_a_shared_dask_array_alone_makes_the_call_lazy():
    lookup = autobatch.batch(lambda at, table: table[at], in_axes=(0, None))
    assert_like_eager(lookup, [3, 1], da.from_array(X, 4))


@pytest.mark.parametrize("in_axes", [1, -1, ((1, None), 1)])
def test_the_batch_axis_may_be_any(in_axes):
    grid = da.from_array(X[:20].reshape(4, 5), 2)
    function = autobatch.batch(lambda pair, z: pair[0] * pair[1].sum() + z, in_axes=in_axes)
    assert_like_eager(function, (grid, grid.rechunk(3)), X[:20].reshape(4, 5))


def test_a_grid_broadcasts_across_blocks():
    function = autobatch.batch(lambda x, y, z: (halvings(x * y) + z, x), batch_ndim=2)
    column, row = da.from_array(X[:, None], 9), da.from_array(X[:6], 4)
    assert assert_like_eager(function, column, row, X[None, :6])[1].chunks == ((9, 9, 5), (4, 2))


def test_complex_arguments_and_empty_batches():
    square = autobatch.batch(lambda z: z * z)
    assert_like_eager(square, da.from_array(X + 1j, 6))
    assert_like_eager(square, da.from_array(X[:0]))


def test_chunks_may_be_unknown_and_empty():
    x = da.from_array(X, 5)
    chosen = x[(x < 4) | (x > 15)]
    assert_like_eager(autobatch.batch(lambda x, y, z: halvings(x) + y * z), chosen, -chosen, X[:1])


def test_unknown_chunks_that_may_not_line_up_are_refused():
    add, x = autobatch.batch(lambda x, y: x + y), da.from_array(X[:6], 3)
    with pytest.raises(ValueError, match=r"x and y .*compute_chunk_sizes"):
        add(x[x > 1], X[:5])
    # Blocks of 1 and 3 members against blocks of 3 and 1 would broadcast.
    with pytest.raises(ValueError, match="blocks differ in length"):
        add(x[x > 2], x[x < 5]).compute()


@pytest.mark.parametrize(
    ("other", "error", "cause"),
    [
        (X[:5], ValueError, "x has 23, y has 5"),
        ([[1], [2, 3]], ValueError, "y is a ragged"),
        (da.from_array(X.astype(str)), TypeError, "y has dtype"),
        (np.ma.array(X), TypeError, "y is a masked"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(other, error, cause):
    with pytest.raises(error, match=cause):
        autobatch.batch(lambda x, y: x + y)(da.from_array(X, 5), other)


def test_code_that_cannot_be_batched_is_refused_at_the_call():
    with pytest.raises(autobatch.UnsupportedError):
        autobatch.batch(lambda x: {x})(da.from_array(X, 5))


def test_a_block_that_is_not_what_dask_declared_is_refused():
    wrong = da.from_array(X, 5).map_blocks(lambda x: x.astype(np.int8), dtype=float)
    with pytest.raises(TypeError, match=r"declares x to hold float64.*int8"):
        autobatch.batch(halvings)(wrong).compute()


@pytest.mark.parametrize("known", [True, False])
def test_an_error_gives_the_index_in_the_whole_batch(batch, known):
    x = da.from_array(X, 5)
    x = x[2:] if known else x[x > 2]
    with pytest.raises(KeyError, match=r"unlucky 13\.0") as caught:
        batch(root)(x).compute()
    assert caught.value.__notes__ == ["raised for member 10 of the batch: root(13.0)"]


def test_an_error_in_a_grid_gives_both_indices():
    function = autobatch.batch(lambda x, y: 1 / (x - y), batch_ndim=2)
    with pytest.raises(ZeroDivisionError, match=r"member \(22, 3\) of"):
        function(
            da.from_array(X[:, None], 5), da.from_array(np.array([0, 30, 40, 23]), 2)
        ).compute()


@pytest.mark.parametrize("known", [True, False])
def test_a_status_is_lazy_too(known):
    x = da.from_array(X, 5)
    with dask.config.set(scheduler=refuse):
        result, status = autobatch.batch(root, errors="status")(x if known else x[x > 0])
    result, ok = dask.compute(result, status.ok)
    np.testing.assert_array_equal(result, np.where(X == 13, np.nan, np.sqrt(X)))
    assert ok.tolist() == (X != 13).tolist() and isinstance(status, autobatch.Status)
    assert status.error(11) is None and type(status.error(12 - len(X))) is KeyError
    assert status.error(12).__notes__ == ["raised for member 12 of the batch: root(13.0)"]
    with pytest.raises(IndexError):
        status.error(len(X))


def test_everything_is_as_it_was_at_the_call():
    scope = define(
        "import numpy as np, autobatch\n"
        "RATE, TABLE, SHIFT = 2.0, np.ones(2), np.zeros(1)\n"
        "helper = lambda x: x + 1\n"
        "shifted = autobatch.primitive(lambda rows: rows + SHIFT)\n"
        "f = autobatch.batch(lambda x, y: shifted(helper(x) * RATE * TABLE[1] + y))\n"
    )
    x, y = da.from_array(X, 5), X.copy()
    before = scope["f"](x, y)
    scope["TABLE"][1], scope["SHIFT"][0], y[:] = 3, 7, 0
    between = scope["f"](x, y)
    scope.update(RATE=5.0, helper=lambda x: -x)
    found = dask.compute(before, between, scope["f"](x, y))
    np.testing.assert_array_equal(found, [(X + 1) * 2 + X, (X + 1) * 6 + 7, 7 - X * 15])


def test_threads_and_later_calls_share_one_compilation(monkeypatch):
    built, engine = [], compilation.NativeEngine
    monkeypatch.setattr(compilation, "NativeEngine", lambda *x: built.append(x) or engine(*x))
    table = np.ones(2)
    function = autobatch.batch(lambda x, y: halvings(x + table[0]) * y + 321)
    for table[0] in (1, 2):
        function(da.from_array(X, 2), float(table[0])).compute(num_workers=4)
    assert len(built) == 1


def test_a_task_keeps_to_one_core(monkeypatch):
    monkeypatch.delenv("AUTOBATCH_THREADS", raising=False)
    threads, before = autobatch.per_example(lambda x: thread_count()), thread_count()
    found = autobatch.batch(lambda x: threads(x))(da.ones(4, chunks=2)).compute(scheduler="sync")
    assert found.tolist() == [1] * 4 and thread_count() == before


def test_a_primitive_that_cannot_be_pickled_is_refused_at_the_call():
    lock = threading.Lock()
    locked = autobatch.primitive(lambda rows: rows + lock.locked())
    with pytest.raises(TypeError, match=r"(?s)pickle.*primitive"):
        autobatch.batch(lambda x: locked(x))(da.from_array(X, 5))


def test_inspection_takes_dask_arrays():
    function, x = autobatch.batch(halvings), da.from_array(X, 5)
    with dask.config.set(scheduler=refuse):
        assert function.explain(x).shape == (23,)
    assert function.profile(x).lanes == autobatch.check(function, x).size == 5
