"""Read a whole fitted model: its steps, its final estimators, and what follows their scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config
from scipy import sparse
from scipy.special import expit, logit
from sklearn import calibration

from cf_fairness_adapters.estimators import (
    PASSING_ON,
    Role,
    classes_of,
    cutoff_of,
    unwrap,
    wrapper_of,
)
from cf_fairness_adapters.reading import binned, boosters, scikit
from cf_fairness_adapters.reading.curves import Curve, Stage
from cf_fairness_adapters.reading.forms import (
    DOUBLE,
    SINGLE,
    Estimator,
    Floats,
    Input,
    Reader,
    Trees,
    Unreadable,
    kind_of,
)
from cf_fairness_adapters.reading.steps import as_categories, trace

POSITION = "position"
"""The output of a two-class model that is 1 where it predicts its second class, and else 0."""

_READERS = scikit.READERS | boosters.READERS | binned.READERS
_ROUNDINGS = 4
"""A link or a mean takes a few operations, and each may be rounded."""
_LARGEST_EXPONENT = 300
_CALIBRATES_LOG_ODDS = hasattr(calibration, "_get_calibration_logits")
"""From version 1.10, scikit-learn calibrates a probability in preference to a decision function,
and its sigmoid takes that probability's log-odds."""
_PROBABILITIES = expit(np.linspace(-40, 40, 321))


@dataclass(frozen=True)
class Member:
    """One final estimator, with the steps that come before it."""

    steps: tuple[Any, ...]
    estimator: Estimator
    inputs: tuple[Input, ...]
    share: Curve | None = None
    """What its raw score adds to the total, where the model averages several members."""

    def numbers(self, frame: pd.DataFrame) -> Any:
        """The estimator's inputs for each row, from the model's own transformers."""
        numbers = self.estimator.numbers(_transformed(self.steps, frame))
        return sparse.csc_array(numbers) if sparse.issparse(numbers) else np.asarray(numbers)


@dataclass(frozen=True)
class Reading:
    """A whole model. Its total is its one member's raw score, or the sum of its members' shares."""

    name: str
    members: tuple[Member, ...]
    outputs: Mapping[str, Curve]
    """What each method gives for a total, where that is known. `predict_proba` stands for the
    second class's probability. An estimator with a score for each class has no total."""

    @property
    def precision(self) -> float:
        return max(member.estimator.precision for member in self.members)

    def output(self, method: str) -> Curve:
        """One of `outputs`, or `Unreadable` with the reason."""
        if method in self.outputs:
            return self.outputs[method]
        if (count := len(self.members[0].estimator.sums)) > 1:
            raise Unreadable(f"it combines or cuts the scores of a {self.name} of {count} classes")
        what = {"predict_proba": "probabilities", POSITION: "classes"}.get(method)
        raise Unreadable(f"the {what or f'results of {method}'} of its {self.name} are not known")


def read_fitted(model: Any, example: pd.DataFrame) -> Reading:
    """Read a model that takes frames like `example`, or raise `Unreadable`."""
    return _read(model, (), example)


def read_method(method: Any, example: pd.DataFrame, cutoff: float) -> Reading:
    """Read a fitted model's bound method as the function of `as_model`."""
    model, name = method.__self__, method.__name__
    if name == "score":
        if kind_of(model) != "optbinning.Scorecard":
            raise Unreadable(f"its {type(model).__name__} is no scorecard that can be read")
        reading = Reading("Scorecard", (_member(model, (), example, binned.points),), {})
        scores = Curve()
    elif name == "predict" and (classes := classes_of(model)):
        reading, (first, *_, second) = read_fitted(model, example), classes
        scores = reading.output(POSITION).then(Stage(lambda at: np.where(at, second, first) * 1.0))
    else:
        reading = read_fitted(model, example)
        scores = reading.output(name)
    outputs = dict.fromkeys(("scores", "predict", "predict_proba"), scores)
    return replace(reading, outputs=outputs | {POSITION: scores.passing(cutoff, inclusive=True)})


