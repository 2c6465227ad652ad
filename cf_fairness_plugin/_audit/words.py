"""Figures, names and tables in plain words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.common_changes import LOWER, RAISE
from cf_fairness_plugin._audit.record import AuditInfo
from cf_fairness_plugin._core.words import counted, number, percent, whole
from cf_fairness_plugin._stats.disparities import FOUR_FIFTHS
from cf_fairness_plugin._stats.measures import (
    APPROVAL,
    FNR,
    MEASURES,
    NO_RECOURSE,
    Measure,
    measures_for,
)

_WIDE = 3
"""If the middle half of the sizes spans more than this factor, their mean may describe nobody."""
_SMALLEST_P = 0.001


def units(info: AuditInfo) -> tuple[str, str]:
    """What an audit's counts are of, for `counted`."""
    return ("row", "rows") if info.person_id else ("person", "people")


def obstacles(people: pd.DataFrame) -> pd.Series:
    """How many people each set of rules leaves with no recourse, the most first."""
    named = people["obstacles"]
    counts = named[named != ""].value_counts().sort_index()
    return counts.sort_values(ascending=False, kind="stable")


def rejected(info: AuditInfo) -> str:
    """What the model does to those it does not favour, to follow "are".

    A model with more than two classes gets their own names, since someone referred is not rejected.
    """
    if not info.has_many_classes:
        return "rejected"
    return f"given {info.unfavorable_outcome}"


def enough_people(info: AuditInfo) -> str:
    """How many people a group needs to be tested."""
    worth = "an effective number of " if info.sample_weight else ""
    return f"{worth}{info.min_group_size} people"


def accuracy(info: AuditInfo) -> str:
    """The model's accuracy, and whom it is measured on."""
    if info.accuracy is None or info.n_labelled is None:
        return "Its accuracy is unknown, as no row has a label."
    weighted = "weighted " if info.sample_weight else ""
    said = (
        f"Its {weighted}accuracy is {info.accuracy:.1%} on the {counted(info.n_labelled, 'row')} "
        "with a label."
    )
    if info.n_labelled_rejected == 0:
        return (
            f"{said} The model approves all of those, so the figure is from booked loans alone and "
            "says nothing about the people it turns away."
        )
    if info.n_labelled < info.n_rows:
        return (
            f"{said} It says nothing about the other {info.n_rows - info.n_labelled:,}, such as "
            "people who were declined where only booked loans have a label."
        )
    return said


def measure_name(measure: str) -> str:
    return MEASURES[measure].words


def figure_name(measure: str) -> str:
    """The name of a measure's value. Burden is tested by rank, and shown as a mean."""
    return MEASURES[measure].figure_words


def measures_in(info: AuditInfo, by_group: pd.DataFrame) -> dict[str, Measure]:
    """The measures that the table has, by heading. A saved one lacks any that are newer."""
    return {
        (one.heading or one.figure_words).format(rejected=rejected(info)): one
        for one in measures_for(labelled=info.is_labelled)
        if one.column in by_group
    }


def figure(measure: str, value: float) -> str:
    """A measure's value: a rate as a percentage, and a burden as a number."""
    return f"{value:.1%}" if MEASURES[measure].is_rate and pd.notna(value) else number(value)


def gap(measure: str, value: float) -> str:
    """A difference in a measure, which for a rate is in percentage points."""
    return f"{round(100 * value, 1) + 0:.1f} points" if MEASURES[measure].is_rate else number(value)


def impact_ratio(value: float) -> str:
    """A ratio of approval rates, with enough digits to show its side of four fifths, either way."""
    if not math.isfinite(value):
        return "infinity" if value > 0 else "-"
    return _on_its_side(value, (FOUR_FIFTHS, 1 / FOUR_FIFTHS), "f")


def p_value(value: float, confidence: float, name: str = "p") -> str:
    """A p-value such as "p = 0.0496", with enough digits to show its side of the level.

    A table's cell has no `name`.
    """
    if pd.isna(value):
        return "-"
    if value < _SMALLEST_P:
        return f"{name} < {_SMALLEST_P}".lstrip()
    return (f"{name} = " if name else "") + _on_its_side(value, (1 - confidence,), "g")


