"""Find how few changes overturn each decision, either way, with sensitive features free."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, distinct_rows
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.counting import counting_changes
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.batched.sweep import count_points, sweep
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.recourse import Recourse, Request, Scorer, Searcher
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._solve import verify
from cf_fairness_plugin._table.dummies import complete_dummies, find_dummies
from cf_fairness_plugin._table.fields import OneHot

MAX_SENSITIVE_VALUES = 200
_POINTS_WITHIN_REACH = 20_000


@dataclass(frozen=True)
class Flips:
    """The nearest other decision of each row, counted in changes."""

    recourse: Recourse
    changes: FloatArray
    """The number of changes in each flip. It is NaN where none was found."""
    fragile: BoolArray
    certain: BoolArray
    """Whether `fragile` is proven: by the flip itself, or by trying everything within reach."""

    def by_feature(self, problem: Problem) -> pd.DataFrame:
        """How many solutions change each feature: of all, and of the fragile."""
        changed = self.recourse.points != problem.rows
        return pd.DataFrame(
            {"generated": changed.sum(axis=0), "accepted": changed[self.fragile].sum(axis=0)},
            index=pd.Index([field.name for field in problem.codec.fields], name="feature"),
        ).iloc[problem.codec.as_given]


@dataclass(frozen=True)
class _AnyOtherDecision:
    """A scorer that accepts whatever does not get this decision."""

    decision: Scorer

    def accepts(self, points: FloatArray) -> BoolArray:
        return ~self.decision.accepts(points)

    def margin(self, points: FloatArray) -> FloatArray:
        return -self.decision.margin(points)


def counted_in_changes(problem: Problem, steps: Mapping[str, float] | None) -> Problem:
    """The same rows, with distance counted in changes. Overshoot and margins play no part."""
    space = counting_changes(problem.space, problem.codec, steps)
    space = replace(space, overshoot=0, max_burden=None)
    return replace(problem, space=space, rules=replace(problem.rules, min_probability=None))


def with_sensitive_free(problem: Problem, table: pd.DataFrame, sensitive: Sequence[str]) -> Problem:
    """The same rows in a space where, unlike in recourse, sensitive features may change.

    `table` has the sensitive columns.
    """
    dummies = find_dummies(problem.training, table, [*sensitive, *problem.rules.immutable])
    problem = replace(problem, dummies={**problem.dummies, **dummies})
    features = list(problem.space.features)
    for j in {j for name in sensitive for j in problem.fields_of(name)}:
        if len(features[j].trained) > 1 and features[j].low <= features[j].high:
            features[j] = replace(features[j], mutable=True, direction=0)
    return replace(problem, space=replace(problem.space, features=tuple(features)))


def sensitive_values(problem: Problem, sensitive: Sequence[str]) -> dict[int, FloatArray]:
    """The training values of each sensitive feature that the model is given, by position."""
    values = {}
    for name in sensitive:
        _check_one_field(problem, name)
        for j in problem.fields_of(name):
            if problem.space.derived[j]:
                raise InputError(
                    f"sensitive_features names {name!r}, which cannot change alone, since "
                    "rules.derived works it out. Name its parts, or take it out of rules.derived."
                )
            values[j] = problem.space.features[j].trained
            if len(values[j]) > MAX_SENSITIVE_VALUES:
                raise InputError(
                    f"sensitive_features names {name!r}, which has more than "
                    f"{MAX_SENSITIVE_VALUES} values. Give the model bands of it, and name those."
                )
    return values


def _check_one_field(problem: Problem, name: str) -> None:
    """Refuse a feature spread over several fields, since changing one would make a false row."""
    codec, own = problem.codec, problem.fields_of(name)
    rows = problem.training.frame if problem.training.has_rows else problem.table
    alone = [codec.fields[j].name for j in own if not isinstance(codec.fields[j], OneHot)]
    fellows = [fellow for column in alone for fellow in complete_dummies(rows, column)]
    together = sorted({*own, *codec.fields_named(fellows)})
    if len(together) > 1:
        columns = [column for j in together for column in problem.codec.fields[j].columns]
        dummies = [column for column in columns if column != name or name not in problem.dummies]
        raise InputError(
            f"sensitive_features names {name!r}, which the model gets as the separate columns "
            f"{columns}. Changing one alone makes an impossible row. Give "
            f"Rules(one_hot=[{dummies}]), and give the model the feature in only one form."
        )


def twins_of(
    space: FeatureSpace, rows: FloatArray, features: list[int], values: FloatArray
) -> FloatArray:
    """The rows with these features set to `values`, and with derived columns that follow.

    A row stands in for its twin where the change breaks a requirement or a derived column.
    """
    twins = rows.copy()
    twins[:, features] = values
    twins = space.complete(rows, twins)
    undefined = ((twins == MISSING) & (rows != MISSING) & space.derived).any(axis=1)
    twins[undefined] = rows[undefined]
    for rule in space.requirements if len(rows) else ():
        broken = rule.obeyed(rows, rows) & ~rule.obeyed(rows, twins)
        twins[broken] = rows[broken]
    return twins


def flips_alone(problem: Problem, j: int, values: FloatArray) -> FloatArray:
    """Each row's nearest value of feature `j` that changes the decision, or else its own."""
    rows, feature = problem.rows, problem.space.features[j]
    first, inverse = distinct_rows(rows)
    nearest: FloatArray = rows[first, j]
    least = np.full(len(first), np.inf)
    for value in values:
        twins = twins_of(problem.space, rows[first], [j], np.array(value))
        cost = feature.cost(rows[first, j], twins[:, j])
        answers = problem.model.predict(twins)
        better = (
            (answers != problem.predicted[first]) & (cost < least) & (rows[first, j] != MISSING)
        )
        nearest[better], least[better] = value, cost[better]
    return nearest[inverse]


