"""The report's tables, as text."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.record import AuditInfo, Record
from cf_fairness_plugin._audit.shap_tables import ShapTables
from cf_fairness_plugin._audit.verdict.findings import (
    comparisons,
    strongest_first,
    tested_but_withheld,
)
from cf_fairness_plugin._audit.withheld import Shown
from cf_fairness_plugin._core.words import counted, listed, number, percent, whole
from cf_fairness_plugin._rules.words import Rule, as_text, by_feature
from cf_fairness_plugin._search.recourse import PROVEN_WITHIN
from cf_fairness_plugin._stats.disparities import UNADJUSTED, without_controls
from cf_fairness_plugin._stats.measures import APPROVAL, MEASURES

WITHHELD = "*"
"""Stands in the place of a figure that is withheld. A dash stands where there is no figure."""

# This many pairs of groups fill about three printed pages.
_MOST_PAIRS = 12
# A list of changes or obstacles, of groups under an action, and of features is cut to these.
_MOST_ROWS, _MOST_GROUPS, _MOST_FEATURES = 12, 20, 25
# This many knock-out rules, reasons and gaps of SHAP's fit side by side.
_RULES_ACROSS, _REASONS_ACROSS, _GAPS_ACROSS = 3, 6, 4

_rough = partial(number, digits=2)


def against_references(shown: Shown) -> pd.DataFrame:
    """The first page's table, which sets every group against its reference."""
    record, table = shown.published, shown.published.least_by_group
    rows, is_reference = _with_references(record), table["is_reference"]
    columns = {
        "group": words.group_names(table),
        words.units(record.info)[1]: table["n_people"].map(whole),
    }
    if record.info.first_format > 1 or not record.info.is_labelled:
        figures = {"impact ratio": table["adverse_impact_ratio"].map(words.impact_ratio)}
        if record.info.group_probabilities:
            linear = _linear_ratios(record, rows)
            figures["by the linear estimate"] = [linear.get(key, "") for key in table.index]
        figures["shortfall"] = (table["shortfall"].round() + 0).map(whole)
        columns[APPROVAL.heading] = table[APPROVAL.column].map(partial(words.figure, APPROVAL.name))
        columns |= {name: np.where(is_reference, "", cells) for name, cells in figures.items()}
    columns["mean burden"] = table["mean_burden"].map(number)
    results = {key: _result(own) for key, own in rows.groupby("key", sort=False)}
    columns["against the reference"] = [
        "the reference" if flag else results.get(key, "not compared")
        for key, flag in is_reference.items()
    ]
    return _marked(pd.DataFrame({name: list(own) for name, own in columns.items()}), shown)


def _with_references(record: Record) -> pd.DataFrame:
    """The comparisons with a reference, each with the `key` of the group that is not one."""
    table = comparisons(record)
    table = table[table["with_reference"]]
    labels = table["group"].mask(table["group_is_reference"], table["other"])
    keys = pd.Series(list(zip(table["feature"], labels, strict=True)), table.index, object)
    return table.assign(key=keys)


def _linear_ratios(record: Record, rows: pd.DataFrame) -> dict[Any, str]:
    """Each probable group's adverse impact ratio by the linear estimate."""
    rows = without_controls(rows) if record.info.controls else rows
    rows = rows[rows["measure"] == APPROVAL.name]
    rows = rows[rows["linear_ratio"] != rows["ratio"]]
    ratios = rows["linear_ratio"].mask(rows["group_is_reference"], 1 / rows["linear_ratio"])
    return dict(zip(rows["key"], ratios.map(words.impact_ratio), strict=True))


def _result(rows: pd.DataFrame) -> str:
    """The outcome of one group's comparisons with its reference."""
    found = rows[rows["significant"]]
    if sides := set(found["group_worse_off"] != found["group_is_reference"]):
        side = "both ways" if len(sides) > 1 else "worse off" if sides.pop() else "better off"
        return f"gap found: {side}"
    if rows.filter(like="significant").any(axis=None):
        return "gap found only without controls"
    if rows.filter(like="open").any(axis=None):
        return "open gap"
    if rows["small"].all():
        return "too few to test"
    return "no gap seen" if _tested(rows).any() else "could not be tested"


def groups(shown: Shown) -> pd.DataFrame:
    """Each group's counts and least burdens. The first page has its approvals."""
    table = words.group_table(shown.published.info, shown.published.least_by_group)
    return _marked(table.drop(columns=[APPROVAL.heading, "impact ratio"], errors="ignore"), shown)


def selected(shown: Shown) -> pd.DataFrame:
    """Each group's burdens in a selection."""
    return _marked(words.selection_table(shown.published.info, shown.published.by_group), shown)


