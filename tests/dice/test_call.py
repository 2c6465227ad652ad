"""All that DiCE's call offers, for both explainers."""

import json
import pickle

import dice_ml
import numpy as np
import pandas as pd
import pytest
from dice_ml.counterfactual_explanations import CounterfactualExplanations
from raiutils.exceptions import UserConfigValidationException
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import cf_fairness_plugin as cfp
from builders import FEATURES, Formula, black_box, explainer, found, jobs, pipeline, rejected, wrap

TABLE = jobs()
MODEL = black_box(TABLE)
QUERIES = rejected(TABLE, MODEL)


def test_results_are_dices_own_with_one_entry_a_query_in_order(method):
    result = explainer(method, TABLE, MODEL).generate_counterfactuals(QUERIES.assign(id=7), 2)
    assert type(result) is CounterfactualExplanations
    for at, one in enumerate(result.cf_examples_list):
        pd.testing.assert_frame_equal(one.test_instance_df, QUERIES[at : at + 1].assign(y=0))
        pd.testing.assert_frame_equal(one.final_cfs_df, one.final_cfs_df_sparse)
        assert one.final_cfs_df.columns.tolist() == [*FEATURES, "y"]
        assert (one.desired_class, one.final_cfs_df.y.tolist()) == (1, [1, 1])


def test_further_counterfactuals_follow_the_selected_one_and_change_other_features(method):
    fitted = Formula("(age > 60) | (income > 90) | (job == 'manager')")
    query = pd.DataFrame({"age": [50], "income": [30.0], "job": ["clerk"], "sex": ["f"]})
    new = found(explainer(method, TABLE, fitted).generate_counterfactuals(query, 3))
    changed = [new.columns[row].tolist() for row in new.to_numpy() != query.to_numpy()]
    assert changed == [["age"], ["job"], ["income"]]
    assert new.age[0] == 61


def test_when_few_counterfactuals_exist_each_is_returned_once(method):
    query = rejected(TABLE, Formula("age > 66"), 1)
    dice = explainer(method, TABLE, Formula("age > 66"))
    assert sorted(found(dice.generate_counterfactuals(query, 9, features_to_vary=["age"])).age) == [
        67,
        68,
        69,
    ]


def test_multiclass_targets(method):
    table = TABLE.assign(y=pd.cut(TABLE.income, 3, labels=["low", "mid", "top"]).astype(str))
    fitted = black_box(table)
    dice, queries = explainer(method, table, fitted), table.query("y == 'low'")[FEATURES][:3]
    for desired, label in (("top", "top"), (1, "mid")):
        assert set(fitted.predict(found(dice.generate_counterfactuals(queries, 2, desired)))) == {
            label
        }
    with pytest.raises(cfp.InputError, match="'opposite' needs two classes"):
        dice.generate_counterfactuals(queries, 1)
    with pytest.raises(cfp.InputError, match="desired_class=3 is out of range"):
        dice.generate_counterfactuals(queries, 1, 3)


@pytest.mark.parametrize("labels", [(1, 3), ("1", "3"), (1.0, 3.0)])
def test_an_integer_that_is_one_classs_position_and_anothers_label_is_refused(labels):
    table = TABLE.assign(y=np.array(labels)[1 - TABLE.y])
    fitted = black_box(table)
    dice, query = explainer("counterfair", table, fitted, budget=500), QUERIES[:1]
    ways_out = f"desired_class='{labels[0]}' or desired_class='{labels[1]}'"
    with pytest.raises(cfp.InputError, match=f"position 1 is {labels[1]!r}.*{ways_out}"):
        dice.generate_counterfactuals(query, 1, 1)
    for desired, label in ((str(labels[0]), labels[0]), (0, labels[0]), (3, labels[1])):
        assert fitted.predict(found(dice.generate_counterfactuals(query, 1, desired))) == [label]


def test_regression_reaches_the_near_end_of_the_desired_range(method):
    table = TABLE.assign(y=2 * TABLE.income + TABLE.age)
    fitted = pipeline(table, LinearRegression())
    dice = dice_ml.Dice(*wrap(table, fitted, model_type="regressor"), method=method)
    queries = pd.concat([table.query("y < 120")[:2], table.query("y > 200")[:2]])[FEATURES]
    result = dice.generate_counterfactuals(queries, 1, desired_range=[150, 152])
    values = fitted.predict(found(result))
    assert ((values >= 150) & (values <= 152)).all()
    np.testing.assert_allclose(values, [150, 150, 152, 152], atol=0.3)
    assert result.cf_examples_list[0].final_cfs_df.y[0] == pytest.approx(values[0])
    assert json.loads(result.to_json())["desired_range"] == [150, 152]
    with pytest.raises(UserConfigValidationException, match="desired_range"):
        dice.generate_counterfactuals(queries, 1)


