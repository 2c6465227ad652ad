"""Fit variants of the user's model, each at a cut-off that approves as many as another model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.refitting import LeaveOut, Weighting, break_ties, trainable
from cf_fairness_plugin._alternatives.scores import UncutModel, trained_labels
from cf_fairness_plugin._audit.population import Population
from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    sorted_order,
)
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.policy import Policy
from cf_fairness_plugin._refit.checks import check_refit_is_alike, check_refit_learns_from_labels
from cf_fairness_plugin._refit.trainer import Recipe, Refit, Trainer, cutoff_for
from cf_fairness_plugin._stats.measures import Measure

_ROWS_TO_ASK = 5_000
"""This many rows show how a model's scores behave, and are quick to score."""


@dataclass(frozen=True)
class Variant:
    """How a candidate differs from the champion. With the defaults, it is a plain refit."""

    shifts: tuple[float, ...] = ()
    """For each group, what is added to the gain from approving one of its people."""
    left_out: tuple[int, ...] = ()
    """The positions of the features that it does not use."""
    settings: Mapping[str, Any] = field(default_factory=dict)


class Cut(NamedTuple):
    """A cut-off, and what it makes of some rows."""

    cutoff: float
    scores: FloatArray
    """They rise with the model's favour, and are lowest where a knock-out applies."""
    accepted: BoolArray


def approving_as_many(
    scorer: UncutModel, people: Population, rows: IntArray, approved: BoolArray
) -> Cut:
    """The cut-off at which the scores approve as many of these `rows` as `approved` does."""
    points, weight = people.rows[rows], people.groups.weight
    weight = np.ones(len(rows)) if weight is None else weight[rows]
    sign = 1 if people.model.favorable == (1,) else -1
    scores = scorer.scores(people.codec.decode(points))
    barred = people.model.knocked_out(points).any(axis=1)
    cutoff = sign * cutoff_for(sign * scores[~barred], weight[~barred], weight[approved].sum())
    accepted = people.model.is_favorable(scores >= cutoff) & ~barred
    return Cut(cutoff, np.where(barred, -np.inf, sign * scores), accepted)


