"""Categories that training lacks, and columns that are only carried."""

import dice_ml
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import cf_fairness_plugin as cfp
from builders import FEATURES, NUMBERS, Formula, audit, explainer, found, jobs, pipeline, wrap
from cf_fairness_plugin._prepare import prepare
from cf_fairness_plugin._table.labels import misspelt

TABLE = jobs()
ROWS = TABLE[TABLE.income < 50][:12].assign(y=1, sex=["f", "m"] * 6)
RICH = Formula("income >= 60")
SMALL = {"budget": 800}


def problem(table, fitted, rows, rules=None):
    data, model = wrap(table, fitted)
    return prepare(data, rows, rules, argument="table").with_model(model, data).read("table", rows)


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        (pd.Series(["a", "b"], dtype=object), ["c"], pd.Series(["c"], dtype=object)),
        (pd.Series(["a", "b"], dtype="string"), ["c"], pd.Series(["c"], dtype="string")),
        (pd.Series(["1", "2"]), [3.0], pd.Series(["3"])),
        (pd.Series([1, 2], dtype="int8"), ["3"], pd.Series([3], dtype="int8")),
        (pd.Series([1, 2], dtype="int8"), [300], pd.Series([300])),
        (pd.Series([1, 2]), [2.5], pd.Series([2.5])),
        (pd.Series([0.5, 1.5]), [3], pd.Series([3.0])),
        (pd.Series([False, False]), [1], pd.Series([True])),
        (pd.Series([None, None], dtype=object), ["c"], pd.Series(["c"], dtype=object)),
        (
            pd.Series(pd.Categorical(["c", "b"], ["c", "b"], ordered=True)),
            pd.Categorical(["a"]),
            pd.Series(pd.Categorical(["a"], ["c", "b", "a"], ordered=True)),
        ),
        (
            pd.Series(pd.to_datetime(["2020-01-01", "2020-01-02"])),
            ["2020-01-03"],
            pd.Series(pd.to_datetime(["2020-01-03"])),
        ),
    ],
)
def test_the_model_gets_an_unseen_value_in_the_training_type(trained, given, expected):
    read = problem(TABLE[:2].assign(job=trained), RICH, TABLE[:1].assign(job=given))
    pd.testing.assert_series_equal(read.codec.decode(read.rows).job, expected, check_names=False)
    assert read.codec.decode(read.training_rows).job.dtype == trained.dtype


def test_a_person_keeps_an_unseen_value_or_leaves_it_and_nobody_moves_to_it():
    rows = ROWS[:3].assign(job=["pilot", "clerk", "baker"])
    fitted = Formula("(job == 'pilot') & (income >= 60) | (job == 'manager') & (income >= 99)")
    dice = explainer("counterfair", TABLE, fitted, **SMALL)
    result = dice.generate_counterfactuals(rows, 1)
    assert found(result).job.tolist() == ["pilot", "manager", "manager"]


@pytest.mark.parametrize("native", [False, True])
def test_an_audit_serves_unseen_values_in_any_row_order(native, tmp_path):
    table = TABLE.astype({"job": "category", "sex": "category"}) if native else TABLE
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job", "sex"]), remainder=StandardScaler()
    )
    fitted = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    fitted = fitted if native else make_pipeline(steps, LogisticRegression())
    fitted.fit(table[FEATURES], table.y)
    rows = ROWS.assign(job=["pilot", "baker", "clerk"] * 4, sex=["f", "m", "x", "x"] * 3)
    rows = rows.astype({"job": "category", "sex": "category"}) if native else rows
    result, backwards = (audit(table, fitted, one, **SMALL) for one in (rows, rows[::-1]))
    assert [group for _, group in result.by_group.index] == ["f", "m", "x"]
    new = result.counterfactuals
    assert len(new) == (fitted.predict(rows[FEATURES]) == 0).sum() > 6
    assert fitted.predict(new).all()
    assert new.dtypes.tolist()[:2] == rows.dtypes.tolist()[:2]
    assert new.sex.tolist() == rows.sex[new.index].tolist()
    assert new.values.tolist() == backwards.counterfactuals[::-1].values.tolist()
    assert fitted.predict(result.select(alpha=0.2).counterfactuals).all()
    result.save(tmp_path / "audit.json")
    pd.testing.assert_frame_equal(cfp.Audit.load(tmp_path / "audit.json").counterfactuals, new)


def test_an_ordinal_needs_a_rank_for_an_unseen_value_unless_it_is_fixed():
    rows, order = ROWS[:1].assign(job="pilot"), ["clerk", "smith", "pilot", "manager"]

    def advice(fitted, **rules):
        dice = explainer("counterfair", TABLE, fitted, rules=cfp.Rules(**rules), **SMALL)
        return found(dice.generate_counterfactuals(rows, 1)).job[0]

    ranked = {"ordinal": {"job": order}, "increase_only": ["job"]}
    assert advice(Formula("job != 'pilot'"), **ranked) == "manager"
    assert advice(RICH, **ranked) == "pilot"
    unranked = {"job": ["clerk", "smith", "manager"]}
    assert advice(RICH, ordinal=unranked, immutable=["job"]) == "pilot"
    with pytest.raises(cfp.InputError, match=r"'pilot' in row .* rank in rules\.ordinal\['job'\]"):
        advice(RICH, ordinal=unranked)


