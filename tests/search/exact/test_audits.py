"""The exact search as a user meets it: in audits, in DiCE's call, and on workers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import builders
import cf_fairness_plugin as cfp
from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._model.reading import read_structure
from cf_fairness_plugin._rules.words import obstacle_words
from cf_fairness_plugin._search.exact import search
from cf_fairness_plugin._search.recourse import Recourse
from worlds import World

TABLE = builders.jobs(300)
RULES = cfp.Rules(increase_only=["age"])


@pytest.fixture(scope="module", params=["trees", "linear"])
def fitted(request):
    booster = LGBMClassifier(n_estimators=15, learning_rate=0.3, verbose=-1, n_jobs=1)
    return builders.pipeline(TABLE, booster if request.param == "trees" else None)


@pytest.fixture(scope="module")
def audit(fitted):
    return builders.audit(TABLE, fitted, rules=RULES)


def test_it_is_the_default_and_says_so(audit):
    people = audit.people
    assert audit.info.search == "exact"
    assert audit.info.search_reason.endswith("was read")
    assert people.proven_minimal.all()
    assert people.lower_bound.between(people.burden / 1.001, people.burden).all()


def test_selection_does_as_well_as_after_the_batched_search(fitted):
    options = {"rules": RULES, "budget": 15_000}
    ours, theirs = (
        builders.audit(TABLE, fitted, TABLE[:80], search=name, **options)
        .select(alpha=0.3)
        .info.objective_value
        for name in ("exact", "batched")
    )
    assert ours <= theirs * 1.02


def test_further_counterfactuals_follow_the_least(audit, fitted):
    rows = TABLE.loc[audit.people.index[:3], builders.FEATURES]
    explainer = builders.explainer("counterfair", TABLE, fitted, rules=RULES)
    varied = ["age", "income", "job"]
    found = builders.found(explainer.generate_counterfactuals(rows, 3, features_to_vary=varied))
    assert len(found) == 9
    assert fitted.predict(found).all()
    assert list(found.income[::3]) == pytest.approx(list(audit.counterfactuals.income[:3]))


def test_workers_and_chunks_change_nothing(fitted, monkeypatch):
    distributed = pytest.importorskip("distributed")
    world = World.of(TABLE, fitted, TABLE[builders.FEATURES][:60], numbers=builders.NUMBERS)
    results = [world.search()]
    monkeypatch.setattr(search, "_CHUNK", 16)
    with joblib.parallel_config(backend="threading"):
        results.append(world.search(n_jobs=2))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, **options
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        results.append(world.search(n_jobs=2))
    for other in results[1:]:
        np.testing.assert_equal(vars(other.recourse), vars(results[0].recourse))


def test_the_bar_hears_of_each_person_and_an_interrupt_gets_through(fitted, monkeypatch):
    world = World.of(TABLE, fitted, TABLE[builders.FEATURES][:60], numbers=builders.NUMBERS)
    shares = []

    def note(share):
        shares.append(share)
        if share > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(search, "in_parallel", lambda _, run, jobs, *__: [run(*jobs[0], note)])
    with pytest.raises(KeyboardInterrupt):
        world.search("auto")
    assert shares == pytest.approx(np.arange(1, len(world.people) // 2 + 2) / len(world.people))


@pytest.mark.parametrize("budget", [0, 40, 2_000])
def test_a_budget_is_kept_and_proves_nothing_false(fitted, budget):
    world = World.of(TABLE, fitted, TABLE[builders.FEATURES][:90], numbers=builders.NUMBERS)
    found, free = world.search(budget=budget), world.search().recourse
    assert found.model_rows <= budget
    assert (found.recourse.lower_bound <= free.lower_bound * 1.001).all()
    assert "impossible" not in found.recourse.status


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), LogisticRegression(C=1e3)])
@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"immutable": ["a"]}, "a may not change"),
        ({"decrease_only": ["a"]}, "a may only decrease"),
        ({"max_change": {"a": 2}}, "a may change by at most 2"),
        ({"max_relative_change": {"b": 0.5}}, "b may change by at most 50%"),
        ({"bounds": {"a": (0, 4)}}, "a must lie within its bounds"),
        ({"allowed_values": {"a": [0, 2, 3]}}, "a must take one of its allowed values"),
        ({"max_features": 1}, "max_features is 1"),
        ({"immutable": ["a", "b"]}, "a may not change; b may not change"),
        ({"require": ["a <= @before.a", "b <= 9"]}, "a <= @before.a is required"),
        ({"require": ["a < b - 3"]}, "a < b - 3 is required"),
    ],
)
def test_impossible_names_the_rules_in_the_way(model, rules, words):
    table = pd.DataFrame(np.indices((10, 10, 2)).reshape(3, -1).T, columns=["a", "b", "c"])
    fitted = model.fit(table, label := (table.a + table.b > 14) * 1)
    rows = pd.DataFrame({"a": [2], "b": [2], "c": [0]})
    rules = rules | {"increase_only": ["c"]}
    found = World.of(table.assign(y=label), fitted, rows, rules, numbers=list(table)).search()
    assert found.recourse.status == ["impossible"]
    assert list(map(obstacle_words, found.obstacles)) == [words]


@pytest.mark.parametrize("width", [6, 60])
def test_a_linear_model_on_unrounded_numbers_asks_for_no_needless_change(width):
    """Under the range cost, the best features go to their limits and one more makes up the rest."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(400, width))).rename(columns="x{:02}".format)
    table = rows.assign(y=(rows @ rng.normal(size=width) > 0) * 1)
    fitted = LogisticRegression().fit(rows, table.y)
    world = World.of(table, fitted, rows[:6], builders.AUTHORS, numbers=list(rows))
    found, weight = world.search(), fitted.coef_[0]
    assert "batched" not in found.reason
    order = np.argsort(-np.abs(weight * np.ptp(rows.to_numpy(), axis=0)))
    for person, point in zip(world.people, found.recourse.points, strict=True):
        gains = weight * (np.where(weight > 0, rows.max(), rows.min()) - person)
        short = np.cumsum(gains[order]) < -(person @ weight + fitted.intercept_[0])
        assert set(np.flatnonzero(point != person)) == set(order[: short.sum() + 1])


