"""Fit copies of the user's model, and check that they are like it and that they can learn.

Both `debias` and `find_fairer_model` train through this, and so share `refit=`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from cf_fairness_adapters.errors import InputError, some
from cf_fairness_adapters.model import dice_model, own_columns
from cf_fairness_adapters.refitting import Weighting, fitted_copy
from cf_fairness_adapters.seeding import borrowed_global_state
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, sorted_order
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._table.labels import positions
from cf_fairness_plugin._table.outcomes import read_labels

Refit = Callable[..., Any]

_LEAST_OF_A_CLASS = 20
"""A part of the training rows keeps this many, so that cross-validation still works on it."""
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


@dataclass(frozen=True)
class Recipe:
    """How the user's model is made: by `refit`, or else by fitting a copy of `estimator`."""

    estimator: Any
    refit: Refit | None
    argument: str = "estimator"
    """What the call names the user's model, for messages."""
    parameters: str = "X, y"
    """What `refit` is called with, for messages."""

    def __post_init__(self) -> None:
        if self.refit is not None and not callable(self.refit):
            raise InputError(f"refit={self.refit!r} cannot be used. {self.way_out}")
        if self.refit is None and not self._can_be_copied:
            raise InputError(
                f"{self.argument} is a {type(self.estimator).__name__}. Give the scikit-learn "
                "classifier or pipeline itself, or say how to train it with "
                f"refit=lambda {self.parameters}: ..."
            )

    @property
    def _is_sklearn(self) -> bool:
        return hasattr(self.estimator, "__sklearn_tags__") and hasattr(self.estimator, "fit")

    @property
    def _can_be_copied(self) -> bool:
        # A scorecard classifies, but its tags do not say so.
        return self._is_sklearn and (
            is_classifier(self.estimator) or hasattr(self.estimator, "predict_proba")
        )

    @property
    def is_fitted(self) -> bool:
        try:
            if self._is_sklearn:
                check_is_fitted(self.estimator)
        except NotFittedError:
            return False
        return True

    @property
    def name(self) -> str:
        """The subject of a message."""
        return f"A copy of {self.argument}" if self.refit is None else "The model from refit"

    @property
    def way_out(self) -> str:
        given = self.refit is not None
        subject = "refit" if given else f"Give refit=lambda {self.parameters}: ..., which"
        return (
            f"{subject} must train and return a new model on any rows, just as yours was trained: "
            "with its sample weights, early stopping and cut-off, and with no frozen classifier."
        )

    def fit(
        self,
        rows: pd.DataFrame,
        labels: pd.Series,
        seed: int,
        weighting: Weighting | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Any:
        """A new model, which nothing else holds. `settings` replace the estimator's own."""
        try:
            if self.refit is None:
                return fitted_copy(self.estimator, rows, labels, seed, weighting, settings)
            options = dict(settings or {})
            if weighting is not None:
                labels, options["sample_weight"] = weighting.labels, weighting.weights.copy()
            with borrowed_global_state(seed):
                fitted = self.refit(rows, labels, **options)
        except Exception as error:
            how = " with sample_weight" * (weighting is not None)
            how += f" under the settings {dict(settings)}" if settings else ""
            raise InputError(
                f"{self.name} could not be fitted on {len(rows):,} rows{how}. It raised "
                f"{type(error).__name__}: {error}\n"
                + (self.way_out if weighting is None else self.way_out_with_weights)
            ) from error
        if fitted is self.estimator:
            raise InputError(
                f"refit returned {self.argument} itself, so it would overwrite your model or learn "
                "nothing. Make it fit a new one, such as sklearn.base.clone(estimator)."
            )
        # A function may fit one and the same object each time.
        return deepcopy(fitted)

    @property
    def way_out_with_weights(self) -> str:
        return (
            "Give refit=lambda X, y, sample_weight: ..., which trains and returns a new model as "
            "yours was trained, and passes the weights to its classifier. Or search without "
            "weights, with moves=['features', 'settings']."
        )


@dataclass(frozen=True)
class Trainer:
    """The user's model, its training rows, and the means to make other models like it."""

    recipe: Recipe
    data: Any
    first: Any
    """The fitted model to start from."""
    problem: Problem
    """Some people, with the answers of `first`, which is aimed at the favourable outcome."""
    rows: FloatArray
    """The training rows."""
    labels: IntArray
    """The training rows' labels, as positions in the model's classes."""
    spelling: tuple[Any, ...]
    """Each of those classes as the estimator spells it."""
    seed: int
    source: str = "data"
    """The argument that holds the training rows, for messages."""

    @classmethod
    def of(
        cls, recipe: Recipe, data: Any, problem: Problem, favorable_label: Any, seed: int
    ) -> Trainer:
        """Train on the rows of `data`. An estimator that is not fitted is fitted on them first."""
        training = problem.training
        if training.labels is None:
            raise InputError("data holds only metadata. Give dice_ml.Data the training rows.")
        if recipe.is_fitted:
            first = deepcopy(recipe.estimator)
        else:
            first = recipe.fit(training.frame.copy(), training.labels.copy(), seed)
        problem = problem.with_model(dice_model("estimator", first), data)
        problem = problem.with_favorable_label(favorable_label)
        labels = read_labels("data's dataframe", training.labels, problem.model.classes)
        spelling = tuple(getattr(first, "classes_", problem.model.classes))
        return cls(recipe, data, first, problem, problem.training_rows, labels, spelling, seed)

    def frame(self, rows: FloatArray) -> pd.DataFrame:
        """Rows with the columns that the estimator takes, in its order."""
        frame = self.problem.codec.decode(rows)
        return frame[own_columns(self.first, frame) or frame.columns]

    def spelt(self, labels: IntArray) -> pd.Series:
        """Labels as the estimator spells them."""
        return pd.Series(np.asarray(self.spelling)[labels], name=self.problem.training.outcome)

    def fit(self, rows: FloatArray, labels: IntArray, draw: int = 0) -> tuple[Any, Model]:
        """A new copy fitted on these rows, both as an estimator and as a `Model`.

        Each `draw` has its own seed, wherever the estimator sets none.
        """
        fitted = self.recipe.fit(self.frame(rows), self.spelt(labels), self.seed + draw)
        return fitted, self.as_model(fitted)

    def fit_part(self, taken: IntArray, draw: int = 0) -> Model:
        """A new copy fitted on the training rows at these positions."""
        return self.fit(self.rows[taken], self.labels[taken], draw)[1]

    def as_model(self, fitted: Any) -> Model:
        """A new copy, aimed as the first is. It must have the first's classes."""
        problem, classes = self.problem, self.problem.model.classes
        wrapped = dice_model("What refit returned", fitted)
        model = Model(wrapped, self.data, problem.codec, problem.training.labels, self.rows[:2])
        if positions(pd.Series(model.classes), classes).tolist() != list(range(len(classes))):
            raise InputError(
                f"{self.recipe.name} has the classes [{some(model.classes)}], but "
                f"{self.recipe.argument} has [{some(classes)}]. Give {self.source} rows of every "
                "class, and keep refit's labels as they come."
            )
        return (
            replace(problem, optional_model=model)
            .model_with_target(problem.model.target)
            .declining_others()
        )

    def shuffled(self, rng: np.random.Generator) -> IntArray:
        """The training rows' positions in a random order, whatever order they came in."""
        return rng.permutation(sorted_order(np.column_stack([self.rows, self.labels])))

    def one_of_each_category(self, order: IntArray) -> IntArray:
        """The first of these rows in each category. A strict encoder must be fitted on them."""
        firsts = [
            order[np.unique(self.rows[order, j], return_index=True)[1]]
            for j, feature in enumerate(self.problem.space.features)
            if feature.coded
        ]
        return np.concatenate([order[:0], *firsts])

    def part(self, share: float, rng: np.random.Generator) -> IntArray:
        """The positions of a random share of the training rows, in a random order."""
        order = self.shuffled(rng)
        by_class = [order[self.labels[order] == label] for label in np.unique(self.labels)]
        shares = [own[: max(int(len(own) * share), _LEAST_OF_A_CLASS)] for own in by_class]
        return order[np.isin(order, np.concatenate([self.one_of_each_category(order), *shares]))]


def class_scores(model: Model, points: FloatArray) -> FloatArray:
    """A column for each class, adding up to 1, whether or not the model has probabilities."""
    if model.has_probabilities:
        return model.probabilities(points)
    scores: FloatArray = softmax(model.class_scores(points), axis=1)
    return scores


def cutoff_for(scores: FloatArray, weight: FloatArray, wanted: float) -> float:
    """A short number between two scores, with as near as can be to `wanted` weight from it up."""
    levels, level = np.unique(scores, return_inverse=True)
    if not len(levels):
        return 0.5
    if len(levels) == 1:
        return float(levels[0] if 2 * wanted >= weight.sum() else np.nextafter(levels[0], np.inf))
    above = weight.sum() - np.cumsum(np.bincount(level, weight))[:-1]
    at = int(np.abs(above - wanted).round(6).argmin())
    low, high = levels[at : at + 2].tolist()
    middle: float = (low + high) / 2
    return next((c for digits in range(17) if low < (c := round(middle, digits)) < high), middle)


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
    before, after = (class_scores(model, points)[:, target] for model in models)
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
