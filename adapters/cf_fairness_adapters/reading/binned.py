"""Models that look values up by bin: optbinning's scorecards and interpret's boosting machines.

Each term becomes one tree. Neither library is imported here.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.reading import scikit
from cf_fairness_adapters.reading.forms import (
    Estimator,
    Floats,
    Link,
    Reader,
    Sum,
    Trees,
    Unreadable,
    as_given,
    columns_of,
    for_both_tasks,
    grid_tree,
    kind_of,
    sums_by_class,
)

_BINNINGS = ("OptimalBinning", "ContinuousOptimalBinning", "MulticlassOptimalBinning")
_LINKS: dict[str, Link] = {
    "logit": "logistic",
    "mlogit": "softmax",
    "identity": "identity",
    "log": "exp",
}


def binnings_of(process: Any) -> dict[str, Any]:
    """The fitted binning of each variable that a `BinningProcess` keeps, in its order."""
    if kind_of(process) != "optbinning.BinningProcess":
        raise Unreadable(f"its step {type(process).__name__} is not known")
    found = {}
    for at in process.get_support(indices=True):
        name = process.variable_names[at]
        found[name] = binning = process.get_binned_variable(name)
        if kind_of(binning).removeprefix("optbinning.") not in _BINNINGS:
            raise Unreadable(f"it bins {name!r} with {type(binning).__name__}, which is not known")
    return found


def is_numeric(binning: Any) -> bool:
    return bool(getattr(binning, "dtype", "numerical") == "numerical")


def bin_edges(binning: Any) -> Floats:
    """The highest number of each bin but the last. A special code is a bin of one number."""
    codes = np.array([code for code in _special_codes(binning) if not isinstance(code, str)], float)
    # A number that lies on a split belongs to the bin above it.
    edges = np.append(np.nextafter(np.append(binning.splits, codes), -np.inf), codes)
    return np.unique(edges[np.isfinite(edges)])


def _special_codes(binning: Any) -> list[Any]:
    codes = binning.special_codes
    groups = codes.values() if isinstance(codes, dict) else [[] if codes is None else codes]
    return [code for group in groups for code in (group if np.ndim(group) else [group])]


def linear_on_bins(process: Any) -> Reader:
    """The reader of a linear model together with the `BinningProcess` just before it."""
    return lambda model, example: _on_bins(
        process, process.transform, scikit.linear(model, None), example
    )


def _scorecard(card: Any, example: Any) -> Estimator:
    if scikit.READERS.get(kind_of(card.estimator_)) is not scikit.linear:
        name = type(card.estimator_).__name__
        raise Unreadable(f"its Scorecard has a {name}, which is not one of the linear models")
    process = card.binning_process_
    transform = partial(
        process.transform, metric_special=card._metric_special, metric_missing=card._metric_missing
    )
    return _on_bins(process, transform, scikit.linear(card.estimator_, None), example)


def points(card: Any, example: Any) -> Estimator:
    """A scorecard's `score`. Its points may be rounded, so they are read from its own table."""
    process, table = card.binning_process_, card._df_scorecard
    by_bin = {name: table["Points"][table["Variable"] == name] for name in binnings_of(process)}

    def look_up(rows: pd.DataFrame) -> Floats:
        bins = process.transform(rows, "indices", "empirical", "empirical")
        return np.column_stack([own.to_numpy(float)[bins[name]] for name, own in by_bin.items()])

    total = Sum(np.ones(len(by_bin)), float(card.intercept_))
    return _on_bins(process, look_up, Estimator((total,), "identity", as_given), example)


