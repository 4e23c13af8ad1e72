"""Every notebook runs in a real kernel. `python -m tests.test_notebooks` also saves the outputs."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("examples/*.ipynb"))


def executed(notebook):
    """Without what libraries log, which is about this machine."""
    client = nbclient.NotebookClient(notebook, record_timing=False, coalesce_streams=True)
    client.execute(env=os.environ | {"PYTHONPATH": str(ROOT)})
    for cell in code_cells(notebook):
        cell.outputs = [x for x in cell.outputs if x.get("name") != "stderr"]
    return notebook


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def pictures(notebook):
    return [sum("image/png" in x.get("data", ()) for x in y.outputs) for y in code_cells(notebook)]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_saved_with_its_pictures(path):
    for package in ("arviz", "matplotlib", "pygraphviz", "tensorflow"):
        if not importlib.util.find_spec(package):
            pytest.importorskip(package)
    saved = nbformat.read(path, as_version=4)
    assert path.stat().st_size < 500_000 and any(pictures(saved))
    assert pictures(executed(nbformat.read(path, as_version=4))) == pictures(saved)


def test_a_helper_redefined_in_a_later_cell_takes_effect_at_the_next_call():
    cells = [
        "import autobatch\ndef helper(x):\n    return x + 1",
        "@autobatch.batch\ndef f(n):\n    return helper(n) if n < 3 else f(n - 2)",
        "print(f([1, 2, 5]))",
        "def helper(x):\n    return x * 10",
        "print(f([1, 2, 5]))",
        "helper = lambda x: -x\nprint(f([1, 2, 5]))",
        "@autobatch.batch\ndef g(n):\n    return f(n) * 2",
        "print(g([2]), f.profile([5]).lines[0].source.strip())",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    printed = [x.text.strip() for cell in executed(notebook).cells for x in cell.outputs]
    assert printed[:3] == ["[2 3 2]", "[10 20 10]", "[-1 -2 -1]"]
    assert printed[-1] == "[-4] return helper(n) if n < 3 else f(n - 2)"


if __name__ == "__main__":
    for path in sys.argv[1:] or NOTEBOOKS:
        nbformat.write(executed(nbformat.read(path, as_version=4)), path)