def intervals(shown: Shown) -> pd.DataFrame:
    """How far sampling, and then the search, could move each group's figures."""
    info, by_group = shown.published.info, shown.published.least_by_group
    measure, name = info.measure, words.measure_name(info.measure)
    proven = by_group[[f"{measure}_min", f"{measure}_max"]].set_axis(["low", "high"], axis=1)
    columns = {
        heading: words.spans(by_group, f"{one.column}_", percent if one.is_rate else _rough)
        for heading, one in words.measures_in(info, by_group).items()
    }
    if (proven["low"] < (1 - PROVEN_WITHIN) * proven["high"]).any():
        columns[f"{name} under any search"] = words.spans(proven.round(4), "")
    known = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    return _marked(pd.DataFrame({"group": words.group_names(by_group), **known}), shown)


def _marked(table: pd.DataFrame, shown: Shown) -> pd.DataFrame:
    """A table with a row for each group, in which the withheld groups' dashes are `WITHHELD`."""
    is_withheld = ~shown.groups["served"].to_numpy()
    return table.mask((table == "-").to_numpy() & is_withheld[:, None], WITHHELD)


def knockouts(shown: Shown) -> list[pd.DataFrame]:
    """Tables with a row for each group, and two columns for each of a few knock-out rules."""
    table, names, parts = shown.published.knockouts, list(shown.published.info.knockouts), []
    for first in range(0, len(names), _RULES_ACROSS):
        columns = [("group", words.group_names(shown.published.least_by_group))]
        for name in names[first : first + _RULES_ACROSS]:
            own = table[table.index.get_level_values("rule") == name]
            counts = zip(own["n_declined"], own["share"], strict=True)
            cells = [WITHHELD if pd.isna(n) else f"{whole(n)} ({share:.1%})" for n, share in counts]
            alone = [_or_withheld(whole, n) for n in own["n_only"]]
            columns += [(name, cells), ("by it alone", alone)]
        parts.append(pd.concat([pd.Series(own, name=heading) for heading, own in columns], axis=1))
    return parts


def reasons(shown: Shown) -> pd.DataFrame:
    """A row for each group, and a column for each of the reasons that are commonest in any."""
    shares = shown.main_reasons()
    if shares.empty:
        return pd.DataFrame()
    # Each group's commonest reason comes before any group's second.
    ranks = shares.rank(axis=1, method="first", ascending=False)
    order = np.lexsort((-shares.max(), ranks.min()))[:_REASONS_ACROSS]
    cells = shares.iloc[:, order].map(percent).reset_index(drop=True)
    names = words.group_names(shown.published.least_by_group.loc[shares.index])
    return pd.concat([pd.Series(names, name="group"), cells], axis=1)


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
    """The measures that were tested. A reference comes second, or else the more approved group."""
    first = rows.iloc[0]
    one, other = (words.group_name(first["feature"], first[side]) for side in ("group", "other"))
    turned = bool((rows["difference"][rows["measure"] == APPROVAL.name] > 0).any())
    turned = first["group_is_reference"] or (turned and not first["other_is_reference"])
    has_two_estimates = (rows["linear_difference"] - rows["difference"]).abs().max() > 0
    lines = []
    for row in rows[_tested(rows)].to_dict("records"):
        for prefix in ("", UNADJUSTED) if info.controls else ("",):
            own = {n.removeprefix(prefix): v for n, v in row.items() if n.startswith(prefix)}
            cells = _figures(info, row["measure"], own, turned, has_two_estimates)
            verdict = "open" if own["open"] else "none"
            if own["significant"]:
                verdict = f"{one if own['group_worse_off'] else other} fares worse"
            elif own["small"] or (pd.isna(own["p_value"]) and not own.get("withheld")):
                verdict = "not tested"
            if own.get("withheld"):
                cells = [WITHHELD] * len(cells)
            heading = (
                "\N{EM SPACE}without controls" if prefix else words.figure_name(row["measure"])
            )
            lines.append((heading, *cells, verdict))
    names = (other, one) if turned else (one, other)
    interval = f"difference ({info.confidence * 100:g}% interval)"
    return pd.DataFrame(lines, columns=["", *names, interval, "ratio", "p", "finding"])


def _figures(
    info: AuditInfo, measure: str, row: dict[str, Any], turned: bool, has_two_estimates: bool
) -> list[str]:
    """Both values, their difference and ratio, and p."""
    first, second = (row["value_group"], row["value_other"])[:: -1 if turned else 1]
    gaps = np.array([row[name] for name in ("difference", "linear_difference", "low", "high")])
    gap, linear, low, high = (
        f"{round(100 * v, 1) + 0:.1f}" if MEASURES[measure].is_rate else _rough(v)
        for v in (-gaps[[0, 1, 3, 2]] if turned else gaps)
    )
    difference = f"{gap} or {linear}" if has_two_estimates and pd.notna(gaps[1]) else gap
    if pd.notna(gaps[2]):
        difference += f" ({low} to {high})"
    ratio = first / second if second > 0 and first >= 0 else np.nan
    write_ratio = words.impact_ratio if measure == APPROVAL.name else "{:.2f}".format
    return [
        words.figure(measure, first),
        words.figure(measure, second),
        "-" if pd.isna(gaps[0]) else difference,
        "-" if pd.isna(ratio) else write_ratio(ratio),
        words.p_value(row["p_value"], info.confidence, ""),
    ]


