"""Branch and bound on boxes, for one person's cheapest point that holds.

`docs/exact.md` describes the method.
"""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.compiled import compiled, inner
from cf_fairness_plugin._search.exact.kernel.arrays import (
    ANSWER,
    CANDIDATE,
    COST_BINS,
    RECENT_WITNESSES,
    TRIAL,
    VIEW,
    Layout,
    Person,
    Record,
    Records,
    Scratch,
    Stack,
)
from cf_fairness_plugin._search.exact.kernel.boxes import (
    DERIVED_BINS,
    copy_box,
    fill_view,
    halve,
    is_shifted,
    narrow,
    place_derived,
    price_derived,
    restart,
    set_split,
    split,
    split_at_cell,
)
from cf_fairness_plugin._search.exact.kernel.holding import (
    FAILS,
    HOLDS,
    UNDECIDED,
    check_candidate,
    deepen,
    is_refused,
)
from cf_fairness_plugin._search.exact.kernel.ranges import (
    KNOCKOUT,
    REQUIREMENT,
)
from cf_fairness_plugin._search.exact.kernel.relaxation import relax
from cf_fairness_plugin._search.exact.kernel.scores import (
    REJECTED,
    TIED,
    judge,
    line_at,
    total,
    verdict_on,
)
from cf_fairness_plugin._search.exact.kernel.shifts import (
    learn,
    recall,
    remember,
    shift,
    shifted_part,
    split_if_undefined,
)
from cf_fairness_plugin._search.exact.kernel.trees import most_gain, prune, scan
from cf_fairness_plugin._search.exact.kernel.values import (
    cell_of,
    converted,
    cost_at,
    cost_of,
    open_up,
    overshot,
    reach,
    restrict,
)

SOLVE, RESUME, CHECK = range(3)
"""What `search` is asked to do."""
PAUSED = -1
_FIRST_LIMIT = 0.02
"""The first cost searched below, as a share of the mean feature's dearest change."""
_GROWTH = 4.0, 2.0, 1.5
"""What the limit is multiplied by until a point is found: without trees, with them, and once more
than `_CHEAP_SEARCH` work has been done, since the work rises steeply with the limit."""
_CHEAP_SEARCH = 30_000
_LONG_SEARCH, _VERY_LONG_SEARCH = 300_000, 2_000_000
_TOLERANCES = 1e-12, 1e-5, 1e-4, 8e-4
"""The share of the best cost that is not worth looking for: for trees alone, where values between
cells matter too, in a long search and in a very long one."""
_BEFORE_PRUNING = 40
"""After this much work for each tree, it pays to prune the trees for the person."""
_MOST_WAITING = 700
"""With more boxes than this on the stack, the newest goes first, which adds the fewest."""
_REFUTATIONS = 4
"""How many of the latest witnesses are tried whole on a box at a ratio's edge."""
_NOTHING, _PROPOSAL, _CORNER = range(3)
"""What the examination of a box gives as a candidate."""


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
    unmet_step = place_derived(layout, axes, person.steps, trial, trial, REQUIREMENT)
    if unmet_step >= 0 or cost >= state.limit or changes > state.most_changes:
        return UNDECIDED, unmet_step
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
def _bound_scores(
    layout: Layout,
    person: Person,
    scratch: Scratch,
    top: int,
    hurdles: Records,
    room: float,
    spare: int,
    least_share: float,
) -> tuple[bool, int]:
    """Whether the viewed box may clear all hurdles, and the score to split it for or -1."""
    axes, scores, view, curves = person.axes, person.scores, scratch.views[VIEW], layout.curves
    chosen, nearest = -1, np.inf
    for position in range(len(hurdles)):
        hurdle, best, merit = hurdles[position], -1, 0.0
        for at in range(hurdle.scores_from, hurdle.scores_to):
            score = scores[at]
            if score.line >= 0:
                line_at(layout.gains, layout.cells, score, view)
                score.change = np.inf
                continue
            scan(layout, axes, view, score, scratch, (top, at), room, spare, 0)
            if score.merit > merit:
                best, merit = at, score.merit
            if score.change > 0:
                shared = most_gain(axes, view, scratch.trees, spare, least_share)
                score.change = min(score.change, shared)
        margin = total(curves, scores, hurdle, 1.0, True) - hurdle.low
        if margin < 0:
            return False, -1
        if best >= 0 and hurdle.scores_to - hurdle.scores_from == 1:
            # The lowest level at which enough can be gained bounds the cost.
            box_state, level = scratch.stack.box_states[top], 0
            while (
                scratch.trees.best[0, level] < scores[best].change - margin
                and level < COST_BINS - 1
            ):
                level += 1
            box_state.bound = max(
                box_state.bound, scratch.state[0].limit - room * (1 + 1e-12 - level / COST_BINS)
            )
        is_cleared = total(curves, scores, hurdle, -1.0, False) >= hurdle.low
        if best >= 0 and (chosen < 0 or margin < nearest) and not is_cleared:
            chosen, nearest = best, margin
    return True, chosen


