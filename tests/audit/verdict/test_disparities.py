"""What an audit finds, on people whose burden is their distance to x = 10."""

import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import Formula, audit

TRAIN = pd.DataFrame({"x": range(21), "barred": [0] * 20 + [1], "y": [0] * 10 + [1] * 11})
MEASURES = ["approval_rate", "fnr", "no_recourse_rate", "burden"]


def people(group, size, rejected, distance=(1, 2, 3), **columns):
    x = np.where(np.arange(size) < rejected, 10 - np.resize(distance, size), 15)
    return pd.DataFrame({"x": x, "barred": 0, "sex": group, "y": 1} | columns)


def audited(*groups, cost="percentile", **options):
    rows = pd.concat(groups, ignore_index=True)
    rules = cfp.Rules(immutable=["barred"], cost=cost, weights={"x": 0.1})
    model = Formula("x >= 10 and barred == 0")
    return audit(TRAIN, model, rows, ["x", "barred"], rules=rules, **options)


def found(result):
    table = result.disparities
    return table.index[table.significant].get_level_values("measure").tolist()


def test_rates_and_ratios_equal_fairlearns(lending, least):
    metrics = pytest.importorskip("fairlearn.metrics")
    (data, model, test), _ = lending
    truth, given = test.approved == "yes", model.model.predict(test[data.feature_names]) == "yes"
    for name in ("sex", "origin"):
        frame = metrics.MetricFrame(
            metrics={"approval_rate": metrics.selection_rate, "fnr": metrics.false_negative_rate},
            y_true=truth,
            y_pred=given,
            sensitive_features=test[name],
        )
        rates = ["approval_rate", "fnr"]
        own = least.disparities.xs(name).droplevel(["group", "other"]).loc[rates]
        np.testing.assert_allclose(least.by_group.xs(name)[rates], frame.by_group)
        np.testing.assert_allclose(own[["value_group", "value_other"]].T, frame.by_group)
        np.testing.assert_allclose(own.difference.abs(), frame.difference())
        np.testing.assert_allclose(np.minimum(own.ratio, 1 / own.ratio), frame.ratio())
        assert own.adverse_impact_ratio.iloc[0] == pytest.approx(frame.ratio().iloc[0])


def test_the_planted_bias_is_found_on_the_right_side(least):
    gap = least.gaps.loc[("sex", "female", "male")]
    assert gap.significant
    assert gap.group_worse_off
    assert 0 < gap.low < gap.difference < gap.high


@pytest.mark.parametrize(
    ("women", "measures", "said"),
    [
        (people("f", 300, 150), MEASURES[:2], "are rejected more often than those with sex = m."),
        (
            people("f", 300, 60, (4, 6, 8)),
            ["burden"],
            "have further to go than those with sex = m.",
        ),
        (
            people("f", 300, 150, (4, 6, 8)),
            [*MEASURES[:2], "burden"],
            "are rejected more often than those with sex = m, and have further to go.",
        ),
    ],
)
def test_rejected_more_often_is_told_from_further_to_go(women, measures, said):
    result = audited(women, people("m", 300, 60))
    assert found(result) == measures
    assert result.gaps.significant.all()
    assert " ".join(str(result).split()).startswith(f"- People with sex = f {said}")


@pytest.mark.parametrize("cost", ["percentile", "range"])
def test_one_person_with_no_recourse_neither_hides_nor_makes_a_finding(cost):
    men = people("m", 300, 30), people("m", 1, 1, barred=1)
    result = audited(people("f", 300, 90), *men, cost=cost)
    gap = result.gaps.iloc[0]
    assert (gap.significant, gap.group_worse_off, gap.difference < 0) == (True, True, True)
    assert "A few very large charges hide this" in " ".join(str(result).split())
    even = audited(people("f", 300, 30), *men, cost=cost)
    assert not found(even)
    assert not even.gaps.significant.any()


def test_a_small_group_is_shown_marked_and_never_significant():
    groups = people("f", 12, 12), people("m", 200, 0)
    result = audited(*groups)
    assert result.by_group.small.tolist() == [True, False]
    gap = result.gaps.iloc[0]
    assert gap[["n_group", "n_other", "small", "significant"]].tolist() == [12, 200, True, False]
    assert not found(result)
    assert "No gap" not in str(result)
    assert audited(*groups, min_group_size=5).gaps.significant.all()
    assert result.by_group.awb_high.iloc[1] > 0


