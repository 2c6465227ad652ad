"""Effectiveness: give each person the point that most people can reach (Z3, equation 19)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray, distinct_rows, members_of, slices
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._search.batched.search import least_burden
from cf_fairness_plugin._search.chunks import search_in_chunks
from cf_fairness_plugin._search.holding import probe_rows
from cf_fairness_plugin._search.metrics import effectiveness
from cf_fairness_plugin._search.recourse import Request
from cf_fairness_plugin._selection.partition import partition
from cf_fairness_plugin._selection.task import Selection, Task

# The search aims for each of these shares of the widest reach in turn, until it finds a point.
_AMBITIONS = (1.0, 0.9, 0.75, 0.5)
# In a block too large to compare whole, people choose among this many points of the widest reach.
_WIDEST_IN_BLOCK = 256


def select_effective(task: Task) -> Selection:
    """Give each person the point with the widest reach that works for them.

    Reach is weighted by the sample weights. A tie goes to the lower burden.
    """
    space, served = task.space, np.flatnonzero(task.least.found)
    chosen = task.least.points.copy()
    if not len(served):
        return Selection(chosen, 0.0, 0.0)
    people, own = task.people[served], chosen[served]
    widened, rows = _widened(task) if task.proposes else (own, 0)
    everything = np.vstack([own, widened, task.pool])
    first, inverse = distinct_rows(everything)
    points, theirs = everything[first], inverse[: 2 * len(own)].reshape(2, -1)
    reach = effectiveness(space, task.people, points, task.groups.weight)

    best = theirs[0].copy()
    gate = task.gate(task.effort.after(rows).rows_for(len(people))) if space.overshoot else None
    for part in partition(space, people, points):
        offered = part.points
        if part.block is not None and not len(task.pool):
            widest = offered[np.argsort(-reach[offered], kind="stable")[:_WIDEST_IN_BLOCK]]
            offered = np.union1d(widest, theirs[:, part.people])
        for batch in slices(len(part.people), len(offered)):
            burden = space.burden_matrix(people[part.people[batch]], points[offered])
            merit = np.where(np.isfinite(burden), reach[offered], -1)
            who = part.people[batch]
            if gate is None:
                burden[merit < merit.max(axis=1, keepdims=True)] = np.inf
                best[who] = offered[burden.argmin(axis=1)]
                continue
            rank = np.argsort(np.lexsort((burden, -merit)), axis=1).astype(np.float64)
            rank[merit <= reach[best[who], None]] = np.inf
            held = gate.first_holding(people[who], points[offered], rank)
            best[who] = np.where(held < 0, best[who], offered[held])
    rows += 0 if gate is None else gate.meter.spent
    chosen[served] = points[best]
    counts = task.sample_weight[served]
    value = -float(counts @ reach[best])
    # A budget that ran out leaves points untried, which may hold.
    untried = gate is not None and gate.meter.ran_out
    return Selection(chosen, value, -float(reach.max() * counts.sum()) if untried else value, rows)


def _widened(task: Task) -> tuple[FloatArray, int]:
    """For each person with recourse, their cheapest point among those that many can reach."""
    assert task.scorer is not None
    space, served = task.space, task.least.found
    # Moving on from the target is harmless only for a one-way feature without a limit.
    held = replace(
        space,
        features=tuple(replace(f, mutable=f.mutable and not f.is_limited) for f in space.features),
    )
    points, pending, rows = task.least.points.copy(), served.copy(), 0
    for ambition in _AMBITIONS:
        moved = probe_rows(space, task.people, _targets(task, ambition))
        who = np.flatnonzero(pending & (moved != task.people).any(axis=1))
        if not len(who):
            break
        effort = task.effort.after(rows)
        effort = effort.after((effort.budget or 0) // 2)
        seeds = task.least.points[served]
        found = search_in_chunks(
            least_burden, Request(held, task.scorer, moved[who], seeds, effort)
        )
        good = found.recourse.found & space.feasible(task.people[who], found.recourse.points)
        points[who[good]], pending[who[good]] = found.recourse.points[good], False
        rows += found.model_rows
    return points[served], rows


def _targets(task: Task, ambition: float) -> FloatArray:
    """Each person, with every value that few others can reach moved to one that many can."""
    space, people, moved = task.space, task.people, task.people.copy()
    counts = task.sample_weight
    blocks = [who for who in members_of(space.blocks(people)) if len(who) > 1]
    for j in space.movable:
        feature = space.features[j]
        if feature.one_way_or_limited or not feature.possible(people[:, j]).all():
            for who in blocks:
                moved[who, j] = _most_reachable(feature, people[who, j], counts[who], ambition)
    return moved


def _most_reachable(
    feature: Feature, own: FloatArray, counts: FloatArray, ambition: float
) -> FloatArray:
    """Each person's nearest value that at least `ambition` times the most people can reach."""
    low, high = feature.limits(own)
    free = low <= high
    if own[0] == MISSING or not free.any():
        return own
    ends = np.concatenate([low[free], high[free]])
    values = np.quantile(ends, np.linspace(0, 1, min(len(ends), 128)), method="nearest")
    values = np.unique([*values, low[free].max(), high[free].min()])

    def weight_up_to(ends: FloatArray, value: FloatArray, side: Literal["left", "right"]) -> Any:
        order = np.argsort(ends[free], kind="stable")
        running = np.append(0, np.cumsum(counts[free][order]))
        return running[np.searchsorted(ends[free][order], value, side=side)]

    def reached_by(value: FloatArray) -> FloatArray:
        count = weight_up_to(low, value, "right") - weight_up_to(high, value, "left")
        return np.where(feature.possible(value), count, 0).astype(np.float64)

    allowed = (values >= low[:, None]) & (values <= high[:, None])
    reach = np.where(allowed, reached_by(values), 0)
    enough = ambition * reach.max(axis=1)
    distance = np.where(reach >= enough[:, None], np.abs(values - own[:, None]), np.inf)
    return np.where(free & (reached_by(own) < enough), values[distance.argmin(axis=1)], own)
