"""Find good actions: by trying all of them in a small space, and otherwise by column generation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import IntArray
from cf_fairness_plugin._selection.actions.action import Action
from cf_fairness_plugin._selection.actions.proposals import Proposer, every_action
from cf_fairness_plugin._selection.actions.trials import CheckedPairs, as_candidates
from cf_fairness_plugin._selection.master import Demand, RestrictedMaster

# Within both limits, trying every action costs less than searching.
_LISTED_ACTIONS, _LISTED_PAIRS = 10_000, 300_000
# The solver settles this many pairs within seconds.
_SOLVER_PAIRS = 6_000
# Actions are designed on this many people, in this many rounds of so many proposals. Without a
# limit on the actions there are twice the rounds, since their number must be found too.
_SAMPLE, _ROUNDS, _PROPOSALS = 600, 15, 300
# At first nearly every pair would help and so must be asked. Rounds start small, and then grow.
_FIRST_PROPOSALS, _GROWTH = 40, 1.6
# The actions are then adjusted on everyone, in a few rounds of about this many pairs.
_ADJUSTING_ROUNDS, _ADJUSTING_PAIRS = 6, 300_000
# The search ends after this many rounds in a row that each gain less than this share.
_PATIENCE, _WORTHWHILE = 10, 1e-3
# This share of a round's proposals stays in play, after a trial on those whom they would help.
_KEPT_SHARE = 0.2
# Failed checks may change the choice this many times in a round, and in the final choice.
_REVISIONS, _FINAL_REVISIONS = 2, 6
# Beside the open actions, this many stay in play, and the best few of them are built on too.
_SPARE, _SPARE_PARENTS = 120, 6
# This many spare actions are kept to the end, or fewer where they would make too many pairs.
_FINALISTS, _FINALIST_PAIRS = 30, 50_000
# A round proposes no more than could be tried on everyone with this share of the rows left.
_ROUND_SHARE, _FEWEST_PROPOSALS = 0.1, 8
# No round starts once this share of the budget is spent, since the final choice needs rows too.
_SEARCH_SHARE = 0.8


def search_actions(
    trials: CheckedPairs,
    demand: Demand,
    max_changes: int,
    solver: Any,
    rng: np.random.Generator,
    heartbeat: Callable[[float], object] | None,
) -> tuple[list[Action], float]:
    """The actions to open, those that save most first, and a lower bound for any actions at all."""
    space, meter, count = trials.gate.space, trials.gate.meter, len(demand.people)
    # No choice beats one action that gives everyone their least burden, or else opening none.
    floor = float(min(demand.opening + np.minimum(demand.alone, 0).sum(), demand.alone.sum()))
    listed = every_action(space, max_changes, min(_LISTED_ACTIONS, _LISTED_PAIRS // count))
    if listed is None:
        master = _generated(trials, demand, max_changes, rng, heartbeat)
        # Being the best of a shortlist says nothing of the actions that were never proposed, so
        # HiGHS has nothing to prove here. A solver that the user gave still makes the choice.
        if solver is not None:
            master.close(solver, _SOLVER_PAIRS)
        return _shortened(master), floor
    burden, checked = trials.working(demand.people, listed)
    # Of actions that do the same for everyone, only the shortest is needed.
    shortest = {burden[:, at].tobytes(): listed[checked[at]] for at in range(len(checked))[::-1]}
    master = trials.master(demand, list(shortest.values()))
    master.confirm(True)
    bound = master.close(solver, _SOLVER_PAIRS)
    return _shortened(master), floor if meter.ran_out else bound


def _generated(
    trials: CheckedPairs,
    demand: Demand,
    max_changes: int,
    rng: np.random.Generator,
    heartbeat: Callable[[float], object] | None,
) -> RestrictedMaster:
    """A master for everyone, with the best actions that rounds of proposals find."""
    meter, count = trials.gate.meter, len(demand.people)
    budget, finalists = _SEARCH_SHARE * meter.budget, min(_FINALISTS, _FINALIST_PAIRS // count)
    proposer = Proposer(trials.gate.space, demand, max_changes, rng)

    def improve(master: RestrictedMaster, who: IntArray, widths: list[int], limit: float) -> None:
        idle = 0
        for done, width in enumerate(widths):
            if idle == _PATIENCE or meter.spent >= limit:
                break
            width = min(width, max(int(_ROUND_SHARE * meter.left / len(who)), _FEWEST_PROPOSALS))
            # Half of the advice comes from anyone, and half from the few who pay the most.
            before, need = master.value, np.maximum(master.assignment.cost, 0) ** 3
            need = np.bincount(who, need + (need.mean() or 1), count)
            new = proposer.propose(_parents(master), master.candidates.tolist(), need, width)
            _consider(master, new)
            master.choose(master.opened, _REVISIONS)
            _keep_best(master, min(_SPARE, max(widths)))
            idle = 0 if master.value < before * (1 - _WORTHWHILE) else idle + 1
            if not idle:
                proposer.forget()
            if heartbeat is not None:
                heartbeat(done / len(widths) * len(who) / count)
        _keep_best(master, finalists)

    sample = np.sort(rng.permutation(count)[:_SAMPLE])
    # The sample stands for everyone, so an opening costs it only its share of the price.
    master = trials.master(
        replace(demand.take(sample), opening=demand.opening * len(sample) / count)
    )
    rounds = range(_ROUNDS * (1 if demand.most else 2))
    widths = [int(min(_FIRST_PROPOSALS * _GROWTH**done, _PROPOSALS)) for done in rounds]
    improve(master, sample, widths, budget if count == len(sample) else budget / 2)
    if count > len(sample):
        opened, master = master.opened, trials.master(demand, master.candidates.tolist())
        master.screen(True)
        master.choose(opened, _FINAL_REVISIONS)
        _keep_best(master, finalists)
        width = int(np.clip(_ADJUSTING_PAIRS // count, _FEWEST_PROPOSALS, _PROPOSALS))
        improve(master, np.arange(count), [width] * _ADJUSTING_ROUNDS, budget)
    master.choose(master.opened, _FINAL_REVISIONS)
    return master


def _parents(master: RestrictedMaster) -> list[Action]:
    """The actions to build on: the open ones, and spare ones that would gain in other ways.

    The spare actions that come nearest to being opened are mostly copies of open ones. Those that
    gain most if they are simply added are the ones that serve someone new.
    """
    pairs, paid = master.pairs, master.assignment.cost
    gain = pairs.per_candidate(np.maximum(paid[pairs.person] - pairs.cost, 0))
    best_of_kind: dict[tuple[tuple[int, int], ...], Action] = {}
    for at in np.argsort(-gain, kind="stable"):
        action = master.candidates[at]
        if not master.opened[at]:
            best_of_kind.setdefault(tuple((c.feature, c.side) for c in action), action)
    return [*master.candidates[master.opened], *list(best_of_kind.values())[:_SPARE_PARENTS]]


def _consider(master: RestrictedMaster, actions: list[Action]) -> None:
    """Try new actions on those whom they would help, and put the most promising in play."""
    paid, new = master.assignment.cost, master.add(as_candidates(actions))
    master.screen(new[master.pairs.candidate] & (master.pairs.cost < paid[master.pairs.person]))
    saving = np.where(new, master.pairs.moves(master.opened).saving, np.inf)
    count = int((~new).sum() + np.ceil(_KEPT_SHARE * len(actions)))
    master.keep(np.argsort(-saving, kind="stable")[:count])
    # No single move can give anyone a pair that is dearer than their second choice.
    second = master.screened.assign(master.opened).next_cost
    master.screen(master.pairs.cost < second[master.pairs.person])


def _keep_best(master: RestrictedMaster, spare: int) -> None:
    """Keep the open actions, and then the `spare` ones that are nearest to being opened."""
    saving = master.pairs.moves(master.opened).saving
    order = np.lexsort((np.where(master.opened, saving, -saving), ~master.opened))
    master.keep(order[: master.opened.sum() + spare])


def _shortened(master: RestrictedMaster) -> list[Action]:
    """The open actions, without any change that does not lower the objective."""
    _keep_best(master, 0)
    todo: list[Action] = master.candidates.tolist()
    while todo := [action for action in todo if len(action) > 1]:
        longer = [action for action in todo for _ in action]
        shorter = [tuple(c for c in action if c != left) for action in todo for left in action]
        places, todo = np.flatnonzero(master.add(as_candidates(shorter))), []
        master.screen(True)
        for old, new, place in zip(longer, shorter, places, strict=True):
            trial = master.opened & [action != old for action in master.candidates]
            if (trial == master.opened).all():
                continue
            trial[place] = True
            if master.screened.value(trial) <= master.value:
                master.confirm(trial[master.pairs.candidate])
                if master.confirmed.value(trial) <= master.value:
                    master.opened = trial
                    todo.append(new)
        _keep_best(master, 0)
    actions: list[Action] = master.candidates.tolist()
    return actions
