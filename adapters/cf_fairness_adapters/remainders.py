"""What DiCE's copy of the training rows loses, kept so that the exact rows can be rebuilt.

DiCE cuts numbers to 32 bits and writes categories as text. A plain second copy of the rows would
be simpler, but people remove rows from `data_df` before they share a `Data`, and the copy would
give those rows away. So only two things are kept:

- for each column, its type and its decimal places, which bring back nearly every cell;
- for any other cell, its remainder: the difference from what those give. A remainder says nothing
  without DiCE's own cell, and it is found by a hash of DiCE's row, so it follows that row through
  sorting and slicing.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_adapters.errors import InputError

_SAMPLE = 1_000
"""The cells that choose a column's decimal places. A poor choice only costs more remainders."""
_MOST_DECIMALS = 9


class Lost(TypedDict):
    """What one `Data` has lost. It is a plain dict, so that a pickle opens without the plugin."""

    dtypes: dict[str, Any]
    decimals: dict[str, int | None]
    """The decimal places of each float column, or None where it was no wider than DiCE's."""
    labels: dict[str, pd.Series]
    """For each categorical column, the values that cannot be parsed from their text, by text."""
    remainders: pd.DataFrame
    """The rows and columns that have any remainder, indexed by a hash of DiCE's row."""


def what_is_lost(exact: pd.DataFrame, kept: pd.DataFrame, continuous: Sequence[str]) -> Lost:
    """Compare the user's feature columns with DiCE's copy of them."""
    lost = Lost(dtypes={}, decimals={}, labels={}, remainders=pd.DataFrame())
    remainders, overflowed = {}, False
    for name in exact:
        own = exact[name]
        own = own.sparse.to_dense() if isinstance(own.dtype, pd.SparseDtype) else own
        lost["dtypes"][name] = own.dtype
        if name not in continuous:
            lost["labels"][name], remainder = _lost_labels(own, kept[name])
        elif own.dtype.kind == "f":
            decimals = lost["decimals"][name] = _decimals(own)
            remainder = _bits(own) - _bits(_unrounded(kept[name], decimals))
        else:
            remainder = own.to_numpy(np.int64) - kept[name].to_numpy(np.int64)
            overflowed |= bool(remainder.any())
        if remainder.any():
            remainders[name] = pd.to_numeric(remainder, downcast="integer")
    if remainders:
        table, (by_value, by_label) = pd.DataFrame(remainders), _keys(kept)
        # Rows that DiCE's copy has made alike are told apart by their index.
        alike = table.groupby(by_value).transform("first").ne(table).any(axis=1)
        table.index = np.where(np.isin(by_value, by_value[alike]), by_label, by_value)
        # An integer that overflowed is nowhere near its true value. Keeping the zeros too lets
        # `rebuilt` tell a row that needs no remainder from one that it cannot trace.
        lost["remainders"] = table[~table.index.duplicated() & (table.any(axis=1) | overflowed)]
    return lost


def only_for(lost: Lost, kept: Any) -> Lost:
    """The part of `lost` that belongs to rows that `kept` still has."""
    if not isinstance(kept, pd.DataFrame) or not kept.columns.is_unique:
        kept = pd.DataFrame()
    at = _places(lost, kept)
    labels = {
        name: known[known.index.isin(kept.get(name, []))].copy() if len(known) else known
        for name, known in lost["labels"].items()
    }
    remainders = lost["remainders"].take(np.unique(at[at >= 0]))
    # A model may go by a category's place in its dtype, so those stay whole while any row does.
    dtypes = {
        name: pd.CategoricalDtype(dtype.categories.take([]), dtype.ordered)
        if isinstance(dtype, pd.CategoricalDtype) and not len(kept)
        else dtype
        for name, dtype in lost["dtypes"].items()
    }
    return {**lost, "dtypes": dtypes, "labels": labels, "remainders": remainders}


