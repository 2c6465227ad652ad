"""Which decisions a few small changes overturn (Stefanache and Visovan, 2022)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._advice.advice import readable
from cf_fairness_plugin._core.arrays import ratio
from cf_fairness_plugin._core.checks import check_whole
from cf_fairness_plugin._core.groups import key_index
from cf_fairness_plugin._core.notebook import notebook_html
from cf_fairness_plugin._core.words import counted, number
from cf_fairness_plugin._debias.flips import (
    Flips,
    counted_in_changes,
    find_flips,
    flips_alone,
    sensitive_values,
    with_sensitive_free,
)
from cf_fairness_plugin._model.policy import check_declined_is_named
from cf_fairness_plugin._prepare import Problem, prepare
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import checked_effort
from cf_fairness_plugin._search.methods import Method, searcher_for
from cf_fairness_plugin._table.sensitive import read_groups, sensitive_names
from cf_fairness_plugin._table.tables import read_table


def fragility(
    data: Any,
    model: Any,
    rows: pd.DataFrame,
    *,
    max_changes: int = 2,
    sensitive_features: Sequence[str] | None = None,
    rules: Rules | None = None,
    steps: Mapping[str, float] | None = None,
    method: Method = "counterfair",
    budget: int | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Fragility:
    """Find which of the model's decisions, good or bad, flip within `max_changes` changes.

    Parameters
    ----------
    data, model
        A ``dice_ml.Data`` with the training rows, and a ``dice_ml.Model`` with a classifier.
    rows
        The people whose decisions are tested. They need no labels.
    max_changes
        One change is one category, or one step of a number.
    sensitive_features
        Columns of `rows` that define groups. They are free to change, even if `rules` fixes them.
    rules
        What may change. The cost, weights, overshoot and `min_probability` play no part.
    steps
        The size of a step of each number. It is 1 for whole numbers, and must be stated for others.
    method, budget, random_state, n_jobs, progress
        As in `audit`.

    Returns
    -------
    Fragility
        The `share` of fragile decisions, by group and by person, and the changes that flip them.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> data, model, test = cfp.datasets.make_lending(600).fit()
    >>> result = cfp.fragility(data, model, test[:30], sensitive_features=["sex"])
    >>> result.features.columns.tolist()
    ['generated', 'accepted']
    """
    check_whole("max_changes", max_changes, 1, 1_000)
    searcher = searcher_for(method)
    effort = checked_effort(budget, random_state, n_jobs, progress)
    sensitive = sensitive_names(sensitive_features, required=False)
    rows = read_table("rows", rows, levels=sensitive)
    problem = prepare(data, rows, rules, argument="rows").read("rows", rows)
    problem = counted_in_changes(with_sensitive_free(problem, rows, sensitive), steps)
    groups, values = (
        read_groups(problem.codec, problem.argument, rows, sensitive),
        sensitive_values(problem, sensitive),
    )
    problem = problem.with_model(model, data)
    check_declined_is_named(model, "fragility")
    if problem.model.is_regressor:
        raise InputError("model has model_type='regressor', which makes no decision to flip.")
    alone = {j: flips_alone(problem, j, own) for j, own in values.items()}
    flips = find_flips(problem, alone, max_changes, searcher, effort)

    nobody = np.zeros(len(rows), dtype=bool)
    flipped = {
        name: alone[j] != problem.rows[:, j] for name in sensitive for j in problem.fields_of(name)
    }
    exact = [
        groups.total(flipped[name])[at] if name in flipped else np.nan
        for at, (name, _) in enumerate(groups.keys)
    ]
    by_group = {
        "n_people": groups.sizes,
        "n_fragile": groups.take(flips.fragile).sizes,
        "fragile": ratio(groups.total(flips.fragile), groups.sizes),
        "sensitive_flips": ratio(np.array(exact), groups.sizes),
    }
    people = {
        "decision": pd.Series(problem.model.classes).array.take(problem.predicted),
        "status": flips.recourse.status,
        "changes": pd.array(flips.changes, dtype="Int64"),
        "change": _in_words(problem, flips),
        "fragile": flips.fragile,
        "certain": flips.certain,
        "sensitive_flip": np.any([nobody, *flipped.values()], axis=0),
    }
    found = np.flatnonzero(flips.recourse.found)
    return Fragility(
        share=float(flips.fragile.mean()),
        max_changes=max_changes,
        by_group=pd.DataFrame(by_group, index=key_index(groups.keys, ["feature", "group"])),
        people=pd.DataFrame(people, index=rows.index),
        counterfactuals=problem.frame(flips.recourse.points[found], found),
        features=flips.by_feature(problem),
    )


def _in_words(problem: Problem, flips: Flips) -> list[str]:
    index, points = pd.RangeIndex(len(problem.rows)), flips.recourse.points
    before, after = (
        readable(problem, own, index).to_numpy(object) for own in (problem.rows, points)
    )
    words: list[list[str]] = [[] for _ in index]
    order = problem.codec.as_given
    for row, j in zip(*np.nonzero((points != problem.rows)[:, order]), strict=True):
        old, new = (
            v if isinstance(v, str) else number(v, 10) for v in (before[row, j], after[row, j])
        )
        words[row].append(f"{problem.codec.fields[order[j]].name}: {old} -> {new}")
    return ["; ".join(own) for own in words]


@dataclass(frozen=True, eq=False, repr=False)
class Fragility:
    """How easily a model's decisions flip.

    Attributes
    ----------
    share
        The share of decisions that flip within `max_changes`.
    by_group
        For each (feature, group): `fragile`, and `sensitive_flips`, the exact share of decisions
        that flip when that feature alone changes. It is NaN if the model is not given the feature.
    people
        For each row: the fewest `changes` found, the `change` in words, whether it is `fragile`,
        whether that is `certain`, and whether a sensitive feature alone flips it.
    counterfactuals
        The flipping row of everyone for whom one was found.
    features
        How many solutions change each feature: all `generated`, and those `accepted` as fragile.
    """

    share: float
    max_changes: int
    by_group: pd.DataFrame
    people: pd.DataFrame
    counterfactuals: pd.DataFrame
    features: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self._finding}\n\n{self.by_group.round(3)}\n\n{self.features}"

    def _repr_html_(self) -> str:
        tables = {"By group": self.by_group, "Solutions that change each feature": self.features}
        return notebook_html(tables, lead=[self._finding])

    @property
    def _finding(self) -> str:
        unsure = int((~self.people["certain"]).sum())
        return (
            f"{self.share:.1%} of {len(self.people):,} decisions flip within "
            f"{counted(self.max_changes, 'change')}."
            + (f" For {unsure:,} more, a flip is not ruled out." if unsure else "")
        )
