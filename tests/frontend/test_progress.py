import sys

import numpy as np
import pytest

from autobatch.frontend import progress
from benchmarks.workloads.scalar import collatz, fibonacci


def test_a_bar_is_shown_on_request(batch, capsys):
    batch(collatz, progress=True)(range(1, 31))
    assert "collatz: 100%" in (shown := capsys.readouterr().err) and "30/30" in shown


@pytest.mark.parametrize(
    ("is_long", "is_terminal", "option", "is_shown"),
    [(1, 1, None, True), (0, 1, None, False), (1, 0, None, False), (1, 1, False, False)],
)
def test_by_default_only_a_long_call_in_a_terminal_has_a_bar(
    batch, capsys, monkeypatch, is_long, is_terminal, option, is_shown
):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0 if is_long else 1e9)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    # Native code reports only once it has run for a while.
    n = np.full(2000, 24) if batch.keywords["engine"] == "native" and is_long else np.full(2000, 4)
    batch(fibonacci, progress=option)(n)
    assert ("2000/2000" in capsys.readouterr().err) == is_shown
