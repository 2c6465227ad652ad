"""What an action is, what it costs a person, and where it takes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace

AT_LEAST, AT_MOST, EQUAL = 1, -1, 0


class Change(NamedTuple):
    """Bring one feature to at least a value, to at most a value, or to a category."""

    feature: int
    side: int
    value: float


Action = tuple[Change, ...]
"""Changes of different features, in the order of the features."""


class SharedActions(NamedTuple):
    """The chosen actions, in the order of the subgroups, and who takes them."""

    actions: tuple[Action, ...]
    burdens: tuple[FloatArray | None, ...]
    """Each person's burden, infinite where the action fails. None if it was not tried on all."""
    taken: IntArray
    """Each person's position among the actions, or -1."""


def sides_of(feature: Feature) -> list[int]:
    """The kinds of change that the feature's rules allow."""
    if feature.categorical:
        return [EQUAL]
    return [feature.direction] if feature.direction else [AT_LEAST, AT_MOST]


def burdens(space: FeatureSpace, people: FloatArray, actions: Sequence[Action]) -> FloatArray:
    """Each person's burden under each action, which is infinite where their limits forbid it.

    Whether the action would work is not asked.
    """
    total = np.zeros((len(actions), len(people)))
    for j, (named, side, value) in _by_feature(actions).items():
        feature, own, new = space.features[j], people[:, j], value[:, None]
        low, high = feature.limits(own)
        cost = feature.cost(np.where(own == MISSING, value[0], own), new)
        cost = np.where((new >= low) & (new <= high), cost, np.inf)
        total[named] += np.where(_falls_short(feature, own, side[:, None], new), cost, 0)
    return total.T


def carried_out(
    space: FeatureSpace, actions: Sequence[Action], people: FloatArray, which: IntArray
) -> FloatArray:
    """The complete point of each person after the action at their position in `which`."""
    points = people.copy()
    for j, (named, side, value) in _by_feature(actions).items():
        place = np.full(len(actions), -1)
        place[named] = np.arange(len(named))
        rows = np.flatnonzero(place[which] >= 0)
        at = place[which[rows]]
        moves = _falls_short(space.features[j], people[rows, j], side[at], value[at])
        points[rows[moves], j] = value[at[moves]]
    return space.complete(people, points)


def changes_between(space: FeatureSpace, person: FloatArray, point: FloatArray) -> Action:
    """The action that takes this person to this point, and no further."""
    changes = []
    for j in np.flatnonzero(person != point).tolist():
        feature = space.features[j]
        # Someone who leaves a special value moves neither up nor down.
        has_no_side = feature.categorical or person[j] in feature.special
        side = sides_of(feature)[0] if has_no_side else int(np.sign(point[j] - person[j]))
        changes += [Change(j, side, float(point[j]))] if feature.mutable else []
    return tuple(changes)


def _falls_short(feature: Feature, own: FloatArray, side: IntArray, value: FloatArray) -> BoolArray:
    """Whether a change moves each person. A special or a missing value meets no threshold."""
    short: BoolArray = own != value if feature.categorical else side * own < side * value
    short |= (own == MISSING) | feature.is_special(own)
    return short


def _by_feature(actions: Sequence[Action]) -> dict[int, tuple[IntArray, IntArray, FloatArray]]:
    """For each feature: the positions of the actions that name it, their sides and their values."""
    listed: dict[int, list[tuple[int, int, float]]] = {}
    for at, action in enumerate(actions):
        for feature, side, value in action:
            listed.setdefault(feature, []).append((at, side, value))
    columns = {j: np.array(listed[j]).T for j in sorted(listed)}
    return {
        j: (at.astype(np.intp), side.astype(np.intp), v) for j, (at, side, v) in columns.items()
    }
