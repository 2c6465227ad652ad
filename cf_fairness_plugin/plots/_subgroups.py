"""Plots of subgroups. Each takes the axes to draw on, or makes new ones, and returns them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.checks import check_whole
from cf_fairness_plugin._results.audit import AuditTables
from cf_fairness_plugin._results.checks import check_result
from cf_fairness_plugin._results.words import number
from cf_fairness_plugin.plots import _style as style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def subgroup_sizes(
    audit: AuditTables, *, largest: int = 10, min_size: int = 1, ax: Axes | None = None
) -> Axes:
    """The sizes of the largest subgroups (the paper's figure 6)."""
    shown = _largest(audit, largest, min_size)
    ax = style.axes(ax, style.rows_height(len(shown) + 1))
    rest = audit.people["subgroup"].count() - shown["size"].sum()
    names = [f"{at}: {words}" for at, words in shown["make_up"].items()]
    bars = ax.barh(range(len(shown)), shown["size"], **style.bar(0))
    ax.bar_label(bars, padding=3)
    if rest:
        ax.bar_label(ax.barh([len(shown)], [rest], **style.bar(6)), padding=3)
    style.name_rows(ax, [*names, *(["all others"] if rest else [])])
    ax.set_xlabel("people who share the counterfactual")
    return ax


def subgroup_burdens(
    audit: AuditTables, *, largest: int = 10, min_size: int = 1, ax: Axes | None = None
) -> Axes:
    """Each subgroup's mean burden, with marks for its groups' (the paper's figures 8 to 31)."""
    shown = _largest(audit, largest, min_size)
    ax = style.axes(ax, style.rows_height(len(shown)))
    handles = [ax.barh(range(len(shown)), shown["mean_burden"], color="#c8c8c8")]
    table = audit.subgroups_against_groups.reset_index()
    table = table[table["subgroup"].isin(shown.index)]
    labels = ["subgroup"]
    for series, (key, own) in enumerate(table.groupby(["feature", "group"], sort=False)):
        rows = shown.index.get_indexer(own["subgroup"])
        look = style.line(series) | {"linestyle": "none", "markeredgecolor": "black"}
        handles += ax.plot(own["group_burden"], rows, **look)  # type: ignore[arg-type]
        labels.append(f"all {style.group_name(*key)}")
    style.legend(ax, handles if len(shown) else [], labels)
    style.name_rows(ax, (f"subgroup {at} (n={size:,})" for at, size in shown["size"].items()))
    ax.set_xlabel("mean burden in this selection")
    return ax


def subgroup_profiles(
    audit: AuditTables,
    *,
    largest: int = 6,
    min_size: int = 1,
    features: int = 14,
    ax: Axes | None = None,
) -> Axes:
    """What sets the largest subgroups apart (the paper's figures 4 and 5).

    A cell names the median or the commonest value. It is darker the more that differs from all
    affected people, and only the most telling `features` are shown.
    """
    check_whole("features", features, 1)
    shown = _largest(audit, largest, min_size)
    table = audit.subgroup_profiles.reset_index()
    table = table[table["subgroup"].isin(shown.index)].assign(depth=lambda t: t["contrast"].abs())
    names = table.groupby("feature", sort=False)["depth"].max().nlargest(features).index
    ax = style.axes(ax, style.rows_height(len(names)) + 0.4)
    for cell in table[table["feature"].isin(names)].itertuples():
        x, y = shown.index.get_loc(cell.subgroup), names.get_loc(cell.feature)
        depth = min(np.nan_to_num(cell.depth), 1)
        ax.barh(y, 0.97, 0.92, x - 0.485, color=style.line(0)["color"], alpha=0.04 + 0.5 * depth)
        if np.isnan(cell.share):
            words = number(cell.typical)
        else:
            words = f"{style.printable(cell.typical, 10)} ({cell.share:.0%})"
        ax.text(x, y, words, ha="center", va="center", size=7.5, parse_math=False)
    style.name_rows(ax, names)
    ax.set_xticks(range(len(shown)), [f"{at}\n(n={size:,})" for at, size in shown["size"].items()])
    ax.set(xlabel="subgroup (darker: further from all who were rejected)")
    ax.set_xlim(-0.5, max(len(shown), 1) - 0.5)
    ax.grid(visible=False)
    return ax


def _largest(audit: AuditTables, count: int, min_size: int) -> pd.DataFrame:
    check_result("audit", audit, AuditTables)
    check_whole("largest", count, 1)
    check_whole("min_size", min_size, 1)
    table = audit.subgroups
    return table[table["size"] >= min_size][:count]
