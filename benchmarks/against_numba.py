"""The native engine against the same source under numba.njit, in a prange loop on all cores."""

import functools
import types

import numba
import numpy as np
from timing import Table, command_line, parts
from workloads import assorted, fresh, scalar

import autobatch


def jitted(module):
    """The module's globals, with every function compiled by Numba."""
    scope = dict(vars(module))
    for name, value in vars(module).items():
        if isinstance(value, types.FunctionType):
            scope[name] = numba.njit(types.FunctionType(value.__code__, scope, name))
    return scope


def parallel_loop(function, args, plain):
    """The Python function `plain` tells the types of the results. Raises if Numba refuses."""
    rows = [np.asarray(x) for x in parts(plain(*(x[0] for x in args)))]
    inputs, outputs = ([f"{x}{at}" for at in range(len(y))] for x, y in (("a", args), ("r", rows)))
    scope = {"function": function, "prange": numba.prange}
    exec(
        f"def loop({', '.join(inputs + outputs)}):\n"
        f"    for i in prange(len(a0)):\n"
        f"        {', '.join(f'{x}[i]' for x in outputs)} = "
        f"function({', '.join(f'{x}[i]' for x in inputs)})",
        scope,
    )
    loop = numba.njit(parallel=True)(scope["loop"])

    def run():
        results = [np.empty((len(args[0]), *x.shape), x.dtype) for x in rows]
        loop(*args, *results)
        return results if len(results) > 1 else results[0]

    run()
    return run


def main():
    options = command_line(__doc__, members=100_000)
    for module in (scalar, assorted, fresh):
        table, compiled = Table("Numba", options.repeats), jitted(module)
        for name, (function, make_args) in module.CASES.items():
            if name in (options.names or module.CASES):
                args = make_args(np.random.default_rng(0), options.members)
                ours = autobatch.batch(function)
                table.add(
                    name,
                    functools.partial(ours, *args),
                    parallel_loop(compiled[name], args, function),
                )
        table.close()


if __name__ == "__main__":
    main()
