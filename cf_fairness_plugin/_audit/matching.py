"""Match new people to the shared counterfactuals that an audit found."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._inputs.scorer import ModelScorer
from cf_fairness_plugin._search.nearest import nearest_feasible


def match(
    space: FeatureSpace, scorer: ModelScorer, points: FloatArray, rows: pd.DataFrame
) -> pd.DataFrame:
    """Each row's cheapest feasible point, where `points` are in order of subgroup."""
    people = scorer.codec.encode("rows", rows)
    accepted = scorer.accepts(people)
    nearest, burden = nearest_feasible(space, people, points)
    matched = np.isfinite(burden) & ~accepted
    columns = {
        "status": np.select([accepted, matched], ["accepted", "matched"], "unmatched"),
        "subgroup": pd.arrays.IntegerArray(nearest.astype(np.int64) + 1, ~matched),
        "burden": np.where(matched, burden, np.nan),
    }
    return pd.DataFrame(columns, index=rows.index)
