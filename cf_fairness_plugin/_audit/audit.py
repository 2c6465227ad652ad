"""Measure how much harder it is for one group than another to overturn a rejection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cf_fairness_plugin._audit.population import (
    Affected,
    Population,
    read_population,
    search_affected,
)
from cf_fairness_plugin._audit.result import Audit
from cf_fairness_plugin._audit.run import AuditRun
from cf_fairness_plugin._core.groups import MIN_GROUP_SIZE
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.effort import Effort, checked_effort
from cf_fairness_plugin._search.methods import Method, Search, searcher_for
from cf_fairness_plugin._search.recourse import Searcher
from cf_fairness_plugin._selection.options import Goal


def audit(
    data: Any,
    model: Any,
    table: pd.DataFrame,
    *,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None = None,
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
) -> Audit:
    """Find the least burden of everyone whom the model wrongly rejects, and compare groups.

    Parameters
    ----------
    data, model
        A ``dice_ml.Data`` with the training rows, and a ``dice_ml.Model`` with a classifier.
    table
        The people to audit. Without the outcome column, everyone rejected is affected.
    sensitive_features
        Columns of `table` that define groups. The model need not use them.
    favorable_label
        The outcome that people want: a label, never a position. All others are rejections.
    rules
        What people may change. Sensitive features never change.
    affected
        ``"auto"`` takes the false negatives if `table` has labels. ``"rejected"`` takes everyone
        whom the model rejects, as for a table in which declined people have no label.
    reference
        For a sensitive feature, the group to set the others against, as in ``{"race": "White"}``.
        Only pairs with that group are then tested. By default every pair is tested, and the
        reference is the largest group other than ``"(missing)"`` and ``"(other)"``.
    sample_weight
        The column of `table` that says how many people each row stands for. Estimates are
        weighted, and the evidence comes from the effective number of people.
    group_probabilities
        For a sensitive feature that is known only as probabilities, each group's column, as in
        ``{"race": {"Black": "p_black", "White": "p_white"}}``. What the probabilities leave over
        is the group ``"(other)"``. Nobody is assigned to their likeliest group.
    controls
        Columns of `table`, such as a band of income. Groups are then compared among people who
        are alike in all of them, and the unadjusted result is shown beside that.
    person_id
        The column or index level that says whose row it is, where a person may have several.
        Intervals and tests then count a person's rows as one draw.
    labels
        The words to show for a column or the outcome, as in ``{"dti": "Debt to income"}``.
        Sentences, plots and the report use them, and the tables keep the columns' names.
    method, search
        Where points come from. ``"auto"`` is the ``"exact"`` search where the model can be read,
        and otherwise the ``"batched"`` one. ``"paper"`` or a `Cloud` is the paper's cloud, and
        ``method="pymoo"`` is the genetic search.
    budget
        The most rows that the search may show to the model, and that each `select` may. By
        default it follows the number of people, and the search stops when more rows no longer
        lower the burdens.
    intersections
        Also report the groups of each pair of sensitive features, and of all together.
    min_group_size
        A group with fewer actual positives is marked small, never called significant, and left
        out of parity.
    confidence
        The level of the intervals. One minus it is the chance of any false finding.
    random_state, n_jobs, progress
        The seed, the number of joblib workers, and whether long work shows a bar.

    Returns
    -------
    Audit
        Print it for the findings. Its tables, report and further selections are attributes.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes",
    ...                   rules=lending.rules)
    >>> audit.by_group.index.tolist()
    [('sex', 'female'), ('sex', 'male')]
    """
    searcher = searcher_for(method, search)
    effort = checked_effort(budget, random_state, n_jobs, progress)
    population = read_population(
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
    )
    return audit_of(population, searcher, effort)


def audit_of(population: Population, searcher: Searcher, effort: Effort) -> Audit:
    """Search for everyone affected, and record the least burdens."""
    run = AuditRun(population, search_affected(population, searcher, effort), searcher)
    return Audit(*run.record(Goal()), run)
