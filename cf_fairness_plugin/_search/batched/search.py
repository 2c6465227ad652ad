"""The batched search: seeds, descent, a sweep where affordable, and walks and probes elsewhere."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._search.batched.descent import descend
from cf_fairness_plugin._search.batched.probe import probe
from cf_fairness_plugin._search.batched.shrink import shrink
from cf_fairness_plugin._search.batched.sweep import count_points, sweep, widths
from cf_fairness_plugin._search.batched.walk import walk
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._search.seeds import Survey, nearest_rows

_NARROW = 128
"""A sweep is worth any share of the budget only where no feature has more values than this."""
_PAYS = 0.002
"""Exploring stops once a round lowers the total cost by less than this share."""
_MOST_ROUNDS = 100
_PILOT = 64
"""The first walk is tried on about this many people."""
_ROUNDS_FOR_THE_UNSERVED = 5
_ROWS_A_VALUE = 120
"""A person's budget for each value of a number that one round of descent measures."""
_ROWS_A_SEED = 500
_FIRST_SWEEP = 200
"""A person with no more points than this is swept before anything else is tried."""
_SWEEP_SHARE = 1 / 8
"""The share of a person's budget that a sweep may take while other steps are still to come."""
_WIDTH = 2, 64
"""The fewest and the most values of a number that one round of descent measures."""
_SEEDS = 2, 32
_DESCENT_ROUNDS = 5
_TRIAL_WALK, _LEAST_WALK = 1_000, 2_400
"""The rows for each person in one walk, before and after walks have lowered any cost."""
_MOST_PROBE = 20_000
_IDLE_PROBES = 7
_FEW_PEOPLE = 4, 100
"""Among so many people, exploring is patient. Fewer are queries, for which someone is waiting."""
_FEWEST_ROWS = 20
"""With less than this left for each person, no round of exploring is worth its calls."""


def least_burden(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    known: Survey,
    rng: np.random.Generator,
    effort: Effort,
) -> BoolArray:
    """The `ChunkSearch` that treats the model as a black box."""
    search = _Search(regions, gate, best, regions.hopeless, known, rng, effort)
    search.run()
    return search.proven


@dataclass(eq=False)
class _Returns:
    """What walks, or probes, have gained lately."""

    patience: int
    """How many rounds may gain nothing, among a few people, before these stop."""
    rounds: int = 0
    idle: int = 0
    hope: float = np.inf
    """The share of the cost that a row for each person is expected to save."""

    def record(self, before: FloatArray, after: FloatArray, rows: int) -> None:
        served = np.isfinite(before)
        saved = 1 - after[served].sum() / before[served].sum() if before[served].any() else 0.0
        paid = saved > _PAYS or np.isfinite(after[~served]).any()
        self.rounds, self.idle = self.rounds + 1, 0 if paid else self.idle + 1
        lately = saved * len(before) / max(rows, 1)
        self.hope = lately if self.rounds == 1 else (self.hope + lately) / 2

    def exhausted(self, few: bool) -> bool:
        return self.idle >= (self.patience if few else 1) + self.has_paid

    @property
    def has_paid(self) -> bool:
        return self.rounds > self.idle


