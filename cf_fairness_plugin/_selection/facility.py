"""Uncapacitated facility location on sparse pairs, which is what Z1 is.

Costs are in units of one opening, above each person's least burden. Anyone can therefore go
`ALONE` for 1, by opening their own cheapest point, and no pair that costs 1 or more is useful.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, lowest_per_owner
from cf_fairness_plugin._selection.program import Program, assignment_rows
from cf_fairness_plugin._selection.solvers import solve

ALONE = -1
_NOISE = 1e-9


@dataclass(frozen=True)
class Pairs:
    """The cost of each useful (person, point)."""

    person: IntArray
    point: IntArray
    cost: FloatArray
    people: int
    points: int

    @classmethod
    def of(cls, cost: FloatArray) -> Pairs:
        person, point = np.nonzero(cost < 1)
        return cls(person, point, cost[person, point], *cost.shape)

    def only(self, kept: BoolArray) -> Pairs:
        return Pairs(self.person[kept], self.point[kept], self.cost[kept], self.people, self.points)

    def per_point(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.point, values, minlength=self.points).astype(np.float64)

    def profit(self, duals: FloatArray) -> FloatArray:
        """What people would pay for each point, less its opening. Only a positive one helps."""
        return self.per_point(np.maximum(duals[self.person] - self.cost, 0)) - 1

    def bound(self, duals: FloatArray) -> float:
        """The Lagrangian lower bound, valid for any duals of at most 1."""
        return float(duals.sum() - np.maximum(self.profit(duals), 0).sum())

    def assign(self, opened: BoolArray) -> tuple[IntArray, FloatArray, FloatArray]:
        """Each person's cheapest open point, its cost, and the cost of their next choice."""
        usable = self.only(opened[self.point])
        two = lowest_per_owner(usable.person, usable.cost, 2)
        is_first = np.diff(usable.person[two], prepend=-1) > 0
        first, second = two[is_first], two[~is_first]
        point, cost, next_cost = np.full(self.people, ALONE), *np.ones((2, self.people))
        point[usable.person[first]] = usable.point[first]
        cost[usable.person[first]] = usable.cost[first]
        next_cost[usable.person[second]] = usable.cost[second]
        return point, cost, next_cost

    def value(self, opened: BoolArray) -> float:
        return float(self.assign(opened)[1].sum() + opened.sum())


def interchange(pairs: Pairs, opened: BoolArray) -> BoolArray:
    """Make the best opening, closing or swap, until none helps."""
    opened = opened.copy()
    for _ in range(4 * pairs.people + int(opened.sum())):
        point, cost, next_cost = pairs.assign(opened)
        rank = np.append(np.cumsum(opened) - 1, opened.sum())[point]
        count = int(opened.sum())
        loss = np.bincount(rank, next_cost - cost, minlength=count + 1)[:count]
        near = pairs.only(pairs.cost < next_cost[pairs.person])
        gain = near.per_point(np.maximum(cost[near.person] - near.cost, 0))
        # What the people of a closed point win back by moving to the new one.
        regained = next_cost[near.person] - np.maximum(near.cost, cost[near.person])
        slot = rank[near.person] * pairs.points + near.point
        back = np.bincount(slot, regained, minlength=(count + 1) * pairs.points)
        swap = back.reshape(count + 1, pairs.points)[:count] + gain - loss[:, None]
        moves = [gain - 1, 1 - loss, swap]
        savings = [move.max(initial=0) for move in moves]
        if max(savings) <= _NOISE:
            break
        kind = int(np.argmax(savings))
        at = np.unravel_index(moves[kind].argmax(), moves[kind].shape)
        if kind > 0:
            opened[np.flatnonzero(opened)[at[0]]] = False
        if kind != 1:
            opened[at[-1]] = True
    return opened


def ascend(
    pairs: Pairs, duals: FloatArray, target: float, steps: int
) -> tuple[FloatArray, FloatArray]:
    """Raise the bound towards `target` by the volume algorithm (Barahona and Anbil, 2000).

    Returns the best duals, and how far each point is open in the relaxation, roughly.
    """
    best, bound = duals, -np.inf
    direction, openness, pace = np.zeros(pairs.people), np.zeros(pairs.points), 0.3
    near, ceiling = pairs, np.full(pairs.people, -np.inf)
    for step in range(steps):
        if (duals > ceiling).any():
            # Few pairs cost less than their dual, so the rest are set aside for a while.
            ceiling = duals + 0.3 * np.abs(duals) + 0.1 * np.abs(duals).mean()
            near = pairs.only(pairs.cost < ceiling[pairs.person])
        surplus = np.maximum(duals[near.person] - near.cost, 0)
        profit = near.per_point(surplus) - 1
        wanted = profit > 0
        value = float(duals.sum() - profit[wanted].sum())
        served = np.bincount(near.person[wanted[near.point] & (surplus > 0)], minlength=len(duals))
        blend = 1.0 if step == 0 else 0.08
        direction += blend * (1 - served - direction)
        openness += blend * (wanted - openness)
        if value > bound:
            best, bound, pace = duals, value, min(pace * 1.2, 2.0)
        else:
            pace *= 0.95
        push = np.where((best >= 1) & (direction > 0), 0, direction)
        length = float((push * push).sum())
        if target - bound < _NOISE or length < _NOISE:
            break
        duals = np.minimum(best + pace * (target - bound) / length * push, 1)
    return best, openness


def solve_exactly(
    pairs: Pairs, opened: BoolArray, duals: FloatArray, solver: Any, most_pairs: int
) -> tuple[BoolArray, float]:
    """The solver's choice among the pairs that the duals cannot rule out, and a lower bound."""
    bound, (point, _, _) = pairs.bound(duals), pairs.assign(opened)
    # Any solution that uses a pair costs at least this much more than the bound.
    penalty = np.maximum(-pairs.profit(duals), 0)[pairs.point]
    penalty += np.maximum(pairs.cost - duals[pairs.person], 0)
    in_use = pairs.point == point[pairs.person]
    cut = pairs.value(opened) - bound + _NOISE
    if (penalty <= cut).sum() > most_pairs:
        cut = float(np.partition(penalty, most_pairs)[most_pairs])
    kept = (penalty < cut) | in_use
    core = pairs.only(kept)
    points, renumbered = np.unique(core.point, return_inverse=True)

    everyone = np.arange(pairs.people)
    matrix, low, high = assignment_rows(
        np.concatenate([core.person, everyone]),
        np.concatenate([renumbered, np.full(pairs.people, ALONE)]),
        pairs.people,
        len(points),
    )
    cost = np.concatenate([core.cost, np.ones(pairs.people + len(points))])
    start = np.concatenate([in_use[kept], point == ALONE, opened[points]]).astype(np.float64)
    # Once the open points are whole, each person simply takes the cheapest.
    integer = np.arange(len(cost)) >= len(cost) - len(points)
    solution = solve(Program(cost, np.ones(len(cost)), integer, matrix, low, high, start), solver)
    chosen = np.zeros(pairs.points, dtype=bool)
    chosen[points] = solution.values[integer] > 0.5
    return chosen, max(bound, min(solution.bound, bound + cut))
