"""Encode frames as one matrix of numbers, and decode it for the model or for the user."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError, some
from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray
from cf_fairness_plugin._core.checks import suggestion
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.fields import (
    LARGEST_WHOLE,
    Field,
    Number,
    OneHot,
    decoded_like,
    is_short_float,
)
from cf_fairness_plugin._table.labels import UNKNOWN, are_flags, in_order, positions
from cf_fairness_plugin._table.tables import cast, read_table
from cf_fairness_plugin._table.training import Training

Item = TypeVar("Item", bound=tuple[Any, ...])

MAX_CATEGORIES = 10_000
"""For a feature that may change. Any other is only carried, and may have any number."""
_IDENTIFIER_VALUES, _IDENTIFIER_SHARE = 50, 0.9
"""A column with more values than this, and than this share of its rows, is an identifier."""


@dataclass(frozen=True)
class Codec:
    """One field for each column of the matrix. `columns` are the frame's, in training order.

    The fields go by their names, so that no draw or tie depends on the order of a table's columns.
    """

    fields: tuple[Field, ...]
    columns: tuple[str, ...]

    def encode(self, argument: str, frame: pd.DataFrame, *, strict: bool = True) -> FloatArray:
        """Encode a frame. Unless `strict`, an unseen category gets a negative code."""
        return self._encoded(argument, read_table(argument, frame, self.columns), strict)

    def read(
        self, argument: str, frame: pd.DataFrame, movable: Sequence[int]
    ) -> tuple[Codec, FloatArray]:
        """A codec `including` the categories of a frame from `read_table`, and the frame's rows."""
        rows = self._encoded(argument, frame, strict=False)
        coded = [j for j, field in enumerate(self.fields) if not isinstance(field, Number)]
        if not (rows[:, coded] == UNKNOWN).any():
            return self, rows
        codec = self.including(argument, frame, movable)
        return codec, codec._encoded(argument, frame, strict=True)

    def _encoded(self, argument: str, frame: pd.DataFrame, strict: bool) -> FloatArray:
        if all(isinstance(field, Number) for field in self.fields) and all(
            isinstance(dtype, np.dtype) and (dtype.kind in "iu" or dtype == np.float64)
            for dtype in frame.dtypes.tolist()
        ):
            # Taking columns out one by one would be most of the time for a few rows.
            at = frame.columns.get_indexer_for(self._names)
            rows: FloatArray = frame.to_numpy(np.float64).take(at, axis=1)
            if not (np.abs(rows) >= LARGEST_WHOLE).any():
                return np.where(np.isnan(rows), MISSING, rows)
        return np.column_stack([f.encode(argument, frame, strict=strict) for f in self.fields])

    def including(self, argument: str, frame: pd.DataFrame, movable: Sequence[int]) -> Codec:
        """The same codec, with a code for each of the frame's categories that has none."""
        fields = [
            field.including(argument, frame, mutable=j in movable)
            if isinstance(field, Category)
            else field
            for j, field in enumerate(self.fields)
        ]
        return replace(self, fields=tuple(fields))

    def in_training_types(self) -> Codec | None:
        """The codec that gives floats the training data's width, if this one does not."""
        other = {
            j: replace(field, dtype=field.trained_dtype)
            for j, field in enumerate(self.fields)
            if isinstance(field, Number) and field.dtype != field.trained_dtype
        }
        fields = tuple(other.get(j, field) for j, field in enumerate(self.fields))
        return replace(self, fields=fields) if other else None

    def decode(self, points: FloatArray) -> pd.DataFrame:
        """A new frame in the types that the model was trained on. It shares no memory."""
        columns: dict[str, Any] = {}
        for field, values in zip(self.fields, np.ascontiguousarray(points.T), strict=True):
            columns |= field.decode(values)
        cells = [columns[name] for name in self.columns]
        if all(isinstance(one, np.ndarray) and one.dtype == cells[0].dtype for one in cells):
            # One array is much quicker for pandas to wrap, and for a model to take out again.
            return pd.DataFrame(np.array(cells).T, columns=self._index.copy(), copy=False)
        return pd.DataFrame(dict(zip(self.columns, cells, strict=True)), copy=False)

    def restore(self, points: FloatArray, like: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
        """A frame in the types of `like`, wherever those can hold the values."""
        columns: dict[str, pd.Series] = {}
        for field, values in zip(self.fields, points.T, strict=True):
            columns |= decoded_like(field, values, like)
        return pd.DataFrame({name: columns[name] for name in self.columns}).set_axis(index)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.columns)

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index([field.name for field in self.fields])

    def field_of(self, argument: str, name: str) -> int:
        """The position of the field that has this name, or holds this column."""
        if named := self.fields_named([name]):
            return named[0]
        raise _not_a_feature(argument, name, self.columns)

    @cached_property
    def _given_place(self) -> list[int]:
        """Where each field's first column stands among `columns`."""
        place = {name: at for at, name in enumerate(self.columns)}
        return [place[field.columns[0]] for field in self.fields]

    @cached_property
    def as_given(self) -> IntArray:
        """The fields' positions in the order of `columns`, which is how users see them."""
        return np.argsort(self._given_place)

    def in_given_order(self, items: Iterable[Item]) -> list[Item]:
        """Items that each start with a field's position, in the order of `columns`."""
        return sorted(items, key=lambda item: self._given_place[item[0]])

    def fields_named(self, names: Iterable[str]) -> list[int]:
        """The positions of the fields that have any of these names, or hold such a column."""
        wanted = set(names)
        return [j for j, field in enumerate(self.fields) if wanted & {field.name, *field.columns}]


