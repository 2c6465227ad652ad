"""Branch and bound on boxes, for one person's cheapest point that holds.

`docs/exact.md` describes the method.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._search.exact.kernel.arrays import (
    LEVELS,
    LINKED,
    WEIGHTS,
    Layout,
    Person,
    Record,
    Records,
    Scratch,
)
from cf_fairness_plugin._search.exact.kernel.boxes import (
    duplicate,
    is_shifted,
    look,
    narrow,
    place_derived,
    price_derived,
    restart,
    split,
)
from cf_fairness_plugin._search.exact.kernel.compiled import compiled, inner
from cf_fairness_plugin._search.exact.kernel.holding import (
    ANSWER,
    BOX_WORK,
    CANDIDATE,
    FAILS,
    HOLDS,
    STEP_WORK,
    TRIAL,
    UNDECIDED,
    VIEW,
    WITNESS,
    check_candidate,
    is_refused,
)
from cf_fairness_plugin._search.exact.kernel.lines import (
    INSIDE_A_STEP,
    MULTIPLIERS,
    line_above,
    list_options,
    maximise,
    read_solution,
    trim,
    write_rows,
)
from cf_fairness_plugin._search.exact.kernel.ranges import (
    DERIVED_ONLY,
    KNOCKOUT,
    REQUIREMENT,
    is_possible,
    read_box,
    undefined_by_shift,
    unmet,
    widest_part,
)
from cf_fairness_plugin._search.exact.kernel.scores import (
    ACCEPTED,
    REJECTED,
    TIED,
    gain_at,
    judge,
    line_at,
    total,
    verdict_on,
)
from cf_fairness_plugin._search.exact.kernel.trees import most_gain, scan
from cf_fairness_plugin._search.exact.kernel.values import (
    allowed,
    cell_of,
    converted,
    cost_at,
    cost_of,
    just_past,
    middle_of,
    open_up,
    overshot,
    reach,
)

_FIRST_LIMIT = 2.0**-10
"""The first cost searched below, as a share of the dearest point."""
_GROWTH = 2.0, 4.0
"""What the limit is multiplied by until a point is found, with trees and without."""
_TOLERANCES = 1e-12, 1e-5, 4e-4
"""The share of the best cost that is not worth looking for: for trees alone, where values between
cells matter too, and once `_LONG_SEARCH` work has been done."""
_LONG_SEARCH = 300_000
_FIRST_STRIDE, _HALVINGS = 2.0**-12, 40
"""How a candidate that falls short is mended: by ever longer strides, and then by halving."""


@inner
def _price_cells(layout: Layout, axes: Records, prices: FloatArray) -> float:
    """Price the cheapest value in each cell, and return the cost of the dearest point."""
    cells, dearest = layout.cells, 0.0
    for j in range(len(axes)):
        axis = axes[j]
        axis.position = converted(axis, layout.scale, 0, axis.own)
        if axis.low <= axis.high:
            dearest += max(
                cost_of(axis, layout.scale, axis.low), cost_of(axis, layout.scale, axis.high)
            )
        for at in range(axis.cells_from, axis.cells_to if axis.in_trees else 0):
            cell = cells[at]
            low, high = max(cell.lowest, axis.low), min(cell.highest, axis.high)
            value = min(max(axis.own, low), high)
            if axis.stays and cell.first <= axis.own <= cell.last:
                prices[0, at] = 0.0
            elif low > high:
                prices[0, at] = np.inf
            elif value == cell.lowest or value == cell.highest:
                position = cell.lowest_position if value == cell.lowest else cell.highest_position
                prices[0, at] = cost_at(axis, value, position, True)
            else:
                prices[0, at] = cost_of(axis, layout.scale, value)
            prices[1, at] = 0.0 if cell.is_open or axis.is_derived else np.inf
    return dearest


@inner
def _fit(
    layout: Layout, person: Person, box: Records, trial: Records, hurdles: Records, kind: int
) -> tuple[int, bool]:
    """The step that the trial point does not meet or -1, and whether it passes altogether.

    Trees are taken to give what they give at the corner.
    """
    culprit, least = place_derived(layout, person.axes, person.steps, box, trial, kind), TIED
    for position in range(len(hurdles)):
        for at in range(hurdles[position].scores_from, hurdles[position].scores_to):
            if person.scores[at].line >= 0:
                line_at(layout.gains, layout.cells, person.scores[at], trial)
                least = ACCEPTED
    return culprit, culprit < 0 and verdict_on(layout.curves, person.scores, hurdles) >= least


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
def _set_split(state: Record, j: int, start: float, way: float) -> None:
    state.split_feature, state.split_value, state.split_way = j, start, way


@inner
def _halve(state: Record, axes: Records, scale: FloatArray, box: Records, j: int) -> None:
    state.split_feature = j
    if j >= 0:
        state.split_value, state.split_way = middle_of(box[j], axes[j], scale)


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
def _choose_split(
    layout: Layout, person: Person, scratch: Scratch, rows: int, culprit: int, passes: bool
) -> None:
    """Split where the program's solution, which is the trial point, is furthest from the truth."""
    axes, cells, scale, state = person.axes, layout.cells, layout.scale, scratch.state[0]
    view, trial, work = scratch.views[VIEW], scratch.views[TRIAL], scratch.lines
    worst, excess = -1, -1.0
    for j in range(len(axes)):
        way = 1.0 if trial[j].at > view[j].at else -1.0
        if culprit < 0 and axes[j].in_trees and trial[j].at_cell != view[j].at_cell:
            cell = cells[trial[j].at_cell]
            _set_split(state, j, cell.first if way > 0 else cell.last, way)
            return
        if not axes[j].is_derived and trial[j].at != view[j].at and work.choices[j].excess > excess:
            worst, excess = j, work.choices[j].excess
    if culprit < 0 and not passes and len(person.steps):
        error, widest, stepped = _link_error(layout, axes, scratch, rows)
        if error > max(excess, 0.0) and stepped >= 0:
            side, cell = view[stepped], cells[trial[stepped].at_cell]
            low, high = (cell.first, cell.last)
            if axes[stepped].is_sloped and side.low_cell > axes[stepped].cells_from:
                low = high = trial[stepped].at
            _set_split(state, stepped, just_past(high, 1.0) if high < side.high else low, 1.0)
            if high < side.high or low > side.low:
                return
        if error > max(excess, 0.0) and widest >= 0:
            culprit = axes[widest].step
    if culprit >= 0:
        j = widest_part(person.steps, axes, view, culprit)
        _halve(state, axes, scale, view, j)
        if j >= 0:
            return
    if worst >= 0:
        axis, start = axes[worst], trial[worst].at
        way = 1.0 if start > view[worst].at else -1.0
        if axis.is_whole:
            paid = cost_of(axis, scale, start)
            if paid > view[worst].paid:
                start = just_past(reach(axis, scale, (paid - 1) * INSIDE_A_STEP, way), way)
        _set_split(state, worst, start, way)
        return
    # The corner solves the program and is not accepted, so the feature that can gain most moves.
    most, state.split_feature = 0.0, -1
    for j in range(len(axes)):
        side, choice = view[j], work.choices[j]
        for at in range(choice.options_from, choice.options_to if side.low < side.high else 0):
            value = work.options[at, 0]
            for line in range(layout.gains.shape[1] if value != side.at else 0):
                gain = work.options[at, 2 + line] - gain_at(
                    layout.gains, cells, side.at_cell, line, side.at
                )
                if gain > most:
                    most = gain
                    _set_split(state, j, value, 1.0 if value > side.at else -1.0)
    if state.split_feature >= 0:
        j = state.split_feature
        if axes[j].is_sloped:
            _halve(state, axes, scale, view, j)
        else:
            cell = cells[cell_of(axes[j], cells, state.split_value)]
            state.split_value = cell.first if state.split_way > 0 else cell.last


