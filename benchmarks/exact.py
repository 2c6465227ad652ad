"""The exact search: what it proves, how fast, and where its proofs end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import dice_ml
import numpy as np
from joblib import parallel_config
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cpu_timed, in_new_process, synthetic, timed, with_peak_memory
from examples.paper_cases import Case, counterfair_case

LIGHT = {"random_state": 0, "verbose": -1, "n_jobs": 1}
MODELS = {
    "LightGBM": LGBMClassifier(**LIGHT),
    "XGBoost": XGBClassifier(n_estimators=200, max_depth=4, learning_rate=0.05, n_jobs=1),
    "forest": RandomForestClassifier(100, max_depth=8, random_state=0),
    "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
}


def credit(folder: str | None, model: str, *, scaled: bool = False) -> Case:
    """Taiwan credit as whole numbers, under a model that never sees sex.

    If `scaled`, it is the problem that other tools solve: the least distance, and no rules.
    """
    dataset = cfp.datasets.load("taiwan", folder=folder, readable=False)
    table, outcome, hidden = dataset.table.copy(), dataset.outcome, dataset.sensitive_features[0]
    table[outcome] = (table[outcome] == dataset.favorable_label) * 1
    rules = cfp.Rules(immutable=["age", "marital_status", "education"])
    if scaled:
        # XGBoost splits on the values themselves, which whole numbers could leave at no cost.
        numbers = table.drop(columns=[outcome, hidden])
        numbers = numbers + np.random.default_rng(0).uniform(-0.5, 0.5, numbers.shape)
        table, rules = table.assign(**numbers), cfp.Rules(cost="range", overshoot=0)
    train, test = train_test_split(table, test_size=0.3, random_state=0)
    if scaled:
        span = (train.max() - train.min()).drop([outcome, hidden])
        train, test = (rows.assign(**rows[span.index] / span) for rows in (train, test))
    train = train.drop(columns=hidden)
    features = train.drop(columns=outcome)
    data = dice_ml.Data(dataframe=train, continuous_features=list(features), outcome_name=outcome)
    fitted = dice_ml.Model(
        model=clone(MODELS[model]).fit(features, train[outcome]), backend="sklearn"
    )
    return _case((data, fitted, test), hidden, 1, rules)


def adult(folder: str | None, *, native: bool) -> Case:
    """Raw Adult under LightGBM, behind a one-hot pipeline or with its own categories."""
    dataset = cfp.datasets.load("adult_raw", folder=folder)
    data, model, test = dataset.fit(MODELS["LightGBM"])
    if native:
        numbers, outcome = dataset.continuous_features, dataset.outcome
        labels = dataset.table.columns.difference([*numbers, outcome])
        table = dataset.table.astype(dict.fromkeys(labels, "category"))
        train, test = table.drop(index=test.index), table.loc[test.index]
        fitted = LGBMClassifier(**LIGHT).fit(train.drop(columns=outcome), train[outcome])
        data = dice_ml.Data(dataframe=train, continuous_features=numbers, outcome_name=outcome)
        model = dice_ml.Model(model=fitted, backend="sklearn")
    sensitive = dataset.sensitive_features[0]
    return _case((data, model, test), sensitive, dataset.favorable_label, dataset.rules)


def _case(inputs: Any, sensitive: str, label: Any, rules: cfp.Rules) -> Case:
    options = {"sensitive_features": [sensitive], "favorable_label": label, "rules": rules}
    return Case(inputs, options | {"progress": False}, [sensitive])


def _audit(case: Case, **options: Any) -> tuple[cfp.Audit, float]:
    """An audit and its seconds of processor time."""
    return cpu_timed(cfp.audit, *case.inputs, **case.options, **options)


def rejected(case: Case, count: int) -> Case:
    """The same case, on the first `count` rows that the model rejects."""
    data, model, table = case.inputs
    refused = model.model.predict(table[data.feature_names]) != case.options["favorable_label"]
    rows = table[refused][:count].drop(columns=data.outcome_name, errors="ignore")
    return replace(case, inputs=(data, model, rows))


def _against_batched(cases: Iterator[tuple[str, Case]]) -> Rows:
    for name, case in cases:
        _audit(rejected(case, 1), budget=500)
        (audit, seconds), (other, slower) = _audit(case), _audit(case, search="batched")
        exact, batched = audit.people, other.people
        ratio = batched["burden"] / exact["burden"]
        bound, burden = exact[["lower_bound", "burden"]].dropna().sum()
        yield {
            "case": name,
            "people": len(exact),
            "proven": f"{(exact['proven_minimal'] | (exact['status'] == 'impossible')).mean():.1%}",
            "bound over burden": f"{bound / burden:.1%}",
            "audit, s": seconds,
            "times faster than batched": slower / seconds,
            "batched, mean above": f"{batched['burden'].mean() / exact['burden'].mean() - 1:+.1%}",
            "worst above": f"{ratio.max() - 1:+.0%}",
            "batched is cheaper for": int((ratio < 1 - 1e-3).sum()),
        }


def proofs(folder: str | None) -> Rows:
    """Whole audits of real tables, beside the batched search. Times are processor time."""

    def cases() -> Iterator[tuple[str, Case]]:
        for model in MODELS:
            yield f"Taiwan, {model}", credit(folder, model)
        yield "Adult, one-hot", adult(folder, native=False)
        yield "Adult, native categories", adult(folder, native=True)
        yield "German, forest", counterfair_case("german", folder)

    return _against_batched(cases())


def limits(folder: str | None) -> Rows:
    """How the work grows with the model, on 40 people each."""
    models = {
        "50 trees, 6 features": (LGBMClassifier(n_estimators=50, **LIGHT), 6),
        "500 trees, 6 features": (LGBMClassifier(n_estimators=500, **LIGHT), 6),
        "1,000 trees": (LGBMClassifier(n_estimators=1_000, learning_rate=0.02, **LIGHT), 20),
        "forest of depth 12": (RandomForestClassifier(100, max_depth=12, random_state=0), 20),
        "100 features": (LGBMClassifier(**LIGHT), 100),
        "logistic, 600 features": (LogisticRegression(), 600),
    }
    return _against_batched(
        (name, rejected(synthetic(model, width, 200), 40))
        for name, (model, width) in models.items()
    )


def seeds(folder: str | None) -> Rows:
    """German's forest under several seeds."""
    case = counterfair_case("german", folder)
    for seed in range(5):
        people = _audit(case, random_state=seed)[0].people
        yield {
            "seed": seed,
            "proven": f"{people['proven_minimal'].mean():.0%}",
            "mean burden": f"{people['burden'].mean():.9f}",
        }


