"""Burden with sharing: minimise Z1 (equation 9)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import (
    FloatArray,
    IntArray,
    distinct_rows,
    lowest_per_owner,
    members_of,
    slices,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.holding import LowerBounds
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._search.recourse import Boundary, Scorer
from cf_fairness_plugin._selection.facility import ALONE, Pairs, ascend
from cf_fairness_plugin._selection.partition import Part, partition
from cf_fairness_plugin._selection.points.master import RestrictedMaster
from cf_fairness_plugin._selection.points.proposals import propose
from cf_fairness_plugin._selection.task import Selection, Task, burden_and_sharing, floor_of

_PEOPLE_A_BATCH = 2_000
_CHOICES_ACROSS_PARTS = 12
_LARGE_AUDIT = 1_200
"""With fewer distinct people, more points are proposed for each."""
_MOST_INTENSITY = 8
_WIDE_TABLE = 100
"""With more features than this, the default budget is held in cells and not in rows."""
_MOST_ROUNDS = 25
_PATIENCE = 1, 3
"""Rounds without a gain, in part of a block and in a whole one."""
_RECALLED_A_ROUND = 300
_CLOSING_ROUNDS, _REJOINING_STEPS = 50, 60
_WORTHWHILE = 5e-3, 1e-4
"""The gain that earns another round, in part of a block and in a whole one."""
_PAIRS_FOR_THE_SOLVER = 1_500, 6_000
"""Likewise, the most pairs that the solver is given."""
_CHECKING_SHARE = 0.5
"""With overshoot, the share of the budget that goes to whether pairs hold."""


@dataclass(frozen=True)
class _Demand:
    """Distinct people, their weights in openings for each unit of burden, and their own points."""

    people: FloatArray
    weight: FloatArray
    own: FloatArray

    def take(self, who: IntArray) -> _Demand:
        return _Demand(self.people[who], self.weight[who], self.own[who])


def select_shared(task: Task, alpha: float, emphasis: FloatArray | float = 1.0) -> Selection:
    """The points with the lowest Z1. With `emphasis` on people's burdens, the bound is void."""
    served, points = np.flatnonzero(task.least.found), task.least.points.copy()
    if alpha == 1 or not len(served):
        value = burden_and_sharing(task, points, alpha)
        return Selection(points, value, value)
    opening = (1 - alpha) / len(task.people)
    first, inverse = distinct_rows(task.people[served])
    # At alpha 0, a trace of weight breaks ties by burden.
    weight = np.bincount(inverse, (task.weight * emphasis)[served]) * max(alpha, 1e-9) / opening
    demand = _Demand(task.people[served[first]], weight, points[served[first]])

    parts = partition(task.space, demand.people, task.pool)
    sizes = np.array([len(part.people) for part in parts])
    batches = members_of(np.unique(np.cumsum(sizes) // _PEOPLE_A_BATCH, return_inverse=True)[1])
    share = task.effort.rows_for(len(first)) / len(first)
    if task.effort.budget is None:
        share *= min(1, _WIDE_TABLE / len(task.space.features))
    intensity = float(np.clip(_LARGE_AUDIT / len(first), 1, _MOST_INTENSITY))
    run = partial(
        _solve_parts,
        task.space,
        task.scorer,
        task.proposes,
        task.boundary,
        task.lower_bounds,
        task.solver,
        share,
        intensity,
    )
    jobs = [
        (
            [(demand.take(parts[at].people), task.pool[parts[at].pool]) for at in batch],
            [parts[at].block is not None for at in batch],
            [task.effort.seed, 2, number],
        )
        for number, batch in enumerate(batches)
    ]
    results = in_parallel(
        "Selecting", run, jobs, [int(sizes[b].sum()) for b in batches], task.effort
    )

    chosen, duals, bound = demand.own.copy(), np.zeros(len(first)), 0.0
    split: dict[int, list[Part]] = {}
    outcomes = [outcome for batch, _, _ in results for outcome in batch]
    for part, (own_points, own_duals, own_bound) in zip(parts, outcomes, strict=True):
        chosen[part.people], duals[part.people] = own_points, own_duals
        if part.block is None:
            bound += own_bound
        else:
            split.setdefault(part.block, []).append(part)
    spent = sum(rows for _, rows, _ in results)
    left = task.effort.after(spent).rows_for(len(first))
    gate = task.gate(left) if task.space.overshoot else None
    for pieces in split.values():
        who = np.concatenate([part.people for part in pieces])
        chosen[who], own_bound = _rejoin(
            task.space, demand.take(who), chosen[who], duals[who], gate
        )
        bound += own_bound

    points[served] = chosen[inverse]
    floor = float((weight * task.space.burden(demand.people, demand.own)).sum())
    value = burden_and_sharing(task, points, alpha)
    spent += 0 if gate is None else gate.meter.spent
    if any(ran_out for _, _, ran_out in results) or (gate is not None and gate.meter.ran_out):
        return Selection(points, value, floor_of(task, alpha), spent)
    return Selection(points, value, (bound + floor) * opening, spent)


def _solve_parts(
    space: FeatureSpace,
    scorer: Scorer | None,
    proposes: bool,
    boundary: Boundary,
    lower_bounds: LowerBounds | None,
    solver: Any,
    rows_a_person: float,
    intensity: float,
    parts: list[tuple[_Demand, FloatArray]],
    partial_blocks: list[bool],
    seed: list[int],
    heartbeat: Callable[[float], object] | None,
) -> tuple[list[tuple[FloatArray, FloatArray, float]], int, bool]:
    """Each part's points, duals and bound, the rows spent, and whether pairs went unchecked."""
    rng = np.random.default_rng(seed)
    budget = int(rows_a_person * sum(len(demand.people) for demand, _ in parts))
    checking = int(budget * _CHECKING_SHARE) if space.overshoot else 0
    proposer = checker = None
    if scorer is not None and proposes:
        proposer = Gate(space, Meter(scorer, budget - checking, boundary, heartbeat))
    if scorer is not None and space.overshoot:
        checker = Gate(space, Meter(scorer, checking, boundary), lower_bounds)
    masters = [
        RestrictedMaster(space, d.people, d.weight, d.own, pool, checker) for d, pool in parts
    ]
    idle = np.zeros(len(masters), dtype=np.intp)
    # Parts of a block are revised when they are joined, so their last digits are not worth it.
    rough = np.array(partial_blocks)
    patience, worthwhile = np.where(rough, *_PATIENCE), np.where(rough, *_WORTHWHILE)
    for _ in range(_MOST_ROUNDS):
        active = np.flatnonzero(idle < patience)
        if not len(active):
            break
        if proposer is not None and proposer.meter.left > 0:
            propose([masters[at] for at in active], proposer, intensity, rng)
        for at in active:
            master, before = masters[at], masters[at].value
            if proposer is None or len(parts[at][1]):
                master.add(master.promising(master.reserve, _RECALLED_A_ROUND))
            master.settle()
            idle[at] = 0 if master.value < before * (1 - worthwhile[at]) else idle[at] + 1
    outcomes = []
    for master, is_rough in zip(masters, rough, strict=True):
        points, bound = master.close(solver, _PAIRS_FOR_THE_SOLVER[not is_rough])
        outcomes.append((points, master.duals, bound))
    spent = sum(gate.meter.spent for gate in (proposer, checker) if gate is not None)
    return outcomes, spent, checker is not None and checker.meter.ran_out


def _rejoin(
    space: FeatureSpace, demand: _Demand, chosen: FloatArray, duals: FloatArray, gate: Gate | None
) -> tuple[FloatArray, float]:
    """Let a split block's people use each other's points, and close those no longer needed.

    The bound holds among the points that the block's parts chose.
    """
    first, current = distinct_rows(chosen)
    points, least = chosen[first], space.burden(demand.people, demand.own)
    count = min(_CHOICES_ACROSS_PARTS, len(points))
    nearest, cost = np.zeros((len(chosen), count), dtype=np.intp), np.zeros((len(chosen), count))
    for batch in slices(len(chosen), len(points)):
        burden = space.burden_matrix(demand.people[batch], points)
        rank = np.where(np.arange(len(points)) == current[batch, None], -1, burden)
        nearest[batch] = np.argpartition(rank, count - 1, axis=1)[:, :count]
        extra = np.take_along_axis(burden, nearest[batch], axis=1) - least[batch, None]
        cost[batch] = extra * demand.weight[batch, None]
    listed = Pairs.of(cost)
    pairs = replace(listed, point=nearest[listed.person, listed.point], points=len(points))
    if gate is not None:
        held = pairs.point == current[pairs.person]
        held[~held] = gate.holds_for_pairs(
            demand.people, points, pairs.person[~held], pairs.point[~held]
        )
        pairs = pairs.only(held)

    opened = np.ones(len(points), dtype=bool)
    for _ in range(_CLOSING_ROUNDS):
        point, paid, next_cost = pairs.assign(opened)
        loss = np.bincount(point + 1, next_cost - paid, minlength=len(points) + 1)[1:]
        saving = np.where(opened, 1 - loss, 0)
        # A point closes only if none that its people would fall back on closes first.
        rank = np.where(saving > 0, np.argsort(np.argsort(-saving, kind="stable")), len(points))
        fallback = pairs.only(opened[pairs.point] & (pairs.cost <= next_cost[pairs.person]))
        first = lowest_per_owner(fallback.person, rank[fallback.point].astype(np.float64))
        leader = np.full(len(chosen), ALONE)
        leader[fallback.person[first]] = fallback.point[first]
        closing = saving > 0
        closing[fallback.point[fallback.point != leader[fallback.person]]] = False
        if not closing.any():
            break
        opened &= ~closing
    point = pairs.assign(opened)[0]
    # A dual above the dearest listed choice would need pairs that were not listed.
    ceiling = np.ones(len(chosen))
    if count < len(points):
        ceiling = np.minimum(np.sort(cost)[:, max(count - 2, 0)], 1)
    duals = ascend(pairs, np.minimum(duals, ceiling), pairs.value(opened), _REJOINING_STEPS)[0]
    final = np.where((point == ALONE)[:, None], demand.own, points[point])
    return final, pairs.bound(np.minimum(duals, ceiling))