@inner
def _relax(
    layout: Layout, person: Person, scratch: Scratch, box: Records, hurdles: Records, kind: int
) -> tuple[bool, bool]:
    """Bound a box by the linear program, trim it, and choose where to split it.

    Returns whether it may hold a cheaper point, and whether there is a candidate for one.
    """
    axes, steps, state, work = person.axes, person.steps, scratch.state[0], scratch.lines
    view, trial = scratch.views[VIEW], scratch.views[TRIAL]
    read_box(steps, view, False)
    unmet(steps, layout.lookups, box, kind, False, True)
    options = list_options(layout, axes, view, work)
    with_hurdles, rows, choices = write_rows(layout, person, view, work, hurdles, state, kind)
    bound, pivots = maximise(work, view, rows, -state.limit, state.most_changes)
    state.allowance -= options * (choices + pivots + 8) // 2 + 10 * BOX_WORK
    if bound <= -state.limit:
        return False, False
    read_solution(layout, axes, view, work, rows, options)
    for j in range(len(axes)):
        trial[j].at = work.choices[j].relaxed
        trial[j].at_cell = view[j].at_cell
        if not axes[j].is_derived and trial[j].at != view[j].at:
            trial[j].at_cell = cell_of(axes[j], layout.cells, trial[j].at)
    culprit, passes = _fit(layout, person, box, trial, hurdles, kind)
    _choose_split(layout, person, scratch, with_hurdles, culprit, passes)
    proposes = _propose(layout, person, scratch, box, hurdles, kind, passes)
    trim(layout, axes, box, view, work, bound + state.limit, state.most_changes < len(axes))
    return True, proposes


