"""How finely a numeric feature's values lie."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, bulk_of, in_32_bits
from cf_fairness_plugin._table.fields import as_float64

_STRAY_ROWS = 0.02
"""The share of the rows that may have more decimal places than the column is taken to have."""
_IMPUTED_VALUES = 10
"""Filling gaps with a mean, or with one for each group, adds about this many finer values."""
_MOST_PLACES = 22
"""Higher powers of ten are not exact as floats."""
_UNROUNDED = 99
"""Stands for the places of a value that has too many digits to count."""
_ROWS_A_VALUE, _STEPS_APART, _MOST_VALUES = 5, 3, 1_000


def precision_of(values: FloatArray, counts: IntArray) -> tuple[int, bool]:
    """The decimal places that nearly all rows have, and whether they are unrounded.

    `values` are distinct and sorted, and `counts` says how many rows have each.
    Zeros have every precision, so they do not vote. A minority that holds only a few values, each
    two places finer than the rest, is taken for imputed means. Unrounded values get enough places
    for a million steps across the bulk of them.
    """
    places = _places(values)
    for decimals in np.unique(places[places != _UNROUNDED]).tolist():
        finer = places > decimals
        stray = counts[finer].sum() <= _STRAY_ROWS * counts[values != 0].sum()
        imputed = (
            finer.sum() <= _IMPUTED_VALUES
            and (places[finer] >= decimals + 2).all()
            and (~finer).sum() > 1
            and counts[finer].sum() < counts[~finer].sum()
        )
        if stray or imputed:
            return decimals, False
    low, high = bulk_of(values, counts)
    span = high - low or float(np.ptp(values)) or abs(high)
    return min(6 - int(np.floor(np.log10(span))), 290), True


def is_discrete(values: FloatArray, counts: IntArray, decimals: int) -> bool:
    """Whether a column has a list of values, like a term of 180, 240 or 360 months.

    It has if its values repeat, and those that do all lie several steps of its last decimal place
    apart. The commonest is not counted, since a column of amounts may be mostly zero.
    """
    others, gaps = len(values) - 1, np.diff(values[counts > 1])
    repeat = 0 < others < _MOST_VALUES and counts.sum() - counts.max() >= _ROWS_A_VALUE * others
    return bool(repeat and len(gaps) and gaps.min() * 10.0**decimals > _STEPS_APART - 0.5)


def as_written(values: FloatArray) -> FloatArray:
    """Values that all passed through float32, with the digits that they had before it."""
    short = in_32_bits(values)
    return as_float64(pd.Series(short)) if (short == values).all() else values


def _places(values: FloatArray) -> IntArray:
    """The fewest decimal places that write each value in at most ten digits, or a whole one."""
    places, left = np.full(len(values), _UNROUNDED), np.arange(len(values))
    for decimals in range(_MOST_PLACES + 1):
        left = left[np.abs(values[left]) * 10.0**decimals <= (1e10 if decimals else 2.0**53)]
        written = np.round(values[left], decimals) == values[left]
        places[left[written]], left = decimals, left[~written]
        if not len(left):
            break
    return places
