"""Check that what debiasing refits is the user's model, and that it can learn."""

from __future__ import annotations

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows
from cf_fairness_plugin._debias.trainer import Trainer
from cf_fairness_plugin._debias.twins import Twins, class_scores

_SLACK = 0.01
"""A share of decisions that is too small to matter, such as rounding moves."""
_COPIES = 10
"""With `_NOISE_FACTOR`, enough that an honest model seldom lies further out by chance."""
_NOISE_FACTOR = 2
_COPY_SHARE = 0.95
"""Enough rows are left out to shake a model that has no seed, or a fixed one, such as a tree."""
_LESSON_ROWS = 4_000
"""Enough to reorder any model's scores, and quick to fit."""


def check_refit_is_alike(
    trainer: Trainer,
    twins: Twins,
    rows: FloatArray,
    target: int,
    kept: float,
    rng: np.random.Generator,
) -> None:
    """Refuse a model that is further from its own refit than chance explains.

    Chance is how far other refits lie, each with a new seed and most of the training rows.
    Distance is measured on `rows`: in decisions, and in each group's approvals. `kept` is the
    share of data's rows that are not held out, since the model may have been fitted on them all.
    """
    problem, recipe = trainer.problem, trainer.recipe
    group = distinct_rows(rows[:, twins.features])[1]

    def decisions(training: FloatArray, labels: IntArray, draw: int) -> IntArray:
        return trainer.fit(training, labels, draw)[1].predict(rows)

    def distance(one: IntArray, other: IntArray) -> FloatArray:
        gained = np.bincount(group, 1.0 * (one == target) - (other == target))
        return np.array([np.mean(one != other), np.abs(gained).sum() / len(rows)])

    given = problem.model.predict(rows)
    again = decisions(problem.training_rows, trainer.labels, 0)
    apart, chance, draw = distance(given, again), np.zeros(2), 0
    while (apart > _SLACK + _NOISE_FACTOR * chance).any():
        if (draw := draw + 1) > _COPIES:
            raise InputError(
                f"{recipe.name}, fitted on data's unchanged rows, is not the model that you gave: "
                f"it decides {apart[0]:.1%} of rows otherwise, and approves "
                f"{np.mean(again == target):.1%} where yours approves "
                f"{np.mean(given == target):.1%}. Check that data holds the rows that yours was "
                f"trained on. {recipe.way_out}"
            )
        other = decisions(*trainer.part(min(kept, _COPY_SHARE), rng), draw)
        chance = np.maximum(chance, distance(other, again))


def check_refit_learns(
    trainer: Trainer, twins: Twins, rows: FloatArray, target: int, rng: np.random.Generator
) -> None:
    """Refuse a model that neither reorders twins nor draws them together, when taught to.

    A frozen classifier does neither, even under a cut-off or a calibration that is fitted anew.
    """
    problem, size = trainer.problem, _LESSON_ROWS // len(twins)
    lesson, labels = trainer.part(size / len(trainer.labels), rng)
    taught = trainer.fit(twins.of_rows(lesson), np.repeat(labels, len(twins)))[1]
    points = twins.of_rows(rows[:_LESSON_ROWS])
    before, after = (class_scores(model, points)[:, target] for model in (problem.model, taught))
    reordered = (np.diff(after[np.lexsort((after, before))]) < -1e-9).any()
    apart, still = (np.ptp(own.reshape(-1, len(twins)), axis=1).sum() for own in (before, after))
    if not reordered and still > apart / 2:
        raise InputError(
            f"{trainer.recipe.name} learns nothing: fitted on other rows, it ranks everyone just "
            f"as before, as a FrozenEstimator does. {trainer.recipe.way_out}"
        )
