"""Measure what each feature does to the margin on its own, around an anchor point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, slices
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.regions import Regions
from cf_fairness_plugin._search.repair import cheapest_repair

HEADROOM = 1.15
"""Options slightly dearer than the bound are measured too, since they can be trimmed to fit."""

_MOST_CATEGORIES = 48
_AROUND_ANCHOR = np.array([-0.4, -0.1, 0.1, 0.4])


@dataclass(frozen=True)
class Options:
    """Values of one feature, in a rising row for each region. Unused places cost infinity."""

    feature: int
    values: FloatArray
    cost: FloatArray
    gain: FloatArray
    """The margin with this value, less the margin with the region's starting value."""


def measure_effects(
    regions: Regions,
    gate: Gate,
    anchor: FloatArray,
    bound: FloatArray,
    width: int,
    rng: np.random.Generator,
) -> tuple[list[Options], FloatArray]:
    """Each feature's options, and the margin at `start` if the features' effects add up.

    A feature that no region can afford to change has none.
    """
    movable = _worth_measuring(regions, anchor, bound)
    if not movable:
        return [], np.zeros(len(regions))
    tables = [_values(regions, j, anchor[:, j], bound, width, rng) for j in movable]
    values, cost = (np.hstack(part) for part in zip(*tables, strict=True))
    widths = [table[0].shape[1] for table in tables]
    feature = np.repeat(movable, widths)
    owner, place = np.nonzero(np.isfinite(cost) & (values != anchor[:, feature]))

    # The anchors go first, as moves to their own value, to save a call.
    everyone = np.arange(len(regions))
    rows = np.concatenate([everyone, owner])
    columns = np.concatenate([np.zeros_like(everyone), feature[place]])
    new = np.concatenate([anchor[:, 0], values[owner, place]])
    measured, extra = np.zeros((2, len(rows)))
    for part in slices(len(rows), anchor.shape[1]):
        points = anchor[rows[part]]
        points[np.arange(len(points)), columns[part]] = new[part]
        mended = cheapest_repair(regions, rows[part], points, columns[part])
        measured[part] = gate.margin(regions, rows[part], mended)
        if mended is not points:
            extra[part] = regions.cost(rows[part], mended) - regions.cost(rows[part], points)
    # An option pays for the changes that a requirement brings with it.
    cost[owner, place] += np.maximum(extra[len(regions) :], 0) * (cost[owner, place] > 0)
    at_anchor = measured[: len(regions)]
    margin = np.repeat(at_anchor[:, None], values.shape[1], axis=1)
    margin[owner, place] = measured[len(regions) :]

    # Each feature's starting value is among its options exactly once at a finite cost.
    at_own = (values == regions.start[:, feature]) & np.isfinite(cost)
    unchanged = margin[at_own].reshape(len(regions), len(movable))
    gain, edges = margin - np.repeat(unchanged, widths, axis=1), np.cumsum([0, *widths]).tolist()
    options = [
        Options(j, values[:, first:end], cost[:, first:end], gain[:, first:end])
        for j, first, end in zip(movable, edges[:-1], edges[1:], strict=True)
    ]
    return options, at_anchor + (unchanged - at_anchor[:, None]).sum(axis=1)


def _worth_measuring(regions: Regions, anchor: FloatArray, bound: FloatArray) -> list[int]:
    """The features that differ at some anchor, or that some region may afford to change."""
    free = regions.changeable(np.arange(len(regions)), bound * HEADROOM)
    wanted = (free | (anchor != regions.start)).any(axis=0) | regions.are_shared
    return [j for j in regions.space.movable if wanted[j]]


def _values(
    regions: Regions,
    j: int,
    anchor: FloatArray,
    bound: FloatArray,
    width: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    feature, start = regions.space.features[j], regions.start[:, j, None]
    anchor = anchor[:, None]
    low, high = (side[:, None] for side in regions.within(j, bound * HEADROOM))
    first, last = feature.index_span(low, high)
    count = _MOST_CATEGORIES if feature.categorical else width + 2
    if (widest := int(min((last - first).max(), 1e9)) + 1) <= count:
        wanted = feature.value_at(np.minimum(first + np.arange(max(widest, 0)), last))
    elif feature.categorical:
        wanted = feature.value_among(first, last, _even_shares(count, rng))
    else:
        # Half are evenly spaced. Half follow the training values, where trees put their splits.
        ends_and_between = np.concatenate([[0, 1], _even_shares(width - width // 2, rng)])
        even = feature.value_at(np.rint(first + (last - first) * ends_and_between))
        below, above = np.searchsorted(feature.trained, low), np.searchsorted(feature.trained, high)
        ranks = (below + (above - below) * _even_shares(width // 2, rng)).astype(np.intp)
        trained = feature.trained[np.minimum(ranks, len(feature.trained) - 1)]
        wanted = np.hstack([even, trained, anchor + (start - anchor) * _AROUND_ANCHOR])
    snapped = feature.snap(wanted, regions.low[:, j, None], regions.high[:, j, None], start)
    values = np.sort(np.hstack([start, anchor, np.where(wanted == start, start, snapped)]), axis=1)
    cost = regions.feature_cost(j, values)
    spare = (cost > bound[:, None] * HEADROOM * 1.001) & (values != start)
    spare[:, 1:] |= values[:, 1:] == values[:, :-1]
    order = np.argsort(spare, axis=1, kind="stable")[:, : (~spare).sum(axis=1).max()]
    cost[spare], row = np.inf, np.arange(len(regions))[:, None]
    return values[row, order], cost[row, order]


def _even_shares(count: int, rng: np.random.Generator) -> FloatArray:
    return (np.arange(count) + rng.random(count)) / max(count, 1)
