"""What a sample of rows tells about the model: where it accepts, and how exactly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, bulk_of, unique_rows
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.holding import probe_rows
from cf_fairness_plugin._search.recourse import Edge, Scorer
from cf_fairness_plugin._search.regions import Regions
from cf_fairness_plugin._search.seeds import random_points, sample_rows

# Matrix routines treat a lone row, and the last few of a batch, unlike the rest.
_SMALL_BATCHES = np.cumsum([1, 1, 3, 7])
_CLEARANCE = 20
"""The least distance from the boundary, in multiples of the rounding that was seen."""


@dataclass(frozen=True)
class Survey:
    accepted: FloatArray
    edge: Edge


def survey(
    space: FeatureSpace,
    scorer: Scorer,
    training: FloatArray,
    people: FloatArray,
    size: int,
    rng: np.random.Generator,
) -> Survey:
    """Sample `size` training rows, or random points where there are none. Each costs 2 to 5."""
    rows = sample_rows(training[(training != MISSING).all(axis=1)], size, rng)
    if not len(rows):
        owner = rng.integers(len(people), size=size)
        rows = random_points(Regions.alone(space, people), owner, np.full(size, np.inf), rng)
        rows = probe_rows(space, people[owner], rows)
    accepted, margin = scorer.accepts(rows), scorer.margin(rows)
    offset = _offset(space, scorer, rows, accepted, margin)
    return Survey(rows[accepted], Edge(offset, _clearance(scorer, rows, margin, offset)))


def _clearance(scorer: Scorer, rows: FloatArray, margin: FloatArray, offset: float) -> float:
    """Well above how far the margin moves when the same rows come in other batches."""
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
    if (margin[accepted] >= 0).all() and (margin[~accepted] <= 0).all():
        return 0.0
    if accepted.all() or not accepted.any():
        return float(margin.min() if accepted.all() else margin.max())
    # The two rows nearest to the threshold bracket it, and nudging their numbers narrows that.
    below, above = np.where(accepted, -np.inf, margin), np.where(accepted, margin, np.inf)
    pair = rows[[below.argmax(), above.argmin()]]
    nudges = np.tile(np.outer([-1, 1], np.geomspace(1e-4, 0.1, 16)).ravel(), 2)
    nudged = [pair]
    for j in [j for j in space.movable if not space.categorical[j]][:8]:
        feature, own = space.features[j], np.repeat(pair, len(nudges) // 2, axis=0)
        wanted = own[:, j] + nudges * np.ptp(bulk_of(feature.trained))
        own[:, j] = feature.snap(wanted, *feature.limits(own[:, j]), own[:, j])
        nudged.append(own)
    near = unique_rows(np.vstack(nudged))[: len(rows)]
    passed, margin = scorer.accepts(near), scorer.margin(near)
    ends = margin[~passed].max(initial=below.max()), margin[passed].min(initial=above.min())
    return float(np.mean(ends))
