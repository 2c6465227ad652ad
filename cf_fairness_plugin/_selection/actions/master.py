"""The actions in play for some people, and which of them are open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._selection.actions.action import Action
from cf_fairness_plugin._selection.actions.trials import ACCEPTED, HOLDS, Candidates, Trials
from cf_fairness_plugin._selection.facility import Pairs, ascend, interchange, solve_exactly

# The share of a round's proposals that is tried on everyone, after those whom it would help.
_TRIED_ON_EVERYONE = 0.12
# Opening an action shows for whom it fails to hold, which may change the choice this many times.
_REVISIONS = 8
_ASCENT_STEPS = 300
# The solver settles this many pairs within seconds.
_SOLVER_PAIRS = 6_000


@dataclass(frozen=True)
class Demand:
    """Distinct people, and the objective in terms of them, above everyone's least burden."""

    people: FloatArray
    own: FloatArray
    """Their own advice."""
    least: FloatArray
    weight: FloatArray
    """What a unit of each person's burden costs."""
    alone: FloatArray
    opening: float
    most: int | None

    @property
    def floor(self) -> float:
        """The value if one action gave everyone their least burden, or if none were opened."""
        return float(min(self.opening + np.minimum(self.alone, 0).sum(), self.alone.sum()))

    def sample(self, who: IntArray) -> Demand:
        """These people, standing for everyone."""
        columns = self.people, self.own, self.least, self.weight, self.alone
        people, own, least, weight, alone = (column[who] for column in columns)
        opening = self.opening * (len(who) / len(self.people))
        return Demand(people, own, least, weight, alone, opening, self.most)

    def cost(self, burden: FloatArray) -> FloatArray:
        return (burden - self.least[:, None]) * self.weight[:, None]

    def pairs(self, burden: FloatArray) -> Pairs:
        return Pairs.of(self.cost(burden), self.alone, self.opening, self.most)


class ActionMaster:
    """An action in play is taken to work where it was not tried. An open one was tried in full."""

    def __init__(self, gate: Gate, demand: Demand, actions: Sequence[Action] = ()) -> None:
        self.demand, self.trials = demand, Trials(gate, demand.people)
        self.candidates = self.trials.candidates(actions)
        self.opened = np.zeros(len(actions), dtype=bool)

    @property
    def chosen(self) -> Candidates:
        return self.candidates.take(np.flatnonzero(self.opened))

    @property
    def paid(self) -> FloatArray:
        """What each person now pays."""
        return self._pairs(self.chosen).assign(np.ones(self.opened.sum(), dtype=bool))[1]

    @property
    def value(self) -> float:
        return float(self.paid.sum() + self.demand.opening * self.opened.sum())

    def consider(self, actions: Sequence[Action]) -> None:
        """Put the most promising of these in play."""
        new, opened = self.trials.candidates(actions), self.chosen
        self.trials.ask(new, ACCEPTED, self.demand.cost(new.burden) < self.paid[:, None])
        both = opened.joined(new)
        merit = self._merit(both, np.arange(len(both.actions)) < len(opened.actions))
        order = np.argsort(-merit[len(opened.actions) :], kind="stable")
        best = new.take(order[: int(np.ceil(_TRIED_ON_EVERYONE * len(order)))])
        self.trials.ask(best, ACCEPTED)
        self.candidates = self.candidates.joined(best)
        self.opened = np.append(self.opened, np.zeros(len(best.actions), dtype=bool))

    def choose(self, start: BoolArray | None = None) -> None:
        """Improve on the open actions, by interchange from them or from `start`."""
        opened = self.opened if start is None else start
        for _ in range(_REVISIONS):
            opened = interchange(self._pairs(self.candidates), opened)
            chosen = self.candidates.take(np.flatnonzero(opened))
            if self.trials.settled(chosen).all():
                break
            self.trials.ask(chosen, HOLDS)
        pairs, settled = self._settled_pairs()
        self.opened = min(interchange(pairs, opened & settled), self.opened, key=pairs.value)

    def keep(self, spare: int) -> None:
        """Keep the open actions, and the `spare` ones nearest to being opened, best first."""
        merit = self._merit(self.candidates, self.opened)
        kept = np.argsort(-merit, kind="stable")[: self.opened.sum() + spare]
        self.candidates, self.opened = self.candidates.take(kept), self.opened[kept]

    def close(self, solver: Any) -> float:
        """Try every action in play in full, open the best set, and return a lower bound."""
        self.trials.ask(self.candidates, HOLDS)
        # Of actions that do the same for everyone, the solver needs only one.
        burdens = enumerate(self.trials.burden(self.candidates).T)
        distinct = np.fromiter({column.tobytes(): at for at, column in burdens}.values(), np.intp)
        kept = np.union1d(distinct, np.flatnonzero(self.opened))
        self.candidates, self.opened = self.candidates.take(kept), self.opened[kept]
        pairs, _ = self._settled_pairs()
        opened = interchange(pairs, self.opened)
        duals, _ = ascend(pairs, pairs.assign(opened)[1], pairs.value(opened), _ASCENT_STEPS)
        self.opened, bound = solve_exactly(pairs, opened, duals, solver, _SOLVER_PAIRS)
        self.keep(0)
        self._shorten()
        return bound

    def _shorten(self) -> None:
        """Take out of the open actions every change that does not lower the objective."""
        for at in np.flatnonzero(self.opened).tolist():
            for change in self.candidates.actions[at]:
                rest = tuple(other for other in self.candidates.actions[at] if other != change)
                shorter = self.trials.candidates([rest])
                self.trials.ask(shorter, HOLDS)
                before, value = self.candidates, self.value
                columns = np.arange(len(before.actions))
                columns[at] = len(columns)
                self.candidates = before.joined(shorter).take(columns)
                if not (rest and self.trials.settled(shorter).all() and self.value <= value):
                    self.candidates = before

    def _pairs(self, candidates: Candidates) -> Pairs:
        return self.demand.pairs(self.trials.burden(candidates))

    def _settled_pairs(self) -> tuple[Pairs, BoolArray]:
        pairs, settled = self._pairs(self.candidates), self.trials.settled(self.candidates)
        return pairs.only(settled[pairs.point]), settled

    def _merit(self, candidates: Candidates, opened: BoolArray) -> FloatArray:
        """What the best move that opens each action would save."""
        opening, _, swap = self._pairs(candidates).savings(opened)
        return np.where(opened, np.inf, np.vstack([opening, swap]).max(axis=0))
