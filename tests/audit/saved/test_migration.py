"""The fixtures are what release 0.1.0 saved for `audits`, which was then given no definition."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import AUTHORS, Formula, audit
from cf_fairness_plugin._audit.saved.frames import read_frame

FIXTURES = Path(__file__).parents[2] / "fixtures"
NAMES = ["crossed", "unlabelled", "nobody"]


def audits(**definition):
    train = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
    low = [9, 8, 7, 6, 5, 4, 1] * 2, [9, 9, 8, 2]
    rows = pd.DataFrame(
        {
            "x": [x for own in low for x in [*own, *[15] * (34 - len(own)), 3, 15]],
            "sex": np.repeat(["f", "m"], 36),
            "town": [1, 2, 1, 2] * 17 + [1, 2, 3, 1],
            "y": ([1] * 34 + [0, 0]) * 2,
        }
    )

    def audited(table, **options):
        rules = cfp.Rules(max_change={"x": 7}, **definition)
        return audit(train, Formula("x >= 10"), table, ["x"], rules=rules, **options)

    return {
        "crossed": audited(rows, sensitive_features=["sex", "town"], intersections=True),
        "unlabelled": audited(rows.drop(columns="y")).select(objective="parity"),
        "nobody": audited(rows[rows.x >= 10]),
    }


@pytest.fixture(scope="module")
def today():
    return audits(**AUTHORS)


@pytest.fixture(scope="module", params=NAMES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def loaded(name):
    return cfp.Audit.load(FIXTURES / f"audit_v1_{name}.json")


def test_every_saved_figure_stays_as_it_was(name, loaded):
    content = json.loads((FIXTURES / f"audit_v1_{name}.json").read_bytes())
    assert content["version"] == 1
    for table, written in content["audit"]["tables"].items():
        saved = read_frame(written)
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