@inner
def _try_candidate(layout: Layout, person: Person, scratch: Scratch) -> tuple[int, int]:
    """Make the candidate the answer if it is cheaper and holds.

    Returns whether it holds, and the step that it does not meet or -1.
    """
    axes, state, trial, point = (
        person.axes,
        scratch.state[0],
        scratch.views[TRIAL],
        scratch.points[CANDIDATE],
    )
    cost, changes = 0.0, 0
    for j in range(len(axes)):
        trial[j].at, trial[j].low, trial[j].high = point[j], min(axes[j].low, axes[j].own), np.inf
        if not axes[j].is_derived and point[j] != axes[j].own:
            cost, changes = cost + cost_of(axes[j], layout.scale, point[j]), changes + 1
    culprit = place_derived(layout, axes, person.steps, trial, trial, REQUIREMENT)
    if culprit >= 0 or cost >= state.limit or changes > state.most_changes:
        return UNDECIDED, culprit
    result = check_candidate(layout, person, scratch)
    if result == HOLDS:
        state.cost, state.answer_ties = cost, state.trial_ties
        for j in range(len(axes)):
            scratch.points[ANSWER, j] = point[j]
        for at in range(state.trial_ties):
            for column in range(1 + len(axes)):
                scratch.ties[0, at, column] = scratch.ties[1, at, column]
    return result, -1


@inner
def _shift(
    layout: Layout, person: Person, scratch: Scratch, top: int, j: int, floor: float, ceiling: float
) -> bool:
    """Change one feature's shift, and forget what was known under the old one."""
    axes, box = person.axes, scratch.stack.boxes[top]
    side = box[j]
    if side.floor == floor and side.ceiling == ceiling:
        return False
    side.floor, side.ceiling = floor, ceiling
    side.shift_cell = cell_of(axes[j], layout.cells, floor if floor > -np.inf else ceiling)
    restart(scratch.stack, top, person.scores, layout.roots, len(layout.outcomes) - 1)
    for other in range(len(axes) if axes[j].is_part else 0):
        if axes[other].is_derived:
            open_up(box[other], axes[other], layout.cells, layout.scale)
    return True


@inner
def _learn(layout: Layout, person: Person, scratch: Scratch, top: int) -> int:
    """Split off the part of a box from which going further leads to the witness, and shift it.

    Returns the new top of the stack, or -1 if the box already knew all that.
    """
    axes, points, has_learnt = person.axes, scratch.points, False
    # The features that went further come first, so that the parts left behind learn of them too.
    for at in range(2 * len(axes)):
        j = at % len(axes)
        axis, side, target, value = (
            axes[j],
            scratch.stack.boxes[top, j],
            points[WITNESS, j],
            points[CANDIDATE, j],
        )
        if axis.is_derived or (target != value) != (at < len(axes)):
            continue
        floor, ceiling = -np.inf, np.inf
        if target != side.at and target != axis.own:
            way = 1.0 if target > axis.own else -1.0
            start = allowed(
                axis, layout.cells, axis.own + (target - axis.own) / (1 + axis.overshoot), way
            )
            if (start - value) * way > 0 or (overshot(axis, start) - target) * way < 0:
                start = value
            if (start - (side.low if way > 0 else side.high)) * way > 0:
                split(
                    scratch.stack,
                    top,
                    person.scores,
                    axes,
                    layout.cells,
                    layout.scale,
                    j,
                    start,
                    way,
                )
                top, has_learnt = top + 1, True
            floor, ceiling = (target, np.inf) if way > 0 else (-np.inf, target)
        has_learnt = _shift(layout, person, scratch, top, j, floor, ceiling) or has_learnt
    return top if has_learnt else -1


