"""How one feature goes between a frame's columns and one column of numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.labels import ABSENT, UNKNOWN, cell, positions
from cf_fairness_plugin._table.tables import cast

LARGEST = 1e100
LARGEST_WHOLE = 2**53


def is_short_float(dtype: Any) -> bool:
    """Whether a dtype is a float of fewer than 64 bits."""
    return bool(dtype.kind == "f" and dtype.itemsize < 8)


def as_float64(numbers: pd.Series) -> FloatArray:
    """A new array, in which float32's 0.1 is 0.1 and not 0.10000000149."""
    values: FloatArray
    if is_short_float(numbers.dtype):
        short = numbers.to_numpy(dtype=f"f{numbers.dtype.itemsize}", na_value=np.nan)
        distinct, inverse = np.unique(short, return_inverse=True)
        values = distinct.astype(str).astype(np.float64)[inverse]
    elif isinstance(numbers.dtype, np.dtype) and numbers.dtype.kind in "biuf":
        values = numbers.to_numpy().astype(np.float64)
    else:
        values = numbers.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    return values


def read_numbers(argument: str, column: pd.Series) -> FloatArray:
    """A column as float64, with MISSING for its gaps."""
    numbers = column
    if column.dtype.kind not in "iuf" and not pd.api.types.is_numeric_dtype(column):
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
    values = as_float64(numbers)
    absent = np.isnan(values)
    if numbers is not column and (unread := absent & column.notna().to_numpy()).any():
        raise InputError(
            f"{argument} has {cell(column, unread)}, which is not a number. "
            "Convert the column, or leave it out of continuous_features."
        )
    limit = LARGEST_WHOLE if numbers.dtype.kind in "iu" else LARGEST
    if (beyond := np.abs(values) >= limit).any():
        raise InputError(
            f"{argument} has {cell(column, beyond)}. Numbers must lie within {limit:.3g} of zero: "
            "rescale the column, or mark the value as missing."
        )
    values[absent] = MISSING
    return values


@dataclass(frozen=True)
class Number:
    """A continuous feature, coded as itself."""

    name: str
    dtype: np.dtype[Any]
    """The type that the model gets, wherever the values fit."""
    trained_dtype: np.dtype[Any]
    is_flag: bool = False
    """Whether every training value is 0 or 1."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    def encode(self, argument: str, frame: pd.DataFrame, *, strict: bool) -> FloatArray:
        return read_numbers(argument, frame[self.name])

    def decode(self, values: FloatArray) -> dict[str, Any]:
        if self.dtype.kind != "f" and np.abs(values).max(initial=0) < LARGEST_WHOLE:
            whole = values.astype(np.int64)
            if (whole == values).all():
                short = whole.astype(self.dtype, copy=False)
                return {self.name: short if short is whole or (short == whole).all() else whole}
        floats = np.where(values == MISSING, np.nan, values)
        return {
            self.name: floats.astype(self.dtype, copy=False) if self.dtype.kind == "f" else floats
        }


@dataclass(frozen=True)
class OneHot:
    """Dummy columns that encode one category, coded by the column that is set."""

    name: str
    columns: tuple[str, ...]
    dtypes: tuple[Any, ...]
    is_flag = False
    ranked = False

    @property
    def labels(self) -> tuple[str, ...]:
        """The last is the baseline of an encoding that dropped one column."""
        return (*self.columns, "(none)")

    def encode(self, argument: str, frame: pd.DataFrame, *, strict: bool) -> FloatArray:
        flags = np.column_stack([positions(frame[name], (0, 1)) for name in self.columns])
        absent = (flags == ABSENT).all(axis=1)
        broken = ~absent & ((flags < 0).any(axis=1) | (flags.sum(axis=1) > 1))
        if strict and broken.any():
            row = frame[list(self.columns)].iloc[[int(np.argmax(broken))]]
            raise InputError(
                f"{argument} has {row.to_dict('records')[0]} in row {row.index.tolist()[0]!r}, but "
                "rules.one_hot says that these encode one category. Set one to 1 and the rest to 0."
            )
        codes = np.where(flags.any(axis=1), flags.argmax(axis=1), len(self.columns))
        return np.where(absent, MISSING, np.where(broken, UNKNOWN, codes))

    def decode(self, values: FloatArray) -> dict[str, Any]:
        absent = values == MISSING
        columns = {}
        for code, (name, dtype) in enumerate(zip(self.columns, self.dtypes, strict=True)):
            off_and_on = pd.Series([0, 1]).astype(dtype).array
            flags = np.where(absent, ABSENT, values == code)
            columns[name] = off_and_on.take(flags, allow_fill=bool(absent.any()))
        return columns


Field = Number | Category | OneHot


def decoded_like(field: Field, values: FloatArray, like: pd.DataFrame) -> dict[str, pd.Series]:
    """A field's columns in the types of `like` if those hold the values, or else the model's."""
    columns = {name: pd.Series(cells) for name, cells in field.decode(values).items()}
    types = {name: like[name].dtype for name in columns}
    if all(column.dtype == types[name] for name, column in columns.items()):
        return columns
    if isinstance(field, Number) and is_short_float(field.dtype):
        # Widened, the model's float32 would gain digits that the point does not have.
        columns = {field.name: pd.Series(as_float64(columns[field.name]))}
    try:
        retyped = {name: cast(column, types[name]) for name, column in columns.items()}
    except (TypeError, ValueError, OverflowError):
        return columns
    is_exact = np.array_equal(field.encode("", pd.DataFrame(retyped), strict=False), values)
    return retyped if is_exact else columns
