"""Where a search starts: accepted training rows, and random feasible points."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    slices,
    unique_rows,
)
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.similarity import distance_matrix
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.regions import Regions


def sample_rows(rows: FloatArray, size: int, rng: np.random.Generator) -> FloatArray:
    """Up to `size` distinct rows, the same ones in whatever order `rows` come."""
    rows = unique_rows(rows)
    return rows[np.sort(rng.choice(len(rows), min(size, len(rows)), replace=False))]


def nearest_rows(regions: Regions, rows: FloatArray, count: int) -> tuple[IntArray, FloatArray]:
    """Each region's `count` nearest rows, with what the rules forbid overwritten."""
    count = min(count, len(rows))
    nearest = np.zeros((len(regions), count), dtype=np.intp)
    known = regions.space.filled(regions.start)
    for part in slices(len(regions) if count else 0, len(rows)):
        distance = distance_matrix(regions.space, known[part], rows)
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
    free &= affordable(space, points, radius)
    free |= space.categorical & (regions.start != regions.members)[owner]
    # From a couple of changes to all of them, with few more likely than many.
    available = np.maximum(free.sum(axis=1, keepdims=True), 2)
    chance = (2 / available) ** rng.random((len(owner), 1))
    luck = np.where(free, rng.random(points.shape, dtype=np.float32), 2)
    chosen = luck < chance
    if space.max_features is not None:
        chosen &= np.argsort(np.argsort(luck, axis=1), axis=1) < regions.spare_changes[owner, None]

    left = radius.copy()
    for j in rng.permutation(np.flatnonzero(space.categorical & chosen.any(axis=0))):
        feature = space.features[j]
        forced = (regions.start[:, j] != regions.members[:, j])[owner]
        at = np.flatnonzero(chosen[:, j] & (forced | _can_move(feature, points[:, j], left)))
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
        down, up = feature.reach(own, np.maximum(left[at], 0) * share[at, j] / total[at])
        room_up, room_down = np.clip(high - own, 0, up - own), np.clip(own - low, 0, own - down)
        draw = rng.random(len(at))
        near = own + np.where(draw * (room_up + room_down) < room_up, room_up, -room_down)
        # Reaching past the ends gives the extremes, where acceptance is likeliest, more weight.
        anywhere = low + (high - low) * (1.3 * draw - 0.15)
        # Every other one is a training value, since one outlier can stretch the range.
        anywhere[::2] = feature.trained[(draw[::2] * len(feature.trained)).astype(np.intp)]
        points[at, j] = feature.snap(np.where(np.isinf(up), anywhere, near), low, high, own)
    return points


def affordable(space: FeatureSpace, rows: FloatArray, budget: FloatArray) -> BoolArray:
    """Whether each row's budget pays for any change of each cell."""
    enough = np.ones(rows.shape, dtype=bool)
    for j in np.intersect1d(np.flatnonzero(space.categorical), space.movable).astype(np.intp):
        enough[:, j] = _can_move(space.features[j], rows[:, j], budget)
    return enough


def _can_move(feature: Feature, own: FloatArray, budget: FloatArray) -> BoolArray:
    low, high = feature.reach(own, budget)
    return low < high
