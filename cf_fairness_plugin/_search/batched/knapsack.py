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
    choice: list[IntArray]
    """For each feature, each plan's position among the options."""
    changed: BoolArray
    """By feature, region and bucket: whether that option is a change."""

    def points(
        self, regions: Regions, options: list[Options], owner: IntArray, bucket: IntArray
    ) -> FloatArray:
        """These plans as points."""
        points = regions.start[owner]
        for at in np.flatnonzero(self.changed.any(axis=(1, 2))):
            option = options[at]
            points[:, option.feature] = option.values[owner, self.choice[at][owner, bucket]]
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
    cost[:, 0], margin[:, 0] = 0, at_start
    for option in options:
        stay = (option.values == regions.start[:, option.feature, None]).argmax(axis=1)
        parent, choice = np.tile(np.arange(states), n), np.repeat(stay, states)
        owner, place = _efficient(option)
        total = cost[owner] + option.cost[owner, place, None]
        fits, adds = total <= top[owner, None], ~regions.forced[:, option.feature] & (layers > 1)
        if layers > 1:
            fits &= np.arange(states) // buckets + adds[owner, None] <= spare[owner, None]
        pair, source = np.nonzero(fits)
        owner, place, total = owner[pair], place[pair], total[pair, source]
        reached = margin[owner, source] + option.gain[owner, place]
        slot = owner * states + (source // buckets + adds[owner]) * buckets
        slot += np.ceil(total / top[owner] * (buckets - 1)).astype(np.intp)
        merit = reached - rate[owner] * total
        filled = np.isfinite(cost)
        held = np.where(filled, margin - rate[:, None] * np.where(filled, cost, 0), -np.inf).ravel()
        most = held.copy()
        np.maximum.at(most, slot, merit)
        winner = np.full(n * states, -1)
        wins = np.flatnonzero((merit == most[slot]) & (merit > held[slot]))
        np.maximum.at(winner, slot[wins], wins)
        slot, wins = np.flatnonzero(winner >= 0), winner[winner >= 0]
        cost.flat[slot], margin.flat[slot] = total[wins], reached[wins]
        parent[slot], choice[slot] = source[wins], place[wins]
        trail.append((parent.reshape(n, states), choice.reshape(n, states)))

    at, choices = np.tile(np.arange(states), (n, 1)), []
    for parents, chosen in reversed(trail):
        choices.append(np.take_along_axis(chosen, at, axis=1))
        at = np.take_along_axis(parents, at, axis=1)
    choices.reverse()
    changed = [
        np.take_along_axis(option.values, choice, axis=1) != regions.start[:, option.feature, None]
        for option, choice in zip(options, choices, strict=True)
    ]
    return Plans(cost, margin, choices, np.array(changed))


def _efficient(option: Options) -> tuple[IntArray, IntArray]:
    """The options that gain more than every cheaper one."""
    order = np.argsort(option.cost, axis=1, kind="stable")
    gain = np.take_along_axis(np.where(np.isfinite(option.cost), option.gain, 0), order, axis=1)
    record = np.maximum.accumulate(np.hstack([np.zeros((len(gain), 1)), gain[:, :-1]]), axis=1)
    owner, rank = np.nonzero(gain > record)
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
    filled, direction = np.isfinite(plans.cost), np.sign(lacking)
    room = plans.changed.sum(axis=0) < regions.spare_changes[:, None]
    # A feature that no plan finds worth changing is not worth a part of a change either.
    for at in np.flatnonzero(plans.changed.any(axis=(1, 2))):
        option, choice = options[at], plans.choice[at]
        j, feature = option.feature, regions.space.features[option.feature]
        if feature.categorical or option.values.shape[1] < 2:
            continue
        gain = np.take_along_axis(option.gain, choice, axis=1)
        # Leaving a special value costs the same however far one goes.
        usable = filled & (room | plans.changed[at]) & ~regions.flat[:, j, None]
        for side in (-1, 1):
            beside = np.clip(choice + side, 0, option.values.shape[1] - 1)
            rise = np.take_along_axis(option.gain, beside, axis=1) - gain
            fits = usable & np.isfinite(np.take_along_axis(option.cost, beside, axis=1))
            fits = fits & (np.sign(rise) == direction) & (np.abs(lacking) < np.abs(rise))
            aim, owner, plan = np.nonzero(fits)
            if not len(aim):
                continue
            here, there = choice[owner, plan], beside[owner, plan]
            origin, end = option.values[owner, here], option.values[owner, there]
            wanted = origin + lacking[aim, owner, plan] / rise[owner, plan] * (end - origin)
            above, below = feature.index_span(wanted, wanted)
            # Round towards the side with more margin.
            new = feature.value_at(np.where((rise[owner, plan] > 0) == (side > 0), above, below))
            extra = option.cost[owner, there] - option.cost[owner, here]
            # A cost may be far from linear between two values, so the share is taken in cost.
            own = origin if regions.are_shared else regions.members[owner, j]
            paid, far, near = feature.cost(own, np.array([new, end, origin]))
            share = (paid - near) / np.where(far == near, 1, far - near)
            total = plans.cost[owner, plan] + extra * share
            better = (total < cost[aim, owner, plan]) & ~feature.is_special(new)
            better &= (new >= regions.low[owner, j]) & (new <= regions.high[owner, j])
            cell = aim[better], owner[better], plan[better]
            cost[cell], moved[cell], value[cell] = total[better], j, new[better]
    return cost, moved, value