@inner
def _examine(
    layout: Layout, person: Person, scratch: Scratch, top: int, spent: float, spare: int
) -> tuple[int, bool]:
    """Bound the top box, and plan to split it unless it holds nothing cheaper than its corner.

    Returns what there is for a candidate, and whether the trees are still to be split.
    """
    axes, steps, scores, state = person.axes, person.steps, person.scores, scratch.state[0]
    box, box_state, view = (
        scratch.stack.boxes[top],
        scratch.stack.box_states[top],
        scratch.views[VIEW],
    )
    hurdles = layout.hurdles[
        layout.outcomes[box_state.first_outcome] : layout.outcomes[box_state.first_outcome + 1]
    ]
    kind, room, share = KNOCKOUT if is_shifted(axes, box) else REQUIREMENT, state.limit - spent, 0.0
    unmet_step = fill_view(layout, axes, steps, box, view, kind)
    needs_prices = unmet_step >= 0 and len(layout.roots) > 0
    for j in range(len(axes)):
        if view[j].paid == np.inf:
            return _NOTHING, False
        needs_prices = needs_prices or (axes[j].is_derived and axes[j].in_trees)
    if needs_prices:
        share = price_derived(layout, axes, steps, box, view, scratch.trees.prices[0], room)
        state.allowance -= 8 * DERIVED_BINS * len(steps)
    if share == 1:
        return _NOTHING, False
    is_alive, chosen = _bound_scores(layout, person, scratch, top, hurdles, room, spare, share)
    if not is_alive:
        return _NOTHING, False
    verdict = verdict_on(layout.curves, scores, hurdles) if unmet_step < 0 else REJECTED
    if verdict == TIED:
        verdict, key = judge(layout, scores, view)
        verdict = REJECTED if verdict == TIED and is_refused(person, state, key) else verdict
    if verdict != REJECTED:
        for j in range(len(axes)):
            scratch.points[CANDIDATE, j] = box[j].at
        return _CORNER, False
    proposes = False
    if layout.gains.shape[1] or (unmet_step >= 0 and chosen < 0):
        proposes = relax(layout, person, scratch, top, hurdles, kind)
    if chosen >= 0 and box_state.bound < state.limit:
        split_at_cell(
            state, layout.cells, view, scores[chosen].split_feature, scores[chosen].split_cell
        )
    return _PROPOSAL if proposes else _NOTHING, chosen >= 0


@inner
def _lower_limit(state: Record, values_matter: bool) -> None:
    """Look only for what beats the answer by enough to be worth the work."""
    done = state.work_at_start - state.allowance
    stage = int(values_matter)
    if done >= _LONG_SEARCH:
        stage = 2 if done < _VERY_LONG_SEARCH else 3
    if state.cost < np.inf:
        saving = max(state.cost * _TOLERANCES[stage], state.least_saving)
        state.limit = min(state.limit, state.cost - saving)


@inner
def _lowest_on_top(stack: Stack, scores: Records, top: int) -> None:
    """Swap the box with the lowest bound to the top, by way of the free place above it."""
    lowest = top
    for at in range(top):
        if stack.box_states[at].bound < stack.box_states[lowest].bound:
            lowest = at
    for turn in range(3 if lowest < top else 0):
        copy_box(stack, scores, (top, lowest, top + 1)[turn], (top + 1, top, lowest)[turn])


