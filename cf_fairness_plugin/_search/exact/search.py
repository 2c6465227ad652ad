"""The exact search: check the reading, solve, ask the model, and hand on what stays open."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from cf_fairness_adapters.errors import ModelError
from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, distinct_rows
from cf_fairness_plugin._model.structure import Structure
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._rules.words import Obstacles
from cf_fairness_plugin._search.exact.cells import NEVER, example_row
from cf_fairness_plugin._search.exact.kernel.holding import HOLDS, UNDECIDED
from cf_fairness_plugin._search.exact.kernel.scores import ACCEPTED, TIED
from cf_fairness_plugin._search.exact.layout import Hurdles
from cf_fairness_plugin._search.exact.obstacles import ObstacleSearch
from cf_fairness_plugin._search.exact.solver import Question, Solver
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._search.recourse import (
    Boundary,
    Found,
    Recourse,
    Request,
    Scorer,
    Searcher,
    with_fallback,
)
from cf_fairness_plugin._search.seeds import survey

_CHUNK, _CELLS_IN_A_CHUNK = 512, 100_000
_SURVEY_ROWS = 400
_CHECKED_ROWS = 200
"""The reading is checked on at least this many mixed rows, and on this many near the data."""
_MOST_REFUSALS = 12
"""How often the model may reject a person's ties before they get a point that has none."""


