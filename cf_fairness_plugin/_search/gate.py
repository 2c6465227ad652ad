"""How every search asks the model. The gate alone decides whether a point is valid advice.

The meter counts model rows against a budget, so that results never depend on the clock.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    lowest_per_owner,
    merge_equal,
    slices,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.holding import LowerBounds, accepts_boxes, probe_rows
from cf_fairness_plugin._search.recourse import AT_ZERO, Boundary, Scorer
from cf_fairness_plugin._search.regions import CHEAPER, Incumbents, Regions
from cf_fairness_plugin._search.repair import repairs

_TURNS = (1, 3, 12, 48, 192)
"""How many of each person's candidates are tried in each call, cheapest first."""
_TREND_POINTS = 16
"""The points around which `trend` is measured."""
UNSCORED = -1e200
"""The margin of a row that the budget did not cover."""


@dataclass
class Meter:
    """A scorer that stops at its budget, and asks about equal rows once.

    Rows beyond the budget, or within rounding of the boundary, count as rejected.
    """

    scorer: Scorer
    budget: float = np.inf
    boundary: Boundary = AT_ZERO
    heartbeat: Callable[[float], object] | None = None
    spent: int = 0
    ran_out: bool = False

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def accepts(self, points: FloatArray) -> BoolArray:
        if not len(points):
            return np.zeros(0, dtype=bool)
        first, inverse = merge_equal(points)
        accepted, paid = np.zeros(len(first), dtype=bool), self._pay(len(first))
        accepted[paid] = self.scorer.accepts(points[first[paid]])
        if self.boundary.clearance and accepted.any():
            margin = self._margin(points[first[accepted]])
            accepted[accepted] = (margin >= 0) | (
                (margin < -2 * self.boundary.clearance) & (margin > UNSCORED)
            )
        return accepted[inverse]

    def margin(self, points: FloatArray) -> FloatArray:
        first, inverse = merge_equal(points)
        return self._margin(points[first])[inverse]

    def _margin(self, distinct: FloatArray) -> FloatArray:
        margin, paid = np.full(len(distinct), UNSCORED), self._pay(len(distinct))
        measured = self.scorer.margin(distinct[paid])
        margin[paid] = measured - self.boundary.offset - self.boundary.clearance
        return margin

    def _pay(self, rows: int) -> slice | IntArray:
        if self.heartbeat is not None:
            self.heartbeat(self.spent / max(self.budget, 1))
        afforded = int(min(rows, self.left))
        self.spent += afforded
        self.ran_out |= afforded < rows
        # Rows come sorted by person, so keeping the first ones would favour one group.
        return slice(None) if afforded == rows else np.arange(afforded) * rows // max(afforded, 1)


