"""The decision systems that lenders use: what is proven of each, and how fast."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dice_ml
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cpu_timed

FIXED = ["age", "marital_status", "education"]
RATIOS = {"utilisation": "bill_sep / credit_limit", "paid_share": "payment_sep / credit_limit"}
KNOCKOUTS = {"In arrears": "months_late_sep >= 3", "Over the limit": "bill_sep > credit_limit"}
booster = partial(LGBMClassifier, random_state=0, verbose=-1, n_jobs=1)
small_booster = partial(booster, n_estimators=50, num_leaves=15)


@dataclass
class System:
    """A fitted way of deciding, with the labels that count as a yes and any rules of its own."""

    model: Any
    labels: Any
    favorable: list[int] = field(default_factory=lambda: [1])
    rules: dict[str, Any] = field(default_factory=dict)


def _logistic() -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression())


def _with_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(**{name: rows.eval(text) for name, text in RATIOS.items()})


def _fitted_card(rows: pd.DataFrame, repaid: pd.Series) -> Any:
    from optbinning import BinningProcess, Scorecard

    codes = {name: {"special_codes": [-2]} for name in rows if name.startswith("months_late")}
    process = BinningProcess(list(rows), binning_fit_params=codes)
    scaling = {"pdo": 20, "odds": 1, "scorecard_points": 600}
    card = Scorecard(process, LogisticRegression(), "pdo_odds", scaling, reverse_scorecard=True)
    return card.fit(rows, repaid, metric_special="empirical")


def _scorecard(rows: pd.DataFrame, repaid: pd.Series, *, as_filed: bool = False) -> System:
    """`as_filed` adds ratios and knock-outs."""
    rows = _with_ratios(rows) if as_filed else rows
    card = _fitted_card(rows, repaid)
    cutoff = round(np.quantile(card.score(rows), 0.2))
    policy = cfp.as_model(
        card.score, cutoff, decline_if=KNOCKOUTS if as_filed else None, declined=0
    )
    return System(policy, repaid, rules={"derived": RATIOS} if as_filed else {})


def _boosting_machine(rows: pd.DataFrame, repaid: pd.Series) -> System:
    from interpret.glassbox import ExplainableBoostingClassifier

    model = ExplainableBoostingClassifier(interactions=5, outer_bags=1, max_rounds=300, n_jobs=1)
    return System(model.fit(rows, repaid), repaid)


def _calibrated_once(rows: pd.DataFrame, repaid: pd.Series) -> System:
    early, late, repaid_early, repaid_late = train_test_split(rows, repaid, random_state=0)
    frozen = FrozenEstimator(booster().fit(early, repaid_early))
    return System(CalibratedClassifierCV(frozen, method="isotonic").fit(late, repaid_late), repaid)


def _knockouts(rows: pd.DataFrame, repaid: pd.Series) -> System:
    chance = booster().fit(rows, repaid).predict_proba
    return System(cfp.as_model(chance, 0.7, decline_if=KNOCKOUTS, declined=0), repaid)


def _price(rows: pd.DataFrame, repaid: pd.Series) -> System:
    rate = LGBMRegressor(random_state=0, verbose=-1, n_jobs=1).fit(rows, 25 - 18 * repaid)
    return System(cfp.as_model(rate.predict, 13, classes=[1, 0]), repaid)


def _tiers(favorable: list[int], rows: pd.DataFrame, repaid: pd.Series) -> System:
    """The classes are decline, refer and approve, from a noisy score."""
    score = _logistic().fit(rows, repaid).decision_function(rows)
    score += np.random.default_rng(0).normal(0, 0.2, len(rows))
    tier = np.digitize(score, np.quantile(score, [0.15, 0.35]))
    return System(small_booster().fit(rows, tier), tier, favorable)


def _plain(estimator: Any, rows: pd.DataFrame, repaid: pd.Series, **rules: Any) -> System:
    rows = _with_ratios(rows) if "derived" in rules else rows
    return System(estimator.fit(rows, repaid), repaid, rules=rules)


SYSTEMS: dict[str, Callable[[pd.DataFrame, pd.Series], System]] = {
    "scorecard in points": _scorecard,
    "scorecard, ratios and knock-outs": partial(_scorecard, as_filed=True),
    "explainable boosting machine": _boosting_machine,
    "booster, calibrated once": _calibrated_once,
    "booster, calibrated over 5 folds": partial(_plain, CalibratedClassifierCV(small_booster())),
    "soft vote of a booster and a linear model": partial(
        _plain, VotingClassifier([("trees", small_booster()), ("line", _logistic())], voting="soft")
    ),
    "regressor with a cut-off": _price,
    "booster and knock-outs": _knockouts,
    "booster on ratios": partial(_plain, booster(), derived=RATIOS),
    "linear model on ratios": partial(_plain, _logistic(), derived=RATIOS),
    "booster and a linking rule": partial(
        _plain, booster(), require=["payment_sep + payment_aug <= 0.1 * credit_limit"]
    ),
    "three tiers, the top one": partial(_tiers, [2]),
    "three tiers, the top two": partial(_tiers, [1, 2]),
}


def _credit(folder: str | None) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """Taiwan credit's training rows, its other rows with their sex, and who of the first repaid."""
    dataset = cfp.datasets.load("taiwan", folder=folder, readable=False)
    train, test = train_test_split(dataset.table, test_size=0.3, random_state=0)
    repaid = 1 * (train.pop(dataset.outcome) == dataset.favorable_label)
    return train.drop(columns="sex"), test.drop(columns=dataset.outcome), repaid


