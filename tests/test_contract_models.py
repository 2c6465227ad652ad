"""Real models of every library, and models that misbehave."""

import dice_ml
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import cf_fairness_plugin as cfp
from builders import FEATURES, Formula, audit, explainer, found, jobs, pipeline, rejected, wrap

TABLE = jobs()
MODEL = pipeline(TABLE)
QUERIES = rejected(TABLE, MODEL)


class Altered:
    """A real model with something done to its input or its answers."""

    classes_ = MODEL.classes_

    def __init__(self, change):
        self.change = change

    def predict_proba(self, rows):
        return self.change(rows, MODEL.predict_proba(rows))

    def predict(self, rows):
        return self.predict_proba(rows).argmax(axis=1)


def test_a_model_that_alters_its_input_changes_nothing(method):
    def vandal(rows, answer):
        rows.iloc[:, :2] = 0
        rows["job"] = "gone"
        return answer

    queries = QUERIES.copy()
    results = [
        found(
            explainer(method, TABLE, Altered(change)).generate_counterfactuals(
                queries, 2, stopping_threshold=0.6
            )
        )
        for change in (vandal, lambda rows, answer: answer)
    ]
    pd.testing.assert_frame_equal(*results)
    pd.testing.assert_frame_equal(queries, QUERIES)


def test_a_model_that_returns_nan_raises_or_wavers_gives_an_error(method):
    rng = np.random.default_rng(0)

    def fails_on_the_rich(rows, answer):
        if (rows.income > 90).any():
            raise KeyError("too rich")
        return answer

    faults = {
        "returned NaN": lambda rows, answer: np.where(
            (rows.income > 90).to_numpy()[:, None], np.nan, answer
        ),
        "raised KeyError: 'too rich'": fails_on_the_rich,
        "changed its answer": lambda rows, answer: answer + rng.normal(0, 0.2, answer.shape),
    }
    for message, change in faults.items():
        with pytest.raises(cfp.ModelError, match=message):
            audit(TABLE, Altered(change), TABLE.query("income < 80"), method=method)


def test_a_model_fitted_on_other_columns_than_data_has_gets_its_own(method):
    fitted = LogisticRegression().fit(TABLE[["income", "age"]], TABLE.y)
    new = audit(TABLE, fitted, method=method).counterfactuals
    assert fitted.predict(new[["income", "age"]]).all()


def test_an_audit_leaves_the_users_data_and_model_objects_as_they_were():
    data, model = wrap(TABLE, Formula("age > 50"))
    before = dict(vars(model)), dict(vars(model.transformer)), sorted(vars(data))
    cfp.audit(data, model, TABLE, sensitive_features=["sex"], favorable_label=1)
    assert before == (vars(model), vars(model.transformer), sorted(vars(data)))


@pytest.mark.heavy
def test_catboost(method):
    catboost = pytest.importorskip("catboost")
    fitted = catboost.CatBoostClassifier(
        30, cat_features=["job", "sex"], verbose=0, allow_writing_files=False
    )
    fitted.fit(TABLE[FEATURES], TABLE.y.map({0: "no", 1: "yes"}))
    dice = explainer(method, TABLE, fitted)
    result = dice.generate_counterfactuals(rejected(TABLE, fitted, label="yes"), 2, "yes")
    assert fitted.predict(found(result)).tolist() == ["yes"] * 10


def encoded(data, rows):
    return data.get_ohe_min_max_normalized_data(rows[FEATURES]).to_numpy(np.float32)


def assert_network_is_served(method, data, model, decide):
    queries = TABLE[FEATURES][decide(TABLE) == 0][:4]
    new = found(dice_ml.Dice(data, model, method=method).generate_counterfactuals(queries, 1))
    assert [decide(new[at : at + 1])[0] for at in range(4)] == [1] * 4
    # A step back towards the query is rejected, so the change is no larger than it needs.
    back = new.assign(income=0.9 * new.income + 0.1 * queries.income.to_numpy())
    assert not decide(back)[back.income != new.income].any()


@pytest.mark.heavy
@pytest.mark.parametrize("outputs", [1, 2])
def test_pytorch(method, outputs):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    data, _ = wrap(TABLE, object())
    layers = [
        torch.nn.Linear(7, 8),
        torch.nn.Tanh(),
        torch.nn.Dropout(0.1),
        torch.nn.Linear(8, outputs),
    ]
    network = torch.nn.Sequential(*layers, *[torch.nn.Sigmoid()] * (outputs == 1))
    x, y = torch.tensor(encoded(data, TABLE)), torch.tensor(TABLE.y.to_numpy())
    optimiser = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(100):
        optimiser.zero_grad()
        out, losses = network(x), torch.nn.functional
        (
            losses.cross_entropy(out, y)
            if outputs == 2
            else losses.binary_cross_entropy(out[:, 0], y.float())
        ).backward()
        optimiser.step()

    def decide(rows):
        assert network.training
        out = network.eval()(torch.tensor(encoded(data, rows))).detach().numpy()
        network.train()
        return out.argmax(axis=1) if outputs == 2 else (out[:, 0] > 0.5) * 1

    model = dice_ml.Model(model=network, backend="PYT", func="ohe-min-max")
    assert_network_is_served(method, data, model, decide)


@pytest.mark.heavy
def test_keras(method):
    keras = pytest.importorskip("tensorflow").keras
    keras.utils.set_random_seed(0)
    data, _ = wrap(TABLE, object())
    network = keras.Sequential([keras.Input((7,)), keras.layers.Dense(1, activation="sigmoid")])
    network.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    network.fit(encoded(data, TABLE), TABLE.y.to_numpy(), epochs=10, verbose=0)
    model = dice_ml.Model(model=network, backend="TF2", func="ohe-min-max")
    assert_network_is_served(
        method, data, model, lambda rows: (network(encoded(data, rows)).numpy()[:, 0] > 0.5) * 1
    )
