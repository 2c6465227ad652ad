"""No point, bound or proof of the exact search is wrong, by enumeration."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import builders
import cf_fairness_plugin as cfp
from cf_fairness_plugin._prepare import prepare
from cf_fairness_plugin._rules.counting import counting_changes
from cf_fairness_plugin._search.exact import solver
from oracle import Oracle
from worlds import (
    FAMILIES,
    LIGHT,
    NUMBERS,
    SYSTEMS,
    World,
    check_against_enumeration,
    random_policy,
    random_table,
    random_world,
)

BOTH = {
    "trees": LGBMClassifier(n_estimators=12, learning_rate=0.4, **LIGHT),
    "linear": LogisticRegression(),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(2))
def test_random_models_pipelines_and_rules(family, seed):
    world = random_world(seed, family)
    assert check_against_enumeration(world).recourse.proven.all()


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("seed", range(3))
def test_random_policies_on_ratios_behind_knockouts_and_requirements(system, seed):
    if library := {"scorecard": "optbinning", "ebm": "interpret"}.get(system):
        pytest.importorskip(library)
    assert "batched" not in check_against_enumeration(random_policy(seed, system, 4)).reason


@pytest.mark.parametrize("family", ["lightgbm", "logistic"])
def test_a_cost_that_counts_steps(family):
    world = random_world(1, family, 8)
    space = counting_changes(world.problem.space, world.problem.codec, {"a": 2, "b": 0.3})
    assert check_against_enumeration(world, space).recourse.proven.all()


@pytest.mark.parametrize("rules", [{}, {"cost": "range"}, {"overshoot": 2, "max_features": 2}])
def test_a_noisy_booster_under_which_most_accepted_points_do_not_hold(rules):
    """These searches are long enough to prune the trees, and to try witnesses on other boxes."""
    rng, names = np.random.default_rng(0), list("abc")
    rows = pd.DataFrame(rng.integers(0, 22, (1_500, 3)), columns=names)
    table = rows.assign(y=(rows.sum(axis=1) + rng.normal(0, 25, len(rows)) > 45) * 1)
    model = LGBMClassifier(n_estimators=40, learning_rate=0.4, **LIGHT | {"num_leaves": 12})
    world = World.of(table, model.fit(rows, table.y), rows[:25], rules, numbers=names)
    assert check_against_enumeration(world).recourse.proven.all()


@pytest.mark.parametrize("seed", range(3))
def test_a_value_that_may_not_stay_and_may_move_either_way(seed):
    rows = pd.DataFrame(np.indices((12, 12)).reshape(2, -1).T, columns=["a", "b"])
    table = rows.assign(y=(np.random.default_rng(seed).random(len(rows)) < 0.4) * 1)
    tree = DecisionTreeClassifier(random_state=0).fit(rows, table.y)
    others = {"permitted_range": {"a": [*range(5), *range(6, 12)]}}
    data, model = builders.wrap(table, tree, ["b"], others)
    people, rules = rows[rows.a == 5], cfp.Rules(ordinal={"a": list(range(12))})
    problem = prepare(data, people, rules, argument="rows").with_model(model, data)
    problem = problem.read("rows", people)
    scorer = problem.model_with_target(1, None)
    world = World(problem, scorer, problem.rows[~scorer.accepts(problem.rows)])
    assert check_against_enumeration(world).recourse.proven.all()


def test_a_linear_model_on_amounts_with_hundreds_of_distinct_values():
    """The percentile cost bends at each value, and the bound skips those off its convex hull."""
    rng, names = np.random.default_rng(0), list("ab")
    amounts = np.column_stack([rng.beta(2, 3, 900) * 700, rng.beta(3, 2, 900) * 90])
    rows = pd.DataFrame(amounts.astype(int), columns=names)
    table = rows.assign(y=(rows.a / 140 - rows.b / 18 + rng.normal(size=900) > -0.5) * 1)
    model = LogisticRegression().fit(rows, table.y)
    for target in (0, 1):
        world = World.of(table, model, rows[:12], {"overshoot": 0}, target, numbers=names)
        assert check_against_enumeration(world).recourse.proven.all()


def test_a_linear_model_on_hundreds_of_unrounded_features_is_proven():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(1_500, 200))).add_prefix("x")
    table = rows.assign(y=(rows @ (1 / np.sqrt(np.arange(1, 201))) > 1) * 1)
    model = LogisticRegression().fit(rows, table.y)
    found = World.of(table, model, rows[:5], numbers=list(rows)).search()
    assert len(found.recourse.proven)
    assert found.recourse.proven.all()
    assert "left open" not in found.reason


CAPS = [
    ["a <= @before.a + 2", "b > @before.c / 10 - 0.2"],
    ["@before.b * 20 + 6 > a", "`c` >= @before.c"],
    ["a >= 5", "a < 9", "@before.`b` + 0.1 >= b"],
]


@pytest.mark.parametrize("family", ["forest", "lightgbm", "xgboost", "logistic"])
@pytest.mark.parametrize("seed", range(len(CAPS)))
def test_a_requirement_that_caps_one_number_leaves_no_gap(family, seed):
    found = check_against_enumeration(random_world(seed, family, 8, CAPS[seed]))
    assert found.recourse.proven.all()
    assert "batched" not in found.reason


def plain_world(kind, rules, seed=0, **columns):
    table = random_table(np.random.default_rng(seed))
    table = table.assign(b=table.b.astype(float).round(1)).assign(**columns, y=(table.y > 0) * 1)
    numbers = [*NUMBERS, *(name for name in columns if table[name].dtype.kind in "if")]
    fitted = builders.pipeline(table, BOTH[kind], numbers)
    return World.of(table, fitted, table.drop(columns="y")[:10], rules, numbers=numbers)


BANDS = {a: "xyz"[a // 4] for a in range(12)}
FIXED = ["d", "kind", "level"]


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    ("column", "rules"),
    [
        (lambda t: (t.a - 5) ** 2, {"derived": {"d": "(a - 5) ** 2"}}),
        (lambda t: t.a.map(BANDS), {"derived": {"d": f"a.map({BANDS})"}}),
        (lambda t: t.a * t.c, {"derived": {"d": "a * c"}, "immutable": ["a", "c"]}),
        (lambda t: t.a * t.c, {"derived": {"d": "a * c"}, "bounds": {"d": (-10, 12)}}),
        (lambda t: t.a * t.c, {"derived": {"d": "a * c"}, "immutable": ["d"]}),
        (lambda t: t.a * t.c, {"derived": {"d": "a * c"}, "allowed_values": {"d": [0, 6, 12]}}),
        (lambda t: t.a * t.c, {"require": ["(a + c) % 3 == 0"], "immutable": FIXED}),
        (lambda t: t.a * t.c, {"require": ["a + c > 99"], "immutable": FIXED}),
    ],
)
def test_rules_in_text_that_link_features_leave_no_gap(kind, column, rules):
    found = check_against_enumeration(plain_world(kind, rules, d=column))
    assert found.recourse.proven.all()
    assert "batched" not in found.reason


def product(rows):
    """It reads `c` only for a value of `a` that nobody has, where no probe would look."""
    rare = rows["a"] == 13
    return rows["a"].mask(rare, -9 * rows["c"]) if rare.any() else rows["a"]


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    "rules",
    [
        {"derived": {"d": product}, "bounds": {"a": (0, 13)}, "overshoot": 0},
        {"require": [lambda rows: (rows.a + rows.c) % 3 == 0], "immutable": FIXED},
        {"require": ["sin(a + c) > 0.5"], "immutable": FIXED},
    ],
)
def test_bounds_stay_true_under_rules_that_cannot_be_bounded(kind, rules):
    check_against_enumeration(plain_world(kind, rules, d=lambda t: t.a), budget=8_000)


@pytest.mark.parametrize("kind", BOTH)
def test_bounds_stay_true_when_work_runs_out(kind, monkeypatch):
    monkeypatch.setattr(solver, "VISITS", 400)
    world = plain_world(kind, {"overshoot": 0})
    found, batched = check_against_enumeration(world), world.search("batched").recourse
    burden = world.problem.space.burden
    assert "left open" in found.reason
    assert (
        burden(world.people, found.recourse.points) <= burden(world.people, batched.points)
    ).all()


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    "rules",
    [{"max_features": 2, "steps": {"a": 2}}, {"cost": "range", "max_relative_change": {"a": 0.5}}],
)
def test_an_audit_agrees_with_the_independent_definitions(kind, rules):
    table = random_table(np.random.default_rng(1)).drop(columns="level")
    table = table.assign(b=(table.b * 10).round().astype(int), y=(table.y > 0) * 1)
    fitted, rules = builders.pipeline(table, BOTH[kind], NUMBERS), rules | {"immutable": ["kind"]}
    rows = table[:30].assign(y=1)
    audit = builders.audit(
        table, fitted, rows, NUMBERS, sensitive_features=["kind"], rules=builders.cfp.Rules(**rules)
    )
    oracle = Oracle(table, NUMBERS, rules)
    grid = oracle.grid()
    accepted = fitted.predict(grid) == 1
    for at, burden in audit.people.burden[audit.people.holds].items():
        person = rows.loc[at]
        points = grid[accepted & oracle.feasible(person, grid)]
        points = points[oracle.holds(person, points, grid[~accepted])]
        assert burden == pytest.approx(oracle.burden(person, points).min(), rel=1e-4)
    assert audit.people.holds.sum() > 5


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(max_depth=3),
        RandomForestClassifier(4, max_depth=3, random_state=0),
        HistGradientBoostingClassifier(max_iter=3, learning_rate=1, max_depth=2),
        LGBMClassifier(n_estimators=3, learning_rate=1, max_depth=2, verbose=-1, n_jobs=1),
        XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1),
        LogisticRegression(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_people_on_and_beside_a_threshold(model, scaled, dtype):
    """The model's edge is found by halving, and people stand a few bits short of it."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(40, 3, 200).astype(dtype)})
    fitted = make_pipeline(StandardScaler() if scaled else None, model).fit(table, table.x > 40.7)
    low, high = np.array([36, 45], dtype)
    while np.nextafter(low, high) < high:
        middle = low / 2 + high / 2
        low, high = (
            (low, middle) if fitted.predict(pd.DataFrame({"x": [middle]}))[0] else (middle, high)
        )
    rows = pd.DataFrame(
        {"x": [low, np.nextafter(low, -low), low - low / 2**20, low - 1]}, dtype=dtype
    )
    world = World.of(table.assign(y=table.x > 40.7), fitted, rows, builders.AUTHORS, numbers=["x"])
    result = world.search().recourse
    least = world.problem.space.burden(world.people, np.array([[float(high)]]))
    assert result.found.all()
    assert world.scorer.accepts(result.points).all()
    assert (result.lower_bound <= least * (1 + 1e-9)).all()
    assert result.proven[-1]
    burden = world.problem.space.burden(world.people, result.points)
    last_bit = world.problem.space.burden(np.array([float(low)]), np.array([float(high)]))
    assert burden[result.proven] == pytest.approx(least[result.proven], rel=1e-3, abs=last_bit)


