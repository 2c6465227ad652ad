"""The arrays that the branch and bound reads, and those that it works in."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

LEVELS = 16
"""The bound splits what may still be spent into this many parts."""
DEPTH = 2_048
"""The most boxes that may wait to be searched."""


class Forest(NamedTuple):
    nodes: Any
    value: Any
    extreme: Any
    """Below each node: the highest leaf, and the lowest leaf negated."""
    tables: Any
    roots: Any
    ordered: Any
    two_way: Any
    """For each feature, whether some side of a split can be reached both upwards and downwards."""
    counted: Any
    """For each feature, whether a change counts towards `max_features`."""
    inhabited: Any
    """For each cell, 0 if going further can end there, and otherwise infinity."""
    low: float
    high: float


class Scratch(NamedTuple):
    boxes: Any
    live: Any
    """For each box, the subtrees that still have more than one leaf within reach."""
    sizes: Any
    settled: Any
    """For each box, the sum of the other trees."""
    seen: Any
    paid: Any
    gains: Any
    tree_gains: Any
    touched: Any
    steps: Any
    prices: Any
    pending: Any
    best: Any
    reach: Any


def scratch(forest: Forest, most_nodes: int) -> Scratch:
    """Working memory for one thread. `most_nodes` is the size of the largest tree."""
    width = len(forest.ordered)
    return Scratch(
        np.empty((2 * DEPTH, 5, width), np.int32),
        np.empty((2 * DEPTH, len(forest.roots)), np.int32),
        np.empty(2 * DEPTH, np.int64),
        np.empty(2 * DEPTH),
        np.zeros((4, width), np.int32),
        np.zeros(width),
        np.zeros((2 * width, LEVELS)),
        np.zeros((2 * width, LEVELS)),
        np.zeros((2, 2 * width), np.int32),
        np.zeros((most_nodes + 1, 6), np.int32),
        np.zeros((most_nodes + 1, 2)),
        np.zeros(most_nodes + 1, np.int32),
        np.zeros(LEVELS),
        np.zeros(width, np.int32),
    )
