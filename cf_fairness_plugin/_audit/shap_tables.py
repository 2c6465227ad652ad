"""The part of a SHAP context that an audit's report shows, and its picture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from cf_fairness_plugin._audit.record import Origin
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.words import whole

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
    pairs: tuple[tuple[Any, ...], ...]
    """The (feature, group, other) of each of `score_gaps`."""
    labels: dict[Any, str]
    """The audit's words for the features."""


def gap_name(feature: Any, group: Any, other: Any) -> str:
    """The name of one of `score_gaps`."""
    return f"{feature}: {group} less {other}"


def labelled_tables(tables: ShapTables) -> ShapTables:
    """A copy in which each feature goes by its label."""
    labels = tables.labels
    pairs = tuple((labels.get(feature, feature), *groups) for feature, *groups in tables.pairs)
    gaps = dict(zip(tables.score_gaps.index, (gap_name(*pair) for pair in pairs), strict=True))
    return replace(
        tables,
        table=tables.table.rename(index=labels, columns=gaps),
        score_gaps=tables.score_gaps.rename(gaps),
        counts=tables.counts.rename(index=gaps),
        pairs=pairs,
        labels={},
    )


def draw_score_gaps(context: ShapTables, features: int = 12, *, ax: Axes | None) -> Axes:
    """Draw each leading feature's part of the gaps between groups."""
    context = labelled_tables(context)
    table, counts = context.table[:features], context.counts.loc[context.score_gaps.index]
    # Noise in a small group would dwarf the other bars.
    counts = (counts if counts["small"].all() else counts[~counts["small"]])[:4]
    ax = style.axes(ax, style.rows_height(len(table)) * (0.8 + 0.2 * len(counts)))
    bars, _ = style.clustered(ax, table[counts.index], horizontal=True)
    labels = (
        f"{gap} (n={whole(n)}{', small' if small else ''})" for gap, n, small in counts.itertuples()
    )
    style.legend(ax, bars, labels)
    if "burden_share" in table:
        shares = table["burden_share"].items()
        style.name_rows(ax, (f"{name} ({share:.0%} of burden)" for name, share in shares))
    else:
        style.name_rows(ax, table.index)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel("part of the gap in mean score")
    return ax
