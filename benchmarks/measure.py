"""Timing, and the inputs that several benchmarks share."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import psutil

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


def cpu_timed(work: Callable[..., T], *args: Any, **options: Any) -> tuple[T, float]:
    """The result of a call, and its seconds of processor time."""
    started = time.process_time()
    return work(*args, **options), time.process_time() - started


def with_peak_memory(work: Callable[..., T], *args: Any, **options: Any) -> tuple[T, float, float]:
    """A call's result, its seconds, and the peak GB of this process and its workers together."""
    done, peak = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.2):
            with suppress(psutil.NoSuchProcess):
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                peak.append(sum(process.memory_info().rss for process in family))

    threading.Thread(target=watch, daemon=True).start()
    try:
        return *timed(work, *args, **options), max(peak) / 1e9
    finally:
        done.set()


def in_new_process(
    before: str, work: str, *, interrupt_after: float | None = None, **environment: str
) -> float | str:
    """The seconds to exit, from the start of `work` or from Ctrl-C, or else a wrong exit code."""
    # A job in the background inherits an order to ignore Ctrl-C.
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        [sys.executable, "-c", f"{heed}; {before}; print(flush=True); {work}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
    ) as child:
        assert child.stdout is not None
        child.stdout.readline()
        if interrupt_after is not None:
            time.sleep(interrupt_after)
            child.send_signal(signal.SIGINT)
        code, seconds = timed(child.wait)
    return seconds if bool(code) == (interrupt_after is not None) else f"exit {code}"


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
