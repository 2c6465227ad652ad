"""Timing, and the inputs that several benchmarks share."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

import dice_ml
import numpy as np
import pandas as pd

import cf_fairness_plugin as cfp
from examples.paper_cases import COLUMNS, Case, counterfair_case

T = TypeVar("T")
Rows = Iterator[dict[str, Any]]

_case = cache(counterfair_case)


def cases(folder: str | None, names: Iterable[str] = COLUMNS) -> Iterator[tuple[str, Case]]:
    """The paper's cases, each trained once."""
    return ((name, _case(name, folder)) for name in names)


def timed(work: Callable[..., T], *args: Any, **options: Any) -> tuple[T, float]:
    """The result of a call, and its seconds."""
    started = time.perf_counter()
    return work(*args, **options), time.perf_counter() - started


class Stopwatch:
    """A model that adds up the rows, calls and seconds spent inside it."""

    def __init__(self, model: Any) -> None:
        self.model, self.rows, self.calls, self.seconds = model, 0, 0, 0.0

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.model, name)
        if name not in ("predict", "predict_proba", "decision_function"):
            return found

        def call(rows: pd.DataFrame) -> Any:
            answer, seconds = timed(found, rows)
            self.rows, self.calls = self.rows + len(rows), self.calls + 1
            self.seconds += seconds
            return answer

        return call


def watched_audit(case: Case, **options: Any) -> tuple[cfp.Audit, float, Stopwatch]:
    """A least-burden audit, its seconds, and what the model did in it."""
    data, model, table = case.inputs
    watch = Stopwatch(model.model)
    watched = dice_ml.Model(model=watch, backend="sklearn")
    return *timed(cfp.audit, data, watched, table, **case.options | options), watch


def synthetic(estimator: Any, features: int, rows: int) -> Case:
    """Unrounded floats, a category and a curved boundary. The rows have no labels."""
    rng, size = np.random.default_rng(0), 6_000 + rows
    weights = rng.normal(size=features - 2) / np.sqrt(1 + np.arange(features - 2))
    x = rng.normal(size=(size, features - 2))
    table = pd.DataFrame(x).add_prefix("x")
    numbers = list(table.columns)
    table["job"], table["sex"] = rng.choice(list("abcd"), size), rng.choice(["f", "m"], size)
    score = x @ weights / np.linalg.norm(weights) + 0.3 * x[:, 0] * x[:, 1]
    score += 0.4 * (table["job"] == "a") + 0.3 * (table["sex"] == "m")
    table["y"] = (score + rng.normal(0, 0.4, size) > 0.25) * 1
    rules = cfp.Rules(increase_only=["x1"])
    data, model, _ = cfp.datasets.Dataset(table[:6_000], "y", 1, numbers, ["sex"], rules).fit(
        estimator
    )
    options = {
        "sensitive_features": ["sex"],
        "favorable_label": 1,
        "rules": rules,
        "progress": False,
    }
    return Case((data, model, table[6_000:].drop(columns="y")), options, ["sex"])


def markdown(rows: Rows) -> Iterator[str]:
    """The lines of a table, each as soon as its row is measured."""
    for number, row in enumerate(rows):
        if number == 0:
            yield f"| {' | '.join(row)} |\n|{'---|' * len(row)}"
        cells = (
            f"{v:.3g}"
            if isinstance(v, float) and v < 1e3
            else f"{v:,.0f}"
            if isinstance(v, int | float)
            else str(v)
            for v in row.values()
        )
        yield f"| {' | '.join(cells)} |"
