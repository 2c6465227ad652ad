"""The exact search as a user meets it: in audits, in DiCE's call, and on workers."""

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import builders
import cf_fairness_plugin as cfp
from cf_fairness_plugin._core.compiled import compiled
from cf_fairness_plugin._search.exact import search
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
    assert found.obstacles == (words,)


@pytest.mark.parametrize("width", [6, 60])
def test_a_linear_model_on_unrounded_numbers_asks_for_no_needless_change(width):
    """Under the range cost, the best features go to their limits and one more makes up the rest."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(400, width))).add_prefix("x")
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


def test_a_kernel_compiles_where_it_cannot_be_cached():
    assert compiled(eval("lambda x: x + 1"))(1) == 2
