"""Every public call, small and large, on a table and a model that no search was tuned on."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import dice_ml
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingClassifier

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cpu_timed

SIZES = 600, 6_000


def every_call(folder: str | None) -> Rows:
    """Seconds of processor time for each call, on ten times the rows too."""
    census = cfp.datasets.load("dutch", folder=folder)
    data, model, test = census.fit(HistGradientBoostingClassifier(max_iter=60), hidden=["Sex"])
    with tempfile.TemporaryDirectory() as saved:
        inputs = census, data, model, Path(saved, "audit.json")
        for call in list(_calls(*inputs, test[:100]).values())[:5]:
            call()  # Compiled code is loaded before the clock starts.
        small, large = (_calls(*inputs, test[:size]) for size in SIZES)
        for name in small:
            few, many = cpu_timed(small[name])[1], cpu_timed(large[name])[1]
            yield {"call": name, f"{SIZES[0]} rows, s": few, f"{SIZES[1]:,} rows, s": many}


def _calls(
    census: Any, data: Any, model: Any, path: Path, rows: Any
) -> dict[str, Callable[[], Any]]:
    label = census.favorable_label
    rules = replace(census.rules, immutable=[n for n in census.rules.immutable if n != "Sex"])
    options = {"sensitive_features": ["Sex"], "favorable_label": label, "rules": rules}
    options["progress"] = False
    audit = cfp.audit(data, model, rows, **options)
    result = audit.explanations
    served = rows.loc[audit.counterfactuals.index, data.feature_names]
    explainer = dice_ml.Dice(data, model, method="counterfair", rules=rules, progress=False)
    genetic = dice_ml.Dice(data, model, method="pymoo", rules=rules, progress=False)
    models = {"booster": model, "logistic": census.fit(hidden=["Sex"])[1]}
    train = census.table.loc[data.data_df.index][: 2 * len(rows)]
    others = census.table.drop(index=data.data_df.index.union(rows.index))[: len(rows)]
    metric = {name: options[name] for name in ("sensitive_features", "favorable_label", "rules")}
    return {
        "`audit`": lambda: cfp.audit(data, model, rows, **options),
        "`generate_counterfactuals`": lambda: explainer.generate_counterfactuals(served, 1),
        "the same, four ways": lambda: explainer.generate_counterfactuals(served, 4),
        "`reasons`": lambda: cfp.reasons(data, model, rows, favorable_label=label, progress=False),
        "`to_html`": audit.to_html,
        '`method="pymoo"`': lambda: genetic.generate_counterfactuals(served, 1),
        "`global_feature_importance`": lambda: explainer.global_feature_importance(served),
        "`select(alpha=0.1)`": lambda: audit.select(alpha=0.1),
        '`select(share="actions")`': lambda: audit.select(share="actions", max_subgroups=5),
        '`select(objective="parity")`': lambda: audit.select(objective="parity"),
        '`select(objective="effectiveness")`': lambda: audit.select(objective="effectiveness"),
        "`sweep`": audit.sweep,
        "`match`": lambda: audit.match(rows),
        "`sensitivity`": audit.sensitivity,
        "`shap_context`": lambda: cfp.shap_context(audit, progress=False),
        "`save` and `load`": lambda: audit.save(path) or cfp.Audit.load(path),
        "`explanations`": lambda: audit.explanations,
        "`changes`": lambda: cfp.changes(result),
        "`advice_for`": lambda: cfp.advice_for(result, served.index[0]),
        "`plots.burden`": lambda: cfp.plots.burden(audit, ax=Figure().subplots()),
        "`burden`": lambda: cfp.burden(data, served, audit.counterfactuals, rules=rules),
        "`accuracy_weighted_burden`": lambda: cfp.accuracy_weighted_burden(
            data, model, rows, audit.counterfactuals, **metric
        ),
        "`fragility`": lambda: cfp.fragility(data, model, rows, progress=False),
        "`debias`, two rounds": lambda: cfp.debias(
            model.model,
            data,
            pool=rows,
            holdout=others,
            rounds=2,
            batch_size=len(rows) // 2,
            **options,
        ),
        "`compare`, with FACTS and AReS": lambda: cfp.compare(
            data, model, rows, methods=["counterfair", "facts", "ares"], **options
        ),
        "`compare_models`": lambda: cfp.compare_models(data, models, rows, **options),
        "`find_fairer_model`": lambda: cfp.find_fairer_model(
            data, model, train=train, holdout=rows, **options
        ),
    }
