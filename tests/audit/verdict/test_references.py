"""Each group against its reference: a gap is found, open or not seen."""

import dataclasses

import dice_ml
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import Formula, audit
from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.verdict import findings

TRAIN = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
SIX = {"ash": (800, 1_000), "birch": (31, 50), "cedar": (76, 100), "elm": (80, 100)}
SIX |= {"fir": (30, 40), "oak": (30, 40)}


def table(approved_of):
    """Rows with the given (approved, all) counts in each group."""
    rows = [(g, 15 if i < a else 9 - i % 3) for g, (a, n) in approved_of.items() for i in range(n)]
    return pd.DataFrame(rows, columns=["sex", "x"])


def audited(rows, **options):
    return audit(TRAIN, Formula("x >= 10"), rows, ["x"], **options)


def text(result):
    return " ".join(str(result).split())


@pytest.fixture(scope="module")
def six():
    return audited(table(SIX))


def test_people_whose_group_is_not_known_are_never_the_default_reference():
    rows = table({None: (90, 100), "f": (20, 40), "m": (45, 50)})
    rows = rows.assign(
        town=np.resize(["a", "a", "b"], len(rows)), p=np.resize([0.1, 0.4], len(rows))
    )
    crossed = audited(rows, sensitive_features=["sex", "town"], intersections=True).by_group
    assert crossed.index[crossed.is_reference].get_level_values(1).tolist() == ["m", "a", "m & a"]
    probable = audited(rows, group_probabilities={"sex": {"f": "p"}}).by_group
    # Those left over by the probabilities are known to be in none of the named groups.
    assert probable.is_reference["sex"].to_dict() == {"f": False, "(other)": True}
    assert audited(rows.assign(sex=None)).by_group.is_reference.tolist() == [True]


def test_a_group_under_four_fifths_is_open_where_the_correction_hides_it(six):
    birch = six.by_group.loc["sex", "birch"]
    assert (birch.adverse_impact_ratio, birch.shortfall) == pytest.approx((0.775, 9))
    assert six.by_group.is_reference.tolist() == [True, *[False] * 5]
    assert not six.disparities.significant.any()
    assert six.disparities.index[six.disparities.open].tolist() == [
        ("sex", "ash", "birch", "approval_rate")
    ]
    assert text(six).startswith(
        "- The gap in approvals between sex = birch and the reference, sex = ash, is open. The "
        "approval rate is 62.0% against 80.0%, an adverse impact ratio of 0.78"
    )
    assert "four fifths. Chance is not ruled out: p = 0.0045 on its own, but" in text(six)
    assert "No gap" not in text(six)


def test_a_named_reference_is_the_other_of_every_pair_and_narrows_the_correction(six):
    result = audited(table(SIX), reference={"sex": "elm"})
    assert result.gaps.index.tolist() == [("sex", name, "elm") for name in SIX if name != "elm"]
    assert result.info.reference == {"sex": "elm"}
    assert result.by_group.shortfall["sex", "cedar"] == pytest.approx(4)
    named, among_all = (one.disparities.loc["sex", "birch", "elm"] for one in (result, six))
    np.testing.assert_array_equal(named.p_uncorrected, among_all.p_uncorrected)
    assert named.p_value["approval_rate"] < among_all.p_value["approval_rate"]


def test_an_intersection_of_references_is_the_reference_of_the_intersection():
    rows = table({"f": (20, 40), "m": (50, 80)}).assign(town=np.resize([1, 1, 2], 120))
    options = {"sensitive_features": ["sex", "town"], "intersections": True}
    groups = audited(rows, reference={"town": "2", "sex": "f"}, **options).by_group
    assert groups.index[groups.is_reference].get_level_values(1).tolist() == ["f", 2, "f & 2"]


