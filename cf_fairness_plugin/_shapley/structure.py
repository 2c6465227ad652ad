"""Shapley values of a model that can be read, from its structure and with no sampling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cf_fairness_adapters.reading.forms import Trees, Unreadable
from cf_fairness_plugin._core.arrays import FloatArray, IntArray
from cf_fairness_plugin._model.structure import Score, Structure

if TYPE_CHECKING:
    from cf_fairness_plugin._shapley.trees import TreeGame

_NEAR = 1e-4
"""Additive scores that differ by less are too close to divide by."""
_ROUNDING = 1e-4
"""The model's own sum may be off by this share. A misread split moves it by far more."""


@dataclass(frozen=True)
class LinearGame:
    """A weighted sum of inputs, with the methods of `TreeGame`."""

    by_feature: FloatArray
    """Each input's weight (rows), under the user's feature that it comes from (columns)."""

    def columns(self, inputs: FloatArray) -> FloatArray:
        return inputs @ self.by_feature

    def totals(self, rows: FloatArray) -> FloatArray:
        total: FloatArray = rows.sum(axis=1)
        return total

    def values(self, rows: FloatArray, background: FloatArray, weights: FloatArray) -> FloatArray:
        values: FloatArray = weights.sum(axis=1, keepdims=True) * rows - weights @ background
        return values


@dataclass(frozen=True)
class Scored:
    """Rows as the model's additive scores see them. Lists have an entry for each score."""

    columns: list[FloatArray]
    raw: list[FloatArray]
    curved: list[FloatArray]
    """Each score through its curve, if it has one."""
    totals: FloatArray
    """A column for each hurdle."""

    def take(self, rows: IntArray) -> Scored:
        columns, raw, curved = (
            [one[rows] for one in part] for part in (self.columns, self.raw, self.curved)
        )
        return Scored(columns, raw, curved, self.totals[rows])


class StructureGame:
    """Shapley values of the totals in a `Structure`.

    They are exact for an additive score. Through a curve, as in calibration, each pair of rows'
    values are scaled to add up to the difference after it, as in shap's `TreeExplainer`.
    """

    def __init__(self, structure: Structure, features: int) -> None:
        self._structure, self._features = structure, features
        self._source = np.array([one.column for one in structure.inputs], dtype=np.intp)
        self._scores = [
            (at, score, self._game(score))
            for at, hurdle in enumerate(structure.hurdles)
            for score in hurdle.scores
        ]

    def scored(self, points: FloatArray) -> Scored:
        """The points as each score sees them."""
        inputs = self._structure.numbers(points, np.arange(len(self._source)))
        columns = [game.columns(inputs) for _, _, game in self._scores]
        raw, curved = [], []
        totals = np.zeros((len(points), len(self._structure.hurdles)))
        for (at, score, game), own in zip(self._scores, columns, strict=True):
            raw.append(score.bias + game.totals(own))
            curved.append(raw[-1] if score.curve is None else score.curve(raw[-1]))
            totals[:, at] += curved[-1]
        return Scored(columns, raw, curved, totals)

    def checked_totals(self, points: FloatArray) -> FloatArray:
        """The points' totals, or `Unreadable` if the model's own output disagrees with them."""
        totals = self.scored(points).totals
        slack = _ROUNDING * np.maximum(np.abs(totals), 1)
        if not self._structure.agrees(points, totals - slack, totals + slack).all():
            raise Unreadable("its output differs from what was read")
        return totals

    def values(self, rows: Scored, background: Scored, weights: FloatArray) -> FloatArray:
        """Each row's values against each background row, summed with these weights."""
        values, deciding = np.zeros((len(weights), self._features)), self._deciding(rows.totals)
        for n, (at, score, game) in enumerate(self._scores):
            who, scale = deciding == at, np.ones(1)
            if score.curve is not None:
                scale = slopes(rows.raw[n], background.raw[n], rows.curved[n], background.curved[n])
            if who.any():
                own = (weights * scale)[who]
                values[who] += game.values(rows.columns[n][who], background.columns[n], own)
        return values

    def _deciding(self, totals: FloatArray) -> IntArray:
        """For each row, the most distant hurdle of the nearest favourable outcome."""
        short = [hurdle.low for hurdle in self._structure.hurdles] - totals
        ends = np.cumsum([len(hurdles) for hurdles in self._structure.outcomes])
        parts = zip([0, *ends[:-1]], ends, strict=True)
        worst = np.column_stack(
            [start + short[:, start:end].argmax(axis=1) for start, end in parts]
        )
        nearest = np.take_along_axis(short, worst, axis=1).argmin(axis=1)
        return np.asarray(worst[np.arange(len(worst)), nearest])

    def _game(self, score: Score) -> TreeGame | LinearGame:
        if isinstance(score.terms, Trees):
            # Numba is loaded only for trees.
            from cf_fairness_plugin._shapley.trees import TreeGame

            return TreeGame.of(score.terms, self._source, self._features)
        by_feature = np.zeros((len(self._source), self._features))
        by_feature[np.arange(len(self._source)), self._source] = score.terms
        return LinearGame(by_feature)


def slopes(
    raw: FloatArray, other_raw: FloatArray, shown: FloatArray, other_shown: FloatArray
) -> FloatArray:
    """For each row and each other, how far the shown score moves for a unit of the raw one."""
    run, rise = raw[:, None] - other_raw, shown[:, None] - other_shown
    is_apart = np.abs(run) > _NEAR
    slope = rise / np.where(is_apart, run, 1)
    # Two rows with one score take the slope to the nearest row with another.
    nearest = np.where(is_apart, np.abs(run), np.inf).argmin(axis=1)[:, None]
    return np.where(is_apart, slope, np.take_along_axis(slope * is_apart, nearest, axis=1))
