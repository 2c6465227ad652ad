"""How often a finding is false or missed, and what debiasing does."""

from __future__ import annotations

import dice_ml
import numpy as np
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, timed
from examples.paper_cases import ADULT_NUMBERS, adult_pipeline, biased_adult


def calibration(folder: str | None) -> Rows:
    """Each run draws a new lending table of 3,000 rows, trains on 70% and audits the rest."""
    runs = np.array(Parallel(n_jobs=-1)(delayed(_findings)(seed) for seed in range(200)))
    names = "a coin flip", "a coin flip and a die, with intersections", "sex, with the planted bias"
    for name, significant in zip(names, runs.T, strict=True):
        yield {
            "sensitive features": name,
            "runs": len(runs),
            "with a significant gap": f"{significant.mean():.1%}",
        }


def _findings(seed: int) -> list[bool]:
    lending, rng = (
        cfp.datasets.make_lending(3_000, random_state=seed),
        np.random.default_rng([seed, 1]),
    )
    data, model, test = lending.fit()
    test = test.assign(coin=rng.integers(2, size=len(test)), die=rng.integers(6, size=len(test)))
    options = {
        "favorable_label": "yes",
        "rules": lending.rules,
        "progress": False,
        "budget": 40_000,
    }
    coin, both, sex = (
        cfp.audit(data, model, test, sensitive_features=names, intersections=True, **options).gaps
        for names in (["coin"], ["coin", "die"], ["sex"])
    )
    against_women = sex["significant"] & (sex["difference"] > 0)
    return [coin["significant"].any(), both["significant"].any(), against_women.any()]


def debiasing(folder: str | None) -> Rows:
    """Seven rounds on the biased Adult sample, before and after, on 5,000 held-out people."""
    train, pool, holdout = biased_adult(folder)
    data = dice_ml.Data(dataframe=train, continuous_features=ADULT_NUMBERS, outcome_name="income")
    options = {"pool": pool, "holdout": holdout, "favorable_label": ">50K", "progress": False}
    for name, estimator, rule, sensitive in (
        ("tree", DecisionTreeClassifier(), "twins", ["sex"]),
        ("forest", RandomForestClassifier(), "twins", ["sex"]),
        ("MLP", MLPClassifier(), "twins", ["sex"]),
        ("forest", RandomForestClassifier(), "twins", ["sex", "race"]),
        ("forest", RandomForestClassifier(), "paper", ["sex"]),
    ):
        pipeline = adult_pipeline(estimator)
        run, seconds = timed(
            cfp.debias, pipeline, data, sensitive_features=sensitive, rule=rule, **options
        )
        columns = "flips", "accuracy", "balanced_accuracy", "approval_rate", "correlation: sex"
        ends = {
            c.replace("_", " "): "{:.3f} to {:.3f}".format(*run.history[c].iloc[[0, -1]])
            for c in columns
        }
        yield {"model": name, "rule": rule, "sensitive": ", ".join(sensitive), **ends, "s": seconds}
