"""What `compare_models` finds: its tables, its marks and its sentences."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit import words
from cf_fairness_plugin._core.notebook import notebook_html
from cf_fairness_plugin._core.words import counted, number

FAR = 0.2
"""A change of the approval rate by this share of the first model's approvals, or of its
rejections if those are fewer, is far. The four-fifths rule calls the same share material."""


def with_verdicts(
    table: pd.DataFrame, differences: pd.DataFrame, gaps: pd.DataFrame, tolerance: float
) -> pd.DataFrame:
    """The models' figures, with their marks."""
    first, others = table.iloc[0], table.index[1:]

    def any_gap(found: pd.Series) -> pd.Series:
        return found.groupby(level="model", sort=False).any().reindex(others, fill_value=False)

    in_itself, in_ratio = (gaps[name] == "narrower" for name in ("trend", "relative_trend"))
    narrows = any_gap(in_itself & in_ratio)
    widens = any_gap((gaps[["trend", "relative_trend"]] == "wider").any(axis=1))
    moved = table["approval_rate"].iloc[1:] - first["approval_rate"]
    far = _is_far(table).iloc[1:] & ~any_gap(_beyond_a_cutoff(gaps))
    by_approvals = far & any_gap(in_itself | in_ratio)
    fairer = narrows & ~widens & ~far
    accuracy = differences.xs("accuracy", level="measure").set_axis(others)
    loss, most = (-accuracy[name].round(12) for name in ("difference", "low"))
    as_accurate = (loss <= tolerance) & (most <= 2 * tolerance)
    verdicts = {
        "approves far more": by_approvals & (moved > 0),
        "approves far fewer": by_approvals,
        "fairer at no real cost": fairer & as_accurate,
        "fairer, less accurate": fairer & (loss > tolerance) & (accuracy["high"] < 0),
        "fairer, cost unclear": fairer,
        "mixed": widens & any_gap(in_itself | in_ratio),
        "less fair": widens,
    }
    return table.assign(
        fairer=[False, *fairer],
        fairer_at_no_cost=[False, *(fairer & as_accurate)],
        verdict=["reference", *np.select([*verdicts.values()], [*verdicts], "not shown fairer")],
    )


def _is_far(table: pd.DataFrame) -> pd.Series:
    first = table["approval_rate"].iloc[0]
    far: pd.Series = (table["approval_rate"] - first).abs() > FAR * min(first, 1 - first)
    return far


def _beyond_a_cutoff(gaps: pd.DataFrame) -> pd.Series:
    """The narrower gaps of which approving as many people would give less than half the gain."""
    first, matched, own = (gaps[name].abs() for name in ("first_gap", "matched_gap", "gap"))
    narrower = (gaps[["trend", "relative_trend"]] == "narrower").all(axis=1)
    return narrower & (first - matched < (first - own) / 2)


@dataclass(frozen=True, eq=False, repr=False)
class ModelTables:
    """The tables of a `ModelComparison`, which plots and the report read."""

    table: pd.DataFrame
    differences: pd.DataFrame
    gaps: pd.DataFrame
    by_group: pd.DataFrame
    measure: str
    confidence: float
    accuracy_tolerance: float

    def __repr__(self) -> str:
        tables = (one.set_index("model").rename_axis(None) for one in readable(self).values())
        shown = [one.to_string() for one in tables]
        title = change_title(self)
        return "\n".join([*findings(self), "", shown[0], "", title, shown[1]])

    def _repr_html_(self) -> str:
        tables = {title: one.set_index("model") for title, one in readable(self).items()}
        return notebook_html(tables, lead=findings(self), notes=legend(self))


def headings(result: ModelTables) -> dict[str, str]:
    """The words for each figure."""
    return {
        "accuracy": "accuracy",
        "approval_rate": "approval rate",
        "adverse_impact_ratio": "adverse impact ratio",
        f"{result.measure}_gap": f"{words.measure_name(result.measure)} gap",
    }


def change_title(result: ModelTables) -> str:
    level = f"{result.confidence * 100:g}%"
    return f"Differences from {result.table.index[0]}, with paired {level} intervals"


def readable(result: ModelTables) -> dict[str, pd.DataFrame]:
    """`table` and `differences` for reading, by title."""
    table, names = result.table, [str(name) for name in result.table.index]
    own, changes = {"model": names}, {"model": names[1:]}
    for measure, heading in headings(result).items():
        own[heading] = [level(measure)(value) for value in table[measure]]
        rows = result.differences.xs(measure, level="measure").itertuples(index=False)
        changes[heading + ", points" * _is_rate(measure)] = [change(measure, *row) for row in rows]
    return {
        "Models": pd.DataFrame(own | {"verdict": list(table["verdict"])}),
        change_title(result): pd.DataFrame(changes),
    }


def level(measure: str) -> Callable[[float], str]:
    """How a figure is written."""
    if _is_rate(measure):
        return lambda value: "-" if pd.isna(value) else f"{value:.1%}"
    if measure == "adverse_impact_ratio":
        return lambda value: "-" if pd.isna(value) else f"{value:.2f}"
    return number