def test_opposite_sends_each_query_of_a_mixed_batch_its_own_way(method):
    queries = TABLE[FEATURES][:8]
    before = MODEL.predict(queries)
    result = explainer(method, TABLE, MODEL).generate_counterfactuals(queries, 1)
    assert set(before) == {0, 1}
    assert MODEL.predict(found(result)).tolist() == (1 - before).tolist()
    assert [one.desired_class for one in result.cf_examples_list] == (1 - before).tolist()


def test_a_query_with_the_desired_outcome_comes_back_unchanged_and_alone(method):
    queries = rejected(TABLE, MODEL, 2, label=0)
    new = found(explainer(method, TABLE, MODEL, alpha=0.1).generate_counterfactuals(queries, 3, 1))
    assert new.to_numpy().tolist() == queries.to_numpy().tolist()


def test_a_query_without_recourse_keeps_its_place_and_says_why(method, capsys):
    queries = TABLE[FEATURES].query("age < 60").groupby("sex").head(1).sort_values("sex")
    dice = explainer(method, TABLE, Formula("(sex == 'm') & (age > 60)"))
    with pytest.warns(UserWarning, match="Some queries have no counterfactual"):
        result = dice.generate_counterfactuals(queries, 1, features_to_vary=["age"])
    assert [(one.status, len(one.final_cfs_df)) for one in result.cf_examples_list] == [
        ("impossible", 0),
        ("found", 1),
    ]
    result.visualize_as_list()
    assert "rejects everything" in capsys.readouterr().out
    assert json.loads(result.to_json())["cfs_list"][0] == []
    importance = dice.feature_importance(queries, result.cf_examples_list)
    assert importance.summary_importance["age"] == 1


def test_a_list_of_frames_and_a_model_path_give_the_plain_result(method, tmp_path):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(MODEL))
    inputs = wrap(TABLE, None, model_path=str(tmp_path / "model.pkl"))
    result = dice_ml.Dice(*inputs, method=method).generate_counterfactuals(
        [QUERIES[:1], QUERIES[1:]], 1
    )
    expected = explainer(method, TABLE, MODEL).generate_counterfactuals(QUERIES, 1)
    pd.testing.assert_frame_equal(found(result), found(expected))


def test_dices_own_transformer(method):
    data, _ = wrap(TABLE, object())
    encode = data.get_ohe_min_max_normalized_data
    fitted = LogisticRegression().fit(encode(TABLE[FEATURES]), TABLE.y)
    model = dice_ml.Model(model=fitted, backend="sklearn", func="ohe-min-max")
    queries = TABLE[FEATURES][fitted.predict(encode(TABLE[FEATURES])) == 0][:3]
    new = found(dice_ml.Dice(data, model, method=method).generate_counterfactuals(queries, 1))
    assert fitted.predict(encode(new)).tolist() == [1] * 3


def test_feature_importance_counts_the_changed_features(method):
    dice = explainer(method, TABLE, Formula("income > 80"))
    queries = rejected(TABLE, Formula("income > 80"), 10)
    local = dice.local_feature_importance(queries[:1], features_to_vary=["income", "age"])
    assert (local.local_importance[0]["income"], local.local_importance[0]["job"]) == (1, 0)
    overall = dice.global_feature_importance(queries)
    assert next(iter(overall.summary_importance.items())) == ("income", 1)
    assert [len(one.final_cfs_df) for one in overall.cf_examples_list] == [10] * 10


def test_feature_importance_adds_no_threshold_of_its_own(method):
    fitted = black_box(TABLE, FixedThresholdClassifier(LogisticRegression(), threshold=0.2))
    result = explainer(method, TABLE, fitted).local_feature_importance(rejected(TABLE, fitted, 1))
    assert fitted.predict_proba(found(result))[0, 1] < 0.25


