"""Lay out a model and its rules in the arrays that the kernel reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cf_fairness_adapters.reading.forms import Trees, Unreadable
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._model.structure import Hurdle, Score, Structure
from cf_fairness_plugin._rules.cost import (
    CategoryCost,
    PercentileCost,
    RangeCost,
    SpecialValueCost,
    StepCost,
)
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.cells import MOST_ENTRIES, Cells, splits_by_input
from cf_fairness_plugin._search.exact.curves import Polyline
from cf_fairness_plugin._search.exact.kernel import ranges
from cf_fairness_plugin._search.exact.kernel.arrays import (
    AXIS,
    CELL,
    HURDLE,
    KNOT,
    NODE,
    SCORE,
    Layout,
    Record,
    Records,
)
from cf_fairness_plugin._search.exact.kernel.lines import link_knots
from cf_fairness_plugin._search.exact.program import Program
from cf_fairness_plugin._table.fields import LARGEST

_LARGEST_SCORE = 1e12
"""A linear score's curve is followed this far, and taken to be level beyond."""
_CURVE_TOLERANCE = 2e-7
"""How closely a score's curve is followed, as a share of its height around the middle."""


@dataclass(frozen=True)
class Hurdles:
    """A structure's hurdles with one end each, and their scores, before any cells are known."""

    scores: tuple[Score, ...]
    records: Records
    """(scores,) of SCORE."""
    hurdles: Records
    outcomes: IntArray
    curves: FloatArray
    originals: IntArray
    """Where each of the structure's own hurdles stands."""

    @classmethod
    def of(cls, structure: Structure, clearance: float) -> Hurdles:
        """`clearance` is how far from its boundary the model's answers are steady."""
        hurdles: list[Hurdle] = []
        outcomes, originals = [0], []
        for some in structure.outcomes:
            for hurdle in some:
                originals.append(len(hurdles))
                hurdles.append(hurdle)
                if hurdle.high < np.inf:
                    negated = tuple(map(_negated, hurdle.scores))
                    hurdles.append(Hurdle(negated, -hurdle.high, tolerance=hurdle.tolerance))
            outcomes.append(len(hurdles))
        scores = tuple(score for hurdle in hurdles for score in hurdle.scores)
        table = np.zeros(len(hurdles), HURDLE)
        _set_slices(table, "scores", [len(hurdle.scores) for hurdle in hurdles])
        table["low"] = [hurdle.low for hurdle in hurdles]
        table["tolerance"] = [hurdle.tolerance + 3 * clearance for hurdle in hurdles]

        records, curves = np.zeros(len(scores), SCORE), list(map(_tabulated, scores))
        trees = [score.terms if isinstance(score.terms, Trees) else None for score in scores]
        is_line = np.array([some is None for some in trees])
        _set_slices(records, "roots", [0 if some is None else len(some.roots) for some in trees])
        _set_slices(records, "curves", list(map(len, curves)))
        records["line"] = np.where(is_line, np.cumsum(is_line) - 1, -1)
        records["bias"] = [score.bias for score in scores]
        records["rounding"] = list(map(_rounding_of_trees, scores))
        return cls(
            scores, records, table, np.array(outcomes), np.vstack(curves), np.array(originals)
        )


def _set_slices(records: Records, name: str, sizes: Sequence[int]) -> None:
    records[f"{name}_to"] = ends = np.cumsum(sizes)
    records[f"{name}_from"] = ends - sizes


def _negated(score: Score) -> Score:
    terms = score.terms
    terms = replace(terms, value=-terms.value) if isinstance(terms, Trees) else -terms
    curve = None if score.curve is None else partial(_mirrored, score.curve)
    return Score(terms, -score.bias, score.precision, curve)


def _mirrored(curve: Any, scores: FloatArray) -> Any:
    return -curve(-scores)


def _largest_sums(score: Score, trees: Trees) -> FloatArray:
    """The most that the sum can come to in size, after each tree."""
    leaves = np.where(trees.left < 0, np.abs(trees.value), 0)
    sums: FloatArray = abs(score.bias) + np.cumsum(np.maximum.reduceat(leaves, trees.roots))
    return sums