def fit_codec(
    training: Training,
    rows: pd.DataFrame,
    ordinal: Mapping[str, Sequence[Any]],
    one_hot: Sequence[Sequence[str]],
    directed: Collection[str],
    special: Mapping[str, Sequence[Any]],
) -> tuple[Codec, FloatArray]:
    """The codec for the training data and the user's `rows`, and the encoded training data.

    A category is coded by rank if it is `ordinal`, or if its type has an order and it is among the
    `directed`, whose rules need one. Its `special` values have no rank.
    """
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
                order = ordinal.get(name) or _order_of_type(frame[name], rows[name])
                ranked = bool(order) and (name in ordinal or name in directed)
                codes = special.get(name, ())
                fields.append(_category(frame[name], rows[name], order, ranked, codes, training))
        elif name == group_of[name][0]:
            taken = {*columns, *(field.name for field in fields)}
            fields.append(_one_hot(group_of[name], frame, taken))
            if not training.has_rows:
                turn = np.arange(len(frame), dtype=np.float64) % len(group_of[name])
                frame = frame.assign(**fields[-1].decode(turn))
    codec = Codec(tuple(sorted(fields, key=lambda field: str(field.name))), columns)
    return codec, codec.encode("data's dataframe", frame)


def codec_of(frame: pd.DataFrame) -> Codec:
    """A codec from one frame alone, in which every numeric column is a number."""
    fields: list[Field] = []
    for name, column in frame.items():
        if column.dtype.kind in "iuf":
            fields.append(_number(column, column))
        else:
            labels, order = in_order(column.dropna().unique()), _order_of_type(column, column)
            typed = pd.Series(labels, dtype=column.dtype)
            fields.append(Category(name, tuple(labels), typed, order=tuple(order)))
    return Codec(tuple(fields), tuple(frame.columns))


def check_categories(codec: Codec, movable: Sequence[int], rows: int) -> None:
    """Refuse a category that may change, if it has too many values to choose among."""
    many = [
        field
        for field in (codec.fields[j] for j in movable)
        if isinstance(field, Category)
        and (field.like_identifier or len(field.typed) > MAX_CATEGORIES)
    ]
    if many:
        others = f" The same goes for {some([field.name for field in many[1:]])}."
        raise InputError(
            f"data treats {many[0].name!r} as a category, but it has {len(many[0].typed):,} "
            f"different values in {rows:,} rows. List it in rules.immutable if it may not "
            "change, or in continuous_features if it is a number, or merge its rare values."
            + (others if many[1:] else "")
        )


def _number(trained: pd.Series, given: pd.Series) -> Number:
    """Whole numbers get the training column's type, and floats the width of the user's table.

    The model must see a float as the user will get it back, rounded no more and no less.
    """
    own = _numpy_type(trained) if trained.dtype.kind in "iuf" else np.dtype(np.float64)
    short = is_short_float(given.dtype)
    dtype = _numpy_type(given) if short else np.dtype(np.float64)
    if own.kind != "f" and not (short and given.fillna(0.5).mod(1).any()):
        dtype = own
    return Number(trained.name, dtype, own, are_flags(trained.dropna().unique()))


def _numpy_type(column: pd.Series) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(getattr(column.dtype, "numpy_dtype", column.dtype))
    return dtype


def _order_of_type(trained: pd.Series, given: pd.Series) -> Sequence[Any]:
    """The order of an ordered categorical or of a flag, and otherwise none."""
    for column in (trained, given):
        if getattr(column.dtype, "ordered", False):
            return list(column.cat.categories)
    return (0, 1) if are_flags(trained.dropna().unique()) else ()


def _category(
    trained: pd.Series,
    given: pd.Series,
    order: Sequence[Any],
    ranked: bool,
    special: Sequence[Any],
    training: Training,
) -> Category:
    name = trained.name
    labels = in_order(trained.dropna().unique())
    most = max(_IDENTIFIER_VALUES, _IDENTIFIER_SHARE * trained.count())
    like_identifier = training.has_rows and len(labels) > most
    is_special = positions(pd.Series(order, dtype=object), special) >= 0
    order = [label for label, skipped in zip(order, is_special, strict=True) if not skipped]
    coded = [*order, *special] if ranked else labels
    seen = _by_rank(name, labels, coded) if ranked else dict(enumerate(labels))
    labels = [seen.get(code, label) for code, label in enumerate(coded)]
    typed = pd.Series(list(seen.values()), index=list(seen), dtype=trained.dtype)
    # Models with native categories need the dtype, even where `Data` was given plain text.
    if isinstance(given.dtype, pd.CategoricalDtype) and pd.api.types.is_string_dtype(typed):
        typed = typed if typed.dtype == "category" else cast(typed, given.dtype)
    gaps = trained[trained.isna()]
    gap = gaps.iloc[0] if len(gaps) else np.nan
    declared = tuple(getattr(trained.dtype, "categories", ()))
    return Category(
        name, tuple(labels), typed, gap, tuple(order), ranked, like_identifier, declared
    )


def _by_rank(name: str, labels: list[Any], order: Sequence[Any]) -> dict[int, Any]:
    """The training data's labels by their declared ranks, lowest first."""
    ranked: dict[int, Any] = {}
    for rank, label in zip(positions(pd.Series(labels, dtype=object), order), labels, strict=True):
        if rank < 0 or rank in ranked:
            raise InputError(
                f"rules.ordinal[{name!r}] leaves out {label!r}, which the training data has. "
                f"List every value, lowest first, in place of {list(order)}, or name it in "
                "rules.special_values if it has no rank."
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


def _not_a_feature(argument: str, name: str, columns: Sequence[str]) -> InputError:
    return InputError(
        f"{argument} names {name!r}, which is not a feature. {suggestion(name, columns)}"
    )
