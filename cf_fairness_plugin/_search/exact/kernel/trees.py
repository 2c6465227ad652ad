"""A sum of trees on a box: its value at the corner, and a bound on how far it can change."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._core.compiled import inlined, inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    LEVELS,
    Layout,
    Record,
    Records,
    Scratch,
    TreeScratch,
)


@inlined
def _goes_left(node: Record, members: BoolArray, cell: int) -> bool:
    inside = node.first <= cell <= node.last
    return bool(inside and (node.table < 0 or members[node.table + cell - node.first]))


@inner
def leaf_of(nodes: Records, members: BoolArray, at: int, point: Records) -> int:
    """The leaf below a node that the corner of `point` falls in."""
    while nodes[at].left >= 0:
        node = nodes[at]
        at = node.left if _goes_left(node, members, point[node.feature].at_cell) else node.right
    return at


@inlined
def _cheapest_across(
    node: Record,
    members: BoolArray,
    side: Record,
    prices: FloatArray,
    left: bool,
    is_scattered: bool,
) -> tuple[int, float]:
    """The cheapest cell of the box on the other side of a split than the corner, and its price."""
    low, high, cell, price = side.low_cell, side.high_cell, -1, np.inf
    if not left:
        low, high = max(low, node.first), min(high, node.last)
    if is_scattered:
        for at in range(low, high + 1):
            if prices[at] < price and _goes_left(node, members, at) != left:
                cell, price = at, prices[at]
    elif left:
        cell = node.last + 0
        while cell < high and price == np.inf:
            cell += 1
            price = prices[cell]
    else:
        cell = high + 1
        while cell > low and price == np.inf:
            cell -= 1
            price = prices[cell]
    return cell, price


@inner
def scan(
    layout: Layout,
    axes: Records,
    view: Records,
    score: Record,
    scratch: Scratch,
    place: tuple[int, int],
    room: float,
    spare: int,
    downwards: int,
) -> None:
    """Visit the leaves that cost less than `room` more than the corner, with `spare` more changes.

    Trees with one such leaf are settled. In each other tree, moves get credit until those that a
    leaf needs have as much as it gains. `place` is that of the box on the stack, and that of the
    score. This fills in the score's results and `TreeScratch.gains`.
    """
    nodes, extremes, members, work = layout.nodes, layout.extremes, layout.members, scratch.trees
    progress, live = scratch.stack.progress[place], scratch.stack.live[place[0]]
    prices, gains, credits, moves, turns = (
        work.prices[downwards],
        work.gains,
        work.credits,
        work.moves,
        work.turns,
    )
    for index in range(len(moves)):
        move = moves[index]
        move.tree, move.seen, move.weight, move.heaviest = -1, -1, 0.0, 0.0
    value, change, per_level = progress.settled, 0.0, LEVELS / room
    kept, visits, stamp = score.roots_from, 0, 0
    for tree in range(score.roots_from, score.roots_from + progress.live):
        turns[0].node = live[tree]
        last, count, touched, here, most = -1, 1, 0, 0.0, 0.0
        while last + 1 < count:
            last += 1
            turn, own, others, stamp = turns[last], 0.0, 0.0, stamp + 1
            at, dearest = turn.node, turns[turn.dearest]
            if last and downwards:
                own = most
            elif last:
                own, before = credits[dearest.move, dearest.level], last
                moves[dearest.move].seen = stamp
                while before:
                    other = turns[before]
                    if moves[other.move].seen != stamp:
                        moves[other.move].seen = stamp
                        others += credits[other.move, other.level]
                    before = other.earlier
            covered = here + own + others if last else -np.inf
            while nodes[at].left >= 0 and extremes[at, downwards] > covered:
                visits += 1
                node, parent = nodes[at], at
                j = node.feature
                side, axis = view[j], axes[j]
                left = _goes_left(node, members, side.at_cell)
                at = node.left if left else node.right
                cell, price = _cheapest_across(node, members, side, prices, left, axis.is_scattered)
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
                new.move = 2 * j + (cell < side.at_cell and not axis.is_scattered)
                new.level = min(int(max(price * per_level, 0.0)), LEVELS - 1)
                new.dearest = turn.dearest if last and dearest.price >= price else count
                new.earlier, new.changes, new.price, new.total = (
                    last,
                    turn.changes + fresh,
                    price,
                    total,
                )
                count += 1
            if last == 0:
                here = extremes[at, downwards]
                value += extremes[at, 0]
                if count == 1:
                    progress.settled += extremes[at, 0]
                continue
            most = max(most, extremes[at, downwards] - here)
            lacking = extremes[at, downwards] - covered
            if lacking <= 0:
                continue
            move, level = moves[dearest.move], dearest.level
            if move.tree < 0 and not downwards:
                for index in range(LEVELS):
                    gains[dearest.move, index] = 0.0
            if move.tree != tree:
                move.tree, moves[touched].touched, touched = tree, dearest.move, touched + 1
            # A far leaf is a slightly better place to split, since it leaves less to spend.
            merit = (own + lacking + others) * (1 + level / LEVELS)
            move.weight += lacking
            if merit > move.heaviest:
                move.heaviest, move.cell = merit, dearest.cell
            for index in range(level, 0 if downwards else LEVELS):
                credits[dearest.move, index] = max(credits[dearest.move, index], own + lacking)
        change += most
        for position in range(0 if downwards else touched):
            row = moves[position].touched
            for index in range(LEVELS):
                gains[row, index] += credits[row, index]
                credits[row, index] = 0.0
    progress.live, score.merit, score.split_feature = kept - score.roots_from, 0.0, -1
    for index in range(len(moves)):
        move = moves[index]
        if move.weight > score.merit:
            score.merit, score.split_feature, score.split_cell = move.weight, index // 2, move.cell
    score.value, score.error, score.change = score.bias + value, 0.0, change
    scratch.state[0].allowance -= visits


@inner
def most_gain(
    axes: Records, view: Records, work: TreeScratch, spare: int, least_share: float
) -> float:
    """The most that the last scan's gains add up to, when the levels are shared among features.

    The parts of derived columns and conditions go first, since all that they spend together is
    what moves a derived column, and the conditions need `least_share` of the room.
    """
    gains, best, before = work.gains, work.best[0], work.best[1]
    for level in range(LEVELS):
        best[level] = 0.0
    changed, largest = 0.0, 0.0
    for stage in range(3):
        for j in range(len(axes)):
            axis, up, down = axes[j], work.moves[2 * j].tree >= 0, work.moves[2 * j + 1].tree >= 0
            if stage != (0 if axis.is_part else 1 if axis.is_derived else 2) or not (up or down):
                continue
            for level in range(LEVELS):
                before[level] = best[level]
            most = 0.0
            for given in range(LEVELS):
                gain = max(
                    gains[2 * j, given] if up else 0.0, gains[2 * j + 1, given] if down else 0.0
                )
                if stage == 1:
                    best[given] += gain
                elif gain > most:
                    for rest in range(LEVELS - given):
                        best[given + rest] = max(best[given + rest], before[rest] + gain)
                most = gain
            if view[j].at == axis.own and stage != 1:
                largest = max(largest, most)
            else:
                changed += most
        for level in range(int(least_share * LEVELS) if stage == 1 else 0):
            best[level] = -np.inf
    return float(min(best[LEVELS - 1], changed + spare * largest))
