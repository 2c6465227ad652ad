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
from builders import audit, explainer, pipeline, wrap
from oracle import Oracle, small_world


def draw(seed):
    """A training table, rows to audit in other types, the numeric columns, rules and a model."""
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
        pipeline(train, estimator, numbers),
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


@pytest.mark.parametrize("seed", range(16))
def test_every_counterfactual_is_accepted_and_feasible_and_nobody_is_dropped(method, seed):
    train, rows, numbers, rules, fitted = world = draw(seed)
    least = audit(train, fitted, rows, numbers, rules=cfp.Rules(**rules), method=method)
    assert_promises(least, *world)
    goal = [
        {"alpha": 0.3},
        {"objective": "parity"},
        {"objective": "effectiveness"},
        {"objective": "parity", "alpha": 0.5},
    ]
    assert_promises(least.select(**goal[(seed + (method == "pymoo")) % 4]), *world)


@pytest.mark.parametrize("seed", range(100, 108))
def test_every_further_counterfactual_is_accepted_feasible_and_distinct(method, seed):
    train, rows, numbers, rules, fitted = draw(seed)
    types, oracle = train.dtypes.drop("y").to_dict(), Oracle(train, numbers, rules)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        result = explainer(
            method, train, fitted, numbers, rules=cfp.Rules(**rules)
        ).generate_counterfactuals(rows[:8], 4, 1)
    assert len(result.cf_examples_list) == 8
    for one in (one for one in result.cf_examples_list if one.status == "found"):
        new = one.final_cfs_df.drop(columns="y").astype(types)
        assert fitted.predict(new).all()
        assert oracle.feasible(one.test_instance_df.astype(types).iloc[0], new).all()
        assert not new.duplicated().any()


@pytest.mark.parametrize("seed", range(200, 204))
def test_the_order_of_rows_changes_no_figure(method, seed):
    train, rows, numbers, rules, fitted = draw(seed)
    one, other = (
        audit(
            train.sample(frac=1, random_state=order),
            fitted,
            rows.sample(frac=1, random_state=order),
            numbers,
            rules=cfp.Rules(**rules),
            method=method,
        )
        for order in (1, 2)
    )
    goal = [{}, {"alpha": 0.3}, {"objective": "parity"}, {"objective": "effectiveness"}][seed % 4]
    one, other = one.select(**goal), other.select(**goal)
    pd.testing.assert_frame_equal(one.by_group, other.by_group, check_exact=True)
    pd.testing.assert_frame_equal(one.gaps, other.gaps, check_exact=True)
    pd.testing.assert_frame_equal(one.subgroups, other.subgroups)


@pytest.mark.parametrize("seed", range(300, 306))
def test_losing_recourse_never_lowers_a_groups_awb(seed):
    train, rows, numbers, rules, fitted = draw(seed)
    options = {"sensitive_features": ["sex"], "favorable_label": 1, "rules": cfp.Rules(**rules)}
    result = cfp.audit(*wrap(train, fitted, numbers), rows, **options).select(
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


@pytest.mark.parametrize("seed", range(12))
def test_the_least_burden_its_proof_and_impossible_agree_with_brute_force(method, seed):
    table, rules = small_world(seed)
    fitted = pipeline(table, RandomForestClassifier(7, max_depth=4, random_state=0), ["a", "b"])
    oracle = Oracle(table, ["a", "b"], rules)
    accepted = oracle.grid()[lambda grid: fitted.predict(grid) == 1]
    rows = table.drop(columns="y")[:70]
    truth = pd.Series(
        {
            at: oracle.least_burden(person, accepted)
            for at, person in rows[fitted.predict(rows) == 0].iterrows()
        }
    )
    for budget in (None, 1_500, 60):
        result = audit(
            table, fitted, rows, ["a", "b"], rules=cfp.Rules(**rules), method=method, budget=budget
        )
        people = result.people
        assert np.isinf(truth[people.status == "impossible"]).all()
        assert (people.burden.fillna(np.inf) >= truth - 1e-12).all()
        np.testing.assert_allclose(
            people.burden[people.proven_minimal], truth[people.proven_minimal]
        )
        assert result.info.model_rows <= (budget or np.inf)
        if budget is None:
            assert ((people.status == "impossible") == np.isinf(truth)).all()
            assert method == "pymoo" or people.proven_minimal.equals(people.status == "found")
