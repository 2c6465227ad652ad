"""Who a table's affected people are, for audits, comparisons and the plain metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.data import check_table
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.model import prepared
from cf_fairness_plugin._audit.group_tables import Population
from cf_fairness_plugin._inputs.options import Source
from cf_fairness_plugin._inputs.outcomes import read_labels
from cf_fairness_plugin._inputs.problem import Problem, checked_rules, encode
from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin._inputs.scorer import ModelScorer
from cf_fairness_plugin._inputs.sensitive import read_groups, sensitive_names
from cf_fairness_plugin._pipeline import Searched, search
from cf_fairness_plugin._search.chunks import Effort


@dataclass(frozen=True)
class Study:
    """A table, the model's favourable outcome, and the groups to compare."""

    problem: Problem
    scorer: ModelScorer
    favorable_label: Any
    sensitive: tuple[str, ...]
    rules: Rules
    population: Population

    def search(self, source: Source, effort: Effort) -> Searched:
        """Find the least burden of everyone affected."""
        who = self.population
        return search(
            self.problem, self.scorer, who.affected, who.groups, who.sizes, source, effort
        )


def study(
    data: Any,
    model: Any,
    table: pd.DataFrame,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None,
) -> Study:
    """Check the input, and ask the model whom it rejects."""
    sensitive = sensitive_names(sensitive_features, required=True)
    encoded = encode(data, table, rules, argument="table", sensitive=sensitive)
    outcome = encoded.training.outcome
    if outcome in sensitive:
        raise InputError(f"sensitive_features names the outcome {outcome!r}. Leave it out.")
    groups = read_groups(encoded, table, sensitive)
    problem = Problem.of(encoded, prepared(model, data))
    target = problem.class_of("favorable_label", favorable_label)
    classes, eligible = problem.model.classes, np.ones(len(table), dtype=bool)
    # A near miss such as "Approved " is a misspelt label column, not a table without labels.
    labelled = any(str(name).strip().casefold() == outcome.strip().casefold() for name in table)
    if labelled:
        check_table("table", table, [outcome])
        eligible = read_labels("table", table[outcome], classes) == target
    affected = np.flatnonzero(eligible & (problem.predicted != target))
    population = Population(groups, eligible, affected, labelled)
    scorer = problem.scorer(target)
    return Study(problem, scorer, classes[target], sensitive, checked_rules(rules), population)
