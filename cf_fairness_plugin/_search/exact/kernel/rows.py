"""The rows of the linear program: straight lines that bound each hurdle and each comparison."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.compiled import inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    CONSTANT,
    LINKED,
    MOST_ROWS,
    PRICE,
    VIEW,
    WEIGHTS,
    Layout,
    Person,
    Record,
    Records,
    Scratch,
)
from cf_fairness_plugin._search.exact.kernel.lines import maximise
from cf_fairness_plugin._search.exact.kernel.ranges import (
    CONDITION,
    DERIVED,
    REQUIREMENT,
    bounding_plane,
    read_box,
    unmet,
)
from cf_fairness_plugin._search.exact.kernel.scores import curved, gain_at
from cf_fairness_plugin._search.exact.kernel.values import (
    along,
    segment_of,
)

_UNBOUNDED = 1e50


@inner
def line_above(
    gains: FloatArray, cells: Records, side: Record, line: int, may_slope: bool
) -> tuple[float, float]:
    """The slope and intercept of a line above a derived column's term, across its interval."""
    slope, intercept = 0.0, -np.inf
    if may_slope and MISSING < side.low < side.high:
        slope = gains[side.low_cell, line, 1]
        if side.low_cell < side.high_cell:
            rise = gain_at(gains, cells, side.high_cell, line, side.high)
            slope = (rise - gain_at(gains, cells, side.low_cell, line, side.low)) / (
                side.high - side.low
            )
    for end in range(2 * side.low_cell, 2 * side.high_cell + 2):
        cell = end // 2
        value = min(cells[cell].last, side.high) if end % 2 else max(cells[cell].first, side.low)
        height = gain_at(gains, cells, cell, line, value) + gains[cell, line, 2]
        intercept = max(intercept, height - slope * value)
    return slope, intercept


@inner
def _add_score(
    layout: Layout, person: Person, view: Records, line: int, weight: float, row: FloatArray
) -> None:
    """Add a bound on `weight` times a linear score, without its bias, to a row."""
    axes, steps = person.axes, person.steps
    row[WEIGHTS + line] += weight
    slopes = row[WEIGHTS + layout.gains.shape[1] :]
    for j in range(len(axes)):
        axis = axes[j]
        if axis.is_derived and axis.in_lines:
            may_slope = axis.is_sloped and not steps[axis.step].may_be_unknown
            slope, intercept = line_above(layout.gains, layout.cells, view[j], line, may_slope)
            plane = bounding_plane(steps, view, axis.step, weight * slope, np.inf, slopes)
            row[LINKED] += weight * intercept + plane


@inner
def _clear(row: FloatArray, constant: float, price: float) -> None:
    for column in range(len(row)):
        row[column] = 0.0
    row[CONSTANT], row[PRICE] = constant, price


@inner
def _is_bounded(row: FloatArray) -> bool:
    size = 0.0
    for column in range(len(row)):
        size += abs(row[column])
    return size < _UNBOUNDED


@inner
def below_height(curves: FloatArray, score: Record, height: float) -> float:
    """A value of a score below which its curve does not reach a height."""
    row = segment_of(curves, score.curves_from, score.curves_to, 1, height)
    while row > score.curves_from and curves[row, 1] + curves[row - 1, 2] >= height:
        row -= 1
    if curves[row, 1] < height - curves[row, 2] <= curves[row + 1, 1]:
        return along(curves, row, 1, height - curves[row, 2])
    return float(curves[row, 0])


@inner
def _fit_line(curves: FloatArray, score: Record) -> None:
    """Give a score a line that lies above its curve from its least value to its most."""
    low, last = score.least, score.curves_to - 1
    high = max(min(score.most, curves[last, 0]), low)
    start, end = curved(curves, score, low, 1.0), curved(curves, score, high, 1.0)
    score.slope = slope = max(end - start, 0.0) / (high - low) if high > low else 0.0
    score.intercept = max(start - slope * low, end - slope * high)
    row = segment_of(curves, score.curves_from, score.curves_to, 0, low) + 1
    while row < last and curves[row, 0] < high:
        height = curves[row, 1] + max(curves[row - 1, 2], curves[row, 2])
        score.intercept, row = max(score.intercept, height - slope * curves[row, 0]), row + 1


@inner
def _bound_members(
    layout: Layout, person: Person, scratch: Scratch, top: int, hurdle: Record
) -> None:
    """Find the most that each of a hurdle's scores can come to within the limit on the cost."""
    scores, rows, state, view = (
        person.scores,
        scratch.lines.rows,
        scratch.state[0],
        scratch.views[VIEW],
    )
    members = 0
    for at in range(hurdle.scores_from, hurdle.scores_to):
        members += scores[at].line >= 0
    for at in range(hurdle.scores_from, hurdle.scores_to):
        score, progress = scores[at], scratch.stack.progress[top, at]
        score.most, score.row = score.value + score.change + score.error + score.rounding, 0
        if members > 1 and score.line >= 0:
            _clear(rows[0], score.bias + score.rounding, 0.0)
            _add_score(layout, person, view, score.line, 1.0, rows[0])
            _clear(rows[1], state.limit, -1.0)
            if _is_bounded(rows[0]):
                score.most = max(maximise(scratch.lines, view, state, 2, score.value), score.value)
            # What holds for a box holds for its parts.
            score.most = progress.most = min(score.most, progress.most)