def test_json_keeps_every_value(method):
    queries = QUERIES.convert_dtypes()
    result = explainer(method, TABLE, MODEL).generate_counterfactuals(queries, 2)
    again = CounterfactualExplanations.from_json(result.to_json())
    assert found(again).to_numpy().tolist() == found(result).to_numpy().tolist()


@pytest.mark.parametrize("display", ["visualize_as_list", "visualize_as_dataframe"])
def test_displays_show_a_change_to_a_large_number_and_hide_the_rest(method, display, capsys):
    table = TABLE.assign(income=(TABLE.income * 1_000).round().astype(int))
    query = table[FEATURES][:1].assign(income=50_000, job="smith")
    dice = explainer(method, table, Formula("income >= 90000"))
    result = dice.generate_counterfactuals(query, 1, permitted_range={"income": [90_000, 99_000]})
    getattr(result, display)(show_only_changes=True)
    changes = capsys.readouterr().out.split("Counterfactual set")[1]
    assert "90000" in changes
    assert "smith" not in changes


def test_options_of_dices_other_methods_change_nothing_and_unknown_ones_are_errors(method):
    dice = explainer(method, TABLE, MODEL)
    options = {"proximity_weight": 9, "sample_size": 5, "posthoc_sparsity_algorithm": "binary"}
    options["verbose"] = True
    with pytest.warns(UserWarning, match="proximity_weight") as warned:
        results = [dice.generate_counterfactuals(QUERIES, 1, **options) for _ in range(2)]
    assert len(warned) == 1
    plain = dice.generate_counterfactuals(QUERIES, 1)
    pd.testing.assert_frame_equal(found(results[0]), found(plain))
    with pytest.raises(cfp.InputError, match=r"no option 'permited_range'.*'permitted_range'"):
        dice.generate_counterfactuals(QUERIES, 1, permited_range={})
    with pytest.raises(cfp.InputError, match="total_CFs=0"):
        dice.generate_counterfactuals(QUERIES, 0)


def test_feature_weights_are_weights(method):
    dice = explainer(method, TABLE, Formula("(age > 31) | (income > 50)"))
    query = pd.DataFrame({"age": [30], "income": [20.7], "job": ["clerk"], "sex": ["f"]})
    for weights, age in (({"income": 2}, 32), ({"age": 100}, 30)):
        new = found(dice.generate_counterfactuals(query, 1, feature_weights=weights))
        assert new.age.tolist() == [age]


def test_json_keeps_the_version_and_an_example_without_a_table():
    result = explainer("counterfair", TABLE, MODEL).generate_counterfactuals(QUERIES, 1)
    result.cf_examples_list[0].final_cfs_df = result.cf_examples_list[0].final_cfs_df_sparse = None
    for version in ("1.0", "2.0"):
        again = CounterfactualExplanations(result.cf_examples_list, version=version).to_json()
        assert json.loads(again)["metadata"]["version"] == version
    assert len(CounterfactualExplanations.from_json(again).cf_examples_list) == len(QUERIES)


class Coin(Formula):
    """Accepts at random where the expression holds."""

    def predict(self, rows):
        return super().predict(rows) * self.rng.integers(2, size=len(rows))


@pytest.mark.parametrize("seed", range(2))
def test_a_model_that_decides_at_random_is_caught_on_a_single_query(method, seed):
    fitted = Coin("age > 60")
    fitted.rng = np.random.default_rng(seed)
    dice = explainer(method, TABLE, fitted, budget=2_000)
    with pytest.raises(cfp.ModelError, match="changed its answer"):
        dice.generate_counterfactuals(rejected(TABLE, Formula("age > 60"), 1), 1, 1)


def test_a_low_alpha_shares_counterfactuals_within_sensitive_groups(method):
    queries = rejected(TABLE, MODEL, 12)
    dice = explainer(method, TABLE, MODEL, sensitive_features=["sex"], alpha=0.05, budget=8_000)
    new = found(dice.generate_counterfactuals(queries, 1))
    assert new.sex.tolist() == queries.sex.tolist()
    assert len(new.drop_duplicates()) == 2


def test_the_genetic_method_can_count_changes_in_place_of_burden():
    fitted = Formula("(age > 45) | (job == 'manager')")
    query = pd.DataFrame({"age": [40], "income": [30.0], "job": ["clerk"], "sex": ["f"]})

    def first(**options):
        new = found(explainer("pymoo", TABLE, fitted, **options).generate_counterfactuals(query, 1))
        return new.age[0], new.job[0]

    assert first() == (46, "clerk")
    assert first(minimize="changes", steps={"income": 1}) == (40, "manager")
    with pytest.raises(cfp.InputError, match="no size for one change of 'income'"):
        first(minimize="changes")


