import numpy as np
import pytest

from tests.reference import assert_matches_loop, define

SOURCE = """
import types, numpy as np
RATE, TABLE, STEPS, OPTIONS = 2, np.arange(4.0), [1, 2], {"shift": 1}
settings = types.SimpleNamespace(scale=1.0)
def make():
    offset = 0
    def helper(x, extra=1, *, more=1):
        return x + extra + more + offset
    return helper
helper = make()
def f(i):
    return helper(i) * RATE + TABLE[i] + sum(STEPS) + OPTIONS["shift"] + settings.scale + abs(-i)
"""


@pytest.mark.parametrize(
    "change",
    [
        "RATE = 3",
        "RATE = 2.5",
        "del RATE",
        "TABLE[1] = 9",
        "TABLE = np.array([5.0, 6.0, 7.0, 8.0])",
        "TABLE = np.ones(2, np.int32)",
        "STEPS.append(5)",
        "STEPS[0] = 7",
        "OPTIONS['shift'] = 4",
        "settings.scale = -1.0",
        "helper.__closure__[0].cell_contents = 10",
        "helper.__defaults__ = (6,)",
        "helper.__kwdefaults__['more'] = 6",
        "helper = abs",
        "abs = helper",
    ],
)
def test_a_change_outside_the_function_takes_effect_at_the_next_call(batch, change):
    scope = define(SOURCE)
    function, members = batch(scope["f"], errors="status"), np.arange(4)
    before, _ = function(members)
    exec(change, scope)
    assert function(members)[0].tolist() != before.tolist()
    assert_matches_loop(function.options(errors="raise"), members)
