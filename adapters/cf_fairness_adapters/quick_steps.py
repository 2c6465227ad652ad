"""Run a scikit-learn pipeline's first steps with less overhead, and with the very same output.

A `ColumnTransformer` around a `OneHotEncoder` spends milliseconds on checks in each call, however
few rows it gets. That is most of the time of a search that asks many small questions.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

Transform = Callable[[Any], Any]

_MOST_CATEGORIES = 1_000
"""An encoder with more is asked itself, since its table would take long to make."""


def with_quick_steps(estimator: Any, example: pd.DataFrame) -> Any:
    """A pipeline that answers as this one does, or None if it has no quicker form."""
    if (
        type(estimator) is not Pipeline
        or type(first := estimator.steps[0][1]) is not ColumnTransformer
    ):
        return None
    try:
        step = _Step(_quick(first), first.feature_names_in_)
        theirs, ours = first.transform(example), step.transform(example)
        is_same = type(theirs) is type(ours) and theirs.dtype == ours.dtype
        is_same = is_same and np.array_equal(_dense(theirs), _dense(ours), equal_nan=True)
    except Exception:
        # Whatever this cannot do, such as a step that takes one column of text, is left alone.
        return None
    quick = copy.copy(estimator)
    quick.steps = [(estimator.steps[0][0], step), *estimator.steps[1:]]
    return quick if is_same and not first.transformer_weights else None


class _Step(BaseEstimator):  # type: ignore[misc]
    def __init__(self, transform: Transform, feature_names_in_: Any) -> None:
        self.transform, self.feature_names_in_ = transform, feature_names_in_


def _quick(step: Any) -> Transform:
    if type(step) is ColumnTransformer:
        chosen = step._transformer_to_input_indices
        parts = [
            (_quick(inner), list(step.feature_names_in_[chosen[name]]))
            for name, inner, _ in step.transformers_
            if inner != "drop" and len(chosen[name])
        ]
        return partial(_side_by_side, parts, step.sparse_output_)
    if type(step) is Pipeline:
        return partial(_in_turn, [_quick(inner) for _, inner in step.steps])
    if type(step) is OneHotEncoder and max(map(len, step.categories_)) <= _MOST_CATEGORIES:
        return _OneHot(step)
    if type(step) in (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler):
        unnamed = copy.copy(step)
        vars(unnamed).pop("feature_names_in_", None)
        return partial(_scaled, step, unnamed)
    transform: Transform = step.transform
    return transform


def _side_by_side(parts: list[tuple[Transform, list[str]]], is_sparse: bool, frame: Any) -> Any:
    outputs = [transform(frame[columns]) for transform, columns in parts]
    if is_sparse:
        return sparse.hstack([x if sparse.issparse(x) else np.asarray(x) for x in outputs]).tocsr()
    return np.hstack([_dense(output) for output in outputs])


def _in_turn(steps: list[Transform], rows: Any) -> Any:
    for transform in steps:
        rows = transform(rows)
    return rows


def _scaled(scaler: Any, unnamed: Any, rows: Any) -> Any:
    """A scaler checks an array of numbers far sooner than a frame."""
    if isinstance(rows, pd.DataFrame) and (cells := rows.to_numpy()).dtype.kind in "if":
        return unnamed.transform(cells)
    return scaler.transform(rows)


def _dense(output: Any) -> Any:
    return output.toarray() if sparse.issparse(output) else output


class _OneHot:
    """Looks up the output column that each known category sets."""

    def __init__(self, encoder: OneHotEncoder) -> None:
        self.encoder = encoder
        self.known = [pd.Index(values).dropna() for values in encoder.categories_]
        turn = np.arange(max(map(len, self.known)))
        rows = pd.DataFrame({at: known[turn % len(known)] for at, known in enumerate(self.known)})
        names = getattr(encoder, "feature_names_in_", None)
        output = encoder.transform(
            rows.to_numpy() if names is None else rows.set_axis(names, axis=1)
        )
        self.kind, self.dtype, self.width = type(output), output.dtype, output.shape[1]
        ends = np.cumsum([0, *encoder._n_features_outs])
        numbered = _dense(output).astype(bool) * np.arange(1, self.width + 1)
        self.columns = [
            numbered[: len(known), start:end].sum(axis=1) - 1
            for known, start, end in zip(self.known, ends[:-1], ends[1:], strict=True)
        ]
        """For each input, the output column of each category, or -1 for one that is dropped."""

    def __call__(self, rows: Any) -> Any:
        cells = [column for _, column in rows.items()] if hasattr(rows, "items") else rows.T
        found = [known.get_indexer(one) for known, one in zip(self.known, cells, strict=True)]
        if min(at.min() for at in found) < 0:
            return self.encoder.transform(rows)
        columns = np.column_stack([own[at] for own, at in zip(self.columns, found, strict=True)])
        row, place = np.nonzero(columns >= 0)
        shape, cell = (len(columns), self.width), (row, columns[row, place])
        if self.kind is not np.ndarray:
            return self.kind((np.ones(len(row), self.dtype), cell), shape)
        output = np.zeros(shape, self.dtype)
        output[cell] = 1
        return output
