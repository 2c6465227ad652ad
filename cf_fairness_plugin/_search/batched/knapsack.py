"""Combine one option of each feature, supposing that their gains add up.

This is a multiple-choice knapsack, solved for all regions at once over buckets of cost. The
supposition is exact for linear models and a good local guide for others. It only proposes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._search.batched.effects import HEADROOM, Options
from cf_fairness_plugin._search.regions import Regions


@dataclass(frozen=True)
class Plans:
    """For each region and bucket of cost, the best combination. Empty buckets cost infinity."""

    cost: FloatArray
    margin: FloatArray
    choice: IntArray
    """By feature, region and bucket: the plan's position among the options."""
    changed: BoolArray
    """In the same shape, whether that option is a change."""

    def points(
        self, regions: Regions, options: list[Options], owner: IntArray, bucket: IntArray
    ) -> FloatArray:
        """These plans as points."""
        points = regions.start[owner]
        for at in np.flatnonzero(self.changed.any(axis=(1, 2))):
            option = options[at]
            points[:, option.feature] = option.values[owner, self.choice[at, owner, bucket]]
        return points


def combine(
    regions: Regions, options: list[Options], at_start: FloatArray, bound: FloatArray, buckets: int
) -> Plans:
    """The plans with the most margin for their cost, up to a little above the finite `bound`."""
    n, top = len(regions), np.maximum(bound, 1e-300) * HEADROOM
    # Within a bucket, cost is traded for margin at the rate that the bound implies.
    rate = np.maximum(-at_start, 0) / np.maximum(top, 1e-50)
    # Under `max_features`, there is a layer of buckets for each number of features changed.
    layers = 1 + min(regions.space.max_features or 0, len(options))
    states, spare, trail = layers * buckets, regions.spare_changes, []
    cost, margin = np.full((n, states), np.inf), np.zeros((n, states))
    merit = np.full(n * states, -np.inf)
    cost[:, 0], margin[:, 0], merit[::states] = 0, at_start, at_start
    for at, option in enumerate(options):
        owner, place = _efficient(option)
        if not len(owner):
            continue
        total = cost[owner] + option.cost[owner, place, None]
        fits, adds = total <= top[owner, None], ~regions.forced[:, option.feature] & (layers > 1)
        if layers > 1:
            fits &= np.arange(states) // buckets + adds[owner, None] <= spare[owner, None]
        pair, source = fits.nonzero()
        owner, place, total = owner[pair], place[pair], total[pair, source]
        reached = margin[owner, source] + option.gain[owner, place]
        slot = owner * states + np.ceil(total / top[owner] * (buckets - 1)).astype(np.intp)
        if layers > 1:
            slot += (source // buckets + adds[owner]) * buckets
        offered = reached - rate[owner] * total
        wins = (offered > merit[slot]).nonzero()[0]
        np.maximum.at(merit, slot[wins], offered[wins])
        wins = wins[offered[wins] == merit[slot[wins]]]
        winner = np.full(n * states, -1)
        np.maximum.at(winner, slot[wins], wins)
        slot = (winner >= 0).nonzero()[0]
        wins = winner[slot]
        cost.flat[slot], margin.flat[slot] = total[wins], reached[wins]
        winner[slot] = np.arange(len(slot))
        trail.append((at, winner, owner[wins] * states + source[wins], place[wins]))

    # Each plan is traced back through the features, to find the options that it took.
    start = regions.start[:, [option.feature for option in options]]
    stay = [(one.values == start[:, at, None]).argmax(axis=1) for at, one in enumerate(options)]
    choice = np.repeat(stay, states, axis=1)
    changed, state = np.zeros(choice.shape, dtype=bool), np.arange(n * states)
    for at, winner, parent, place in reversed(trail):
        changed[at] = winner[state] >= 0
        wins = winner[state[changed[at]]]
        choice[at, changed[at]], state[changed[at]] = place[wins], parent[wins]
    return Plans(cost, margin, choice.reshape(-1, n, states), changed.reshape(-1, n, states))


def _efficient(option: Options) -> tuple[IntArray, IntArray]:
    """The options that gain more than every cheaper one, and than no change."""
    order, row = option.cost.argsort(axis=1, kind="stable"), np.arange(len(option.cost))[:, None]
    gain = np.where(np.isfinite(option.cost), option.gain, 0)[row, order]
    record = np.zeros(gain.shape)
    record[:, 1:] = gain[:, :-1]
    owner, rank = (gain > np.maximum.accumulate(record, axis=1)).nonzero()
    return owner, order[owner, rank]


def trim(
    regions: Regions, options: list[Options], plans: Plans, aims: FloatArray
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Move one number of each plan between two measured values, to leave just the margin aimed at.

    `aims` has a row for each aim and a column for each region. The results are by aim, region and
    plan: the cost afterwards (infinite if it misses), the feature moved (or -1) and its value.
    """
    lacking = aims[:, :, None] - plans.margin
    cost = np.where(lacking <= 0, plans.cost, np.inf)
    moved, value = np.full(cost.shape, -1), np.zeros(cost.shape)
    room = plans.changed.sum(axis=0) < regions.spare_changes[:, None]
    filled, sides = np.isfinite(plans.cost), np.array([[-1], [1]])
    # A feature that no plan finds worth changing is not worth a part of a change either.
    worth = plans.changed.any(axis=2)
    for at in np.flatnonzero(worth.any(axis=1)):
        option = options[at]
        j, feature = option.feature, regions.space.features[option.feature]
        if feature.categorical:
            continue
        # Leaving a special value costs the same however far one goes.
        usable = filled & (room | plans.changed[at]) & (worth[at] & ~regions.flat[:, j])[:, None]
        owner, plan = usable.nonzero()
        here = plans.choice[at, owner, plan]
        there = np.minimum(np.maximum(here + sides, 0), option.values.shape[1] - 1)
        rise = option.gain[owner, there] - option.gain[owner, here]
        rise[np.isinf(option.cost[owner, there])] = 0
        lacks = lacking[:, None, owner, plan]
        aim, side, cell = np.where(lacks > 0, lacks < rise, (rise < lacks) & (lacks < 0)).nonzero()
        if not len(aim):
            continue
        owner, plan, here, there = owner[cell], plan[cell], here[cell], there[side, cell]
        origin, end, rise = (
            option.values[owner, here],
            option.values[owner, there],
            rise[side, cell],
        )
        wanted = origin + lacking[aim, owner, plan] / rise * (end - origin)
        above, below = feature.index_span(wanted, wanted)
        # Round towards the side with more margin.
        new = feature.value_at(np.where((rise > 0) == (side > 0), above, below))
        extra = option.cost[owner, there] - option.cost[owner, here]
        # A cost may be far from linear between two values, so the share is taken in cost.
        own = origin if regions.are_shared else regions.members[owner, j]
        paid, far, near = feature.cost(own, np.array([new, end, origin]))
        share = (paid - near) / np.where(far == near, 1, far - near)
        total = plans.cost[owner, plan] + extra * share
        allowed = (new >= regions.low[owner, j]) & (new <= regions.high[owner, j])
        allowed &= ~feature.is_special(new)
        for one in (0, 1):
            better = (allowed & (side == one) & (total < cost[aim, owner, plan])).nonzero()[0]
            won = aim[better], owner[better], plan[better]
            cost[won], moved[won], value[won] = total[better], j, new[better]
    return cost, moved, value
