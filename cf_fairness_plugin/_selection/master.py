"""One part's points, which of them are open, and what its people would pay for new ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, slices, unique_rows
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._selection.facility import (
    ALONE,
    Pairs,
    ascend,
    interchange,
    solve_exactly,
)

# A point this near to paying for itself can still improve the whole-number solution.
_NEARLY_PROFITABLE = -0.15
_SPARE_POINTS = 250


class RestrictedMaster:
    """`weight` turns each person's burden into openings. `own` are their cheapest points."""

    def __init__(
        self,
        space: FeatureSpace,
        people: FloatArray,
        weight: FloatArray,
        own: FloatArray,
        pool: FloatArray,
    ) -> None:
        self.space, self.people, self.weight, self.own = space, people, weight, own
        self.least = space.burden(people, own)
        self.reserve = unique_rows(np.vstack([own, pool]))
        """Accepted points that are not in play."""
        self.points, self.cost = own[:0], np.zeros((len(people), 0))
        self.opened, self.openness = np.zeros(0, dtype=bool), np.zeros(0)
        self.duals = np.ones(len(people))
        self.value = float(len(people))
        self.add(unique_rows(own))
        self.duals = np.minimum(Pairs.of(self.cost).assign(self._improved())[1] + 1e-3, 1)
        self.settle()

    def costs(self, points: FloatArray) -> FloatArray:
        extra = self.space.burden_matrix(self.people, points) - self.least[:, None]
        return extra * self.weight[:, None]

    def profit(self, points: FloatArray, duals: FloatArray) -> FloatArray:
        """What people would pay for each point, less its opening. This needs no model call."""
        profit = np.zeros(len(points))
        for batch in slices(len(points), len(self.people), 400_000):
            surplus = duals[:, None] - self.costs(points[batch])
            profit[batch] = np.maximum(surplus, 0, out=surplus).sum(axis=0) - 1
        return profit

    def promising(self, points: FloatArray, most: int) -> FloatArray:
        """The most profitable of these that are not yet in play."""
        points = self._unseen(points)
        profit = self.profit(points, self.duals)
        best = np.argsort(-profit, kind="stable")[:most]
        return points[best[profit[best] > _NEARLY_PROFITABLE]]

    def add(self, points: FloatArray) -> None:
        """Put accepted points in play."""
        points = self._unseen(points)
        self.points = np.vstack([self.points, points])
        self.cost = np.hstack([self.cost, self.costs(points)])
        self.opened = np.append(self.opened, np.zeros(len(points), dtype=bool))
        self.openness = np.append(self.openness, np.zeros(len(points)))

    def settle(self, steps: int = 100) -> None:
        """Choose among the points in play, renew the duals, and retire the least useful."""
        pairs = Pairs.of(self.cost)
        self.opened = self._improved()
        self.duals, self.openness = ascend(pairs, self.duals, pairs.value(self.opened), steps)
        rounded = interchange(pairs, self.openness > 0.4)
        self.opened = min(self.opened, rounded, key=pairs.value)
        self.value = pairs.value(self.opened)
        merit = np.where(self.opened, np.inf, pairs.profit(self.duals) + self.openness)
        order = np.argsort(-merit, kind="stable")
        kept, retired = np.split(order, [2 * int(self.opened.sum()) + _SPARE_POINTS])
        self.reserve = np.vstack([self.reserve, self.points[retired]])
        self.points, self.cost = self.points[kept], self.cost[:, kept]
        self.opened, self.openness = self.opened[kept], self.openness[kept]

    def assignment(self) -> IntArray:
        """Each person's open point, or ALONE."""
        return Pairs.of(self.cost).assign(self.opened)[0]

    def close(self, solver: Any, most_pairs: int) -> tuple[FloatArray, float]:
        """Each person's final point, and a bound over every point that this master has seen."""
        self.settle(300)
        reserve = self._unseen(self.reserve)
        profit = self.profit(reserve, self.duals)
        bound = Pairs.of(self.cost).bound(self.duals) - np.maximum(profit, 0).sum()
        # Many near-copies of one profitable point ruin that bound. Lower duals leave none.
        lower = self.duals / (1 + profit.max(initial=0))
        left = np.maximum(self.profit(reserve[profit > 0], lower), 0).sum()
        cautious = Pairs.of(self.cost).bound(lower) - left
        order = np.argsort(-profit, kind="stable")
        recalled = order[:2_000][-profit[order[:2_000]] <= self.value - bound]
        self.add(reserve[recalled])
        pairs = Pairs.of(self.cost)
        self.opened, among_these = solve_exactly(pairs, self.opened, self.duals, solver, most_pairs)
        # A solution with a point that was left out costs at least the bound plus its loss.
        with_others = bound + max(-profit[order[len(recalled) :]].max(initial=-np.inf), 0)
        point = self.assignment()
        points = np.where((point == ALONE)[:, None], self.own, self.points[point])
        return points, max(cautious, bound, min(among_these, with_others))

    def _improved(self) -> Any:
        return interchange(Pairs.of(self.cost), self.opened)

    def _unseen(self, points: FloatArray) -> FloatArray:
        first = distinct_rows(np.vstack([self.points, points]))[0]
        return points[first[first >= len(self.points)] - len(self.points)]
