"""How alike two rows are, for seeds and partitions. This is no burden, and obeys no rule."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._rules.cost import CategoryCost, RangeCost, cost_matrix
from cf_fairness_plugin._rules.space import FeatureSpace

_OTHER_CATEGORY, _WHOLE_RANGE = CategoryCost(0.5), RangeCost(1.0)


def ranks(space: FeatureSpace, rows: FloatArray) -> FloatArray:
    """The rows, with each ordered value as its rank among the training values, from 0 to 1."""
    ranked = rows.copy()
    for j in np.flatnonzero(~space.categorical):
        trained = space.features[j].trained
        ranked[:, j] = np.interp(rows[:, j], trained, np.linspace(0, 1, len(trained)))
    return ranked


def distance_matrix(space: FeatureSpace, rows: FloatArray, others: FloatArray) -> FloatArray:
    """The summed differences of rank, and a half for each category that differs."""
    measures = [_OTHER_CATEGORY if kind else _WHOLE_RANGE for kind in space.categorical]
    return cost_matrix(measures, ranks(space, rows), ranks(space, others))


def spread(space: FeatureSpace, rows: FloatArray) -> FloatArray:
    """For each feature that can change, the rows' mean distance from their middle value."""
    ranked = ranks(space, rows)
    centre = np.quantile(ranked, 0.5, axis=0, method="lower")
    apart = np.where(
        space.categorical, _OTHER_CATEGORY.cost(centre, ranked), np.abs(ranked - centre)
    )
    mean: FloatArray = apart.mean(axis=0) * ~space.derived
    return mean
