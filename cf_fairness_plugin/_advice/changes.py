"""The advice in a DiCE result, whichever method made it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations
from dice_ml.utils.serialize import DummyDataInterface

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.results import read_explanations, shown_counterfactuals
from cf_fairness_plugin._advice import advice
from cf_fairness_plugin._advice.advice import Wording, labels_among, readable
from cf_fairness_plugin._advice.counterfactuals import (
    encode_result,
    is_exact,
    query_index,
    without_rounding,
)
from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray, in_32_bits
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._table.fields import as_float64, read_numbers
from cf_fairness_plugin._table.labels import positions

_NUMBERS = {"integer", "floating", "mixed-integer-float"}


def changes(result: Any, *, data: Any = None, rules: Rules | None = None) -> pd.DataFrame:
    """What a DiCE result asks of each person, with one row for each change.

    Parameters
    ----------
    result
        What ``generate_counterfactuals`` returned, by any method, or ``audit.explanations``.
    data, rules
        The ``dice_ml.Data`` and `Rules` to measure burden by. By default, the plugin's results
        keep the burdens they were found under, and those of DiCE's own methods are measured on
        their own `Data` under ``Rules()``. A result read from JSON has NaN without `data`.

    Returns
    -------
    pandas.DataFrame
        `person`, `feature`, `from`, `to` and `burden`, with each counterfactual's dearest change
        first. The index numbers the counterfactuals from 0. `person` is the query's index label,
        or its position where DiCE dropped the labels. DiCE's rounding to 32 bits is no change,
        and a derived column has a burden of 0.

    Examples
    --------
    >>> import dice_ml, cf_fairness_plugin as cfp
    >>> data, model, test = cfp.datasets.make_lending(600).fit()
    >>> result = dice_ml.Dice(data, model, method="counterfair").generate_counterfactuals(
    ...     test[:1].drop(columns="approved"), total_CFs=1, features_to_vary=["income"])
    >>> cfp.changes(result)["feature"].tolist()
    ['income']
    """
    return _read(result, data, rules)[0]


def advice_for(
    result: Any,
    person: Any,
    *,
    data: Any = None,
    rules: Rules | None = None,
    labels: Mapping[str, str] | None = None,
) -> str:
    """What a DiCE result asks of one person, in words.

    Parameters
    ----------
    result, data, rules
        As for `changes`.
    person
        A query's label, as in the `person` column of `changes`.
    labels
        The words to use for a column, such as ``{"dti": "debt to income"}``. Names that the
        result does not have are passed over, so an audit's labels can be given as they are.

    Returns
    -------
    str
        A line for each of their counterfactuals, or one that says that they have none.

    Examples
    --------
    >>> import dice_ml, cf_fairness_plugin as cfp
    >>> data, model, test = cfp.datasets.make_lending(600).fit()
    >>> query = test[:1].drop(columns="approved").assign(income=15_000)
    >>> result = dice_ml.Dice(data, model, method="counterfair").generate_counterfactuals(
    ...     query, total_CFs=1, features_to_vary=["income"])
    >>> cfp.advice_for(result, query.index[0])  # doctest: +ELLIPSIS
    'To get approved = yes, raise income from 15,000 to ....'
    """
    examples = _examples_of(result)
    queries = advice.rows_of(person, query_index(result), "the result's queries")
    if data is None and rules is None and _carry_changes(examples):
        # Only this person's are read, since callers ask about everyone in turn.
        examples, queries = [examples[query] for query in queries], list(range(len(queries)))
        table, wording = _carried(examples)
    else:
        table, wording = _read(result, data, rules)
    columns = {name for one in examples[:1] for name in one.test_instance_df}
    columns |= {one.data_interface.outcome_name for one in examples[:1]}
    one_hot = set(table["feature"]) - columns
    wording = replace(wording, labels=labels_among(labels, columns | one_hot), one_hot=one_hot)
    edges = _firsts(examples)
    lines = []
    for query in queries:
        one, count = examples[query], edges[query + 1] - edges[query]
        goal = _goal(one, wording.labels)
        if not count:
            lines.append(advice.no_recourse(getattr(one, "status", "not_found"), goal))
        holding = getattr(one, "holds", None) or [None] * count
        for at, holds in zip(range(edges[query], edges[query + 1]), holding, strict=False):
            lines.append(advice.sentence(table[table.index == at], goal, wording, holds))
    return "\n".join(lines)


def known_burden(space: FeatureSpace, people: FloatArray, points: FloatArray) -> FloatArray:
    """Each feature's part of each burden. A change to or from a missing number is on no scale."""
    coded = np.array([feature.coded for feature in space.features])
    lost = (points != people) & ((points == MISSING) | (people == MISSING) & ~coded)
    return np.where(lost, np.nan, space.feature_burden(people, np.where(lost, people, points)))


def _of_points(
    problem: Problem, owner: IntArray, points: FloatArray, frame: pd.DataFrame
) -> pd.DataFrame:
    """The table of changes for these points, which `frame` has in the user's own types."""
    people, index = problem.rows[owner], problem.table.index[owner]
    order = problem.codec.as_given
    changed = order[(people != points).any(axis=0)[order]]
    return advice.advice_table(
        readable(problem, people, index, changed),
        readable(problem, points, index, changed),
        pd.DataFrame(known_burden(problem.space, people, points)[:, changed]),
        problem.table.iloc[owner],
        frame,
    )


def with_changes(
    result: Any, problem: Problem, owner: IntArray, points: FloatArray, frame: pd.DataFrame
) -> Any:
    """Attach to an explainer's result the changes that its points make, with their burdens."""
    return carrying(result, _of_points(problem, owner, points, frame), Wording.of(problem))


