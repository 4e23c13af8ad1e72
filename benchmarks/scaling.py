"""How the time follows the number of members, and the number of threads."""

import functools
import os

import numpy as np
from timing import best_times, command_line, milliseconds, print_heading, print_row
from workloads import scalar

import autobatch

SIZES = (1_000, 10_000, 100_000, 1_000_000, 10_000_000)


def by_members(repeats):
    print_heading("Program", *(f"{size:,} (ms)" for size in SIZES), "Worst step")
    for name in ("fibonacci", "collatz", "gcd", "mandelbrot", "kepler"):
        function, make_args = scalar.CASES[name]
        ours, rng = autobatch.batch(function), np.random.default_rng(0)
        times = best_times([functools.partial(ours, *make_args(rng, n)) for n in SIZES], repeats)
        print_row(name, *map(milliseconds, times), f"{max(np.divide(times[1:], times[:-1])):.1f}")


def with_threads(count, function, args):
    os.environ["AUTOBATCH_THREADS"] = str(count)
    function(*args)


def lopsided(members, where):
    """Sixteen members hold about 99% of the work."""
    n = np.full(members, 5)
    n[where] = 32
    return scalar.fibonacci, [n]


def by_threads(members, repeats):
    rng = np.random.default_rng(0)
    cases = {name: (f, make(rng, members)) for name, (f, make) in scalar.CASES.items()}
    cases |= {
        "16 heavy members, scattered": lopsided(members, rng.choice(members, 16, replace=False)),
        "16 heavy members, first": lopsided(members, slice(16)),
        "16 heavy members, last": lopsided(members, slice(-16, None)),
    }
    print_heading("Program", "One thread (ms)", "Two threads (ms)", "Ratio")
    for name, (function, args) in cases.items():
        ours = autobatch.batch(function)
        runs = [functools.partial(with_threads, count, ours, args) for count in (1, 2)]
        one, two = best_times(runs, repeats)
        print_row(name, milliseconds(one), milliseconds(two), f"{one / two:.2f}")


if __name__ == "__main__":
    options = command_line(__doc__, members=100_000)
    if "members" in (options.names or ["members"]):
        by_members(options.repeats)
    if "threads" in (options.names or ["threads"]):
        by_threads(options.members, options.repeats)
