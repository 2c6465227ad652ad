"""`sample_weight` and `group_probabilities`, from the user's table to the sentences."""

import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import Formula, audit, jobs, pipeline, wrap

TRAIN = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
RACE = {
    "sensitive_features": ["race"],
    "group_probabilities": {"race": {"a": "p_a", "b": "p_b"}},
}
TABLES = "by_group", "gaps", "disparities"


@pytest.fixture(scope="module")
def rows():
    """The true gap in approvals is 30 points."""
    rng, size = np.random.default_rng(0), 2_000
    chance = rng.beta(0.5, 1, size)
    first = rng.random(size) < chance
    approved = rng.random(size) < np.where(first, 0.5, 0.8)
    columns = {
        "x": np.where(approved, 15, rng.integers(3, 10, size)),
        "y": 1 * (rng.random(size) < 0.9),
        "true": np.where(first, "a", "b"),
        "p_a": chance,
        "p_b": 1 - chance,
        "w": rng.choice([1, 1, 2, 3], size),
        "sex": rng.choice(["f", "m"], size),
        "band": rng.integers(3, size=size),
        "who": rng.integers(1_800, size=size),
    }
    return pd.DataFrame(columns)


def audited(rows, **options):
    return audit(TRAIN, Formula("x >= 10"), rows, ["x"], **options)


def assert_same_tables(one, other, **tolerance):
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), **tolerance)


def test_the_sentences_give_both_estimates_and_the_interval_holds_the_truth(rows):
    result = audited(rows, **RACE)
    gap = result.disparities.loc["race", "a", "b", "approval_rate"]
    assert gap.significant
    assert gap.low < -0.3 < gap.difference < gap.high < 0
    assert gap.linear_difference == pytest.approx(-0.3, abs=0.06)
    text = " ".join(str(result).split())
    both = f"{100 * gap.difference:.1f} points by the weighted estimate and "
    assert f"{both}{100 * gap.linear_difference:.1f} points by the linear" in text
    assert "race is known only as probabilities" in text
    assert result.groups.race.isna().all()


def test_equal_weights_and_certain_probabilities_give_the_plain_audit(rows):
    certain = rows.assign(race=rows.true, p_a=rows.true == "a", p_b=1.0 * (rows.true == "b"), w=7)
    plain = audited(certain, sensitive_features=["race"], controls=["band"])
    assert_same_tables(audited(certain, **RACE, sample_weight="w", controls=["band"]), plain)


def test_weights_reach_every_figure_and_sensitivity(rows):
    options = {"sensitive_features": ["true"]}
    weighted = audited(rows, sample_weight="w", **options)
    repeated = audited(rows.loc[rows.index.repeat(rows.w)], **options)
    figures = "approval_rate fnr mean_burden awb awb_min awb_max adverse_impact_ratio".split()
    pd.testing.assert_frame_equal(weighted.by_group[figures], repeated.by_group[figures])
    assert weighted.by_group.n_people.sum() == len(rows)
    assert weighted.info.accuracy == pytest.approx(repeated.info.accuracy)
    assert "weighted by w" in str(weighted)
    ours, theirs = (one.sensitivity(leading_features=0).table for one in (weighted, repeated))
    pd.testing.assert_series_equal(ours.difference, theirs.difference)


def test_the_plain_metric_equals_the_audits_awb(rows):
    options = RACE | {"sample_weight": "w"}
    result = audited(rows[:200], **options)
    inputs = *wrap(TRAIN, Formula("x >= 10"), ["x"]), rows[:200], result.counterfactuals
    awb = cfp.accuracy_weighted_burden(*inputs, favorable_label=1, **options)
    pd.testing.assert_series_equal(awb, result.by_group.awb, check_exact=True)


def test_all_options_together_ignore_the_order_of_rows_and_survive_saving(rows, tmp_path):
    options = RACE | {"sensitive_features": ["sex", "race"], "intersections": True}
    options |= {"sample_weight": "w", "controls": ["band"], "person_id": "who"}
    options |= {"reference": {"race": "b"}, "labels": {"x": "Income"}}
    one, other = (audited(own, **options) for own in (rows, rows.sample(frac=1, random_state=0)))
    assert_same_tables(one, other, check_exact=True)
    assert one.info == other.info
    people = one.by_group.n_people
    assert people["sex & race", "f & a"] == pytest.approx(rows.p_a[rows.sex == "f"].sum())
    one.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    assert_same_tables(loaded, one, check_exact=True)
    assert (str(loaded), loaded.info.date) == (str(one), one.info.date)


