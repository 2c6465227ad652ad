"""Read the counterfactuals in a frame or a DiCE result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.results import Examples, read_explanations
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, in_32_bits
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.policy import check_declined_is_named
from cf_fairness_plugin._prepare import Problem, prepare
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.recourse import Recourse
from cf_fairness_plugin._table.tables import as_pandas

# Rounding to 32 bits, and then to some decimals, moves a number by up to this share.
_ROUNDING = 2e-7


def without_rounding(points: FloatArray, people: FloatArray) -> FloatArray:
    """DiCE's points, with the person's own value wherever it only passed through 32 bits."""
    return np.where(np.isclose(points, people, rtol=_ROUNDING, atol=0), people, points)


def is_exact(result: CounterfactualExplanations) -> bool:
    """Whether the plugin made this result, so that it has every digit and the queries' index."""
    return all(isinstance(one, Examples) for one in result.cf_examples_list)


def query_index(result: CounterfactualExplanations) -> pd.Index:
    """The queries' labels, or their positions where DiCE has given them all the same."""
    labels = [one.test_instance_df.index for one in result.cf_examples_list]
    index = labels[0].append(labels[1:]) if labels else pd.RangeIndex(0)
    return index if is_exact(result) or index.is_unique else pd.RangeIndex(len(index))


def read_counterfactuals(
    argument: str, problem: Problem, given: Any
) -> tuple[IntArray, FloatArray]:
    """Counterfactuals in a frame or a DiCE result: their rows in the table, and their points."""
    if isinstance(given, CounterfactualExplanations):
        return _matched_to_table(argument, problem, given)
    given = as_pandas(given)
    if isinstance(given, pd.DataFrame) and not len(given):
        return np.zeros(0, dtype=np.intp), problem.rows[:0]
    points, index = problem.codec.encode(argument, given, strict=False), problem.table.index
    if given.index.equals(index):
        return np.arange(len(index)), points
    repeated = index.duplicated(keep=False)
    found = index[~repeated].get_indexer(given.index)
    if (found < 0).any():
        raise InputError(
            f"{argument} has the index label {given.index[found < 0].tolist()[0]!r}, which does "
            f"not name exactly one row of {problem.argument}. Give both the same unique index."
        )
    return np.flatnonzero(~repeated)[found], points


def encode_result(
    data: Any, queries: pd.DataFrame, found: pd.DataFrame, rules: Rules | None
) -> tuple[Problem, FloatArray]:
    """A finished result's queries, and the points of its counterfactuals."""
    # Nothing is left to search, so a column may have any number of values, and new ones.
    prepared = prepare(data, queries, rules, argument="result", features_to_vary=[])
    problem = prepared.read("result", queries)
    codec = problem.codec.including("result", found, movable=[])
    return replace(problem, codec=codec), codec.encode("result", found)


def read_dice_result(
    result: CounterfactualExplanations, data: Any, model: Any, rules: Rules | None
) -> tuple[pd.DataFrame, Problem, Model, Recourse]:
    """Read a DiCE result that comes without the user's table.

    This gives its queries, the problem that they make, the model aimed at their desired outcome,
    and each query's first counterfactual.
    """
    queries, frames = read_explanations(result)
    queries = queries if queries.index.is_unique else queries.reset_index(drop=True)
    found = np.array([len(frame) > 0 for frame in frames])
    firsts = pd.concat([frame[:1] for frame in frames if len(frame)] or [queries])
    problem, answers = encode_result(data, queries, firsts, rules)
    problem = problem.with_model(model, data)
    wanted = [(one.desired_class, *(one.desired_range or ())) for one in result.cf_examples_list]
    if wanted.count(wanted[0]) < len(wanted):
        raise InputError("result aims at several outcomes. Explain one desired_class at a time.")
    label, *ends = wanted[0]
    if label == "opposite" and label not in problem.model.classes and not ends:
        check_declined_is_named(model, "A result for desired_class='opposite'")
        label = problem.model.classes[1 - problem.predicted[0]]
    problem = problem.with_target(
        tuple(ends) or problem.model.target_of("result", label, problem.class_of)
    )

    points = problem.rows.copy()
    points[found] = answers[: found.sum()]
    if not is_exact(result):
        points = without_rounding(points, problem.rows)
    recourse = Recourse.unproven(problem.rows, points, found)
    return queries, problem, problem.model, recourse


def _matched_to_table(argument: str, problem: Problem, result: Any) -> tuple[IntArray, FloatArray]:
    """Match a result's queries to the table's rows by their values.

    The index cannot be used, since DiCE drops it. DiCE also rounds the queries to 32 bits.
    """
    if not result.cf_examples_list:
        return np.zeros(0, dtype=np.intp), problem.rows[:0]
    queries, frames = read_explanations(result)

    def keys(rows: FloatArray) -> list[bytes]:
        return [row.tobytes() for row in in_32_bits(rows)]

    rows_with: dict[bytes, list[int]] = {}
    for row, key in enumerate(keys(problem.rows)):
        rows_with.setdefault(key, []).append(row)
    asked = problem.codec.encode(argument, queries)
    answers: dict[bytes, list[int]] = {}
    for query, key in enumerate(keys(asked)):
        if key not in rows_with:
            raise InputError(
                f"{argument} explains a row that {problem.argument} does not have: "
                f"{queries.iloc[query].to_dict()}. Give the table that the queries came from."
            )
        answers.setdefault(key, []).append(query)
    edges = np.cumsum([0, *map(len, frames)])
    if not edges[-1]:
        return np.zeros(0, dtype=np.intp), problem.rows[:0]
    found = problem.codec.encode(argument, pd.concat([f for f in frames if len(f)]), strict=False)
    # Identical people take their queries' answers in turn.
    triples = [
        (row, query, at)
        for key, own in answers.items()
        for turn, row in enumerate(rows_with[key])
        for query in [own[turn % len(own)]]
        for at in range(edges[query], edges[query + 1])
    ]
    owner, asker, place = np.array(sorted(triples), dtype=np.intp).T
    people, points = problem.rows[owner], found[place]
    if is_exact(result):
        return owner, np.where(points == asked[asker], people, points)
    return owner, without_rounding(points, people)
