"""Fit copies of the user's model, and score and cut them off alike."""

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
            how = " with sample_weight" if weighting is not None else ""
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
        model = problem.load(wrapped, self.data)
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


def class_shares(model: Model, points: FloatArray) -> FloatArray:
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
