"""An audit's findings in plain sentences, and its tables in plain columns."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._results.record import AuditInfo, Record, compared_levels

_MOST_GAPS = 8


def number(value: float, digits: int = 3) -> str:
    """A number to about this many significant digits, or a dash for none."""
    if pd.isna(value):
        return "-"
    if 1_000 <= abs(value) < 1e15:
        return f"{float(f'{value:.{digits}g}'):,.10f}".rstrip("0").rstrip(".")
    return f"{value + 0.0:.{digits}g}"


def percent(value: float) -> str:
    return "-" if pd.isna(value) else f"{value:.0%}"


def counted(count: int, one: str, many: str | None = None) -> str:
    """A count with its noun."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def measure_name(measure: str) -> str:
    return "AWB" if measure == "awb" else "burden per person"


def findings(record: Record) -> list[str]:
    """What the audit says about the model, always at the least burden, then about the selection."""
    info, status = record.info, record.people["status"]
    label = f"{info.outcome} = {info.favorable_label}"
    among = f"whose true outcome is {label}" if info.measure == "awb" else "(no labels were given)"
    said = [
        f"The model rejects {len(status):,} of {counted(info.n_eligible, 'person', 'people')} "
        f"{among}."
    ]
    found, impossible = (int((status == word).sum()) for word in ("found", "impossible"))
    if found < len(status):
        said.append(
            f"{len(status) - found:,} of them have no recourse: for {impossible:,} none exists "
            f"within the rules, and for {len(status) - found - impossible:,} none was found. "
            "Each is charged the largest possible burden."
        )
    elif found:
        said.append("Each of them has a change within the rules that the model accepts.")
    said += _gap_sentences(record)
    if small := int(record.by_group["small"].sum()):
        said.append(
            f"{counted(small, 'group')} with fewer than {info.min_group_size} people to compare "
            f"{'is' if small == 1 else 'are'} marked small and not tested."
        )
    return said + _selection_sentences(record)


def _gap_sentences(record: Record) -> list[str]:
    info, gaps, name = record.info, record.least_gaps, measure_name(record.info.measure)
    levels = dict(
        zip(record.least_by_group.index, record.least_by_group[info.measure], strict=True)
    )
    significant = gaps[gaps["significant"]].sort_values("p_value", kind="stable")
    said = []
    for (feature, one, other), gap in significant[:_MOST_GAPS].iterrows():
        low, high, sizes = gap["low"], gap["high"], (gap["n_group"], gap["n_other"])
        if gap["difference"] < 0:
            one, other, low, high, sizes = other, one, -high, -low, sizes[::-1]
        worse, better = levels[feature, one], levels[feature, other]
        times = f", {worse / better:.1f} times as much" if better > 0 else ""
        said.append(
            f"By {feature}, a rejection weighs more on {one} than on {other}: {name} is "
            f"{number(worse)} against {number(better)}{times}. The gap is significant "
            f"({info.confidence * 100:g}% interval {number(low)} to {number(high)}; "
            f"{sizes[0]:,} and {sizes[1]:,} people)."
        )
    if len(significant) > _MOST_GAPS:
        said.append(f"Further significant gaps: {len(significant) - _MOST_GAPS:,}.")
    tested = gaps.index.get_level_values("feature")[~gaps["small"]].unique()
    quiet = [str(f) for f in tested if f not in significant.index.get_level_values("feature")]
    if quiet:
        said.append(
            f"No gap by {', '.join(quiet)} can be told from noise. "
            "That does not show that there is none."
        )
    return said if len(tested) else ["There are no two groups large enough to compare."]


