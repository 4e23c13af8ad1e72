import math
import pickle
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import autobatch
from autobatch.frontend import compilation
from benchmarks.workloads import scalar


def affine(x, scale=2, shift=0):
    return x * scale + shift


CLEAN = np.arange(10.0)
READ_ONLY = np.broadcast_to(CLEAN, CLEAN.shape)
UNALIGNED = np.frombuffer(b"\0" + CLEAN.tobytes(), offset=1)


@pytest.mark.parametrize(
    "x",
    [
        *(CLEAN.tolist(), range(10), list(CLEAN), READ_ONLY, UNALIGNED, np.repeat(CLEAN, 2)[::2]),
        *(CLEAN[::-1].copy()[::-1], *(CLEAN.astype(x) for x in (">f8", "f4", "f2", "i1", ">u2"))),
    ],
)
def test_ordinary_input_gives_the_clean_result(batch, x):
    assert batch(affine)(x, shift=1).tolist() == (2 * CLEAN + 1).tolist()


def test_a_memory_mapped_array_gives_the_clean_result(batch, tmp_path):
    np.save(path := tmp_path / "rows.npy", rows := CLEAN.reshape(5, 2).astype(">f8", order="F"))
    found = batch(affine)(np.load(path, mmap_mode="r"))
    assert type(found) is np.ndarray and (found == 2 * rows).all()


def test_an_empty_batch_gives_empty_results_of_the_right_type(batch):
    whole, half = batch(lambda n: (n, n / 2))(np.empty(0, int))
    assert (whole.shape, whole.dtype, half.dtype) == ((0,), np.int64, np.float64)
    assert batch(affine)([]).shape == (0,)


def test_length_one_and_scalars_are_shared(batch):
    assert batch(affine)([1, 2, 3], [10], np.array(5)).tolist() == [15, 25, 35]


def test_nothing_batched_is_plain_python():
    @autobatch.batch
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    assert factorial(6) == 720 and type(factorial(6)) is int
    # Python 3.12 has a fixed limit on calls through C, which each call of an object is.
    depth = 400 if sys.version_info[:2] == (3, 12) else 800
    assert factorial(depth) == math.factorial(depth)


def test_tuples_functions_and_strings_pass_through(batch):
    def combine(pair, function, how):
        return function(*pair) if how == "apply" else pair[0]

    function = batch(combine)
    assert function(([1, 5], 3), max, "apply").tolist() == [3, 5]
    assert function(([1, 5], 3), min, "apply").tolist() == [1, 3]
    assert function(([1, 5], 3), min, "first").tolist() == [1, 5]


def test_in_axes_none_shares_an_array(batch):
    lookup = batch(lambda table, i: table[i, 1], in_axes=(None, 0))
    assert lookup(np.arange(6).reshape(3, 2), [2, 0]).tolist() == [5, 1]
    assert lookup(i=[2, 0], table=[[0, 1], [2, 3], [4, 5]]).tolist() == [5, 1]


def test_a_shared_list_holds_python_numbers(batch):
    with pytest.raises(ZeroDivisionError):
        batch(lambda table, i: 1 / table[i], in_axes=(None, 0))([2, 0], [0, 1])


def test_a_dict_is_a_structure_in_any_order_of_keys(batch):
    result = batch(lambda d: {"y": d["z"] - d["a"], "b": d["k"]})(
        {"z": [5, 6], "k": 1.5, "a": [1, 3]}
    )
    assert {key: x.tolist() for key, x in result.items()} == {"y": [4, 3], "b": [1.5, 1.5]}


def test_a_batched_function_can_be_pickled():
    function = pickle.loads(pickle.dumps(autobatch.batch(scalar.gcd, errors="status")))
    assert function([12], [18])[0].tolist() == [6]


def test_batch_ndim_broadcasts_over_a_grid(batch):
    x, scale = np.arange(3).reshape(3, 1), np.arange(4)
    np.testing.assert_array_equal(batch(affine, batch_ndim=2)(x, scale), x * scale, strict=True)


@pytest.mark.parametrize(
    ("scale", "error", "cause"),
    [
        ([1, 2], ValueError, "batch sizes differ"),
        ([[1], [1, 2], [3]], ValueError, "ragged"),
        (np.array(["a", "b", "c"]), TypeError, "dtype"),
        (np.array([1, None, 2]), TypeError, "dtype"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), TypeError, "masked"),
        ([1, 2, 2**63], OverflowError, "integer"),
        ([0.5, 2, 2**53 + 1], OverflowError, "exactly"),
    ],
)
def test_bad_input_gets_a_message_that_names_the_argument(scale, error, cause):
    with pytest.raises(error, match=cause) as caught:
        autobatch.batch(affine)([1, 2, 3], scale)
    assert "scale" in str(caught.value)


@pytest.mark.parametrize(
    "option", [{"engine": "fast"}, {"errors": "ignore"}, {"max_stack_depth": 0}]
)
def test_a_bad_option_is_refused_at_once(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        autobatch.batch(affine, **option)


def test_options_never_mix_with_the_functions_own_keywords():
    function = autobatch.batch(errors="raise")(lambda self, engine: self + engine)
    assert function(self=[1, 2], engine=10).tolist() == [11, 12]


def test_a_program_is_compiled_once_for_each_signature(monkeypatch):
    traces, trace = [], compilation.trace
    monkeypatch.setattr(compilation, "trace", lambda *args: traces.append(args) or trace(*args))
    function = autobatch.batch(affine)
    function([1, 2], 3)
    assert function.options(errors="status", max_stack_depth=9)([4, 5, 6], 7)[0].tolist() == [
        28,
        35,
        42,
    ]
    assert len(traces) == 1
    function(np.array([1, 2], np.int32), 3)
    assert len(traces) == 2


@dataclass(frozen=True)
class Particle:
    position: object
    state: object


def test_a_dataclass_is_a_structure(batch):
    moved = batch(lambda p, step: Particle(p.position + step, p.state))(
        Particle([1.0, 2.0], "on"), 0.5
    )
    assert type(moved) is Particle and moved.position.tolist() == [1.5, 2.5] and moved.state == "on"


def test_batchify_and_unbatchify_are_inverses():
    examples = [Particle([n, n + 1.0], {"id": n, "phase": (n * 1j,)}) for n in range(3)]
    batch = autobatch.batchify(examples)
    assert batch.position.shape == (3, 2) and batch.state["phase"][0].tolist() == [0, 1j, 2j]
    last = autobatch.unbatchify(batch)[-1]
    assert last.position.tolist() == [2, 3] and last.state == examples[-1].state
    with pytest.raises(ValueError, match="one length"):
        autobatch.unbatchify((np.ones(2), np.ones(3)))
