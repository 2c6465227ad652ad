"""What the linear program's solution is used for: a candidate, and the place to split a box."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.compiled import inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    BOX_WORK,
    CANDIDATE,
    GAINS,
    LINKED,
    STEP_WORK,
    TRIAL,
    VALUE,
    VIEW,
    WEIGHTS,
    Layout,
    Person,
    Records,
    Scratch,
)
from cf_fairness_plugin._search.exact.kernel.boxes import (
    halve,
    place_derived,
    set_split,
    split_at_cell,
)
from cf_fairness_plugin._search.exact.kernel.lines import (
    INSIDE_A_STEP,
    MULTIPLIERS,
    list_options,
    maximise,
    read_solution,
    trim,
)
from cf_fairness_plugin._search.exact.kernel.ranges import COLUMN, read_box, unmet, widest_part
from cf_fairness_plugin._search.exact.kernel.rows import below_height, line_above, write_rows
from cf_fairness_plugin._search.exact.kernel.scores import (
    ACCEPTED,
    TIED,
    curved,
    gain_at,
    line_at,
    verdict_on,
)
from cf_fairness_plugin._search.exact.kernel.values import (
    allowed,
    cell_of,
    cost_of,
    just_past,
    reach,
)

_FAR_END = 0.05
_HAIR = 1e-9
"""As a share of a feature's range, this is far more than the program's rounding."""
_FIRST_STRIDE, _HALVINGS = 2.0**-12, 40
"""How a candidate that falls short is mended: by ever longer strides, and then by halving."""


@inner
def _fit(
    layout: Layout, person: Person, box: Records, trial: Records, hurdles: Records, kind: int
) -> tuple[int, bool]:
    """The step that the trial point does not meet or -1, and whether it passes altogether.

    Trees are taken to give what they give at the corner.
    """
    unmet_step, least = place_derived(layout, person.axes, person.steps, box, trial, kind), TIED
    for position in range(len(hurdles)):
        for at in range(hurdles[position].scores_from, hurdles[position].scores_to):
            if person.scores[at].line >= 0:
                line_at(layout.gains, layout.cells, person.scores[at], trial)
                least = ACCEPTED
    return unmet_step, unmet_step < 0 and verdict_on(layout.curves, person.scores, hurdles) >= least


@inner
def _propose(
    layout: Layout,
    person: Person,
    scratch: Scratch,
    box: Records,
    hurdles: Records,
    kind: int,
    passes: bool,
) -> bool:
    """Make a candidate of the trial point, if need be by moving one of its features further."""
    axes, view, trial, cells = person.axes, scratch.views[VIEW], scratch.views[TRIAL], layout.cells
    mended, mended_value, least = -1, 0.0, np.inf
    for j in range(0 if passes else len(axes)):
        axis, side, start, start_cell = axes[j], trial[j], trial[j].at, trial[j].at_cell
        if axis.is_derived or start == view[j].at:
            continue
        way = 1.0 if start > view[j].at else -1.0
        end = view[j].high if way > 0 else view[j].low
        bad, good, stride = start, np.nan, abs(end - start) * _FIRST_STRIDE
        for _ in range(_HALVINGS):
            value = bad + way * stride if good != good else (bad + good) / 2
            value, stride = allowed(axis, cells, value, way), 8 * stride
            value = min(max(value, view[j].low), view[j].high)
            if value in (bad, good):
                break
            side.at, side.at_cell = value, cell_of(axis, cells, value)
            scratch.state[0].allowance -= len(axes) + STEP_WORK * len(person.steps)
            if _fit(layout, person, box, trial, hurdles, kind)[1]:
                good = value
            else:
                bad = value
        side.at, side.at_cell = start, start_cell
        if good == good:
            extra = cost_of(axis, layout.scale, good) - cost_of(axis, layout.scale, start)
            if extra < least:
                mended, mended_value, least = j, good, extra
    for j in range(len(axes)):
        value = mended_value if j == mended else trial[j].at
        scratch.points[CANDIDATE, j] = box[j].at if value == view[j].at else value
    return passes or mended >= 0


@inner
def _link_error(
    layout: Layout, axes: Records, scratch: Scratch, rows: int
) -> tuple[float, int, int]:
    """What the planes over derived columns hide at the trial point, in units of cost.

    Also returns the derived column that varies most, and one whose own cells or rounding explain
    most of the error, or -1 for either.
    """
    view, trial, work, gains = (
        scratch.views[VIEW],
        scratch.views[TRIAL],
        scratch.lines,
        layout.gains,
    )
    error, widest, stepped, most_width, most_step = 0.0 if rows > 0 else np.inf, -1, -1, 0.0, 0.0
    for at in range(1, max(rows, 2)):
        row, hidden = work.rows[at], work.rows[at, LINKED]
        multiplier = work.basis[MULTIPLIERS, at] + 1e-30 if rows > 0 else 1.0
        for j in range(len(axes)):
            axis, side = axes[j], view[j]
            if not axis.is_derived:
                hidden += row[WEIGHTS + gains.shape[1] + j] * (trial[j].at - side.at)
            for line in range(gains.shape[1] if axis.is_derived and axis.in_lines else 0):
                weight = row[WEIGHTS + line] if rows > 0 else 1.0
                gain = gain_at(gains, layout.cells, trial[j].at_cell, line, trial[j].at)
                hidden -= weight * gain
                if side.low < side.high:
                    width = weight * (line_above(gains, layout.cells, side, line, False)[1] - gain)
                    if widest < 0 or width > most_width:
                        widest, most_width = j, width
                    slope, intercept = line_above(gains, layout.cells, side, line, axis.is_sloped)
                    step = intercept + slope * trial[j].at - gain
                    step += abs(slope) * axis.numerator / axis.denominator / 2
                    if multiplier * weight * step > most_step:
                        stepped, most_step = j, multiplier * weight * step
        if rows > 1:
            error += multiplier * max(hidden, 0.0)
    return error, widest, stepped if 2 * most_step > error else -1


@inner
def _curve_error(
    layout: Layout, scores: Records, scratch: Scratch, hurdles: Records, least: float
) -> bool:
    """Plan to split the score whose line hides most of its curve, if all hide more than `least`."""
    curves, state, error, worst, most = layout.curves, scratch.state[0], 0.0, -1, 0.0
    for at in range(hurdles[0].scores_from, hurdles[-1].scores_to) if len(hurdles) else range(0):
        score = scores[at]
        if score.row:
            height = curved(curves, score, min(score.value, score.most), 1.0)
            hidden = score.intercept + score.slope * score.value - height
            hidden *= scratch.lines.basis[MULTIPLIERS, score.row] + 1e-30
            error += hidden
            if hidden > most:
                worst, most = at, hidden
    if worst < 0 or error <= least:
        return False
    score = scores[worst]
    ends = curved(curves, score, score.least, 1.0) + curved(curves, score, score.most, 1.0)
    middle = below_height(curves, score, ends / 2)
    set_split(state, -1, middle, 1.0)
    state.split_score = worst
    return bool(score.least < middle < score.most)


@inner
def _split_for_gain(layout: Layout, axes: Records, scratch: Scratch) -> None:
    """Plan to split the feature that can gain most, where the corner itself solves the program."""
    state, view, work, cells = scratch.state[0], scratch.views[VIEW], scratch.lines, layout.cells
    most, best, target = 0.0, -1, 0.0
    for j in range(len(axes)):
        side, choice = view[j], work.choices[j]
        for at in range(choice.options_from, choice.options_to):
            for line in range(layout.gains.shape[1] if work.options[at, VALUE] != side.at else 0):
                here = gain_at(layout.gains, cells, side.at_cell, line, side.at)
                if work.options[at, GAINS + line] - here > most:
                    most, best, target = (
                        work.options[at, GAINS + line] - here,
                        j,
                        work.options[at, VALUE],
                    )
    halve(state, axes, layout.scale, view, best)
    if best >= 0 and not axes[best].is_sloped:
        cell = cell_of(axes[best], cells, target)
        if cell != view[best].at_cell:
            split_at_cell(state, cells, view, best, cell)


@inner
def _choose_split(
    layout: Layout,
    person: Person,
    scratch: Scratch,
    hurdles: Records,
    rows: int,
    unmet_step: int,
    passes: bool,
) -> None:
    """Split where the program's solution, which is the trial point, is furthest from the truth."""
    axes, cells, scale, state = person.axes, layout.cells, layout.scale, scratch.state[0]
    view, trial, choices = scratch.views[VIEW], scratch.views[TRIAL], scratch.lines.choices
    worst, excess, error, widest, stepped = -1, 0.0, 0.0, -1, -1
    for j in range(len(axes)):
        if unmet_step < 0 and axes[j].in_trees and trial[j].at_cell != view[j].at_cell:
            split_at_cell(state, cells, view, j, trial[j].at_cell)
            return
        if not axes[j].is_derived and trial[j].at != view[j].at and choices[j].excess >= excess:
            worst, excess = j, choices[j].excess
    if unmet_step < 0 and not passes:
        error, widest, stepped = _link_error(layout, axes, scratch, rows)
        if rows > 0 and _curve_error(
            layout,
            person.scores,
            scratch,
            hurdles,
            max(error, excess),
        ):
            return
    if error > excess and stepped >= 0:
        # The solution's own cell, or value, is set apart in two splits.
        side, cell = view[stepped], cells[trial[stepped].at_cell]
        low, high = cell.first, cell.last
        if axes[stepped].is_sloped and side.low_cell > axes[stepped].cells_from:
            low = high = trial[stepped].at
        set_split(state, stepped, just_past(high, 1.0) if high < side.high else low, 1.0)
        if high < side.high or low > side.low:
            return
    if widest >= 0 and (error > excess or worst < 0):
        unmet_step = axes[widest].step
    if unmet_step >= 0:
        halve(state, axes, scale, view, widest_part(person.steps, axes, view, unmet_step))
        if state.split_feature >= 0:
            return
    if worst < 0:
        _split_for_gain(layout, axes, scratch)
        return
    axis, start = axes[worst], trial[worst].at
    way, paid = 1.0 if start > view[worst].at else -1.0, cost_of(axis, scale, start)
    if axis.is_whole and paid > view[worst].paid:
        start = just_past(reach(axis, scale, (paid - 1) * INSIDE_A_STEP, way), way)
    set_split(state, worst, start, way)
    # A split at the far end would peel off one value at a time.
    end = view[worst].high if way > 0 else view[worst].low
    if axis.is_part and abs(end - start) < _FAR_END * abs(end - view[worst].at):
        halve(state, axes, scale, view, worst)


