"""The examples run, and so does the code in the manual, with the output that it shows."""

import contextlib
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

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