def test_a_second_table_keeps_the_first_ones_codes():
    first = problem(TABLE, Formula("job == 'baker'"), ROWS.assign(job="pilot"))
    second = first.read("rows", ROWS[:3].assign(job=["baker", "pilot", "clerk"]))
    assert second.predicted.tolist() == [1, 0, 0]
    pd.testing.assert_frame_equal(second.codec.decode(first.rows), first.codec.decode(first.rows))
    with pytest.raises(cfp.InputError, match=r"^rows has 'pilot' in row .*never has"):
        problem(TABLE, pipeline(TABLE), ROWS).read("rows", ROWS.assign(job="pilot"))


@pytest.mark.parametrize(
    ("fitted", "value", "hint"),
    [
        (pipeline(TABLE), "pilot", "Choose from 'clerk', 'manager', 'smith'"),
        (RICH, "Clerk ", "Did you mean 'clerk'"),
        (RICH, "Mánager", "Did you mean 'manager'"),
        (RICH, 2, "Choose from"),
    ],
)
def test_a_misspelling_or_a_value_that_the_model_refuses_is_named(fitted, value, hint):
    rows = TABLE[:9].astype({"job": object})
    rows.loc[7, "job"] = value
    message = f"table has {value!r} in row 7, column 'job', which the training data never has. "
    with pytest.raises(cfp.InputError, match=message + hint):
        problem(TABLE, fitted, rows)


def test_only_the_training_column_can_declare_a_near_miss_a_category_of_its_own():
    known = pd.CategoricalDtype(["clerk", "manager", "Manager", "smith"])
    rows = ROWS.assign(job="Manager").astype({"job": known})
    with pytest.raises(cfp.InputError, match=r"Did you mean 'manager'.*CategoricalDtype"):
        problem(TABLE, RICH, rows)
    assert problem(TABLE.astype({"job": known}), Formula("job == 'Manager'"), rows).predicted.all()


def test_free_text_that_may_not_change_has_no_misspellings():
    table, rows = TABLE.assign(job=[f"title {at % 150}" for at in TABLE.index]), ROWS[:1]
    read = problem(table, RICH, rows.assign(job="Title 3"), cfp.Rules(immutable=["job"]))
    assert read.codec.decode(read.rows).job.tolist() == ["Title 3"]
    with pytest.raises(cfp.InputError, match="Did you mean 'title 3'"):
        problem(table, RICH, rows.assign(job="Title 3"))


def test_misspellings_are_told_from_new_names():
    known = ["north", "Self-emp", "Québec", "grade_A", "A", "10th", "Ireland", "1", "XS", "zone 11"]
    wrong = ["NORTH", " north", "self - emp", "Quebec", "1.0", "zone11"]
    new = ["south", "forth", "norte", "grade_E", "A-", "11th", "Iceland", "-1", "XXS", "zone 111"]
    assert misspelt(wrong + new, known) == wrong
    assert misspelt(wrong, [*known, "North"]) == []


@pytest.fixture(scope="module")
def long():
    """A table with more values in a column than may be chosen among, and its `Data`."""
    table = jobs(10_050).assign(
        note=lambda t: "Ref " + t.index.astype(str),
        day=lambda t: pd.to_datetime(t.index, unit="h", utc=True),
        postcode=lambda t: t.index + 10_000,
    )
    return table, wrap(table[:-3], object())[0]


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ({"rules": cfp.Rules(immutable=["note", "day", "postcode"])}, {}),
        (
            {"sensitive_features": ["postcode"], "rules": cfp.Rules(immutable=["note", "day"])},
            {},
        ),
        ({}, {"features_to_vary": NUMBERS}),
    ],
)
def test_a_column_that_may_not_change_is_carried_with_any_number_of_values(long, options, call):
    table, data = long
    rows = table[-3:].assign(income=20.0, note=["ref 1", "Ref 2", None])
    carried, seen = ["note", "day", "postcode"], []

    class Reader(Formula):
        def predict(self, frame):
            seen.append(frame[carried].dtypes.tolist())
            return super().predict(frame)

    model = dice_ml.Model(model=Reader("income >= 60"), backend="sklearn")
    dice = dice_ml.Dice(data, model, method="counterfair", **options, **SMALL)
    new = found(dice.generate_counterfactuals(rows, 1, **call))
    pd.testing.assert_frame_equal(new[carried], rows[carried].reset_index(drop=True))
    assert np.allclose(new.income, 60, atol=0.1)
    assert all(types == table[carried].dtypes.tolist() for types in seen)