def signed(measure: str, value: float, beside: float = 0.0) -> str:
    """A difference of two figures. Rates are in points, and burdens have `beside`'s decimals."""
    if pd.isna(value):
        return "-"
    if _is_rate(measure):
        return f"{round(100 * value, 1) + 0.0:+.1f}"
    if measure == "adverse_impact_ratio":
        return f"{round(value, 2) + 0.0:+.2f}"
    size = max(abs(value), beside) or 1
    decimals = int(np.clip(1 - np.floor(np.log10(size)), 0, 8))
    return f"{round(value, decimals) + 0.0:+.{decimals}f}"


def change(measure: str, value: float, low: float, high: float) -> str:
    """A difference with its interval."""
    if pd.isna(value):
        return "-"
    widest = max(abs(low), abs(high))
    return "{} ({} to {})".format(*(signed(measure, one, widest) for one in (value, low, high)))


def findings(result: ModelTables) -> list[str]:
    """The answer, and then a sentence for each model that moves a gap."""
    table = result.table
    first, marked = repr(table.index[0]), [*map(repr, table.index[table["fairer_at_no_cost"]])]
    if result.gaps["small"].all():
        return ["No two groups are large enough to compare, so no model can be called fairer."]
    answer = (
        f"Fairer than {first} at no real cost in accuracy: {', '.join(marked)}."
        if marked
        else f"No model is shown to be fairer than {first} at no real cost in accuracy."
    )
    moved = table.index[1:][table["verdict"].iloc[1:] != "not shown fairer"]
    return [answer, *(_sentence(result, name) for name in moved)]


def legend(result: ModelTables) -> list[str]:
    """What the tables' words mean."""
    name, points = words.measure_name(result.measure), 100 * result.accuracy_tolerance
    return [
        "The adverse impact ratio is the lowest group's approval rate over the highest's, so 1 is "
        f"parity. The {name} gap is the highest group's {name} less the lowest's. Each is taken "
        "for the sensitive feature where it is worst.",
        f"A model is fairer if it narrows a gap in approvals or {name}, both in itself and as a "
        "ratio, widens none in either way, and does not owe that to approving far more or fewer "
        "people. Significance is corrected for all the models, groups and measures, while each "
        "interval stands alone.",
        f"No real cost means a loss of accuracy, in points, of at most {points:g}, with a loss of "
        f"more than {2 * points:g} outside the interval.",
    ]


def _sentence(result: ModelTables, name: Any) -> str:
    own, first = result.table.loc[name], result.table.iloc[0]
    gaps = result.gaps[result.gaps.index.get_level_values("model").isin([name])]
    beyond = _beyond_a_cutoff(gaps) & _is_far(result.table)[name]
    moves = []
    for verb, trend in (("narrows", "narrower"), ("widens", "wider")):
        in_itself, in_ratio = (gaps[column] == trend for column in ("trend", "relative_trend"))
        # The gaps that the verdict rests on come first.
        kinds = beyond & in_itself, in_itself & in_ratio, in_itself, in_ratio
        if (found := next((one for one in kinds if one.any()), None)) is not None:
            column = "p_value" if in_itself.any() else "relative_p_value"
            moves.append(f"{verb} {_gap_words(gaps[found], column)}")
    said = f"{name!r} {', and '.join(moves)}."
    rates = f"{own['approval_rate']:.1%} against {first['approval_rate']:.1%}"
    if own["verdict"].startswith("approves"):
        now, was = (level("adverse_impact_ratio")(m["adverse_impact_ratio"]) for m in (own, first))
        return (
            f"{said} But it {own['verdict']} people, {rates}, which alone can close a gap. Its "
            f"adverse impact ratio is {now} against {was}."
        )
    if beyond.any():
        matched = gaps["matched_gap"][beyond].iloc[int(gaps["p_value"][beyond].argmin())]
        said += (
            f" It approves {rates}, but {first.name!r} would have an approval gap of "
            f"{100 * abs(matched):.1f} points if it approved as many."
        )
    accuracy = result.differences.loc[(name, "accuracy")]
    return f"{said} Its accuracy differs by {change('accuracy', *accuracy)} points."


def _gap_words(gaps: pd.DataFrame, p_value: str) -> str:
    """The best attested of these gaps, and how many more there are."""
    row = gaps.iloc[int(gaps[p_value].argmin())]
    _, feature, group, other, measure = row.name
    what = "approval" if measure == "approval_rate" else words.measure_name(measure)
    gap = f"the {what} gap between {words.group_name(feature, group)} and {other}"
    more = f" (and {counted(len(gaps) - 1, 'other gap')})" if len(gaps) > 1 else ""
    if p_value != "p_value":
        return f"{gap} as a ratio{more}"
    was, now = (
        f"{100 * abs(value):.1f}" if _is_rate(measure) else number(abs(value))
        for value in (row["first_gap"], row["gap"])
    )
    turned = " the other way" * bool(row["first_gap"] * row["gap"] < 0)
    return f"{gap} from {was} to {now}{' points' * _is_rate(measure)}{turned}{more}"


def _is_rate(measure: str) -> bool:
    return measure in ("accuracy", "approval_rate")
