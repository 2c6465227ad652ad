"""A multiple-choice knapsack for one person: one option for each feature, at the least cost.

An option is a stretch of a feature's values. Its hope is the least cost and the most gain of any
value in it, and its offer is what one of those values really costs and gains. Bounds come from
the hopes, by a Lagrange multiplier on the gain, and solutions from the offers.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cf_fairness_plugin._search.exact.compiled import compiled, inner

LEAST_COST, MOST_GAIN, COST, GAIN, CHANGES = range(5)
"""An option's columns. CHANGES is 0 for keeping the person's own value, and otherwise 1."""

TOLERANCE = 1e-5
"""What saves less than this share of the best cost is not looked for."""
DEAD, ALIVE, URGENT = range(3)
"""An option may be part of nothing cheaper, or may be, or is also what keeps the bound low."""
_DEPTH = 512
_MULTIPLIER_STEPS = 60


def workspace(width: int) -> tuple[Any, Any, Any]:
    """The working memory of `pack`, for this many features."""
    boxes, picks = np.empty((_DEPTH, 2, width), np.int64), np.empty((4, width), np.int64)
    return boxes, picks, np.empty((2, width))


@inner
def _choose(
    options: Any, box: Any, by_cost: float, by_gain: float, most: int, chosen: Any, scratch: Any
) -> tuple[float, float, float]:
    """Minimise the weighted cost less gain, with at most `most` changes.

    Returns the cost and gain chosen, and what it would lose to free one change for other use.
    """
    saving, staying, changes = scratch[0], scratch[1], 0
    for j in range(len(chosen)):
        best, stay, chosen[j], staying[j] = np.inf, np.inf, -1, -1
        for at in range(box[0, j], box[1, j]):
            worth = by_cost * options[at, LEAST_COST] - by_gain * options[at, MOST_GAIN]
            if not options[at, CHANGES]:
                stay, staying[j] = worth, at
            elif worth < best:
                best, chosen[j] = worth, at
        if chosen[j] < 0 and staying[j] < 0:
            return np.inf, -np.inf, 0.0
        saving[j] = stay - best
        if saving[j] <= 0:
            chosen[j], saving[j] = int(staying[j]), np.inf
        else:
            changes += 1
    lost = 0.0
    while changes >= most:
        weakest = 0
        for j in range(len(chosen)):
            weakest = j if saving[j] < saving[weakest] else weakest
        lost = saving[weakest]
        if changes == most:
            break
        if lost == np.inf:
            return np.inf, -np.inf, 0.0
        chosen[weakest], saving[weakest], changes = int(staying[weakest]), np.inf, changes - 1
    cost, gain = 0.0, 0.0
    for at in chosen:
        cost, gain = cost + options[at, LEAST_COST], gain + options[at, MOST_GAIN]
    return cost, gain, lost


@inner
def _offer(
    options: Any, starts: Any, chosen: Any, wanted: float, most: int, best: float, answer: Any
) -> float:
    """Keep in `answer` the best solution that differs from `chosen` in one feature at most."""
    cost, gain, changes = 0.0, 0.0, 0.0
    for at in chosen:
        cost, gain = cost + options[at, COST], gain + options[at, GAIN]
        changes += options[at, CHANGES]
    for j in range(len(chosen)):
        old = chosen[j]
        for at in range(starts[j], starts[j + 1]):
            if (
                cost + (options[at, COST] - options[old, COST]) < best
                and gain + (options[at, GAIN] - options[old, GAIN]) >= wanted
                and changes + options[at, CHANGES] - options[old, CHANGES] <= most
            ):
                best = cost + (options[at, COST] - options[old, COST])
                for other in range(len(chosen)):
                    answer[other] = at if other == j else chosen[other]
    return best


@inner
def _sparing(options: Any, box: Any, chosen: Any, price: float, spared: Any) -> None:
    """`chosen`, less the changes that only their hopes speak for, which would be tiny and many."""
    for j in range(len(chosen)):
        spared[j] = old = chosen[j]
        for at in range(box[0, j], box[1, j]):
            if not options[at, CHANGES]:
                wide = options[old, COST] > options[old, LEAST_COST]
                if wide and options[old, COST] > price * (options[old, GAIN] - options[at, GAIN]):
                    spared[j] = at


@compiled
def pack(
    options: Any,
    starts: Any,
    needed: float,
    wanted: float,
    most: int,
    best: float,
    allowance: int,
    answer: Any,
    alive: Any,
    work: Any,
) -> tuple[float, float, int]:
    """Look for offers that gain `wanted` for less than `best`, and bound all that gain `needed`.

    Feature j has the options from `starts[j]` up to the next. Each is marked in `alive`.
    Returns the best cost, the bound and the allowance left.
    """
    width = len(answer)
    boxes, picks, scratch = work
    short, enough, trial = picks[0], picks[1], picks[2]
    for j in range(width):
        boxes[0, 0, j], boxes[0, 1, j] = starts[j], starts[j + 1]
    top, floor = 0, np.inf
    while top >= 0:
        box, top = boxes[top], top - 1
        allowance -= starts[width] - starts[0]
        dear, gain, lost = _choose(options, box, 0.0, 1.0, most, enough, scratch)
        if gain < needed or dear == np.inf:
            continue
        cheap, little, lost = _choose(options, box, 1.0, 0.0, most, short, scratch)
        bound, price, shortfall = cheap, 0.0, needed - little
        for j in range(width):
            trial[j] = short[j]
            enough[j] = short[j] if little >= needed else enough[j]
        for _ in range(_MULTIPLIER_STEPS if little < needed else 0):
            price = max(dear - cheap, 0.0) / (gain - little)
            cost, gained, lost = _choose(options, box, 1.0, price, most, trial, scratch)
            bound = cost + price * (needed - gained)
            if bound >= min(best, (cheap + price * (needed - little)) * (1 - 1e-12)):
                break
            kept = enough if gained >= needed else short
            for j in range(width):
                kept[j] = trial[j]
            if gained >= needed:
                dear, gain = cost, gained
            else:
                cheap, little = cost, gained
        if bound < best:
            for row in range(2):
                _sparing(options, box, picks[row], price, picks[3])
                best = _offer(options, starts, picks[3], wanted, most, best, answer)
        if bound >= best * (1 - TOLERANCE):
            floor = min(floor, bound)
            continue
        # Branching closes the gap between the two choices, and only finer options the rest.
        split, widest, coarseness = -1, -1.0, 0.0
        for j in range(width):
            one, other = options[enough[j]], options[short[j]]
            coarseness += one[COST] - one[LEAST_COST] + price * (one[MOST_GAIN] - one[GAIN])
            if enough[j] != short[j] and abs(one[MOST_GAIN] - other[MOST_GAIN]) > widest:
                split, widest = j, abs(one[MOST_GAIN] - other[MOST_GAIN])
        if split >= 0 and dear - cheap > coarseness and allowance > 0 and top + 2 < _DEPTH:
            for j in range(width):
                boxes[top + 2, 0, j], boxes[top + 2, 1, j] = box[0, j], box[1, j]
            middle = (enough[split] + short[split] + 1) // 2
            box[1, split], boxes[top + 2, 0, split], top = middle, middle, top + 2
            continue
        floor = min(floor, bound)
        for j in range(width):
            now = options[trial[j]]
            worth = now[LEAST_COST] - price * now[MOST_GAIN] - (0.0 if now[CHANGES] else lost)
            # While hopes are far too bright, the best offer says more about the price of gain.
            rate = best / shortfall if 2 * bound < best < np.inf and shortfall > 0 else price
            real = now[COST] - rate * now[GAIN]
            for at in range(box[0, j], box[1, j]):
                more = options[at, LEAST_COST] - price * options[at, MOST_GAIN] - worth
                if bound + more < best or not options[at, CHANGES]:
                    urgent = options[at, LEAST_COST] - rate * options[at, MOST_GAIN] <= real
                    alive[at] = max(alive[at], URGENT if urgent or best == np.inf else ALIVE)
    return best, min(floor, best), allowance
