"""Frames as JSON values, with their types and every digit.

pandas' own JSON rounds floats to 15 digits and refuses a repeated index.
"""

from __future__ import annotations

import datetime
import decimal
import math
import re
import uuid
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError, plain

# JSON lacks these types, and each is rebuilt from its own text. Subclasses come first.
_AS_TEXT: dict[str, tuple[type, Any]] = {
    "float": (float, float),
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "timedelta": (datetime.timedelta, pd.Timedelta),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
}
_MOST_KINDS = 50
"""More categories than this may be names or identifiers, of people who are not in the frame."""


def write_frame(frame: pd.DataFrame) -> dict[str, Any]:
    """A frame as lists and dicts, less the unused labels of its index and of long categoricals."""
    return {
        "index": _write_index(frame.index),
        "columns": _write_index(frame.columns),
        "data": [_write_array(column) for _, column in frame.items()],
    }


def read_frame(written: dict[str, Any]) -> pd.DataFrame:
    """The frame that `write_frame` was given."""
    index = _read_index(written["index"])
    columns = dict(enumerate(map(_read_array, written["data"])))
    frame = pd.DataFrame(columns, index=range(len(index)))
    return frame.set_axis(index).set_axis(_read_index(written["columns"]), axis=1)


def _write_index(index: pd.Index) -> dict[str, Any]:
    names = [_write_value(name) for name in index.names]
    if not isinstance(index, pd.MultiIndex):
        return {"names": names, "values": _write_array(index)}
    index = index.remove_unused_levels()
    levels = [_write_array(level) for level in index.levels]
    return {"names": names, "levels": levels, "codes": [codes.tolist() for codes in index.codes]}


def _read_index(written: dict[str, Any]) -> pd.Index:
    def flat(array: dict[str, Any]) -> pd.Index:
        values = _read_array(array)
        return pd.Index(values, dtype=values.dtype, tupleize_cols=False)

    names = [_read_value(name) for name in written["names"]]
    if "levels" not in written:
        return flat(written["values"]).rename(names[0])
    return pd.MultiIndex(
        [flat(level) for level in written["levels"]], written["codes"], names=names
    )


def _write_array(array: pd.Series | pd.Index) -> dict[str, Any]:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        labels = array.array
        if isinstance(array, pd.Index) or len(dtype.categories) > _MOST_KINDS:
            labels = labels.remove_unused_categories()
        categories, codes = _write_array(labels.categories), labels.codes.tolist()
        return {"categories": categories, "ordered": bool(dtype.ordered), "codes": codes}
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        # Most cells are plain numbers, which need no look at their type.
        numbers = [v if math.isfinite(v) else _write_value(v) for v in array.tolist()]
        return {"dtype": str(dtype), "values": numbers}
    values = array.astype(str) if isinstance(dtype, pd.PeriodDtype) else array
    return {
        "dtype": _type_name(dtype),
        "values": [_write_value(value) for value in values.tolist()],
    }


def _type_name(dtype: Any) -> str:
    """A name from which pandas rebuilds the type. Its own name for a type does not always work."""
    if isinstance(dtype, pd.ArrowDtype) and str(dtype) == "string[pyarrow]":
        return "utf8[pyarrow]"
    if not isinstance(dtype, pd.DatetimeTZDtype):
        return str(dtype)
    zone = re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"dateutil/\1", str(dtype.tz))
    name = f"datetime64[{dtype.unit}, {zone}]"
    try:
        pd.api.types.pandas_dtype(name)
    except TypeError:
        # A zone without a name is lost, but the instants are kept.
        return f"datetime64[{dtype.unit}, UTC]"
    return name


def _read_array(written: dict[str, Any]) -> pd.Series:
    if "categories" in written:
        categories = _read_array(written["categories"])
        dtype = pd.CategoricalDtype(
            pd.Index(categories, dtype=categories.dtype), written["ordered"]
        )
        return pd.Series(pd.Categorical.from_codes(list(map(int, written["codes"])), dtype=dtype))
    return pd.Series([_read_value(value) for value in written["values"]], dtype=written["dtype"])


def _write_value(value: Any) -> Any:
    value = plain(value)
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, tuple):
        return {"tuple": [_write_value(item) for item in value]}
    if isinstance(value, pd.Interval):
        return {"interval": [_write_value(value.left), _write_value(value.right), value.closed]}
    for tag, (kind, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {tag: str(value)}
    raise InputError(
        f"The audit holds {value!r}, a {type(value).__name__}, which cannot be saved. "
        "Turn the table's index or that column into text before the audit."
    )


def _read_value(written: Any) -> Any:
    if not isinstance(written, dict):
        return written
    ((tag, content),) = written.items()
    if tag == "tuple":
        return tuple(map(_read_value, content))
    if tag == "interval":
        return pd.Interval(*map(_read_value, content))
    return _AS_TEXT[tag][1](content)
