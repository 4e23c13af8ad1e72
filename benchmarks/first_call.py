"""The first call of each program in a new process, against Numba's. Imports are not counted."""

import subprocess
import sys
import time

import numpy as np
from timing import Table, command_line
from workloads import fresh, scalar

MODULES = {name: module for module in (scalar, fresh) for name in module.CASES}


def first_call(who, name, members):
    function, make_args = MODULES[name].CASES[name]
    args = make_args(np.random.default_rng(0), members)
    if who == "autobatch":
        import autobatch

        began = time.perf_counter()
        autobatch.batch(function)(*args)
    else:
        from against_numba import jitted, parallel_loop

        began = time.perf_counter()
        parallel_loop(jitted(MODULES[name])[name], args, plain=function)
    return time.perf_counter() - began


def in_new_process(who, name, members):
    script = f"import first_call; print(first_call.first_call({who!r}, {name!r}, {members}))"
    return float(subprocess.check_output([sys.executable, "-c", script], cwd=sys.path[0]))


if __name__ == "__main__":
    options = command_line(__doc__, members=10_000)
    table = Table("Numba", options.repeats)
    for name in options.names or MODULES:
        table.record(
            name, *(in_new_process(x, name, options.members) for x in ("autobatch", "numba"))
        )
    table.close()