def test_features_to_vary_may_be_a_series(method):
    dice, query = explainer(method, TABLE, Formula("age > 66")), QUERIES[:1]
    new = found(dice.generate_counterfactuals(query, 1, features_to_vary=pd.Series(["age", "job"])))
    assert new.age.tolist() == [67]


def linear_regressor(method):
    table = TABLE[["age"]].assign(y=2.0 * TABLE.age)
    inputs = wrap(
        table, LinearRegression().fit(table[["age"]], table.y), ["age"], model_type="regressor"
    )
    return dice_ml.Dice(*inputs, method=method, progress=False)


@pytest.mark.parametrize(("wanted", "age"), [([121, None], 61), ((None, 51), 25)])
def test_none_leaves_a_side_of_the_desired_range_open(method, wanted, age):
    query = pd.DataFrame({"age": [40]})
    result = linear_regressor(method).generate_counterfactuals(query, 1, desired_range=wanted)
    assert found(result).age.tolist() == [age]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features_to_vary": None}, "features_to_vary=None cannot be used. Give a list"),
        ({"features_to_vary": 3}, "features_to_vary=3 cannot be used. Give a list"),
        ({"desired_range": 120}, r"desired_range=120 cannot be used.*\[low, high\]"),
        ({"desired_range": ["1", "2"]}, "desired_range='1' cannot be used. Give a number"),
        ({"permitted_range": {"age": {30, 60}}}, r"permitted_range\['age'\]=.* is a set"),
    ],
)
def test_an_argument_of_the_wrong_shape_is_named(method, options, message):
    dice, options = linear_regressor(method), {"desired_range": [100, 120]} | options
    for call in (dice.generate_counterfactuals, dice.local_feature_importance):
        with pytest.raises(cfp.InputError, match=message):
            call(QUERIES, total_CFs=10, **options)


def test_when_ways_run_out_the_rest_go_further_and_change_nothing_idle(method):
    fitted = Formula("(age > 60) & (income > 50) | (income > 80)")
    query = pd.DataFrame({"age": [58], "income": [45.0], "job": ["clerk"], "sex": ["f"]})
    dice = explainer(method, TABLE, fitted)
    result = dice.generate_counterfactuals(query, 30)
    new = found(result)
    assert new.age[:2].tolist() == [61, 58]
    np.testing.assert_allclose(new.income[:2], [50, 80], atol=0.1)
    assert len(new.drop_duplicates()) == 30
    assert fitted.predict(new).all()
    assert ((new.age == 58) == (new.income > 80)).all()
    assert set(new.job) | set(new.sex) == {"clerk", "f"}
    assert not any(result.cf_examples_list[0].proven_minimal[2:])


def test_feature_importance_takes_a_result_in_which_fewer_than_ten_exist():
    dice = explainer("counterfair", TABLE, Formula("job == 'manager'"))
    queries = TABLE.query("job != 'manager'")[FEATURES][:10]
    examples = dice.generate_counterfactuals(queries, 10).cf_examples_list
    assert [len(one.final_cfs_df) for one in examples] == [1] * 10
    wanted = {"job": 1, "age": 0, "income": 0, "sex": 0}
    assert dice.global_feature_importance(queries, examples).summary_importance == wanted
    assert dice.local_feature_importance(queries, examples).local_importance == [wanted] * 10
    with pytest.raises(UserConfigValidationException, match="greater than or equal to 10"):
        dice.local_feature_importance(
            queries, dice.generate_counterfactuals(queries, 1).cf_examples_list
        )


def test_advice_that_does_not_hold_is_marked_and_is_filled_from_its_narrow_pocket():
    fitted = Formula("(age == 61) | (income > 50) & (income < 50.5)")
    query = pd.DataFrame({"age": [40], "income": [30.0], "job": ["clerk"], "sex": ["f"]})
    result = explainer("counterfair", TABLE, fitted).generate_counterfactuals(query, 5)
    assert result.cf_examples_list[0].holds == [False] * 5
    assert found(result).drop_duplicates().age.tolist() == [40, 61, 40, 40, 40]
    assert fitted.predict(found(result)).all()
