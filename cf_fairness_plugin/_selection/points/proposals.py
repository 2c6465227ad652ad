"""Column generation: propose points that many people could share.

Points that suit one person seldom suit many, so selecting among individual optima is not enough.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, members_of
from cf_fairness_plugin._rules.similarity import distance_matrix
from cf_fairness_plugin._search.batched.descent import improve
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.holding import probe_rows
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._selection.points.master import RestrictedMaster

_CELLS_AT_ONCE = 4_000_000
_VARIATIONS_DRAWN, _VARIATIONS_ASKED, _VARIATIONS_KEPT = 200, 400, 150
"""For one master in one round. More are drawn for more people, and for a small audit."""
_WIDTH = 4, 24
"""The fewest and the most values of a number that a cluster's search measures."""
_DONORS = 6
_WHOLE_SUBGROUP = 0.7
"""The chance that a neighbour who joins a cluster brings their subgroup along."""
_ROWS_A_CLUSTER = 50
"""About how many rows a search holds for each cluster, beside its members."""

Cluster = tuple[IntArray, FloatArray]
"""People who might share a point, and a point to start looking from."""


def propose(
    masters: list[RestrictedMaster], gate: Gate, intensity: float, rng: np.random.Generator
) -> None:
    """Add accepted points to each master, asking the model for all of them together.

    `intensity` scales the work for each person, and is 1 for large audits.
    """
    variations = [
        master.promising(
            _variations(master, int((_VARIATIONS_DRAWN + 2 * len(master.people)) * intensity), rng),
            _VARIATIONS_ASKED,
        )
        for master in masters
    ]
    accepted = np.split(gate.meter.accepts(np.vstack(variations)), _edges(variations))
    proposed = [_clusters(master, intensity, rng) for master in masters]
    shared = _best_points(masters, proposed, gate, int(np.clip(4 * intensity, *_WIDTH)), rng)
    for master, tried, passed, found in zip(masters, variations, accepted, shared, strict=True):
        master.add(np.vstack([tried[passed][:_VARIATIONS_KEPT], found]))


def _edges(parts: list[FloatArray] | list[list[Cluster]]) -> IntArray:
    return np.cumsum([len(part) for part in parts])[:-1]


def _favourites(master: RestrictedMaster, count: int, rng: np.random.Generator) -> IntArray:
    """Points in play, drawn mostly from those that are open or open in the relaxation."""
    liking = master.openness + master.opened + 0.3 * (master.opened.sum() + 1) / len(master.points)
    return rng.choice(len(master.points), count, p=liking / liking.sum())


def _variations(master: RestrictedMaster, count: int, rng: np.random.Generator) -> FloatArray:
    """Favourite points with a few values taken from a customer, or from a customer's point."""
    space, chosen = master.space, _favourites(master, count, rng)
    points = master.points[chosen]
    # The nearest of a few random people, so that the donor usually lies in the same block.
    drawn = rng.integers(len(master.people), size=(count, _DONORS))
    reachable = np.isfinite(master.cost[drawn, chosen[:, None]])
    reachable[:, 0] |= rng.random(count) < 0.3
    donor = drawn[np.arange(count), reachable.argmax(axis=1)]
    point = master.assignment()
    theirs = np.where((point >= 0)[:, None], master.points[point], master.own)
    sources = np.stack([master.people, master.own, theirs])
    values = sources[rng.choice(3, count, p=[0.5, 0.25, 0.25]), donor]
    differs = points != values
    taken = np.where(differs, rng.random(points.shape), np.inf)
    last = (rng.geometric(0.5, count) - 1) % taken.shape[1]
    limit = np.sort(taken, axis=1)[np.arange(count), last]
    changed = differs & (taken <= limit[:, None])
    for j, feature in enumerate(space.features):
        changed[:, j] &= feature.mutable & feature.possible(values[:, j])
    new = changed.any(axis=1)
    return probe_rows(space, points[new], np.where(changed, values, points)[new])


def _clusters(
    master: RestrictedMaster, intensity: float, rng: np.random.Generator
) -> list[Cluster]:
    point = master.assignment()
    clusters = [who for who in members_of(point + 1)[1:] if len(who)]
    proposed = [(who, master.points[point[who[0]]]) for who in clusters]
    extra = int(min(intensity, 4) * (2 + min(len(clusters) + int((point < 0).sum()), 150) / 2))
    for chosen in np.unique(_favourites(master, 2 * extra, rng)):
        willing = master.cost[:, chosen] < master.duals
        proposed.append((np.flatnonzero(willing), master.points[chosen]))

    # Around a random person: their neighbours, or their subgroup joined with a near one.
    label = np.where(point >= 0, point, -1 - np.arange(len(point)))
    centres = rng.integers(len(point), size=2 * extra)
    distance = distance_matrix(master.space, master.people[centres], master.people)
    block = master.space.blocks(master.people)
    for centre, apart in zip(centres, distance, strict=True):
        near = np.argsort(apart * rng.uniform(1, 1.5, len(apart)), kind="stable")
        near = near[block[near] == block[centre]]
        fellows = label == label[centre]
        others = near[~fellows[near]]
        if len(others) and rng.random() < 0.5:
            joined = (label == label[others[0]]) & (rng.random() < _WHOLE_SUBGROUP)
            joined[others[0]] = True
            who = np.flatnonzero(fellows | joined)
        else:
            who = near[: 2 + int(rng.random() * fellows.sum())]
        proposed.append((who, master.own[centre]))
    return [cluster for cluster in proposed if len(cluster[0]) > 1]


def _best_points(
    masters: list[RestrictedMaster],
    proposed: list[list[Cluster]],
    gate: Gate,
    width: int,
    rng: np.random.Generator,
) -> list[FloatArray]:
    """For each master, the cheapest accepted point found for each of its clusters."""
    flat = [(m, *cluster) for m, own in zip(masters, proposed, strict=True) for cluster in own]
    space, found, points = gate.space, [np.zeros(0, dtype=bool)], [masters[0].points[:0]]
    cells = np.cumsum([len(who) + _ROWS_A_CLUSTER for _, who, _ in flat]) * len(space.features)
    for batch in members_of(np.unique(cells // _CELLS_AT_ONCE, return_inverse=True)[1]):
        own = [flat[at] for at in batch]
        regions = Regions.together(
            space,
            np.vstack([master.people[who] for master, who, _ in own]),
            np.concatenate([master.weight[who] for master, who, _ in own]),
            np.array([len(who) for _, who, _ in own]),
        )
        everyone, best = np.arange(len(own)), Incumbents.none(regions)
        anchor = regions.snap(everyone, np.array([anchor for _, _, anchor in own]))
        gate.offer(regions, best, np.tile(everyone, 2), np.vstack([regions.start, anchor]))
        improve(regions, gate, best, anchor, rng, width=width, rounds=2)
        found.append(best.found)
        points.append(regions.complete(everyone, best.points))
    by_master = (np.split(np.concatenate(rows), _edges(proposed)) for rows in (points, found))
    return [rows[kept] for rows, kept in zip(*by_master, strict=True)]
