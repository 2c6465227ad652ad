"""Judge counterfactuals from any source with the user's model and rules."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.population import Population
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.groups import key_index
from cf_fairness_plugin._search import metrics
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.recourse import Recourse


def group_levels(population: Population, recourse: Recourse, usable: BoolArray) -> pd.Series:
    """Each group's AWB, where only the `usable` points count as recourse."""
    affected = population.affected
    people, groups = population.rows[affected], population.groups.take(affected)
    served = Recourse.unproven(people, recourse.points, usable)
    charged = metrics.charged_burden(population.space, people, served)
    level = metrics.accuracy_weighted_burden(charged, groups, population.sizes)
    return pd.Series(level, key_index(groups.keys, ["feature", "group"]), name=population.measure)


def best_of(
    population: Population, owner: IntArray, points: FloatArray
) -> tuple[Recourse, BoolArray]:
    """Each affected person's best point, and whether it obeys the rules and is accepted.

    `owner` holds rows of the table. Usable points come first, and then the cheapest.
    """
    affected, space = population.affected, population.space
    wanted = np.isin(owner, affected)
    owner, points = owner[wanted], points[wanted]
    usable = Gate(space, Meter(population.model)).accepts(population.rows[owner], points)
    order = np.lexsort((space.burden(population.rows[owner], points), ~usable))
    rows, first = np.unique(owner[order], return_index=True)
    at, best = np.searchsorted(affected, rows), order[first]
    chosen, (given, works) = population.rows[affected], np.zeros((2, len(affected)), dtype=bool)
    chosen[at], given[at], works[at] = points[best], True, usable[best]
    return Recourse.unproven(chosen, chosen, given), works
