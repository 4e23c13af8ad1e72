import collections
import contextlib
import io
import random
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import autobatch
from benchmarks.workloads import scalar, tensor
from tests.programs import random_program
from tests.reference import define

AWKWARD = """
def awkward(x):
    if x < 1 and x & 2 == 0: return len(("$a_b$", '<b>&amp;\\\\N', "$\\\\frac{$"))
    return x + 1
"""


def collatz(n):
    steps = 0
    while n != 1:
        if n % 2 == 0:
            n = n // 2
        else:
            n = 3 * n + 1
        steps += 1
    return steps


def assorted(n):
    """Has lines that leave nothing in the IR."""
    total = 0

    def add(x):
        nonlocal total
        total += x

    while True:
        n -= 1
        if n % 3 == 0:
            continue
        elif n < 2:
            break
        for _ in range(3):
            pass
        for i in range(n): add(i)  # noqa: E701  # fmt: skip
        add(12 // (n - 7))
    return total


def traced_counts(function, *columns):
    """How often the plain loop runs each line."""
    counts = collections.Counter()

    def tracer(frame, event, arg):
        counts[frame.f_code.co_name, frame.f_lineno] += event == "line"
        return tracer if frame.f_code.co_filename == function.__code__.co_filename else None

    before = sys.gettrace()
    for member in zip(*(x.tolist() if x.ndim == 1 else x for x in columns), strict=True):
        sys.settrace(tracer)
        with contextlib.suppress(Exception):
            function(*member)
        sys.settrace(before)
    return +counts


def assert_counts_are_true(function, *columns):
    profile = autobatch.batch(function).profile(*columns)
    served = {(x.function, x.line): x.members for x in profile.lines if x.members}
    assert served == traced_counts(function, *columns)
    for x in profile.lines:
        assert x.executions <= x.members <= x.executions * profile.lanes
    return profile


@pytest.mark.parametrize("name", [*sorted(scalar.CASES.keys() - {"simpson"}), "tree_network"])
def test_members_served_are_the_plain_loops_counts(name):
    function, make_args = (scalar.CASES | tensor.CASES)[name]
    assert_counts_are_true(function, *make_args(np.random.default_rng(0), 5))


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 6, 7, 8, 9])
def test_counts_are_true_for_a_random_program(seed):
    function, rng = define(random_program(random.Random(seed)))["f0"], np.random.default_rng(seed)
    columns = rng.integers(0, 3, 9), *rng.integers(-30, 30, (2, 9)), rng.normal(size=9) * 9
    assert_counts_are_true(function, *columns)


def test_a_member_that_fails_counts_until_it_does():
    profile = assert_counts_are_true(assorted, np.arange(12))
    assert profile.failed == 4 and "4 of the members failed" in str(profile)


def test_an_execution_serves_all_the_members_that_wait_at_a_line():
    # 8 halves three times, and 5 triples once and then halves four times.
    profile = autobatch.batch(collatz).profile([8, 5])
    counts = {x.source.strip(): (x.executions, x.members, x.utilisation) for x in profile.lines}
    assert counts["steps = 0"] == counts["return steps"] == (1, 2, 1)
    assert counts["while n != 1:"] == (6, 10, 10 / 12)
    assert counts["n = n // 2"] == (5, 7, 0.7) and counts["n = 3 * n + 1"] == (1, 1, 0.5)
    assert profile.timeline[:6].tolist() == [[0, 0], [1, 1], [2, 2], [3, -1], [-1, 4], [5, 5]]
    assert autobatch.batch(collatz).profile([27] * 3).utilisation == 1


def test_a_primitive_waits_for_all_and_a_lambda_has_a_line():
    sizes = []
    double = autobatch.primitive(
        lambda rows: sizes.append(len(rows)) or 2 * rows, returns=autobatch.TensorType(np.int64)
    )
    profile = autobatch.batch(lambda n: double(collatz(n))).profile([1, 6, 27])
    assert sizes == [3] and (profile.lines[0].function, profile.lines[0].members) == ("<lambda>", 3)


def test_options_apply_and_the_function_is_left_as_it_was():
    def depth(n, table):
        return table[0] if n == 0 else 1 + depth(n - 1, table)

    function = autobatch.batch(depth, in_axes=(0, None), batch_ndim=2, max_stack_depth=5)
    profile = function.profile([[1, 2], [3, 99]], np.zeros(3))
    assert (profile.lanes, profile.failed) == (4, 1)
    assert "line" not in function.explain([[1]], np.zeros(3)).ir()
    assert function.profile(np.zeros((0, 2), int), np.zeros(3)).executions == 0


def test_source_stays_text_in_html_and_plots():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    source = AWKWARD.splitlines()[2].strip()
    profile = autobatch.batch(define(AWKWARD)["awkward"]).profile([0, 1, 2])
    assert source in str(profile)
    assert source in [x.text for x in ElementTree.fromstring(profile._repr_html_()).iter("code")]
    for figure in (profile.plot(), profile.plot_timeline()):
        with pyplot.rc_context({"svg.fonttype": "none"}):
            figure.savefig(picture := io.StringIO(), format="svg")
        pyplot.close(figure)
        assert source[:45] in "".join(ElementTree.fromstring(picture.getvalue()).itertext())


def test_the_bars_are_the_counts():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    profile = autobatch.batch(collatz).profile(range(1, 9))
    pyplot.close(figure := profile.plot())
    _, served, shares = (bars.datavalues for axes in figure.axes for bars in axes.containers)
    assert list(zip(served, shares, strict=True)) == [
        (x.members, x.utilisation) for x in profile.lines
    ]
