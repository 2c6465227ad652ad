"""Expressions on a box: their ranges, the conditions on them, and straight lines that bound them.

Rounding never changes the order of results in ordinary arithmetic. So the ends of a range are
worked out just as a value is, and the range on a single point is that point's very value.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.compiled import inner
from cf_fairness_plugin._search.exact.kernel.arrays import Record, Records
from cf_fairness_plugin._table.fields import LARGEST

FIXED, COLUMN, ANYTHING, DERIVED, CONDITION, LOOKUP, NEGATE, NOT, IS_UNKNOWN, LESS, AND = range(11)
ADD, MULTIPLY, DIVIDE, FLOOR_DIVIDE, MINIMUM, POWER, MODULO = range(11, 18)
FLOOR, SQRT, EXP, LOG, LOG10, LOG1P = range(18, 24)
"""The operations. Those from ADD on take two numbers, and those from FLOOR on rise with one."""

DERIVED_ONLY, KNOCKOUT, REQUIREMENT, LIFTED = range(4)
"""The kinds of condition. A check of one kind takes in those before it."""

_LIBRARY_ERROR = 1e-15
"""NumPy's logarithms and powers may differ from Numba's by this share."""


@inner
def _apply(operation: int, one: float, other: float) -> float:
    if operation == ADD:
        return one + other
    if operation == MULTIPLY:
        return one * other
    if operation == DIVIDE:
        return one / other
    if operation == MINIMUM:
        return min(one, other)
    if operation == FLOOR_DIVIDE:
        return one // other
    if operation == MODULO:
        return one % other
    if operation == POWER:
        return float(np.power(one, other))
    if operation == FLOOR:
        return float(np.floor(one))
    if operation == SQRT:
        return float(np.sqrt(one))
    if operation == EXP:
        return float(np.exp(one))
    if operation == LOG1P:
        return float(np.log1p(one))
    return float(np.log(one) if operation == LOG else np.log10(one))


@inner
def _arithmetic(operation: int, one: Record, other: Record) -> tuple[float, float, bool]:
    """The range of an operation whose extremes lie at the ends of its operands' ranges."""
    start, unknown = one.low, one.may_be_unknown or other.may_be_unknown
    if operation == POWER and unknown:
        # Anything to the power of zero is one, and so is one to any power.
        return -np.inf, np.inf, True
    if operation == SQRT or operation >= LOG:
        least = -1.0 if operation == LOG1P else 0.0
        start, unknown = max(start, least), unknown or start < least
    if start > one.high or other.low > other.high:
        return np.inf, -np.inf, True
    low = high = _apply(operation, start, other.low)
    if start == one.high and (operation >= FLOOR or other.low == other.high):
        if low != low:
            return np.inf, -np.inf, True
    else:
        divides = operation in (DIVIDE, FLOOR_DIVIDE, MODULO)
        if (divides and other.low <= 0 <= other.high) or (operation == POWER and start < 0):
            return -np.inf, np.inf, True
        if operation == MODULO:
            return min(other.low, 0.0), max(other.high, 0.0), True
        for corner in range(1 if operation < FLOOR else 3, 4):
            value = _apply(
                operation,
                one.high if corner & 1 else start,
                other.high if corner & 2 else other.low,
            )
            if value != value or low != low:
                return -np.inf, np.inf, True
            low, high = min(low, value), max(high, value)
        unknown = unknown or (operation == MULTIPLY and high - low == np.inf)
    if operation == POWER or operation >= EXP:
        low *= 1 - _LIBRARY_ERROR if low > 0 else 1 + _LIBRARY_ERROR
        high *= 1 + _LIBRARY_ERROR if high > 0 else 1 - _LIBRARY_ERROR
    return low, high, unknown


@inner
def _derived(step: Record, given: Record) -> tuple[float, float, bool]:
    """The range of `FeatureSpace.complete`, under which a value that is due as before stays."""
    unknown = given.may_be_unknown or given.low <= -LARGEST or given.high >= LARGEST
    low, high = max(given.low, -LARGEST), min(given.high, LARGEST)
    if low >= LARGEST or high <= -LARGEST:
        low, high = np.inf, -np.inf
    elif step.numerator:
        low = np.rint(low * step.denominator / step.numerator) * step.numerator / step.denominator
        high = np.rint(high * step.denominator / step.numerator) * step.numerator / step.denominator
        low, high = low + 0.0, high + 0.0
    if low <= step.due <= high or (unknown and step.due == MISSING):
        if low == high == step.due:
            low, high = np.inf, -np.inf
        if step.own == MISSING:
            return low, high, True
        return min(low, step.own), max(high, step.own), unknown and step.due != MISSING
    return low, high, unknown


