"""Reports and figures for input that is valid but rare."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import cf_fairness_plugin as cfp
from builders import Formula, audit, jobs, picture_text, pipeline, wrap
from cf_fairness_plugin._core.words import number

TABLE = jobs(120)


def test_a_sensitive_column_may_be_named_by_a_number():
    rows = TABLE.copy()
    rows[7] = rows.age % 2
    result = audit(TABLE, pipeline(TABLE), rows, sensitive_features=[7], affected="rejected")
    assert "% of the rejected with recourse" in picture_text(result.to_html())


def test_a_model_with_no_numeric_feature_has_subgroups_and_a_report():
    table = TABLE[["job", "sex", "y"]]
    result = audit(table, Formula("job == 'manager'"), numbers=[], affected="rejected")
    assert set(result.subgroups.changes) == {"change job to manager"}
    assert result.subgroups["size"].sum() == (table.job != "manager").sum()
    assert "would change job to manager" in result.to_html()


def test_a_sweep_whose_every_figure_is_withheld_is_still_reported():
    one = TABLE[:1].assign(age=20, income=11.0, y=1)
    result = audit(TABLE, pipeline(TABLE), one)
    assert "Burden against sharing" in result.to_html(sweep=result.sweep([1]))


@pytest.mark.parametrize(
    ("section", "make"),
    [
        ("sensitivity", lambda result: result.sensitivity(leading_features=0)),
        ("shap", lambda result: cfp.shap_context(result, max_people=2, progress=False)),
        ("sweep", lambda result: result.sweep([1])),
    ],
)
def test_a_section_of_another_audit_is_refused(section, make):
    fitted, rows = pipeline(TABLE), TABLE[:60]
    given = {section: make(audit(TABLE, fitted, rows))}
    for what, other in {
        "other rules": audit(TABLE, fitted, rows, rules=cfp.Rules(immutable=["age"])),
        "another model": audit(TABLE, pipeline(TABLE[:100]), rows),
        "another table": audit(TABLE, fitted, rows.assign(y=1)),
    }.items():
        with pytest.raises(cfp.InputError, match=f"{section} is of an audit with {what}"):
            other.to_html(**given)


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_audit_whose_whole_numbers_gained_a_point_reads_the_same(tmp_path, version):
    path, rewritten = Path(__file__).parents[2] / "fixtures/audit_v1.json", tmp_path / "b.json"
    if version == 2:
        audit(TABLE, pipeline(TABLE)).save(path := tmp_path / "a.json")
    rewritten.write_text(json.dumps(json.loads(path.read_bytes(), parse_int=float)))
    again, first = cfp.Audit.load(rewritten), cfp.Audit.load(path)
    assert (repr(again.info.n_rows), again.info) == (repr(first.info.n_rows), first.info)
    assert again.by_group.equals(first.by_group)
    assert again.subgroups.equals(first.subgroups)


def test_no_disparity_between_models_rests_on_one_person():
    data, model = wrap(TABLE, pipeline(TABLE))
    rows = TABLE[:60].assign(sex=["f"] + ["m"] * 59)
    options = {"sensitive_features": ["sex"], "favorable_label": 1, "progress": False}
    result = cfp.compare_models(data, {"a": model, "b": model}, rows, **options)
    assert result.table[["adverse_impact_ratio", "awb_gap"]].isna().all(axis=None)


def test_a_lone_members_carried_text_is_not_named():
    table = jobs(200).assign(name=[f"Name{at}" for at in range(200)])
    rules, model = cfp.Rules(immutable=["name", "job", "age"]), Formula("income > 60")
    result = audit(table, model, rules=rules, affected="rejected", budget=20_000)
    assert result.subgroups["size"].eq(1).all()
    cells = [
        text.get_text()
        for text in cfp.plots.subgroup_profiles(result, ax=Figure().subplots()).texts
    ]
    shown = " ".join([*cells, *result.subgroups.description])
    assert "Name" not in shown
    assert "withheld" in cells
    assert "job = smith" in shown


def test_a_change_to_or_from_a_missing_number_has_no_burden():
    data, _ = wrap(TABLE, pipeline(TABLE))
    full, gaps = TABLE[:2], TABLE[:2].assign(income=[np.nan, TABLE.income[1]])
    np.testing.assert_array_equal(cfp.burden(data, full, gaps), [np.nan, 0])
    np.testing.assert_array_equal(cfp.burden(data, gaps, full), [np.nan, 0])


@pytest.mark.parametrize(
    ("value", "digits", "written"),
    [
        (999.7, 3, "1,000"),
        (-153, 2, "-150"),
        (12.0, 3, "12"),
        (12.34, 3, "12.3"),
        (1_234_567.25, 12, "1,234,567.25"),
        (9.996, 3, "10"),
        (-0.0, 3, "0"),
    ],
)
def test_a_figure_of_ordinary_size_has_no_exponent(value, digits, written):
    assert number(value, digits) == written