def rebuilt(lost: Lost, kept: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The columns as the user gave them. A column that the user has replaced stays as it is."""
    at, columns = _places(lost, kept), {}
    for name in names:
        column, dtype = kept[name].reset_index(drop=True), lost["dtypes"].get(name)
        remainder = np.zeros(len(kept), dtype=np.int64)
        if name in lost["remainders"]:
            remainder[at >= 0] = lost["remainders"][name].to_numpy()[at[at >= 0]]
        if name in lost["labels"]:
            if column.dtype == "category" and column.cat.categories.inferred_type == "string":
                column = _labelled(column, remainder, lost["labels"][name], dtype)
        elif name in lost["decimals"]:
            if column.dtype == np.float32:
                bits = _bits(_unrounded(column, lost["decimals"][name])) + remainder
                column = pd.Series(bits.view(np.float64)).astype(dtype)
        elif dtype is not None and column.dtype == np.int32:
            if name in lost["remainders"] and (at < 0).any():
                raise InputError(
                    f"Column {name!r} holds numbers too large for the 32-bit copy in data, whose "
                    "data_df has been edited. Make a new dice_ml.Data from the rows that you want."
                )
            column = pd.Series(column.to_numpy() + remainder, copy=False)
            if dtype != np.int64 and (column.astype(dtype) == column).all():
                column = column.astype(dtype)
        columns[name] = column
    return pd.DataFrame(columns).set_axis(kept.index)


def _keys(kept: pd.DataFrame) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """A hash of each of DiCE's rows, and one that also tells equal rows apart."""
    by_value = pd.util.hash_pandas_object(kept, index=False).to_numpy()
    marks = pd.DataFrame({"row": by_value, "label": pd.util.hash_pandas_object(kept.index).array})
    marks["turn"] = marks.groupby(["row", "label"]).cumcount()
    return by_value, pd.util.hash_pandas_object(marks, index=False).to_numpy()


def _places(lost: Lost, kept: pd.DataFrame) -> NDArray[np.intp]:
    """Each row's position among the remainders, or -1."""
    known, names = lost["remainders"].index, list(lost["dtypes"])
    if not len(known) or not set(names) <= set(kept.columns):
        return np.full(len(kept), -1)
    by_value, by_label = map(known.get_indexer, _keys(kept[names]))
    places: NDArray[np.intp] = np.where(by_label >= 0, by_label, by_value)
    return places


def _bits(values: Any) -> NDArray[np.int64]:
    """Floats as integers, whose differences are exact."""
    return np.ascontiguousarray(values, dtype=np.float64).view(np.int64)


def _unrounded(short: Any, decimals: int | None) -> NDArray[np.float64]:
    """Each float32 as the number with these decimal places that it was rounded from, if any."""
    wide = np.asarray(short, dtype=np.float64)
    if decimals is None:
        return wide
    rounded = np.round(wide, decimals)
    return np.where(rounded.astype(np.float32) == wide, rounded, wide)


def _decimals(exact: pd.Series) -> int | None:
    """The decimal places that bring back the most cells."""
    if exact.dtype != np.float64:
        return None
    sample = exact.dropna().to_numpy()
    sample = sample[:: len(sample) // _SAMPLE + 1]
    short = np.clip(sample, -1e38, 1e38).astype(np.float32)
    return max(range(_MOST_DECIMALS + 1), key=lambda n: (_unrounded(short, n) == sample).sum())


def _lost_labels(exact: pd.Series, kept: pd.Series) -> tuple[pd.Series, NDArray[np.int64]]:
    """The values that cannot be parsed from their text, and each cell's remainder.

    Several values may have one text, as None and "None" do. The remainder says which one it is.
    """
    kinds = exact.map(type) if exact.dtype == object else exact.isna()
    cells = pd.DataFrame({"text": pd.factorize(kept)[0], "kind": pd.factorize(kinds)[0]})
    first = cells.drop_duplicates()
    variant = first.groupby("text").cumcount().to_numpy(np.int64)
    texts, values = kept.iloc[first.index].astype(object), exact.iloc[first.index]
    parses = [
        type(read) is type(value) and (read is value or (read == value) is True)
        for read, value in zip(_parsed(texts, exact.dtype), values, strict=True)
    ]
    unparsed = texts.notna().to_numpy() & (
        ~np.array(parses, dtype=bool) | first["text"].duplicated(keep=False).to_numpy()
    )
    labels = pd.Series(
        list(values[unparsed]), pd.Index(texts[unparsed], dtype=object), dtype=object
    )
    return labels, variant[cells.groupby(["text", "kind"], sort=False).ngroup()]


def _labelled(
    kept: pd.Series, remainder: NDArray[np.int64], labels: pd.Series, dtype: Any
) -> pd.Series:
    """The categories behind DiCE's text."""
    kept = kept.cat.remove_unused_categories()
    texts, codes = pd.Series(kept.cat.categories, dtype=object), kept.cat.codes.to_numpy()
    values = np.fromiter([*_parsed(texts, dtype), np.nan], dtype=object)[codes]
    variants = labels.groupby(labels.index.to_numpy()).cumcount().to_numpy()
    for variant in np.unique(variants):
        known = labels[variants == variant]
        at = np.append(known.index.get_indexer(texts), -1)[codes]
        found = (at >= 0) & (remainder == variant)
        values[found] = known.to_numpy()[at[found]]
    column = pd.Series(values, dtype=object)
    if isinstance(dtype, pd.CategoricalDtype) and not column.dropna().isin(dtype.categories).all():
        return column.astype("category")
    with suppress(TypeError, ValueError, OverflowError):
        return column.astype(dtype)
    return column


def _parsed(texts: pd.Series, dtype: Any) -> list[Any]:
    """Texts as values of a dtype, or as they are if it cannot read them."""
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    if dtype.kind in "iufM":
        with suppress(TypeError, ValueError, OverflowError, NotImplementedError):
            return list(texts.astype(dtype))
    return list(texts)
