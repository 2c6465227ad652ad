"""The values that an action may name. They are round, so they read well and are nobody's own."""

from __future__ import annotations

from itertools import combinations, product

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._selection.actions.action import AT_LEAST, AT_MOST, EQUAL, Action, Change

# A feature with no more values than this, such as an age or a count, keeps them all.
_FEW_VALUES = 128
# Rounding moves a value by at most these shares of its size and of the feature's spread,
_OF_SIZE, _OF_SPREAD = 1 / 20, 1 / 50
# but near zero it stops getting finer at this share of the spread.
_FINEST = 1 / 5_000


def sides_of(feature: Feature) -> list[int]:
    """The kinds of change that the feature's rules allow."""
    if feature.categorical:
        return [EQUAL]
    return [feature.direction] if feature.direction else [AT_LEAST, AT_MOST]


def thresholds(feature: Feature, advised: FloatArray) -> FloatArray:
    """Possible values, sorted: the round ones beside the `advised` and the training values."""
    listed = _all_values(feature, np.inf if feature.coded else _FEW_VALUES)
    if listed is not None:
        return listed
    near = np.concatenate([advised, feature.trained])
    spread = np.ptp(np.quantile(feature.trained, [0.1, 0.9])) or feature.high - feature.low
    room = np.clip(np.abs(near) * _OF_SIZE, spread * _FINEST, spread * _OF_SPREAD)
    power = 10 ** np.floor(np.log10(room))
    unit = np.where(5 * power <= room, 5 * power, power)
    both = np.concatenate([np.floor(near / unit) * unit, np.ceil(near / unit) * unit])
    inside = both[(both >= feature.low) & (both <= feature.high)]
    values = np.unique(feature.value_at(feature.nearest_index(inside)))
    return values[feature.possible(values)]


def every_action(space: FeatureSpace, max_changes: int, most: int) -> list[Action] | None:
    """All actions over all possible values, or None if there are more than `most`."""
    choices, counts = [], [1] + [0] * max_changes
    for j in space.movable:
        if (values := _all_values(space.features[j], most)) is None:
            return None
        own = [Change(j, *one) for one in product(sides_of(space.features[j]), values.tolist())]
        counts = [n + fewer * len(own) for n, fewer in zip(counts, [0, *counts], strict=False)]
        if sum(counts[1:]) > most:
            return None
        choices += [own] if own else []
    sizes = range(1, max_changes + 1)
    return [one for size in sizes for sets in combinations(choices, size) for one in product(*sets)]


def _all_values(feature: Feature, most: float) -> FloatArray | None:
    first, last = feature.index_span(np.array([feature.low]), np.array([feature.high]))
    if last[0] - first[0] >= most or feature.unrounded:
        return None
    values = feature.value_at(np.arange(first[0], last[0] + 1))
    return values[feature.possible(values)]
