"""Look for pockets of acceptance that descent has missed, as trees and forests have."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    lowest_per_owner,
    slices,
)
from cf_fairness_plugin._search.batched.descent import improve
from cf_fairness_plugin._search.batched.shrink import shrink
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._search.seeds import random_points

_FEATURES_AT_ONCE = 10
# A restart may land this far above the best cost, since shrinking often brings it below.
_LEEWAY = 1.25
_BESIDE = 0.5
"""A point is beside the best one if the burden between them is below this share of its cost."""
_STAKES = 0.15, 12
"""The fewest and the most rows for one person, as multiples of the mean."""
_ROWS_A_RESTART, _MOST_RESTARTS = 400, 6


def probe(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    who: IntArray,
    rows: int,
    width: int,
    rng: np.random.Generator,
) -> None:
    """Improve `best` for `who`, by restarting from the best of about `rows` random points each."""
    regions = regions.frozen(_left_out(regions, best, rng))
    # Where the burden is high, a pocket is both likelier to be missed and dearer to miss.
    stake = np.minimum(best.cost[who], best.cost[best.found].max(initial=1e-9)) ** 2
    stake = np.clip(stake / (stake.mean() or 1), *_STAKES)
    counts = np.ceil(rows * stake / stake.mean()).astype(np.intp)
    restarts = int(np.clip(rows / _ROWS_A_RESTART, 1, _MOST_RESTARTS))
    hits, anchors = [], []
    for part in slices(len(who), rows * regions.start.shape[1]):
        owner = np.repeat(who[part], counts[part])
        points = random_points(regions, owner, best.cost[owner], rng)
        cost = regions.cost(owner, points)
        cheaper = cost < best.cost[owner]
        owner, points, cost = owner[cheaper], points[cheaper], cost[cheaper]
        margin = gate.margin(regions, owner, points)
        likely = np.flatnonzero(margin >= 0)
        likely = likely[lowest_per_owner(owner[likely], cost[likely], 2)]
        # Descent has already explored the features that the best point changes.
        novel = ((points != regions.start[owner]) != (best.points != regions.start)[owner]).any(
            axis=1
        )
        top = lowest_per_owner(owner, np.where(novel, -margin, np.inf), restarts)
        anchors.append((owner[top], points[top]))
        hits += [(owner[likely], points[likely]), anchors[-1]]
    before = best.cost.copy()
    gate.offer(regions, best, *_joined(hits))
    shrink(regions, gate, best, np.flatnonzero(best.cost < before), width)

    owner, points = _joined(anchors)
    # Beside a lone change there is nothing to trade, so a restart would only lead back to it.
    is_lone = (best.points != regions.start).sum(axis=1)[owner] == 1
    is_beside = regions.space.burden(best.points[owner], points) < _BESIDE * best.cost[owner]
    owner, points = owner[~(is_lone & is_beside)], points[~(is_lone & is_beside)]
    if not len(owner):
        return
    restarted = Incumbents(best.points[owner], best.cost[owner] * _LEEWAY)
    improve(regions.take(owner), gate, restarted, points, rng, width=width, rounds=2)
    best.keep(owner, restarted.points, restarted.cost)


def _left_out(regions: Regions, best: Incumbents, rng: np.random.Generator) -> BoolArray:
    """In a wide table, the features that each region does without for one round.

    Those that others have found useful are the likeliest to stay.
    """
    changed: BoolArray = best.points != regions.start
    if len(regions.space.movable) <= 2 * _FEATURES_AT_ONCE:
        return np.zeros_like(changed)
    liking = changed.mean(axis=0) + 0.3 * changed.mean() + 1e-9
    luck = rng.standard_exponential(changed.shape) / liking
    luck[regions.low > regions.high] = np.inf
    rank = np.argsort(np.argsort(luck, axis=1), axis=1)
    left_out: BoolArray = (rank >= _FEATURES_AT_ONCE) & ~changed & best.found[:, None]
    return left_out


def _joined(parts: list[tuple[IntArray, FloatArray]]) -> tuple[IntArray, FloatArray]:
    owners, points = zip(*parts, strict=True)
    return np.concatenate(owners), np.vstack(points)
