"""Pull each changed feature back towards the start for as long as the model still accepts.

This needs no margin, so it also serves models whose scores are flat or absent.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, lowest_per_owner, slices
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._search.repair import cheapest_repair

_SETTLED = 2e-4
"""A change is settled once what is left to gain is below this share of the region's cost."""
_CHANGES_A_ROUND = 32
_ROUNDS = 6
_LEAST_WIDTH = 6
_SHORT_STEPS = 6


def shrink(regions: Regions, gate: Gate, best: Incumbents, who: IntArray, width: int) -> None:
    """Improve `best` for `who`, by a `width`-way bisection on every changed feature at once."""
    width, changed = max(width, _LEAST_WIDTH), best.points[who] != regions.start[who]
    changes = min(int(changed.sum(axis=1).max(initial=1)), _CHANGES_A_ROUND)
    cells = changes * (width + _SHORT_STEPS) * best.points.shape[1]
    for part in slices(len(who), cells, 4_000_000):
        own = best.take(who[part])
        _shrink(regions.take(who[part]), gate, own, width)
        best.keep(who[part], own.points, own.cost)


def _shrink(regions: Regions, gate: Gate, best: Incumbents, width: int) -> None:
    space = regions.space
    # How far back from its present value each cell may still be worth moving.
    window = np.where(best.found[:, None], np.abs(best.points - regions.start), 0)
    even = np.arange(1, width + 1) / width
    # Most points are at the boundary already, which a few very short steps show at once. The first
    # of them is to the feature's next value.
    short = np.append(0, np.geomspace(_SETTLED / 2, even[0], _SHORT_STEPS - 1, endpoint=False))
    for turn in range(_ROUNDS):
        steps = even if turn else np.append(short, even)
        back = best.points + np.sign(regions.start - best.points) * window
        saving = space.feature_burden(back, best.points)
        owner, feature = np.nonzero(saving > _SETTLED * best.cost[:, None])
        largest = np.sort(lowest_per_owner(owner, -saving[owner, feature], _CHANGES_A_ROUND))
        owner, feature = owner[largest], feature[largest]
        now, start = best.points[owner, feature], regions.start[owner, feature]
        span = window[owner, feature]
        values = now[:, None] + (np.sign(start - now) * span)[:, None] * steps
        for j in np.unique(feature):
            own = np.flatnonzero(feature == j)
            low, high = regions.low[owner[own], j, None], regions.high[owner[own], j, None]
            grid = space.features[j]
            if turn == 0:
                # However little it saves, 70 is better advice than 70.01.
                neighbour = grid.nearest_index(now[own]) + np.sign(start - now)[own]
                values[own, 0] = grid.value_at(neighbour)
            snapped = grid.snap(values[own], low, high, start[own, None])
            whole_way = steps * span[own, None] >= np.abs(start - now)[own, None]
            whole_way |= regions.flat[owner[own], j, None]
            values[own] = np.where(whole_way, start[own, None], snapped)
        fresh = values != np.hstack([now[:, None], values[:, :-1]])
        fresh &= np.abs(values - start[:, None]) < np.abs(now - start)[:, None]
        cell, place = np.nonzero(fresh)
        if not len(cell):
            return
        points = best.points[owner[cell]]
        points[np.arange(len(cell)), feature[cell]] = values[cell, place]
        points = cheapest_repair(regions, owner[cell], points, feature[cell])
        accepted = np.flatnonzero(gate.passes(regions, owner[cell], points))
        accepted = accepted[lowest_per_owner(cell[accepted], -steps[place[accepted]])]
        cell, points = cell[accepted], points[accepted]
        # What is left to try lies between the furthest value that passed and the next one tried.
        # The steps do not tell that, since several of them may round to one value.
        distance, passed = np.abs(values - now[:, None]), np.zeros(len(owner))
        passed[cell] = distance[cell, place[accepted]]
        failed = np.where(fresh & (distance > passed[:, None]), distance, span[:, None]).min(axis=1)
        _apply(regions, gate, best, owner[cell], feature[cell], points)

        left = np.abs(best.points[owner, feature] - start)
        span = np.where(regions.flat[owner, feature], 0, np.clip(failed - passed, 0, left))
        # A move that was accepted alone but not beside the others is tried again.
        wanted = points[np.arange(len(cell)), feature[cell]]
        passed_over = cell[best.points[owner[cell], feature[cell]] != wanted]
        span[passed_over] = window[owner, feature][passed_over]
        window[owner, feature] = span


def _apply(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    owner: IntArray,
    feature: IntArray,
    points: FloatArray,
) -> None:
    """Keep the best of these accepted single moves, or as many together as the model accepts."""
    cost = regions.cost(owner, points)
    order = np.lexsort((cost, owner))
    owner, feature, points = owner[order], feature[order], points[order]
    rank = np.arange(len(owner)) - np.searchsorted(owner, owner)
    joined = points.copy()
    for level in range(1, int(rank.max(initial=0)) + 1):
        at = np.flatnonzero(rank == level)
        joined[at] = joined[at - 1]
        joined[at, feature[at]] = points[at, feature[at]]
    best.keep(owner, points, cost[order])
    gate.offer(regions, best, owner[rank > 0], joined[rank > 0])
