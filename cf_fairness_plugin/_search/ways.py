"""Several counterfactuals for one person: the cheapest different ways, then points along them.

Each way is the cheapest whose changed features do not include all those of an earlier way (the
flipset of Ustun, Spangher and Liu, 2019). Such a way leaves one feature of each earlier way as it
is, so the search branches on which one, as Lawler (1972) does, with that feature frozen.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    lowest_per_owner,
    merge_equal,
    slices,
)
from cf_fairness_plugin._search.batched.sweep import count_points, enumerate_points
from cf_fairness_plugin._search.follow_up import FollowUp
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.holding import LowerBounds
from cf_fairness_plugin._search.parallel import progress_bar
from cf_fairness_plugin._search.recourse import PROVEN_WITHIN, Recourse
from cf_fairness_plugin._search.regions import Regions
from cf_fairness_plugin._search.seeds import random_points

_EXACT_BRANCHES = 50
"""The most branches that the exact search takes for each way that is wanted."""
_BLACK_BOX_BRANCHES = 8
"""The same for any other search."""
_SECOND_LOOKS = 10
"""The most branches of one person that get a second look, unless more ways than this are wanted."""
_CLOSE = 1.5
"""A branch gets a second look if its point costs at most this many times the last way."""
_STRIDE = 0.1
"""Points along a way first lie this share of its change apart."""
_LISTED_A_POINT = 50
"""The most points beyond a way that are listed, for each that is wanted."""
_DRAWN_A_POINT = 10
"""Where there are too many to list, so many are drawn at each distance, for each that is wanted."""
_DISTANCES = (1, 0.1, 0.01, 0.001, 10, np.inf)
"""How far random points lie beyond a way, as multiples of its burden, in the order of trying."""
_CELLS_AT_ONCE = 4_000_000

Features = frozenset[int]


def counterfactuals(
    search: FollowUp, people: FloatArray, first: Recourse, count: int, *, is_shared: bool
) -> tuple[IntArray, Recourse]:
    """Up to `count` counterfactuals for each person, in order, and whose they are.

    Everyone has a `first`. If it `is_shared` with others it stays first, whatever it costs.
    """
    once, inverse = distinct_rows(np.hstack([people, first.points]))
    gate = search.gate(LowerBounds.of(people, first.lower_bound))
    effort = search.request.effort
    own: dict[int, Recourse] = {}
    with progress_bar("Finding further ways", len(once), "people", effort.progress) as bar:
        gate.meter.heartbeat = lambda _: bar.update(0)
        for holds in (True, False):
            # Where the first does not hold, nothing was found that does, so the others need not.
            alike = np.flatnonzero(first.holds[once] == holds)
            again = search if holds else search.without_overshoot()
            judge = gate if holds else gate.without_overshoot()
            for part in slices(len(alike), 100 * count * people.shape[1], _CELLS_AT_ONCE):
                who = once[alike[part]]
                owner, found = _ways(again, people[who], first.take(who), count, is_shared)
                owner, found = _filled(judge, people[who], owner, found, count, effort.seed)
                if not holds:
                    held = (found.points != first.points[who[owner]]).any(axis=1)
                    held[held] = gate.holds(people[who[owner[held]]], found.points[held])
                    found = replace(found, holds=held)
                own |= {at: found.take(np.flatnonzero(owner == n)) for n, at in enumerate(who)}
                bar.update(len(who))
    results = [own[at] for at in once[inverse]]
    owner = np.repeat(np.arange(len(people)), [len(result.points) for result in results])
    return owner, Recourse.joined(results)


@dataclass(eq=False)
class _Branch:
    """The result of searching with some features frozen."""

    point: FloatArray
    changed: Features
    cost: float
    """It is infinite if nothing was found."""
    bound: float
    """No point in this branch is cheaper."""
    ruled_out_by: Features | None = None
    """The features of a way that was taken, if this point changes all of them."""
    is_final: bool = False
    """Whether no second look is to come."""


class _Tree:
    """One person's branches. Its leaves together cover every point that can be the next way."""

    def __init__(self, root: _Branch, count: int, most_branches: int) -> None:
        self.count, self.most_branches = count, most_branches
        self.searched: dict[Features, _Branch] = {frozenset(): root}
        self.looks_left = max(count, _SECOND_LOOKS)
        self._start_again()

    def wanted(self) -> list[Features]:
        """Take ways for as long as that needs no search, and return the branches that do."""
        while len(self.ways) < self.count:
            found = (one for one in self.searched.values() if one.cost < np.inf)
            possible = [one for one in found if one.ruled_out_by is None]
            best = min(possible, key=lambda one: one.cost, default=None)
            cost = np.inf if best is None else best.cost
            self._split_leaves_up_to(cost)
            unsearched = [frozen for frozen in self.leaves if frozen not in self.searched]
            if unsearched and (room := self.most_branches - len(self.searched)) > 0:
                return sorted(unsearched, key=self.leaves.__getitem__)[:room]
            if best is None:
                break
            self.ways.append((best, min(self.leaves.values(), default=0.0)))
            for branch in possible:
                if best.changed <= branch.changed:
                    branch.ruled_out_by = best.changed
        return []

    def doubtful(self) -> list[Features]:
        """The branches worth a second look: those of the ways, and the closest runners-up."""
        ways = [way for way, _ in self.ways]
        limit = _CLOSE * ways[-1].cost if len(ways) == self.count else np.inf
        doubted = [(frozen, one) for frozen, one in self.searched.items() if not one.is_final]
        doubted.sort(key=lambda item: item[1].cost)
        taken = [frozen for frozen, one in doubted if one in ways]
        close = [
            frozen
            for frozen, one in doubted
            if frozen in self.leaves and one not in ways and one.cost <= limit
        ]
        return (taken + close[: self.count // 2])[: self.looks_left]

    def revise(self, frozen: Features, branch: _Branch) -> None:
        """Note the result of a second look, and take the ways afresh."""
        both = self.searched[frozen], branch
        better, bound = min(both, key=lambda one: one.cost), max(one.bound for one in both)
        self.looks_left -= 1
        self.searched[frozen] = replace(better, bound=min(bound, better.cost), is_final=True)
        self._start_again()

    def add(self, frozen: Features, branch: _Branch) -> None:
        """Note the result for a branch that was `wanted`."""
        self.searched[frozen] = branch
        if frozen in self.leaves:
            self.leaves[frozen] = max(self.leaves[frozen], branch.bound)
        if self.ways and branch.cost * (1 + PROVEN_WITHIN) < self.ways[-1][0].cost:
            # An unproven search had missed this point, so the ways are taken afresh.
            self._start_again()
        elif branch.cost < np.inf:
            taken = (way.changed for way, _ in self.ways)
            branch.ruled_out_by = next((one for one in taken if one <= branch.changed), None)

    def _start_again(self) -> None:
        self.ways: list[tuple[_Branch, float]] = []
        """Each way, and a lower bound on any point that could have taken its place."""
        self.leaves = {frozenset[int](): self.searched[frozenset()].bound}
        """The frozen features of each leaf, and a lower bound on its points."""
        for branch in self.searched.values():
            branch.ruled_out_by = None

    def _split_leaves_up_to(self, cost: float) -> None:
        """Split each leaf whose own point is ruled out, and costs no more than this."""
        todo = list(self.leaves)
        while todo:
            branch = self.searched.get(frozen := todo.pop())
            if branch is None or branch.ruled_out_by is None or branch.cost > cost:
                continue
            bound = self.leaves.pop(frozen)
            for child in (frozen | {feature} for feature in sorted(branch.ruled_out_by)):
                # A leaf that freezes only some of these features covers this child already.
                if not any(leaf <= child for leaf in self.leaves):
                    known = self.searched.get(child)
                    self.leaves[child] = bound if known is None else max(bound, known.bound)
                    todo.append(child)


def _ways(
    search: FollowUp, people: FloatArray, first: Recourse, count: int, is_shared: bool
) -> tuple[IntArray, Recourse]:
    """Each person's cheapest different ways. Everyone's branches are searched together."""
    space = search.request.space

    def branches(own: FloatArray, result: Recourse) -> Iterator[_Branch]:
        changed, cost = (result.points != own) & ~space.derived, result.burden(space, own)
        for at, point in enumerate(result.points):
            features = frozenset(np.flatnonzero(changed[at]).tolist())
            is_final = bool(result.proven[at]) or not search.is_batched
            yield _Branch(point, features, cost[at], result.lower_bound[at], is_final=is_final)

    roots = [
        replace(root, cost=0.0 if is_shared else root.cost, is_final=True)
        for root in branches(people, first)
    ]
    most = count * (_EXACT_BRANCHES if search.is_exact else _BLACK_BOX_BRANCHES)
    trees = [_Tree(root, count, most) for root in roots]
    while True:
        asked = [(at, one) for at, tree in enumerate(trees) for one in tree.wanted()]
        solve, note = search.solve, _Tree.add
        if not asked:
            asked = [(at, one) for at, tree in enumerate(trees) for one in tree.doubtful()]
            solve, note = search.second_look, _Tree.revise
        if not asked:
            break
        own = people[[at for at, _ in asked]]
        frozen = np.zeros(own.shape, dtype=bool)
        for row, (_, features) in zip(frozen, asked, strict=True):
            row[list(features)] = True
        for (at, features), branch in zip(asked, branches(own, solve(own, frozen)), strict=True):
            note(trees[at], features, branch)

    owner = np.repeat(np.arange(len(people)), [len(tree.ways) for tree in trees])
    ways, bounds = zip(*(way for tree in trees for way in tree.ways), strict=True)
    points, everyone = np.array([way.point for way in ways]), np.ones(len(ways), dtype=bool)
    found = Recourse.bounded(space, people[owner], points, everyone, np.array(bounds))
    # Ways that need not hold are the cheapest only if it is proven that nothing holds.
    return owner, replace(found, proven=found.proven & (first.holds | first.proven)[owner])


def _filled(
    gate: Gate, people: FloatArray, owner: IntArray, ways: Recourse, count: int, seed: int
) -> tuple[IntArray, Recourse]:
    """The ways, and after them points further along them, for those who have fewer than `count`."""
    lacking = count - np.bincount(owner)
    short = np.flatnonzero((lacking[owner] > 0) & (ways.points != people[owner]).any(axis=1))
    if not len(short):
        return owner, ways
    rng = np.random.default_rng([seed, 4])
    whose, seen = owner[short], np.column_stack([owner, ways.points])
    owners, results = [owner], [ways]
    for way, points in _beyond(gate, people[whose], ways.points[short], lacking, whose, rng):
        seen, known = np.vstack([seen, np.column_stack([whose[way], points])]), len(seen)
        new = merge_equal(seen)[0]
        new = new[new >= known] - known
        person, points = whose[way[new]], points[new]
        cost, left, turn = gate.space.burden(people[person], points), np.arange(len(new)), count
        # Checking a point takes many rows, so the cheapest are tried first.
        while len(left := left[lacking[person[left]] > 0]):
            now = left[lowest_per_owner(person[left], cost[left], turn)]
            left, turn = np.setdiff1d(left, now), 4 * turn
            now = now[gate.accepts(people[person[now]], points[now])]
            now = now[~gate.idle_changes(people[person[now]], points[now]).any(axis=1)]
            now = now[gate.holds(people[person[now]], points[now])]
            place = np.arange(len(now)) - np.searchsorted(person[now], person[now])
            now = now[place < lacking[person[now]]]
            lacking -= np.bincount(person[now], minlength=len(people))
            owners.append(person[now])
            results.append(Recourse.unproven(points[now], points[now], now >= 0))
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    return owner[order], Recourse.joined(results).take(order)


def _beyond(
    gate: Gate,
    people: FloatArray,
    ways: FloatArray,
    lacking: IntArray,
    whose: IntArray,
    rng: np.random.Generator,
) -> Iterator[tuple[IntArray, FloatArray]]:
    """Batches of points that go further than a way in its own features, and which way that is.

    The tidiest come first. The caller lowers `lacking`, by person, as it takes points.
    """
    space, regions = gate.space, Regions.alone(gate.space, people)
    # A category or a code has no direction, so any other value counts as further.
    directed = ~regions.flat
    low = np.where(directed & (ways > people), ways, regions.low)
    high = np.where(directed & (ways < people), ways, regions.high)
    beyond = replace(regions, low=low, high=high).frozen(ways == people).around(ways)

    def repeated(times: int, among: BoolArray | bool = True) -> IntArray:
        """Each way's position, so often that its person gets `times` for each point they lack."""
        each = -(-times * lacking // np.maximum(np.bincount(whose, minlength=len(lacking)), 1))
        return np.repeat(np.arange(len(ways)), each[whose] * among)

    way = repeated(2)
    strides = _STRIDE * (1 + np.arange(len(way)) - np.searchsorted(way, way))
    wanted = ways[way] + (ways - people)[way] * directed[way] * strides[:, None]
    yield way, regions.complete(way, beyond.snap(way, wanted))

    unbounded = np.full(len(ways), np.inf)
    listed = _LISTED_A_POINT * (int(lacking.max()) + 10)
    if not lacking[whose].any():
        return
    small = np.isfinite(count_points(beyond, unbounded, listed))
    for part in slices(int(small.sum()), listed * people.shape[1]):
        few = np.flatnonzero(small)[part]
        if len(few := few[lacking[whose[few]] > 0]):
            at, points = enumerate_points(beyond.take(few), unbounded[few])
            yield few[at], regions.complete(few[at], points)

    scale = np.maximum(space.burden(people, ways), 0.02 * space.breadth)
    for distance in _DISTANCES:
        if len(way := repeated(_DRAWN_A_POINT, ~small)):
            radius = scale[way] * distance * rng.uniform(0.1, 1, len(way))
            yield way, regions.complete(way, random_points(beyond, way, radius, rng))
