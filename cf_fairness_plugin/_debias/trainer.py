"""Fit copies of the user's estimator on encoded rows."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from cf_fairness_adapters.errors import InputError, some
from cf_fairness_adapters.fitting import dice_model, fitted_copy
from cf_fairness_adapters.model import own_columns
from cf_fairness_adapters.seeding import borrowed_global_state
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, sorted_order
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._table.labels import positions
from cf_fairness_plugin._table.outcomes import read_labels

Refit = Callable[[pd.DataFrame, pd.Series], Any]

_LEAST_OF_A_CLASS = 20
"""In a part of the training rows, so that cross-validation inside the estimator still works."""


@dataclass(frozen=True)
class Recipe:
    """How the user's model is made: by `refit`, or else by fitting a copy of `estimator`."""

    estimator: Any
    refit: Refit | None

    def __post_init__(self) -> None:
        if self.refit is not None and not callable(self.refit):
            raise InputError(f"refit={self.refit!r} cannot be used. {self.way_out}")
        if self.refit is None and not (self._is_sklearn and is_classifier(self.estimator)):
            raise InputError(
                f"estimator is a {type(self.estimator).__name__}. Give the scikit-learn classifier "
                "or pipeline itself, or say how to train it with refit=lambda X, y: ..."
            )

    @property
    def _is_sklearn(self) -> bool:
        return hasattr(self.estimator, "__sklearn_tags__") and hasattr(self.estimator, "fit")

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
        return "A copy of estimator" if self.refit is None else "The model from refit"

    @property
    def way_out(self) -> str:
        return (
            f"{'Give refit=lambda X, y: ..., which' if self.refit is None else 'refit'} must train "
            "and return a new model on any rows, just as yours was trained: with its sample "
            "weights, early stopping and cut-off, and with no frozen classifier."
        )

    def fit(self, rows: pd.DataFrame, labels: pd.Series, seed: int) -> Any:
        """A new model, which nothing else holds."""
        try:
            if self.refit is None:
                return fitted_copy(self.estimator, rows, labels, seed)
            with borrowed_global_state(seed):
                fitted = self.refit(rows, labels)
        except Exception as error:
            raise InputError(
                f"{self.name} could not be fitted on {len(rows):,} rows. It raised "
                f"{type(error).__name__}: {error}\n{self.way_out}"
            ) from error
        if fitted is self.estimator:
            raise InputError(
                "refit returned estimator itself, so it would overwrite your model or learn "
                "nothing. Make it fit a new one, such as sklearn.base.clone(estimator)."
            )
        # A function may fit one and the same object each time.
        return deepcopy(fitted)


@dataclass(frozen=True)
class Trainer:
    """The model that debiasing starts from, and the means to make others like it."""

    recipe: Recipe
    data: Any
    first: Any
    """A fitted copy of the user's estimator."""
    problem: Problem
    """The pool, with the answers of `first`."""
    labels: IntArray
    """The training rows', as positions in the model's classes."""
    seed: int

    @classmethod
    def of(cls, recipe: Recipe, data: Any, problem: Problem, seed: int) -> Trainer:
        """Start from the estimator as it is, or from a fitted copy if it is not fitted."""
        training = problem.training
        if training.labels is None:
            raise InputError("data holds only metadata. Give dice_ml.Data the training rows.")
        if recipe.is_fitted:
            first = deepcopy(recipe.estimator)
        else:
            first = recipe.fit(training.frame.copy(), training.labels.copy(), seed)
        problem = problem.with_model(dice_model("estimator", first), data)
        labels = read_labels("data's dataframe", training.labels, problem.model.classes)
        return cls(recipe, data, first, problem, labels, seed)

    def spelt(self, labels: IntArray) -> pd.Series:
        """Labels as the estimator spells them."""
        classes = getattr(self.first, "classes_", self.problem.model.classes)
        return pd.Series(np.asarray(classes)[labels], name=self.problem.training.outcome)

    def fit(self, rows: FloatArray, labels: IntArray, draw: int = 0) -> tuple[Any, Model]:
        """A new copy fitted on these rows, as an estimator and ready to be asked.

        Each `draw` has its own seed, wherever the estimator sets none.
        """
        codec, classes = self.problem.codec, self.problem.model.classes
        frame = codec.decode(rows)
        frame = frame[own_columns(self.first, frame) or frame.columns]
        fitted = self.recipe.fit(frame, self.spelt(labels), self.seed + draw)
        wrapped = dice_model("What refit returned", fitted)
        model = Model(wrapped, self.data, codec, self.problem.training.labels, rows[:2])
        if positions(pd.Series(model.classes), classes).tolist() != list(range(len(classes))):
            raise InputError(
                f"{self.recipe.name} has the classes [{some(model.classes)}], but estimator has "
                f"[{some(classes)}]. Give data rows of every class, and keep refit's labels as "
                "they come."
            )
        return fitted, model

    def part(self, share: float, rng: np.random.Generator) -> tuple[FloatArray, IntArray]:
        """A random share of the training rows and their labels, in a random order."""
        rows, labels = self.problem.training_rows, self.labels
        order = rng.permutation(sorted_order(np.column_stack([rows, labels])))
        # A strict encoder must meet every category.
        firsts = [
            order[np.unique(rows[order, j], return_index=True)[1]]
            for j, feature in enumerate(self.problem.space.features)
            if feature.coded
        ]
        by_class = [order[labels[order] == label] for label in np.unique(labels)]
        shares = [own[: max(int(len(own) * share), _LEAST_OF_A_CLASS)] for own in by_class]
        taken = order[np.isin(order, np.concatenate([*firsts, *shares]))]
        return rows[taken], labels[taken]
