"""What the comparisons of groups show, in sentences. A gap is found, open or not seen.

The report makes a figure NaN and marks its row `withheld`, so every sentence must also work without
figures.
"""

from __future__ import annotations

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.record import AuditInfo, Record
from cf_fairness_plugin._audit.words import figure, group_name, impact_ratio
from cf_fairness_plugin._core.words import counted, listed, number
from cf_fairness_plugin._stats.disparities import under_four_fifths, without_controls
from cf_fairness_plugin._stats.measures import APPROVAL, BURDEN, MEASURES

# A reader takes in about this many findings before the tables.
_MOST_FINDINGS = 5
# Open gaps get a paragraph each, up to this many.
_MOST_OPEN = 8
# Beyond either limit, this many more gaps with a reference are named with their ratios.
_MOST_NAMED = 20

PAIR = ["feature", "group", "other"]


def comparisons(record: Record) -> pd.DataFrame:
    """`disparities` and then `gaps` at the least burden, in one table with a plain index.

    `pair` numbers the pairs, and three more columns say which sides are references.
    """
    parts, gaps, groups = record.disparities, record.least_gaps, record.by_group
    keys = [*parts.index, *((*pair, record.info.measure) for pair in gaps.index)]
    columns: dict[str, Any] = {
        name: pd.Series([key[at] for key in keys], dtype=object)
        for at, name in enumerate([*PAIR, "measure"])
    }
    figures = pd.concat(
        [parts.reset_index(drop=True), gaps.reset_index(drop=True)], ignore_index=True
    )
    each = np.arange(len(gaps))
    references = set(compress(groups.index, groups["is_reference"].eq(True)))
    marks = {
        "pair": np.append(each.repeat(len(parts) // max(len(gaps), 1)), each),
        "group_is_reference": np.array([key[:2] in references for key in keys], dtype=bool),
        "other_is_reference": np.array(
            [(key[0], key[2]) in references for key in keys], dtype=bool
        ),
    }
    marks["with_reference"] = marks["group_is_reference"] | marks["other_is_reference"]
    return pd.concat([pd.DataFrame(columns), figures[parts.columns], pd.DataFrame(marks)], axis=1)


def strongest_first(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The strongest row for each value of `by`, with those against a reference first.

    Features take turns, and within them the worse-off groups, so that a short list leaves few out.
    """
    rows = table.sort_values("p_value", kind="stable").drop_duplicates(by)
    rows = rows.iloc[np.argsort(~rows["with_reference"].to_numpy(), kind="stable")]
    worse = rows["group"].where(rows["group_worse_off"], rows["other"])
    for turns in (["significant", "feature", worse], ["significant", "feature"]):
        turn = rows.groupby(turns, sort=False).cumcount()
        rows = rows.iloc[np.lexsort((turn, ~rows["significant"]))]
    return rows


def sentences(record: Record, *, has_outlier: bool = False) -> list[str]:
    """The findings, then what controls took away, the open gaps, and where nothing was seen.

    If the audit `has_outlier`, one mean burden is not given as a multiple of another.
    """
    info, table = record.info, comparisons(record)
    groups = record.least_by_group
    if (
        groups["n_affected"].astype(float).eq(0).all()
        and not (groups[APPROVAL.column].round(9) < 1).any()
    ):
        whom = "in this table" if groups[APPROVAL.column].notna().all() else "whom the audit covers"
        return [
            f"Nothing could be audited: the model rejects nobody {whom}. "
            "Audit a table that also has the people who were declined."
        ]
    found, is_open = table["significant"], table["open"]
    said = _findings(info, table, found, _among_alike(info, "people"), has_outlier)
    open_gaps = _open_gaps(info, table[is_open], f"{_among_alike(info, 'the')} gap")
    if info.controls:
        plain = without_controls(table)
        same = found & (table["group_worse_off"] == plain["group_worse_off"])
        if (lost := plain["significant"] & ~same).any():
            said += _findings(
                info, plain, lost, "Without controls, people", has_outlier, explain=False
            )
            said.append(_lost_to_controls(info, table[lost]))
        only_plain = plain["open"] & ~is_open & ~found
        open_gaps += _open_gaps(info, plain[only_plain], "Without controls, the gap")
        found, is_open = found | lost, is_open | only_plain
    said += open_gaps
    without_finding = table[~table["feature"].isin(table["feature"][found])]
    for feature, own in without_finding.groupby("feature", sort=False):
        said.append(_no_finding(info, feature, own, has_open=bool(is_open[own.index].any())))
    if alone := [str(name) for name in record.groups if name not in set(table["feature"].unique())]:
        said.append(f"Nothing could be compared by {listed(alone)}: everyone is in one group.")
    return said


def _among_alike(info: AuditInfo, word: str) -> str:
    """The opening of a sentence that starts with `word`, and is about the main comparison."""
    if info.controls:
        return f"Among people alike in {listed(info.controls)}, {word}"
    return word.capitalize()


def tested_but_withheld(table: pd.DataFrame) -> pd.Series:
    """The pairs that are large enough to test, but whose figures a report may not show."""
    return ~table["small"] & table.get("withheld", False)


def _lost_to_controls(info: AuditInfo, rows: pd.DataFrame) -> str:
    """What became of the findings that only the comparison without controls has."""
    compared = rows["p_value"].notna() & rows["difference"].notna() | tested_but_withheld(rows)
    alike = f"among people alike in {listed(info.controls)}"
    fate = f"is not found {alike}"
    if not compared.all():
        fate = f"could not {'all ' if compared.any() else ''}be tested {alike}: too few are alike"
        fate += ". The part that was tested is not found" if compared.any() else ""
    caution = "A control can itself carry a group's disadvantage."
    return f"What is found only without controls {fate}. {caution}"


def _findings(
    info: AuditInfo,
    table: pd.DataFrame,
    found: pd.Series,
    opening: str,
    has_outlier: bool,
    *,
    explain: bool = True,
) -> list[str]:
    """A paragraph for each of the strongest pairs among the rows that are `found`."""
    leading, said, told = strongest_first(table[found], ["pair", "group_worse_off"]), [], []
    for lead in leading[:_MOST_FINDINGS].itertuples():
        own = table[table["pair"] == lead.pair]
        rows = own[found[own.index] & (own["group_worse_off"] == lead.group_worse_off)]
        worse, better = (group_name(lead.feature, side) for side in _sides(lead, "group", "other"))
        first, *rest = _claims(info, list(rows["measure"]))
        text = [
            f"{opening} with {worse} {first} than those with {better}"
            + (f", and {listed(rest)}." if rest else "."),
            *(_evidence(info, row, has_outlier) for row in rows.itertuples()),
            *(_not_significant(info, own, rows) if explain else []),
        ]
        said.append(" ".join(filter(None, text)))
        told += list(rows.index)
    if (more := len(leading) - _MOST_FINDINGS) > 0:
        rest_of_rows = table[found].drop(index=told)
        count = f"The tables hold {counted(more, 'more such finding')}."
        said.append(" ".join([count, *_ratios_with_references(rest_of_rows)]))
    return said


def _claims(info: AuditInfo, found: list[str]) -> list[str]:
    """What is said of the worse-off group. The whole burden is named only if no part of it is."""
    parts = (name for name in found if name != info.measure)
    names = [name for name in parts if MEASURES[name].implied_by not in found] or found
    return [MEASURES[name].claim.format(rejected=words.rejected(info)) for name in names]


def _not_significant(info: AuditInfo, pair: pd.DataFrame, shown: pd.DataFrame) -> list[str]:
    """Which parts of a pair's burden were tested and show no gap."""
    quiet = set(pair["measure"][pair["p_value"].notna() & ~pair["significant"]])
    own = [
        f"in {measure.when_not_found.format(rejected=words.rejected(info))}"
        for name, measure in MEASURES.items()
        if name in quiet and measure.when_not_found
    ]
    if not own:
        return []
    said = [f"The difference {own[0]} is not statistically significant"]
    said[0] += "".join(f", and nor is that {other}" for other in own[1:]) + "."
    in_all = shown[shown["measure"] == info.measure]
    if BURDEN.name in quiet and in_all["difference"].notna().any():
        # Without this, "more burden" and "no further to go" would read as a contradiction.
        said.insert(0, "That counts how many must change, as well as how far.")
    return said


def _sides(row: Any, group: str, other: str) -> tuple[Any, Any]:
    """The worse-off group's figure, and then the other's."""
    sides = getattr(row, group), getattr(row, other)
    return sides if row.group_worse_off else sides[::-1]


def _evidence(info: AuditInfo, row: Any, has_outlier: bool) -> str:
    """The figures behind one finding."""
    measure, (worse, better) = MEASURES[row.measure], _sides(row, "value_group", "value_other")
    if pd.isna(worse) or pd.isna(better):
        return ""
    if measure is APPROVAL:
        return _approvals(info, row, turned=not row.group_worse_off)
    values = _values(row, turned=not row.group_worse_off)
    if measure.is_rate:
        return f"The {values}."
    if worse < better if measure.higher_is_better else worse > better:
        misleading = _has_two_estimates(row) or (has_outlier and measure.test == "rank")
        has_ratio = worse > 1.05 * better > 0 and not misleading
        return f"Their {values}{f', {worse / better:.1f} times as much' if has_ratio else ''}."
    if measure.test == "rank" and measure.among == "served":
        return f"That is by rank, with no recourse last: among those with recourse their {values}."
    if measure.test == "rank":
        return f"That is by rank: their {values}."
    return f"A few very large charges hide this in the plain figure: their {values}."


def _has_two_estimates(row: Any) -> bool:
    """Whether the row is of probable groups, for which the linear estimate is another one."""
    return bool(pd.notna(row.linear_difference) and row.linear_difference != row.difference)


def _values(row: Any, *, turned: bool) -> str:
    """Both groups' values, with `other` first if `turned`, and any two estimates of their gap."""
    first, second = (row.value_group, row.value_other)[:: -1 if turned else 1]
    name = MEASURES[row.measure].figure_words
    values = f"{name} is {figure(row.measure, first)} against {figure(row.measure, second)}"
    if not _has_two_estimates(row):
        return values
    sign = -1 if turned else 1
    weighted, linear = (
        words.gap(row.measure, sign * own) for own in (row.difference, row.linear_difference)
    )
    return (
        f"{values}, a difference of {weighted} by the weighted estimate and {linear} by the linear"
    )


def _approvals(info: AuditInfo, row: Any, *, turned: bool) -> str:
    """The approval rates and their ratio, with `other` first if `turned`."""
    ratios = np.array([row.ratio, row.linear_ratio, row.ratio_low, row.ratio_high])
    with np.errstate(divide="ignore"):
        ratio, linear, low, high = 1 / ratios[[0, 1, 3, 2]] if turned else ratios
    values = f"The {_values(row, turned=turned)}"
    if np.isnan(ratio):
        return f"{values}."
    if np.isinf(ratio):
        return f"{values}, so the second is under four fifths of the first."
    ends = f"{impact_ratio(low)} to {impact_ratio(high)}"
    interval = f"({info.confidence * 100:g}% interval {ends})"
    if not _has_two_estimates(row):
        said = f"{values}, an adverse impact ratio of {impact_ratio(ratio)} {interval}"
        if not under_four_fifths(ratio):
            return f"{said}."
        if ratio < 1:
            return f"{said}, which is under four fifths."
        return f"{said}, so the second rate is under four fifths of the first."
    both = (
        f"{impact_ratio(ratio)} by the weighted estimate and {impact_ratio(linear)} by the linear"
    )
    said = f"{values}. The adverse impact ratio is {both} {interval}."
    under = [name for name, r in (("weighted", ratio), ("linear", linear)) if under_four_fifths(r)]
    if under:
        by = "both estimates" if len(under) > 1 else f"the {under[0]} estimate"
        said += f" By {by}, the lower rate is under four fifths of the higher."
    return said


def _open_gaps(info: AuditInfo, rows: pd.DataFrame, opening: str) -> list[str]:
    """A paragraph for each open gap, with the strongest evidence first."""
    rows, said = rows.sort_values("p_uncorrected", kind="stable"), []
    for row in rows[:_MOST_OPEN].itertuples():
        sides = (row.group, row.other)[:: -1 if row.group_is_reference else 1]
        group, reference = (group_name(row.feature, side) for side in sides)
        text = [f"{opening} in approvals between {group} and the reference, {reference}, is open."]
        if pd.notna(row.value_group) and pd.notna(row.value_other):
            text.append(_approvals(info, row, turned=row.group_is_reference))
        said.append(" ".join([*text, f"Chance is not ruled out{_doubt(info, row)}."]))
    if (more := len(rows) - _MOST_OPEN) > 0:
        count = f"The tables hold {counted(more, 'more open gap')}."
        said.append(" ".join([count, *_ratios_with_references(rows[_MOST_OPEN:])]))
    return said


def _doubt(info: AuditInfo, row: Any) -> str:
    """Why an open gap is not a finding."""
    alone, corrected = (words.p_value(p, info.confidence) for p in (row.p_uncorrected, row.p_value))
    level = 1 - info.confidence
    if row.small:
        return f", since a test needs {words.enough_people(info)} in each group"
    if pd.isna(row.p_value):
        return ""
    if row.p_value < level:
        return ", since the interval includes equal rates"
    if row.p_uncorrected == 1:
        return ", since the gap rests on too few decisions"
    if row.p_uncorrected >= level:
        return f": {alone}, even before correcting for the number of comparisons"
    before = "" if pd.isna(row.p_uncorrected) else f"{alone} on its own, but "
    return f": {before}{corrected} after correcting for the number of comparisons"


def _ratios_with_references(rows: pd.DataFrame) -> list[str]:
    """The gaps in approval with a reference among these rows, so that no group is passed over."""
    rows = rows[(rows["measure"] == APPROVAL.name) & rows["with_reference"] & (rows["ratio"] >= 0)]
    turned = rows["group_is_reference"]
    rows = rows.assign(
        group=rows["group"].mask(turned, rows["other"]),
        ratio=rows["ratio"].mask(turned, 1 / rows["ratio"]),
    ).sort_values("ratio", kind="stable")
    named = [
        f"{impact_ratio(row.ratio)} for {group_name(row.feature, row.group)}"
        for row in rows[:_MOST_NAMED].itertuples()
    ]
    if not named:
        return []
    under = int((under_four_fifths(rows["ratio"]) & (rows["ratio"] < 1)).sum())
    which = f"is {listed(named)}" if len(rows) == len(named) else f"is lowest at {listed(named)}"
    said = [f"Among them, the adverse impact ratio against the reference {which}."]
    return said + [f"For {counted(under, 'group')} it is under four fifths."] * bool(under)


def _no_finding(info: AuditInfo, feature: str, table: pd.DataFrame, *, has_open: bool) -> str:
    """What can be said of a feature with no finding, and how large a gap could still be there."""
    large = table[~table["small"]]
    tested = large[large["p_value"].notna()]
    withheld = table[tested_but_withheld(table)]
    if tested.empty and withheld.empty:
        alike = f" alike in {listed(info.controls)}" if info.controls else ""
        reason = (
            f"no two groups have {words.enough_people(info)} each{alike and ' who are' + alike}"
        )
        if len(large):
            reason = f"the probabilities vary too little among people{alike} to tell groups apart"
        return (
            f"Nothing could be compared by {feature}{' in a test' if has_open else ''}: {reason}."
        )
    among = " between the groups that are large enough" if table["small"].any() else ""
    said = [f"No gap by {feature} is statistically significant{among}."]
    if has_open:
        said = [f"After correction, no difference by {feature} is significant{among}."]
    allowed = []
    for name, own in tested.groupby("measure", sort=False):
        largest = own[["low", "high"]].abs().to_numpy(dtype=float).max()
        if np.isfinite(largest) and name not in set(withheld["measure"]):
            # A bound is never rounded to nothing.
            points = f"{max(100 * largest, 0.1):.1f} points"
            size = points if MEASURES[name].is_rate else number(largest)
            allowed.append(f"{size} in {MEASURES[name].figure_words}")
    if allowed:
        said.append(f"{_among_alike(info, 'the')} data still allow one of up to {listed(allowed)}.")
    covered = {*tested["measure"], *withheld["measure"]}
    if untested := [MEASURES[n].words for n in table["measure"].unique() if n not in covered]:
        said.append(f"The {listed(untested)} could not be compared.")
    return " ".join(said)
