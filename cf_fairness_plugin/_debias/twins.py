"""Debiasing's default rule: teach the model that a row and its twins get one decision.

Twins differ only in sensitive features. Their shared label comes from the original model's score,
averaged over the twins, at a cut-off that holds the approval rate.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, sorted_order
from cf_fairness_plugin._debias.flips import twins_of
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._refit.trainer import Trainer, class_shares, cutoff_for
from cf_fairness_plugin._rules.space import FeatureSpace

MAX_TWINS = 100
_COPIES = 10
"""Copies fitted on halves of the rows smooth the score, since one tree gives only 0 or 1."""
_TRAINING_ROWS_SCREENED = 50_000
"""This many rows fix the approval rate to a fraction of a point, and keep a round short."""
_CORRECTION = 0.5
"""How much of the approval rate's drift a round makes up for. All of it would oscillate."""


@dataclass(frozen=True)
class Twins:
    """Every combination of the sensitive features' values, weighted as in the training rows."""

    space: FeatureSpace
    features: list[int]
    combinations: FloatArray
    weight: FloatArray

    @classmethod
    def of(
        cls, space: FeatureSpace, values: Mapping[int, FloatArray], training: FloatArray
    ) -> Twins:
        if (count := np.prod([float(len(own)) for own in values.values()])) > MAX_TWINS:
            raise InputError(
                f"sensitive_features have {count:,.0f} combinations of values, and the limit is "
                f"{MAX_TWINS}. Name fewer, or merge rare values."
            )
        shares = [[np.mean(training[:, j] == v) for v in own] for j, own in values.items()]
        weight = np.array([np.prod(own) for own in product(*shares)], dtype=np.float64)
        return cls(
            space, list(values), np.array(list(product(*values.values()))), weight / weight.sum()
        )

    def __len__(self) -> int:
        return len(self.weight)

    def of_rows(self, rows: FloatArray) -> FloatArray:
        """Each row's twins, one after another."""
        values = np.tile(self.combinations, (len(rows), 1))
        return twins_of(self.space, np.repeat(rows, len(self), axis=0), self.features, values)

    def decisions(self, model: Model, rows: FloatArray) -> IntArray:
        """The model's class for each row's twins."""
        answers = model.predict(self.of_rows(rows))
        return answers.astype(np.intp).reshape(len(rows), len(self))


def scores_over_twins(
    models: list[Model], twins: Twins, rows: FloatArray, target: int
) -> tuple[FloatArray, IntArray]:
    """How far the target class leads in each row's mean over its twins, and the runner-up."""
    points = twins.of_rows(rows)
    total = sum((class_shares(model, points) for model in models), np.zeros(1))
    mean = (total.reshape(len(rows), len(twins), -1) * twins.weight[:, None]).sum(axis=1)
    own = mean[:, target].copy()
    mean[:, target] = -np.inf
    return own - mean.max(axis=1), mean.argmax(axis=1)


def is_representative(pool: FloatArray, training: FloatArray) -> bool:
    """Whether each column's values have at least half the share that they have in training."""
    return all(
        2 * np.mean(own == value) >= np.mean(known == value)
        for own, known in zip(pool.T, training.T, strict=True)
        for value in np.unique(known)
    )


class TwinRule:
    """Chooses each round's rows. `order` lists the pool's rows in the order of their batches."""

    def __init__(
        self,
        trainer: Trainer,
        twins: Twins,
        target: int,
        order: IntArray,
        rng: np.random.Generator,
    ) -> None:
        self._trainer, self._problem, self._twins = trainer, trainer.problem, twins
        self._target, self._rng = target, rng
        # The model has learnt its bias from the training rows, so their twins are screened too.
        training = self._problem.training_rows
        sample = training[rng.permutation(sorted_order(training))[:_TRAINING_ROWS_SCREENED]]
        self.rows, self._seen = np.vstack([sample, self._problem.rows[order]]), len(sample)
        approved = self._approved(self._problem.model)
        # A pool of only rejected people, or only men, must not move the rate that is held.
        known, pool = np.split(
            np.column_stack([approved, self.rows[:, twins.features]]), [self._seen]
        )
        self.counts_pool = is_representative(pool, known)
        counted = (np.arange(len(self.rows)) < self._seen) | self.counts_pool
        self._weight = counted / counted.sum()
        self._rate = self._labelled_rate = float(self._weight @ approved)

    def is_needed(self) -> bool:
        """Whether any row's twins get different decisions from the original model."""
        decisions = self._twins.decisions(self._problem.model, self.rows)
        return bool((decisions != decisions[:, :1]).any())

    def rows_to_add(self, model: Model, batch_size: int) -> tuple[FloatArray, IntArray]:
        """The twins and labels of the rows seen so far on which `model` departs from the rule."""
        self._seen += batch_size
        score, other = self._scores
        # The labels approve more, or fewer, to make up for where the refitted model has drifted.
        drift = float(self._weight @ self._approved(model)) - self._rate
        self._labelled_rate -= _CORRECTION * drift
        cutoff = cutoff_for(score, self._weight, self._labelled_rate)
        rows = self.rows[: self._seen]
        label = np.where(score >= cutoff, self._target, other)[: self._seen]
        wrong = (self._twins.decisions(model, rows) != label[:, None]).any(axis=1)
        return self._twins.of_rows(rows[wrong]), np.repeat(label[wrong], len(self._twins))

    def _approved(self, model: Model) -> BoolArray:
        approved: BoolArray = model.predict(self.rows) == self._target
        return approved

    @cached_property
    def _scores(self) -> tuple[FloatArray, IntArray]:
        trainer = self._trainer
        copies = [trainer.fit_part(trainer.part(0.5, self._rng)) for _ in range(_COPIES)]
        models = [self._problem.model, *copies]
        return scores_over_twins(models, self._twins, self.rows, self._target)
