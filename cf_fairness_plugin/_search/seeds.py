"""Where a search starts: accepted rows, random feasible points, and the model's boundary."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    bulk_of,
    slices,
    unique_rows,
)
from cf_fairness_plugin._rules.similarity import distance_matrix
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.holding import probe_rows
from cf_fairness_plugin._search.recourse import Boundary, Scorer
from cf_fairness_plugin._search.regions import Regions

# Matrix routines treat a lone row, and the last few of a batch, unlike the rest.
_SMALL_BATCHES = np.cumsum([1, 1, 1, 1, 7])
_CLEARANCE = 20
"""The least distance from the boundary, in multiples of the rounding that was seen."""
_NUDGED_FEATURES = 8
_SMOOTH_ROWS, _SLIGHT = 8, 0.005
"""Smoothness is tried on so many rows near the boundary, by this share of each number's spread."""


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
    free = regions.changeable(owner, radius)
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
        forced, (down, up) = regions.forced[owner, j], feature.reach(points[:, j], left)
        at = np.flatnonzero(chosen[:, j] & (forced | (down < up)))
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
        new = feature.snap(np.where(np.isinf(up), anywhere, near), low, high, own)
        # The holder of a special value may be unable to afford any other.
        points[at, j] = np.where(down < up, new, own)
    return points


@dataclass(frozen=True)
class Survey:
    """What a sample of rows tells about the model: some that it accepts, and its boundary."""

    accepted: FloatArray
    boundary: Boundary
    is_smooth: bool
    """Whether every slight change of a number moved the margin, as it does not in trees."""


def survey(
    space: FeatureSpace,
    scorer: Scorer,
    training: FloatArray,
    people: FloatArray,
    size: int,
    rng: np.random.Generator,
) -> Survey:
    """Ask about `size` training rows, or about random points where there are none.

    That shows the model from two to six times as many rows.
    """
    rows = sample_rows(training[(training != MISSING).all(axis=1)], size, rng)
    if not len(rows):
        owner = rng.integers(len(people), size=size)
        rows = random_points(Regions.alone(space, people), owner, np.full(size, np.inf), rng)
        rows = probe_rows(space, people[owner], rows)
    accepted, margin = scorer.accepts(rows), scorer.margin(rows)
    offset = _offset(space, scorer, rows, accepted, margin)
    boundary = Boundary(offset, _clearance(scorer, rows, margin, offset))
    nearest = rows[np.argsort(np.abs(margin - offset), kind="stable")[:_SMOOTH_ROWS]]
    return Survey(rows[accepted], boundary, _is_smooth(space, scorer, nearest, len(rows)))


def _is_smooth(space: FeatureSpace, scorer: Scorer, rows: FloatArray, most: int) -> bool:
    """Whether each of at most `most` slight changes to these rows moves the margin."""
    origin = np.repeat(rows, 2, axis=0)
    nudged = _nudged(space, origin, np.tile([-_SLIGHT, _SLIGHT], len(rows)))
    source = np.resize(np.arange(len(origin)) // 2, len(nudged))
    asked = np.flatnonzero((nudged != rows[source]).any(axis=1))[:most]
    if not len(asked):
        return False
    margin = scorer.margin(np.vstack([rows, nudged[asked]]))
    return bool((margin[len(rows) :] != margin[source[asked]]).all())


def _nudged(space: FeatureSpace, rows: FloatArray, shares: FloatArray) -> FloatArray:
    """For each of a few numbers in turn, the rows with it moved by these shares of its spread."""
    nudged = [rows[:0]]
    for j in [j for j in space.movable if not space.categorical[j]][:_NUDGED_FEATURES]:
        feature, own = space.features[j], rows.copy()
        wanted = own[:, j] + shares * np.ptp(bulk_of(feature.trained))
        own[:, j] = feature.snap(wanted, *feature.limits(own[:, j]), own[:, j])
        nudged.append(own)
    return np.vstack(nudged)


def _clearance(scorer: Scorer, rows: FloatArray, margin: FloatArray, offset: float) -> float:
    """A distance well above how far the margin moves when the same rows come in other batches."""
    nearest = np.argsort(np.abs(margin - offset), kind="stable")[: _SMALL_BATCHES[-1]]
    if not len(nearest):
        return 0.0
    again = [scorer.margin(part) for part in np.split(rows[nearest], _SMALL_BATCHES[:-1])]
    noise = float(np.abs(np.concatenate(again) - margin[nearest]).max())
    # More than rounding is a model that changes its answers, which the last check reports.
    if not 0 < noise < 1e-3 * np.abs(margin).max():
        return 0.0
    return float(10 ** np.ceil(np.log10(_CLEARANCE * noise)))


def _offset(
    space: FeatureSpace, scorer: Scorer, rows: FloatArray, accepted: BoolArray, margin: FloatArray
) -> float:
    """The margin from which the model accepts, which is 0 unless its threshold was moved."""
    if (margin[accepted] >= 0).all() and (margin[~accepted] <= 0).all():
        return 0.0
    if accepted.all() or not accepted.any():
        return float(margin.min() if accepted.all() else margin.max())
    # The two rows nearest to the threshold bracket it, and nudging their numbers narrows that.
    below, above = np.where(accepted, -np.inf, margin), np.where(accepted, margin, np.inf)
    pair = rows[[below.argmax(), above.argmin()]]
    nudges = np.tile(np.outer([-1, 1], np.geomspace(1e-4, 0.1, 16)).ravel(), 2)
    nudged = _nudged(space, np.repeat(pair, len(nudges) // 2, axis=0), nudges)
    near = unique_rows(np.vstack([pair, nudged]))[: len(rows)]
    passed, margin = scorer.accepts(near), scorer.margin(near)
    ends = margin[~passed].max(initial=below.max()), margin[passed].min(initial=above.min())
    return float(np.mean(ends))