@dataclass(frozen=True)
class Refitter:
    """The champion, the rows of `train`, and the means to fit variants on some of those rows."""

    champion: Any
    """The user's estimator, or their `as_model`."""
    trainer: Trainer
    people: Population
    """The rows of `train`, with the champion's decisions."""
    order: IntArray
    """The rows' positions in a random order, which does not depend on the user's."""
    measure: Measure
    """The measure whose gaps the weights are to narrow."""
    passes_weights: bool
    """Whether `refit` is always given `sample_weight`, if only one of ones."""
    base_weights: FloatArray | None = None
    """The sample weights that the champion was trained with, if any."""

    @classmethod
    def of(
        cls,
        data: Any,
        champion: Any,
        people: Population,
        refit: Refit | None,
        measure: Measure,
        seed: int,
        *,
        needs_weights: bool,
    ) -> Refitter:
        """Check that copies of the champion can be fitted, can learn, and are like it."""
        owner = champion
        if isinstance(champion, Policy):
            # The model that is found must also decide outside any call that names a class.
            champion, owner = champion.declining(people.model.declined), champion.owner
        if owner is None and refit is None:
            raise InputError(
                "model is a function, so there is no estimator to fit again. Give cfp.as_model a "
                "fitted model's own method, such as booster.predict_proba, or say how to train "
                "it with refit=lambda X, y, sample_weight: ..."
            )
        estimator = champion if owner is None else trainable(owner) if refit is None else owner
        parameters = "X, y, sample_weight" if needs_weights else "X, y"
        recipe = Recipe(estimator, refit, "model", parameters)
        first = champion if owner is None else owner
        spelling = people.model.classes
        if refit is None and owner is not champion:
            spelling = trained_labels(champion, people.codec.decode(people.rows[:_ROWS_TO_ASK]))
        trainer = Trainer(
            recipe, data, first, people, people.rows, people.true_class, spelling, seed, "train"
        )
        rng = np.random.default_rng([seed, 1])
        known = people.rows, people.true_class, people.compared.rows, people.stratum, people.person
        order = sorted_order(np.column_stack([part for part in known if part is not None]))
        passes_weights = needs_weights and refit is not None
        refitter = cls(champion, trainer, people, rng.permutation(order), measure, passes_weights)
        if needs_weights and people.groups.weight is not None:
            weighted = replace(refitter, base_weights=people.groups.weight)
            refitter = min(refitter, weighted, key=Refitter._distance_from_champion)
        check_refit_learns_from_labels(
            trainer, refitter._scores_after, rng, needs_weights=needs_weights
        )
        # Probable groups are stored alike for everyone, so this tells only known groups apart.
        group = distinct_rows(people.groups.member)[1]
        target = people.model.favorable[0]
        check_refit_is_alike(trainer, refitter.plain_refit, people.rows, group, target, rng)
        return refitter

    @cached_property
    def inputs(self) -> list[int]:
        """The positions of the features that the champion takes."""
        return self.people.codec.fields_named(self.trainer.frame(self.people.rows[:1]).columns)

    @cached_property
    def sensitive_inputs(self) -> tuple[int, ...]:
        """The inputs that give a group away: sensitive columns, their dummies, what they derive."""
        people = self.people
        found = {j for name in people.fixed_columns for j in people.fields_of(name)}
        for rule in people.space.derivations:
            if rule.expression.tree is not None and found.intersection(rule.expression.reads):
                found.add(rule.feature)
        return tuple(sorted(found.intersection(self.inputs)))

    @cached_property
    def typical_row(self) -> FloatArray:
        """Each feature's most common value, which stands in for it wherever it is left out."""
        row = []
        for column in self.people.rows.T:
            values, counts = np.unique(column, return_counts=True)
            row.append(values[np.argmax(np.where(values == MISSING, 0, counts))])
        return np.array(row)

    @property
    def counted(self) -> BoolArray:
        """The rows that the measure counts."""
        return self.people.eligible | (self.measure.among == "people")

    def row_shifts(self, shifts: tuple[float, ...]) -> FloatArray:
        """Each row's shift of gain. Only those who are `counted` have one."""
        if not shifts:
            return np.zeros(len(self.order))
        members = self.people.compared.unweighted.matrix
        shift: FloatArray = self.counted * (members @ np.array(shifts))
        return shift

    def fit(self, variant: Variant, taken: IntArray, draw: int = 0) -> UncutModel:
        """The variant, fitted on the rows at these positions."""
        labels = self.people.true_class[taken]
        weighting = None
        if any(variant.shifts) or self.base_weights is not None:
            # The classifier learns the sign of the gain from approving each person, weighted by
            # its size (Agarwal and others, 2018). Without shifts, that is the true label.
            gain = (2.0 * self.people.eligible - 1 + self.row_shifts(variant.shifts))[taken]
            weights = np.abs(gain) * (1 if self.base_weights is None else self.base_weights[taken])
            favorable = self.people.model.favorable[0]
            signs = self.trainer.spelt(np.where(gain > 0, favorable, 1 - favorable))
            weighting = Weighting(signs, weights / weights.mean())
        return self._fit(variant, taken, labels, weighting, draw)

    def deciding(self, scorer: UncutModel, cutoff: float) -> Any:
        """The estimator or policy that decides by these scores and this cut-off."""
        few = self.order[np.unique(self.people.true_class[self.order], return_index=True)[1]]
        frame, labels = self.trainer.frame(self.people.rows[few]), self.people.true_class[few]
        return scorer.at(cutoff, frame, self.trainer.spelt(labels))

    def like_champion(self, scorer: UncutModel, taken: IntArray) -> Model:
        """The model with these scores that approves as many of these rows as the champion."""
        cut = approving_as_many(scorer, self.people, taken, self.people.accepted[taken])
        return self.trainer.as_model(self.deciding(scorer, cut.cutoff))

    def plain_refit(self, taken: IntArray, draw: int = 0) -> Model:
        """A copy of the champion, fitted on these rows, which approves as many of them."""
        if len(taken) == len(self.order):
            # The user's order of rows must not reach the fit.
            taken = self.order
        return self.like_champion(self.fit(Variant(), taken, draw), taken)

    def proxies(self, shifts: tuple[float, ...]) -> list[int]:
        """The inputs through which the champion's scores carry the gap, the strongest first."""
        taken, model = self.order[:_ROWS_TO_ASK], self.people.model
        rows, shift = self.people.rows[taken], self.row_shifts(shifts)[taken]
        shift = np.where(shift != 0, shift - shift[shift != 0].mean(), 0)
        before, gains = model.margin(rows), {}
        for j in sorted(set(self.inputs) - set(self.sensitive_inputs)):
            alike = rows.copy()
            alike[:, j] = self.typical_row[j]
            gains[j] = float(shift @ (model.margin(alike) - before))
        strongest = sorted((j for j in gains if gains[j] > 0), key=lambda j: -gains[j])
        # One input must be left to learn from.
        return strongest[: len(gains) - 1]

    def _fit(
        self,
        variant: Variant,
        taken: IntArray,
        labels: IntArray,
        weighting: Weighting | None,
        draw: int,
    ) -> UncutModel:
        trainer, recipe, fields = self.trainer, self.trainer.recipe, self.people.codec.fields
        frame, spelt, step = trainer.frame(self.people.rows[taken]), trainer.spelt(labels), None
        if variant.left_out:
            names = [name for j in variant.left_out for name in fields[j].columns if name in frame]
            step = LeaveOut(trainer.frame(self.typical_row[None])[names]).fit(frame)
        if weighting is None and self.passes_weights:
            weighting = Weighting(spelt, np.ones(len(taken)))
        given = frame if step is None else step.transform(frame)
        fitted = recipe.fit(given, spelt, trainer.seed + draw, weighting, variant.settings)
        break_ties(fitted)
        if (scorer := UncutModel.of(fitted, self.champion)) is None:
            raise InputError(
                f"{recipe.name} is a {type(fitted).__name__}, which gives no scores to set a "
                "cut-off on. It needs predict_proba or decision_function, or to come from "
                "cfp.as_model."
            )
        return scorer if step is None else scorer.leaving_out(step, frame[:_ROWS_TO_ASK])

    def _scores_after(
        self, taken: IntArray, labels: IntArray, weights: FloatArray | None
    ) -> FloatArray:
        weighting = None if weights is None else Weighting(self.trainer.spelt(labels), weights)
        scorer = self._fit(Variant(), taken, labels, weighting, 0)
        rows = self.people.rows[self.order[:_ROWS_TO_ASK]]
        # Rows between the training rows tell apart even two models that have learnt those by heart.
        mixed = np.where(np.arange(rows.shape[1]) % 2, rows, rows[::-1])
        return scorer.scores(self.people.codec.decode(np.vstack([rows, mixed])))

    def _distance_from_champion(self) -> float:
        """How far a plain refit's ranking of the training rows is from the champion's."""
        rows = self.people.rows[self.order]
        refit = self.plain_refit(self.order)
        ours, theirs = (pd.Series(one.margin(rows)).rank() for one in (refit, self.people.model))
        return float((ours - theirs).abs().mean())
