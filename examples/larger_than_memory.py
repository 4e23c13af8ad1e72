"""Run a batch that is larger than the memory of all the workers together, on a Dask cluster."""

import dask
import dask.array as da
import numpy as np
from dask.utils import format_bytes
from distributed import Client, LocalCluster

import autobatch

WORKERS, MEMORY_EACH = 2, 500 << 20
MEMBERS, BLOCK = 80_000_000, 2_000_000


@autobatch.batch
def gcd(a, b):
    return a if b == 0 else gcd(b, a % b)


def main():
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=MEMORY_EACH,
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster):
        random = da.random.default_rng(0)
        a, b = (random.integers(1, 10**4, MEMBERS, chunks=BLOCK) for _ in range(2))
        print(f"The batch takes {format_bytes(a.nbytes + b.nbytes)}.")
        print(f"The workers have {format_bytes(WORKERS * MEMORY_EACH)} between them.")

        # Nothing has run yet. Each block is made, used and dropped on the way to the two totals.
        divisors = gcd(a, b)
        coprime, largest = dask.compute((divisors == 1).mean(), divisors.max())

    print(
        f"Of {MEMBERS:,} random pairs, {coprime:.2%} are coprime; 6 / pi**2 is {6 / np.pi**2:.2%}."
    )
    print(f"The largest common divisor is {largest:,}.")


if __name__ == "__main__":
    main()
