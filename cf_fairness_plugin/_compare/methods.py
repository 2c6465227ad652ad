"""Run one method of a comparison."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters import native
from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._compare.ares import Ares, run_ares
from cf_fairness_plugin._compare.facts import Facts, run_facts
from cf_fairness_plugin._compare.itemsets import Bins, Clock
from cf_fairness_plugin._compare.rule_tables import ranked_subgroups, readable_rules
from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    sorted_order,
)
from cf_fairness_plugin._core.recourse import Recourse
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._inputs.counterfactuals import read_counterfactuals
from cf_fairness_plugin._inputs.options import Goal
from cf_fairness_plugin._inputs.population import Population
from cf_fairness_plugin._pipeline import search_affected
from cf_fairness_plugin._search.cloud import Cloud
from cf_fairness_plugin._search.meter import Meter
from cf_fairness_plugin._search.methods import SEARCHERS, searcher_for
from cf_fairness_plugin._search.nearest import recourse_among
from cf_fairness_plugin._search.progress import progress_bar
from cf_fairness_plugin._search.request import Effort
from cf_fairness_plugin._search.survey import survey


@dataclass(frozen=True)
class Entry:
    """What a method handed in. `owner` holds rows of the table."""

    owner: IntArray
    points: FloatArray
    model_rows: float = np.nan
    attempted: BoolArray | None = None
    """Which of the affected people it got to, if not all."""
    note: str = ""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def run(name: str, method: Any, population: Population, effort: Effort, time_limit: float) -> Entry:
    """Run a method that `compare` has checked."""
    affected = population.affected
    if not len(affected):
        return Entry(affected, population.rows[:0])
    if isinstance(method, Cloud) or (isinstance(method, str) and method in SEARCHERS):
        searcher = method if isinstance(method, Cloud) else searcher_for(method)
        searched = search_affected(population, searcher, effort)
        return _entry(population, searched.select(Goal())[0], searched.model_rows)
    if not isinstance(method, str | Facts | Ares):
        given = method(population.table.iloc[affected].copy()) if callable(method) else method
        among = affected if callable(method) else np.arange(len(population.rows))
        own = replace(population, table=population.table.iloc[among], rows=population.rows[among])
        owner, points = read_counterfactuals(f"methods[{name!r}]", own, given)
        return Entry(among[owner], points)

    if not len(population.training_rows):
        raise InputError("It needs training rows, but data holds only metadata.")
    meter, clock = Meter(population.scorer), Clock(time_limit)
    if method in native.METHODS:
        return _run_dice(str(method), population, meter, clock, effort)
    training, people = population.training_rows, population.rows[affected]
    first, inverse = distinct_rows(training)
    accepted = training[meter.accepts(training[first])[inverse]]
    if isinstance(method, str):
        return _entry(population, recourse_among(population.space, people, accepted), meter.spent)

    bins, groups = Bins.of(population.space, training, method.bins), population.groups
    sensitive = {j for name in population.sensitive for j in population.fields_of(name)}
    features = [j for j in range(len(population.codec.fields)) if j not in sensitive]
    given = population.space, meter, bins, people, groups.take(affected), accepted, features, clock
    table = partial(readable_rules, population.codec, bins, groups)
    if isinstance(method, Facts):
        facts = run_facts(method, *given)
        recourse = facts.recourse
        tables = {
            "rules": table(facts.actions),
            "subgroups": ranked_subgroups(table(facts.subgroups)),
        }
    else:
        recourse, rules = run_ares(method, *given)
        tables = {"rules": table(rules)}
    return replace(
        _entry(population, recourse, meter.spent), note="; ".join(clock.notes), tables=tables
    )


def _entry(population: Population, recourse: Recourse, model_rows: int) -> Entry:
    found = recourse.found
    return Entry(population.affected[found], recourse.points[found], model_rows)


def _run_dice(
    method: str, population: Population, meter: Meter, clock: Clock, effort: Effort
) -> Entry:
    space = population.space
    people, rng = population.rows[population.affected], np.random.default_rng(effort.seed)
    meter.edge = survey(space, population.scorer, population.training_rows, people, 500, rng).edge
    # DiCE takes no missing values. It gets a stand-in, which the model never sees.
    stand_in = np.array([feature.trained[0] for feature in space.features])
    training = np.where(population.training_rows == MISSING, stand_in, population.training_rows)
    decimals = {j: f.decimals for j, f in enumerate(space.features) if not f.coded}
    dice = native.NativeMethod(method, training, decimals)

    points, found, attempted = people.copy(), *np.zeros((2, len(people)), dtype=bool)
    failures: Counter[str] = Counter()
    # In random order, so that the time limit leaves a fair sample.
    order = rng.permutation(sorted_order(people))
    with progress_bar(f"DiCE {method}", len(people), "people", effort.progress) as bar:
        for turn, at in enumerate(order):
            if turn and clock.over():
                break
            asked, permitted = (
                np.where(people[at] == MISSING, stand_in, people[at]),
                _permitted(space, people[at]),
            )
            meant = partial(_as_meant, space, people[at], asked)

            def margin(rows: FloatArray, meant: Any = meant) -> FloatArray:
                return meter.margin(meant(rows))

            try:
                point = (
                    dice.explain(asked, permitted, margin, effort.seed + turn)
                    if permitted
                    else None
                )
            except Exception as error:
                point = None
                failures[failure_words(error)] += 1
            if point is not None:
                points[at], found[at] = meant(point[None])[0], True
            attempted[at] = True
            bar.update(1)
    if failures.total() == attempted.sum():
        # Failing for everyone is a crash, and no finding that they have no recourse.
        attempted[:] = False
    notes = [*clock.notes, *(f"{count} failed: {why}" for why, count in failures.most_common(3))]
    entry = _entry(population, Recourse.unproven(people, points, found), meter.spent)
    return replace(entry, attempted=attempted, note="; ".join(notes))


def failure_words(error: Exception) -> str:
    """An error on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _permitted(space: FeatureSpace, person: FloatArray) -> dict[int, list[float]]:
    """One person's constraints as DiCE takes them: two ends, or a list of categories."""
    low, high, stay = (limit[0] for limit in space.limits(person[None]))
    permitted = {}
    for j in np.flatnonzero(low <= high):
        feature, own = space.features[j], [person[j]] * int(stay[j])
        if feature.coded and feature.values is not None:
            within = feature.values[(feature.values >= low[j]) & (feature.values <= high[j])]
            permitted[int(j)] = sorted({*within, *own})
        else:
            permitted[int(j)] = [low[j], high[j]]
    return permitted


def _as_meant(
    space: FeatureSpace, person: FloatArray, asked: FloatArray, rows: FloatArray
) -> FloatArray:
    """DiCE's rows without its 32-bit rounding, and on values that the features can take."""
    kept, rows = rows.astype(np.float32) == asked.astype(np.float32), rows.copy()
    for j, feature in enumerate(space.features):
        if not feature.coded:
            inside = (rows[:, j] >= feature.low) & (rows[:, j] <= feature.high)
            rows[inside, j] = feature.value_at(feature.nearest_index(rows[inside, j]))
    return np.where(kept, person, rows)
