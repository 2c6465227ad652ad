"""Uncapacitated facility location on sparse pairs, which is what the paper's Z1 is.

The facilities are candidates: shared points or shared actions. Each open candidate has a price, and
each person pays for the cheapest open one. Anyone may go `ALONE` at a cost of their own, so a pair
that costs more than that is never listed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._selection.solvers import Program, assignment_rows, solve

ALONE = -1
NOISE = 1e-9
"""Values closer than this are equal. Callers scale their costs to be near 1."""
# A candidate that is this far open in the relaxation is worth trying as open.
_ROUNDED_UP = 0.4

# The volume algorithm's step, as a share of the one that would just reach the target. It grows
# after a better bound and shrinks otherwise, within the range in which subgradient steps converge.
_FIRST_PACE = 0.05
_TOP_PACE = 2.0
_FASTER = 1.2
_SLOWER = 0.82
# The newest subgradient has this weight in the direction, which so averages about a dozen.
_BLEND = 0.08
# A dual may rise by these shares of itself and of the mean dual before pairs are listed again.
_OWN_HEADROOM = 0.3
_MEAN_HEADROOM = 0.1


class Assignment(NamedTuple):
    """What each person does, given the open candidates."""

    pair: IntArray
    """The position of the person's cheapest open pair, or `ALONE`."""
    candidate: IntArray
    """That pair's candidate, or `ALONE`."""
    cost: FloatArray
    next_cost: FloatArray
    """What the person would pay if their candidate closed."""


class Moves(NamedTuple):
    """For each candidate, the best move that opens it or, if it is open, that closes it."""

    saving: FloatArray
    replaced: IntArray
    """The candidate that closes when this one opens, or the candidate itself if none does."""
    near: Pairs
    """The pairs of the people whose cost a move of each candidate can change."""


