"""What the comparisons of groups show, in sentences."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.record import AuditInfo, Record, beyond_the_cap
from cf_fairness_plugin._audit.words import RATES, figure, figure_name, group_name, measure_name
from cf_fairness_plugin._core.words import counted, listed, number
from cf_fairness_plugin._stats.disparities import UNADJUSTED

# As many as a reader takes in before the tables.
_MOST_FINDINGS = 5

PAIR = ["feature", "group", "other"]


def comparisons(record: Record) -> pd.DataFrame:
    """`disparities` and then `gaps` at the least burden, in one table with a plain index."""
    gaps = record.least_gaps.reset_index().assign(measure=record.info.measure)
    parts = record.disparities.reset_index()
    labels = dict.fromkeys([*PAIR, "measure"], object)
    table = pd.concat([parts.astype(labels), gaps.astype(labels)], ignore_index=True)
    each = np.arange(len(gaps))
    pair = np.append(each.repeat(len(parts) // max(len(gaps), 1)), each)
    return table[parts.columns].assign(pair=pair)


def strongest_first(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The strongest row for each value of `by`.

    Features take turns, and within them the worse-off groups, so that a short list leaves few out.
    """
    rows = table.sort_values("p_value", kind="stable").drop_duplicates(by)
    worse = rows["group"].where(rows["group_worse_off"], rows["other"])
    for turns in (["significant", "feature", worse], ["significant", "feature"]):
        turn = rows.groupby(turns, sort=False).cumcount()
        rows = rows.iloc[np.lexsort((turn, ~rows["significant"]))]
    return rows


def sentences(record: Record) -> list[str]:
    """First the findings, then what controls took away, and then where none was found."""
    info, table = record.info, comparisons(record)
    approved = record.least_by_group["approval_rate"]
    if not len(record.people) and not (approved < 1).any():
        whom = "in this table" if approved.notna().all() else "whom the audit covers"
        return [
            f"Nothing could be audited: the model rejects nobody {whom}. "
            "Audit a table that also has the people who were declined."
        ]
    alike = f"Among people alike in {listed(info.controls)}, people" if info.controls else "People"
    said = _findings(record, table, table["significant"], alike)
    shown = table["significant"]
    if info.controls:
        plain = table.assign(**{n[len(UNADJUSTED) :]: table[n] for n in table if UNADJUSTED in n})
        same = table["significant"] & (table["group_worse_off"] == plain["group_worse_off"])
        if (lost := plain["significant"] & ~same).any():
            said += _findings(record, plain, lost, "Without controls, people", explain=False)
            said.append(_lost_to_controls(info, table[lost]))
        shown = shown | lost
    without_finding = table[~table["feature"].isin(table["feature"][shown])]
    for feature, own in without_finding.groupby("feature", sort=False):
        said.append(_no_finding(info, feature, own))
    alone = [str(name) for name in record.groups if name not in set(table["feature"].unique())]
    if alone:
        said.append(f"Nothing could be compared by {listed(alone)}: everyone is in one group.")
    return said


def _lost_to_controls(info: AuditInfo, rows: pd.DataFrame) -> str:
    """What became of the findings that only the comparison without controls has."""
    compared = rows["p_value"].notna() & rows["difference"].notna()
    alike = f"among people alike in {listed(info.controls)}"
    fate = f"is not found {alike}"
    if not compared.all():
        fate = f"could not {'all ' if compared.any() else ''}be tested {alike}: too few are alike"
        fate += ". The part that was tested is not found" if compared.any() else ""
    caution = "A control can itself carry a group's disadvantage."
    return f"What is found only without controls {fate}. {caution}"


