"""One decorator runs a recursive function over a million inputs."""

import time

import numpy as np

import autobatch


@autobatch.batch
def fibonacci(n):
    if n <= 1:
        return 1
    return fibonacci(n - 2) + fibonacci(n - 1)


print(fibonacci(np.array([6, 7, 8, 9])))

n = np.random.default_rng(0).integers(5, 17, 1_000_000)
started = time.perf_counter()
result = fibonacci.options(engine="native")(n)
print(f"{len(n):,} members on the native engine: {time.perf_counter() - started:.3f} s")
print(f"The first is fibonacci({n[0]}) = {result[0]}; plain Python gives {fibonacci(int(n[0]))}.")