def _selection_sentences(record: Record) -> list[str]:
    info, people = record.info, record.people
    served = int((people["status"] == "found").sum())
    if info.is_least_burden or not served:
        return []
    first = record.by_group.index.get_level_values("feature") == record.groups.columns[0]
    groups = record.by_group[first]
    added = (groups["added_burden"] * (groups["n_affected"] - groups["n_no_recourse"])).sum()
    said = [
        f"This selection ({info.objective}, alpha {info.alpha:g}) serves "
        f"{counted(served, 'person', 'people')} with "
        f"{counted(people['subgroup'].nunique(), 'counterfactual')}. It adds "
        f"{number(added / served)} to the mean burden, which is now "
        f"{number(people['burden'].mean())}."
    ]
    if info.objective == "parity":
        level = "mean_burden" if info.parity_by == "distance" else info.measure
        name = "mean burden" if info.parity_by == "distance" else measure_name(info.measure)
        compared = compared_levels(record.least_by_group, record.groups.columns, level)
        aim = info.parity_tolerance * compared.max()
        said.append(
            f"The gap in {name} was {number(info.gap_before)} before parity, and is "
            f"{number(info.gap_after)} after"
            + (". " if info.gap_after <= aim * 1.001 + 1e-12 else ", the least that was found. ")
            + "Parity gives the better-off dearer advice. It does not change the model."
        )
        levels = record.least_by_group[level].dropna()
        own = levels.index.get_level_values("feature").isin(record.groups.columns)
        if left_out := int(own.sum()) - len(compared):
            said.append(f"Parity and that gap leave out {counted(left_out, 'small group')}.")
    return said


def group_table(info: AuditInfo, by_group: pd.DataFrame, added: bool = False) -> pd.DataFrame:
    """`by_group` for reading."""
    labelled, measure = info.measure == "awb", info.measure
    columns = {
        "group": [
            f"{feature}: {group}" + (" (small)" if small else "")
            for (feature, group), small in by_group["small"].items()
        ],
        "qualified" if labelled else "people": by_group["n_positives" if labelled else "n_people"],
        "rejected": [
            f"{count:,} ({percent(rate)})"
            for count, rate in by_group[
                ["n_affected", "fnr" if labelled else "rejection_rate"]
            ].itertuples(index=False)
        ],
        "no recourse": by_group["n_no_recourse"],
        "mean burden": map(number, by_group["mean_burden"]),
        **({"of it added": map(number, by_group["added_burden"])} if added else {}),
        measure_name(measure): map(number, by_group[measure]),
        f"{info.confidence * 100:g}% interval": spans(by_group, f"{measure}_"),
    }
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def gap_table(info: AuditInfo, gaps: pd.DataFrame) -> pd.DataFrame:
    """`gaps` for reading."""
    verdict = np.select([gaps["small"], gaps["significant"]], ["too small", "yes"], "no")
    columns = {
        "comparison": [f"{feature}: {one} less {other}" for feature, one, other in gaps.index],
        "sizes": [
            f"{a:,} and {b:,}" for a, b in zip(gaps["n_group"], gaps["n_other"], strict=True)
        ],
        f"gap in {measure_name(info.measure)}": map(number, gaps["difference"]),
        f"{info.confidence * 100:g}% interval": spans(gaps, ""),
        "corrected p": [number(p, 2) for p in gaps["p_value"]],
        "significant": verdict,
    }
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def spans(table: pd.DataFrame, prefix: str, show: Any = number) -> list[str]:
    """The intervals in a table's `low` and `high` columns."""
    pairs = zip(table[f"{prefix}low"], table[f"{prefix}high"], strict=True)
    return ["-" if pd.isna(low) else f"{show(low)} to {show(high)}" for low, high in pairs]


def legend(info: AuditInfo) -> str:
    """What the tables' words mean."""
    name, whom = "Burden per person", "people"
    if info.measure == "awb":
        name, whom = "Accuracy Weighted Burden (AWB)", "qualified people"
    return (
        "Burden is the size of the change that overturns a rejection, with each feature scaled "
        f"by its range. {name} "
        f"is a group's total burden divided by its number of {whom}, so it rises with both the "
        "number of rejections and their weight."
    )


def as_text(record: Record) -> str:
    """The audit for a terminal."""
    table = group_table(record.info, record.by_group, added=not record.info.is_least_burden)
    lines = [
        textwrap.fill(line, 96, subsequent_indent="  ", initial_indent="- ")
        for line in findings(record)
    ]
    return "\n\n".join(
        ["\n".join(lines), table.to_string(index=False), textwrap.fill(legend(record.info), 96)]
    )
