"""The examples run, and so does the code in the manual, with the output that it shows."""

import collections
import contextlib
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from autobatch.primops import PRIMOPS
from autobatch.tracing import builtin_functions, numpy_functions, numpy_prelude, ufuncs
from tests.reference import define

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_prints_what_the_page_shows(page):
    blocks = re.findall(r"```(python|text)\n(.*?)```", page.read_text(), re.DOTALL)
    code, shown = ("".join(text for kind, text in blocks if kind == x) for x in ("python", "text"))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        define(code)
    assert printed.getvalue() == shown


@pytest.mark.parametrize(
    ("name", "expected"),
    [("fibonacci", "[13 21 34 55]"), ("built_by_hand", "masked [13 21 34 55] [6 7 8 9]")],
)
def test_an_example_runs(name, expected):
    script = f"import runpy; runpy.run_path('examples/{name}.py', run_name='__main__')"
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert expected in run.stdout and run.returncode == 0, run.stderr


def function_table():
    rows = collections.defaultdict(set)
    for function in (*builtin_functions.KNOWN, *numpy_functions.RULES, *numpy_prelude.FUNCTIONS):
        rows[f"`{function.__module__.lstrip('_')}`"].add(function.__name__)
    for name in ufuncs.NAMES:
        for module in (np, scipy.special):
            if isinstance(getattr(module, name, None), np.ufunc):
                rows[f"`{module.__name__}`"].add(name)
                break
    for op in PRIMOPS.values():
        rows[f"Primops: {op.family.name}"].add(op.name)
    lines = [
        f"| {key} | {', '.join(sorted(names))} |\n"
        for key, names in sorted(rows.items(), key=lambda x: (x[0][0] != "`", x[0]))
    ]
    return "".join(["| From | Names |\n| --- | --- |\n", *lines])


def test_the_table_of_functions_is_current():
    shown = re.search(
        r"<!-- functions -->\n(.*)<!-- end -->", (ROOT / "docs/python.md").read_text(), re.DOTALL
    )
    assert shown[1] == function_table(), f"Replace it with:\n{function_table()}"
