"""Programs that draw random numbers, against the same source in Numba with NumPy's generator.

Numba runs on every core, with one `numpy.random.Generator` for each. Its members therefore share
streams, which is its fastest way, while each of ours has its own.
"""

import functools
import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from timing import Table, best_times, command_line

import autobatch
from autobatch import random


def random_walk(rng):
    """The number of steps until a Gaussian walk leaves an interval."""
    position, steps = 0.0, 0
    while abs(position) < 10.0:
        position += rng.normal()
        steps += 1
    return steps


def rejection(rng):
    """A draw from a density with a narrow peak, under a flat envelope."""
    while True:
        x = rng.uniform(-5.0, 5.0)
        if rng.random() * (1.0 + 400.0 * x * x) < 1.0:
            return abs(x)


def queue(rng):
    """The wait of the 50th customer at one server."""
    wait = 0.0
    for _ in range(50):
        wait = max(0.0, wait + rng.gamma(2.0, 0.4) - rng.exponential())
    return wait


def dice(rng):
    """The number of rolls until a double six."""
    rolls = 1
    while rng.integers(1, 7) + rng.integers(1, 7) < 12:
        rolls += 1
    return rolls


@autobatch.batch
def batched(program, key):
    return program(random.Generator(key))


@numba.njit(nogil=True)
def fill(program, rng, results):
    for at in range(len(results)):
        results[at] = program(rng)


def with_numba(program, members, pool):
    results, threads = np.empty(members), numba.get_num_threads()
    parts = np.array_split(results, threads)
    list(pool.map(fill, [program] * threads, np.random.default_rng(0).spawn(threads), parts))
    return results


def main():
    options = command_line(__doc__, members=100_000)
    keys, pool = random.keys(0, options.members), ThreadPoolExecutor()
    table = Table("Numba", options.repeats)
    for program in (random_walk, rejection, queue, dice):
        if program.__name__ not in (options.names or [program.__name__]):
            continue
        runs = (
            functools.partial(batched, program, keys),
            functools.partial(with_numba, numba.njit(program), options.members, pool),
        )
        mine, other = (run() for run in runs)
        if abs(mine.mean() - other.mean()) > 5 * math.sqrt(2 * other.var() / options.members):
            raise SystemExit(f"{program.__name__}: the means are {mine.mean()} and {other.mean()}")
        table.record(program.__name__, *best_times(runs, options.repeats))
    table.close()


if __name__ == "__main__":
    main()
