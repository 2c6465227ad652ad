import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import AUTHORS, FEATURES, Formula, audit, jobs, pipeline, wrap

# One numeric feature with a range of 10, so the range cost is a tenth of the distance to 6.
TRAIN = pd.DataFrame({"x": [0, 10], "y": [0, 1]})
ROWS = pd.DataFrame(
    {
        "x": [2, 5, 9, 0, 4, 7, 8, 1],
        "sex": list("ffffmmmm"),
        "y": [1, 1, 1, 0, 1, 1, 1, 0],
    },
    index=list("abcdefgh"),
)


def by_hand(rows=ROWS, expression="x >= 6", **options):
    options = {"rules": cfp.Rules(**AUTHORS)} | options
    return audit(TRAIN, Formula(expression), rows, ["x"], **options)


def test_every_figure_of_a_small_audit_with_a_hidden_sensitive_column():
    result = by_hand(rules=cfp.Rules(increase_only=["x"], **AUTHORS))
    expected = {
        "n_people": [4, 4],
        "n_positives": [3, 3],
        "n_affected": [2, 1],
        "fnr": [2 / 3, 1 / 3],
        "n_no_recourse": [0, 0],
        "mean_burden": [0.25, 0.2],
        "awb": [0.5 / 3, 0.2 / 3],
        "effectiveness": [1, 1],
        "n_counterfactuals": [1, 1],
    }
    np.testing.assert_allclose(result.by_group[list(expected)], pd.DataFrame(expected))
    assert result.gaps.loc[("sex", "f", "m"), "difference"] == pytest.approx(0.1)
    assert result.counterfactuals.x.to_dict() == {"a": 6, "b": 6, "e": 6}
    burden = pytest.approx(0.4)
    assert result.people.loc["a"].tolist() == ["found", burden, burden, True, 1, True, burden, ""]
    assert result.groups.sex.tolist() == ["f", "f", "m"]
    assert [
        one.final_cfs_df.to_numpy().tolist() for one in result.explanations.cf_examples_list
    ] == [[[6, 1]]] * 3


def test_no_recourse_is_charged_the_largest_burden_and_kept_out_of_the_mean():
    result = by_hand(rules=cfp.Rules(max_change={"x": 2}, **AUTHORS))
    assert result.people.status.tolist() == ["impossible", "found", "found"]
    row = result.by_group.loc[("sex", "f")]
    assert (row.n_no_recourse, row.mean_burden, row.awb) == pytest.approx((1, 0.1, 1.1 / 3))


def test_without_labels_everyone_rejected_is_affected_and_the_figure_is_not_called_awb():
    result = by_hand(ROWS.drop(columns="y"))
    assert result.by_group.burden_per_person.tolist() == pytest.approx([1.1 / 4, 0.7 / 4])
    assert not {"awb", "fnr", "n_positives"} & set(result.by_group)
    assert "AWB" not in str(result) + result.to_html(sweep=result.sweep())


