"""What the fitted models of each library tell about themselves."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from cf_fairness_adapters.errors import ModelError, plain, some

# What libraries call the columns of an array.
_DEFAULT_NAME = re.compile(r"(?:Column_|feature_|f|x)?(\d+)")


def is_a(thing: Any, library: str, name: str) -> bool:
    """`isinstance`, for a class of a library that need not be imported."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == library
        for kind in type(thing).__mro__
    )


def replaced_method(fitted: Any) -> str | None:
    """The name of a method that was set on this very object, as with ``model.predict = ...``."""
    methods = ("predict", "predict_proba", "decision_function", "score", "transform")
    return next((name for name in methods if name in getattr(fitted, "__dict__", ())), None)


def declared(thing: Any, name: str) -> Any:
    """An attribute that a model need not have. It is None where asking for it fails in any way."""
    try:
        return getattr(thing, name, None)
    except Exception:
        return None


def estimator_of(model: Any) -> Any:
    """The estimator in a `dice_ml.Model`. Anything else is returned as it is."""
    return model.model if is_a(model, "dice_ml", "BaseModel") else model


Role = Literal["pipeline", "frozen", "search", "threshold", "calibration", "vote", "other"]
"""What a wrapper does, which decides how it is read and how it is fitted again."""
PASSING_ON: tuple[Role, ...] = ("pipeline", "frozen", "search")
"""The wrappers that give the scores and decisions of the estimator inside them unchanged."""


@dataclass(frozen=True)
class Wrapper:
    """A class of estimator that holds other estimators, with its subclasses."""

    library: str
    name: str
    role: Role
    inner: Callable[[Any], list[Any]]
    """The fitted estimators that it asks."""
    steps: Callable[[Any], list[Any]] = lambda _: []
    """What it puts rows through first."""
    readable: tuple[str, ...] = ()
    """The exact classes that are known to do what `role` says, and so allow proofs."""


def _if_fitted(wrapper: Any, name: str) -> list[Any]:
    return [] if (part := declared(wrapper, name)) is None else [part]


def _members(ensemble: Any) -> list[Any]:
    return list(getattr(ensemble, "estimators_", ()))


WRAPPERS = (
    Wrapper(
        "sklearn",
        "Pipeline",
        "pipeline",
        inner=lambda own: steps_of(own)[-1:] or [None],
        steps=lambda own: steps_of(own)[:-1],
        readable=("sklearn.Pipeline", "imblearn.Pipeline"),
    ),
    Wrapper(
        "sklearn",
        "FrozenEstimator",
        "frozen",
        inner=lambda own: [own.estimator],
        readable=("sklearn.FrozenEstimator",),
    ),
    Wrapper(
        "sklearn",
        "BaseSearchCV",
        "search",
        inner=lambda own: _if_fitted(own, "best_estimator_"),
        readable=(
            "sklearn.GridSearchCV",
            "sklearn.RandomizedSearchCV",
            "sklearn.HalvingGridSearchCV",
            "sklearn.HalvingRandomSearchCV",
        ),
    ),
    Wrapper(
        "sklearn",
        "BaseThresholdClassifier",
        "threshold",
        inner=lambda own: [getattr(own, "estimator_", own.estimator)],
        readable=("sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV"),
    ),
    Wrapper(
        "sklearn",
        "CalibratedClassifierCV",
        "calibration",
        inner=lambda own: [fold.estimator for fold in getattr(own, "calibrated_classifiers_", ())],
        readable=("sklearn.CalibratedClassifierCV",),
    ),
    Wrapper(
        "sklearn",
        "_BaseVoting",
        "vote",
        inner=_members,
        readable=("sklearn.VotingClassifier", "sklearn.VotingRegressor"),
    ),
    Wrapper("sklearn", "_BaseStacking", "other", inner=_members),
    Wrapper("sklearn", "OneVsRestClassifier", "other", inner=_members),
    Wrapper(
        "optbinning",
        "Scorecard",
        "other",
        inner=lambda own: _if_fitted(own, "estimator_"),
        steps=lambda own: _if_fitted(own, "binning_process_"),
    ),
)


def wrapper_of(estimator: Any) -> Wrapper | None:
    return next((one for one in WRAPPERS if is_a(estimator, one.library, one.name)), None)


def role_of(estimator: Any) -> Role | None:
    """The estimator's role as a wrapper, or None if it is no wrapper."""
    return None if (wrapper := wrapper_of(estimator)) is None else wrapper.role


def unwrap(estimator: Any) -> tuple[list[Any], list[Any]]:
    """The steps that a fitted wrapper puts rows through, and the estimators that it then asks.

    Both lists are empty for anything that is no wrapper.
    """
    wrapper = wrapper_of(estimator)
    return ([], []) if wrapper is None else (wrapper.steps(estimator), wrapper.inner(estimator))


def steps_of(pipeline: Any) -> list[Any]:
    """The steps that a pipeline runs to predict. imbalanced-learn samples only while it fits."""
    steps = [step for _, step in pipeline.steps if not isinstance(step, str | None)]
    if is_a(pipeline, "imblearn", "Pipeline"):
        return [step for step in steps if not hasattr(step, "fit_resample")]
    return steps


def name_of(estimator: Any) -> str:
    """The name of the estimator's class, or those of a pipeline's steps."""
    if role_of(estimator) == "pipeline":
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
    if role_of(estimator) == "threshold":
        method = estimator.response_method
        on_probability = method != "decision_function" and hasattr(estimator, "predict_proba")
        cutoff = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", "auto"))
        return (0.5 * on_probability if isinstance(cutoff, str) else float(cutoff)), on_probability
    # A calibration or a vote makes its own decision, whatever its members would.
    passes_on = role_of(estimator) in PASSING_ON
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
