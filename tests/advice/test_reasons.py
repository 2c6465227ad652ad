"""Reasons, against Shapley values that are enumerated from the user's own model."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import FEATURES, NUMBERS, audit, jobs, pipeline, wrap

TABLE = jobs(600)
NATIVE = TABLE.astype({"job": "category", "sex": "category"}).assign(
    income=TABLE.income.mask(TABLE.index % 7 == 0)
)


def enumerated(score, accepted, table, person):
    """One person's Shapley values against the 100 accepted rows with the lowest scores."""
    features, rows = list(person), table[accepted].drop(columns="y")
    background = rows.iloc[np.argsort(score(rows), kind="stable")[:100]]
    sets = [s for n in range(len(features) + 1) for s in itertools.combinations(features, n)]
    own = person.iloc[[0] * 100].set_axis(background.index)
    mixed = pd.concat([background.assign(**{name: own[name] for name in s}) for s in sets])
    worth = dict(zip(map(frozenset, sets), score(mixed).reshape(-1, 100).mean(axis=1), strict=True))
    return {
        name: sum(
            (worth[s | {name}] - worth[s]) / (len(features) * math.comb(len(features) - 1, len(s)))
            for s in worth
            if name not in s
        )
        for name in features
    }


def boosted(table):
    model = LGBMClassifier(n_estimators=25, min_child_samples=5, min_data_per_group=5, verbose=-1)
    return model.fit(table[FEATURES], table.y)


@pytest.mark.parametrize("kind", ["linear", "forest", "native", "function"])
def test_effects_are_the_shapley_values_of_the_users_own_features(kind):
    table = NATIVE if kind == "native" else TABLE
    if kind == "forest":
        fitted = pipeline(table, RandomForestClassifier(30, max_depth=7, random_state=0))
    else:
        fitted = boosted(table) if kind == "native" else pipeline(table)

    def score(rows):
        if kind == "forest":
            return fitted.predict_proba(rows)[:, 1] - 0.5
        if kind == "native":
            return fitted.predict(rows, raw_score=True)
        own = fitted.decision_function(rows)
        return own if kind == "linear" else own + (rows.age * rows.income * (rows.sex == "m")) / 1e4

    def scores(rows):
        return np.asarray(score(rows))

    data, model = wrap(table, fitted)
    model = cfp.as_model(scores, cutoff=0) if kind == "function" else model
    accepted = scores(table[FEATURES]) > 0
    rows = table[FEATURES][:30]
    found = cfp.reasons(data, model, rows, favorable_label=1)
    assert found.index.unique("person").tolist() == rows.index[~accepted[:30]].tolist()
    for person in found.index.unique("person")[:5]:
        values = enumerated(scores, accepted, table, rows.loc[[person]])
        due = sorted((name for name in values if values[name] < -1e-9), key=values.get)
        assert found.loc[person].feature.tolist() == due
        assert found.loc[person].effect.tolist() == pytest.approx([values[name] for name in due])


def test_a_scorecards_effects_are_the_points_that_a_person_lacks():
    optbinning = pytest.importorskip("optbinning")
    from sklearn.linear_model import LogisticRegression

    table = TABLE[[*NUMBERS, "y"]]
    scale = {"scaling_method": "min_max", "scaling_method_params": {"min": 300, "max": 850}}
    card = optbinning.Scorecard(
        optbinning.BinningProcess(NUMBERS), LogisticRegression(), reverse_scorecard=True, **scale
    ).fit(table[NUMBERS], table.y)
    points = card.score(table[NUMBERS])
    model = cfp.as_model(card.score, 600)
    found = cfp.reasons(wrap(table, card)[0], model, table[:20], favorable_label=1, top=2)
    both = found.effect.groupby("person").agg(["sum", "size"]).query("size == 2")["sum"]
    assert len(both)
    usual = np.sort(points[points >= 600])[:100].mean()
    assert both.tolist() == pytest.approx((points[both.index] - usual).tolist())


def test_knockouts_come_first_and_reasons_speak_the_users_words():
    policy = cfp.as_model(
        lambda rows: rows.income + 30.0 * (rows.job == "manager"),
        cutoff=70,
        decline_if={"Too young": "age < 25", "Low pay for age": "income < age / 2"},
    )
    rows = pd.DataFrame(
        {"age": [22, 50, 30], "income": [10.5, 99, 90], "job": "clerk", "sex": "f"}, list("pqr")
    )
    data, labels = wrap(TABLE, object())[0], {"income": "Yearly pay", "race": "Not a column here"}
    found = cfp.reasons(data, policy, rows, favorable_label=1, labels=labels)
    assert found.reason.to_dict() == {
        ("p", 1): "Too young",
        ("p", 2): "Low pay for age",
        ("p", 3): "Yearly pay is low (10.50)",
        ("p", 4): "job is clerk",
    }
    assert found.feature.tolist() == ["age", "age, income", "income", "job"]
    assert found.value.tolist() == [22, None, 10.5, "clerk"]
    assert found.effect.isna().tolist() == [True, True, False, False]


def test_a_reason_gives_the_persons_own_value_where_training_has_rounder_ones():
    policy = cfp.as_model(lambda rows: -1.0 * rows.age, cutoff=-30)
    rows = TABLE[:2].assign(age=[45.5, 52_345.2])
    found = cfp.reasons(wrap(TABLE, object())[0], policy, rows, favorable_label=1)
    assert found.reason.tolist() == ["age is high (45.5)", "age is high (52,345)"]


