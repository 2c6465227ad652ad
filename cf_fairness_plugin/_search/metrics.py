"""What AWB charges for a point, and how many people can reach it (Kuratomi et al. 2025)."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import (
    FloatArray,
    distinct_rows,
    members_of,
    slices,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.recourse import Recourse

_MOST_COUNTED, _MOST_JOINTLY_COUNTED = 4_000, 500
"""The distinct people of one block from whom effectiveness is counted."""
_PEOPLE_AT_ONCE = 256


def charge(space: FeatureSpace, people: FloatArray, burden: FloatArray) -> FloatArray:
    """What AWB counts for each person. `burden` is infinite where there is no recourse."""
    if space.max_burden is not None:
        return np.minimum(burden, space.max_burden)
    return np.where(np.isfinite(burden), burden, space.largest_burden(people))


def charged_burden(space: FeatureSpace, people: FloatArray, recourse: Recourse) -> FloatArray:
    """`charge` for each person's point."""
    return charge(space, people, recourse.burden(space, people))


def effectiveness(
    space: FeatureSpace, people: FloatArray, points: FloatArray, weight: FloatArray | None = None
) -> FloatArray:
    """The share of `people` who can reach each point (equation 18), by their `weight` if given."""
    weight = np.ones(len(people)) if weight is None else weight
    reach = np.zeros(len(points))
    block = space.blocks(np.vstack([people, points]))
    sizes = np.bincount(block[: len(people)], minlength=len(block))
    # Blocks go together in batches, since a continuous immutable feature gives each person one.
    members = members_of(block)
    for part in slices(len(members), sizes[: len(members)], _PEOPLE_AT_ONCE):
        rows = np.concatenate(members[part])
        theirs = rows[rows >= len(people)] - len(people)
        who = rows[rows < len(people)]
        reach[theirs] = _count_reaching(space, people[who], weight[who], points[theirs])
    return reach / (float(weight.sum()) or 1)


def _count_reaching(
    space: FeatureSpace, people: FloatArray, weight: FloatArray, points: FloatArray
) -> FloatArray:
    if not space.has_joint_rules:
        used = space.restricting(people, points)
        space = FeatureSpace(tuple(space.features[j] for j in used))
        people, points = people[:, used], points[:, used]
    person, alike = distinct_rows(people)
    point, inverse = distinct_rows(points)
    copies = np.bincount(alike, weight)
    most = _MOST_JOINTLY_COUNTED if space.has_joint_rules else _MOST_COUNTED
    if len(person) > most:
        # An even sample stands for all, or the time would grow with the square of the people.
        each = copies.sum() / most
        sample = np.searchsorted(np.cumsum(copies)[:-1], (np.arange(most) + 0.5) * each, "right")
        person, copies = person[sample], np.full(most, each)
    count = np.zeros(len(point))
    for part in slices(len(point), len(person), 8_000_000):
        reached = space.feasible_matrix(people[person], points[point[part]])
        count[part] = np.einsum("i,ij->j", copies, reached)
    return count[inverse]