@dataclass
class Gate:
    """Checks the rules, asks the model, and tries going further than told.

    The methods on `people` take points whose derived columns are complete. Those on `regions` work
    them out, so that a search can leave them at their starting values.
    """

    space: FeatureSpace
    meter: Meter
    lower_bounds: LowerBounds | None = None
    exact_holds: Callable[[FloatArray, FloatArray], BoolArray] | None = None
    """Where the model was read, this decides `holds` in place of probes."""
    _trend: FloatArray | None = field(default=None, init=False)

    def accepts(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each point obeys its person's rules, and the model accepts it."""
        passed = self.space.feasible(people, points)
        passed[passed] = self.meter.accepts(points[passed])
        return passed

    def holds(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """For accepted points, whether the model also accepts each person going further."""
        held = np.ones(len(points), dtype=bool)
        if not self.space.overshoot:
            return held
        if self.exact_holds is not None:
            return self.exact_holds(people, points)
        if self.lower_bounds is not None:
            held = self.lower_bounds.allow(self.space, people, points)
        box = self.space.overshoot_box(people[held], points[held])
        held[held] = accepts_boxes(self.space, self.meter, points[held], *box)
        return held

    def admits(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each point is feasible, is accepted and holds."""
        passed = self.accepts(people, points)
        passed[passed] = self.holds(people[passed], points[passed])
        return passed

    def idle_changes(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each cell is a change that could be undone, with the rest still admitted."""
        idle: BoolArray = (points != people) & ~self.space.derived
        rows, columns = np.nonzero(idle)
        for part in slices(len(rows), points.shape[1]):
            row, column = rows[part], columns[part]
            undone = points[row]
            undone[np.arange(len(row)), column] = people[row, column]
            idle[row, column] = self.admits(people[row], self.space.complete(people[row], undone))
        return idle

    def without_idle_changes(self, people: FloatArray, points: FloatArray) -> FloatArray:
        """The points with their idle changes undone one at a time, the dearest first."""
        points, todo = points.copy(), np.arange(len(points))
        # Undoing a lone change gives the person's own row, which is known not to pass.
        while len(todo := todo[((points != people) & ~self.space.derived)[todo].sum(axis=1) > 1]):
            idle = self.idle_changes(people[todo], points[todo])
            saving = np.where(idle, self.space.feature_burden(people[todo], points[todo]), -1)
            todo, dearest = todo[idle.any(axis=1)], saving.argmax(axis=1)[idle.any(axis=1)]
            points[todo, dearest] = people[todo, dearest]
            points[todo] = self.space.complete(people[todo], points[todo])
        return points

    def first_holding(self, people: FloatArray, points: FloatArray, rank: FloatArray) -> IntArray:
        """Each person's accepted point of the lowest finite `rank` that holds, or -1.

        `rank` has a row for each person and a column for each point.
        """
        chosen, done = np.full(len(people), -1), 0
        order = np.argsort(rank, axis=1, kind="stable")[:, : sum(_TURNS)]
        usable = np.isfinite(np.take_along_axis(rank, order, axis=1))
        for count in _TURNS:
            person, place = np.nonzero(usable[:, done : done + count] & (chosen < 0)[:, None])
            point = order[person, done + place]
            held = self.holds_for_pairs(people, points, person, point)
            served, first = np.unique(person[held], return_index=True)
            chosen[served], done = point[held][first], done + count
        return chosen

    def holds_for_pairs(
        self, people: FloatArray, points: FloatArray, person: IntArray, point: IntArray
    ) -> BoolArray:
        """`holds` for many pairs of positions, in bounded memory."""
        held = self.may_hold(people, points, person, point)
        todo = np.flatnonzero(held)
        for part in slices(len(todo) if self.space.overshoot else 0, people.shape[1]):
            held[todo[part]] = self.holds(people[person[todo[part]]], points[point[todo[part]]])
        return held

    def may_hold(
        self, people: FloatArray, points: FloatArray, person: IntArray, point: IntArray
    ) -> BoolArray:
        """A quick test of `holds`, which asks the model about one row for each pair.

        That row goes further in the changes that run against the `trend`. Another person's point
        usually asks for such changes, and that is where most pairs fail.
        """
        held = np.ones(len(person), dtype=bool)
        for part in slices(len(person) if self.space.overshoot else 0, people.shape[1]):
            corner = self._worst_corner(
                people[person[part]], points[point[part]], self.trend(points)
            )
            held[part] = self.meter.accepts(corner)
        return held

    def without_overshoot(self) -> Gate:
        """The same gate and budget, for advice that need not hold."""
        return Gate(replace(self.space, overshoot=0), self.meter)

    def passes(self, regions: Regions, owner: IntArray, points: FloatArray) -> BoolArray:
        """`admits`, for each point's region."""
        points = regions.complete(owner, points)
        passed = self._accepted(regions, owner, points)
        passed[passed] = self._held(regions, owner[passed], points[passed])
        return passed

    def offer(
        self,
        regions: Regions,
        best: Incumbents,
        owner: IntArray,
        points: FloatArray,
        *,
        mend: bool = True,
    ) -> None:
        """Update `best` with those of these points that are cheaper and pass.

        With `mend`, a point that breaks a requirement is first given the changes that go with it.
        """
        if mend and self.space.requirements:
            source, points = repairs(regions, owner, points)
            owner = owner[source]
        cost = regions.cost(owner, points)
        left = np.flatnonzero(cost < best.cost[owner] * CHEAPER)
        if not len(left):
            return
        owner, points, cost = owner[left], points[left], cost[left]
        complete = regions.complete(owner, points)
        left, turn = np.flatnonzero(self._accepted(regions, owner, complete)), 0
        # Holding takes many rows, so the cheapest are tried first.
        while len(left):
            count = _TURNS[turn] if turn < len(_TURNS) else len(left)
            now, turn = left[lowest_per_owner(owner[left], cost[left], count)], turn + 1
            held = now[self._held(regions, owner[now], complete[now])]
            best.keep(owner[held], points[held], cost[held])
            cost[now] = np.inf
            left = left[cost[left] < best.cost[owner[left]]]

    def margin(self, regions: Regions, owner: IntArray, points: FloatArray) -> FloatArray:
        """A guide that rises as each point nears passing. With overshoot, it looks beyond too."""
        points, margin = regions.complete(owner, points), np.full(len(owner), UNSCORED)
        at: slice | BoolArray = slice(None)
        if self.meter.left <= 0:
            self.meter.ran_out = True
            return margin
        if self.space.derivations:
            at = ((points == MISSING) <= (regions.start[owner] == MISSING)).all(axis=1)
        if not self.space.overshoot:
            margin[at] = self.meter.margin(points[at])
        else:
            rows = np.vstack([points[at], self._telling_corner(regions, owner[at], points[at])])
            margin[at] = self.meter.margin(rows).reshape(2, -1).min(axis=0)
        return margin

    def trend(self, points: FloatArray) -> FloatArray:
        """For each ordered feature, 1 if more of it helps around such points, and -1 if less."""
        if self._trend is None:
            space, sample = self.space, points[:: len(points) // _TREND_POINTS + 1]
            ordered = [j for j in space.movable if not space.categorical[j]]
            self._trend = np.zeros(points.shape[1])
            for part in slices(len(ordered), 2 * sample.size):
                ends = np.tile(sample, (len(ordered[part]), 2, 1, 1))
                for at, j in enumerate(ordered[part]):
                    deciles = np.quantile(space.features[j].trained, [0.1, 0.9], method="nearest")
                    ends[at, :, :, j] = np.where(sample[:, j] == MISSING, MISSING, deciles[:, None])
                origin = np.tile(sample, (2 * len(ends), 1))
                margin = self.meter.margin(probe_rows(space, origin, ends.reshape(origin.shape)))
                low, high = margin.reshape(len(ends), 2, -1).sum(axis=2).T
                self._trend[ordered[part]] = np.sign(high - low)
        return self._trend

    def _accepted(self, regions: Regions, owner: IntArray, points: FloatArray) -> BoolArray:
        passed = regions.feasible(owner, points)
        passed[passed] = self.meter.accepts(points[passed])
        return passed

    def _held(self, regions: Regions, owner: IntArray, points: FloatArray) -> BoolArray:
        if not (self.space.overshoot and regions.are_shared and len(owner)):
            return self.holds(regions.first_members[owner], points)
        # A shared point is only a proposal, and `holds` is asked again for each who takes it.
        return self.meter.accepts(self._telling_corner(regions, owner, points))

    def _telling_corner(self, regions: Regions, owner: IntArray, points: FloatArray) -> FloatArray:
        """One person's far corner, or the most harm that any members can do by going further."""
        if not regions.are_shared:
            return self._far_corner(regions.members[owner], points)
        trend, (lowest, highest) = self.trend(regions.start), regions.extremes
        return self._worst_corner(np.where(trend > 0, highest[owner], lowest[owner]), points, trend)

    def _worst_corner(
        self, people: FloatArray, points: FloatArray, trend: FloatArray
    ) -> FloatArray:
        return self._far_corner(np.where(trend * (people - points) > 0, people, points), points)

    def _far_corner(self, people: FloatArray, points: FloatArray) -> FloatArray:
        low, high = self.space.overshoot_box(people, points)
        return probe_rows(self.space, points, np.where(low < points, low, high))
