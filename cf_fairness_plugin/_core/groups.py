"""Who belongs to which sensitive group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray

MIN_GROUP_SIZE = 30
# The fewest people behind a figure that is passed around. It is the usual threshold in official
# statistics, since each of two people can work out the other's value from their mean.
FEWEST = 3


@dataclass(frozen=True)
class Groups:
    """Each person belongs to one group of each sensitive feature."""

    keys: tuple[tuple[str, Any], ...]
    """Each group's (feature, value)."""
    member: IntArray
    """A row for each person and a column for each feature, holding positions in `keys`."""

    def take(self, people: IntArray | BoolArray) -> Groups:
        """The same groups, holding only these people."""
        return Groups(self.keys, self.member[people])

    def masks(self) -> list[BoolArray]:
        """For each group, who is in it."""
        return [np.any(self.member == group, axis=1) for group in range(len(self.keys))]

    @property
    def sizes(self) -> IntArray:
        return np.bincount(self.member.ravel(), minlength=len(self.keys))

    def total(self, values: NDArray[Any]) -> FloatArray:
        """The sum over each group of one value a person."""
        # Summed in sorted order, so that the order of rows cannot move the last digit.
        order = np.argsort(values, kind="stable")
        weights = np.repeat(values[order], self.member.shape[1]).astype(np.float64)
        total = np.bincount(self.member[order].ravel(), weights, minlength=len(self.keys))
        return total.astype(np.float64)


def comparable(keys: Iterable[tuple[str, Any]], present: BoolArray, small: BoolArray) -> BoolArray:
    """The `present` groups less the `small`, or all of them if no feature would keep two."""
    large = present & ~small
    kept = Counter(feature for (feature, _), keep in zip(keys, large, strict=True) if keep)
    return large if max(kept.values(), default=0) > 1 else present


def key_index(keys: Any, names: list[str]) -> pd.MultiIndex:
    """An index whose levels keep their labels' order and types."""
    levels = [pd.Index([key[at] for key in keys], dtype=object) for at in range(len(names))]
    codes, uniques = zip(*(pd.factorize(level) for level in levels), strict=True)
    return pd.MultiIndex(levels=uniques, codes=codes, names=names)
