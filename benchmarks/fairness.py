"""What debiasing does."""

from __future__ import annotations

import dice_ml
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, timed
from examples.paper_cases import ADULT_NUMBERS, adult_pipeline, biased_adult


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
