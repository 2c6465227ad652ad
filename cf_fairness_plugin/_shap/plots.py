"""The plot of SHAP context."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.checks import check_result
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.checks import check_whole
from cf_fairness_plugin._shap.result import ShapContext

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def score_gap(context: ShapContext, *, features: int = 12, ax: Axes | None = None) -> Axes:
    """The features that carry the score gap between groups, with their share of the burden.

    Parameters
    ----------
    context
        What `shap_context` returned.
    features
        How many to show.
    ax
        The axes to draw on, or new ones.
    """
    check_result("context", context, ShapContext)
    check_whole("features", features, 1)
    if context.score_gaps.empty:
        raise InputError("context has no gap. Give shap_context a result with two groups.")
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
