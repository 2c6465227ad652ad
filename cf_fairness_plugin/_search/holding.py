"""Whether the model accepts a whole box around a point, as far as a fixed set of probes tells."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    lowest_per_owner,
    row_keys,
    slices,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.recourse import Scorer
from cf_fairness_plugin._search.regions import CHEAPER

INNER_PROBES = 24
"""A box with no more points than this is tried whole."""
_FEW_POINTS = 16
"""For so few, another call to the model costs more than the rows that it could save."""


@dataclass(frozen=True)
class LowerBounds:
    """Each person's proven lower bound. A cheaper point cannot hold, even if no probe shows it."""

    keys: NDArray[np.uint64]
    bounds: FloatArray

    @classmethod
    def of(cls, people: FloatArray, lower_bound: FloatArray) -> LowerBounds:
        keys = row_keys(people)
        order = np.lexsort((lower_bound, keys))
        return cls(keys[order], lower_bound[order] * CHEAPER)

    def allow(self, space: FeatureSpace, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each point costs at least its person's bound, or the person has none."""
        keys = row_keys(people)
        at = np.searchsorted(self.keys[:-1], keys)
        allowed: BoolArray = space.burden(people, points) >= self.bounds[at]
        allowed |= self.keys[at] != keys
        return allowed


def accepts_boxes(
    space: FeatureSpace, scorer: Scorer, points: FloatArray, low: FloatArray, high: FloatArray
) -> BoolArray:
    """Whether the model accepts every probe of each box, of which each point is a corner.

    The other corners fail most often, so among many points they go first and save rows.
    """
    holds = np.ones(len(points), dtype=bool)
    stages = [[_corners], [_inner]] if len(points) > _FEW_POINTS else [[_corners, _inner]]
    for stage in stages:
        todo = np.flatnonzero(holds & (low < high).any(axis=1))
        for part in slices(len(todo), INNER_PROBES * points.shape[1]):
            at = todo[part]
            made = [probes(space, scorer, points[at], low[at], high[at]) for probes in stage]
            owner, rows = (np.concatenate(column) for column in zip(*made, strict=True))
            rows = probe_rows(space, points[at[owner]], rows)
            new = (rows != points[at[owner]]).any(axis=1)
            holds[at[owner[new][~scorer.accepts(rows[new])]]] = False
    return holds


def probe_rows(space: FeatureSpace, points: FloatArray, probes: FloatArray) -> FloatArray:
    """The probes as rows that someone could have, or else the points that they surround."""
    for j in space.movable:
        if space.features[j].special:
            is_code = np.isin(probes[:, j], space.features[j].special)
            probes[is_code, j] = points[is_code, j]
    if not space.derivations:
        return probes
    probes = space.complete(points, probes)
    undefined = ((probes == MISSING) & (points != MISSING)).any(axis=1)
    return np.where(undefined[:, None], points, probes)


def _corners(
    space: FeatureSpace, scorer: Scorer, points: FloatArray, low: FloatArray, high: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Three corners of each box, and whose they are.

    They go further in every change, in the one that harms most alone, and in all that harm.
    """
    far, everyone = np.where(low < points, low, high), np.arange(len(points))
    moved = far != points
    several = np.flatnonzero(moved.sum(axis=1) > 1)
    row, feature = np.nonzero(moved[several])
    row = several[row]
    if not len(row):
        return everyone, far
    # The points go first, as moves to their own value, to save a call.
    rows, columns = np.append(several, row), np.append(np.zeros_like(several), feature)
    values, margin = np.append(points[several, 0], far[row, feature]), np.empty(len(rows))
    for part in slices(len(rows), points.shape[1]):
        singles = points[rows[part]]
        singles[np.arange(len(singles)), columns[part]] = values[part]
        margin[part] = scorer.margin(probe_rows(space, points[rows[part]], singles))
    gain = margin[len(several) :] - margin[np.searchsorted(several, row)]
    corners = [far]
    for cells in (lowest_per_owner(row, gain), np.flatnonzero(gain < 0)):
        corners.append(points.copy())
        corners[-1][row[cells], feature[cells]] = far[row[cells], feature[cells]]
    return np.tile(everyone, len(corners)), np.vstack(corners)


def _inner(
    space: FeatureSpace, scorer: Scorer, points: FloatArray, low: FloatArray, high: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Every point of a small box, and a Latin hypercube of a larger one."""
    spans, size = [], np.ones(len(points))
    for j in np.flatnonzero((low < high).any(axis=0)):
        at, feature = np.flatnonzero(low[:, j] < high[:, j]), space.features[j].without_step
        first, last = feature.index_span(low[at, j], high[at, j])
        count = np.maximum(last + 1 - first, 1)
        spans.append((j, at, feature, first[:, None], count[:, None], size[at, None]))
        size[at] = np.minimum(size[at] * count, INNER_PROBES + 1)
    probes, turn = np.repeat(points[:, None], INNER_PROBES, axis=1), np.arange(INNER_PROBES)
    for j, at, feature, first, count, stride in spans:
        whole, spread = turn // stride % count, np.floor(count * _even_shares(int(j)))
        values = feature.value_at(first + np.where(size[at, None] <= INNER_PROBES, whole, spread))
        probes[at, :, j] = np.clip(values, low[at, j, None], high[at, j, None])
    return np.repeat(np.arange(len(points)), INNER_PROBES), probes.reshape(-1, points.shape[1])


@cache
def _even_shares(feature: int) -> FloatArray:
    return (np.random.default_rng(feature).permutation(INNER_PROBES) + 0.5) / INNER_PROBES
