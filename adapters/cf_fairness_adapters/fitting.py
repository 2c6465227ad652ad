"""Fit a copy of a scikit-learn estimator, and wrap one for DiCE."""

from __future__ import annotations

from typing import Any

import dice_ml
import pandas as pd
from dice_ml.model_interfaces.base_model import BaseModel
from sklearn.base import clone

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.seeding import borrowed_global_state


def fitted_copy(estimator: Any, rows: pd.DataFrame, labels: pd.Series, seed: int) -> Any:
    """A copy that `seed` alone decides, fitted without a trace in the global random state."""
    # Some parts, such as a shuffling splitter, have a seed that is no parameter.
    with borrowed_global_state(seed):
        copy = seeded_copy(estimator, seed)
        copy.fit(rows, labels)
        return copy


def seeded_copy(estimator: Any, seed: int) -> Any:
    """An unfitted copy that has `seed` wherever the estimator sets none."""
    copy = unfitted(estimator)
    for name, value in copy.get_params().items():
        if name.split("__")[-1] == "random_state" and value is None:
            copy.set_params(**{name: seed})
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


def dice_model(argument: str, model: Any) -> Any:
    """A `dice_ml.Model` as it is, or one around anything that has `predict`."""
    if isinstance(model, BaseModel):
        return model
    if not hasattr(model, "predict"):
        raise InputError(
            f"{argument} is a {type(model).__name__}. Give a fitted classifier or a "
            "dice_ml.Model. cfp.as_model makes one from any function that scores rows."
        )
    return dice_ml.Model(model=model, backend="sklearn")
