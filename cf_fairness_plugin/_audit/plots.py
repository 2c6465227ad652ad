"""Plots of an audit. Each takes the axes to draw on, or makes new ones, and returns them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.labels import relabelled
from cf_fairness_plugin._audit.record import AuditInfo, affected_groups
from cf_fairness_plugin._audit.tables import AuditTables
from cf_fairness_plugin._audit.verdict.sensitivity import Sensitivity
from cf_fairness_plugin._audit.withheld import Shown
from cf_fairness_plugin._audit.words import figure_name, group_name, measure_name, rejected
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.arrays import BoolArray, IntArray
from cf_fairness_plugin._core.checks import check_flag, check_whole, suggestion
from cf_fairness_plugin._core.words import counted, whole
from cf_fairness_plugin._stats.measures import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More lines than this cannot be told apart.
MOST_SERIES = 6
# A curve ends where this share of people with recourse have it, so that no outlier squeezes it.
_CURVE_SHOWS = 0.98


def burden(audit: AuditTables, *, least: bool = False, ax: Axes | None = None) -> Axes:
    """Each group's AWB with its interval. Small groups have hollow marks.

    Parameters
    ----------
    audit
        The result of `audit`, `Audit.select` or `Audit.load`.
    least
        Show a selection as it was at the least burden.
    ax
        The axes to draw on, or None for new ones.
    """
    style.check_result("audit", audit, AuditTables, "cfp.audit(...)")
    check_flag("least", least)
    record = audit._in_users_words
    return draw_burden(record.least_by_group if least else record.by_group, record.info, ax=ax)


def draw_burden(
    by_group: pd.DataFrame, info: AuditInfo, shown: IntArray | None = None, *, ax: Axes | None
) -> Axes:
    """Draw `burden` for the `shown` rows of `by_group`, on a scale that fits all of its rows."""
    table = by_group if shown is None else by_group.iloc[shown]
    measure, ax = info.measure, style.axes(ax, style.rows_height(len(table)))
    rows, colour = np.arange(len(table)), style.line(0)["color"]
    ax.hlines(rows, table[f"{measure}_low"], table[f"{measure}_high"], color=colour, linewidth=2)
    faces = np.where(table["small"], "white", colour)
    ax.scatter(
        table[measure], rows, 60, facecolors=faces, edgecolors=colour, zorder=3, clip_on=False
    )
    sizes = table["n_positives" if info.is_labelled else "n_people"]
    style.name_rows(
        ax,
        (
            f"{group_name(*key)} (n={whole(size)}{', small' if small else ''})"
            for key, size, small in zip(table.index, sizes, table["small"], strict=True)
        ),
    )
    # A small group's interval may run off the plot, so that it does not squeeze all the others.
    ends = by_group[f"{measure}_high"].where(
        ~by_group["small"] | by_group["small"].all(), by_group[measure]
    )
    ax.set_xlim(0, 1.05 * np.nanmax(ends.to_numpy(), initial=0) or 1)
    ax.set_xlabel(f"{measure_name(measure)}, with its {info.confidence * 100:g}% interval")
    return ax


def recourse_curve(
    audit: AuditTables,
    *,
    feature: str | None = None,
    largest: int = MOST_SERIES,
    min_size: int = 1,
    ax: Axes | None = None,
) -> Axes:
    """The share of each group's affected people with recourse, against the least burden allowed.

    Parameters
    ----------
    audit
        The result of `audit`, `Audit.select` or `Audit.load`.
    feature
        A sensitive feature, by default the first.
    largest, min_size
        Draw at most this many groups, each with at least this many affected people. A curve
        that would rise for fewer than `min_size` is left out too, as is one from which such a
        curve would follow by subtraction.
    ax
        The axes to draw on, or None for new ones.
    """
    style.check_result("audit", audit, AuditTables, "cfp.audit(...)")
    check_whole("largest", largest, 1)
    check_whole("min_size", min_size, 1)
    features = list(audit._record.groups)
    feature = features[0] if feature is None else feature
    if feature not in features:
        raise InputError(f"feature={feature!r} is not known. {suggestion(feature, features)}")
    shown = audit._shown(min_size, 0)
    return draw_curves(shown, shown.whole.groups.columns[features.index(feature)], largest, ax=ax)


def draw_curves(shown: Shown, feature: Any, largest: int, *, ax: Axes | None) -> Axes:
    """`recourse_curve` for the groups of one feature that may have a curve."""
    record, ax = shown.whole, style.axes(ax)
    groups, burden = affected_groups(record), record.people["least_burden"].to_numpy()
    own, sizes = groups.features[feature], groups.sizes
    drawn = own[shown.groups["curve"].to_numpy()[own] & (groups.weights[own] > 0)]
    drawn = np.sort(drawn[np.argsort(-sizes[drawn], kind="stable")[:largest]])
    weights = [groups.column(group) for group in drawn]
    seen = burden[np.any([np.zeros(len(burden)), *weights], axis=0) & ~np.isnan(burden)]
    top = 1.1 * (np.quantile(seen, _CURVE_SHOWS) if len(seen) else 0) or 1
    allowed, order, lines = np.linspace(0, top, 201), np.argsort(burden), []
    within = np.searchsorted(burden[order], allowed, side="right")
    for series, weight in enumerate(weights):
        share = 100 * np.append(0, weight[order].cumsum())[within] / weight.sum()
        look = {"drawstyle": "steps-post", "markevery": (7 * series % 40, 40)}
        lines += ax.plot(allowed, share, **look, **style.line(series))  # type: ignore[arg-type]
    labels = (f"{group_name(*groups.keys[at])} (n={whole(sizes[at])})" for at in drawn)
    style.legend(ax, lines, labels)
    # A withheld group counts as left out whether or not any of it was rejected.
    rest = int((record.by_group["n_affected"].iloc[own] != 0).sum()) - len(drawn)
    left_out = f" (not drawn: {counted(rest, 'smaller group')})" if rest else ""
    ax.set(xlim=(0, top), ylim=(0, 103), xlabel=f"burden allowed{left_out}")
    ax.set_ylabel(f"% of the {rejected(record.info)} with recourse", parse_math=False)
    ax.grid(color="#dddddd")
    return ax


def sensitivity(result: Sensitivity, *, ax: Axes | None = None) -> Axes:
    """One group's burden and AWB over another's, under each definition.

    A filled mark is significant. The plot shows the pairs of groups with the strongest evidence,
    and no figure that a report withholds.

    Parameters
    ----------
    result
        The result of `Audit.sensitivity`.
    ax
        The axes to draw on, or None for new ones.
    """
    style.check_result("result", result, Sensitivity, "audit.sensitivity()")
    names, table = result.definitions, relabelled(result.table, result.labels)
    ax = style.axes(ax, style.rows_height(2 * len(names)))
    ratio, p, significant = (
        table[name].to_numpy().reshape(len(names), -1)
        for name in ("ratio", "p_value", "significant")
    )
    drawable = drawable_ratios(result).reshape(ratio.shape)
    series: dict[tuple[Any, ...], list[tuple[Any, str]]] = {}
    for at in np.argsort(np.fmin.reduce(p, initial=2), kind="stable"):
        *pair, measure = table.index[at][1:]
        if drawable[:, at].any():
            series.setdefault(tuple(pair), []).append((at, measure))
        if len(series) > MOST_SERIES:
            break
    # Each pair is turned so that the group that is worse off in its strongest measure is on top.
    worse = {pair: table["group_worse_off"].iloc[own[0][0]] for pair, own in series.items()}
    shown: list[Any] = [(*pair, *one) for pair, own in series.items() for one in sorted(own)]
    shown = shown[:MOST_SERIES]
    lines, labels = [], []
    for number, (feature, one, other, row, measure) in enumerate(shown):
        x, look = np.where(drawable[:, row], ratio[:, row], np.nan), style.line(number)
        if not worse[feature, one, other]:
            x, one, other = 1 / x, other, one
        y = np.arange(len(names)) + 0.7 * ((number + 0.5) / len(shown) - 0.5)
        look |= {"linestyle": "none", "markersize": 7}
        ax.plot(x, y, markerfacecolor="white", **look)
        lines += ax.plot(np.where(significant[:, row], x, np.nan), y, **look)
        labels.append(f"{figure_name(measure)} by {feature}: {one} \N{DIVISION SIGN} {other}")
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xscale("log", base=2)
    if not shown or np.ptp(np.log2(ax.get_xlim())) < 2:
        ax.set_xlim(min(ax.get_xlim()[0], 0.5), max(ax.get_xlim()[1], 2))
    ax.xaxis.set_major_formatter("{x:g}")
    style.name_rows(ax, names)
    ax.hlines(np.arange(1, len(names)) - 0.5, 0, 1, "#dddddd", transform=ax.get_yaxis_transform())
    style.legend(ax, lines, labels)
    ax.set_xlabel("times as much (filled: significant)")
    return ax


def drawable_ratios(result: Sensitivity) -> BoolArray:
    """Which rows of the result's table are ratios of burdens that rest on enough people."""
    ratio, measures = result.table["ratio"].to_numpy(), result.table.index.get_level_values(-1)
    is_burden = np.array([not MEASURES[name].is_rate for name in measures], dtype=bool)
    drawable: BoolArray = is_burden & np.isfinite(ratio) & (ratio > 0) & ~result.withheld
    return drawable


