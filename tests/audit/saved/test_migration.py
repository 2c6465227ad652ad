"""The fixtures are what earlier releases saved for `audits`.

Version 1 was given no definition. Version 2 was given the authors', and also saved `later_audits`.
Version 3 saved `policy_audit`.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import AUTHORS, Formula, audit
from cf_fairness_plugin._audit.record import groups_of
from cf_fairness_plugin._audit.saved.frames import read_frame

FIXTURES = Path(__file__).parents[2] / "fixtures"
NAMES = ["crossed", "unlabelled", "nobody"]


def applicants():
    low = [9, 8, 7, 6, 5, 4, 1] * 2, [9, 9, 8, 2]
    return pd.DataFrame(
        {
            "x": [x for own in low for x in [*own, *[15] * (34 - len(own)), 3, 15]],
            "sex": np.repeat(["f", "m"], 36),
            "town": [1, 2, 1, 2] * 17 + [1, 2, 3, 1],
            "y": ([1] * 34 + [0, 0]) * 2,
        }
    )


def audit_under(definition, table, **options):
    train = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
    rules = cfp.Rules(max_change={"x": 7}, **definition)
    return audit(train, Formula("x >= 10"), table, ["x"], rules=rules, **options)


def audits(**definition):
    rows, audited = applicants(), partial(audit_under, definition)
    return {
        "crossed": audited(rows, sensitive_features=["sex", "town"], intersections=True),
        "unlabelled": audited(rows.drop(columns="y")).select(objective="parity"),
        "nobody": audited(rows[rows.x >= 10]),
    }


def later_audits():
    """With what version 2 added."""
    rows = applicants()
    twice = rows.assign(who=np.arange(len(rows))).loc[rows.index.repeat(2)].reset_index(drop=True)
    return {
        "controls": audit_under({}, rows, controls=["town"]),
        "persons": audit_under({}, twice, person_id="who").select(share="actions", max_subgroups=2),
    }


def policy_audit():
    """With what version 3 added."""
    rows = applicants().assign(w=np.resize([1, 2, 3], 72), p=np.resize([0.1, 0.5, 0.8, 1], 72))
    policy = cfp.as_model(lambda own: 100.0 * own.x, 1_000, decline_if={"Too low": "x < 3"})
    options = {"sensitive_features": ["sex", "race"], "group_probabilities": {"race": {"a": "p"}}}
    options |= {"sample_weight": "w", "reference": {"sex": "m"}, "labels": {"x": "Income"}}
    train = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
    return audit(train, policy, rows, ["x"], rules=cfp.Rules(max_change={"x": 7}), **options)


def test_version_3_keeps_its_policy_weights_and_reasons():
    loaded, fresh = cfp.Audit.load(FIXTURES / "audit_v3_policy.json"), policy_audit()
    for name in ("by_group", "knockouts"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(fresh, name))
    pd.testing.assert_frame_equal(*(one.reasons(affected_only=True) for one in (loaded, fresh)))
    assert "Too low" in set(loaded.reasons(affected_only=True).reason)


@pytest.fixture(scope="module")
def today():
    return audits(**AUTHORS) | later_audits()


@pytest.fixture(scope="module", params=NAMES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def loaded(name):
    return cfp.Audit.load(FIXTURES / f"audit_v1_{name}.json")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("audit_v*_*.json")), ids=lambda p: p.stem)
def test_every_saved_figure_stays_as_it_was(path):
    content, loaded = json.loads(path.read_bytes()), cfp.Audit.load(path)
    assert path.name.startswith(f"audit_v{content['version']}")
    for table, written in content["audit"]["tables"].items():
        saved = read_frame(written)
        if table == "repeats":
            rows_each = loaded._record.rows.person.value_counts().value_counts()
            assert saved.empty or rows_each.to_dict() == dict(saved.to_numpy())
            continue
        pd.testing.assert_frame_equal(getattr(loaded._record, table)[saved.columns], saved)
    assert content["audit"]["info"].items() <= vars(loaded.info).items()


def test_what_is_new_equals_an_audit_under_the_authors_definition(name, loaded, today):
    fresh = today[name]
    columns = fresh.disparities.columns.drop(["p_value", "significant"])
    ours, theirs = (one.disparities[columns].reset_index() for one in (loaded, fresh))
    if "awb" in fresh.by_group:
        assert loaded.by_group.approval_rate.isna().all()
        theirs = theirs[theirs.measure != "approval_rate"].reset_index(drop=True)
    pd.testing.assert_frame_equal(ours, theirs)
    assert set(loaded.by_group) == set(fresh.by_group)
    assert set(loaded.gaps) == set(fresh.gaps)
    columns = ["status", "least_burden", "holds", "lower_bound"]
    pd.testing.assert_frame_equal(loaded.people[columns], fresh.people[columns])
    if fresh.info.is_least_burden:
        pd.testing.assert_frame_equal(loaded.common_changes, fresh.common_changes)
        pd.testing.assert_frame_equal(loaded.advice, fresh.advice)


def test_it_is_marked_with_the_authors_definition_and_saves_again(loaded, tmp_path):
    loaded.save(tmp_path / "again.json")
    again = cfp.Audit.load(tmp_path / "again.json")
    assert (again.info.cost, again.info.overshoot, again.info.first_format) == ("range", 0, 1)
    assert str(again) == str(loaded)
    assert "under the CounterFair authors&#39; definition" in again.to_html()
    assert len(again.explanations.cf_examples_list) == len(loaded.people)


@pytest.mark.parametrize("case", [*NAMES, "controls", "persons"])
def test_version_2_gains_what_an_audit_has_today(case, today, tmp_path):
    loaded, fresh = cfp.Audit.load(FIXTURES / f"audit_v2_{case}.json"), today[case]
    assert (loaded.info.first_format, loaded.info.date, loaded.info.labels) == (2, None, {})
    new = ["adverse_impact_ratio", "shortfall", "is_reference"]
    pd.testing.assert_frame_equal(loaded.by_group[new], fresh.by_group[new])
    for name in ("by_group", "gaps", "disparities"):
        assert set(getattr(loaded, name)) == set(getattr(fresh, name))
    tested = {"controls": ["unadjusted_p_uncorrected"], "persons": []}.get(case, ["p_uncorrected"])
    new = ["open", "linear_difference", *tested]
    pd.testing.assert_frame_equal(loaded.disparities[new], fresh.disparities[new])
    for name in ("accepted", "eligible"):
        records = loaded._record, fresh._record
        counts = (groups_of(one).total(one.rows[name].to_numpy()) for one in records)
        np.testing.assert_array_equal(*counts)
    loaded.save(tmp_path / "again.json")
    again = cfp.Audit.load(tmp_path / "again.json")
    assert str(again) == str(loaded)
    assert "sex = f" in again.to_html()
