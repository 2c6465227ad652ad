"""Fit a copy of a scikit-learn estimator."""

from __future__ import annotations

from typing import Any

import pandas as pd
from sklearn.base import clone

from cf_fairness_adapters.seeding import borrowed_global_state


def fitted_copy(estimator: Any, rows: pd.DataFrame, labels: pd.Series, seed: int) -> Any:
    """A copy that `seed` alone decides, fitted without a trace in the global random state."""
    # Some parts, such as a shuffling splitter, have a seed that is no parameter.
    with borrowed_global_state(seed):
        copy = clone(estimator)
        unset = [
            name
            for name, value in copy.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        return copy.set_params(**dict.fromkeys(unset, seed)).fit(rows, labels)
