"""Branch and bound on boxes of cells, for one person and a sum of trees.

Cells are numbered through all features. A box has an interval of cells for each feature, and its
cheapest point has one cell for each. `docs/exact.md` describes the method.

Numba sees a change only in the file of the function that is called, so these stay together.
It compiles a function again for each type of argument, which casts of constants prevent.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cf_fairness_plugin._search.exact.compiled import compiled, inner
from cf_fairness_plugin._search.exact.layout import DEPTH, LEVELS, Forest, Scratch

FEATURE, FIRST, LAST, LEFT, RIGHT, TABLE = range(6)
"""A node's columns. Cells from FIRST to LAST go left, or with a TABLE only those marked there."""
LOW, HIGH, AT, FLOOR, CEILING = range(5)
"""A box's rows. While a rejected point beyond AT is known, the trees are asked about AT clipped
to FLOOR and CEILING, which is where going further than any point of the box also leads."""
_NODE_WORK = 100
"""What a box costs beside its trees, in visits to a tree's node."""
_CHEAPER = 1 - 1e-12


@inner
def _leaf(nodes: Any, tables: Any, node: Any, point: Any) -> Any:
    """The leaf below `node` that a point of cells falls in."""
    while nodes[node, LEFT] >= 0:
        cell, table = point[nodes[node, FEATURE]], nodes[node, TABLE]
        left = nodes[node, FIRST] <= cell <= nodes[node, LAST]
        left = left and (table < 0 or tables[table + cell - nodes[node, FIRST]] > 0)
        node = nodes[node, LEFT if left else RIGHT]
    return node


@inner
def _scan(
    forest: Forest, work: Scratch, top: Any, cost: Any, room: float, spare: int, side: Any
) -> tuple[float, float, int, int, int]:
    """Visit the leaves of `work.seen` that cost less than `room` more than its cheapest point.

    Trees with one such leaf are settled. Each leaf's gain, upwards for side 0, goes to the feature
    and direction that costs most to reach it. Returns the point's score, the sum of each tree's
    best gain, the feature and cell to split at, and the number of nodes visited.
    """
    nodes, value, extreme, tables = forest.nodes, forest.value, forest.extreme, forest.tables
    view, paid, live, two_way = work.seen, work.paid, work.live, forest.two_way
    gains, tree_gains, touched, pending = work.gains, work.tree_gains, work.touched, work.pending
    # A step is a turn away from the point: its node, feature, cell, the step before it, the
    # dearest step so far, and the features newly changed. Its prices are its own and the total.
    steps, prices = work.steps, work.prices
    for group in range(len(gains)):
        for level in range(LEVELS):
            gains[group, level] = 0.0
    score, hope, merit, split, target = work.settled[top], 0.0, -1.0, -1, -1
    kept, visits, per_level = 0, _NODE_WORK, LEVELS / room
    for tree in range(work.sizes[top]):
        steps[0, 0], pending[0] = live[top, tree], 0
        count, waiting, groups, here, most = 1, 1, 0, 0.0, 0.0
        while waiting:
            waiting -= 1
            step = pending[waiting]
            node = steps[step, 0]
            while nodes[node, LEFT] >= 0 and (step == 0 or extreme[node, side] > here):
                visits += 1
                j, first, last = nodes[node, FEATURE], nodes[node, FIRST], nodes[node, LAST]
                at, low, high, table = view[AT, j], view[LOW, j], view[HIGH, j], nodes[node, TABLE]
                left = first <= at <= last and (table < 0 or tables[table + at - first] > 0)
                parent, node = node, nodes[node, LEFT if left else RIGHT]
                # The cheapest cell of the box on the other side.
                cell, price = -1, np.inf
                if not left:
                    low, high = max(low, first), min(high, last)
                if two_way[j]:
                    for c in range(low, high + 1):
                        inside = first <= c <= last and (table < 0 or tables[table + c - first] > 0)
                        if inside != left and cost[c] < price:
                            cell, price = c, cost[c]
                elif left:
                    cell = last + 1
                    while cell <= high and price == np.inf:
                        cell, price = cell + 1, cost[cell]
                    cell -= 1
                else:
                    cell = high
                    while cell >= low and price == np.inf:
                        cell, price = cell - 1, cost[cell]
                    cell += 1
                price -= paid[j]
                if price >= room:
                    continue
                before, earlier, fresh = step, 0.0, view[FLOOR, j]
                while before:
                    if steps[before, 1] == j:
                        earlier, fresh = max(earlier, prices[before, 0]), 0
                    before = steps[before, 3]
                total = prices[step, 1] + max(price - earlier, 0.0)
                if total >= room or steps[step, 5] + fresh > spare:
                    continue
                if count == 1:
                    live[top, kept], kept = parent, kept + 1
                    if split < 0:
                        split, target = j, cell
                dearest = steps[step, 4]
                steps[count, 0] = nodes[parent, RIGHT if left else LEFT]
                steps[count, 1], steps[count, 2], steps[count, 3] = j, cell, step
                steps[count, 4] = dearest if step and prices[dearest, 0] >= price else count
                steps[count, 5] = steps[step, 5] + fresh
                prices[count, 0], prices[count, 1] = price, total
                pending[waiting], waiting, count = count, waiting + 1, count + 1
            if step == 0:
                here, score = extreme[node, side], score + value[node]
                if count == 1:
                    work.settled[top] += value[node]
            elif extreme[node, side] > here:
                gain, dearest = extreme[node, side] - here, steps[step, 4]
                j, cell, share = (
                    steps[dearest, 1],
                    steps[dearest, 2],
                    prices[dearest, 0] * per_level,
                )
                group = 2 * j + (cell < view[AT, j] and not two_way[j])
                if not touched[1, group]:
                    touched[0, groups], touched[1, group], groups = group, 1, groups + 1
                level = min(int(share), LEVELS - 1)
                tree_gains[group, level] = max(tree_gains[group, level], gain)
                most = max(most, gain)
                if gain * (share + 2) > merit:
                    merit, split, target = gain * (share + 2), j, cell
        hope += most
        for position in range(groups):
            group, gain = touched[0, position], 0.0
            touched[1, group] = 0
            for level in range(LEVELS):
                gain = max(gain, tree_gains[group, level])
                gains[group, level] += gain
                tree_gains[group, level] = 0.0
    work.sizes[top] = kept
    return score, hope, split, target, visits


