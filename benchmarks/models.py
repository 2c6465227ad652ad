"""The search for a fairer model against fairlearn, and how often a model is called fairer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import dice_ml
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cpu_timed
from cf_fairness_plugin._alternatives import paired
from cf_fairness_plugin._core.groups import Groups

RUNS = 400
PEOPLE = 1_500
SEARCHES = 100
TABLES = {"adult_raw": "sex", "dutch": "Sex", "compas": "Race"}
BOUNDS = (0.08, 0.06, 0.04)
"""fairlearn's limits on the distance of each group's approval rate from everyone's."""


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
                [("approval_rate", "awb")],
            )
            narrower += (gaps[["trend", "relative_trend"]] == "narrower").all(axis=1).any()
        yield {
            "sensitive feature": name,
            "runs": RUNS,
            "with a model that narrows a gap": f"{narrower / RUNS:.1%}",
        }


def against_fairlearn(folder: str | None) -> Rows:
    """Each of fairlearn's models, and our accuracy at the same approval rate and the same gap.

    Both are trained on half of the rows, and judged on a quarter that neither has seen. A lottery
    among models is judged by its expected decisions. Our points are the search's candidates with
    weights, fitted again from their record, and a line joins neighbours. Our seconds for a point
    are those of the whole search, with its folds, checks and test, over its number of candidates.
    """
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient, GridSearch

    for name, feature in TABLES.items():
        train, holdout, fresh = _split(_coded(name, feature, folder))
        rows, estimator = train.drop(columns=["g", "y"]), _booster()
        search, seconds = cpu_timed(_search, clone(estimator).fit(rows, train.y), train, holdout)
        path = search.candidates[search.candidates["left_out"].map(len) == 0]
        timed = [
            cpu_timed(_scores, estimator, train, fresh, own)
            for own in path.sort_values("strength").shifts
        ]
        scores, one_fit = [own for own, _ in timed], float(np.mean([taken for _, taken in timed]))
        peers, unseen = {}, fresh[list(rows)]
        for bound in BOUNDS:
            peer = ExponentiatedGradient(estimator, DemographicParity(difference_bound=bound))
            taken = cpu_timed(peer.fit, rows, train.y, sensitive_features=train.g)[1]
            peers[f"ExponentiatedGradient, {bound}"] = peer._pmf_predict(unseen)[:, 1], taken
        grid = GridSearch(estimator, DemographicParity(), grid_size=13, grid_limit=0.3)
        taken = cpu_timed(grid.fit, rows, train.y, sensitive_features=train.g)[1] / grid.grid_size
        plain = _figures(scores[0] >= 0.5, fresh)["gap"]
        for at, one in enumerate(grid.predictors_):
            if 0 < _figures(approved := one.predict(unseen), fresh)["gap"] / plain < 0.95:
                peers[f"GridSearch, point {at}"] = approved, taken
        for peer, (approved, taken) in peers.items():
            theirs = _figures(approved, fresh)
            ours = pd.DataFrame(_figures(_top(own, theirs["approves"]), fresh) for own in scores)
            # The path is followed until it has closed the gap.
            ours["left"] = ours["gap"] / plain
            ours = ours[(ours["left"].shift(fill_value=1) > 0).cummin()].sort_values("left")
            same = np.interp(theirs["gap"] / plain, ours["left"], ours["accuracy"], left=np.nan)
            yield {
                "table": f"{name}, gap {abs(plain):.1%}",
                "peer": peer,
                "approves": f"{theirs['approves']:.1%}",
                "gap": f"{abs(theirs['gap']):.1%}",
                "their accuracy": f"{theirs['accuracy']:.2%}",
                "ours": "not reached" if np.isnan(same) else f"{same:.2%}",
                "their s a point": taken,
                "our s a fit": one_fit,
                "our s a point": seconds / len(search.candidates),
            }


def on_fresh_people(folder: str | None) -> Rows:
    """What the model that is offered does on people whom the search never saw."""
    adult = _coded("adult_raw", "sex", folder)
    fixed = ["age", "workclass", "marital_status", "occupation", "relationship", "native_country"]
    cases = [
        ("Adult", adult, _booster(), fixed, narrow) for narrow in ("approval_rate", "fnr", "awb")
    ]
    cases.append(("planted proxy", _planted(32_000, 0), LogisticRegression(), ["area"], "awb"))
    for name, table, estimator, immutable, narrow in cases:
        train, holdout, fresh = _split(table)
        champion = estimator.fit(train.drop(columns=["g", "y"]), train.y)
        rules = cfp.Rules(immutable=immutable)
        search, seconds = cpu_timed(_search, champion, train, holdout, narrow=narrow, rules=rules)
        columns = ["adverse_impact_ratio", "awb_gap", "approval_rate", "accuracy", "auc"]
        row = dict.fromkeys(columns, "none offered")
        if search.estimator is not None:
            models = {"champion": champion, "found": search.estimator}
            result = cfp.compare_models(_data(train), models, fresh, rules=rules, **_OPTIONS).table
            row = {column: "{:.3f} to {:.3f}".format(*result[column]) for column in columns}
        yield {"table": name, "narrow": narrow, **row, "s": seconds}