def _tested(table: pd.DataFrame) -> pd.Series:
    """Which comparisons were tested, with or without controls, even if their p is withheld."""
    return table.filter(regex="p_value$").notna().any(axis=1) | tested_but_withheld(table)


def changes(record: Record) -> pd.DataFrame:
    """The changes that carry the most burden."""
    table = record.common_changes[:_MOST_ROWS]
    columns = {
        "change": words.changes(table),
        f"{words.units(record.info)[1]} asked": [_or_withheld(whole, n) for n in table["n_people"]],
        "share of all burden": [percent(share) for share in table["burden_share"]],
    }
    return pd.DataFrame(columns)


def obstacles(record: Record) -> pd.DataFrame:
    """How many people each set of rules leaves with no recourse."""
    counts = words.obstacles(record.people)
    rows = list(counts[:_MOST_ROWS].items())
    if len(rest := counts[_MOST_ROWS:]):
        rows.append((counted(len(rest), "other set of rules", "other sets of rules"), rest.sum()))
    columns = ["what stands in the way", words.units(record.info)[1]]
    return pd.DataFrame([(rules, whole(count)) for rules, count in rows], columns=columns)


def subgroups(info: AuditInfo, summary: pd.DataFrame) -> pd.DataFrame:
    """Each subgroup's description and mean burden."""
    name, heading = "subgroup", "who they are, and what they would change"
    if info.share == "actions":
        name, heading = "action", "what, and who takes it"
    burdens = [_or_withheld(number, burden) for burden in summary["mean_burden"]]
    return pd.DataFrame(
        {name: summary.index, heading: summary["description"], "mean burden": burdens}
    )


def action_effects(record: Record) -> pd.DataFrame:
    """A row for each of the groups with the most affected, and a column for each action."""
    table = record.action_effects.query("n_affected > 0").reset_index()
    if table.empty:
        return pd.DataFrame()
    first = table[table["subgroup"] == table["subgroup"].iloc[0]]
    rejected = ("wrongly " if record.info.is_labelled else "") + words.rejected(record.info)
    columns = {
        "group": list(map(words.group_name, first["feature"], first["group"])),
        rejected: first["n_affected"].to_numpy(),
    }
    for at, own in table.groupby("subgroup"):
        columns[f"action {at}"] = [_effect(row) for row in own.itertuples()]
    largest = pd.DataFrame(columns).nlargest(_MOST_GROUPS, rejected).sort_index()
    return largest.assign(**{rejected: largest[rejected].map(whole)})


def _effect(row: Any) -> str:
    if pd.isna(row.n_works):
        return "-"
    burden = "" if pd.isna(row.mean_burden) else f" at {_rough(row.mean_burden)}"
    return f"{whole(row.n_works)} ({percent(row.share)}){burden}"


def _or_withheld(write: Any, value: float) -> str:
    return WITHHELD if pd.isna(value) else str(write(value))


def shap(tables: ShapTables, info: AuditInfo) -> pd.DataFrame:
    """Each leading feature's part in the rejections, the recourse and the first few gaps."""
    headings = {
        "rejection": f"why {words.rejected(info)}",
        "recourse": "work of the change",
        "burden_share": "share of burden",
    }
    columns = {}
    for name, n, small in tables.counts.drop(tables.score_gaps.index[_GAPS_ACROSS:]).itertuples():
        size = "" if pd.isna(n) else f" (n={whole(n)}{', small' if small else ''})"
        heading = headings.get(name, name) + size
        columns[heading] = tables.table[name].map(percent if name == "burden_share" else number)
    return pd.DataFrame(columns)[:_MOST_FEATURES].reset_index()


def rules(info: AuditInfo) -> str:
    """The rules in words. Features that never change share a line, as do those with few values."""
    if info.listed_rules is None:
        return info.rules
    rules = [Rule(*saved) for saved in info.listed_rules]
    fixed = [rule.feature for rule in rules if rule.kind == "immutable"]
    rules = [rule for rule in rules if rule.feature not in fixed]
    discrete = [rule.feature for rule in rules if rule.kind == "discrete"]
    rules = [rule for rule in rules if rule.kind != "discrete"]
    lines = [f"{listed(fixed)}: never change{'s' if len(fixed) == 1 else ''}"] if fixed else []
    if discrete:
        lines.append(f"{listed(discrete)}: only values that the training data has")
    if not lines:
        return as_text(rules)
    lines += [f"{feature}: {text}" for feature, text in by_feature(rules).items()]
    return "\n".join([*lines, *(rule.words for rule in rules if rule.feature is None)])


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
