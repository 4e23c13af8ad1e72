from collections import namedtuple

import numpy as np
import pytest

import autobatch
from autobatch import UnsupportedError
from autobatch.engines import NativeEngine
from benchmarks.workloads import awkward, everyday, scalar, tensor
from tests.backends.agreement import assert_division_is_exact
from tests.reference import assert_close_to_loop, assert_matches_loop, leaves, outcomes

tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip("keras")
TensorFlowBackend = autobatch.TensorFlowBackend

Pair = namedtuple("Pair", "first second")


@pytest.mark.parametrize("name", ["fibonacci", "collatz", "kepler", "van_der_pol", "nearest"])
def test_a_program_matches_the_loop_in_every_mode(run, name):
    function, make_args = scalar.CASES[name]
    args = [
        np.minimum(x, 9) if name == "fibonacci" else x
        for x in make_args(np.random.default_rng(1), 4)
    ]
    np.testing.assert_allclose(
        np.array(run(function, *args)).T, outcomes(function, *args), rtol=1e-9
    )


@pytest.mark.parametrize("name", sorted(awkward.CASES.keys() - {"alias", "runaway", "deep"}))
def test_a_call_that_we_run_has_the_outcome_of_the_loop(batch_on_tensorflow, name):
    function, *columns = awkward.CASES[name]
    assert_matches_loop(batch_on_tensorflow(function), *columns)


@pytest.mark.parametrize("jit_compile", [False, True], ids=["graph", "xla"])
@pytest.mark.parametrize("name", sorted(awkward.CASES.keys() - {"deep"}))
def test_a_callers_graph_has_the_status_of_the_loop(name, jit_compile):
    function, *columns = awkward.CASES[name]
    graph = tf.function(autobatch.batch(function, errors="status"), jit_compile=jit_compile)
    result, status = graph(*(tf.constant(np.asarray(x)) for x in columns))
    for at, expected in enumerate(outcomes(function, *columns)):
        if isinstance(expected, Exception):
            assert type(status.error(at)) is type(expected)
        else:
            assert status.ok[at]
            np.testing.assert_equal([x.numpy()[at] for x in leaves(result)], leaves(expected))


def test_tensors_and_variables_go_in_and_tensors_come_out():
    result = autobatch.batch(scalar.gcd)(tf.Variable([12, 35]), tf.constant(10))
    assert tf.is_tensor(result) and result.dtype == tf.int32 and result.numpy().tolist() == [2, 5]


def test_an_empty_batch_and_length_one_broadcast(run):
    assert run(scalar.gcd, np.empty(0, int), np.empty(0, int)).shape == (0,)
    assert run(scalar.gcd, [12, 35], [10]).tolist() == [2, 5]


def test_stacks_grow_when_we_run_the_call():
    function = autobatch.batch(awkward.triangle, backend=TensorFlowBackend(jit_compile=True))
    assert function(tf.constant([20, 900], tf.int64)).numpy().tolist() == [210, 405450]
    with pytest.raises(RecursionError, match="member 1 "):
        function.options(max_stack_depth=15)(tf.constant([3, 20], tf.int64))


@pytest.mark.parametrize("run", ["function", "session"], indirect=True)
def test_a_failing_member_fails_the_op_in_a_callers_graph(run):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)ZeroDivisionError.*member 1 "):
        run(awkward.division, [6, 6, 6], [3, 0, 0])
    assert run(awkward.triangle, [64]).tolist() == [2080]
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_stack_depth"):
        run(awkward.triangle, [65])


def test_a_callers_xla_compilation_needs_a_status_if_the_program_can_fail():
    triangle, n = (
        autobatch.batch(awkward.triangle, max_stack_depth=15),
        tf.constant([3, 20], tf.int64),
    )
    with pytest.raises(UnsupportedError, match='errors="status"'):
        tf.function(lambda n: triangle(n), jit_compile=True)(n)
    checked = triangle.options(errors="status")
    result, status = tf.function(lambda n: checked(n), jit_compile=True)(n)
    assert result.numpy().tolist() == [6, 0] and status.ok.numpy().tolist() == [True, False]
    assert isinstance(status.error(1), RecursionError)
    clip = autobatch.batch(awkward.clip)
    assert tf.function(clip, jit_compile=True)(tf.constant([-1.0, 3.0])).numpy().tolist() == [0, 3]