@inner
def _within_reach(work: Scratch, spare: int, needed: float) -> bool:
    """Whether some sharing of the levels among the features gains what is needed."""
    gains, best = work.gains, work.best
    for level in range(LEVELS):
        best[level] = 0.0
    changed, largest = 0.0, 0.0
    for j in range(len(work.paid)):
        most = max(gains[2 * j, LEVELS - 1], gains[2 * j + 1, LEVELS - 1])
        if most == 0:
            continue
        if work.seen[FLOOR, j]:
            largest = max(largest, most)
        else:
            changed += most
        for level in range(LEVELS - 1, -1, -1):
            total = 0.0
            for given in range(level + 1):
                gain = max(gains[2 * j, given], gains[2 * j + 1, given])
                total = max(total, best[level - given] + gain)
            best[level] = total
    return bool(min(best[LEVELS - 1], changed + spare * largest) >= needed)


@inner
def _restart(forest: Forest, work: Scratch, top: Any) -> None:
    work.sizes[top], work.settled[top] = len(forest.roots), 0.0
    for tree in range(len(forest.roots)):
        work.live[top, tree] = forest.roots[tree]


@inner
def _split(work: Scratch, top: Any, j: int, target: int, cost: Any, ordered: Any) -> None:
    """Put the part of a box from `target` outwards on top of the rest."""
    boxes = work.boxes
    for row in range(5):
        for feature in range(boxes.shape[2]):
            boxes[top + 1, row, feature] = boxes[top, row, feature]
    for tree in range(work.sizes[top]):
        work.live[top + 1, tree] = work.live[top, tree]
    work.sizes[top + 1], work.settled[top + 1] = work.sizes[top], work.settled[top]
    if target > boxes[top, AT, j]:
        boxes[top, HIGH, j], boxes[top + 1, LOW, j] = target - 1, target
    else:
        boxes[top, LOW, j], boxes[top + 1, HIGH, j] = target + 1, target
    at = target
    if not ordered:
        for cell in range(boxes[top + 1, LOW, j], boxes[top + 1, HIGH, j] + 1):
            at = cell if cost[cell] < cost[at] else at
    boxes[top + 1, AT, j] = at


@compiled
def find_rejected(
    forest: Forest, work: Scratch, point: Any, far: Any, allowance: int
) -> tuple[int, int]:
    """Look for a rejected point from `point` to `far`, and leave it in `work.seen[AT]`.

    Returns 1 if there is one, 0 if not and -1 if the allowance ran out, and what is left of that.
    """
    boxes, view, top, width = work.boxes, work.seen, np.int64(DEPTH), len(point)
    for j in range(width):
        boxes[top, LOW, j], boxes[top, HIGH, j] = min(point[j], far[j]), max(point[j], far[j])
        boxes[top, AT, j], work.paid[j], view[FLOOR, j] = point[j], 0.0, 0
    _restart(forest, work, top)
    while top >= DEPTH:
        if allowance <= 0 or top + 1 == len(boxes):
            return -1, allowance
        for row in range(3):
            for j in range(width):
                view[row, j] = boxes[top, row, j]
        score, hope, j, target, visits = _scan(
            forest, work, top, forest.inhabited, np.inf, width, np.int64(1)
        )
        allowance -= visits
        if score < forest.low:
            return 1, allowance
        if score - hope >= forest.low or j < 0:
            top -= 1
        else:
            _split(work, top, j, target, forest.inhabited, np.bool_(True))
            top += 1
    return 0, allowance