def test_a_control_that_explains_a_gap_leaves_it_only_unadjusted():
    groups = (
        people("f", 300, 150, (5, 6, 7), band="low"),
        people("f", 120, 12, band="high"),
        people("m", 120, 60, (5, 6, 7), band="low"),
        people("m", 600, 60, band="high"),
        people("m", 40, 0, band="only men"),
    )
    result, plain = audited(*groups, controls=["band"]), audited(*groups)
    assert found(plain) == [*MEASURES[:2], "burden"]
    assert not found(result)
    np.testing.assert_allclose(result.disparities.difference, 0, atol=1e-12)
    assert result.gaps.n_other.tolist() == [720]
    for name in ("gaps", "disparities"):
        beside = getattr(result, name).filter(like="unadjusted_")
        beside = beside.rename(columns=lambda column: column.removeprefix("unadjusted_"))
        alone = getattr(plain, name)[beside.columns]
        pd.testing.assert_frame_equal(*(one.drop(columns="p_value") for one in (beside, alone)))
        # One correction covers both tables, so each p-value is corrected for more tests.
        assert (beside.p_value >= alone.p_value).all()
        assert (beside.p_value > alone.p_value).any()
    assert "Without controls, people with sex = f are rejected more often" in str(result)
    assert "No gap" not in str(result)
    assert "without controls" in result.to_html()


def test_a_control_shows_a_gap_that_the_totals_hide():
    groups = (
        people("f", 100, 70, band=1),
        people("f", 300, 90, band=2),
        people("m", 300, 150, band=1),
        people("m", 100, 10, band=2),
    )
    table = audited(*groups, controls="band").disparities.xs("fnr", level="measure").iloc[0]
    assert (table.unadjusted_difference, table.difference) == pytest.approx((0, 0.2))
    assert (table.unadjusted_significant, table.significant) == (False, True)


def test_each_person_three_times_over_is_no_more_evidence():
    rows = pd.concat([people("f", 100, 30), people("m", 100, 18), people("x", 12, 3)])
    rows["who"] = [f"p{at}" for at in range(len(rows))]
    once, thrice = audited(rows), audited(rows, rows, rows, person_id="who")
    assert found(audited(rows, rows, rows))
    pd.testing.assert_frame_equal(thrice.disparities, once.disparities)
    pd.testing.assert_frame_equal(
        *(a.by_group.filter(regex="low|high|small") for a in (once, thrice))
    )


def test_the_order_of_rows_changes_no_digit():
    rng = np.random.default_rng(0)
    rows = pd.concat([people("f", 90, 40, range(1, 9)), people("m", 90, 20)], ignore_index=True)
    rows = rows.assign(who=rng.integers(120, size=180), band=rng.integers(3, size=180))
    one, other = (
        audited(table, controls=["band"], person_id="who")
        for table in (rows, rows.sample(frac=1, random_state=0).iloc[:, ::-1])
    )
    for name in ("by_group", "gaps", "disparities", "common_changes"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), check_exact=True)
    assert one.info == other.info


def test_declined_people_without_a_label_are_audited_as_the_rejected():
    rows = pd.concat([people("f", 50, 20), people("m", 50, 5)])
    rows["y"] = np.where(rows.x < 10, np.nan, np.resize([1, 1, 1, 1, 0], 100))
    with pytest.raises(cfp.InputError, match=r"missing label.*affected='rejected'"):
        audited(rows)
    result = audited(rows, affected="rejected")
    pd.testing.assert_frame_equal(result.by_group, audited(rows.drop(columns="y")).by_group)
    assert (result.info.n_labelled, result.info.accuracy) == (75, 0.8)


def test_a_table_of_booked_loans_gets_no_verdict():
    result = audited(people("f", 50, 0), people("m", 50, 0))
    assert str(result).startswith("- Nothing could be audited")
    assert "No gap" not in str(result) + result.to_html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": ["Band"]}, "no column 'Band'. Did you mean 'band'"),
        ({"controls": ["amount"]}, "controls names 'amount', which is continuous"),
        ({"controls": ["y"]}, "controls names the outcome"),
        ({"controls": ["sex"]}, "names every sensitive feature"),
        ({"person_id": "who"}, "person_id='who' has a missing value: nan in row 3"),
        ({"person_id": "id"}, "person_id.*no column 'id'"),
        ({"person_id": ["who"]}, "Name the one column"),
        ({"affected": "reject"}, "affected='reject' is not known. Did you mean 'rejected'"),
    ],
)
def test_a_bad_design_names_its_cause(options, message):
    rows = people("f", 40, 5, band="a", amount=np.arange(40) / 7, who=[1, 2, 3, None] * 10)
    with pytest.raises(cfp.InputError, match=message):
        audited(rows, **options)