@inner
def _is_refuted(layout: Layout, person: Person, scratch: Scratch, top: int) -> bool:
    """Whether the top box has nothing cheaper when it is not shifted, or shifted to a witness.

    A box knows one witness at a time. Along the edge of a ratio it could go to and fro between two
    of them without end, though one of them rejects all of a small box.
    """
    stack, state, axes = scratch.stack, scratch.state[0], person.axes
    for earlier in range(
        -1, min(state.witness_count, _REFUTATIONS) if len(layout.outcomes) == 2 else -1
    ):
        copy_box(stack, person.scores, top, top + 1)
        box, differs = stack.boxes[top + 1], False
        for j in range(len(axes)):
            target = (
                scratch.witnesses[(state.witness_count - 1 - earlier) % RECENT_WITNESSES, j]
                if earlier >= 0
                else np.nan
            )
            at, far = box[j].at, overshot(axes[j], box[j].at)
            floor = target if at == box[j].low and at < target <= far else -np.inf
            ceiling = target if at == box[j].high and far <= target < at else np.inf
            differs = shift(layout, person, scratch, top + 1, j, floor, ceiling) or differs
        if not differs:
            continue
        spent, spare = narrow(layout, axes, person.steps, box, state, REQUIREMENT)
        if spent == np.inf:
            return True
        set_split(state, -1, 0.0, 0.0)
        if not split_if_undefined(layout, person, scratch, top + 1):
            candidate, _ = _examine(layout, person, scratch, top + 1, spent, spare)
            if candidate == _NOTHING and max(state.split_feature, state.split_score) < 0:
                return True
    return False


@inner
def _visit(layout: Layout, person: Person, scratch: Scratch, top: int) -> int:
    """Drop, split or solve the top box. Returns the new top."""
    stack, state, axes, steps = scratch.stack, scratch.state[0], person.axes, person.steps
    box, box_state, spent, spare = stack.boxes[top], stack.box_states[top], np.inf, 0
    # Narrow the box, and drop it if it is too dear or if no work or room is left for it.
    if box_state.bound < state.limit:
        spent, spare = narrow(layout, axes, steps, box, state, REQUIREMENT)
    box_state.bound = max(box_state.bound, spent)
    is_stuck = state.allowance <= 0 or box_state.refinements > state.most_refinements
    if spent == np.inf or is_stuck or top + len(axes) + 3 >= len(stack.boxes) // 2:
        state.left_open = min(state.left_open, box_state.bound)
        return top - 1
    if state.witness_count:
        recall(layout, person, scratch, top)
    # Bound it, for one favourable outcome at a time. That plans a split, or gives a candidate.
    set_split(state, -1, 0.0, 0.0)
    candidate, has_trees_left = _NOTHING, False
    if not split_if_undefined(layout, person, scratch, top):
        if box_state.first_outcome < box_state.last_outcome:
            copy_box(stack, person.scores, top, top + 1)
            stack.box_states[top + 1].last_outcome = box_state.first_outcome
            box_state.first_outcome += 1
            return top + 1
        candidate, has_trees_left = _examine(layout, person, scratch, top, spent, spare)
    plan = state.split_feature, state.split_score, state.split_value, state.split_way
    result, unmet_step, is_split = UNDECIDED, -1, max(plan[0], plan[1]) >= 0
    box_state.refinements += not has_trees_left
    # A candidate that holds becomes the answer. One that fails leaves a witness to shift to.
    if candidate != _NOTHING:
        result, unmet_step = _try_candidate(layout, person, scratch)
    if result == FAILS and not has_trees_left:
        if candidate == _CORNER and len(steps):
            deepen(layout, person, scratch)
        remember(axes, scratch)
        learnt = learn(layout, person, scratch, top)
        if learnt >= 0 and not is_split:
            return learnt
        top = max(top, learnt)
    # In a long search, splits along a ratio's edge may go on and on, so other shifts are tried.
    done, is_on_derived = state.work_at_start - state.allowance, axes[plan[0]].is_derived
    is_at_edge = not has_trees_left or (is_on_derived and done > _LONG_SEARCH)
    is_slow = is_split and len(steps) > 0 and done > _CHEAP_SEARCH and state.witness_count > 0
    if is_at_edge and is_slow and _is_refuted(layout, person, scratch, top):
        return top - 1
    state.split_feature, state.split_score, state.split_value, state.split_way = plan
    # Only under a shift can a candidate that was viewed as sound break a condition.
    part = shifted_part(axes, steps, box, unmet_step) if unmet_step >= 0 else -1
    if part >= 0:
        halve(state, axes, layout.scale, box, part)
    elif candidate == _CORNER and result != HOLDS and unmet_step < 0:
        state.left_open = min(state.left_open, box_state.bound)
    return split(layout, axes, person.scores, stack, top, state)


