"""Whether advice holds: a branch and bound that looks for a rejected point beyond it."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.compiled import inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    CANDIDATE,
    FURTHER_VIEW,
    MOST_TIES,
    TRIAL,
    WITNESS,
    Layout,
    Person,
    Record,
    Records,
    Scratch,
)
from cf_fairness_plugin._search.exact.kernel.boxes import (
    fill_view,
    halve,
    narrow,
    place_derived,
    restart,
    split,
    split_at_cell,
)
from cf_fairness_plugin._search.exact.kernel.ranges import (
    CONDITION,
    DERIVED_ONLY,
    KNOCKOUT,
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
from cf_fairness_plugin._search.exact.kernel.trees import scan
from cf_fairness_plugin._search.exact.kernel.values import (
    allowed,
    cell_of,
    open_up,
    overshot,
    restrict,
)

HOLDS, FAILS, UNDECIDED = range(3)
_DEEPENINGS = 2, 8
"""How many ever shorter strides a witness tries in a feature, and in a part of an expression."""


@inner
def is_refused(person: Person, state: Record, key: float) -> bool:
    """Whether a tie counts as rejected."""
    for at in range(len(person.refused)):
        if person.refused[at] == key:
            return True
    return bool(state.ties_are_refused)


@inner
def _note_tie(ties: FloatArray, state: Record, key: float, point: Records) -> bool:
    """Add a tie to those that the model will be asked about. False if there is no room."""
    for at in range(state.trial_ties):
        if ties[at, 0] == key:
            return True
    if state.trial_ties == MOST_TIES:
        return False
    ties[state.trial_ties, 0] = key
    for j in range(len(point)):
        ties[state.trial_ties, 1 + j] = point[j].at
    state.trial_ties += 1
    return True


@inner
def _lowest_line(
    gains: FloatArray, cells: Records, score: Record, view: Records, worst: Records
) -> None:
    """Fill in a linear score's results for a fall, and give `worst` the values that cause it."""
    line_at(gains, cells, score, view)
    score.change, score.error, score.merit, score.split_feature = 0.0, 0.0, 0.0, -1
    for j in range(len(view)):
        side, loss, error = view[j], 0.0, 0.0
        here = gain_at(gains, cells, side.at_cell, score.line, side.at)
        worst[j].at = side.at
        for end in range(2 * side.low_cell, 2 * side.high_cell + 2):
            cell = end // 2
            if (
                cells[cell].is_open
                or cell == side.at_cell
                or (cell == side.low_cell and end % 2 == 0)
            ):
                value = (
                    min(cells[cell].last, side.high)
                    if end % 2
                    else max(cells[cell].first, side.low)
                )
                fall = here - gain_at(gains, cells, cell, score.line, value)
                error = max(error, gains[cell, score.line, 2])
                if fall > loss:
                    loss, worst[j].at = fall, value
        score.change, score.error = score.change + loss, score.error + error
        if loss > score.merit:
            score.merit, score.split_feature = loss, j


@inner
def _knockout(steps: Records, surely: bool) -> int:
    """A knock-out that may apply on the last box, or that `surely` does, or else -1."""
    for at in range(len(steps)):
        step = steps[at]
        applies = (step.high if surely else step.low) == 0
        if step.operation == CONDITION and step.kind == KNOCKOUT and applies:
            return at
    return -1


