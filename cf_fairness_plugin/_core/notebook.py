"""One display in notebooks for every result that is sentences and tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from html import escape

import pandas as pd

from cf_fairness_plugin._core.words import number

# A notebook stalls on a table of thousands of rows. The result's own tables stay whole.
_MOST_ROWS = 60
_MOST_COLUMNS = 40


def notebook_html(
    tables: Mapping[str, pd.DataFrame], *, lead: Iterable[str] = (), notes: Iterable[str] = ()
) -> str:
    """What `_repr_html_` returns: the `lead` sentences, tables under their titles, and `notes`.

    All text is escaped, floats get three digits, and an empty table is left out.
    """
    parts = [f"<p>{escape(line)}</p>" for line in lead]
    for title, table in tables.items():
        if not table.empty:
            parts += [f"<p><strong>{escape(title)}</strong></p>"] if title else []
            parts.append(_table(table))
    parts += [f"<p><small>{escape(line)}</small></p>" for line in notes]
    # These classes stop notebooks from reading dollar signs as mathematics.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def _table(table: pd.DataFrame) -> str:
    shown: str = table.to_html(
        escape=True,
        border=0,
        na_rep="-",
        float_format=number,
        max_rows=_MOST_ROWS,
        max_cols=_MOST_COLUMNS,
        show_dimensions="truncate",
    )
    return shown
