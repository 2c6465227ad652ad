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
from scipy.special import logit, softmax

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, sorted_order
from cf_fairness_plugin._debias.trainer import Trainer
from cf_fairness_plugin._inputs.codec import Codec
from cf_fairness_plugin._inputs.model import UserModel
from cf_fairness_plugin._inputs.problem import Problem
from cf_fairness_plugin._inputs.scorer import in_batches
from cf_fairness_plugin._search.seeds import sample_rows

MAX_TWINS = 100
_TEACHERS = 10
_TRAINING_ROWS_SCREENED = 50_000
_POOL_HALF_TRUSTED = 100
_COMMON_SHARE = 0.1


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
    in_order = sorted_order(np.column_stack([training, labels]))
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


def cut_for(scores: FloatArray, weight: FloatArray, rate: float) -> float:
    """The cut above which the scores' weight, out of 1, is nearest to `rate`."""
    values, place = np.unique(scores, return_inverse=True)
    above = 1 - np.append(0, np.cumsum(np.bincount(place, weight)))
    return float(np.append(-np.inf, values)[np.abs(above - rate).argmin()])


def trust_in(pool: FloatArray, training: FloatArray) -> float:
    """From 0 to 1, how far the pool may stand for the people whom the model will meet.

    Both hold each row's approval and groups. Trust grows with the pool's size. It falls once the
    odds of an approval or of a common group are twice the training rows', and ends at four times.
    """
    skew = 0.0
    for j, (own, known) in enumerate(zip(pool.T, training.T, strict=True)):
        for value in np.unique(known):
            shares = np.array([np.mean(own == value), np.mean(known == value)])
            if j == 0 or np.minimum(shares, 1 - shares).max() >= _COMMON_SHARE:
                skew = max(skew, np.ptp(logit(np.clip(shares, 1e-9, 1 - 1e-9))) / np.log(2))
    return float(np.clip(2 - skew, 0, 1) * len(pool) / (len(pool) + _POOL_HALF_TRUSTED))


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
        self._target, self._rng, self._codec = target, rng, problem.codec
        pool, training = problem.rows[order], problem.training_rows
        # The model has learnt its bias from the training rows, so their twins are screened too.
        sample = sample_rows(training, _TRAINING_ROWS_SCREENED, rng)
        self._rows, self._seen = np.vstack([sample, pool]), len(sample)
        approved = self._approved(problem.model)
        profile = np.column_stack([approved, self._rows[:, twins.features]])
        self.trust = trust_in(profile[len(sample) :], profile[: len(sample)])
        """The pool's part in the approval rate that is held. The rest is the training rows'."""
        sizes = np.array([len(sample), len(pool)])
        self._weight = np.repeat(np.array([1 - self.trust, self.trust]) / sizes, sizes)
        self._rate = self._aim = float(self._weight @ approved)

    def is_needed(self) -> bool:
        """Whether any row's twins get different decisions from the original model."""
        decisions = self._twins.decisions(self._problem.model, self._codec, self._rows)
        return bool((decisions != decisions[:, :1]).any())

    def lesson(self, model: UserModel, batch_size: int) -> tuple[FloatArray, IntArray]:
        """The twins and labels of the rows seen so far on which `model` departs from the rule."""
        self._seen += batch_size
        score, other = self._scores
        # The labels approve more, or fewer, to make up for where the refitted model has drifted.
        self._aim += 0.5 * (self._rate - float(self._weight @ self._approved(model)))
        cut = cut_for(score, self._weight, self._aim)
        rows, label = (
            self._rows[: self._seen],
            np.where(score > cut, self._target, other)[: self._seen],
        )
        wrong = (self._twins.decisions(model, self._codec, rows) != label[:, None]).any(axis=1)
        return self._twins.of_rows(rows[wrong]), np.repeat(label[wrong], len(self._twins))

    def _approved(self, model: UserModel) -> BoolArray:
        approved: BoolArray = in_batches(model.predict, self._codec, self._rows) == self._target
        return approved

    @cached_property
    def _scores(self) -> tuple[FloatArray, IntArray]:
        encoded = self._problem
        coded = [j for j, feature in enumerate(encoded.space.features) if feature.coded]
        models = teachers(self._trainer, encoded.training_rows, coded, self._rng)
        return blind_scores(
            [self._problem.model, *models], self._codec, self._twins, self._rows, self._target
        )