@inner
def _is_refused(forest: Forest, point: Any, refused: Any) -> bool:
    for leaves in refused:
        same = True
        for tree in range(len(leaves)):
            leaf = _leaf(forest.nodes, forest.tables, forest.roots[tree], point)
            same = same and leaf == leaves[tree]
        if same:
            return True
    return False


@compiled
def search_below(
    forest: Forest,
    work: Scratch,
    root: Any,
    home: Any,
    cost: Any,
    far: Any,
    refused: Any,
    most_changes: int,
    limit: float,
    allowance: int,
    answer: Any,
) -> tuple[float, float, int]:
    """Put in `answer` the cheapest point of the box `root` that holds and costs less than `limit`.

    `home` is the cell that changes nothing, `far` the cell that going further than each cell leads
    to, and `refused` the leaves of points to pass over. Returns the point's cost, a bound on all
    that was left unsearched, and what is left of the allowance.
    """
    boxes, view, width = work.boxes, work.seen, len(home)
    top, best, unsearched = np.int64(0), np.inf, np.inf
    for j in range(width):
        for row in range(3):
            boxes[0, row, j] = root[row, j]
        boxes[0, FLOOR, j], boxes[0, CEILING, j] = 0, len(cost)
    _restart(forest, work, top)
    reach = work.reach
    while top >= 0:
        box, spent, spare, shifted, goes_on = boxes[top], 0.0, most_changes, False, False
        for j in range(width):
            at = box[AT, j]
            for row in range(3):
                view[row, j] = min(max(box[row, j], box[FLOOR, j]), box[CEILING, j])
            # The view's last row marks the features that would count as a new change.
            view[FLOOR, j] = forest.counted[j] and at == home[j]
            spare -= forest.counted[j] and at != home[j]
            work.paid[j], spent, reach[j] = cost[at], spent + cost[at], far[at]
            shifted |= box[FLOOR, j] > 0 or box[CEILING, j] < len(cost)
            goes_on |= far[at] != at
        if spent >= limit or spare < 0:
            top -= 1
            continue
        if allowance <= 0 or top + 1 == DEPTH:
            top, unsearched = top - 1, min(unsearched, spent)
            continue
        side = np.int64(0)
        if forest.high < np.inf:
            score = work.settled[top]
            for tree in range(work.sizes[top]):
                node = np.int64(work.live[top, tree])
                score += forest.value[_leaf(forest.nodes, forest.tables, node, view[AT])]
            side = np.int64(score > forest.high)
        score, hope, j, target, visits = _scan(forest, work, top, cost, limit - spent, spare, side)
        allowance -= visits
        needed = max(forest.low - score, score - forest.high)
        if needed > 0:
            if hope < needed or not _within_reach(work, spare, needed):
                j = -1
        elif _is_refused(forest, box[AT], refused):
            if shifted:
                for j in range(width):
                    box[FLOOR, j], box[CEILING, j] = 0, len(cost)
                _restart(forest, work, top)
                continue
        else:
            rejected = 0
            if goes_on or shifted:
                rejected, allowance = find_rejected(forest, work, box[AT], reach, allowance)
            if rejected < 0:
                top, unsearched = top - 1, min(unsearched, spent)
            elif not rejected:
                top, best, limit = top - 1, spent, spent * _CHEAPER
                for j in range(width):
                    answer[j] = box[AT, j]
            else:
                _restart(forest, work, top)
                for j in range(width):
                    at, beyond = box[AT, j], view[AT, j]
                    # Values on the other side of the person's own do not lead there.
                    if box[LOW, j] < at < beyond or beyond < at < box[HIGH, j]:
                        _split(work, top, j, at + (1 if beyond < at else -1), cost, np.bool_(False))
                        top += 1
                        break
                else:
                    for j in range(width):
                        at, beyond = box[AT, j], view[AT, j]
                        box[FLOOR, j] = beyond if beyond > at else 0
                        box[CEILING, j] = beyond if beyond < at else len(cost)
            continue
        if j < 0:
            top -= 1
        else:
            _split(work, top, j, target, cost, forest.ordered[j])
            top += 1
    return best, unsearched, allowance
