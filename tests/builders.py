"""Small tables and real models for tests."""

import base64
import html
import pickle
import random
import re
from functools import partial
from xml.etree import ElementTree

import dice_ml
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import cf_fairness_plugin as cfp

AUTHORS = {"cost": "range", "overshoot": 0}
"""The arguments of `Rules` that give the CounterFair authors' definition of burden."""
NUMBERS = ["age", "income"]
FEATURES = ["age", "income", "job", "sex"]


def jobs(rows=400, seed=0):
    """Whole `age`, float `income`, text `job` and `sex`, and the label `y`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 70, rows),
            "income": rng.uniform(10, 100, rows).round(2),
            "job": rng.choice(["clerk", "manager", "smith"], rows),
            "sex": rng.choice(["f", "m"], rows),
        }
    )
    score = (table.age - 45) / 15 + (table.income - 55) / 20 + (table.job == "manager")
    return table.assign(y=(score + 0.8 * (table.sex == "m") + rng.normal(size=rows) > 0.8) * 1)


def pipeline(table, estimator=None, numbers=NUMBERS):
    """Fitted behind a strict encoder, which raises on a category of the wrong type."""
    features = table.drop(columns="y")
    categories = [name for name in features if name not in numbers]
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), categories), (StandardScaler(), list(numbers))
    )
    last = LogisticRegression() if estimator is None else estimator
    return make_pipeline(encoder, last).fit(features, table["y"])


class Encoder(TransformerMixin, BaseEstimator):
    """What `pipeline`'s encoder does, in NumPy, at a tenth of the time for each call."""

    def __init__(self, numbers):
        self.numbers = numbers

    def fit(self, rows, labels=None):
        self.levels_ = {n: np.unique(rows[n].to_numpy()) for n in rows if n not in self.numbers}
        values = rows[list(self.numbers)].to_numpy(float)
        self.mean_, self.scale_ = values.mean(axis=0), values.std(axis=0)
        return self

    def transform(self, rows):
        dummies = [rows[n].to_numpy()[:, None] == levels for n, levels in self.levels_.items()]
        if not all(own.any(axis=1).all() for own in dummies):
            raise ValueError("an unknown category")
        values = np.array([rows[n].to_numpy(float) for n in self.numbers]).reshape(-1, len(rows)).T
        return np.hstack([*dummies, (values - self.mean_) / self.scale_])


def black_box(table, estimator=None, numbers=NUMBERS):
    """The same model as `pipeline`, but quick to ask, and closed to the exact search."""
    last = LogisticRegression() if estimator is None else estimator
    return make_pipeline(Encoder(numbers), last).fit(table.drop(columns="y"), table["y"])


def wrap(table, fitted, numbers=NUMBERS, data_options=None, **model_options):
    """DiCE's Data and Model."""
    data = dice_ml.Data(
        dataframe=table, continuous_features=list(numbers), outcome_name="y", **(data_options or {})
    )
    return data, dice_ml.Model(model=fitted, **{"backend": "sklearn", **model_options})


def explainer(method, table, fitted, numbers=NUMBERS, **options):
    return dice_ml.Dice(*wrap(table, fitted, numbers), method=method, progress=False, **options)


def rejected(table, fitted, count=5, label=1):
    features = table.drop(columns="y")
    return features[np.ravel(fitted.predict(features)) != label][:count]


def found(result):
    """All of a DiCE result's counterfactuals, without the outcome."""
    frames = [one.final_cfs_df for one in result.cf_examples_list]
    return pd.concat([f for f in frames if len(f)], ignore_index=True).drop(columns="y")


def audit(table, fitted, rows=None, numbers=NUMBERS, **options):
    options = {"sensitive_features": ["sex"], "favorable_label": 1, "progress": False} | options
    return cfp.audit(*wrap(table, fitted, numbers), table if rows is None else rows, **options)


# Every method reads its input alike, so one with a small budget stands for all.
QUICK = {"method": "counterfair", "budget": 800}
quick_explainer = partial(explainer, "counterfair", budget=800)
quick_audit = partial(audit, budget=2_000)


def global_random_state():
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


class Formula(ClassifierMixin, BaseEstimator):
    """A model that accepts where a pandas expression holds, for answers known by hand."""

    classes_ = np.array([0, 1])

    def __init__(self, expression):
        self.expression = expression

    def predict(self, rows):
        return rows.eval(self.expression, engine="python").to_numpy().astype(int)


def page_text(page):
    """A report's words, those in its pictures included."""
    body = re.sub(r"<[^>]+>", " ", page.split("</style>")[1])
    return " ".join([*html.unescape(body).split(), *picture_text(page)])


def page_tables(page):
    """A report's tables, with every cell as text."""
    tables = []
    for table in re.findall(r"<table.*?</table>", page, re.S):
        heading, *rows = (
            ["".join(cell.itertext()) for cell in row]
            for row in ElementTree.fromstring(table).iter("tr")
        )
        tables.append(pd.DataFrame(rows, columns=heading))
    return tables


def picture_text(page):
    pictures = re.findall(r'base64,([^"]+)"', page)
    return [
        text
        for one in pictures
        for text in ElementTree.fromstring(base64.b64decode(one)).itertext()
    ]
