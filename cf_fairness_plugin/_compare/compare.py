"""Run several recourse methods on the same people, and judge them all alike."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters import native
from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.evaluation import best_of, group_levels
from cf_fairness_plugin._compare.ares import Ares
from cf_fairness_plugin._compare.facts import Facts
from cf_fairness_plugin._compare.itemsets import require_mlxtend
from cf_fairness_plugin._compare.methods import Entry, failure_words, run
from cf_fairness_plugin._core.arrays import FloatArray, unique_rows
from cf_fairness_plugin._core.checks import check_choice, check_number
from cf_fairness_plugin._core.metrics import effectiveness
from cf_fairness_plugin._inputs.options import checked_effort
from cf_fairness_plugin._inputs.population import read_population
from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin._results.comparison import Comparison
from cf_fairness_plugin._search.cloud import Cloud

METHODS = ("counterfair", "pymoo", *native.METHODS, "nearest", "facts", "ares")
_READY_MADE = pd.DataFrame, CounterfactualExplanations


def compare(
    data: Any,
    model: Any,
    table: pd.DataFrame,
    *,
    methods: Sequence[Any] | Mapping[str, Any] = METHODS,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None = None,
    time_limit: float = 300.0,
    budget: int | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Compare recourse methods on the people whom the model wrongly rejects.

    Parameters
    ----------
    methods
        A list, or a dict by the names to show. Each is a name (``counterfair``, ``pymoo``,
        DiCE's ``random``, ``genetic`` or ``kdtree``, ``nearest``, ``facts``, ``ares``); a `Facts`,
        `Ares` or `Cloud` with other settings; a frame of counterfactuals indexed like `table`; a
        DiCE result; or a function from the affected people's frame to either of those.
    time_limit
        The seconds that each of DiCE's methods, FACTS and AReS may take. A method that reaches
        it says so in its note, and its figures then depend on the machine.

    The other arguments are those of `audit`. A method that fails keeps its row, with the error.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> result = cfp.compare(*lending.fit(), methods=["counterfair", "nearest"],
    ...                      sensitive_features=["sex"], favorable_label="yes")
    >>> result.table["common_burden"].idxmin()
    'counterfair'
    """
    named, effort = _named(methods), checked_effort(budget, random_state, n_jobs, progress)
    check_number("time_limit", time_limit, 0, np.inf)
    population = read_population(data, model, table, sensitive_features, favorable_label, rules)
    affected = population.affected
    people, space = population.rows[affected], population.space

    rows, levels, burdens, frames, tables = {}, {}, {}, {}, {}
    # Ready-made tables go first, so that a mistake in one is told at once.
    for name, method in sorted(named.items(), key=lambda one: not isinstance(one[1], _READY_MADE)):
        started = time.perf_counter()
        try:
            entry = run(name, method, population, effort, time_limit)
        except Exception as error:
            if isinstance(method, _READY_MADE):
                raise
            nobody, note = np.zeros(len(people), dtype=bool), f"failed: {failure_words(error)}"
            entry = Entry(affected[:0], people[:0], attempted=nobody, note=note)
        seconds = np.nan if isinstance(method, _READY_MADE) else time.perf_counter() - started
        if entry.attempted is None:
            entry = replace(entry, attempted=np.ones(len(people), dtype=bool))
        recourse, valid, feasible = best_of(population, entry.owner, entry.points)
        usable, attempted = valid & feasible, np.asarray(entry.attempted)
        points = recourse.points[usable]
        burdens[name] = np.where(usable, space.burden(people, recourse.points), np.nan)
        rows[name] = {
            "attempted": int(attempted.sum()),
            "valid": _mean(valid[attempted]),
            "feasible": _mean(feasible[attempted]),
            "usable": _mean(usable[attempted]),
            "mean_burden": _mean(burdens[name][usable]),
            "features_changed": _mean((points != people[usable]).sum(axis=1)),
            "n_counterfactuals": len(unique_rows(points)),
            "effectiveness": _mean(effectiveness(space, people, points)),
            "model_rows": entry.model_rows,
            "seconds": seconds,
            "note": entry.note,
        }
        levels[name] = group_levels(population, recourse, usable) * (
            1 if attempted.all() else np.nan
        )
        frames[name], tables[name] = population.frame(points, affected[usable]), entry.tables

    names = pd.Index(list(named), name="method")
    each = pd.DataFrame(burdens, index=population.table.index[affected], columns=names)
    common = each.dropna(axis=1, how="all").notna().all(axis=1) & each.notna().any(axis=1)
    summary = pd.DataFrame([rows[name] for name in names], index=names)
    summary.insert(5, "common_burden", each[common.to_numpy()].mean())
    summary.insert(6, "n_common", int(common.sum()))
    return Comparison(
        table=summary.astype({"model_rows": "Int64"}),
        by_group=pd.DataFrame([levels[name] for name in names], index=names),
        measure=population.measure,
        burdens=each,
        counterfactuals={name: frames[name] for name in names},
        rules={name: own["rules"] for name, own in tables.items() if "rules" in own},
        subgroups={name: own["subgroups"] for name, own in tables.items() if "subgroups" in own},
    )


def _mean(values: Any) -> float:
    ordered: FloatArray = np.sort(values)
    return float(ordered.mean()) if len(ordered) else np.nan


def _named(methods: Any) -> dict[str, Any]:
    if isinstance(methods, Mapping):
        pairs = [(str(name), method) for name, method in methods.items()]
    else:
        listed = methods if isinstance(methods, list | tuple) else [methods]
        pairs = [(_name(method), method) for method in listed]
    if not pairs or len(dict(pairs)) < len(pairs):
        raise InputError(
            f"methods has the names {[name for name, _ in pairs]}. Give at least one and repeat "
            "none: a dict lets you choose them."
        )
    named = {}
    for name, method in pairs:
        if isinstance(method, str):
            check_choice("methods", method, METHODS)
            method = {"facts": Facts(), "ares": Ares()}.get(method, method)
        elif not isinstance(method, (Facts, Ares, Cloud, *_READY_MADE)) and not callable(method):
            raise InputError(
                f"methods holds a {type(method).__name__}. Give a name, a function, a frame of "
                "counterfactuals or a DiCE result."
            )
        if isinstance(method, Facts | Ares):
            require_mlxtend(name)
        named[name] = method
    return named


def _name(method: Any) -> str:
    if isinstance(method, _READY_MADE):
        return "given"
    return str(
        method
        if isinstance(method, str)
        else getattr(method, "__name__", type(method).__name__.lower())
    )
