from pathlib import Path

import dice_ml
import numpy as np
import pandas as pd
import pytest
from dice_ml.counterfactual_explanations import CounterfactualExplanations
from dice_ml.diverse_counterfactuals import CounterfactualExamples

import builders
import cf_fairness_plugin as cfp
from builders import AUTHORS, Formula
from cf_fairness_adapters.seeding import borrowed_global_state

TABLE = builders.jobs(200)
PEOPLE = pd.DataFrame(
    {"age": [30, 55, 25], "income": [20.5, 70.0, 90.0], "job": "clerk", "sex": ["f", "m", "f"]},
    index=["ann", "bob", "cy"],
)
MODEL = Formula("income >= 60.25 and job == 'smith' and age >= 28")
RULES = cfp.Rules(immutable=["age"], **AUTHORS)


def cells(table):
    return table[["person", "feature", "from", "to"]].to_numpy().tolist()


@pytest.fixture(scope="module")
def audit():
    return builders.audit(TABLE, MODEL, PEOPLE, rules=RULES)


def test_advice_has_a_row_for_each_change_with_the_dearest_first(audit):
    assert cells(audit.advice) == [
        ["ann", "job", "clerk", "smith"],
        ["ann", "income", 20.5, 60.25],
        ["bob", "job", "clerk", "smith"],
    ]
    assert audit.advice.index.tolist() == [0, 0, 1]
    income = 0.5 * (60.25 - 20.5) / np.ptp(TABLE.income)
    assert audit.advice.burden.tolist() == pytest.approx([0.5, income, 0.5])


def test_one_persons_advice_is_a_sentence(audit):
    assert audit.advice_for("ann") == (
        "To get y = 1, change job from clerk to smith and raise income from 20.5 to 60.25."
    )
    assert audit.advice_for("cy").startswith("No change ")
    for nobody in ("dee", ["ann"], 0):
        with pytest.raises(cfp.InputError, match=r"not one of the affected people.*such as 'ann'"):
            audit.advice_for(nobody)


def test_following_the_advice_gives_the_counterfactuals_and_their_burdens():
    lending = cfp.datasets.make_lending(300)
    data, model, test = lending.fit()
    options = {"sensitive_features": ["sex"], "favorable_label": "yes", "budget": 1_500}
    shared = cfp.audit(data, model, test, rules=lending.rules, **options).select(alpha=0.3)
    rows = test.loc[shared.counterfactuals.index, shared.counterfactuals.columns]
    for person, feature, old, new in cells(shared.advice):
        assert rows.loc[person, feature] == old != new
        assert type(new) in (int, str)
        rows.loc[person, feature] = new
    pd.testing.assert_frame_equal(rows, shared.counterfactuals)
    total = shared.advice.groupby("person").burden.sum()
    assert np.allclose(total, shared.people.burden[total.index])
    pd.testing.assert_frame_equal(cfp.changes(shared.explanations), shared.advice)


def test_a_version_1_file_has_advice():
    old = cfp.Audit.load(Path(__file__).parents[1] / "fixtures" / "audit_v1.json")
    assert np.allclose(old.advice.groupby(level=0).burden.sum(), old.people.burden.dropna())


def test_advice_keeps_the_users_types_and_repeated_labels():
    def retyped(table):
        job = table.job.map({"clerk": 1, "manager": 2, "smith": 3})
        return table.assign(job=job, income=table.income.astype("float32"), age=table.age > 40)

    people = retyped(PEOPLE.assign(income=20.1)[:2]).set_axis([7, 7])
    model = Formula("income >= 60.295 and job == 3 and age")
    audit = builders.audit(retyped(TABLE), model, people, ["income"], rules=cfp.Rules(**AUTHORS))
    assert repr(cells(audit.advice.loc[0])) == (
        "[[7, 'age', False, True], [7, 'job', 1, 3], [7, 'income', 20.1, 60.3]]"
    )
    assert audit.advice_for(7).splitlines()[1] == (
        "To get y = 1, change job from 1 to 3 and raise income from 20.1 to 60.3."
    )
    assert "change age from no to yes" in audit.advice_for(7)


def test_a_one_hot_group_is_one_change():
    table = pd.get_dummies(TABLE, columns=["job"], dtype=int)
    rules = cfp.Rules(one_hot=[["job_clerk", "job_manager", "job_smith"]])
    person = table[table.job_clerk == 1][:1].drop(columns="y")
    result = builders.explainer(
        "counterfair", table, Formula("job_smith == 1"), rules=rules
    ).generate_counterfactuals(person, 1)
    assert cells(cfp.changes(result)) == [[person.index[0], "job", "job_clerk", "job_smith"]]


def test_nobody_served_gives_an_empty_table():
    audit = builders.audit(TABLE, MODEL, PEOPLE[2:], rules=RULES)
    for table in (audit.advice, cfp.changes(audit.explanations)):
        assert table.empty
        assert table.columns.tolist() == ["person", "feature", "from", "to", "burden"]


