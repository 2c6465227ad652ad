"""Run the kernel for some people: give it each one's limits, and tidy what it finds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cf_fairness_adapters.reading.forms import Trees
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray
from cf_fairness_plugin._model.structure import Structure
from cf_fairness_plugin._rules.cost import Interval, SpecialValueCost
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.cells import Cells, example_row, find_cells, push, weights_of
from cf_fairness_plugin._search.exact.kernel import branch, ranges
from cf_fairness_plugin._search.exact.kernel.arrays import (
    ANSWER,
    CANDIDATE,
    SIDE,
    Layout,
    Person,
    Records,
    Scratch,
    scratch_for,
)
from cf_fairness_plugin._search.exact.kernel.holding import HOLDS
from cf_fairness_plugin._search.exact.kernel.scores import judge_points
from cf_fairness_plugin._search.exact.layout import Hurdles, lay_out
from cf_fairness_plugin._search.exact.program import Program
from cf_fairness_plugin._search.recourse import PROVEN_WITHIN

VISITS = 40_000_000
"""The work that one person's search may take, in visits to a tree's node: about a second."""
_MANY_TREES = 250
"""A larger ensemble gets more work in proportion, as any other search of it takes longer too."""
_MANY_FEATURES = 50
"""So does a linear model with more features, whose linear program has more options."""
_WORK_BEFORE_PAUSE = 10_000_000
"""The work that takes a fraction of a second, after which Python can hear Ctrl-C."""
_FEW_REFINEMENTS = 3
"""The most refinements of a box in the retry without proof."""
_TINY = 0.01
"""A change that is less than this share of the burden is tiny."""
_TIDYING_EFFORT = 0.05
"""The share of the work that may go to taking out tiny changes."""
_ROUNDING_COST, _TIDYING_COST, _STILL_PROVEN = (PROVEN_WITHIN * share for share in (0.1, 0.2, 0.9))
"""The share of a burden that rounding may add, that all tidying may add, and that a proven point
may then lie above its bound."""
_DERIVED_HEADROOM = 100
"""The rounding of a linear score allows for a derived column this many times its usual size."""


@dataclass(frozen=True)
class Question:
    """What is asked about some people. Every array has a row for each of them."""

    people: FloatArray
    overshoot: float = 0.0
    max_features: int | None = None
    frozen: BoolArray | None = None
    """(people, features): the features that must keep their own values."""
    lifted: BoolArray | None = None
    """(people, barriers): the knock-outs and requirements that do not count."""
    free: Interval | None = None
    """(people, features) each: the interval that a feature moves in at no cost."""
    known_bound: FloatArray | None = None
    """Nothing cheaper exists, so the search may start there."""
    refused: Sequence[FloatArray] | None = None
    """The keys of the ties that the model has rejected."""
    ties_are_refused: bool = False
    conditions_only: bool = False
    """Whether the model's scores do not count."""
    effort: float = 1.0
    needs_cheapest: bool = True
    """Whether to try again, without proof, for those whose work runs out."""
    most_refinements: int = 10**9
    """A box is given up after this many splits and shifts that were not for the trees."""

    def take(self, who: IntArray) -> Question:
        """The same question about some of the people."""
        arrays: dict[str, Any] = {
            name: x[who] for name, x in vars(self).items() if isinstance(x, np.ndarray)
        }
        free = None if self.free is None else (self.free[0][who], self.free[1][who])
        refused = None if self.refused is None else [self.refused[at] for at in who]
        return replace(self, free=free, refused=refused, **arrays)


@dataclass(frozen=True)
class Solved:
    """Each person's cheapest point that holds, under the rules that the kernel can see."""

    points: FloatArray
    found: BoolArray
    bound: FloatArray
    """Nothing cheaper exists. It is infinite where nothing exists at all."""
    ties: dict[int, FloatArray]
    """By person, the ties that the point rests on: in each row a key, and then a point."""


