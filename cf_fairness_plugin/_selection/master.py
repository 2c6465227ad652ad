"""The restricted master of column generation, for shared points and shared actions alike.

It holds the candidates in play and chooses among them. Whether a candidate works depends on the
person, and asking the model is the main cost. So a pair is taken to work until it matters, and is
then checked. One that fails is struck out, and nobody is ever assigned through an unchecked one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from cf_fairness_plugin._search.metrics import charge
from cf_fairness_plugin._search.regions import CHEAPER
from cf_fairness_plugin._selection.facility import (
    NOISE,
    Assignment,
    Pairs,
    ascend,
    interchange,
    solve_exactly,
)
from cf_fairness_plugin._selection.task import OPTIMAL_WITHIN, TRACE, Task

Candidates = NDArray[Any]
"""Points as the rows of a matrix, or actions in an array of objects."""
Burdens = Callable[[Candidates], tuple[IntArray, IntArray, FloatArray]]
"""The person, the candidate and the burden of each pair that the rules allow. It needs no model."""
Check = Callable[[Candidates, IntArray, IntArray], BoolArray]
"""For pairs given as people and positions among the candidates, whether each passes."""

# Each failed check can change the choice. At the close, it is revised up to this many times.
_CLOSING_REVISIONS = 8
_CLOSING_STEPS = 300
# The solver's choice can rest on pairs that then fail, so it is asked up to this many times.
_SOLVER_TURNS = 3


@dataclass(frozen=True)
class Demand:
    """The distinct people with recourse, and Z1 in terms of them.

    Costs count what is paid above everyone's least burden, in multiples of `unit`.
    """

    people: FloatArray
    own: FloatArray
    """Each person's own cheapest point."""
    least: FloatArray
    """The burden of that point."""
    lower_bound: FloatArray
    """Advice with a lower burden than this cannot work."""
    weight: FloatArray
    """What one unit of each person's burden costs."""
    alone: FloatArray
    """What each person pays if they share nothing."""
    opening: float
    most: int | None
    unit: float

    @classmethod
    def of(
        cls, task: Task, alpha: float, most: int | None = None, emphasis: FloatArray | float = 1.0
    ) -> tuple[Demand, IntArray]:
        """The demand, and the position in it of each of the task's people with recourse.

        Without a limit of `most` candidates, someone who goes alone opens their own point. With
        one, they are charged as if they had no recourse.
        """
        served = np.flatnonzero(task.least.found)
        first, inverse = distinct_rows(task.people[served])
        people, recourse = task.people[served[first]], task.least.take(served[first])
        least = task.space.burden(people, recourse.points)
        weight = np.bincount(inverse, (task.solver_weight * emphasis)[served]) * max(alpha, TRACE)
        opening = (1 - alpha) / len(task.people)
        alone = np.full(len(people), opening)
        if most is not None:
            alone = weight * (charge(task.space, people, np.full(len(people), np.inf)) - least)
        unit = opening + float(weight.mean())
        columns = people, recourse.points, least, recourse.lower_bound, weight / unit, alone / unit
        return cls(*columns, opening / unit, most, unit), inverse

    def take(self, who: IntArray) -> Demand:
        """These people only."""
        arrays = {name: column[who] for name, column in vars(self).items() if np.ndim(column)}
        return replace(self, **arrays)

    @property
    def base(self) -> float:
        """The part of Z1 that costs leave out, which is everyone's least burden."""
        return float(self.weight @ self.least)

    def cost(self, person: IntArray, burden: FloatArray) -> FloatArray:
        """What these people pay for these burdens."""
        return (burden - self.least[person]) * self.weight[person]


