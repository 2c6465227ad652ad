"""Which actions work for whom. The model is never asked twice about one person and one result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, row_keys, slices
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.holding import INNER_PROBES
from cf_fairness_plugin._selection.actions.action import Action, burdens, carried_out
from cf_fairness_plugin._selection.master import Candidates, Check, Demand, RestrictedMaster

# This is what can be known of a person and a point. Each step up from UNASKED costs model rows.
_FAILS, _UNASKED, _ACCEPTED, _HOLDS = range(4)
# This multiplies a person's hash, so that it cannot cancel against the hash of their point.
_ODD = np.uint64(0xD6E8FEB86659FD93)


def as_candidates(actions: Sequence[Action]) -> Candidates:
    """The actions as the master holds them."""
    return np.fromiter(actions, object, len(actions))


class CheckedPairs:
    """The gate's answers so far, kept under a hash of the person and the point.

    Two similar actions differ only for those who fall short of the change in which they differ.
    Everyone else ends at the same point under both, so most answers can be used again.
    """

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        # The keys are sorted. The last is the largest possible, so that every search ends on one.
        self._keys = np.array([2**64 - 1], dtype=np.uint64)
        self._known = np.array([_UNASKED], dtype=np.int8)
        self._unanswered = 0
        """How often a pair was refused because the budget had run out."""

    @contextmanager
    def holding_back(self, pairs: int) -> Iterator[None]:
        """Keep the rows to check this many pairs, or at most half of the budget, for later."""
        meter = self.gate.meter
        budget = meter.budget
        meter.budget -= min(pairs * INNER_PROBES, budget // 2)
        yield
        meter.budget, meter.ran_out = budget, False

    def master(self, demand: Demand, actions: Sequence[Action] = ()) -> RestrictedMaster:
        """A restricted master for these people, which asks the model through these trials."""

        def allowed(candidates: Candidates) -> tuple[IntArray, IntArray, FloatArray]:
            burden = burdens(self.gate.space, demand.people, candidates.tolist()).T
            action, person = np.nonzero(np.isfinite(burden))
            return person, action, burden[action, person]

        checks = self._checks(demand.people)
        return RestrictedMaster(demand, as_candidates(actions), allowed, checks)

    def working(self, people: FloatArray, actions: Sequence[Action]) -> tuple[FloatArray, IntArray]:
        """Each person's burden under each action, infinite where it fails, and which actions.

        An action that the budget left unchecked for anyone is left out.
        """
        burden, checks = burdens(self.gate.space, people, actions), self._checks(people)
        checked = np.ones(len(actions), dtype=bool)
        # A budget that is about to run out should cost the last actions, and not all of them.
        rows_left = int(min(self.gate.meter.left, 2**62))
        for part in slices(len(actions), 2 * INNER_PROBES * len(people), rows_left):
            tried, before = burden[:, part], self._unanswered
            for check in checks:
                person, action = np.nonzero(np.isfinite(tried))
                failed = ~check(as_candidates(actions[part]), person, action)
                tried[person[failed], action[failed]] = np.inf
            checked[part] = self._unanswered == before
        return burden[:, checked], np.flatnonzero(checked)

    def _checks(self, people: FloatArray) -> list[Check]:
        """Whether an action's result is accepted and, with overshoot, whether it also holds."""
        own_keys = row_keys(people) * _ODD

        def check(level: int, actions: Candidates, person: IntArray, action: IntArray) -> BoolArray:
            used, action = np.unique(action, return_inverse=True)
            passed = np.zeros(len(person), dtype=bool)
            for part in slices(len(person), people.shape[1]):
                own = people[person[part]]
                points = carried_out(self.gate.space, actions[used].tolist(), own, action[part])
                keys = own_keys[person[part]] + row_keys(points)
                passed[part] = self._reaches(level, keys, own, points)
            return passed

        levels = (_ACCEPTED, _HOLDS) if self.gate.space.overshoot else (_ACCEPTED,)
        return [partial(check, level) for level in levels]

    def _reaches(
        self, level: int, keys: NDArray[np.uint64], people: FloatArray, points: FloatArray
    ) -> BoolArray:
        """Whether each pair reaches this level. It must have passed the level below."""
        keys, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        place = np.searchsorted(self._keys, keys)
        is_new = self._keys[place] != keys
        self._keys = np.insert(self._keys, place[is_new], keys[is_new])
        self._known = np.insert(self._known, place[is_new], _UNASKED)
        place += np.cumsum(is_new) - is_new

        if len(todo := np.flatnonzero(self._known[place] == level - 1)):
            test = self.gate.accepts if level == _ACCEPTED else self.gate.holds
            passed = test(people[first[todo]], points[first[todo]])
            # A row beyond the budget is refused, which says nothing of the model.
            ran_out = self.gate.meter.ran_out
            self._known[place[todo]] = np.where(passed, level, level - 1 if ran_out else _FAILS)
            self._unanswered += int(ran_out and not passed.all())
        reached: BoolArray = self._known[place[inverse]] >= level
        return reached
