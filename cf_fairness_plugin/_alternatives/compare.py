"""Compare fitted models on the same people, and mark those that are fairer than the first."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from cf_fairness_adapters.data import check_data
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.model import dice_model
from cf_fairness_plugin._alternatives import paired, report
from cf_fairness_plugin._alternatives.findings import ModelTables, Tolerances, with_verdicts
from cf_fairness_plugin._alternatives.paired import Decisions
from cf_fairness_plugin._audit.audit import audit_of
from cf_fairness_plugin._audit.population import (
    Affected,
    Population,
    prepare_population,
    read_population,
)
from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._audit.result import Audit, live_parts
from cf_fairness_plugin._core.checks import check_choice, check_number
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import Effort, checked_effort
from cf_fairness_plugin._search.methods import Method, Search, searcher_for
from cf_fairness_plugin._search.recourse import Searcher
from cf_fairness_plugin._stats.measures import APPROVAL, MEASURES
from cf_fairness_plugin._table.outcomes import read_labels
from cf_fairness_plugin._table.tables import read_table

MAX_MODELS = 100

Narrow = Literal["approval_rate", "fnr", "awb"]


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(ModelTables):
    """What `compare_models` returns.

    Attributes
    ----------
    table
        For each model: `accuracy`, `approval_rate`, `adverse_impact_ratio`, `awb_gap`, `auc` and
        `bad_rate`. `swapped_in` counts the rows that only this model approves, `swapped_out` those
        that only the first approves, and `swapped_unlabelled` those of either that have no label.
        Then come the marks `fairer` and `fairer_at_no_cost`, and the `verdict` in words.
    differences
        By (model, measure): each of the first six less the first model's, with a paired interval.
    gaps
        By (model, feature, group, other, measure): the `gap` between two groups beside the
        `first_gap`, and their `difference` with its interval. `trend` says whether the gap is
        significantly narrower or wider, and `relative_trend` whether it is as a ratio.
        `matched_gap` is the first model's gap in approvals, at a cut-off that approves as many.
    by_group
        Each audit's `by_group` with `swapped_in` and `swapped_out`, by (model, feature, group).
    audits
        Each model's whole `Audit`.
    """

    audits: dict[Any, Audit]

    @property
    def _records(self) -> list[Record]:
        return [audit._record for audit in self.audits.values()]

    def to_html(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str = "Comparison of models",
        details: Mapping[str, Any] | None = None,
    ) -> str:
        """Make one self-contained page, which shows no one's row.

        Parameters
        ----------
        path
            Where to write it, if anywhere.
        title, details
            Its heading, and lines to show beneath that, as in ``{"Period": "Third quarter"}``.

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
        return report.comparison_page(self, self._records, path, title, details)