class RestrictedMaster:
    """The candidates in play for some people, what is known of their pairs, and which are open.

    A pair works if it passes all of `checks`. The first is a cheap screen that many pairs go
    through, and the rest are made only for pairs that someone is about to take.
    """

    def __init__(
        self, demand: Demand, candidates: Candidates, burdens: Burdens, checks: Sequence[Check]
    ) -> None:
        self.demand, self._burdens, self._checks = demand, burdens, checks
        self.candidates, self.opened = candidates, np.zeros(len(candidates), dtype=bool)
        self.pairs = self.pairs_of(candidates)
        """The pairs that are not known to fail. Bounds rest on these."""
        self._passed = np.zeros(len(self.pairs.cost), dtype=np.int8)
        """How many of the checks each pair has passed."""
        self.duals = demand.alone
        """What each person is worth to a candidate, by the linear relaxation."""

    @property
    def screened(self) -> Pairs:
        """The pairs that have passed the first check. The search chooses among these."""
        return self.pairs.only(self._passed >= min(len(self._checks), 1))

    @property
    def confirmed(self) -> Pairs:
        """The pairs that have passed every check. The result rests on these."""
        return self.pairs.only(self._passed == len(self._checks))

    @property
    def assignment(self) -> Assignment:
        return self.confirmed.assign(self.opened)

    @property
    def value(self) -> float:
        return self.confirmed.value(self.opened)

    def pairs_of(self, candidates: Candidates) -> Pairs:
        """The useful pairs of any candidates, as far as can be told without the model."""
        demand = self.demand
        person, candidate, burden = self._burdens(candidates)
        cost, prices = demand.cost(person, burden), (demand.alone, demand.opening, demand.most)
        useful = (cost < demand.alone[person]) & (burden >= demand.lower_bound[person] * CHEAPER)
        return Pairs(person, candidate, cost, len(candidates), *prices).only(useful)

    def add(self, candidates: Candidates) -> BoolArray:
        """Put candidates in play, and mark their places among all."""
        old, new = self.pairs, self.pairs_of(candidates)
        self.pairs = replace(
            old,
            person=np.append(old.person, new.person),
            candidate=np.append(old.candidate, old.candidates + new.candidate),
            cost=np.append(old.cost, new.cost),
            candidates=old.candidates + new.candidates,
        )
        self._passed = np.pad(self._passed, (0, len(new.cost)))
        self.opened = np.pad(self.opened, (0, len(candidates)))
        self.candidates = np.concatenate([self.candidates, candidates])
        return np.arange(len(self.opened)) >= old.candidates

    def keep(self, kept: IntArray) -> None:
        """Keep these candidates in play, in this order, and retire the rest."""
        position = np.full(len(self.opened), -1)
        position[kept] = np.arange(len(kept))
        self._keep_pairs(position[self.pairs.candidate] >= 0)
        candidate = position[self.pairs.candidate]
        self.pairs = replace(self.pairs, candidate=candidate, candidates=len(kept))
        self.candidates, self.opened = self.candidates[kept], self.opened[kept]

    def screen(self, wanted: BoolArray | bool) -> bool:
        """Put the `wanted` pairs through the first check. Tell whether all pass."""
        return self._check(wanted, self._checks[:1])

    def confirm(self, wanted: BoolArray | bool) -> bool:
        """Put the `wanted` pairs through every check. Tell whether all pass."""
        return self._check(wanted, self._checks)

    def taken(self, opened: BoolArray) -> BoolArray:
        """Mark the pair that each person would take among these candidates."""
        choice = self.screened.assign(opened).candidate
        taken: BoolArray = self.pairs.candidate == choice[self.pairs.person]
        return taken

    def choose(self, start: BoolArray, revisions: int) -> None:
        """Open the set that interchange reaches from `start`, if it is better than the open one."""
        for _ in range(revisions):
            start = interchange(self.screened, start)
            if self.confirm(self.taken(start)):
                break
        known = self.confirmed
        self.opened = min(self.opened, interchange(known, start), key=known.value)

    def close(self, solver: Any, most_pairs: int) -> float:
        """Open the best set that the solver finds, and return a bound for the candidates in play.

        The solver gets at most `most_pairs` pairs, beside those in use. HiGHS is not called where
        the duals alone show that the open set is the best.
        """
        self.choose(self.opened, _CLOSING_REVISIONS)
        self.duals = self.screened.shares(self.opened)
        self.duals, _ = ascend(self.screened, self.duals, self.value, _CLOSING_STEPS)
        self.screen(self.pairs.cost < self.duals[self.pairs.person])
        self.duals, openness = ascend(self.pairs, self.duals, self.value, _CLOSING_STEPS)
        self.choose(self.pairs.rounded(openness), _CLOSING_REVISIONS)
        bound = self.pairs.bound(self.duals)
        for _ in range(_SOLVER_TURNS):
            if solver is None and self.value - bound <= OPTIMAL_WITHIN / 100 * abs(self.value):
                break
            best, bound = solve_exactly(self.pairs, self.opened, self.duals, solver, most_pairs)
            hoped = self.pairs.value(best)
            self.screen(best[self.pairs.candidate])
            self.choose(best, _CLOSING_REVISIONS)
            if self.value <= hoped + NOISE or bound < hoped - OPTIMAL_WITHIN * abs(hoped):
                # Either the solver's choice stands, or another turn could prove nothing.
                break
        return bound

    def _check(self, wanted: BoolArray | bool, checks: Sequence[Check]) -> bool:
        works = np.ones(len(self._passed), dtype=bool)
        for level, check in enumerate(checks):
            if len(at := np.flatnonzero(wanted & works & (self._passed == level))):
                works[at] = check(self.candidates, self.pairs.person[at], self.pairs.candidate[at])
                self._passed[at] += 1
        self._keep_pairs(works)
        return bool(works.all())

    def _keep_pairs(self, kept: BoolArray) -> None:
        self.pairs, self._passed = self.pairs.only(kept), self._passed[kept]