def test_an_explainers_result_keeps_the_burdens_of_its_rules():
    rules = cfp.Rules(immutable=["age"], weights={"job": 4}, **AUTHORS)
    explainer = builders.explainer("counterfair", TABLE, MODEL, rules=rules)
    result = explainer.generate_counterfactuals(PEOPLE[:2], 2, features_to_vary=["income", "job"])
    table = cfp.changes(result)
    assert table.groupby(level=0).person.first().tolist() == ["ann", "ann", "bob"]
    assert set(table.burden[table.feature == "job"]) == {2}
    assert len(cfp.advice_for(result, "ann").splitlines()) == 2

    read = CounterfactualExplanations.from_json(result.to_json())
    assert cfp.changes(read).burden.isna().all()
    again = cfp.changes(read, data=explainer.data_interface, rules=rules)
    pd.testing.assert_frame_equal(again.drop(columns="person"), table.drop(columns="person"))
    with pytest.raises(cfp.InputError, match="Give data="):
        cfp.changes(read, rules=rules)
    with pytest.raises(cfp.InputError, match=r"use audit\.advice"):
        cfp.changes(table)


def test_dices_rounding_and_text_categories_are_no_changes():
    table = TABLE.assign(job=TABLE.job.map({"clerk": 1, "manager": 2, "smith": 3}))
    data = builders.wrap(table, MODEL)[0]
    query = pd.DataFrame({"age": [30], "income": 20.123456789, "job": 1, "sex": "f", "y": 0})
    rounded = query.astype({"income": "float32"}).astype({"income": float})
    found = pd.concat([query, query], ignore_index=True).assign(
        income=[query.income[0], float(np.float32(60.3))], job=["3", "1"], y=1
    )
    result = CounterfactualExplanations(
        [
            CounterfactualExamples(data, final_cfs_df=None, test_instance_df=rounded),
            CounterfactualExamples(data, final_cfs_df=found, test_instance_df=rounded),
        ]
    )
    changes = cfp.changes(result, rules=cfp.Rules(**AUTHORS))
    assert cells(changes) == [[1, "job", 1, 3], [1, "income", 20.123457, 60.3]]
    assert changes.burden.tolist() == pytest.approx([0.5, 0.5 * 40.176543 / np.ptp(table.income)])
    assert cfp.advice_for(result, 1).startswith("To get y = 1, change job from 1 to 3.\n")
    for one in result.cf_examples_list:
        one.data_interface = dice_ml.utils.serialize.DummyDataInterface("y")
    assert cfp.changes(result).feature.tolist() == ["job", "income"]


def test_dices_own_method_shows_only_what_it_was_allowed_to_change():
    table = TABLE.assign(income=TABLE.income * 1234.56789)
    fitted = builders.pipeline(table)
    queries = builders.rejected(table[table.income > 60_000], fitted, 2)
    with borrowed_global_state(0):
        result = dice_ml.Dice(*builders.wrap(table, fitted)).generate_counterfactuals(
            queries, 1, features_to_vary=["age"], posthoc_sparsity_param=0, random_seed=0
        )
    changes = cfp.changes(result)
    assert changes[["person", "feature"]].to_numpy().tolist() == [[0, "age"], [1, "age"]]
    assert changes["from"].tolist() == queries.age.tolist()
    assert (changes.burden > 0).all()


def test_a_derived_column_shows_with_no_burden_and_advice_that_may_not_hold_says_so():
    table = TABLE.assign(per_year=TABLE.income / TABLE.age)
    person = PEOPLE[:1].assign(per_year=20.5 / 30)
    rules = cfp.Rules(immutable=["age"], derived={"per_year": "income / age"}, steps={"income": 5})
    model, numbers = Formula("1.3 < per_year < 1.6"), ["age", "income", "per_year"]
    audit = builders.audit(table, model, person, numbers, rules=rules)
    assert audit.advice.burden.tolist() == [audit.people.burden["ann"], 0]
    assert audit.advice_for("ann") == (
        "To get y = 1, raise income from 20.5 to 40. That takes per_year from 0.6833 to 1.333. "
        "The model may say no again to a larger change."
    )


@pytest.mark.parametrize(
    ("ends", "words"),
    [
        ([1_000.0, 2_500.5], "between 1,000 and 2,500.5"),
        ([3, np.inf], "of at least 3"),
        ([-np.inf, 3], "of at most 3"),
    ],
)
def test_a_regressors_range_is_said_in_words(ends, words):
    data, query = builders.wrap(TABLE, MODEL)[0], TABLE[:1].assign(age=30)
    one = CounterfactualExamples(
        data, query.assign(age=31), query, desired_range=ends, model_type="regressor"
    )
    said = cfp.advice_for(CounterfactualExplanations([one]), 0)
    assert said == f"To get y {words}, raise age from 30 to 31."


def test_a_column_of_identifiers_needs_no_rule_once_the_search_is_over():
    table = TABLE.assign(note=[f"note {n}" for n in range(len(TABLE))])
    data, query = builders.wrap(table, MODEL)[0], table[:1].assign(note="new")
    found = query.assign(age=query.age + 1)
    one = CounterfactualExamples(data, final_cfs_df=found, test_instance_df=query, desired_class=1)
    assert cfp.changes(CounterfactualExplanations([one])).feature.tolist() == ["age"]
