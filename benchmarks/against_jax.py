"""Calls made eagerly and inside jax.jit, against a jitted vmap of hand-written while_loops."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import while_loop
from ode_step import van_der_pol_step
from timing import Table, command_line
from workloads import scalar

import autobatch


def collatz(n):
    def step(state):
        n, steps = state
        return jnp.where(n & 1 == 0, n >> 1, 3 * n + 1), steps + 1

    return while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def gcd(a, b):
    return while_loop(
        lambda state: state[1] != 0, lambda state: (state[1], state[0] % state[1]), (a, b)
    )[0]


def mandelbrot(cr, ci):
    def inside(state):
        zr, zi, count = state
        return (count < 256) & (zr * zr + zi * zi <= 4.0)

    def step(state):
        zr, zi, count = state
        return zr * zr - zi * zi + cr, 2.0 * zr * zi + ci, count + 1

    return while_loop(inside, step, (0.0, 0.0, 0))[2]


def kepler(mean_anomaly, eccentricity):
    def step(state):
        angle, _, count = state
        residual = angle - eccentricity * jnp.sin(angle) - mean_anomaly
        change = residual / (1.0 - eccentricity * jnp.cos(angle))
        return angle - change, change, count + 1

    return while_loop(lambda s: (s[2] < 100) & (abs(s[1]) >= 1e-12), step, (jnp.pi, 1.0, 0))[0]


def van_der_pol(mu, start):
    def step(state):
        return van_der_pol_step(jnp, mu, *state)

    return while_loop(lambda state: state[0] < 5.0, step, (0.0, 0.01, start, 0.0))[2:]


def waiting(function, args):
    return lambda: jax.block_until_ready(function(*args))


def main():
    jax.config.update("jax_enable_x64", True)
    options = command_line(__doc__, members=100_000)
    for title, wrap in (
        ("Called eagerly", lambda x: x),
        ("Inside jax.jit", jax.jit),
        ('Inside jax.jit, with engine="masked"', lambda x: jax.jit(x.options(engine="masked"))),
    ):
        print(f"\n{title}:")
        table = Table("JAX", options.repeats)
        for peer in (collatz, gcd, mandelbrot, kepler, van_der_pol):
            if (name := peer.__name__) in (options.names or [name]):
                function, make_args = scalar.CASES[name]
                args = jax.device_put(make_args(np.random.default_rng(0), options.members))
                ours, theirs = wrap(autobatch.batch(function)), jax.jit(jax.vmap(peer))
                table.add(name, waiting(ours, args), waiting(theirs, args))
        table.close()


if __name__ == "__main__":
    main()
