import datetime
import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dateutil import tz

import cf_fairness_plugin as cfp
from builders import Formula, audit
from cf_fairness_plugin._audit.saved.frames import read_frame, write_frame

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "audit_v1.json"
TABLES = (
    "by_group gaps people groups counterfactuals feature_burden subgroups subgroup_profiles "
    "subgroup_counterfactuals subgroups_against_groups disparities common_changes advice"
).split()


def test_a_loaded_audit_gives_the_same_tables_results_and_report(shared, tmp_path):
    shared.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    for name in TABLES:
        pd.testing.assert_frame_equal(
            getattr(loaded, name), getattr(shared, name), check_exact=True
        )
    assert loaded.info == shared.info
    assert loaded.explanations.to_json() == shared.explanations.to_json()
    assert loaded.to_html(individuals=True) == shared.to_html(individuals=True)
    assert os.listdir(tmp_path) == ["audit.json"]
    with pytest.raises(cfp.InputError, match="select needs the model"):
        loaded.select(alpha=0.5)


def test_a_version_1_file_opens_whole():
    loaded = cfp.Audit.load(VERSION_1)
    assert loaded.people.status.to_dict() == {"a": "impossible", "b": "found", "d": "found"}
    assert loaded.counterfactuals.to_dict("list") == {"x": [6, 6], "town": ["Köln", "Köln"]}
    assert loaded.by_group.awb.tolist() == pytest.approx([(1 + 0.05) / 3, 0.1 / 2])
    assert loaded.subgroups["size"].tolist() == [2]
    assert "x: moves by at most 2" in loaded.to_html()


@pytest.mark.parametrize(
    "values",
    [
        [0.1 + 0.2, np.nan, np.inf],
        np.array([0.1, 2, 3], dtype=np.float32),
        [2**62, 1, 2],
        pd.array([True, None, False]),
        pd.array(["é", None, "<b>"], dtype="string"),
        pd.Categorical(["b", None, "c"], ["c", "b"], ordered=True),
        pd.cut([1, 5, 9], 2),
        pd.date_range("2020-03-28", periods=3, tz="Europe/Oslo"),
        pd.period_range("2020-01", periods=3, freq="M"),
        [datetime.date(2020, 1, 1), "x", ("a", 1)],
    ],
    ids=lambda values: str(pd.Series(values).dtype),
)
def test_any_column_or_index_keeps_its_type_and_digits(values):
    frame = pd.DataFrame({"v": values, 3: 0}).set_index("v", drop=False)
    again = read_frame(json.loads(json.dumps(write_frame(frame), allow_nan=False)))
    pd.testing.assert_frame_equal(again, frame, check_exact=True, check_freq=False)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "not valid JSON"),
        (lambda text: "", "not valid JSON"),
        (lambda text: "[1]", "not a saved audit"),
        (lambda text: text.replace('"version":1', '"version":4'), "version 4.*Upgrade"),
        (lambda text: text.replace('"impossible"', '"found"'), "changed since it was saved"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_error(tmp_path, damage, message):
    (tmp_path / "audit.json").write_text(damage(VERSION_1.read_text()))
    with pytest.raises(cfp.InputError, match=message):
        cfp.Audit.load(tmp_path / "audit.json")


def test_a_file_that_an_editor_reformatted_still_opens(tmp_path):
    text = json.dumps(
        json.loads(VERSION_1.read_text()), indent=2, sort_keys=True, ensure_ascii=False
    )
    (tmp_path / "audit.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    for name, path in (("one", tmp_path / "audit.json"), ("other", VERSION_1)):
        cfp.Audit.load(path).save(tmp_path / name)
    assert json.loads((tmp_path / "one").read_text()) == json.loads(
        (tmp_path / "other").read_text()
    )


def small_audit(index, **options):
    train = pd.DataFrame({"x": [0, 10], "y": [0, 1]})
    rows = pd.DataFrame({"x": [1, 2], "sex": ["f", "m"], "y": 1}, index)
    return audit(train, Formula("x >= 6"), rows, ["x"], **options)


@pytest.mark.parametrize(
    "zone", ["dateutil/Europe/Berlin", "dateutil/UTC", tz.tzoffset("A", 3_600)]
)
def test_any_time_zone_and_numpy_options_are_saved(zone, tmp_path):
    try:
        index = pd.date_range("2024-10-26", periods=2, freq="2D", tz=zone)
    except AttributeError:
        pytest.skip("this pandas cannot use this dateutil's zones")
    options = dict.fromkeys(["budget", "random_state", "min_group_size"], np.int64(500))
    result = small_audit(index, **options)
    result.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    assert (loaded.info, loaded.people.index.tolist()) == (result.info, index.tolist())
    assert "Berlin" not in str(zone) or loaded.people.index.dtype == index.dtype


def test_what_would_not_load_never_replaces_a_file(tmp_path):
    (tmp_path / "audit.json").write_text("old")
    days = pd.date_range("2024-01-01", periods=3, tz=tz.tzoffset("A", 3_600))
    with pytest.raises(cfp.InputError, match="cannot be saved and read back"):
        small_audit(pd.IntervalIndex.from_breaks(days)).save(tmp_path / "audit.json")
    assert (tmp_path / "audit.json").read_text() == "old"


def test_a_read_only_file_is_not_replaced(least, tmp_path):
    (path := tmp_path / "audit.json").write_text("filed")
    path.chmod(0o444)
    with pytest.raises(cfp.InputError, match="read-only file"):
        least.save(path)
    assert path.read_text() == "filed"


def test_a_failed_save_leaves_the_old_file_whole(least, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "audit.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        least.save(tmp_path / "audit.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_loading_never_evaluates_a_rule(tmp_path, monkeypatch):
    result = small_audit(["a", "b"], rules=cfp.Rules(require=["x - @before.x <= 4"]))
    result.save(tmp_path / "audit.json")

    def refuse(*_, **__):
        raise AssertionError("a rule was evaluated")

    for owner in (pd, pd.DataFrame, pd.core.computation.eval):
        monkeypatch.setattr(owner, "eval", refuse)
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    assert "Required: x - @before.x &lt;= 4" in loaded.to_html()
    assert loaded.advice.to.tolist() == [6]


@pytest.mark.parametrize("index", [["id"], ["id", "branch"]])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_file_names_nobody_who_is_not_affected(index, dtype, tmp_path):
    names = pd.Series([f"person {at:02}" for at in range(60)], dtype=dtype)
    kinds = pd.Categorical(["a"] * 60, ["b", "a"])
    table = pd.DataFrame({"x": [1, 2, *[8] * 58], "name": names, "kind": kinds, "y": 1})
    rows = table.assign(sex="f", id=names, branch=7).set_index(index)
    rules = cfp.Rules(immutable=["name"])
    result = audit(table.assign(y=[0, 1] * 30), Formula("x >= 6"), rows, ["x"], rules=rules)
    result.save(tmp_path / "audit.json")
    named = set(re.findall(r"person \d+", (tmp_path / "audit.json").read_text()))
    assert named == {"person 00", "person 01"}
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    assert loaded.counterfactuals.to_dict("split") == result.counterfactuals.to_dict("split")
    assert loaded.counterfactuals["kind"].dtype == kinds.dtype
    assert loaded.to_html(individuals=True) == result.to_html(individuals=True)