@inner
def _start(layout: Layout, person: Person, scratch: Scratch, top: int) -> None:
    """Make the axes and the first box of going further than the candidate."""
    point, box, trial = scratch.points[CANDIDATE], scratch.stack.boxes[top], scratch.views[TRIAL]
    for j in range(len(point)):
        scratch.further[j] = person.axes[j]
        axis = scratch.further[j]
        if not axis.is_derived:
            # The candidate takes the person's place, and every move within the box is free. Any
            # limit that is measured from `own` must be lifted here, or part of the box is missed.
            far = overshot(axis, point[j])
            axis.own, axis.stays, axis.rate, axis.jump = point[j], True, 0.0, 0.0
            axis.low, axis.high = min(point[j], far), max(point[j], far)
            axis.numerator = 0.0 if axis.is_unrounded else axis.fine_numerator
            axis.denominator = axis.fine_denominator
        open_up(box[j], axis, layout.cells, layout.scale)
        # Going further need not hold where it leaves a derived column undefined.
        if axis.is_derived and trial[j].at != MISSING:
            restrict(box[j], axis, layout.cells, layout.scale, axis.low, np.inf)
    restart(scratch.stack, top, person.scores, layout.roots, 1)


@inner
def _bound_falls(
    layout: Layout, person: Person, scratch: Scratch, top: int
) -> tuple[bool, int, int, bool]:
    """Bound how far the scores can fall in the viewed box.

    Returns whether some outcome is safe, the verdict on the corner, the score to split for or -1,
    and whether some outcome is tied at the corner and falls nowhere.
    """
    scores, curves, axes, view = (
        person.scores,
        layout.curves,
        scratch.further,
        scratch.views[FURTHER_VIEW],
    )
    nearest, verdict, chosen, is_level = -np.inf, REJECTED, -1, False
    for outcome in range(len(layout.outcomes) - 1):
        hurdles = layout.hurdles[layout.outcomes[outcome] : layout.outcomes[outcome + 1]]
        least, falling, merit = np.inf, -1, 0.0
        for position in range(len(hurdles)):
            hurdle = hurdles[position]
            for at in range(hurdle.scores_from, hurdle.scores_to):
                if scores[at].line >= 0:
                    _lowest_line(layout.gains, layout.cells, scores[at], view, scratch.views[TRIAL])
                else:
                    scan(layout, axes, view, scores[at], scratch, (top, at), np.inf, len(axes), 1)
            margin = total(curves, scores, hurdle, -1.0, True) - hurdle.low
            least = min(least, margin)
            for at in range(hurdle.scores_from, hurdle.scores_to if margin < 0 else 0):
                if scores[at].merit > merit:
                    falling, merit = at, scores[at].merit
        if least >= 0:
            return True, ACCEPTED, -1, False
        at_corner = verdict_on(curves, scores, hurdles)
        verdict, is_level = max(verdict, at_corner), is_level or (falling < 0 and at_corner == TIED)
        if falling >= 0 and (least > nearest or chosen < 0):
            nearest, chosen = least, falling
    return False, verdict, chosen, is_level and verdict == TIED


@inner
def _go_to_lowest(layout: Layout, scratch: Scratch, score: Record) -> None:
    """Put the trial point where a linear score is lowest in the viewed box."""
    view, trial, cells = scratch.views[FURTHER_VIEW], scratch.views[TRIAL], layout.cells
    _lowest_line(layout.gains, cells, score, view, trial)
    for j in range(len(view)):
        axis, side = scratch.further[j], trial[j]
        if side.at != view[j].at:
            side.at = allowed(axis, cells, side.at, 1.0 if side.at < view[j].at else -1.0)
        side.at_cell = cell_of(axis, cells, side.at)


@inner
def _try_point(
    layout: Layout, person: Person, scratch: Scratch, box: Records, point: Records, verdict: int
) -> int:
    """Whether one point of the box fails. Unless its `verdict` is TIED, its scores are known."""
    state, steps, key = scratch.state[0], person.steps, 0.0
    if place_derived(layout, scratch.further, steps, box, point, DERIVED_ONLY) >= 0:
        return HOLDS
    if verdict == TIED:
        verdict, key = judge(layout, person.scores, point)
    if (
        verdict == REJECTED
        or (verdict == TIED and is_refused(person, state, key))
        or _knockout(steps, True) >= 0
    ):
        for j in range(len(point)):
            scratch.points[WITNESS, j] = point[j].at
        return FAILS
    return (
        UNDECIDED
        if verdict == TIED and not _note_tie(scratch.ties[1], state, key, point)
        else HOLDS
    )


