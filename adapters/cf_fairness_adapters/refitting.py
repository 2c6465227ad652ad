"""Train variants of a scikit-learn model: with weights, other settings or fewer features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedShuffleSplit, check_cv
from sklearn.utils import _safe_indexing

from cf_fairness_adapters.estimators import role_of, unwrap
from cf_fairness_adapters.seeding import borrowed_global_state

_CALIBRATION_SHARE = 0.25
"""The share of rows kept for calibration, where the user's own split is not known."""
_TILT = 0.001
"""The most by which breaking ties moves a calibrated probability."""


class Weighting(NamedTuple):
    """The labels and weights that the classifier is fitted on, in place of the true labels."""

    labels: pd.Series
    weights: NDArray[np.float64]

    def take(self, rows: NDArray[np.intp]) -> Weighting:
        return Weighting(self.labels.iloc[rows], self.weights[rows])


class LeaveOut(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A first step that gives some columns the same value in every row, whatever they held.

    The other columns keep their places, so settings that go by position, such as monotone
    constraints, still apply. The columns that are left out need not be in the frame.

    Parameters
    ----------
    constants : DataFrame
        One row, with the value of each column that is left out.
    """

    def __init__(self, constants: pd.DataFrame) -> None:
        self.constants = constants

    def fit(self, rows: pd.DataFrame, labels: Any = None) -> LeaveOut:
        self.feature_names_in_ = rows.columns.to_numpy(dtype=object)
        return self

    @property
    def positions(self) -> list[int]:
        """Where the constant columns stand."""
        return [at for at, name in enumerate(self.feature_names_in_) if name in self.constants]

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        constants = self.constants.iloc[np.zeros(len(rows), dtype=np.intp)]
        columns = {
            name: (constants if name in constants else rows)[name].array
            for name in self.feature_names_in_
        }
        return pd.DataFrame(columns, index=rows.index)


def fitted_copy(
    estimator: Any,
    rows: pd.DataFrame,
    labels: pd.Series,
    seed: int,
    weighting: Weighting | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Any:
    """A copy with these settings, and with `seed` wherever the estimator sets none.

    Only its classifier is fitted under `weighting`. Encoders and calibration get the true labels
    and no weights, so they keep their meaning. The global random state is left as it was.
    """
    # Some parts, such as a shuffling splitter, have a seed that is no parameter.
    with borrowed_global_state(seed):
        copy = unfitted(estimator)
        if settings:
            copy.set_params(**{name: unfitted(value) for name, value in settings.items()})
        for name, value in copy.get_params().items():
            if name.split("__")[-1] == "random_state" and value is None:
                copy.set_params(**{name: seed})
        if weighting is None:
            copy.fit(rows, labels)
        else:
            _fit(copy, rows, labels, weighting)
        return copy


def unfitted(part: Any) -> Any:
    """`clone`, also where a constructor copies an argument, as CatBoost's does `cat_features`.

    A deep copy will not do: once fitted again, a copied CatBoost model can hang in `predict`.
    """
    try:
        return clone(part, safe=False)
    except RuntimeError:
        if isinstance(part, list | tuple):
            return type(part)(map(unfitted, part))
        return type(part)(**{name: unfitted(v) for name, v in part.get_params(deep=False).items()})


def trainable(fitted: Any) -> Any:
    """The part of a fitted model that learns its scores, as an estimator that can be fitted anew.

    A cut-off is taken off, a search over settings gives way to its winner, and a classifier that
    was frozen to be given a cut-off or a calibration is thawed.
    """
    if role_of(fitted) in ("threshold", "search"):
        return trainable(_thawed(unwrap(fitted)[1][0]))
    if role_of(fitted) == "pipeline":
        *first, (name, last) = fitted.steps
        inner = trainable(last)
        return fitted if inner is last else type(fitted)([*first, (name, inner)])
    if role_of(fitted) == "calibration":
        inner = _thawed(fitted.estimator)
        if inner is not fitted.estimator or (isinstance(fitted.cv, str) and fitted.cv == "prefit"):
            split = StratifiedShuffleSplit(1, test_size=_CALIBRATION_SHARE)
            return CalibratedClassifierCV(trainable(inner), method=fitted.method, cv=split)
    return fitted


def _thawed(estimator: Any) -> Any:
    return unwrap(estimator)[1][0] if role_of(estimator) == "frozen" else estimator


def _fit(estimator: Any, rows: Any, labels: pd.Series, weighting: Weighting) -> None:
    if role_of(estimator) == "pipeline":
        _fit_pipeline(estimator, rows, labels, weighting)
    elif role_of(estimator) == "calibration" and estimator.estimator is not None:
        _fit_calibrated(estimator, rows, labels, weighting)
    else:
        estimator.fit(rows, weighting.labels, sample_weight=weighting.weights)


def _fit_pipeline(pipeline: Any, rows: Any, labels: pd.Series, weighting: Weighting) -> None:
    *first, last = (step for _, step in pipeline.steps if not isinstance(step, str | None))
    for step in first:
        if not hasattr(step, "fit_resample"):
            has_shortcut = hasattr(step, "fit_transform")
            rows = (
                step.fit_transform(rows, labels)
                if has_shortcut
                else step.fit(rows, labels).transform(rows)
            )
            continue
        rows, labels = step.fit_resample(rows, labels)
        if not hasattr(step, "sample_indices_"):
            raise TypeError(f"the step {type(step).__name__} makes new rows, which have no weights")
        weighting = weighting.take(step.sample_indices_)
    _fit(last, rows, labels, weighting)


def _fit_calibrated(calibrated: Any, rows: Any, labels: pd.Series, weighting: Weighting) -> None:
    """Fit one member for each fold. scikit-learn's own `fit` would weight the calibration too."""
    members = []
    for fitting, testing in check_cv(calibrated.cv, labels, classifier=True).split(rows, labels):
        inner = unfitted(calibrated.estimator)
        _fit(inner, _safe_indexing(rows, fitting), labels.iloc[fitting], weighting.take(fitting))
        member = CalibratedClassifierCV(FrozenEstimator(inner), method=calibrated.method, cv=2)
        member.fit(_safe_indexing(rows, testing), labels.iloc[testing])
        members += member.calibrated_classifiers_
    vars(calibrated).update({name: v for name, v in vars(member).items() if name.endswith("_")})
    calibrated.calibrated_classifiers_ = members


def break_ties(fitted: Any) -> None:
    """Tilt the flat steps of an isotonic calibration, so that a cut-off can fall within one."""
    while role_of(fitted) == "pipeline":
        fitted = fitted.steps[-1][1]
    if role_of(fitted) != "calibration" or fitted.method != "isotonic":
        return
    for member in fitted.calibrated_classifiers_:
        for curve in member.calibrators:
            score, chance = curve.X_thresholds_, curve.y_thresholds_
            curve.fit(score, (1 - _TILT) * chance + _TILT * np.linspace(0, 1, len(score)))
