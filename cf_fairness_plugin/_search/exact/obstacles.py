"""Name the rules that make recourse impossible, by finding a point that breaks few of them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray
from cf_fairness_plugin._rules.cost import CategoryCost, Interval
from cf_fairness_plugin._rules.feature import Feature, Limits
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._rules.words import Obstacles, Rule
from cf_fairness_plugin._search.exact.kernel.holding import HOLDS
from cf_fairness_plugin._search.exact.solver import Question, Solver

_MOST_LABELS = 255
"""A frozen column with more labels, such as an identifier, is not offered as an obstacle."""
_EFFORT = 0.05
"""Any accepted point names a true set of rules. More work would only shorten the list."""
_TOGETHER = (Rule(None, "together"),)


@dataclass(frozen=True)
class ObstacleSearch:
    """Finds what is in the way of people who have no recourse under a solver's rules."""

    solver: Solver

    def name(self, solver: Solver, people: FloatArray) -> list[Obstacles]:
        """The rules in each person's way. `solver` is the same one, covering these people.

        A barrier is a knock-out or a requirement. Those that no change can get past are named
        first. If there are none, the fewest barriers that would have to be lifted are named, with
        `max_features` if need be. If lifting them all does not help, limits on single features are.
        """
        barriers, most = solver.program.barriers, solver.space.max_features
        question = Question(people, max_features=most, effort=_EFFORT, needs_cheapest=False)
        blamed = np.zeros((len(people), len(barriers)), dtype=bool)
        for at in range(len(barriers)):
            others = np.tile(np.arange(len(barriers)) != at, (len(people), 1))
            alone = replace(question, max_features=None, lifted=others, conditions_only=True)
            blamed[:, at] = solver.solve(alone).bound == np.inf
        named = [[barriers[at].rule for at in np.flatnonzero(row)] for row in blamed]
        todo = np.flatnonzero(~blamed.any(axis=1))
        limits = [most] if barriers else []
        if most is not None:
            limits.append(None)
        for limit in limits:
            found, blamed = _fewest_barriers(
                solver, replace(question.take(todo), max_features=limit)
            )
            for person, row in zip(todo[found], blamed[found], strict=True):
                named[person] = [barriers[at].rule for at in np.flatnonzero(row)]
                if limit != most:
                    named[person].append(Rule(None, "max_features", most))
            todo = todo[~found]
        if len(todo):
            with suppress(Unreadable):
                for person, some in zip(todo, self._limits(people[todo]), strict=True):
                    named[person] = some
        return [tuple(some) or _TOGETHER for some in named]

    def function_rules(self) -> Obstacles:
        """The rules given as functions, for people whose every accepted point breaks one."""
        barriers = self.solver.program.barriers
        return tuple(barrier.rule for barrier in barriers if not barrier.steps) or _TOGETHER

    @cached_property
    def _unlimited(self) -> Solver:
        """A solver that counts the features that go beyond their limits."""
        solver = self.solver
        space = replace(solver.space, features=tuple(map(_lifted, solver.space.features)))
        return replace(Solver.of(solver.structure, space, solver.hurdles), refused=solver.refused)

    def _limits(self, people: FloatArray) -> list[list[Rule]]:
        """The rules that are broken by a point at which few features go beyond their limits."""
        space, solver = self.solver.space, self._unlimited.covering(people)
        barriers, most = solver.program.barriers, space.max_features
        named: list[list[Rule]] = [[] for _ in people]
        question = Question(
            people, free=_within_limits(space, people), effort=_EFFORT, needs_cheapest=False
        )
        todo = np.arange(len(people))
        # Each stage lifts more: single features' limits, then `max_features`, then the barriers.
        stages = [(most, False)]
        if most is not None:
            stages.append((None, False))
        if barriers:
            stages.append((None, True))
        for stage, (limit, is_lifted) in enumerate(stages, 1):
            lifted = np.full((len(people), len(barriers)), is_lifted)
            asked = replace(question, max_features=limit, lifted=lifted).take(todo)
            solved = solver.solve(asked)
            found = np.flatnonzero(solved.found)
            points = _mended(solver, space, asked.take(found), solved.points[found])
            for person, some in zip(
                todo[found], _broken(self.solver, people[todo[found]], points), strict=True
            ):
                named[person] = some
            for person in todo[solved.bound == np.inf] if stage == len(stages) else ():
                named[person] = [_nothing_accepted(solver, people[person])]
            todo = todo[~solved.found]
        return named


