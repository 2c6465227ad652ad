"""A pipeline with quick steps gives bit for bit what the pipeline gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

import cf_fairness_plugin as cfp
from builders import audit, jobs, pipeline
from cf_fairness_adapters.quick_steps import Coded, with_quick_steps

TABLE = jobs(200).assign(code=lambda t: t.age // 20, job=lambda t: t.job.mask(t.age > 66))
ROWS = TABLE.drop(columns="y")
LENIENT = {"handle_unknown": "ignore"}


def columns(rows, *coded):
    given = dict(rows.reset_index(drop=True).items())
    for name in coded:
        positions, values = pd.factorize(given[name])
        given[name] = Coded(pd.Series(values), positions)
    return given


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(**LENIENT),
        OneHotEncoder(drop="first", sparse_output=False, dtype=np.float32, **LENIENT),
        OneHotEncoder(max_categories=2, handle_unknown="infrequent_if_exist"),
        make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(**LENIENT)),
    ],
)
def test_known_missing_and_unseen_categories_give_the_same_scores(encoder, sparse_threshold):
    steps = make_column_transformer(
        (MinMaxScaler(clip=True), [1]),
        (encoder, ["sex", "job", "code"]),
        remainder="passthrough",
        sparse_threshold=sparse_threshold,
    )
    fitted = make_pipeline(steps, LogisticRegression(max_iter=500)).fit(ROWS, TABLE.y)
    before = pickle.dumps(fitted)
    quick = pickle.loads(pickle.dumps(with_quick_steps(fitted, ROWS[:2])))
    for rows in (ROWS.dropna(), ROWS, ROWS[:1], ROWS.assign(code=9), ROWS.astype({"code": float})):
        expected = fitted.predict_proba(rows)
        np.testing.assert_array_equal(quick.ask("predict_proba", columns(rows)), expected)
        np.testing.assert_array_equal(
            quick.ask("predict_proba", columns(rows, "sex", "code")), expected
        )
    assert pickle.dumps(fitted) == before


@pytest.mark.parametrize("dtype", [int, np.int8, float, np.float32])
@pytest.mark.parametrize(
    "scaler",
    [
        MaxAbsScaler(),
        MinMaxScaler((-2, 3), clip=True),
        RobustScaler(),
        RobustScaler(with_centering=False),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
    ],
)
def test_scalers_give_the_same_scores_beyond_the_training_range_too(scaler, dtype):
    rows = ROWS[["age", "code"]].astype(dtype)
    fitted = make_pipeline(scaler, LogisticRegression()).fit(rows, TABLE.y)
    quick = with_quick_steps(fitted, rows[:2])
    for asked in (rows, rows - 40, rows + 40):
        given = columns(asked, "code")
        np.testing.assert_array_equal(
            quick.ask("predict_proba", given), fitted.predict_proba(asked)
        )


@pytest.mark.parametrize(
    "steps",
    [
        make_column_transformer((CountVectorizer(analyzer="char"), "sex")),
        make_column_transformer((MinMaxScaler(), ["age"])).set_output(transform="pandas"),
        make_column_transformer((MinMaxScaler(), ["age"])).set_params(
            transformer_weights={"minmaxscaler": 2}
        ),
    ],
)
def test_any_other_pipeline_is_left_alone(steps):
    fitted = make_pipeline(steps, LogisticRegression()).fit(ROWS, TABLE.y)
    assert with_quick_steps(fitted, ROWS[:2]) is None


@pytest.mark.parametrize("labels", [TABLE.y, TABLE.sex, TABLE.code])
def test_lightgbm_gives_the_same_answers_with_gaps_and_short_floats(labels):
    rows = ROWS[["age", "code"]].assign(share=(ROWS.age / 7).mask(ROWS.age > 60).astype("f4"))
    fitted = LGBMClassifier(n_estimators=10, verbose=-1).fit(rows, labels)
    quick = with_quick_steps(fitted, rows[:2])
    for method in ("predict", "predict_proba"):
        expected = getattr(fitted, method)(rows)
        np.testing.assert_array_equal(quick.ask(method, columns(rows, "code")), expected)


@pytest.mark.parametrize(
    ("dtype", "settings"), [("category", {}), (int, {"pred_early_stop": True})]
)
def test_lightgbm_with_categories_or_settings_for_prediction_is_left_alone(dtype, settings):
    rows = ROWS[["age", "code"]].astype({"code": dtype})
    fitted = LGBMClassifier(n_estimators=3, verbose=-1, **settings).fit(rows, TABLE.y)
    assert with_quick_steps(fitted, rows[:2]) is None


@pytest.mark.parametrize("kind", ["pipeline", "lightgbm", "scaler"])
def test_a_method_that_the_user_replaced_decides_who_has_recourse(kind):
    table = jobs(200)
    if kind == "lightgbm":
        table = table.drop(columns="job").assign(sex=table.sex.eq("m") * 1)
    rows, fitted = table.drop(columns="y"), pipeline(table)
    if kind == "lightgbm":
        fitted = LGBMClassifier(n_estimators=10, verbose=-1).fit(rows, table.y)
    if kind == "scaler":
        scaler = fitted[0].named_transformers_["standardscaler"]
        scale = scaler.transform
        # The two rows on which quick steps are tried are left as they were.
        scaler.transform = lambda own: scale(own) + ~own.isin(rows[:2].to_dict("list")).to_numpy()
    else:
        fitted.predict = lambda own: (fitted.predict_proba(own)[:, 1] >= 0.2) * 1
    rules = cfp.Rules(
        immutable=[name for name in rows if name != "age"],
        allowed_values={"age": [42]},
        overshoot=0,
    )
    people = audit(table, fitted, rules=rules, affected="rejected").people
    helped = fitted.predict(rows.loc[people.index].assign(age=42)) == 1
    assert 0 < helped.sum() < len(helped)
    assert people.status.tolist() == np.where(helped, "found", "impossible").tolist()


def capped_in_place(rows):
    rows.loc[rows.gain > 1, "gain"] = 1
    return rows


WEIGHTED = ColumnTransformer([("own", "passthrough", ["gain"])], transformer_weights={"own": 10})


@pytest.mark.parametrize(
    "steps",
    [
        [(FunctionTransformer(capped_in_place), ["gain"]), ("passthrough", ["pay", "gain"])],
        [(WEIGHTED, ["gain"]), ("passthrough", ["pay"])],
    ],
)
def test_no_step_is_run_otherwise_than_by_its_pipeline(steps):
    table = pd.DataFrame({"pay": np.tile(np.arange(6), 11), "gain": np.repeat(np.arange(11), 6)})
    table["y"] = (table.pay + table.gain >= 9) * 1
    fitted = make_pipeline(make_column_transformer(*steps), LogisticRegression(C=100, max_iter=999))
    fitted.fit(table[["pay", "gain"]], table.y)
    rows = table.assign(sex=["f", "m"] * 33, y=1)
    options = {"rules": cfp.Rules(immutable=["pay"]), "search": "batched"}
    result = audit(table, fitted, rows, ["pay", "gain"], **options)
    assert len(result.counterfactuals) == (table.y == 0).sum()
    assert set(result.counterfactuals.eval("pay + gain")) == {9}
