"""Solve for some people, and let the model have the last word on each point."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_adapters.reading.forms import Trees, Unreadable
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.single import Solved, Solver, Structure
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.recourse import PROVEN_WITHIN, Recourse

_MOST_REFUSALS = 8
"""How many points the model may reject by rounding before a person is left unproven."""


@dataclass
class Standing:
    """Each person's best point so far, and what is known about better ones."""

    points: FloatArray
    found: BoolArray
    holds: BoolArray
    holding_bound: FloatArray
    """No point that holds is cheaper."""
    accepted_bound: FloatArray
    """No accepted point is cheaper."""

    def recourse(self, space: FeatureSpace, people: FloatArray) -> Recourse:
        burden = np.where(self.found, space.burden(people, self.points), np.inf)
        bound = np.minimum(np.where(self.holds, self.holding_bound, self.accepted_bound), burden)
        proven = np.where(self.found, burden <= bound * (1 + PROVEN_WITHIN), bound == np.inf)
        # A point that does not hold is the least burden only if nothing holds.
        proven &= self.holds | (self.holding_bound == np.inf)
        return Recourse(self.points, self.found, proven, self.holds, bound)

    def unsettled(self, space: FeatureSpace, people: FloatArray) -> IntArray:
        """Those for whom a cheaper point, or one that holds, may exist."""
        return np.flatnonzero(~self.recourse(space, people).proven)

    def improve(
        self,
        space: FeatureSpace,
        solver: Solver,
        people: FloatArray,
        who: IntArray,
        other: Recourse,
    ) -> None:
        """Take another search's points and bounds for `who`, where they are better."""
        own, holds = people[who], other.holds & other.found
        holds[holds] = solver.may_hold(space, own[holds], other.points[holds])
        cheaper = space.burden(own, other.points) < space.burden(own, self.points[who])
        better = other.found & np.where(holds == self.holds[who], cheaper | ~self.found[who], holds)
        at = who[better]
        self.points[at], self.found[at], self.holds[at] = other.points[better], True, holds[better]
        # What fails the other search's probes does not hold, so its bounds stand.
        self.holding_bound[who] = np.maximum(self.holding_bound[who], other.lower_bound)
        self.holding_bound[who[other.proven & ~other.holds & ~self.holds[who]]] = np.inf
        plain = np.where(other.holds & bool(space.overshoot), 0, other.lower_bound)
        self.accepted_bound[who] = np.maximum(self.accepted_bound[who], plain)


def settle(
    structure: Structure, solver: Solver, gate: Gate, people: FloatArray, tick: Callable[[], object]
) -> Standing:
    """Each person's cheapest point that holds or, where none was found, that is accepted."""
    space = gate.space
    first = _accepted(structure, solver, gate, people, tick)
    standing = Standing(
        first.points, first.found, first.found.copy(), first.bound, first.bound.copy()
    )
    if not space.overshoot:
        return standing

    def note_holding(at: IntArray) -> None:
        standing.holds[at] = solver.surely_holds(space, people[at], standing.points[at])
        at = at[~standing.holds[at]]
        standing.holds[at] = unmetered.holds(people[at], standing.points[at])

    # This check is outside the budget, so that `holds` never depends on what is left of it.
    unmetered = Gate(space, Meter(gate.meter.scorer, boundary=gate.meter.boundary))
    note_holding(np.flatnonzero(first.found))
    standing.accepted_bound[:] = 0
    if len(rest := np.flatnonzero(~standing.holds)):
        plain = Gate(replace(space, overshoot=0), gate.meter)
        second = _accepted(structure, solver, plain, people[rest], lambda: None)
        standing.accepted_bound[rest], at = second.bound, rest[second.found]
        standing.points[at], standing.found[at] = second.points[second.found], True
        standing.holding_bound[rest] = np.maximum(first.bound[rest], second.bound)
        # Where the first search ran out of work, this point may hold after all.
        at = at[first.bound[at] < np.inf]
        note_holding(at[solver.may_hold(space, people[at], standing.points[at])])
    return standing


def _accepted(
    structure: Structure, solver: Solver, gate: Gate, people: FloatArray, tick: Callable[[], object]
) -> Solved:
    """The solver's points that obey every rule and that the model accepts."""
    space, todo = gate.space, np.arange(len(people))
    points, found, bound = people.copy(), np.zeros(len(people), dtype=bool), np.zeros(len(people))
    refused: dict[int, list[FloatArray]] = {}
    for turn in range(_MOST_REFUSALS):
        passed_over = {
            at: refused[person] for at, person in enumerate(todo.tolist()) if person in refused
        }
        solved = solver.solve(space, people[todo], passed_over, (lambda: None) if turn else tick)
        bound[todo] = np.maximum(bound[todo], solved.bound)
        todo = todo[solved.found]
        offered = space.complete(people[todo], solved.points[solved.found])
        passed = gate.accepts(people[todo], offered)
        points[todo[passed]], found[todo[passed]] = offered[passed], True
        todo, offered = todo[~passed], offered[~passed]
        obeys = space.feasible(people[todo], offered)
        todo, offered = todo[obeys], offered[obeys]
        if not len(todo) or solver.follows or gate.meter.ran_out:
            break
        scores = solver.scores(offered)
        beyond = np.minimum(scores - structure.low, structure.high - scores)
        if (beyond > solver.slack).any() and not gate.meter.boundary.clearance:
            raise Unreadable(f"its {structure.name} does not predict what its parameters say")
        # Only for trees do all points with the same leaves share the model's rounding.
        if not isinstance(structure.terms, Trees) or gate.meter.boundary.clearance:
            break
        for person, point in zip(todo, offered, strict=True):
            refused.setdefault(int(person), []).append(point)
    return Solved(points, found, bound)
