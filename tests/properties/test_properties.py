"""The product's promises, on seeded random tables, types, rules and models."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import (
    AUTHORS,
    Formula,
    audit,
    black_box,
    explainer,
    found,
    jobs,
    pipeline,
    rejected,
    wrap,
)
from oracle import Oracle, small_world

BUDGET = 2_500
GOALS = [
    {"alpha": 0.3},
    {"objective": "parity"},
    {"objective": "effectiveness"},
    {"objective": "parity", "alpha": 0.5},
    {"share": "actions", "max_subgroups": 2},
]


def draw(seed, method="pymoo"):
    """A training table, rows to audit in other types, the numeric columns, rules and a model.

    The exact search can read the models of even seeds.
    """
    rng, size = np.random.default_rng(seed), 260

    def pick(*options):
        return options[rng.integers(len(options))]

    columns, numbers, score = {}, [], rng.normal(size=size)
    rules = {
        "immutable": ["sex"],
        "increase_only": [],
        "decrease_only": [],
        "max_change": {},
        "bounds": {},
    }
    for j in range(rng.integers(1, 7)):
        name, kind, signal = (
            f"x{j}",
            pick("whole", "cents", "float", "text", "code", "bool"),
            rng.normal(size=size),
        )
        score += signal * rng.normal()
        if kind in ("whole", "cents", "float"):
            values = signal * 10.0 ** rng.integers(0, 4)
            columns[name] = {"whole": values.round().astype(int), "cents": values.round(2)}.get(
                kind, values
            )
            numbers.append(name)
            rule = pick(
                "immutable", "increase_only", "decrease_only", "max_change", "bounds", None, None
            )
            if rule in ("max_change", "bounds"):
                spread = float(np.ceil(values.std()))
                rules[rule][name] = spread if rule == "max_change" else (-spread, 4 * spread)
            elif rule:
                rules[rule].append(name)
        else:
            code = np.digitize(signal, [-0.5, 0.5])
            columns[name] = {"text": np.array(["u", "v", "w"])[code], "code": code * 10}.get(
                kind, code > 0
            )
    rules |= pick({}, {}, AUTHORS, {"max_features": 2})
    table = pd.DataFrame(columns | {"sex": rng.choice(["f", "m"], size), "y": (score > 0) * 1})
    estimator = pick(
        LogisticRegression(),
        LinearSVC(random_state=0),
        GaussianNB(),
        KNeighborsClassifier(4),
        DecisionTreeClassifier(max_depth=5, random_state=0),
        RandomForestClassifier(5, max_depth=4, random_state=0),
    )
    train, rows = table[:200], table[200:]
    for name in rows.columns.difference(numbers):
        rows = rows[rows[name].isin(train[name])]
    retype = pick(pd.DataFrame.copy, pd.DataFrame.convert_dtypes, lambda t: t.astype(object))
    return (
        train,
        retype(rows[rng.permutation(rows.columns)]),
        numbers,
        rules,
        (black_box if method == "pymoo" or seed % 2 else pipeline)(train, estimator, numbers),
    )


def assert_promises(result, train, rows, numbers, rules, fitted):
    oracle, features = Oracle(train, numbers, rules), train.columns.drop("y")
    clean = rows.astype(train.dtypes.to_dict())
    wronged = clean[(clean.y == 1) & (fitted.predict(clean[features]) == 0)]
    assert result.people.index.tolist() == wronged.index.tolist()
    new = result.counterfactuals.astype(train.dtypes[features].to_dict())
    assert new.index.tolist() == result.people.query("status == 'found'").index.tolist()
    assert not len(new) or fitted.predict(new).all()
    for label in new.index:
        assert oracle.feasible(wronged.loc[label], new.loc[[label]])
        assert oracle.burden(wronged.loc[label], new.loc[[label]]) == pytest.approx(
            result.people.burden[label]
        )


@pytest.mark.parametrize("seed", range(10))
def test_every_counterfactual_is_accepted_and_feasible_and_nobody_is_dropped(method, seed):
    train, rows, numbers, rules, fitted = world = draw(seed, method)
    options = {"rules": cfp.Rules(**rules), "method": method, "budget": BUDGET}
    least = audit(train, fitted, rows, numbers, **options)
    assert_promises(least, *world)
    assert_promises(least.select(**GOALS[(seed + (method == "pymoo")) % len(GOALS)]), *world)


@pytest.mark.parametrize("seed", range(100, 104))
def test_every_further_counterfactual_is_accepted_feasible_and_distinct(method, seed):
    train, rows, numbers, rules, fitted = draw(seed, method)
    types, oracle = train.dtypes.drop("y").to_dict(), Oracle(train, numbers, rules)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        result = explainer(
            method, train, fitted, numbers, rules=cfp.Rules(**rules), budget=BUDGET
        ).generate_counterfactuals(rows[:4], 3, 1)
    assert len(result.cf_examples_list) == 4
    for one in (one for one in result.cf_examples_list if one.status == "found"):
        new = one.final_cfs_df.drop(columns="y").astype(types)
        assert fitted.predict(new).all()
        assert oracle.feasible(one.test_instance_df.astype(types).iloc[0], new).all()
        assert not new.duplicated().any()


@pytest.mark.parametrize("seed", range(200, 205))
def test_the_order_of_rows_changes_no_figure(seed):
    method = "pymoo" if seed % 4 == 1 else "counterfair"
    train, rows, numbers, rules, fitted = draw(seed, method)
    one, other = (
        audit(
            train.sample(frac=1, random_state=order),
            fitted,
            rows.sample(frac=1, random_state=order),
            numbers,
            rules=cfp.Rules(**rules),
            method=method,
            budget=BUDGET,
        )
        for order in (1, 2)
    )
    goal = GOALS[seed % len(GOALS)]
    one, other = one.select(**goal), other.select(**goal)
    pd.testing.assert_frame_equal(one.by_group, other.by_group, check_exact=True)
    pd.testing.assert_frame_equal(one.gaps, other.gaps, check_exact=True)
    pd.testing.assert_frame_equal(one.subgroups, other.subgroups)


@pytest.mark.parametrize("seed", range(300, 304))
def test_losing_recourse_never_lowers_a_groups_awb(seed):
    train, rows, numbers, rules, fitted = draw(seed)
    options = {"sensitive_features": ["sex"], "favorable_label": 1, "rules": cfp.Rules(**rules)}
    result = cfp.audit(*wrap(train, fitted, numbers), rows, budget=BUDGET, **options).select(
        objective="effectiveness"
    )
    before, kept = result.by_group.awb, result.counterfactuals
    for count in reversed(range(len(kept))):
        after = cfp.accuracy_weighted_burden(
            *wrap(train, fitted, numbers), rows, kept[:count], **options
        )
        assert (after >= before).all()
        before = after
    frozen = audit(
        train, fitted, rows, numbers, rules=cfp.Rules(**rules | {"immutable": train.columns[:-1]})
    )
    np.testing.assert_allclose(frozen.by_group.awb, before)


@pytest.mark.parametrize(
    ("method", "served"),
    [
        ("counterfair", "nobody"),
        ("pymoo", "nobody"),
        ("counterfair", "everybody"),
        ("pymoo", "one person"),
    ],
)
def test_any_number_served_goes_through_selection_the_report_and_saving(method, served, tmp_path):
    table = jobs().assign(income=lambda t: t.income * np.pi, y=1)
    rules = cfp.Rules(max_change={"income": 0.01 if served == "nobody" else 400})
    rows = table[table.income < 250][: 1 if served == "one person" else 12]
    least = audit(table, Formula("income > 260"), rows, rules=rules, method=method, budget=3_000)
    for result in (least, *(least.select(**goal) for goal in GOALS)):
        assert (result.people.status == "found").tolist() == [served != "nobody"] * len(rows)
    result.save(tmp_path / "audit.json")
    again = cfp.Audit.load(tmp_path / "audit.json")
    pd.testing.assert_frame_equal(again.people, result.people)
    assert str(again) == str(result)
    again.to_html(tmp_path / "report.html")
    assert "</html>" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(400, 404))
def test_a_single_query_is_served_or_told_why_not(method, seed):
    """Brute force says which of the two is right, and each world has someone of either kind."""
    table, rules = small_world(seed)
    rules |= {"max_change": {"a": 1, "b": 1}, "immutable": ["sex", "kind"], "overshoot": 0}
    fitted = black_box(table, DecisionTreeClassifier(max_depth=3, random_state=0), ["a", "b"])
    oracle, queries = Oracle(table, ["a", "b"], rules), rejected(table, fitted, 40)
    accepted = rejected(oracle.grid().assign(y=0), fitted, None, label=0)
    reachable = queries.apply(lambda person: oracle.feasible(person, accepted).any(), axis=1)
    dice = explainer(method, table, fitted, ["a", "b"], rules=cfp.Rules(**rules))
    new = found(dice.generate_counterfactuals(query := queries[reachable][:1], 1))
    assert fitted.predict(new).tolist() == [1]
    assert oracle.feasible(query.iloc[0], new).all()
    with pytest.raises(cfp.InputError, match=r"No counterfactuals.*the model rejects everything"):
        dice.generate_counterfactuals(queries[~reachable][:1], 1)
