"""Try every feasible point that is cheaper than a person's best, which proves the best minimal."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    merge_equal,
    runs,
    slices,
)
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.regions import CHEAPER, Incumbents, Regions

_BINS = 128
_CELLS_AT_ONCE = 6_000_000


def widths(regions: Regions, bound: FloatArray) -> FloatArray:
    """The most values of each feature that cost less than `bound`, or infinity if unrounded."""
    width = np.zeros(regions.start.shape)
    for j in _open_features(regions, bound):
        feature = regions.space.features[j]
        low, high = regions.within(j, bound)
        first, last = feature.index_span(low, high)
        width[:, j] = np.where(low <= high, np.inf if feature.unrounded else last + 1 - first, 0)
    return width


def count_points(
    regions: Regions, bound: FloatArray, most: float | FloatArray, width: FloatArray | None = None
) -> FloatArray:
    """The most points that cost each person less than `bound`, or infinity if over `most`.

    `width` is the result of `widths`, for a caller that has it already.
    """
    most = np.minimum(most, np.full(len(regions), 4 * _CELLS_AT_ONCE / regions.start.shape[1]))
    listed = (widths(regions, bound) if width is None else width).sum(axis=1)
    count, countable = np.full(len(regions), np.inf), np.flatnonzero(listed <= most)
    limit = regions.space.max_features
    layers = 1 + min(limit or 0, len(regions.space.movable))
    for batch in slices(len(countable), listed[countable] + layers * _BINS, _CELLS_AT_ONCE):
        who = countable[batch]
        # This counts the combinations that spend each share of the bound, for each number of
        # changed features. Adding a feature is a convolution.
        part, ways = regions.take(who), np.zeros((layers, len(who), _BINS))
        ways[0, :, 0] = 1
        for j in _open_features(part, bound[who]):
            owner, values, share = _options(part, j, bound[who])
            if len(owner) > len(who):
                adds = (values != part.start[owner, j]) & ~part.forced[owner, j] & (layers > 1)
                slot = (adds * len(who) + owner) * _BINS + (share * _BINS).astype(np.intp)
                own = np.bincount(slot, minlength=2 * ways[0].size).reshape(2, -1, _BINS)
                before, (same, more) = np.fft.rfft(ways, 2 * _BINS), np.fft.rfft(own, 2 * _BINS)
                product = before * same
                product[1:] += before[:-1] * more
                ways = np.minimum(np.rint(np.fft.irfft(product)[..., :_BINS]), most[who, None] + 1)
        count[who] = ways.sum(axis=(0, 2))
    return np.where(count <= most, count, np.inf)


def sweep(regions: Regions, gate: Gate, best: Incumbents, count: FloatArray) -> BoolArray:
    """Make `best` minimal for those with a finite `count`, while the budget lasts.

    The result says for whom that was done.
    """
    proven, meter = np.zeros(len(regions), dtype=bool), gate.meter
    if not len(todo := np.flatnonzero(np.isfinite(count))):
        return proven
    cells = count * regions.start.shape[1]
    # People of one block share many points, which are scored once. If the budget may not cover
    # everyone, the quick ones go first.
    key = regions.space.blocks(regions.start) if count[todo].sum() <= meter.left else count
    todo = todo[np.argsort(key[todo], kind="stable")]
    pending = [todo[batch] for batch in slices(len(todo), cells[todo], _CELLS_AT_ONCE)]
    while pending and meter.left > 0:
        who = pending.pop(0)
        part = regions.take(who)
        owner, points = enumerate_points(part, best.cost[who])
        if len(points) > meter.left and len(merge_equal(points)[0]) > meter.left:
            pending = np.array_split(who, 2) if len(who) > 1 else []
            continue
        gate.offer(regions, best, who[owner], points, mend=False)
        proven[who] = not meter.ran_out
    return proven


def enumerate_points(regions: Regions, bound: FloatArray) -> tuple[IntArray, FloatArray]:
    """Every point within limits that costs its owner less than `bound`, which is above zero."""
    owner, spent = np.arange(len(regions)), np.zeros(len(regions))
    spare, trail = regions.spare_changes, []
    for j in _open_features(regions, bound):
        holder, values, share = _options(regions, j, bound)
        if len(holder) == len(regions):
            continue
        first = np.searchsorted(holder, np.arange(len(regions)))[owner]
        # One sorted key holds everyone's options, since shares lie between 0 and 1.
        end = np.searchsorted(2.0 * holder + share, 2.0 * owner + (CHEAPER - spent))
        parent, place = runs(end - first)
        option = first[parent] + place
        if regions.space.max_features is not None:
            adds = ((values != regions.start[holder, j]) & ~regions.forced[holder, j])[option]
            fits = adds <= spare[parent]
            parent, option, spare = parent[fits], option[fits], (spare[parent] - adds)[fits]
        owner, spent = owner[parent], spent[parent] + share[option]
        trail.append((j, parent, values[option]))
    points, at = regions.start[owner], np.arange(len(owner))
    for j, parent, chosen in reversed(trail):
        points[:, j], at = chosen[at], parent[at]
    return owner, points


def _open_features(regions: Regions, bound: FloatArray) -> list[int]:
    """The features that anyone may change for less than `bound`."""
    free = regions.changeable(np.arange(len(regions)), bound).any(axis=0)
    return [j for j in regions.space.movable if free[j]]


def _options(
    regions: Regions, j: int, bound: FloatArray
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Everyone's values of feature `j`, with their cost as a share of `bound`, cheapest first."""
    feature, start, own = regions.space.features[j], regions.start[:, j], regions.members[:, j]
    low, high = regions.within(j, bound)
    first, last = feature.index_span(low, high)
    owner, place = runs(np.where(low <= high, np.maximum(last + 1 - first, 0), 0).astype(np.intp))
    values = feature.value_at(first[owner] + place)
    changed = values != start[owner]
    owner = np.concatenate([np.arange(len(regions)), owner[changed]])
    values = np.concatenate([start, values[changed]])
    cost = feature.cost(own[owner], values) - feature.cost(own, start)[owner]
    share = np.maximum(cost, 0) / bound[owner]
    order = np.lexsort((share, owner))
    order = order[share[order] < CHEAPER]
    return owner[order], values[order], share[order]
