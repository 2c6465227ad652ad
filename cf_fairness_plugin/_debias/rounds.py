"""The rounds of debiasing: add rows, refit and measure. `Debiasing` is their result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.notebook import notebook_html
from cf_fairness_plugin._debias.flips import Flips, find_flips, flips_alone
from cf_fairness_plugin._debias.holdout import Holdout
from cf_fairness_plugin._debias.twins import TwinRule
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._refit.trainer import Trainer
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.recourse import Searcher

_SEARCH_ROWS_A_PERSON = 500
"""Flips within reach are enumerated anyway, so the search only has to find the further ones."""
_DIAGNOSED_ROWS, _DIAGNOSIS_BUDGET = 50, 1_500
"""Under the twins rule the search only fills diagnostics, and would take most of the time."""


@dataclass(frozen=True)
class FlipSearch:
    """How to look for flips. `values` are the sensitive features', by position."""

    values: Mapping[int, FloatArray]
    max_changes: int
    searcher: Searcher
    effort: Effort

    def __call__(self, problem: Problem, budget: int) -> Flips:
        alone = {j: flips_alone(problem, j, own) for j, own in self.values.items()}
        effort = replace(self.effort, budget=budget)
        return find_flips(problem, alone, self.max_changes, self.searcher, effort)


class Rounds:
    """The training rows so far, the model that was fitted on them, and each round's figures."""

    def __init__(self, trainer: Trainer, holdout: Holdout) -> None:
        self._trainer, self._holdout, self._pool = trainer, holdout, trainer.problem
        self._fitted, self._model = trainer.first, trainer.problem.model
        self._rows, self._labels = trainer.problem.training_rows, trainer.labels
        self._history: list[dict[str, float]] = []
        self._changed: dict[int, pd.DataFrame] = {}
        self._correlations: list[pd.DataFrame] = []
        self._measure(searched=0, generated=0, accepted=0, added=0)

    def add_twins(self, batch: IntArray, search: FlipSearch, rule: TwinRule) -> None:
        """A round of the twins rule. `batch` is in a random order, so its start is a sample."""
        sample = self._decided(batch[:_DIAGNOSED_ROWS])
        flips = search(sample, _DIAGNOSIS_BUDGET)
        self._add(*rule.rows_to_add(self._model, len(batch)), sample, flips)

    def add_fragile_rows(self, batch: IntArray, search: FlipSearch) -> None:
        """A round of the paper's rule: each fragile row as it is, under the flipped label."""
        part = self._decided(batch)
        flips = search(part, _SEARCH_ROWS_A_PERSON * len(batch))
        labels = self._model.predict(flips.recourse.points[flips.fragile])
        self._add(part.rows[flips.fragile], labels, part, flips)

    def result(self, notes: Sequence[str]) -> Debiasing:
        """All that the rounds so far have made."""
        training, known = self._pool.training, len(self._pool.training_rows)
        history = pd.DataFrame(self._history).rename_axis("round")
        in_round = pd.Index(np.repeat(history.index, history["added"]), name="round")
        added = self._pool.codec.restore(self._rows[known:], training.frame, in_round)
        added[training.outcome] = self._trainer.spelt(self._labels[known:]).array
        changed = pd.concat(self._changed, names=["round"]) if self._changed else pd.DataFrame()
        return Debiasing(
            estimator=self._fitted,
            added=added,
            history=history,
            changed_features=changed,
            correlations_before=self._correlations[0],
            correlations_after=self._correlations[-1],
            notes=(*_summary(history), *notes),
        )

    def _decided(self, batch: IntArray) -> Problem:
        """These rows of the pool, with the latest model's decisions."""
        pool, rows = self._pool, self._pool.rows[batch]
        predicted = self._model.predict(rows)
        table = pool.table.iloc[batch]
        return replace(
            pool, table=table, rows=rows, optional_model=self._model, predicted=predicted
        )

    def _add(self, rows: FloatArray, labels: IntArray, searched: Problem, flips: Flips) -> None:
        if len(rows):
            self._rows = np.vstack([self._rows, rows])
            self._labels = np.append(self._labels, labels).astype(np.intp)
            self._fitted, self._model = self._trainer.fit(self._rows, self._labels)
        self._changed[len(self._history)] = flips.by_feature(searched)
        self._measure(
            searched=len(searched.rows),
            generated=int(flips.recourse.found.sum()),
            accepted=int(flips.fragile.sum()),
            added=len(rows),
        )

    def _measure(self, **counts: float) -> None:
        outcome, favoured = self._pool.training.outcome, self._labels == self._holdout.target
        matrix = _correlations(self._pool, self._rows, favoured, outcome)
        with_label = matrix[outcome].iloc[:-1].add_prefix("correlation: ").to_dict()
        self._history.append(counts | self._holdout.measure(self._model) | with_label)
        # Only the first matrix and the latest are kept.
        self._correlations[1:] = [matrix]


def _summary(history: pd.DataFrame) -> list[str]:
    first, last = history.iloc[0], history.iloc[-1]
    flips, accuracy, approvals = (
        f"from {first[name]:.1%} to {last[name]:.1%}"
        for name in ("flips", "balanced_accuracy", "approval_rate")
    )
    said = f"flips went {flips}, balanced accuracy {accuracy} and approvals {approvals}"
    return [f"On held-out rows, {said}."] if len(history) > 1 else []


@dataclass(frozen=True, eq=False, repr=False)
class Debiasing:
    """The result of `debias`.

    Attributes
    ----------
    estimator
        The retrained copy.
    added
        The rows that were added to training, with their labels. The index is their round.
    history
        One row for each round from 0. Of the batch's rows that were `searched`, `generated` and
        `accepted` count those with a flip found and with one within `max_changes`. Correlations
        are in the training rows with those added so far. All else is measured on the held-out rows.
    changed_features
        By (round, feature): how many generated and accepted solutions change it.
    correlations_before, correlations_after
        Between all features and the label, in the training rows.
    notes
        What the result does and does not show.
    """

    estimator: Any
    added: pd.DataFrame
    history: pd.DataFrame
    changed_features: pd.DataFrame
    correlations_before: pd.DataFrame
    correlations_after: pd.DataFrame
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = self.history.loc[:, :"approval_rate"].to_string(float_format="{:.3f}".format)
        return "\n".join([table, "", *self.notes])

    def _repr_html_(self) -> str:
        return notebook_html({"": self.history.loc[:, :"approval_rate"]}, notes=self.notes)


def _correlations(
    problem: Problem, rows: FloatArray, favoured: BoolArray, outcome: str
) -> pd.DataFrame:
    """Pearson's r between the features and the favourable label, which comes last.

    A category is scored by its share of favourable labels. Its r with the label is then the
    correlation ratio, which is never negative and needs no order.
    """
    columns, order = [], problem.codec.as_given
    features = [problem.space.features[j] for j in order]
    for feature, own in zip(features, rows.T[order], strict=True):
        if feature.categorical:
            code = np.unique(own, return_inverse=True)[1]
            own = (np.bincount(code, favoured) / np.bincount(code))[code]
        columns.append(np.where(own == MISSING, np.nan, own))
    names = [*(feature.name for feature in features), outcome]
    return pd.DataFrame(np.column_stack([*columns, favoured]), columns=names).corr()
