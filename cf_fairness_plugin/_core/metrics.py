"""Burden and effectiveness, summed up. Equations are those of Kuratomi et al. 2025."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, members_of, slices
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._core.recourse import Recourse
from cf_fairness_plugin._core.space import FeatureSpace


def ratio(total: NDArray[Any], count: NDArray[Any]) -> FloatArray:
    """`total / count`, and NaN where there is nobody to count."""
    result: FloatArray = total / np.where(count > 0, count, np.nan)
    return result


def charged_burden(space: FeatureSpace, people: FloatArray, recourse: Recourse) -> FloatArray:
    """Each person's burden, or the largest possible where they have no recourse."""
    burden = space.burden(people, recourse.points)
    return np.where(recourse.found, burden, space.largest_burden(people))


def accuracy_weighted_burden(
    charged: FloatArray, groups: Groups, positives: IntArray
) -> FloatArray:
    """Each group's total burden per actual positive (equation 2)."""
    return ratio(groups.total(charged), positives)


def effectiveness(space: FeatureSpace, people: FloatArray, points: FloatArray) -> FloatArray:
    """The share of `people` who can reach each point (equation 18)."""
    reach = np.zeros(len(points))
    block = space.blocks(np.vstack([people, points]))
    sizes = np.bincount(block[: len(people)], minlength=len(block))
    # Blocks go together in batches, since a continuous immutable feature makes one a person.
    batch = np.unique(np.cumsum(sizes) // 256, return_inverse=True)[1][block]
    for rows in members_of(batch):
        theirs = rows[rows >= len(people)] - len(people)
        reach[theirs] = _count_reaching(space, people[rows[rows < len(people)]], points[theirs])
    return reach / max(len(people), 1)


def _count_reaching(space: FeatureSpace, people: FloatArray, points: FloatArray) -> FloatArray:
    used = space.restricting(people, points)
    person, alike = distinct_rows(people[:, used])
    point, inverse = distinct_rows(points[:, used])
    narrow = FeatureSpace(tuple(space.features[j] for j in used))
    people, points, copies = people[person][:, used], points[point][:, used], np.bincount(alike)
    count = np.zeros(len(points))
    for part in slices(len(points), len(people), 8_000_000):
        count[part] = np.einsum("i,ij->j", copies, narrow.feasible_matrix(people, points[part]))
    return count[inverse]
