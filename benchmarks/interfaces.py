"""One solver through each interface, by the size of the batch, against the Python loop.

Each cell is how many times as fast the interface is. The loop is timed on at most 1,000 members.
"""

import functools

import jax
import numpy as np
import tensorflow as tf
import torch
from timing import best_times, command_line, print_heading, print_row, python_loop

import autobatch
from autobatch import random

SIZES = (1, 32, 1_000, 100_000, 10_000_000)
# An interface is not tried on the next size if that might take longer than this.
MOST_SECONDS = 1


def settle(x, turns):
    for _ in range(turns):
        x = x - 0.1 * (x * x * x - 2.0) / (1.0 + x * x)
    return x


def picky(x, turns):
    if x < 1.01:
        raise ValueError("too small")
    return settle(x, turns)


def noisy(x, turns, key):
    return settle(x + 0.1 * random.Generator(key).normal(), turns)


def slope(x):
    return (x * x * x - 2.0) / (1.0 + x * x)


def stepping(step):
    def solver(x, turns):
        for _ in range(turns):
            x = x - 0.1 * step(x)
        return x

    return solver


def on(convert, function, wait=lambda x: x):
    def prepare(x, turns):
        args = convert(x), convert(turns)
        return lambda: wait(function(*args))

    return prepare


def with_keys(function):
    return lambda x, turns: functools.partial(function, x, turns, random.keys(0, len(x)))


def torch_gradient(x, turns, solver=autobatch.batch(settle)):  # noqa: B008
    return torch.autograd.grad(solver(x.requires_grad_(), turns).sum(), x)


def tape_gradient(x, turns, solver=autobatch.batch(settle)):  # noqa: B008
    with tf.GradientTape() as tape:
        tape.watch(x)
        return tape.gradient(solver(x, turns), x)


def interfaces():
    ours, wait = autobatch.batch(settle), jax.block_until_ready
    context = autobatch.Context().batch(type_inference=lambda types: types[0])(settle)
    return {
        "batch": on(np.asarray, ours),
        "Context": on(np.asarray, context),
        'errors="status", 1% failing': on(np.asarray, autobatch.batch(picky, errors="status")),
        "a random draw first": with_keys(autobatch.batch(noisy)),
        "a primitive in the loop": on(
            np.asarray, autobatch.batch(stepping(autobatch.primitive(slope)))
        ),
        "stackless": on(np.asarray, ours.options(engine="stackless")),
        "masked": on(np.asarray, ours.options(engine="masked")),
        "TensorFlow": on(tf.constant, ours),
        "tf.function": on(tf.constant, tf.function(ours)),
        "XLA": on(tf.constant, ours.options(backend=autobatch.TensorFlowBackend(jit_compile=True))),
        "tf.GradientTape": on(tf.constant, tape_gradient),
        "JAX": on(jax.device_put, ours, wait),
        "jax.jit": on(jax.device_put, jax.jit(ours), wait),
        "PyTorch": on(torch.tensor, ours),
        "PyTorch autograd": on(torch.tensor, torch_gradient),
    }


def members(size, dtype, is_even):
    """Each takes 20 turns, or else one in a hundred takes 1,000 and the others 10."""
    rng = np.random.default_rng(0)
    turns = np.full(size, 20) if is_even else np.where(np.arange(size) % 100 == 31, 1000, 10)
    return rng.uniform(1, 2, size).astype(dtype), turns


def table(dtype, is_even, names):
    sample = members(1000, dtype, is_even)
    (loop,) = best_times([python_loop(settle, sample)], 3)
    each_turn = loop / sample[1].sum()
    title = f"{np.dtype(dtype)}, {'even' if is_even else 'uneven'}"
    print_heading(title, *(f"{size:,}" for size in SIZES))
    for name, prepare in interfaces().items():
        if names and name not in names:
            continue
        cells, last = [], (1000, 0.0)
        for size in SIZES:
            if last[1] * size / max(last[0], 100_000) > MOST_SECONDS:
                cells.append("")
                continue
            run = prepare(*(args := members(size, dtype, is_even)))
            run()
            last = size, best_times([run], 1, rounds=1)[0]
            cells.append(
                np.format_float_positional(
                    each_turn * args[1].sum() / last[1], 2, fractional=False, trim="-"
                )
            )
        print_row(name, *cells)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    options = command_line(__doc__, members=None)
    for dtype, is_even in ((np.float64, True), (np.float32, False)):
        table(dtype, is_even, options.names)
