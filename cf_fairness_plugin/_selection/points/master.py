"""The restricted master of column generation: one part's points and its duals."""

from __future__ import annotations

from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    lowest_per_owner,
    slices,
    unique_rows,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._selection.facility import ALONE, Pairs, ascend, interchange, solve_exactly

# A point this near to paying for itself can still improve the whole-number solution.
_NEARLY_PROFITABLE = -0.15
_SPARE_POINTS = 250
_MOST_RECALLED = 2_000
_ASCENT_STEPS = 100, 300
"""In each round, and at the close."""
_ROUNDED_UP = 0.4
"""A point this far open in the relaxation is tried as open."""
_RESERVE_CELLS = 1_000_000
_SCREENED_A_PERSON = 64
"""The pairs of one person that are screened each time points are added, cheapest first."""
_CONFIRMING_TURNS = 30


class RestrictedMaster:
    """`weight` turns each person's burden into openings. `own` are their cheapest points.

    Whether a point holds depends on the person. With a `gate`, pairs are screened as points come
    into play, and tried in full once they are chosen. One that fails costs infinity.
    """

    def __init__(
        self,
        space: FeatureSpace,
        people: FloatArray,
        weight: FloatArray,
        own: FloatArray,
        pool: FloatArray,
        gate: Gate | None = None,
    ) -> None:
        self.gate = gate
        self.space, self.people, self.weight, self.own = space, people, weight, own
        self.least = space.burden(people, own)
        self.reserve = unique_rows(np.vstack([own, pool]))
        """Accepted points that are not in play."""
        self.points, self.cost = own[:0], np.zeros((len(people), 0))
        self.checked = np.zeros(self.cost.shape, dtype=bool)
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
        cost = self.costs(points)
        known = np.zeros(cost.shape, dtype=bool)
        if self.gate is not None:
            label = distinct_rows(np.vstack([self.own, points]))[1]
            known = label[: len(self.own), None] == label[len(self.own) :]
            self._screen(points, cost, known)
        self.points, self.cost = np.vstack([self.points, points]), np.hstack([self.cost, cost])
        self.checked = np.hstack([self.checked, known])
        self.opened = np.append(self.opened, np.zeros(len(points), dtype=bool))
        self.openness = np.append(self.openness, np.zeros(len(points)))

    def settle(self, steps: int = _ASCENT_STEPS[0]) -> None:
        """Choose among the points in play, renew the duals, and retire the least useful."""
        pairs = Pairs.of(self.cost)
        self.opened = self._improved()
        self.duals, self.openness = ascend(pairs, self.duals, pairs.value(self.opened), steps)
        rounded = interchange(pairs, self.openness > _ROUNDED_UP)
        self.opened = min(self.opened, rounded, key=pairs.value)
        pairs = self._confirmed(pairs)
        self.value = pairs.value(self.opened)
        merit = np.where(self.opened, np.inf, pairs.profit(self.duals) + self.openness)
        order = np.argsort(-merit, kind="stable")
        kept, retired = np.split(order, [2 * int(self.opened.sum()) + _SPARE_POINTS])
        if self.gate is None:
            room = max(_RESERVE_CELLS // self.own.shape[1] - len(self.reserve), 0)
            self.reserve = np.vstack([self.reserve, self.points[retired[:room]]])
        else:
            # A point that came back would have lost what is known of its pairs.
            self.reserve = self._unseen(self.reserve)
        self.checked = self.checked[:, kept]
        self.points, self.cost = self.points[kept], self.cost[:, kept]
        self.opened, self.openness = self.opened[kept], self.openness[kept]

    def assignment(self) -> IntArray:
        """Each person's open point, or ALONE."""
        return Pairs.of(self.cost).assign(self.opened)[0]

    def close(self, solver: Any, most_pairs: int) -> tuple[FloatArray, float]:
        """Each person's final point, and a bound over every point that this master has seen."""
        self.settle(_ASCENT_STEPS[1])
        reserve = self._unseen(self.reserve if self.gate is None else self.reserve[:0])
        before = self.opened
        profit = self.profit(reserve, self.duals)
        bound = Pairs.of(self.cost).bound(self.duals) - np.maximum(profit, 0).sum()
        # Many near-copies of one profitable point ruin that bound. Lower duals leave none.
        lower = self.duals / (1 + profit.max(initial=0))
        left = np.maximum(self.profit(reserve[profit > 0], lower), 0).sum()
        cautious = Pairs.of(self.cost).bound(lower) - left
        order = np.argsort(-profit, kind="stable")
        recalled = order[:_MOST_RECALLED][-profit[order[:_MOST_RECALLED]] <= self.value - bound]
        self.add(reserve[recalled])
        pairs = Pairs.of(self.cost)
        self.opened, among_these = solve_exactly(pairs, self.opened, self.duals, solver, most_pairs)
        if self.gate is not None:
            pairs = self._confirmed(pairs)
            self.opened = min(self.opened, before, key=pairs.value)
        # A solution with a point that was left out costs at least the bound plus its loss.
        with_others = bound + max(-profit[order[len(recalled) :]].max(initial=-np.inf), 0)
        point = self.assignment()
        points = np.where((point == ALONE)[:, None], self.own, self.points[point])
        return points, max(cautious, bound, min(among_these, with_others))

    def _screen(self, points: FloatArray, cost: FloatArray, known: BoolArray) -> None:
        """Rule out the pairs that would pay and cannot hold, and those too many to screen."""
        assert self.gate is not None
        person, point = np.nonzero((cost < self.duals[:, None]) & ~known)
        tried = lowest_per_owner(person, cost[person, point], _SCREENED_A_PERSON)
        passed = np.zeros(len(person), dtype=bool)
        passed[tried] = self.gate.may_hold(self.people, points, person[tried], point[tried])
        cost[person[~passed], point[~passed]] = np.inf

    def _confirmed(self, pairs: Pairs) -> Pairs:
        """Try the chosen pairs, and choose again, until all that are chosen hold."""
        turn = 0
        while self.gate is not None:
            point, turn = pairs.assign(self.opened)[0], turn + 1
            person = np.flatnonzero((point != ALONE) & ~self.checked[np.arange(len(point)), point])
            held = self.gate.holds_for_pairs(self.people, self.points, person, point[person])
            self.checked[person, point[person]] = True
            if held.all():
                break
            self.cost[person[~held], point[person[~held]]] = np.inf
            if turn == _CONFIRMING_TURNS:
                # Only pairs known to hold are left, so the next turn is the last.
                self.cost[~self.checked] = np.inf
            pairs = Pairs.of(self.cost)
            self.opened = interchange(pairs, self.opened)
        return pairs

    def _improved(self) -> BoolArray:
        return interchange(Pairs.of(self.cost), self.opened)

    def _unseen(self, points: FloatArray) -> FloatArray:
        first = distinct_rows(np.vstack([self.points, points]))[0]
        return points[first[first >= len(self.points)] - len(self.points)]