def _rounding_of_trees(score: Score) -> float:
    """The most that the model's own sum of leaves can differ from the true one."""
    if not isinstance(score.terms, Trees):
        return 0.0
    sums = _largest_sums(score, score.terms)
    # Half a unit in the last place for each addition, the same for ours, and a few to spare.
    return float(score.precision * (sums.sum() / 2 + 4 * sums[-1]) + 4e-16 * sums.sum() + 1e-300)


def _tabulated(score: Score) -> FloatArray:
    """The rows of `Layout.curves` for a score."""
    if (curve := score.curve) is None:
        return np.zeros((0, 3))
    largest = _LARGEST_SCORE
    if isinstance(score.terms, Trees):
        largest = 1.01 * _largest_sums(score, score.terms)[-1] + 1e-9
    values = np.sinh(np.linspace(-1, 1, 1_025) * np.arcsinh(largest))
    heights = curve(values)[:, None]
    tolerance = max(_CURVE_TOLERANCE, 8 * score.precision)
    usual = np.abs(heights[np.abs(values) < 2]).max(axis=0)
    # Where a curve has grown a thousandfold, it decides the hurdle however roughly it is known.
    refined = np.minimum(np.abs(heights[1:, 0]), np.abs(heights[:-1, 0])) <= 1e3 * max(usual[0], 1)
    line = Polyline(values, heights, refined, tolerance * usual, relative=tolerance)
    while len(line.wanted):
        line.learn(curve(line.wanted)[:, None])
    if (
        not np.isfinite(line.heights).all()
        or (np.diff(line.heights[:, 0]) < -tolerance * usual).any()
    ):
        raise Unreadable("one of its curves does not rise with its score")
    return np.column_stack([line.values, np.maximum.accumulate(line.heights), line.errors])


def lay_out(
    hurdles: Hurdles, space: FeatureSpace, program: Program, cells: Sequence[Cells]
) -> tuple[Layout, Records]:
    """The layout, and the axes of someone who has no limits of their own."""
    axes = np.zeros(len(cells), AXIS)
    _set_slices(axes, "cells", list(map(len, cells)))
    axes["step"], axes["stays"], axes["low"], axes["high"] = -1, True, np.inf, -np.inf
    for at, step in enumerate(program.steps):
        if step.operation in (ranges.COLUMN, ranges.DERIVED):
            axes["step"][step.feature] = at
            axes["is_part" if step.operation == ranges.COLUMN else "is_derived"][step.feature] = (
                True
            )
    axes["is_divisor"][list(program.divisors())] = True
    axes["is_scattered"] = space.categorical
    nodes, extremes, members, roots = _forest(hurdles.scores, cells, axes)

    tables, scales, knots = [], [], []
    for axis, feature, some in zip(axes, space.features, cells, strict=True):
        axis.in_lines, axis.is_sloped = some.gains.any(), some.gains[:, :, 1].any()
        scales.append(_describe(axis, feature, program))
        tables.append(_cell_table(axis, feature, some))
        knots.append(_knots(axis, feature, some, tables[-1]))
    _set_slices(axes, "scale", list(map(len, scales)))
    _set_slices(axes, "knots", list(map(len, knots)))
    layout = Layout(
        _joined(tables, CELL),
        _joined(knots, KNOT),
        np.vstack(scales),
        np.ascontiguousarray(np.vstack([some.gains for some in cells])),
        nodes,
        extremes,
        members,
        roots,
        hurdles.curves,
        program.lookups,
        hurdles.hurdles,
        hurdles.outcomes,
    )
    if len(layout.knots):
        link_knots(layout.knots)
    return layout, axes


def _joined(parts: Sequence[Records], dtype: np.dtype[Any]) -> Records:
    """Records end to end. Joining their bytes keeps their type, and is far quicker."""
    return np.concatenate([part.view(np.uint8) for part in [np.zeros(0, dtype), *parts]]).view(
        dtype
    )


def _ordinary_cost(feature: Feature) -> Any:
    cost = feature.pricing
    return cost.ordinary if isinstance(cost, SpecialValueCost) else cost