@inner
def unmet(
    steps: Records, lookups: FloatArray, box: Records, kind: int, shifted: bool, within: bool
) -> int:
    """Work out every range, and return the first step that no point meets, or else -1.

    Conditions count up to this `kind`. A derived column must be defined and, if `within`, must
    reach its interval in the box.
    """
    first = -1
    for at in range(len(steps)):
        step = steps[at]
        operation, one, other = step.operation, steps[step.left], steps[step.right]
        if operation == FIXED:
            continue
        low, high, unknown, is_met = np.inf, -np.inf, one.may_be_unknown, True
        if operation == COLUMN:
            low, high, unknown = step.read_low, step.read_high, step.read_low == MISSING
            if unknown:
                low, high = np.inf, -np.inf
            elif shifted:
                side = box[step.feature]
                low = min(max(low, side.floor), side.ceiling)
                high = min(max(high, side.floor), side.ceiling)
        elif operation >= ADD:
            low, high, unknown = _arithmetic(operation, one, other)
        elif operation == DERIVED:
            low, high, unknown = _derived(step, one)
            side = box[step.feature]
            if within:
                is_met = max(low, side.low) <= min(high, side.high)
                is_met = is_met or (unknown and side.low == MISSING)
            else:
                is_met = low <= high or step.own == MISSING
        elif operation == CONDITION:
            # Here `low` says that every point meets it, and `high` that some point may.
            low = 1.0 if one.low > 0 and (step.unknown_is_met or not unknown) else 0.0
            high = 1.0 if one.high > 0 or (step.unknown_is_met and unknown) else 0.0
            is_met = high > 0 or step.kind > kind
        elif operation == NEGATE:
            low, high = -one.high, -one.low
        elif operation == NOT:
            low, high = 1 - one.high, 1 - one.low
        elif operation == IS_UNKNOWN:
            low, high, unknown = 1.0 if one.low > one.high else 0.0, 1.0 if unknown else 0.0, False
        elif operation == LESS:
            unknown = unknown or other.may_be_unknown
            if one.low <= one.high and other.low <= other.high:
                low, high = (
                    1.0 if one.high < other.low else 0.0,
                    1.0 if one.low < other.high else 0.0,
                )
        elif operation == AND:
            if one.high > 0 and other.high > 0:
                low = high = 1.0
            if one.low == 0 or other.low == 0:
                low, high = 0.0, max(high, 0.0)
            unknown = (unknown and (other.may_be_unknown or other.high > 0)) or (
                other.may_be_unknown and one.high > 0
            )
        elif operation == LOOKUP:
            found = 0
            for row in range(step.lookups_from, step.lookups_to):
                if one.low <= lookups[row, 0] <= one.high:
                    low, high, found = (
                        min(low, lookups[row, 1]),
                        max(high, lookups[row, 1]),
                        found + 1,
                    )
            is_countable = step.is_coded or one.low == one.high
            unknown = unknown or not (is_countable and found > one.high - one.low)
        else:
            low, high, unknown = -np.inf, np.inf, True
        step.low, step.high, step.may_be_unknown = low, high, unknown
        if not is_met and first < 0:
            first = at
    return first


@inner
def read_box(steps: Records, box: Records, corner_only: bool) -> None:
    """Have the columns read from this box, or from its corner."""
    for at in range(len(steps)):
        step = steps[at]
        if step.operation == COLUMN:
            side = box[step.feature]
            step.read_low = side.at if corner_only else side.low
            step.read_high = side.at if corner_only else side.high


@inner
def undefined_by_shift(steps: Records) -> int:
    """A derived column that the shift may leave undefined, or -1. Such a point need not hold."""
    for at in range(len(steps)):
        step = steps[at]
        if step.operation == DERIVED and step.may_be_unknown and step.was_defined:
            return at
    return -1


