"""How time and memory grow with the people and the features."""

from __future__ import annotations

from dataclasses import replace

from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, synthetic, timed, with_peak_memory
from examples.paper_cases import Case


def people(count: int) -> Case:
    """Exactly `count` distinct rejected people, with continuous columns, under a forest."""
    case = synthetic(RandomForestClassifier(30, max_depth=8), 10, 3 * count)
    data, model, table = case.inputs
    return replace(case, inputs=(data, model, table[model.model.predict(table) == 0][:count]))


def growth(folder: str | None) -> Rows:
    """1,000 people against 10,000, on one worker."""
    seconds, objectives = [], []
    for count in (1_000, 10_000):
        case = people(count)
        audit, least = timed(cfp.audit, *case.inputs, **case.options)
        batched = timed(cfp.audit, *case.inputs, **case.options, search="batched")[1]
        shared, selecting = timed(audit.select, alpha=0.1)
        seconds.append((least, batched, selecting))
        objectives.append(f"{shared.info.objective_value:.4f}")
    steps = "exact search", "batched search", f"alpha 0.1 (Z1 {' and '.join(objectives)})"
    for step, small, big in zip(steps, *seconds, strict=True):
        yield {"step": step, "1,000 people, s": small, "10,000, s": big, "ratio": big / small}


def wide(folder: str | None) -> Rows:
    """Sharing among a few people, in the widest tables."""
    for features in (600, 1_000):
        case = synthetic(LogisticRegression(), features, 36)
        audit = cfp.audit(*case.inputs, **case.options)
        _, seconds, peak = with_peak_memory(audit.select, alpha=0.1)
        yield {
            "features": features,
            "people": len(audit.people),
            "alpha 0.1, s": seconds,
            "GB": peak,
        }
