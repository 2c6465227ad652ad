"""A pipeline with quick steps gives bit for bit what the pipeline gives."""

import pickle

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from builders import jobs
from cf_fairness_adapters.quick_steps import with_quick_steps

TABLE = jobs(200).assign(code=lambda t: t.age // 20, job=lambda t: t.job.mask(t.age > 66))
ROWS = TABLE.drop(columns="y")
LENIENT = {"handle_unknown": "ignore"}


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
        np.testing.assert_array_equal(quick.predict_proba(rows), fitted.predict_proba(rows))
    assert pickle.dumps(fitted) == before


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
