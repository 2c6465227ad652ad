"""Plots of an audit. Each takes the axes to draw on, or makes new ones, and returns them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.checks import check_choice, check_flag
from cf_fairness_plugin._results.audit import AuditTables
from cf_fairness_plugin._results.checks import check_result, check_sweep
from cf_fairness_plugin._results.words import measure_name
from cf_fairness_plugin.plots import _style as style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def burden(audit: AuditTables, *, least: bool = False, ax: Axes | None = None) -> Axes:
    """Each group's AWB with its interval. Small groups have hollow marks.

    With `least`, a selection is shown as it was at the least burden.
    """
    check_result("audit", audit, AuditTables)
    check_flag("least", least)
    table, measure = audit.least_by_group if least else audit.by_group, audit.info.measure
    ax = style.axes(ax, style.rows_height(len(table)))
    rows, colour = np.arange(len(table)), style.line(0)["color"]
    ax.hlines(rows, table[f"{measure}_low"], table[f"{measure}_high"], color=colour, linewidth=2)
    faces = np.where(table["small"], "white", colour)
    ax.scatter(
        table[measure], rows, 60, facecolors=faces, edgecolors=colour, zorder=3, clip_on=False
    )
    sizes = table["n_positives" if measure == "awb" else "n_people"]
    style.name_rows(
        ax,
        (
            f"{style.group_name(*key)} (n={size:,}{', small' if small else ''})"
            for key, size, small in zip(table.index, sizes, table["small"], strict=True)
        ),
    )
    ax.set_xlim(left=0)
    ax.set_xlabel(f"{measure_name(measure)}, with its {audit.info.confidence * 100:g}% interval")
    return ax


def recourse_curve(
    audit: AuditTables, *, feature: str | None = None, ax: Axes | None = None
) -> Axes:
    """The share of each group's affected people with recourse, against the burden allowed.

    It is always drawn at the least burden. `feature` is a sensitive one, by default the first.
    """
    check_result("audit", audit, AuditTables)
    ax, groups, cost = style.axes(ax), audit.groups, audit.people["least_burden"].to_numpy()
    feature = groups.columns[0] if feature is None else feature
    check_choice("feature", feature, groups.columns)
    column = groups[feature]
    top = np.nanmax(cost, initial=0) * 1.03 or 1
    allowed, lines, labels = np.linspace(0, top, 201), [], []
    for series, (group, count) in enumerate(column.value_counts(sort=False).items()):
        if count:
            own = np.sort(cost[(column == group).to_numpy()])
            share = 100 * np.searchsorted(own, allowed, side="right") / count
            look = {"drawstyle": "steps-post", "markevery": (7 * series % 40, 40)}
            lines += ax.plot(allowed, share, **look, **style.line(series))  # type: ignore[arg-type]
            labels.append(f"{style.group_name(column.name, group)} (n={count:,})")
    style.legend(ax, lines, labels)
    ax.set(xlabel="burden allowed", ylabel="% of the rejected with recourse", ylim=(0, 103))
    ax.set_xlim(0, top)
    ax.grid(color="#dddddd")
    return ax


def tradeoff(sweep: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """`Audit.sweep` as bars of AWB and diamonds of counterfactuals (the paper's figure 3)."""
    check_sweep(sweep)
    ax = style.axes(ax)
    measure = "awb" if "awb" in sweep else "burden_per_person"
    selections = sweep.index.get_level_values("selection").unique()
    shape, first = (len(selections), -1), sweep.loc[selections[0]]
    bars, at = style.clustered(ax, sweep[measure].to_numpy().reshape(shape))
    counts = ax.twinx()
    diamonds = counts.scatter(
        at,
        sweep["n_counterfactuals"].to_numpy().reshape(shape),
        36,
        "white",
        marker="D",
        edgecolors="black",
    )
    counts.set(
        ylabel="distinct counterfactuals", ylim=(0, 1.08 * sweep["n_counterfactuals"].max() + 1)
    )
    counts.spines["top"].set_visible(False)
    names = [f"{style.group_name(*key)} ({n:,})" for key, n in first["n_affected"].items()]
    style.legend(ax, [*bars, diamonds], [*names, "counterfactuals"], beside=1.17)
    style.name_columns(ax, selections)
    ax.set_ylabel(measure_name(measure))
    return ax