@inner
def _misses_by_rounding(
    layout: Layout, person: Person, box: Records, view: Records, trial: Records, kind: int
) -> bool:
    """Whether the trial point all but meets the conditions, as the program's solution often does.

    Its derived columns are then taken to lie within the view.
    """
    steps = person.steps
    for at in range(len(steps)):
        step = steps[at]
        if step.operation == COLUMN and person.axes[step.feature].is_unrounded:
            side, hair = view[step.feature], _HAIR * person.axes[step.feature].span
            step.read_low = max(step.read_low - hair, side.low)
            step.read_high = min(step.read_high + hair, side.high)
    if unmet(steps, layout.lookups, box, kind, False, True) >= 0:
        return False
    moves = False
    for j in range(len(view)):
        if person.axes[j].is_derived:
            trial[j].at = min(max(trial[j].at, view[j].low), view[j].high)
            trial[j].at_cell = cell_of(person.axes[j], layout.cells, trial[j].at)
        else:
            moves = moves or trial[j].at != view[j].at
    return moves


@inner
def relax(
    layout: Layout, person: Person, scratch: Scratch, top: int, hurdles: Records, kind: int
) -> bool:
    """Raise the top box's bound by the linear program, trim the box, and plan to split it.

    Returns whether there is a candidate for a cheaper point.
    """
    axes, steps, state, work = person.axes, person.steps, scratch.state[0], scratch.lines
    box, box_state = scratch.stack.boxes[top], scratch.stack.box_states[top]
    view, trial = scratch.views[VIEW], scratch.views[TRIAL]
    read_box(steps, view, False)
    unmet(steps, layout.lookups, box, kind, False, True)
    options = list_options(layout, axes, view, work, state)
    state.allowance -= 4 * options + 10 * BOX_WORK
    with_hurdles, rows = write_rows(layout, person, scratch, top, hurdles, kind)
    bound = -maximise(work, view, state, rows, -state.limit)
    box_state.bound = max(box_state.bound, bound)
    if bound >= state.limit:
        return False
    read_solution(layout, axes, view, work, rows, options)
    for j in range(len(axes)):
        trial[j].at, trial[j].at_cell = work.choices[j].relaxed, view[j].at_cell
        if not axes[j].is_derived and trial[j].at != view[j].at:
            trial[j].at_cell = cell_of(axes[j], layout.cells, trial[j].at)
    unmet_step, passes = _fit(layout, person, box, trial, hurdles, kind)
    if unmet_step >= 0 and _misses_by_rounding(layout, person, box, view, trial, kind):
        unmet_step = -1
    _choose_split(layout, person, scratch, hurdles, with_hurdles, unmet_step, passes)
    proposes = _propose(layout, person, scratch, box, hurdles, kind, passes)
    is_limited = state.most_changes < len(axes)
    trim(layout, axes, box, view, work, state.limit - bound, is_limited)
    return proposes