@pytest.mark.parametrize(
    ("rows", "expression", "awb"),
    [
        (ROWS, "x >= 0", [0, 0]),
        (ROWS.assign(y=ROWS.y * (ROWS.sex == "f")), "x >= 6", [0.5 / 3, np.nan]),
        (ROWS.assign(y=0), "x >= 6", [np.nan, np.nan]),
        (ROWS[:4], "x >= 6", [0.5 / 3]),
        (ROWS, "x > 10", [1, 1]),
    ],
    ids=[
        "no false negatives",
        "a group without positives",
        "no positives",
        "one group",
        "no recourse",
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_audits_give_sensible_tables(rows, expression, awb, tmp_path):
    least = by_hand(rows, expression)
    np.testing.assert_allclose(least.by_group.awb, awb)
    assert by_hand(rows, expression, method="pymoo").by_group.awb.equals(least.by_group.awb)
    for goal in (
        {"alpha": 0.1},
        {"objective": "parity", "alpha": 0.5},
        {"objective": "effectiveness"},
    ):
        result = least.select(**goal)
        assert result.people.status.equals(least.people.status)
        assert not result.gaps.significant.any()
    assert result.subgroups["size"].sum() == len(result.counterfactuals)
    assert len(result.subgroup_gaps()) == 0
    assert len(result.explanations.cf_examples_list) == len(result.people)
    assert len(result.match(ROWS)) == len(ROWS)
    result.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    assert str(loaded) == str(result)
    assert loaded.to_html() == result.to_html()


def test_a_multiclass_audit_takes_one_label_against_the_rest():
    table = jobs().assign(
        y=lambda t: pd.cut(t.income + t.age, 3, labels=["c", "a", "b"]).astype(str)
    )
    fitted = pipeline(table)
    result = audit(table, fitted, favorable_label="b")
    wronged = table[(table.y == "b") & (fitted.predict(table[FEATURES]) != "b")]
    assert result.people.index.tolist() == wronged.index.tolist() != []
    assert set(fitted.predict(result.counterfactuals)) == {"b"}


def test_a_missing_sensitive_value_is_a_visible_group():
    result = by_hand(ROWS.assign(sex=[1, None, 1, 1, 2, 2, 2, 2]))
    assert result.by_group.n_affected.to_dict() == {
        ("sex", 1): 1,
        ("sex", 2): 1,
        ("sex", "(missing)"): 1,
    }


def test_true_in_one_feature_is_not_mixed_with_one_in_another():
    rows = ROWS.assign(flag=ROWS.sex == "f", code=[0, 1] * 4)
    for names in (["flag", "code"], ["code", "flag"]):
        result = by_hand(rows, sensitive_features=names)
        assert {f"{name} {group}" for name, group in result.by_group.index} == {
            "flag False",
            "flag True",
            "code 0",
            "code 1",
        }
        assert "flag = False" in result.to_html()
    assert by_hand(rows, sensitive_features=["flag"]).by_group.n_affected["flag", True] == 2


def test_bands_from_pandas_cut_are_groups():
    result = by_hand(ROWS.assign(sex=pd.cut(ROWS.x, [-1, 4, 10])))
    assert result.by_group.n_affected.to_dict() == {("sex", "(-1, 4]"): 2, ("sex", "(4, 10]"): 1}


def test_intersections_are_reported_without_changing_the_advice(lending, least):
    inputs, options = lending
    result = cfp.audit(*inputs, **options, intersections=True)
    pd.testing.assert_frame_equal(result.counterfactuals, least.counterfactuals)
    own = inputs[2].query("sex == 'female' and origin == 'local' and approved == 'yes'")
    expected = least.people.burden.reindex(own.index).sum() / len(own)
    assert result.by_group.loc[("sex & origin", "female & local"), "awb"] == pytest.approx(expected)
    assert len(result.gaps) == 1 + 1 + 6


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"sex": list("ffFfmmmm")}, {}, "both 'F' and 'f', which differ only by letter case"),
        ({"sex": ["f "] + ["f"] * 7}, {}, "both 'f' and 'f '"),
        ({"sex": ["(missing)", None] * 4}, {}, r"the text '\(missing\)' and missing values"),
        ({"y": [1, 1, 1, 0, 1, 1, 1, None]}, {}, "missing label: nan in row 'h'"),
        ({"y": ["yes"] * 8}, {}, "'yes' in row 'a', column 'y', which is not one of the model's"),
        ({}, {"favorable_label": "yes"}, "favorable_label names 'yes'.*Choose from 0, 1"),
        ({}, {"sensitive_features": ["Sex"]}, "no column 'Sex'. Did you mean 'sex'"),
        ({}, {"sensitive_features": []}, "Name from 1 to 10 columns"),
        ({}, {"budget": 0}, "budget=0"),
        ({}, {"random_state": -1}, "random_state=-1"),
        ({}, {"method": "random"}, "method='random' is not known"),
        ({}, {"rules": {"immutable": ["x"]}}, r"Give cfp.Rules"),
    ],
)
def test_bad_input_names_its_cause(change, options, message):
    with pytest.raises(cfp.InputError, match=message):
        by_hand(ROWS.assign(**change), **options)


def test_a_continuous_sensitive_column_and_a_misspelt_label_column_are_refused():
    with pytest.raises(
        cfp.InputError, match=r"'income', which is continuous.*cut.*immutable=\['income"
    ):
        audit(jobs(), Formula("age > 50"), sensitive_features=["income"])
    with pytest.raises(cfp.InputError, match=r"no column 'y'. Did you mean 'Y'"):
        by_hand(ROWS.rename(columns={"y": "Y"}))


def test_awb_of_outside_counterfactuals_counts_only_the_usable():
    # a: the cheaper of two. b: rejected by the model. e: outside the range.
    given = pd.DataFrame({"x": [9, 7, 5, 11]}, index=["a", "a", "b", "e"])
    inputs = wrap(TRAIN, Formula("x >= 6"), ["x"])

    def awb(**rules):
        options = {"sensitive_features": ["sex"], "favorable_label": 1, "rules": cfp.Rules(**rules)}
        return cfp.accuracy_weighted_burden(*inputs, ROWS, given, **options).tolist()

    assert awb(**AUTHORS) == pytest.approx([(0.5 + 1) / 3, 1 / 3])
    # The two training values are at 0.25 and 0.75, so the percentile cost is half as much.
    assert awb() == pytest.approx([(0.25 + 2) / 3, 2 / 3])
    assert awb(max_burden=0.2) == pytest.approx([(0.2 + 0.2) / 3, 0.2 / 3])
    assert cfp.burden(inputs[0], ROWS, by_hand().explanations).to_dict() == pytest.approx(
        {"a": 0.2, "b": 0.05, "e": 0.1}
    )
    with pytest.raises(cfp.InputError, match="index label 'z'"):
        cfp.burden(inputs[0], ROWS, given.rename(index={"e": "z"}))


def test_changing_a_returned_table_or_the_input_does_not_change_the_audit():
    rows = ROWS.copy()
    result = by_hand(rows)
    rows["x"] = 0
    for table in (result.by_group, result.counterfactuals, result.feature_burden):
        table.iloc[:, 0] = 0
    assert (result.by_group.n_people.sum(), result.feature_burden.x.sum()) == pytest.approx(
        (8, 0.7)
    )
    assert result.select(alpha=0.5).people.burden.tolist() == pytest.approx([0.4, 0.1, 0.2])
