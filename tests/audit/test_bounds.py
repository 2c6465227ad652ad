"""What an audit says of its own search: which ran, what it proved, and what stands in the way."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import Formula, audit, jobs, pipeline


def test_the_rules_that_make_recourse_impossible_are_named():
    train = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
    tree = DecisionTreeClassifier().fit(train[["x"]], train.y)
    rows = pd.DataFrame({"x": [1, 8, 2], "sex": list("fmm"), "y": 1})
    result = audit(train, tree, rows, ["x"], rules=cfp.Rules(max_change={"x": 3}))
    rule = "x may change by at most 3"
    assert (result.info.search, "was read" in result.info.search_reason) == ("exact", True)
    assert result.people.obstacles.tolist() == [rule, "", rule]
    assert result.people.lower_bound.tolist() == pytest.approx([np.inf, 2 / 21, np.inf], rel=1e-3)
    assert f"What stands in the way of 2 people: {rule}." in " ".join(str(result).split())
    assert f">{rule}</td><td>2<" in result.to_html()


def test_an_obstacle_takes_the_label_of_a_column_whose_name_reads_like_a_rule():
    name = "paid in may 2020"
    train = pd.DataFrame({name: range(21), "paid": 1, "y": [0] * 10 + [1] * 11})
    tree = DecisionTreeClassifier().fit(train[[name, "paid"]], train.y)
    rows = pd.DataFrame({name: [1, 8, 2], "paid": 1, "sex": list("fmm"), "y": 1})
    options = {"rules": cfp.Rules(max_change={name: 3}), "labels": {name: "May", "paid": "Ever"}}
    result = audit(train, tree, rows, [name, "paid"], **options)
    assert "2 people: May may change by at most 3." in " ".join(str(result).split())


def test_labels_reach_a_rule_whose_text_has_the_mark_that_separates_obstacles():
    train = pd.DataFrame({"x": range(20), "job": ["a; b", "c"] * 10, "y": [0] * 10 + [1] * 10})
    policy = cfp.as_model(DecisionTreeClassifier().fit(train[["x"]], train.y).predict_proba)
    rows = pd.DataFrame({"x": [1, 8], "job": "a; b", "sex": list("fm"), "y": 1})
    rules = cfp.Rules(immutable=["job"], require=["x < 9 or job != 'a; b'"])
    result = audit(train, policy, rows, ["x"], rules=rules, labels={"x": "Pay", "job": "Work"})
    assert "2 people: Pay < 9 or Work != 'a; b' is required." in " ".join(str(result).split())


def test_the_obstacle_is_true_where_the_model_accepts_only_special_values():
    train = pd.DataFrame({"x": range(20), "y": [0] * 17 + [1] * 3})
    tree = DecisionTreeClassifier().fit(train[["x"]], train.y)
    rows = pd.DataFrame({"x": [1, 8], "sex": list("fm"), "y": 1})
    result = audit(train, tree, rows, ["x"], rules=cfp.Rules(special_values={"x": [17, 18, 19]}))
    words = "the model accepts no ordinary values within the training data's range"
    assert result.people.obstacles.tolist() == [words] * 2


@pytest.mark.parametrize("search", ["exact", "batched"])
@pytest.mark.parametrize(("accepted", "own", "step"), [((10, 15), 1, 5), ((5, 10), 19, 10)])
def test_going_further_does_not_stop_at_the_last_multiple_of_a_step(search, accepted, own, step):
    train = pd.DataFrame({"x": np.tile(np.arange(1, 20), 5)})
    train["y"] = train.x.between(*accepted) * 1
    tree = DecisionTreeClassifier().fit(train[["x"]], train.y)
    rows = pd.DataFrame({"x": own, "sex": list("fm"), "y": 1})
    result = audit(train, tree, rows, ["x"], rules=cfp.Rules(steps={"x": step}), search=search)
    assert result.counterfactuals.x.tolist() == [10, 10]
    assert not result.people.holds.any()


def test_no_rule_is_singled_out_that_stops_only_a_few():
    train = pd.DataFrame(list(product([0, 1], repeat=3)), columns=list("abc"))
    tree = DecisionTreeClassifier().fit(train, train.prod(axis=1))
    rows = train[train.sum(axis=1) == 2].assign(sex="f", y=1)
    rules = cfp.Rules(immutable=list("abc"))
    result = audit(train.assign(y=train.prod(axis=1)), tree, rows, list("abc"), rules=rules)
    assert sorted(result.people.obstacles) == [f"{name} may not change" for name in "abc"]
    assert "Several different sets of rules" in " ".join(str(result).split())


def test_a_weak_searchs_range_holds_the_awb_of_a_full_one():
    table = jobs(200)
    full, weak = (
        audit(table, pipeline(table), **options)
        for options in ({}, {"search": "batched", "budget": 3_000})
    )
    assert full.people.proven_minimal.all()
    np.testing.assert_allclose(full.by_group.awb_min, full.by_group.awb_max, rtol=1e-3)
    assert (weak.by_group.awb_min < 0.99 * full.by_group.awb).all()
    assert (full.by_group.awb <= weak.by_group.awb_max).all()
    assert ["under any search" in one.to_html() for one in (full, weak)] == [False, True]


def test_dices_result_says_which_advice_holds():
    train = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
    rows = pd.DataFrame({"x": [2, 17], "sex": ["f", "m"], "y": 1})
    result = audit(
        train, Formula("x == 5 or x >= 18"), rows, ["x"], rules=cfp.Rules(max_change={"x": 6})
    )
    assert result.people.holds.tolist() == [False, True]
    assert [one.holds for one in result.explanations.cf_examples_list] == [[False], [True]]
