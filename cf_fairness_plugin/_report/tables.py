"""The report's tables, as text."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._results import words
from cf_fairness_plugin._results.disparities import UNADJUSTED
from cf_fairness_plugin._results.findings import comparisons, strongest_first
from cf_fairness_plugin._results.record import AuditInfo, Record

# About three printed pages.
_MOST_PAIRS = 12
_MOST_ROWS = 12


def intervals(info: AuditInfo, by_group: pd.DataFrame) -> pd.DataFrame:
    """How far sampling, and then the search, could move each group's figures."""
    measure, name = info.measure, words.measure_name(info.measure)
    proven = by_group[[f"{measure}_min", f"{measure}_max"]].set_axis(["low", "high"], axis=1)
    columns = {
        "approved": words.spans(by_group, "approval_rate_", words.percent),
        **(
            {"wrongly rejected": words.spans(by_group, "fnr_", words.percent)}
            if measure == "awb"
            else {}
        ),
        "no recourse": words.spans(by_group, "no_recourse_rate_", words.percent),
        "mean burden": words.spans(by_group, "mean_burden_"),
        name: words.spans(by_group, f"{measure}_"),
        f"{name} under any search": words.spans(proven, ""),
    }
    known = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    return pd.DataFrame({"group": words.group_names(by_group), **known})


def pairs(record: Record) -> dict[str, Any]:
    """A table for each pair of groups with the strongest evidence, and the count of the rest."""
    table = comparisons(record)
    tested = table[table.filter(regex="p_value$").notna().any(axis=1)]
    leading = strongest_first(tested, ["pair"])
    shown = [_pair(record.info, table[table["pair"] == at]) for at in leading["pair"][:_MOST_PAIRS]]
    return {
        "tables": shown,
        "weaker": len(leading) - len(shown),
        "untested": len(record.least_gaps) - len(leading),
    }


def _pair(info: AuditInfo, rows: pd.DataFrame) -> pd.DataFrame:
    feature, *labels = rows.iloc[0][["feature", "group", "other"]]
    one, other = (words.group_name(feature, label) for label in labels)
    lines = []
    for row in rows.to_dict("records"):
        for prefix in ("", UNADJUSTED) if info.controls else ("",):
            own = {
                name.removeprefix(prefix): v for name, v in row.items() if name.startswith(prefix)
            }
            measure = row["measure"]
            show = partial(words.figure, measure)
            gap = (lambda v: f"{100 * v:.1f}") if measure in words.RATES else words.number
            name = "mean burden" if measure == "burden" else words.measure_name(measure)
            verdict = "not tested" if pd.isna(own["p_value"]) else "none"
            lines.append(
                (
                    "\N{EM SPACE}without controls" if prefix else name,
                    show(own["value_group"]),
                    show(own["value_other"]),
                    "-"
                    if pd.isna(own["difference"])
                    else f"{gap(own['difference'])} ({gap(own['low'])} to {gap(own['high'])})",
                    f"{own['ratio']:.2f}" if np.isfinite(own["ratio"]) else "-",
                    "< 0.001" if own["p_value"] < 0.001 else words.number(own["p_value"], 2),
                    f"{one if own['group_worse_off'] else other} fares worse"
                    if own["significant"]
                    else verdict,
                )
            )
    interval = f"difference ({info.confidence * 100:g}% interval)"
    return pd.DataFrame(lines, columns=["", one, other, interval, "ratio", "p", "finding"])


def changes(record: Record, smallest: int) -> pd.DataFrame:
    """The changes that carry the most burden, of those asked of at least `smallest` people."""
    table = record.common_changes
    table = table[table["n_people"] >= smallest][:_MOST_ROWS]
    columns = {
        "change": [words.change(*key, size) for key, size in table["typical"].items()],
        "people asked": [words.whole(count) for count in table["n_people"]],
        "share of all burden": [words.percent(share) for share in table["burden_share"]],
    }
    return pd.DataFrame(columns)


def obstacles(record: Record) -> pd.DataFrame:
    """How many people each set of rules leaves with no recourse."""
    named = record.people["obstacles"]
    counts = (
        named[named != ""].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    )
    return pd.DataFrame({"what stands in the way": counts.index, "people": counts.to_numpy()})[
        :_MOST_ROWS
    ]


def individuals(record: Record) -> pd.DataFrame:
    """Each affected person's row, with their changes."""

    def cells(frame: pd.DataFrame) -> list[list[str]]:
        return [[str(value) for value in row] for row in frame.astype(object).to_numpy()]

    after, names = iter(cells(record.after)), record.before.columns
    rows = []
    for label, own, person in zip(
        record.people.index, cells(record.before), record.people.itertuples(), strict=True
    ):
        new = next(after) if person.status == "found" else own
        values = [
            f"{name}: {old}" + ("" if old == now else f" → {now}")
            for name, old, now in zip(names, own, new, strict=True)
        ]
        rows.append((str(label), "; ".join(values), person.status, words.number(person.burden)))
    return pd.DataFrame(rows, columns=["row", "features and changes", "status", "burden"])
