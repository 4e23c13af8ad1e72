import math

import numpy as np
import pytest

import autobatch
from autobatch import random
from benchmarks.workloads import awkward, scalar

jax = pytest.importorskip("jax")
jnp = jax.numpy
# The larger is run natively from inside a graph, and the smaller by the graph itself.
sizes = pytest.mark.parametrize("size", [5, 300])


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def x64(request):
    with jax.enable_x64(request.param):
        yield request.param


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def test_arrays_come_back_in_the_width_that_the_user_set(x64):
    found = autobatch.batch(scalar.fibonacci)(jnp.arange(6, 10))
    assert isinstance(found, jax.Array) and found.tolist() == [13, 21, 34, 55]
    assert found.dtype == (np.int64 if x64 else np.int32)


@sizes
def test_nothing_is_truncated_with_x64_off(size):
    def digits(n, big):
        count = 0
        while big > 0:
            big, count = big // 10, count + n
        return count

    counted = jax.jit(lambda n: autobatch.batch(digits)(n, np.full(size, 10**15)))
    assert counted(jnp.ones(size, int)).tolist() == [16] * size
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        autobatch.batch(lambda n, big: int(n) * big)(jnp.ones(size, int), 10**15)


@sizes
def test_recursion_composes_with_jit_vmap_and_scan(x64, size):
    fibonacci, n = autobatch.batch(scalar.fibonacci), np.arange(3 * size).reshape(3, size) % 7
    expected = np.vectorize(scalar.fibonacci)(n).tolist()
    assert jax.jit(fibonacci)(n[0]).tolist() == expected[0]
    assert jax.vmap(fibonacci)(n).tolist() == expected
    assert jax.lax.scan(lambda c, row: (c, fibonacci(row)), 0, n)[1].tolist() == expected


@sizes
def test_forward_mode_works_under_jit_and_reverse_mode_says_what_does(x64, size):
    x, n = jnp.linspace(1, 2, size), np.arange(size) % 4

    def batched(x):
        return autobatch.batch(power)(x, n)

    for slope in (
        jax.jit(lambda x: jax.jvp(batched, [x], [x / x])[1])(x),
        jax.jvp(jax.jit(batched), [x], [x / x])[1],
    ):
        np.testing.assert_allclose(slope, n * np.asarray(x) ** (n - 1), rtol=1e-5)
    with pytest.raises(NotImplementedError, match=r"jax\.jvp"):
        jax.jit(jax.grad(lambda x: batched(x).sum()))(x)


def test_reverse_mode_works_outside_jit(x64):
    found = jax.grad(lambda x: autobatch.batch(power)(x, [0, 3]).sum())(jnp.array([5.0, 2.0]))
    assert found.tolist() == [0, 12]


@sizes
def test_a_failing_member_raises_under_jit_or_has_a_status(x64, size):
    def steps(n):
        total = 0.0
        for k in range(3):
            total += 1 / (n - k)
        return total

    n = jnp.full(size, 7).at[3].set(1)
    with pytest.raises(Exception, match=r"(?s)ZeroDivisionError.*member 3 "):
        jax.jit(autobatch.batch(steps))(n).block_until_ready()
    result, status = jax.jit(autobatch.batch(steps, errors="status"))(n)
    assert np.flatnonzero(~status.ok).tolist() == [3] and math.isnan(result[3])
    assert isinstance(status.error(3), ZeroDivisionError)


@sizes
def test_a_graph_has_room_for_64_calls_and_names_the_option(size):
    _, status = jax.jit(autobatch.batch(awkward.triangle, errors="status"))(np.arange(size) + 62)
    assert status.ok.sum() == 3 and "max_stack_depth" in str(status.error(3))


def test_a_graph_that_called_the_native_engine_leaves_subnormals_to_later_calls(monkeypatch):
    monkeypatch.setenv("AUTOBATCH_THREADS", "9")
    jax.jit(autobatch.batch(scalar.collatz))(np.arange(1, 50_000)).block_until_ready()
    found = autobatch.batch(power)(np.full(200_000, 2.0**-53), 20)
    assert set(found.tolist()) == {2.0**-1060}


def test_single_example_code_may_call_jax_numpy(x64):
    def shrink(v):
        while jnp.linalg.norm(v) > 1:
            v = jnp.tanh(v).at[0].multiply(0.5)
        return v

    rows = jnp.array([[3.0, 4.0], [0.1, 0.2], [9.0, 0.0]])
    for run in (autobatch.batch(shrink), jax.jit(autobatch.batch(shrink))):
        np.testing.assert_allclose(run(rows), [shrink(v) for v in rows], rtol=1e-5)


def test_a_member_has_the_random_stream_that_it_has_on_numpy(x64):
    roll = autobatch.batch(lambda key: random.Generator(key).integers(10**9))
    keys = random.keys(0, 4)
    assert jax.jit(roll)(keys).tolist() == roll(keys).tolist()


def test_two_frameworks_in_one_call_are_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="mixes JAX and PyTorch"):
        autobatch.batch(scalar.gcd)(jnp.arange(3), torch.arange(3))


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs an accelerator")
def test_results_stay_on_an_accelerator():
    found = autobatch.batch(scalar.collatz)(n := jnp.arange(1, 400))
    assert found.devices() == n.devices() and found[26] == 111
