"""A linear program that bounds the cost of clearing linear scores and conditions in a box.

Each feature has a list of options: points on the graph of its cost and gains, between which that
graph is straight. Each hurdle and each comparison of numbers is bounded by a row that is a sum over
the features. Any weights on the rows give a true bound, from each feature's best option under
them. The best weights come from a simplex method whose columns are those choices, after Dantzig
and Wolfe.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.compiled import inlined, inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    BLOCKS,
    CONSTANT,
    COST,
    GAINS,
    LINKED,
    MOST_ROWS,
    PRICE,
    VALUE,
    VIEW,
    WEIGHTS,
    Layout,
    LineScratch,
    Person,
    Record,
    Records,
    Scratch,
)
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
    allowed,
    along,
    cell_of,
    converted,
    cost_at,
    cost_of,
    reach,
    restrict,
    segment_of,
)

MIXED = MOST_ROWS
"""The row that holds the weighted sum of the others."""
OBJECTIVE, MULTIPLIERS, ENTERING, DIRECTION = range(MOST_ROWS, MOST_ROWS + 4)
"""The rows of `LineScratch.basis` below the inverse."""
INSIDE_A_STEP = 1 - 1e-10
"""Keeps the reach of a whole number of steps from spilling into the next."""
_PIVOTS = 60
_CONVERGED = 1e-7
_UNBOUNDED = 1e50


@inner
def _knots_below(axis: Record, knots: Records, value: float, inclusive: bool) -> int:
    low, high = axis.knots_from, axis.knots_to
    while low < high:
        middle = (low + high) >> 1
        if knots[middle].value < value or (inclusive and knots[middle].value == value):
            low = middle + 1
        else:
            high = middle
    return int(low)


@inlined
def _write_option(
    option: FloatArray, gains: FloatArray, cells: Records, value: float, cell: int, cost: float
) -> None:
    option[VALUE], option[COST] = value, cost
    for line in range(gains.shape[1]):
        option[GAINS + line] = gain_at(gains, cells, cell, line, value) + gains[cell, line, 2]


@inner
def _block_start(block: int, size: int, is_above: bool) -> int:
    """Blocks grow with their distance from the corner, so that small moves gain nothing free."""
    steps = block if is_above else BLOCKS - block
    distance = steps + (size - 1 - BLOCKS) * steps**3 // BLOCKS**3
    return distance if is_above else size - 1 - distance


@inner
def list_options(layout: Layout, axes: Records, view: Records, work: LineScratch) -> int:
    """List each feature's options in order of value, and return their number."""
    cells, knots, gains, options, count = layout.cells, layout.knots, layout.gains, work.options, 0
    for j in range(len(axes)):
        axis, side, choice = axes[j], view[j], work.choices[j]
        choice.options_from, choice.staying = count, -1
        moves = axis.in_lines or axis.is_part
        value, high = (side.low, side.high) if moves else (side.at, side.at)
        while not axis.is_derived:
            cell, cost = side.at_cell, side.paid
            if value != side.at:
                cell = cell_of(axis, cells, value)
                cost = max(
                    cost, cost_at(axis, value, converted(axis, layout.scale, 0, value), False)
                )
            elif value == axis.own:
                choice.staying = count
            _write_option(options[count], gains, cells, value, cell, cost)
            count += 1
            if value >= high:
                break
            # The cost bends at the corner, and at the ends of what is free or paid for already.
            end = side.at if value < side.at < high else high
            for turn in range(2 if axis.is_whole or axis.free_low < axis.free_high else 0):
                bend = reach(axis, layout.scale, side.paid * INSIDE_A_STEP, 2.0 * turn - 1)
                end = bend if value < bend < end else end
            first, last = (
                _knots_below(axis, knots, value, True),
                _knots_below(axis, knots, end, False),
            )
            size = last - first
            for block in range(size if size <= 2 * BLOCKS else BLOCKS):
                one = other = first + block
                if size > 2 * BLOCKS:
                    is_above = value >= side.at
                    one = first + _block_start(block, size, is_above)
                    other = first + _block_start(block + 1, size, is_above)
                # Both ends of a block get its least cost and its most gain.
                at = one
                while at <= other:
                    knot, row = knots[at], count + (at > one)
                    cost = max(side.paid, cost_at(axis, knot.value, knot.position, False))
                    _write_option(options[row], gains, cells, knot.value, knot.cell, cost)
                    for column in range(COST, options.shape[1] if at > one else 0):
                        both = options[count, column], options[row, column]
                        best = min(both[0], both[1]) if column == COST else max(both[0], both[1])
                        options[count, column] = options[row, column] = best
                    at = other if axis.is_monotone and at < other else at + 1
                count += 1 + (other > one)
            value = end
        choice.options_to = count
    return count


