"""New actions to try: all of them in a small space, or else edits of advice and of good ones."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import combinations, product
from random import Random

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._selection.actions.action import (
    AT_MOST,
    Action,
    Change,
    changes_between,
    sides_of,
)
from cf_fairness_plugin._selection.master import Demand

# This share of the proposals starts from someone's own advice, and the rest from an action.
_FROM_ADVICE = 0.2
# A threshold moves by up to this share of its feature's list, and short moves are the likelier.
_LONGEST_MOVE = 0.4
# Repeats are drawn again, up to this many draws for each proposal.
_DRAWS = 3
# These are the edits of an action, and how often each is made. It follows how often they help.
_EDITS = {"move one": 3, "move all": 2, "advice": 2, "any": 1, "other": 1, "drop": 0.3}

# A feature with no more values than this, such as an age or a count, keeps them all as thresholds.
_FEW_VALUES = 128
# Rounding moves any other value by at most these shares of its size and of the feature's spread.
_OF_SIZE = 1 / 20
_OF_SPREAD = 1 / 50
# Near zero, rounding stops getting finer at this share of the spread.
_FINEST = 1 / 5_000


class Proposer:
    """Draws actions of at most `max_changes` changes, none of them twice until `forget`."""

    def __init__(
        self, space: FeatureSpace, demand: Demand, max_changes: int, rng: np.random.Generator
    ) -> None:
        self._space, self._demand, self._max_changes = space, demand, max_changes
        # Python's generator is many times quicker than NumPy's for one number at a time.
        self._random = Random(int(rng.integers(2**63)))
        people, own = demand.people, demand.own
        listed = {
            j: _thresholds(space.features[j], own[own[:, j] != people[:, j], j]).tolist()
            for j in space.movable
        }
        self._values: dict[int, list[float]] = {j: v for j, v in listed.items() if v}
        self._features = list(self._values)
        self._costs = space.feature_burden(people, own)
        self._advice: dict[int, list[Change]] = {}
        self._seen: set[Action] = {()}

    def forget(self) -> None:
        """Let earlier proposals be drawn again, since what they save depends on what is open."""
        self._seen = {()}

    def propose(
        self, parents: Sequence[Action], in_play: Sequence[Action], need: FloatArray, count: int
    ) -> list[Action]:
        """Up to `count` new actions. Advice is drawn from people in proportion to their `need`."""
        random, new = self._random, list[Action]()
        self._seen.update(in_play)
        for person in random.choices(range(len(need)), need.tolist(), k=_DRAWS * count):
            if len(new) == count or not self._features:
                break
            if parents and random.random() > _FROM_ADVICE:
                changes = self._edited(random.choice(parents), random.choice(parents), person)
            else:
                changes = self._rounded_advice(person)
            # Where two changes name one feature, or there are too many, the first ones stay.
            once: dict[int, Change] = {}
            for change in changes:
                once.setdefault(change.feature, change)
            action = tuple(sorted(list(once.values())[: self._max_changes]))
            if action not in self._seen:
                self._seen.add(action)
                new.append(action)
        return new

    def _rounded_advice(self, person: int) -> list[Change]:
        """The person's dearest changes first, rounded outwards, and some taken further."""
        if person not in self._advice:
            row, point = self._demand.people[person], self._demand.own[person]
            changes, cost = changes_between(self._space, row, point), self._costs[person]
            usable = (change for change in changes if change.feature in self._values)
            self._advice[person] = sorted(usable, key=lambda change: -cost[change.feature])
        return [self._moved(change, self._random.choice([0, 1])) for change in self._advice[person]]

    def _edited(self, parent: Action, other: Action, person: int) -> list[Change]:
        """The parent with thresholds moved, or with one change added, replaced or taken out."""
        random = self._random
        first, *rest = random.sample(parent, len(parent))
        match random.choices(list(_EDITS), list(_EDITS.values()))[0]:
            case "move one":
                return [self._moved(first, random.choice([-1, 1])), *rest]
            case "move all":
                return [self._moved(change, random.choice([-1, 0, 1])) for change in parent]
            case "advice":
                return [random.choice(self._rounded_advice(person) or [first]), *rest, first]
            case "any":
                j = random.choice(self._features)
                side = random.choice(sides_of(self._space.features[j]))
                return [Change(j, side, random.choice(self._values[j])), *rest, first]
            case "other":
                return [random.choice(other), *rest, first]
            case _:
                return rest

    def _moved(self, change: Change, way: int) -> Change:
        """The change on a listed threshold: a stricter one (1), a milder one (-1) or the next."""
        j, side, value = change
        values = self._values[j]
        at = bisect_right(values, value) - 1 if side == AT_MOST else bisect_left(values, value)
        at += way * side * int((2 + _LONGEST_MOVE * len(values)) ** self._random.random())
        return Change(j, side, values[min(max(at, 0), len(values) - 1)])


def every_action(space: FeatureSpace, max_changes: int, most: int) -> list[Action] | None:
    """All actions over all possible values, shortest first, or None if there are over `most`."""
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


def _thresholds(feature: Feature, advised: FloatArray) -> FloatArray:
    """The values that an action may name, sorted. They are round, so that they read well.

    They lie beside the `advised` values and the training values.
    """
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


def _all_values(feature: Feature, most: float) -> FloatArray | None:
    first, last = feature.index_span(np.array([feature.low]), np.array([feature.high]))
    if last[0] - first[0] >= most or feature.unrounded:
        return None
    values = feature.value_at(np.arange(first[0], last[0] + 1))
    return values[feature.possible(values)]
