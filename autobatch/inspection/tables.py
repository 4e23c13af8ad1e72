"""Lay out a report, for a terminal or for a notebook."""

import html
from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """Cells are source code or numbers. Those in the columns `numeric` go to the right."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()

    def laid_out(self, rows: Sequence[Sequence[str]], form: str) -> str:
        # It is slow to import, and most programs never print a report.
        from tabulate import tabulate

        sides = ["right" if at in self.numeric else "left" for at in range(len(self.headers))]
        text: str = tabulate(
            rows,
            self.headers,
            form,
            colalign=sides if rows else None,
            disable_numparse=True,
            preserve_whitespace=True,
        )
        return text


# A string is a paragraph.
Report = Sequence[str | Table]


def as_text(report: Report) -> str:
    return "\n\n".join(x if isinstance(x, str) else x.laid_out(x.rows, "simple") for x in report)


def as_html(report: Report, ending: str = "") -> str:
    """`ending` is markup already."""
    parts = [
        f"<p>{html.escape(x)}</p>"
        if isinstance(x, str)
        else x.laid_out([[*map(_code, row)] for row in x.rows], "unsafehtml")
        for x in report
    ]
    # Notebooks align cells to the right, and typeset whatever is between dollar signs.
    style = "<style>.autobatch td, .autobatch th {text-align: left}</style>"
    classes = "autobatch tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}">{style}{"".join(parts)}{ending}</div>'


def _code(text: str) -> str:
    return f'<code style="white-space: pre; background: none">{html.escape(text)}</code>'