def _on_its_side(value: float, lines: Sequence[float], style: str) -> str:
    """The value to two digits, or to as many more as keep it from rounding onto or over a line."""

    def sides(own: float) -> list[float]:
        return [np.sign(round(own, 12) - round(line, 12)) for line in lines]

    texts = (f"{round(value, 12):.{digits}{style}}" for digits in range(2, 13))
    return next((text for text in texts if sides(float(text)) == sides(value)), repr(float(value)))


def group_name(feature: Any, group: Any) -> str:
    """A group with its feature, since a label such as 2 or "not" means nothing alone."""
    return f"{feature} = {group}"


def changes(table: pd.DataFrame) -> list[str]:
    """Each row of `common_changes` as advice. Two digits are all that a typical size means."""
    said, sizes = [], table.reindex(columns=["typical", "low", "high"])
    for (feature, kind), typical, low, high in sizes.itertuples():
        if kind not in (RAISE, LOWER):
            said.append(f"change {feature} {kind}")
        elif pd.isna(typical):
            # Everyone who is asked for it has a weight of zero.
            said.append(f"{kind} {feature}")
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
    return [
        group_name(*key) + (" (small)" if small else "") for key, small in by_group["small"].items()
    ]


def group_table(info: AuditInfo, by_group: pd.DataFrame) -> pd.DataFrame:
    """`by_group` for reading."""
    labelled, approved = info.is_labelled, by_group[APPROVAL.column]
    affected = by_group[["n_affected", FNR.column if labelled else "rejection_rate"]]
    ratios = by_group["adverse_impact_ratio"].astype(float).map(impact_ratio)
    approvals = {
        APPROVAL.heading: map(percent, approved),
        "impact ratio": ratios.mask(by_group["is_reference"].eq(True), "reference"),
    }
    columns = {
        "group": group_names(by_group),
        units(info)[1]: map(whole, by_group["n_people"]),
        **(approvals if approved.notna().any() else {}),
        **({"qualified": map(whole, by_group["n_positives"])} if labelled else {}),
        ("wrongly " if labelled else "") + rejected(info): [
            whole(count) + ("" if pd.isna(rate) else f" ({percent(rate)})")
            for count, rate in affected.itertuples(index=False)
        ],
        NO_RECOURSE.heading: map(whole, by_group["n_no_recourse"]),
    }
    for heading, measure in measures_in(info, by_group).items():
        # These three already have columns, which give a ratio or a count.
        if measure not in (APPROVAL, FNR, NO_RECOURSE):
            columns[heading] = map(percent if measure.is_rate else number, by_group[measure.column])
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def selection_table(info: AuditInfo, by_group: pd.DataFrame) -> pd.DataFrame:
    """The figures of `by_group` that a selection changes, for reading."""
    names = {
        "mean burden": "mean_burden",
        "of it added": "added_burden",
        measure_name(info.measure): info.measure,
    }
    figures = {heading: list(map(number, by_group[name])) for heading, name in names.items()}
    return pd.DataFrame({"group": group_names(by_group), **figures})


def spans(table: pd.DataFrame, prefix: str, show: Any = number) -> list[str]:
    """The intervals in a table's `low` and `high` columns."""
    pairs = zip(table[f"{prefix}low"], table[f"{prefix}high"], strict=True)
    return ["-" if pd.isna(low) else f"{show(low)} to {show(high)}" for low, high in pairs]


def legend(info: AuditInfo) -> str:
    """What the tables' words mean."""
    approved = f"Approved means {info.favorable_outcome}. " if info.has_many_classes else ""
    ratio = "The impact ratio is a group's approval rate over that of the reference."
    return f"{approved}{ratio} {burden_legend(info)}"


def burden_legend(info: AuditInfo) -> str:
    """What the words for burden mean."""
    scale, cap = "with each feature scaled by its range", ""
    if info.cost == "percentile":
        scale = "in percentiles of the training data: 0.1 is a move past a tenth of its people"
        cap = f" In it, no one counts for more than {info.max_burden:g}."
    name, whom, qualified = "Burden per person", "people", ""
    if info.is_labelled:
        name, whom = "Accuracy Weighted Burden (AWB)", "qualified people"
        qualified = "Qualified people are those whose true outcome is the favourable one. "
    return (
        f"{qualified}Burden is the size of the change that gets a person approved, {scale}. {name} "
        f"is a group's total burden divided by its number of {whom}, so it rises with both how "
        f"many must change and how far.{cap}"
    )
