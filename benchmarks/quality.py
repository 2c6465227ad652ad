"""How near the optimum the default settings come."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp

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
    """Z1 above the best known, with the worst of ten seeds and the genetic search at alpha 1."""
    for name, case in cases(folder):
        *known, proven = BEST_KNOWN[name]
        audits = [cfp.audit(*case.inputs, **case.options, random_state=seed) for seed in range(10)]
        genetic = cfp.audit(*case.inputs, **case.options, method="pymoo")
        row: dict[str, Any] = {"case": name, "people": len(audits[0].people)}
        row["proven minimal"] = f"{audits[0].people['proven_minimal'].mean():.0%}"
        for at, (alpha, best) in enumerate(zip((1, 0.5, 0.1), known, strict=True)):
            z1 = audits[0].select(alpha=alpha).info.objective_value
            row[f"alpha {alpha}"] = f"{_above(z1, best)} on {best:.6f}{'*' * (at < proven)}"
        row["worst seed"] = _above(max(audit.info.objective_value for audit in audits), known[0])
        row["pymoo"] = _above(genetic.info.objective_value, known[0])
        row["pymoo served"] = f"{genetic.people['burden'].notna().mean():.0%}"
        yield row


def linear(folder: str | None) -> Rows:
    """Mean burden under a logistic model, against an integer program for each person."""
    for name in ("adult_raw", "german_raw"):
        dataset = cfp.datasets.load(name, folder=folder)
        data, model, test = dataset.fit()
        test = test.dropna()[:3_000]
        # German has few false negatives, so everyone rejected is taken.
        rows = test.drop(columns=dataset.outcome) if len(test) < 1_000 else test
        options = {"sensitive_features": dataset.sensitive_features, "rules": dataset.rules}
        audit = cfp.audit(
            data, model, rows, favorable_label=dataset.favorable_label, progress=False, **options
        )
        train = dataset.table.loc[data.data_df.index].drop(columns=dataset.outcome)
        people = test.loc[audit.people.index, train.columns]
        exact = [
            _exact(dataset, train, model.model, people[at : at + 1]) for at in range(len(people))
        ]
        burden = audit.people["burden"]
        yield {
            "table": name,
            "people": len(people),
            "exact mean burden": f"{np.mean(exact):.6f}",
            "ours above it": _above(burden.mean(skipna=False), float(np.mean(exact))),
            "worst person": _above((burden / exact).max(), 1),
        }


def _above(value: float, best: float) -> str:
    return f"{round(value / best - 1, 4) + 0:+.2%}"


def _exact(
    dataset: cfp.datasets.Dataset, train: pd.DataFrame, model: Any, person: pd.DataFrame
) -> float:
    """One whole variable for each direction of a number, and one for each other category."""
    rules, numbers = dataset.rules, dataset.continuous_features
    moves = []  # feature, value after one unit, most units, burden of one
    for name in train.columns.difference(rules.immutable):
        own, low, high = person[name].iloc[0], *train[name].dropna().agg(["min", "max"])
        if name in numbers:
            unit = len(numbers) / train.shape[1] / (high - low)
            moves.append((name, own + 1, max(high - own, 0), unit))
            moves.append(
                (name, own - 1, max(own - low, 0) * (name not in rules.increase_only), unit)
            )
        else:
            unit = 1 - len(numbers) / train.shape[1]
            moves += [(name, value, 1, unit) for value in train[name].dropna().unique()]
    features, values, most, cost = zip(*moves, strict=True)
    moved = pd.concat([person.assign(**{f: v}) for f, v in zip(features, values, strict=True)])
    sign = 1 if model.classes_[1] == dataset.favorable_label else -1
    margin = sign * model.decision_function(person)[0]
    gain = sign * model.decision_function(moved) - margin
    one_each = [np.array(features) == name for name in set(features) - set(numbers)]
    constraints = [
        LinearConstraint(1e4 * gain, -1e4 * margin + 1e-5),
        LinearConstraint(one_each, 0, 1),
    ]
    scaled = 1e6 * np.array(cost)
    found = milp(
        scaled,
        constraints=constraints,
        integrality=1,
        bounds=Bounds(0, most),
        options={"mip_rel_gap": 0},
    )
    return float(found.fun / 1e6)