@pytest.mark.parametrize(
    ("groups", "said"),
    [
        ({"f": (3, 8), "m": (150, 200)}, "since a test needs 30 people in each group."),
        ({"f": (12, 40), "m": (20, 50)}, "even before correcting for the number of comparisons."),
        ({"f": (18, 40), "m": (16, 50)}, "so the second rate is under four fifths of the first."),
        ({"f": (1, 40), "m": (0, 50)}, "since the gap rests on too few decisions."),
    ],
)
def test_an_open_gap_says_why_chance_is_not_ruled_out(groups, said):
    summary = text(audited(table(groups)))
    assert (said in summary, "four fifths" in summary, "No gap" in summary) == (True, True, False)


def test_no_group_with_a_finding_against_the_reference_is_left_unnamed():
    groups = {f"g{at}": (10 + 2 * at, 60) for at in range(8)} | {"ash": (160, 200)}
    bullets = text(audited(table(groups))).split("The feature x")[0]
    assert all(f"sex = {name}" in bullets for name in groups)
    assert "0.50 for sex = g7. For 3 groups it is under four fifths." in bullets


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0.796, "0.796"),
        (0.79996, "0.79996"),
        (0.64 / 0.8, "0.80"),
        (0.804, "0.804"),
        (1.2504, "1.2504"),
        (0.5, "0.50"),
    ],
)
def test_rounding_never_crosses_four_fifths(value, shown):
    assert words.impact_ratio(value) == shown


def test_rounding_never_takes_a_p_value_across_its_level():
    shown = [words.p_value(p, 0.95) for p in (0.04996, 0.0504, 0.123, 1e-9)]
    assert shown == ["p = 0.04996", "p = 0.0504", "p = 0.12", "p < 0.001"]
    assert words.p_value(0.00996, 0.99, name="") == "0.00996"


def test_the_sentences_need_no_figure_that_is_withheld(six):
    def blank(frame):
        return frame.assign(**dict.fromkeys(frame.select_dtypes("number"), np.nan), withheld=True)

    names = "disparities", "least_gaps", "least_by_group"
    record = dataclasses.replace(six._record, **{n: blank(getattr(six._record, n)) for n in names})
    assert findings.sentences(record) == [
        "The gap in approvals between sex = birch and the reference, sex = ash, is open. "
        "Chance is not ruled out.",
        "After correction, no difference by sex is significant.",
    ]


def test_someone_referred_is_not_called_rejected():
    train = TRAIN.assign(y=np.repeat(["decline", "refer", "approve"], [5, 5, 11]))
    data = dice_ml.Data(dataframe=train, continuous_features=["x"], outcome_name="y")
    tree = DecisionTreeClassifier().fit(train[["x"]], train.y)
    result = cfp.audit(
        data,
        dice_ml.Model(model=tree, backend="sklearn"),
        table({"f": (20, 100), "m": (80, 100)}),
        sensitive_features=["sex"],
        favorable_label="approve",
    )
    assert "are given y = decline or refer more often" in text(result)
    assert "reject" not in text(result)


def test_accuracy_from_booked_loans_alone_says_so():
    rows = table({"f": (20, 40), "m": (30, 40)})
    booked = audited(rows.assign(y=np.where(rows.x >= 10, 1, np.nan)), affected="rejected")
    assert "100.0% on the 50 rows with a label" in words.accuracy(booked.info)
    assert "booked loans alone" in words.accuracy(booked.info)
    assert "booked" not in words.accuracy(audited(rows.assign(y=1)).info)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "m"}, "Give a dict from a sensitive feature"),
        ({"reference": {"Sex": "m"}}, "not in sensitive_features. Did you mean 'sex'"),
        ({"reference": {"sex": "M"}}, r"reference\['sex'\] names 'M'.*Did you mean 'm'"),
        ({"labels": ["Income"]}, "labels is a list"),
        ({"labels": {"X": "Income"}}, "labels names 'X', which is not a column. Did you mean 'x'"),
        ({"labels": {"x": 3}}, r"labels\['x'\] is 3"),
        ({"labels": {"x": "sex"}}, "would show both 'x' and 'sex'"),
    ],
)
def test_a_bad_reference_or_label_names_its_cause(options, message):
    with pytest.raises(cfp.InputError, match=message):
        audited(table({"f": (1, 2), "m": (1, 2)}), **options)
