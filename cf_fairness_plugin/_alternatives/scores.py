"""A refitted model's scores, and the cut-off that turns them into decisions like the champion's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline

from cf_fairness_adapters.estimators import classes_of, estimator_of
from cf_fairness_adapters.refitting import LeaveOut
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._model.policy import Policy, as_model

_USUAL_METHODS = ("predict_proba", "decision_function")


@dataclass(frozen=True)
class UncutModel:
    """A fitted model's scores, which still need a cut-off to become decisions."""

    function: Callable[[pd.DataFrame], Any]
    policy: Policy | None
    """The `as_model` whose classes and knock-outs the decisions take, if there is one."""

    @classmethod
    def of(cls, fitted: Any, champion: Any) -> UncutModel | None:
        """Score with `fitted` as `champion` scores. It is None if `fitted` gives no scores."""
        fitted = estimator_of(fitted)
        policy = champion if isinstance(champion, Policy) else None
        if isinstance(fitted, Policy):
            return cls(fitted.function, policy or fitted)
        own = () if policy is None or policy.owner is None else (policy.function.__name__,)
        method = next((name for name in (*own, *_USUAL_METHODS) if hasattr(fitted, name)), None)
        return None if method is None else cls(getattr(fitted, method), policy)

    def scores(self, rows: pd.DataFrame) -> FloatArray:
        """Each row's score. High scores go with the second class."""
        return as_model(self.function).scores(rows)

    def leaving_out(self, step: LeaveOut, rows: pd.DataFrame) -> UncutModel:
        """The same scores behind `step`, for a model that was fitted on that step's output."""
        if self._classifier is not None:
            pipeline = Pipeline([("leave_out", step), ("model", self._classifier)])
            return UncutModel(getattr(pipeline, self.function.__name__), self.policy)
        # A scorecard or a native Booster makes no use of a column that never varied, and the exact
        # search can read it only as it is.
        if np.array_equal(self.scores(rows), self.scores(step.transform(rows))):
            return self
        return UncutModel(partial(_scores_behind, step, self), self.policy)

    def at(self, cutoff: float, rows: pd.DataFrame, labels: pd.Series) -> Any:
        """The model that gives the second class from `cutoff` up.

        scikit-learn asks for some rows and labels, although nothing is learnt from them.
        """
        if self.policy is not None:
            return self.policy.with_scores(self.function, cutoff)
        if self._classifier is None:
            return as_model(
                self.function, cutoff, classes=classes_of(as_model(self.function).owner)
            )
        frozen, method = FrozenEstimator(self._classifier), self.function.__name__
        deciding = FixedThresholdClassifier(frozen, threshold=cutoff, response_method=method)
        return deciding.fit(rows, labels)

    @property
    def _classifier(self) -> Any:
        """The scikit-learn classifier whose usual scores these are, or None."""
        owner = as_model(self.function).owner
        usual = hasattr(owner, "__sklearn_tags__") and self.function.__name__ in _USUAL_METHODS
        return owner if usual and is_classifier(owner) else None


def _scores_behind(step: LeaveOut, scorer: UncutModel, rows: pd.DataFrame) -> FloatArray:
    return scorer.scores(step.transform(rows))


def trained_labels(policy: Policy, rows: pd.DataFrame) -> tuple[Any, ...]:
    """For the policy's low and high class, the label that its estimator was trained on.

    A policy's scores may fall as its estimator's probability rises, as a scorecard's points can.
    """
    labels, own = classes_of(policy.owner) or (0, 1), UncutModel.of(policy.owner, None)
    falls = own is not None and np.cov(policy.scores(rows), own.scores(rows))[0, 1] < 0
    return labels[::-1] if falls else labels
