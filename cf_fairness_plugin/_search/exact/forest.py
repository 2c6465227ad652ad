"""Restate trees over the model's inputs as trees over the features' cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from cf_fairness_adapters.reading.forms import Trees, Unreadable
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, members_of
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.branch import FEATURE, FIRST, LAST, LEFT, RIGHT, TABLE
from cf_fairness_plugin._search.exact.cells import MOST_ENTRIES, Cells
from cf_fairness_plugin._search.exact.layout import Forest
from cf_fairness_plugin._search.exact.single import Structure


def splits_by_input(trees: Trees) -> dict[int, IntArray]:
    """The nodes that split on each input that is used."""
    inner = np.flatnonzero(trees.left >= 0)
    groups = members_of(trees.input[inner])
    return {at: inner[members] for at, members in enumerate(groups) if len(members)}


def cuts_of(trees: Trees, splits: dict[int, IntArray]) -> dict[int, FloatArray | None]:
    """Each input's thresholds, or None for one whose values are categories."""
    listed = set(trees.input[list(trees.categories)].tolist())
    return {
        at: None if at in listed else np.union1d(trees.threshold[nodes], trees.blanks.get(at, ()))
        for at, nodes in splits.items()
    }


def rounding(structure: Structure, trees: Trees) -> float:
    """The most that the model's own sum of leaves can differ from the true one."""
    leaves = np.where(trees.left < 0, np.abs(trees.value), 0)
    sums = abs(structure.bias) + np.cumsum(np.maximum.reduceat(leaves, trees.roots))
    # Half a unit in the last place for each addition, the same for ours, and a few to spare.
    return float(structure.precision * (sums.sum() / 2 + 4 * sums[-1]) + 4e-16 * sums.sum())


def extremes(trees: Trees, value: FloatArray) -> FloatArray:
    """`Forest.extreme`, for these values of the leaves."""
    extreme, levels = np.column_stack([value, -value]), [trees.roots]
    while len(inner := levels[-1][trees.left[levels[-1]] >= 0]):
        levels[-1:] = inner, np.append(trees.left[inner], trees.right[inner])
    for inner in levels[-2::-1]:
        extreme[inner] = np.maximum(extreme[trees.left[inner]], extreme[trees.right[inner]])
    return extreme


def leaves_of(forest: Forest, points: IntArray) -> IntArray:
    """For points of cells, the leaf of each in each tree."""
    leaves = np.tile(forest.roots, len(points))
    at = np.arange(len(leaves))
    while len(at := at[forest.nodes[leaves[at], LEFT] >= 0]):
        node = forest.nodes[leaves[at]].T
        cell = points[at // len(forest.roots), node[FEATURE]]
        left = (cell >= node[FIRST]) & (cell <= node[LAST])
        listed = left & (node[TABLE] >= 0)
        left[listed] = forest.tables[(node[TABLE] + cell - node[FIRST])[listed]]
        leaves[at] = np.where(left, node[LEFT], node[RIGHT])
    return leaves.reshape(len(points), len(forest.roots))


def on_cells(
    trees: Trees, splits: dict[int, IntArray], space: FeatureSpace, cells: list[Cells]
) -> tuple[Any, BoolArray, BoolArray]:
    """`Forest.nodes`, `Forest.tables` and `Forest.two_way`."""
    nodes = np.full((len(trees.left), 6), -1, dtype=np.int32)
    nodes[:, LEFT], nodes[:, RIGHT] = trees.left, trees.right
    two_way = space.categorical | space.derived
    tables, start, filled = [np.zeros(0, dtype=bool)], 0, 0
    listed = set(trees.input[list(trees.categories)].tolist())
    for j, some in enumerate(cells):
        for at, column in zip(some.inputs, some.numbers.T, strict=True):
            who = splits[at]
            if (blank := trees.blanks.get(at)) is not None:
                column = np.where((column > blank[0]) & (column <= blank[1]), np.nan, column)
            rises = np.diff(column[1:])
            in_order = (rises >= 0).all() or (rises <= 0).all()
            if in_order and at not in listed and not np.isnan(column[1:]).any():
                first, last, swap = _intervals(trees, who, column)
            else:
                first, last, swap, place, table = _sets(trees, who, column)
                nodes[who, TABLE] = np.where(place < 0, -1, place + filled)
                tables.append(table)
                two_way[j], filled = True, filled + len(table)
            nodes[who, FEATURE], turned = j, who[swap]
            nodes[who, FIRST], nodes[who, LAST] = start + first, start + last
            nodes[turned, LEFT], nodes[turned, RIGHT] = trees.right[turned], trees.left[turned]
        start += len(some)
    return nodes, np.concatenate(tables), two_way


def _intervals(
    trees: Trees, who: IntArray, column: FloatArray
) -> tuple[IntArray, IntArray, BoolArray]:
    """For an input in the order of the cells: the low side's cells, and whether it is the right."""
    threshold, present = trees.threshold[who], column[1:]
    falls = len(present) > 1 and present[0] > present[-1]
    below = np.searchsorted(present[::-1] if falls else present, threshold, side="right")
    missing_left = trees.missing_left[who] if np.isnan(column[0]) else column[0] <= threshold
    last = len(present) - below if falls else below
    return np.where(missing_left != falls, 0, 1), last, np.full(len(who), falls)


def _sets(
    trees: Trees, who: IntArray, column: FloatArray
) -> tuple[IntArray, IntArray, BoolArray, IntArray, BoolArray]:
    """For any input: the span of the smaller side, whether that is the right, and a table of it."""
    known: dict[object, int] = {}
    rows: list[BoolArray] = []
    which, absent = np.empty(len(who), dtype=np.intp), np.isnan(column)
    codes = np.trunc(column)
    splits = who.tolist(), trees.threshold[who].tolist(), trees.missing_left[who].tolist()
    for at, (node, threshold, missing_left) in enumerate(zip(*splits, strict=True)):
        chosen = trees.categories.get(node)
        key = (threshold if chosen is None else chosen.tobytes(), missing_left)
        if key not in known:
            known[key] = len(rows)
            left = column <= threshold if chosen is None else (codes[:, None] == chosen).any(axis=1)
            rows.append(np.where(absent, missing_left, left))
            if len(rows) * len(column) > MOST_ENTRIES:
                raise Unreadable("one of its features has too many values and splits")
        which[at] = known[key]
    sides = np.array(rows)
    swap = 2 * sides.sum(axis=1) > len(column)
    sides ^= swap[:, None]
    first = sides.argmax(axis=1)
    last = np.where(sides.any(axis=1), len(column) - 1 - sides[:, ::-1].argmax(axis=1), -1)
    solid = sides.sum(axis=1) == last + 1 - first
    place = np.where(solid, -1, np.arange(len(rows)) * len(column) + first)
    return first[which], last[which], swap[which], place[which], sides.ravel()
