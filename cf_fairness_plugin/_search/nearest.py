"""Each person's cheapest feasible point among given ones."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, members_of, slices
from cf_fairness_plugin._core.recourse import Recourse
from cf_fairness_plugin._core.space import FeatureSpace


def nearest_feasible(
    space: FeatureSpace, people: FloatArray, points: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Each person's position in `points`, and its burden: infinite where none is feasible."""
    first, inverse = distinct_rows(people)
    people = people[first]
    nearest, cost = np.zeros(len(people), dtype=np.intp), np.full(len(people), np.inf)
    for rows in members_of(space.blocks(np.vstack([people, points]))):
        who, own = rows[rows < len(people)], rows[rows >= len(people)] - len(people)
        for part in slices(len(own) if len(who) else 0, len(who)):
            burden = space.burden_matrix(people[who], points[own[part]])
            better = burden.min(axis=1) < cost[who]
            nearest[who[better]] = own[part][burden.argmin(axis=1)[better]]
            cost[who[better]] = burden.min(axis=1)[better]
    return nearest[inverse], cost[inverse]


def recourse_among(space: FeatureSpace, people: FloatArray, accepted: FloatArray) -> Recourse:
    """Each person's cheapest feasible point among these."""
    nearest, cost = nearest_feasible(space, people, accepted)
    return Recourse.unproven(people, accepted[nearest] if len(accepted) else people, cost < np.inf)
