"""An explainer that is kept answers just as a new one would."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import dice_ml
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import NUMBERS, explainer, found, jobs, pipeline, rejected, wrap
from cf_fairness_adapters.reading.forms import Unreadable

TABLE = jobs()
INCOMES = pd.DataFrame({"income": np.arange(1_000)}).assign(y=lambda t: 1 * (t.income >= 700))
COARSE = cfp.Rules(steps={"income": 10, "age": 5})
POOR = pd.DataFrame({"income": [100]})


def asked_of(dice, query=POOR):
    return found(dice.generate_counterfactuals(query, 1, 1)).income[0]


@pytest.mark.parametrize("estimator", [GaussianNB(), DecisionTreeClassifier(max_depth=4)])
def test_a_second_call_neither_prepares_nor_reads_the_model_again(estimator, monkeypatch):
    fitted = pipeline(TABLE, estimator)
    dice, queries = explainer("counterfair", TABLE, fitted, rules=COARSE), rejected(TABLE, fitted)
    dice.generate_counterfactuals(queries[:1], 1)
    for name in ("_dice.kept.prepare", "_search.chunks.survey", "_search.methods.read_structure"):
        monkeypatch.setattr(f"cf_fairness_plugin.{name}", None)
    assert fitted.predict(found(dice.generate_counterfactuals(queries[1:2], 2))).tolist() == [1, 1]


def test_a_refit_shows_however_small_it_is():
    """Only one income in a thousand changes its answer."""
    fitted = DecisionTreeClassifier().fit(INCOMES[["income"]], INCOMES.y)
    dice = explainer("counterfair", INCOMES, fitted, ["income"], rules=cfp.Rules(overshoot=0))
    assert asked_of(dice) == 700
    fitted.fit(INCOMES[["income"]], INCOMES.y | (INCOMES.income == 433))
    assert asked_of(dice) == 433
    fitted.tree_.threshold[np.isin(fitted.tree_.threshold, [432.5, 433.5])] -= 100
    assert asked_of(dice) == 333


def test_a_leaf_that_is_edited_inside_a_native_booster_shows():
    fitted = LGBMClassifier(n_estimators=1, learning_rate=1, verbose=-1, n_jobs=1)
    fitted.fit(INCOMES[["income"]], INCOMES.y)
    dice = explainer("counterfair", INCOMES, fitted, ["income"])
    leaf = fitted.predict(pd.DataFrame({"income": [asked_of(dice)]}), pred_leaf=True).item()
    fitted.booster_.set_leaf_output(0, leaf, -5)
    accepted = INCOMES.income[fitted.predict(INCOMES[["income"]]) == 1]
    assert asked_of(dice) == accepted.min() > 700


def test_a_function_may_read_anything_so_nothing_is_kept_about_it():
    limit = {"income": 700}
    model = cfp.as_model(lambda rows: 1.0 * (rows.income >= limit["income"]))
    dice = dice_ml.Dice(wrap(INCOMES, model, ["income"])[0], model, method="counterfair")
    assert asked_of(dice) == 700
    limit["income"] = 500
    assert asked_of(dice) == 500


def test_an_equal_copy_of_the_estimator_takes_its_place():
    fitted = DecisionTreeClassifier().fit(INCOMES[["income"]], INCOMES.y)
    dice = explainer("counterfair", INCOMES, fitted, ["income"])
    assert asked_of(dice) == 700
    dice.model.model = copy.deepcopy(fitted)
    fitted.fit(INCOMES[["income"]], INCOMES.income >= 300)
    assert asked_of(dice) == 700


def test_edits_of_the_data_and_the_rules_show():
    fitted = DecisionTreeClassifier().fit(INCOMES[["income"]], INCOMES.y)
    dice = explainer("counterfair", INCOMES, fitted, ["income"])

    def burden():
        return cfp.changes(dice.generate_counterfactuals(POOR, 1)).burden.item()

    assert burden() == pytest.approx(0.6)
    dice.data_interface.data_df.loc[0, "income"] = 400
    assert burden() == pytest.approx(0.601)
    dice.data_interface.permitted_range["income"] = [800, 900]
    assert asked_of(dice) == 800
    dice.rules = cfp.Rules(steps={"income": 7})
    assert asked_of(dice) == 805


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(max_depth=4), GaussianNB()])
def test_no_call_bears_on_a_later_one_even_across_threads_and_pickles(estimator):
    fitted = pipeline(TABLE, estimator)
    fitted[0].named_transformers_["onehotencoder"].handle_unknown = "ignore"
    query = rejected(TABLE, fitted, 1)
    calls = [
        (query, {}),
        (query, {"features_to_vary": NUMBERS}),
        (query, {"stopping_threshold": 0.8, "random_seed": 3}),
        (query, {"feature_weights": {"income": 9}, "permitted_range": {"age": [20, 65]}}),
        (query.astype({"age": "float32"}), {}),
        (query.astype({"age": "float32"}).assign(age=lambda t: t.age + 0.5), {}),
        (query.assign(job="pilot"), {"desired_class": 1}),
        (rejected(TABLE, fitted, 1, label=0), {}),
    ]

    def answer(dice, call):
        one = dice.generate_counterfactuals(call[0], 1, **call[1]).cf_examples_list[0]
        return one.final_cfs_df.to_csv(), one.final_cfs_df.dtypes.tolist(), one.proven_minimal

    def new():
        return explainer("counterfair", TABLE, fitted, rules=COARSE)

    alone, dice = [answer(new(), call) for call in calls], new()
    size = len(pickle.dumps(dice))
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda call: answer(dice, call), calls[::-1])) == alone[::-1]
    assert len(pickle.dumps(dice)) < 1.1 * size
    assert answer(dice, calls[0]) == answer(pickle.loads(pickle.dumps(dice)), calls[0]) == alone[0]


def test_a_dummy_of_a_hidden_column_is_judged_on_each_calls_own_rows():
    table = INCOMES.assign(region_north=INCOMES.income % 2, y=lambda t: t.region_north)
    fitted = DecisionTreeClassifier().fit(table.drop(columns="y"), table.y)
    dice = explainer("counterfair", table, fitted, ["income"], sensitive_features=["region"])
    queries = POOR.assign(region_north=0, region=3)
    assert found(dice.generate_counterfactuals(queries, 1)).region_north.tolist() == [1]
    queries = pd.concat([queries, queries.assign(region_north=1, region=4)] * 20)
    with pytest.raises(cfp.InputError, match="may be a dummy"):
        dice.generate_counterfactuals(queries, 1, 1)


def test_a_misreading_that_only_a_further_way_shows_voids_every_proof(monkeypatch):
    def misread(*_):
        raise Unreadable("it was misread")

    monkeypatch.setattr("cf_fairness_plugin._search.exact.search.ExactSearch.solve", misread)
    table = TABLE.assign(income=TABLE.income * np.pi)
    fitted = pipeline(table)
    query, options = rejected(table, fitted, 1), {"features_to_vary": ["income"]}
    dice = explainer("counterfair", table, fitted)
    for count, proven in ((2, [False, False]), (1, [True])):
        result = dice.generate_counterfactuals(query, count, **options)
        assert result.cf_examples_list[0].proven_minimal == proven
    with pytest.raises(cfp.InputError, match="it was misread"):
        explainer("counterfair", table, fitted, search="exact").generate_counterfactuals(query, 2)