def _audit_of(
    system: System, train: pd.DataFrame, test: pd.DataFrame, count: int
) -> tuple[Callable[..., cfp.Audit], pd.DataFrame]:
    """A call that audits the first `count` people who get a no, and their rows."""
    if "derived" in system.rules:
        train, test = _with_ratios(train), _with_ratios(test)
    table = train.assign(outcome=system.labels)
    data = dice_ml.Data(dataframe=table, continuous_features=list(train), outcome_name="outcome")
    people = test[~np.isin(system.model.predict(test[train.columns]), system.favorable)][:count]
    audit = partial(
        cfp.audit,
        data,
        dice_ml.Model(model=system.model, backend="sklearn"),
        sensitive_features=["sex"],
        favorable_label=system.favorable,
        rules=cfp.Rules(immutable=FIXED, **system.rules),
        progress=False,
    )
    # The first call compiles the search.
    audit(people[:2])
    return partial(audit, people), people[train.columns]


def systems(folder: str | None, count: int = 300) -> Rows:
    """Whole audits of each system, beside the batched search. Times are processor time."""
    train, test, repaid = _credit(folder)
    for name, fit in SYSTEMS.items():
        audit, people = _audit_of(fit(train, repaid), train, test, count)
        (result, seconds), (other, slower) = cpu_timed(audit), cpu_timed(audit, search="batched")
        exact, batched = result.people, other.people
        yield {
            "system": name,
            "people": len(people),
            "proven": f"{(exact['proven_minimal'] | (exact['status'] == 'impossible')).mean():.1%}",
            "ms a person": 1_000 * seconds / len(people),
            "times faster than batched": slower / seconds,
            "batched, mean above": f"{batched['burden'].mean() / exact['burden'].mean() - 1:+.1%}",
        }


def _optbinning(card: Any, train: pd.DataFrame) -> Callable[[pd.DataFrame], bool]:
    from optbinning.scorecard import Counterfactual

    explainer = Counterfactual(card).fit(train)
    movable = [name for name in card.binning_process_.get_support(names=True) if name not in FIXED]

    def explain(person: pd.DataFrame) -> bool:
        explainer.generate(person, 1, "binary", 1, actionable_features=movable)
        return explainer.status in ("OPTIMAL", "FEASIBLE")

    return explain


def _gam_coach(model: Any, train: pd.DataFrame) -> Callable[[pd.DataFrame], bool]:
    from gamcoach import GAMCoach

    # GAM Coach still reads these under their former names.
    model.feature_names, model.feature_types = model.feature_names_in_, model.feature_types_in_
    coach = GAMCoach(model, train.to_numpy(float))
    movable = [name for name in train if name not in FIXED]

    def explain(person: pd.DataFrame) -> bool:
        found = coach.generate_cfs(person.to_numpy(float), features_to_vary=movable, verbose=0)
        return len(found.data) > 0

    return explain


def rivals(folder: str | None, count: int = 300, asked: int = 20) -> Rows:
    """Each model's own tool, on the first `asked` of the people whom we audit.

    Each tool minimises its own cost. Its time leaves out its set-up, and includes its solver's.
    """
    train, test, repaid = _credit(folder)
    tools = {
        "optbinning's `Counterfactual`": (_optbinning, System(_fitted_card(train, repaid), repaid)),
        "GAM Coach": (_gam_coach, _boosting_machine(train, repaid)),
    }
    for name, (set_up, system) in tools.items():
        audit, people = _audit_of(system, train, test, count)
        result, ours = cpu_timed(audit)
        with warnings.catch_warnings(action="ignore"):
            explain, started = set_up(system.model, train), sum(os.times()[:4])
            served = [explain(people[at : at + 1]) for at in range(asked)]
            theirs = (sum(os.times()[:4]) - started) / asked
        yield {
            "tool": name,
            "it serves": f"{sum(served)} of {asked}",
            "we prove": f"{result.people['proven_minimal'][:asked].sum()} of {asked}",
            "its ms a person": 1_000 * theirs,
            f"ours, in an audit of {len(people)}": 1_000 * ours / len(people),
            "times faster": theirs * len(people) / ours,
        }