def _read(model: Any, steps: tuple[Any, ...], example: pd.DataFrame) -> Reading:
    kind = kind_of(model)
    if kind in _READERS:
        member = _member(model, steps, example, _READERS[kind])
        is_classifier = classes_of(model) is not None
        return Reading(type(model).__name__, (member,), _outputs(member.estimator, is_classifier))
    wrapper = wrapper_of(model)
    if wrapper is None or kind not in wrapper.readable:
        raise Unreadable(f"{type(model).__name__} is not one of the models that can be read")
    first, inner = unwrap(model)
    readings = [_read(one, (*steps, *first), example) for one in inner]
    return readings[0] if wrapper.role in PASSING_ON else _BY_ROLE[wrapper.role](model, readings)


def _member(model: Any, steps: tuple[Any, ...], example: pd.DataFrame, read: Reader) -> Member:
    if steps and kind_of(steps[-1]) == "optbinning.BinningProcess" and read is scikit.linear:
        return _member(model, steps[:-1], example, binned.linear_on_bins(steps[-1]))
    inputs = [Input(at, name=name) for at, name in enumerate(example.columns)]
    for step in steps:
        inputs = trace(step, inputs)
    given = _transformed(steps, example)
    if given.shape[1] != len(inputs):
        raise Unreadable("its steps give other columns than their types suggest")
    estimator = read(model, given)
    if estimator.sources is not None:
        inputs = [inputs[at] for at in estimator.sources]
    for at, categories in estimator.tabulated.items():
        inputs[at] = as_categories(inputs[at], categories)
    # A linear model works in the precision of its inputs.
    types = [*example.dtypes, *getattr(given, "dtypes", ()), getattr(given, "dtype", None)]
    is_short = any(str(dtype).lower() == "float32" for dtype in types)
    if is_short and not isinstance(estimator.sums[0].terms, Trees):
        estimator = replace(estimator, precision=SINGLE)
    return Member(steps, estimator, tuple(inputs))


def _outputs(estimator: Estimator, is_classifier: bool) -> dict[str, Curve]:
    """What the methods of a final estimator give for its raw score."""
    if len(estimator.sums) > 1:
        return {}
    raw = Curve()
    if estimator.link == "sign":
        return {"decision_function": raw, POSITION: raw.passing(0, inclusive=False)}
    error = _ROUNDINGS * estimator.precision
    links = {
        "logistic": Stage(expit, error, plateaus=(0, 1)),
        "vote": Stage(lambda lead: (1 + lead) / 2, error),
        "exp": Stage(lambda x: np.exp(np.minimum(x, _LARGEST_EXPONENT)), relative_error=error),
        "identity": Stage(np.positive, relative_error=error),
    }
    linked = raw.times(estimator.scale).then(links[estimator.link])
    if not is_classifier:
        return {"predict": linked}
    if estimator.link not in ("logistic", "vote"):
        raise Unreadable("it is a classifier with a regressor's objective")
    return {"decision_function": raw} | _by_probability(linked)


def _by_probability(probability: Curve) -> dict[str, Curve]:
    return {"predict_proba": probability, POSITION: probability.passing(0.5, inclusive=False)}


def _with_threshold(wrapper: Any, inner: Sequence[Reading]) -> Reading:
    """The wrapper predicts its positive label where that label's score reaches the threshold."""
    (reading,), declared = inner, cutoff_of(wrapper)
    assert declared is not None
    threshold, on_probability = declared
    scores = reading.output("predict_proba" if on_probability else "decision_function")
    scorer = getattr(wrapper, "_curve_scorer", None)
    label = wrapper.pos_label if scorer is None else scorer._get_pos_label()
    if label is None or label == wrapper.classes_[1]:
        position = scores.passing(threshold, inclusive=True)
    else:
        of_first = scores.complement() if on_probability else scores.times(-1)
        position = of_first.passing(threshold, inclusive=True).complement()
    return replace(reading, outputs={**reading.outputs, POSITION: position})


def _calibrated(wrapper: Any, inner: Sequence[Reading]) -> Reading:
    """The mean over the folds of each one's calibrated decision function or probability."""
    curves = []
    for fold, reading in zip(wrapper.calibrated_classifiers_, inner, strict=True):
        on_probability = hasattr(fold.estimator, "predict_proba") and (
            _CALIBRATES_LOG_ODDS or not hasattr(fold.estimator, "decision_function")
        )
        scores = reading.output("predict_proba" if on_probability else "decision_function")
        (calibrator,) = fold.calibrators
        curves.append(scores.then(_calibration(calibrator, on_probability, reading.precision)))
    members, mean = _mean(inner, curves, None)
    return Reading(f"calibrated {inner[0].name}", members, _by_probability(mean))


