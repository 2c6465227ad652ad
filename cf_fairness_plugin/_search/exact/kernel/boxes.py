"""Boxes on the stack: splitting them, narrowing them, and viewing them as the model does."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._search.exact.kernel.arrays import LEVELS, Layout, Records, Stack
from cf_fairness_plugin._search.exact.kernel.compiled import inner
from cf_fairness_plugin._search.exact.kernel.ranges import (
    COLUMN,
    REQUIREMENT,
    is_possible,
    read_box,
    unmet,
)
from cf_fairness_plugin._search.exact.kernel.values import (
    cell_of,
    just_past,
    on_grid,
    reach,
    restrict,
)

_ROUNDS = 3
"""How often the conditions and the budget may narrow a box in turn."""
_HALVINGS = 60, 10
"""The halvings that look for where a condition starts to be met: from the corner, and from afar."""
_LEVEL_STRIDE = 2
"""A derived column is priced at every second level, which saves more time than it loses."""


@inner
def restart(stack: Stack, top: int, scores: Records, roots: Records, outcomes: int) -> None:
    """Forget what was settled about the trees and the outcome in a box."""
    stack.outcomes[top, 0], stack.outcomes[top, 1] = 0, outcomes - 1
    for at in range(len(scores)):
        progress = stack.progress[top, at]
        progress.live, progress.settled = scores[at].roots_to - scores[at].roots_from, 0.0
    for tree in range(len(roots)):
        stack.live[top, tree] = roots[tree]


@inner
def duplicate(stack: Stack, top: int, scores: Records) -> None:
    """Put a copy of the top box on the stack."""
    for j in range(stack.boxes.shape[1]):
        stack.boxes[top + 1, j] = stack.boxes[top, j]
    for end in range(2):
        stack.outcomes[top + 1, end] = stack.outcomes[top, end]
    for at in range(len(scores)):
        stack.progress[top + 1, at] = stack.progress[top, at]
        for tree in range(
            scores[at].roots_from, scores[at].roots_from + stack.progress[top, at].live
        ):
            stack.live[top + 1, tree] = stack.live[top, tree]


@inner
def split(
    stack: Stack,
    top: int,
    scores: Records,
    axes: Records,
    cells: Records,
    scale: FloatArray,
    j: int,
    start: float,
    way: float,
) -> None:
    """Put the part of the top box from `start` on in feature `j` on top of the rest."""
    duplicate(stack, top, scores)
    for at in range(top, top + 2):
        end = start if at > top else just_past(start, -way)
        is_upper = (at > top) == (way > 0)
        low, high = (end, np.inf) if is_upper else (-np.inf, end)
        restrict(stack.boxes[at, j], axes[j], cells, scale, low, high)


@inner
def is_shifted(axes: Records, box: Records) -> bool:
    """Whether the derived columns and knock-outs are asked about other values than the box's."""
    for j in range(len(box)):
        if axes[j].is_part and not box[j].floor <= box[j].at <= box[j].ceiling:
            return True
    return False


