"""How often `compare_models` calls a model fairer, where it is not and where it is."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows
from cf_fairness_plugin._alternatives import paired
from cf_fairness_plugin._core.groups import Groups

RUNS = 400
PEOPLE = 1_500


def coin_flips(folder: str | None) -> Rows:
    """Four models of the lending table are audited once, and each run draws 1,500 of the people.

    A person's burden does not depend on their group, so the runs need no further search.
    """
    lending = cfp.datasets.make_lending(20_000, bias=2)
    data, champion, test = lending.fit()
    models = {
        "champion": champion,
        "without sex": lending.fit(hidden=["sex"])[1],
        "without sex or income": lending.fit(hidden=["sex", "income"])[1],
        "tree": lending.fit(DecisionTreeClassifier(max_depth=4))[1],
    }
    options = {"favorable_label": "yes", "rules": lending.rules, "progress": False}
    audits = cfp.compare_models(data, models, test, sensitive_features=["sex"], **options).audits
    whole = {name: audit._run.sample for name, audit in audits.items()}
    score = champion.model.predict_proba(test)[:, 1]
    rng = np.random.default_rng(0)
    for name, shares in (
        ("a coin flip", [0.5, 0.5]),
        ("a coin that lands one way in ten", [0.1, 0.9]),
        ("a die", [1 / 6] * 6),
        ("sex, with the planted bias", None),
    ):
        narrower = 0
        for _ in range(RUNS):
            who = rng.choice(len(test), PEOPLE)
            groups = whole["champion"].groups.take(who)
            if shares is not None:
                keys = tuple(("coin", side) for side in range(len(shares)))
                groups = Groups(keys, rng.choice(len(shares), (PEOPLE, 1), p=shares))
            parts = "accepted", "positive", "burden", "charged"
            gaps = paired.gap_changes(
                {
                    model: replace(own, groups=groups, **{p: getattr(own, p)[who] for p in parts})
                    for model, own in whole.items()
                },
                score[who],
            )
            narrower += (gaps[["trend", "relative_trend"]] == "narrower").all(axis=1).any()
        yield {
            "sensitive feature": name,
            "runs": RUNS,
            "with a model that narrows a gap": f"{narrower / RUNS:.1%}",
        }
