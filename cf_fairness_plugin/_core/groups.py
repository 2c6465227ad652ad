"""Who belongs to which sensitive group, as one matrix of people by groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio, row_keys

MISSING_GROUP = "(missing)"
MIN_GROUP_SIZE = 30
FEWEST = 3
"""The usual threshold in official statistics: from a mean of two, each can work out the other."""


@dataclass(frozen=True)
class Groups:
    """A matrix of people by groups.

    A cell is the person's weight times their chance of being in that group, so in a plain audit it
    is 0 or 1. The matrix is stored by rows. A known feature fills one cell of each row, and a
    probable feature fills one for each group that the person may be in.
    """

    keys: tuple[tuple[str, Any], ...]
    """Each group's (feature, value). A feature's groups stand together."""
    member: IntArray
    """For each person, the positions in `keys` of the cells that are filled."""
    chance: FloatArray | None = None
    """The probability that goes with each entry of `member`. None means that all are 1."""
    weight: FloatArray | None = None
    """Each person's sample weight. None means that all are 1."""
    probable: tuple[str, ...] = ()
    """The features whose groups are known only as probabilities."""

    def take(self, people: IntArray | BoolArray) -> Groups:
        """The same groups, holding only these people."""
        return replace(
            self,
            member=self.member[people],
            chance=None if self.chance is None else self.chance[people],
            weight=None if self.weight is None else self.weight[people],
        )

    @property
    def unweighted(self) -> Groups:
        """The same groups with every sample weight 1, whose totals count people."""
        return replace(self, weight=None)

    @cached_property
    def features(self) -> dict[str, IntArray]:
        """The positions in `keys` of each feature's groups."""
        own: dict[str, list[int]] = {}
        for at, (feature, _) in enumerate(self.keys):
            own.setdefault(feature, []).append(at)
        return {feature: np.array(at, dtype=np.intp) for feature, at in own.items()}

    @property
    def cells(self) -> FloatArray:
        """The cell of the matrix that goes with each entry of `member`."""
        chance = np.ones(self.member.shape) if self.chance is None else self.chance
        return chance if self.weight is None else chance * self.weight[:, None]

    @property
    def matrix(self) -> sparse.csc_array:
        """A row for each person and a column for each group. It stores no zeros."""
        cells = self.cells
        person, place = np.nonzero(cells)
        at = person, self.member[person, place]
        return sparse.csc_array((cells[person, place], at), (len(cells), len(self.keys)))

    def column(self, group: int) -> FloatArray:
        """One group's column of the matrix."""
        column: FloatArray = (self.cells * (self.member == group)).sum(axis=1)
        return column

    @property
    def rows(self) -> NDArray[Any]:
        """Numbers that are equal for two people exactly if their rows of the matrix are.

        Sorting people by them gives an order that does not depend on the user's.
        """
        is_plain = self.chance is None and self.weight is None
        return self.member if is_plain else np.hstack([self.member, self.cells])

    def largest(self, among: IntArray) -> int:
        """The group with the most weight, which is the default reference.

        People whose value is missing are a mix of the other groups, and would hide a gap between
        them. So they count only if there is nobody else.
        """
        weights = self.weights[among]
        known = weights * [MISSING_GROUP not in str(self.keys[at][1]).split(" & ") for at in among]
        weights = known if known.any() else weights
        # Groups that differ only by rounding tie, so the scale of the weights cannot matter.
        return int(among[np.argmax(weights >= weights.max() * (1 - 1e-9))])

    def masks(self) -> list[BoolArray]:
        """For each group, who counts towards it."""
        return [self.column(group) > 0 for group in range(len(self.keys))]

    @property
    def sizes(self) -> NDArray[Any]:
        """Each group's number of people, unweighted. A probable group has its expected number."""
        if self.chance is None:
            return np.bincount(self.member.ravel(), minlength=len(self.keys))
        return self.unweighted.weights

    @property
    def weights(self) -> FloatArray:
        """Each group's total weight. It is the denominator that goes with `total`."""
        return self.total(np.ones(len(self.member)))

    def total(self, values: NDArray[Any]) -> FloatArray:
        """The weighted sum over each group of one value a person."""
        order = self.order_by(values)
        parts = (self.cells * values[:, None])[order].ravel()
        return np.bincount(self.member[order].ravel(), parts, len(self.keys)).astype(np.float64)

    def mean(self, values: NDArray[Any]) -> FloatArray:
        """Each group's weighted mean of the values that are not NaN."""
        known = ~np.isnan(values)
        groups = self.take(known)
        return ratio(groups.total(values[known]), groups.weights)

    def order_by(self, values: NDArray[Any]) -> IntArray:
        """The order in which to add values up, so that the user's cannot move the last digit."""
        if self.chance is None and self.weight is None:
            return np.argsort(values, kind="stable")
        return np.argsort(row_keys(np.column_stack([values, self.cells])))


def effective_size(weights: FloatArray) -> float:
    """Kish's effective number of people, which is their number if their weights are equal."""
    return round(float(weights.sum() ** 2 / (weights @ weights or 1)), 6)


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
