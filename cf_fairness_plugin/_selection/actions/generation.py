"""Find good actions: all of them in a small space, and otherwise by rounds of proposals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._selection.actions.master import ActionMaster, Demand
from cf_fairness_plugin._selection.actions.proposals import Proposer
from cf_fairness_plugin._selection.actions.thresholds import every_action

# Within both limits, trying every action costs less than searching.
_LISTED_ACTIONS, _LISTED_PAIRS = 10_000, 300_000
# Actions are designed on this many people, and then adjusted on everyone.
_SAMPLE = 600
# On the credit and census tables, more rounds or proposals than these gain under 2%.
_ROUNDS, _PROPOSALS = 32, 250
_ADJUSTING_ROUNDS, _ADJUSTING_PAIRS = 6, 300_000
# The search ends after this many rounds that each gain less than this share.
_PATIENCE, _WORTHWHILE = 10, 1e-3
# Actions that stay in play beside the open ones, those that the solver finally sees, and those
# that proposals start from.
_SPARE, _FINALISTS, _SPARE_PARENTS = 120, 30, 5
_FINALIST_PAIRS = 50_000
# A round proposes no more than could be tried on everyone with this share of the rows left,
_ROUND_SHARE = 0.1
# and no round starts once this share of the budget is spent, since the choice must be verified.
_SEARCH_SHARE = 0.7
_FEWEST_PROPOSALS = 8


def search_actions(
    gate: Gate,
    demand: Demand,
    max_changes: int,
    solver: Any,
    rng: np.random.Generator,
    heartbeat: Callable[[float], object] | None,
) -> tuple[ActionMaster, float]:
    """The master with its final choice, and a lower bound for any actions at all."""
    count = len(demand.people)
    listed = every_action(gate.space, max_changes, min(_LISTED_ACTIONS, _LISTED_PAIRS // count))
    if listed is not None:
        master = ActionMaster(gate, demand, listed)
        master.choose()
        bound = master.close(solver)
        # A budget that ran out leaves actions untried.
        return master, demand.floor if gate.meter.ran_out else bound

    def improve(master: ActionMaster, rounds: int, width: int, budget: float) -> None:
        idle, meter, part = 0, gate.meter, master.demand
        for done in range(rounds):
            if idle == _PATIENCE or meter.spent >= budget:
                break
            affordable = max(_ROUND_SHARE * meter.left / len(part.people), _FEWEST_PROPOSALS)
            parents = master.candidates.actions[: master.opened.sum() + _SPARE_PARENTS]
            # Half of the advice comes from those who pay the most, and half from anyone.
            before, paid = master.value, np.maximum(master.paid, 0)
            need = paid + (paid.mean() or 1)
            master.consider(proposer.propose(parents, part, need, int(min(width, affordable))))
            master.choose()
            master.keep(min(_SPARE, width))
            idle = 0 if master.value < before * (1 - _WORTHWHILE) else idle + 1
            if not idle:
                proposer.forget()
            if heartbeat is not None and rounds == _ROUNDS:
                heartbeat(done / rounds * len(part.people) / count)

    budget, finalists = _SEARCH_SHARE * gate.meter.budget, min(_FINALISTS, _FINALIST_PAIRS // count)
    sample = demand.sample(np.sort(rng.permutation(count)[:_SAMPLE]))
    proposer, master = Proposer(gate.space, sample, max_changes, rng), ActionMaster(gate, sample)
    improve(master, _ROUNDS, _PROPOSALS, budget if count <= _SAMPLE else budget / 2)
    master.keep(finalists)
    if count > _SAMPLE:
        opened, master = master.opened, ActionMaster(gate, demand, master.candidates.actions)
        master.choose(opened)
        width = int(np.clip(_ADJUSTING_PAIRS // count, _FEWEST_PROPOSALS, _PROPOSALS))
        improve(master, _ADJUSTING_ROUNDS, width, budget)
        master.keep(finalists)
    master.close(solver)
    # Being the best of a shortlist says nothing of the actions that were never proposed.
    return master, demand.floor