@inner
def _bound_scores(
    layout: Layout,
    person: Person,
    scratch: Scratch,
    top: int,
    hurdles: Records,
    room: float,
    spare: int,
    least_level: int,
) -> tuple[bool, int]:
    """Whether the viewed box may clear all hurdles, and the score to split it for or -1."""
    scores, view, stack = person.scores, scratch.views[VIEW], scratch.stack
    chosen, nearest = -1, np.inf
    for position in range(len(hurdles)):
        hurdle, best, merit = hurdles[position], -1, 0.0
        for at in range(hurdle.scores_from, hurdle.scores_to):
            score = scores[at]
            if score.line >= 0:
                line_at(layout.gains, layout.cells, score, view)
                score.change = np.inf
                continue
            scratch.state[0].allowance -= scan(
                layout.nodes,
                layout.extremes,
                layout.members,
                person.axes,
                view,
                score,
                stack.progress[top, at],
                stack.live[top],
                scratch.trees,
                room,
                spare,
                0,
            )
            if score.merit > merit:
                best, merit = at, score.merit
            if score.change > 0:
                score.change = min(
                    score.change, most_gain(person.axes, view, scratch.trees, spare, least_level)
                )
        most = total(layout.curves, scores, hurdle, 1.0, True) - hurdle.low
        if most < 0:
            return False, -1
        if (
            best >= 0
            and (chosen < 0 or most < nearest)
            and total(layout.curves, scores, hurdle, -1.0, False) < hurdle.low
        ):
            chosen, nearest = best, most
    return True, chosen