@dataclass(frozen=True)
class Pairs:
    """The cost of each useful (person, candidate), in any order."""

    person: IntArray
    candidate: IntArray
    cost: FloatArray
    candidates: int
    """How many candidates there are."""
    alone: FloatArray
    """What each person pays where no open candidate serves them."""
    opening: float
    most: int | None = None
    """The limit on open candidates, if there is one."""

    def only(self, kept: BoolArray) -> Pairs:
        at = np.flatnonzero(kept)
        return replace(
            self, person=self.person[at], candidate=self.candidate[at], cost=self.cost[at]
        )

    def per_candidate(self, values: FloatArray) -> FloatArray:
        """The sum of one value a pair, for each candidate."""
        return np.bincount(self.candidate, values, self.candidates).astype(np.float64)

    def profit(self, duals: FloatArray) -> FloatArray:
        """What people would pay for each candidate, less its price. Only a positive one helps."""
        return self.per_candidate(np.maximum(duals[self.person] - self.cost, 0)) - self.opening

    def wanted(self, profit: FloatArray) -> BoolArray:
        """The candidates that the relaxation opens: the most profitable, up to the limit."""
        wanted = profit > 0
        if self.most is not None:
            wanted[np.argsort(-profit, kind="stable")[self.most :]] = False
        return wanted

    def rounded(self, openness: FloatArray) -> BoolArray:
        """The candidates that are largely open in the relaxation, up to the limit."""
        return self.wanted(openness - _ROUNDED_UP)

    def bound(self, duals: FloatArray) -> float:
        """The Lagrangian lower bound, which is valid for any duals of at most `alone`."""
        profit = self.profit(duals)
        return float(duals.sum() - profit[self.wanted(profit)].sum())

    def assign(self, opened: BoolArray) -> Assignment:
        """Give each person their cheapest open candidate. A tie goes to the earlier pair."""
        at = np.flatnonzero(opened[self.candidate])
        person, price = self.person[at], self.cost[at]
        cost, next_cost = self.alone.copy(), self.alone.copy()
        np.minimum.at(cost, person, price)
        pair, cheapest = np.full(len(cost), len(self.cost)), price == cost[person]
        np.minimum.at(pair, person[cheapest], at[cheapest])
        np.minimum.at(next_cost, person, np.where(at == pair[person], np.inf, price))
        served, candidate = pair < len(self.cost), np.full(len(cost), ALONE)
        candidate[served] = self.candidate[pair[served]]
        return Assignment(np.where(served, pair, ALONE), candidate, cost, next_cost)

    def value(self, opened: BoolArray) -> float:
        return float(self.assign(opened).cost.sum() + self.opening * opened.sum())

    def shares(self, opened: BoolArray) -> FloatArray:
        """What each person pays if an opening is split by what its people would lose without it.

        These make good first duals.
        """
        _, taken, cost, next_cost = self.assign(opened)
        loss = next_cost - cost
        share = loss / np.maximum(np.bincount(taken + 1, loss)[taken + 1], NOISE)
        return np.minimum(cost + self.opening * share, self.alone)

    def moves(self, opened: BoolArray) -> Moves:
        """What it saves to close each open candidate, and to open or swap in each other one."""
        _, taken, cost, next_cost = self.assign(opened)
        everyone = np.arange(self.candidates)
        loss = np.bincount(taken + 1, next_cost - cost, self.candidates + 1)[1:]
        near = self.only(self.cost <= next_cost[self.person])
        gain = near.per_candidate(np.maximum(cost[near.person] - near.cost, 0))
        saving = np.where(opened, self.opening - loss, gain - self.opening)
        replaced = everyone.copy()
        if self.most is not None and opened.sum() >= self.most:
            least_missed = int(np.where(opened, loss, np.inf).argmin())
            saving[~opened], replaced[~opened] = gain[~opened] - loss[least_missed], least_missed

        # In a swap, the people of the candidate that closes win some of their loss back.
        new = near.only(~opened[near.candidate] & (taken[near.person] != ALONE))
        regained = next_cost[new.person] - np.maximum(new.cost, cost[new.person])
        shape = self.candidates, self.candidates
        back = (
            sparse.coo_array((regained, (new.candidate, taken[new.person])), shape).tocsr().tocoo()
        )
        swap = gain[back.row] + back.data - loss[back.col]
        np.maximum.at(saving, back.row, swap)
        best = swap == saving[back.row]
        replaced[back.row[best]] = back.col[best]
        return Moves(saving, replaced, near)


def interchange(pairs: Pairs, opened: BoolArray) -> BoolArray:
    """Open, close and swap candidates until no such move helps.

    Moves that concern different people do not affect each other, so they are made together.
    """
    opened = opened.copy()
    for _ in range(4 * len(pairs.alone) + int(opened.sum())):
        saving, replaced, near = pairs.moves(opened)
        helpful = np.flatnonzero(saving > NOISE)
        if not len(helpful):
            break
        # Under a limit, all moves compete for the same places.
        ranked = helpful[np.argsort(-saving[helpful], kind="stable")]
        ranked = ranked if pairs.most is None else ranked[:1]
        # A move is made if it is the best that touches its candidates and their people.
        rank = np.arange(len(ranked))
        first = np.full(pairs.candidates, len(ranked))
        np.minimum.at(first, np.append(ranked, replaced[ranked]), np.tile(rank, 2))
        first_of_person = np.full(len(pairs.alone), len(ranked))
        np.minimum.at(first_of_person, near.person, first[near.candidate])
        np.minimum.at(first, near.candidate, first_of_person[near.person])
        made = ranked[(first[ranked] == rank) & (first[replaced[ranked]] == rank)]
        opened[np.union1d(made, replaced[made])] ^= True
    return opened


