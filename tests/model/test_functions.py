"""Any function that scores a frame can be a model."""

import pickle
from functools import partial
from itertools import product

import dice_ml
import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost

import cf_fairness_plugin as cfp
from builders import AUTHORS, NUMBERS, found, jobs, wrap

TABLE = jobs()[[*NUMBERS, "y"]]
X = TABLE[NUMBERS[::-1]]
DATA = wrap(TABLE, object())[0]
QUERIES = pd.DataFrame({"age": [25, 30], "income": [20.0, 30.0]})
LIGHTGBM = lightgbm.train(
    {"objective": "binary", "verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, TABLE.y), 20
)
XGBOOST = xgboost.train({"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(X, TABLE.y))
LOGIT = sm.Logit(TABLE.y, sm.add_constant(X)).fit(disp=0)
ARRAYS = sm.Logit(TABLE.y.to_numpy(), sm.add_constant(TABLE[NUMBERS].to_numpy())).fit(disp=0)
FORMULA = sm.Logit.from_formula("y ~ income + np.log(age)", TABLE).fit(disp=0)


def credit_score(rows):
    return 600 + rows.income


def by_logit(rows):
    return LOGIT.predict(sm.add_constant(rows, has_constant="add"))


def advice(model, data=DATA, **options):
    dice = dice_ml.Dice(data, model, method="counterfair", budget=800)
    return found(dice.generate_counterfactuals(QUERIES, 1, **options))


def labelled(low, high):
    table = TABLE.assign(y=np.where(TABLE.y, high, low))
    return wrap(table, object())[0], table[:20].assign(sex=["f", "m"] * 10)


@pytest.mark.parametrize(
    ("function", "cutoff", "score"),
    [
        (LIGHTGBM.predict, 0.7, LIGHTGBM.predict),
        (XGBOOST.predict, 0.7, lambda rows: XGBOOST.predict(xgboost.DMatrix(rows))),
        (LOGIT.predict, 0.7, by_logit),
        (ARRAYS.predict, 0.7, by_logit),
        (partial(LIGHTGBM.predict, raw_score=True), 0, lambda rows: LIGHTGBM.predict(rows) - 0.5),
        (FORMULA.predict, 0.7, FORMULA.predict),
    ],
)
def test_advice_reaches_the_cutoff_with_columns_in_the_models_order(function, cutoff, score):
    model = cfp.as_model(function, cutoff=cutoff)
    assert np.array_equal(model.predict(TABLE[NUMBERS]), score(X) >= cutoff)
    assert (score(advice(model, desired_class=1)[X.columns]) >= cutoff).tolist() == [True, True]


@pytest.mark.parametrize("count", [1, 2, 9])
@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda p: p.astype(object),
        lambda p: p.astype("Float64").to_frame(),
        lambda p: p.to_numpy().squeeze(),
        lambda p: p >= 0.5,
        lambda p: np.c_[1 - p, p].tolist(),
        lambda p: [{0: 1 - one, 1: one} for one in p],
    ],
)
def test_scores_are_read_in_whatever_holds_them(form, count):
    model = cfp.as_model(lambda rows: form(rows.age / 100))
    assert model.predict(X[:count]).tolist() == (X.age[:count] >= 50).tolist()


def test_a_float32_score_is_compared_as_numpy_compares_it():
    scores = np.float32([0.69, 0.7])
    assert cfp.as_model(lambda _: scores, 0.7).predict(QUERIES).tolist() == [0, 1]


def test_it_works_alone_inside_dices_model_and_after_pickling():
    model = cfp.as_model(credit_score, cutoff=660)
    inside = dice_ml.Model(model=model, backend="sklearn")
    for one in (model, inside, pickle.loads(pickle.dumps(model))):
        assert advice(one).income.tolist() == [60, 60]
    regressor = dice_ml.Model(model=model, backend="sklearn", model_type="regressor")
    assert advice(regressor, desired_range=[670, 680]).income.tolist() == [70, 70]


@pytest.mark.parametrize(
    ("low", "high", "classes"),
    [("no", "yes", None), (False, True, None), ("denied", "approved", ["denied", "approved"])],
)
def test_high_scores_mean_the_last_training_label_unless_told(low, high, classes):
    data, rows = labelled(low, high)
    model = cfp.as_model(credit_score, cutoff=690, classes=classes)
    result = cfp.audit(
        data, model, rows, sensitive_features=["sex"], favorable_label=high, budget=2_000
    )
    assert list(result.people.index) == list(rows.index[(rows.y == high) & (rows.income < 90)])
    assert set(result.counterfactuals.income) == {90}


def test_labels_that_sort_against_the_scores_are_refused():
    with pytest.raises(cfp.InputError, match=r"classes=\['denied', 'approved'\]"):
        advice(cfp.as_model(credit_score, cutoff=690), labelled("denied", "approved")[0])


@pytest.mark.parametrize("native", [LIGHTGBM, XGBOOST, FORMULA, credit_score])
def test_a_model_that_needs_it_is_told_of_as_model(native):
    with pytest.raises(cfp.ModelError, match=r"cfp\.as_model\(function, cutoff"):
        advice(dice_ml.Model(model=native, backend="sklearn"))
    with pytest.raises(cfp.InputError, match=r"cfp\.as_model\(function, cutoff"):
        advice(native)
    rows = labelled(0, 1)[1]
    with pytest.raises(cfp.InputError, match=r"cfp\.as_model\(function, cutoff"):
        cfp.audit(DATA, native, rows, sensitive_features=["sex"], favorable_label=1)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (LIGHTGBM, {}, r"is a Booster.*booster\.predict"),
        (credit_score, {"cutoff": np.nan}, "cutoff=nan"),
        (credit_score, {"cutoff": "0.5"}, "cutoff='0.5'"),
        (credit_score, {"classes": "no"}, "classes='no'"),
        (lambda rows: rows.age * np.nan, {}, "returned NaN"),
        (lambda rows: np.ones((len(rows), 3)), {}, r"shape \(2, 3\)"),
        (lambda rows: [rows.age.to_numpy(), list(rows.age)], {}, "Of ONNX's outputs"),
        (lambda rows: rows.age.astype(str), {}, "one number for each row"),
    ],
)
def test_bad_arguments_and_answers_are_named(function, options, message):
    with pytest.raises(cfp.InputError, match=message):
        advice(cfp.as_model(function, **options))


