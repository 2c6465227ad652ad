"""The rows that an audit compares, and each row's value of each measure."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio, row_keys
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE, Groups
from cf_fairness_plugin._stats.measures import Among, Measure, gap_measure, measures_for
from cf_fairness_plugin._stats.probable import ProbableGroups
from cf_fairness_plugin._stats.uncertainty import Estimate, Statistic, Tally

# Tukey's fence for outliers, in interquartile ranges above the upper quartile.
_FENCE = 1.5
# A mean burden's interval allows for one this many times the largest seen. At 1, it covers the
# truth in only 90% of small samples with heavy tails.
_BEYOND_LARGEST = 2


class Values(NamedTuple):
    """What is averaged over each group, and what is tested."""

    values: FloatArray
    """A value for each row of the table, or NaN for a row that does not count."""
    top: float | None = None
    """Intervals allow for an unseen value from 0 to this. With None, values may have any sign."""
    scores: FloatArray | None = None
    """What is tested in place of the values, so that no one row counts for much."""
    is_rate: bool = False


@dataclass(frozen=True)
class Sample:
    """All that the tables of groups are made from. Arrays have an entry for each row."""

    groups: Groups
    accepted: BoolArray
    positive: BoolArray | None
    """Whose true outcome is the favourable one. It is None where labels play no part."""
    burden: FloatArray
    """It is 0 for those who are not affected, and infinite for those with no recourse."""
    charged: FloatArray
    """The burden as AWB counts it."""
    most_charged: float
    """What AWB would count for someone with no recourse."""
    person: IntArray | None = None
    """Rows with the same number belong to one person."""
    stratum: IntArray | None = None
    """Rows with the same number are alike in every control."""
    confidence: float = 0.95
    min_group_size: int = MIN_GROUP_SIZE
    named_references: tuple[int, ...] = ()
    """The groups that the user named as references, as positions in `groups.keys`."""

    @cached_property
    def table_of_measures(self) -> tuple[Measure, ...]:
        measures = measures_for(labelled=self.positive is not None)
        return tuple(measure for measure in measures if measure.value(self) is not None)

    @property
    def gap_measure(self) -> str:
        """The name of the measure of `gaps`."""
        return gap_measure(labelled=self.positive is not None).name

    @cached_property
    def eligible(self) -> BoolArray:
        return np.ones_like(self.accepted) if self.positive is None else self.positive

    @cached_property
    def affected(self) -> BoolArray:
        return self.eligible & ~self.accepted

    @cached_property
    def served(self) -> BoolArray:
        return self.affected & np.isfinite(self.burden)

    @property
    def unserved(self) -> BoolArray:
        return self.affected & ~self.served

    @property
    def small(self) -> BoolArray:
        """The groups whose effective number of eligible people is under `min_group_size`."""
        return self.effective_count(self.eligible)[:, 0].round(6) < self.min_group_size

    @property
    def awb(self) -> FloatArray:
        """Each group's AWB, which without labels is its burden per person (equation 2)."""
        affected, positives = (
            self.groups.take(self.affected),
            self.groups.take(self.eligible).weights,
        )
        return ratio(affected.total(self.charged[self.affected]), positives)

    def rows(self, among: Among) -> BoolArray:
        """The rows that count."""
        return np.ones_like(self.accepted) if among == "people" else getattr(self, among)

    def values(self, measure: Measure, stratum: IntArray | None = None) -> Values:
        """Each row's value of a measure. Ranks are taken within `stratum`."""
        own = np.asarray(measure.value(self), dtype=np.float64)
        values = np.where(self.rows(measure.among), own, np.nan)
        largest = float(np.nanmax(values, initial=0))
        if measure.test == "rank":
            ranked = pd.Series(values.round(12))  # Rounding lets equal burdens tie.
            if measure.among == "served":
                # Those with no recourse are ranked too, as the worst off.
                ranked[self.unserved] = -np.inf if measure.higher_is_better else np.inf
            alike = ranked.groupby(np.zeros(len(own)) if stratum is None else stratum)
            rank = (alike.rank() - 0.5) / alike.transform("count")
            return Values(values, _BEYOND_LARGEST * largest, rank.to_numpy())
        if measure.test == "fenced mean":
            scores = np.minimum(values, _fence(own[self.affected]))
            return Values(values, max(self.most_charged, largest), scores)
        return Values(values, 1.0, is_rate=True)

    @cached_property
    def references(self) -> IntArray:
        """Each group's reference: the one named for its feature, or else the feature's largest."""
        reference = np.zeros(len(self.groups.keys), dtype=np.intp)
        for own in self.groups.features.values():
            named = np.intersect1d(own, self.named_references)
            reference[own] = named[0] if len(named) else self.groups.largest(own)
        return reference

    @cached_property
    def pairs(self) -> tuple[IntArray, IntArray]:
        """The groups to compare: each with its feature's named reference, or else every two."""
        parts = []
        for own in self.groups.features.values():
            if (reference := self.references[own[0]]) in self.named_references:
                others = own[own != reference]
                parts.append(np.stack([others, np.full_like(others, reference)]))
            else:
                parts.append(own[np.array(np.triu_indices(len(own), 1))])
        one, other = np.hstack(parts)
        return one, other

    def mean(self, values: FloatArray, group: int | None = None) -> Statistic:
        """The weighted mean of the values that are not NaN, over everyone or over one group."""
        weight = self.groups.weight if group is None else self.groups.column(group)
        return Statistic.mean(values, weight)

    def interval(self, statistic: Statistic) -> Estimate:
        """A statistic of these rows, with its interval."""
        return statistic.estimate(self.person, self.confidence)

    def tally(self, values: FloatArray, stratum: IntArray | None = None) -> Tally:
        """Each known group's sums of the values that are not NaN. Probable groups get zeros."""
        rows = np.flatnonzero(~np.isnan(values))
        stratum = np.zeros(len(values), dtype=np.intp) if stratum is None else stratum
        person = None if self.person is None else self.person[rows]
        strata = int(stratum.max(initial=0)) + 1
        return Tally.of(values[rows], self._known.take(rows), stratum[rows], strata, person)

    def probable(self, stratum: IntArray | None = None) -> list[ProbableGroups]:
        """The groups of each probable feature. `stratum` is None or the sample's own."""
        return self._probable if stratum is None else self._probable_in_strata

    def head_count(self, rows: BoolArray, stratum: IntArray | None = None) -> FloatArray:
        """The people among these rows, by group and stratum. A person counts once in a group."""
        groups = self.groups.take(rows).unweighted
        heads = groups.cells
        if self.person is not None:
            key = (groups.member * len(rows) + self.person[rows, None]).ravel()
            _, owner, copies = np.unique(key, return_inverse=True, return_counts=True)
            heads = heads / copies[owner].reshape(heads.shape)
        return self._by_cell(heads, rows, stratum)

    def effective_count(self, rows: BoolArray, stratum: IntArray | None = None) -> FloatArray:
        """`head_count`, lowered by Kish's formula where sample weights are unequal."""
        heads = self.head_count(rows, stratum)
        if self.groups.weight is None:
            return heads
        chance, weight = self.groups.take(rows).unweighted.cells, self.groups.weight[rows, None]
        count, total, squares = (self._by_cell(chance * weight**k, rows, None) for k in range(3))
        effective: FloatArray = heads * np.nan_to_num(ratio(total**2, count * squares))
        return effective

    def _by_cell(self, cells: FloatArray, rows: BoolArray, stratum: IntArray | None) -> FloatArray:
        """Sums by group and stratum. `cells` has the shape of these rows of `groups.member`."""
        strata = 1 if stratum is None else int(stratum.max(initial=0)) + 1
        cell = self.groups.member[rows] * strata + (0 if stratum is None else stratum[rows, None])
        sums = np.bincount(cell.ravel(), cells.ravel(), len(self.groups.keys) * strata)
        return sums.astype(float).reshape(-1, strata)

    @cached_property
    def _known(self) -> Groups:
        groups = self.groups
        if not groups.probable:
            return groups
        known = [groups.keys[at][0] not in groups.probable for at in groups.member[0]]
        return replace(groups, member=groups.member[:, known], chance=None, probable=())

    @cached_property
    def _probable(self) -> list[ProbableGroups]:
        return self._probable_in(None)

    @cached_property
    def _probable_in_strata(self) -> list[ProbableGroups]:
        return self._probable_in(self.stratum)

    def _probable_in(self, stratum: IntArray | None) -> list[ProbableGroups]:
        if not self.groups.probable:
            return []
        # Rows are added up in an order of their own, so that the user's cannot move a digit.
        parts = self.accepted, self.eligible, self.burden, self.person, stratum, self.groups.rows
        order = np.argsort(row_keys(np.column_stack([part for part in parts if part is not None])))
        return [
            ProbableGroups.of(self.groups, feature, order, self.person, stratum, self.confidence)
            for feature in self.groups.probable
        ]


def _fence(values: FloatArray) -> float:
    if not len(values):
        return 0.0
    low, high = np.quantile(values, [0.25, 0.75], method="inverted_cdf")
    return float(high + _FENCE * (high - low))