@inner
def is_possible(
    steps: Records, lookups: FloatArray, box: Records, kind: int, shifted: bool
) -> bool:
    """Whether the intervals that were read may hold a point that meets the conditions.

    Requirements speak of the point itself. The model's conditions speak of the shifted point too.
    """
    if unmet(steps, lookups, box, kind, False, not shifted) >= 0:
        return False
    if not shifted:
        return True
    for at in range(len(steps)):
        steps[at].was_defined = steps[at].low <= steps[at].high
    return unmet(steps, lookups, box, KNOCKOUT, True, True) < 0 or undefined_by_shift(steps) >= 0


@inner
def widest_part(steps: Records, axes: Records, box: Records, last: int) -> int:
    """The feature to halve so that a step's range narrows, or -1 if all its parts are settled."""
    for at in range(last + 1):
        steps[at].weight = 1.0 if at == last else 0.0
    widest, most = -1, 0.0
    for at in range(last, -1, -1):
        step = steps[at]
        if step.weight == 0 or step.operation in (FIXED, ANYTHING):
            continue
        if step.operation != COLUMN:
            steps[step.left].weight = steps[step.right].weight = 1.0
            continue
        side, axis = box[step.feature], axes[step.feature]
        width = (side.high - side.low) / (max(abs(side.low), abs(side.high)) + 1e-3 * axis.span)
        if side.low < side.high and width * (4 if axis.is_divisor else 1) > most:
            widest, most = step.feature, width * (4 if axis.is_divisor else 1)
    return widest


@inner
def bounding_plane(
    steps: Records, view: Records, last: int, weight: float, limit: float, slopes: FloatArray
) -> float:
    """Bound `weight` times a step from above, on the box whose ranges were last worked out.

    The bound is the result plus, for each feature, what is added to `slopes` times its distance
    from the corner. Products and quotients take one of McCormick's planes. A quotient that is to
    be kept to a finite `limit` takes the plane that is exact there.
    """
    for at in range(last + 1):
        steps[at].weight = weight if at == last else 0.0
    constant, size, limited = 0.0, 0.0, last if abs(limit) < np.inf else -1
    for at in range(last, -1, -1):
        step = steps[at]
        weight, operation, one, other = (
            step.weight,
            step.operation,
            steps[step.left],
            steps[step.right],
        )
        if weight == 0:
            continue
        size += abs(weight) * max(abs(step.low), abs(step.high)) if step.low < step.high else 0.0
        is_plain = step.low < step.high and not step.may_be_unknown
        # Each plane is exact along one end of the second operand, which is best the corner's.
        is_high = other.operation == COLUMN and view[other.feature].at == other.high
        if is_plain and operation == COLUMN:
            slopes[step.feature] += weight
            constant += weight * view[step.feature].at
        elif is_plain and operation == ADD:
            one.weight += weight
            other.weight += weight
        elif is_plain and operation == NEGATE:
            one.weight -= weight
        elif is_plain and operation == MULTIPLY:
            second = other.high if is_high else other.low
            first = one.high if (weight > 0) != is_high else one.low
            one.weight += weight * second
            other.weight += weight * first
            constant -= weight * first * second
        elif is_plain and operation == DIVIDE:
            if at == limited:
                is_high = other.low < 0
            divisor = other.high if is_high else other.low
            is_lowest = ((weight > 0) != is_high) == (divisor > 0)
            quotient = step.low if is_lowest else step.high
            if at == limited:
                quotient = max(quotient, limit) if is_lowest else min(quotient, limit)
            one.weight += weight / divisor
            other.weight -= weight * quotient / divisor
            constant += weight * quotient
        elif is_plain and operation == DERIVED and step.due != MISSING:
            error = step.numerator / step.denominator / 2
            if step.low <= step.own <= step.high:
                error += abs(step.own - step.due)
            one.weight += weight
            constant += abs(weight) * error
            if at == limited:
                limited, limit = step.left, limit - error if weight > 0 else limit + error
        else:
            constant += weight * (step.high if weight > 0 else step.low)
    # The plane is worked out in another order than the expression, so it rounds differently.
    return constant + 1e-14 * size
