"""Pieces of the tables that every workflow returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._table.fields import Number


def numeric_in(problem: Problem) -> Numeric:
    """The features that are numbers, with their special values."""
    return {one.name: one.special for one in problem.space.features if not one.coded}


def readable(
    problem: Problem, points: FloatArray, index: pd.Index, features: IntArray | None = None
) -> pd.DataFrame:
    """A column for each of these features, or of all: floats for numbers, and text for the rest."""
    columns = {}
    for j in np.arange(points.shape[1]) if features is None else features:
        field, values = problem.codec.fields[j], points[:, j]
        if isinstance(field, Number):
            columns[field.name] = np.where(values == MISSING, np.nan, values)
        else:
            labels = np.array([*map(str, field.labels), None], dtype=object)
            codes = np.maximum(values, -1).astype(np.intp)
            columns[field.name] = pd.Series(labels[codes], index, dtype=object)
    return pd.DataFrame(columns, index)


Numeric = Mapping[Any, tuple[float, ...]]
"""The features that are raised or lowered, with the special values from which they only change."""
