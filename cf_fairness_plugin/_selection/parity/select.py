"""Parity: minimise Z1 with the gap Z2 (equation 17) within a tolerance, or as small as it can be.

Z2 alone is content with any equal burdens, however high, which is why Z1 stays the objective.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, lowest_per_owner
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE
from cf_fairness_plugin._selection.parity.candidates import (
    MOST_SOLVER_PAIRS,
    Candidates,
    candidates_of,
    dearer_points,
)
from cf_fairness_plugin._selection.parity.group_burdens import (
    GroupBurdens,
    gap_rows,
    shares_of_room,
    spread_evenly,
)
from cf_fairness_plugin._selection.points.sharing import select_shared
from cf_fairness_plugin._selection.solvers import Program, assignment_rows, solve
from cf_fairness_plugin._selection.task import (
    OPTIMAL_WITHIN,
    TRACE,
    Selection,
    Task,
    burden_and_sharing,
    floor_of,
)

# In a large problem, the solver chooses again for a few people at a time, until the gap is closed.
_MOST_PASSES = 6
_PEOPLE_A_PASS = 75
_PAIRS_A_PASS = 600
# Where sharing has put a group beyond the others' reach, it is solved again with its burdens
# counted this many times over. The factors are tried in turn, until the gap closes.
_STRESSES = (2.0, 4.0, 20.0, 1e6)
# Burden comes in lumps, so the even spread aims for this share of the tolerance.
_AIM = 0.95
# A solver may overstep a constraint by this much.
_SLACK = 2e-6
# A gap beyond the tolerance is first tried at this price, where the dearest choice costs 1.
_PENALTY = 1e4


def select_parity(
    task: Task, alpha: float, by: str, tolerance: float, small_groups: Sequence[bool] | None = None
) -> Selection:
    """The points with the lowest Z1 whose gap is within the tolerance, or else the least gap.

    `tolerance` is a share of the largest group level at the least burden.
    """
    small = task.positives < MIN_GROUP_SIZE if small_groups is None else np.array(small_groups)
    served = task.least.found
    if not served.any():
        return select_shared(task, alpha)
    burdens, allowed = GroupBurdens.of(task, by, small), tolerance + _SLACK
    if not len(burdens.fixed):
        return select_shared(task, alpha)
    tried: list[tuple[FloatArray, Selection]] = []

    def attempt(alpha: float, emphasis: FloatArray | None) -> tuple[FloatArray, Selection]:
        spent = sum(selection.model_rows for _, selection in tried)
        own = replace(task, effort=task.effort.after(spent))
        base = select_shared(own, alpha, 1.0 if emphasis is None else emphasis)
        selection = _level_up(own, burdens, base, alpha, tolerance, is_best=emphasis is None)
        return burdens.at(task.space.burden(task.people, selection.points)[served]), selection

    tried.append(attempt(alpha, None))
    if alpha < 1 and np.ptp(tried[0][0]) > allowed:
        # Sharing has put some groups beyond the others' reach, so they must share less.
        reached, unshared = attempt(1.0, None)
        value = burden_and_sharing(task, unshared.points, alpha)
        tried.append((reached, replace(unshared, value=value, bound=tried[0][1].bound)))
        stressed, last = np.zeros(len(served), dtype=bool), tried[0][0]
        for stress in _STRESSES if np.ptp(reached) <= allowed else _STRESSES[-1:]:
            too_high = (last > last.min() + tolerance).astype(np.float64)
            stressed[served] |= burdens.factor.T @ too_high > 0
            tried.append(attempt(alpha, np.where(stressed, stress, 1.0)))
            if np.ptp(last := tried[-1][0]) <= allowed:
                break
    _, best = min(tried, key=lambda one: (round(max(np.ptp(one[0]), allowed), 9), one[1].value))
    return replace(best, model_rows=sum(selection.model_rows for _, selection in tried))


def _level_up(
    task: Task,
    burdens: GroupBurdens,
    base: Selection,
    alpha: float,
    tolerance: float,
    is_best: bool,
) -> Selection:
    """Close the gap in `base`, mostly by giving the better-off groups dearer points.

    If `base` `is_best` for Z1 and has no gap to close, nothing can improve on it.
    """
    space, served = task.space, task.least.found
    people, start = task.people[served], base.points[served]
    if (gap := burdens.gap(space.burden(people, start))) <= tolerance and is_best:
        return base

    rng, extra, rows = np.random.default_rng([task.effort.seed, 3]), start[:0], base.model_rows
    gate = None if task.scorer is None else task.gate(task.effort.after(rows).rows_for(len(people)))
    if gate is not None and task.proposes:
        reach = gap / max(float(burdens.factor.sum(axis=1).max()), 1e-300)
        extra = dearer_points(task, start, gate, reach, rng)
    options = candidates_of(task, start, extra, alpha < 1, gate if space.overshoot else None, rng)
    options = options.that_count(burdens.cap, burdens.sample_weight > 0)
    weight = task.weight[served]
    rows += 0 if gate is None else gate.meter.spent
    usable = np.isin(np.arange(len(options.points)), options.point[options.is_base]) | (alpha == 1)
    choice = spread_evenly(burdens, options, weight, usable, _AIM * tolerance)

    cost = max(alpha, TRACE) * weight[options.person] * options.burden
    opening = (1 - alpha) / len(served)
    whole = len(options.person) <= MOST_SOLVER_PAIRS
    for _ in range(1 if whole else _MOST_PASSES):
        free = np.ones(len(cost), dtype=bool) if whole else _neighbourhood(options, choice, rng)
        choice, bound = _resolve(task, burdens, options, choice, free, cost, opening, tolerance)
        if burdens.gap(options.burden[choice]) <= tolerance + _SLACK:
            break

    points = base.points.copy()
    points[served] = options.points[options.point[choice]]
    value = burden_and_sharing(task, points, alpha)
    if space.overshoot and gate is not None and gate.meter.ran_out:
        return Selection(points, value, floor_of(task, alpha), rows)
    # No choice among these points costs less than divisible burden with one opening a block.
    least = np.minimum.reduceat(options.burden, np.unique(options.person, return_index=True)[1])
    room = np.zeros(len(least))
    np.maximum.at(room, options.person, options.burden - least[options.person])
    reached = max(tolerance, burdens.gap(options.burden[choice]))
    share, _ = shares_of_room(burdens, least, room, weight, reached)
    relaxed = alpha * float(weight @ (least + share * room))
    relaxed += opening * (space.blocks(people).max() + 1)
    return Selection(points, value, max(bound, relaxed) if whole else relaxed, rows)


def _neighbourhood(options: Candidates, choice: IntArray, rng: np.random.Generator) -> BoolArray:
    """A few pairs for each of some people, drawn evenly from all theirs, and their choices."""
    freed = rng.permutation(len(choice))[:_PEOPLE_A_PASS]
    theirs = np.flatnonzero(np.isin(options.person, freed))
    in_use = np.isin(options.point[theirs], options.point[choice])
    # Each person's base pair is drawn first, and pairs with a point that is open are favoured.
    luck = rng.random(len(theirs)) - 0.3 * in_use - options.is_base[theirs]
    free = np.zeros(len(options.person), dtype=bool)
    free[theirs[lowest_per_owner(options.person[theirs], luck, _PAIRS_A_PASS // len(freed))]] = True
    free[choice[freed]] = True
    return free


def _resolve(
    task: Task,
    burdens: GroupBurdens,
    options: Candidates,
    choice: IntArray,
    free: BoolArray,
    cost: FloatArray,
    opening: float,
    tolerance: float,
) -> tuple[IntArray, float]:
    """The choice among the `free` pairs with the least excess gap and then Z1, and Z1's bound."""
    pairs = np.flatnonzero(free)
    who, person = np.unique(options.person[pairs], return_inverse=True)
    paid_for = np.isin(options.point[pairs], options.point[np.delete(choice, who)]) | (opening == 0)
    points, renumbered = np.unique(options.point[pairs[~paid_for]], return_inverse=True)
    point = np.full(len(pairs), -1)
    point[~paid_for] = renumbered
    assignment, low, high = assignment_rows(person, point, len(who), len(points))

    others = options.burden[choice]
    others[who] = 0
    factor = burdens.factor[:, who[person]] @ sparse.diags_array(options.burden[pairs])
    factor = sparse.hstack([factor, sparse.csc_array((factor.shape[0], len(points)))])
    gaps, gaps_low = gap_rows(factor, burdens.at(others))
    # The last variable is the excess of the gap over the tolerance.
    gaps_low[len(gaps_low) // 2 :] -= tolerance
    size = gaps.shape[1]
    assignment.resize((assignment.shape[0], size))
    z1 = np.concatenate([cost[pairs], np.full(len(points), opening), [0, 0]])
    scale, only_excess = z1.max() or 1.0, np.eye(1, size, size - 1)[0]

    def excess(choice: IntArray) -> float:
        return max(burdens.gap(options.burden[choice]) - tolerance, 0)

    def improved(
        choice: IntArray, objective: FloatArray, most_excess: float
    ) -> tuple[IntArray, float]:
        """The solver's choice, starting from this one, and its bound on the objective."""
        taken = np.isin(pairs, choice[who]), np.isin(points, options.point[choice[who]])
        program = Program(
            cost=objective,
            high=np.append(np.ones(size - 2), [np.inf, most_excess]),
            integer=np.arange(size) < size - 2,
            matrix=sparse.vstack([assignment, gaps], format="csr"),
            row_low=np.concatenate([low, gaps_low]),
            row_high=np.concatenate([high, np.full(len(gaps_low), np.inf)]),
            start=np.hstack([*taken, burdens.at(options.burden[choice]).min(), excess(choice)]),
            tolerance=OPTIMAL_WITHIN / 10,
            nested_searches=True,
        )
        solution, choice = solve(program, task.solver), choice.copy()
        choice[who] = pairs[lowest_per_owner(person, -solution.values[: len(pairs)])]
        return choice, solution.bound

    is_closest = True
    if excess(choice):
        # Closing the gap with no regard for Z1 would leave the solver a very poor start.
        choice, bound = improved(choice, z1 / scale + _PENALTY * only_excess, np.inf)
        if excess(choice) <= _SLACK:
            return choice, bound * scale
        choice, bound = improved(choice, only_excess, np.inf)
        is_closest = excess(choice) <= max(bound, 0) * (1 + OPTIMAL_WITHIN) + _SLACK
    choice, bound = improved(choice, z1 / scale, excess(choice))
    return choice, bound * scale if is_closest else -np.inf