@inner
def _start_below(layout: Layout, person: Person, scratch: Scratch, limit: float) -> None:
    """Put all of the person's values on the stack, to be searched below this limit."""
    stack, state = scratch.stack, scratch.state[0]
    for j in range(len(person.axes)):
        open_up(stack.boxes[0, j], person.axes[j], layout.cells, layout.scale)
    restart(stack, 0, person.scores, layout.roots, len(layout.outcomes) - 1)
    stack.box_states[0].bound, stack.box_states[0].refinements = 0.0, 0
    state.top, state.limit, state.is_pruned = 0, min(limit, state.dearest), False


@inner
def _prune(layout: Layout, person: Person, scratch: Scratch) -> None:
    """Prune the trees to what points below the limit, and going further than them, can reach."""
    axes, state, reached = person.axes, scratch.state[0], scratch.views[TRIAL]
    for j in range(len(axes)):
        axis, side = axes[j], reached[j]
        open_up(side, axis, layout.cells, layout.scale)
        if not axis.is_derived:
            low = min(side.at, reach(axis, layout.scale, state.limit, -1.0))
            high = max(side.at, reach(axis, layout.scale, state.limit, 1.0))
            restrict(side, axis, layout.cells, layout.scale, low, high)
            side.low_cell = cell_of(axis, layout.cells, min(side.low, overshot(axis, side.low)))
            side.high_cell = cell_of(axis, layout.cells, max(side.high, overshot(axis, side.high)))
    prune(layout, axes, reached, scratch)
    state.is_pruned = True
    for top in range(state.top + 1):
        restart(scratch.stack, top, person.scores, layout.roots, len(layout.outcomes) - 1)


@compiled
def search(layout: Layout, person: Person, scratch: Scratch, task: int) -> int:
    """Find the cheapest point that holds, under a limit on the cost that rises until there is one.

    The results are in the state and the answer. It returns HOLDS if there is an answer, or PAUSED
    if it is to be called again with RESUME. With CHECK, it says whether the candidate holds.
    """
    state, has_lines = scratch.state[0], layout.gains.shape[1] > 0
    if task != RESUME:
        state.dearest = _price_cells(layout, person.axes, scratch.trees.prices) * (1 + 1e-9) + 1e-12
        state.cost, state.left_open, state.limit = np.inf, np.inf, np.inf
        state.answer_ties, state.witness_count, state.work_at_start = 0, 0, state.allowance
        state.is_pruned = False
        if task == CHECK:
            return _try_candidate(layout, person, scratch)[0]
        least = max(state.bound, state.least_saving)
        _start_below(
            layout,
            person,
            scratch,
            max(state.dearest / len(person.axes) * _FIRST_LIMIT, 1.5 * least),
        )
    pause, was_dropped = max(state.allowance - state.work_before_pause, 0), False
    while not 0 < state.allowance < pause:
        _lower_limit(state, has_lines or len(person.steps) > 0)
        top = state.top
        if top >= 0:
            if (
                not state.is_pruned
                and state.work_at_start - state.allowance > _BEFORE_PRUNING * len(layout.roots)
            ):
                _prune(layout, person, scratch)
            # Among trees, a box's parts are followed until one is dropped, to find points sooner.
            if (
                (has_lines or (was_dropped and state.cost == np.inf))
                and top < _MOST_WAITING
                and state.allowance > 0
            ):
                _lowest_on_top(scratch.stack, person.scores, top)
            state.top = _visit(layout, person, scratch, top)
            was_dropped = state.top < top
        elif state.cost < np.inf or state.allowance <= 0 or state.limit == state.dearest:
            searched = np.inf if state.limit == state.dearest else state.limit
            state.bound = max(state.bound, min(searched, state.left_open, state.cost))
            return HOLDS if state.cost < np.inf else UNDECIDED
        else:
            is_dear = state.work_at_start - state.allowance > _CHEAP_SEARCH
            growth = _GROWTH[0] if not len(layout.roots) else _GROWTH[2] if is_dear else _GROWTH[1]
            state.bound = max(state.bound, min(state.limit, state.left_open))
            _start_below(layout, person, scratch, state.limit * growth)
    return PAUSED
