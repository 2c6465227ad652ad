"""The feasible regions to search, and the best point known in each."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, lowest_per_owner, runs
from cf_fairness_plugin._core.recourse import Scorer
from cf_fairness_plugin._core.space import FeatureSpace


@dataclass(frozen=True)
class Regions:
    """Each is the feasible region of one person, or of several who must share a point.

    A region's cost is its members' weighted burden above that of `start`, the cheapest point
    that the rules allow. Each cell stays at `start` or takes a value from `low` to `high`.
    """

    space: FeatureSpace
    start: FloatArray
    low: FloatArray
    high: FloatArray
    members: FloatArray
    weight: FloatArray
    """Sums to 1 for each region."""
    size: IntArray

    @classmethod
    def alone(cls, space: FeatureSpace, people: FloatArray) -> Regions:
        """One region a person. `start` is infeasible only where every point is."""
        low, high, stay = space.limits(people)
        start = people.copy()
        for j in np.flatnonzero(~stay.all(axis=0)):
            own = people[:, j]
            moved = space.features[j].snap(own, low[:, j], high[:, j], own)
            start[:, j] = np.where(stay[:, j], own, moved)
        ones = np.ones(len(people))
        return cls(space, start, low, high, people, ones, ones.astype(np.intp))

    @classmethod
    def together(
        cls, space: FeatureSpace, members: FloatArray, weight: FloatArray, size: IntArray
    ) -> Regions:
        """One region for each run of `size` members, within all of their limits."""
        first, owner = np.cumsum(size) - size, runs(size)[0]
        weight = weight / np.add.reduceat(weight, first)[owner]
        low, high, stay = space.limits(members)
        low, high = np.maximum.reduceat(low, first), np.minimum.reduceat(high, first)
        start = members[first]
        kept = np.logical_and.reduceat(stay & (members == start[owner]), first)
        for j in space.movable:
            centre = _mode if space.features[j].categorical else _median
            best = centre(members[:, j], weight, owner)
            best = space.features[j].snap(best, low[:, j], high[:, j], best)
            start[:, j] = np.where(kept[:, j], start[:, j], best)
        return cls(space, start, low, high, members, weight, size)

    def __len__(self) -> int:
        return len(self.start)

    def take(self, who: IntArray) -> Regions:
        """These regions, in this order."""
        run, place = runs(self.size[who])
        rows = (np.cumsum(self.size) - self.size)[who][run] + place
        limits = self.start[who], self.low[who], self.high[who]
        return Regions(self.space, *limits, self.members[rows], self.weight[rows], self.size[who])

    def frozen(self, cells: BoolArray) -> Regions:
        """The same regions, with these cells held at `start`."""
        low, high = np.where(cells, np.inf, self.low), np.where(cells, -np.inf, self.high)
        return replace(self, low=low, high=high)

    def feature_cost(self, j: int, values: FloatArray) -> FloatArray:
        """The cost of setting feature `j` to each value in a region's row of `values`."""
        return np.maximum(self._burden(j, values) - self._burden(j, self.start[:, j, None]), 0)

    def cost(self, owner: IntArray, points: FloatArray) -> FloatArray:
        """The cost of each point to its owner."""
        if len(self.members) == len(self):
            base = self.space.burden(self.members, self.start)
            return self.space.burden(self.members[owner], points) - base[owner]
        owners = self.take(owner)
        total = np.zeros(len(owner))
        for j in self.space.movable:
            total += owners.feature_cost(j, points[:, j, None])[:, 0]
        return total

    def within(self, j: int, bound: FloatArray) -> tuple[FloatArray, FloatArray]:
        """An interval that holds every value of feature `j` that costs less than `bound`."""
        feature, start = self.space.features[j], self.start[:, j]
        if feature.categorical:
            return self.low[:, j], self.high[:, j]
        radius = (bound + 2 * self._burden(j, start[:, None])[:, 0]) / feature.unit_cost
        low, high = self.low[:, j], self.high[:, j]
        return np.maximum(low, start - radius), np.minimum(high, start + radius)

    def snap(self, owner: IntArray, points: FloatArray) -> FloatArray:
        """The feasible point nearest to each of these, for its owner."""
        snapped = self.start[owner]
        for j in self.space.movable:
            feature, start, wanted = self.space.features[j], snapped[:, j], points[:, j]
            value = feature.snap(wanted, self.low[owner, j], self.high[owner, j], start)
            gap = feature.cost(wanted, value)
            snapped[:, j] = np.where(gap < feature.cost(wanted, start), value, start)
        return snapped

    def _burden(self, j: int, values: FloatArray) -> FloatArray:
        feature, own = self.space.features[j], self.members[:, j, None]
        if len(self.members) == len(self):
            return feature.cost(own, values)
        each = feature.cost(own, np.repeat(values, self.size, axis=0)) * self.weight[:, None]
        return np.add.reduceat(each, np.cumsum(self.size) - self.size)


@dataclass
class Incumbents:
    """Each region's cheapest accepted point so far. The cost is infinite until there is one."""

    points: FloatArray
    cost: FloatArray

    @classmethod
    def none(cls, regions: Regions) -> Incumbents:
        return cls(regions.start.copy(), np.full(len(regions), np.inf))

    @property
    def found(self) -> BoolArray:
        return np.isfinite(self.cost)

    def take(self, who: IntArray) -> Incumbents:
        """A copy for these regions."""
        return Incumbents(self.points[who], self.cost[who])

    def keep(self, owner: IntArray, points: FloatArray, cost: FloatArray) -> None:
        """Keep those of these accepted points that are the cheapest yet."""
        cheapest = lowest_per_owner(owner, cost)
        better = cheapest[cost[cheapest] < self.cost[owner[cheapest]]]
        self.points[owner[better]], self.cost[owner[better]] = points[better], cost[better]

    def attempt(
        self, regions: Regions, scorer: Scorer, owner: IntArray, points: FloatArray
    ) -> None:
        """Ask the model about those of these feasible points that would be an improvement."""
        cost = regions.cost(owner, points)
        cheaper = np.flatnonzero(cost < self.cost[owner] * (1 - 1e-9))
        accepted = cheaper[scorer.accepts(points[cheaper])]
        self.keep(owner[accepted], points[accepted], cost[accepted])


def _median(values: FloatArray, weight: FloatArray, owner: IntArray) -> FloatArray:
    order = np.lexsort((values, owner))
    return values[order][np.searchsorted(np.cumsum(weight[order]), np.arange(owner[-1] + 1) + 0.5)]


def _mode(values: FloatArray, weight: FloatArray, owner: IntArray) -> FloatArray:
    levels, code = np.unique(values, return_inverse=True)
    pairs, pair = np.unique(owner * len(levels) + code, return_inverse=True)
    votes = np.bincount(pair, weight).astype(np.float64)
    return levels[pairs[lowest_per_owner(pairs // len(levels), -votes)] % len(levels)]
