"""Programs on arrays against parallel Numba, and others against the Python loop."""

import functools

import numba
import numpy as np
from against_numba import jitted, parallel_loop
from threadpoolctl import threadpool_limits
from timing import Table, command_line, python_loop
from workloads import everyday, scalar, tensor

import autobatch


def main():
    options = command_line(__doc__, members=None)
    for module, members, peer in (
        (tensor, 256, "Numba"),
        (everyday, 10_000, "Python loop"),
        (scalar, 32, "Python loop"),
    ):
        table = Table(peer, options.repeats)
        for name, (function, make_args) in module.CASES.items():
            if name not in (options.names or module.CASES):
                continue
            args = make_args(np.random.default_rng(0), options.members or members)
            theirs = python_loop(function, args)
            if peer == "Numba":
                try:
                    theirs = parallel_loop(jitted(module)[function.__name__], args, function)
                except numba.errors.NumbaError:
                    name += " (Numba refuses it: against the loop)"
            # Numba's threads each call BLAS, which is fastest for it on one thread.
            with threadpool_limits(1, "blas"):
                table.add(name, functools.partial(autobatch.batch(function), *args), theirs)
        table.close()


if __name__ == "__main__":
    main()