def _positions(feature: Feature, values: FloatArray) -> FloatArray:
    cost = _ordinary_cost(feature)
    return cost.position(values) if isinstance(cost, PercentileCost) and cost.weight else values


def _describe(axis: Record, feature: Feature, program: Program) -> FloatArray:
    """Fill in a feature's grid, range and cost. Returns its rows of `Layout.scale`."""
    axis.span, axis.denominator, axis.fine_denominator = np.ptp(feature.trained) or 1, 1, 1
    if axis.is_derived:
        step = program.steps[axis.step]
        axis.numerator, axis.denominator = step.numerator, step.denominator
        axis.low, axis.high = -LARGEST, LARGEST
    if not feature.mutable:
        return np.zeros((0, 2))
    fine, example = feature.without_step, feature.trained[:1]
    axis.is_unrounded = feature.unrounded
    if feature.coded:
        axis.numerator = axis.fine_numerator = 1
    elif feature.values is None:
        axis.numerator, axis.denominator = (0, 1) if feature.unrounded else feature.spacing
        axis.fine_numerator, axis.fine_denominator = fine.spacing
    (axis.low,), (axis.high,) = feature.limits(example)
    (axis.far_low,), (axis.far_high,) = fine.limits(example)
    match _ordinary_cost(feature):
        case CategoryCost(price):
            axis.jump = price
        case RangeCost(unit):
            axis.rate = unit
        case StepCost(size):
            axis.rate, axis.is_whole = (1 - 1e-9) / size, True
        case PercentileCost(values, span=span, weight=weight):
            axis.rate = float(weight > 0)
            values = np.concatenate([values[:1] - span, values, values[-1:] + span])
            return np.column_stack([values, _positions(feature, values)])
        case other:
            raise Unreadable(f"the exact search does not know the cost {type(other).__name__}")
    return np.zeros((0, 2))


def _cell_table(axis: Record, feature: Feature, cells: Cells) -> Records:
    table = np.zeros(len(cells), CELL)
    table["first"], table["last"], table["anchor"] = cells.first, cells.last, cells.anchors
    table["lowest"], table["highest"], table["is_open"][1:] = np.inf, -np.inf, axis.is_derived
    if feature.mutable:
        spans = cells.spans(feature)
        table["is_open"] = np.less_equal(
            *(spans if feature.step is None else cells.spans(feature.without_step))
        )
        table["is_open"] |= spans[0] <= spans[1]
        for name, ends in zip(("lowest", "highest"), spans, strict=True):
            table[name] = ends
            table[f"{name}_position"] = _positions(feature, np.where(np.isfinite(ends), ends, 0))
    return table


def _knots(axis: Record, feature: Feature, cells: Cells, table: Records) -> Records:
    """The ends of a feature's cells, and its values on each side of every bend in its cost."""
    if not feature.mutable or not (axis.in_lines or axis.is_part):
        return np.zeros(0, KNOT)
    values, cost = np.append(table["lowest"], table["highest"]), _ordinary_cost(feature)
    if isinstance(cost, PercentileCost) and feature.values is None:
        bends = cost.values
        if not feature.unrounded:
            bends = feature.value_at(np.concatenate(feature.index_span(bends, bends)))
        values = np.append(values, bends[feature.possible(bends)])
    values = np.unique(values[np.isfinite(values)])
    knots, at = np.zeros(len(values), KNOT), cells.of(values)
    knots["value"], knots["position"], knots["cell"] = (
        values,
        _positions(feature, values),
        axis.cells_from + at,
    )
    return knots


