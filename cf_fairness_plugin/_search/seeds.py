"""Where a search starts: accepted training rows, and random feasible points."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray, slices, unique_rows
from cf_fairness_plugin._search.regions import Regions


def sample_rows(rows: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
    """Up to `size` distinct rows, the same ones in whatever order `rows` come."""
    rows = unique_rows(rows)
    return rows[np.sort(rng.choice(len(rows), min(size, len(rows)), replace=False))]


def nearest_rows(regions: Regions, rows: FloatArray, count: int) -> tuple[IntArray, FloatArray]:
    """Each region's `count` nearest rows, with what the rules forbid overwritten."""
    count = min(count, len(rows))
    nearest = np.zeros((len(regions), count), dtype=np.intp)
    known = np.where(regions.start == MISSING, rows[:1] if count else 0, regions.start)
    for part in slices(len(regions) if count else 0, len(rows)):
        distance = regions.space.distance_matrix(known[part], rows)
        nearest[part] = np.argpartition(distance, count - 1, axis=1)[:, :count]
    owner = np.repeat(np.arange(len(regions)), count)
    return owner, regions.snap(owner, rows[np.sort(nearest, axis=1).ravel()])


def random_points(
    regions: Regions, owner: IntArray, radius: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """A random feasible point for each owner, that costs about `radius` or a little less.

    An infinite radius draws from everything reachable.
    """
    space, points = regions.space, regions.start[owner]
    free = (regions.low <= regions.high)[owner]
    free &= ~space.categorical | (space.unit_cost < radius[:, None])
    free |= space.categorical & (regions.start != regions.members)[owner]
    # From a couple of changes to all of them, with few more likely than many.
    available = np.maximum(free.sum(axis=1, keepdims=True), 2)
    chance = (2 / available) ** rng.random((len(owner), 1))
    chosen = free & (rng.random(points.shape, dtype=np.float32) < chance)

    left = radius.copy()
    for j in rng.permutation(np.flatnonzero(space.categorical & chosen.any(axis=0))):
        feature = space.features[j]
        forced = (regions.start[:, j] != regions.members[:, j])[owner]
        at = np.flatnonzero(chosen[:, j] & (forced | (left > feature.unit_cost)))
        first, last = feature.index_span(regions.low[owner[at], j], regions.high[owner[at], j])
        new = feature.value_among(first, last, rng.random(len(at)))
        new = np.where(first <= last, new, points[at, j])
        left[at] -= np.where(forced[at], 0, feature.cost(points[at, j], new))
        points[at, j] = new

    share = np.where(chosen & ~space.categorical, rng.standard_exponential(points.shape), 0)
    total = share.sum(axis=1) + 0.15 * rng.standard_exponential(len(owner))
    for j in np.flatnonzero(share.any(axis=0)):
        feature, at = space.features[j], np.flatnonzero(share[:, j])
        own, low, high = points[at, j], regions.low[owner[at], j], regions.high[owner[at], j]
        distance = left[at] * share[at, j] / total[at] / feature.unit_cost
        room_up, room_down = np.clip(high - own, 0, distance), np.clip(own - low, 0, distance)
        draw = rng.random(len(at))
        near = own + np.where(draw * (room_up + room_down) < room_up, room_up, -room_down)
        # Reaching past the ends gives the extremes, where acceptance is likeliest, more weight.
        anywhere = low + (high - low) * (1.3 * draw - 0.15)
        points[at, j] = feature.snap(np.where(np.isinf(distance), anywhere, near), low, high, own)
    return points
