"""Boxes on the stack: splitting them, narrowing them, and viewing them as the model does."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.compiled import inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    BOX_WORK,
    STEP_WORK,
    Layout,
    Record,
    Records,
    Stack,
)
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
    middle_of,
    on_grid,
    reach,
    restrict,
)

_ROUNDS = 3
"""How often the conditions and the budget may narrow a box in turn."""
_HALVINGS = 60, 10
"""The halvings that look for where a condition starts to be met: from the corner, and from afar."""
DERIVED_BINS = 8
"""A derived column is priced in this many parts of what may still be spent."""


@inner
def restart(stack: Stack, top: int, scores: Records, roots: Records, outcomes: int) -> None:
    """Forget what was settled about the trees and the outcome in a box."""
    stack.box_states[top].first_outcome, stack.box_states[top].last_outcome = 0, outcomes - 1
    for at in range(len(scores)):
        progress = stack.progress[top, at]
        progress.live, progress.settled = scores[at].roots_to - scores[at].roots_from, 0.0
        progress.least, progress.most = -np.inf, np.inf
    for tree in range(len(roots)):
        stack.live[top, tree] = roots[tree]


@inner
def copy_box(stack: Stack, scores: Records, source: int, target: int) -> None:
    stack.box_states[target] = stack.box_states[source]
    for j in range(stack.boxes.shape[1]):
        stack.boxes[target, j] = stack.boxes[source, j]
    for at in range(len(scores)):
        stack.progress[target, at] = stack.progress[source, at]
        start = scores[at].roots_from
        for tree in range(start, start + stack.progress[source, at].live):
            stack.live[target, tree] = stack.live[source, tree]


@inner
def set_split(state: Record, j: int, start: float, way: float) -> None:
    """Plan to part the values of feature `j` from `start` on from the rest."""
    state.split_feature, state.split_score, state.split_value, state.split_way = j, -1, start, way


@inner
def split_at_cell(state: Record, cells: Records, view: Records, j: int, cell: int) -> None:
    """Plan to part a cell, and those beyond it, from the corner's."""
    if cell > view[j].at_cell:
        set_split(state, j, cells[cell].first, 1.0)
    else:
        set_split(state, j, cells[cell].last, -1.0)


@inner
def halve(state: Record, axes: Records, scale: FloatArray, box: Records, j: int) -> None:
    """Plan to halve a feature's interval, or with a `j` of -1 not to split at all."""
    start, way = middle_of(box[j], axes[j], scale) if j >= 0 else (0.0, 0.0)
    set_split(state, j, start, way)


@inner
def split(
    layout: Layout, axes: Records, scores: Records, stack: Stack, top: int, state: Record
) -> int:
    """Split the top box as planned, with the far part on top, or else drop it. Returns the top."""
    j, start, way = state.split_feature, state.split_value, state.split_way
    if j < 0 and state.split_score < 0:
        return top - 1
    copy_box(stack, scores, top, top + 1)
    if j < 0:
        stack.progress[top, state.split_score].most = start
        stack.progress[top + 1, state.split_score].least = start
    for at in range(top, top + 2 if j >= 0 else 0):
        end = start if at > top else just_past(start, -way)
        is_upper = (at > top) == (way > 0)
        low, high = (end, np.inf) if is_upper else (-np.inf, end)
        restrict(stack.boxes[at, j], axes[j], layout.cells, layout.scale, low, high)
    return top + 1


@inner
def is_shifted(axes: Records, box: Records) -> bool:
    """Whether the derived columns and knock-outs are asked about other values than the box's."""
    for j in range(len(box)):
        if axes[j].is_part and not box[j].floor <= box[j].at <= box[j].ceiling:
            return True
    return False


@inner
def _first_possible(
    layout: Layout,
    axes: Records,
    steps: Records,
    box: Records,
    state: Record,
    column: Record,
    way: float,
    kind: int,
    shifted: bool,
) -> float:
    """A value of one column such that none before it, going this way, meets the conditions."""
    side, axis = box[column.feature], axes[column.feature]
    end, good = (side.low, side.high) if way > 0 else (side.high, side.low)
    bad, middle = np.nan, end
    for _ in range(_HALVINGS[0] if end == side.at else _HALVINGS[1]):
        column.read_low, column.read_high = min(end, middle), max(end, middle)
        state.allowance -= STEP_WORK * len(steps)
        if is_possible(steps, layout.lookups, box, kind, shifted):
            good = middle
        else:
            bad = middle
        middle = on_grid(axis.numerator, axis.denominator, (bad + good) / 2, -way)
        if not (bad < middle < good or good < middle < bad):
            break
    return float(end) if np.isnan(bad) else just_past(bad, way)


