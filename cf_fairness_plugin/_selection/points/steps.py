"""The steps of column generation for points: start, add, settle and close a restricted master."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    slices,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._selection.facility import ascend, interchange
from cf_fairness_plugin._selection.master import Check, Demand, RestrictedMaster
from cf_fairness_plugin._selection.partition import burden_matrices
from cf_fairness_plugin._selection.points.proposals import Proposer

_ASCENT_STEPS = 60
"""In each round, the duals take this many steps."""
_REVISIONS = 2
"""Failed checks may change a round's choice this many times."""
_BARELY_OPEN = 0.01
"""Rounding the relaxation leaves out the points that are less open in it than this."""

# What the relaxation just leaves out can still improve the whole-number solution.
_NEARLY_PROFITABLE = 0.3
"""So a point is taken if it lacks at most this share of an opening to pay for itself."""
_NEARLY_WILLING = 1.2
"""And a pair is screened if it costs at most this many times its person's dual."""

_NEW_POINTS = 700
"""At most this many points join in one round."""
_SPARE_POINTS = 250
"""This many points stay in play, beside twice the number of open ones."""
_SPARE_CHANCE = 0.1
"""The points in play share evenly a chance of being built on, of this much for each open one."""

_SPARE_OWN_POINTS = 20
"""At the start, this many of people's own points stay in play beside the best ones."""
_FIRST_MARKUP = 1.5
"""The first duals are raised by this factor, since points that hold for many are dearer."""

_RECALLS = 3
"""At the close, points may come back from the reserve this many times."""
_MOST_RECALLED = 2_000
_SOLVER_PAIRS = 1_500
"""The solver gets this many pairs. Near copies of points make larger programs very slow."""


def allowed_pairs(
    space: FeatureSpace, people: FloatArray, points: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """The person, the point and the burden of each pair that the rules allow."""
    pieces = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
    for who, theirs, burden in burden_matrices(space, people, points):
        row, column = np.nonzero(np.isfinite(burden))
        pieces.append((who[row], theirs[column], burden[row, column]))
    person, point, burden = map(np.concatenate, zip(*pieces, strict=True))
    return person, point, burden


def holding_checks(gate: Gate | None, demand: Demand, known: FloatArray) -> list[Check]:
    """Whether a point holds for a person. Their `known` point and their own need no check."""
    if gate is None or not gate.space.overshoot:
        return []

    def check(in_full: bool, points: FloatArray, person: IntArray, point: IntArray) -> BoolArray:
        label = distinct_rows(np.vstack([points, known, demand.own]))[1]
        theirs = label[len(points) :].reshape(2, -1)
        passed: BoolArray = (theirs[:, person] == label[point]).any(axis=0)
        todo = np.flatnonzero(~passed)
        if not in_full:
            passed[todo] = gate.may_hold(demand.people, points, person[todo], point[todo])
            return passed
        for at in (todo[piece] for piece in slices(len(todo), points.shape[1])):
            passed[at] = gate.holds(demand.people[person[at]], points[point[at]])
        return passed

    return [partial(check, False), partial(check, True)]


def _unseen(master: RestrictedMaster, points: FloatArray) -> FloatArray:
    """The distinct points among these that are not in play."""
    first = distinct_rows(np.vstack([master.candidates, points]))[0] - len(master.candidates)
    return points[first[first >= 0]]


def _by_profit(master: RestrictedMaster, reserve: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The reserve's points that are not in play, the most profitable first, and their profits."""
    points = _unseen(master, reserve)
    profit = np.zeros(len(points))
    for piece in slices(len(points), len(master.duals)):
        profit[piece] = master.pairs_of(points[piece]).profit(master.duals)
    order = np.argsort(-profit, kind="stable")
    return points[order], profit[order]


def add(master: RestrictedMaster, points: FloatArray, gate: Gate | None = None) -> None:
    """Put the most promising of these points in play. With a `gate`, only those that it accepts."""
    new = master.add(_unseen(master, points))
    profit = np.where(new, master.pairs.profit(master.duals), -np.inf)
    best = np.argsort(-profit, kind="stable")[:_NEW_POINTS]
    best = best[profit[best] > -_NEARLY_PROFITABLE * master.demand.opening]
    if gate is not None:
        best = best[gate.meter.accepts(master.candidates[best])]
    master.keep(np.append(np.flatnonzero(~new), best))


def recall(master: RestrictedMaster, reserve: FloatArray) -> None:
    """Put the most promising points of a reserve in play. It may be far too large to list whole."""
    add(master, _by_profit(master, reserve)[0][:_NEW_POINTS])


def start(master: RestrictedMaster, proposer: Proposer | None, gate: Gate | None) -> None:
    """Get first duals and first proposals from the best of people's own points, as if all held."""
    hoped = interchange(master.pairs, master.opened)
    master.duals = master.pairs.shares(hoped)
    if proposer is None:
        return
    taken = master.pairs.assign(hoped).candidate
    # Most own points hold for few others, and screening them all would take many rows.
    merit = np.where(hoped, np.inf, master.pairs.profit(master.duals))
    master.keep(np.argsort(-merit, kind="stable")[: hoped.sum() + _SPARE_OWN_POINTS])
    master.duals = np.minimum(_FIRST_MARKUP * master.duals, master.demand.alone)
    add(master, proposer.first(taken, master.duals), gate)


def settle(master: RestrictedMaster) -> tuple[FloatArray, FloatArray]:
    """Choose among the points in play, renew the duals, and retire the least useful points.

    Returns each remaining point's chance of being built on, and the retired points.
    """
    master.screen(master.pairs.cost < _NEARLY_WILLING * master.duals[master.pairs.person])
    pairs = master.screened
    best = interchange(pairs, master.opened)
    master.duals, openness = ascend(pairs, pairs.shares(best), pairs.value(best), _ASCENT_STEPS)
    rounded = interchange(
        pairs.only(openness[pairs.candidate] > _BARELY_OPEN), pairs.rounded(openness)
    )
    master.choose(min(best, rounded, key=pairs.value), _REVISIONS)

    merit = master.screened.profit(master.duals) / master.demand.opening + openness
    order = np.argsort(np.where(master.opened, -np.inf, -merit), kind="stable")
    kept, retired = np.split(order, [2 * int(master.opened.sum()) + _SPARE_POINTS])
    points = master.candidates[retired]
    master.keep(kept)
    chance = openness[kept] + master.opened + _SPARE_CHANCE * (master.opened.sum() + 1) / len(kept)
    return chance / chance.sum(), points


def close(master: RestrictedMaster, reserve: FloatArray, solver: Any) -> float:
    """Make the final choice, and return a bound over the points in play and in the reserve."""
    reserve, profit = _by_profit(master, reserve)
    for _ in range(_RECALLS):
        # A solution that opens a point costs at least the duals' bound plus that point's loss.
        useful = -profit < master.value - master.screened.bound(master.duals)
        master.add(reserve[useful][:_MOST_RECALLED])
        master.screen(master.pairs.cost < _NEARLY_WILLING * master.duals[master.pairs.person])
        bound = master.close(solver, _SOLVER_PAIRS)
        reserve, profit = _by_profit(master, reserve)
        # This bounds any solution that opens a point which is still in the reserve.
        with_others = master.pairs.bound(master.duals) - np.maximum(profit, 0).sum()
        with_others += max(-profit.max(initial=-np.inf), 0)
        if with_others >= bound:
            break
    return float(min(bound, with_others))
