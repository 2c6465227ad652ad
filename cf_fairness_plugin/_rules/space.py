"""The feature space: the one judge of feasibility and burden, for every method."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    bulk_of,
    distinct_rows,
    slices,
)
from cf_fairness_plugin._rules.cost import Interval, cost_matrix
from cf_fairness_plugin._rules.derived import Derived, agrees
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.requirements import Requirement


@dataclass(frozen=True)
class FeatureSpace:
    """People and points are rows with one number for each feature.

    Methods on `people` and `points` pair them row by row; the `*_matrix` ones cross them.
    """

    features: tuple[Feature, ...]
    overshoot: float = 0.0
    """Advice must hold when a person goes beyond it by up to this many times each change."""
    max_burden: float | None = None
    """The most that AWB counts for one person."""
    max_features: int | None = None
    requirements: tuple[Requirement, ...] = ()
    derivations: tuple[Derived, ...] = ()
    """Each comes after the derived columns that it reads."""

    @cached_property
    def categorical(self) -> BoolArray:
        return np.array([feature.categorical for feature in self.features])

    @cached_property
    def derived(self) -> BoolArray:
        return np.array([feature.derived for feature in self.features])

    @cached_property
    def movable(self) -> list[int]:
        """The positions of the features that can be changed."""
        return [j for j, feature in enumerate(self.features) if feature.mutable]

    @property
    def has_joint_rules(self) -> bool:
        return bool(self.requirements or self.derivations or self.max_features is not None)

    @cached_property
    def breadth(self) -> float:
        """The burden of moving every feature across most of its values: a scale for searches."""
        ends = np.array([bulk_of(feature.trained) for feature in self.features])
        ends[self.categorical] = 0, 1
        return float(self.burden(ends[:, 0], ends[:, 1])) or 1.0

    def filled(self, rows: FloatArray) -> FloatArray:
        """The rows, with a training value standing in for each missing cell."""
        return np.where(rows == MISSING, [feature.trained[0] for feature in self.features], rows)

    def feature_burden(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """Each feature's part of each burden."""
        people, points = np.broadcast_arrays(people, points)
        changed, burden = people != points, np.zeros(points.shape)
        for j in np.flatnonzero(changed.reshape(-1, len(self.features)).any(axis=0)):
            at = changed[..., j]
            burden[..., j][at] = self.features[j].cost(people[..., j][at], points[..., j][at])
        return burden

    def burden(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """The sum of the features' costs."""
        total: FloatArray = self.feature_burden(people, points).sum(axis=-1)
        return total

    def largest_burden(self, people: FloatArray) -> FloatArray:
        """The burden of moving every feature across its whole range.

        It ignores mutability and direction, or stricter rules would lower it.
        """
        total = np.zeros(len(people))
        for feature, own in zip(self.features, self.filled(people).T, strict=True):
            quantity = np.where(feature.is_special(own), feature.trained[0], own)
            low = np.minimum(quantity, min(feature.low, feature.trained[0]))
            high = np.maximum(quantity, max(feature.high, feature.trained[-1]))
            ways = feature.cost(low, high), feature.cost(high, low), feature.cost(own, quantity)
            total += np.max(ways, axis=0)
        return total

    def limits(self, people: FloatArray) -> tuple[FloatArray, FloatArray, BoolArray]:
        """For each cell: the interval that it may change to, and whether it may stay."""
        low, high = np.full(people.shape, np.inf), np.full(people.shape, -np.inf)
        stay = np.ones(people.shape, dtype=bool)
        for j in self.movable:
            low[:, j], high[:, j] = self.features[j].limits(people[:, j])
            stay[:, j] = self.features[j].may_stay(people[:, j])
        return low, high, stay

    def overshoot_box(self, people: FloatArray, points: FloatArray) -> Interval:
        """For each cell, the values between the point and going furthest beyond it."""
        far, changed = points.copy(), people != points
        for j in np.flatnonzero(changed.any(axis=0) & ~self.categorical & ~self.derived):
            at = np.flatnonzero(changed[:, j])
            far[at, j] = self.features[j].overshot(people[at, j], points[at, j], self.overshoot)
        return np.minimum(points, far), np.maximum(points, far)

    def complete(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """The points with their derived columns worked out.

        Where a formula gives the same result as for the person, their own cell is kept.
        """
        points = points.copy() if self.derivations else points
        for rule in self.derivations if len(points) else ():
            before, after = np.split(rule.values(np.vstack([people, points])), 2)
            points[:, rule.feature] = np.where(before == after, people[:, rule.feature], after)
        return points

    def feasible(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each point obeys every rule for its person."""
        obeys = self.within_limits(people, points)
        if self.has_joint_rules and obeys.any():
            obeys[obeys] = self._obeys_joint_rules(people[obeys], points[obeys])
        return obeys

    def within_limits(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each point obeys the rules that speak of one feature at a time."""
        obeys, changed = np.ones(len(people), dtype=bool), people != points
        for j in np.flatnonzero(changed.any(axis=0) & ~self.derived).tolist():
            at = np.flatnonzero(changed[:, j])
            obeys[at] &= self.features[j].allows(people[at, j], points[at, j])
        for j in self._bounded:
            obeys &= changed[:, j] | self.features[j].may_stay(people[:, j])
        return obeys

    def feasible_matrix(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Which points each person can reach. Callers keep the product of the lengths small."""
        obeys = np.ones((len(people), len(points)), dtype=bool)
        for j in self.restricting(people, points):
            values, inverse = np.unique(people[:, j], return_inverse=True)
            allowed = self.features[j].allows(values[:, None], points[None, :, j])
            if not allowed.all():
                obeys &= allowed[inverse]
        if self.has_joint_rules:
            person, point = np.nonzero(obeys)
            for part in slices(len(person), len(self.features)):
                pairs = person[part], point[part]
                obeys[pairs] = self._obeys_joint_rules(people[pairs[0]], points[pairs[1]])
        return obeys

    def restricting(self, people: FloatArray, points: FloatArray) -> list[int]:
        """The features whose own rules may keep any of these people from any of these points."""
        columns = zip(self.features, people.T, points.T, strict=True)
        return [j for j, column in enumerate(columns) if _restricts(*column)]

    def cost_matrix(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """The burden between each person and each point, whatever the rules."""
        return cost_matrix([feature.pricing for feature in self.features], people, points)

    def burden_matrix(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """The burden between each person and each point, infinite where a rule is broken."""
        burden = self.cost_matrix(people, points)
        burden[~self.feasible_matrix(people, points)] = np.inf
        return burden

    def blocks(self, rows: FloatArray) -> IntArray:
        """A label for each row. People and points with different labels never go together."""
        fixed = np.array([not (feature.mutable or feature.derived) for feature in self.features])
        return distinct_rows(np.where(fixed, rows, (rows == MISSING) & ~self.derived))[1]

    @cached_property
    def _bounded(self) -> list[int]:
        return [j for j in self.movable if self.features[j].is_bounded]

    def _obeys_joint_rules(self, people: FloatArray, points: FloatArray) -> BoolArray:
        obeys = np.ones(len(people), dtype=bool)
        if self.max_features is not None:
            obeys &= ((people != points) & ~self.derived).sum(axis=1) <= self.max_features
        if self.derivations and obeys.any():
            obeys[obeys] = self._follows_its_parts(people[obeys], points[obeys])
        for rule in self.requirements:
            if obeys.any():
                obeys[obeys] = rule.obeyed(people[obeys], points[obeys])
        return obeys

    def _follows_its_parts(self, people: FloatArray, points: FloatArray) -> BoolArray:
        at = [rule.feature for rule in self.derivations]
        own, given, due = people[:, at], points[:, at], self.complete(people, points)[:, at]
        near = agrees(given, due, np.array([rule.tolerance for rule in self.derivations]))
        # A change may not leave a derived column undefined, as a division by zero does.
        follows: BoolArray = (near | ((given == own) & (due == own))).all(axis=1)
        return follows


def _restricts(feature: Feature, own: FloatArray, new: FloatArray) -> bool:
    if not feature.mutable or feature.one_way_or_limited:
        return not feature.derived
    return bool((own == MISSING).any() or not feature.possible(new).all())