@inlined
def _worth(options: FloatArray, at: int, row: FloatArray, j: int, corner: float) -> float:
    """What one option of feature `j` adds to a row."""
    lines = options.shape[1] - GAINS
    worth = row[PRICE] * options[at, COST] + row[WEIGHTS + lines + j] * (
        options[at, VALUE] - corner
    )
    for line in range(lines):
        worth += row[WEIGHTS + line] * options[at, GAINS + line]
    return float(worth)


@inner
def _choose(
    options: FloatArray, choices: Records, view: Records, row: FloatArray, most: int
) -> None:
    """Choose each feature's best option for a row, with at most `most` changes in all."""
    changes = 0
    for j in range(len(choices)):
        choice, corner = choices[j], view[j].at
        best, staying, chosen = -np.inf, -np.inf, choice.options_from
        for at in range(choice.options_from, choice.options_to):
            worth = _worth(options, at, row, j, corner)
            if at == choice.staying:
                staying = worth
            elif worth > best:
                best, chosen = worth, at
        choice.chosen, choice.advantage = chosen, np.inf
        if best > staying:
            choice.advantage, changes = best - staying, changes + 1
        elif choice.staying >= 0:
            choice.chosen = choice.staying
    for _ in range(changes - most):
        weakest = choices[0]
        for j in range(len(choices)):
            if choices[j].advantage < weakest.advantage:
                weakest = choices[j]
        weakest.chosen, weakest.advantage = weakest.staying, np.inf


@inner
def maximise(work: LineScratch, view: Records, state: Record, count: int, floor: float) -> float:
    """Bound row 0 from above where the other `count` - 1 rows are not negative.

    It stops as soon as the bound reaches `floor`.
    """
    options, choices, rows, basis, picks = (
        work.options,
        work.choices,
        work.rows,
        work.basis,
        work.picks,
    )
    for slot in range(count):
        for at in range(count):
            basis[slot, at] = 0.0
        basis[slot, slot], basis[OBJECTIVE, slot], picks[slot, 0] = -1.0, 0.0, -1
    # The first basis has the slack of each row, and a stand-in that is worth less than `floor`.
    basis[0, 0], basis[OBJECTIVE, 0] = 1.0, floor - 0.1 * abs(floor) - 1e-9
    bound, pivots = np.inf, 0
    for pivots in range(1, _PIVOTS + 1):
        slack = 0
        for at in range(count):
            dual = 0.0
            for slot in range(count):
                dual += basis[OBJECTIVE, slot] * basis[slot, at]
            basis[MULTIPLIERS, at] = dual if at == 0 else max(-dual, 0.0)
            slack = at if at and dual > 1e-13 * abs(floor) and pivots < _PIVOTS else slack
            basis[ENTERING, at] = 0.0
        worth = 0.0
        if slack:
            basis[ENTERING, slack] = -1.0
        else:
            for column in range(rows.shape[1]):
                rows[MIXED, column] = rows[0, column]
                for at in range(1, count):
                    rows[MIXED, column] += basis[MULTIPLIERS, at] * rows[at, column]
            _choose(options, choices, view, rows[MIXED], state.most_changes)
            for at in range(count):
                total = rows[at, CONSTANT] + rows[at, LINKED]
                for j in range(len(choices)):
                    if choices[j].options_from < choices[j].options_to:
                        total += _worth(options, choices[j].chosen, rows[at], j, view[j].at)
                if at == 0:
                    bound = worth = total
                    basis[ENTERING, 0] = 1.0
                else:
                    bound, basis[ENTERING, at] = bound + basis[MULTIPLIERS, at] * total, total
            if bound <= floor or bound - basis[MULTIPLIERS, 0] <= _CONVERGED * abs(bound):
                break
        leaving, least = -1, np.inf
        for slot in range(count):
            direction = 0.0
            for at in range(count):
                direction += basis[slot, at] * basis[ENTERING, at]
            basis[DIRECTION, slot] = direction
            if direction > 1e-12 and max(basis[slot, 0], 1e-18) / direction < least:
                leaving, least = slot, max(basis[slot, 0], 1e-18) / direction
        if leaving < 0:
            break
        for at in range(count):
            share = basis[leaving, at] / basis[DIRECTION, leaving]
            for slot in range(count):
                basis[slot, at] -= share * basis[DIRECTION, slot]
            basis[leaving, at] = share
        basis[OBJECTIVE, leaving] = worth
        for j in range(len(choices)):
            picks[leaving, j] = -1 if slack else choices[j].chosen
    state.allowance -= pivots * choices[-1].options_to // 2
    return bound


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


