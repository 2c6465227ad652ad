"""Choose shared actions by Z1 (equation 9), with actions in place of points."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._search.metrics import charge
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._selection.actions.action import (
    Action,
    SharedActions,
    carried_out,
    changes_between,
)
from cf_fairness_plugin._selection.actions.search import search_actions
from cf_fairness_plugin._selection.actions.trials import CheckedPairs
from cf_fairness_plugin._selection.facility import ALONE
from cf_fairness_plugin._selection.master import Demand
from cf_fairness_plugin._selection.task import Selection, Task

MAX_PAIRS = 10_000_000
"""The most people times actions, which keeps a selection within about a gigabyte."""

# Where people's own advice becomes actions, these limit how many are tried on everyone else.
_MOST_TRIED = 100
_MOST_TRIED_PAIRS = 100_000
# Without a limit, rows are held back to check this many actions on everyone.
_USUAL_ACTIONS = 10
_ROUNDING = 1e-12


def select_actions(task: Task, alpha: float, most: int | None, max_changes: int) -> Selection:
    """The actions with the lowest Z1, at most `most` of them.

    With a limit, someone whom no action serves is charged as if they had no recourse. Without
    one, they pay for an opening, and their own advice becomes an action if it can be one.
    """
    served, points = np.flatnonzero(task.least.found), task.least.points.copy()
    subgroup = np.full(len(points), ALONE)
    if not len(served):
        return Selection(points, 0.0, 0.0, shared=SharedActions((), (), subgroup))
    demand, inverse = Demand.of(task, alpha, most)
    people, own = demand.people, demand.own.copy()
    if most is not None and most * len(people) > MAX_PAIRS:
        raise InputError(
            f"max_subgroups={most} is too many for {len(people):,} different people: their product "
            f"may be {MAX_PAIRS:,}. Ask for fewer, or audit a random sample and match the rest."
        )
    can_be_action = np.zeros(len(people), dtype=bool)
    can_be_action[inverse] = task.least.holds[served] & (most is None)
    run = partial(_choose, task, demand, can_be_action, max_changes)
    (choice,) = in_parallel("Selecting", run, [()], [len(people)], task.effort)
    order, taken = _by_falling_size(choice, np.bincount(inverse))
    actions, inside = [choice.actions[at] for at in order], taken != ALONE
    own[inside] = carried_out(task.space, actions, people[inside], taken[inside])
    points[served], subgroup[served] = own[inverse], taken[inverse]

    burden, openings = task.space.burden(people, own), len(actions)
    if most is None:
        openings += int((~inside).sum())
    else:
        unserved = charge(task.space, people, np.full(len(people), np.inf))
        burden = np.where(inside, np.minimum(burden, unserved), unserved)
    value = alpha * float(task.weight[served] @ burden[inverse])
    value += (1 - alpha) * openings / len(task.people)
    burdens: list[FloatArray | None] = [None] * len(actions)
    for number in np.flatnonzero(order < choice.burdens.shape[1]):
        burdens[number] = column = np.full(len(points), np.inf)
        column[served] = choice.burdens[inverse, order[number]]
    bound = min((choice.bound + demand.base) * demand.unit, value)
    shared = SharedActions(tuple(actions), tuple(burdens), subgroup)
    return Selection(points, value, bound, choice.model_rows, shared)


class _Choice(NamedTuple):
    """The actions for the distinct people with recourse."""

    actions: list[Action]
    """Those that were tried on everyone come first."""
    burdens: FloatArray
    """Each person's burden under each action that was tried on everyone, or infinity."""
    taken: IntArray
    bound: float
    model_rows: int


def _choose(
    task: Task,
    demand: Demand,
    can_be_action: BoolArray,
    max_changes: int,
    heartbeat: Callable[[float], object] | None,
) -> _Choice:
    """Search for shared actions, and then make actions of the advice of those who go alone."""
    people = demand.people
    trials = CheckedPairs(task.gate(task.effort.rows_for(len(people))))
    found, bound = list[Action](), 0.0
    if demand.opening or demand.most is not None:
        rng = np.random.default_rng([task.effort.seed, 6])
        with trials.holding_back(len(people) * (demand.most or _USUAL_ACTIONS)):
            found, bound = search_actions(trials, demand, max_changes, task.solver, rng, heartbeat)
    tried, checked = trials.working(people, found)
    actions = [found[at] for at in checked]
    # Without a limit, whoever pays for an opening takes nothing dearer than their own advice.
    paid = demand.cost(np.arange(len(people)), tried.min(axis=1, initial=np.inf))
    goes_alone = (paid >= demand.alone) & (demand.most is None)

    holders: dict[Action, list[int]] = defaultdict(list)
    for person in np.flatnonzero(goes_alone & can_be_action).tolist():
        action = changes_between(task.space, people[person], demand.own[person])
        if 0 < len(action) <= max_changes:
            holders[action].append(person)
    added = sorted(holders.keys() - set(actions), key=lambda a: (-len(holders[a]), a))
    more, checked = trials.working(
        people, added[: min(_MOST_TRIED, _MOST_TRIED_PAIRS // len(people))]
    )
    actions, tried = actions + [added[at] for at in checked], np.hstack([tried, more])

    taken = np.full(len(people), ALONE)
    if actions:
        ceiling = np.where(goes_alone, demand.least * (1 + _ROUNDING), np.finfo(float).max)
        taken = np.where(tried.min(axis=1) <= ceiling, tried.argmin(axis=1), ALONE)
    for at in np.setdiff1d(np.arange(len(added)), checked).tolist():
        taken[[person for person in holders[added[at]] if taken[person] == ALONE]] = len(actions)
        actions.append(added[at])
    return _Choice(actions, tried, taken, bound, trials.gate.meter.spent)


def _by_falling_size(choice: _Choice, copies: IntArray) -> tuple[IntArray, IntArray]:
    """The actions that someone takes, largest first, and each person's position among them.

    Of equally cheap actions a person takes the first, which is also what `match` gives them.
    """
    tried, taken, count, ranked = choice.burdens, choice.taken.copy(), len(choice.actions), []
    cheapest = tried == tried.min(axis=1, keepdims=True, initial=np.inf)
    waiting = np.flatnonzero((taken != ALONE) & (taken < tried.shape[1]))
    while len(waiting):
        ranked.append(int((copies[waiting] @ cheapest[waiting]).argmax()))
        taken[waiting], waiting = ranked[-1], waiting[~cheapest[waiting, ranked[-1]]]
    order = np.array([*ranked, *range(tried.shape[1], count)], dtype=np.intp)
    size = np.bincount(taken + 1, copies, minlength=count + 1)[1:][order]
    order = order[np.argsort(-size, kind="stable")[: np.count_nonzero(size)]]
    position = np.full(count + 1, ALONE)
    position[order] = np.arange(len(order))
    return order, position[taken]
