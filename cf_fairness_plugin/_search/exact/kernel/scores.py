"""From scores to a decision: linear terms, curves, hurdles and ties."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.compiled import compiled, inner
from cf_fairness_plugin._search.exact.kernel.arrays import Layout, Person, Record, Records
from cf_fairness_plugin._search.exact.kernel.trees import leaf_of
from cf_fairness_plugin._search.exact.kernel.values import along, cell_of, segment_of

REJECTED, TIED, ACCEPTED = -1, 0, 1
"""A point is tied if it lies so near a cut-off that only the model can decide."""

_EXACT = 2.0**10
"""Multiples of one over this add up without rounding, as whole votes and points do."""
_MIXER = 1.000123456789
"""Makes a key that depends on the order of the terms."""


@inner
def gain_at(gains: FloatArray, cells: Records, cell: int, line: int, value: float) -> float:
    """What a feature adds to a linear score, at a value in this cell."""
    return float(gains[cell, line, 0] + gains[cell, line, 1] * (value - cells[cell].anchor))


@inner
def line_at(gains: FloatArray, cells: Records, score: Record, point: Records) -> None:
    """Fill in a linear score's value and error at the corner of `point`."""
    score.value, score.error = score.bias, 0.0
    for j in range(len(point)):
        cell = point[j].at_cell
        score.value += gain_at(gains, cells, cell, score.line, point[j].at)
        score.error += gains[cell, score.line, 2]


@inner
def curved(curves: FloatArray, score: Record, value: float, way: float) -> float:
    """The most that a value of the score adds to its total, or with a `way` of -1 the least."""
    if score.curves_from == score.curves_to:
        return value
    value = min(max(value, curves[score.curves_from, 0]), curves[score.curves_to - 1, 0])
    row = segment_of(curves, score.curves_from, score.curves_to, 0, value)
    return float(along(curves, row, 0, value) + way * curves[row, 2])


@inner
def total(curves: FloatArray, scores: Records, hurdle: Record, way: float, in_box: bool) -> float:
    """The most that a hurdle's scores add up to, or with a `way` of -1 the least.

    That is at the corner of the last box or, if `in_box`, anywhere in it.
    """
    found = way * hurdle.tolerance
    for at in range(hurdle.scores_from, hurdle.scores_to):
        score = scores[at]
        distance = score.rounding + score.error + (score.change if in_box else 0.0)
        found += curved(curves, score, score.value + way * distance, way)
    return float(found)


@inner
def verdict_on(curves: FloatArray, scores: Records, hurdles: Records) -> int:
    """Whether the scores, as they stand, clear all these hurdles."""
    verdict = ACCEPTED
    for at in range(len(hurdles)):
        if total(curves, scores, hurdles[at], 1.0, False) < hurdles[at].low:
            return REJECTED
        if total(curves, scores, hurdles[at], -1.0, False) < hurdles[at].low:
            verdict = TIED
    return verdict


@inner
def judge(layout: Layout, scores: Records, point: Records) -> tuple[int, float]:
    """Work out every score at a point, and return the verdict and the key of a tie.

    The model decides alike on points with the same key. They have the same terms or, if those add
    up without rounding, the same sums.
    """
    verdict, key = REJECTED, 0.0
    for outcome in range(len(layout.outcomes) - 1):
        hurdles = layout.hurdles[layout.outcomes[outcome] : layout.outcomes[outcome + 1]]
        ties = 0.0
        for position in range(len(hurdles)):
            hurdle, terms = hurdles[position], 0.0
            for at in range(hurdle.scores_from, hurdle.scores_to):
                score = scores[at]
                is_exact, mixed = score.rounding * _EXACT < 0.25, 0.5
                score.value, score.error = score.bias, 0.0
                for index in range(
                    score.roots_to - score.roots_from if score.line < 0 else len(point)
                ):
                    if score.line < 0:
                        root = layout.roots[score.roots_from + index]
                        term = layout.extremes[
                            leaf_of(layout.nodes, layout.members, root, point), 0
                        ]
                    else:
                        cell = point[index].at_cell
                        term = gain_at(
                            layout.gains, layout.cells, cell, score.line, point[index].at
                        )
                        score.error += layout.gains[cell, score.line, 2]
                    score.value += term
                    is_exact = is_exact and term * _EXACT == np.floor(term * _EXACT)
                    mixed = mixed * _MIXER + term
                terms = terms * _MIXER + (score.value if is_exact else mixed) + np.sqrt(at + 2.0)
            if total(layout.curves, scores, hurdle, -1.0, False) < hurdle.low:
                ties = ties * _MIXER + terms
        own = verdict_on(layout.curves, scores, hurdles)
        verdict, key = max(verdict, own), key * _MIXER + ties if own == TIED else key
    return verdict, key


@compiled
def judge_points(
    layout: Layout, person: Person, trial: Records, points: FloatArray, results: FloatArray
) -> None:
    """Give each point a row: its verdict, its key, and each hurdle's least and most total."""
    for row in range(len(points)):
        for j in range(len(trial)):
            trial[j].at = points[row, j]
            trial[j].at_cell = cell_of(person.axes[j], layout.cells, points[row, j])
        results[row, 0], results[row, 1] = judge(layout, person.scores, trial)
        for at in range(2 * len(layout.hurdles)):
            hurdle, way = layout.hurdles[at // 2], 2.0 * (at % 2) - 1
            results[row, 2 + at] = total(layout.curves, person.scores, hurdle, way, False)
