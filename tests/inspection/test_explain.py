from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pytest

import autobatch
from benchmarks.workloads import scalar, tensor
from tests.inspection.test_profile import AWKWARD
from tests.reference import define

TABLE = np.ones((4, 3), np.float32)


@dataclass
class Walker:
    place: object
    steps: object


def explained(name, **options):
    function, make_args = (scalar.CASES | tensor.CASES)[name]
    return autobatch.batch(function, **options).explain(*make_args(np.random.default_rng(0), 3))


def test_the_engine_and_the_reason():
    explanation = explained("collatz")
    assert explanation.engine == "native" and "on the CPU" in explanation.reason
    assert 'masked engine, because engine="masked" was asked' in str(
        explained("collatz", engine="masked")
    )

    @autobatch.per_example
    def digits(n):
        return len(str(n))

    explanation = autobatch.batch(lambda n: digits(n)).explain([10])
    assert (explanation.engine, explanation.reason) == ("stackless", "Python must run digits")


def test_tensorflow_changes_the_engine():
    tf = pytest.importorskip("tensorflow")
    function, x, found = autobatch.batch(lambda x: x * x), tf.Variable([1.0]), []
    with tf.GradientTape():
        found.append(function.explain(x))
    tf.function(lambda x: found.append(function.explain(x)), autograph=False)(x)
    assert [(x.engine, x.reason) for x in found] == [
        ("stackless", "a gradient is being recorded"),
        ("masked", "the call is part of a graph"),
    ]


def test_nothing_runs():
    def endless(n):
        while n:
            pass
        return n

    assert autobatch.batch(endless).explain([1]).result == "int64"


def test_types_go_by_the_names_in_the_source():
    def walk(walker, rate, mode):
        total, rows = 0, np.zeros((2, 3))
        for at in range(walker.steps):
            total += rate * TABLE[at, 0]
        row = rows[0]
        row[1] = total
        total = total > 1
        return {"far": total, "end": (row, walker.place * 1j)}

    explanation = autobatch.batch(walk).explain(Walker([0.5, 1.5], [1, 2]), 0.5, mode="fast")
    assert list(explanation.inputs.values()) == [
        ("float64", "batched"),
        ("int64", "batched"),
        ("float64", "shared"),
        ("float32[4, 3]", "shared, from outside"),
    ]
    assert explanation.result == "{'far': bool, 'end': (float64[3], complex128)}"
    types = explanation.types["walk"]
    assert types["walker"] == ["Walker(place=float64, steps=int64)"] and types["mode"] == ["'fast'"]
    assert types["row"] == ["float64[3]"] and types["total"] == ["float32", "bool"]


@pytest.mark.parametrize(
    ("name", "stacks"),
    [
        ("collatz", {}),
        ("gcd", {}),
        ("fibonacci", {"fibonacci": ["n", "fibonacci(n - 2)"]}),
        ("tree_network", {"encode": ["children", "words", "node", "left"]}),
        ("queens", {"place": ["full", "columns", "rising", "falling", "count", "free"]}),
    ],
)
def test_what_outlives_a_recursive_call_needs_a_stack(name, stacks):
    explanation = explained(name)
    assert explanation.stacks == stacks
    assert ("push" in explanation.ir("stacks")) == bool(stacks)
    assert ("No value needs a stack" in str(explanation)) != bool(stacks)


def test_a_shared_value_needs_no_stack():
    def power(n):
        rate = TABLE[0, 0] * 2
        low, high = n - 1, n + 1
        return high if n == 0 else rate * power(low) + high

    assert autobatch.batch(power).explain([2]).stacks == {"power": ["high"]}


def test_the_ir_at_each_stage():
    explanation = explained("fibonacci")
    marks = ["checked_add", "fail OverflowError", "int64[batch]", "push stack0", "%depth"]
    for stage, mark in zip(explanation.stages, marks, strict=True):
        assert mark in explanation.ir(stage)
    with pytest.raises(ValueError, match="traced"):
        explanation.ir("final")


def test_the_drawing_has_each_block_and_edge():
    pytest.importorskip("pygraphviz")
    explanation = explained("fibonacci")
    kinds = [x.get("class") for x in ElementTree.fromstring(explanation.graph().svg).iter()]
    assert [kinds.count(x) for x in ("cluster", "node", "edge")] == [2, 4, 4]
    assert explanation.graph().svg in explanation._repr_html_()
    with pytest.raises(ValueError, match="no blocks"):
        explanation.graph("stacks")


def test_source_stays_text_in_the_drawing():
    pytest.importorskip("pygraphviz")
    awkward = define(AWKWARD)["awkward"]
    page = autobatch.batch(lambda x, s: awkward(x)).explain([1], "<i>&")._repr_html_()
    text = "".join(ElementTree.fromstring(page).itertext()).replace("\xa0", " ")
    assert AWKWARD.splitlines()[2].strip()[:65] in text
    assert "function <lambda>(" in text and "'<i>&'" in text
