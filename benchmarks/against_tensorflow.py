"""The masked engine against TensorFlow Probability's auto_batching, and tf.vectorized_map."""

import functools

import numpy as np
import tensorflow as tf
from ode_step import van_der_pol_step
from tensorflow_probability.python.experimental import auto_batching as peer
from timing import Table, command_line
from workloads import scalar

import autobatch

MODES = ("NumPy", "eager", "graph", "XLA")


def peer_fibonacci():
    context = peer.frontend.Context()

    @context.batch(type_inference=lambda types: types[0])
    def fibonacci(n):
        if n <= 1:
            return 1
        else:
            return fibonacci(n - 2) + fibonacci(n - 1)

    return fibonacci


def peer_collatz():
    """The peer has no loops, so this is a tail call."""
    context = peer.frontend.Context()

    @context.batch(type_inference=lambda types: types[0])
    def collatz(n, steps):
        if n <= 1:
            return steps
        elif n % 2 < 1:
            return collatz(n // 2, steps + 1)
        else:
            return collatz(3 * n + 1, steps + 1)

    return lambda n, **keywords: collatz(n, n * 0, **keywords)


def in_mode(mode, function, n):
    """A call of `function` on `n`, whose graph is built ahead if the mode has one."""
    if mode == "NumPy":
        return lambda: function(n)
    n = tf.constant(n)
    if mode != "eager":
        function = tf.function(function, autograph=False, jit_compile=mode == "XLA")
    return lambda: function(n).numpy()


def against_probability(options):
    table = Table("TensorFlow Probability", options.repeats)
    for name, make_peer in (("fibonacci", peer_fibonacci), ("collatz", peer_collatz)):
        function, make_args = scalar.CASES[name]
        for mode in MODES if name in (options.names or [name]) else ():
            (n,) = make_args(np.random.default_rng(0), options.members)
            if name == "fibonacci" and mode in ("NumPy", "eager"):
                n = np.minimum(n, 10)
            backend = (
                peer.numpy_backend.NumpyBackend()
                if mode == "NumPy"
                else peer.tf_backend.TensorFlowBackend()
            )
            theirs = functools.partial(make_peer(), max_stack_depth=20, backend=backend)
            ours = autobatch.batch(function, engine="masked", max_stack_depth=20)
            if mode == "XLA":
                ours = results_only(ours.options(errors="status"))
            table.add(f"{name}, {mode}", in_mode(mode, ours, n), in_mode(mode, theirs, n))
    table.close()


def results_only(function):
    return lambda n: function(n)[0]


def collatz(n):
    def step(n, steps):
        return tf.where(tf.equal(n % 2, 0), n // 2, 3 * n + 1), steps + 1

    return tf.while_loop(lambda n, _: tf.not_equal(n, 1), step, (n, tf.zeros_like(n)))[1]


def gcd(a, b):
    return tf.while_loop(lambda _, b: tf.not_equal(b, 0), lambda a, b: (b, a % b), (a, b))[0]


def mandelbrot(cr, ci):
    def step(zr, zi, count):
        return zr * zr - zi * zi + cr, 2.0 * zr * zi + ci, count + 1

    def inside(zr, zi, count):
        return (count < 256) & (zr * zr + zi * zi <= 4.0)

    return tf.while_loop(inside, step, (tf.zeros_like(cr), tf.zeros_like(cr), 0))[2]


def kepler(mean_anomaly, eccentricity):
    def step(angle, _, count):
        change = (angle - eccentricity * tf.sin(angle) - mean_anomaly) / (
            1.0 - eccentricity * tf.cos(angle)
        )
        return angle - change, change, count + 1

    one = tf.ones_like(mean_anomaly)
    return tf.while_loop(
        lambda _, change, count: (count < 100) & (abs(change) >= 1e-12), step, (one * np.pi, one, 0)
    )[0]


def van_der_pol(mu, start):
    def step(*state):
        return van_der_pol_step(tf, mu, *state)

    zero = tf.zeros_like(start)
    return tf.while_loop(lambda t, *_: t < 5.0, step, (zero, zero + 0.01, start, zero))[2:]


def against_vectorized_map(options):
    for engine in ("masked", "auto"):
        print(f'\nengine="{engine}", called eagerly:')
        table = Table("tf.vectorized_map", options.repeats)
        for one in (collatz, gcd, mandelbrot, kepler, van_der_pol):
            if (name := one.__name__) in (options.names or [name]):
                function, make_args = scalar.CASES[name]
                args = tuple(map(tf.constant, make_args(np.random.default_rng(0), options.members)))
                theirs = tf.function(
                    lambda args, one=one: tf.vectorized_map(lambda xs: one(*xs), args)
                )
                ours = autobatch.batch(function, engine=engine)
                table.add(name, functools.partial(ours, *args), functools.partial(theirs, args))
        table.close()


if __name__ == "__main__":
    chosen = command_line(__doc__, members=1000)
    against_vectorized_map(chosen)
    if chosen.members <= 1000:
        against_probability(chosen)