@inner
def deepen(layout: Layout, person: Person, scratch: Scratch) -> None:
    """Move the witness from the edge of what is rejected into its depth, where it teaches more.

    At the very edge of a derived column's cell, the least change of another part would undo it.
    """
    axes, trial, witness, cells = (
        scratch.further,
        scratch.views[TRIAL],
        scratch.points[WITNESS],
        layout.cells,
    )
    for j in range(len(axes)):
        trial[j].at, trial[j].at_cell = witness[j], cell_of(axes[j], cells, witness[j])
        trial[j].low, trial[j].high = axes[j].low, axes[j].high
    for j in range(len(axes)):
        axis, side, start = axes[j], trial[j], witness[j]
        if axis.is_derived or axis.low == axis.high or (start == axis.own and not axis.is_part):
            continue
        way = 1.0 if axis.high > axis.own else -1.0
        stride = (axis.high if way > 0 else axis.low) - start
        for _ in range(_DEEPENINGS[1] if axis.is_part else _DEEPENINGS[0]):
            side.at, stride = allowed(axis, cells, start + stride, -way), stride / 3
            side.at_cell = cell_of(axis, cells, side.at)
            scratch.state[0].allowance -= 4 * len(layout.roots)
            if side.at == start or _try_point(layout, person, scratch, trial, trial, TIED) == FAILS:
                break
        side.at, side.at_cell = witness[j], cell_of(axis, cells, witness[j])


@inner
def check_candidate(layout: Layout, person: Person, scratch: Scratch) -> int:
    """Whether the model accepts the candidate and all that goes further.

    The trial point must be the candidate, with its derived columns. A rejected point is left as
    the witness. Ties are noted, and count as accepted.
    """
    stack, state, axes = scratch.stack, scratch.state[0], scratch.further
    steps, scores, view = person.steps, person.scores, scratch.views[FURTHER_VIEW]
    top = bottom = len(stack.boxes) // 2
    state.trial_ties = 0
    _start(layout, person, scratch, top)
    while top >= bottom:
        if state.allowance <= 0 or top + 1 == len(stack.boxes):
            return UNDECIDED
        box = stack.boxes[top]
        if narrow(layout, axes, steps, box, state, DERIVED_ONLY)[0] == np.inf:
            top -= 1
            continue
        unmet_step = fill_view(layout, axes, steps, box, view, DERIVED_ONLY)
        knockout = _knockout(steps, False)
        is_safe, verdict, chosen, is_level = _bound_falls(layout, person, scratch, top)
        if is_safe and knockout < 0:
            top -= 1
            continue
        # The corner is tried, and then the point at which a linear score is lowest.
        is_line = chosen >= 0 and scores[chosen].line >= 0
        for turn in range(unmet_step >= 0, 1 + is_line):
            if turn:
                _go_to_lowest(layout, scratch, scores[chosen])
            point = scratch.views[TRIAL] if turn else view
            result = _try_point(layout, person, scratch, box, point, TIED if turn else verdict)
            if result != HOLDS:
                return result
        if is_level and unmet_step < 0 and knockout < 0:
            top -= 1
            continue
        j, step = -1, unmet_step if unmet_step >= 0 else knockout
        # A knock-out goes first, since what it teaches is true whatever the scores do.
        if chosen >= 0 and knockout < 0 and (unmet_step < 0 or verdict == ACCEPTED):
            j = scores[chosen].split_feature
            step = axes[j].step if is_line and axes[j].is_derived else -1
        if step >= 0 or is_line or j < 0:
            halve(
                state,
                axes,
                layout.scale,
                view,
                widest_part(steps, axes, view, step) if step >= 0 else j,
            )
        else:
            split_at_cell(state, layout.cells, view, j, scores[chosen].split_cell)
        if state.split_feature < 0:
            return UNDECIDED
        top = split(layout, axes, scores, stack, top, state)
    return HOLDS
