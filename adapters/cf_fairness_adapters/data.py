"""Read the training rows behind a `dice_ml.Data` in the user's own types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.data_interfaces.private_data_interface import PrivateData
from dice_ml.data_interfaces.public_data_interface import PublicData

from cf_fairness_adapters.errors import InputError, suggestion
from cf_fairness_adapters.labels import meaning, positions

MAX_FEATURES = 1_000
MAX_ROWS = 5_000_000
EXACT_ROWS = "_cf_fairness_rows"
"""The attribute in which `registry` keeps the rows that DiCE is about to round."""
GIVEN_RANGES = "_cf_fairness_ranges"
"""The attribute in which `registry` keeps the names in the user's `permitted_range`."""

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


def check_table(argument: str, rows: Any, columns: list[str]) -> None:
    """Refuse anything but a frame, within the size limit, that has each column once."""
    if not isinstance(rows, pd.DataFrame):
        raise InputError(f"{argument} is a {type(rows).__name__}. Give a pandas DataFrame.")
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(f"{argument} has {len(rows):,} rows. Give from 1 to {MAX_ROWS:,}.")
    repeated = set(rows.columns[rows.columns.duplicated()])
    for name in columns:
        if name in repeated:
            raise InputError(f"{argument} has several columns named {name!r}. Keep one.")
        if name not in rows.columns:
            spare = [other for other in rows.columns if other not in columns]
            hint = suggestion(name, spare) if spare else "Add it."
            raise InputError(f"{argument} has no column {name!r}. {hint}")


def dense(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame, or a copy in which sparse columns are ordinary ones."""
    sparse = [at for at, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.SparseDtype)]
    if sparse:
        frame = frame.copy()
        for at in sparse:
            frame.isetitem(at, frame.iloc[:, at].sparse.to_dense().array)
    return frame


def read_training(data: Any, rows: pd.DataFrame) -> Training:
    """Read `data`. Where it has lost the types, take them from the user's `rows`."""
    if isinstance(data, PrivateData):
        return _from_metadata(data, rows)
    check_table("data's dataframe", data.data_df, data.feature_names)
    exact = getattr(data, EXACT_ROWS, None)
    inferred, _ = data.get_features_range()
    return Training(
        frame=_recovered(data, rows) if exact is None else dense(exact[data.feature_names]),
        has_rows=True,
        continuous=tuple(data.continuous_feature_names),
        outcome=data.outcome_name,
        labels=data.data_df[data.outcome_name],
        permitted_range={
            name: given
            for name, given in data.permitted_range.items()
            if name in getattr(data, GIVEN_RANGES, ())
            or list(map(str, given)) != list(map(str, inferred[name]))
        },
        decimals=dict(data.continuous_features_precision or {}),
    )


def _from_metadata(data: Any, rows: pd.DataFrame) -> Training:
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
            columns[name] = _retyped(values, rows[name])
    continuous = tuple(data.continuous_feature_names)
    return Training(pd.DataFrame(columns), False, continuous, data.outcome_name, None, {}, decimals)


def _recovered(data: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """Undo DiCE's casts, for a `Data` made before the plugin was imported."""
    columns = {}
    for name in data.feature_names:
        kept = data.data_df[name]
        if name not in data.continuous_feature_names:
            text = kept.astype(object)
            columns[name] = _retyped(text.mask(text.isin(_MISSING_AS_TEXT)), rows[name])
        elif kept.dtype.kind == "f":
            columns[name] = kept.astype(str).astype("float64")
        elif pd.to_numeric(rows[name], errors="coerce").abs().max() > np.iinfo(np.int32).max:
            raise InputError(
                f"Column {name!r} holds numbers too large for the 32-bit copy in data. "
                "Import cf_fairness_plugin before calling dice_ml.Data, so that they are kept."
            )
        else:
            columns[name] = kept.astype("int64")
    return pd.DataFrame(columns)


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
