"""How time and memory grow with the number of people."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import psutil
from sklearn.ensemble import RandomForestClassifier

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, synthetic, timed
from examples.paper_cases import Case


def people(count: int) -> Case:
    """Exactly `count` distinct rejected people, with continuous columns, under a forest."""
    case = synthetic(RandomForestClassifier(30, max_depth=8), 10, 3 * count)
    data, model, table = case.inputs
    return replace(case, inputs=(data, model, table[model.model.predict(table) == 0][:count]))


def growth(folder: str | None) -> Rows:
    """1,000 people against 10,000, on one worker."""
    seconds = []
    for count in (1_000, 10_000):
        case = people(count)
        audit, least = timed(cfp.audit, *case.inputs, **case.options)
        seconds.append((least, timed(audit.select, alpha=0.1)[1]))
    for alpha, small, big in zip((1, 0.1), *seconds, strict=True):
        yield {"alpha": alpha, "1,000 people, s": small, "10,000, s": big, "ratio": big / small}


def large(folder: str | None) -> Rows:
    """100,000 people. Memory is the peak of this process and its workers together."""
    case = people(100_000)

    def measured(what: str, work: Callable[..., cfp.Audit], *args: Any, **options: Any) -> Any:
        done, peak = threading.Event(), [0]

        def watch() -> None:
            while not done.wait(0.5):
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                peak.append(sum(process.memory_info().rss for process in family))

        threading.Thread(target=watch, daemon=True).start()
        audit, seconds = timed(work, *args, **options)
        done.set()
        return audit, {
            "step": what,
            "s": seconds,
            "GB": max(peak) / 1e9,
            "served": f"{audit.people['burden'].notna().mean():.1%}",
            "counterfactuals": audit.people["subgroup"].nunique(),
            "Z1": f"{audit.info.objective_value:.9f}",
            "solver gap": f"{audit.info.solver_gap:.1%}",
        }

    yield measured("least burden, 1 worker", cfp.audit, *case.inputs, **case.options)[1]
    audit, row = measured(
        "least burden, 2 workers", cfp.audit, *case.inputs, **case.options, n_jobs=2
    )
    yield row
    yield measured("alpha 0.1, 2 workers", audit.select, alpha=0.1)[1]
