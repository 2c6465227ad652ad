"""Who a table's affected people are, for audits, comparisons and the plain metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import (
    BoolArray,
    IntArray,
)
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._prepare import Problem, prepare
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.recourse import Effort, Searcher
from cf_fairness_plugin._solve import (
    Searched,
    search,
)
from cf_fairness_plugin._table.labels import ABSENT, positions
from cf_fairness_plugin._table.outcomes import read_labels
from cf_fairness_plugin._table.sensitive import read_groups, sensitive_names
from cf_fairness_plugin._table.tables import check_table, read_table

Affected = Literal["auto", "rejected"]

_WITHOUT_LABELS = (
    "If those who were declined have no label, audit everyone whom the model rejects with "
    "cfp.audit(..., affected='rejected')."
)


@dataclass(frozen=True)
class Population(Problem):
    """A table, the model aimed at its favourable outcome, and the groups to compare."""

    favorable_label: Any
    """One of the model's labels, or a list of several."""
    sensitive: tuple[str, ...]
    groups: Groups
    """For every row of the table."""
    eligible: BoolArray
    """The actual positives, or everyone where there are no labels."""
    affected: IntArray
    labelled: bool
    """Whether the labels decide who is eligible."""
    labels: IntArray
    """Positions in the model's classes, and negative where a row has no label."""

    @property
    def measure(self) -> str:
        """Without labels the figure is not AWB, so it has another name."""
        return "awb" if self.labelled else "burden_per_person"

    @property
    def accepted(self) -> BoolArray:
        """Whom the model gives a favourable class as they are, with no margin asked."""
        return self.model.is_favorable(self.predicted)

    @property
    def sizes(self) -> IntArray:
        return self.groups.take(self.eligible).sizes


def read_population(
    data: Any,
    model: Any,
    table: pd.DataFrame,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None,
    affected: Affected = "auto",
) -> Population:
    """Check the input, and ask the model whom it rejects."""
    check_choice("affected", affected, get_args(Affected))
    sensitive = sensitive_names(sensitive_features, required=True)
    table = read_table("table", table, levels=sensitive)
    prepared = prepare(data, table, rules, argument="table", sensitive=sensitive)
    outcome = prepared.training.outcome
    if outcome in sensitive:
        raise InputError(f"sensitive_features names the outcome {outcome!r}. Leave it out.")
    problem = prepared.with_model(model, data).read("table", table)
    groups = read_groups(problem.codec, problem.argument, table, sensitive)
    target = problem.model.target_of("favorable_label", favorable_label, problem.class_of)
    problem = replace(problem, optional_model=problem.aimed_at(target))
    classes, labels = problem.model.classes, np.full(len(table), ABSENT)
    # A near miss such as "Approved " is a misspelt label column, not a table without labels.
    near = any(str(name).strip().casefold() == outcome.strip().casefold() for name in table)
    labelled = near and affected == "auto"
    if labelled:
        check_table("table", table, [outcome])
        labels = read_labels("table", table[outcome], classes, otherwise=_WITHOUT_LABELS)
    elif outcome in table:
        check_table("table", table, [outcome])
        labels = positions(table[outcome], classes)
    eligible = problem.model.is_favorable(labels) | (not labelled)
    return Population(
        **vars(problem),
        favorable_label=problem.model.desired,
        sensitive=sensitive,
        groups=groups,
        eligible=eligible,
        affected=np.flatnonzero(eligible & ~problem.model.is_favorable(problem.predicted)),
        labelled=labelled,
        labels=labels,
    )


def search_affected(population: Population, searcher: Searcher, effort: Effort) -> Searched:
    """Find the least burden of everyone affected."""
    who, groups = population.affected, population.groups
    return search(population, population.model, who, groups, population.sizes, searcher, effort)
