"""The ways to run a function on TensorFlow."""

import optree
import pytest

import autobatch

tf = pytest.importorskip("tensorflow")


def as_numpy(value):
    return optree.tree_map(lambda x: x.numpy() if tf.is_tensor(x) else x, value)


def specs(args):
    return [tf.TensorSpec((None, *x.shape[1:]), x.dtype) for x in args]


def eagerly(engine, jit_compile=False):
    def run(function, *args, **options):
        backend = autobatch.TensorFlowBackend(jit_compile)
        batched = autobatch.batch(function, engine=engine, backend=backend, **options)
        return batched(*map(tf.constant, args))

    return run


def in_function(function, *args, **options):
    batched = autobatch.batch(function, **options)
    return tf.function(lambda *xs: batched(*xs), input_signature=specs(args))(*args)


def in_session(function, *args, **options):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        holders = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in specs(args)]
        result = autobatch.batch(function, **options)(*holders)
        return session.run(result, dict(zip(holders, args, strict=True)))


MODES = {
    "auto": eagerly("auto"),
    "stackless": eagerly("stackless"),
    "masked": eagerly("masked"),
    "xla": eagerly("auto", jit_compile=True),
    "function": in_function,
    "session": in_session,
}
