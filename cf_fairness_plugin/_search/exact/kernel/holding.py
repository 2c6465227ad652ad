"""Whether advice holds: a branch and bound that looks for a rejected point beyond it."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._search.exact.kernel.arrays import (
    MOST_TIES,
    Layout,
    Person,
    Record,
    Records,
    Scratch,
)
from cf_fairness_plugin._search.exact.kernel.boxes import (
    look,
    narrow,
    place_derived,
    restart,
    split,
)
from cf_fairness_plugin._search.exact.kernel.compiled import inner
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
    cell_of,
    middle_of,
    open_up,
    overshot,
    restrict,
)

HOLDS, FAILS, UNDECIDED = range(3)
ANSWER, CANDIDATE, WITNESS = range(3)
"""The rows of `Scratch.points`."""
VIEW, FURTHER_VIEW, TRIAL = range(3)
"""The rows of `Scratch.views`."""
BOX_WORK, STEP_WORK = 100, 2
"""What a box costs beside its trees, and what a step costs, in visits to a tree's node."""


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
            score.merit, score.split_feature, score.split_cell = loss, j, -1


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
def check_candidate(layout: Layout, person: Person, scratch: Scratch) -> int:
    """Whether the model accepts the candidate and all that goes further.

    The trial point must be the candidate, with its derived columns. A rejected point is left as
    the witness, and ties are noted and count as accepted.
    """
    stack, state, axes, steps, scores = (
        scratch.stack,
        scratch.state[0],
        scratch.further,
        person.steps,
        person.scores,
    )
    view, trial, cells, curves = (
        scratch.views[FURTHER_VIEW],
        scratch.views[TRIAL],
        layout.cells,
        layout.curves,
    )
    top = bottom = len(stack.boxes) // 2
    state.trial_ties, width = 0, len(axes)
    _start(layout, person, scratch, top)
    while top >= bottom:
        if state.allowance <= 0 or top + 1 == len(stack.boxes):
            return UNDECIDED
        box = stack.boxes[top]
        spent, _, passes = narrow(layout, axes, steps, box, np.inf, width, DERIVED_ONLY)
        state.allowance -= BOX_WORK + STEP_WORK * passes * len(steps)
        if spent == np.inf:
            top -= 1
            continue
        culprit = look(layout, axes, steps, box, view, DERIVED_ONLY)
        knockout = _knockout(steps, False)
        # The box is safe if one outcome is safe. Else it is split for the one that is nearest that.
        nearest, verdict, chosen, is_level = -np.inf, REJECTED, -1, False
        for outcome in range(len(layout.outcomes) - 1):
            hurdles = layout.hurdles[layout.outcomes[outcome] : layout.outcomes[outcome + 1]]
            least, falling, merit = np.inf, -1, 0.0
            for position in range(len(hurdles)):
                hurdle = hurdles[position]
                for at in range(hurdle.scores_from, hurdle.scores_to):
                    if scores[at].line >= 0:
                        _lowest_line(layout.gains, cells, scores[at], view, trial)
                    else:
                        state.allowance -= scan(
                            layout.nodes,
                            layout.extremes,
                            layout.members,
                            axes,
                            view,
                            scores[at],
                            stack.progress[top, at],
                            stack.live[top],
                            scratch.trees,
                            np.inf,
                            width,
                            1,
                        )
                own = total(curves, scores, hurdle, -1.0, True) - hurdle.low
                least = min(least, own)
                for at in range(hurdle.scores_from, hurdle.scores_to if own < 0 else 0):
                    if scores[at].merit > merit:
                        falling, merit = at, scores[at].merit
            at_corner = verdict_on(curves, scores, hurdles)
            verdict, is_level = (
                max(verdict, at_corner),
                is_level or (falling < 0 and at_corner == TIED),
            )
            if least >= 0 or (falling >= 0 and (least > nearest or chosen < 0)):
                nearest, chosen = least, falling
            if least >= 0:
                break
        if nearest >= 0 and knockout < 0:
            top -= 1
            continue
        # The corner is tried, and then the point at which a linear score is lowest.
        for turn in range(2 if chosen >= 0 and scores[chosen].line >= 0 else 1):
            point = trial if turn else view
            if turn:
                _lowest_line(layout.gains, cells, scores[chosen], view, trial)
                for j in range(width):
                    side = trial[j]
                    side.low, side.high, at_worst, side.at = -np.inf, np.inf, side.at, np.nan
                    restrict(
                        side,
                        axes[j],
                        cells,
                        layout.scale,
                        min(at_worst, view[j].at),
                        max(at_worst, view[j].at),
                    )
                    side.at = side.high if at_worst > view[j].at else side.low
                    side.at_cell = cell_of(axes[j], cells, side.at)
            if (not turn and culprit >= 0) or place_derived(
                layout, axes, steps, box, point, DERIVED_ONLY
            ) >= 0:
                continue
            own_verdict, key = verdict, 0.0
            if turn or verdict == TIED:
                own_verdict, key = judge(layout, scores, point)
            if own_verdict == TIED and is_refused(person, state, key):
                own_verdict = REJECTED
            if own_verdict == REJECTED or _knockout(steps, True) >= 0:
                for j in range(width):
                    scratch.points[WITNESS, j] = point[j].at
                return FAILS
            if (
                own_verdict == TIED
                and not turn
                and not _note_tie(scratch.ties[1], state, key, point)
            ):
                return UNDECIDED
        # No score of a tied outcome falls in the box, so all of it goes as its corner does.
        if is_level and verdict != ACCEPTED and culprit < 0 and knockout < 0:
            top -= 1
            continue
        j, start, way = -1, 0.0, 0.0
        if chosen >= 0 and (culprit < 0 or verdict == ACCEPTED):
            j, cell = scores[chosen].split_feature, scores[chosen].split_cell
            if cell >= 0:
                way = 1.0 if cell > view[j].at_cell else -1.0
                start = cells[cell].first if way > 0 else cells[cell].last
            elif axes[j].is_derived:
                j = widest_part(steps, axes, view, axes[j].step)
        elif max(culprit, knockout) >= 0:
            j = widest_part(steps, axes, view, culprit if culprit >= 0 else knockout)
        if j < 0:
            return UNDECIDED
        if not way:
            start, way = middle_of(view[j], axes[j], layout.scale)
        split(stack, top, scores, axes, cells, layout.scale, j, start, way)
        top += 1
    return HOLDS