def crowd(folder: str | None, count: int = 100_000) -> Case:
    """Distinct people whom LightGBM rejects: Taiwan's, with their sums of money shaken."""
    case = rejected(credit(folder, "LightGBM"), count)
    data, model, table = case.inputs
    rng = np.random.default_rng(0)
    rows = table.sample(count * 3 // 2, replace=True, random_state=0, ignore_index=True)
    money = [name for name in rows if rows[name].nunique() > 200]
    rows[money] = (rows[money] * rng.uniform(0.8, 1.2, rows[money].shape)).astype(int)
    rows[money] += rng.integers(20, size=rows[money].shape)
    return rejected(replace(case, inputs=(data, model, rows)), count)


def many(folder: str | None) -> Rows:
    """100,000 people. Memory is the peak of this process and its workers together."""
    from distributed import Client

    case, first = crowd(folder), []

    def row(where: str, n_jobs: int) -> dict[str, Any]:
        audit, seconds, peak = with_peak_memory(
            cfp.audit, *case.inputs, **case.options, n_jobs=n_jobs
        )
        first.append(first[0] if first else audit.counterfactuals)
        return {
            "on": where,
            "people": len(audit.people),
            "s": seconds,
            "GB": peak,
            "proven": f"{audit.people['proven_minimal'].mean():.2%}",
            "same result": "yes" if audit.counterfactuals.equals(first[0]) else "no",
        }

    yield row("2 workers", 2)
    yield row("1 worker", 1)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(**options), parallel_config(backend="dask"):
        yield row("Dask, 2 workers", 2)


def waits(folder: str | None) -> Rows:
    """One person through DiCE's call, the first call of all, and Ctrl-C."""
    for name in ("LightGBM", "XGBoost", "logistic"):
        case = rejected(credit(folder, name), 21)
        data, model, table = case.inputs
        rows, options = table[data.feature_names], {"rules": case.options["rules"]}
        for method in ("counterfair", "random"):
            more = options | {"progress": False} if method == "counterfair" else {}
            call = dice_ml.Dice(data, model, method=method, **more).generate_counterfactuals
            seconds = [timed(call, rows[at : at + 1], 1)[1] for at in range(len(rows))]
            yield {"what": f"one person, {name}, `{method}`", "s": float(np.mean(seconds[1:]))}
    start = "import cf_fairness_plugin as cfp; from benchmarks import exact"
    with TemporaryDirectory() as cache:
        for what, people, n_jobs, wait in (
            ("first audit, which compiles", 10, 1, None),
            ("first audit in a later process", 10, 1, None),
            ("Ctrl-C, to exit", 100_000, 1, 10),
            ("Ctrl-C with two workers, to exit", 100_000, 2, 10),
        ):
            seconds = in_new_process(
                f"{start}; case = exact.crowd({folder!r}, {people})",
                f"cfp.audit(*case.inputs, **case.options, n_jobs={n_jobs})",
                interrupt_after=wait,
                NUMBA_CACHE_DIR=cache,
            )
            yield {"what": what, "s": seconds}


def rivals(folder: str | None) -> Rows:
    """Other tools on the same people, without their set-up. Ours is a whole audit's time."""
    from benchmarks.exact_tools import TOOLS, in_own_process

    for name in ("LightGBM", "XGBoost"):
        case = rejected(credit(folder, name, scaled=True), 400)
        data, model, table = case.inputs
        people, training = table[data.feature_names], data.data_df[data.feature_names]
        _audit(rejected(case, 1))
        audit, seconds = _audit(case)
        ours, each = audit.counterfactuals[people.columns], seconds / len(people)
        least = (ours - people).abs().sum(axis=1)
        done = [("this plugin", ours, audit.people["proven_minimal"], each)]
        done += [
            (tool, *in_own_process(tool, model.model, training.astype(float), people[:count]))
            for tool, (_, count, families) in TOOLS.items()
            if name in families
        ]
        for tool, points, proven, taken in done:
            accepted = points.dropna()[model.model.predict(points.dropna()) == 1]
            above = ((accepted - people).abs().sum(axis=1) / least - 1)[accepted.index]
            shown = above[proven[accepted.index]]
            yield {
                "model": name,
                "tool": tool,
                "people": len(points),
                "accepted": f"{len(accepted) / len(points):.0%}",
                "proven": f"{proven.mean():.0%}",
                "ms a person": 1_000 * taken,
                "times ours": taken / each,
                "above our burden, median": f"{above.median():+.1%}",
                "where proven": f"{shown.min():+.2%} to {shown.max():+.2%}" if len(shown) else "",
            }
