import functools

import numpy as np
import optree
import pytest
import tensorflow as tf

import autobatch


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


@pytest.fixture(params=MODES)
def run(request):
    """Runs a function on NumPy arguments in one of TensorFlow's modes, and gives NumPy back."""

    def call(function, *args, **options):
        return as_numpy(MODES[request.param](function, *map(np.asarray, args), **options))

    call.mode = request.param
    return call


@pytest.fixture(params=["stackless", "masked", "xla"])
def batch_on_tensorflow(request):
    engine = "masked" if request.param == "xla" else request.param
    backend = autobatch.TensorFlowBackend(jit_compile=request.param == "xla")
    return functools.partial(autobatch.batch, engine=engine, backend=backend)