def test_what_is_left_over_is_one_more_group_but_rounding_is_not(rows):
    thirds = rows[:60].assign(p_a=[0.33, 0.34] * 30, p_b=[0.66, 0.67] * 30)
    assert audited(thirds, **RACE).by_group.n_people.sum() == pytest.approx(60)
    assert len(audited(thirds.astype({"p_a": "float32"}), **RACE).by_group) == 2
    people = audited(thirds.assign(p_b=0.5), **RACE).by_group.n_people["race"]
    assert people.to_dict() == pytest.approx({"a": 20.1, "b": 30, "(other)": 9.9})


def test_a_table_of_booked_loans_still_gets_no_verdict(rows):
    result = audited(rows[rows.x >= 10], **RACE, sample_weight="w")
    assert str(result).startswith("- Nothing could be audited")


def test_a_probability_that_the_model_takes_never_changes(rows):
    train = TRAIN.assign(p_a=np.linspace(0, 1, 21))
    result = audit(train, Formula("x >= 10 or p_a < 0.01"), rows[:80], ["x", "p_a"], **RACE)
    assert set(result.advice.feature) == {"x"}


WEIGHT = {"sample_weight": "w"}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"w": [1, -2, 1]}, WEIGHT, "sample_weight has -2 in row 1, column 'w'"),
        ({"w": [1, 1, None]}, WEIGHT, "sample_weight has nan in row 2"),
        ({"w": [np.inf, 1, 1]}, WEIGHT, "sample_weight has inf in row 0"),
        ({"w": [1, "heavy", 1]}, WEIGHT, "sample_weight has 'heavy' in row 1"),
        ({"w": pd.date_range("2024-01-01", periods=3)}, WEIGHT, "sample_weight has Timestamp"),
        ({"w": 0}, WEIGHT, "is 0 in every row"),
        ({}, {"sample_weight": "W"}, "no column 'W'. Did you mean 'w'"),
        ({}, {"sample_weight": [1, 2, 3]}, "is a list. Put it in table"),
        ({"p_a": [0.5, 0.7, 0.1], "p_b": 0.5}, RACE, r"add up to 1.2 in row 1. Each row's"),
        ({"p_a": [50, 70, 1], "p_b": [50, 30, 99]}, RACE, "look like percentages"),
        ({"p_a": ["50%", "7%", "1%"]}, RACE, "'50%' in row 0.*percentages"),
        ({"p_b": [0, None, 0]}, RACE, r"\['race'\] has nan in row 1, column 'p_b'"),
        ({}, RACE | {"sensitive_features": ["sex"]}, "'race', which is not in sensitive_features"),
        ({}, RACE | {"group_probabilities": {"race": ["p_a"]}}, "give a dict from its groups"),
        ({}, RACE | {"group_probabilities": {"race": {1: "p_a", 2: "p_a"}}}, "'p_a' twice"),
        (
            {f"q{at}": 0.01 for at in range(60)},
            RACE | {"group_probabilities": {"race": {at: f"q{at}" for at in range(60)}}},
            "61 groups in each of 3 rows. The limits are 60",
        ),
        ({}, RACE | {"controls": ["p_a"]}, "'p_a', which belongs to group_probabilities"),
        (
            {},
            {
                "sensitive_features": ["race", "age"],
                "group_probabilities": {"race": {"a": "p_a"}, "age": {"old": "p_b"}},
                "intersections": True,
            },
            "intersections=True cannot be used with group_probabilities",
        ),
    ],
)
def test_bad_weights_and_probabilities_name_their_cause(rows, columns, options, message):
    with pytest.raises(cfp.InputError, match=message):
        audited(rows[:3].assign(**columns), **options)


def test_a_column_of_probabilities_as_a_sensitive_feature_is_shown_the_way(rows):
    with pytest.raises(cfp.InputError, match=r"group_probabilities=.*'Black': 'p_a'"):
        audited(rows, sensitive_features=["p_a"])


def test_a_change_asked_only_of_people_with_no_weight_has_no_size(rows):
    result = audited(rows.assign(w=1 * (rows.x > 9)), sensitive_features=["sex"], sample_weight="w")
    text = " ".join(str(result).split())
    assert f"raise x ({((rows.x < 10) & (rows.y == 1)).sum()} people)" in text


def test_no_feature_is_said_to_carry_a_burden_that_weighs_nothing():
    table = jobs(100)
    fitted = pipeline(table)
    rows = table.assign(w=fitted.predict(table.drop(columns="y")))
    assert "carries" not in str(audit(table, fitted, rows, sample_weight="w"))


def test_what_probabilities_leave_over_joins_a_group_that_is_called_other():
    table = jobs(100)
    rows = table.assign(a=np.resize([0.1, 0.7], 100), rest=0.2)
    chances = {"race": {"a": "a", "(other)": "rest"}}
    options = {"sensitive_features": ["race"], "group_probabilities": chances}
    sizes = audit(table, pipeline(table), rows, **options).by_group["n_people"]["race"]
    assert sizes.to_dict() == pytest.approx({"a": 40, "(other)": 60})
