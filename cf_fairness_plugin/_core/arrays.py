"""Array types, and operations on rows and on runs of rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]

MISSING = -(2.0**900)
"""Stands for a missing cell. Unlike NaN it equals itself, so rows compare, sort and merge."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def distinct_rows(rows: NDArray[np.number]) -> tuple[IntArray, IntArray]:
    """Where each distinct row first stands, in sorted order, and each row's place among them."""
    if len(rows) == 1:
        return np.zeros(1, dtype=np.intp), np.zeros(1, dtype=np.intp)
    key = np.zeros(len(rows), dtype=np.int64)
    size = 1
    for column in rows.T:
        values = np.unique(column)
        if size * len(values) >= 2**62:
            ranks, key = np.unique(key, return_inverse=True)
            size = len(ranks)
        key = key * len(values) + np.searchsorted(values, column)
        size *= len(values)
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return first, inverse


def row_keys(rows: FloatArray) -> NDArray[np.uint64]:
    """A 64-bit hash of each row."""
    bits, places = np.ascontiguousarray(rows).view(np.uint64), np.arange(1, rows.shape[1] + 1)
    factors = (places.astype(np.uint64) * _GOLDEN) ** np.uint64(3) | np.uint64(1)
    keys: NDArray[np.uint64] = (bits ^ (bits >> np.uint64(32))) @ factors
    return keys


def merge_equal(rows: FloatArray) -> tuple[IntArray, IntArray]:
    """Positions that hold every distinct row, and each row's place among them. It does not sort."""
    _, first, inverse = np.unique(row_keys(rows), return_index=True, return_inverse=True)
    leader, everyone = first[inverse], np.arange(len(rows))
    copies = np.flatnonzero(leader != everyone)
    collided = copies[(rows[copies] != rows[leader[copies]]).any(axis=1)]
    leader[collided] = collided
    leads = leader == everyone
    return np.flatnonzero(leads), (np.cumsum(leads) - 1)[leader]


def unique_rows(rows: FloatArray) -> FloatArray:
    """The distinct rows, sorted."""
    return rows[distinct_rows(rows)[0]]


def sorted_order(rows: NDArray[np.number]) -> IntArray:
    """The positions that sort the rows, so that the order they came in cannot matter."""
    return np.argsort(distinct_rows(rows)[1], kind="stable")


def in_32_bits(rows: FloatArray) -> NDArray[np.float32]:
    """Rows as DiCE rounds them, for matching copies by value."""
    return np.clip(rows, -1e38, 1e38).astype(np.float32) + np.float32(0)


def runs(counts: IntArray) -> tuple[IntArray, IntArray]:
    """For runs of these lengths laid end to end: each item's run, and its place in the run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def lowest_per_owner(owner: IntArray, cost: FloatArray, count: int = 1) -> IntArray:
    """The positions of each owner's `count` lowest costs, by owner and then by cost."""
    order = np.lexsort((cost, owner))
    place = np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
    return order[place < count]


def members_of(label: IntArray) -> list[IntArray]:
    """The positions that hold each label, for labels from 0 to the largest."""
    if not len(label):
        return []
    return np.split(np.argsort(label, kind="stable"), np.cumsum(np.bincount(label))[:-1])


def slices(
    length: int, width: int | NDArray[Any], cells: int = 2_000_000, least: int = 1
) -> Iterator[slice]:
    """Cut `length` rows into pieces of about `cells` cells.

    `width` may differ for each row. If it does not, a full piece has at least `least` rows.
    """
    if isinstance(width, np.ndarray):
        starts = np.unique((np.cumsum(width) - width) // cells, return_index=True)[1].tolist()
        return map(slice, starts, [*starts[1:], length])
    step = max(least, cells // max(width, 1))
    return (slice(at, at + step) for at in range(0, length, step))


_TAIL = 0.01
"""The share of the training rows, at each end, beyond which distance is paid for as well."""


def bulk_of(values: FloatArray, counts: IntArray | int = 1) -> tuple[float, float]:
    """The 1st and the 99th percentile of sorted values, both rounded inwards to one of them."""
    below = np.cumsum(np.broadcast_to(counts, values.shape))
    ranks = np.ceil((below[-1] - 1) * _TAIL), np.floor((below[-1] - 1) * (1 - _TAIL))
    low, high = values[np.searchsorted(below, ranks, side="right")].tolist()
    # Among two rows, rounding inwards crosses over.
    return min(low, high), max(low, high)


def ratio(total: NDArray[Any], count: NDArray[Any]) -> FloatArray:
    """`total / count`, and NaN where there is nobody to count."""
    result: FloatArray = total / np.where(count > 0, count, np.nan)
    return result
