"""Read the training rows behind a `dice_ml.Data`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from dice_ml.data_interfaces.private_data_interface import PrivateData
from dice_ml.data_interfaces.public_data_interface import PublicData

from cf_fairness_adapters.errors import InputError

MAX_FEATURES = 1_000
EXACT_ROWS = "_cf_fairness_rows"
"""The attribute in which `registry` keeps the rows that DiCE is about to round."""
GIVEN_RANGES = "_cf_fairness_ranges"
"""The attribute in which `registry` keeps the names in the user's `permitted_range`."""


def check_data(data: Any) -> None:
    """Refuse anything but a `dice_ml.Data` within the size limits."""
    if not isinstance(data, PublicData | PrivateData):
        raise InputError(
            f"data is a {type(data).__name__}. Wrap the training rows in dice_ml.Data("
            "dataframe=..., continuous_features=[...], outcome_name=...)."
        )
    if not 0 < len(data.feature_names) <= MAX_FEATURES:
        raise InputError(
            f"data has {len(data.feature_names):,} features. Give from 1 to {MAX_FEATURES:,}."
        )


def rounded_rows(data: Any) -> pd.DataFrame | None:
    """DiCE's own copy of the rows, unless `data` has only metadata."""
    return None if isinstance(data, PrivateData) else data.data_df


def exact_rows(data: Any) -> pd.DataFrame | None:
    """The rows as they came, unless `data` was made before the plugin was imported."""
    return getattr(data, EXACT_ROWS, None)


def given_ranges(data: Any) -> dict[str, Any]:
    """The user's `permitted_range`, without the ranges that DiCE inferred."""
    inferred, _ = data.get_features_range()
    return {
        name: given
        for name, given in data.permitted_range.items()
        if name in getattr(data, GIVEN_RANGES, ())
        or list(map(str, given)) != list(map(str, inferred[name]))
    }


def metadata_rows(data: Any) -> tuple[pd.DataFrame, dict[str, int]]:
    """Rows that span each feature of a `Data` that has only metadata, and its decimals."""
    length = max(len(data.feature_names), *map(len, data.permitted_range.values()))
    columns, decimals = {}, {}
    for name in data.feature_names:
        values = pd.Series(np.resize(np.array(data.permitted_range[name], dtype=object), length))
        if name in data.continuous_feature_names:
            kind = data.type_and_precision[name]
            # DiCE calls a feature "int" when it was told nothing, even with a range of [0.5, 2.5].
            whole = kind == "int" and bool((values % 1 == 0).all())
            columns[name] = values.astype("int64" if whole else "float64")
            if whole or not isinstance(kind, str):
                decimals[name] = 0 if whole else int(kind[1])
        else:
            columns[name] = values
    return pd.DataFrame(columns), decimals
