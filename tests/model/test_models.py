"""Real models of every library, and models that misbehave."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dice_ml
import numpy as np
import pandas as pd
import pytest
from dice_ml.model_interfaces.base_model import BaseModel
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import cf_fairness_plugin as cfp
from builders import (
    FEATURES,
    NUMBERS,
    QUICK,
    Formula,
    found,
    jobs,
    pipeline,
    rejected,
    wrap,
)
from builders import quick_audit as audit
from builders import quick_explainer as explainer
from cf_fairness_adapters.model import HostModel

TABLE = jobs()
MODEL = pipeline(TABLE)
QUERIES = rejected(TABLE, MODEL)


def chance(rows):
    """A logistic model that is quick to ask."""
    return expit((rows.age.to_numpy() - 50) / 15 + (rows.income.to_numpy() - 60) / 20)


class Altered:
    """A model with something done to its input or its answers."""

    classes_ = MODEL.classes_

    def __init__(self, change):
        self.change = change

    def predict_proba(self, rows):
        return self.change(rows, np.c_[1 - chance(rows), chance(rows)])

    def predict(self, rows):
        return self.predict_proba(rows).argmax(axis=1)


def test_a_model_that_alters_its_input_changes_nothing():
    def vandal(rows):
        answer = chance(rows)
        rows.iloc[:, :2] = 0
        rows["job"] = "gone"
        return answer

    queries = QUERIES[:2].copy()
    results = [
        found(
            explainer(TABLE, cfp.as_model(function)).generate_counterfactuals(
                queries, 2, stopping_threshold=0.6
            )
        )
        for function in (vandal, chance)
    ]
    pd.testing.assert_frame_equal(*results)
    pd.testing.assert_frame_equal(queries, QUERIES[:2])


def test_a_model_that_returns_nan_raises_or_wavers_gives_an_error():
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
            audit(TABLE, Altered(change), TABLE.query("income < 80")[:20].assign(y=1))


def test_a_model_fitted_on_other_columns_than_data_has_gets_its_own():
    fitted = LogisticRegression().fit(TABLE[["income", "age"]], TABLE.y)
    new = audit(TABLE, fitted, TABLE[:10].assign(y=1)).counterfactuals
    assert fitted.predict(new[["income", "age"]]).all()


def test_an_audit_leaves_the_users_data_and_model_objects_as_they_were():
    data, model = wrap(TABLE, Formula("age > 50"))
    before = dict(vars(model)), dict(vars(model.transformer)), sorted(vars(data))
    cfp.audit(data, model, TABLE[:20], sensitive_features=["sex"], favorable_label=1, budget=500)
    assert before == (vars(model), vars(model.transformer), sorted(vars(data)))


@pytest.mark.heavy
def test_catboost():
    catboost = pytest.importorskip("catboost")
    fitted = catboost.CatBoostClassifier(
        30, cat_features=["job", "sex"], verbose=0, allow_writing_files=False
    )
    own = FEATURES[::-1]
    fitted.fit(TABLE[own], TABLE.y.map({0: "no", 1: "yes"}))
    queries = rejected(TABLE[[*own, "y"]], fitted, label="yes")
    result = explainer(TABLE, fitted).generate_counterfactuals(queries, 2, "yes")
    assert fitted.predict(found(result)[own]).tolist() == ["yes"] * 10


def encoded(data, rows):
    return data.get_ohe_min_max_normalized_data(rows[FEATURES]).to_numpy(np.float32)


def assert_network_is_served(data, model, decide):
    queries = TABLE[FEATURES][decide(TABLE) == 0][:4]
    new = found(dice_ml.Dice(data, model, **QUICK).generate_counterfactuals(queries, 1))
    assert [decide(new[at : at + 1])[0] for at in range(4)] == [1] * 4
    # A step back towards the query is rejected, so the change is no larger than it needs.
    back = new.assign(income=0.9 * new.income + 0.1 * queries.income.to_numpy())
    assert not decide(back)[back.income != new.income].any()


@pytest.mark.heavy
@pytest.mark.parametrize("outputs", [1, 2])
def test_pytorch(outputs):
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
    assert_network_is_served(data, model, decide)


@pytest.mark.heavy
def test_keras():
    keras = pytest.importorskip("tensorflow").keras
    keras.utils.set_random_seed(0)
    data, _ = wrap(TABLE, object())
    network = keras.Sequential([keras.Input((7,)), keras.layers.Dense(1, activation="sigmoid")])
    network.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    network.fit(encoded(data, TABLE), TABLE.y.to_numpy(), epochs=10, verbose=0)
    model = dice_ml.Model(model=network, backend="TF2", func="ohe-min-max")
    assert_network_is_served(
        data, model, lambda rows: (network(encoded(data, rows)).numpy()[:, 0] > 0.5) * 1
    )


def booster(rows):
    return LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(rows, TABLE.y)


@pytest.mark.parametrize("names", [["age years", "net income"], [1, 0]])
def test_lightgbm_gets_its_columns_in_its_own_order_however_it_spells_them(names):
    rows = TABLE[NUMBERS].set_axis(names, axis=1)
    fitted = booster(rows)
    dice = explainer(rows[names[::-1]].assign(y=TABLE.y), fitted, names)
    new = found(dice.generate_counterfactuals(rows[fitted.predict(rows) == 0][:8], 1, 1))
    assert fitted.predict(new[names]).tolist() == [1] * 8


def test_a_model_fitted_on_other_names_is_refused():
    fitted = booster(TABLE[NUMBERS].rename(columns={"income": "pay"}))
    with pytest.raises(cfp.ModelError, match=r"fitted on the columns \['pay'\].*Name them alike"):
        explainer(TABLE[[*NUMBERS, "y"]], fitted).generate_counterfactuals(QUERIES, 1)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", ["array", "func", "dropped column"])
def test_names_that_differ_for_a_good_reason_are_no_error(kind):
    rows, func = TABLE[NUMBERS], None
    if kind == "array":
        fitted = booster(rows.to_numpy())
    elif kind == "func":
        func = lambda frame, **_: frame.add_prefix("raw_")  # noqa: E731
        fitted = booster(func(rows))
    else:
        steps = make_column_transformer(("passthrough", NUMBERS)), LogisticRegression()
        fitted = make_pipeline(*steps).fit(rows.assign(id=rows.index), TABLE.y)
    inputs = wrap(rows.assign(y=TABLE.y), fitted, func=func)
    dice = dice_ml.Dice(*inputs, **QUICK)
    new = found(dice.generate_counterfactuals(QUERIES, 1, 1))
    assert fitted.predict(func(new) if func else new).tolist() == [1] * 5


def strict_scores(rows):
    likely = chance(rows) ** 2
    return np.column_stack([1 - likely, likely])


@pytest.mark.parametrize(
    "get_output",
    [
        lambda _, rows, model_score=True: (
            strict_scores(rows) if model_score else strict_scores(rows).argmax(axis=1)
        ),
        lambda _, rows, model_score=True: strict_scores(rows),
        lambda _, rows, model_score=True: strict_scores(rows)[:, 1],
        lambda _, rows: strict_scores(rows),
        lambda _, rows: strict_scores(rows).argmax(axis=1),
    ],
)
def test_a_subclass_is_asked_through_its_own_get_output(get_output):
    kind = type("Own", (BaseModel,), {"get_output": get_output, "model_type": "classifier"})
    model = kind(model=MODEL, backend="sklearn")
    dice = dice_ml.Dice(wrap(TABLE, MODEL)[0], model, **QUICK)
    likely = strict_scores(found(dice.generate_counterfactuals(QUERIES[:2], 1)))[:, 1]
    assert ((likely > 0.5) & (likely < 0.55)).tolist() == [True, True]


def test_a_model_with_only_probabilities_gives_its_most_probable_class():
    class Probabilities:
        predict_proba = staticmethod(strict_scores)

    new = found(explainer(TABLE, Probabilities()).generate_counterfactuals(QUERIES, 1, 1))
    assert strict_scores(new).argmax(axis=1).tolist() == [1] * 5


def test_a_regressor_taken_for_a_classifier_gets_a_short_message():
    table = TABLE[NUMBERS].assign(y=TABLE.age * TABLE.income)
    dice = explainer(table, LinearRegression().fit(table[NUMBERS], table.y))
    for options in ({}, {"desired_range": [1, 2]}):
        with pytest.raises(cfp.InputError, match="model_type='regressor'") as caught:
            dice.generate_counterfactuals(table[:1], 1, **options)
        assert len(str(caught.value)) < 500


def test_an_unfitted_model_is_told_to_be_fitted():
    with pytest.raises(cfp.ModelError, match=r"Fit it before giving it to dice_ml\.Model\.$"):
        explainer(TABLE, LogisticRegression()).generate_counterfactuals(QUERIES, 1)


def host(model):
    return HostModel(model, wrap(TABLE[[*NUMBERS, "y"]], object())[0])


@pytest.mark.heavy
@pytest.mark.parametrize(
    "wrapper",
    [
        lambda booster: booster,
        make_pipeline,
        OneVsRestClassifier,
        lambda booster: VotingClassifier([("only", booster)], voting="soft"),
    ],
)
def test_catboost_gets_its_columns_in_its_own_order(wrapper):
    catboost = pytest.importorskip("catboost")
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    own = TABLE[NUMBERS[::-1]]
    fitted = wrapper(catboost.CatBoostClassifier(10, **options)).fit(own, TABLE.y)
    model = host(wrap(TABLE, fitted)[1])
    assert model.columns(FEATURES) == NUMBERS[::-1]
    assert np.array_equal(model.call("predict", TABLE[FEATURES]), fitted.predict(own))


@pytest.mark.filterwarnings("ignore:.*backend not in supported backends")
def test_dices_xgboost_model_is_judged_by_its_estimator():
    table = TABLE[NUMBERS].assign(income=TABLE.income / 50, y=(TABLE.income > 70) * 1)
    fitted = XGBClassifier(n_estimators=5, n_jobs=1).fit(table[NUMBERS], table.y)
    data, model = wrap(table, fitted, backend={"model": "xgboost_model.XGBoostModel"})
    dice = dice_ml.Dice(data, model, **QUICK)
    new = found(dice.generate_counterfactuals(rejected(table, fitted, 2), 1))
    assert fitted.predict(new).all()
    assert new.income.between(1.39, 1.45).all()
    assert not model.get_output(new.copy(), model_score=False).any()


def test_a_model_tells_its_name_its_cutoff_and_the_estimator_that_is_asked():
    def score(rows):
        return rows.age / 100

    moved = FixedThresholdClassifier(MODEL, threshold=0.7).fit(TABLE[FEATURES], TABLE.y)
    models = [wrap(TABLE, MODEL)[1], wrap(TABLE, moved)[1], cfp.as_model(score, 0.6)]
    models.append(wrap(TABLE, MODEL[-1], func="ohe-min-max")[1])
    assert [(one.name, one.cutoff, one.estimator) for one in map(host, models)] == [
        ("ColumnTransformer > LogisticRegression", None, MODEL),
        ("FixedThresholdClassifier", 0.7, moved),
        (score.__qualname__, 0.6, None),
        ("LogisticRegression", None, None),
    ]


@pytest.mark.heavy
@pytest.mark.parametrize("form", ["scripted", "frozen", "exported", "function"])
def test_a_compiled_pytorch_module_answers_as_its_source(form):
    torch = pytest.importorskip("torch")
    network = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout()).eval()
    weights = {"weight": torch.tensor([[0.0, 0], [1, 0]]), "bias": torch.tensor([50.5, 0])}
    network[0].load_state_dict(weights)
    rows = torch.tensor(TABLE[NUMBERS].to_numpy(np.float32))
    any_size = ({0: torch.export.Dim("rows")},)
    compiled = {
        "scripted": lambda: torch.jit.script(network).train(),
        "frozen": lambda: torch.jit.freeze(torch.jit.script(network)),
        "exported": lambda: torch.export.export(network, (rows,), dynamic_shapes=any_size).module(),
        "function": lambda: network.forward,
    }[form]()
    model = dice_ml.Model(model=compiled, backend="PYT")
    answer = host(model).call("predict", TABLE[NUMBERS])
    np.testing.assert_allclose(answer, network(rows).detach(), atol=1e-4)
    dice = dice_ml.Dice(wrap(TABLE[[*NUMBERS, "y"]], object())[0], model, **QUICK)
    new = found(dice.generate_counterfactuals(TABLE[TABLE.age < 50][:1], 1))
    assert (new.age[0], new.income[0]) == (51, TABLE.income[TABLE.age < 50].iloc[0])


@pytest.mark.heavy
def test_threads_never_see_or_leave_a_pytorch_module_in_the_wrong_mode():
    torch = pytest.importorskip("torch")
    modes = []

    class Slow(torch.nn.Module):
        def forward(self, rows):
            threading.Event().wait(0.002)
            modes.append(self.training)
            return rows

    network = Slow()
    model = host(dice_ml.Model(model=network, backend="PYT"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(model.call, "predict"), [TABLE[NUMBERS][:2]] * 40))
    assert (modes, network.training) == ([False] * 40, True)
