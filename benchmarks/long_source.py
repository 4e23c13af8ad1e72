"""How the time of the first call follows the length of the source."""

import os
import runpy
import tempfile
import time

import numpy as np
from timing import print_heading, print_row

import autobatch

SHAPES = {
    "branches": "    if n % {k} == 1:\n        n = n // 2 + {k}\n",
    "loops": "    while n > 9 * {k}:\n        n -= n // {k}\n",
}
LINES = (20, 200, 2000)


def first_call(step, lines, folder):
    body = "".join(step.format(k=at + 2) for at in range(lines // 2))
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=folder, delete=False) as file:
        file.write(f"def f(n):\n{body}    return n\n")
    function, began = runpy.run_path(file.name)["f"], time.perf_counter()
    autobatch.batch(function)(np.arange(32))
    return time.perf_counter() - began


if __name__ == "__main__":
    print_heading("Source", *(f"{lines:,} lines (s)" for lines in LINES), "Again, cached (s)")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AUTOBATCH_CACHE"] = folder
        for name, step in SHAPES.items():
            times = [first_call(step, lines, folder) for lines in (*LINES, LINES[-1])]
            print_row(name, *(f"{x:.2f}" for x in times))
