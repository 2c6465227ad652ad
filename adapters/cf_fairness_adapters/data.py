"""Read the training rows behind a `dice_ml.Data`."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.data_interfaces.private_data_interface import PrivateData
from dice_ml.data_interfaces.public_data_interface import PublicData

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.remainders import only_for, rebuilt, what_is_lost

MAX_FEATURES = 1_000
LOST = "_cf_fairness_lost"
"""The attribute of a `Data` that holds what DiCE's copy of the rows loses."""
INFERRED = "_cf_fairness_inferred"
"""The attribute that holds a checksum of each range that DiCE inferred for itself."""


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


def note_what_is_lost(data: Any, params: dict[str, Any]) -> None:
    """Keep what a new `Data` has just lost of its arguments."""
    given, kept, names = params["dataframe"], data.data_df, data.feature_names
    # A subclass may have made something else of the rows.
    if given.columns.is_unique and given.columns.equals(kept.columns) and len(given) == len(kept):
        setattr(data, LOST, what_is_lost(given[names], kept[names], data.continuous_feature_names))
    ranges = data.permitted_range.items()
    explicit = params.get("permitted_range") or ()
    setattr(data, INFERRED, {name: _checksum(one) for name, one in ranges if name not in explicit})


def forget_removed_rows(state: dict[str, Any]) -> None:
    """Drop from a `Data`'s attributes all that belongs to rows that `data_df` no longer has."""
    if LOST in state:
        state[LOST] = only_for(state[LOST], state.get("data_df"))


def has_exact_rows(data: Any) -> bool:
    """Whether `data` has rows, and was made after the plugin was imported."""
    return hasattr(data, LOST)


def exact_rows(data: Any) -> pd.DataFrame | None:
    """The rows as they came, unless `data` was made before the plugin was imported."""
    lost = getattr(data, LOST, None)
    return None if lost is None else rebuilt(lost, data.data_df, data.feature_names)


def given_ranges(data: Any) -> dict[str, Any]:
    """The user's `permitted_range`, without the ranges that DiCE inferred."""
    inferred = getattr(data, INFERRED, None)
    if inferred is None:
        inferred = {name: _checksum(one) for name, one in data.get_features_range()[0].items()}
    ranges = data.permitted_range.items()
    return {name: one for name, one in ranges if _checksum(one) != inferred.get(name)}


def _checksum(values: Any) -> int:
    return zlib.crc32(ascii(list(map(str, values))).encode())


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
