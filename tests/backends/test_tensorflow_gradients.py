import math

import numpy as np
import pytest

import autobatch

tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip("keras")


def gradients(compute, *sources):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        loss = tf.reduce_sum(compute())
    return tape.gradient(loss, sources)


def power(x, n):
    if n == 0:
        return 1.0
    return power(x, n // 2) * power(x, n // 2) * (x if n % 2 else 1.0)


def test_a_tape_differentiates_through_recursion():
    x, n = tf.constant([1.5, -2.0, 3.0], tf.float64), np.array([5, 3, 0])
    (found,) = gradients(lambda: autobatch.batch(power)(x, n), x)
    assert isinstance(found, tf.Tensor)
    np.testing.assert_allclose(found, n * x.numpy() ** (n - 1))


def test_a_tape_differentiates_through_a_loop_to_a_closed_over_variable():
    rate = tf.Variable(1.1, dtype=tf.float64)

    def grow(x):
        while x < 2:
            x = x * rate
        return x

    (found,) = gradients(lambda: autobatch.batch(grow)(np.array([1.0, 1.9, 5.0])), rate)
    np.testing.assert_allclose(found, 8 * 1.1**7 + 1.9)


def test_a_branch_not_taken_gives_no_nan():
    def piecewise(x):
        if x > 0:
            return math.sqrt(x) + math.log2(x) + x**0.5 + x % 3 + math.copysign(x, -1)
        return 1 / x if x < 0 else 3 * x

    x = tf.constant([0.0, -2.0, 4.0], tf.float64)
    (found,) = gradients(lambda: autobatch.batch(piecewise)(x), x)
    np.testing.assert_allclose(found, [3, -0.25, 0.5 + 1 / (4 * math.log(2))])


def test_a_recursive_network_has_the_gradients_of_the_loop():
    embedding, layer = (
        tf.Variable(tf.random.stateless_normal((5, 4), (1, 2))),
        keras.layers.Dense(4),
    )
    layer.build((None, 8))

    def encode(children, node):
        if children[node, 0] < 0:
            return embedding[node]
        left, right = encode(children, children[node, 0]), encode(children, children[node, 1])
        return tf.tanh(layer(tf.concat([left, right], 0)[None])[0])

    leaf = [-1, -1]
    trees = np.array([[leaf, leaf, leaf, [0, 1], [3, 2]], [leaf, leaf, [1, 0], leaf, [3, 2]]] * 2)
    roots, sources = np.array([4, 4, 3, 1]), (embedding, layer.kernel.value)
    found = gradients(lambda: autobatch.batch(encode)(trees, roots), *sources)
    wanted = gradients(lambda: tf.stack([*map(encode, trees, roots)]), *sources)
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(a), tf.convert_to_tensor(b), atol=1e-5)


def test_forward_mode_works():
    x = tf.constant([1.5, 2.0], tf.float64)
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
        y = autobatch.batch(power)(x, 3)
    np.testing.assert_allclose(forward.jvp(y), [6.75, 12])


@pytest.mark.parametrize(
    "options",
    [{"engine": "native"}, {"engine": "masked"}, {"backend": autobatch.TensorFlowBackend(True)}],
    ids=["native", "masked", "xla"],
)
def test_asking_another_engine_for_a_gradient_is_a_clear_error(options):
    x, scale = tf.constant([1.5, 2.0]), tf.Variable(2.0)
    hidden = autobatch.primitive(lambda x: x * scale)
    for compute, source in (
        (lambda: autobatch.batch(power, **options)(x, 3), x),
        (lambda: autobatch.batch(lambda n: n * scale, **options)(np.ones(2)), scale),
        (lambda: autobatch.batch(lambda n: hidden(n), **options)(np.ones(2, np.float32)), scale),
    ):
        with pytest.raises(LookupError, match="stackless"):
            gradients(compute, source)


def test_asking_for_a_gradient_in_a_graph_is_a_clear_error():
    function = autobatch.batch(power)
    with pytest.raises(LookupError, match="stackless"):
        tf.function(lambda x: gradients(lambda: function(x, 3), x), autograph=False)(
            tf.constant([1.5])
        )


@pytest.mark.parametrize("mark", [autobatch.primitive, autobatch.per_example])
def test_a_gradient_through_code_outside_tensorflow_is_a_clear_error(mark):
    x, sine = tf.constant([1.5, 2.0], tf.float64), mark(lambda x: np.sin(x))
    with pytest.raises(LookupError, match="not TensorFlow code"):
        gradients(lambda: autobatch.batch(lambda x: x + sine(x))(x), x)


def test_a_gradient_that_would_be_dropped_is_a_clear_error():
    scale, x = tf.Variable(2.0, dtype=tf.float64), tf.constant([1.5, 2.0], tf.float64)
    steep = tf.custom_gradient(lambda x: (tf.identity(x), lambda upstream: upstream * 7))
    with pytest.raises(autobatch.UnsupportedError, match="custom gradient"):
        gradients(lambda: autobatch.batch(lambda x: steep(x))(x), x)
    declared = autobatch.primitive(lambda x: x * scale, returns=autobatch.TensorType(float))
    for hidden in (declared, autobatch.per_example(lambda x: x * scale)):
        with pytest.raises(TypeError, match="gradient would be lost"):
            gradients(lambda: autobatch.batch(lambda x: hidden(x))(np.ones(2)), scale)  # noqa: B023
