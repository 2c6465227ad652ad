"""More counterfactuals for each person, that change different features where possible."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    members_of,
    slices,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.batched.descent import improve
from cf_fairness_plugin._search.batched.sweep import count_points, enumerate_points
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._search.seeds import random_points

_LISTED_A_RESULT = 50
"""Someone with about this many points for each one wanted has them all tried."""
_DRAWN_A_RESULT = 10
_WIDENINGS = (1, 4, 16, np.inf)
"""How far random points lie from the first, as multiples of its burden."""
_SEARCHES = 8, 24


def alternatives(
    gate: Gate,
    people: FloatArray,
    first: FloatArray,
    count: int,
    rng: np.random.Generator,
) -> tuple[IntArray, FloatArray]:
    """Points that pass the gate, to choose `count` from, for people whose `first` is known."""
    space = gate.space
    regions = Regions.alone(space, people)
    everyone, unbounded = np.arange(len(people)), np.full(len(people), np.inf)
    owners, found = [everyone], [first]

    def attempt(owner: IntArray, points: FloatArray) -> None:
        points = regions.complete(owner, points)
        accepted = gate.admits(people[owner], points)
        owners.append(owner[accepted])
        found.append(points[accepted])

    owner, held = _held_still(regions.low <= regions.high, first != regions.start, count, rng)
    once = distinct_rows(np.column_stack([owner, held]))[0]
    restricted = regions.take(owner[once]).frozen(held[once])
    best = Incumbents.none(restricted)
    improve(restricted, gate, best, restricted.start, rng)
    owners.append(owner[once][best.found])
    found.append(regions.complete(owners[-1], best.points[best.found]))

    # Then fill up: with everything where there is little, and else with random points.
    listed = _LISTED_A_RESULT * (count + 10)
    small = np.isfinite(count_points(regions, unbounded, listed))
    for part in slices(int(small.sum()), listed * people.shape[1]):
        who = everyone[small][part]
        owner, points = enumerate_points(regions.take(who), unbounded[who])
        attempt(who[owner], points)
    around = regions.around(first)
    scale = np.maximum(space.burden(people, first), 0.02 * space.breadth)
    for widening in _WIDENINGS:
        owner, points = np.concatenate(owners), np.vstack(found)
        have = np.bincount(owner[distinct_rows(np.column_stack([owner, points]))[0]])
        owner = np.repeat(everyone[(have < count) & ~small], _DRAWN_A_RESULT * count)
        radius = (scale[owner] + 1e-12) * widening * rng.uniform(0.1, 1, len(owner))
        attempt(owner, regions.few_enough(owner, random_points(around, owner, radius, rng), rng))
    return np.concatenate(owners), np.vstack(found)


def _held_still(
    free: BoolArray, changed: BoolArray, count: int, rng: np.random.Generator
) -> tuple[IntArray, BoolArray]:
    """Sets of features to do without in further searches, and whose they are."""
    turns = np.arange(int(np.clip(2 * count, *_SEARCHES)))[:, None, None]
    luck = rng.random(free.shape)

    def turn_of(cells: BoolArray) -> IntArray:
        return np.argsort(np.argsort(np.where(cells, luck, 2), axis=1), axis=1)

    each_changed_one = changed & (turn_of(changed) == turns[:4])
    all_but_one = turn_of(free) != turns
    changed_and_more = changed | (rng.random((len(turns), *free.shape)) < turns / len(turns))
    held = np.concatenate([each_changed_one, all_but_one, changed_and_more]) & free
    return np.tile(np.arange(len(free)), len(held)), held.reshape(-1, free.shape[1])


def most_varied(
    space: FeatureSpace,
    people: FloatArray,
    first: FloatArray,
    owner: IntArray,
    points: FloatArray,
    count: int,
) -> list[FloatArray]:
    """Up to `count` distinct points for each person: `first`, then the least alike.

    Next comes a point that is not just an earlier one with more features changed, then any
    new set of changed features, then the rest. Within each kind, the cheapest leads.
    """
    owner, points = np.concatenate([np.arange(len(people)), owner]), np.vstack([first, points])
    once = np.sort(distinct_rows(np.column_stack([owner, points]))[0])
    chosen = []
    for person, rows in zip(people, members_of(owner[once]), strict=True):
        own = points[once[rows]]
        changed, burden = (own != person) & ~space.derived, space.burden(person, own)
        likeness, picks = np.zeros(len(own)), [0]
        for _ in range(min(count, len(own)) - 1):
            last = changed[picks[-1]]
            alike = (changed >= last).all(axis=1) * (1 + (changed == last).all(axis=1))
            likeness = np.maximum(likeness, alike)
            likeness[picks[-1]] = np.inf
            picks.append(int(np.lexsort((burden, likeness))[0]))
        chosen.append(own[picks])
    return chosen
