import autobatch
from autobatch import NumpyBackend
from autobatch.engines.masked import engine
from autobatch.instructions import INT
from benchmarks.workloads import awkward


class Counting(NumpyBackend):
    """Notes the rows that each scatter writes."""

    def __init__(self):
        object.__setattr__(self, "rows", [])

    def scatter(self, table, rows, values, needed=None):
        self.rows.append(len(rows))
        result = super().scatter(table, rows, values)
        assert result is table
        return result


def test_members_at_different_depths_run_together():
    seen = []
    note = autobatch.primitive(lambda level: seen.append(level.tolist()) or level, returns=INT)

    def descend(n, level):
        return note(level) if n == 0 else descend(n - 1, level + 1) + 1

    assert autobatch.batch(descend, engine="masked")([1, 40, 7], 0).tolist() == [2, 80, 14]
    assert seen == [[1, 40, 7]]


def test_a_push_costs_in_proportion_to_the_batch_however_deep_the_stack():
    backend = Counting()
    autobatch.batch(awkward.triangle, engine="masked", backend=backend)([2000] * 5)
    assert backend.rows.count(5) <= 2 * 4001
    # The rest is the copying of stacks that double.
    assert sum(x for x in backend.rows if x != 5) < 2 * 5 * 2 * 2000


def test_members_run_in_smaller_groups_when_their_stacks_do_not_fit(monkeypatch):
    monkeypatch.setattr(engine, "_MOST_STACK_BYTES", 100_000)
    result = autobatch.batch(awkward.triangle, engine="masked")(range(0, 300, 5))
    assert result.tolist() == [n * (n + 1) // 2 for n in range(0, 300, 5)]