def test_the_mode_is_detected_at_each_call():
    function, n = autobatch.batch(scalar.fibonacci), tf.constant([6, 7])
    for call in (function, tf.function(function), function):
        assert call(n).numpy().tolist() == [13, 21]


def test_a_saved_model_runs_on_any_batch_size(tmp_path):
    module = tf.Module()
    module.scale = scale = tf.Variable(2.0)

    def power(n):
        return 1.0 if n == 0 else scale * power(n - 1)

    batched = autobatch.batch(power)
    module.run = tf.function(
        lambda n: batched(n), input_signature=[tf.TensorSpec([None], tf.int32)]
    )
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    loaded.scale.assign(3.0)
    assert loaded.run([0, 2, 3]).numpy().tolist() == [1, 9, 27]


def operations(function, size):
    staged = tf.function(autobatch.batch(function)).get_concrete_function(
        tf.TensorSpec([size], tf.int64)
    )
    graph = staged.graph.as_graph_def()
    return [
        node.op
        for nodes in (graph.node, *(x.node_def for x in graph.library.function))
        for node in nodes
    ]


def test_the_graph_depends_on_the_program_alone_and_a_loop_has_no_stack():
    assert len(operations(scalar.fibonacci, 3)) == len(operations(scalar.fibonacci, 30_000))
    assert "TensorScatterUpdate" in operations(scalar.fibonacci, 3)
    assert "TensorScatterUpdate" not in operations(scalar.collatz, 3)


def test_nested_tuples_pass_through_xla_unchanged():
    def delay(n, tree):
        if n == 0:
            return tree
        first, second = delay(n - 1, tree)
        return Pair(first, second) if n < 99 else tree

    rng = np.random.default_rng(0)
    arrays = [
        np.asarray(rng.integers(0, 100, (3, *shape)), dtype, order)
        for dtype in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()
        for shape, order in (((), "C"), ((2, 3), "F"))
    ]
    function = autobatch.batch(delay, backend=TensorFlowBackend(jit_compile=True))
    result = function(np.array([0, 2, 5]), Pair(tuple(arrays), (np.array(1.5, np.float32),)))
    for found, given in zip(result.first, arrays, strict=True):
        np.testing.assert_array_equal(found.numpy(), given, strict=True)
    assert result.second[0].dtype == tf.float32 and result.second[0].numpy().tolist() == [1.5] * 3


@pytest.mark.parametrize("run", ["auto", "stackless", "masked", "xla", "function"], indirect=True)
def test_closed_over_tensors_and_variables_are_read_at_each_call(run):
    table, weights = tf.constant([[1.0, 2.0], [3.0, 4.0]]), tf.Variable([[0.0, 1.0], [1.0, 0.0]])

    def walk(n):
        return table[n % 2] if n < 2 else weights @ walk(n - 2) + 1

    assert run(walk, [0, 3]).tolist() == [[1, 2], [5, 4]]
    weights.assign(tf.eye(2))
    assert run(walk, [0, 3]).tolist() == [[1, 2], [4, 5]]


def test_a_large_shared_tensor_is_not_copied_for_each_member(batch_on_tensorflow):
    table = tf.Variable(np.arange(4_000_000.0).reshape(-1, 2))

    def chase(rows, n):
        return rows[n, 0] if n % 4 == 0 else chase(rows, n - 1) + tf.reduce_sum(rows[n])

    result = batch_on_tensorflow(lambda n: chase(table, n))(np.arange(10_000))
    assert result.numpy()[[0, 1, 9996]].tolist() == [0, 5, 19992]


@pytest.mark.parametrize("run", ["auto", "stackless", "masked", "xla", "function"], indirect=True)
def test_tensorflow_functions_and_keras_layers_see_one_example(run):
    layer = keras.layers.Dense(3, activation="tanh")
    layer.build((None, 3))

    def settle(x, n):
        x = tf.nn.softmax(x) + tf.zeros(3)
        while n > 0 and tf.reduce_max(x) > -1:
            x = layer(x[None])[0] * tf.exp(x[::-1])
            n -= 1
        return tf.concat([x, x[:1]], axis=0), tf.argmax(x)

    x, n = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32), [0, 3, 1]
    expected = [settle(tf.constant(row), count) for row, count in zip(x, n, strict=True)]
    for found, wanted in zip(run(settle, x, n), zip(*expected, strict=True), strict=True):
        np.testing.assert_allclose(found, np.array(wanted), rtol=1e-4, atol=1e-6)


