"""A special value is a code, and not a quantity."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import AUTHORS, Formula, audit, wrap

BANDS = ["<20%", "20-36%", ">36%"]


def late(code):
    return pd.DataFrame({"late": np.resize([0, 1, 2, 3, 4, code], 60), "job": "a", "y": 1})


@pytest.mark.parametrize("code", [-9, 999])
def test_a_code_has_no_part_in_the_scale_and_leaving_it_costs_a_category(code):
    data = wrap(late(code), object(), ["late"])[0]
    people = pd.DataFrame({"late": [code, code, 1], "job": "a"})

    def burdens(**rules):
        rules = cfp.Rules(special_values={"late": [code]}, **rules)
        return cfp.burden(data, people, people.assign(late=[0, 4, 3]), rules=rules).tolist()

    assert burdens() == pytest.approx([0.5, 0.5, 2 / 5])
    assert burdens(weights={"late": 3}) == pytest.approx([1.5, 1.5, 6 / 5])
    assert burdens(**AUTHORS) == pytest.approx([0.5, 0.5, 0.5 * 2 / 4])


@pytest.mark.parametrize("search", ["exact", "batched"])
@pytest.mark.parametrize("code", [-9, 999])
@pytest.mark.parametrize("way", ["increase_only", "decrease_only"])
def test_a_code_may_be_left_whatever_the_direction_and_the_limit(search, code, way):
    table = late(code)[["late"]].assign(y=lambda t: (t.late == 2) * 1)
    fitted = DecisionTreeClassifier().fit(table[["late"]], table.y)
    rules = cfp.Rules(special_values={"late": [code]}, max_change={"late": 1}, **{way: ["late"]})
    rows = table[5:6].assign(sex="f", y=1)
    result = audit(table, fitted, rows, ["late"], rules=rules, search=search)
    assert result.counterfactuals.late.tolist() == [2]
    assert result.people[["burden", "holds"]].to_numpy().tolist() == [[0.5, True]]


@pytest.mark.parametrize(("bounds", "codes", "due"), [((1, 4), [1, 2], 3), ((0, 3), [3], 2)])
def test_bounds_that_end_on_a_code_end_on_the_next_value(method, bounds, codes, due):
    table = pd.DataFrame({"late": np.resize(range(5), 60), "pay": range(60), "y": 1})
    rows = pd.DataFrame({"late": [4 * (due == 2)], "pay": [5], "sex": "f", "y": 1})
    rules = cfp.Rules(bounds={"late": bounds}, special_values={"late": codes})
    result = audit(table, Formula("pay > 9"), rows, ["late", "pay"], rules=rules, method=method)
    assert result.counterfactuals.to_numpy().tolist() == [[due, 10]]


@pytest.mark.parametrize("order", [BANDS, ["Exempt", *BANDS], None])
def test_an_ordinals_code_needs_no_rank(order):
    share = pd.Categorical(np.resize([*BANDS, "Exempt"], 60), [*BANDS, "Exempt"], ordered=True)
    table = pd.DataFrame({"share": share, "y": 1})
    rules = cfp.Rules(
        ordinal={"share": order} if order else {},
        increase_only=["share"],
        special_values={"share": ["Exempt"]},
    )
    model = Formula("share == '20-36%'")
    result = audit(table, model, table[:4].assign(sex="f"), [], rules=rules)
    assert result.people.status.tolist() == ["found", "impossible", "found"]
    assert result.people.burden.dropna().tolist() == pytest.approx([1 / 3, 0.5])


@pytest.mark.parametrize("search", ["exact", "batched"])
@pytest.mark.parametrize("code", [-9, 999])
def test_a_requirement_makes_the_holders_of_a_code_keep_it(search, code):
    table = late(code)[["late"]].assign(y=lambda t: (t.late == 2) * 1)
    fitted = DecisionTreeClassifier().fit(table[["late"]], table.y)
    rules = cfp.Rules(
        special_values={"late": [code]},
        require=[f"late == @before.late or @before.late not in [{code}]"],
    )
    result = audit(
        table, fitted, table[4:6].assign(sex="f", y=1), ["late"], rules=rules, search=search
    )
    assert result.people.status.tolist() == ["found", "impossible"]
    assert result.counterfactuals.late.tolist() == [2]
