"""The peak memory of a large fibonacci batch, beyond its input and output. Needs Linux."""

import re
from pathlib import Path

import numpy as np
from timing import command_line
from workloads import scalar

import autobatch


def mebibytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main():
    members = command_line(__doc__, members=10_000_000).members
    function, make_args = scalar.CASES["fibonacci"]
    (n,) = make_args(np.random.default_rng(0), members)
    before = mebibytes("VmRSS")
    result = autobatch.batch(function)(n)
    extra = mebibytes("VmHWM") - before - result.nbytes / 2**20
    print(f"{members:,} members: {extra:.1f} MiB beyond input and output, compilation included")


if __name__ == "__main__":
    main()
