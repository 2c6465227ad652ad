"""Train variants of a scikit-learn model, with weights or fewer features, and give them cut-offs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dice_ml.model_interfaces.base_model import BaseModel
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, StratifiedShuffleSplit, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from cf_fairness_adapters.estimators import is_a
from cf_fairness_adapters.fitting import seeded_copy, unfitted
from cf_fairness_adapters.function import FunctionModel
from cf_fairness_adapters.seeding import borrowed_global_state

_SCORES = ("predict_proba", "decision_function")
_CALIBRATION_SHARE = 0.25
"""The share of rows kept for calibration, where the user's own split is not known."""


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


def trainable(fitted: Any) -> Any:
    """The part of a fitted model that learns its scores, as an estimator that can be fitted anew.

    A cut-off is taken off, a search over settings gives way to its winner, and a classifier that
    was frozen to be given a cut-off or a calibration is thawed.
    """
    if is_a(fitted, "sklearn", "BaseThresholdClassifier"):
        return trainable(_thawed(getattr(fitted, "estimator_", fitted.estimator)))
    if is_a(fitted, "sklearn", "BaseSearchCV"):
        return trainable(fitted.best_estimator_)
    if is_a(fitted, "sklearn", "Pipeline"):
        *first, (name, last) = fitted.steps
        inner = trainable(last)
        return fitted if inner is last else type(fitted)([*first, (name, inner)])
    if isinstance(fitted, CalibratedClassifierCV):
        inner = _thawed(fitted.estimator)
        if inner is not fitted.estimator or (isinstance(fitted.cv, str) and fitted.cv == "prefit"):
            split = StratifiedShuffleSplit(1, test_size=_CALIBRATION_SHARE)
            return CalibratedClassifierCV(trainable(inner), method=fitted.method, cv=split)
    return fitted


def _thawed(estimator: Any) -> Any:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


def weighted_copy(
    estimator: Any,
    rows: pd.DataFrame,
    labels: pd.Series,
    seed: int,
    weighting: Weighting | None,
    settings: Mapping[str, Any],
) -> Any:
    """A seeded copy with these settings, whose classifier alone is fitted under `weighting`.

    Encoders and calibration get the true labels and no weights, so they keep their meaning.
    """
    with borrowed_global_state(seed):
        variant = seeded_copy(unfitted(estimator).set_params(**unfitted(dict(settings))), seed)
        if weighting is None:
            variant.fit(rows, labels)
        else:
            _fit(variant, rows, labels, weighting)
        return variant


def _fit(estimator: Any, rows: Any, labels: pd.Series, weighting: Weighting) -> None:
    if is_a(estimator, "sklearn", "Pipeline"):
        _fit_pipeline(estimator, rows, labels, weighting)
    elif isinstance(estimator, CalibratedClassifierCV) and estimator.estimator is not None:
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


@dataclass(frozen=True)
class Scorer:
    """A fitted model's scores, which still need a cut-off to become decisions."""

    owner: Any
    """The fitted estimator, if the scores are those of one of its methods."""
    function: Callable[[pd.DataFrame], Any]
    policy: FunctionModel | None
    """The `as_model` whose classes and knock-outs the decisions take, if there is one."""

    @classmethod
    def of(cls, fitted: Any, champion: Any) -> Scorer | None:
        """Score with `fitted` as `champion` scores. It is None if `fitted` gives no scores."""
        fitted = fitted.model if isinstance(fitted, BaseModel) else fitted
        policy = champion if isinstance(champion, FunctionModel) else None
        if isinstance(fitted, FunctionModel):
            owner = getattr(fitted.function, "__self__", None)
            return cls(owner, fitted.function, policy or fitted)
        own = () if policy is None or method_owner(policy) is None else (policy.function.__name__,)
        if is_a(fitted, "sklearn", "BaseThresholdClassifier"):
            fitted = _thawed(getattr(fitted, "estimator_", fitted.estimator))
        method = next((name for name in (*own, *_SCORES) if hasattr(fitted, name)), None)
        return None if method is None else cls(fitted, getattr(fitted, method), policy)

    def scores(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        """Each row's score. High scores go with the second class."""
        return FunctionModel(self.function, 0.5, None).scores(rows)

    def leaving_out(self, step: LeaveOut, rows: pd.DataFrame) -> Scorer:
        """The same scores behind `step`, for a model that was fitted on that step's output."""
        if self._is_classifier:
            pipeline = Pipeline([("leave_out", step), ("model", self.owner)])
            return Scorer(pipeline, getattr(pipeline, self.function.__name__), self.policy)
        # A scorecard or a native Booster makes no use of a column that never varied, and can only
        # be read as it is.
        if np.array_equal(self.scores(rows), self.scores(step.transform(rows))):
            return self
        return Scorer(None, partial(_scores_behind, step, self), self.policy)

    def at(self, cutoff: float, rows: pd.DataFrame, labels: pd.Series) -> Any:
        """The model that gives the second class from `cutoff` up. The rows are not learnt from."""
        if self.policy is None and self._is_classifier:
            frozen, method = FrozenEstimator(self.owner), self.function.__name__
            deciding = FixedThresholdClassifier(frozen, threshold=cutoff, response_method=method)
            return deciding.fit(rows, labels)
        if self.policy is None:
            classes = getattr(self.owner, "classes_", None)
            return FunctionModel(self.function, cutoff, None if classes is None else tuple(classes))
        policy = copy(self.policy)
        policy.model, policy.function, policy.cutoff = policy, self.function, cutoff
        return policy

    @property
    def _is_classifier(self) -> bool:
        """Whether the scores are a scikit-learn classifier's usual ones."""
        usual = getattr(self.function, "__name__", None) in _SCORES
        return usual and hasattr(self.owner, "__sklearn_tags__") and is_classifier(self.owner)


def method_owner(model: Any) -> Any:
    """The object whose method an `as_model` calls, or None. Any other model is its own."""
    if isinstance(model, FunctionModel):
        return getattr(model.function, "__self__", None)
    return model


def _scores_behind(step: LeaveOut, scorer: Scorer, rows: pd.DataFrame) -> NDArray[np.float64]:
    return scorer.scores(step.transform(rows))
