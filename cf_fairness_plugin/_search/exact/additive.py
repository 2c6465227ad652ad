"""The solver for linear models and scorecards, whose score is a sum over the features.

Costs are not convex and a feature may have millions of values, so each is cut into a few
stretches. The knapsack says which of them could matter, and only those are cut finer.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cf_fairness_adapters.reading.forms import DOUBLE, SINGLE, Unreadable
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray, slices
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.cells import find_cells, push
from cf_fairness_plugin._search.exact.knapsack import (
    CHANGES,
    DEAD,
    MOST_GAIN,
    TOLERANCE,
    URGENT,
    pack,
    workspace,
)
from cf_fairness_plugin._search.exact.single import Solved, Structure
from cf_fairness_plugin._search.exact.stretches import Stretches, finer, first_stretches

_MOST_ROUNDS = 40
_MANY_OPTIONS = 1_500
"""For one person. Beyond it, only the stretches that keep the bound low are cut finer."""
_MOST_OPTIONS = 20_000, 300
"""For one person, and more for each feature. Beyond it the stretches are cut no finer."""
_ALLOWANCE = 60_000_000
"""The options that one person's knapsacks may look through, which takes a second or two."""
_TRIFLE = 0.01
"""A change that is less than this share of the burden is tiny."""
_EXACT = 2.0**-8
"""Weights and inputs that are multiples of this, as on a scorecard, add up without rounding."""