def _on_bins(
    process: Any, transform: Callable[[Any], Any], linear: Estimator, example: Any
) -> Estimator:
    """A linear model of what `transform` gives for each variable, as one tree for each.

    A number is its own input. A category's input is what `transform` gives for it.
    """
    binnings = binnings_of(process)
    if isinstance(example, pd.DataFrame):
        sources = [example.columns.get_loc(name) for name in binnings]
    else:
        sources = process.get_support(indices=True).tolist()
    tried = {name: _one_of_each_bin(binning) for name, binning in binnings.items()}
    length = max(map(len, tried.values()))
    rows = pd.DataFrame({name: np.resize(values, length) for name, values in tried.items()})
    results = as_given(transform(rows)).T
    weights = np.column_stack([np.asarray(one.terms) for one in linear.sums])
    trees, numeric = [], np.array([is_numeric(binning) for binning in binnings.values()])
    for at, (name, binning) in enumerate(binnings.items()):
        if numeric[at]:
            edges, values = bin_edges(binning), results[at, : len(tried[name])]
        else:
            distinct = np.unique(results[at])
            edges, values = distinct[:-1], np.append(distinct, distinct[-1])
        trees.append(grid_tree([at], [edges], np.outer(values, weights[at])))

    def numbers(given: Any) -> Floats:
        inputs = np.empty((len(given), len(sources)))
        inputs[:, numeric] = columns_of(given, np.compress(numeric, sources).tolist())
        if not numeric.all():
            inputs[:, ~numeric] = as_given(transform(given))[:, ~numeric]
        return inputs

    return replace(
        linear,
        sums=sums_by_class(Trees.of(trees), [one.bias for one in linear.sums]),
        numbers=numbers,
        sources=sources,
        tabulated=dict.fromkeys(np.flatnonzero(~numeric).tolist()),
    )


def _one_of_each_bin(binning: Any) -> Any:
    """A value in each bin, in order, and then a missing value."""
    if is_numeric(binning):
        return np.append(bin_edges(binning), [np.finfo(float).max, np.nan])
    known = [next(iter(members)) for members in binning.splits if len(members)]
    return np.array([*known, *_special_codes(binning), "\0an unseen category", np.nan], object)


def _boosting_machine(model: Any, example: Any) -> Estimator:
    """The inputs are the numeric columns and, for a category, the number of its bin."""
    if model.link_ not in _LINKS:
        raise Unreadable(f"its {type(model).__name__} has the link {model.link_!r}")
    names = list(map(str, getattr(example, "columns", ())))
    by_name = set(model.feature_names_in_) <= set(names)
    sources = [names.index(n) if by_name else at for at, n in enumerate(model.feature_names_in_)]
    used = sorted({j for features in model.term_features_ for j in features})
    categories = [j for j in used if isinstance(model.bins_[j][0], dict)]
    numeric = [j for j in used if j not in categories]
    if any(one != model.bins_[j][0] for j in categories for one in model.bins_[j]):
        raise Unreadable(f"its {type(model).__name__} bins a category in several ways")

    trees, counts = [], {}
    for features, scores in zip(model.term_features_, model.term_scores_, strict=True):
        values = scores.reshape(*scores.shape[: len(features)], -1)
        edges = []
        for axis, j in enumerate(features):
            # The first bin is for a missing value, and the last for one that was never seen.
            counts[j] = count = values.shape[axis]
            if j in categories:
                order = [*range(count), 0]
                edges.append(np.arange(count - 1.0))
            else:
                order = [*range(1, count - 1), 0]
                cuts = model.bins_[j][min(len(model.bins_[j]), len(features)) - 1]
                edges.append(np.nextafter(cuts, -np.inf))
            values = values.take(order, axis=axis)
        trees.append(grid_tree(features, edges, values))

    # In this copy, each category is a term whose score is the number of its bin.
    coder = copy.copy(model)
    coder.intercept_, coder.term_features_ = 0.0, [(j,) for j in categories]
    coder.term_scores_ = [np.arange(counts[j], dtype=np.float64) for j in categories]

    def numbers(given: Any) -> Floats:
        inputs = np.zeros((given.shape[0], len(sources)))
        inputs[:, numeric] = columns_of(given, [sources[j] for j in numeric])
        if categories:
            inputs[:, categories] = coder.eval_terms(given)
        return inputs

    sums = sums_by_class(Trees.of(trees), model.intercept_)
    tabulated = dict.fromkeys(categories)
    return Estimator(sums, _LINKS[model.link_], numbers, sources=sources, tabulated=tabulated)


READERS: dict[str, Reader] = {
    "optbinning.Scorecard": _scorecard,
    **for_both_tasks(
        {
            "interpret.ExplainableBoosting": _boosting_machine,
            "interpret.DPExplainableBoosting": _boosting_machine,
        }
    ),
}
