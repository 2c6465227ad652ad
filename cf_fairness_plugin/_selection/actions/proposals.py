"""New actions to try: people's own advice made round, and small edits of the best so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._selection.actions.action import AT_MOST, Action, Change, changes_between
from cf_fairness_plugin._selection.actions.master import Demand
from cf_fairness_plugin._selection.actions.thresholds import sides_of, thresholds

T = TypeVar("T")

# Of the proposals in a round, the share that starts from someone's advice and not from an action.
_FROM_ADVICE = 0.2
# A threshold moves by up to this share of its feature's list, and short moves are the likelier.
_LONGEST_MOVE = 0.4
# Repeats are drawn again, up to this many draws for each proposal.
_DRAWS = 3


class Proposer:
    """Draws actions of at most `max_changes` changes, none of them twice until `forget`."""

    def __init__(
        self,
        space: FeatureSpace,
        demand: Demand,
        max_changes: int,
        rng: np.random.Generator,
    ) -> None:
        self._space, self._max_changes, self._rng = space, max_changes, rng
        people, own = demand.people, demand.own
        listed = {
            j: thresholds(space.features[j], own[own[:, j] != people[:, j], j])
            for j in space.movable
        }
        self._values = {j: values for j, values in listed.items() if len(values)}
        self._features = list(self._values)
        self._seen: set[Action] = {()}

    def forget(self) -> None:
        """Let earlier proposals be drawn again: what they would save depends on what is open."""
        self._seen = {()}

    def propose(
        self, parents: Sequence[Action], demand: Demand, need: FloatArray, count: int
    ) -> list[Action]:
        """Up to `count` new actions. Advice is drawn from people in proportion to their `need`."""
        rng, new = self._rng, list[Action]()
        self._seen.update(parents)
        for person in rng.choice(len(need), _DRAWS * count, p=need / need.sum()).tolist():
            if len(new) == count or not self._features:
                break
            advice = partial(self._advice, demand.people[person], demand.own[person])
            if parents and rng.random() > _FROM_ADVICE:
                changes = self._edited(self._one_of(parents), self._one_of(parents), advice)
            else:
                changes = advice()
            # Where two changes name one feature, or there are too many, the first ones stay.
            once: dict[int, Change] = {}
            for change in changes:
                once.setdefault(change.feature, change)
            action = tuple(sorted(list(once.values())[: self._max_changes]))
            if action not in self._seen:
                self._seen.add(action)
                new.append(action)
        return new

    def _advice(self, row: FloatArray, point: FloatArray) -> list[Change]:
        """The person's dearest changes first, rounded outwards, and some taken further."""
        changes = [c for c in changes_between(self._space, row, point) if c.feature in self._values]
        features = self._space.features
        changes.sort(
            key=lambda c: -features[c.feature].cost(row[[c.feature]], point[[c.feature]])[0]
        )
        return [self._moved(change, self._one_of([0, 1])) for change in changes]

    def _edited(
        self, parent: Action, other: Action, advice: Callable[[], list[Change]]
    ) -> list[Change]:
        first, *rest = (parent[at] for at in self._rng.permutation(len(parent)))
        either_way = [-1, 1]
        edits: list[Callable[[], list[Change]]] = [
            lambda: [self._moved(first, self._one_of(either_way)), *rest],
            lambda: [self._moved(change, self._one_of([-1, 0, 1])) for change in parent],
            lambda: [self._one_of(advice() or [first]), *rest, first],
            lambda: [self._any_change(), *rest, first],
            lambda: [self._one_of(other), *rest, first],
            lambda: rest,
        ]
        return self._one_of(edits)()

    def _any_change(self) -> Change:
        j = self._one_of(self._features)
        side = self._one_of(sides_of(self._space.features[j]))
        return Change(j, side, float(self._one_of(self._values[j].tolist())))

    def _moved(self, change: Change, way: int) -> Change:
        """The change on a listed threshold: a stricter one (1), a milder one (-1) or the next."""
        values = self._values[change.feature]
        if change.side == AT_MOST:
            at = int(values.searchsorted(change.value, side="right")) - 1
        else:
            at = int(values.searchsorted(change.value))
        at += way * change.side * int((2 + _LONGEST_MOVE * len(values)) ** self._rng.random())
        return change._replace(value=float(values[min(max(at, 0), len(values) - 1)]))

    def _one_of(self, choices: Sequence[T]) -> T:
        return choices[int(self._rng.random() * len(choices))]