def find_flips(
    problem: Problem, alone: Mapping[int, FloatArray], most: int, searcher: Searcher, effort: Effort
) -> Flips:
    """Search for each row's nearest other decision. It is fragile within `most` changes.

    `alone` holds the result of `flips_alone` for each sensitive feature, by position.
    """
    rows, space, points = problem.rows, problem.space, problem.rows.copy()
    found, proven, certain = np.zeros((3, len(rows)), dtype=bool)
    for decision in np.unique(problem.predicted):
        who = np.flatnonzero(problem.predicted == decision)
        people, scorer = rows[who], _AnyOtherDecision(problem.model_with_target(int(decision)))
        regions, everyone = Regions.alone(space, people), np.arange(len(who))
        best = Incumbents.none(regions)
        # Flips on one sensitive feature go first, so that they win a tie.
        for j, values in alone.items():
            twins = twins_of(space, people, [j], values[who, None])
            at = np.flatnonzero((twins != people).any(axis=1) & space.feasible(people, twins))
            best.keep(at, twins[at], regions.cost(at, twins[at]))
        # The cost counts changed features, so a flip with one change is proven to be the least.
        # Counts are floats, so here and below they are compared half way between whole numbers.
        proven[who] = best.cost < 1.5
        todo = everyone[~proven[who]]
        if len(todo):
            share = replace(
                effort, budget=effort.budget and effort.budget * len(who) // len(points) + 1
            )
            request = Request(space, scorer, people[todo], problem.training_rows, share)
            result = searcher(request).recourse
            at, own = todo[result.found], result.points[result.found]
            best.keep(at, own, regions.cost(at, own) + 1e-6)
            proven[who[todo]] = result.proven

        # Whether a decision is fragile should not rest on a search, so try all within reach.
        reach = most + 0.5 - space.burden(people, regions.start)
        unsure = everyone[~proven[who] & (best.cost > reach) & (reach > 0)]
        part, within = regions.take(unsure), Incumbents(best.points[unsure], reach[unsure])
        count = count_points(part, within.cost, _POINTS_WITHIN_REACH)
        swept = sweep(part, Gate(space, Meter(scorer)), within, count)
        hit = within.cost < reach[unsure]
        best.keep(unsure[hit], within.points[hit], within.cost[hit])
        certain[who[unsure]], proven[who[unsure[hit]]] = swept, True
        served = who[best.found]
        points[served] = regions.complete(everyone[best.found], best.points[best.found])
        found[served] = True
        verify(problem, scorer, who, served, points[served])
    changes = np.where(found, np.rint(space.burden(rows, points)), np.nan)
    fragile = changes <= most
    recourse = Recourse.of(space, rows, points, found, proven)
    return Flips(recourse, changes, fragile, certain | proven | fragile)
