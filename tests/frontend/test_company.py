"""Threads, processes, and a long life."""

import gc
import os
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import autobatch
from autobatch.engines.native.forms import Forms
from autobatch.frontend.compilation import Compiled
from benchmarks.workloads import scalar
from tests.reference import define


def test_threads_may_call_at_once(batch):
    fibonacci = batch(scalar.fibonacci)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: fibonacci(np.full(3000, n % 8)), range(32)))
    assert [set(x.tolist()) for x in results] == [{scalar.fibonacci(n % 8)} for n in range(32)]


def test_a_forked_child_can_run_and_compile(batch):
    (fibonacci := batch(scalar.fibonacci))(n := np.full(9000, 5))
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        try:
            os._exit(int(fibonacci(n)[-1] + batch(scalar.collatz)(np.full(9000, 27))[-1]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 8 + 111


def test_a_function_that_has_run_can_be_pickled(batch):
    (gcd := batch(scalar.gcd))(*(args := np.array([[12, 9], [18, 6]])))
    assert pickle.loads(pickle.dumps(gcd))(*args).tolist() == [6, 3]


def blocks_in_use():
    gc.collect()
    return sys.getallocatedblocks()


def test_calls_leak_nothing(batch):
    function, x = batch(lambda n: 6 // n), np.arange(-3, 3)
    runs = (function, x[:3]), (function.options(errors="status"), x)
    counts = []
    for _ in range(2):
        for run, members in runs * 1000:
            run(members)
        counts.append(blocks_in_use())
    assert counts[1] - counts[0] < 200


def test_compiling_again_frees_the_old_program_and_its_code():
    def alive():
        gc.collect()
        return sum(type(x) in (Compiled, Forms) for x in gc.get_objects())

    scope, before = define("def f(n):\n    return n * FACTOR"), alive()
    function = autobatch.batch(scope["f"])
    for scope["FACTOR"] in range(40):
        assert function(np.array([2])) == 2 * scope["FACTOR"]
    assert alive() - before <= 2
