"""The audit's metrics as plain functions, for counterfactuals from any source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.results import read_explanations
from cf_fairness_plugin.core import metrics
from cf_fairness_plugin.core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin.core.recourse import Recourse, judge
from cf_fairness_plugin.core.rules import Rules
from cf_fairness_plugin.engine.problem import Encoded, encode
from cf_fairness_plugin.workflows.group_tables import key_index
from cf_fairness_plugin.workflows.study import Study, study


def burden(
    data: Any, people: pd.DataFrame, counterfactuals: Any, *, rules: Rules | None = None
) -> pd.Series:
    """The burden of each counterfactual, whether or not it is accepted or feasible.

    Parameters
    ----------
    data
        The ``dice_ml.Data`` whose ranges scale the features.
    people, counterfactuals
        Frames, matched by index. `counterfactuals` may also be a DiCE result for `people`.
    rules
        Only `ordinal`, `one_hot` and `weights` bear on burden.

    Examples
    --------
    >>> import dice_ml, pandas as pd
    >>> train = pd.DataFrame({"age": [20, 60], "job": ["a", "b"], "y": [0, 1]})
    >>> data = dice_ml.Data(dataframe=train, continuous_features=["age"], outcome_name="y")
    >>> burden(data, train[:1], train[:1].assign(age=30, job="b")).tolist()
    [0.625]
    """
    encoded = encode(data, people, rules, argument="people")
    owner, points = read_counterfactuals("counterfactuals", encoded, counterfactuals)
    values = encoded.space.burden(encoded.rows[owner], points)
    return pd.Series(values, index=people.index[owner], name="burden")


def accuracy_weighted_burden(
    data: Any,
    model: Any,
    table: pd.DataFrame,
    counterfactuals: Any,
    *,
    sensitive_features: Sequence[str],
    favorable_label: Any,
    rules: Rules | None = None,
) -> pd.Series:
    """Each group's AWB under the given counterfactuals, indexed by (feature, group).

    `counterfactuals` is a frame indexed like `table`, or a DiCE result for rows of it. Each
    false negative counts with their cheapest one that the model accepts and the rules allow, or
    else as having no recourse. The other arguments are those of `audit`.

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
    subject = study(data, model, table, sensitive_features, favorable_label, rules)
    found = read_counterfactuals("counterfactuals", subject.problem.encoded, counterfactuals)
    recourse, valid, feasible = best_of(subject, *found)
    return group_levels(subject, recourse, valid & feasible)


def group_levels(subject: Study, recourse: Recourse, usable: BoolArray) -> pd.Series:
    """Each group's AWB, where only the `usable` points count as recourse."""
    encoded, population = subject.problem.encoded, subject.population
    people, groups = encoded.rows[population.affected], population.groups.take(population.affected)
    served = Recourse.unproven(people, recourse.points, usable)
    charged = metrics.charged_burden(encoded.space, people, served)
    level = metrics.accuracy_weighted_burden(charged, groups, population.sizes)
    return pd.Series(level, key_index(groups.keys, ["feature", "group"]), name=population.measure)


def best_of(
    subject: Study, owner: IntArray, points: FloatArray
) -> tuple[Recourse, BoolArray, BoolArray]:
    """Each affected person's best point, and whether it is valid and feasible.

    `owner` holds rows of the table. Usable points come first, and then the cheapest.
    """
    encoded, affected = subject.problem.encoded, subject.population.affected
    wanted = np.isin(owner, affected)
    owner, points = owner[wanted], points[wanted]
    valid, feasible = judge(encoded.space, subject.scorer, encoded.rows[owner], points)
    order = np.lexsort((encoded.space.burden(encoded.rows[owner], points), ~(valid & feasible)))
    rows, first = np.unique(owner[order], return_index=True)
    at, best = np.searchsorted(affected, rows), order[first]
    chosen, flags = encoded.rows[affected], np.zeros((3, len(affected)), dtype=bool)
    chosen[at], flags[:, at] = points[best], (np.ones(len(at)), valid[best], feasible[best])
    return Recourse.unproven(chosen, chosen, flags[0]), flags[1], flags[2]


def read_counterfactuals(
    argument: str, encoded: Encoded, given: Any
) -> tuple[IntArray, FloatArray]:
    """Counterfactuals in a frame or a DiCE result: their rows in the table, and their points."""
    if isinstance(given, CounterfactualExplanations):
        return _from_dice(argument, encoded, given)
    if isinstance(given, pd.DataFrame) and not len(given):
        return np.zeros(0, dtype=np.intp), encoded.rows[:0]
    points, index = encoded.codec.encode(argument, given, strict=False), encoded.table.index
    if given.index.equals(index):
        return np.arange(len(index)), points
    repeated = index.duplicated(keep=False)
    found = index[~repeated].get_indexer(given.index)
    if (found < 0).any():
        raise InputError(
            f"{argument} has the index label {given.index[found < 0].tolist()[0]!r}, which does "
            f"not name exactly one row of {encoded.argument}. Give both the same unique index."
        )
    return np.flatnonzero(~repeated)[found], points


def _from_dice(argument: str, encoded: Encoded, result: Any) -> tuple[IntArray, FloatArray]:
    """DiCE drops the queries' index and rounds them to 32 bits, so they are matched by value."""
    if not result.cf_examples_list:
        return np.zeros(0, dtype=np.intp), encoded.rows[:0]
    queries, frames = read_explanations(result)

    def keys(rows: FloatArray) -> list[bytes]:
        return [row.tobytes() for row in np.clip(rows, -1e38, 1e38).astype(np.float32) + 0]

    rows_with: dict[bytes, list[int]] = {}
    for row, key in enumerate(keys(encoded.rows)):
        rows_with.setdefault(key, []).append(row)
    asked = encoded.codec.encode(argument, queries)
    answers: dict[bytes, list[int]] = {}
    for query, key in enumerate(keys(asked)):
        if key not in rows_with:
            raise InputError(
                f"{argument} explains a row that {encoded.argument} does not have: "
                f"{queries.iloc[query].to_dict()}. Give the table that the queries came from."
            )
        answers.setdefault(key, []).append(query)
    edges = np.cumsum([0, *map(len, frames)])
    if not edges[-1]:
        return np.zeros(0, dtype=np.intp), encoded.rows[:0]
    found = encoded.codec.encode(argument, pd.concat([f for f in frames if len(f)]), strict=False)
    # Identical people take their queries' answers in turn.
    triples = [
        (row, query, at)
        for key, own in answers.items()
        for turn, row in enumerate(rows_with[key])
        for query in [own[turn % len(own)]]
        for at in range(edges[query], edges[query + 1])
    ]
    owner, asker, place = np.array(sorted(triples), dtype=np.intp).T
    return owner, np.where(found[place] == asked[asker], encoded.rows[owner], found[place])
