import numpy as np

import autobatch
from autobatch import NumpyBackend
from autobatch.engines.masked import engine
from benchmarks.workloads import awkward, scalar


class Counting(NumpyBackend):
    """Counts the additions of int64 batches, and notes the rows that each scatter writes."""

    def __init__(self):
        object.__setattr__(self, "seen", {"additions": 0, "rows": []})

    def apply(self, op, args, attrs):
        self.seen["additions"] += op.name == "add" and args[0].dtype == np.int64
        return super().apply(op, args, attrs)

    def scatter(self, table, rows, values):
        self.seen["rows"].append(len(rows))
        result = super().scatter(table, rows, values)
        assert result is table
        return result


def test_members_at_different_depths_run_together():
    backend = Counting()
    result = autobatch.batch(scalar.fibonacci, engine="masked", backend=backend)([3, 7, 4, 5])
    assert result.tolist() == [3, 21, 5, 8]
    # The largest member alone needs 20 additions, and all four apart need 33.
    assert backend.seen["additions"] <= 22


def test_a_push_costs_in_proportion_to_the_batch_however_deep_the_stack():
    backend = Counting()
    autobatch.batch(awkward.triangle, engine="masked", backend=backend)([2000] * 5)
    assert backend.seen["rows"].count(5) == 2 * 2000
    # The rest is the copying of stacks that double.
    assert sum(backend.seen["rows"]) < 4 * 5 * 2 * 2000


def test_members_run_in_smaller_groups_when_their_stacks_do_not_fit(monkeypatch):
    monkeypatch.setattr(engine, "_MOST_STACK_BYTES", 100_000)
    result = autobatch.batch(awkward.triangle, engine="masked")(range(0, 300, 5))
    assert result.tolist() == [n * (n + 1) // 2 for n in range(0, 300, 5)]