@inner
def narrow(
    layout: Layout, axes: Records, steps: Records, box: Records, limit: float, most: int, kind: int
) -> tuple[float, int, int]:
    """Trim values that cost too much or break a condition.

    Returns the corner's cost, which is infinite if nothing is left, the number of features that
    may still change, and how often the expressions were worked out.
    """
    cells, scale, passes = layout.cells, layout.scale, 0
    for turn in range(_ROUNDS + 1):
        spent, spare, moved = 0.0, most, False
        for j in range(len(box)):
            spent += box[j].paid
            spare -= box[j].at != axes[j].own and not axes[j].is_derived
        if spent >= limit or spare < 0:
            break
        if turn == _ROUNDS:
            return spent, spare, passes
        for j in range(len(box)):
            side, axis = box[j], axes[j]
            if side.low < side.high and (axis.is_part or axis.in_lines) and not axis.is_derived:
                low = high = side.at
                if spare or side.at != axis.own:
                    low = min(low, reach(axis, scale, side.paid + limit - spent, -1.0))
                    high = max(high, reach(axis, scale, side.paid + limit - spent, 1.0))
                restrict(side, axis, cells, scale, low, high)
        if not len(steps):
            return spent, spare, passes
        shifted = is_shifted(axes, box)
        read_box(steps, box, False)
        if not is_possible(steps, layout.lookups, box, kind, shifted):
            break
        for at in range(2 * len(steps)):
            step, way = steps[at // 2], 1.0 - 2 * (at % 2)
            if step.operation != COLUMN or step.read_low >= step.read_high:
                continue
            side, axis = box[step.feature], axes[step.feature]
            end, good = (side.low, side.high) if way > 0 else (side.high, side.low)
            bad, middle, paid = np.nan, end, side.paid
            for _ in range(_HALVINGS[0] if end == side.at else _HALVINGS[1]):
                step.read_low, step.read_high, passes = (
                    min(end, middle),
                    max(end, middle),
                    passes + 1,
                )
                if is_possible(steps, layout.lookups, box, kind, shifted):
                    good = middle
                else:
                    bad = middle
                middle = on_grid(axis.numerator, axis.denominator, (bad + good) / 2, -way)
                if not (bad < middle < good or good < middle < bad):
                    break
            if bad == bad:
                start = just_past(bad, way)
                restrict(
                    side,
                    axis,
                    cells,
                    scale,
                    start if way > 0 else -np.inf,
                    np.inf if way > 0 else start,
                )
            step.read_low, step.read_high = side.low, side.high
            moved = moved or side.paid != paid
        if not moved:
            return spent, spare, passes
    return np.inf, 0, passes


@inner
def look(
    layout: Layout, axes: Records, steps: Records, box: Records, view: Records, kind: int
) -> int:
    """Fill `view` with the box as the model is asked about it, and leave its ranges in `steps`.

    Returns the first step that its corner does not meet, or -1. If there is one, the corner is
    given the nearest value of each derived column that the box allows.
    """
    for j in range(len(box)):
        view[j] = box[j]
        side = view[j]
        if not side.floor <= side.at <= side.ceiling:
            side.at, side.at_cell = min(max(side.at, side.floor), side.ceiling), side.shift_cell
            if side.at == side.floor or side.at < side.low:
                side.low, side.low_cell = side.at, side.at_cell
            if side.at == side.ceiling or side.at > side.high:
                side.high, side.high_cell = side.at, side.at_cell
    if not len(steps):
        return -1
    culprit = place_derived(layout, axes, steps, box, view, kind)
    read_box(steps, view, False)
    unmet(steps, layout.lookups, box, kind, False, True)
    for j in range(len(box)):
        if axes[j].is_derived:
            side, step = view[j], steps[axes[j].step]
            at, low = side.at, MISSING if step.may_be_unknown and side.low == MISSING else step.low
            restrict(side, axes[j], layout.cells, layout.scale, low, max(step.high, MISSING))
            side.at = min(max(at, side.low), side.high)
            side.at_cell = cell_of(axes[j], layout.cells, side.at)
    return culprit


@inner
def place_derived(
    layout: Layout, axes: Records, steps: Records, box: Records, point: Records, kind: int
) -> int:
    """Work out a point's derived columns, and return the first step that it does not meet."""
    read_box(steps, point, True)
    culprit = unmet(steps, layout.lookups, box, kind, False, True)
    for j in range(len(box)):
        if axes[j].is_derived:
            step = steps[axes[j].step]
            point[j].at = max(min(max(axes[j].own, step.low), step.high), MISSING)
            point[j].at_cell = cell_of(axes[j], layout.cells, point[j].at)
    return culprit


@inner
def price_derived(
    layout: Layout,
    axes: Records,
    steps: Records,
    box: Records,
    view: Records,
    prices: FloatArray,
    room: float,
) -> int:
    """Price each cell of a derived column at the least that its parts must spend to reach it.

    Returns the lowest level of spending at which the conditions can be met.
    """
    least, shifted = 0, is_shifted(axes, box)
    for j in range(len(box)):
        if axes[j].is_derived and axes[j].in_trees:
            for cell in range(view[j].low_cell, view[j].high_cell + 1):
                prices[cell] = np.inf
    for level in range(0, LEVELS, _LEVEL_STRIDE):
        for at in range(len(steps)):
            step = steps[at]
            if step.operation == COLUMN:
                side, axis = box[step.feature], axes[step.feature]
                budget = side.paid + room * (level + _LEVEL_STRIDE) / LEVELS
                step.read_low = max(side.low, min(side.at, reach(axis, layout.scale, budget, -1.0)))
                step.read_high = min(
                    side.high, max(side.at, reach(axis, layout.scale, budget, 1.0))
                )
        if not is_possible(steps, layout.lookups, box, REQUIREMENT, shifted):
            least = level + _LEVEL_STRIDE
            continue
        for j in range(len(box)):
            axis, side, price = axes[j], view[j], room * level / LEVELS
            if axis.is_derived and axis.in_trees:
                step = steps[axis.step]
                if step.may_be_unknown:
                    prices[axis.cells_from] = min(prices[axis.cells_from], price)
                first = max(cell_of(axis, layout.cells, step.low), side.low_cell)
                last = min(cell_of(axis, layout.cells, step.high), side.high_cell)
                for cell in range(first, last + 1):
                    prices[cell] = min(prices[cell], price)
    return least
