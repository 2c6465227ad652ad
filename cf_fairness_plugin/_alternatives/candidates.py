"""The record of a search for a fairer model: its table of candidates, and its sentences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cf_fairness_plugin._alternatives import findings
from cf_fairness_plugin._alternatives.figures import (
    ACCURACY,
    APPROVAL_RATE,
    AUC,
    formatter,
    in_reading_order,
    unit,
    width,
)
from cf_fairness_plugin._alternatives.findings import ModelTables, Tolerances
from cf_fairness_plugin._alternatives.trials import Trial
from cf_fairness_plugin._alternatives.variants import Refitter
from cf_fairness_plugin._core.notebook import notebook_html
from cf_fairness_plugin._core.words import counted, listed
from cf_fairness_plugin._stats.measures import APPROVAL, MEASURES

_LIKELY = 0.8
_SHORTCOMINGS = {
    "accuracy": "may cost too much accuracy",
    "auc": "may cost too much AUC",
    "narrowing": "may narrow too little",
    "widening": "may widen a gap",
    APPROVAL_RATE.name: "cannot approve as many",
}
_MOVES = {"weights": "sample weights", "features": "leaving out features", "settings": "settings"}


@dataclass(frozen=True, eq=False, repr=False)
class SearchTables:
    """The parts of a `FairerModelSearch` that its plot and its report read."""

    candidates: pd.DataFrame
    comparison: ModelTables
    narrow: str
    moves: tuple[str, ...]
    n_train: int
    n_set_aside: int
    n_holdout: int

    def __repr__(self) -> str:
        table = findings.readable(self.comparison)["Models"].set_index("model").rename_axis(None)
        return "\n".join([*summary(self, self.comparison), "", table.to_string()])

    def _repr_html_(self) -> str:
        tables = {
            "On the holdout": findings.readable(self.comparison)["Models"].set_index("model"),
            "Candidates, on rows set aside from training": readable(self).set_index("candidate"),
        }
        return notebook_html(
            tables, lead=summary(self, self.comparison), notes=findings.legend(self.comparison)
        )


def candidates_table(refitter: Refitter, trials: Sequence[Trial], chosen: int) -> pd.DataFrame:
    """A row for each trial, in the order tried."""
    people, rows = refitter.people, []
    for trial in trials:
        variant, figures = trial.variant, trial.decisions.figures
        left_out = tuple(people.codec.fields[j].name for j in variant.left_out)
        shown = [people.column_labels.get(str(name), name) for name in left_out]
        steps = [f"without {listed(shown)}"] if left_out else []
        steps += [f"{name}={value!r}" for name, value in variant.settings.items()]
        steps += [f"weights of strength {trial.strength:.2f}"] if trial.strength else []
        sees_group = not set(refitter.sensitive_inputs) <= set(variant.left_out)
        rows.append(
            {
                "made": "; ".join(steps) or "plain refit",
                "strength": trial.strength,
                "shifts": dict(zip(people.compared.keys, variant.shifts, strict=False)),
                "left_out": left_out,
                "settings": dict(variant.settings),
                "group_in_training": sees_group or any(variant.shifts),
                **{
                    figure.name: figures[figure.name].value
                    for figure in in_reading_order(people.measure)
                    if figure.of_candidates
                },
                "gap": trial.gap,
                "assessment": _assessment(trial),
            }
        )
    table = pd.DataFrame(rows).rename_axis("candidate")
    return table.assign(chosen=table.index == chosen)


def _assessment(trial: Trial) -> str:
    if not trial.chances:
        return "reference"
    if trial.log_chance >= np.log(_LIKELY):
        return "likely to pass"
    return _SHORTCOMINGS[min(trial.chances, key=trial.chances.__getitem__)]


def gap_heading(search: SearchTables) -> str:
    """The words for the `gap` of the candidates."""
    what = "approval" if search.narrow == APPROVAL.name else MEASURES[search.narrow].words
    return f"{what} gap" + ", points" * MEASURES[search.narrow].is_rate


def readable(search: SearchTables) -> pd.DataFrame:
    """`candidates` for reading."""
    table = search.candidates
    assessed = zip(table["assessment"], table["chosen"], strict=True)
    columns = {
        "candidate": table.index,
        "how it was made": table["made"],
        "groups used in training": np.where(table["group_in_training"], "yes", "no"),
        "assessment": [f"chosen ({said})" if chosen else said for said, chosen in assessed],
        **{one.words: table[one.name].map(formatter(one)) for one in (ACCURACY, AUC)},
        gap_heading(search): [width(MEASURES[search.narrow], gap) for gap in table["gap"]],
    }
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def summary(search: SearchTables, result: ModelTables) -> list[str]:
    """The answer, what the holdout showed, and what the search could have missed.

    `result` is the search's comparison, or what a report may show of it.
    """
    table = search.candidates
    number, own = int(table["chosen"].argmax()), result.table.loc["chosen"]
    which = f"candidate {number} ({table['made'][number]})"
    among = f"{counted(len(table) - 1, 'candidate')}, made by "
    among += listed(_MOVES[move] for move in search.moves)
    gaps = findings.deciding_gaps(result)
    gaps = gaps[~gaps["small"]]
    if own["fairer_at_no_cost"]:
        said = [f"A fairer model was confirmed: {which}. It was chosen from {among}."]
    elif len(table) > 1:
        said = [f"No fairer model was confirmed. Of {among}, the one tested was {which}."]
    else:
        said = ["No fairer model was confirmed. The rows set aside gave no candidate to try."]
    if gaps.empty:
        said.append("The holdout has no two groups that are large enough to compare.")
        return [*said, "So the search could have missed a model that closes the whole gap."]

    widest = gaps.iloc[int(gaps["first_gap"].abs().fillna(0).argmax())]
    moves = findings.moves(result, gaps) or (
        f"moves {findings.gap_name(result, widest)}{findings.from_and_to(widest)}, which is not "
        "statistically significant"
    )
    said.append(f"On the {search.n_holdout:,} rows of the holdout, it {moves}.")
    if pd.notna(own[APPROVAL_RATE.name]):
        theirs, ours = map(formatter(APPROVAL_RATE), result.table[APPROVAL_RATE.name])
        said.append(
            f"Like the champion, it approves {ours}."
            if ours == theirs
            else f"It approves {ours}, as near to the champion's {theirs} as its scores allow."
        )
    said.append(findings.cost_sentence(result, "chosen"))
    if not own["fairer_at_no_cost"]:
        return [
            *said,
            *_obstacles(search.comparison),
            *_missed(search, widest),
            *findings.caveats(result),
        ]
    training = (
        "People's groups set the weights that it was trained with"
        if table["group_in_training"][number]
        else "People's groups were used to choose it but not to train it"
    )
    return [
        *said,
        *findings.side_effects(result, "chosen", "It"),
        f"{training}, and its score uses no sensitive column.",
        *findings.caveats(result),
    ]


def _obstacles(result: ModelTables) -> list[str]:
    """Why a model that narrows a gap was not confirmed."""
    verdict = result.table["verdict"]["chosen"]
    if verdict.startswith("approves"):
        return [f"It {verdict} people, since its scores have too many ties to approve as many."]
    if verdict == "not shown fairer":
        narrower = (findings.deciding_gaps(result)[["trend", "relative_trend"]] == "narrower").any()
        return ["A gap must narrow both in itself and as a ratio."] if narrower.any() else []
    if not verdict.startswith("fairer"):
        return ["A model that widens a gap is not offered."]
    tolerances = Tolerances(result.accuracy_tolerance, result.auc_tolerance)
    return [
        f"Its loss of {'AUC' if name == 'auc' else name} is not shown to be within "
        f"{name}_tolerance={tolerance:g}."
        for name, tolerance in tolerances._asdict().items()
        if not findings.is_within(result.differences.loc[("chosen", name)], tolerance)
    ]


def _missed(search: SearchTables, widest: pd.Series) -> list[str]:
    """How much a search that offers nothing could have missed."""
    narrow, table, result = MEASURES[search.narrow], search.candidates, search.comparison
    margin, points = (widest["high"] - widest["low"]) / 2, unit(narrow)
    first = abs(widest["first_gap"])
    said = []
    seen = first - abs(widest["gap"])
    if margin > 0 and (open_gain := min(seen + margin, first)) > 0:
        most = width(narrow, open_gain)
        said.append(
            "The search could have missed a real gain. The holdout leaves open that this candidate "
            f"narrows {findings.gap_name(result, widest)} by up to {most}{points}, of the "
            f"champion's {width(narrow, first)}."
        )
        if seen <= margin:
            least = width(narrow, margin) + points
            said.append(f"A holdout of this size usually misses a narrowing of less than {least}.")
        elif widest["trend"] == "unclear":
            said.append(
                "A test of that narrowing must also allow for doubt about the champion's own gap, "
                "and for the number of pairs of groups. A larger holdout may confirm it."
            )
    plain = table.iloc[0]
    affordable = (plain["accuracy"] - table["accuracy"] <= result.accuracy_tolerance) & (
        plain["auc"] - table["auc"] <= result.auc_tolerance
    )
    gaps = plain["gap"], table["gap"][affordable].min(), table["gap"].min()
    before, within, least = (width(narrow, gap) for gap in gaps)
    said.append(
        f"On the rows set aside, the plain refit's gap was {before}{points}. The narrowest was "
        f"{within} within the tolerances, and {least} at any cost. The search could have missed "
        "any model that these moves do not reach."
    )
    return said
