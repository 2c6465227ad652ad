"""Plots of subgroups. Each takes the axes to draw on, or makes new ones, and returns them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.subgroups.discretion import (
    Discretion,
    is_one_members,
    of_enough_people,
)
from cf_fairness_plugin._audit.tables import AuditTables
from cf_fairness_plugin._audit.words import group_name, units
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.checks import check_whole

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
    shown = _largest(audit, largest, min_size)
    ax = style.axes(ax, style.rows_height(len(shown) + 1))
    rest = audit.people["subgroup"].count() - shown["size"].sum()
    shared = "action" if audit.info.share == "actions" else "counterfactual"
    names = [
        f"{at}: {words.split('; ')[0]}".removesuffix(": ") for at, words in shown["make_up"].items()
    ]
    bars = ax.barh(range(len(shown)), shown["size"], **style.bar(0))
    ax.bar_label(bars, padding=3)
    if rest:
        ax.bar_label(ax.barh([len(shown)], [rest], **style.bar(6)), padding=3)
    style.name_rows(ax, [*names, *(["all others"] if rest else [])])
    ax.set_xlabel(f"{units(audit.info)[1]} that share the {shared}")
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
    shown = _largest(audit, largest, min_size)
    ax = style.axes(ax, style.rows_height(len(shown)))
    handles = [ax.barh(range(len(shown)), shown["mean_burden"], color="#c8c8c8")]
    table = of_enough_people(audit.subgroups_against_groups, audit._record, min_size)
    table = table[table["subgroup"].isin(shown.index)]
    labels = ["subgroup"]
    for series, (key, own) in enumerate(_largest_groups(table, "n")):
        rows = shown.index.get_indexer(own["subgroup"])
        look = style.line(series) | {"linestyle": "none", "markeredgecolor": "black"}
        handles += ax.plot(own["group_burden"], rows, **look)  # type: ignore[arg-type]
        labels.append(f"all with {group_name(*key)}")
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

    A cell names the commonest label, or the median: where few people have that value, as the round
    numbers around it. A label that may be one person's is not named. A cell is darker the more it
    differs from all affected people.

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
    shown = _largest(audit, largest, min_size)
    table = audit.subgroup_profiles.reset_index()
    table = table[table["subgroup"].isin(shown.index)].assign(depth=lambda t: t["contrast"].abs())
    table["lone"] = is_one_members(audit._record, table, table["subgroup"].map(shown["size"]))
    discreet = Discretion.of(audit._record)
    names = table.groupby("feature", sort=False)["depth"].max().nlargest(features).index
    ax = style.axes(ax, style.rows_height(len(names)) + 0.4)
    room = max(_CHARACTERS_ACROSS // max(len(shown), 1) - len(" (100%)"), 10)
    for cell in table[table["feature"].isin(names)].itertuples():
        x, y = shown.index.get_loc(cell.subgroup), names.get_loc(cell.feature)
        depth = min(np.nan_to_num(cell.depth), 1)
        ax.barh(y, 0.97, 0.92, x - 0.485, color=style.line(0)["color"], alpha=0.04 + 0.5 * depth)
        if np.isnan(cell.share):
            words = "\N{EN DASH}".join(discreet.ends(cell.feature, cell.typical))
        elif cell.lone:
            words = "withheld" if cell.share == 1 or audit.info.person_id else "all differ"
        else:
            words = f"{style.printable(cell.typical, room)} ({cell.share:.0%})"
        ax.text(x, y, words, ha="center", va="center", size=7.5, parse_math=False)
    style.name_rows(ax, names)
    ax.set_xticks(range(len(shown)), [f"{at}\n(n={size:,})" for at, size in shown["size"].items()])
    ax.set(xlabel="subgroup (darker: further from all who were rejected)")
    ax.set_xlim(-0.5, max(len(shown), 1) - 0.5)
    ax.grid(visible=False)
    return ax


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
    shown = _largest(audit, largest, min_size)
    if audit.info.share != "actions":
        raise InputError(
            "audit has no shared actions. Give audit.select(share='actions', max_subgroups=5)."
        )
    table = of_enough_people(audit.action_effects, audit._record, min_size)
    groups = _largest_groups(table[table["subgroup"].isin(shown.index)], "n_affected")
    ax = style.axes(ax, style.rows_height(len(shown) * (len(groups) + 1) // 2))
    shares = np.reshape([100 * own["share"] for _, own in groups], (len(groups), len(shown)))
    bars, _ = style.clustered(ax, shares.T, horizontal=True)
    labels = (f"{group_name(*key)} (n={own['n_affected'].iloc[0]:,})" for key, own in groups)
    style.legend(ax, bars, labels)
    style.name_rows(ax, (f"action {at}" for at in shown.index))
    ax.set(xlabel="% of the group's rejected for whom it works", xlim=(0, 100))
    return ax


def _largest_groups(table: pd.DataFrame, count: str) -> list[tuple[Any, pd.DataFrame]]:
    """Each group's key and rows, in the table's order, for the groups that `count` most."""
    groups = list(table.groupby(["feature", "group"], sort=False))
    ranked = np.argsort([-own[count].sum() for _, own in groups], kind="stable")
    return [groups[at] for at in np.sort(ranked[:_MOST_GROUPS])]


def _largest(audit: AuditTables, count: int, min_size: int) -> pd.DataFrame:
    style.check_result("audit", audit, AuditTables, "cfp.audit(...)")
    check_whole("largest", count, 1)
    check_whole("min_size", min_size, 1)
    table = audit.subgroups
    return table[table["size"] >= min_size][:count]
