"""The feasible regions to search, and the best point known in each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    lowest_per_owner,
    runs,
    slices,
)
from cf_fairness_plugin._rules.space import FeatureSpace

CHEAPER = 1 - 1e-9
"""A cost is lower than another only below this share of it, so that rounding breaks no tie."""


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
    def alone(
        cls, space: FeatureSpace, people: FloatArray, frozen: BoolArray | None = None
    ) -> Regions:
        """One region a person. `start` is outside the limits only where every point is.

        The `frozen` cells keep the person's own value.
        """
        low, high, stay = space.limits(people)
        if frozen is not None:
            low[frozen], high[frozen] = np.inf, -np.inf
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

    @property
    def hopeless(self) -> BoolArray:
        """For single people: whether the rules allow them no point at all."""
        return ~self.space.within_limits(self.members, self.start) | (self.spare_changes < 0)

    @property
    def spare_changes(self) -> IntArray:
        """How many features may change beyond those that are `forced` to."""
        most = self.space.max_features or len(self.space.features)
        spare: IntArray = most - self.forced.sum(axis=1)
        return spare

    def __len__(self) -> int:
        return len(self.start)

    def take(self, who: IntArray) -> Regions:
        """These regions, in this order."""
        if len(who) == len(self) and (who == np.arange(len(who))).all():
            # What has been worked out about them is then kept.
            return self
        run, place = runs(self.size[who])
        rows = self._first[who][run] + place
        limits = self.start[who], self.low[who], self.high[who]
        return Regions(self.space, *limits, self.members[rows], self.weight[rows], self.size[who])

    def frozen(self, cells: BoolArray) -> Regions:
        """The same regions, with these cells held at `start`."""
        low, high = np.where(cells, np.inf, self.low), np.where(cells, -np.inf, self.high)
        return replace(self, low=low, high=high)

    @property
    def are_shared(self) -> bool:
        return len(self.members) != len(self)

    @cached_property
    def first_members(self) -> FloatArray:
        return self.members[self._first] if self.are_shared else self.members

    @cached_property
    def extremes(self) -> tuple[FloatArray, FloatArray]:
        """The lowest and the highest value of each feature among a region's members."""
        lowest = np.minimum.reduceat(self.members, self._first)
        return lowest, np.maximum.reduceat(self.members, self._first)

    @cached_property
    def forced(self) -> BoolArray:
        """The cells that change for some member even at `start`."""
        lowest, highest = self.extremes
        forced: BoolArray = ((lowest != self.start) | (highest != self.start)) & ~self.space.derived
        return forced

    @cached_property
    def flat(self) -> BoolArray:
        """The cells that cost the same to change to any value: categories and special values."""
        flat = np.tile(self.space.categorical, (len(self), 1))
        for j in self.space.movable:
            if self.space.features[j].special:
                flat[:, j] |= self.space.features[j].is_special(self.start[:, j])
        return flat

    def around(self, centre: FloatArray) -> Regions:
        """The same limits, with costs measured from other points."""
        ones = np.ones(len(self))
        return Regions(self.space, centre, self.low, self.high, centre, ones, ones.astype(np.intp))

    def complete(self, owner: IntArray, points: FloatArray) -> FloatArray:
        """The points with their derived columns worked out."""
        if not self.space.derivations:
            return points
        return self.space.complete(self.first_members[owner], points)

    def feasible(self, owner: IntArray, points: FloatArray) -> BoolArray:
        """Whether each complete point obeys every rule for all of its region's members."""
        obeys = self.space.feasible(self.first_members[owner], points)
        # The limits of the others are in `low` and `high`, which no search leaves.
        if self.are_shared and self.space.has_joint_rules:
            todo = np.flatnonzero(obeys)
            for part in slices(len(todo), int(self.size.max()) * points.shape[1]):
                owners = self.take(owner[todo[part]])
                each = self.space.feasible(
                    owners.members, np.repeat(points[todo[part]], owners.size, 0)
                )
                obeys[todo[part]] = np.logical_and.reduceat(each, owners._first)
        return obeys

    def feature_cost(self, j: int, values: FloatArray) -> FloatArray:
        """The cost of setting feature `j` to each value in a region's row of `values`."""
        return np.maximum(self._burden(j, values) - self._least[:, j, None], 0)

    def cost(self, owner: IntArray, points: FloatArray) -> FloatArray:
        """The cost of each point to its owner."""
        if not self.are_shared:
            burden = self.space.burden(self.members[owner], points)
            burden -= self._least.sum(axis=1)[owner]
            return burden
        total, changed = np.zeros(len(owner)), points != self.start[owner]
        for j in np.flatnonzero(changed.any(axis=0)):
            at = np.flatnonzero(changed[:, j])
            run, place = runs(self.size[owner[at]])
            member = self._first[owner[at]][run] + place
            each = self.space.features[j].cost(self.members[member, j], points[at, j][run])
            burden = np.bincount(run, each * self.weight[member], len(at)).astype(np.float64)
            total[at] += np.maximum(burden - self._least[owner[at], j], 0)
        return total

    def changeable(self, owner: IntArray, budget: FloatArray) -> BoolArray:
        """For each owner, the cells that are not frozen, less categories beyond the `budget`."""
        free, start = (self.low <= self.high)[owner], self.start[owner]
        for j in np.flatnonzero(self.space.categorical & free.any(axis=0)):
            low, high = self.space.features[j].reach(start[:, j], budget)
            free[:, j] &= (low < high) | self.forced[owner, j]
        return free

    def within(self, j: int, bound: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The values of feature `j` that may cost less than `bound`: for one person, all such."""
        feature, low, high = self.space.features[j], self.low[:, j], self.high[:, j]
        if feature.categorical and self.are_shared:
            return low, high
        ends = feature.reach(self.members[:, j], np.repeat(bound + self._least[:, j], self.size))
        if self.are_shared:
            ends = self._mean(ends[0]), self._mean(ends[1])
        return np.maximum(low, ends[0]), np.minimum(high, ends[1])

    def snap(self, owner: IntArray, points: FloatArray) -> FloatArray:
        """The point nearest to each of these that its owner's limits allow."""
        snapped = self.start[owner]
        for j in np.intersect1d(
            np.flatnonzero((points != snapped).any(axis=0)), self.space.movable
        ).astype(np.intp):
            feature, start, wanted = self.space.features[j], snapped[:, j], points[:, j]
            value = feature.snap(wanted, self.low[owner, j], self.high[owner, j], start)
            nearer = np.abs(value - wanted) < np.abs(start - wanted)
            snapped[:, j] = np.where(
                value == wanted if feature.categorical else nearer, value, start
            )
        return snapped

    def few_enough(
        self, owner: IntArray, points: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """The points, with random changes undone until `max_features` allows the rest."""
        if self.space.max_features is None:
            return points
        start, forced = self.start[owner], self.forced[owner]
        luck = np.where(
            forced,
            -1,
            np.where((points != start) & ~self.space.derived, rng.random(points.shape), 2),
        )
        kept = np.argsort(np.argsort(luck, axis=1), axis=1) < self.space.max_features
        return np.where(kept, points, start)

    @cached_property
    def _first(self) -> IntArray:
        return np.cumsum(self.size) - self.size

    @cached_property
    def _least(self) -> FloatArray:
        """Each feature's part of the burden at `start`."""
        each = self.space.feature_burden(self.members, np.repeat(self.start, self.size, axis=0))
        return self._mean(each) if self.are_shared else each

    def _mean(self, values: FloatArray) -> FloatArray:
        return np.add.reduceat((values.T * self.weight).T, self._first)

    def _burden(self, j: int, values: FloatArray) -> FloatArray:
        feature, own = self.space.features[j], self.members[:, j, None]
        if not self.are_shared:
            return feature.cost(own, values)
        return self._mean(feature.cost(own, np.repeat(values, self.size, axis=0)))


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


def _median(values: FloatArray, weight: FloatArray, owner: IntArray) -> FloatArray:
    order = np.lexsort((values, owner))
    return values[order][np.searchsorted(np.cumsum(weight[order]), np.arange(owner[-1] + 1) + 0.5)]


def _mode(values: FloatArray, weight: FloatArray, owner: IntArray) -> FloatArray:
    levels, code = np.unique(values, return_inverse=True)
    pairs, pair = np.unique(owner * len(levels) + code, return_inverse=True)
    votes = np.bincount(pair, weight).astype(np.float64)
    commonest: FloatArray = levels[
        pairs[lowest_per_owner(pairs // len(levels), -votes)] % len(levels)
    ]
    return commonest