STOPPED = xgboost.train(
    {"objective": "binary:logistic", "nthread": 1, "eta": 1},
    xgboost.DMatrix(X[:200], TABLE.y[:200]),
    evals=[(xgboost.DMatrix(X[200:], TABLE.y[200:]), "test")],
    early_stopping_rounds=3,
    verbose_eval=False,
)


@pytest.mark.parametrize("booster", [LIGHTGBM, XGBOOST, STOPPED], ids=["LGBM", "XGB", "stopped"])
@pytest.mark.parametrize("label", [0, 1])
def test_a_native_boosters_least_burden_is_proven_and_is_that_of_trying_all(booster, label):
    assert STOPPED.best_iteration + 1 < STOPPED.num_boosted_rounds()
    model, ages, incomes = cfp.as_model(booster.predict, 0.7), range(20, 70), range(15, 100, 5)
    rules = cfp.Rules(steps={"income": 5}, **AUTHORS)
    rows = TABLE[:12].assign(sex="f", income=50.0).drop(columns="y")
    result = cfp.audit(
        DATA, model, rows, sensitive_features="sex", favorable_label=label, rules=rules
    )
    assert result.info.search == "exact"
    assert result.people.proven_minimal.tolist() == [True] * max(len(result.people), 1)
    grid = pd.DataFrame(product(ages, incomes), columns=NUMBERS)
    accepted, span = grid[model.predict(grid) == label], np.ptp(TABLE[NUMBERS], axis=0)
    for person, burden in result.people.burden.items():
        distance = (accepted - rows.loc[person, NUMBERS]).abs() / span
        assert burden == pytest.approx(distance.sum(axis=1).min())


@pytest.mark.parametrize(
    "model",
    [
        cfp.as_model(partial(LIGHTGBM.predict, num_iteration=9)),
        cfp.as_model(lambda rows: LIGHTGBM.predict(rows[X.columns])),
    ],
    ids=["fewer trees", "inside a function"],
)
def test_a_booster_that_is_used_in_another_way_is_a_black_box(model):
    rows, options = QUERIES.assign(sex="f"), {"sensitive_features": "sex", "budget": 800}
    assert cfp.audit(DATA, model, rows, favorable_label=1, **options).info.search == "batched"
