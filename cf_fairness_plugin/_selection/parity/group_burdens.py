"""Each group's level of burden, and an even way to bring the levels together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    members_of,
)
from cf_fairness_plugin._core.groups import comparable
from cf_fairness_plugin._search.metrics import charged_burden
from cf_fairness_plugin._selection.parity.candidates import Candidates
from cf_fairness_plugin._selection.solvers import Program, solve
from cf_fairness_plugin._selection.task import Task

_ATTEMPTS = 40
"""Dearer points are opened up to this many times, until they can close the gap."""
_SINGLE_OPENINGS = 8
"""The first attempts open one point each. Each later one opens `_GROWTH` times as many."""
_GROWTH = 1.4


@dataclass(frozen=True)
class GroupBurdens:
    """Group levels as a linear function of the burdens of those with recourse.

    They are scaled so that the largest is 1 at the least burden.
    """

    factor: sparse.csc_array
    """A row for each group that is judged, and a column for each person."""
    fixed: FloatArray
    """What the people without recourse add to each level."""
    membership: IntArray
    """People with the same label belong to the same groups, with the same probabilities."""
    sample_weight: FloatArray
    cap: float
    """The most that one burden counts for."""

    @classmethod
    def of(cls, task: Task, by: str, small: BoolArray) -> GroupBurdens:
        """AWB, or for ``by="distance"`` the mean burden of those with recourse.

        The `small` groups have no level, or everyone would be raised to one person's burden.
        """
        found = task.least.found
        served = task.groups.take(found)
        charged = charged_burden(task.space, task.people, task.least)
        totals = task.positives if by == "awb" else served.weights
        fixed = task.groups.total(np.where(found | (by != "awb"), 0, charged))
        share = 1 / np.where(totals > 0, totals, 1)
        judged = np.flatnonzero(comparable(served.keys, totals > 0, small))
        cap = (task.space.max_burden if by == "awb" else None) or np.inf
        least = np.minimum(task.space.burden(task.people, task.least.points)[found], cap)
        share /= ((fixed + served.total(least)) * share)[judged].max(initial=0) or 1
        factor = (sparse.diags_array(share) @ served.matrix.T).tocsr()[judged].tocsc()
        membership = distinct_rows(served.unweighted.rows)[1]
        return cls(factor, (fixed * share)[judged], membership, task.sample_weight[found], cap)

    def at(self, burden: FloatArray) -> FloatArray:
        levels: FloatArray = self.fixed + self.factor @ np.minimum(burden, self.cap)
        return levels

    def gap(self, burden: FloatArray) -> float:
        """Z2 (equation 17)."""
        return float(np.ptp(self.at(burden)))


def gap_rows(factor: sparse.csc_array, fixed: FloatArray) -> tuple[sparse.csr_array, FloatArray]:
    """Equation 16, as rows that must be at least the returned values.

    The variables are `factor`'s columns, then the lowest level, then the gap.
    """
    ones = np.ones((len(fixed), 1))
    matrix = sparse.block_array([[factor, -ones, None], [-factor, ones, ones]], format="csr")
    return matrix, np.concatenate([-fixed, fixed])


def shares_of_room(
    burdens: GroupBurdens, burden: FloatArray, room: FloatArray, weight: FloatArray, allowed: float
) -> tuple[FloatArray, float]:
    """The cheapest way to close the gap if burden were divisible, and the gap that is left.

    Each person has `room` for more burden. The result is the share of it that each takes, which is
    the same within a membership.
    """
    now, count = burdens.at(burden), int(burdens.membership.max()) + 1
    rooms = sparse.csc_array((room, (np.arange(len(room)), burdens.membership)), (len(room), count))
    matrix, low = gap_rows(burdens.factor @ rooms, now)
    start = np.concatenate([np.zeros(count), [now.min(), np.ptp(now)]])
    high, whole = np.append(np.ones(count), [np.inf, np.inf]), np.zeros(len(start), dtype=bool)
    open_ended = np.full(len(low), np.inf)
    only_gap = np.eye(1, len(start), len(start) - 1)[0]
    closest = solve(Program(only_gap, high, whole, matrix, low, open_ended, start)).values
    high[-1] = max(allowed, closest[-1] + 1e-9)
    cost = np.append(weight @ rooms, [0, 0])
    cost /= cost.max() or 1
    cheapest = solve(Program(cost, high, whole, matrix, low, open_ended, closest)).values
    return cheapest[burdens.membership], float(closest[-1])


def spread_evenly(
    burdens: GroupBurdens,
    options: Candidates,
    weight: FloatArray,
    usable: BoolArray,
    allowed: float,
) -> IntArray:
    """A pair for each person that about closes the gap, with the added burden shared out.

    Points beyond the `usable` ones are opened only as far as needed.
    """
    base = np.flatnonzero(options.is_base)
    burden, edges = options.burden[base], np.searchsorted(options.person, np.arange(len(base) + 1))
    extra, usable = options.burden - burden[options.person], usable.copy()
    for attempt in range(_ATTEMPTS):
        room = np.maximum.reduceat(np.where(usable[options.point], extra, 0), edges[:-1])
        share, gap = shares_of_room(burdens, burden, room, weight, allowed)
        reached = burdens.at(burden + room * share)
        lagging = burdens.factor.T @ (reached < reached.max() - allowed * 1.01).astype(np.float64)
        helps = np.maximum(extra - room[options.person], 0) * lagging[options.person]
        merit = np.bincount(options.point, helps, minlength=len(usable))
        if gap <= allowed or not merit.any():
            break
        openings = int(_GROWTH ** max(attempt - _SINGLE_OPENINGS, 0))
        best = np.argsort(-merit, kind="stable")[:openings]
        usable[best[merit[best] > 0]] = True

    choice, counts = base.copy(), burdens.sample_weight
    wanted = np.bincount(burdens.membership, counts * room * share)
    for who, left in zip(members_of(burdens.membership), wanted, strict=True):
        # Those with little room go first, so that what they cannot take passes to the others.
        who = who[np.argsort(room[who], kind="stable")] if left else who[:0]
        who = who[counts[who] > 0]
        for person, waiting in zip(who, np.cumsum(counts[who][::-1])[::-1], strict=True):
            own = np.arange(edges[person], edges[person + 1])
            own = own[usable[options.point[own]]]
            choice[person] = own[np.abs(extra[own] - left / waiting).argmin()]
            left -= counts[person] * extra[choice[person]]
    return choice if burdens.gap(options.burden[choice]) < burdens.gap(burden) else base
