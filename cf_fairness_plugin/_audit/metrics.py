"""The audit's metrics as plain functions, for counterfactuals from any source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from cf_fairness_plugin._advice.changes import known_burden
from cf_fairness_plugin._advice.counterfactuals import read_counterfactuals
from cf_fairness_plugin._audit.evaluation import best_of, group_levels
from cf_fairness_plugin._audit.population import Affected, read_population
from cf_fairness_plugin._prepare import prepare
from cf_fairness_plugin._rules.rules import Rules


def burden(
    data: Any, people: pd.DataFrame, counterfactuals: Any, *, rules: Rules | None = None
) -> pd.Series:
    """The burden of each counterfactual, whether or not it is accepted or feasible.

    Parameters
    ----------
    data
        The ``dice_ml.Data`` whose training rows set the scale.
    people, counterfactuals
        Frames, matched by index. `counterfactuals` may also be a DiCE result for `people`.
    rules
        Only `cost`, `ordinal`, `one_hot`, `derived` and `weights` bear on burden.

    Returns
    -------
    pandas.Series
        A burden for each counterfactual, under the index label of its person. It is NaN where a
        value goes missing or a missing number is filled in.

    Examples
    --------
    >>> import dice_ml, pandas as pd
    >>> train = pd.DataFrame({"age": [20, 60], "job": ["a", "b"], "y": [0, 1]})
    >>> data = dice_ml.Data(dataframe=train, continuous_features=["age"], outcome_name="y")
    >>> burden(data, train[:1], train[:1].assign(age=30, job="b")).tolist()
    [0.625]
    """
    problem = prepare(data, people, rules, argument="people").read("people", people)
    owner, points = read_counterfactuals("counterfactuals", problem, counterfactuals)
    values = known_burden(problem.space, problem.rows[owner], points).sum(axis=1)
    return pd.Series(values, index=problem.table.index[owner], name="burden")


def accuracy_weighted_burden(
    data: Any,
    model: Any,
    table: pd.DataFrame,
    counterfactuals: Any,
    *,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None = None,
    affected: Affected = "auto",
) -> pd.Series:
    """Each group's AWB under the given counterfactuals, indexed by (feature, group).

    Each false negative counts with their cheapest one that the model accepts and the rules
    allow, or else as having no recourse.

    Parameters
    ----------
    data, model, table, sensitive_features, favorable_label, rules, affected
        As in `audit`.
    counterfactuals
        A frame indexed like `table`, or a DiCE result for rows of it.

    Returns
    -------
    pandas.Series
        Named ``awb``, or ``burden_per_person`` where everyone rejected is affected.

    Examples
    --------
    >>> import cf_fairness_plugin as cfp
    >>> lending = cfp.datasets.make_lending(600)
    >>> data, model, test = lending.fit()
    >>> options = dict(sensitive_features=["sex"], favorable_label="yes", rules=lending.rules)
    >>> audit = cfp.audit(data, model, test, **options)
    >>> awb = cfp.accuracy_weighted_burden(data, model, test, audit.counterfactuals, **options)
    >>> awb.equals(audit.by_group["awb"])
    True
    """
    population = read_population(
        data, model, table, sensitive_features, favorable_label, rules, affected
    )
    found = read_counterfactuals("counterfactuals", population, counterfactuals)
    return group_levels(population, *best_of(population, *found))