@dataclass(frozen=True)
class ExactSearch:
    """All that the exact search needs and that depends on no person. Threads may share it."""

    solver: Solver
    scorer: Scorer
    boundary: Boundary
    obstacles: ObstacleSearch

    @classmethod
    def of(
        cls, structure: Structure, space: FeatureSpace, scorer: Scorer, training: FloatArray
    ) -> ExactSearch:
        """Lay out the model and check it against `scorer`. Raises `Unreadable` on any doubt."""
        rng, example, rows = np.random.default_rng(0), example_row(space)[None], _thinned(training)
        boundary = survey(space, scorer, rows, example, _SURVEY_ROWS, rng).boundary
        solver = Solver.of(structure, space, Hurdles.of(structure, boundary.clearance))
        points = _every_cell(solver, rows if len(rows) else example, rng)
        refused = _check_reading(solver, scorer, points)
        solver = solver if boundary.clearance else replace(solver, refused=refused)
        search = cls(solver, scorer, boundary, ObstacleSearch(solver))
        # People are likely to lack what training rows lack, though the model need not allow that.
        with suppress(Unreadable, ModelError):
            lacks = (training == MISSING).any(axis=0) & (rng.random(points.shape) < 0.3)
            return search._covering(np.where(lacks, MISSING, points)[lacks.any(axis=1)])
        return search

    @property
    def space(self) -> FeatureSpace:
        return self.solver.space

    def solve(self, people: FloatArray, frozen: BoolArray | None = None) -> Recourse:
        """Each person's least burden and a bound on it, with no other search to fall back on.

        `frozen` marks, for each person, the features that must keep their own values.
        """
        results = self._covering(people)._settle(people, frozen, Meter(self.scorer))
        return with_fallback(self.space, people, *results)

    def holds(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """For accepted points that obey the rules, whether all that goes further is accepted."""
        return self._covering(people)._holds(people, points)

    def gate(self) -> Gate:
        """A gate that has this search decide which points hold."""
        return Gate(self.space, self._meter_with_clearance(), exact_holds=self.holds)

    def without_idle_changes(self, people: FloatArray, recourse: Recourse) -> Recourse:
        """Undo idle changes. Only one that costs less than the gap to the bound can be idle."""
        space, bound = self.space, recourse.lower_bound
        costs = space.feature_burden(people, recourse.points)
        cheapest = costs.min(axis=1, where=costs > 0, initial=np.inf)
        if not len(who := np.flatnonzero(recourse.holds & (cheapest <= costs.sum(axis=1) - bound))):
            return recourse
        points = self.gate().without_idle_changes(people[who], recourse.points[who])
        tidied = Recourse.bounded(space, people[who], points, recourse.found[who], bound[who])
        return recourse.updated(who, tidied)

    def prove(self, request: Request, fallback: Searcher) -> Found:
        """Each person's least burden, from `fallback` where that does better than an open bound."""
        space, effort = self.space, request.effort
        first, inverse = distinct_rows(request.people)
        people, budget = request.people[first], np.inf if effort.budget is None else effort.budget
        size = min(_CHUNK, _CELLS_IN_A_CHUNK // people.shape[1] + 1)
        parts = np.array_split(np.arange(len(people)), -(-len(people) // size))
        jobs = [(people[who], budget * len(who) / len(people)) for who in parts]
        results = in_parallel("Searching", self._chunk, jobs, [len(who) for who in parts], effort)
        holding, accepted, named, rows = zip(*results, strict=True)
        both = Recourse.joined(holding), Recourse.joined(accepted)
        recourse, spent = with_fallback(space, people, *both), sum(rows)
        obstacles = [own for chunk in named for own in chunk]

        reason = f"the model's {self.solver.structure.name} was read"
        if len(who := np.flatnonzero(~recourse.proven)) and spent < budget:
            rest = replace(request, people=people[who], groups=None, effort=effort.after(spent))
            other = fallback(rest)
            better = self._improved(
                people[who], both[0].take(who), both[1].take(who), other.recourse
            )
            recourse, spent = recourse.updated(who, better), spent + other.model_rows
            for at in who[better.proven & ~better.found]:
                obstacles[at] = self.obstacles.function_rules()
            reason += (
                f", and the batched search went on for {np.isin(inverse, who).sum():,} left open"
            )
        return Found(
            recourse.take(inverse),
            people[:0],
            spent,
            self.boundary,
            "exact",
            reason,
            obstacles=tuple(obstacles[at] for at in inverse),
        )

    def _meter_with_clearance(self) -> Meter:
        """The model, for points that may lie so near its boundary that its answers vary."""
        return Meter(self.scorer, boundary=self.boundary)

    def _covering(self, people: FloatArray) -> ExactSearch:
        """The search for people of whom some may have values that have not been checked."""
        if (solver := self.solver.covering(people)) is self.solver:
            return self
        _check_reading(solver, self.scorer, people[self.solver.uncovered(people).any(axis=1)])
        return replace(self, solver=solver)

    def _chunk(
        self, people: FloatArray, budget: float, heartbeat: Callable[[float], object] | None
    ) -> tuple[Recourse, Recourse, list[Obstacles], int]:
        search, meter, done = self._covering(people), Meter(self.scorer, budget), count(1)
        tick = None if heartbeat is None else lambda: heartbeat(next(done) / len(people))
        holding, accepted = search._settle(people, None, meter, tick)
        obstacles: list[Obstacles] = [()] * len(people)
        if len(who := np.flatnonzero(accepted.lower_bound == np.inf)):
            for at, own in zip(who, self.obstacles.name(search.solver, people[who]), strict=True):
                obstacles[at] = own
        return holding, accepted, obstacles, meter.spent

    def _settle(
        self,
        people: FloatArray,
        frozen: BoolArray | None,
        meter: Meter,
        tick: Callable[[], object] | None = None,
    ) -> tuple[Recourse, Recourse]:
        """The cheapest points that hold and, where none was found, the cheapest accepted ones."""
        space, nobody = self.space, Recourse.nobody(people)
        question = Question(people, 0.0, space.max_features, frozen)
        if not space.overshoot:
            return (accepted := self._cheapest(question, meter, tick)), accepted
        holding = nobody
        if self.solver.program.knows_the_model:
            holding, tick = (
                self._cheapest(replace(question, overshoot=space.overshoot), meter, tick),
                None,
            )
        if not len(rest := np.flatnonzero(~holding.found)):
            return holding, nobody
        accepted = self._cheapest(question.take(rest), meter, tick)
        # Unless it is proven that nothing holds, this point may.
        holds = accepted.found & (holding.lower_bound[rest] < np.inf)
        holds[holds] = self._holds(people[rest[holds]], accepted.points[holds])
        return holding, nobody.updated(rest, replace(accepted, holds=holds))

    def _cheapest(
        self, question: Question, meter: Meter, tick: Callable[[], object] | None
    ) -> Recourse:
        """The solver's points that obey every rule, once the model has had the last word."""
        space, solver, people = self.space, self.solver, question.people
        points, found, bound = (
            people.copy(),
            np.zeros(len(people), dtype=bool),
            np.zeros(len(people)),
        )
        refused, todo = [solver.refused.copy()] * len(people), np.arange(len(people))
        # Where the model's answers near its boundary vary, one rejection says nothing of others.
        last = 1 if self.boundary.clearance else _MOST_REFUSALS
        for turn in range(last + 1):
            asked = replace(
                question, known_bound=bound, refused=refused, ties_are_refused=turn == last
            )
            solved = solver.solve(asked.take(todo), None if turn else tick)
            if turn < last:
                bound[todo] = solved.bound
            again = self._refusals(people[todo], solved.ties)
            for at, keys in again.items():
                refused[todo[at]], solved.found[at] = np.append(refused[todo[at]], keys), False
            who = todo[solved.found]
            offered = space.complete(people[who], solved.points[solved.found])
            obeys = space.feasible(people[who], offered)
            who, offered = who[obeys], offered[obeys]
            passed = meter.accepts(offered)
            points[who[passed]], found[who[passed]] = offered[passed], True
            if not (passed.all() or meter.ran_out):
                _check_reading(solver.covering(offered[~passed]), self.scorer, offered[~passed])
            if not len(todo := todo[list(again)]):
                break
        return Recourse.bounded(space, people, points, found, bound)

    def _refusals(
        self, people: FloatArray, ties: Mapping[int, FloatArray]
    ) -> dict[int, FloatArray]:
        """By person, the keys of the ties that the model rejects."""
        if not ties or not self.solver.program.knows_the_model:
            return {}
        owner, rows = (
            np.repeat(list(ties), list(map(len, ties.values()))),
            np.vstack(list(ties.values())),
        )
        rejected = ~self._meter_with_clearance().accepts(
            self.space.complete(people[owner], rows[:, 1:])
        )
        return {at: rows[rejected & (owner == at), 0] for at in np.unique(owner[rejected]).tolist()}

    def _holds(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """This is outside the budget, so that `holds` never depends on what is left of it."""
        space, results = self.space, np.full(len(points), UNDECIDED)
        if not (space.overshoot and len(points)):
            return np.ones(len(points), dtype=bool)
        holds = np.zeros(len(points), dtype=bool)
        if self.solver.program.knows_the_model:
            results, ties = self.solver.check(Question(people, space.overshoot), points)
            holds = results == HOLDS
            holds[list(self._refusals(people, ties))] = False
        if len(at := np.flatnonzero(results == UNDECIDED)):
            holds[at] = Gate(space, self._meter_with_clearance()).holds(people[at], points[at])
        return holds

    def _improved(
        self, people: FloatArray, holding: Recourse, accepted: Recourse, other: Recourse
    ) -> Recourse:
        """The best points and bounds of this search and of another one."""
        space, holds = self.space, other.holds & other.found
        holds[holds] = self.holds(people[holds], other.points[holds])
        if self.boundary.clearance and self.solver.program.knows_all:
            # The other search rejects points at the cut-off, so its bounds do not apply here.
            other = Recourse.unproven(people, other.points, other.found)
        # The other search only samples going further, so it takes every point that truly holds.
        # Its lower bounds are therefore true here too.
        nothing_holds = other.proven & ~other.holds
        holding_bound = np.where(nothing_holds, np.inf, other.lower_bound)
        accepted_bound = np.where(other.holds & bool(space.overshoot), 0, other.lower_bound)
        pairs = (
            (holding, replace(other, found=holds, holds=holds, lower_bound=holding_bound)),
            (accepted, replace(other, holds=holds, lower_bound=accepted_bound)),
        )
        best = []
        for ours, theirs in pairs:
            who = np.flatnonzero(theirs.burden(space, people) < ours.burden(space, people))
            bound = np.maximum(ours.lower_bound, theirs.lower_bound)
            best.append(replace(ours.updated(who, theirs.take(who)), lower_bound=bound))
        return with_fallback(space, people, *best)


def _thinned(training: FloatArray) -> FloatArray:
    """Enough complete rows for the survey, chosen whatever their order, and quickly."""
    rows: FloatArray = training[(training != MISSING).all(axis=1)]
    key: FloatArray = (rows * np.sqrt(2 + np.arange(rows.shape[1]))).sum(axis=1)
    return rows[np.argsort(key)[:: len(rows) // (2 * _SURVEY_ROWS) + 1]]


def _every_cell(solver: Solver, rows: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Points that visit both ends of every cell of every feature, and more that are near `rows`."""
    columns = []
    for feature, cells in zip(solver.space.features, solver.cells, strict=True):
        ends = np.union1d(cells.first, cells.last)
        if feature.derived:
            # The model need not cope with the far ends of a column that may lie anywhere.
            usual = (np.abs(ends) <= 1e3 * np.abs(feature.trained).max()) | (ends == MISSING)
            ends = np.union1d(ends[usual], feature.trained[[0, -1]])
        is_taken = (cells.gains[cells.of(ends), :, 0] > NEVER).all(axis=1)
        columns.append(ends[cells.covers(feature, ends) & is_taken])
    size = max(_CHECKED_ROWS, *map(len, columns))
    mixed = np.column_stack([rng.permutation(np.resize(ends, size)) for ends in columns])
    near = rows[rng.integers(len(rows), size=_CHECKED_ROWS)]
    changed = (rng.random(near.shape) < rng.random((len(near), 1)) ** 2) | solver.uncovered(near)
    return np.vstack([mixed, np.where(changed, mixed[:_CHECKED_ROWS], near)])


def _check_reading(solver: Solver, scorer: Scorer, points: FloatArray) -> FloatArray:
    """Raise `Unreadable` unless the model agrees on these points. Returns the ties it rejects."""
    structure, accepted = solver.structure, scorer.accepts(points)
    verdict, keys, least, most = solver.judge(points)
    counts = np.ones(len(points), dtype=bool)
    for knockout in structure.knockouts.values():
        counts &= knockout.values(points) != 1
    decides = (accepted == (counts & (verdict == ACCEPTED))) | (counts & (verdict == TIED))
    if not (decides & structure.agrees(points, least, most)).all():
        raise Unreadable(f"its {structure.name} does not predict what its parameters say")
    ties = counts & (verdict == TIED)
    return np.setdiff1d(keys[ties & ~accepted], keys[ties & accepted])
