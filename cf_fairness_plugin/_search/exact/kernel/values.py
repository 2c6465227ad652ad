"""One feature's values: which are allowed, what they cost, and how an interval of them narrows.

This restates `Feature` and its costs for compiled code, and the tests compare the two. A `way` is
1.0 for upwards and -1.0 for downwards.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.compiled import inner
from cf_fairness_plugin._search.exact.kernel.arrays import Record, Records


@inner
def cell_of(axis: Record, cells: Records, value: float) -> int:
    """The last of the feature's cells that starts at or below the value."""
    low, high = axis.cells_from, axis.cells_to
    while high - low > 1:
        middle = (low + high) >> 1
        if cells[middle].first <= value:
            low = middle
        else:
            high = middle
    return int(low)


@inner
def segment_of(table: FloatArray, low: int, high: int, column: int, value: float) -> int:
    """The row that starts the segment around a value, among the rows from `low` up to `high`."""
    high -= 1
    while high - low > 1:
        middle = (low + high) >> 1
        if table[middle, column] <= value:
            low = middle
        else:
            high = middle
    return low


@inner
def along(table: FloatArray, row: int, column: int, value: float) -> float:
    """The other of the first two columns, on the line through this row and the next."""
    share = (value - table[row, column]) / (table[row + 1, column] - table[row, column])
    return float(
        table[row, 1 - column] + share * (table[row + 1, 1 - column] - table[row, 1 - column])
    )


@inner
def converted(axis: Record, scale: FloatArray, column: int, value: float) -> float:
    """For column 0 the position of a value, and for column 1 the value at a position."""
    if axis.scale_from == axis.scale_to:
        return value
    row = segment_of(scale, axis.scale_from, axis.scale_to, column, value)
    return along(scale, row, column, value)


@inner
def cost_at(axis: Record, value: float, position: float, rounded: bool) -> float:
    """What a value costs. Unless `rounded`, a part of a step costs only its share."""
    if value == axis.own:
        return 0.0
    paid = axis.rate * abs(position - axis.position)
    if rounded and axis.is_whole:
        paid = np.ceil(paid)
    return float(paid if axis.free_low <= value <= axis.free_high else paid + axis.jump)


@inner
def cost_of(axis: Record, scale: FloatArray, value: float) -> float:
    return cost_at(axis, value, converted(axis, scale, 0, value), True)


@inner
def reach(axis: Record, scale: FloatArray, budget: float, way: float) -> float:
    """No value further than this costs `budget` or less."""
    if budget < axis.jump:
        return float(axis.free_high if way > 0 else axis.free_low)
    if axis.rate == 0 or budget == np.inf:
        return way * np.inf
    distance = budget / axis.rate
    distance += 1e-12 * (distance + abs(axis.position))
    return converted(axis, scale, 1, axis.position + way * distance)


@inner
def on_grid(numerator: float, denominator: float, value: float, way: float) -> float:
    """The nearest multiple of the fraction, at the value or beyond it."""
    if numerator == 0:
        return value
    index = np.rint(value * (denominator / numerator))
    if (index * numerator / denominator - value) * way < 0:
        index += way
    return float(index * numerator / denominator + 0.0)


@inner
def allowed(axis: Record, cells: Records, value: float, way: float) -> float:
    """The nearest value that the person may have, at this one or beyond it, or an infinity."""
    found = way * np.inf
    start = max(value, axis.low) if way > 0 else min(value, axis.high)
    if axis.low <= start <= axis.high:
        at = cell_of(axis, cells, start)
        while axis.cells_from <= at < axis.cells_to:
            cell = cells[at]
            near = max(start, cell.first) if way > 0 else min(start, cell.last)
            near = on_grid(axis.numerator, axis.denominator, near, way)
            if cell.is_open and cell.first <= near <= cell.last:
                found = near if axis.low <= near <= axis.high else found
                break
            at += 1 if way > 0 else -1
    if axis.stays and (value <= axis.own < found or found < axis.own <= value):
        return float(axis.own)
    return found


@inner
def just_past(value: float, way: float) -> float:
    return float(np.nextafter(value, way * np.inf))


@inner
def restrict(
    side: Record, axis: Record, cells: Records, scale: FloatArray, low: float, high: float
) -> None:
    """Keep only the allowed values from `low` to `high`, and move the corner to the cheapest."""
    if low > side.low:
        side.low = allowed(axis, cells, low, 1.0)
        side.low_cell = cell_of(axis, cells, side.low)
    if high < side.high:
        side.high = allowed(axis, cells, high, -1.0)
        side.high_cell = cell_of(axis, cells, side.high)
    if side.low > side.high:
        side.paid = np.inf
    elif not side.low <= side.at <= side.high:
        at = min(max(axis.own, side.low), side.high)
        if side.low < at < side.high and not axis.stays:
            above, below = allowed(axis, cells, at, 1.0), allowed(axis, cells, at, -1.0)
            at = above if cost_of(axis, scale, above) < cost_of(axis, scale, below) else below
        side.at, side.at_cell, side.paid = at, cell_of(axis, cells, at), cost_of(axis, scale, at)
        side.witness_count = 0


@inner
def open_up(side: Record, axis: Record, cells: Records, scale: FloatArray) -> None:
    """Give the side every value that is allowed."""
    side.low, side.high, side.at = -np.inf, np.inf, np.nan
    side.floor, side.ceiling = -np.inf, np.inf
    restrict(side, axis, cells, scale, min(axis.low, axis.own), max(axis.high, axis.own))


@inner
def overshot(axis: Record, value: float) -> float:
    """How far going further than a value leads."""
    if axis.overshoot == 0 or value == axis.own:
        return value
    way = 1.0 if value > axis.own else -1.0
    wanted = value + (value - axis.own) * axis.overshoot * (1 + 1e-9)
    wanted = min(max(wanted, axis.far_low), axis.far_high)
    far = on_grid(axis.fine_numerator, axis.fine_denominator, wanted, -way)
    return far if (far - value) * way > 0 else value


@inner
def middle_of(side: Record, axis: Record, scale: FloatArray) -> tuple[float, float]:
    """Where to halve an interval, and the way from its corner to the half that starts there.

    The two directions are parted first, and zero is set apart in a divisor.
    """
    way = 1.0 if side.high - side.at >= side.at - side.low else -1.0
    end = side.high if way > 0 else side.low
    if side.low < side.at < side.high or (axis.is_divisor and side.at == 0):
        return just_past(side.at, way), way
    if axis.is_divisor and side.low <= 0 <= side.high:
        return 0.0, way
    middle = (side.at + end) / 2
    if axis.rate > 0:
        ends = converted(axis, scale, 0, side.at) + converted(axis, scale, 0, end)
        middle = converted(axis, scale, 1, ends / 2)
    return (middle if (middle - side.at) * way > 0 and (end - middle) * way >= 0 else end), way