def check_sweep(sweep: Any) -> None:
    """Refuse anything but a table from `Audit.sweep`."""
    names = {"selection", "feature", "group", "n_affected", "n_counterfactuals"}
    style.check_frame("sweep", sweep, names, "the table from audit.sweep([0.1, 1])")


def tradeoff(sweep: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """`Audit.sweep` as bars of AWB and diamonds of counterfactuals (the paper's figure 3).

    Parameters
    ----------
    sweep
        The result of `Audit.sweep`.
    ax
        The axes to draw on, or None for new ones.
    """
    check_sweep(sweep)
    ax, sweep = style.axes(ax), relabelled(sweep, sweep.attrs.get("labels", {}))
    measure = "awb" if "awb" in sweep else "burden_per_person"
    selections = sweep.index.get_level_values("selection").unique()
    shape, first = (len(selections), -1), sweep.loc[selections[0]]
    bars, at = style.clustered(ax, sweep[measure].to_numpy().reshape(shape))
    counts = ax.twinx()
    sizes = sweep["n_counterfactuals"].to_numpy(np.float64).reshape(shape)
    diamonds = counts.scatter(at, sizes, 36, "white", marker="D", edgecolors="black")
    counts.set(ylabel="distinct counterfactuals", ylim=(0, 1.08 * np.nanmax(sizes, initial=0) + 1))
    counts.spines["top"].set_visible(False)
    names = [f"{group_name(*key)} ({whole(n)})" for key, n in first["n_affected"].items()]
    style.legend(ax, [*bars, diamonds], [*names, "counterfactuals"], beside=1.17)
    style.name_columns(ax, selections)
    ax.set_ylabel(measure_name(measure))
    return ax