def _calibration(calibrator: Any, on_probability: bool, precision: float) -> Stage:
    kind, error = kind_of(calibrator), _ROUNDINGS * precision
    if kind == "sklearn.IsotonicRegression" and calibrator.out_of_bounds == "clip":
        x, y = (np.asarray(v, float) for v in (calibrator.X_thresholds_, calibrator.y_thresholds_))
        # In 32 bits, SciPy's interpolation wobbles along a plateau, so none is exact.
        is_double = calibrator.X_thresholds_.dtype == calibrator.y_thresholds_.dtype == np.float64
        plateaus = tuple(np.unique(y)) if is_double else ()
        error = error if is_double else _ROUNDINGS * SINGLE
        return Stage(lambda at: np.interp(at, x, y), error, steepest_at=x, plateaus=plateaus)
    if kind == "sklearn._SigmoidCalibration":
        slope, intercept = -float(calibrator.a_), -float(calibrator.b_)
    elif kind == "sklearn._TemperatureScaling":
        slope, intercept = float(calibrator.beta_) * (1 if on_probability else 2), 0.0
    else:
        raise Unreadable(f"its calibration by {type(calibrator).__name__} is not known")

    def calibrated(scores: Floats) -> Floats:
        if on_probability and _CALIBRATES_LOG_ODDS:
            scores = logit(np.clip(scores, DOUBLE, 1 - DOUBLE))
        elif on_probability and kind == "sklearn._TemperatureScaling":
            scores = np.log((scores.clip(0, 1) + 1e-12) / (1 - scores.clip(0, 1) + 1e-12))
        return np.asarray(expit(slope * scores + intercept))

    steepest_at = np.append(_PROBABILITIES, -intercept / (slope or 1))
    return Stage(calibrated, error * (1 + abs(slope) + abs(intercept)), steepest_at=steepest_at)


def _voting(wrapper: Any, inner: Sequence[Reading]) -> Reading:
    if getattr(wrapper, "voting", "soft") != "soft":
        raise Unreadable(f"its VotingClassifier has voting={wrapper.voting!r}")
    method = "predict_proba" if hasattr(wrapper, "voting") else "predict"
    members, mean = _mean(inner, [one.output(method) for one in inner], wrapper._weights_not_none)
    outputs = _by_probability(mean) if method == "predict_proba" else {method: mean}
    return Reading(type(wrapper).__name__, members, outputs)


def _mean(
    readings: Sequence[Reading], curves: Sequence[Curve], weights: Any
) -> tuple[tuple[Member, ...], Curve]:
    """The members and the output of the weighted mean of some readings' curves."""
    if len(readings) == 1:
        return readings[0].members, curves[0]
    weights = np.ones(len(readings)) if weights is None else np.asarray(weights, dtype=float)
    members = []
    for reading, curve, weight in zip(readings, curves, weights / weights.sum(), strict=True):
        # Only a mean of means is again a sum of shares.
        if len(reading.members) > 1 and any(
            stage.function is not np.positive for stage in curve.stages
        ):
            raise Unreadable(f"it averages a curve over a {reading.name}, which is itself a mean")
        for member in reading.members:
            members.append(replace(member, share=(member.share or curve).times(weight)))
    error = _ROUNDINGS * len(members) * max(reading.precision for reading in readings)
    return tuple(members), Curve((Stage(np.positive, relative_error=error),))


_BY_ROLE: dict[Role, Callable[[Any, Sequence[Reading]], Reading]] = {
    "threshold": _with_threshold,
    "calibration": _calibrated,
    "vote": _voting,
}
"""How each wrapper's reading follows from those of the estimators inside it."""


def _transformed(steps: Any, given: Any) -> Any:
    # Inside a Dask configuration, each transformer would be sent to the cluster.
    with parallel_config(backend="threading", n_jobs=1), np.errstate(all="ignore"):
        for step in steps:
            given = step.transform(given)
    return given
