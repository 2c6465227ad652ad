"""Judge counterfactuals from any source with the user's model and rules.

`burden` and `accuracy_weighted_burden` give the audit's metrics as plain functions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.changes import known_burden
from cf_fairness_plugin._advice.counterfactuals import read_counterfactuals
from cf_fairness_plugin._audit.population import Affected, Population, read_population
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.groups import key_index
from cf_fairness_plugin._prepare import prepare
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.recourse import Recourse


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
    sample_weight: str | None = None,
    group_probabilities: Mapping[str, Mapping[Any, str]] | None = None,
) -> pd.Series:
    """Each group's AWB under the given counterfactuals, indexed by (feature, group).

    Each false negative counts with their cheapest one that the model accepts and the rules
    allow, or else as having no recourse.

    Parameters
    ----------
    data, model, table, sensitive_features, favorable_label, rules, affected
        As in `audit`.
    sample_weight, group_probabilities
        As in `audit`. For probable groups, the result is the weighted estimate.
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
        data,
        model,
        table,
        sensitive_features,
        favorable_label,
        rules,
        affected,
        sample_weight=sample_weight,
        group_probabilities=group_probabilities,
    )
    found = read_counterfactuals("counterfactuals", population, counterfactuals)
    return group_levels(population, *best_of(population, *found))


def group_levels(population: Population, recourse: Recourse, usable: BoolArray) -> pd.Series:
    """Each group's AWB, where only the `usable` points count as recourse."""
    sample = population.sample(replace(recourse, found=usable))
    index = key_index(sample.groups.keys, ["feature", "group"])
    return pd.Series(sample.awb, index, name=population.measure)


def best_of(
    population: Population, owner: IntArray, points: FloatArray
) -> tuple[Recourse, BoolArray]:
    """Each affected person's best point, and whether it obeys the rules and is accepted.

    `owner` holds rows of the table. Usable points come first, and then the cheapest.
    """
    affected, space = population.affected, population.space
    wanted = np.isin(owner, affected)
    owner, points = owner[wanted], points[wanted]
    usable = Gate(space, Meter(population.model)).accepts(population.rows[owner], points)
    order = np.lexsort((space.burden(population.rows[owner], points), ~usable))
    rows, first = np.unique(owner[order], return_index=True)
    at, best = np.searchsorted(affected, rows), order[first]
    chosen, (given, works) = population.rows[affected], np.zeros((2, len(affected)), dtype=bool)
    chosen[at], given[at], works[at] = points[best], True, usable[best]
    return Recourse.unproven(chosen, chosen, given), works
