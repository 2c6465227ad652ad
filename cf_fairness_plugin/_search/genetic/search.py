"""A genetic search on pymoo, with one algorithm for each person, stepped in lockstep.

pymoo selects parents, crosses them and decides who survives. Mutation and scoring happen here,
for everyone's offspring at once, because a model call and a pymoo individual both cost far more
than a row. So each child is mutated several ways, and only the fittest mutant goes back.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.core.termination import NoTermination
from pymoo.operators.crossover.ux import UniformCrossover
from pymoo.operators.mutation.nom import NoMutation

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    lowest_per_owner,
    members_of,
    slices,
)
from cf_fairness_plugin._search.batched.descent import improve
from cf_fairness_plugin._search.batched.shrink import shrink
from cf_fairness_plugin._search.batched.sweep import count_points, sweep
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.genetic.mutation import mutate
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._search.seeds import Survey, nearest_rows, random_points

_POPULATION = 8
_GENERATIONS = 40
_BROOD, _PATIENCE = (24, 200), (3, 9)
"""The most mutants of a child, and of idle generations. Each is by default, then with a budget."""
_PROGRESS = 0.99
"""A generation is idle unless it brings the cost below this share of itself."""
_STRAY = 1.25
"""Mutants dearer than this many times the best are not shown to the model."""
_WIDTH, _ROWS_A_VALUE = (6, 512), 40
"""The fewest and most values of a number that the closing descent measures, and their budget."""
_SWEPT = 2_000
"""By default, the most cheaper points to try for someone who has a point already."""
_BROKEN_RULE = 2
"""The factor on the fitness of a point that breaks a requirement, and would need mending."""


def evolve(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    known: Survey,
    rng: np.random.Generator,
    effort: Effort,
) -> BoolArray:
    """The `ChunkSearch` that breeds each person's points."""
    meter, proven, spend_all = gate.meter, regions.hopeless, effort.spends_all
    who = np.flatnonzero(~proven)
    gate.offer(regions, best, who, regions.start[who])
    who = who[best.cost[who] > 0]
    allowance = meter.left / max(len(who), 1)
    brood = int(np.clip(allowance / (_POPULATION * _GENERATIONS), 2, _BROOD[spend_all]))
    patience = _PATIENCE[spend_all]
    for part in slices(len(who), 4 * _POPULATION * brood * regions.start.shape[1], 16_000_000):
        own = best.take(who[part])
        _minimise(regions.take(who[part]), gate, own, known.accepted, brood, patience, rng)
        best.keep(who[part], own.points, own.cost)
    shrink(regions, gate, best, np.arange(len(regions)), width=8)

    # Breeding finds a good region, but seldom its cheapest corner, which descent does.
    numbers = max(int((~regions.space.categorical[regions.space.movable]).sum()), 1)
    width = int(np.clip(meter.left / max(len(who), 1) / (_ROWS_A_VALUE * numbers), *_WIDTH))
    for anchor in (regions.start, best.points):
        own = best.take(who)
        improve(regions.take(who), gate, own, anchor[who], rng, width=width)
        best.keep(who, own.points, own.cost)
    # Only trying every cheaper point proves a burden, or tells impossible from not found.
    for has_point in (False, True):
        rest = np.flatnonzero((best.found == has_point) & ~proven & (best.cost > 0))
        theirs, own = regions.take(rest), best.take(rest)
        most = min(meter.left, _SWEPT if has_point and not spend_all else np.inf)
        proven[rest] = sweep(theirs, gate, own, count_points(theirs, own.cost, most))
        best.keep(rest, own.points, own.cost)
    return proven | (best.cost <= 0)