def _findings(
    record: Record, table: pd.DataFrame, found: pd.Series, opening: str, *, explain: bool = True
) -> list[str]:
    has_outlier = bool(beyond_the_cap(record).any())
    leading, said = strongest_first(table[found], ["pair", "group_worse_off"]), []
    for lead in leading[:_MOST_FINDINGS].itertuples():
        own = table[table["pair"] == lead.pair]
        rows = own[found[own.index] & (own["group_worse_off"] == lead.group_worse_off)]
        worse, better = (
            group_name(lead.feature, label) for label in _sides(lead, "group", "other")
        )
        first, *rest = _claims(set(rows["measure"]))
        text = [
            f"{opening} with {worse} {first} than those with {better}"
            + (f", and {listed(rest)}." if rest else "."),
            *(_evidence(record.info, row, has_outlier) for row in rows.itertuples()),
        ]
        quiet = own[own["p_value"].notna() & ~own["significant"]]["measure"]
        if explain and (names := [measure_name(m) for m in quiet if m in ("fnr", "burden")]):
            text.append(f"No difference in {' or '.join(names)} can be told from noise.")
        said.append(" ".join(filter(None, text)))
    if (more := len(leading) - _MOST_FINDINGS) > 0:
        said.append(f"The tables hold {counted(more, 'more such finding')}.")
    return said


def _claims(measures: set[str]) -> list[str]:
    claims = {
        "are rejected more often": "approval_rate" in measures,
        "are wrongly rejected more often": measures & {"approval_rate", "fnr"} == {"fnr"},
        "have further to go": "burden" in measures,
        "are left with no recourse more often": "no_recourse_rate" in measures,
    }
    return [claim for claim, holds in claims.items() if holds] or ["bear more burden in all"]


def _sides(row: Any, group: str, other: str) -> tuple[Any, Any]:
    """The worse-off group's figure, and then the other's."""
    sides = getattr(row, group), getattr(row, other)
    return sides if row.group_worse_off else sides[::-1]


def _evidence(info: AuditInfo, row: Any, has_outlier: bool) -> str:
    worse, better = _sides(row, "value_group", "value_other")
    if pd.isna(worse) or pd.isna(better):
        return ""
    name = figure_name(row.measure)
    values = f"{name} is {figure(row.measure, worse)} against {figure(row.measure, better)}"
    if row.measure == "approval_rate":
        ends = np.array([row.ratio_low, row.ratio_high])
        with np.errstate(divide="ignore"):
            low, high = ends if row.group_worse_off else 1 / ends[::-1]
        return (
            f"The {values}, an adverse impact ratio of {worse / better:.2f} "
            f"({info.confidence * 100:g}% interval {low:.2f} to {high:.2f})."
        )
    if row.measure in RATES:
        return f"The {values}."
    if worse > better:
        times = f", {worse / better:.1f} times as much" if worse > 1.05 * better > 0 else ""
        return f"Their {values}{'' if has_outlier and row.measure == 'burden' else times}."
    if row.measure == "burden":
        return f"That is by rank, with no recourse last: among those with recourse their {values}."
    return f"A few very large charges hide this in the plain figure: their {values}."


def _no_finding(info: AuditInfo, feature: str, table: pd.DataFrame) -> str:
    tested = table[table["p_value"].notna()]
    if tested.empty:
        alike = f" who are alike in {listed(info.controls)}" if info.controls else ""
        return (
            f"Nothing could be compared by {feature}: no two groups have "
            f"{info.min_group_size} people each{alike}."
        )
    allowed = []
    for measure, own in tested.groupby("measure", sort=False):
        largest = own[["low", "high"]].abs().to_numpy().max()
        if np.isfinite(largest):
            # A bound is never rounded to nothing.
            points = f"{max(100 * largest, 0.1):.1f} points"
            size = points if measure in RATES else number(largest)
            allowed.append(f"{size} in {figure_name(measure)}")
    limits = []
    if untested := [m for m in table["measure"].unique() if m not in set(tested["measure"])]:
        limits.append(f"The {listed(map(measure_name, untested))} could not be compared.")
    among = " between the groups that are large enough" if table["small"].any() else ""
    if allowed:
        opening = f"Among people alike in {listed(info.controls)}, the" if info.controls else "The"
        limits.insert(0, f"{opening} data still allow one of up to {listed(allowed)}.")
    return " ".join([f"No gap by {feature} can be told from noise{among}.", *limits])