def grid_world(model, rows, rules=None, **policy):
    """The model accepts where `a` and `b` add up to over 14."""
    table = pd.DataFrame(np.indices((10, 10, 2)).reshape(3, -1).T, columns=["a", "b", "c"])
    table["y"] = (table.a + table.b > 14) * 1
    rows = pd.DataFrame(rows, columns=["a", "b", "c"])
    if "d" in (rules or {}).get("derived", {}):
        table.insert(3, "d", table.a / (table.b + 1))
        rows["d"] = rows.a / (rows.b + 1)
    fitted = cfp.as_model(model.fit(table[list(rows)], table.y).predict_proba, 0.5, **policy)
    return World.of(table, fitted, rows, rules, numbers=list(rows))


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), LogisticRegression(C=1e3)])
@pytest.mark.parametrize(
    ("rules", "knockouts", "words"),
    [
        ({"immutable": ["c"]}, {"Flag": "c == 1", "Low": "a < 1"}, "the knock-out 'Flag' applies"),
        ({}, {"High": "a + b > 12", "Flag": "c == 1"}, "the knock-out 'High' applies"),
        ({"require": ["a + b < 99", "a * b < 30"]}, {}, "a * b < 30 is required"),
        (
            {"derived": {"d": "a / (b + 1)"}, "max_change": {"a": 2}},
            {},
            "a may change by at most 2",
        ),
    ],
)
def test_impossible_names_the_one_condition_or_limit_in_the_way(model, rules, knockouts, words):
    found = grid_world(model, [[2, 2, 1]], rules, decline_if=knockouts).search()
    assert found.recourse.status == ["impossible"]
    assert list(map(obstacle_words, found.obstacles)) == [words]


@pytest.fixture(scope="module")
def kept(fitted):
    rows = TABLE[builders.FEATURES][:60].copy()
    rows.loc[rows.index[::7], "income"] *= -1.37
    world = World.of(TABLE, fitted, rows, numbers=builders.NUMBERS)
    problem, scorer = world.problem, world.scorer
    structure = read_structure(scorer)
    return world, search.ExactSearch.of(structure, problem.space, scorer, problem.training_rows)


def test_an_answer_does_not_depend_on_who_else_is_asked_about_or_on_threads(kept):
    world, exact = kept
    with ThreadPoolExecutor(4) as pool:
        alone = Recourse.joined(list(pool.map(exact.solve, world.people[:, None])))
    np.testing.assert_equal(vars(alone), vars(exact.solve(world.people)))


def test_frozen_features_count_for_their_own_person_only(kept):
    world, exact = kept
    people, space = world.people[:8], world.problem.space
    frozen = np.arange(people.shape[1]) == np.arange(8)[:, None] % 3
    result = exact.solve(people, frozen)
    assert result.proven.all()
    for j in range(3):
        features = [replace(f, mutable=f.mutable and k != j) for k, f in enumerate(space.features)]
        due = replace(world, people=people[j::3]).search(
            space=replace(space, features=tuple(features))
        )
        assert result.burden(space, people)[j::3] == pytest.approx(
            due.recourse.burden(space, people[j::3]), rel=1e-3
        )


def test_a_misreading_of_one_rare_value_is_caught():
    table = pd.DataFrame({"x": np.arange(3_000), "y": np.arange(3_000) % 2})
    fitted = DecisionTreeClassifier().fit(table[["x"]], table.y)
    world = World.of(table, fitted, table[["x"]][:2], numbers=["x"])
    structure = read_structure(world.scorer)
    (trees,) = (score.terms for score in structure.hurdles[0].scores)
    trees.value[np.flatnonzero(trees.left < 0)[1_234]] *= -1
    with pytest.raises(Unreadable, match="does not predict"):
        search.ExactSearch.of(
            structure, world.problem.space, world.scorer, world.problem.training_rows
        )