def _nothing_accepted(unlimited: Solver, person: FloatArray) -> Rule:
    """The obstacle for someone whom lifting every rule does not help, with what was not lifted."""
    is_read = unlimited.axes["in_trees"] | unlimited.axes["in_lines"]
    features = [f for f, read in zip(unlimited.space.features, is_read, strict=True) if read]
    not_lifted = {
        "frozen": [str(f.name) for f in features if not (f.mutable or f.derived)],
        "has_missing": MISSING in person,
        "has_special": any(feature.special for feature in features),
    }
    return Rule(None, "nothing_accepted", not_lifted)


def _fewest_barriers(solver: Solver, question: Question) -> tuple[BoolArray, BoolArray]:
    """Who has a point once all barriers are lifted, and which must stay lifted for each."""
    lifted = np.ones((len(question.people), len(solver.program.barriers)), dtype=bool)
    found = solver.solve(replace(question, lifted=lifted)).found
    who = np.flatnonzero(found)
    for at in range(lifted.shape[1]):
        lifted[:, at] = False
        lifted[who, at] = ~solver.solve(replace(question, lifted=lifted).take(who)).found
    return found, lifted


def _within_limits(space: FeatureSpace, people: FloatArray) -> Interval:
    """For each cell, the interval that its feature's own rules allow, with the person's value."""
    low, high, _ = space.limits(people)
    for j in space.movable:
        feature = space.features[j]
        if feature.categorical and not feature.possible(feature.trained).all():
            low[:, j], high[:, j] = np.inf, -np.inf
    return np.minimum(low, people), np.maximum(high, people)


def _lifted(feature: Feature) -> Feature:
    """The feature with no rule but the training data's range."""
    if feature.derived or (
        feature.coded and not feature.mutable and len(feature.trained) > _MOST_LABELS
    ):
        return feature
    regular = feature.trained[~np.isin(feature.trained, feature.special)]
    listed = feature.values if feature.mutable and feature.values is not None else regular
    return feature.under(
        Limits(values=np.union1d(regular, listed) if feature.discrete else None),
        low=float(regular.min(initial=feature.low)),
        high=float(regular.max(initial=feature.high)),
        pricing=CategoryCost(1.0),
    )


def _mended(
    solver: Solver, space: FeatureSpace, question: Question, points: FloatArray
) -> FloatArray:
    """The points, with each value moved within its rules where the model does not mind."""
    people = question.people
    for j in np.flatnonzero(~space.derived):
        feature, own = space.features[j], people[:, j]
        if len(at := np.flatnonzero(~feature.allows(own, points[:, j]))):
            tried = points[at]
            tried[:, j] = feature.snap(tried[:, j], *feature.limits(own[at]), own[at])
            good = feature.allows(own[at], tried[:, j]) & ~solver.uncovered(tried)[:, j]
            results, ties = solver.check(question.take(at), tried)
            good[list(ties)] = False
            points[at[good & (results == HOLDS)]] = tried[good & (results == HOLDS)]
    return space.complete(people, points)


def _broken(solver: Solver, people: FloatArray, points: FloatArray) -> list[list[Rule]]:
    """The rules that each point breaks."""
    space, rules = solver.space, [list[Rule]() for _ in people]
    for j in np.flatnonzero(~space.derived):
        for rule, breaks in _rules_against(space.features[j], people[:, j], points[:, j]):
            for at in np.flatnonzero(breaks):
                rules[at].append(rule)
    if len(points):
        broken = [knockout.values(points) == 1 for knockout in solver.structure.knockouts.values()]
        broken += [~rule.obeyed(people, points) for rule in space.requirements]
        for barrier, breaks in zip(solver.program.barriers, broken, strict=True):
            for at in np.flatnonzero(breaks):
                rules[at].append(barrier.rule)
    if (most := space.max_features) is not None:
        for at in np.flatnonzero(((people != points) & ~space.derived).sum(axis=1) > most):
            rules[at].append(Rule(None, "max_features", most))
    return rules


def _rules_against(
    feature: Feature, own: FloatArray, new: FloatArray
) -> Iterator[tuple[Rule, BoolArray]]:
    """Each of a feature's rules, and whose new value it alone would forbid."""
    forbidden, named = ~feature.allows(own, new), np.zeros(len(own), dtype=bool)
    if not feature.mutable:
        yield Rule(feature.name, "immutable"), forbidden
        return
    for rule, limits in sorted(feature.rules, key=lambda pair: pair[1].step is not None):
        low, high = limits.required
        alone = feature.under(limits, low=low, high=high, unrounded=not limits.picks_values)
        breaks = forbidden & ~alone.allows(own, new)
        # These points were found without steps, so a step is named only where nothing else is.
        yield rule, breaks if limits.step is None else breaks & ~named
        named |= breaks
