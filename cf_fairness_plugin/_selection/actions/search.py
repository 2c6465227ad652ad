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

# Within both of these limits, trying every action costs less than searching.
_MOST_LISTED_ACTIONS = 10_000
_MOST_LISTED_PAIRS = 300_000
_SOLVER_PAIRS = 6_000
"""The solver settles this many pairs within seconds."""

_SAMPLE_SIZE = 600
"""Actions are designed on this many people, and then adjusted on everyone."""
_DESIGN_ROUNDS = 16
"""Without a limit on the actions there are twice as many, since their number must be found too."""
_ADJUSTING_ROUNDS = 6
_PAIRS_AN_ADJUSTING_ROUND = 300_000
_PATIENCE = 10
"""The rounds end after this many in a row without a worthwhile gain."""
_WORTHWHILE_GAIN = 1e-3
"""A share of the objective."""

_FEWEST_PROPOSALS = 8
_MOST_PROPOSALS = 300
_FIRST_PROPOSALS = 40
"""At first nearly every pair would help and so must be asked. That is why rounds start small."""
_PROPOSALS_GROWTH = 1.6
"""Each round has this many times the proposals of the one before."""
_KEPT_SHARE = 0.2
"""This share of a round's proposals stays in play, after a trial on those whom they would help."""

_SPARE_ACTIONS = 120
"""This many actions stay in play beside the open ones."""
_SPARE_PARENTS = 6
"""Proposals are edits of the open actions, and of this many spare ones."""
_LARGE_SAVING = 4
"""A person's saving is large if it is this many times what people pay on average."""
_MOST_FINALISTS = 30
"""This many spare actions are kept for the final choice, within `_MOST_FINALIST_PAIRS`."""
_MOST_FINALIST_PAIRS = 50_000

# Failed checks may change a choice this many times.
_REVISIONS_A_ROUND = 2
_FINAL_REVISIONS = 6

_ROUND_SHARE = 0.1
"""A round proposes no more than could be tried on everyone with this share of the rows left."""
_SEARCH_SHARE = 0.8
"""No round starts once this share of the budget is spent, since the final choice needs rows too."""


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
    most = min(_MOST_LISTED_ACTIONS, _MOST_LISTED_PAIRS // count)
    listed = every_action(space, max_changes, most)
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
    budget = _SEARCH_SHARE * meter.budget
    finalists = min(_MOST_FINALISTS, _MOST_FINALIST_PAIRS // count)
    proposer = Proposer(trials.gate.space, demand, max_changes, rng)

    def improve(master: RestrictedMaster, who: IntArray, sizes: list[int], limit: float) -> None:
        """Run rounds with these numbers of proposals, until `limit` rows are spent."""
        idle = 0
        for done, size in enumerate(sizes):
            if idle == _PATIENCE or meter.spent >= limit:
                break
            afforded = max(int(_ROUND_SHARE * meter.left / len(who)), _FEWEST_PROPOSALS)
            # Half of the advice comes from anyone, and half from the few who pay the most.
            before, need = master.value, np.maximum(master.assignment.cost, 0) ** 3
            need = np.bincount(who, need + (need.mean() or 1), count)
            parents, in_play = _parents(master), master.candidates.tolist()
            _consider(master, proposer.propose(parents, in_play, need, min(size, afforded)))
            master.choose(master.opened, _REVISIONS_A_ROUND)
            _keep_best(master, min(_SPARE_ACTIONS, max(sizes)))
            idle = 0 if master.value < before * (1 - _WORTHWHILE_GAIN) else idle + 1
            if not idle:
                proposer.forget()
            if heartbeat is not None:
                heartbeat(done / len(sizes) * len(who) / count)
        _keep_best(master, finalists)

    sample = np.sort(rng.permutation(count)[:_SAMPLE_SIZE])
    # The sample stands for everyone, so an opening costs it only its share of the price.
    master = trials.master(
        replace(demand.take(sample), opening=demand.opening * len(sample) / count)
    )
    rounds = range(_DESIGN_ROUNDS * (1 if demand.most else 2))
    sizes = [int(min(_FIRST_PROPOSALS * _PROPOSALS_GROWTH**n, _MOST_PROPOSALS)) for n in rounds]
    improve(master, sample, sizes, budget if count == len(sample) else budget / 2)
    if count > len(sample):
        opened, master = master.opened, trials.master(demand, master.candidates.tolist())
        master.screen(True)
        master.choose(opened, _FINAL_REVISIONS)
        _keep_best(master, finalists)
        size = int(np.clip(_PAIRS_AN_ADJUSTING_ROUND // count, _FEWEST_PROPOSALS, _MOST_PROPOSALS))
        improve(master, np.arange(count), [size] * _ADJUSTING_ROUNDS, budget)
    master.choose(master.opened, _FINAL_REVISIONS)
    return master


def _parents(master: RestrictedMaster) -> list[Action]:
    """The actions to build on: the open ones, and spare ones that would gain in other ways.

    The spare actions that come nearest to being opened are mostly copies of open ones. Those that
    gain most if they are simply added are the ones that serve someone new.
    """
    paid = master.assignment.cost
    # People who pay much are hard to serve, so most actions that promise it turn out not to hold.
    master.confirm(paid[master.pairs.person] - master.pairs.cost > _LARGE_SAVING * paid.mean())
    pairs = master.pairs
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
    """The open actions, without any change that does not lower the objective.

    A shorter action may draw people from another, so all are tried again after any is shortened.
    """
    while True:
        _keep_best(master, 0)
        actions: list[Action] = master.candidates.tolist()
        cuts = [(at, cut) for at, action in enumerate(actions) if len(action) > 1 for cut in action]
        shorter = [tuple(change for change in actions[at] if change != cut) for at, cut in cuts]
        master.add(as_candidates(shorter))
        master.screen(True)
        for new, (old, _) in enumerate(cuts, len(actions)):
            trial = master.opened.copy()
            trial[[old, new]] = False, True
            if master.opened[old] and master.screened.value(trial) <= master.value:
                master.confirm(trial[master.pairs.candidate])
                if master.confirmed.value(trial) <= master.value:
                    master.opened = trial
        if master.opened[: len(actions)].all():
            return actions
