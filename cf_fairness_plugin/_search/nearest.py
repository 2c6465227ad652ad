"""Each person's cheapest feasible point among given ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, distinct_rows, members_of, slices
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.recourse import Recourse


def recourse_among(
    space: FeatureSpace, people: FloatArray, accepted: FloatArray, gate: Gate | None = None
) -> Recourse:
    """Each person's cheapest feasible point of these. With a `gate`, one that holds if any."""
    first, inverse = distinct_rows(people)
    people = people[first]
    points, found, holds = people.copy(), *np.zeros((2, len(people)), dtype=bool)
    for rows in members_of(space.blocks(np.vstack([people, accepted]))):
        everyone, own = rows[rows < len(people)], accepted[rows[rows >= len(people)] - len(people)]
        for part in slices(len(everyone) if len(own) else 0, len(own)):
            who = everyone[part]
            burden = space.burden_matrix(people[who], own)
            cheapest = firm = burden.argmin(axis=1)
            if gate is not None and space.overshoot:
                firm = gate.first_holding(people[who], own, burden)
            points[who], holds[who] = own[np.where(firm < 0, cheapest, firm)], firm >= 0
            found[who] = np.isfinite(burden.min(axis=1))
    return replace(Recourse.unproven(people, points, found), holds=holds & found).take(inverse)
