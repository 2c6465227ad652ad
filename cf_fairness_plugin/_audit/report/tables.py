"""The report's tables, as text."""

from __future__ import annotations

from functools import partial
from typing import Any

import pandas as pd

from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.record import AuditInfo, Record
from cf_fairness_plugin._audit.verdict.findings import comparisons, strongest_first
from cf_fairness_plugin._core.words import counted, listed, number, percent, whole
from cf_fairness_plugin._search.recourse import PROVEN_WITHIN
from cf_fairness_plugin._stats.disparities import UNADJUSTED

# About three printed pages.
_MOST_PAIRS = 12
_MOST_ROWS = 12

_rough = partial(number, digits=2)


def intervals(info: AuditInfo, by_group: pd.DataFrame) -> pd.DataFrame:
    """How far sampling, and then the search, could move each group's figures."""
    measure, name = info.measure, words.measure_name(info.measure)
    proven = by_group[[f"{measure}_min", f"{measure}_max"]].set_axis(["low", "high"], axis=1)
    columns = {"approved": words.spans(by_group, "approval_rate_", percent)}
    if measure == "awb":
        columns["wrongly rejected"] = words.spans(by_group, "fnr_", percent)
    columns |= {
        "no recourse": words.spans(by_group, "no_recourse_rate_", percent),
        "mean burden": words.spans(by_group, "mean_burden_", _rough),
        name: words.spans(by_group, f"{measure}_", _rough),
    }
    if (proven["low"] < (1 - PROVEN_WITHIN) * proven["high"]).any():
        columns[f"{name} under any search"] = words.spans(proven, "")
    known = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    return pd.DataFrame({"group": words.group_names(by_group), **known})


def pairs(record: Record) -> dict[str, Any]:
    """A table for each pair of groups with the strongest evidence, and the count of the rest."""
    table = comparisons(record)
    leading = strongest_first(table[_tested(table)], ["pair"])
    shown = [_pair(record.info, table[table["pair"] == at]) for at in leading["pair"][:_MOST_PAIRS]]
    return {
        "tables": shown,
        "weaker": len(leading) - len(shown),
        "untested": len(record.least_gaps) - len(leading),
    }


def _pair(info: AuditInfo, rows: pd.DataFrame) -> pd.DataFrame:
    """The measures that were tested. The group that is approved less often comes first."""
    feature, *labels = rows.iloc[0][["feature", "group", "other"]]
    one, other = (words.group_name(feature, label) for label in labels)
    turned = bool((rows["difference"][rows["measure"] == "approval_rate"] > 0).any())
    lines = []
    for row in rows[_tested(rows)].to_dict("records"):
        name = words.figure_name(row["measure"])
        for prefix in ("", UNADJUSTED) if info.controls else ("",):
            own = {n.removeprefix(prefix): v for n, v in row.items() if n.startswith(prefix)}
            verdict = "not tested" if pd.isna(own["p_value"]) else "none"
            if own["significant"]:
                verdict = f"{one if own['group_worse_off'] else other} fares worse"
            heading = "\N{EM SPACE}without controls" if prefix else name
            lines.append((heading, *_figures(row["measure"], own, turned), verdict))
    names = (other, one) if turned else (one, other)
    interval = f"difference ({info.confidence * 100:g}% interval)"
    return pd.DataFrame(lines, columns=["", *names, interval, "ratio", "p", "finding"])


def _figures(measure: str, row: dict[str, Any], turned: bool) -> tuple[str, ...]:
    """Both values, their difference and ratio, and p."""
    first, second, gap, low, high = (
        row[name] for name in ("value_group", "value_other", "difference", "low", "high")
    )
    if turned:
        first, second, gap, low, high = second, first, -gap, -high, -low
    gap_text, low_text, high_text = (
        f"{round(100 * v, 1) + 0:.1f}" if measure in words.RATES else _rough(v)
        for v in (gap, low, high)
    )
    has_ratio = second > 0 and first >= 0
    return (
        words.figure(measure, first),
        words.figure(measure, second),
        "-" if pd.isna(gap) else f"{gap_text} ({low_text} to {high_text})",
        f"{first / second:.{2 if first < 10 * second else 0}f}" if has_ratio else "-",
        "< 0.001" if row["p_value"] < 0.001 else _rough(row["p_value"]),
    )


def _tested(table: pd.DataFrame) -> pd.Series:
    return table.filter(regex="p_value$").notna().any(axis=1)


def changes(record: Record, smallest: int) -> pd.DataFrame:
    """The changes that carry the most burden, of those asked of at least `smallest` people."""
    table = record.common_changes
    table = table[table["n_people"] >= smallest][:_MOST_ROWS]
    columns = {
        "change": words.changes(table),
        f"{words.units(record.info)[1]} asked": [whole(count) for count in table["n_people"]],
        "share of all burden": [percent(share) for share in table["burden_share"]],
    }
    return pd.DataFrame(columns)


def obstacles(record: Record) -> pd.DataFrame:
    """How many people each set of rules leaves with no recourse."""
    counts = words.obstacles(record.people)
    rows = list(counts[:_MOST_ROWS].items())
    if len(rest := counts[_MOST_ROWS:]):
        rows.append((counted(len(rest), "other set of rules", "other sets of rules"), rest.sum()))
    return pd.DataFrame(rows, columns=["what stands in the way", words.units(record.info)[1]])


def rules(info: AuditInfo) -> str:
    """The rules in words, with the features that never change on one line."""
    lines, ending = info.rules.splitlines(), ": never changes"
    fixed = [line.removesuffix(ending) for line in lines if line.endswith(ending)]
    if len(fixed) < 2:
        return info.rules
    others = (line for line in lines if not line.endswith(ending))
    return "\n".join([f"{listed(fixed)}: never change", *others])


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
        rows.append((str(label), "; ".join(values), person.status, number(person.burden)))
    return pd.DataFrame(rows, columns=["row", "features and changes", "status", "burden"])
