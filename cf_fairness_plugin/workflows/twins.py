"""Debiasing's default rule: teach the model that a row and its twins get one decision.

Twins differ only in sensitive features. Their shared label comes from the original model's score,
averaged over the twins, at a cut that holds the approval rate.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.special import softmax

from cf_fairness_adapters.codec import Codec
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.model import UserModel
from cf_fairness_adapters.scorer import in_batches
from cf_fairness_plugin.core.arrays import FloatArray, IntArray, distinct_rows
from cf_fairness_plugin.engine.estimators import Trainer
from cf_fairness_plugin.engine.problem import Problem
from cf_fairness_plugin.search.seeds import sample_rows

MAX_TWINS = 100
_TEACHERS = 10
_TRAINING_ROWS_SCREENED = 50_000


@dataclass(frozen=True)
class Twins:
    """Every combination of the sensitive features' values, weighted as in the training rows."""

    features: list[int]
    combinations: FloatArray
    weight: FloatArray

    @classmethod
    def of(cls, values: Mapping[int, FloatArray], training: FloatArray) -> Twins:
        if (count := np.prod([float(len(own)) for own in values.values()])) > MAX_TWINS:
            raise InputError(
                f"sensitive_features have {count:,.0f} combinations of values, and the limit is "
                f"{MAX_TWINS}. Name fewer, or merge rare values."
            )
        shares = [[np.mean(training[:, j] == v) for v in own] for j, own in values.items()]
        weight = np.array([np.prod(own) for own in product(*shares)], dtype=np.float64)
        return cls(list(values), np.array(list(product(*values.values()))), weight / weight.sum())

    def __len__(self) -> int:
        return len(self.weight)

    def of_rows(self, rows: FloatArray) -> FloatArray:
        """Each row's twins, one after another."""
        twins = np.repeat(rows, len(self), axis=0)
        twins[:, self.features] = np.tile(self.combinations, (len(rows), 1))
        return twins

    def decisions(self, model: UserModel, codec: Codec, rows: FloatArray) -> IntArray:
        """The model's class for each row's twins."""
        answers = in_batches(model.predict, codec, self.of_rows(rows))
        return answers.astype(np.intp).reshape(len(rows), len(self))


def teachers(
    trainer: Trainer, training: FloatArray, coded: list[int], rng: np.random.Generator
) -> list[UserModel]:
    """Copies of the model, each fitted on half of the training rows.

    A single tree scores only 0 or 1, which no cut can tune. The mean of several is finer.
    """
    fitted, labels = [], trainer.labels
    in_order = np.argsort(distinct_rows(np.column_stack([training, labels]))[1], kind="stable")
    for _ in range(_TEACHERS):
        order = rng.permutation(in_order)
        # A strict encoder must meet every category, and cross-validation several of each class.
        firsts = [order[np.unique(training[order, j], return_index=True)[1]] for j in coded]
        by_class = [order[labels[order] == label] for label in np.unique(labels)]
        halves = [own[: max(len(own) // 2, 20)] for own in by_class]
        half = order[np.isin(order, np.concatenate([*firsts, *halves]))]
        fitted.append(trainer.fit(training[half], labels[half])[1])
    return fitted


def blind_scores(
    models: list[UserModel], codec: Codec, twins: Twins, rows: FloatArray, target: int
) -> tuple[FloatArray, IntArray]:
    """Each row's lead for the target class whatever its group, and its likeliest other class."""
    points, total = twins.of_rows(rows), np.zeros(1)
    for model in models:
        if model.has_probabilities:
            total = total + in_batches(model.probabilities, codec, points)
        else:
            total = total + softmax(in_batches(model.strengths, codec, points), axis=1)
    mean = (total.reshape(len(rows), len(twins), -1) * twins.weight[:, None]).sum(axis=1)
    own = mean[:, target].copy()
    mean[:, target] = -np.inf
    return own - mean.max(axis=1), mean.argmax(axis=1)


def cut_for(scores: FloatArray, rate: float) -> float:
    """The cut above which the share of scores is nearest to `rate`."""
    cuts = np.append(-np.inf, np.unique(scores))
    above = 1 - np.searchsorted(np.sort(scores), cuts, side="right") / len(scores)
    return float(cuts[np.abs(above - rate).argmin()])


class TwinRule:
    """Chooses each round's rows. `order` lists the pool's rows in the order of their batches."""

    def __init__(
        self,
        trainer: Trainer,
        problem: Problem,
        twins: Twins,
        target: int,
        order: IntArray,
        rng: np.random.Generator,
    ) -> None:
        self._trainer, self._problem, self._twins = trainer, problem, twins
        self._target, self._rng, self._codec = target, rng, problem.encoded.codec
        self._pool, training = problem.encoded.rows[order], problem.encoded.training_rows
        self._rate = self._aim = float(np.mean(problem.predicted[order] == target))
        # The model has learnt its bias from the training rows, so their twins are screened too.
        sample = sample_rows(training, _TRAINING_ROWS_SCREENED, rng)
        self._rows, self._seen = np.vstack([sample, self._pool]), len(sample)

    def is_needed(self) -> bool:
        """Whether any row's twins get different decisions from the original model."""
        decisions = self._twins.decisions(self._problem.model, self._codec, self._rows)
        return bool((decisions != decisions[:, :1]).any())

    def lesson(self, model: UserModel, batch_size: int) -> tuple[FloatArray, IntArray]:
        """The twins and labels of the rows seen so far on which `model` departs from the rule."""
        self._seen += batch_size
        score, other = self._scores
        # The labels approve more, or fewer, to make up for where the refitted model has drifted.
        approved = np.mean(in_batches(model.predict, self._codec, self._pool) == self._target)
        self._aim += 0.5 * (self._rate - approved)
        cut = cut_for(score[-len(self._pool) :], self._aim)
        rows, label = (
            self._rows[: self._seen],
            np.where(score > cut, self._target, other)[: self._seen],
        )
        wrong = (self._twins.decisions(model, self._codec, rows) != label[:, None]).any(axis=1)
        return self._twins.of_rows(rows[wrong]), np.repeat(label[wrong], len(self._twins))

    @cached_property
    def _scores(self) -> tuple[FloatArray, IntArray]:
        encoded = self._problem.encoded
        coded = [j for j, feature in enumerate(encoded.space.features) if feature.coded]
        models = teachers(self._trainer, encoded.training_rows, coded, self._rng)
        return blind_scores(
            [self._problem.model, *models], self._codec, self._twins, self._rows, self._target
        )