def test_each_member_draws_its_own_random_number(batch_on_tensorflow):
    result = batch_on_tensorflow(lambda x: x + tf.random.uniform(()))(tf.zeros(20))
    assert len(set(result.numpy().tolist())) == 20


def test_a_size_that_depends_on_the_data_is_refused():
    with pytest.raises(UnsupportedError, match="depends on the data"):
        autobatch.batch(lambda x: tf.unique(x).y)(tf.ones((2, 3)))


def test_eager_tensors_without_a_gradient_run_natively_and_are_not_copied(monkeypatch):
    seen, run = [], NativeEngine.run

    def spy(self, size, batched, *rest):
        seen.extend([*batched, *(outcome := run(self, size, batched, *rest)).results])
        return outcome

    monkeypatch.setattr(NativeEngine, "run", spy)
    x = tf.linspace(0.0, 5.0, 100_000)
    result = autobatch.batch(lambda x: tf.exp(x) if x < 1 else x)(x)
    assert np.shares_memory(seen[0], np.asarray(memoryview(x)))
    assert np.shares_memory(seen[1], np.asarray(memoryview(result)))


def test_an_engine_that_the_host_drives_is_refused_in_a_graph():
    with pytest.raises(ValueError, match="graph"):
        tf.function(autobatch.batch(scalar.collatz, engine="stackless"))(tf.constant([1]))
    slow = autobatch.per_example(abs)
    with pytest.raises(UnsupportedError, match="per_example"):
        tf.function(autobatch.batch(lambda n: slow(n)))(tf.constant([1]))


def test_a_primitive_sees_only_rows_that_reached_it(run):
    @autobatch.primitive
    def root(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x)]):
            return tf.sqrt(x), 2

    def guarded(x):
        if x <= 0:
            return 0.0
        value, factor = root(x)
        return value * factor

    assert run(guarded, [-1.0, 4.0, 0.0, 9.0]).tolist() == [0, 4, 0, 6]
    assert run(guarded, [-1.0]).tolist() == [0]


@pytest.mark.parametrize("name", everyday.CASES | tensor.CASES)
def test_a_program_on_arrays_and_objects_matches_the_loop(batch_on_tensorflow, name):
    function, make_args = (everyday.CASES | tensor.CASES)[name]
    args = [
        x[:, :1] if x.shape[1:] == (10, 100) else x for x in make_args(np.random.default_rng(1), 3)
    ]
    assert_close_to_loop(batch_on_tensorflow(function), *args, rtol=1e-6)


def test_log_beta_is_taken_over_the_last_axis(batch):
    x = np.random.default_rng(0).uniform(0.5, 9, (4, 2, 3))
    np.testing.assert_allclose(batch(lambda x: tf.math.lbeta(x))(x), tf.math.lbeta(x))


def test_a_squeeze_keeps_the_batch_axis_of_one_member(batch_on_tensorflow):
    assert batch_on_tensorflow(lambda x: tf.norm(x))(
        tf.constant([[3.0, 4.0]])
    ).numpy().tolist() == [5]


def test_a_changed_layer_takes_effect_at_the_next_call():
    layer = keras.layers.Activation("relu")
    function, x = autobatch.batch(lambda x: layer(x)), tf.constant([[-1.0]])
    assert function(x).numpy().tolist() == [[0]]
    layer.activation = keras.activations.linear
    assert function(x).numpy().tolist() == [[-1]]


def test_shared_work_that_can_raise_runs_only_where_it_is_reached(run):
    def guarded(x):
        return tf.linalg.inv(np.zeros((2, 2)))[0, 0] if x > 10 else x

    assert run(guarded, [1.0, 2.0]).tolist() == [1, 2]


def test_in_tensorflow_code_an_augmented_assignment_makes_a_new_tensor():
    def shift(x):
        before = x
        x += 1
        return tf.abs(x - before)

    assert autobatch.batch(shift)(tf.zeros((1, 2))).numpy().tolist() == [[1, 1]]


def test_xla_does_not_regroup_a_division():
    backend = autobatch.TensorFlowBackend(jit_compile=True)
    assert_division_is_exact(lambda function: autobatch.batch(function, backend=backend))