def _minimise(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    accepted: FloatArray,
    brood: int,
    patience: int,
    rng: np.random.Generator,
) -> None:
    lacking = np.maximum(-gate.margin(regions, np.arange(len(regions)), regions.start), 1e-9)

    def fitness(owner: IntArray, points: FloatArray) -> FloatArray:
        """The cost, raised for a rejected point by how much of the way it has left to go."""
        cost = regions.cost(owner, points)
        useful = np.flatnonzero(cost < best.cost[owner] * _STRAY)
        margin = np.full(len(owner), -np.inf)
        margin[useful] = gate.margin(regions, owner[useful], points[useful])
        near = np.flatnonzero(margin > -0.01 * lacking[owner])
        sure = near[margin[near] >= 0]
        tried = [rows[lowest_per_owner(owner[rows], cost[rows], 2)] for rows in (near, sure)]
        # The margin only guides, so some that it favours more are asked about as well.
        tried += [sure[lowest_per_owner(owner[sure], key)] for key in (-margin[sure], -cost[sure])]
        asked = np.unique(np.concatenate(tried))
        gate.offer(regions, best, owner[asked], points[asked])
        progress = np.clip(1 + margin / lacking[owner], 1e-3, 1)
        raised: FloatArray = cost / progress**2 * np.where(margin > 0, 1, 1.01)
        if regions.space.requirements:
            raised[~regions.feasible(owner, regions.complete(owner, points))] *= _BROKEN_RULE
        raised[cost <= 0] = 1e12
        return raised

    owner, points = _first_generation(regions, accepted, 3 * _POPULATION * brood // 2, rng)
    score = fitness(owner, points)
    kept = lowest_per_owner(owner, _unless_repeated(owner, points, score), _POPULATION)
    islands = [
        _started(points[kept[rows]], score[kept[rows]], rng) for rows in members_of(owner[kept])
    ]
    idle = np.zeros(len(regions), dtype=np.intp)
    for _ in range(_GENERATIONS):
        active = np.flatnonzero(idle < np.where(best.found, patience, 2 * patience))
        if not len(active) or gate.meter.left < len(active):
            break
        before = best.cost.copy()
        offspring = [islands[at].ask() for at in active]
        parents = np.vstack([children.get("X") for children in offspring])
        mother = np.repeat(active, [len(children) for children in offspring])
        # The best accepted point always breeds, even when near misses have crowded it out.
        eldest = np.searchsorted(mother, active)
        parents[eldest] = np.where(best.found[active, None], best.points[active], parents[eldest])
        child = np.repeat(np.arange(len(parents)), brood)
        points = mutate(regions, mother[child], parents[child], best.cost[mother[child]], rng)
        score = _unless_repeated(mother[child], points, fitness(mother[child], points))
        fittest = lowest_per_owner(child, score)
        for at, children, rows in zip(
            active, offspring, np.split(fittest, eldest[1:]), strict=True
        ):
            _tell(islands[at], children, points[rows], score[rows])
        idle = np.where(best.cost < before * _PROGRESS, 0, idle + 1)


def _first_generation(
    regions: Regions, accepted: FloatArray, size: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Each person's nearest accepted rows, then random points at every distance from them."""
    near_owner, near = nearest_rows(regions, accepted, max(size // 12, 4))
    owner = np.repeat(np.arange(len(regions)), size)
    radius = regions.space.breadth * 2 ** rng.uniform(-10, 0, len(owner))
    radius[rng.random(len(owner)) < 0.2] = np.inf
    points = random_points(regions, owner, radius, rng)
    return np.concatenate([near_owner, owner]), np.vstack([near, points])


def _unless_repeated(owner: IntArray, points: FloatArray, score: FloatArray) -> FloatArray:
    """The scores, with the worst for a person's second copy of a point."""
    once = distinct_rows(np.column_stack([owner, points]))[0]
    result = np.full(len(score), 1e15)
    result[once] = score[once]
    return result


def _started(points: FloatArray, fitness: FloatArray, rng: np.random.Generator) -> Any:
    """A pymoo algorithm that has been told its first generation."""
    algorithm = GA(
        pop_size=_POPULATION,
        sampling=Population.new(X=points),
        crossover=UniformCrossover(),
        mutation=NoMutation(),
        eliminate_duplicates=False,
    )
    problem = Problem(n_var=points.shape[1], n_obj=1)
    algorithm.setup(problem, termination=NoTermination(), seed=int(rng.integers(2**31)))
    _tell(algorithm, algorithm.ask(), points, fitness)
    return algorithm


def _tell(algorithm: Any, children: Any, points: FloatArray, fitness: FloatArray) -> None:
    for at, child in enumerate(children):
        child.X, child.F, child.CV = points[at], fitness[at, None], np.zeros(1)
    algorithm.tell(infills=children)
