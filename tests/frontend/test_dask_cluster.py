"""Dask arrays on a cluster of real processes, on loopback."""

import linecache
import os
import re
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import autobatch
from autobatch.engines.native.workers import thread_count
from autobatch.frontend import compilation

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

ROOT = Path(__file__).parents[2]
# The scheduler opens an HTTP port even so, and the usual one may be taken.
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
N = np.arange(1, 41)
CELL = """
import autobatch

class TooLong(Exception):
    pass

LIMIT = 200

def step(n):
    return n // 2 if n % 2 == 0 else 3 * n + 1

@autobatch.batch
def collatz(n):
    if n < 0:
        return collatz(-n)
    for taken in range(LIMIT):
        if n == 1:
            return taken
        n = step(n)
    raise TooLong(f"still at {n}")

@autobatch.primitive
def inner(rows):
    return collatz(rows)

outer = autobatch.batch(lambda n: inner(n) + 1)
"""


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", scheduler_kwargs=NO_DASHBOARD
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def notebook(monkeypatch):
    """The globals of a cell that was run in `__main__`, whose source only this process has."""
    monkeypatch.setitem(
        linecache.cache, "<cell>", (len(CELL), None, CELL.splitlines(True), "<cell>")
    )
    scope = {"__name__": "__main__"}
    exec(compile(CELL, "<cell>", "exec"), scope)
    return scope


def test_a_notebooks_function_runs_on_workers_that_lack_its_source(client, notebook):
    lazy = [notebook[name](da.from_array(N, 7)) for name in ("collatz", "outer")]
    expected = [notebook["collatz"](n) for n in N.tolist()]
    notebook["step"] = lambda n: 1
    found, nested = client.compute(lazy, sync=True)
    assert found.tolist() == (nested - 1).tolist() == expected


def test_an_error_comes_back_with_its_class_its_line_and_its_index(client, notebook):
    notebook["LIMIT"] = 111
    with pytest.raises(notebook["TooLong"], match="still at 1") as caught:
        client.compute(notebook["collatz"](da.from_array(N, 7)), sync=True)
    assert caught.value.__notes__ == ["raised for member 26 of the batch: collatz(27)"]
    assert traceback.extract_tb(caught.tb)[-1].line.startswith("raise TooLong")

    _, status = notebook["collatz"].options(errors="status")(da.from_array(N, 7))
    with client.as_current():
        assert np.flatnonzero(~status.ok.compute()).tolist() == [26]
        assert status.error(26).__notes__ == caught.value.__notes__


def test_each_worker_compiles_once(client):
    def count_compilations(dask_worker):
        built, engine = vars(dask_worker).setdefault("built", []), compilation.NativeEngine
        compilation.NativeEngine = lambda *args: built.append(None) or engine(*args)

    client.run(count_compilations)
    table = np.arange(3.0)
    function = autobatch.batch(lambda n, scale: {"value": table[n % 3] * scale})
    for scale in (2, 3):
        table += 1
        found = client.compute(function(da.from_array(N, 1), scale)["value"], sync=True)
        np.testing.assert_array_equal(found, table[N % 3] * scale)
    assert set(client.run(lambda dask_worker: len(dask_worker.built)).values()) == {1}


def test_a_task_keeps_to_one_core(client):
    threads = autobatch.per_example(lambda n: thread_count())
    found = client.compute(autobatch.batch(lambda n: threads(n))(da.from_array(N, 7)), sync=True)
    assert set(found) == {int(os.environ.get("AUTOBATCH_THREADS", 1))}


def test_the_loss_of_a_worker_loses_no_member(client, tmp_path):
    def crash_once(block):
        if 25 in block:
            try:
                (tmp_path / "crashed").touch(exist_ok=False)
            except FileExistsError:
                return block
            os._exit(1)
        return block

    before = set(client.run(os.getpid).values())
    crashing = autobatch.primitive(crash_once)
    squares = autobatch.batch(lambda n: crashing(n) ** 2)(da.from_array(N, 2))
    np.testing.assert_array_equal(client.compute(squares, sync=True), N**2)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_the_example_runs_a_batch_larger_than_memory():
    command = [sys.executable, "examples/larger_than_memory.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert re.search(r"60\.[78]\d% are coprime", run.stdout), run.stderr
    assert "Restarting worker" not in run.stderr
