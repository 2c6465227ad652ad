"""A sum of trees on a box: its value at the corner, and a bound on how far it can change."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._search.exact.kernel.arrays import LEVELS, Record, Records, TreeScratch
from cf_fairness_plugin._search.exact.kernel.compiled import inner


@inner
def leaf_of(nodes: Records, members: BoolArray, at: int, point: Records) -> int:
    """The leaf below a node that the corner of `point` falls in."""
    while nodes[at].left >= 0:
        node = nodes[at]
        cell = point[node.feature].at_cell
        left = node.first <= cell <= node.last
        left = left and (node.table < 0 or members[node.table + cell - node.first])
        at = node.left if left else node.right
    return at


@inner
def scan(
    nodes: Records,
    extremes: FloatArray,
    members: BoolArray,
    axes: Records,
    view: Records,
    score: Record,
    progress: Record,
    live: NDArray[np.int32],
    work: TreeScratch,
    room: float,
    spare: int,
    downwards: int,
) -> int:
    """Visit the leaves that cost less than `room` more than the corner, with `spare` more changes.

    Trees with one such leaf are settled. Each leaf's gain goes to the move that costs most to
    reach it. This fills in the score's results and `work.gains`, and returns the nodes visited.
    """
    prices, gains, tree_gains = work.prices[downwards], work.gains, work.tree_gains
    touched, turns = work.touched, work.turns
    for move in range(len(gains)):
        for level in range(LEVELS):
            gains[move, level] = 0.0
    value, change, merit = progress.settled, 0.0, 0.0
    score.split_feature, kept, visits, per_level = -1, score.roots_from, 0, LEVELS / room
    for tree in range(score.roots_from, score.roots_from + progress.live):
        turns[0].node, turns[0].waiting = live[tree], 0
        count, waiting, moves, here, most = 1, 1, 0, 0.0, 0.0
        while waiting:
            waiting -= 1
            last = turns[waiting].waiting
            turn = turns[last]
            at = turn.node
            while nodes[at].left >= 0 and (last == 0 or extremes[at, downwards] > here):
                visits += 1
                node, parent = nodes[at], at
                j, first, end, table = node.feature, node.first, node.last, node.table
                side = view[j]
                own, low, high = side.at_cell, side.low_cell, side.high_cell
                left = first <= own <= end and (table < 0 or members[table + own - first])
                at = node.left if left else node.right
                # Find the cheapest cell of the box on the other side.
                cell, price, axis = -1, np.inf, axes[j]
                if not left:
                    low, high = max(low, first), min(high, end)
                if axis.is_scattered:
                    for c in range(low, high + 1):
                        inside = first <= c <= end and (table < 0 or members[table + c - first])
                        if inside != left and prices[c] < price:
                            cell, price = c, prices[c]
                elif left:
                    cell = end
                    while cell < high and price == np.inf:
                        cell += 1
                        price = prices[cell]
                else:
                    cell = high + 1
                    while cell > low and price == np.inf:
                        cell -= 1
                        price = prices[cell]
                price -= side.paid
                if price >= room:
                    continue
                # A derived column's price may be the very money that is spent on its parts.
                before, extra = last, 0.0 if axis.is_derived else price
                fresh = 1 if side.at == axis.own and not axis.is_derived else 0
                while before:
                    if turns[before].feature == j:
                        extra, fresh = min(extra, price - turns[before].price), 0
                    before = turns[before].earlier
                total = turn.total + max(extra, 0.0)
                if total >= room or turn.changes + fresh > spare:
                    continue
                if count == 1:
                    live[kept], kept = parent, kept + 1
                new = turns[count]
                new.node, new.feature, new.cell = node.right if left else node.left, j, cell
                new.dearest = turn.dearest if last and turns[turn.dearest].price >= price else count
                new.earlier, new.changes, new.price, new.total = (
                    last,
                    turn.changes + fresh,
                    price,
                    total,
                )
                turns[waiting].waiting, waiting, count = count, waiting + 1, count + 1
            if last == 0:
                here = extremes[at, downwards]
                value += extremes[at, 0]
                if count == 1:
                    progress.settled += extremes[at, 0]
            elif extremes[at, downwards] > here:
                gain, dearest = extremes[at, downwards] - here, turns[turn.dearest]
                j, share = dearest.feature, max(dearest.price * per_level, 0.0)
                move = 2 * j + (dearest.cell < view[j].at_cell and not axes[j].is_scattered)
                if not touched[1, move]:
                    touched[0, moves], touched[1, move], moves = move, 1, moves + 1
                level = min(int(share), LEVELS - 1)
                tree_gains[move, level] = max(tree_gains[move, level], gain)
                most = max(most, gain)
                if gain * (share + 2) > merit:
                    merit, score.split_feature, score.split_cell = (
                        gain * (share + 2),
                        j,
                        dearest.cell,
                    )
        change += most
        for position in range(moves):
            move, gain = touched[0, position], 0.0
            touched[1, move] = 0
            for level in range(LEVELS):
                gain = max(gain, tree_gains[move, level])
                gains[move, level] += gain
                tree_gains[move, level] = 0.0
    progress.live = kept - score.roots_from
    score.value, score.error, score.change, score.merit = score.bias + value, 0.0, change, merit
    return visits


@inner
def most_gain(
    axes: Records, view: Records, work: TreeScratch, spare: int, least_level: int
) -> float:
    """The most that the last scan's gains add up to, when the levels are shared among features.

    The parts of derived columns and conditions go first, since all that they spend together is
    what moves a derived column, and the conditions need `least_level` of it.
    """
    gains, best = work.gains, work.best
    for level in range(LEVELS):
        best[level] = 0.0
    changed, largest = 0.0, 0.0
    for stage in range(3):
        for j in range(len(axes)):
            axis = axes[j]
            if stage != (0 if axis.is_part else 1 if axis.is_derived else 2):
                continue
            most = max(gains[2 * j, LEVELS - 1], gains[2 * j + 1, LEVELS - 1])
            if most == 0:
                continue
            if view[j].at == axis.own and stage != 1:
                largest = max(largest, most)
            else:
                changed += most
            for level in range(LEVELS - 1, -1, -1):
                total = best[level] + max(gains[2 * j, level], gains[2 * j + 1, level])
                if stage != 1:
                    total = -np.inf
                    for given in range(level + 1):
                        gain = max(gains[2 * j, given], gains[2 * j + 1, given])
                        total = max(total, best[level - given] + gain)
                best[level] = total
        for level in range(least_level if stage == 1 else 0):
            best[level] = -np.inf
    return float(min(best[LEVELS - 1], changed + spare * largest))