class _Change(NamedTuple):
    """A row of the table, as one query's examples hold it."""

    counterfactual: int
    """Its position among the query's own, so that examples can be regrouped."""
    cells: tuple[Any, ...]
    special: tuple[float, ...] | None
    """The feature's special values, if it is a number."""
    is_flag: bool


def carrying(result: Any, table: pd.DataFrame, wording: Wording) -> Any:
    """Attach each query's rows of a table of changes to its examples in a DiCE result."""
    examples = result.cf_examples_list
    firsts = _firsts(examples)
    cuts = np.searchsorted(table.index, firsts)
    numbered = zip(table.index.tolist(), table.to_numpy(object).tolist(), strict=True)
    rows = [(number, *cells) for number, cells in numbered]
    for query, one in enumerate(examples):
        one.changes = [
            _Change(
                int(row[0] - firsts[query]),
                row[1:],
                wording.numeric.get(row[2]),
                str(row[2]) in wording.flags,
            )
            for row in rows[cuts[query] : cuts[query + 1]]
        ]
    return result


def _carried(examples: list[Any]) -> tuple[pd.DataFrame, Wording]:
    rows: list[_Change] = [change for one in examples for change in one.changes]
    first = np.repeat(_firsts(examples)[:-1], [len(one.changes) for one in examples])
    index = pd.Index(first + [row.counterfactual for row in rows], np.intp, name="counterfactual")
    table = pd.DataFrame([row.cells for row in rows], index, advice.COLUMNS, dtype=object)
    table = table.assign(**{name: table[name].infer_objects() for name in ("person", "feature")})
    numeric = {row.cells[1]: row.special for row in rows if row.special is not None}
    flags = {str(row.cells[1]) for row in rows if row.is_flag}
    return table.astype({"burden": np.float64}), Wording(numeric, flags)


def _firsts(examples: list[Any]) -> IntArray:
    """The number of each query's first counterfactual, followed by the count of all."""
    return np.cumsum([0, *(len(shown_counterfactuals(one)) for one in examples)], dtype=np.intp)


def _examples_of(result: Any) -> list[Any]:
    if not isinstance(result, CounterfactualExplanations):
        raise InputError(
            f"result is a {type(result).__name__}. Give what generate_counterfactuals returned. "
            "For an audit, use audit.advice."
        )
    return result.cf_examples_list or []


def _carry_changes(examples: list[Any]) -> bool:
    return all(hasattr(one, "changes") for one in examples)


def _read(result: Any, data: Any, rules: Rules | None) -> tuple[pd.DataFrame, Wording]:
    """The table of changes, and what a sentence needs to know about its features."""
    examples = _examples_of(result)
    if not _firsts(examples)[-1]:
        return _carried([])
    if data is None and rules is None and _carry_changes(examples):
        return _carried(examples)
    if data is None and not isinstance(examples[0].data_interface, DummyDataInterface):
        data = examples[0].data_interface
    if data is None and rules is not None:
        raise InputError("rules needs data, which this result does not hold. Give data= too.")

    queries, frames = read_explanations(result)
    queries = queries.set_axis(query_index(result))
    owner = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
    found = pd.concat([frame for frame in frames if len(frame)])
    if data is None:
        features = queries.columns.drop(examples[0].data_interface.outcome_name, errors="ignore")
        return _unmeasured(queries[features].iloc[owner], found, is_exact(result))
    problem, points = encode_result(data, queries, found, rules)
    if not is_exact(result):
        points = _shortened(without_rounding(points, problem.rows[owner]))
        problem = replace(problem, rows=_shortened(problem.rows))
    return _of_points(problem, owner, points, problem.frame(points, owner)), Wording.of(problem)


def _unmeasured(
    queries: pd.DataFrame, found: pd.DataFrame, exact: bool
) -> tuple[pd.DataFrame, Wording]:
    """With no `Data`, a column is a number where the queries hold numbers."""
    queries, found = queries.infer_objects(), found[queries.columns].infer_objects()
    before, after = {}, {}
    for name, own in queries.items():
        if {pd.api.types.infer_dtype(side) for side in (own, found[name])} <= _NUMBERS:
            old, new = (read_numbers("result", column) for column in (own, found[name]))
            if not exact:
                old, new = _shortened(old), _shortened(without_rounding(new, old))
            before[name], after[name] = (np.where(v == MISSING, np.nan, v) for v in (old, new))
        else:
            # DiCE may give 1 back as "1".
            known = list(own.dropna().unique())
            before[name], after[name] = (positions(v, known) for v in (own, found[name]))
    old, new = (pd.DataFrame(side).set_axis(queries.index) for side in (before, after))
    burden = pd.DataFrame(np.full(old.shape, np.nan))
    numeric = dict.fromkeys(old.select_dtypes("float"), ())
    return advice.advice_table(old, new, burden, queries, found), Wording(numeric)


def _shortened(values: FloatArray) -> FloatArray:
    """Undo the digits that 32 bits add to a fraction, so that 0.10000000149 is 0.1 again."""
    short = in_32_bits(values)
    rounded = (short == values) & (values % 1 != 0)
    values = values.copy()
    values[rounded] = as_float64(pd.Series(short[rounded]))
    return values


def _goal(examples: Any, labels: Mapping[Any, str]) -> str:
    outcome = examples.data_interface.outcome_name
    name = labels.get(outcome, outcome)
    if examples.model_type == "regressor":
        return advice.range_goal(name, *examples.desired_range)
    # For DiCE's own methods, `new_outcome` is a class index, or 1.0 in place of 1.
    shown = shown_counterfactuals(examples).get(outcome, ())
    return f"{name} = {next(iter(shown), examples.new_outcome)}"