@inner
def narrow(
    layout: Layout, axes: Records, steps: Records, box: Records, state: Record, kind: int
) -> tuple[float, int]:
    """Trim values that break a condition of this kind or, where requirements count, cost too much.

    Returns the corner's cost, which is infinite if nothing is left, and the number of features
    that may still change.
    """
    cells, scale = layout.cells, layout.scale
    limit, most = (state.limit, state.most_changes) if kind == REQUIREMENT else (np.inf, len(box))
    state.allowance -= BOX_WORK
    for turn in range(_ROUNDS + 1):
        spent, spare, moved = 0.0, most, False
        for j in range(len(box)):
            spent += box[j].paid
            spare -= box[j].at != axes[j].own and not axes[j].is_derived
        if spent >= limit or spare < 0:
            break
        if turn == _ROUNDS:
            return spent, spare
        for j in range(len(box)):
            side, axis = box[j], axes[j]
            if side.low < side.high and (axis.is_part or axis.in_lines) and not axis.is_derived:
                low = high = side.at
                if spare or side.at != axis.own:
                    low = min(low, reach(axis, scale, side.paid + limit - spent, -1.0))
                    high = max(high, reach(axis, scale, side.paid + limit - spent, 1.0))
                restrict(side, axis, cells, scale, low, high)
        if not len(steps):
            return spent, spare
        shifted = is_shifted(axes, box)
        read_box(steps, box, False)
        if not is_possible(steps, layout.lookups, box, kind, shifted):
            break
        for at in range(2 * len(steps)):
            step = steps[at // 2]
            if step.operation == COLUMN and step.read_low < step.read_high:
                side, way = box[step.feature], 1.0 - 2 * (at % 2)
                start = _first_possible(layout, axes, steps, box, state, step, way, kind, shifted)
                paid, low, high = (
                    side.paid,
                    start if way > 0 else -np.inf,
                    np.inf if way > 0 else start,
                )
                restrict(side, axes[step.feature], cells, scale, low, high)
                step.read_low, step.read_high, moved = (
                    side.low,
                    side.high,
                    moved or side.paid != paid,
                )
        if not moved:
            return spent, spare
    return np.inf, 0


@inner
def fill_view(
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
    unmet_step = place_derived(layout, axes, steps, box, view, kind)
    read_box(steps, view, False)
    unmet(steps, layout.lookups, box, kind, False, True)
    for j in range(len(box)):
        if axes[j].is_derived:
            side, step = view[j], steps[axes[j].step]
            at, low = side.at, MISSING if step.may_be_unknown and side.low == MISSING else step.low
            restrict(side, axes[j], layout.cells, layout.scale, low, max(step.high, MISSING))
            side.at = min(max(at, side.low), side.high)
            side.at_cell = cell_of(axes[j], layout.cells, side.at)
    return unmet_step


@inner
def place_derived(
    layout: Layout, axes: Records, steps: Records, box: Records, point: Records, kind: int
) -> int:
    """Work out a point's derived columns, and return the first step that it does not meet."""
    read_box(steps, point, True)
    unmet_step = unmet(steps, layout.lookups, box, kind, False, True)
    for j in range(len(box)):
        if axes[j].is_derived:
            step = steps[axes[j].step]
            point[j].at = max(min(max(axes[j].own, step.low), step.high), MISSING)
            point[j].at_cell = cell_of(axes[j], layout.cells, point[j].at)
    return unmet_step


@inner
def price_derived(
    layout: Layout,
    axes: Records,
    steps: Records,
    box: Records,
    view: Records,
    prices: FloatArray,
    room: float,
) -> float:
    """Price each cell of a derived column at the least that its parts must spend to reach it.

    Returns the share of the room that must be spent to meet the conditions.
    """
    least, shifted = 0.0, is_shifted(axes, box)
    for j in range(len(box)):
        if axes[j].is_derived and axes[j].in_trees:
            for cell in range(view[j].low_cell, view[j].high_cell + 1):
                prices[cell] = np.inf
    for level in range(DERIVED_BINS):
        for at in range(len(steps)):
            step = steps[at]
            if step.operation == COLUMN:
                side, axis = box[step.feature], axes[step.feature]
                budget = side.paid + room * (level + 1) / DERIVED_BINS
                step.read_low = max(side.low, min(side.at, reach(axis, layout.scale, budget, -1.0)))
                step.read_high = min(
                    side.high, max(side.at, reach(axis, layout.scale, budget, 1.0))
                )
        if not is_possible(steps, layout.lookups, box, REQUIREMENT, shifted):
            least = (level + 1) / DERIVED_BINS
            continue
        for j in range(len(box)):
            axis, side, price = axes[j], view[j], room * level / DERIVED_BINS
            if axis.is_derived and axis.in_trees:
                step = steps[axis.step]
                if step.may_be_unknown:
                    prices[axis.cells_from] = min(prices[axis.cells_from], price)
                first = max(cell_of(axis, layout.cells, step.low), side.low_cell)
                last = min(cell_of(axis, layout.cells, step.high), side.high_cell)
                for cell in range(first, last + 1):
                    prices[cell] = min(prices[cell], price)
    return least
