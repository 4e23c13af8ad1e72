import tracemalloc

import numpy as np
import pytest

import autobatch
from autobatch.engines.stackless import execution
from autobatch.instructions import INT
from benchmarks.workloads import scalar


def test_sibling_calls_run_as_one_wider_call():
    widths = []
    leaf = autobatch.primitive(lambda n: widths.append(len(n)) or n + 1, returns=INT)

    def count(depth):
        return leaf(depth) if depth == 0 else count(depth - 1) + count(depth - 1)

    assert autobatch.batch(count, engine="stackless")([5, 5, 5]).tolist() == [32] * 3
    assert widths == [96]


def test_wide_calls_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(execution, "MEMORY_BYTES", 1 << 20)
    function = autobatch.batch(scalar.fibonacci, engine="stackless")
    function([3])
    tracemalloc.start()
    result = function(np.full(100, 19))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(result.tolist()) == {6765} and peak < 3 << 20


def test_the_failure_is_that_of_the_first_sibling_though_the_second_fails_sooner():
    def walk(n):
        if n == 0:
            raise KeyError
        return 1 // (n + 1) + walk(n - 1) + walk(-1)

    with pytest.raises(KeyError):
        autobatch.batch(walk, engine="stackless")([4])
