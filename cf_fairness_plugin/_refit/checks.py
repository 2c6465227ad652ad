"""Refuse a refit that is not like the user's model, or that cannot learn."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import FloatArray, IntArray
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._refit.trainer import Recipe, Trainer, class_shares

_SLACK = 0.01
"""A share of decisions that is too small to matter, such as those that rounding moves."""
_COPIES, _NOISE_FACTOR = 10, 2
"""An honest model seldom lies over twice as far from its refit as the furthest of ten copies."""
_COPY_SHARE = 0.95
"""Leaving out the rest is enough to shake a model that has no seed, such as a tree."""
_TRIAL_ROWS = 4_000
"""A trial fit on this many rows is quick, and is enough to change any model that can learn."""
_WRONG_LABELS = 0.2
"""The share of labels that a trial fit gets wrong, so that it cannot arrive at the same model."""


def check_refit_is_alike(
    trainer: Trainer,
    fit_part: Callable[[IntArray, int], Model],
    rows: FloatArray,
    group: IntArray,
    target: int,
    rng: np.random.Generator,
    kept: float = 1.0,
) -> None:
    """Refuse a model that is further from its own refit than chance explains.

    Chance is how far other refits lie, each with a new seed and most of the training rows.
    Distance is measured on `rows`: in decisions, and in each `group`'s approvals. `kept` is the
    share of the user's rows that the trainer has, since the model may have been fitted on them all.
    """

    def distance(one: IntArray, other: IntArray) -> FloatArray:
        gained = np.bincount(group, 1.0 * (one == target) - (other == target))
        return np.array([np.mean(one != other), np.abs(gained).sum() / len(rows)])

    given = trainer.problem.model.predict(rows)
    again = fit_part(np.arange(len(trainer.rows)), 0).predict(rows)
    apart, chance, draw = distance(given, again), np.zeros(2), 0
    while (apart > _SLACK + _NOISE_FACTOR * chance).any():
        if (draw := draw + 1) > _COPIES:
            raise InputError(
                f"{trainer.recipe.name}, fitted on {trainer.source}'s unchanged rows, is not the "
                f"model that you gave: it decides {apart[0]:.1%} of rows otherwise, and approves "
                f"{np.mean(again == target):.1%} where yours approves "
                f"{np.mean(given == target):.1%}. Check that {trainer.source} holds the rows that "
                f"yours was trained on. {trainer.recipe.way_out}"
            )
        other = fit_part(trainer.part(min(kept, _COPY_SHARE), rng), draw).predict(rows)
        chance = np.maximum(chance, distance(other, again))


def check_refit_learns_from_twins(
    trainer: Trainer,
    twins_of: Callable[[FloatArray], FloatArray],
    rows: FloatArray,
    target: int,
    rng: np.random.Generator,
) -> None:
    """Refuse a model that neither reorders twins nor draws them together, when taught to.

    A frozen classifier does neither, even under a cut-off or a calibration that is fitted anew.
    """
    count = len(twins_of(rows[:1]))
    taken = trainer.part(_TRIAL_ROWS // count / len(trainer.labels), rng)
    taught = trainer.fit(twins_of(trainer.rows[taken]), np.repeat(trainer.labels[taken], count))[1]
    points, models = twins_of(rows[:_TRIAL_ROWS]), (trainer.problem.model, taught)
    before, after = (class_shares(model, points)[:, target] for model in models)
    reordered = (np.diff(after[np.lexsort((after, before))]) < -1e-9).any()
    apart, still = (np.ptp(own.reshape(-1, count), axis=1).sum() for own in (before, after))
    if not reordered and still > apart / 2:
        raise _learns_nothing(trainer.recipe)


def check_refit_learns_from_labels(
    trainer: Trainer,
    scores_after: Callable[[IntArray, IntArray, FloatArray | None], FloatArray],
    rng: np.random.Generator,
    *,
    needs_weights: bool,
) -> None:
    """Refuse a two-class model whose scores stay the same under other labels, or other weights.

    `scores_after` fits on some positions of the training rows, with these labels and weights.
    """
    taken = trainer.part(_TRIAL_ROWS / len(trainer.labels), rng)
    labels = trainer.labels[taken]
    noisy = np.where(rng.random(len(taken)) < _WRONG_LABELS, 1 - labels, labels)
    if needs_weights:
        # Wrong labels weigh less, which any model that heeds weights must notice.
        weights = np.where(noisy == labels, 1.0, 0.25)
        even, uneven = (scores_after(taken, noisy, own) for own in (np.ones(len(taken)), weights))
        if not np.allclose(even, uneven):
            return
    if np.allclose(scores_after(taken, labels, None), scores_after(taken, noisy, None)):
        raise _learns_nothing(trainer.recipe)
    if needs_weights:
        raise InputError(
            f"{trainer.recipe.name} ignores sample_weight: fitted with other weights, it gives the "
            f"same scores. {trainer.recipe.way_out_with_weights}"
        )


def _learns_nothing(recipe: Recipe) -> InputError:
    return InputError(
        f"{recipe.name} learns nothing: fitted on other rows, it ranks everyone just as before, "
        f"as a FrozenEstimator does. {recipe.way_out}"
    )