@inner
def _search_below(layout: Layout, person: Person, scratch: Scratch) -> float:
    """Look for the cheapest point below the limit. Returns a bound on all that was left open."""
    stack, state, view = scratch.stack, scratch.state[0], scratch.views[VIEW]
    axes, steps, scores, cells, scale = (
        person.axes,
        person.steps,
        person.scores,
        layout.cells,
        layout.scale,
    )
    has_lines, has_trees = layout.gains.shape[1] > 0, len(layout.roots) > 0
    top, left_open, overshoots, prices_derived = 0, np.inf, False, False
    for j in range(len(axes)):
        open_up(stack.boxes[0, j], axes[j], cells, scale)
        overshoots = overshoots or axes[j].overshoot > 0
        prices_derived = prices_derived or (axes[j].is_derived and axes[j].in_trees)
    restart(stack, 0, scores, layout.roots, len(layout.outcomes) - 1)
    while top >= 0:
        tolerance = _TOLERANCES[1] if has_lines or len(steps) else _TOLERANCES[0]
        if state.work_at_start - state.allowance > _LONG_SEARCH:
            tolerance = _TOLERANCES[2]
        state.limit = min(
            state.limit, state.cost * (1 - tolerance), state.cost - state.least_saving
        )
        box = stack.boxes[top]
        spent, spare, passes = narrow(
            layout, axes, steps, box, state.limit, state.most_changes, REQUIREMENT
        )
        state.allowance -= BOX_WORK + STEP_WORK * passes * len(steps)
        if spent == np.inf:
            top -= 1
            continue
        if state.allowance <= 0 or top + len(axes) + 3 >= len(stack.boxes) // 2:
            top, left_open = top - 1, min(left_open, spent)
            continue
        outcome = stack.outcomes[top, 0]
        if outcome < stack.outcomes[top, 1]:
            duplicate(stack, top, scores)
            stack.outcomes[top, 0], stack.outcomes[top + 1, 1], top = outcome + 1, outcome, top + 1
            continue
        hurdles = layout.hurdles[layout.outcomes[outcome] : layout.outcomes[outcome + 1]]
        shifted, undefined = is_shifted(axes, box), -1
        kind, is_corner, proposes, state.split_feature = (
            KNOCKOUT if shifted else REQUIREMENT,
            False,
            False,
            -1,
        )
        if shifted:
            read_box(steps, box, False)
            is_possible(steps, layout.lookups, box, DERIVED_ONLY, True)
            undefined = undefined_by_shift(steps)
        culprit = look(layout, axes, steps, box, view, kind)
        if undefined >= 0:
            _halve(state, axes, scale, view, widest_part(steps, axes, view, undefined))
            if state.split_feature < 0:
                for j in range(len(axes)):
                    _shift(layout, person, scratch, top, j, -np.inf, np.inf)
                continue
        else:
            room, level = state.limit - spent, 0
            if has_trees and (prices_derived or culprit >= 0):
                level = price_derived(layout, axes, steps, box, view, scratch.trees.prices[0], room)
                state.allowance -= 4 * LEVELS * len(steps)
            is_alive, chosen = level < LEVELS, -1
            for j in range(len(axes)):
                is_alive = is_alive and view[j].paid < np.inf
            if is_alive:
                is_alive, chosen = _bound_scores(
                    layout, person, scratch, top, hurdles, room, spare, level
                )
            if is_alive and culprit < 0:
                verdict = verdict_on(layout.curves, scores, hurdles)
                if verdict == TIED:
                    verdict, key = judge(layout, scores, view)
                    verdict = (
                        REJECTED if verdict == TIED and is_refused(person, state, key) else verdict
                    )
                is_corner = proposes = verdict != REJECTED
            if is_corner:
                for j in range(len(axes)):
                    scratch.points[CANDIDATE, j] = box[j].at
            elif is_alive and (has_lines or (culprit >= 0 and chosen < 0)):
                is_alive, proposes = _relax(layout, person, scratch, box, hurdles, kind)
            if not is_alive:
                top -= 1
                continue
            if chosen >= 0 and not is_corner:
                j, cell = scores[chosen].split_feature, scores[chosen].split_cell
                way = 1.0 if cell > view[j].at_cell else -1.0
                _set_split(state, j, cells[cell].first if way > 0 else cells[cell].last, way)
        if proposes:
            result, culprit = _try_candidate(layout, person, scratch)
            if result == FAILS and (is_corner or (overshoots and chosen < 0)):
                new_top = _learn(layout, person, scratch, top)
                if new_top >= 0:
                    top = new_top
                    continue
            if is_corner and culprit >= 0:
                _halve(state, axes, scale, box, widest_part(steps, axes, box, culprit))
            elif is_corner and result != HOLDS:
                left_open = min(left_open, spent)
        if state.split_feature < 0:
            top -= 1
        else:
            split(
                stack,
                top,
                scores,
                axes,
                cells,
                scale,
                state.split_feature,
                state.split_value,
                state.split_way,
            )
            top += 1
    return left_open


@compiled
def search(layout: Layout, person: Person, scratch: Scratch, only_check: bool) -> int:
    """Find the cheapest point that holds, under a limit on the cost that rises until there is one.

    The results are in the state and the answer. With `only_check`, the candidate is tried as it
    stands, and the result says whether it holds.
    """
    state = scratch.state[0]
    dearest = _price_cells(layout, person.axes, scratch.trees.prices) * (1 + 1e-9) + 1e-12
    state.cost, state.answer_ties, state.work_at_start = np.inf, 0, state.allowance
    if only_check:
        state.limit = np.inf
        return _try_candidate(layout, person, scratch)[0]
    growth = _GROWTH[0] if len(layout.roots) else _GROWTH[1]
    limit = max(dearest * _FIRST_LIMIT, 1.5 * state.bound, 1.5 * state.least_saving)
    while True:
        state.limit = limit = min(limit, dearest)
        left_open = _search_below(layout, person, scratch)
        is_done = state.cost < np.inf or left_open < np.inf
        state.bound = max(
            state.bound, min(left_open, state.limit if is_done or limit < dearest else np.inf)
        )
        if is_done or limit == dearest:
            return HOLDS if state.cost < np.inf else UNDECIDED
        limit *= growth
