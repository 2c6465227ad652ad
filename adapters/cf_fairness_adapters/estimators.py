"""What the fitted models of each library tell about themselves."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from cf_fairness_adapters.errors import ModelError, plain, some

# What libraries call the columns of an array.
_DEFAULT_NAME = re.compile(r"(?:Column_|f|x)?(\d+)")
_ENSEMBLES = ("_BaseVoting", "_BaseStacking", "OneVsRestClassifier")


def is_a(thing: Any, library: str, name: str) -> bool:
    """`isinstance`, for a class of a library that need not be imported."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == library
        for kind in type(thing).__mro__
    )


def name_of(estimator: Any) -> str:
    """The name of the estimator's class, or those of a pipeline's steps."""
    if is_a(estimator, "sklearn", "Pipeline"):
        return " > ".join(map(name_of, _steps(estimator)))
    return type(estimator).__name__


def cutoff_of(estimator: Any) -> float | None:
    """The probability from which the estimator gives its positive class, where it declares one."""
    if is_a(estimator, "sklearn", "Pipeline"):
        return cutoff_of(_steps(estimator)[-1])
    if not is_a(estimator, "sklearn", "BaseThresholdClassifier"):
        return None
    if estimator.response_method == "decision_function" or not hasattr(estimator, "predict_proba"):
        return None
    cutoff = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", "auto"))
    return 0.5 if cutoff == "auto" else float(cutoff)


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
        names = getattr(estimator, "feature_names_in_", None)
    if names is not None:
        return list(map(plain, names))
    # scikit-learn's wrappers pass on only the names that it knows, and so not CatBoost's.
    inner = _fed_first(estimator)
    return [] if inner is None else _fitted_columns(inner)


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


def _fed_first(estimator: Any) -> Any:
    """The estimator to which one of scikit-learn's wrappers hands its input as it is."""
    if is_a(estimator, "sklearn", "Pipeline"):
        return _steps(estimator)[0]
    if is_a(estimator, "sklearn", "BaseSearchCV"):
        return getattr(estimator, "best_estimator_", None)
    if is_a(estimator, "sklearn", "CalibratedClassifierCV"):
        return next((c.estimator for c in getattr(estimator, "calibrated_classifiers_", ())), None)
    if any(is_a(estimator, "sklearn", kind) for kind in _ENSEMBLES):
        return next(iter(getattr(estimator, "estimators_", ())), None)
    if is_a(estimator, "sklearn", "BaseThresholdClassifier"):
        return getattr(estimator, "estimator_", estimator.estimator)
    return estimator.estimator if is_a(estimator, "sklearn", "FrozenEstimator") else None


def _steps(pipeline: Any) -> list[Any]:
    return [step for _, step in pipeline.steps if step is not None and not isinstance(step, str)]
