"""Measure each feature's effect, combine the best moves, and repeat from the new point."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    merge_equal,
    slices,
)
from cf_fairness_plugin._search.batched.effects import Options, measure_effects
from cf_fairness_plugin._search.batched.knapsack import Plans, combine, trim
from cf_fairness_plugin._search.batched.shrink import shrink
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.regions import CHEAPER, Incumbents, Regions

WORTHWHILE = 0.999
"""A cost must fall below this share of itself for another round to be worth its rows."""

_NEARBY = 0.01
"""Two points are alike if the burden between them is within this share of their cost."""
_BUCKETS = 24, 96
"""The fewest and the most buckets of cost in the knapsack."""
_PATIENCE = 3
"""Descent stops after this many rounds in a row without a gain."""
_STATES_AT_ONCE = 4_000_000
"""The knapsack holds this many states at once, which bounds the memory of a wide table."""

# Each pair is a margin to aim for, as a share of what the start lacks, and the plans to try.
# Gains do not quite add up, so plans are tried on both sides of the predicted boundary.
# The first aim lies beyond the rounding of a model that works in 32 bits.
_AIMS = ((2e-5, 3), (0.004, 1), (0.03, 1), (0.12, 1), (0.4, 1), (-0.03, 1), (-0.2, 1))


def descend(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    anchor: FloatArray,
    *,
    rounds: int,
    width: int,
    rng: np.random.Generator,
) -> None:
    """Improve `best`, starting at `anchor`, which may be rejected.

    `width` is the number of values measured for each numeric feature in a round.
    """
    per_region = (
        len(regions.space.movable) * _buckets(width) * (1 + (regions.space.max_features or 0))
    )
    for part in slices(len(regions), per_region, _STATES_AT_ONCE):
        who = np.arange(len(regions))[part]
        own = best.take(who)
        _descend(regions.take(who), gate, own, anchor[who], rounds, width, rng)
        best.keep(who, own.points, own.cost)


def _buckets(width: int) -> int:
    return int(np.clip(2 * width, *_BUCKETS))


def _descend(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    anchor: FloatArray,
    rounds: int,
    width: int,
    rng: np.random.Generator,
) -> None:
    who = np.flatnonzero(best.cost > 0)
    failures = np.zeros(len(regions), dtype=np.intp)
    for _ in range(rounds):
        if not len(who) or gate.meter.left <= 0:
            return
        part, before = best.take(who), best.take(who)
        was_at_best = (anchor[who] == part.points).all(axis=1)
        proposal, hopeful = _step(regions.take(who), gate, part, anchor[who], width, rng)
        best.keep(who, part.points, part.cost)
        improved = part.cost < before.cost * WORTHWHILE
        failures[who] = np.where(improved, 0, failures[who] + 1)
        # A rejected proposal lies near the boundary, so the next measurement corrects the last.
        retry = hopeful & ~improved & (proposal != anchor[who]).any(axis=1)
        anchor[who] = np.where(retry[:, None], proposal, part.points)
        again = improved | retry | (part.found & ~was_at_best & (failures[who] == 1))
        # A round that has led back to the point already known leaves the rest to shrinking.
        again &= ~(improved & _are_alike(regions, part, before))
        who = who[again & (failures[who] < _PATIENCE) & (part.cost > 0)]


def _are_alike(regions: Regions, best: Incumbents, known: Incumbents) -> BoolArray:
    return known.found & (regions.space.burden(known.points, best.points) <= _NEARBY * best.cost)


def improve(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    anchor: FloatArray,
    rng: np.random.Generator,
    *,
    width: int = 6,
    rounds: int = 3,
) -> None:
    """Descend from `anchor`, then shrink what is new. This proves nothing, and is quick."""
    known = best.take(np.arange(len(regions)))
    descend(regions, gate, best, anchor, rounds=rounds, width=width, rng=rng)
    cheaper = best.cost < regions.cost(np.arange(len(regions)), known.points) * CHEAPER
    is_new = best.found & (cheaper | ~_are_alike(regions, best, known))
    shrink(regions, gate, best, np.flatnonzero(is_new), width)


def _step(
    regions: Regions,
    gate: Gate,
    best: Incumbents,
    anchor: FloatArray,
    width: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, BoolArray]:
    """Run one round. Return the most promising point, and whether it promised an improvement."""
    options, at_start = measure_effects(regions, gate, anchor, best.cost, width, rng)
    if not options:
        return anchor, np.zeros(len(regions), dtype=bool)
    bound = np.minimum(best.cost, _enough(options, at_start, regions.space.max_features))
    plans = combine(regions, options, at_start, bound, _buckets(width))
    everyone = np.arange(len(regions))

    affordable = plans.cost < best.cost[:, None]
    strongest = np.where(affordable, plans.margin, -np.inf).argmax(axis=1)
    proposal = plans.points(regions, options, everyone, strongest)
    hopeful = ~best.found
    tries = [(everyone, proposal.copy()), _single_moves(options, at_start, anchor)]
    aim, cost, owner, points = _aimed(regions, options, plans, at_start)
    tries.append((owner, points))
    lead = np.flatnonzero((aim == 0) & (cost < best.cost[owner] * WORTHWHILE))
    served, first = np.unique(owner[lead], return_index=True)
    proposal[served], hopeful[served] = points[lead[first]], True
    owner, points = (np.concatenate(part) for part in zip(*tries, strict=True))
    once = merge_equal(np.column_stack([owner, points]))[0]
    gate.offer(regions, best, owner[once], points[once])
    return proposal, hopeful


def _enough(options: list[Options], at_start: FloatArray, most_features: int | None) -> FloatArray:
    """A finite cost that should buy twice the lacking margin, from one option of each feature."""
    everyone = np.arange(len(at_start))
    costs, gains = [], []
    for option in options:
        most = np.where(np.isfinite(option.cost), option.gain, -np.inf).argmax(axis=1)
        costs.append(option.cost[everyone, most])
        gains.append(option.gain[everyone, most])
    cost, gain = np.column_stack(costs), np.column_stack(gains)
    merit = gain if most_features else gain / np.maximum(cost, 1e-50)
    order = np.argsort(-merit, axis=1, kind="stable")[:, :most_features]
    cost, gain = (np.take_along_axis(a, order, axis=1).cumsum(axis=1) for a in (cost, gain))
    short = (gain < 2 * np.abs(at_start)[:, None]).sum(axis=1)
    enough: FloatArray = cost[everyone, np.minimum(short, cost.shape[1] - 1)]
    return enough


def _aimed(
    regions: Regions, options: list[Options], plans: Plans, at_start: FloatArray
) -> tuple[IntArray, FloatArray, IntArray, FloatArray]:
    """The cheapest plans that should reach each of `_AIMS`: their aim, cost, region and point."""
    shares, counts = np.transpose(_AIMS)
    cost, moved, value = trim(regions, options, plans, np.outer(shares, np.abs(at_start)))
    cheapest = np.argsort(cost, axis=2, kind="stable")[:, :, : int(counts.max())]
    wanted = np.arange(cheapest.shape[2]) < counts[:, None, None]
    aim, owner, rank = np.nonzero(wanted & np.isfinite(np.take_along_axis(cost, cheapest, axis=2)))
    cell = aim, owner, cheapest[aim, owner, rank]
    points = plans.points(regions, options, owner, cell[2])
    trimmed = np.flatnonzero(moved[cell] >= 0)
    points[trimmed, moved[cell][trimmed]] = value[cell][trimmed]
    return aim, cost[cell], owner, points


def _single_moves(
    options: list[Options], at_start: FloatArray, anchor: FloatArray
) -> tuple[IntArray, FloatArray]:
    """The cheapest one-feature move from the anchor whose measured margin is positive."""
    everyone = np.arange(len(anchor))
    held = [(o.values == anchor[:, o.feature, None]).argmax(axis=1) for o in options]
    at_anchor = at_start + sum(o.gain[everyone, at] for o, at in zip(options, held, strict=True))
    change = np.full(len(anchor), np.inf)
    feature, value = np.zeros(len(anchor), dtype=np.intp), anchor[:, 0].copy()
    for option, at in zip(options, held, strict=True):
        margin = (at_anchor - option.gain[everyone, at])[:, None] + option.gain
        cost = np.where(margin > 0, option.cost, np.inf)
        pick = cost.argmin(axis=1)
        paid = option.cost[everyone, at]
        extra = cost[everyone, pick] - np.where(np.isfinite(paid), paid, 0)
        better = extra < change
        change[better], feature[better] = extra[better], option.feature
        value[better] = option.values[everyone, pick][better]
    points = anchor.copy()
    points[everyone, feature] = value
    return everyone[np.isfinite(change)], points[np.isfinite(change)]
