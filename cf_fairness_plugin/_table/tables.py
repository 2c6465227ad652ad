"""Checks and repairs that every table of the user's goes through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import suggestion
from cf_fairness_plugin._table.labels import cell, in_order

MAX_ROWS = 5_000_000


def read_table(
    argument: str, table: Any, columns: Sequence[str] = (), *, levels: Sequence[Any] = ()
) -> pd.DataFrame:
    """The user's table as a dense pandas frame, which has each of `columns` once.

    Any of `levels` that is an index level becomes a column.
    """
    table = as_pandas(table)
    check_table(argument, table, columns)
    for name in levels:
        if name not in table.columns and name is not None and name in table.index.names:
            table = table.copy(deep=False)
            table[name] = table.index.get_level_values(name)
    return dense(table)


def as_pandas(table: Any) -> Any:
    """A polars or Arrow table as a pandas frame, and anything else as it is."""
    return table.to_pandas() if hasattr(type(table), "to_pandas") else table


def check_table(argument: str, rows: Any, columns: Sequence[str]) -> None:
    """Refuse anything but a frame, within the size limit, that has each column once."""
    if not isinstance(rows, pd.DataFrame):
        raise InputError(
            f"{argument} is a {type(rows).__name__}. Give a pandas or polars DataFrame."
        )
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(f"{argument} has {len(rows):,} rows. Give from 1 to {MAX_ROWS:,}.")
    if not len(columns):
        return
    types = dict(zip(rows.columns.tolist(), rows.dtypes.tolist(), strict=True))
    repeated = set() if rows.columns.is_unique else set(rows.columns[rows.columns.duplicated()])
    for name in columns:
        if name in repeated:
            raise InputError(f"{argument} has several columns named {name!r}. Keep one.")
        if name not in types:
            spare = [other for other in rows.columns if other not in columns]
            hint = suggestion(name, spare) if spare else "Add it."
            raise InputError(f"{argument} has no column {name!r}. {hint}")
        if types[name] == np.dtype(object) and infer_dtype(rows[name]).startswith("mixed"):
            _check_cells(argument, rows[name])


def _check_cells(argument: str, column: pd.Series) -> None:
    if (nested := ~column.map(is_hashable).to_numpy(dtype=bool)).any():
        raise InputError(
            f"{argument} has {cell(column, nested)}, which is not a single value. "
            "Make that column's cells text or tuples."
        )


def dense(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame, or a copy in which sparse columns are ordinary ones."""
    types = frame.dtypes.tolist()
    sparse = [at for at, dtype in enumerate(types) if isinstance(dtype, pd.SparseDtype)]
    if sparse:
        frame = frame.copy()
        for at in sparse:
            frame.isetitem(at, frame.iloc[:, at].sparse.to_dense().array)
    return frame


def cast(column: pd.Series, dtype: Any) -> pd.Series:
    """`astype`, except that a category dtype gains at its end the values that it lacks."""
    if isinstance(dtype, pd.CategoricalDtype):
        new = [label for label in column.dropna().unique() if label not in dtype.categories]
        if new:
            dtype = pd.CategoricalDtype([*dtype.categories, *in_order(new)], dtype.ordered)
        # Between unordered category dtypes, astype keeps the old order of categories.
        column = column.astype(object)
    return column.astype(dtype)
