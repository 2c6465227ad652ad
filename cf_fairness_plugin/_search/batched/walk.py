"""Walk along the boundary, trading dear changes for cheap ones.

In a tree ensemble, many features have a split just beside the person's value, and the cheapest
point crosses several of those. The walk prices margin at a rate, and takes whichever small move
gains the most margin net of its cost. The rate falls on the accepted side and rises on the other.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, slices
from cf_fairness_plugin._search.gate import UNSCORED, Gate
from cf_fairness_plugin._search.regions import Incumbents, Regions

_MOVE = (0.02, 0.7)
"""The least and the most that one move costs, as shares of the best cost."""
_STRAY = 1.75
"""A walk stays below this many times the best cost."""
_RATE, _RATE_LIMITS, _RATE_STEP = 0.7, (0.1, 2), 1.3
"""How much margin a unit of cost must buy, as a share of what it bought for the best point."""
_MOVES_A_STEP = 24, 256
_MOST_STEPS = 128
_BACK, _CHANGED, _PAIRED = 0.2, 0.3, 0.15
"""The chances that a move goes back, takes a changed feature, and comes with a move back."""
_PLATEAU = 0.005
"""A loss this slight is taken too, which lets the walk cross a plateau."""
_STEPS_BETWEEN_CHECKS = 8


def walk(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    who: IntArray,
    rows: int,
    rng: np.random.Generator,
) -> None:
    """Improve `best` for `who`, who all have a point, with at most `rows` rows each."""
    # A call to the model is dear too, so a few regions take fewer and wider steps.
    steps = int(
        np.clip(rows / _MOVES_A_STEP[0], 1, min(4 * len(who) * max(rows // 2_000, 1), _MOST_STEPS))
    )
    tries = min(max(rows // steps - 1, 1), _MOVES_A_STEP[1])
    for part in slices(len(who), tries * regions.start.shape[1]):
        own = best.take(who[part])
        _Walk(regions.take(who[part]), gate, own, rng).run(steps, tries)
        best.keep(who[part], own.points, own.cost)


class _Walk:
    def __init__(
        self,
        regions: Regions,
        gate: Gate,
        best: Incumbents,
        rng: np.random.Generator,
    ) -> None:
        self.regions, self.gate, self.best, self.rng = regions, gate, best, rng
        self.at, self.cost = best.points.copy(), best.cost.copy()
        self.margin, at_start = np.split(
            gate.margin(
                regions, np.tile(np.arange(len(regions)), 2), np.vstack([self.at, regions.start])
            ),
            2,
        )
        self.lacking = np.maximum(-at_start, 1e-9)
        self.rate = np.full(len(regions), _RATE)

    def run(self, steps: int, tries: int) -> None:
        everyone = np.arange(len(self.regions))
        owner = np.repeat(everyone, tries)
        likely = self.best.take(everyone)
        for step in range(1, steps + 1):
            points = self._moves(owner, likely.cost[owner])
            points = self.regions.few_enough(owner, points, self.rng)
            cost, margin = self.regions.cost(owner, points), np.full(len(owner), UNSCORED)
            moved = points != self.at[owner]
            asked = moved.any(axis=1) & (cost < _STRAY * likely.cost[owner])
            if self.regions.space.requirements:
                complete = self.regions.complete(owner[asked], points[asked])
                asked[asked] = self.regions.feasible(owner[asked], complete)
            margin[asked] = self.gate.margin(self.regions, owner[asked], points[asked])
            likely.keep(owner[margin >= 0], points[margin >= 0], cost[margin >= 0])

            extra = (cost - self.cost[owner]) / likely.cost[owner].clip(1e-50)
            gain = (margin - self.margin[owner]) / self.lacking[owner]
            # Margin beyond the boundary is worth half, since it may not be tradable.
            surplus = (margin.clip(0) - self.margin.clip(0)[owner]) / self.lacking[owner]
            merit = ((gain - surplus / 2) / self.rate[owner] - extra).reshape(-1, tries)
            goes = merit.max(axis=1) > -_PLATEAU
            top = (merit.argmax(axis=1) + everyone * tries)[goes]
            self.at[goes], self.margin[goes], self.cost[goes] = points[top], margin[top], cost[top]
            self.rate *= np.where(self.margin >= 0, _RATE_STEP, 1 / _RATE_STEP)
            self.rate = self.rate.clip(*_RATE_LIMITS)
            if step % _STEPS_BETWEEN_CHECKS == 0 or step == steps:
                self.gate.offer(self.regions, self.best, everyone, likely.points)
                likely = self.best.take(everyone)

    def _moves(self, owner: IntArray, bound: FloatArray) -> FloatArray:
        """A neighbour for each owner."""
        points, luck = self.at[owner], self.rng.random((2, len(owner)))
        drawn = self.rng.choice(self.regions.space.movable, len(owner))
        own, back = luck[0] < _CHANGED, luck[0] < _BACK
        self._shift(points, owner, np.where(own, self._changed(owner), drawn), back, bound)
        paired = ~back & (luck[1] < _PAIRED)
        pairs, who = points[paired], owner[paired]
        self._shift(pairs, who, self._changed(who), np.ones(len(who), dtype=bool), bound[paired])
        points[paired] = pairs
        return points

    def _changed(self, owner: IntArray) -> IntArray:
        """For each owner, a random feature that has changed, if any has."""
        changed = self.at != self.regions.start
        place = (self.rng.random(len(owner)) * changed.sum(axis=1)[owner]).astype(np.intp)
        feature: IntArray = np.argsort(~changed, axis=1, kind="stable")[owner, place]
        return feature

    def _shift(
        self,
        points: FloatArray,
        owner: IntArray,
        feature: IntArray,
        back: BoolArray,
        bound: FloatArray,
    ) -> None:
        """Move one feature of each point, at random or `back` towards the start."""
        regions, luck = self.regions, self.rng.random((2, len(owner)))
        size = np.where(luck[0] < 0.5, -bound, bound) * _MOVE[0] * (_MOVE[1] / _MOVE[0]) ** luck[1]
        # From 1% of the change to all of it.
        undone = np.minimum(0.01 * 200 ** luck[1], 1)
        for j in np.unique(feature):
            at, own = np.flatnonzero(feature == j), regions.space.features[j]
            now, start = points[at, j], regions.start[owner[at], j]
            low, high = regions.low[owner[at], j], regions.high[owner[at], j]
            if own.categorical:
                first, last = own.index_span(low, high)
                away = own.value_among(first, last, luck[1, at])
                new = np.where(back[at], start, away)
            else:
                shrunk = start + (now - start) * (1 - undone[at])
                down, up = own.reach(now, np.abs(size[at]))
                new = np.where(back[at], shrunk, np.where(size[at] > 0, up, down))
            points[at, j] = np.where(new == start, start, own.snap(new, low, high, now))
