import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Each folder may import only from those before it.
ORDER = "instructions primops type_inference tracing lowering backends engines".split()
ORDER += "inspection frontend random mcmc".split()


def imported_folders(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
        names = [x.name for x in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
            if name.partition(".")[0] == "autobatch":
                yield (name + ".").split(".")[1]


def test_every_folder_has_a_place_in_the_order():
    assert {x.parent.name for x in ROOT.glob("autobatch/*/__init__.py")} <= set(ORDER)


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_from_those_below_it(folder):
    allowed = ORDER[: ORDER.index(folder) + 1]
    for path in (ROOT / "autobatch" / folder).rglob("*.py"):
        assert set(imported_folders(path)) <= set(allowed), path


def test_importing_autobatch_imports_no_framework():
    script = "import sys, autobatch; print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT
    )
    loaded = set(run.stdout.split())
    assert "autobatch" in loaded
    assert not loaded & {"tensorflow", "jax", "torch", "numba", "scipy", "pandas", "dask"}
