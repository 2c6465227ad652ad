"""Turn the chosen points into what DiCE's call returns."""

from __future__ import annotations

import warnings
from collections import Counter
from typing import Any

import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.results import REASONS, explanations
from cf_fairness_plugin._advice.changes import with_changes
from cf_fairness_plugin._core.arrays import IntArray
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._search.recourse import Recourse


def report_unserved(index: pd.Index, status: Any) -> None:
    """Warn of queries with no counterfactual, or raise if that is all of them."""
    counts = Counter(status[status != "found"])
    why = "; ".join(f"for {count:,}, {REASONS[state]}" for state, count in sorted(counts.items()))
    if counts.total() == len(status):
        raise InputError(
            f"No counterfactuals found for any of the query points: {why}. "
            "Let more features vary, or widen their ranges."
        )
    if counts:
        rows = index[status != "found"][:5].tolist()
        message = f"Some queries have no counterfactual, such as rows {rows}: {why}."
        warnings.warn(message, stacklevel=3)


def build_result(
    problem: Problem,
    owner: IntArray,
    recourse: Recourse,
    status: list[str],
    desired: list[Any],
    n_wanted: int,
) -> CounterfactualExplanations:
    """DiCE's result, from the counterfactuals in order and each query's status and outcome."""
    model, outcome, points = problem.model, problem.training.outcome, recourse.points
    queries, found = problem.table.copy(), problem.frame(points, owner)
    if model.is_regressor:
        queries[outcome] = problem.predicted
        found[outcome] = model.predict(points)
    else:
        queries[outcome] = [model.classes[at] for at in problem.predicted]
        found[outcome] = (
            [model.classes[at] for at in model.predict(points)]
            if isinstance(desired[0], list)
            else [desired[at] for at in owner]
        )
    result = explanations(
        outcome, queries, found, owner, status, desired, recourse.holds, recourse.proven
    )
    for examples in result.cf_examples_list:
        examples.n_wanted = n_wanted
    return with_changes(result, problem, owner, points, found)