def test_a_tree_with_pure_leaves_gives_effects_in_probability():
    table = TABLE.assign(y=1 * (TABLE.age > 40))
    data, model = wrap(table, pipeline(table, DecisionTreeClassifier()))
    found = cfp.reasons(data, model, table[table.y == 0][:1], favorable_label=1)
    assert found.effect.tolist() == pytest.approx([-1])


def test_a_special_value_is_called_a_code():
    table = TABLE.assign(income=TABLE.income.mask(TABLE.index % 9 == 0, -9999))
    policy = cfp.as_model(lambda rows: rows.income, cutoff=50)
    rules = cfp.Rules(special_values={"income": [-9999]})
    found = cfp.reasons(wrap(table, object())[0], policy, table[:1], favorable_label=1, rules=rules)
    assert found.reason.tolist() == ["income has the code -9999"]


def test_a_black_box_gives_a_person_the_same_reasons_in_any_company_and_order():
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(9)]
    table = pd.DataFrame(rng.normal(size=(300, 9)).round(2), columns=names)
    table["y"] = (table.sum(axis=1) > 0) * 1
    fitted = KNeighborsClassifier(15).fit(table[names], table.y)
    whole = cfp.reasons(*wrap(table, fitted, names), table[:8], favorable_label=1)
    last = whole.index.unique("person")[-1]
    alone = cfp.reasons(*wrap(table[::-1], fitted, names), table.loc[[last]], favorable_label=1)
    pd.testing.assert_frame_equal(whole.loc[last], alone.loc[last])


def test_a_one_hot_group_is_one_reason():
    wide = pd.get_dummies(TABLE.drop(columns="sex"), columns=["job"])
    rules = cfp.Rules(one_hot=[["job_clerk", "job_manager", "job_smith"]])
    model = cfp.as_model(lambda rows: 1.0 * rows.job_manager + rows.income / 1e3, cutoff=1)
    found = cfp.reasons(wrap(wide, model)[0], model, wide[:9], favorable_label=1, rules=rules)
    assert set(found.xs(1, level="rank").feature) == {"job"}
    assert set(found.xs(1, level="rank").value) == {"job_clerk", "job_smith"}


def test_an_audit_gives_the_same_reasons_and_saves_them(tmp_path):
    fitted = pipeline(TABLE)
    result = audit(TABLE, fitted, TABLE[:80], rules=cfp.Rules(min_probability=0.7))
    own = cfp.reasons(*wrap(TABLE, fitted), TABLE[:80], favorable_label=1)
    pd.testing.assert_frame_equal(result.reasons(), own)
    declined = TABLE.index[:80][fitted.predict(TABLE[:80]) == 0]
    assert own.index.unique("person").tolist() == declined.tolist() != result.people.index.tolist()
    affected = own[own.index.isin(result.people.index, level="person")]
    pd.testing.assert_frame_equal(result.reasons(affected_only=True), affected)
    result.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    pd.testing.assert_frame_equal(*(a.reasons(top=2, affected_only=True) for a in (loaded, result)))
    with pytest.raises(cfp.InputError, match="affected_only=True"):
        loaded.reasons()
    with pytest.raises(cfp.InputError, match="top=5"):
        loaded.reasons(top=5)


def test_an_audit_is_still_saved_after_its_model_is_refitted(tmp_path):
    fitted = pipeline(TABLE)
    result = audit(TABLE, fitted, TABLE[:80])
    fitted.fit(TABLE[FEATURES], 1 - TABLE.y)
    with pytest.raises(cfp.ModelError):
        result.reasons()
    result.save(tmp_path / "audit.json")
    with pytest.raises(cfp.InputError, match="no reasons"):
        cfp.Audit.load(tmp_path / "audit.json").reasons()
    assert "the model failed or changed its answers after the audit" in result.to_html()


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(max_depth=3), KNeighborsClassifier()])
def test_tied_scores_give_the_same_reasons_however_the_table_is_encoded(estimator):
    rng = np.random.default_rng(0)
    extra = {f"n{at}": rng.integers(0, 9, len(TABLE)) for at in range(4)}
    table, numbers = TABLE.assign(**extra), [*NUMBERS, *extra]
    fitted = pipeline(table, estimator, numbers)
    rows = table[:12].drop(columns="y")
    expected = cfp.reasons(*wrap(table, fitted, numbers), rows, favorable_label=1)
    turned = wrap(table.iloc[::-1, ::-1], fitted, numbers[::-1])
    rules = cfp.Rules(ordinal={"job": ["smith", "clerk", "manager"]})
    assert len(expected)
    pd.testing.assert_frame_equal(
        cfp.reasons(*turned, rows, favorable_label=1, rules=rules), expected
    )


def test_an_audit_refuses_a_refit_that_changes_scores_and_no_decision(tmp_path):
    fitted = pipeline(TABLE)
    result = audit(TABLE, fitted, TABLE[:60])
    fitted[-1].coef_, fitted[-1].intercept_ = 2 * fitted[-1].coef_, 2 * fitted[-1].intercept_
    calls = result.reasons, result.select, lambda: cfp.shap_context(result)
    for call in (*calls, lambda: result.match(TABLE[:5])):
        with pytest.raises(cfp.ModelError, match="changed since this audit"):
            call()
    result.save(tmp_path / "audit.json")
    with pytest.raises(cfp.InputError, match="saved with no reasons"):
        cfp.Audit.load(tmp_path / "audit.json").reasons()
