"""Figures, names and tables in plain words."""

from __future__ import annotations

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import pandas as pd

from cf_fairness_plugin._advice.common_changes import LOWER, RAISE
from cf_fairness_plugin._audit.record import AuditInfo
from cf_fairness_plugin._core.words import number, percent, whole

RATES = ("approval_rate", "fnr", "no_recourse_rate")
_WIDE = 3
"""If the middle half of the sizes spans more than this factor, their mean may describe nobody."""
_MEASURES = {
    "approval_rate": "approval rate",
    "fnr": "false-negative rate",
    "no_recourse_rate": "no-recourse rate",
    "burden": "burden",
    "awb": "AWB",
    "burden_per_person": "burden per person",
}


def units(info: AuditInfo) -> tuple[str, str]:
    """What an audit's counts are of, for `counted`."""
    return ("row", "rows") if info.person_id else ("person", "people")


def obstacles(people: pd.DataFrame) -> pd.Series:
    """How many people each set of rules leaves with no recourse, the most first."""
    named = people["obstacles"]
    counts = named[named != ""].value_counts().sort_index()
    return counts.sort_values(ascending=False, kind="stable")


def measure_name(measure: str) -> str:
    return _MEASURES[measure]


def figure_name(measure: str) -> str:
    """The name of a measure's value. Burden is tested by rank, and shown as a mean."""
    return "mean burden" if measure == "burden" else measure_name(measure)


def figure(measure: str, value: float) -> str:
    """A measure's value: a rate as a percentage, and a burden as a number."""
    return f"{value:.1%}" if measure in RATES and pd.notna(value) else number(value)


def group_name(feature: Any, group: Any) -> str:
    """A group with its feature, since a label such as 2 or "not" means nothing alone."""
    return f"{feature} = {group}"


def changes(table: pd.DataFrame) -> list[str]:
    """Each row of `common_changes` as advice. Two digits are all that a typical size means."""
    said, sizes = [], table.reindex(columns=["typical", "low", "high"])
    for (feature, kind), typical, low, high in sizes.itertuples():
        if kind not in (RAISE, LOWER):
            said.append(f"change {feature} {kind}")
        elif high > _WIDE * low:
            # Each end is someone's own change, so it is rounded outwards to one digit.
            ends = _to_one_digit(low, ROUND_FLOOR), _to_one_digit(high, ROUND_CEILING)
            said.append(f"{kind} {feature} typically by {number(ends[0])} to {number(ends[1])}")
        else:
            said.append(f"{kind} {feature} by about {number(float(f'{typical:.2g}'))}")
    return said


def _to_one_digit(value: float, rounding: str) -> float:
    return float(Context(1, rounding).create_decimal(f"{value:.9g}"))


def group_names(by_group: pd.DataFrame) -> list[str]:
    """The names of a table's groups, with the small ones marked."""
    return [group_name(*key) + " (small)" * bool(small) for key, small in by_group["small"].items()]


def group_table(info: AuditInfo, by_group: pd.DataFrame, added: bool = False) -> pd.DataFrame:
    """`by_group` for reading."""
    labelled, measure, approved = info.measure == "awb", info.measure, by_group["approval_rate"]
    rejected = by_group[["n_affected", "fnr" if labelled else "rejection_rate"]]
    columns = {
        "group": group_names(by_group),
        units(info)[1]: map(whole, by_group["n_people"]),
        **({"approved": map(percent, approved)} if approved.notna().any() else {}),
        **({"qualified": map(whole, by_group["n_positives"])} if labelled else {}),
        "wrongly rejected" if labelled else "rejected": [
            whole(count) + ("" if pd.isna(rate) else f" ({percent(rate)})")
            for count, rate in rejected.itertuples(index=False)
        ],
        "no recourse": map(whole, by_group["n_no_recourse"]),
        "mean burden": map(number, by_group["mean_burden"]),
        **({"of it added": map(number, by_group["added_burden"])} if added else {}),
        measure_name(measure): map(number, by_group[measure]),
    }
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def spans(table: pd.DataFrame, prefix: str, show: Any = number) -> list[str]:
    """The intervals in a table's `low` and `high` columns."""
    pairs = zip(table[f"{prefix}low"], table[f"{prefix}high"], strict=True)
    return ["-" if pd.isna(low) else f"{show(low)} to {show(high)}" for low, high in pairs]


def legend(info: AuditInfo) -> str:
    """What the tables' words mean."""
    scale, cap = "with each feature scaled by its range", ""
    if info.cost == "percentile":
        scale = "in percentiles of the training data: 0.1 is a move past a tenth of its people"
        cap = f" In it, no one counts for more than {info.max_burden:g}."
    name, whom, qualified = "Burden per person", "people", ""
    if info.measure == "awb":
        name, whom = "Accuracy Weighted Burden (AWB)", "qualified people"
        qualified = "Qualified people are those whose true outcome is the favourable one. "
    return (
        f"{qualified}Burden is the size of the change that overturns a rejection, {scale}. {name} "
        f"is a group's total burden divided by its number of {whom}, so it rises with both the "
        f"number of rejections and their weight.{cap}"
    )
