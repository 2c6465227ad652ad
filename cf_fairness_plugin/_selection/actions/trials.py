"""Which actions work for whom, asked of the model as late and as seldom as possible."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, slices
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._selection.actions.action import Action, Change, carried_out

# What is known of a pair. Each step up costs model rows, and the last costs the most.
UNASKED, ACCEPTED, HOLDS, FAILS = range(4)
_REMEMBERED_COSTS = 4_000_000


@dataclass(frozen=True)
class Candidates:
    """Actions, with a column for each and a row for each person."""

    actions: tuple[Action, ...]
    burden: FloatArray
    made: IntArray
    """The changes that the person really has to make, as a position in the `Trials`' list."""

    def take(self, columns: IntArray) -> Candidates:
        actions = tuple(self.actions[at] for at in columns)
        return Candidates(actions, self.burden[:, columns], self.made[:, columns])

    def joined(self, other: Candidates) -> Candidates:
        burden, made = np.hstack([self.burden, other.burden]), np.hstack([self.made, other.made])
        return Candidates(self.actions + other.actions, burden, made)


class Trials:
    """The gate's answers for these people.

    Similar actions differ only for those who fall short of the change in which they differ. So
    answers are kept by the changes that a person really makes, and none is asked twice.
    """

    def __init__(self, gate: Gate, people: FloatArray) -> None:
        self._gate, self._people = gate, people
        self._made: dict[Action, int] = {}
        self._known = np.zeros((0, len(people)), dtype=np.int8)
        self._effect = lru_cache(_REMEMBERED_COSTS // len(people))(self._effect_of)

    def candidates(self, actions: Sequence[Action]) -> Candidates:
        """The actions with their burdens, which need no model."""
        burden = np.zeros((len(actions), len(self._people)))
        made = np.zeros(burden.shape, dtype=np.intp)
        for at, action in enumerate(actions):
            for bit, change in enumerate(action):
                cost, moves = self._effect(change)
                burden[at] += cost
                made[at] += moves * (1 << bit)
            positions = np.bincount(made[at])
            for bits in np.flatnonzero(positions).tolist():
                part = tuple(change for bit, change in enumerate(action) if bits >> bit & 1)
                positions[bits] = self._made.setdefault(part, len(self._made))
            made[at] = positions[made[at]]
        self._known = np.pad(self._known, ((0, len(self._made) - len(self._known)), (0, 0)))
        return Candidates(tuple(actions), burden.T, made.T)

    def burden(self, candidates: Candidates) -> FloatArray:
        """Infinite where a pair is known to fail. Until then it is taken to work."""
        return np.where(self._state(candidates) == FAILS, np.inf, candidates.burden)

    def settled(self, candidates: Candidates) -> BoolArray:
        """Whether it is known of each action for whom it works."""
        known: BoolArray = (self._state(candidates) >= HOLDS).all(axis=0)
        return known

    def ask(self, candidates: Candidates, level: int, wanted: BoolArray | bool = True) -> None:
        """Learn whether the `wanted` pairs are `ACCEPTED`, or also whether each `HOLDS`."""
        gate, count, parts = self._gate, len(self._people), list(self._made)
        for needed, test in ((UNASKED, gate.accepts), (ACCEPTED, gate.holds))[:level]:
            person, column = np.nonzero((self._state(candidates) == needed) & wanted)
            pairs = np.unique(candidates.made[person, column] * count + person)
            for batch in slices(len(pairs), self._people.shape[1]):
                if gate.meter.ran_out:
                    return
                made, who = np.divmod(pairs[batch], count)
                people = self._people[who]
                passed = test(people, carried_out(gate.space, parts, people, made))
                # A row beyond the budget is refused, which says nothing of the model.
                refused = needed if gate.meter.ran_out else FAILS
                self._known[made, who] = np.where(passed, needed + 1, refused)

    def _state(self, candidates: Candidates) -> IntArray:
        state = self._known[candidates.made, np.arange(len(self._people))[:, None]]
        return np.where(np.isfinite(candidates.burden), state, FAILS)

    def _effect_of(self, change: Change) -> tuple[FloatArray, BoolArray]:
        own = self._people[:, change.feature]
        return change.cost(self._gate.space, self._people), change.applied(own) != own
