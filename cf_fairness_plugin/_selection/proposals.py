"""Column generation: propose points that many people could share.

Points that suit one person seldom suit many, so selecting among individual optima is not enough.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, members_of
from cf_fairness_plugin._search.batched.descent import improve
from cf_fairness_plugin._search.meter import Meter
from cf_fairness_plugin._search.regions import Best, Seekers
from cf_fairness_plugin._selection.master import Market

Party = tuple[IntArray, FloatArray]
"""People who might share a point, and a point to start looking from."""


def propose(markets: list[Market], meter: Meter, zeal: float, rng: np.random.Generator) -> None:
    """Add accepted points to each market, asking the model for all of them together.

    `zeal` scales the work for each person, and is 1 for large audits.
    """
    variations = [
        market.promising(_variations(market, int((200 + 2 * len(market.people)) * zeal), rng), 400)
        for market in markets
    ]
    accepted = np.split(meter.accepts(np.vstack(variations)), _edges(variations))
    parties = [_parties(market, zeal, rng) for market in markets]
    shared = _best_points(markets, parties, meter, int(np.clip(4 * zeal, 4, 24)), rng)
    for market, tried, passed, found in zip(markets, variations, accepted, shared, strict=True):
        market.add(np.vstack([tried[passed][:150], found]))


def _edges(parts: list[FloatArray] | list[list[Party]]) -> IntArray:
    return np.cumsum([len(part) for part in parts])[:-1]


def _favourites(market: Market, count: int, rng: np.random.Generator) -> IntArray:
    """Points in play, drawn mostly from those that are open or open in the relaxation."""
    liking = market.openness + market.opened + 0.3 * (market.opened.sum() + 1) / len(market.points)
    return rng.choice(len(market.points), count, p=liking / liking.sum())


def _variations(market: Market, count: int, rng: np.random.Generator) -> FloatArray:
    """Favourite points with a few values taken from a customer, or from a customer's point."""
    space, chosen = market.space, _favourites(market, count, rng)
    points = market.points[chosen]
    # The nearest of a few random people, so that the donor usually lies in the same block.
    drawn = rng.integers(len(market.people), size=(count, 6))
    reachable = np.isfinite(market.cost[drawn, chosen[:, None]])
    reachable[:, 0] |= rng.random(count) < 0.3
    donor = drawn[np.arange(count), reachable.argmax(axis=1)]
    point = market.assignment()
    theirs = np.where((point >= 0)[:, None], market.points[point], market.own)
    sources = np.stack([market.people, market.own, theirs])
    values = sources[rng.choice(3, count, p=[0.5, 0.25, 0.25]), donor]
    differs = points != values
    taken = np.where(differs, rng.random(points.shape), np.inf)
    limit = np.sort(taken, axis=1)[
        np.arange(count), (rng.geometric(0.5, count) - 1) % taken.shape[1]
    ]
    changed = differs & (taken <= limit[:, None])
    for j, feature in enumerate(space.features):
        changed[:, j] &= feature.mutable & feature.possible(values[:, j])
    varied: FloatArray = np.where(changed, values, points)[changed.any(axis=1)]
    return varied


def _parties(market: Market, zeal: float, rng: np.random.Generator) -> list[Party]:
    point = market.assignment()
    clusters = [who for who in members_of(point + 1)[1:] if len(who)]
    parties = [(who, market.points[point[who[0]]]) for who in clusters]
    extra = int(min(zeal, 4) * (2 + min(len(clusters) + int((point < 0).sum()), 150) / 2))
    for chosen in np.unique(_favourites(market, 2 * extra, rng)):
        willing = market.cost[:, chosen] < market.duals
        parties.append((np.flatnonzero(willing), market.points[chosen]))

    # Around a random person: their neighbours, or their subgroup joined with a near one.
    label = np.where(point >= 0, point, -1 - np.arange(len(point)))
    centres = rng.integers(len(point), size=2 * extra)
    distance = market.space.distance_matrix(market.people[centres], market.people)
    block = market.space.blocks(market.people)
    for centre, apart in zip(centres, distance, strict=True):
        near = np.argsort(apart * rng.uniform(1, 1.5, len(apart)), kind="stable")
        near = near[block[near] == block[centre]]
        fellows = label == label[centre]
        others = near[~fellows[near]]
        if len(others) and rng.random() < 0.5:
            joined = label == label[others[0]] if rng.random() < 0.7 else np.arange(len(label)) < 0
            joined[others[0]] = True
            who = np.flatnonzero(fellows | joined)
        else:
            who = near[: 2 + int(rng.random() * fellows.sum())]
        parties.append((who, market.own[centre]))
    return [party for party in parties if len(party[0]) > 1]


def _best_points(
    markets: list[Market],
    parties: list[list[Party]],
    meter: Meter,
    width: int,
    rng: np.random.Generator,
) -> list[FloatArray]:
    """For each market, the cheapest accepted point found for each of its parties."""
    flat = [(m, *party) for m, own in zip(markets, parties, strict=True) for party in own]
    if not flat:
        return [market.points[:0] for market in markets]
    seekers = Seekers.together(
        markets[0].space,
        np.vstack([market.people[who] for market, who, _ in flat]),
        np.concatenate([market.weight[who] for market, who, _ in flat]),
        np.array([len(who) for _, who, _ in flat]),
    )
    everyone, best = np.arange(len(flat)), Best.none(seekers)
    anchor = seekers.snap(everyone, np.array([anchor for _, _, anchor in flat]))
    best.attempt(seekers, meter, np.tile(everyone, 2), np.vstack([seekers.start, anchor]))
    improve(seekers, meter, best, anchor, rng, width=width, rounds=2)
    return [best.points[own][best.found[own]] for own in np.split(everyone, _edges(parties))]
