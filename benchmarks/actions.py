"""Shared actions on Taiwan credit and raw Adult: against baselines, on new people, and at scale."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cpu_timed, timed
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._selection.actions.action import changes_between
from cf_fairness_plugin._selection.actions.trials import CheckedPairs

# Taiwan's own rules open three features, which leaves little to choose. Here twenty are open.
OPEN_TAIWAN = "taiwan, all months open"
OPEN_RULES = cfp.Rules(immutable=["age", "education", "marital_status"])
TABLES = ("taiwan", OPEN_TAIWAN, "adult_raw")
ACTIONS, CHANGES, MARGIN, SPLITS = 5, 3, 0.62, 10


@cache
def _case(name: str, folder: str | None) -> tuple[tuple[Any, Any, pd.DataFrame], dict[str, Any]]:
    """A booster that never sees sex, its test rows, and the options of an audit."""
    dataset = cfp.datasets.load(name.split(",")[0], folder=folder)
    inputs = dataset.fit(HistGradientBoostingClassifier(), hidden=["sex"])
    rules = OPEN_RULES if name == OPEN_TAIWAN else dataset.rules
    options = {"favorable_label": dataset.favorable_label, "rules": rules}
    return inputs, options | {"sensitive_features": ["sex"], "progress": False}


def _five_actions(least: cfp.Audit) -> tuple[cfp.Audit, float]:
    return timed(least.select, share="actions", max_subgroups=ACTIONS)


def _greedy(least: cfp.Audit, safer: cfp.Audit) -> np.ndarray:
    """Each person's burden when the best of people's own advice is added, one action at a time.

    The candidates are each person's dearest changes, with and without a margin.
    """
    searched, actions = least._run.searched, set()
    space, people = searched.space, searched.people
    for audit in (least, safer):
        for person, point in zip(people, audit._run.searched.least.points, strict=True):
            cost = space.feature_burden(person, point)
            changes = sorted(changes_between(space, person, point), key=lambda c: -cost[c.feature])
            actions.add(tuple(sorted(changes[:CHANGES])))
    tried, _ = CheckedPairs(Gate(space, Meter(searched.scorer))).working(people, sorted(actions))
    burden, weight = np.full(len(people), np.inf), searched.task.weight[searched.place_in_task]
    for _ in range(ACTIONS):
        after = np.minimum(tried, burden[:, None])
        burden = after[:, (weight @ np.minimum(after, space.max_burden)).argmin()]
    return np.where(np.isfinite(burden), burden, np.nan)


def against_baselines(folder: str | None) -> Rows:
    """Five actions against a greedy choice of five, and against AReS with five rules.

    AReS's advice counts wherever it is accepted and obeys the rules, whether or not it holds.
    It knows no rules, so where its cheapest advice breaks one, that person is not served.
    """
    for name in TABLES:
        inputs, options = _case(name, folder)
        least = cfp.audit(*inputs, **options)
        margin = {"rules": replace(options["rules"], min_probability=MARGIN)}
        shared, seconds = _five_actions(least)
        ares = cfp.compare(*inputs, methods={"ares": cfp.Ares(max_rules=ACTIONS)}, **options)
        ours = shared.people["burden"].where(shared.people["subgroup"].notna())
        greedy = _greedy(least, cfp.audit(*inputs, **options | margin))
        methods = {
            f"actions ({seconds:.0f} s, gap {shared.info.solver_gap:.1%})": ours,
            "greedy": pd.Series(greedy, ours.index),
            "AReS": ares.burdens["ares"],
        }
        cheapest, most = least.people["least_burden"].dropna(), options["rules"].max_burden
        searched = least._run.searched
        weight = pd.Series(searched.task.weight[searched.place_in_task], ours.index)
        for method, burden in methods.items():
            served = burden[cheapest.index].dropna()
            both = served.index.intersection(ours.dropna().index)
            yield {
                "table": f"{name}, {len(cheapest)} people",
                "method": method,
                "served": f"{len(served) / len(cheapest):.1%}",
                "mean burden": float(served.mean()),
                "times their least": float(served.mean() / cheapest[served.index].mean()),
                "times ours, where both serve": float(served[both].mean() / ours[both].mean()),
                "total AWB, unserved charged": float(
                    weight[cheapest.index] @ burden[cheapest.index].fillna(most).clip(upper=most)
                ),
            }


def seeds(folder: str | None) -> Rows:
    """Each kind of sharing with five seeds: its time in fits of the model, and its objective."""
    (data, model, test), options = _case(OPEN_TAIWAN, folder)
    training = data.data_df[data.feature_names], data.data_df[data.outcome_name]
    fit = min(cpu_timed(clone(model.model).fit, *training)[1] for _ in range(3))
    audits = [cfp.audit(data, model, test, **options, random_state=seed) for seed in range(5)]
    goals = {
        "points, alpha 0.1": {"alpha": 0.1},
        "five actions": {"share": "actions", "max_subgroups": ACTIONS},
    }
    for name, goal in goals.items():
        runs = [cpu_timed(least.select, **goal) for least in audits]
        values = np.array([shared.info.objective_value for shared, _ in runs])
        yield {
            "selection": name,
            "fits": float(np.median([seconds for _, seconds in runs])) / fit,
            "best Z1": float(values.min()),
            "mean above the best": f"{values.mean() / values.min() - 1:.1%}",
            "worst above the best": f"{values.max() / values.min() - 1:.1%}",
        }


def held_out(folder: str | None) -> Rows:
    """Five actions chosen on a random half of the test rows, and matched to the other half."""
    for name in TABLES:
        (data, model, test), options = _case(name, folder)
        everyone = cfp.audit(data, model, test, **options).people.query("status == 'found'").index
        splits = []
        for seed in range(SPLITS):
            half = test.sample(frac=0.5, random_state=seed)
            shared, _ = _five_actions(cfp.audit(data, model, half, **options))
            own = shared.people.query("status == 'found'")
            others = shared.match(test.loc[everyone.difference(half.index)])
            served = [one.dropna(subset="subgroup")["burden"] for one in (own, others)]
            shares = len(served[0]) / len(own), len(served[1]) / len(others)
            splits.append((*shares, *(burdens.mean() for burdens in served)))
        inside, outside, burden, later = np.transpose(splits)
        yield {
            "table": f"{name}, {len(everyone)} people",
            "served": f"{inside.mean():.1%}",
            "held out: served": f"{outside.mean():.1%}",
            "points lost, worst split": f"{100 * (inside - outside).max():.1f}",
            "mean burden": float(burden.mean()),
            "held out: mean burden": float(later.mean()),
        }


def growth(folder: str | None) -> Rows:
    """Five actions for 300 and for 3,000 of the people rejected in the whole Taiwan table."""
    (data, model, _), options = _case(OPEN_TAIWAN, folder)
    rows = cfp.datasets.load("taiwan", folder=folder).table.drop(columns=data.outcome_name)
    rejected = rows[model.model.predict(rows[data.feature_names]) != options["favorable_label"]]
    for count in (300, 3_000):
        least = cfp.audit(data, model, rejected[:count], **options)
        shared, seconds = _five_actions(least)
        yield {
            "people": len(shared.people),
            "served": f"{shared.people['subgroup'].notna().mean():.1%}",
            "seconds": seconds,
            "model rows": shared.info.model_rows - least.info.model_rows,
            "`match` seconds": timed(shared.match, rejected[:count])[1],
        }
