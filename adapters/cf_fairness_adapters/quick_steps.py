"""Ask a pipeline or a LightGBM classifier with less overhead, and with the very same output.

A `ColumnTransformer` around a `OneHotEncoder` spends milliseconds on checks in each call, however
few rows it gets. So does LightGBM's wrapper, and so does building a frame. That is most of the time
of a search that asks many small questions. The quick steps take a dict of columns instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

from cf_fairness_adapters.estimators import is_a, replaced_method

Transform = Callable[[Any], Any]
Columns = dict[Any, Any]
"""By name, an array, a series or a `Coded` column."""

_SCALERS = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)
_MOST_CATEGORIES = 1_000
"""An encoder with more is asked itself, since its table would take long to make."""


class Coded(NamedTuple):
    """A column, as positions among its possible values."""

    values: pd.Series
    positions: NDArray[np.intp]


class QuickPipeline(NamedTuple):
    """Answers about `Columns` as an estimator does about a frame."""

    steps: Sequence[Transform]
    last: Any

    def ask(self, method: str, columns: Columns) -> Any:
        """The answer of `predict`, or of another of the last step's methods."""
        return getattr(self.last, method)(_in_turn(self.steps, columns))


def with_quick_steps(estimator: Any, example: pd.DataFrame) -> QuickPipeline | None:
    """The quicker form of an estimator that takes frames like `example`, if it has one."""
    try:
        if _is_plain(estimator, Pipeline):
            return _of_pipeline(estimator, example)
        if is_a(estimator, "lightgbm", "LGBMClassifier") and not replaced_method(estimator):
            return _of_lightgbm(estimator, example)
    except Exception:
        # Whatever this cannot do, such as a step that takes one column of text, is left alone.
        return None
    return None


def _is_plain(step: Any, *kinds: type) -> bool:
    """Whether it is just one of these: no subclass, no replaced method and no weighted parts."""
    is_changed = replaced_method(step) or getattr(step, "transformer_weights", None)
    return type(step) in kinds and not is_changed


def _of_pipeline(pipeline: Pipeline, example: pd.DataFrame) -> QuickPipeline | None:
    first, *middle, last = (step for _, step in pipeline.steps)
    if not _is_plain(first, ColumnTransformer, *_SCALERS):
        return None
    step = partial(_on_columns, _quick(first), first.feature_names_in_.tolist())
    theirs, ours = first.transform(example), step(dict(example.items()))
    is_same = type(theirs) is type(ours) and theirs.dtype == ours.dtype
    is_same = is_same and np.array_equal(_dense(theirs), _dense(ours), equal_nan=True)
    if not is_same:
        return None
    rest = [one.transform for one in middle if one not in (None, "passthrough")]
    return QuickPipeline([step, *rest], last)


def _of_lightgbm(estimator: Any, example: pd.DataFrame) -> QuickPipeline | None:
    is_plain = type(estimator).__module__ == "lightgbm.sklearn"
    # Settings such as `pred_early_stop` are passed on by the wrapper alone.
    is_plain &= not any(name.startswith("pred") for name in estimator.get_params())
    if not is_plain or not all(
        isinstance(t, np.dtype) and t.kind in "biuf" for t in example.dtypes
    ):
        return None
    step = partial(_on_columns, _matrix, list(example.columns))
    threads = estimator._process_n_jobs(estimator.n_jobs)
    quick = QuickPipeline([step], _Booster(estimator.booster_, estimator.classes_, threads))
    ours = quick.ask("predict_proba", dict(example.items()))
    return quick if np.array_equal(ours, estimator.predict_proba(example)) else None


class _Booster(NamedTuple):
    """Answers as the `LGBMClassifier` around this booster does."""

    booster: Any
    classes: NDArray[Any]
    threads: int

    def predict(self, rows: Any) -> Any:
        return self.classes[self.predict_proba(rows).argmax(axis=1)]

    def predict_proba(self, rows: Any) -> Any:
        chance = self.booster.predict(rows, num_threads=self.threads)
        return chance if chance.ndim == 2 else np.column_stack([1 - chance, chance])

    def decision_function(self, rows: Any) -> Any:
        return self.booster.predict(rows, raw_score=True, num_threads=self.threads)


