"""Inputs on which DiCE's own methods fail. Both of ours must give the right value.

They read their input through the same code, so tests of that alone run on one of them.
"""

from functools import cache

import dice_ml
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import cf_fairness_plugin as cfp
from builders import (
    FEATURES,
    NUMBERS,
    Formula,
    black_box,
    explainer,
    found,
    global_random_state,
    jobs,
    pipeline,
    rejected,
    wrap,
)
from oracle import Oracle

ONE = "counterfair"
TABLE = jobs()
MODEL = pipeline(TABLE)
QUERIES = rejected(TABLE, MODEL)


@cache
def plain():
    return generate(ONE)


def generate(method, table=TABLE, fitted=MODEL, queries=None, **options):
    queries = rejected(table, fitted) if queries is None else queries
    options = {"total_CFs": 1, "desired_class": 1} | options
    return found(explainer(method, table, fitted).generate_counterfactuals(queries, **options))


@pytest.mark.parametrize(
    "estimator",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.8),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
        TunedThresholdClassifierCV(LogisticRegression(), scoring="f1"),
        KNeighborsClassifier(4),
        LinearSVC(),
        RidgeClassifier(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_predict_decides_and_the_change_is_no_larger_than_it_needs(method, estimator):
    fitted = (black_box if method == "pymoo" else pipeline)(TABLE, estimator)
    queries = rejected(TABLE, fitted, 50).query("income < 45")[:4]
    queries = queries[fitted.predict(queries.assign(income=99.0)) == 1]
    new = generate(method, fitted=fitted, queries=queries, features_to_vary=["income"])
    assert fitted.predict(new).tolist() == [1] * len(queries) != []
    assert fitted.predict(new.assign(income=new.income - 0.02)).tolist() == [0] * len(queries)


@pytest.mark.parametrize(("wanted", "threshold"), [(1, 0.9), (0, 0.9), (1, 0.3)])
def test_a_stopping_threshold_is_met_as_well_and_never_rewritten(method, wanted, threshold):
    queries = rejected(TABLE, MODEL, label=wanted)
    new = generate(method, queries=queries, desired_class=wanted, stopping_threshold=threshold)
    probability, floor = MODEL.predict_proba(new)[:, wanted], max(threshold, 0.5)
    assert ((probability >= floor) & (probability < floor + 0.02)).all()


def test_a_stopping_threshold_needs_probabilities():
    with pytest.raises(cfp.InputError, match=r"stopping_threshold=0.9 needs probabilities"):
        generate(ONE, fitted=pipeline(TABLE, LinearSVC()), stopping_threshold=0.9)


@pytest.mark.parametrize("codes", [(1, 2, 3), (0.0, 1.0, 0.0)])
@pytest.mark.parametrize("kind", ["strict", "lenient", "xgboost", "lightgbm"])
def test_the_model_sees_coded_categories_in_the_users_type(codes, kind):
    job = TABLE.job.map(dict(zip(["clerk", "manager", "smith"], codes, strict=True)))
    table = TABLE.assign(job=job, sex=(TABLE.sex == "m") * 1)
    if kind in ("strict", "lenient"):
        fitted = pipeline(table)
        fitted[0].transformers_[0][1].handle_unknown = "error" if kind == "strict" else "ignore"
    else:
        boosted = (
            XGBClassifier(n_estimators=20)
            if kind == "xgboost"
            else LGBMClassifier(n_estimators=20, learning_rate=0.3, verbose=-1)
        )
        fitted = boosted.fit(table[FEATURES], table.y)
    queries = rejected(table, fitted, 400)
    queries = queries[fitted.predict(queries.assign(job=codes[1])) == 1][:4]
    new = generate(ONE, table, fitted, queries, features_to_vary=["job"])
    assert fitted.predict(new).tolist() == [1] * 4
    assert new.dtypes.equals(queries.dtypes)


@pytest.mark.parametrize(
    "boosted",
    [
        XGBClassifier(n_estimators=20, enable_categorical=True),
        LGBMClassifier(n_estimators=20, learning_rate=0.3, verbose=-1),
    ],
)
def test_native_categories_bools_and_reordered_columns_come_back_as_given(boosted):
    job = pd.Categorical(TABLE.job, ["smith", "manager", "clerk"])
    table = TABLE.assign(job=job, sex=TABLE.sex == "m")
    fitted = boosted.fit(table[FEATURES], table.y)
    queries = rejected(table, fitted)
    new = generate(ONE, table, fitted, queries[FEATURES[::-1]], total_CFs=3)
    assert fitted.predict(new).tolist() == [1] * 15
    assert new.dtypes.equals(queries.dtypes)
    assert list(new.job.cat.categories) == ["smith", "manager", "clerk"]


@pytest.mark.parametrize(
    ("labels", "desired"),
    [
        (("no", "yes"), "yes"),
        (("no", "yes"), "opposite"),
        (("no", "yes"), 1),
        ((False, True), True),
        ((0, 1), np.int64(1)),
        ((1, 2), "2"),
        ((1, 2), 2),
        ((0.0, 1.0), 1.0),
    ],
)
def test_labels_of_any_type_give_the_same_counterfactuals_and_serialise(labels, desired):
    table = TABLE.assign(y=TABLE.y.map(dict(enumerate(labels))))
    result = explainer(ONE, table, pipeline(table)).generate_counterfactuals(QUERIES, 1, desired)
    pd.testing.assert_frame_equal(found(result), plain())
    again = type(result).from_json(result.to_json())
    assert again.cf_examples_list[0].final_cfs_df.y.tolist() == [labels[1]]


def test_a_query_outside_the_permitted_range_moves_inside(method):
    new = generate(
        method, queries=TABLE[FEATURES].query("age < 40")[:6], permitted_range={"age": [60, 65]}
    )
    assert new.age.between(60, 65).tolist() == [True] * 6
    assert MODEL.predict(new).all()


def test_a_range_on_data_and_another_on_the_call_both_hold():
    table = TABLE.assign(job=TABLE.job.map({"clerk": 1, "manager": 2, "smith": 3}))
    fitted = pipeline(table)
    inputs = wrap(table, fitted, data_options={"permitted_range": {"age": [30, 50]}})
    result = dice_ml.Dice(*inputs, method=ONE).generate_counterfactuals(
        rejected(table, fitted, 8), 2, permitted_range={"age": [45, 60], "job": [1, 3]}
    )
    assert found(result).age.between(45, 50).tolist() == [True] * 16
    assert set(found(result).job) <= {1, 3}


def test_an_unrounded_float_is_kept_bit_for_bit_or_moved_to_the_boundary(method):
    table = TABLE.assign(income=TABLE.income * np.pi)
    fitted = Formula("income + 10 * age > 700.123")
    queries = rejected(table, fitted, 400).query("age > 45")[:4]
    held = generate(method, table, fitted, queries, features_to_vary=["age"])
    assert held.income.tolist() == queries.income.tolist()
    moved = generate(method, table, fitted, queries, features_to_vary=["income"])
    np.testing.assert_allclose(moved.income, 700.123 - 10 * queries.age, rtol=1e-3)


def test_when_nothing_flips_the_error_says_why(method):
    with pytest.raises(cfp.InputError, match="rejects everything that the rules let"):
        generate(method, fitted=Formula("income > 90"), features_to_vary=["job"])


def test_missing_values_in_training_rows_do_no_harm():
    table = TABLE.assign(
        income=TABLE.income.mask(TABLE.index % 7 == 0), job=TABLE.job.mask(TABLE.index % 9 == 0)
    )
    encoder = make_column_transformer((OneHotEncoder(), ["job", "sex"]), (SimpleImputer(), NUMBERS))
    fitted = make_pipeline(encoder, LogisticRegression(max_iter=999)).fit(table[FEATURES], table.y)
    new = generate(ONE, table, fitted, rejected(table.dropna(), fitted), total_CFs=3)
    assert fitted.predict(new).tolist() == [1] * 15
    assert new.notna().all(axis=None)


def test_a_seed_repeats_and_global_random_state_is_untouched(method):
    before = global_random_state()
    first, second = (
        generate(method, fitted=black_box(TABLE), total_CFs=2, random_seed=1) for _ in range(2)
    )
    pd.testing.assert_frame_equal(first, second)
    assert global_random_state() == before


@pytest.mark.parametrize(("dtype", "numeric"), [(bool, False), (int, True), (float, True)])
def test_dummy_columns_act_as_the_one_category_that_they_encode(dtype, numeric):
    table = pd.get_dummies(TABLE, columns=["job"], dtype=dtype)
    dummies = ["job_clerk", "job_manager", "job_smith"]
    fitted = Formula("income + 45 * (job_manager == 1) > 70")
    dice = explainer(
        ONE, table, fitted, NUMBERS + dummies * numeric, rules=cfp.Rules(one_hot=[dummies])
    )
    queries = rejected(table, fitted, 8)
    new = found(dice.generate_counterfactuals(queries, 3))
    assert new[dummies].sum(axis=1).tolist() == [1] * 24
    assert new.dtypes.equals(queries.dtypes)
    plain = Formula("income + 45 * (job == 'manager') > 70")
    expected = generate(ONE, fitted=plain, queries=rejected(TABLE, plain, 8))
    assert new.job_manager[::3].astype(bool).tolist() == (expected.job == "manager").tolist()
    np.testing.assert_allclose(new.income[::3], expected.income, atol=0.05)


def test_metadata_alone_is_enough():
    features = {
        "age": [20, 69],
        "income": [10.0, 100.0],
        "job": ["clerk", "manager", "smith"],
        "sex": ["f", "m"],
    }
    data = dice_ml.Data(
        features=features, outcome_name="y", type_and_precision={"income": ["float", 2]}
    )
    dice = dice_ml.Dice(data, dice_ml.Model(model=MODEL, backend="sklearn"), method=ONE)
    new, oracle = found(dice.generate_counterfactuals(QUERIES, 2, 1)), Oracle(TABLE, NUMBERS)
    assert MODEL.predict(new).tolist() == [1] * 10
    for at, (_, person) in enumerate(QUERIES.iterrows()):
        with_rows = oracle.burden(person, generate(ONE, queries=QUERIES[at : at + 1]))
        assert oracle.burden(person, new[2 * at : 2 * at + 1]) == pytest.approx(with_rows, rel=0.05)