@pytest.mark.parametrize("target", [0, 1])
def test_a_scorecard_whose_points_can_tie_with_its_cut_off(target):
    table = random_table(np.random.default_rng(2)).drop(columns=["b", "level"])
    table["y"] = (table.y > 0) * 1
    steps = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    fitted = make_pipeline(steps, LogisticRegression()).fit(table.drop(columns="y"), table.y)
    fitted[-1].coef_, fitted[-1].intercept_ = np.array([[0.0, 2, 4, -2, 1, -2]]), np.array([-6.0])
    rows = table.drop(columns="y")[:10]
    world = World.of(table, fitted, rows, target=target, numbers=["a", "c"])
    found = check_against_enumeration(world)
    assert found.recourse.proven.all()
    assert "batched" not in found.reason


@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize("seed", range(2))
def test_the_model_says_which_way_a_tie_goes(seed, target):
    """The boundary of this machine lies on 3, and its own rounding decides there."""
    table = pd.DataFrame({"x": np.random.default_rng(seed).choice([0, 1, 2, 4, 5], 200)})
    fitted = SVC(kernel="linear").fit(table, label := (table.x >= 4) * 1)
    rules = {"max_change": {"x": 1}, "steps": {"x": 1}}
    world = World.of(table.assign(y=label), fitted, table[:20], rules, target, numbers=["x"])
    assert check_against_enumeration(world).recourse.proven.all()


@pytest.mark.parametrize("target", [0, 1])
def test_advice_does_not_hold_across_a_leaf_that_ties_and_is_rejected(target):
    table = pd.DataFrame({"x": np.repeat(np.arange(100), 10)})
    label = np.where(table.x >= 40, target, 1 - target)
    label[610:615] = 1 - target
    fitted = DecisionTreeClassifier().fit(table, label)
    world = World.of(table.assign(y=label), fitted, table[:1], target=target, numbers=["x"])
    # An even vote goes to the first class.
    assert check_against_enumeration(world).recourse.points.item() == [40, 62][target]