def _quick(step: Any) -> Transform:
    """The step as a function of `Columns`, or of whatever the step before it gives."""
    if _is_plain(step, ColumnTransformer):
        chosen = step._transformer_to_input_indices
        parts = [
            partial(_on_columns, _quick(inner), step.feature_names_in_[chosen[name]].tolist())
            for name, inner, _ in step.transformers_
            if inner != "drop" and len(chosen[name])
        ]
        return partial(_side_by_side, parts, step.sparse_output_)
    if _is_plain(step, Pipeline):
        return partial(_in_turn, [_quick(inner) for _, inner in step.steps])
    if _is_plain(step, OneHotEncoder) and max(map(len, step.categories_)) <= _MOST_CATEGORIES:
        return _OneHot(step)
    return partial(_scaled if _is_plain(step, *_SCALERS) else _as_usual, step)


def _on_columns(transform: Transform, names: Sequence[Any], rows: Any) -> Any:
    return transform({name: rows[name] for name in names})


def _side_by_side(parts: Sequence[Transform], is_sparse: bool, rows: Any) -> Any:
    outputs = [transform(rows) for transform in parts]
    if is_sparse:
        return sparse.hstack([x if sparse.issparse(x) else np.asarray(x) for x in outputs]).tocsr()
    return np.hstack([_dense(output) for output in outputs])


def _in_turn(steps: Sequence[Transform], rows: Any) -> Any:
    for transform in steps:
        rows = transform(rows)
    return rows


def _as_usual(step: Any, rows: Any) -> Any:
    if isinstance(rows, dict):
        # The frame is a copy, since a step may write into it and other steps read these columns.
        rows = pd.DataFrame({name: _cells(column) for name, column in rows.items()}, copy=True)
    return step.transform(rows)


def _cells(column: Any) -> Any:
    if not isinstance(column, Coded):
        return column
    return column.values.take(column.positions).reset_index(drop=True)


def _matrix(rows: Columns) -> NDArray[np.float64]:
    """Cells lie column by column, as in a frame, since a matrix product rounds by their order."""
    return np.array([_cells(column) for column in rows.values()], dtype=np.float64).T


def _scaled(scaler: Any, rows: Any) -> Any:
    """The scaler's own arithmetic, without its checks, where it would work in 64 bits."""
    if not isinstance(rows, dict):
        return scaler.transform(rows)
    arrays = {name: np.asarray(_cells(column)) for name, column in rows.items()}
    if not all(one.dtype.kind in "iu" or one.dtype == np.float64 for one in arrays.values()):
        return _as_usual(scaler, rows)
    cells = _matrix(arrays)
    if type(scaler) is MinMaxScaler:
        cells *= scaler.scale_
        cells += scaler.min_
    else:
        if getattr(scaler, "with_mean", False):
            cells -= scaler.mean_
        if getattr(scaler, "with_centering", False):
            cells -= scaler.center_
        if scaler.scale_ is not None:
            cells /= scaler.scale_
    if getattr(scaler, "clip", False):
        np.clip(cells, *getattr(scaler, "feature_range", (-1, 1)), out=cells)
    return cells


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
        self._coded: list[tuple[Any, Any]] = [(None, None)] * len(self.known)
        """For each input, the values of its last `Coded` column, and their places in `known`."""

    def __call__(self, rows: Any) -> Any:
        cells = [column for _, column in rows.items()] if hasattr(rows, "items") else rows.T
        found = [self._places(at, column) for at, column in enumerate(cells)]
        if min(at.min() for at in found) < 0:
            return _as_usual(self.encoder, rows)
        columns = np.column_stack([own[at] for own, at in zip(self.columns, found, strict=True)])
        row, place = np.nonzero(columns >= 0)
        shape, cell = (len(columns), self.width), (row, columns[row, place])
        if self.kind is not np.ndarray:
            return self.kind((np.ones(len(row), self.dtype), cell), shape)
        output = np.zeros(shape, self.dtype)
        output[cell] = 1
        return output

    def _places(self, at: int, column: Any) -> Any:
        """Each cell's place among the known categories of one input, or -1."""
        if not isinstance(column, Coded):
            return self.known[at].get_indexer(column)
        values, places = self._coded[at]
        if values is not column.values:
            places = self.known[at].get_indexer(column.values)
            self._coded[at] = column.values, places
        return places[column.positions]
