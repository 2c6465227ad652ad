"""The table of figures on which models are compared, and how each is written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit import words
from cf_fairness_plugin._core.words import number
from cf_fairness_plugin._stats.measures import APPROVAL, MEASURES, Measure

if TYPE_CHECKING:
    from cf_fairness_plugin._alternatives.paired import Decisions
    from cf_fairness_plugin._stats.uncertainty import Statistic


@dataclass(frozen=True)
class Figure:
    """One number for each model: a column of `table`, with a row of `differences`."""

    name: str
    words: str
    of: Callable[[Decisions], Statistic]
    shown_with: Measure | Literal["totals", "always"] = "totals"
    """A report shows it if it may show this measure's gaps, or totals over all groups."""
    is_rate: bool = False
    decimals: int | None = None
    """With None, they follow the figure's size."""
    is_quality: bool = False
    """Whether it says how good the model is. Tables for reading give those first."""
    of_candidates: bool = True
    """Whether the record of a search has it for every candidate."""


ACCURACY = Figure(
    "accuracy", "accuracy", lambda own: own.sample.mean(own.correct), is_rate=True, is_quality=True
)
APPROVAL_RATE = Figure(
    APPROVAL.name, APPROVAL.words, lambda own: own.sample.mean(own.approved), is_rate=True
)
IMPACT_RATIO = Figure(
    "adverse_impact_ratio",
    "adverse impact ratio",
    lambda own: own.lowest_ratio(APPROVAL),
    shown_with=APPROVAL,
    decimals=2,
)
AUC = Figure(
    "auc",
    "AUC",
    lambda own: own.auc(own.score if own.has_scores else own.approved),
    shown_with="always",
    decimals=3,
    is_quality=True,
)
BAD_RATE = Figure(
    "bad_rate",
    "bad rate",
    lambda own: own.sample.mean(np.where(own.sample.accepted, 1 - own.good, np.nan)),
    is_rate=True,
    is_quality=True,
    of_candidates=False,
)


def gap_in(measure: str) -> Figure:
    """The widest gap between two groups in a measure of burden."""
    burden = MEASURES[measure]
    return Figure(
        f"{measure}_gap",
        f"{burden.words} gap",
        lambda own: own.widest_gap(burden),
        shown_with=burden,
        of_candidates=False,
    )


def figures_for(measure: str) -> tuple[Figure, ...]:
    """The columns of `table`, for an audit with this measure of burden."""
    return ACCURACY, APPROVAL_RATE, IMPACT_RATIO, gap_in(measure), AUC, BAD_RATE


def in_reading_order(measure: str) -> list[Figure]:
    """The same figures, with those of quality first."""
    return sorted(figures_for(measure), key=lambda figure: not figure.is_quality)


def formatter(figure: Figure) -> Callable[[float], str]:
    """How a figure is written."""
    if figure is IMPACT_RATIO:
        return words.impact_ratio
    if figure.is_rate or figure.decimals:
        form = ".1%" if figure.is_rate else f".{figure.decimals}f"
        return lambda value: "-" if pd.isna(value) else format(value, form)
    return number


def width(measure: Measure, gap: float) -> str:
    """The size of a gap, whichever way it runs. That of a rate is in points."""
    if pd.isna(gap):
        return "-"
    return f"{100 * abs(gap):.1f}" if measure.is_rate else number(abs(gap))


def unit(measure: Measure) -> str:
    """What follows a `width` in a sentence."""
    return " points" if measure.is_rate else ""


def signed(of: Figure | Measure, value: float, beside: float = 0.0) -> str:
    """A difference of two figures. Rates are in points, and burdens have `beside`'s decimals."""
    if pd.isna(value):
        return "-"
    if of.is_rate:
        return f"{round(100 * value, 1) + 0.0:+.1f}"
    size, fixed = max(abs(value), beside) or 1, of.decimals if isinstance(of, Figure) else None
    decimals = fixed or int(np.clip(1 - np.floor(np.log10(size)), 0, 8))
    return f"{round(value, decimals) + 0.0:+.{decimals}f}"


def change(of: Figure | Measure, value: float, low: float, high: float) -> str:
    """A difference with its interval."""
    if pd.isna(value):
        return "-"
    widest = max(abs(low), abs(high))
    return "{} ({} to {})".format(*(signed(of, one, widest) for one in (value, low, high)))
