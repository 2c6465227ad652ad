"""Any function that scores a frame can be a model."""

import pickle

import dice_ml
import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost

import cf_fairness_plugin as cfp
from builders import NUMBERS, found, jobs, wrap

TABLE = jobs()[[*NUMBERS, "y"]]
X = TABLE[NUMBERS[::-1]]
DATA = wrap(TABLE, object())[0]
QUERIES = pd.DataFrame({"age": [25, 30], "income": [20.0, 30.0]})
LIGHTGBM = lightgbm.train(
    {"objective": "binary", "verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, TABLE.y), 20
)
XGBOOST = xgboost.train({"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(X, TABLE.y))
LOGIT = sm.Logit(TABLE.y, X - 50).fit(disp=0)
FORMULA = sm.Logit.from_formula("y ~ income + np.log(age)", TABLE).fit(disp=0)


def credit_score(rows):
    return 600 + rows.income


def advice(model, data=DATA, **options):
    dice = dice_ml.Dice(data, model, method="counterfair", budget=3_000)
    return found(dice.generate_counterfactuals(QUERIES, 1, **options))


def labelled(low, high):
    table = TABLE.assign(y=np.where(TABLE.y, high, low))
    return wrap(table, object())[0], table[:20].assign(sex=["f", "m"] * 10)


@pytest.mark.parametrize(
    ("function", "cutoff", "score"),
    [
        (LIGHTGBM.predict, 0.7, LIGHTGBM.predict),
        (XGBOOST.predict, 0.7, lambda rows: XGBOOST.predict(xgboost.DMatrix(rows))),
        (LOGIT.predict, 0.99, LOGIT.predict),
        (FORMULA.predict, 0.7, FORMULA.predict),
        (lambda rows: np.c_[1 - rows.age / 99, rows.age / 99], 0.5, lambda rows: rows.age / 99),
        (lambda rows: list(rows.age > 40), 0.5, lambda rows: rows.age > 40),
    ],
)
def test_advice_reaches_the_cutoff_with_columns_in_the_models_order(function, cutoff, score):
    model = cfp.as_model(function, cutoff=cutoff)
    assert np.array_equal(model.predict(TABLE[NUMBERS]), score(X) >= cutoff)
    assert (score(advice(model, desired_class=1)[X.columns]) >= cutoff).tolist() == [True, True]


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
        data, model, rows, sensitive_features=["sex"], favorable_label=high, budget=5_000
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
        (lambda rows: rows.age.astype(str), {}, "one number for each row"),
    ],
)
def test_bad_arguments_and_answers_are_named(function, options, message):
    with pytest.raises(cfp.InputError, match=message):
        advice(cfp.as_model(function, **options))
