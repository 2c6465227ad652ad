"""Exact Shapley values of a sum of trees, against background rows (Lundberg and others, 2020).

shap's own version takes only a bare ensemble, and its players are the estimator's inputs. Here they
are the user's features, and all background rows go down a tree together, as the bits of one number.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import beta

from cf_fairness_adapters.reading.forms import Trees
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, slices
from cf_fairness_plugin._core.compiled import compiled, inner

BACKGROUND_AT_ONCE = 64
"""The bits of an integer."""


@dataclass(frozen=True)
class TreeGame:
    """Trees in which every split is a threshold, so that one kernel walks them all."""

    trees: Trees
    feature: IntArray
    """The user's feature behind each node."""
    features: int
    column: IntArray
    """Each node's column in what `columns` gives."""
    threshold: FloatArray
    sets: tuple[tuple[int, tuple[int, ...]], ...]
    """Each distinct split on categories, as its input and the codes that go left."""

    @classmethod
    def of(cls, trees: Trees, feature_of_input: IntArray, features: int) -> TreeGame:
        column, threshold = np.where(trees.left < 0, 0, trees.input), trees.threshold.copy()
        feature, sets = feature_of_input[column], dict[tuple[int, tuple[int, ...]], int]()
        for node, codes in trees.categories.items():
            at = sets.setdefault((int(trees.input[node]), tuple(codes.tolist())), len(sets))
            column[node], threshold[node] = len(feature_of_input) + at, 0
        return cls(trees, feature, features, column, threshold, tuple(sets))

    def columns(self, inputs: FloatArray) -> FloatArray:
        """The model's inputs with NaN for missing, and then 0 or 1 for each of `sets`."""
        inputs = inputs.copy()
        for at, (low, high) in self.trees.blanks.items():
            inputs[(inputs[:, at] > low) & (inputs[:, at] <= high), at] = np.nan
        sides = [
            np.where(np.isnan(inputs[:, at]), np.nan, ~np.isin(np.trunc(inputs[:, at]), codes))
            for at, codes in self.sets
        ]
        return np.ascontiguousarray(np.column_stack([inputs, *sides]))

    def totals(self, rows: FloatArray) -> FloatArray:
        """The sum of the leaves that each row of `columns` reaches."""
        totals = np.zeros(len(rows))
        _add_leaves(self._nodes, self._splits, rows, totals)
        return totals

    def values(self, rows: FloatArray, background: FloatArray, weights: FloatArray) -> FloatArray:
        """Each row's values against each background row, summed with these weights."""
        values, nodes = np.zeros((len(rows), self.features)), len(self.feature)
        depth = int(np.diff(self.trees.roots, append=nodes).max())
        counts = np.arange(min(depth, self.features) + 1)
        for part in slices(len(background), 1, BACKGROUND_AT_ONCE):
            _add_values(
                self._nodes,
                self._splits,
                rows,
                background[part],
                weights[:, part].copy(),
                beta(np.maximum(counts, 1)[:, None], counts + 1),
                np.zeros((nodes, 2), dtype=np.int64),
                np.zeros((2 * depth + 2, 4), dtype=np.int64),
                np.zeros(depth + 2, dtype=np.int64),
                np.zeros((8, 256)),
                values,
            )
        return values

    @property
    def _nodes(self) -> tuple[Any, ...]:
        trees = self.trees
        return trees.roots, trees.left, trees.right, trees.value, self.feature

    @property
    def _splits(self) -> tuple[Any, ...]:
        return self.column, self.threshold, self.trees.missing_left


@inner
def _goes_left(splits: Any, rows: FloatArray, row: int, node: int) -> Any:
    column, threshold, missing_left = splits
    value = rows[row, column[node]]
    return missing_left[node] if np.isnan(value) else value <= threshold[node]


@inner
def _push(stack: Any, size: int, node: int, members: int, count: int, last: int) -> int:
    if members != 0:
        stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3] = node, members, count, last
        size += 1
    return size


@compiled
def _add_leaves(trees: Any, splits: Any, rows: FloatArray, totals: FloatArray) -> None:
    roots, left, right, value, _ = trees
    for root in roots:
        for row in range(len(rows)):
            node = root
            while left[node] >= 0:
                node = left[node] if _goes_left(splits, rows, row, node) else right[node]
            totals[row] += value[node]


@compiled
def _add_values(
    trees: Any,
    splits: Any,
    rows: FloatArray,
    background: FloatArray,
    weights: FloatArray,
    share: FloatArray,
    lefts: Any,
    stack: Any,
    path: Any,
    sums: FloatArray,
    values: FloatArray,
) -> None:
    """Add to `values`, by following each mixture of a row and the background.

    share : (own, others)
        What a leaf gives each of the `own` features that must be the row's, if `others` must not.
    lefts : (nodes, 2)
        The bits of the background rows that go left, and the bits of those whose way is known.
    stack : (any, 4)
        A node to visit, the bits of the rows that reach it, and the length and end of `path`.
    path : (any,)
        From position 1, the features at which the mixture has taken a side: the feature plus one
        for the row's side, and the negative of that for the background's.
    sums : (8, 256)
        For each byte of the bits, the summed weight of the rows in it.
    """
    roots, left, right, value, feature = trees
    start: Any = np.int64(0)  # A literal would have Numba compile `_push` twice.
    for row in range(len(rows)):
        # Only the background rows from `first` to `last` have weight. In a pair, that is one row.
        everyone, first, last = 0, len(background), 0
        for other in range(len(background)):
            if weights[row, other] != 0:
                everyone, first, last = everyone | 1 << other, min(first, other), other
        for other in range(first, last + 1):
            byte, bit = other >> 3, 1 << (other & 7)
            for bits in range(bit):
                sums[byte, bit + bits] = sums[byte, bits] + weights[row, other]
        for root in roots:
            size = _push(stack, start, root, everyone, start, start)
            while size:
                size -= 1
                node, members, count = stack[size, 0], stack[size, 1], stack[size, 2]
                path[count] = end = stack[size, 3]
                while left[node] >= 0:
                    if members & ~lefts[node, 1]:
                        lefts[node, 1] |= everyone
                        for other in range(first, last + 1):
                            goes_left = _goes_left(splits, background, other, node)
                            lefts[node, 0] |= int(goes_left) << other
                    near, far, along = left[node], right[node], members & lefts[node, 0]
                    if not _goes_left(splits, rows, row, node):
                        near, far, along = far, near, members ^ along
                    if along != members:
                        break
                    node = near
                if left[node] < 0:
                    own, weight = 0, 0.0
                    for at in range(1, count + 1):
                        own += path[at] > 0
                    for byte in range(first >> 3, (last >> 3) + 1):
                        weight += sums[byte, (members >> 8 * byte) & 255]
                    weight *= value[node]
                    for at in range(1, count + 1):
                        if path[at] > 0:
                            values[row, path[at] - 1] += weight * share[own, count - own]
                        else:
                            values[row, -path[at] - 1] -= weight * share[count - own, own]
                    continue
                code, side = feature[node] + 1, 0
                for at in range(1, count + 1):
                    side = path[at] if abs(path[at]) == code else side
                size = _push(stack, size, near, members if side > 0 else along, count, end)
                if side < 0:
                    size = _push(stack, size, far, members ^ along, count, end)
                elif side == 0:
                    size = _push(stack, size, near, members ^ along, count + 1, code)
                    size = _push(stack, size, far, members ^ along, count + 1, -code)
