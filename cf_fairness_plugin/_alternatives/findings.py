"""What `compare_models` finds: its tables, its marks and its sentences."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cf_fairness_plugin._alternatives.figures import (
    ACCURACY,
    APPROVAL_RATE,
    AUC,
    IMPACT_RATIO,
    change,
    formatter,
    in_reading_order,
    unit,
    width,
)
from cf_fairness_plugin._alternatives.paired import TRENDS
from cf_fairness_plugin._audit import words
from cf_fairness_plugin._core.notebook import notebook_html
from cf_fairness_plugin._core.words import counted, listed, whole
from cf_fairness_plugin._stats.measures import APPROVAL, MEASURES

FAR = 0.2
"""A change of the approval rate by this share of the first model's approvals, or of its
rejections if those are fewer, is far. The four-fifths rule calls the same share material."""


class Tolerances(NamedTuple):
    """The loss of each figure that is no real cost."""

    accuracy: float
    auc: float


@dataclass(frozen=True, eq=False, repr=False)
class ModelTables:
    """The tables of a `ModelComparison`, which plots and the report read."""

    table: pd.DataFrame
    differences: pd.DataFrame
    gaps: pd.DataFrame
    by_group: pd.DataFrame
    measure: str
    """The name of the measure of burden, which is AWB only where the rows have labels."""
    deciding: tuple[str, ...]
    """The measures whose gaps decide the verdicts. Any other in `gaps` is only reported."""
    confidence: float
    accuracy_tolerance: float
    auc_tolerance: float
    controls: tuple[str, ...]
    labels: Mapping[str, str]
    n_unlabelled: int
    without_scores: tuple[Any, ...]
    """The models that give only decisions."""
    withholds: bool
    """Whether some figures are NaN because a report may not show them."""

    def __repr__(self) -> str:
        tables = (one.set_index("model").rename_axis(None) for one in readable(self).values())
        own, changes = (one.to_string() for one in tables)
        return "\n".join([*findings(self), "", own, "", change_title(self), changes])

    def _repr_html_(self) -> str:
        tables = {title: one.set_index("model") for title, one in readable(self).items()}
        return notebook_html(tables, lead=findings(self), notes=legend(self))


def with_verdicts(
    table: pd.DataFrame, differences: pd.DataFrame, gaps: pd.DataFrame, tolerances: Tolerances
) -> pd.DataFrame:
    """The models' figures with their marks. `gaps` are those that decide."""
    others = table.index[1:]

    def any_gap(found: pd.Series) -> pd.Series:
        return found.groupby(level="model", sort=False).any().reindex(others, fill_value=False)

    narrower = gaps[TRENDS] == "narrower"
    narrows, narrows_in_some_way = any_gap(narrower.all(axis=1)), any_gap(narrower.any(axis=1))
    widens = any_gap((gaps[TRENDS] == "wider").any(axis=1))
    rates = table[APPROVAL_RATE.name]
    far = approves_far_from(rates.iloc[1:], rates.iloc[0]) & ~any_gap(_beyond_a_cutoff(gaps))
    fairer = narrows & ~widens & ~far
    # The cost is unknown for anyone who has no label and gets another decision.
    no_cost, costly = table["swapped_unlabelled"].iloc[1:] == 0, pd.Series(False, others)
    for name, tolerance in tolerances._asdict().items():
        own = differences.xs(name, level="measure").set_axis(others)
        no_cost &= is_within(own, tolerance)
        costly |= (-own["difference"].round(12) > tolerance) & (own["high"] < 0)
    verdicts = {
        "approves far more": far & narrows_in_some_way & (rates.iloc[1:] > rates.iloc[0]),
        "approves far fewer": far & narrows_in_some_way,
        "fairer at no real cost": fairer & no_cost,
        "fairer, less accurate": fairer & costly,
        "fairer, cost unclear": fairer,
        "mixed": widens & narrows_in_some_way,
        "less fair": widens,
    }
    return table.assign(
        fairer=[False, *fairer],
        fairer_at_no_cost=[False, *(fairer & no_cost)],
        verdict=["reference", *np.select([*verdicts.values()], [*verdicts], "not shown fairer")],
    )


def is_within(change: Any, tolerance: float) -> Any:
    """Whether a loss is within the tolerance, with twice as much outside its interval."""
    loss, most = (-np.round(change[name], 12) for name in ("difference", "low"))
    return (loss <= tolerance) & (most <= 2 * tolerance)


def approves_far_from(rate: Any, first: float) -> Any:
    """Whether an approval rate is so far from the first model's that it alone can close a gap."""
    return abs(rate - first) > FAR * min(first, 1 - first)