def compare_models(
    data: Any,
    models: Mapping[Any, Any],
    table: pd.DataFrame,
    *,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None = None,
    narrow: Narrow | None = None,
    accuracy_tolerance: float = 0.01,
    auc_tolerance: float = 0.01,
    affected: Affected = "auto",
    reference: Mapping[str, Any] | None = None,
    sample_weight: str | None = None,
    group_probabilities: Mapping[str, Mapping[Any, str]] | None = None,
    controls: Sequence[str] = (),
    person_id: str | None = None,
    labels: Mapping[str, str] | None = None,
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
    narrow
        The one measure whose gaps decide: ``"approval_rate"``, ``"fnr"`` or ``"awb"``. The other
        two are then only reported. By default, approvals and AWB decide together.
    accuracy_tolerance, auc_tolerance
        The losses that are no real cost. Twice as much must lie outside each interval.
    affected
        Give ``"rejected"`` if those who were declined have no label. Cost is then measured on the
        others, and the result says what that leaves out.
    sensitive_features, favorable_label, rules, reference, sample_weight, group_probabilities
        As in `audit`, and the same for every model.
    controls, person_id, labels, intersections, min_group_size, confidence
        As in `audit`. With `controls`, gaps are those among people who are alike.
    method, search, budget, random_state, n_jobs, progress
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
    >>> result.table.columns[:5].tolist()
    ['accuracy', 'approval_rate', 'adverse_impact_ratio', 'awb_gap', 'auc']
    """
    tolerances = checked_tolerances(accuracy_tolerance, auc_tolerance)
    if narrow is not None:
        check_choice("narrow", narrow, get_args(Narrow))
        if MEASURES[narrow].needs_labels and affected == "rejected":
            raise InputError(
                f"narrow={narrow!r} needs everyone's label, which affected='rejected' sets aside. "
                "Leave one of them out."
            )
    searcher = searcher_for(method, search)
    effort = checked_effort(budget, random_state, n_jobs, progress)
    wrapped = _checked_models(models)
    check_data(data)
    table = read_table("table", table, [data.outcome_name] if affected == "auto" else [])
    prepared = prepare_population(data, table, sensitive_features, rules, group_probabilities)
    # Every model is tried before the first search, so that a fault in the last is soon heard of.
    populations = {}
    for name, model in wrapped.items():
        with _naming(name):
            populations[name] = population = read_population(
                data,
                model,
                table,
                sensitive_features,
                favorable_label,
                rules,
                affected,
                reference=reference,
                sample_weight=sample_weight,
                group_probabilities=group_probabilities,
                controls=controls,
                person_id=person_id,
                labels=labels,
                intersections=intersections,
                min_group_size=min_group_size,
                confidence=confidence,
                prepared=prepared,
            )
            if data.outcome_name in table:
                # A label may be missing, but one that is misspelt must not pass for missing.
                read_labels("table", table[data.outcome_name].dropna(), population.model.classes)
    return compared(populations, narrow, tolerances, searcher, effort)


def checked_tolerances(accuracy: Any, auc: Any) -> Tolerances:
    """The user's `accuracy_tolerance` and `auc_tolerance`."""
    check_number("accuracy_tolerance", accuracy, 0, 0.5)
    check_number("auc_tolerance", auc, 0, 0.5)
    return Tolerances(float(accuracy), float(auc))


def compared(
    populations: Mapping[Any, Population],
    narrow: str | None,
    tolerances: Tolerances,
    searcher: Searcher,
    effort: Effort,
) -> ModelComparison:
    """Audit the same people under each model, and set every later model against the first."""
    audits, decisions = {}, {}
    for name, population in populations.items():
        with _naming(name):
            audits[name] = audit_of(population, searcher, effort)
            decisions[name] = _decisions(audits[name])
    people, first = next(iter(populations.values())), next(iter(decisions.values()))

    deciding = (APPROVAL.name, people.measure) if narrow is None else (narrow,)
    measured = get_args(Narrow) if people.labelled else (APPROVAL.name, people.measure)
    reported = [name for name in measured if narrow is not None and name != narrow]
    samples = {name: own.sample for name, own in decisions.items()}
    gaps = paired.gap_changes(samples, first.score, [deciding, reported])
    differences = paired.differences(decisions)
    rows, by_group, unlabelled = [], {}, people.true_class < 0
    for name, own in decisions.items():
        swaps = own.swaps(first)
        rows.append(
            {measure: figure.value for measure, figure in own.figures.items()}
            | {kind: int(swapped.sum()) for kind, swapped in swaps.items()}
            | {"swapped_unlabelled": sum(int((s & unlabelled).sum()) for s in swaps.values())}
        )
        counts = {kind: people.compared.take(swapped).sizes for kind, swapped in swaps.items()}
        by_group[name] = audits[name].by_group.assign(**counts)
    table = pd.DataFrame(rows, pd.Index(list(decisions), name="model", dtype=object))
    decides = gaps.index.get_level_values("measure").isin(deciding)
    return ModelComparison(
        table=with_verdicts(table, differences, gaps[decides], tolerances),
        differences=differences,
        gaps=gaps,
        by_group=pd.concat(by_group, names=["model"]),
        measure=people.measure,
        deciding=deciding,
        confidence=people.confidence,
        accuracy_tolerance=tolerances.accuracy,
        auc_tolerance=tolerances.auc,
        controls=people.controls,
        labels=people.column_labels,
        n_unlabelled=int(unlabelled.sum()),
        without_scores=tuple(name for name, own in decisions.items() if not own.has_scores),
        withholds=False,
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


def _decisions(audit: Audit) -> Decisions:
    run = live_parts(audit, "compare_models")[0]
    people = run.population
    model, rows, labels = people.model, people.rows, people.true_class
    # Probabilities near 1 are rounded to ties, which a decision function still tells apart.
    has_margin = len(model.classes) == 2 and model.has("decision_function")
    score = (model.margin(rows) if has_margin else model.score(rows)).round(12)
    return Decisions(
        run.sample,
        np.where(model.knocked_out(rows).any(axis=1), -np.inf, score),
        np.where(labels < 0, np.nan, people.predicted == labels),
        np.where(labels < 0, np.nan, model.is_favorable(labels)),
    )


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    """Say which model an error is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"With models[{name!r}]: {error}") from error
