"""The report's section on subgroups, of shared points or shared actions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._audit.report.rendering import render, svg
from cf_fairness_plugin._audit.subgroups import plots
from cf_fairness_plugin._audit.subgroups.discretion import of_enough_people
from cf_fairness_plugin._audit.tables import AuditTables
from cf_fairness_plugin._core.plotting import rows_height
from cf_fairness_plugin._core.words import number, percent

_MOST_SUBGROUPS, _MOST_FEATURES, _MOST_GROUPS = 10, 14, 20


def section(audit: AuditTables, record: Record, smallest: int) -> str:
    """The section as HTML, or nothing if no subgroup has `smallest` people."""
    subgroups, has_actions = audit.subgroups, record.info.share == "actions"
    shown = subgroups[subgroups["size"] >= smallest][:_MOST_SUBGROUPS]
    if not len(shown):
        return ""
    heading = (
        "what, and who takes it" if has_actions else "who they are, and what they would change"
    )
    table = {
        "action" if has_actions else "subgroup": shown.index,
        heading: shown["description"],
        "mean burden": shown["mean_burden"].map(number),
    }
    profiles = partial(plots.subgroup_profiles, features=_MOST_FEATURES)
    drawn: list[tuple[Callable[..., object], int]] = (
        [(plots.action_effects, max(2 * len(shown), 5))]
        if has_actions
        else [(plots.subgroup_sizes, len(shown) + 1), (plots.subgroup_burdens, max(len(shown), 4))]
    )
    drawn.append((profiles, min(record.before.shape[1], _MOST_FEATURES) + 1))
    pictures = [
        svg(partial(plot, audit, min_size=smallest), rows_height(rows)) for plot, rows in drawn
    ]
    effects = _effects(record, shown.index, smallest) if has_actions else pd.DataFrame()
    return render(
        "subgroups.html",
        info=record.info,
        subgroups=pd.DataFrame(table),
        others=len(subgroups) - len(shown),
        most=_MOST_SUBGROUPS,
        smallest=smallest,
        units=words.units(record.info)[1],
        effects=effects,
        other_groups=int((record.by_group["n_affected"] > 0).sum()) - len(effects),
        pictures=pictures,
    )


def _effects(record: Record, shown: pd.Index, smallest: int) -> pd.DataFrame:
    """A row for each of the groups with the most rejected, and a column for each action."""
    table = of_enough_people(record.action_effects, record, smallest).query("n_affected > 0")
    first = table[table["subgroup"] == shown[0]]
    columns = {
        "group": list(map(words.group_name, first["feature"], first["group"])),
        "rejected": first["n_affected"].to_numpy(),
    }
    for at in shown:
        own = table[table["subgroup"] == at]
        columns[f"action {at}"] = [_effect(row, smallest) for row in own.itertuples()]
    return pd.DataFrame(columns).nlargest(_MOST_GROUPS, "rejected").sort_index()


def _effect(row: Any, smallest: int) -> str:
    if pd.isna(row.n_works):
        return "-"
    burden = f" at {number(row.mean_burden, 2)}" if row.n_works >= smallest else ""
    return f"{row.n_works:,} ({percent(row.share)}){burden}"
