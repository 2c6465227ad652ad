"""A sum of trees on a box: its value at the corner, and a bound on how far it can change."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._core.compiled import inlined, inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    COST_BINS,
    Layout,
    Record,
    Records,
    Scratch,
    TreeScratch,
)

_FIXED_BINS = 12
"""Is added to each move's price when moves are ranked, so that a tiny one does not come first."""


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
def prune(layout: Layout, axes: Records, reached: Records, scratch: Scratch) -> None:
    """Copy the trees to `TreeScratch`, without the splits that all `reached` cells pass alike.

    The first split that remains below a node takes that node's place.
    """
    nodes, extremes, queue = scratch.trees.nodes, scratch.trees.extremes, scratch.trees.turns
    for root in layout.roots:
        queue[0].node, done, count = root, 0, 1
        while done < count:
            place = at = queue[done].node
            while layout.nodes[at].left >= 0:
                node = layout.nodes[at]
                axis, side = axes[node.feature], reached[node.feature]
                left = _goes_left(node, layout.members, side.low_cell)
                if (
                    axis.is_derived
                    or (axis.is_scattered and side.low_cell < side.high_cell)
                    or left != _goes_left(node, layout.members, side.high_cell)
                ):
                    queue[count].node, queue[count + 1].node = node.left, node.right
                    count += 2
                    break
                at = node.left if left else node.right
            nodes[place], done = layout.nodes[at], done + 1
            extremes[place, 0], extremes[place, 1] = layout.extremes[at, 0], layout.extremes[at, 1]
        for done in range(count - 1, -1, -1):
            place = queue[done].node
            left, right = nodes[place].left, nodes[place].right
            for column in range(2 if left >= 0 else 0):
                extremes[place, column] = max(extremes[left, column], extremes[right, column])
        scratch.state[0].allowance -= count


@inlined
def _open_gains(work: TreeScratch, move: int) -> None:
    """Clear a move's row of gains when a scan first needs it."""
    if not work.moves[move].has_gains:
        work.moves[move].has_gains = True
        for level in range(COST_BINS):
            work.gains[move, level] = 0.0


@inner
def _best_split(work: TreeScratch, score: Record, downwards: int) -> None:
    """Pick the move that can lose most or, going upwards, that gains most for its price."""
    score.merit, score.split_feature = 0.0, -1
    for index in range(len(work.moves)):
        move = work.moves[index]
        merit = move.weight
        if move.weight and not downwards:
            merit = 1e-300
            for level in range(COST_BINS):
                merit = max(merit, work.gains[index, level] / (_FIXED_BINS + level))
        if merit > score.merit:
            score.merit, score.split_feature, score.split_cell = merit, index // 2, move.cell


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
    if scratch.state[0].is_pruned:
        nodes, extremes = work.nodes, work.extremes
    progress, live = scratch.stack.progress[place], scratch.stack.live[place[0]]
    prices, credits, moves, turns = work.prices[downwards], work.credits, work.moves, work.turns
    for index in range(len(moves)):
        move = moves[index]
        move.tree, move.seen, move.weight, move.heaviest, move.has_gains = -1, -1, 0.0, 0.0, False
    value, change, per_level = progress.settled, 0.0, COST_BINS / room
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
                new.level = min(int(max(price * per_level, 0.0)), COST_BINS - 1)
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
            if move.tree != tree:
                move.tree, moves[touched].touched, touched = tree, dearest.move, touched + 1
            move.weight += lacking
            if lacking > move.heaviest:
                move.heaviest, move.cell = lacking, dearest.cell
            for index in range(level, 0 if downwards else COST_BINS):
                credits[dearest.move, index] = max(credits[dearest.move, index], own + lacking)
        change += most
        if downwards or count == 1:
            continue
        for position in range(touched):
            row = moves[position].touched
            _open_gains(work, row)
            for index in range(COST_BINS):
                work.gains[row, index] += credits[row, index]
                credits[row, index] = 0.0
        # Whoever spends more on a move than the tree's first turn costs has taken that turn.
        turn = turns[1]
        loss, axis = here - extremes[turn.node, 0], axes[turn.feature]
        if loss > 0 and not (axis.is_scattered or axis.is_derived):
            _open_gains(work, turn.move)
            for index in range(turn.level + 1, COST_BINS):
                work.gains[turn.move, index] -= loss
    progress.live = kept - score.roots_from
    _best_split(work, score, downwards)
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
    for level in range(COST_BINS):
        best[level] = 0.0
    changed, largest = 0.0, 0.0
    for stage in range(3):
        for j in range(len(axes)):
            axis, up, down = axes[j], work.moves[2 * j].has_gains, work.moves[2 * j + 1].has_gains
            if stage != (0 if axis.is_part else 1 if axis.is_derived else 2) or not (up or down):
                continue
            for level in range(COST_BINS):
                before[level] = best[level]
            most = 0.0
            for given in range(COST_BINS):
                gain = max(
                    gains[2 * j, given] if up else 0.0, gains[2 * j + 1, given] if down else 0.0
                )
                if stage == 1:
                    best[given] += gain
                elif gain > most:
                    for rest in range(COST_BINS - given):
                        best[given + rest] = max(best[given + rest], before[rest] + gain)
                most = max(most, gain)
            if view[j].at == axis.own and stage != 1:
                largest = max(largest, most)
            else:
                changed += most
        for level in range(int(least_share * COST_BINS) if stage == 1 else 0):
            best[level] = -np.inf
    return float(min(best[COST_BINS - 1], changed + spare * largest))