def false_offers(folder: str | None) -> Rows:
    """How often a search offers a model where the groups are drawn by lot."""
    for name, shares in (("a coin flip", [0.5, 0.5]), ("a die", [1 / 6] * 6)):
        offers = 0
        for seed in range(SEARCHES):
            lots = np.random.default_rng(seed).choice(len(shares), 4_000, p=shares)
            table = _planted(4_000, SEARCHES + seed).assign(g=lots)
            train, holdout = table[:2_000], table[2_000:]
            champion = LogisticRegression().fit(train.drop(columns=["g", "y"]), train.y)
            offers += _search(champion, train, holdout).estimator is not None
        yield {"groups": name, "searches": SEARCHES, "offer a model": f"{offers / SEARCHES:.1%}"}


_OPTIONS: dict[str, Any] = {"sensitive_features": ["g"], "favorable_label": 1, "progress": False}


def _booster() -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(random_state=0, verbose=-1, n_jobs=1)


def _coded(name: str, feature: str, folder: str | None) -> pd.DataFrame:
    """A published table as numbers, with the group `g`, the label `y` and no sensitive column."""
    dataset = cfp.datasets.load(name, folder=folder)
    table = dataset.table
    rows = table.drop(columns=list({dataset.outcome, feature, *dataset.sensitive_features}))
    codes = {
        column: pd.factorize(rows[column])[0] for column in rows.select_dtypes(exclude="number")
    }
    label = 1 * (table[dataset.outcome] == dataset.favorable_label)
    return rows.assign(**codes, g=table[feature].astype(str), y=label)


def _planted(rows: int, seed: int) -> pd.DataFrame:
    """One group's labels are worse at the same income and debt, and `area` gives the group away."""
    rng = np.random.default_rng(seed)
    behind = rng.random(rows) < 0.4
    income, debt = rng.normal(50, 15, rows).round(1), rng.uniform(0, 30, rows).round(1)
    area = (rng.normal(size=rows) + 4 * behind).round(1)
    label = (income - debt - 32) / 10 - 1.2 * behind + rng.logistic(size=rows) > 0
    return pd.DataFrame({"income": income, "debt": debt, "area": area, "g": behind, "y": 1 * label})


def _split(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    table, count = table.sample(frac=1, random_state=0), len(table)
    return table[: count // 2], table[count // 2 : 3 * count // 4], table[3 * count // 4 :]


def _data(train: pd.DataFrame) -> Any:
    rows = train.drop(columns="g")
    return dice_ml.Data(dataframe=rows, continuous_features=list(rows)[:-1], outcome_name="y")


def _search(champion: Any, train: pd.DataFrame, holdout: pd.DataFrame, **options: Any) -> Any:
    tables = {"train": train, "holdout": holdout}
    return cfp.find_fairer_model(_data(train), champion, **tables, **_OPTIONS, **options)


def _scores(estimator: Any, train: pd.DataFrame, fresh: pd.DataFrame, shifts: Any) -> Any:
    """The scores on fresh people of the candidate with these shifts."""
    gain = 2 * train.y - 1 + train.g.map(lambda group: shifts.get(("g", group), 0))
    rows, weights = train.drop(columns=["g", "y"]), gain.abs() / gain.abs().mean()
    fitted = clone(estimator).fit(rows, 1 * (gain > 0), sample_weight=weights)
    return fitted.predict_proba(fresh[list(rows)])[:, 1]


def _top(scores: Any, share: float) -> Any:
    """Each row's chance of being among this share of the highest scores. Ties share the places."""
    above, reaching = (pd.Series(-scores).rank(method=way).to_numpy() for way in ("min", "max"))
    return np.clip((share * len(scores) - above + 1) / (reaching - above + 1), 0, 1)


def _figures(approved: Any, people: pd.DataFrame) -> dict[str, float]:
    """The figures of decisions, or of each person's chance of approval, for two groups."""
    chance = pd.Series(1.0 * approved, people.index)
    one, other = chance.groupby(people.g).mean()
    accuracy = chance.where(people.y == 1, 1 - chance).mean()
    return {"approves": chance.mean(), "gap": one - other, "accuracy": accuracy}
