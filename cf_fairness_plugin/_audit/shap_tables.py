"""The part of a SHAP context that an audit's report shows, and its picture."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from cf_fairness_plugin._audit.record import Origin
from cf_fairness_plugin._core import plotting as style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class ShapTables:
    """The summaries in a `ShapContext`, whose docstring describes them."""

    score_gaps: pd.Series
    table: pd.DataFrame
    counts: pd.DataFrame
    notes: tuple[str, ...]
    origin: Origin | None


def draw_score_gaps(context: ShapTables, features: int = 12, *, ax: Axes | None) -> Axes:
    """Draw each leading feature's part of the gaps between groups."""
    table, counts = context.table[:features], context.counts.loc[context.score_gaps.index]
    # Noise in a small group would dwarf the other bars.
    counts = (counts if counts["small"].all() else counts[~counts["small"]])[:4]
    ax = style.axes(ax, style.rows_height(len(table)) * (0.8 + 0.2 * len(counts)))
    bars, _ = style.clustered(ax, table[counts.index], horizontal=True)
    labels = (f"{gap} (n={n:,}{', small' * small})" for gap, n, small in counts.itertuples())
    style.legend(ax, bars, labels)
    if "burden_share" in table:
        shares = table["burden_share"].items()
        style.name_rows(ax, (f"{name} ({share:.0%} of burden)" for name, share in shares))
    else:
        style.name_rows(ax, table.index)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel("part of the gap in mean score")
    return ax
