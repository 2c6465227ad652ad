"""The genetic search's mutations, for many people's points at once."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._search.regions import Regions

_SAVINGS, _SPENDINGS = (0.85, 0.3), (0.4, 0.85)
"""The chances of a first and a second saving, and likewise of spending."""
_UNDONE = 0.45
"""The chance that a saving undoes a change, and does not just shrink it."""
_SAME_FEATURE = 0.3
"""The chance that spending goes to a feature that has changed already."""


def mutate(
    regions: Regions,
    owner: IntArray,
    points: FloatArray,
    bound: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Feasible mutants: one change is undone or shrunk, and what that saves is spent elsewhere.

    A mutant's cost is aimed just below `bound`, since a dearer one cannot be the answer.
    """
    space, start, rows = regions.space, regions.start[owner], np.arange(len(owner))
    low, high = regions.low[owner], regions.high[owner]
    free, points = low <= high, points.copy()

    for chance in _SAVINGS:
        j, does = _pick(points != start, rng)
        does &= rng.random(len(rows)) < chance
        undone = regions.flat[owner, j] | (rng.random(len(rows)) < _UNDONE)
        kept = np.where(undone, 0, 1 - rng.random(len(rows)) ** 2)
        at = rows[does], j[does]
        points[at] = start[at] + (points[at] - start[at]) * kept[does]

    for chance, share in zip(_SPENDINGS, (0.5, 1.0), strict=True):
        spent = space.burden(start, points)
        left = np.where(
            np.isinf(bound), (spent + 0.05) * rng.standard_exponential(len(rows)), bound
        )
        left = np.maximum(left - spent * np.isfinite(bound), 0)
        allowed = (free & (points != start)) | regions.changeable(owner, left)
        preferred = (points != start) & (rng.random(len(rows)) < _SAME_FEATURE)[:, None]
        j, does = _pick(allowed & (preferred | ~preferred.any(axis=1)[:, None]), rng)
        does &= rng.random(len(rows)) < chance
        at = rows[does], j[does]
        now, luck = points[at], rng.random((3, len(at[0])))
        outward = np.where(luck[0] < 0.5, -1, 1)
        outward = np.where(now >= high[at], -1, np.where(now <= low[at], 1, outward))
        outward = np.where(now != start[at], np.sign(now - start[at]), outward)
        budget, moved = left[does] * (1 - luck[1] ** (3 * share)), now.copy()
        for feature in np.unique(at[1]):
            own = at[1] == feature
            down, up = space.features[feature].reach(now[own], budget[own])
            moved[own] = np.where(outward[own] > 0, up, down)
        is_category = space.categorical[at[1]]
        anything = low[at] + (high[at] + is_category - low[at]) * luck[2]
        anything = np.where(is_category, np.floor(anything), anything)
        points[at] = np.where(regions.flat[owner[at[0]], at[1]], anything, moved)
    return regions.few_enough(owner, regions.snap(owner, points), rng)


def _pick(eligible: BoolArray, rng: np.random.Generator) -> tuple[IntArray, BoolArray]:
    """A random eligible column of each row, and whether there was one."""
    luck = np.where(eligible, rng.random(eligible.shape, dtype=np.float32), -1)
    return luck.argmax(axis=1), luck.max(axis=1) >= 0
