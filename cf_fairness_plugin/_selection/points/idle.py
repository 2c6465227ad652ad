"""Take out of a shared point the changes that none of its members needs."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, distinct_rows, slices
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._selection.master import Demand


def without_idle_changes(gate: Gate, demand: Demand, points: FloatArray) -> FloatArray:
    """The points with each change undone that is idle for a whole subgroup, the dearest first.

    A subgroup keeps one point, so only a value that all its members have can be given back.
    """
    space, people, points = gate.space, demand.people, points.copy()
    # Each turn lowers the number of changed cells, so the turns come to an end.
    while True:
        first, subgroup = distinct_rows(points)
        leader = people[first[subgroup]]
        # A person's own point has no change that is idle for them.
        idle = (people == leader) & (points != people) & ~space.derived
        idle = _for_all(subgroup, idle & (points != demand.own).any(axis=1, keepdims=True))
        rows, columns = np.nonzero(idle)
        for part in slices(len(rows), people.shape[1]):
            row, column = rows[part], columns[part]
            undone = _undone(space, leader[row], points[row], column)
            idle[row, column] = gate.admits(people[row], undone)
        idle = _for_all(subgroup, idle)
        if not len(row := np.flatnonzero(idle.any(axis=1))):
            break
        saving = np.where(idle[row], space.feature_burden(leader[row], points[row]), -1)
        points[row] = _undone(space, leader[row], points[row], saving.argmax(axis=1))
    return points


def _for_all(subgroup: IntArray, flags: BoolArray) -> BoolArray:
    """For each person, the flags that every member of their subgroup has."""
    shared = np.ones((subgroup.max() + 1, flags.shape[1]), dtype=bool)
    np.logical_and.at(shared, subgroup, flags)
    return shared[subgroup]


def _undone(
    space: FeatureSpace, people: FloatArray, points: FloatArray, column: IntArray
) -> FloatArray:
    """Each point with the person's own value in one column."""
    own = np.arange(points.shape[1]) == column[:, None]
    return space.complete(people, np.where(own, people, points))
