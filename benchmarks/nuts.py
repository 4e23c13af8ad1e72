"""The No-U-Turn Sampler against those of BlackJAX, NumPyro and TensorFlow Probability.

All run in float64 from the same points in the posterior, with one step size, unit masses and no
adaptation. A useful gradient is one that a chain's own trajectory needed.
"""

import time
import warnings

import arviz
import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.infer.hmc
import tensorflow as tf
import tensorflow_probability as tfp
from timing import command_line, print_heading, print_row
from workloads import tensor

from autobatch import mcmc


def gaussian(xp, q):
    return -0.5 * xp.einsum("...i,...i->...", q, q @ tensor.PRECISION)


def logistic(xp, q):
    logits = q @ tensor.FEATURES.T
    softplus = tf.nn.softplus if xp is tf else jax.nn.softplus
    each = tensor.LABELS * logits - softplus(logits)
    return xp.einsum("...i->...", each) - 0.5 * xp.einsum("...i,...i->...", q, q)


# Each has the peers' form of its density, a step size and a number of draws.
TARGETS = {"gaussian": (gaussian, 0.08, 24), "logistic": (logistic, 0.04, 24)}


def ours(name, initial):
    _, step_size, draws = TARGETS[name]

    def run():
        samples = mcmc.nuts(
            getattr(tensor, name), initial, seed=1, draws=draws, warmup=0, step_size=step_size
        )
        return samples.draws, samples.stats["n_steps"]

    return run


def blackjax_chain(density, step_size, draws):
    kernel = blackjax.nuts(density, step_size, jnp.ones(tensor.DIMENSION))

    def step(state, key):
        state, info = kernel.step(key, state)
        return state, (state.position, info.num_integration_steps)

    return lambda key, q: jax.lax.scan(step, kernel.init(q), jax.random.split(key, draws))[1]


def numpyro_chain(density, step_size, draws):
    start, sample = numpyro.infer.hmc.hmc(lambda q: -density(q), algo="NUTS")

    def step(state, _):
        state = sample(state)
        return state, (state.z, state.num_steps)

    def chain(key, q):
        fixed = {"adapt_step_size": False, "adapt_mass_matrix": False}
        return jax.lax.scan(
            step, start(q, 0, step_size=step_size, rng_key=key, **fixed), length=draws
        )[1]

    return chain


def with_jax(make_chain, together):
    def prepare(name, initial):
        density, *settings = TARGETS[name]
        chain = make_chain(lambda q: density(jnp, q), *settings)
        in_turn = lambda *args: jax.lax.map(lambda x: chain(*x), args)  # noqa: E731
        chains = jax.jit(jax.vmap(chain) if together else in_turn)
        args = jax.random.split(jax.random.key(1), len(initial)), initial
        compiled = chains.lower(*args).compile()
        return lambda: jax.block_until_ready(compiled(*args))

    return prepare


def with_tfp(name, initial):
    density, step_size, draws = TARGETS[name]
    kernel = tfp.mcmc.NoUTurnSampler(lambda q: density(tf, q), np.float64(step_size))

    @tf.function(jit_compile=True, autograph=False)
    def chains(q, count):
        trace = lambda _, results: results.leapfrogs_taken  # noqa: E731
        return tfp.mcmc.sample_chain(count, q, kernel=kernel, trace_fn=trace, seed=1)

    return lambda: [np.swapaxes(x, 0, 1) for x in chains(tf.constant(initial), draws)]


SAMPLERS = {
    "autobatch": ours,
    "BlackJAX, vmap": with_jax(blackjax_chain, together=True),
    "BlackJAX, lax.map": with_jax(blackjax_chain, together=False),
    "NumPyro, vmap": with_jax(numpyro_chain, together=True),
    "NumPyro, lax.map": with_jax(numpyro_chain, together=False),
    "TensorFlow Probability, XLA": with_tfp,
}


def main():
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "More chains")
    options = command_line(__doc__, members=256)
    for name in options.names or TARGETS:
        start = np.zeros((options.members, tensor.DIMENSION))
        initial = mcmc.nuts(getattr(tensor, name), start, seed=0, draws=1, warmup=40).draws[:, 0]
        print_heading(name, "Gradients a second", "Effective samples a second", "Ours over this")
        rates = []
        for sampler, prepare in SAMPLERS.items():
            run, seconds = prepare(name, initial), []
            for _ in range(2):
                began = time.perf_counter()
                draws, steps = map(np.asarray, run())
                seconds.append(time.perf_counter() - began)
            # The median over the coordinates, since the chains are short.
            effective = np.median(arviz.ess(arviz.from_dict(posterior={"x": draws}))["x"])
            rates.append(steps.sum() / min(seconds))
            shown = f"{rates[-1]:,.0f}", f"{effective / min(seconds):,.0f}"
            print_row(sampler, *shown, f"{rates[0] / rates[-1]:.1f}")


if __name__ == "__main__":
    main()
