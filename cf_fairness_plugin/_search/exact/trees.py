"""The solver for trees: price each person's cells, and run the branch and bound on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cf_fairness_adapters.reading.forms import Trees
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, merge_equal, slices
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact import branch
from cf_fairness_plugin._search.exact.cells import Cells, find_cells
from cf_fairness_plugin._search.exact.forest import (
    cuts_of,
    extremes,
    leaves_of,
    on_cells,
    rounding,
    splits_by_input,
)
from cf_fairness_plugin._search.exact.layout import Forest, scratch
from cf_fairness_plugin._search.exact.single import Solved, Structure
from cf_fairness_plugin._search.recourse import PROVEN_WITHIN

VISITS = 40_000_000
"""The tree nodes that one person's search may visit: under a second, so Ctrl-C is soon heard."""
_FIRST_LIMIT = 2.0**-10
"""The first cost searched below, as a share of the dearest point. It then doubles."""
_EXACT = 2.0**-10
"""Leaves that are multiples of this add up without rounding, as a forest's whole votes do."""


@dataclass(frozen=True)
class _Prices:
    """A row for each person: the arguments of `branch.search_below`."""

    root: Any
    home: Any
    cost: FloatArray
    far: Any
    first_limit: FloatArray
    dearest: FloatArray


class TreeSolver:
    """A `Solver` for a sum of trees."""

    def __init__(
        self, structure: Structure, space: FeatureSpace, people: FloatArray, effort: float
    ) -> None:
        trees = structure.terms
        assert isinstance(trees, Trees)
        splits = splits_by_input(trees)
        self.cells = find_cells(structure, space, people, cuts_of(trees, splits))
        self.starts = np.cumsum([0, *map(len, self.cells)])
        self.visits, self.value, self.bias = int(effort * VISITS), trees.value, structure.bias
        self.largest = int(np.diff(trees.roots, append=len(trees.left)).max())
        self._loose = [
            j for j in np.flatnonzero(structure.loose(space)).tolist() if len(self.cells[j].inputs)
        ]
        self.follows = bool(self._loose)
        self.slack = rounding(structure, trees) + structure.blur + 1e-300
        # Whatever rounding may let through counts as accepted, so that bounds stay true.
        value, low = trees.value, structure.low - structure.bias - self.slack
        self._surely_accepted = float(low + 2 * self.slack)
        if structure.strict and structure.low == structure.bias and self.slack < _EXACT / 4:
            # A tie of whole votes is rejected for certain, so only other leaves get the benefit.
            value, low = value + 2 * self.slack * (value % _EXACT != 0), self.slack / 2
            self._surely_accepted += 2 * self.slack * len(trees.roots)
        nodes, tables, two_way = on_cells(trees, splits, space, self.cells)
        spans = [c.spans(f.without_step) for c, f in zip(self.cells, space.features, strict=True)]
        self.forest = Forest(
            nodes,
            value,
            extremes(trees, value),
            tables,
            trees.roots,
            ~space.categorical,
            two_way,
            ~space.derived,
            np.concatenate([np.where(first <= last, 0, np.inf) for first, last in spans]),
            float(low),
            float(structure.high - structure.bias + self.slack),
        )
        self._ends = [np.concatenate(ends)[np.isfinite(np.concatenate(ends))] for ends in spans]
        self._movable = space.movable

    def samples(self, people: FloatArray, rng: np.random.Generator) -> FloatArray:
        points, count = people.copy(), len(people)
        share = rng.random(count)
        for j in self._movable:
            if len(ends := self._ends[j]):
                at = np.flatnonzero(rng.random(count) < share)
                points[at, j] = rng.choice(ends, len(at))
        return points

    def scores(self, points: FloatArray) -> FloatArray:
        scores: FloatArray = self.bias + self.value[self._leaves(points)].sum(axis=1)
        return scores

    def surely_holds(
        self, space: FeatureSpace, people: FloatArray, points: FloatArray
    ) -> BoolArray:
        holds: BoolArray = self._rejections(space, people, points, self._surely_accepted) == 0
        return holds

    def may_hold(self, space: FeatureSpace, people: FloatArray, points: FloatArray) -> BoolArray:
        return self._rejections(space, people, points, self.forest.low) <= 0

    def _rejections(
        self, space: FeatureSpace, people: FloatArray, points: FloatArray, low: float
    ) -> IntArray:
        """1 where going further can score below `low`, 0 where it cannot, and else -1."""
        if self.follows or not space.overshoot:
            return np.full(len(points), -1)
        below, above = space.overshoot_box(people, points)
        far = self._cells(np.where(below < points, below, above))
        forest, work = self._forest()._replace(low=low), scratch(self.forest, self.largest)
        boxes = zip(self._cells(points), far, strict=True)
        return np.array([branch.find_rejected(forest, work, *box, self.visits)[0] for box in boxes])

    def solve(
        self,
        space: FeatureSpace,
        people: FloatArray,
        refused: Mapping[int, Sequence[FloatArray]],
        tick: Callable[[], object],
    ) -> Solved:
        forest, work = self._forest(), scratch(self.forest, self.largest)
        answer = self._cells(people)
        found, bound = np.zeros(len(people), dtype=bool), np.zeros(len(people))
        most = people.shape[1] if space.max_features is None else space.max_features
        nothing = self._leaves(people[:0])
        for part in slices(len(people), self.starts[-1], 500_000):
            prices = self._prices(space, people[part])
            for row, person in enumerate(range(len(people))[part]):
                passed = self._leaves(np.array(refused[person])) if person in refused else nothing
                own = prices.root[row], prices.home[row], prices.cost[row], prices.far[row], passed
                limit, left = prices.first_limit[row], self.visits
                while True:
                    best, unsearched, left = branch.search_below(
                        forest, work, *own, most, limit, left, answer[person]
                    )
                    bound[person] = max(bound[person], min(best, unsearched, limit))
                    if best < np.inf or unsearched < np.inf or limit == np.inf:
                        break
                    limit = 2 * limit if 2 * limit < prices.dearest[row] else np.inf
                found[person] = best < np.inf
                tick()
        points = people.copy()
        points[found] = self._points(space, people[found], answer[found])
        return Solved(points, found, bound)

    def _forest(self) -> Forest:
        """Arrays that joblib mapped read-only would have Numba compile everything again."""
        parts: Any = self.forest
        return Forest._make(np.require(x, None, ["W", "E"]) if np.ndim(x) else x for x in parts)

    def _cells(self, points: FloatArray) -> Any:
        found = [cells.of(values) for cells, values in zip(self.cells, points.T, strict=True)]
        return (np.column_stack(found) + self.starts[:-1]).astype(np.int32)

    def _leaves(self, points: FloatArray) -> Any:
        return leaves_of(self.forest, self._cells(points))

    def _prices(self, space: FeatureSpace, people: FloatArray) -> _Prices:
        home = self._cells(people)
        root, dearest = np.repeat(home[:, None], 3, axis=1), np.zeros(len(people))
        cost = np.zeros((len(people), self.starts[-1]))
        far = np.tile(np.arange(self.starts[-1], dtype=np.int32), (len(people), 1))
        for j in self._loose:
            root[:, branch.LOW, j], root[:, branch.HIGH, j] = self.starts[j], self.starts[j + 1] - 1
        for j in space.movable:
            feature, cells, start = space.features[j], self.cells[j], self.starts[j]
            low, high, stay = space.capped_limits(j, people)
            once, back = merge_equal(np.column_stack([people[:, j], low, high, stay]))
            own = people[once, j]
            nearest = cells.nearest(feature, own, low[once], high[once], stay[once])
            allowed = ~np.isnan(nearest)
            nearest = np.where(allowed, nearest, own[:, None])
            paid = np.where(allowed, feature.cost(own[:, None], nearest), np.inf)
            cost[:, start : start + len(cells)] = paid[back]
            dearest += np.where(allowed, paid, 0).max(axis=1)[back]
            if space.overshoot and not (feature.categorical or self.follows):
                beyond = feature.overshot(own[:, None], nearest, space.overshoot)
                beyond = np.where(nearest != own[:, None], cells.of(beyond), np.arange(len(cells)))
                far[:, start : start + len(cells)] = start + beyond[back]
            ends = allowed.argmax(axis=1), len(cells) - 1 - allowed[:, ::-1].argmax(axis=1)
            gap = np.abs(np.arange(len(cells)) - cells.of(own)[:, None])
            at = np.where(paid == paid.min(axis=1)[:, None], gap, len(cells)).argmin(axis=1)
            root[:, :, j] = start + np.column_stack([*ends, at])[back]
            home[~stay, j] = -1
        cheapest = cost.min(axis=1, where=cost > 0, initial=np.inf)
        first_limit = np.maximum(dearest * _FIRST_LIMIT, 1.5 * cheapest)
        return _Prices(root, home, cost, far, first_limit, dearest)

    def _points(self, space: FeatureSpace, people: FloatArray, answer: IntArray) -> FloatArray:
        points, moved = people.copy(), answer != self._cells(people)
        if not len(people):
            return points
        limits = {j: space.capped_limits(j, people) for j in space.movable}
        for j, (low, high, stay) in limits.items():
            feature, own = space.features[j], people[:, j]
            if len(at := np.flatnonzero(moved[:, j] | ~stay)):
                first, last = (
                    end[answer[at, j] - self.starts[j]] for end in self.cells[j].spans(feature)
                )
                ends = np.maximum(first, low[at]), np.minimum(last, high[at])
                points[at, j] = np.clip(own[at], *ends)
        changes = (points != people).sum(axis=1)
        spare = space.burden(people, points) * PROVEN_WITHIN / 10 / (1 + changes)
        for j, (low, high, _) in limits.items():
            if (feature := space.features[j]).unrounded:
                own, new = people[:, j], points[:, j]
                tidy = _rounded(feature, self.cells[j], own, new, spare, space.overshoot)
                points[:, j] = np.where((tidy >= low) & (tidy <= high), tidy, new)
        return points


def _rounded(
    feature: Feature,
    cells: Cells,
    own: FloatArray,
    new: FloatArray,
    spare: FloatArray,
    times: float,
) -> FloatArray:
    """A value with few digits in place of a threshold's very edge, where that is as good."""
    up, down = feature.index_span(new, new)
    tidy = feature.value_at(np.where(new > own, up, down))
    good = (new != own) & feature.allows(own, tidy) & (cells.of(tidy) == cells.of(new))
    good &= feature.cost(own, tidy) <= feature.cost(own, new) + spare
    far, tidy_far = (cells.of(feature.overshot(own, value, times)) for value in (new, tidy))
    good &= far == tidy_far
    return np.where(good, tidy, new)
