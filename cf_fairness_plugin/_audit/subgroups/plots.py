"""Plots of subgroups. Each takes the axes to draw on, or makes new ones, and returns them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.subgroups import tables, words
from cf_fairness_plugin._audit.tables import AuditTables
from cf_fairness_plugin._audit.withheld import Shown, ValueWriter
from cf_fairness_plugin._audit.words import group_name, rejected, units
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.checks import check_whole
from cf_fairness_plugin._core.words import whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond this, colours repeat and the legend outgrows the plot.
_MOST_GROUPS = 7
_CHARACTERS_ACROSS = 110


def subgroup_sizes(
    audit: AuditTables, *, largest: int = 10, min_size: int = 1, ax: Axes | None = None
) -> Axes:
    """The sizes of the largest subgroups (the paper's figure 6).

    Parameters
    ----------
    audit
        A result of `cfp.audit` or `Audit.select`.
    largest, min_size
        The most subgroups to show, and the fewest members that one needs.
    ax
        The axes to draw on. By default, new ones.
    """
    shown = _shown(audit, largest, min_size)
    info, sizes = shown.whole.info, shown.subgroups["size"].dropna()
    make_up = words.summary(shown, tables.profiles(shown.whole, shown.subgroups.index))["make_up"]
    ax = style.axes(ax, style.rows_height(len(sizes) + 1))
    rest = shown.whole.people["subgroup"].count() - sizes.sum() if shown.totals else 0
    names = [f"{at}: {make_up[at].split('; ')[0]}".removesuffix(": ") for at in sizes.index]
    ax.bar_label(ax.barh(range(len(sizes)), sizes, **style.bar(0)), padding=3)
    if rest:
        ax.bar_label(ax.barh([len(sizes)], [rest], **style.bar(6)), padding=3)
    style.name_rows(ax, [*names, *(["all others"] if rest else [])])
    shared = "action" if info.share == "actions" else "counterfactual"
    ax.set_xlabel(f"{units(info)[1]} that share the {shared}")
    return ax


def subgroup_burdens(
    audit: AuditTables, *, largest: int = 10, min_size: int = 1, ax: Axes | None = None
) -> Axes:
    """Each subgroup's mean burden, with marks for its groups' (the paper's figures 8 to 31).

    Of many groups, only those with the most members in these subgroups are marked.

    Parameters
    ----------
    audit
        A result of `cfp.audit` or `Audit.select`.
    largest, min_size
        The most subgroups to show, and the fewest members that one needs.
    ax
        The axes to draw on. By default, new ones.
    """
    return draw_burdens(_shown(audit, largest, min_size), ax=ax)


def draw_burdens(shown: Shown, *, ax: Axes | None) -> Axes:
    """Draw `subgroup_burdens` for the subgroups whose burdens may be shown."""
    subgroups = shown.subgroups.dropna(subset="mean_burden")
    ax = style.axes(ax, style.rows_height(len(subgroups)))
    handles = [ax.barh(range(len(subgroups)), subgroups["mean_burden"], color="#c8c8c8")]
    table = tables.against_groups(shown.whole, subgroups.index).dropna().reset_index()
    labels = ["subgroup"]
    for series, (key, own) in enumerate(_largest_groups(table, "n")):
        rows = subgroups.index.get_indexer(own["subgroup"])
        look = style.line(series) | {"linestyle": "none", "markeredgecolor": "black"}
        handles += ax.plot(own["group_burden"], rows, **look)  # type: ignore[arg-type]
        labels.append(f"all with {group_name(*key)}")
    style.legend(ax, handles if len(subgroups) else [], labels)
    style.name_rows(
        ax, (f"subgroup {at}{_of_size(size)}" for at, size in subgroups["size"].items())
    )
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

    A cell names the commonest label or the median. A value that fewer than ten of the affected
    have is never written. A cell is darker the more it differs from all affected people.

    Parameters
    ----------
    audit
        A result of `cfp.audit` or `Audit.select`.
    largest, min_size
        The most subgroups to show, and the fewest members that one needs.
    features
        How many of the most telling features to show.
    ax
        The axes to draw on. By default, new ones.
    """
    check_whole("features", features, 1)
    shown = _shown(audit, largest, min_size)
    profiles = tables.profiles(shown.whole, shown.subgroups.index)
    return draw_profiles(shown, profiles, features, ax=ax)


def draw_profiles(shown: Shown, profiles: pd.DataFrame, features: int, *, ax: Axes | None) -> Axes:
    """Draw `subgroup_profiles` for the subgroups in `profiles`."""
    # A share within a subgroup would tell its size, so where sizes are withheld nothing is drawn.
    sizes = shown.subgroups["size"].dropna()
    sizes = sizes[sizes.index.isin(profiles.index.unique("subgroup"))]
    table = profiles.reset_index()
    table = table[table["subgroup"].isin(sizes.index)].assign(depth=lambda t: t["contrast"].abs())
    names = table.groupby("feature", sort=False)["depth"].max().nlargest(features).index
    table = table[table["feature"].isin(names)]
    ax, values = style.axes(ax, style.rows_height(len(names)) + 0.4), ValueWriter(shown.whole)
    room = max(_CHARACTERS_ACROSS // max(len(sizes), 1) - len(" (100%)"), 10)
    x, y = sizes.index.get_indexer(table["subgroup"]), names.get_indexer(table["feature"])
    # The shade is rounded, since it would otherwise give an exact median.
    shades = np.zeros((len(names), len(sizes)))
    shades[y, x] = table["depth"].fillna(0).clip(upper=1).round(1)
    if shades.size:
        look: Any = {"cmap": "Blues", "vmin": -0.1, "vmax": 2, "edgecolors": "white"}
        ax.pcolormesh(shades, shading="flat", linewidth=2, **look)
    for column, row, cell in zip(x, y, table.itertuples(), strict=True):
        text = _typical(cell, values, room)
        ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=9, parse_math=False)
    ax.set_yticks(np.arange(len(names)) + 0.5, map(style.printable, names), parse_math=False)
    ax.set_xticks(np.arange(len(sizes)) + 0.5, [f"{at}{_of_size(n)}" for at, n in sizes.items()])
    ax.set(xlim=(0, max(len(sizes), 1)), ylim=(max(len(names), 1), 0))
    ax.set_xlabel(
        f"subgroup (darker: further from all who were {rejected(shown.whole.info)})",
        parse_math=False,
    )
    return ax


def _typical(cell: Any, values: ValueWriter, room: int) -> str:
    """The words in one cell of the profiles."""
    if pd.isna(cell.typical):
        return "-"
    if np.isnan(cell.share):
        contrast = round(cell.contrast, 1)
        side = "higher" if contrast > 0 else "lower" if contrast < 0 else "much the same"
        return values.number(cell.feature, cell.typical) or side
    if values.is_rare(cell.feature, cell.typical):
        return "withheld"
    return f"{style.printable(cell.typical, room)} ({cell.share:.0%})"


def action_effects(
    audit: AuditTables, *, largest: int = 10, min_size: int = 1, ax: Axes | None = None
) -> Axes:
    """The share of each group's affected people for whom each shared action works.

    Of many groups, only the largest are shown.

    Parameters
    ----------
    audit
        A result of ``Audit.select(share="actions")``.
    largest, min_size
        The most subgroups to show, and the fewest members that one needs.
    ax
        The axes to draw on. By default, new ones.
    """
    shown = _shown(audit, largest, min_size)
    if audit.info.share != "actions":
        raise InputError(
            "audit has no shared actions. Give audit.select(share='actions', max_subgroups=5)."
        )
    return draw_action_effects(shown, ax=ax)


def draw_action_effects(shown: Shown, *, ax: Axes | None) -> Axes:
    """Draw `action_effects` for the actions and groups that may be shown."""
    actions, table = shown.subgroups.index, shown.whole.action_effects.reset_index()
    groups = _largest_groups(table[table["subgroup"].isin(actions)], "n_affected")
    ax = style.axes(ax, style.rows_height(len(actions) * (len(groups) + 1) // 2))
    shares = np.reshape([100 * own["share"] for _, own in groups], (len(groups), len(actions)))
    bars, _ = style.clustered(ax, shares.T, horizontal=True)
    labels = (group_name(*key) + _of_size(own["n_affected"].iloc[0]) for key, own in groups)
    style.legend(ax, bars, labels)
    style.name_rows(ax, (f"action {at}" for at in actions))
    ax.set_xlim(0, 100)
    ax.set_xlabel(
        f"% of the group's {rejected(shown.whole.info)} for whom it works", parse_math=False
    )
    return ax


def _of_size(size: float) -> str:
    return "" if pd.isna(size) else f" (n={whole(size)})"


def _largest_groups(table: pd.DataFrame, count: str) -> list[tuple[Any, pd.DataFrame]]:
    """Each group's key and rows, in the table's order, for the groups that `count` most."""
    groups = list(table.groupby(["feature", "group"], sort=False))
    ranked = np.argsort([-own[count].sum() for _, own in groups], kind="stable")
    return [groups[at] for at in np.sort(ranked[:_MOST_GROUPS])]


def _shown(audit: AuditTables, largest: int, min_size: int) -> Shown:
    style.check_result("audit", audit, AuditTables, "cfp.audit(...)")
    check_whole("largest", largest, 1)
    check_whole("min_size", min_size, 1)
    return audit._shown(min_size, largest)
