import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from benchmarks.workloads.awkward import runaway, triangle
from benchmarks.workloads.scalar import collatz
from tests.engines import runaways

ROOT = Path(__file__).parents[2]


def test_recursion_works_ten_thousand_deep_and_no_deeper(batch):
    assert batch(triangle)([3, 10_000]).tolist() == [6, 50_005_000]
    with pytest.raises(RecursionError, match="max_stack_depth"):
        batch(triangle)([3, 10_001])


def test_max_stack_depth_sets_the_limit_for_each_member(batch_everywhere):
    result, status = batch_everywhere(triangle, max_stack_depth=20, errors="status")(range(40))
    assert status.ok.tolist() == [n <= 20 for n in range(40)]
    assert result[20] == 210


def test_runaway_recursion_raises_for_the_first_such_member(batch):
    with pytest.raises(RecursionError, match="member 1 "):
        batch(runaway)([0, *[5] * 200])


def test_a_failure_is_raised_though_a_later_member_would_never_finish(batch):
    def wait(n):
        while n != 0:
            n = n - 1 if n > 0 else -1
        return 1 // n

    with pytest.raises(ZeroDivisionError, match="member 0 "):
        batch(wait)([3, *[-1] * 99])


def test_runaway_recursion_raises_within_a_gibibyte(batch):
    """The native engine tries every case. The others are too slow to go 100,000 deep in a test."""
    engine = batch.keywords["engine"]
    names = [x for x in runaways.CASES if engine == "native" or "huge" not in x or "frames" in x]
    for some in (names[:-2], names[-2:-1], names[-1:]):
        command = [sys.executable, "-m", runaways.__name__, engine, *some]
        assert int(subprocess.check_output(command, cwd=ROOT)) < 1024


def test_ctrl_c_stops_a_run_and_the_function_works_afterwards(batch):
    function = batch(collatz)
    assert function([6]) == 8
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        function(np.zeros(10_000, int))
    assert function(np.full(10_000, 27)).tolist() == [111] * 10_000