@inner
def _write_hurdle(
    layout: Layout, person: Person, scratch: Scratch, top: int, hurdle: Record, count: int
) -> int:
    """Write a hurdle's rows after the first `count`. Returns the new count, negated on failure."""
    rows, curves, view = scratch.lines.rows, layout.curves, scratch.views[VIEW]
    way, members, highest = -1.0 if scratch.state[0].ties_are_refused else 1.0, 0, 0.0
    for at in range(hurdle.scores_from, hurdle.scores_to):
        members += person.scores[at].line >= 0
        highest += curved(curves, person.scores[at], person.scores[at].most, 1.0)
    if not members or count == MOST_ROWS:
        return count
    own, needed, count = count, hurdle.low - way * hurdle.tolerance, count + 1
    _clear(rows[own], -needed, 0.0)
    for at in range(hurdle.scores_from, hurdle.scores_to):
        score, least = person.scores[at], scratch.stack.progress[top, at].least
        most = curved(curves, score, score.most, 1.0)
        if score.line < 0:
            rows[own, CONSTANT] += most
            continue
        score.slope, score.intercept = 1.0, 0.0
        if score.curves_from < score.curves_to:
            # The others cannot make up for less than this.
            height = needed - (highest - most)
            score.least = max(below_height(curves, score, height), least)
            if members == 1:
                score.intercept = height - score.least
            else:
                _fit_line(curves, score)
                score.row = own
        rows[own, CONSTANT] += score.intercept + score.slope * (score.bias + way * score.rounding)
        _add_score(layout, person, view, score.line, score.slope, rows[own])
        if score.row and count < MOST_ROWS:
            _clear(rows[count], score.bias + score.rounding - score.least, 0.0)
            _add_score(layout, person, view, score.line, 1.0, rows[count])
            count += _is_bounded(rows[count])
        if least > score.most:
            highest = -np.inf
    if highest < needed:
        _clear(rows[own], -1.0, 0.0)
    return count if _is_bounded(rows[own]) else -own


@inner
def write_rows(
    layout: Layout, person: Person, scratch: Scratch, top: int, hurdles: Records, kind: int
) -> tuple[int, int]:
    """Write the objective and the constraints, for the box whose ranges were last worked out.

    Returns the number of rows up to the last hurdle's, or -1 if one has no bound, and of all rows.
    """
    rows, steps, view = scratch.lines.rows, person.steps, scratch.views[VIEW]
    count, is_whole = 1, True
    for position in range(len(hurdles)):
        _bound_members(layout, person, scratch, top, hurdles[position])
    for position in range(len(hurdles)):
        count = _write_hurdle(layout, person, scratch, top, hurdles[position], count)
        count, is_whole = abs(count), is_whole and count > 0
    _clear(rows[0], 0.0, -1.0)
    with_hurdles, box = count if is_whole else -1, scratch.stack.boxes[top]
    # Under a shift, the requirements speak of the box itself, and get a second turn.
    for turn in range(1 + (kind != REQUIREMENT)):
        if turn:
            read_box(steps, box, False)
            unmet(steps, layout.lookups, box, REQUIREMENT, False, False)
        for end in range(2 * len(steps)):
            step, sign = steps[end // 2], 1.0 - 2 * (end % 2)
            last, limit = end // 2, np.nan
            counts = step.kind == REQUIREMENT if turn else step.kind <= kind
            if step.operation == DERIVED and not turn:
                limit = view[step.feature].low if sign > 0 else view[step.feature].high
            elif step.operation == CONDITION and step.sign == sign and counts:
                last, limit = step.right, steps[step.limit].low
            can_break = steps[last].low < limit if sign > 0 else steps[last].high > limit
            if can_break and not steps[last].may_be_unknown and count < MOST_ROWS:
                row = rows[count]
                _clear(row, -sign * limit, 0.0)
                slopes = row[WEIGHTS + layout.gains.shape[1] :]
                row[LINKED] = bounding_plane(
                    steps, box if turn else view, last, sign, limit, slopes
                )
                # A value may lie anywhere up to its shift without moving the view.
                for j in range(len(box) if turn else 0):
                    hidden = min(max(view[j].at, box[j].low), box[j].high) - box[j].at
                    row[LINKED] += max(slopes[j] * hidden, 0.0)
                count += _is_bounded(row)
    return with_hurdles, count
