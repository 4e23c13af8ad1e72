"""Recursions that never end. As a script, it runs some and prints the peak memory in MiB."""

import re
import sys
from pathlib import Path

import numpy as np

import autobatch


def narrow(n):
    return 0 if n < 0 else narrow(n + 1) * 0.5 + n


def wide(n):
    return 0 if n < 0 else wide(n + 1) + wide(n + 2)


def with_frames(size):
    def deeper(n, row):
        return row[0] if n < 0 else deeper(n + 1, following := row * 0.5 + n) + following[n % size]

    return lambda n: deeper(n, np.ones(size))


CASES = {
    "wide": (wide, {}),
    "narrow, each with a status": (narrow, {"errors": "status"}),
    "wide, each with a status": (wide, {"errors": "status"}),
    "narrow, with a huge limit": (narrow, {"max_stack_depth": 10**12}),
    "wide, with a huge limit": (wide, {"max_stack_depth": 10**12}),
    "small frames": (with_frames(30), {}),
    "large frames": (with_frames(100_000), {}),
    "large frames, with a huge limit": (with_frames(2000), {"max_stack_depth": 10**12}),
}


def error_of(name, engine):
    function, options = CASES[name]
    try:
        return autobatch.batch(function, engine=engine, **options)(np.arange(200))[1].error(199)
    except RecursionError as error:
        return error


if __name__ == "__main__":
    for name in sys.argv[2:]:
        assert isinstance(error_of(name, sys.argv[1]), RecursionError), name
    # The peak that getrusage gives would start from the parent's.
    print(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10)
