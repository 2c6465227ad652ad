"""Choose shared actions by Z1 (equation 9), with actions in place of points."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from cf_fairness_plugin._search.metrics import charge
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._selection.actions.action import (
    Action,
    SharedActions,
    carried_out,
    changes_between,
)
from cf_fairness_plugin._selection.actions.generation import search_actions
from cf_fairness_plugin._selection.actions.master import ActionMaster, Demand
from cf_fairness_plugin._selection.actions.trials import HOLDS
from cf_fairness_plugin._selection.facility import ALONE
from cf_fairness_plugin._selection.task import Selection, Task

MAX_PAIRS = 10_000_000
"""The most people times actions, which keeps a selection within about a gigabyte."""

# Where people's own advice becomes actions, only so many are also tried on everyone else.
_MOST_TRIED, _MOST_TRIED_PAIRS = 100, 100_000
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
    first, inverse = distinct_rows(task.people[served])
    if most is not None and most * len(first) > MAX_PAIRS:
        raise InputError(
            f"max_subgroups={most} is too many for {len(first):,} different people: their product "
            f"may be {MAX_PAIRS:,}. Ask for fewer, or audit a random sample and match the rest."
        )
    people, own = task.people[served[first]], points[served[first]]
    least, weight = task.space.burden(people, own), np.bincount(inverse, task.weight[served])
    opening = (1 - alpha) / len(task.people)
    # At alpha 0, a trace of weight breaks ties by burden. The unit keeps costs near 1.
    scaled = max(alpha, 1e-9) * weight
    unit = opening + float(scaled.mean())
    unserved = charge(task.space, people, np.full(len(people), np.inf))
    alone = np.full(len(people), opening) if most is None else scaled * (unserved - least)
    demand = Demand(people, own, least, scaled / unit, alone / unit, opening / unit, most)

    can_be_action = task.least.holds[served[first]] & (most is None)
    run = partial(_choose, task, demand, can_be_action, max_changes)
    ((actions, tried, taken, bound, rows),) = in_parallel(
        "Selecting", run, [()], [len(people)], task.effort
    )
    order, taken = _by_falling_size(tried, taken, np.bincount(inverse), len(actions))
    actions, inside = [actions[at] for at in order], taken != ALONE
    own[inside] = carried_out(task.space, actions, people[inside], taken[inside])
    points[served], subgroup[served] = own[inverse], taken[inverse]

    burden, openings = task.space.burden(people, own), len(actions)
    if most is None:
        openings += int((~inside).sum())
    else:
        burden = np.where(inside, np.minimum(burden, unserved), unserved)
    value = alpha * float(weight @ burden) + opening * openings
    bound = min(bound * unit + float(scaled @ least), value)
    burdens: list[FloatArray | None] = [None] * len(actions)
    for number in np.flatnonzero(order < tried.shape[1]):
        burdens[number] = column = np.full(len(points), np.inf)
        column[served] = tried[inverse, order[number]]
    shared = SharedActions(tuple(actions), tuple(burdens), subgroup)
    return Selection(points, value, bound, rows, shared)


def _choose(
    task: Task,
    demand: Demand,
    can_be_action: BoolArray,
    max_changes: int,
    heartbeat: Callable[[float], object] | None,
) -> tuple[list[Action], FloatArray, IntArray, float, int]:
    """The actions, the burdens of those tried on everyone, each person's, a bound and the rows.

    Those tried on everyone come first.
    """
    people = demand.people
    gate = task.gate(task.effort.rows_for(len(people)))
    master, bound = ActionMaster(gate, demand), 0.0
    if demand.opening or demand.most is not None:
        rng = np.random.default_rng([task.effort.seed, 6])
        master, bound = search_actions(gate, demand, max_changes, task.solver, rng, heartbeat)
    trials, chosen = master.trials, master.chosen
    # Without a limit, whoever pays for an opening takes nothing dearer than their own advice.
    goes_alone = (master.paid >= demand.alone) & (demand.most is None)

    holders: dict[Action, list[int]] = defaultdict(list)
    for person in np.flatnonzero(goes_alone & can_be_action).tolist():
        action = changes_between(task.space, people[person], demand.own[person])
        if 0 < len(action) <= max_changes:
            holders[action].append(person)
    added = sorted(holders.keys() - set(chosen.actions), key=lambda a: (-len(holders[a]), a))
    room = min(_MOST_TRIED, _MOST_TRIED_PAIRS // len(people))
    extra = trials.candidates(added[:room])
    trials.ask(extra, HOLDS)
    chosen = chosen.joined(extra.take(np.flatnonzero(trials.settled(extra))))
    actions = [*chosen.actions, *(action for action in added if action not in chosen.actions)]

    tried, taken = trials.burden(chosen), np.full(len(people), ALONE)
    if chosen.actions:
        ceiling = np.where(goes_alone, demand.least * (1 + _ROUNDING), np.finfo(float).max)
        taken = np.where(tried.min(axis=1) <= ceiling, tried.argmin(axis=1), ALONE)
    for at, action in enumerate(actions[len(chosen.actions) :], len(chosen.actions)):
        taken[[person for person in holders[action] if taken[person] == ALONE]] = at
    return actions, tried, taken, bound, gate.meter.spent


def _by_falling_size(
    tried: FloatArray, taken: IntArray, copies: IntArray, count: int
) -> tuple[IntArray, IntArray]:
    """The actions that someone takes, largest first, and each person's position among them.

    Of equally cheap actions a person takes the first, which is also what `match` gives them.
    """
    taken, ranked = taken.copy(), []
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
