"""A feature's values as stretches on each side of a person's own, which can be cut finer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._search.exact.cells import Cells

_PARTS = 6


@dataclass(frozen=True)
class Stretches:
    """One feature's options for many people: the values from `near` to `far`, by person."""

    person: IntArray
    near: FloatArray
    far: FloatArray

    def take(self, which: BoolArray | IntArray) -> Stretches:
        return Stretches(self.person[which], self.near[which], self.far[which])


def first_stretches(
    feature: Feature,
    cells: Cells,
    own: FloatArray,
    limits: tuple[FloatArray, FloatArray, BoolArray],
    *,
    sloped: bool,
) -> Stretches:
    """Staying, and each cell on each side: whole if the gain is `sloped`, or else its near end."""
    (first, last), (low, high, stays) = cells.spans(feature), limits
    below, above = (_next(feature, own, way)[:, None] for way in (-1, 1))
    low, high = np.maximum(first, low[:, None]), np.minimum(last, high[:, None])
    stay = np.where(stays, own, np.nan)[:, None]
    lows = np.hstack([low, stay, np.maximum(low, above)])
    highs = np.hstack([np.minimum(high, below), stay, high])
    person, at = np.nonzero(lows <= highs)
    lows, highs, down = lows[person, at], highs[person, at], at < len(first)
    near, far = np.where(down, highs, lows), np.where(down, lows, highs)
    return Stretches(person, near, far if sloped else near)


def _next(feature: Feature, values: FloatArray, way: int | FloatArray) -> FloatArray:
    """The possible value just beyond each, or an infinity where there is none."""
    beyond = np.nextafter(values, way * np.inf)
    if feature.unrounded:
        return beyond
    up, down = feature.index_span(beyond, beyond)
    following = feature.value_at(np.where(np.greater(way, 0), up, down))
    return np.where((following - values) * way > 0, following, way * np.inf)


def finer(feature: Feature, some: Stretches, chosen: BoolArray) -> Stretches:
    """Each `chosen` stretch in several parts, still in the order of the values."""
    low, high = np.minimum(some.near, some.far)[:, None], np.maximum(some.near, some.far)[:, None]
    even = low + (high - low) * np.arange(1, _PARTS) / _PARTS
    cuts = feature.value_at(feature.nearest_index(even))
    if feature.unrounded:
        cuts = np.where(
            (np.diff(np.hstack([low, cuts, high])) > 0).all(axis=1)[:, None], cuts, even
        )
    # A part ends on its cut, as seen from the person, so that offers have few digits.
    down = (some.far < some.near)[:, None]
    cuts = np.where(chosen[:, None], np.clip(cuts, low, high), some.far[:, None])
    beside = _next(feature, cuts, np.where(down, -1.0, 1.0))
    lows = np.hstack([low, np.where(down, cuts, beside)])
    highs = np.hstack([np.where(down, beside, cuts), high])
    row, at = np.nonzero(lows <= highs)
    lows, highs, down = lows[row, at], highs[row, at], down[row, 0]
    return Stretches(some.person[row], np.where(down, highs, lows), np.where(down, lows, highs))
