"""What an action is, and where it takes a person."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray
from cf_fairness_plugin._rules.space import FeatureSpace

AT_LEAST, AT_MOST, EQUAL = 1, -1, 0


class Change(NamedTuple):
    """Bring one feature to at least a value, to at most a value, or to a category."""

    feature: int
    side: int
    value: float

    def applied(self, own: FloatArray) -> FloatArray:
        """The new values. Only those who fall short move."""
        if self.side == EQUAL:
            return np.full(len(own), self.value)
        short = (own < self.value) if self.side == AT_LEAST else (own > self.value)
        # A missing value meets no threshold. The rules then refuse the change.
        return np.where(short | (own == MISSING), self.value, own)

    def cost(self, space: FeatureSpace, people: FloatArray) -> FloatArray:
        """Its part of each person's burden, infinite for those whose limits forbid it."""
        feature, own = space.features[self.feature], people[:, self.feature]
        new, (low, high) = self.applied(own), feature.limits(own)
        allowed = (new == own) | ((new >= low) & (new <= high))
        return np.where(allowed, feature.cost(np.where(allowed, own, new), new), np.inf)


Action = tuple[Change, ...]
"""Changes of different features, in the order of the features."""


class SharedActions(NamedTuple):
    """The chosen actions, in the order of the subgroups, and who takes them."""

    actions: tuple[Action, ...]
    burdens: tuple[FloatArray | None, ...]
    """Each person's burden, infinite where the action fails. None if it was not tried on all."""
    taken: IntArray
    """Each person's position among the actions, or -1."""


def burdens(space: FeatureSpace, people: FloatArray, actions: Sequence[Action]) -> FloatArray:
    """Each person's burden under each action, whether or not it would work."""
    burden = np.zeros((len(actions), len(people)))
    for row, action in zip(burden, actions, strict=True):
        for change in action:
            row += change.cost(space, people)
    return burden.T


def carried_out(
    space: FeatureSpace, actions: Sequence[Action], people: FloatArray, which: IntArray
) -> FloatArray:
    """The complete point of each person after the action at their position in `which`."""
    points, order = people.copy(), np.argsort(which, kind="stable")
    used, starts = np.unique(which[order], return_index=True)
    for at, rows in zip(used.tolist(), np.split(order, starts)[1:], strict=True):
        for change in actions[at]:
            points[rows, change.feature] = change.applied(people[rows, change.feature])
    return space.complete(people, points)


def changes_between(space: FeatureSpace, person: FloatArray, point: FloatArray) -> Action:
    """The action that takes this person to this point, and no further."""
    return tuple(
        Change(
            j,
            EQUAL if space.features[j].categorical else int(np.sign(point[j] - person[j])),
            float(point[j]),
        )
        for j in np.flatnonzero(person != point).tolist()
        if space.features[j].mutable
    )
