"""Uncapacitated facility location on sparse pairs, which is what Z1 is.

A facility is called a point here, though it may be an action. Anyone can go `ALONE` at a cost of
their own, and no dearer pair is useful. By default costs are in units of one opening, above each
person's least burden, so going alone costs 1: it opens the person's own cheapest point.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, lowest_per_owner
from cf_fairness_plugin._selection.program import Program, assignment_rows
from cf_fairness_plugin._selection.solvers import solve

ALONE = -1
_NOISE = 1e-9

# The volume algorithm's step, as a share of the one that would just reach the target. It grows
# after a better bound and shrinks otherwise, within the range in which subgradient steps converge.
_FIRST_PACE, _FASTER, _SLOWER, _TOP_PACE = 0.3, 1.2, 0.95, 2.0
# The newest subgradient's weight in the direction, which so averages about a dozen.
_BLEND = 0.08
# How far a dual may rise, as shares of itself and of the mean, before pairs are listed again.
_OWN_HEADROOM, _MEAN_HEADROOM = 0.3, 0.1


@dataclass(frozen=True)
class Pairs:
    """The cost of each useful (person, point)."""

    person: IntArray
    point: IntArray
    cost: FloatArray
    people: int
    points: int
    alone: FloatArray | float = 1.0
    """What each person pays where no open point serves them."""
    opening: float = 1.0
    most: int | None = None
    """The limit on open points, if there is one."""

    @classmethod
    def of(
        cls,
        cost: FloatArray,
        alone: FloatArray | float = 1.0,
        opening: float = 1.0,
        most: int | None = None,
    ) -> Pairs:
        person, point = np.nonzero(cost < np.reshape(alone, (-1, 1)))
        people, points = cost.shape
        return cls(person, point, cost[person, point], people, points, alone, opening, most)

    def only(self, kept: BoolArray) -> Pairs:
        return replace(self, person=self.person[kept], point=self.point[kept], cost=self.cost[kept])

    def per_point(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.point, values, minlength=self.points).astype(np.float64)

    def profit(self, duals: FloatArray) -> FloatArray:
        """What people would pay for each point, less its opening. Only a positive one helps."""
        return self.per_point(np.maximum(duals[self.person] - self.cost, 0)) - self.opening

    def wanted(self, profit: FloatArray) -> BoolArray:
        """The points that the relaxation opens: the most profitable, up to the limit."""
        wanted = profit > 0
        if self.most is not None:
            wanted[np.argsort(-profit, kind="stable")[self.most :]] = False
        return wanted

    def bound(self, duals: FloatArray) -> float:
        """The Lagrangian lower bound, valid for any duals of at most `alone`."""
        profit = self.profit(duals)
        return float(duals.sum() - np.where(self.wanted(profit), profit, 0).sum())

    def assign(self, opened: BoolArray) -> tuple[IntArray, FloatArray, FloatArray]:
        """Each person's cheapest open point, its cost, and the cost of their next choice."""
        usable = self.only(opened[self.point])
        two = lowest_per_owner(usable.person, usable.cost, 2)
        is_first = np.diff(usable.person[two], prepend=-1) > 0
        first, second = two[is_first], two[~is_first]
        point = np.full(self.people, ALONE)
        cost, next_cost = np.full((2, self.people), self.alone, dtype=np.float64)
        point[usable.person[first]] = usable.point[first]
        cost[usable.person[first]] = usable.cost[first]
        next_cost[usable.person[second]] = usable.cost[second]
        return point, cost, next_cost

    def value(self, opened: BoolArray) -> float:
        return float(self.assign(opened)[1].sum() + self.opening * opened.sum())

    def savings(self, opened: BoolArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """What it saves to open each point, to close each open one, and to swap the two."""
        point, cost, next_cost = self.assign(opened)
        count = int(opened.sum())
        rank = np.append(np.cumsum(opened) - 1, count)[point]
        loss = np.bincount(rank, next_cost - cost, minlength=count + 1)[:count]
        near = self.only(self.cost < next_cost[self.person])
        gain = near.per_point(np.maximum(cost[near.person] - near.cost, 0))
        # What the people of a closed point win back by moving to the new one.
        regained = next_cost[near.person] - np.maximum(near.cost, cost[near.person])
        slot = rank[near.person] * self.points + near.point
        back = np.bincount(slot, regained, minlength=(count + 1) * self.points)
        swap = back.reshape(count + 1, self.points)[:count] + gain - loss[:, None]
        price = np.inf if self.most is not None and count >= self.most else self.opening
        return gain - price, self.opening - loss, swap


def interchange(pairs: Pairs, opened: BoolArray) -> BoolArray:
    """Make the best opening, closing or swap, until none helps."""
    opened = opened.copy()
    for _ in range(4 * pairs.people + int(opened.sum())):
        moves = pairs.savings(opened)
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
    direction, openness, pace = np.zeros(pairs.people), np.zeros(pairs.points), _FIRST_PACE
    near, ceiling = pairs, np.full(pairs.people, -np.inf)
    for step in range(steps):
        if (duals > ceiling).any():
            # Few pairs cost less than their dual, so the rest are set aside for a while.
            ceiling = duals + _OWN_HEADROOM * np.abs(duals) + _MEAN_HEADROOM * np.abs(duals).mean()
            near = pairs.only(pairs.cost < ceiling[pairs.person])
        surplus = np.maximum(duals[near.person] - near.cost, 0)
        profit = near.per_point(surplus) - pairs.opening
        wanted = pairs.wanted(profit)
        value = float(duals.sum() - profit[wanted].sum())
        served = np.bincount(near.person[wanted[near.point] & (surplus > 0)], minlength=len(duals))
        blend = 1.0 if step == 0 else _BLEND
        direction += blend * (1 - served - direction)
        openness += blend * (wanted - openness)
        if value > bound:
            best, bound, pace = duals, value, min(pace * _FASTER, _TOP_PACE)
        else:
            pace *= _SLOWER
        push = np.where((best >= pairs.alone) & (direction > 0), 0, direction)
        length = float((push * push).sum())
        if target - bound < _NOISE or length < _NOISE:
            break
        duals = np.minimum(best + pace * (target - bound) / length * push, pairs.alone)
    return best, openness


def solve_exactly(
    pairs: Pairs, opened: BoolArray, duals: FloatArray, solver: Any, most_pairs: int
) -> tuple[BoolArray, float]:
    """The solver's choice among the pairs that the duals cannot rule out, and a lower bound."""
    bound, (point, _, _) = pairs.bound(duals), pairs.assign(opened)
    profit = pairs.profit(duals)
    wanted = profit[pairs.wanted(profit)]
    displaced = wanted.min() if len(wanted) == pairs.most else 0.0
    # Any solution that uses a pair costs at least this much more than the bound.
    penalty = np.maximum(displaced - profit, 0)[pairs.point]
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
    alone, opening = np.full(pairs.people, pairs.alone), np.full(len(points), pairs.opening)
    cost = np.concatenate([core.cost, alone, opening])
    start = np.concatenate([in_use[kept], point == ALONE, opened[points]]).astype(np.float64)
    # Once the open points are whole, each person simply takes the cheapest.
    integer = np.arange(len(cost)) >= len(cost) - len(points)
    if pairs.most is not None:
        matrix = sparse.vstack([matrix, sparse.csr_array(1.0 * integer[None])], format="csr")
        low, high = np.append(low, 0), np.append(high, pairs.most)
    solution = solve(Program(cost, np.ones(len(cost)), integer, matrix, low, high, start), solver)
    chosen = np.zeros(pairs.points, dtype=bool)
    chosen[points] = solution.values[integer] > 0.5
    return chosen, max(bound, min(solution.bound, bound + cut))
