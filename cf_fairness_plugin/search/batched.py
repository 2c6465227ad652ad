"""The default search: seeds, descent, a sweep where it is affordable, and probes elsewhere."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin.core.arrays import BoolArray, FloatArray, IntArray, lowest_per_owner, slices
from cf_fairness_plugin.core.recourse import Recourse
from cf_fairness_plugin.core.space import FeatureSpace
from cf_fairness_plugin.search.descent import descend
from cf_fairness_plugin.search.meter import Meter
from cf_fairness_plugin.search.seeds import nearest_rows, random_points
from cf_fairness_plugin.search.seekers import Best, Seekers
from cf_fairness_plugin.search.shrink import shrink
from cf_fairness_plugin.search.sweep import count_points, sweep, widths

# A sweep is worth any share of the budget only where no feature has more values than this.
_NARROW = 128
# Probing stops once a round lowers the total cost by less than this share.
_PAYS = 0.002
_MOST_ROUNDS = 60


def least_burden(
    space: FeatureSpace,
    people: FloatArray,
    meter: Meter,
    accepted: FloatArray,
    rng: np.random.Generator,
    *,
    spend_all: bool,
) -> Recourse:
    """Each person's cheapest accepted point. `accepted` are rows to start from.

    Unless `spend_all`, the search stops early when more rows no longer pay.
    """
    seekers = Seekers.alone(space, people)
    stuck = ~space.feasible(people, seekers.start)
    search = _Search(seekers, meter, Best.none(seekers), stuck, accepted, rng)
    search.run(spend_all)
    found = search.best.found
    return Recourse(np.where(found[:, None], search.best.points, people), found, search.proven)


def improve(
    seekers: Seekers,
    meter: Meter,
    best: Best,
    anchor: FloatArray,
    rng: np.random.Generator,
    *,
    width: int = 6,
    rounds: int = 3,
) -> None:
    """Descend from `anchor`, then shrink what improved. This proves nothing, and is quick."""
    before = best.cost.copy()
    descend(seekers, meter, best, anchor, rounds=rounds, width=width, rng=rng)
    _shrink(seekers, meter, best, np.flatnonzero(best.cost < before), width)


def _shrink(seekers: Seekers, meter: Meter, best: Best, who: IntArray, width: int) -> None:
    part = best.take(who)
    shrink(seekers.take(who), meter, part, rounds=6, width=max(width, 6))
    best.keep(who, part.points, part.cost)


@dataclass
class _Search:
    seekers: Seekers
    meter: Meter
    best: Best
    proven: BoolArray
    accepted: FloatArray
    rng: np.random.Generator

    def run(self, spend_all: bool) -> None:
        allowance = self.meter.left / len(self.seekers)
        numeric = sum(not self.seekers.space.categorical[j] for j in self.seekers.space.movable)
        width = int(np.clip(allowance / (120 * max(numeric, 1)), 2, 64))
        self._seed(int(np.clip(allowance / 500, 2, 32)))
        self._sweep(min(allowance / 2, 200))
        self._descend(width, rounds=1, from_best=False)
        self._sweep(allowance / 8)
        self._descend(width, rounds=5, from_best=True)
        _shrink(self.seekers, self.meter, self.best, self._open(), width)
        self._sweep(allowance / 8, narrow_too=True)

        idle = 0
        for hunts in range(_MOST_ROUNDS):
            who = self._open()
            lost = who[~self.best.found[who]] if hunts < 4 or spend_all else who[:0]
            if idle >= (1 if len(who) > 100 or len(self.seekers) < 4 else 6) and not spend_all:
                who = lost
            if not len(who) or self.meter.left < 20 * len(who):
                break
            before = self.best.cost[who]
            rows = min(max(allowance / 25, self.meter.left / len(who) / 40), 20_000)
            self._probe(who, int(min(rows, self.meter.left / len(who) / 2)) + 1, width)
            served = np.isfinite(before)
            paid = self.best.cost[who][served].sum() < before[served].sum() * (1 - _PAYS)
            idle = 0 if paid or self.best.found[who][~served].any() else idle + 1
            if spend_all or not idle:
                self._sweep(self.meter.left / len(who) / (2 if spend_all else 8))
        self._sweep(np.inf if spend_all else 0, narrow_too=True)

    def _open(self) -> IntArray:
        self.proven |= self.best.cost <= 0
        return np.flatnonzero(~self.proven)

    def _seed(self, count: int) -> None:
        who = self._open()
        part = self.seekers.take(who)
        owner, points = nearest_rows(part, self.accepted, count)
        owner, points = np.concatenate([who, who[owner]]), np.vstack([part.start, points])
        self.best.attempt(self.seekers, self.meter, owner, points)

    def _descend(self, width: int, rounds: int, from_best: bool) -> None:
        who = self._open()
        part, best = self.seekers.take(who), self.best.take(who)
        anchor = best.points if from_best else part.start
        descend(part, self.meter, best, anchor, rounds=rounds, width=width, rng=self.rng)
        self.best.keep(who, best.points, best.cost)

    def _sweep(self, most: float, narrow_too: bool = False) -> None:
        """Sweep those with at most `most` cheaper points, and perhaps all in narrow spaces."""
        who = self._open()
        part, best = self.seekers.take(who), self.best.take(who)
        count = count_points(part, best.cost, min(most, self.meter.left))
        if narrow_too:
            # For someone with nothing yet, only a sweep can tell impossible from not found.
            narrow = (widths(part, best.cost).max(axis=1) <= _NARROW) | ~best.found
            more = np.flatnonzero(narrow & np.isinf(count))
            count[more] = count_points(part.take(more), best.cost[more], self.meter.left / 2)
            # Leave rows for probes if the sweep could not serve most of these people anyway.
            if np.median(np.append(count[more], 0)) * len(more) > 4 * self.meter.left:
                count[more] = np.inf
        self.proven[who] = sweep(part, self.meter, best, count)
        self.best.keep(who, best.points, best.cost)

    def _probe(self, who: IntArray, rows: int, width: int) -> None:
        """Restart from the most promising of about `rows` random cheaper points for each."""
        restarts = int(np.clip(rows / 400, 1, 6))
        # A missed pocket costs most where the burden is high, so those people get more probes.
        stake = np.minimum(self.best.cost[who], self.best.cost[self.best.found].max(initial=1e-9))
        stake = np.clip(stake / stake.mean(), 0.2, 8)
        counts = np.ceil(rows * stake / stake.mean()).astype(np.intp)
        hits, anchors = [], []
        for part in slices(len(who), rows * self.seekers.start.shape[1]):
            owner = np.repeat(who[part], counts[part])
            points = random_points(self.seekers, owner, self.best.cost[owner], self.rng)
            cost = self.seekers.cost(owner, points)
            cheaper = cost < self.best.cost[owner]
            owner, points, cost = owner[cheaper], points[cheaper], cost[cheaper]
            margin = self.meter.margin(points)
            top = lowest_per_owner(owner, -margin, restarts)
            likely = np.flatnonzero(margin >= 0)
            likely = likely[lowest_per_owner(owner[likely], cost[likely], 2)]
            anchors.append((owner[top], points[top]))
            hits += [(owner[likely], points[likely]), anchors[-1]]
        before = self.best.cost.copy()
        self.best.attempt(self.seekers, self.meter, *_joined(hits))
        _shrink(self.seekers, self.meter, self.best, np.flatnonzero(self.best.cost < before), width)

        owner, points = _joined(anchors)
        best = self.best.take(owner)
        improve(self.seekers.take(owner), self.meter, best, points, self.rng, width=width, rounds=2)
        self.best.keep(owner, best.points, best.cost)


def _joined(parts: list[tuple[IntArray, FloatArray]]) -> tuple[IntArray, FloatArray]:
    owners, points = zip(*parts, strict=True)
    return np.concatenate(owners), np.vstack(points)
