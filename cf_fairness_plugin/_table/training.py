"""The training rows behind a `dice_ml.Data`, in the user's own types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.data import exact_rows, given_ranges, metadata_rows, rounded_rows
from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._table.fields import as_float64
from cf_fairness_plugin._table.labels import meaning, positions
from cf_fairness_plugin._table.tables import check_table, dense

_MISSING_AS_TEXT = ["nan", "None", "<NA>"]


@dataclass(frozen=True)
class Training:
    """What a `Data` knows. From metadata alone, `frame` just spans each feature's values."""

    frame: pd.DataFrame
    has_rows: bool
    continuous: tuple[str, ...]
    outcome: str
    labels: pd.Series | None
    permitted_range: dict[str, Any]
    decimals: dict[str, int]


def read_training(data: Any, rows: pd.DataFrame) -> Training:
    """Read `data`. Where it has lost the types, take them from the user's `rows`."""
    continuous, rounded = tuple(data.continuous_feature_names), rounded_rows(data)
    if rounded is None:
        frame, decimals = metadata_rows(data)
        for name in frame.columns:
            if name not in continuous:
                frame[name] = _retyped(frame[name], rows[name])
            elif frame[name].dtype.kind == "i":
                frame[name] = _whole(frame[name], rows[name])
        return Training(frame, False, continuous, data.outcome_name, None, {}, decimals)
    check_table("data's dataframe", rounded, data.feature_names)
    exact = exact_rows(data)
    return Training(
        frame=_recovered(data, rows) if exact is None else dense(exact),
        has_rows=True,
        continuous=continuous,
        outcome=data.outcome_name,
        labels=rounded[data.outcome_name],
        permitted_range=given_ranges(data),
        decimals=dict(data.continuous_features_precision or {}),
    )


def _recovered(data: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """Undo DiCE's casts, for a `Data` made before the plugin was imported."""
    columns = {}
    for name in data.feature_names:
        kept = data.data_df[name]
        if name not in data.continuous_feature_names:
            text = kept.astype(object)
            columns[name] = _retyped(text.mask(text.isin(_MISSING_AS_TEXT)), rows[name])
        elif kept.dtype.kind == "f":
            columns[name] = pd.Series(as_float64(kept), kept.index)
        elif pd.to_numeric(rows[name], errors="coerce").abs().max() > np.iinfo(np.int32).max:
            raise InputError(
                f"Column {name!r} holds numbers too large for the 32-bit copy in data. "
                "Import cf_fairness_plugin before calling dice_ml.Data, so that they are kept."
            )
        else:
            columns[name] = _whole(kept, rows[name])
    return pd.DataFrame(columns)


def _whole(numbers: pd.Series, like: pd.Series) -> pd.Series:
    """Integers in the integer type of the user's rows if they fit it, or else as int64."""
    integer = isinstance(like.dtype, np.dtype) and like.dtype.kind in "iu"
    fits = integer and (numbers.astype(like.dtype) == numbers).all()
    return numbers.astype(like.dtype if fits else "int64")


def _retyped(text: pd.Series, like: pd.Series) -> pd.Series:
    """Categories that DiCE holds as text, in the type that the user's rows have."""
    if isinstance(like.dtype, pd.CategoricalDtype):
        codes = positions(text, list(like.cat.categories))
        if (codes[text.notna().to_numpy()] >= 0).all():
            return pd.Series(pd.Categorical.from_codes(codes, dtype=like.dtype), index=text.index)
    example = like.dropna().astype(object).infer_objects()
    if not pd.api.types.is_numeric_dtype(example):
        return text.infer_objects()
    said = text.map(meaning, na_action="ignore").infer_objects()
    if not pd.api.types.is_numeric_dtype(said):
        return text
    fits = said.notna().all() and (said.astype(example.dtype) == said).all()
    return said.astype(example.dtype) if fits else said
