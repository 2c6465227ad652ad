"""Unwrap a fitted model down to its steps, its final estimator and its decision threshold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config
from scipy import sparse
from scipy.special import expit, logit

from cf_fairness_adapters.reading import boosters, scikit
from cf_fairness_adapters.reading.forms import Estimator, Floats, Input, Unreadable, kind_of
from cf_fairness_adapters.reading.steps import trace, unordered

_READERS = scikit.READERS | boosters.READERS
_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
_INNER = {
    "sklearn.FrozenEstimator": "estimator",
    **{f"sklearn.{name}": "best_estimator_" for name in _SEARCHES},
}
_THRESHOLDS = {
    "sklearn.FixedThresholdClassifier": "threshold",
    "sklearn.TunedThresholdClassifierCV": "best_threshold_",
}


@dataclass(frozen=True)
class Reading:
    """A whole model. A classifier predicts its second class where the raw score is above `cut`."""

    name: str
    steps: tuple[Any, ...]
    estimator: Estimator
    inputs: tuple[Input, ...]
    cut: float = 0.0
    tie: int | None = None
    """The class that a raw score of exactly `cut` gets, where that is known."""

    def numbers(self, frame: pd.DataFrame) -> Any:
        """The estimator's inputs for each row, from the model's own transformers."""
        numbers = self.estimator.numbers(_transformed(self.steps, frame))
        return sparse.csc_array(numbers) if sparse.issparse(numbers) else np.asarray(numbers)

    def output(self, raw: Floats) -> Floats:
        """A regressor's value, or the second class's probability or else its decision function."""
        return np.asarray(_FORWARD[self.estimator.link](raw * self.estimator.scale))

    def raw(self, output: float) -> float:
        """The raw score that gives this output."""
        with np.errstate(divide="ignore"):
            return float(_BACKWARD[self.estimator.link](output)) / self.estimator.scale


_FORWARD: dict[str, Any] = {
    "logistic": expit,
    "vote": lambda raw: (1 + raw) / 2,
    "exp": np.exp,
    "identity": np.positive,
    "sign": np.positive,
}
_BACKWARD: dict[str, Any] = {
    "logistic": logit,
    "vote": lambda share: 2 * share - 1,
    "exp": lambda value: np.log(max(value, 0)),
    "identity": float,
    "sign": float,
}


def read_fitted(model: Any, example: pd.DataFrame, cutoff: float | None = None) -> Reading:
    """Read a model that takes frames like `example`, or raise `Unreadable`.

    A native Booster gives only probabilities, and needs the `cutoff` that is applied to them.
    """
    steps: list[Any] = []
    deciding = None
    while (kind := kind_of(model)) not in _READERS:
        if kind == "sklearn.Pipeline":
            *first, model = (step for _, step in model.steps)
            steps += [step for step in first if not isinstance(step, str | None)]
        elif kind in _THRESHOLDS:
            deciding = model if deciding is None else deciding
            model = getattr(model, "estimator_", model.estimator)
        elif kind in _INNER:
            model = getattr(model, _INNER[kind])
        else:
            raise Unreadable(f"{type(model).__name__} is not one of the models that can be read")
    if len(getattr(model, "classes_", ())) not in (0, 2) and kind.endswith("Classifier"):
        raise Unreadable(f"it has {len(model.classes_)} classes")

    inputs = [Input(at) for at in range(example.shape[1])]
    for step in steps:
        inputs = trace(step, inputs)
    given = _transformed(steps, example)
    if given.shape[1] != len(inputs):
        raise Unreadable("its steps give other columns than their types suggest")
    estimator = _READERS[kind](model, given)
    if estimator.sources is not None:
        inputs = [inputs[at] for at in estimator.sources]
    for at in estimator.tabulated:
        inputs[at] = unordered(inputs[at])
    tie = 0 if kind.startswith("sklearn.") and "GradientBoosting" not in kind else None
    reading = Reading(type(model).__name__, tuple(steps), estimator, tuple(inputs), tie=tie)
    if cutoff is not None:
        if estimator.link != "logistic" or not 0 < cutoff < 1:
            raise Unreadable(f"its cutoff of {cutoff:g} is not on a probability")
        return replace(reading, cut=reading.raw(cutoff))
    return reading if deciding is None else _with_threshold(reading, deciding)


def _with_threshold(reading: Reading, wrapper: Any) -> Reading:
    """The wrapper predicts its positive label where that label's score reaches the threshold."""
    threshold, method = getattr(wrapper, _THRESHOLDS[kind_of(wrapper)]), wrapper.response_method
    by_chance = method == "predict_proba" or (
        method == "auto" and hasattr(wrapper, "predict_proba")
    )
    if isinstance(threshold, str):
        threshold = 0.5 if by_chance else 0.0
    scorer = getattr(wrapper, "_curve_scorer", None)
    label = wrapper.pos_label if scorer is None else scorer._get_pos_label()
    positive = 1 if label is None else list(wrapper.classes_).index(label)
    if not by_chance:
        cut = threshold if positive else -threshold
    elif reading.estimator.link == "sign":
        raise Unreadable(f"the probabilities of its {reading.name} are not known")
    else:
        cut = reading.raw(threshold if positive else 1 - threshold)
    return replace(reading, cut=float(cut), tie=None if by_chance else positive)


def _transformed(steps: Any, given: Any) -> Any:
    # Inside a Dask configuration, each transformer would be sent to the cluster.
    with parallel_config(backend="threading", n_jobs=1), np.errstate(all="ignore"):
        for step in steps:
            given = step.transform(given)
    return given