def _beyond_a_cutoff(gaps: pd.DataFrame) -> pd.Series:
    """The narrower gaps of which approving as many people would give less than half the gain."""
    first, matched, own = (gaps[name].abs() for name in ("first_gap", "matched_gap", "gap"))
    return (gaps[TRENDS] == "narrower").all(axis=1) & (first - matched < (first - own) / 2)


def change_title(result: ModelTables) -> str:
    confidence = f"{result.confidence * 100:g}%"
    return f"Differences from {result.table.index[0]}, with paired {confidence} intervals"


def readable(result: ModelTables) -> dict[str, pd.DataFrame]:
    """`table` and `differences` for reading, by title."""
    table, names = result.table, [str(name) for name in result.table.index]
    own, changes = {"model": names}, {"model": names[1:]}
    for figure in in_reading_order(result.measure):
        own[figure.words] = list(map(formatter(figure), table[figure.name]))
        rows = result.differences.xs(figure.name, level="measure").itertuples(index=False)
        changes[figure.words + (", points" if figure.is_rate else "")] = [
            change(figure, *row) for row in rows
        ]
    for name in ("swapped_in", "swapped_out"):
        own[name.replace("_", " ")] = ["-", *map(whole, table[name].iloc[1:])]
    return {
        "Models": pd.DataFrame(own | {"verdict": list(table["verdict"])}),
        change_title(result): pd.DataFrame(changes),
    }


def findings(result: ModelTables) -> list[str]:
    """The answer, a sentence for each model that moves a gap, and what could not be measured."""
    table = result.table
    first, marked = repr(table.index[0]), [*map(repr, table.index[table["fairer_at_no_cost"]])]
    if deciding_gaps(result)["small"].all():
        return ["No two groups are large enough to compare, so no model can be called fairer."]
    answer = (
        f"Fairer than {first} at no real cost in accuracy or AUC: {', '.join(marked)}."
        if marked
        else f"No model is shown to be fairer than {first} at no real cost in accuracy or AUC."
    )
    moved = table.index[1:][table["verdict"].iloc[1:] != "not shown fairer"]
    said = [_sentence(result, name) for name in moved]
    side = [line for name in table.index[1:] for line in side_effects(result, name, repr(name))]
    return [answer, *said, *side, *caveats(result)]


def caveats(result: ModelTables) -> list[str]:
    """What the figures leave out, or were adjusted for."""
    said, table = [], result.table
    if result.controls:
        alike = listed(result.labels.get(str(name), name) for name in result.controls)
        said.append(
            f"Gaps are among people who are alike in {alike}. Each model's own figures are of "
            "everyone."
        )
    if result.n_unlabelled:
        rows = counted(result.n_unlabelled, "row has", "rows have")
        said.append(
            f"{rows} no label, so accuracy, AUC and the bad rate leave those out, and neither AWB "
            "nor the false-negative rate could be measured."
        )
        said += [
            f"{name!r} decides otherwise on {count:,.0f} of them, so its cost is not fully known."
            for name, count in table["swapped_unlabelled"].items()
            if count > 0
        ]
    if 0 < len(result.without_scores) < len(table):
        said.append(
            f"Only decisions, and no scores, come from {listed(map(repr, result.without_scores))}. "
            "A difference in AUC that involves such a model compares the decisions of both."
        )
    return said


def legend(result: ModelTables) -> list[str]:
    """What the tables' words mean."""
    name, points = MEASURES[result.measure].words, 100 * result.accuracy_tolerance
    deciding = " or ".join(MEASURES[measure].words for measure in result.deciding)
    return [
        "AUC is the chance that someone whose true outcome is favourable scores above someone "
        "whose outcome is not. The bad rate is the share of the approved whose true outcome is not "
        "favourable. People are swapped in if only this model approves them, and swapped out if "
        "only the first does.",
        "The adverse impact ratio is the lower approval rate of two groups over the higher, so 1 "
        f"is parity. The {name} gap is the higher {name} less the lower. Each is taken for the "
        "pair of groups where it is worst.",
        f"A model is fairer if it narrows a gap in {deciding}, both in itself and as a ratio, "
        "widens none in either way, and does not owe that to approving far more or fewer people. "
        "Significance is corrected for all those models, groups and measures, while each interval "
        "stands alone.",
        f"No real cost means a loss of at most {points:g} {'point' if points == 1 else 'points'} "
        f"of accuracy and {result.auc_tolerance:g} of AUC, where each interval also rules out a "
        "loss twice as large.",
    ]


