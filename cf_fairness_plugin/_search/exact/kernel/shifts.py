"""Shifts: what a rejected point beyond one candidate says about a whole box.

That point is the *witness*. Advice holds only if the model accepts all that goes further. So the
model may be asked, in place of each point of a box, about the point moved out to the witness.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.compiled import inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    CANDIDATE,
    RECENT_WITNESSES,
    VIEW,
    WITNESS,
    Layout,
    Person,
    Records,
    Scratch,
)
from cf_fairness_plugin._search.exact.kernel.boxes import (
    fill_view,
    halve,
    is_shifted,
    restart,
    set_split,
    split,
)
from cf_fairness_plugin._search.exact.kernel.ranges import (
    DERIVED_ONLY,
    KNOCKOUT,
    is_possible,
    read_box,
    undefined_by_shift,
    widest_part,
)
from cf_fairness_plugin._search.exact.kernel.values import (
    allowed,
    cell_of,
    open_up,
    overshot,
)


@inner
def shift(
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
def learn(layout: Layout, person: Person, scratch: Scratch, top: int) -> int:
    """Split off the part of a box from which going further leads to the witness, and shift it.

    Returns the new top of the stack, or -1 if the box already knew all that.
    """
    axes, state, has_learnt = person.axes, scratch.state[0], False
    for j in range(len(axes)):
        axis, side, floor, ceiling = axes[j], scratch.stack.boxes[top, j], -np.inf, np.inf
        target, value = scratch.points[WITNESS, j], scratch.points[CANDIDATE, j]
        if target != value and not axis.is_derived:
            way = 1.0 if target > axis.own else -1.0
            start = axis.own + (target - axis.own) / (1 + axis.overshoot)
            start = allowed(axis, layout.cells, start, way)
            if (start - value) * way > 0 or (overshot(axis, start) - target) * way < 0:
                start = value
            # What is left behind must be much less than before, or the next witness is the same.
            near = side.at if (side.at - axis.own) * way > 0 else axis.own
            middle = allowed(axis, layout.cells, (near + value) / 2, way)
            if (start - middle) * way > 0 and middle != axis.own:
                start, target = middle, allowed(axis, layout.cells, overshot(axis, middle), -way)
            if (start - (side.low if way > 0 else side.high)) * way > 0:
                set_split(state, j, start, way)
                top, has_learnt = (
                    split(layout, axes, person.scores, scratch.stack, top, state),
                    True,
                )
            floor, ceiling = (target, np.inf) if way > 0 else (-np.inf, target)
        has_learnt = shift(layout, person, scratch, top, j, floor, ceiling) or has_learnt
        scratch.stack.boxes[top, j].witness_count = state.witness_count
    return top if has_learnt else -1


@inner
def remember(axes: Records, scratch: Scratch) -> None:
    """Keep the witness's values that went further than the candidate.

    If none did, keep the values that the box's shift hid.
    """
    state, witness, point = scratch.state[0], scratch.points[WITNESS], scratch.points[CANDIDATE]
    went_further = False
    for j in range(len(axes)):
        went_further |= witness[j] != point[j] and not axes[j].is_derived
    for j in range(len(axes)):
        other = point[j] if went_further else scratch.views[VIEW, j].at
        is_new = witness[j] != other and not axes[j].is_derived
        scratch.witnesses[state.witness_count % RECENT_WITNESSES, j] = (
            witness[j] if is_new else np.nan
        )
    state.witness_count += 1


@inner
def recall(layout: Layout, person: Person, scratch: Scratch, top: int) -> None:
    """Shift each feature to the latest untried witness that going further than its corner reaches.

    What refuted one box is likely to refute others, long before their corners are accepted.
    """
    count = scratch.state[0].witness_count
    for j in range(len(person.axes)):
        axis, side = person.axes[j], scratch.stack.boxes[top, j]
        first, side.witness_count = max(side.witness_count, count - RECENT_WITNESSES), count
        # A side that spans the person's own value also has values that lead away from a witness.
        if first == count or side.low <= axis.own <= side.high or axis.is_part or axis.in_lines:
            continue
        at, far = side.at, overshot(axis, side.at)
        for earlier in range(count - 1, first - 1, -1):
            target = scratch.witnesses[earlier % RECENT_WITNESSES, j]
            if at <= target <= far or far <= target <= at:
                viewed = side.at_cell if side.floor <= at <= side.ceiling else side.shift_cell
                if cell_of(axis, layout.cells, target) != viewed:
                    floor, ceiling = (
                        target if target > at else -np.inf,
                        target if target < at else np.inf,
                    )
                    shift(layout, person, scratch, top, j, floor, ceiling)
                break


@inner
def split_if_undefined(layout: Layout, person: Person, scratch: Scratch, top: int) -> bool:
    """Whether a box must first be split, since its shift may leave a derived column undefined.

    A shift that surely does so says nothing about the box, and is dropped.
    """
    axes, steps, box, view = (
        person.axes,
        person.steps,
        scratch.stack.boxes[top],
        scratch.views[VIEW],
    )
    if not is_shifted(axes, box):
        return False
    read_box(steps, box, False)
    is_possible(steps, layout.lookups, box, DERIVED_ONLY, True)
    step = undefined_by_shift(steps)
    if step < 0:
        return False
    fill_view(layout, axes, steps, box, view, KNOCKOUT)
    part = widest_part(steps, axes, view, step)
    halve(scratch.state[0], axes, layout.scale, view, part)
    for j in range(len(axes) if part < 0 else 0):
        shift(layout, person, scratch, top, j, -np.inf, np.inf)
    return part >= 0


@inner
def shifted_part(axes: Records, steps: Records, box: Records, step: int) -> int:
    """The feature to halve where a step is met in the view, but not in the box itself."""
    widest = widest_part(steps, axes, box, step)
    for j in range(len(axes)):
        side = box[j]
        if axes[j].is_part and axes[j].step <= step and steps[axes[j].step].weight:
            widest = (
                j if side.low < side.high and not side.floor <= side.at <= side.ceiling else widest
            )
    return widest
