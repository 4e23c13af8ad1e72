import importlib
import linecache
import sys

import pytest

import autobatch
from autobatch import UnsupportedError
from tests.reference import define

PREAMBLE = (
    "import datetime, functools, os, random, time, numpy as np; "
    "A, RNG, total = np.ones(3), np.random.default_rng(), 0\ndef f(x):\n"
)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("try: x = 1 / x\n    except ZeroDivisionError: pass", "errors='status'"),
        ("with open('file'): pass", "around the batched call"),
        ("yield x", "plain function"),
        ("global total; total += x", "Pass it as an argument"),
        ("x = {x, 1}", "tuple"),
        ("x += random.random()", "autobatch.random.Generator"),
        ("x += np.random.rand()", "autobatch.random.Generator"),
        ("x += time.time()", "Read the clock"),
        ("x += datetime.datetime.now().second", "Read the clock"),
        ("x += os.urandom(1)[0]", "autobatch.random.Generator"),
        ("x += RNG.normal()", "autobatch.random.Generator"),
        ("x += np.ones(10**9)[x]", "work on it in parts"),
        ("x += np.outer(np.arange(10**6), np.full(10**6, x))[0, 0]", "in parts"),
        ("m = map(abs, (x, 1)); x = sum(m) + sum(m)", "make it a list"),
        ("with np.errstate(all='raise'): pass", "around the batched call"),
        ("A[0] = x", "return them"),
        ("x = str(x)", "per_example"),
        ("x = A[:x]", "per_example"),
        ("x = x is 1.0", "=="),
    ],
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_unsupported_code_is_refused_at_its_line_with_a_remedy(line, remedy):
    function = define(f"{PREAMBLE}    {line}\n    return x")["f"]
    with pytest.raises(UnsupportedError) as caught:
        autobatch.batch(function)([1, 2])
    text = str(caught.value)
    assert "line 3, in f" in text and line.splitlines()[0] in text and "^" in text
    assert remedy in text


def test_a_refusal_in_a_helper_shows_the_call():
    scope = define("def helper(x):\n    return {x}\ndef f(x):\n    return helper(x)")
    with pytest.raises(UnsupportedError, match="line 2, in helper") as caught:
        autobatch.batch(scope["f"])([1])
    assert "line 4, in f" in caught.value.__notes__[0]


@pytest.mark.parametrize("step", ["f((t, 1), n - 1)", "f((t, t), n - 1)", "(f(t, n - 1), 1)"])
def test_endless_specialisation_is_refused(step):
    function = define(f"def f(t, n):\n    return 0 if n == 0 else {step}")["f"]
    with pytest.raises(UnsupportedError):
        autobatch.batch(function)([1], [3])


def test_a_function_without_source_is_refused():
    with pytest.raises(UnsupportedError, match="no source"):
        autobatch.batch(eval("lambda x: x"))([1])


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda x: x + 1, lambda x: x + 2, (lambda k: lambda x: x * k)(5)]
    assert [autobatch.batch(f)([1]).item() for f in functions] == [2, 3, 5]


def test_a_function_that_pytest_rewrote_is_found():
    def positive(x):
        assert x > 0, "not positive"
        return x

    with pytest.raises(AssertionError, match="not positive"):
        autobatch.batch(positive)([1, -1])


def test_an_edited_file_is_never_compiled_in_place_of_the_imported_code(tmp_path, monkeypatch):
    path = tmp_path / "edited.py"
    path.write_text("def changed(x):\n    return x + 1\ndef moved(x):\n    return x * 3\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited")
    del sys.modules["edited"]
    path.write_text("\ndef changed(x):\n    return x + 2\ndef moved(x):\n    return x * 3\n")
    linecache.checkcache()
    assert autobatch.batch(module.moved)([1]).tolist() == [3]
    with pytest.raises(UnsupportedError, match="not the code that was imported"):
        autobatch.batch(module.changed)([1])
