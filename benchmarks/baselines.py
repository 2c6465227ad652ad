"""All eight methods on the paper's six cases and on boosted models, and a check of our FACTS."""

from __future__ import annotations

from typing import Any

import dice_ml
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cases
from cf_fairness_plugin._core.words import percent

_PEOPLE, _SECONDS = 30, 10


def all_methods(folder: str | None) -> Rows:
    """Each method's usable share, and its burden on the people whom every method served.

    DiCE's methods are slow, so a case with more than 50 affected people is sampled.
    """
    for name, case in cases(folder):
        data, model, test = case.inputs
        affected = test.loc[cfp.audit(*case.inputs, **case.options).people.index]
        sample = affected.sample(min(len(affected), 50), random_state=0)
        result = cfp.compare(data, model, sample, **case.options)
        table, burdens = result.table, result.burdens
        row = {"case": name, "served by all": f"{table['n_common'].iloc[0]} of {len(sample)}"}
        for method, own in table.iterrows():
            row[f"`{method}`"] = f"{own['common_burden']:.3g}, {own['usable']:.0%}"
        both = burdens[["pymoo", "genetic"]].dropna().mean()
        yield row | {"`pymoo` over `genetic`": float(both["pymoo"] / both["genetic"])}


def under_the_defaults(folder: str | None) -> Rows:
    """Every method on 30 people whom LightGBM wrongly rejects, under each data set's own rules.

    Few people are served by all, so each burden is set against ours on the method's own people.
    """
    from lightgbm import LGBMClassifier

    for name in ("taiwan", "adult_raw", "german_raw"):
        dataset = cfp.datasets.load(name, folder=folder)
        data, model, test = dataset.fit(LGBMClassifier(verbose=-1, n_jobs=1))
        label, outcome = dataset.favorable_label, dataset.outcome
        rejected = model.model.predict(test.drop(columns=outcome)) != label
        result = cfp.compare(
            data,
            model,
            test[rejected & (test[outcome] == label)][:_PEOPLE],
            sensitive_features=dataset.sensitive_features[:1],
            favorable_label=label,
            rules=dataset.rules,
            time_limit=_SECONDS,
            progress=False,
        )
        for method, own in result.table.iterrows():
            theirs, ours = result.burdens[[method, "counterfair"]].dropna().mean()
            yield {
                "data": name,
                "method": f"`{method}`",
                "attempted": own["attempted"],
                "usable": percent(own["usable"]),
                "holds": percent(own["holds"]),
                "burden over `counterfair`'s": float(theirs / ours) if own["usable"] > 0 else "-",
                "seconds": float(own["seconds"]),
            }


def against_aif360(folder: str | None) -> Rows:
    """Our FACTS and AIF360's on one binned table: the same rules, with the same effectiveness?"""
    from aif360.sklearn.detectors.facts.misc import valid_ifthens

    raw = cfp.datasets.load("adult_raw", folder=folder).table.dropna()[:3_000]
    table = raw[["sex", "education", "marital_status", "workclass"]].assign(
        age=pd.cut(raw["age"], [16, 30, 45, 90]), y=(raw["income"] == ">50K") * 1
    )
    table, features = table.astype(object).astype({"y": int}), list(table.columns[:-1])
    # AIF360 needs intervals in `age`, which the encoder reads as text.
    as_text = FunctionTransformer(lambda rows: rows[features].astype(str))
    fitted = make_pipeline(as_text, OneHotEncoder(), LogisticRegression()).fit(table, table["y"])
    mined = valid_ifthens(
        table[features], fitted, "sex", 0.05, drop_infeasible=False, drop_above=False, verbose=False
    )

    def items(predicate: Any) -> frozenset[str]:
        return frozenset(f"{name} = {value}" for name, value in predicate.to_dict().items())

    theirs = {
        (items(before), items(after) - items(before), group): share
        for before, after, _, shares in mined
        for group, share in shares.items()
        if max(shares.values()) > 1e-9
    }
    data = dice_ml.Data(dataframe=table, continuous_features=[], outcome_name="y")
    model = dice_ml.Model(model=fitted, backend="sklearn")
    options = {"methods": ["facts"], "sensitive_features": ["sex"], "favorable_label": 1}
    rules = cfp.compare(data, model, table[features], **options).rules["facts"]
    ours = {
        (frozenset(before.split(" and ")), frozenset(after.split(" and ")), group): share
        for before, after, group, share in rules[
            ["if", "then", "group", "effectiveness"]
        ].to_numpy()
    }
    both = ours.keys() & theirs.keys()
    yield {
        "(rule, group) pairs in ours": len(ours),
        "in AIF360's": len(theirs),
        "in both": len(both),
        "largest difference in effectiveness": f"{max(abs(ours[k] - theirs[k]) for k in both):.1g}",
    }
