"""Search among fitted models for a less discriminatory alternative."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cf_fairness_adapters.data import check_data
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.fitting import dice_model
from cf_fairness_plugin._alternatives import paired, report
from cf_fairness_plugin._alternatives.findings import ModelTables, with_verdicts
from cf_fairness_plugin._audit.population import (
    Affected,
    Population,
    read_population,
    search_affected,
)
from cf_fairness_plugin._audit.result import Audit
from cf_fairness_plugin._audit.run import AuditRun
from cf_fairness_plugin._audit.saved import file as saved
from cf_fairness_plugin._core.arrays import BoolArray
from cf_fairness_plugin._core.checks import check_number
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.methods import Method, Search, searcher_for
from cf_fairness_plugin._selection.options import Goal, checked_effort
from cf_fairness_plugin._table.outcomes import read_labels
from cf_fairness_plugin._table.tables import read_table

MAX_MODELS = 100


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(ModelTables):
    """What `compare_models` returns.

    Attributes
    ----------
    table
        For each model: `accuracy`, `approval_rate`, `adverse_impact_ratio` and `awb_gap`, the
        marks `fairer` and `fairer_at_no_cost`, and the `verdict` in words.
    differences
        By (model, measure): each of those figures less the first model's, with a paired interval.
    gaps
        By (model, feature, group, other, measure): the `gap` in approval rate or AWB beside the
        `first_gap`, and their `difference` with its interval. `trend` says whether the gap is
        significantly narrower or wider, and `relative_trend` whether it is as a ratio.
        `matched_gap` is the first model's gap in approvals, at a cut-off that approves as many.
    by_group
        Each audit's `by_group`, by (model, feature, group).
    audits
        Each model's whole `Audit`.
    """

    audits: dict[Any, Audit]

    def to_html(
        self, path: str | os.PathLike[str] | None = None, *, title: str = "Comparison of models"
    ) -> str:
        """Make one self-contained page, which shows no one's row.

        Parameters
        ----------
        path
            Where to write it, if anywhere.
        title
            Its heading.

        Returns
        -------
        str
            The page.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> data, model, test = cfp.datasets.make_lending(300).fit()
        >>> result = cfp.compare_models(data, {"a": model, "b": model}, test, budget=2_000,
        ...                             sensitive_features=["sex"], favorable_label="yes")
        >>> "<h1>Review</h1>" in result.to_html(title="Review")
        True
        """
        text = report.page(self, [audit.info for audit in self.audits.values()], title)
        if path is not None:
            saved.write_atomically(path, text)
        return text


def compare_models(
    data: Any,
    models: Mapping[Any, Any],
    table: pd.DataFrame,
    *,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None = None,
    accuracy_tolerance: float = 0.01,
    affected: Affected = "auto",
    person_id: str | None = None,
    method: Method = "counterfair",
    search: Search = "auto",
    budget: int | None = None,
    intersections: bool = False,
    min_group_size: int = MIN_GROUP_SIZE,
    confidence: float = 0.95,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> ModelComparison:
    """Audit several models on the same people, and mark those that are fairer than the first.

    Parameters
    ----------
    data
        A ``dice_ml.Data`` with every feature that any model uses. It sets the one scale of burden.
    models
        Fitted classifiers or ``dice_ml.Model`` objects by name, with the reference first. A model
        that was fitted on a frame of fewer columns is given only those.
    table
        Labelled people on whom none of the models was trained or tuned.
    accuracy_tolerance
        The loss of accuracy that is no real cost. Twice as much must lie outside the interval.
    sensitive_features, favorable_label, rules, affected, person_id, intersections
        As in `audit`, and the same for every model.
    method, search, budget, min_group_size, confidence, random_state, n_jobs, progress
        As in `audit`. Each model has the whole `budget`.

    Returns
    -------
    ModelComparison
        Print it for the findings. It has the tables, each model's audit, and `to_html`.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(400)
    >>> data, champion, test = lending.fit()
    >>> models = {"champion": champion, "blind": lending.fit(hidden=["sex"])[1]}
    >>> result = cfp.compare_models(data, models, test, sensitive_features=["sex"],
    ...                             favorable_label="yes", rules=lending.rules, budget=2_000)
    >>> result.table.columns[:4].tolist()
    ['accuracy', 'approval_rate', 'adverse_impact_ratio', 'awb_gap']
    """
    check_number("accuracy_tolerance", accuracy_tolerance, 0, 0.5)
    searcher = searcher_for(method, search)
    effort = checked_effort(budget, random_state, n_jobs, progress)
    wrapped = _checked_models(models)
    check_data(data)
    table = read_table("table", table, [data.outcome_name])
    # Every model is tried before the first search, so that a fault in the last is soon heard of.
    populations, correct = {}, {}
    for name, model in wrapped.items():
        with _naming(name):
            populations[name] = read_population(
                data,
                model,
                table,
                sensitive_features,
                favorable_label,
                rules,
                affected,
                person_id=person_id,
                intersections=intersections,
                min_group_size=min_group_size,
                confidence=confidence,
            )
            correct[name] = _correct(populations[name], table)
    first = next(iter(populations.values()))

    audits, samples = {}, {}
    for name, population in populations.items():
        with _naming(name):
            searched = search_affected(population, searcher, effort)
            run = AuditRun(population, searched, searcher)
            audits[name], samples[name] = Audit(*run.record(Goal()), run), run.sample

    figures = {name: paired.figures(samples[name], correct[name]) for name in samples}
    values = [{measure: one.value for measure, one in own.items()} for own in figures.values()]
    index = pd.Index(list(figures), name="model", dtype=object)
    differences = paired.differences(figures, samples[index[0]])
    gaps = paired.gap_changes(samples, first.model.margin(first.rows))
    return ModelComparison(
        table=with_verdicts(pd.DataFrame(values, index), differences, gaps, accuracy_tolerance),
        differences=differences,
        gaps=gaps,
        by_group=pd.concat({name: one.by_group for name, one in audits.items()}, names=["model"]),
        measure=first.measure,
        confidence=first.confidence,
        accuracy_tolerance=float(accuracy_tolerance),
        audits=audits,
    )


def _checked_models(models: Any) -> dict[Any, Any]:
    way_out = f"Give a dict of 2 to {MAX_MODELS} fitted models by name, with the reference first."
    if not isinstance(models, Mapping):
        raise InputError(f"models is a {type(models).__name__}. {way_out}")
    if not 2 <= len(models) <= MAX_MODELS:
        raise InputError(f"models has {len(models):,}. {way_out}")
    for name in models:
        if not isinstance(name, str | int | float) or name != name:
            raise InputError(f"models has the name {name!r}. Name each with text or a number.")
    return {name: dice_model(f"models[{name!r}]", model) for name, model in models.items()}


def _correct(population: Population, table: pd.DataFrame) -> BoolArray:
    labels = read_labels("table", table[population.training.outcome], population.model.classes)
    correct: BoolArray = population.predicted == labels
    return correct


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    """Say which model an error is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"With models[{name!r}]: {error}") from error