@dataclass
class _Search:
    regions: Regions
    gate: Gate
    best: Incumbents
    proven: BoolArray
    known: Survey
    rng: np.random.Generator
    effort: Effort

    def run(self) -> None:
        spend_all = self.effort.spends_all
        allowance = self.gate.meter.left / len(self.regions)
        numeric = sum(not self.regions.space.categorical[j] for j in self.regions.space.movable)
        width = int(np.clip(allowance / (_ROWS_A_VALUE * max(numeric, 1)), *_WIDTH))
        self._seed(int(np.clip(allowance / _ROWS_A_SEED, *_SEEDS)))
        self._sweep(min(allowance / 2, _FIRST_SWEEP))
        self._descend(width, rounds=1, from_best=False)
        self._sweep(allowance * _SWEEP_SHARE)
        self._descend(width, rounds=_DESCENT_ROUNDS, from_best=True)
        shrink(self.regions, self.gate, self.best, self._open(), width)
        self._sweep(allowance * _SWEEP_SHARE, narrow_too=True)

        before = self.best.cost.copy()
        self._explore(allowance, width, spend_all)
        if spend_all or (self.best.cost < before).any() or not self.best.found.all():
            self._sweep(np.inf if spend_all else 0, narrow_too=True)

    def _explore(self, allowance: float, width: int, spend_all: bool) -> None:
        """Walk or probe for those not yet proven, by whichever gained more, while either gains."""
        best = self.best
        probes, walks = _Returns(patience=_IDLE_PROBES), _Returns(patience=1)
        # Among many people one idle round is telling. Among a few it may be bad luck, but rounds
        # for further ways, or in which points must hold, are too dear to wait for better.
        few = _FEW_PEOPLE[0] <= len(self.regions) <= _FEW_PEOPLE[1]
        few &= not (self.gate.space.overshoot or self.effort.rows_a_person)
        for turn in range(_MOST_ROUNDS):
            who = self._open()
            who = who if self.effort.explores else who[~best.found[who]]
            live = [one for one in (probes, walks) if spend_all or not one.exhausted(few)]
            is_plain = not (probes.has_paid or spend_all) and self._has_no_steps(who)
            if walks in live and (is_plain or not best.found[who].any()):
                live.remove(walks)
            if not best.found[who].all() and turn < _ROUNDS_FOR_THE_UNSERVED:
                who, live = who if probes in live else who[~best.found[who]], [probes]
            share = self.gate.meter.left / max(len(who), 1)
            if not len(who) or not live or share < _FEWEST_ROWS:
                return
            chosen = max(live, key=lambda one: one.hope)
            before, spent = best.cost.copy(), self.gate.meter.spent
            if chosen is walks:
                who = who[best.found[who]]
                # Many models gain nothing from a walk, which a sample of people can tell.
                who = who if walks.rounds or spend_all else who[:: 1 + len(who) // _PILOT]
                wanted = max(_LEAST_WALK, share / 5) if walks.has_paid else _TRIAL_WALK
                rows = int(min(wanted, share * 0.95))
                walk(self.regions, self.gate, best, who, rows, self.rng)
                shrink(self.regions, self.gate, best, np.flatnonzero(best.cost < before), 6)
            else:
                rows = int(min(max(allowance / 25, share / 40), share / 2, _MOST_PROBE))
                probe(self.regions, self.gate, best, who, rows, width, self.rng)
            chosen.record(before[who], best.cost[who], self.gate.meter.spent - spent)
            if spend_all or not chosen.idle:
                self._sweep(share / (2 if spend_all else 8))

    def _has_no_steps(self, who: IntArray) -> bool:
        """Whether the margin is smooth and no category is within reach, so that a walk is idle."""
        free = self.regions.changeable(who, self.best.cost[who])
        return self.known.is_smooth and not free[:, self.regions.space.categorical].any()

    def _open(self) -> IntArray:
        self.proven |= self.best.cost <= 0
        return np.flatnonzero(~self.proven)

    def _seed(self, count: int) -> None:
        who = self._open()
        part = self.regions.take(who)
        owner, points = nearest_rows(part, self.known.accepted, count)
        owner, points = np.concatenate([who, who[owner]]), np.vstack([part.start, points])
        self.gate.offer(self.regions, self.best, owner, points)

    def _descend(self, width: int, rounds: int, from_best: bool) -> None:
        who = self._open()
        part, best = self.regions.take(who), self.best.take(who)
        anchor = best.points if from_best else part.start
        descend(part, self.gate, best, anchor, rounds=rounds, width=width, rng=self.rng)
        self.best.keep(who, best.points, best.cost)

    def _sweep(self, most: float, narrow_too: bool = False) -> None:
        """Sweep those with at most `most` cheaper points.

        With `narrow_too`, also sweep anyone who has no point, or whose features have few values.
        """
        if not len(who := self._open()):
            return
        part, best = self.regions.take(who), self.best.take(who)
        left, width = self.gate.meter.left, widths(part, best.cost)
        # For someone with nothing yet, only a sweep can tell impossible from not found.
        narrow = narrow_too & ((width.max(axis=1) <= _NARROW) | ~best.found)
        limit = np.maximum(min(most, left), np.where(narrow, left / 2, 0))
        count = count_points(part, best.cost, limit, width)
        # Leave rows for probes if the sweep could not serve most of these people anyway.
        more = np.flatnonzero(narrow & (count > min(most, left)))
        if len(more) and np.median(np.append(count[more], 0)) * len(more) > 4 * left:
            count[more] = np.inf
        self.proven[who] = sweep(part, self.gate, best, count)
        self.best.keep(who, best.points, best.cost)
