"""The one table of what `compare` can run: the plugin's searches, and the baselines."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters import native
from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._advice.counterfactuals import read_counterfactuals
from cf_fairness_plugin._audit.evaluation import best_of
from cf_fairness_plugin._audit.population import search_affected
from cf_fairness_plugin._baselines.ares import Ares, run_ares
from cf_fairness_plugin._baselines.dice import run_dice
from cf_fairness_plugin._baselines.facts import Facts, run_facts
from cf_fairness_plugin._baselines.job import Answer, Job, Method, is_defined, is_known, on_grid
from cf_fairness_plugin._baselines.mining import Mining, require_mlxtend
from cf_fairness_plugin._core.arrays import IntArray
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._search.cloud import Cloud, recourse_among
from cf_fairness_plugin._search.methods import SEARCHERS, searcher_for
from cf_fairness_plugin._search.recourse import Searcher
from cf_fairness_plugin._selection.options import Goal

READY_MADE = pd.DataFrame, CounterfactualExplanations


def _search(searcher: Searcher, job: Job) -> Answer:
    searched = search_affected(job.population, searcher, job.effort)
    return Answer(searched.select(Goal())[0], searched.model_rows, asked_to_hold=True)


def _nearest(job: Job) -> Answer:
    space, training = job.population.space, job.training
    columns = zip(space.features, training.T, strict=True)
    rounded = np.column_stack([on_grid(feature, values) for feature, values in columns])
    rounded = space.complete(training, rounded)
    accepted = job.accepted(rounded[is_defined(training, rounded)])
    return Answer(recourse_among(space, job.people, accepted), job.meter.spent)


def _ready_made(given: Any, job: Job) -> Answer:
    return _read(given, job, np.arange(len(job.population.rows)))


def _called(function: Any, job: Job) -> Answer:
    affected = job.population.affected
    return _read(function(job.population.table.iloc[affected].copy()), job, affected)


def _read(given: Any, job: Job, among: IntArray) -> Answer:
    """Each person's best among the user's counterfactuals for these rows of the table."""
    population = job.population
    own = replace(population, table=population.table.iloc[among], rows=population.rows[among])
    owner, points = read_counterfactuals(f"methods[{job.name!r}]", own, given)
    known, points = is_known(population.space, points), points.copy()
    points[known] = population.space.complete(own.rows[owner[known]], points[known])
    return Answer(best_of(population, among[owner], points)[0])


METHODS: dict[str, Method] = {
    **{name: partial(_search, searcher_for(name)) for name in SEARCHERS},
    **{name: partial(run_dice, name) for name in native.METHODS},
    "nearest": _nearest,
    "facts": partial(run_facts, Facts()),
    "ares": partial(run_ares, Ares()),
}
"""These methods run by default."""
_BY_NAME = METHODS | {
    name: partial(_search, searcher) for name, searcher in SEARCHERS["counterfair"].items()
}
_BY_TYPE: dict[Any, Any] = {
    Cloud: _search,
    Facts: run_facts,
    Ares: run_ares,
    READY_MADE: _ready_made,
    Callable: _called,
}


def method_for(name: str, given: Any) -> Method:
    """What runs one item of the user's `methods`."""
    if isinstance(given, Mining) or (isinstance(given, str) and given in ("facts", "ares")):
        require_mlxtend(name)
    if isinstance(given, str):
        check_choice("methods", given, _BY_NAME)
        return _BY_NAME[given]
    for kind, run in _BY_TYPE.items():
        if isinstance(given, kind):
            return partial(run, given)
    raise InputError(
        f"methods holds a {type(given).__name__}. Give a name, a function, a frame of "
        "counterfactuals or a DiCE result."
    )


def by_name(methods: Any) -> dict[str, Any]:
    """The user's `methods`, under the names to show."""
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
    return dict(pairs)


def _name(method: Any) -> str:
    if isinstance(method, str):
        return method
    if isinstance(method, READY_MADE):
        return "given"
    return str(getattr(method, "__name__", type(method).__name__.lower()))
