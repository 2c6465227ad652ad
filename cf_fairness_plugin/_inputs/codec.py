"""Encode frames as one matrix of numbers, and decode it for the model or for the user."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError, suggestion
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._inputs.fields import Category, Field, Number, OneHot, is_short_float
from cf_fairness_plugin._inputs.labels import in_order, positions
from cf_fairness_plugin._inputs.tables import check_table, dense
from cf_fairness_plugin._inputs.training import Training

MAX_CATEGORIES = 10_000


@dataclass(frozen=True)
class Codec:
    """One field for each column of the matrix. `columns` are the frame's, in training order."""

    fields: tuple[Field, ...]
    columns: tuple[str, ...]

    def encode(self, argument: str, frame: pd.DataFrame, *, strict: bool = True) -> FloatArray:
        """Encode a frame. Unless `strict`, an unseen category gets a negative code."""
        check_table(argument, frame, list(self.columns))
        frame = dense(frame)
        return np.column_stack([f.encode(argument, frame, strict=strict) for f in self.fields])

    def decode(self, points: FloatArray) -> pd.DataFrame:
        """A new frame in the types that the model was trained on. It shares no memory."""
        columns: dict[str, Any] = {}
        for field, values in zip(self.fields, np.ascontiguousarray(points.T), strict=True):
            columns |= field.decode(values)
        return pd.DataFrame({name: columns[name] for name in self.columns}, copy=False)

    def restore(self, points: FloatArray, like: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
        """A frame in the types of `like`, wherever those can hold the values."""
        frame = self.decode(points)
        for field, values in zip(self.fields, points.T, strict=True):
            if all(frame[name].dtype == like[name].dtype for name in field.columns):
                continue
            try:
                cast = pd.DataFrame({n: _cast(frame[n], like[n].dtype) for n in field.columns})
            except (TypeError, ValueError, OverflowError):
                continue
            if np.array_equal(field.encode("", cast, strict=False), values):
                frame[list(field.columns)] = cast
        return frame.set_axis(index)

    def field_of(self, argument: str, name: str) -> int:
        """The position of the field that has this name, or holds this column."""
        if named := self.fields_named([name]):
            return named[0]
        raise _not_a_feature(argument, name, self.columns)

    def fields_named(self, names: Iterable[str]) -> list[int]:
        """The positions of the fields that have any of these names, or hold such a column."""
        wanted = set(names)
        return [j for j, field in enumerate(self.fields) if wanted & {field.name, *field.columns}]


def fit_codec(
    training: Training,
    rows: pd.DataFrame,
    ordinal: Mapping[str, Sequence[Any]],
    one_hot: Sequence[Sequence[str]],
) -> tuple[Codec, FloatArray]:
    """The codec for the training data and the user's `rows`, and the encoded training data."""
    frame = training.frame
    columns = tuple(frame.columns)
    group_of = {name: tuple(group) for group in one_hot for name in group}
    for argument, names in (("rules.ordinal", ordinal), ("rules.one_hot", group_of)):
        for name in names:
            if name not in columns:
                raise _not_a_feature(argument, name, columns)
    fields: list[Field] = []
    for name in columns:
        if name not in group_of:
            continuous = name in training.continuous and name not in ordinal
            if continuous:
                fields.append(_number(frame[name], rows[name]))
            else:
                fields.append(_category(frame[name], rows[name], ordinal.get(name), training))
        elif name == group_of[name][0]:
            taken = {*columns, *(field.name for field in fields)}
            fields.append(_one_hot(group_of[name], frame, taken))
            if not training.has_rows:
                turn = np.arange(len(frame), dtype=np.float64) % len(group_of[name])
                frame = frame.assign(**fields[-1].decode(turn))
    codec = Codec(tuple(fields), columns)
    return codec, codec.encode("data's dataframe", frame)


def _number(trained: pd.Series, given: pd.Series) -> Number:
    """The model must see a number as the user will get it back, rounded no more and no less."""
    if is_short_float(given.dtype):
        return Number(trained.name, np.dtype(getattr(given.dtype, "numpy_dtype", given.dtype)))
    # A change within wider bounds may not fit a short integer.
    return Number(trained.name, np.dtype(np.int64 if trained.dtype.kind in "iu" else np.float64))


def _category(
    trained: pd.Series, given: pd.Series, order: Sequence[Any] | None, training: Training
) -> Category:
    name = trained.name
    labels = list(trained.dropna().unique())
    like_identifier = training.has_rows and len(labels) > max(50, 0.9 * trained.count())
    if like_identifier or len(labels) > MAX_CATEGORIES:
        raise InputError(
            f"data treats {name!r} as a category, but it has {len(labels):,} different values in "
            f"{len(trained):,} rows. Drop it if it is an identifier, list it in "
            f"continuous_features if it is a number, or merge its rare values."
        )
    labels = in_order(labels)
    seen = dict(enumerate(labels)) if order is None else _by_rank(name, labels, order)
    labels = [seen.get(code, label) for code, label in enumerate(order or labels)]
    typed = pd.Series(list(seen.values()), index=list(seen), dtype=trained.dtype)
    # Models with native categories need the dtype, even where `Data` was given plain text.
    if isinstance(given.dtype, pd.CategoricalDtype) and pd.api.types.is_string_dtype(typed):
        typed = typed if typed.dtype == "category" else _cast(typed, given.dtype)
    gaps = trained[trained.isna()]
    return Category(name, tuple(labels), typed, gaps.iloc[0] if len(gaps) else np.nan)


def _by_rank(name: str, labels: list[Any], order: Sequence[Any]) -> dict[int, Any]:
    """The training data's labels by their declared ranks, lowest first."""
    ranked: dict[int, Any] = {}
    for rank, label in zip(positions(pd.Series(labels, dtype=object), order), labels, strict=True):
        if rank < 0 or rank in ranked:
            raise InputError(
                f"rules.ordinal[{name!r}] leaves out {label!r}, which the training data has. "
                f"List every value, lowest first, in place of {list(order)}."
            )
        ranked[int(rank)] = label
    return dict(sorted(ranked.items()))


def _one_hot(columns: tuple[str, ...], frame: pd.DataFrame, taken: set[str]) -> OneHot:
    name = str(columns[0]).rpartition("_")[0]
    while not all(str(column).startswith(f"{name}_") for column in columns) and name:
        name = name.rpartition("_")[0]
    if not name or name in taken:
        name = "|".join(map(str, columns))
    return OneHot(name, columns, tuple(frame[column].dtype for column in columns))


def _cast(column: pd.Series, dtype: Any) -> pd.Series:
    if isinstance(dtype, pd.CategoricalDtype):
        new = [label for label in column.dropna().unique() if label not in dtype.categories]
        if new:
            dtype = pd.CategoricalDtype([*dtype.categories, *in_order(new)], dtype.ordered)
        # Between unordered category dtypes, astype keeps the old order of categories.
        column = column.astype(object)
    return column.astype(dtype)


def _not_a_feature(argument: str, name: str, columns: Sequence[str]) -> InputError:
    return InputError(
        f"{argument} names {name!r}, which is not a feature. {suggestion(name, columns)}"
    )
