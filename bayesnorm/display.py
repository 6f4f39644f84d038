"""How results show in a notebook and a terminal. HTML is escaped, so a user's text stays text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import pandas as pd

_MOST_ROWS = 20
_LEFT = ' style="text-align:left"'


def as_html(
    title: str,
    facts: Mapping[str, object] | Iterable[tuple[str, object]] = (),
    *,
    table: pd.DataFrame | None = None,
    notes: Iterable[str] = (),
) -> str:
    """A `title`, named `facts` (those that are None left out), a `table`, and sentences."""
    pairs = facts.items() if isinstance(facts, Mapping) else facts
    rows = "".join(
        f"<tr><th{_LEFT}>{escape(name)}</th><td{_LEFT}>{escape(str(value))}</td></tr>"
        for name, value in pairs
        if value is not None
    )
    parts = [f"<p><strong>{escape(title)}</strong></p>", f"<table>{rows}</table>" if rows else ""]
    if table is not None:
        parts.append(table.to_html(max_rows=_MOST_ROWS, border=0, float_format="{:.4g}".format))
    parts += [f"<p>{escape(note)}</p>" for note in notes]
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """`rows` in columns: the first flush left, the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
