"""Fit copies of the user's scikit-learn estimator on encoded rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import dice_ml
import pandas as pd
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_adapters.fitting import fitted_copy
from cf_fairness_adapters.model import own_columns, prepared
from cf_fairness_plugin._core.arrays import FloatArray, IntArray
from cf_fairness_plugin._inputs.model import UserModel
from cf_fairness_plugin._inputs.outcomes import read_labels
from cf_fairness_plugin._inputs.problem import Encoded


@dataclass(frozen=True)
class Trainer:
    """`first` is a loaded ``dice_ml.Model``, and `labels` are positions in its classes."""

    first: Any
    labels: IntArray
    data: Any
    encoded: Encoded
    seed: int

    @classmethod
    def of(cls, estimator: Any, data: Any, encoded: Encoded, seed: int) -> Trainer:
        """Start from the estimator as it is, or from a fitted copy if it is not fitted."""
        training = encoded.training
        if not hasattr(estimator, "__sklearn_tags__") or not is_classifier(estimator):
            raise InputError(
                f"estimator is a {type(estimator).__name__}. "
                "Give the scikit-learn classifier or pipeline itself."
            )
        if training.labels is None:
            raise InputError("data holds only metadata. Give dice_ml.Data the training rows.")
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            estimator = fitted_copy(estimator, training.frame.copy(), training.labels.copy(), seed)
        classes = [plain(label) for label in estimator.classes_]
        labels = read_labels("data's dataframe", training.labels, classes)
        return cls(_loaded(estimator, data), labels, data, encoded, seed)

    def spelt(self, labels: IntArray) -> pd.Series:
        """Labels as the estimator spells them."""
        return pd.Series(self.first.model.classes_[labels])

    def fit(self, rows: FloatArray, labels: IntArray) -> tuple[Any, UserModel]:
        """A new copy fitted on these rows, as an estimator and ready to be asked."""
        frame, codec = self.encoded.codec.decode(rows), self.encoded.codec
        frame = frame[own_columns(self.first.model, frame) or frame.columns]
        fitted = fitted_copy(self.first.model, frame, self.spelt(labels), self.seed)
        return fitted, UserModel(_loaded(fitted, self.data), None, lambda: codec.decode(rows[:2]))


def _loaded(estimator: Any, data: Any) -> Any:
    return prepared(dice_ml.Model(model=estimator, backend="sklearn"), data)