class AdditiveSolver:
    """A `Solver` for a weighted sum of inputs. `clearance` keeps points off the model's edge."""

    def __init__(
        self,
        structure: Structure,
        space: FeatureSpace,
        people: FloatArray,
        clearance: float,
        effort: float,
    ) -> None:
        assert isinstance(structure.terms, np.ndarray)
        self.structure, self.weights, self.clearance = structure, structure.terms, clearance
        self.allowance = int(effort * _ALLOWANCE)
        self._movable = {j: space.features[j] for j in space.movable}
        used = np.flatnonzero(self.weights)
        column = np.array([one.column for one in structure.inputs])
        self.follows = bool(structure.loose(space)[column[used]].any())
        moving = np.isin(column[used], space.movable)
        self.fixed, self.sloped = used[~moving], np.zeros(len(space.features), dtype=bool)
        cuts: dict[int, FloatArray | None] = {}
        for at in used[moving].tolist():
            one, feature = structure.inputs[at], space.features[column[at]]
            slopes = one.monotone and one.knots is None and feature.values is None
            cuts[at] = np.zeros(0) if slopes else None
            self.sloped[column[at]] |= slopes
        self.cells = find_cells(structure, space, people, cuts)
        ends = {
            j: np.append(self.cells[j].first[1:], self.cells[j].last[1:]) for j in space.movable
        }
        seen = push(structure, people[0], ends, [cells.inputs for cells in self.cells])
        terms = [numbers * self.weights[self.cells[j].inputs] for j, numbers in seen.items()]
        terms += [self._terms(people[part], self.fixed) for part in self._parts(people)]
        if not all(np.isfinite(some).all() for some in terms):
            raise Unreadable("its inputs are not finite for every value that the rules allow")
        varies = {j: (some != some[:1]).any(axis=0) for j, some in seen.items()}
        self.simple = {j for j in seen if varies[j].sum() < 2}
        self.lines, size = {}, abs(structure.bias) + max(map(_largest_sum, terms[len(seen) :]))
        for j, numbers in seen.items():
            inputs, weights = self.cells[j].inputs, self.weights[self.cells[j].inputs]
            size += _largest_sum(numbers * weights)
            lines = [
                structure.inputs[at].line if moves else (0, value)
                for at, moves, value in zip(inputs, varies[j], numbers[:1].ravel(), strict=False)
            ]
            if self.sloped[j] and lines and None not in lines:
                slope, intercept = np.array(lines).T * weights
                # Scaling may cancel most digits of a value, and rounds before it does.
                size += _largest_sum(ends[j][:, None] * slope) + np.abs(intercept).sum()
                if structure.precision == DOUBLE:
                    self.lines[j] = slope, intercept
        self.slack = float(structure.precision * (len(used) + 4) * size + structure.blur)
        own = people[:, self.sloped]
        added = [
            *terms,
            self.weights,
            own[own != MISSING],
            np.array([structure.bias, structure.low]),
        ]
        self.exact = (
            all(structure.inputs[at].line == (1, 0) for at, cut in cuts.items() if cut is not None)
            and all(_on_whole_numbers(space.features[j]) for j in np.flatnonzero(self.sloped))
            and max(size * SINGLE, structure.blur) < _EXACT / 4
            and not any((some % _EXACT).any() for some in added)
        )

    def samples(self, people: FloatArray, rng: np.random.Generator) -> FloatArray:
        points, count = people.copy(), len(people)
        for j, feature in self._movable.items():
            values = np.concatenate([*self.cells[j].spans(feature), feature.trained])
            if len(values := values[feature.possible(values)]):
                at = np.flatnonzero(rng.random(count) < 0.5)
                points[at, j] = rng.choice(values, len(at))
        return points

    def scores(self, points: FloatArray) -> FloatArray:
        scores = self._fixed(points)
        values = {j: points[:, j] for j in self._movable}
        for terms in self._gains(points[0], values).values():
            scores += terms.sum(axis=1)
        return scores

    def surely_holds(
        self, space: FeatureSpace, people: FloatArray, points: FloatArray
    ) -> BoolArray:
        # The cheapest points lie on the edge, where only the model can tell.
        return np.zeros(len(points), dtype=bool)

    def may_hold(self, space: FeatureSpace, people: FloatArray, points: FloatArray) -> BoolArray:
        if self.follows or not (space.overshoot and len(points)):
            return np.ones(len(points), dtype=bool)
        everyone = np.arange(len(points))
        options = {j: Stretches(everyone, points[:, j], points[:, j]) for j in self._movable}
        stay = {j: space.capped_limits(j, people)[2] for j in self._movable}
        tables = self._priced(space, people, options, np.ones(len(points)), stay)
        worst = self._fixed(points) + sum(table[:, MOST_GAIN] for table in tables.values())
        holds: BoolArray = worst >= self.structure.low - self.slack
        return holds

    def solve(
        self,
        space: FeatureSpace,
        people: FloatArray,
        refused: Mapping[int, Sequence[FloatArray]],
        tick: Callable[[], object],
    ) -> Solved:
        points, found, bound = people.copy(), np.zeros(len(people), bool), np.zeros(len(people))
        # A derived column that is free to move could gain anything, so nothing is known.
        if not self.follows:
            width = sum(len(self.cells[j]) + 40 for j in space.movable)
            for part in slices(len(people), width, 300_000):
                own, free = people[part], np.ones(people[part].shape, dtype=bool)
                points[part], found[part], bound[part] = self._solve(space, own, free, tick)
                points[part] = self._without_trifles(space, own, points[part])
        return Solved(points, found, bound)

    def _without_trifles(
        self, space: FeatureSpace, people: FloatArray, points: FloatArray
    ) -> FloatArray:
        """The points, less tiny changes that the larger ones can make up for at next to no cost."""
        parts = space.feature_burden(people, points)
        burden = parts.sum(axis=1)
        large = parts > _TRIFLE * burden[:, None]
        if len(at := np.flatnonzero(((parts > 0) & ~large).any(axis=1))):
            fewer, found, _ = self._solve(space, people[at], large[at], lambda: None)
            found &= space.burden(people[at], fewer) <= burden[at] * (1 + 5 * TOLERANCE)
            points[at[found]] = fewer[found]
        return points

    def _solve(
        self, space: FeatureSpace, people: FloatArray, free: BoolArray, tick: Callable[[], object]
    ) -> tuple[FloatArray, BoolArray, FloatArray]:
        structure, count, movable = self.structure, len(people), space.movable
        # Someone above a range must come down to it. Its other end is left to the gate.
        above = self.scores(people) > structure.high
        sign, fixed = np.where(above, -1.0, 1.0), self._fixed(people)
        edge = np.where(above, fixed - structure.high, structure.low - fixed)
        needed, wanted = edge - self.slack, edge + self.slack + 2 * self.clearance
        if self.exact:
            needed = wanted = edge + _EXACT / 2 * (structure.strict or -1)
        points, best, bound = people.copy(), np.full(count, np.inf), np.zeros(count)
        if not movable:
            return points, wanted <= 0, np.where(needed <= 0, 0, np.inf)
        most = len(movable) + 1 if space.max_features is None else space.max_features
        left, answer = np.full(count, self.allowance), np.empty(len(movable), dtype=np.int64)
        limits = {j: space.capped_limits(j, people) for j in movable}
        options = {
            j: first_stretches(
                space.features[j], self.cells[j], people[:, j], limits[j], sloped=self.sloped[j]
            )
            for j in movable
        }
        for j, some in options.items():
            options[j] = some.take(free[some.person, j] | (some.far == people[some.person, j]))
        todo, work = np.arange(count), workspace(len(movable))
        stay = {j: limits[j][2] for j in movable}
        for _ in range(_MOST_ROUNDS):
            tables = self._priced(space, people, options, sign, stay)
            key = np.concatenate(
                [options[j].person * len(movable) + at for at, j in enumerate(movable)]
            )
            order = np.argsort(key, kind="stable")
            starts = np.searchsorted(key[order], np.arange(count * len(movable) + 1))
            table = np.vstack(list(tables.values()))[order]
            offered = np.concatenate([options[j].far for j in movable])[order]
            alive = np.full(len(table), DEAD)
            for person in todo:
                own = starts[person * len(movable) : (person + 1) * len(movable) + 1]
                goal = needed[person], wanted[person], most, best[person], left[person]
                cost, floor, left[person] = pack(table, own, *goal, answer, alive, work)
                if cost < best[person]:
                    best[person], points[person, movable] = cost, offered[answer]
                bound[person] = max(bound[person], min(floor, cost * (1 - TOLERANCE)))
            alive[order] = alive.copy()
            sizes = np.cumsum([len(options[j].person) for j in movable])[:-1]
            owners = key // len(movable)
            kept = np.bincount(owners[alive != DEAD], minlength=count)
            wide = np.concatenate([options[j].near != options[j].far for j in movable])
            wide &= alive != DEAD
            urgent = wide & (alive == URGENT)
            choosy = (kept > _MANY_OPTIONS) & (np.bincount(owners[urgent], minlength=count) > 0)
            cut = np.where(choosy[owners], urgent, wide)
            going = (np.bincount(owners[cut], minlength=count) > 0) & (left > 0)
            going &= kept < _MOST_OPTIONS[0] + _MOST_OPTIONS[1] * len(movable)
            going &= bound < best * (1 - TOLERANCE)
            for _ in range(len(todo) - going.sum()):
                tick()
            if not len(todo := np.flatnonzero(going)):
                break
            stays = (alive != DEAD) & going[owners]
            for j, keep, cuts in zip(
                movable, np.split(stays, sizes), np.split(cut, sizes), strict=True
            ):
                options[j] = finer(space.features[j], options[j].take(keep), cuts[keep])
        return points, best < np.inf, bound

    def _priced(
        self,
        space: FeatureSpace,
        people: FloatArray,
        options: Mapping[int, Stretches],
        sign: FloatArray,
        stay: Mapping[int, BoolArray],
    ) -> dict[int, FloatArray]:
        """The knapsack's columns for each feature's options."""
        ends, forced = {}, {}
        for j, some in options.items():
            feature, own = space.features[j], people[some.person, j]
            ends[j] = np.concatenate([some.near, some.far])
            # With one slope, going further only harms someone who is made to move the wrong way.
            if space.overshoot and self.sloped[j] and j in self.simple:
                forced[j] = at = np.flatnonzero(np.tile(~stay[j][some.person], 2))
                beyond = feature.overshot(np.tile(own, 2)[at], ends[j][at], space.overshoot)
                beyond = np.where(np.isin(beyond, feature.special), ends[j][at], beyond)
                ends[j] = np.append(ends[j], beyond)
        tables = {}
        for j, terms in self._gains(people[0], ends).items():
            feature, some, size = space.features[j], options[j], len(options[j].person)
            own, way = people[some.person, j], sign[some.person, None]
            if j in forced:
                worse = terms[2 * size :].sum(axis=1) < terms[forced[j]].sum(axis=1)
                terms[forced[j][worse]] = terms[2 * size :][worse]
            near, far = way * terms[:size], way * terms[size : 2 * size]
            hope, gain = np.maximum(near, far).sum(axis=1), far.sum(axis=1)
            if space.overshoot and not (self.sloped[j] or feature.categorical):
                hope = gain = np.minimum(gain, self._worst_beyond(space, j, own, some.near))
            costs = feature.cost(own, some.near), feature.cost(own, some.far)
            tables[j] = np.column_stack([costs[0], hope, costs[1], gain, np.zeros(size)])
            tables[j][:, CHANGES] = some.far != own
        return tables

    def _worst_beyond(
        self, space: FeatureSpace, j: int, own: FloatArray, new: FloatArray
    ) -> FloatArray:
        """The least gain in the cells that going further than each value passes through."""
        feature, cells = space.features[j], self.cells[j]
        first, last = cells.spans(feature.without_step)
        gain = np.where(first <= last, cells.numbers @ self.weights[cells.inputs], np.inf)
        ends = np.sort(
            [cells.of(new), cells.of(feature.overshot(own, new, space.overshoot))], axis=0
        )
        ranges = (ends + np.array([[0], [1]])).T.ravel()
        worst: FloatArray = (
            np.minimum.reduceat(np.append(gain, np.inf), ranges)[::2] if len(new) else new
        )
        return worst

    def _gains(self, row: FloatArray, values: Mapping[int, FloatArray]) -> dict[int, FloatArray]:
        """For each feature's values, the terms that add up to its part of the score."""
        sloped = {j: some for j, some in values.items() if self.sloped[j] and j not in self.lines}
        pushed = push(self.structure, row, sloped, [cells.inputs for cells in self.cells])
        gains = {}
        for j, some in values.items():
            cells, weights = self.cells[j], self.weights[self.cells[j].inputs]
            if j in self.lines:
                slope, intercept = self.lines[j]
                gains[j] = np.where(some == MISSING, 0, some)[:, None] * slope + intercept
                gains[j][some == MISSING] = cells.numbers[0] * weights
            elif j in pushed:
                gains[j] = pushed[j] * weights
            else:
                gains[j] = (cells.numbers @ weights)[cells.of(some), None]
        return gains

    def _fixed(self, points: FloatArray) -> FloatArray:
        """The part of the score that no change of the person's own making touches."""
        parts = [self._terms(points[part], self.fixed).sum(axis=1) for part in self._parts(points)]
        fixed: FloatArray = self.structure.bias + np.concatenate(parts)
        return fixed

    def _terms(self, points: FloatArray, inputs: IntArray) -> FloatArray:
        if not len(inputs):
            return np.zeros((len(points), 0))
        return self.structure.numbers(points, inputs) * self.weights[inputs]

    def _parts(self, points: FloatArray) -> list[slice]:
        return list(slices(len(points), len(self.weights)))


def _on_whole_numbers(feature: Feature) -> bool:
    return not feature.unrounded and feature.decimals <= 0 and not (feature.step or 0) % 1


def _largest_sum(terms: FloatArray) -> float:
    return float(np.abs(terms).sum(axis=1).max(initial=0))
