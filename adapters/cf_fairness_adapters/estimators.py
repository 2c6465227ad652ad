"""What the fitted models of each library tell about themselves."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from cf_fairness_adapters.errors import ModelError, plain, some

# What libraries call the columns of an array.
_DEFAULT_NAME = re.compile(r"(?:Column_|feature_|f|x)?(\d+)")
_ENSEMBLES = ("_BaseVoting", "_BaseStacking", "OneVsRestClassifier")
_DECIDED_INSIDE = ("Pipeline", "FrozenEstimator", "BaseSearchCV")


def is_a(thing: Any, library: str, name: str) -> bool:
    """`isinstance`, for a class of a library that need not be imported."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == library
        for kind in type(thing).__mro__
    )


def declared(thing: Any, name: str) -> Any:
    """An attribute that a model need not have. It is None where asking for it fails in any way."""
    try:
        return getattr(thing, name, None)
    except Exception:
        return None


def unwrap(wrapper: Any) -> tuple[list[Any], list[Any]]:
    """The steps that a fitted wrapper puts rows through, and the estimators that it then asks.

    Both lists are empty for anything that is no wrapper.
    """
    if is_a(wrapper, "sklearn", "Pipeline"):
        *first, last = steps_of(wrapper) or [None]
        return first, [last]
    if is_a(wrapper, "sklearn", "CalibratedClassifierCV"):
        return [], [fold.estimator for fold in getattr(wrapper, "calibrated_classifiers_", ())]
    if is_a(wrapper, "sklearn", "BaseThresholdClassifier"):
        return [], [getattr(wrapper, "estimator_", wrapper.estimator)]
    if is_a(wrapper, "sklearn", "FrozenEstimator"):
        return [], [wrapper.estimator]
    if is_a(wrapper, "sklearn", "BaseSearchCV") and hasattr(wrapper, "best_estimator_"):
        return [], [wrapper.best_estimator_]
    if any(is_a(wrapper, "sklearn", kind) for kind in _ENSEMBLES):
        return [], list(getattr(wrapper, "estimators_", ()))
    if is_a(wrapper, "optbinning", "Scorecard") and declared(wrapper, "estimator_") is not None:
        return [wrapper.binning_process_], [wrapper.estimator_]
    return [], []


def steps_of(pipeline: Any) -> list[Any]:
    """The steps that a pipeline runs to predict. imbalanced-learn samples only while it fits."""
    steps = [step for _, step in pipeline.steps if not isinstance(step, str | None)]
    if is_a(pipeline, "imblearn", "Pipeline"):
        return [step for step in steps if not hasattr(step, "fit_resample")]
    return steps


def name_of(estimator: Any) -> str:
    """The name of the estimator's class, or those of a pipeline's steps."""
    if is_a(estimator, "sklearn", "Pipeline"):
        return " > ".join(map(name_of, steps_of(estimator)))
    return type(estimator).__name__


def classes_of(estimator: Any) -> tuple[Any, ...] | None:
    """The estimator's classes, where it or the estimator inside it tells them."""
    if (classes := declared(estimator, "classes_")) is not None:
        # CatBoost's regressors have an empty list of them.
        return tuple(map(plain, classes)) or None
    _, inner = unwrap(estimator)
    return classes_of(inner[0]) if inner else None


def is_regressor(estimator: Any) -> bool:
    """Whether the estimator, or the one inside it, is known to be a regressor."""
    kinds = ("sklearn", "RegressorMixin"), ("catboost", "CatBoostRegressor")
    if any(is_a(estimator, *kind) for kind in kinds):
        return True
    return classes_of(estimator) is None and any(map(is_regressor, unwrap(estimator)[1]))


def cutoff_of(estimator: Any) -> tuple[float, bool] | None:
    """The threshold that an estimator declares, and whether it is on a probability."""
    if is_a(estimator, "sklearn", "BaseThresholdClassifier"):
        method = estimator.response_method
        by_chance = method != "decision_function" and hasattr(estimator, "predict_proba")
        cutoff = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", "auto"))
        return (0.5 * by_chance if isinstance(cutoff, str) else float(cutoff)), by_chance
    # A calibration or a vote makes its own decision, whatever its members would.
    passes_on = any(is_a(estimator, "sklearn", kind) for kind in _DECIDED_INSIDE)
    return next(map(cutoff_of, unwrap(estimator)[1]), None) if passes_on else None


def ask_in_own_order(
    estimator: Any, ask: Callable[[pd.DataFrame], Any], frame: pd.DataFrame
) -> Any:
    """`ask` about the columns that the estimator was fitted on, in their order."""
    frame = _with_constant(estimator, frame)
    columns, lacking = match_columns(estimator, list(frame.columns))
    try:
        # With too few columns, only a model that picks them by name can answer.
        return ask(frame if columns == list(frame.columns) else frame[columns])
    except Exception as error:
        if not lacking:
            raise
        raise ModelError(
            f"model was fitted on the columns [{some(lacking)}], which are not among data's "
            f"[{some(list(frame.columns))}]. Name them alike, or make the model's columns in "
            "dice_ml.Model's func or in the function that you give to cfp.as_model."
        ) from error


def match_columns(estimator: Any, given: Sequence[str]) -> tuple[list[str], list[str]]:
    """The `given` columns in the estimator's order, and the estimator's names that they lack."""
    names, columns = _fitted_columns(estimator), list(given)
    if not names or names == columns:
        return columns, []
    # Boosters keep names as text, and LightGBM turns their spaces into underscores.
    known = {str(column).replace(" ", "_"): column for column in columns}
    known |= {str(column): column for column in columns}
    lacking = [name for name in names if str(name) not in known]
    numbered = (_DEFAULT_NAME.fullmatch(str(name)) for name in names)
    if lacking and all(match and int(match[1]) == at for at, match in enumerate(numbered)):
        return columns, []
    return [known[str(name)] for name in names if str(name) in known], lacking


def _fitted_columns(estimator: Any) -> list[Any]:
    if is_a(estimator, "lightgbm", "Booster"):
        names = estimator.feature_name()
    elif is_a(estimator, "xgboost", "Booster"):
        names = estimator.feature_names
    elif is_a(estimator, "catboost", "CatBoost"):
        names = estimator.feature_names_
    elif (regression := _without_formula(estimator)) is not None:
        names = regression.exog_names if is_a(regression.data, "statsmodels", "PandasData") else []
    else:
        names = declared(estimator, "feature_names_in_")
    if names is not None:
        return list(map(plain, names))
    # scikit-learn's wrappers pass on only the names that it knows, and so not CatBoost's.
    steps, inner = unwrap(estimator)
    return _fitted_columns((steps + inner)[0]) if inner else []


def _without_formula(estimator: Any) -> Any:
    """The model of a statsmodels result, unless a formula picks and makes its columns."""
    if is_a(estimator, "statsmodels", "Results") and not getattr(estimator.model, "formula", None):
        return estimator.model
    return None


def _with_constant(estimator: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame, with the column of ones that a statsmodels result was fitted with."""
    regression = _without_formula(estimator)
    if regression is None or "const" in frame or "const" not in regression.exog_names:
        return frame
    frame = frame.copy()
    frame.insert(min(regression.exog_names.index("const"), frame.shape[1]), "const", 1.0)
    return frame
