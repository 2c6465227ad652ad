"""Run several recourse methods on the same people, and judge them all alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.evaluation import group_levels
from cf_fairness_plugin._audit.population import Affected, Population, read_population
from cf_fairness_plugin._baselines.job import (
    Answer,
    Clock,
    Job,
    Method,
    failure_words,
    is_defined,
    is_known,
)
from cf_fairness_plugin._baselines.methods import METHODS, READY_MADE, by_name, method_for
from cf_fairness_plugin._baselines.result import Comparison
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, unique_rows
from cf_fairness_plugin._core.checks import check_number
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import checked_effort
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.metrics import effectiveness
from cf_fairness_plugin._search.recourse import Recourse


def compare(
    data: Any,
    model: Any,
    table: pd.DataFrame,
    *,
    methods: Sequence[Any] | Mapping[str, Any] = tuple(METHODS),
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None = None,
    affected: Affected = "auto",
    time_limit: float = 300.0,
    budget: int | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Compare recourse methods on the people whom the model wrongly rejects.

    Parameters
    ----------
    data, model, table, sensitive_features, favorable_label, rules, affected
        As for `audit`.
    methods
        A list, or a dict by the names to show. Each is a name (``counterfair``, ``pymoo``,
        DiCE's ``random``, ``genetic`` or ``kdtree``, ``nearest``, ``facts``, ``ares``); a value
        of `audit`'s `search`; a `Facts`, `Ares` or `Cloud` with other settings; a frame of
        counterfactuals indexed like `table`; a DiCE result; or a function from the affected
        people's frame to either of those.
    time_limit
        The seconds that each of DiCE's methods, FACTS and AReS may take. A method that reaches
        it says so in its note and has no AWB. Its other figures then depend on the machine.
    budget, random_state, n_jobs, progress
        As for `audit`. Only the plugin's own searches have a `budget` and `n_jobs`.

    Returns
    -------
    Comparison
        A method that fails keeps its row, with the error. Only the plugin's own searches are
        asked for advice that holds, and the `holds` column shows whose does.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> result = cfp.compare(*lending.fit(), methods=["counterfair", "nearest"],
    ...                      sensitive_features=["sex"], favorable_label="yes")
    >>> result.table["common_burden"].idxmin()
    'counterfair'
    """
    given = by_name(methods)
    runs = {name: method_for(name, method) for name, method in given.items()}
    effort = checked_effort(budget, random_state, n_jobs, progress)
    check_number("time_limit", time_limit, 0, np.inf)
    population = read_population(
        data, model, table, sensitive_features, favorable_label, rules, affected
    )

    judged = {}
    # Ready-made tables go first, so that a mistake in one is reported at once.
    for name in sorted(given, key=lambda name: not isinstance(given[name], READY_MADE)):
        job = Job(name, population, effort, Meter(population.model), Clock(time_limit))
        if isinstance(given[name], READY_MADE):
            judged[name] = _judge(job, runs[name](job), np.nan)
        else:
            answer = _run(runs[name], job)
            judged[name] = _judge(job, answer, job.clock.elapsed)
    return _tabulate(population, {name: judged[name] for name in given})


def _run(method: Method, job: Job) -> Answer:
    """The method's answer. If it raises, the answer serves nobody and the error is noted."""
    people = job.people
    nobody = Recourse.nobody(people)
    try:
        return method(job) if len(people) else Answer(nobody)
    except Exception as error:
        job.clock.note(f"failed: {failure_words(error)}")
        return Answer(nobody, attempted=False)


@dataclass(frozen=True)
class _Judged:
    """One method's answer, with its part of each of the comparison's tables."""

    answer: Answer
    figures: dict[str, Any]
    by_group: pd.Series
    burdens: FloatArray
    counterfactuals: pd.DataFrame


def _judge(job: Job, answer: Answer, seconds: float) -> _Judged:
    """Check an answer with the user's model and rules, taking none of its claims on trust."""
    population, people = job.population, job.people
    space, found, points = population.space, answer.recourse.found, answer.recourse.points
    gate, (valid, feasible) = Gate(space, Meter(population.model)), np.zeros((2, len(found)), bool)
    answerable = found & is_known(space, points) & is_defined(people, points)
    # The gate's two conditions are taken apart, to show which of them a method fails.
    valid[answerable] = gate.meter.accepts(points[answerable])
    feasible[answerable] = space.feasible(people[answerable], points[answerable])
    usable, attempted = valid & feasible, np.broadcast_to(answer.attempted, len(people))
    served, advice = people[usable], points[usable]
    burdens = np.full(len(people), np.nan)
    burdens[usable] = space.burden(served, advice)
    figures = {
        "attempted": int(attempted.sum()),
        "valid": _mean(valid[attempted]),
        "feasible": _mean(feasible[attempted]),
        "usable": _mean(usable[attempted]),
        "holds": _mean(gate.holds(served, advice)),
        "mean_burden": _mean(burdens[usable]),
        "features_changed": _mean(((advice != served) & ~space.derived).sum(axis=1)),
        "n_counterfactuals": len(unique_rows(advice)),
        "effectiveness": _mean(effectiveness(space, people, advice)),
        "model_rows": answer.model_rows,
        "seconds": seconds,
        "note": "; ".join(job.clock.notes),
    }
    by_group = group_levels(population, answer.recourse, usable)
    # Someone whom a method had no time for is not someone without recourse.
    finished = attempted.all() and not job.clock.ran_out
    frame = population.frame(advice, population.affected[usable])
    return _Judged(answer, figures, by_group * (1 if finished else np.nan), burdens, frame)


def _tabulate(population: Population, judged: dict[str, _Judged]) -> Comparison:
    names = pd.Index(list(judged), name="method")
    index = population.table.index[population.affected]
    burdens = pd.DataFrame({name: one.burdens for name, one in judged.items()}, index, names)
    served = burdens.notna()
    common = (served.loc[:, served.any()].all(axis=1) & served.any(axis=1)).to_numpy()
    table = pd.DataFrame([one.figures for one in judged.values()], names)
    at = table.columns.get_loc("features_changed")
    table.insert(at, "common_burden", [_mean(one.burdens[common]) for one in judged.values()])
    table.insert(at + 1, "n_common", int(common.sum()))

    def mined(kind: str) -> dict[str, pd.DataFrame]:
        tables = {name: one.answer.tables for name, one in judged.items()}
        return {name: own[kind] for name, own in tables.items() if kind in own}

    unasked = [name for name, one in judged.items() if not one.answer.asked_to_hold]
    return Comparison(
        table=table.astype({"model_rows": "Int64"}),
        by_group=pd.DataFrame([one.by_group for one in judged.values()], index=names),
        measure=population.measure,
        burdens=burdens,
        counterfactuals={name: one.counterfactuals for name, one in judged.items()},
        rules=mined("rules"),
        subgroups=mined("subgroups"),
        not_asked_to_hold=tuple(
            name for name in unasked if population.space.overshoot and served[name].any()
        ),
    )


def _mean(values: FloatArray | BoolArray) -> float:
    """The mean, summed in sorted order so that the order of rows cannot move its last digit."""
    return float(np.sort(values).mean()) if len(values) else np.nan
