"""The feature space: the one judge of feasibility and burden, for every method."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray, distinct_rows
from cf_fairness_plugin._core.feature import Feature


@dataclass(frozen=True)
class FeatureSpace:
    """People and points are rows with one number for each feature.

    Methods on `people` and `points` pair them row by row; the `*_matrix` ones cross them.
    """

    features: tuple[Feature, ...]

    @cached_property
    def categorical(self) -> BoolArray:
        return np.array([feature.categorical for feature in self.features])

    @cached_property
    def unit_cost(self) -> FloatArray:
        return np.array([feature.unit_cost for feature in self.features])

    @cached_property
    def movable(self) -> list[int]:
        """The positions of the features that can change."""
        return [j for j, feature in enumerate(self.features) if feature.mutable]

    def feature_burden(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """Each feature's share of each burden."""
        change = np.abs(points - people)
        burden = np.where(self.categorical, change > 0, change) * self.unit_cost
        for j, feature in enumerate(self.features):
            if feature.step is not None:
                burden[..., j] = feature.cost(people[..., j], points[..., j])
        return burden

    def burden(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """``(n_num * L1 + n_cat * L0) / n``, as CounterFair's authors define it."""
        total: FloatArray = self.feature_burden(people, points).sum(axis=-1)
        return total

    def largest_burden(self, people: FloatArray) -> FloatArray:
        """What AWB charges for no recourse: every feature moved across its whole range.

        It ignores mutability and direction, or stricter rules would lower the charge.
        """
        total = np.zeros(len(people))
        for feature, own in zip(self.features, people.T, strict=True):
            low = min(feature.low, feature.trained[0])
            high = max(feature.high, feature.trained[-1])
            own = np.where(own == MISSING, low, own)
            total += feature.cost(np.minimum(own, low), np.maximum(own, high))
        return total

    def limits(self, people: FloatArray) -> tuple[FloatArray, FloatArray, BoolArray]:
        """For each cell: the interval that it may change to, and whether it may stay."""
        low, high = np.full(people.shape, np.inf), np.full(people.shape, -np.inf)
        stay = np.ones(people.shape, dtype=bool)
        for j in self.movable:
            low[:, j], high[:, j] = self.features[j].limits(people[:, j])
            stay[:, j] = self.features[j].may_stay(people[:, j])
        return low, high, stay

    def feasible(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each point obeys every rule for its person."""
        obeys = np.ones(len(people), dtype=bool)
        for feature, own, new in zip(self.features, people.T, points.T, strict=True):
            obeys &= _allows(feature, own, new)
        return obeys

    def feasible_matrix(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Which points each person can reach. Callers keep the product of the lengths small."""
        obeys = np.ones((len(people), len(points)), dtype=bool)
        for feature, own, new in zip(self.features, people.T, points.T, strict=True):
            if _restricts(feature, own, new):
                values, inverse = np.unique(own, return_inverse=True)
                allowed = _allows(feature, values[:, None], new[None, :])
                if not allowed.all():
                    obeys &= allowed[inverse]
        return obeys

    def restricting(self, people: FloatArray, points: FloatArray) -> list[int]:
        """The features that may keep any of these people from any of these points."""
        columns = zip(self.features, people.T, points.T, strict=True)
        return [j for j, column in enumerate(columns) if _restricts(*column)]

    def distance_matrix(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """The burden between each person and each point, ignoring rules and steps."""
        total = np.zeros((len(people), len(points)))
        if not total.size:
            return total
        varies = (people != people[0]).any(axis=0) | (points != people[0]).any(axis=0)
        for metric, kind in (("cityblock", ~self.categorical), ("hamming", self.categorical)):
            if (used := varies & kind).any():
                cost = self.unit_cost[used]
                between = cdist(people[:, used], points[:, used], metric, w=cost)
                total += between * cost.sum() if metric == "hamming" else between
        return total

    def burden_matrix(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """The burden between each person and each point, infinite where a rule is broken."""
        burden = self.distance_matrix(people, points)
        burden[~self.feasible_matrix(people, points)] = np.inf
        return burden

    def blocks(self, rows: FloatArray) -> IntArray:
        """A label for each row. People and points with different labels never go together."""
        fixed = np.array([not feature.mutable for feature in self.features])
        return distinct_rows(np.where(fixed, rows, rows == MISSING))[1]


def _allows(feature: Feature, own: FloatArray, new: FloatArray) -> BoolArray:
    same: BoolArray = own == new
    if not feature.mutable:
        return same
    low, high = feature.limits(own)
    return (same & feature.may_stay(own)) | ((new >= low) & (new <= high) & feature.possible(new))


def _restricts(feature: Feature, own: FloatArray, new: FloatArray) -> bool:
    if not feature.mutable or feature.one_way_or_limited:
        return True
    return bool((own == MISSING).any() or not feature.possible(new).all())