@inner
def read_solution(
    layout: Layout, axes: Records, view: Records, work: LineScratch, count: int, spare_row: int
) -> None:
    """Give each feature its value in the program's solution, and what that value hides."""
    options, mixed, cells = work.options, work.rows[MIXED], layout.cells
    for j in range(len(axes)):
        axis, side, choice = axes[j], view[j], work.choices[j]
        if axis.is_derived:
            continue
        furthest = first = options[choice.chosen, VALUE]
        weight, offset, cost = 0.0, 0.0, 0.0
        for slot in range(count):
            share = work.basis[slot, 0]
            if work.picks[slot, 0] >= 0 and share > 0:
                at = work.picks[slot, j]
                # Only the far end of a block really gains what both its ends are taken to.
                if not axis.is_part and axis.is_sloped and options[at, VALUE] > side.at:
                    is_start = (
                        at + 1 < choice.options_to and options[at + 1, COST] == options[at, COST]
                    )
                    at += is_start and axis.rate > 0 and not axis.is_whole
                option = options[at]
                if weight == 0:
                    furthest = first = option[VALUE]
                if abs(option[VALUE] - side.at) > abs(furthest - side.at):
                    furthest = option[VALUE]
                weight, offset = weight + share, offset + share * (option[VALUE] - first)
                cost += share * option[COST]
        # A mixture of two values means something only where the terms slope between them.
        value = first + offset / weight if weight and (axis.is_sloped or axis.is_part) else furthest
        choice.relaxed, choice.excess = side.at, 0.0
        if value == side.at:
            continue
        way = 1.0 if value > side.at else -1.0
        if axis.is_whole:
            end = reach(axis, layout.scale, cost_of(axis, layout.scale, value) * INSIDE_A_STEP, way)
            end = allowed(axis, cells, end, -way)
            value = end if (end - side.at) * way > 0 else value
        value = min(max(allowed(axis, cells, value, way), side.low), side.high)
        paid = cost_of(axis, layout.scale, value)
        _write_option(
            options[spare_row], layout.gains, cells, value, cell_of(axis, cells, value), paid
        )
        lost = _worth(options, choice.chosen, mixed, j, side.at)
        lost -= _worth(options, spare_row, mixed, j, side.at)
        choice.relaxed = value
        choice.excess = max(lost, paid - cost / weight if weight else 0.0, 0.0)


@inner
def trim(
    layout: Layout,
    axes: Records,
    box: Records,
    view: Records,
    work: LineScratch,
    gap: float,
    is_limited: bool,
) -> int:
    """Cut off each feature's values that lose `gap` or more, and return how many options that was.

    Where the number of changes `is_limited`, staying is kept, since it frees one.
    """
    options, mixed, count = work.options, work.rows[MIXED], 0
    for end in range(2 * len(axes)):
        j, way = end // 2, 1 - 2 * (end % 2)
        choice, corner = work.choices[j], view[j].at
        if choice.options_to - choice.options_from < 2:
            continue
        least = _worth(options, choice.chosen, mixed, j, corner) - gap
        at, outside = choice.options_from if way > 0 else choice.options_to - 1, np.nan
        worth = _worth(options, at, mixed, j, corner)
        while worth < least and at != choice.chosen and not (is_limited and at == choice.staying):
            at, outside, count = at + way, worth, count + 1
            worth = _worth(options, at, mixed, j, corner)
        if outside == outside:
            value, share = (
                options[at, VALUE],
                (worth - least) / (worth - outside) if worth > least else 0.0,
            )
            value += min(share + 1e-9, 1.0) * (options[at - way, VALUE] - value)
            low, high = (value, np.inf) if way > 0 else (-np.inf, value)
            restrict(box[j], axes[j], layout.cells, layout.scale, low, high)
    return count