def ascend(
    pairs: Pairs, duals: FloatArray, target: float, steps: int
) -> tuple[FloatArray, FloatArray]:
    """Raise the bound towards `target` by the volume algorithm (Barahona and Anbil, 2000).

    Returns the best duals, and roughly how far each candidate is open in the relaxation.
    """
    best, bound, pace = duals, -np.inf, _FIRST_PACE
    direction, openness = np.zeros(len(duals)), np.zeros(pairs.candidates)
    near, ceiling = pairs, np.full(len(duals), -np.inf)
    for step in range(steps):
        if (duals > ceiling).any():
            # Few pairs cost less than their dual, so the rest are set aside for a while.
            ceiling = duals + _OWN_HEADROOM * np.abs(duals) + _MEAN_HEADROOM * np.abs(duals).mean()
            near = pairs.only(pairs.cost < ceiling[pairs.person])
        surplus = np.maximum(duals[near.person] - near.cost, 0)
        profit = near.per_candidate(surplus) - pairs.opening
        wanted = pairs.wanted(profit)
        value = float(duals.sum() - profit[wanted].sum())
        willing = near.person[wanted[near.candidate] & (surplus > 0)]
        blend = 1.0 if step == 0 else _BLEND
        direction += blend * (1 - np.bincount(willing, minlength=len(duals)) - direction)
        openness += blend * (wanted - openness)
        if value > bound:
            best, bound, pace = duals, value, min(pace * _FASTER, _TOP_PACE)
        else:
            pace *= _SLOWER
        push = np.where((best >= pairs.alone) & (direction > 0), 0, direction)
        length = float((push * push).sum())
        if target - bound < NOISE or length < NOISE:
            break
        duals = np.minimum(best + pace * (target - bound) / length * push, pairs.alone)
    return best, openness


def solve_exactly(
    pairs: Pairs, opened: BoolArray, duals: FloatArray, solver: Any, most_pairs: int
) -> tuple[BoolArray, float]:
    """The solver's choice among the pairs that the duals cannot rule out, and a lower bound.

    If more than `most_pairs` remain, the solver gets the most promising of them.
    """
    bound, now, profit = pairs.bound(duals), pairs.assign(opened), pairs.profit(duals)
    wanted = profit[pairs.wanted(profit)]
    displaced = wanted.min() if len(wanted) == pairs.most else 0.0
    # Any solution that uses a pair costs at least this much more than the bound.
    penalty = np.maximum(displaced - profit, 0)[pairs.candidate]
    penalty += np.maximum(pairs.cost - duals[pairs.person], 0)
    in_use = pairs.candidate == now.candidate[pairs.person]
    cut = pairs.value(opened) - bound + NOISE
    if (penalty <= cut).sum() > most_pairs:
        cut = float(np.partition(penalty, most_pairs)[most_pairs])
    kept = (penalty < cut) | in_use
    core, people = pairs.only(kept), len(pairs.alone)
    candidates, renumbered = np.unique(core.candidate, return_inverse=True)

    matrix, low, high = assignment_rows(
        np.concatenate([core.person, np.arange(people)]),
        np.concatenate([renumbered, np.full(people, ALONE)]),
        people,
        len(candidates),
    )
    cost = np.concatenate([core.cost, pairs.alone, np.full(len(candidates), pairs.opening)])
    start = np.concatenate([in_use[kept], now.pair == ALONE, opened[candidates]]).astype(np.float64)
    # Once the candidates are wholly open or closed, each person simply takes the cheapest.
    integer = np.arange(len(cost)) >= len(cost) - len(candidates)
    if pairs.most is not None:
        matrix = sparse.vstack([matrix, sparse.csr_array(1.0 * integer[None])], format="csr")
        low, high = np.append(low, 0), np.append(high, pairs.most)
    solution = solve(Program(cost, np.ones(len(cost)), integer, matrix, low, high, start), solver)
    chosen = np.zeros(pairs.candidates, dtype=bool)
    chosen[candidates] = solution.values[integer] > 0.5
    return chosen, max(bound, min(solution.bound, bound + cut))
