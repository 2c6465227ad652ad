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
from cf_fairness_plugin._selection.program import Program
from cf_fairness_plugin._selection.solvers import solve
from cf_fairness_plugin._selection.task import Task

_ATTEMPTS, _SINGLE_OPENINGS, _GROWTH = 40, 8, 1.4
"""Dearer points are opened one at a time at first, and then ever more at once."""


@dataclass(frozen=True)
class GroupBurdens:
    """Group levels as a linear function of the burdens of those with recourse.

    They are scaled so that the largest is 1 at the least burden.
    """

    factor: sparse.csc_array
    fixed: FloatArray
    membership: IntArray
    """People with the same label belong to the same groups."""
    cap: float
    """The most that one burden counts for."""

    @classmethod
    def of(cls, task: Task, by: str, min_group_size: int) -> GroupBurdens:
        """AWB, or for ``by="distance"`` the mean burden of those with recourse.

        Small groups have no level, or everyone would be raised to one person's burden.
        """
        found = task.least.found
        served = task.groups.take(found)
        charged = charged_burden(task.space, task.people, task.least)
        counts = task.positives if by == "awb" else served.sizes
        fixed = task.groups.total(np.where(found | (by != "awb"), 0, charged))
        share = 1 / np.maximum(counts, 1)
        small = task.positives < min_group_size
        judged = np.flatnonzero(comparable(served.keys, counts > 0, small))
        cap = (task.space.max_burden if by == "awb" else None) or np.inf
        least = np.minimum(task.space.burden(task.people, task.least.points)[found], cap)
        share /= ((fixed + served.total(least)) * share)[judged].max() or 1
        group = served.member.ravel()
        person = np.repeat(np.arange(found.sum()), served.member.shape[1])
        factor = sparse.csr_array((share[group], (group, person)), shape=(len(counts), found.sum()))
        return cls(
            factor[judged].tocsc(), (fixed * share)[judged], distinct_rows(served.member)[1], cap
        )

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


def added_burden(
    burdens: GroupBurdens, burden: FloatArray, room: FloatArray, weight: FloatArray, allowed: float
) -> tuple[FloatArray, float]:
    """The cheapest burden to add to each membership if burden were divisible, and the gap left."""
    first = np.unique(burdens.membership, return_index=True)[1]
    now = burdens.at(burden)
    # The variables are shares of each membership's room, which keeps them all near 1.
    total = np.bincount(burdens.membership, room)
    matrix, low = gap_rows(burdens.factor[:, first] @ sparse.diags_array(total), now)
    start = np.concatenate([np.zeros(len(first)), [now.min(), np.ptp(now)]])
    high, free = np.append(np.ones(len(first)), [np.inf, np.inf]), np.zeros(len(start), dtype=bool)
    open_ended = np.full(len(low), np.inf)
    only_gap = np.eye(1, len(start), len(start) - 1)[0]
    closest = solve(Program(only_gap, high, free, matrix, low, open_ended, start)).values
    high[-1] = max(allowed, closest[-1] + 1e-9)
    cost = np.append(weight[first] * total, [0, 0])
    cost /= cost.max() or 1
    cheapest = solve(Program(cost, high, free, matrix, low, open_ended, closest)).values
    return cheapest[:-2] * total, float(closest[-1])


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
        wanted, gap = added_burden(burdens, burden, room, weight, allowed)
        share = wanted / np.maximum(np.bincount(burdens.membership, room), 1e-300)
        reached = burdens.at(burden + room * share[burdens.membership])
        lagging = burdens.factor.T @ (reached < reached.max() - allowed * 1.01).astype(np.float64)
        helps = np.maximum(extra - room[options.person], 0) * lagging[options.person]
        merit = np.bincount(options.point, helps, minlength=len(usable))
        if gap <= allowed or not merit.any():
            break
        openings = int(_GROWTH ** max(attempt - _SINGLE_OPENINGS, 0))
        best = np.argsort(-merit, kind="stable")[:openings]
        usable[best[merit[best] > 0]] = True

    choice = base.copy()
    for who, left in zip(members_of(burdens.membership), wanted, strict=True):
        # Those with little room go first, so that what they cannot take passes to the others.
        for done, person in enumerate(who[np.argsort(room[who], kind="stable")] if left else []):
            own = np.arange(edges[person], edges[person + 1])
            own = own[usable[options.point[own]]]
            choice[person] = own[np.abs(extra[own] - left / (len(who) - done)).argmin()]
            left -= extra[choice[person]]
    return choice if burdens.gap(options.burden[choice]) < burdens.gap(burden) else base
