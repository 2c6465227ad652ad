"""Give a point that breaks a requirement the changes that have to go with it."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    lowest_per_owner,
    slices,
)
from cf_fairness_plugin._rules.requirements import Requirement
from cf_fairness_plugin._search.regions import Regions

_LONGEST_CHAIN = 8
"""The most changes that one change may bring with it."""
_KEPT = 4
"""The ways to mend one point that are followed up, cheapest first."""
_SECTIONS, _ROUNDS = 8, 4
"""A line is cut into this many sections, this many times."""


def repairs(
    regions: Regions, owner: IntArray, points: FloatArray, keep: IntArray | None = None
) -> tuple[IntArray, FloatArray]:
    """Points that meet every requirement, and the position of the point that each comes from.

    Each step moves one more feature of a broken requirement just far enough. A point that breaks
    none comes back as it is. `keep` names a feature of each point that stays.
    """
    source, held = np.arange(len(points)), np.zeros(points.shape, dtype=bool)
    if keep is not None:
        held[source, keep] = True
    done = [(source[:0], points[:0])]
    for step in range(_LONGEST_CHAIN + 1):
        whose, mended = owner[source], []
        people, complete = regions.first_members[whose], regions.complete(whose, points)
        sound = np.arange(len(points))
        for rule in regions.space.requirements:
            obeyed = rule.obeyed(people[sound], complete[sound]) if len(sound) else sound < 0
            broken, sound = sound[~obeyed], sound[obeyed]
            width = 2 * _SECTIONS * len(rule.features) * points.shape[1]
            for part in slices(len(broken) if step < _LONGEST_CHAIN else 0, width, 4_000_000):
                at = broken[part]
                row, feature, value = _mend(regions, rule, whose[at], points[at], held[at])
                mended.append((at[row], feature, value))
        done.append((source[sound], points[sound]))
        if not mended:
            break
        row, feature, value = (np.concatenate(part) for part in zip(*mended, strict=True))
        source, points, held, cell = (
            source[row],
            points[row],
            held[row],
            (np.arange(len(row)), feature),
        )
        points[cell], held[cell] = value, True
        kept = lowest_per_owner(source, regions.cost(owner[source], points), _KEPT)
        source, points, held = source[kept], points[kept], held[kept]
    sources, rows = zip(*done, strict=True)
    return np.concatenate(sources), np.vstack(rows)


def cheapest_repair(
    regions: Regions, owner: IntArray, points: FloatArray, keep: IntArray
) -> FloatArray:
    """Each point's cheapest repair that keeps one feature, or the point itself if it has none."""
    if not regions.space.requirements:
        return points
    source, mended = repairs(regions, owner, points, keep)
    cheapest = lowest_per_owner(source, regions.cost(owner[source], mended))
    points = points.copy()
    points[source[cheapest]] = mended[cheapest]
    return points


def _mend(
    regions: Regions, rule: Requirement, owner: IntArray, points: FloatArray, held: BoolArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Each (row, feature, value) that meets the rule, or at least brings its two sides nearer."""
    space, free = regions.space, np.zeros_like(held)
    free[:, list(rule.features)] = True
    row, feature = np.nonzero(free & ~held & (regions.low <= regions.high)[owner])
    # Each cell is tried upwards and downwards, from the index `near` to the index `far`.
    row, feature, side = np.tile(row, 2), np.tile(feature, 2), np.repeat([1, -1], len(row))
    near, far = np.zeros((2, len(row)))
    for j in np.unique(feature):
        at, own = np.flatnonzero(feature == j), space.features[j]
        first, last = own.index_span(
            regions.low[owner[row[at]], j], regions.high[owner[row[at]], j]
        )
        near[at] = np.clip(own.nearest_index(points[row[at], j]), first, last)
        far[at] = np.where(side[at] > 0, last, first)

    def values_at(lines: IntArray, index: FloatArray) -> FloatArray:
        values = np.empty(index.shape)
        for j in np.unique(feature[lines]):
            at = feature[lines] == j
            value = space.features[j].value_at(index[at])
            # A line steps over a special value, in its own direction.
            above, below = space.features[j].without_special_ends(value, value)
            values[at] = np.where(side[lines[at], None] > 0, above, below)
        return values

    def tried(lines: IntArray, values: FloatArray) -> tuple[BoolArray, FloatArray]:
        rows = np.repeat(row[lines], values.shape[1])
        moved = points[rows]
        moved[np.arange(len(rows)), np.repeat(feature[lines], values.shape[1])] = values.ravel()
        pair = regions.first_members[owner[rows]], regions.complete(owner[rows], moved)
        gap = rule.gap(*pair)
        gap = np.full(len(rows), np.nan) if gap is None else gap
        return rule.obeyed(*pair).reshape(values.shape), gap.reshape(values.shape)

    lines, useful = np.arange(len(row)), np.zeros(len(row), dtype=bool)
    if not len(lines):
        return row, feature, near
    # A person's own value may lie off the grid, so going back to it is tried on its own.
    start = regions.start[owner[row], feature]
    undone = tried(lines, start[:, None])[0][:, 0] & (side > 0)
    shares, root = np.linspace(0, 1, _SECTIONS + 1), np.zeros(len(row))
    for _ in range(_ROUNDS):
        steps = np.abs(far - near)[lines, None]
        guess = root[lines, None] * steps
        offset = np.sort(np.hstack([np.rint(shares * steps), np.floor(guess), np.ceil(guess)]))
        index = near[lines, None] + side[lines, None] * offset
        obeyed, gap = tried(lines, values_at(lines, index))
        past = obeyed | (np.sign(gap) * np.sign(gap[:, :1]) < 0)
        each, after = np.arange(len(lines)), past.argmax(axis=1)
        before, crossed = np.maximum(after - 1, 0), past.any(axis=1)
        # Where one feature cannot go far enough, it goes as far as it can and another follows.
        useful[lines] = np.where(
            crossed, obeyed[each, after], np.abs(gap[:, -1]) < np.abs(gap[:, 0])
        )
        near[lines] = index[each, before]
        far[lines] = np.where(crossed, index[each, after], far[lines])
        with np.errstate(divide="ignore", invalid="ignore"):
            share = gap[each, before] / (gap[each, before] - gap[each, after])
        root[lines] = np.clip(np.nan_to_num(share), 0, 1)
        lines = lines[crossed & (np.abs(far - near)[lines] > 1)]
        if not len(lines):
            break
    lines = np.flatnonzero(useful)
    both = np.append(lines, np.flatnonzero(undone))
    return row[both], feature[both], np.append(values_at(lines, far[lines, None]), start[undone])
