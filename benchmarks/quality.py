"""How near the optimum the default settings come."""

from __future__ import annotations

from typing import Any

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cases

# The lowest Z1 known at alpha 1, 0.5 and 0.1 before this package, and how many of those three an
# independent enumeration proved optimal.
BEST_KNOWN = {
    "athlete": (0.382584, 0.392277, 0.138793, 3),
    "german": (0.070280, 0.301687, 0.151027, 1),
    "student": (0.146076, 0.545690, 0.316187, 1),
    "compas": (0.043612, 0.053150, 0.032601, 3),
    "dutch": (0.243422, 0.180142, 0.060476, 3),
    "adult": (0.006445, 0.162670, 0.127230, 0),
}


def optimum(folder: str | None) -> Rows:
    """Z1 above the best known, with the worst of five seeds and the other searches at alpha 1."""
    for name, case in cases(folder):
        *known, proven = BEST_KNOWN[name]
        audits = [cfp.audit(*case.inputs, **case.options, random_state=seed) for seed in range(5)]
        row: dict[str, Any] = {"case": name, "people": len(audits[0].people)}
        row["search"] = audits[0].info.search
        row["proven minimal"] = f"{audits[0].people['proven_minimal'].mean():.0%}"
        for at, (alpha, best) in enumerate(zip((1, 0.5, 0.1), known, strict=True)):
            z1 = audits[0].select(alpha=alpha).info.objective_value
            row[f"alpha {alpha}"] = f"{_above(z1, best)} on {best:.6f}{'*' * (at < proven)}"
        row["worst seed"] = _above(max(audit.info.objective_value for audit in audits), known[0])
        for other, options in (("batched", {"search": "batched"}), ("pymoo", {"method": "pymoo"})):
            audit = cfp.audit(*case.inputs, **case.options, **options)
            served = audit.people["burden"].notna().all()
            row[other] = _above(audit.info.objective_value, known[0]) if served else "not all"
        yield row


def _above(value: float, best: float) -> str:
    return f"{round(value / best - 1, 4) + 0:+.2%}"