def _forest(
    scores: Sequence[Score], cells: Sequence[Cells], axes: Records
) -> tuple[Records, FloatArray, BoolArray, IntArray]:
    """All trees, with splits on cells in place of inputs. It marks the features that they use."""
    nodes, extremes, roots = [], [np.zeros((0, 2))], [np.zeros(0, np.intp)]
    tables, start = [np.zeros(0, dtype=bool)], 0
    for trees in [score.terms for score in scores if isinstance(score.terms, Trees)]:
        own = np.zeros(len(trees.left), NODE)
        left, right = (np.where(side < 0, -1, side + start) for side in (trees.left, trees.right))
        own["left"], own["right"], own["table"] = left, right, -1
        splits, listed = splits_by_input(trees), set(trees.input[list(trees.categories)].tolist())
        for j, (axis, some) in enumerate(zip(axes, cells, strict=True)):
            for at, column in zip(some.inputs.tolist(), some.numbers.T, strict=True):
                if (who := splits.get(at)) is None:
                    continue
                if (blank := trees.blanks.get(at)) is not None:
                    column = np.where((column > blank[0]) & (column <= blank[1]), np.nan, column)
                rises = np.diff(column[1:])
                in_order = (rises >= 0).all() or (rises <= 0).all()
                if in_order and at not in listed and not np.isnan(column[1:]).any():
                    first, last, swap = _intervals(trees, who, column)
                else:
                    first, last, swap, place, table = _sets(trees, who, column)
                    own["table"][who] = np.where(place < 0, -1, place + sum(map(len, tables)))
                    tables.append(table)
                    axis.is_scattered = True
                own["feature"][who], turned, axis.in_trees = j, who[swap], True
                own["first"][who], own["last"][who] = (
                    axis.cells_from + first,
                    axis.cells_from + last,
                )
                own["left"][turned], own["right"][turned] = right[turned], left[turned]
        nodes.append(own)
        extremes.append(_extremes(trees))
        roots.append(trees.roots + start)
        start += len(own)
    return _joined(nodes, NODE), np.vstack(extremes), np.concatenate(tables), np.concatenate(roots)


def _extremes(trees: Trees) -> FloatArray:
    """The rows of `Layout.extremes` for these trees."""
    extreme, levels = np.column_stack([trees.value, -trees.value]), [trees.roots]
    while len(inner := levels[-1][trees.left[levels[-1]] >= 0]):
        levels[-1:] = inner, np.append(trees.left[inner], trees.right[inner])
    for inner in levels[-2::-1]:
        extreme[inner] = np.maximum(extreme[trees.left[inner]], extreme[trees.right[inner]])
    return extreme


def _intervals(
    trees: Trees, who: IntArray, column: FloatArray
) -> tuple[IntArray, IntArray, BoolArray]:
    """For an input in the order of the cells: the low side's cells, and whether it is the right."""
    threshold, present = trees.threshold[who], column[1:]
    falls = len(present) > 1 and present[0] > present[-1]
    below = np.searchsorted(present[::-1] if falls else present, threshold, side="right")
    missing_left = trees.missing_left[who] if np.isnan(column[0]) else column[0] <= threshold
    last = len(present) - below if falls else below
    return np.where(missing_left != falls, 0, 1), last, np.full(len(who), falls)


def _sets(
    trees: Trees, who: IntArray, column: FloatArray
) -> tuple[IntArray, IntArray, BoolArray, IntArray, BoolArray]:
    """For any input: the span of the smaller side, whether that is the right, and a table of it."""
    known: dict[object, int] = {}
    rows: list[BoolArray] = []
    which, absent = np.empty(len(who), dtype=np.intp), np.isnan(column)
    codes = np.trunc(column)
    splits = who.tolist(), trees.threshold[who].tolist(), trees.missing_left[who].tolist()
    for at, (node, threshold, missing_left) in enumerate(zip(*splits, strict=True)):
        chosen = trees.categories.get(node)
        key = (threshold if chosen is None else chosen.tobytes(), missing_left)
        if key not in known:
            known[key] = len(rows)
            left = column <= threshold if chosen is None else (codes[:, None] == chosen).any(axis=1)
            rows.append(np.where(absent, missing_left, left))
            if len(rows) * len(column) > MOST_ENTRIES:
                raise Unreadable("one of its features has too many values and splits")
        which[at] = known[key]
    sides = np.array(rows)
    swap = 2 * sides.sum(axis=1) > len(column)
    sides ^= swap[:, None]
    first = sides.argmax(axis=1)
    last = np.where(sides.any(axis=1), len(column) - 1 - sides[:, ::-1].argmax(axis=1), -1)
    solid = sides.sum(axis=1) == last + 1 - first
    place = np.where(solid, -1, np.arange(len(rows)) * len(column) + first)
    return first[which], last[which], swap[which], place[which], sides.ravel()