@dataclass(frozen=True)
class Solver:
    """A model and a space, laid out for the kernel. Threads may share it."""

    structure: Structure
    space: FeatureSpace
    hurdles: Hurdles
    program: Program
    cells: Sequence[Cells]
    layout: Layout
    axes: Records
    refused: FloatArray = field(default_factory=lambda: np.zeros(0))
    """The keys of ties that the model rejects, whoever comes upon them."""

    @classmethod
    def of(cls, structure: Structure, space: FeatureSpace, hurdles: Hurdles) -> Solver:
        program = Program(space, structure.knockouts)
        cells = find_cells(structure, hurdles.scores, space, program.derived)
        return cls(
            structure, space, hurdles, program, cells, *lay_out(hurdles, space, program, cells)
        )

    @property
    def _allowance(self) -> float:
        return VISITS * max(
            1, len(self.layout.roots) / _MANY_TREES, self.axes["in_lines"].sum() / _MANY_FEATURES
        )

    def uncovered(self, people: FloatArray) -> BoolArray:
        """For each cell of these rows, whether its value is one that the solver has not tried."""
        columns = zip(self.cells, self.space.features, people.T, strict=True)
        return ~np.column_stack([cells.covers(feature, own) for cells, feature, own in columns])

    def covering(self, people: FloatArray) -> Solver:
        """A solver that also knows these people's own values. They change nobody's answer."""
        if not (new := self.uncovered(people)).any():
            return self
        values = {
            j: np.unique(people[new[:, j], j]) for j in np.flatnonzero(new.any(axis=0)).tolist()
        }
        cells, weights = list(self.cells), weights_of(self.structure, self.hurdles.scores)
        inputs = [some.inputs for some in cells]
        for j, numbers in push(self.structure, example_row(self.space), values, inputs).items():
            cells[j] = cells[j].including(values[j], numbers, weights[inputs[j]])
        layout, axes = lay_out(self.hurdles, self.space, self.program, cells)
        return replace(self, cells=cells, layout=layout, axes=axes)

    def judge(self, points: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Each point's verdict by the scores, its key, and each hurdle's least and most total."""
        results = np.empty((len(points), 2 + 2 * len(self.layout.hurdles)))
        scores = self._scores(np.abs(points).max(axis=0, where=points != MISSING, initial=0)[None])
        person = Person(self.axes.copy(), self.program.steps.copy(), scores[0], np.zeros(0))
        trial = np.zeros(points.shape[1], SIDE)
        judge_points(self._layout(), person, trial, np.array(points, order="C"), results)
        least = 2 + 2 * self.hurdles.originals
        return results[:, 0], results[:, 1], results[:, least], results[:, least + 1]

    def solve(self, question: Question, tick: Callable[[], object] | None = None) -> Solved:
        """Each person's cheapest point. `tick` is called once for each."""
        people = question.people
        if self.axes["in_lines"][list(self.program.free)].any() and not question.conditions_only:
            # A derived column that is free to move could gain anything, so nothing is known.
            return Solved(people.copy(), np.zeros(len(people), bool), np.zeros(len(people)), {})
        solved = self._run(question, tick)
        if len(self.program.steps) and len(self.layout.roots) and question.needs_cheapest:
            self._retry_without_proof(question, solved)
        if question.free is None:
            if len(self.layout.knots):
                self._drop_tiny_changes(question, solved)
            if self.axes["is_unrounded"].any():
                self._round(question, solved)
        return solved

    def check(
        self, question: Question, points: FloatArray
    ) -> tuple[IntArray, dict[int, FloatArray]]:
        """Whether each point holds, as one of the results in `holding.py`, and its ties.

        The points must lie within the limits of each feature.
        """
        layout, scratch, persons = self._prepare(question)
        results, ties, state = np.empty(len(points), np.intp), {}, scratch.state[0]
        for at, person in enumerate(persons):
            scratch.points[CANDIDATE], state["allowance"] = (
                points[at],
                question.effort * self._allowance,
            )
            results[at] = branch.search(layout, person, scratch, branch.CHECK)
            if count := state["answer_ties"]:
                ties[at] = scratch.ties[0, :count].copy()
        return results, ties

    def _run(self, question: Question, tick: Callable[[], object] | None) -> Solved:
        layout, scratch, persons = self._prepare(question)
        points, count, state = question.people.copy(), len(persons), scratch.state[0]
        found, ties, moving = np.zeros(count, dtype=bool), {}, ~self.axes["is_derived"]
        bound = np.zeros(count) if question.known_bound is None else question.known_bound.copy()
        state["most_refinements"] = question.most_refinements
        for at, person in enumerate(persons):
            state["allowance"], state["bound"] = question.effort * self._allowance, bound[at]
            result = branch.search(layout, person, scratch, branch.SOLVE)
            while result == branch.PAUSED:
                result = branch.search(layout, person, scratch, branch.RESUME)
            found[at], bound[at] = result == HOLDS, state["bound"]
            if found[at]:
                points[at, moving] = scratch.points[ANSWER, moving]
            if state["answer_ties"]:
                ties[at] = scratch.ties[0, : state["answer_ties"]].copy()
            if tick is not None:
                tick()
        return Solved(
            points, found, np.ceil(bound - 1e-9) if state["least_saving"] else bound, ties
        )

    def _retry_without_proof(self, question: Question, solved: Solved) -> None:
        """Look for cheaper points, without proof, for those whose work ran out.

        That happens at the edges of ratios, where a box can be refined almost without end.
        """
        burden = np.where(solved.found, self.space.burden(question.people, solved.points), np.inf)
        if len(who := np.flatnonzero(burden > solved.bound * (1 + PROVEN_WITHIN))):
            retry = replace(
                question,
                known_bound=solved.bound,
                most_refinements=_FEW_REFINEMENTS,
                effort=question.effort / 2,
            )
            other = self._run(retry.take(who), None)
            cheaper = self.space.burden(question.people[who], other.points) < burden[who]
            self._replace(solved, who, other.points, other.found & cheaper, other.ties)

    def _drop_tiny_changes(self, question: Question, solved: Solved) -> None:
        """Take out tiny changes that the larger ones can make up for at next to no cost."""
        parts = self.space.feature_burden(question.people, solved.points)
        burden = parts.sum(axis=1)
        large = parts > _TINY * burden[:, None]
        if len(at := np.flatnonzero(((parts > 0) & ~large).any(axis=1))):
            fewer = replace(
                question,
                frozen=~large,
                known_bound=solved.bound,
                effort=question.effort * _TIDYING_EFFORT,
            )
            other = self._run(fewer.take(at), None)
            self._adopt(question, solved, at, other.points, other.found, other.ties)

    def _round(self, question: Question, solved: Solved) -> None:
        """Put values with few digits in place of a threshold's very edge, if they are as good."""
        people, points = question.people, solved.points.copy()
        changed = (people != points) & self.axes["is_unrounded"]
        spare = self.space.burden(people, points) * _ROUNDING_COST / (1 + changed.sum(axis=1))
        for j in np.flatnonzero(changed.any(axis=0)):
            feature, own, new = self.space.features[j], people[:, j], points[:, j]
            up, down = feature.index_span(new, new)
            tidy = feature.value_at(np.where(new > own, up, down))
            good = changed[:, j] & feature.allows(own, tidy)
            good &= feature.cost(own, tidy) <= feature.cost(own, new) + spare
            points[:, j] = np.where(good, tidy, new)
        if len(at := np.flatnonzero((points != solved.points).any(axis=1))):
            results, ties = self.check(question.take(at), points[at])
            self._adopt(question, solved, at, points[at], results == HOLDS, ties)

    def _adopt(
        self,
        question: Question,
        solved: Solved,
        who: IntArray,
        points: FloatArray,
        good: BoolArray,
        ties: Mapping[int, FloatArray],
    ) -> None:
        """Take tidier points for `who`, where they are `good` and cost nobody their proof."""
        old, new = (
            self.space.burden(question.people[who], x) for x in (solved.points[who], points)
        )
        proven = solved.bound[who] * (1 + _STILL_PROVEN)
        most = np.minimum(old * (1 + _TIDYING_COST), np.where(old <= proven, proven, np.inf))
        self._replace(solved, who, points, good & (new <= most), ties)

    @staticmethod
    def _replace(
        solved: Solved,
        who: IntArray,
        points: FloatArray,
        good: BoolArray,
        ties: Mapping[int, FloatArray],
    ) -> None:
        for at in np.flatnonzero(good).tolist():
            solved.points[who[at]], solved.found[who[at]] = points[at], True
            solved.ties.pop(int(who[at]), None)
            if at in ties:
                solved.ties[int(who[at])] = ties[at]

    def _layout(self) -> Layout:
        """Arrays that joblib mapped read-only would have Numba compile everything again."""
        return Layout._make(np.require(part, None, ["W", "E", "C"]) for part in self.layout)

    def _prepare(self, question: Question) -> tuple[Layout, Scratch, list[Person]]:
        layout, people = self._layout(), question.people
        if question.conditions_only:
            layout = layout._replace(outcomes=np.zeros(2, np.intp))
        axes, steps = self._axes(question), self.program.steps_for(people)
        scores = self._scores(np.where(people == MISSING, 0, np.abs(people)))
        if question.lifted is not None:
            for barrier, lifted in zip(self.program.barriers, question.lifted.T, strict=True):
                steps["kind"][np.ix_(lifted, barrier.steps)] = ranges.LIFTED
        scratch = scratch_for(layout, people.shape[1], scores.shape[1])
        state, jumps = scratch.state[0], axes["jump"]
        state["most_changes"] = (
            people.shape[1] if question.max_features is None else question.max_features
        )
        state["ties_are_refused"], state["work_before_pause"] = (
            question.ties_are_refused,
            _WORK_BEFORE_PAUSE,
        )
        if (
            ((axes["rate"] == 0) | axes["is_whole"]).all()
            and (self.axes["rate"] == 0)[~self.axes["is_whole"]].all()
            and not (jumps % 1).any()
        ):
            state["least_saving"] = 1 - 1e-6
        refused: Any = question.refused or [self.refused.copy()] * len(people)
        return layout, scratch, list(map(Person, axes, steps, scores, refused))

    def _axes(self, question: Question) -> Records:
        """(people, features) of AXIS."""
        people, space = question.people, self.space
        axes = np.repeat(self.axes[None], len(people), axis=0)
        axes["own"] = people
        axes["free_low"], axes["free_high"] = question.free or (people, people)
        axes["overshoot"] = question.overshoot * ~space.categorical * ~space.derived
        for j in space.movable:
            feature, own, axis = space.features[j], people[:, j], axes[:, j]
            if feature.one_way_or_limited:
                limits = axis["low"], axis["high"] = feature.limits(own)
                fine = limits if feature.step is None else feature.without_step.limits(own)
                axis["far_low"], axis["far_high"] = fine
            if feature.is_bounded:
                axis["stays"] = feature.may_stay(own)
            if feature.special:
                is_code = feature.is_special(own)
                axis["overshoot"][is_code] = 0
                if isinstance(feature.pricing, SpecialValueCost):
                    axis["rate"][is_code], axis["jump"][is_code] = 0, feature.pricing.price
        is_missing, is_derived = people == MISSING, self.axes["is_derived"]
        fixed = (
            is_missing if question.frozen is None else is_missing | question.frozen
        ) & ~is_derived
        axes["low"][fixed], axes["high"][fixed] = np.inf, -np.inf
        axes["is_scattered"] |= is_missing & is_derived
        return axes

    def _scores(self, sizes: FloatArray) -> Records:
        """(rows, scores) of SCORE, for rows whose values are of these sizes."""
        records = np.repeat(self.hurdles.records[None], len(sizes), axis=0)
        lines = [score for score in self.hurdles.scores if not isinstance(score.terms, Trees)]
        if lines:
            usual = [
                max(map(abs, (f.low, f.high, f.trained[0], f.trained[-1])))
                for f in self.space.features
            ]
            sizes = np.maximum(sizes, usual) * np.where(
                self.axes["is_derived"], _DERIVED_HEADROOM, 1
            )
            fixed, growth = np.array([cells.size for cells in self.cells]).transpose(2, 0, 1)
            size = (
                fixed.sum(axis=0)
                + (sizes[:, :, None] * growth).sum(axis=1)
                + [abs(s.bias) for s in lines]
            )
            factor = [s.precision * (np.count_nonzero(s.terms) + 4) for s in lines]  # type: ignore[arg-type]
            records["rounding"][:, self.hurdles.records["line"] >= 0] = size * factor + 1e-300
        return records