def deciding_gaps(result: ModelTables) -> pd.DataFrame:
    """The rows of `gaps` that the verdicts rest on."""
    return result.gaps[result.gaps.index.get_level_values("measure").isin(result.deciding)]


def of_model(gaps: pd.DataFrame, name: Any) -> pd.DataFrame:
    return gaps[gaps.index.get_level_values("model").isin([name])]


def moves(result: ModelTables, gaps: pd.DataFrame) -> str:
    """Which of one model's gaps it narrows and widens, as a predicate, or nothing if none."""
    said = []
    for verb, trend in (("narrows", "narrower"), ("widens", "wider")):
        in_itself, in_ratio = (gaps[column] == trend for column in TRENDS)
        # The gaps that the verdict rests on come first.
        kinds = _beyond_a_cutoff(gaps) & in_itself, in_itself & in_ratio, in_itself, in_ratio
        if (found := next((one for one in kinds if one.any()), None)) is None:
            continue
        row = gaps[found].iloc[
            gaps["p_value" if in_itself.any() else "relative_p_value"][found].argmin()
        ]
        how = from_and_to(row) if in_itself.any() else " as a ratio"
        others = int((in_itself if in_itself.any() else in_ratio).sum()) - 1
        more = f" (and {counted(others, 'other gap')})" if others else ""
        said.append(f"{verb} {gap_name(result, row)}{how}{more}")
    return ", and ".join(said)


def side_effects(result: ModelTables, name: Any, subject: str) -> list[str]:
    """What a model does to the measures that are only reported."""
    gaps, said = of_model(result.gaps, name), []
    for measure, own in gaps.groupby(level="measure", sort=False):
        if measure not in result.deciding and not own["small"].all():
            unclear = f"does not significantly change any gap in {MEASURES[measure].words}"
            said.append(f"{subject} {moves(result, own) or unclear}.")
    return said


def gap_name(result: ModelTables, row: pd.Series) -> str:
    """The words for a row of `gaps`."""
    _, feature, group, other, measure = row.name
    what = "approval" if measure == APPROVAL.name else MEASURES[measure].words
    return f"the {what} gap between {group_name(result, feature, group)} and {other}"


def group_name(result: ModelTables, feature: Any, group: Any) -> str:
    """A group under its feature's label. An intersection's parts each have their own."""
    parts = [str(feature)] if str(feature) in result.labels else str(feature).split(" & ")
    return words.group_name(" & ".join(result.labels.get(part, part) for part in parts), group)


def from_and_to(row: pd.Series) -> str:
    """A row of `gaps` under the first model and under its own, unless they are withheld."""
    if pd.isna(row["gap"]):
        return ""
    measure = MEASURES[row.name[-1]]
    was, now = (width(measure, row[name]) for name in ("first_gap", "gap"))
    turned = " the other way" if row["first_gap"] * row["gap"] < 0 else ""
    return f" from {was} to {now}{unit(measure)}{turned}"


def cost_sentence(result: ModelTables, name: Any) -> str:
    """How a model's accuracy and AUC differ from the first's."""
    accuracy, auc = (
        change(one, *result.differences.loc[(name, one.name)]) for one in (ACCURACY, AUC)
    )
    if accuracy == "-":
        return f"Its cost {'is withheld' if result.withholds else 'could not be measured'}."
    ranking = "its AUC could not be measured" if auc == "-" else f"its AUC by {auc}"
    return f"Its accuracy differs by {accuracy} points, and {ranking}."


def _sentence(result: ModelTables, name: Any) -> str:
    own, first = result.table.loc[name], result.table.iloc[0]
    gaps = of_model(deciding_gaps(result), name)
    said = f"{name!r} {moves(result, gaps)}."
    rates, ratios = (
        " against ".join(formatter(figure)(model[figure.name]) for model in (own, first))
        for figure in (APPROVAL_RATE, IMPACT_RATIO)
    )
    if own["verdict"].startswith("approves") and result.withholds:
        return f"{said} But it {own['verdict']} people, which alone can close a gap."
    if own["verdict"].startswith("approves"):
        return (
            f"{said} But it {own['verdict']} people, {rates}, which alone can close a gap. Its "
            f"adverse impact ratio is {ratios}."
        )
    beyond = _beyond_a_cutoff(gaps)
    if beyond.any() and approves_far_from(own[APPROVAL_RATE.name], first[APPROVAL_RATE.name]):
        matched = gaps["matched_gap"][beyond].iloc[int(gaps["p_value"][beyond].argmin())]
        said += (
            f" It approves {rates}, but {first.name!r} would have an approval gap of "
            f"{100 * abs(matched):.1f} points if it approved as many."
        )
    return f"{said} {cost_sentence(result, name)}"
