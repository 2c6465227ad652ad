"""Copies of the user's scikit-learn estimators."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone


def seeded_clone(estimator: Any, seed: int) -> Any:
    """An unfitted copy whose unset seeds are set, so that it never draws on global state."""
    copy = clone(estimator)
    unset = [
        name
        for name, value in copy.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    return copy.set_params(**dict.fromkeys(unset, seed))
