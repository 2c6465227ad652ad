"""Equal-frequency bins of a feature's training values."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray


def bin_edges(column: FloatArray, bins: int) -> FloatArray:
    """Training values that cut a column into about equal parts, with both ends; or all, if few."""
    known = column[column != MISSING]
    edges: FloatArray = np.unique(known)
    if len(edges) > bins + 1:
        edges = np.unique(np.quantile(known, np.linspace(0, 1, bins + 1), method="nearest"))
    return edges
