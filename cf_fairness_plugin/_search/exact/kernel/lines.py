"""A linear program that bounds the cost of clearing linear scores and conditions in a box.

Each feature has a list of options: points on the graph of its cost and gains, between which that
graph is straight. Each hurdle and each comparison of numbers is bounded by a row that is a sum over
the features. Any weights on the rows give a true bound, from each feature's best option under
them. The best weights come from a simplex method whose columns are those choices, after Dantzig
and Wolfe.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.compiled import compiled, inlined, inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    CONSTANT,
    COST,
    GAINS,
    LINKED,
    MOST_ROWS,
    PRICE,
    VALUE,
    WEIGHTS,
    Layout,
    LineScratch,
    Record,
    Records,
)
from cf_fairness_plugin._search.exact.kernel.scores import gain_at
from cf_fairness_plugin._search.exact.kernel.values import (
    allowed,
    cell_of,
    converted,
    cost_at,
    cost_of,
    reach,
    restrict,
)

MIXED = MOST_ROWS
"""The row that holds the weighted sum of the others."""
OBJECTIVE, MULTIPLIERS, ENTERING, DIRECTION = range(MOST_ROWS, MOST_ROWS + 4)
"""The rows of `LineScratch.basis` below the inverse."""
INSIDE_A_STEP = 1 - 1e-10
"""Keeps the reach of a whole number of steps from spilling into the next."""
_RUN = 256
"""Convex hulls are worked out beforehand for runs of this many knots."""
_PIVOTS = 60
_CONVERGED = 1e-7


@compiled
def link_knots(knots: Records) -> None:
    """Give each knot the next corners of the convex hull of its run."""
    for at in range(len(knots) - 1, -1, -1):
        knot = knots[at]
        knot.next_below = knot.next_above = at + 1
        if (at + 1) % _RUN == 0 or at + 1 == len(knots) or knots[at + 1].cell != knot.cell:
            last = at
            continue
        for way in (1.0, -1.0):
            near = at + 1
            while near < last:
                far = knots[near].next_below if way > 0 else knots[near].next_above
                one, other = knots[near], knots[far]
                bulge = (one.position - knot.position) * (other.value - knot.value)
                bulge -= (other.position - knot.position) * (one.value - knot.value)
                if bulge * way < 0:
                    break
                near = far
            if way > 0:
                knot.next_below = near
            else:
                knot.next_above = near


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


@inlined
def _is_above_chord(options: FloatArray, at: int, value: float, cost: float) -> bool:
    """Whether an option costs no less than a mixture of the one before it and a new one."""
    start, paid = options[at - 1, VALUE], options[at - 1, COST]
    return bool(
        (options[at, COST] - paid) * (value - start) >= (cost - paid) * (options[at, VALUE] - start)
    )


@inner
def list_options(
    layout: Layout, axes: Records, view: Records, work: LineScratch, state: Record
) -> int:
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
            # Gains are straight within a cell, so only the lower hull of the cost matters there.
            kept, at = count, _knots_below(axis, knots, value, True)
            stop = _knots_below(axis, knots, end, False)
            while at < stop:
                knot = knots[at]
                cost = max(side.paid, cost_at(axis, knot.value, knot.position, False))
                if knot.cell != cell:
                    cell, kept = knot.cell, count + 1
                while count > kept and _is_above_chord(options, count - 1, knot.value, cost):
                    count -= 1
                _write_option(options[count], gains, cells, knot.value, cell, cost)
                following = knot.next_below if value >= side.at else knot.next_above
                count, at = count + 1, following if following < stop else at + 1
                state.allowance -= 1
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
                option = options[work.picks[slot, j]]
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
) -> None:
    """Cut off each feature's values that lose `gap` or more.

    Where the number of changes `is_limited`, staying is kept, since it frees one.
    """
    options, mixed = work.options, work.rows[MIXED]
    for end in range(2 * len(axes)):
        j, way = end // 2, 1 - 2 * (end % 2)
        choice, corner = work.choices[j], view[j].at
        if choice.options_to - choice.options_from < 2:
            continue
        least = _worth(options, choice.chosen, mixed, j, corner) - gap
        at, outside = choice.options_from if way > 0 else choice.options_to - 1, np.nan
        worth = _worth(options, at, mixed, j, corner)
        while worth < least and at != choice.chosen and not (is_limited and at == choice.staying):
            at, outside = at + way, worth
            worth = _worth(options, at, mixed, j, corner)
        if outside == outside:
            value, share = (
                options[at, VALUE],
                (worth - least) / (worth - outside) if worth > least else 0.0,
            )
            value += min(share + 1e-9, 1.0) * (options[at - way, VALUE] - value)
            low, high = (value, np.inf) if way > 0 else (-np.inf, value)
            restrict(box[j], axes[j], layout.cells, layout.scale, low, high)
