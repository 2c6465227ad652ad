"""A person with many rows is still one person, in what subgroups and actions say."""

import dataclasses
import re

import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import Formula, audit, picture_text

COPIES = 12


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    income = rng.choice(np.arange(10_001, 40_000, 10), 41, replace=False)
    return pd.DataFrame({"income": income, "sex": np.resize(["f", "m"], 41), "y": 1})


@pytest.fixture(scope="module")
def repeated(people):
    train = pd.DataFrame({"income": range(10_000, 60_001, 500), "y": np.resize([0, 1], 101)})
    rows = people.rename_axis("customer").loc[people.index.repeat(COPIES)]
    options = {"person_id": "customer", "rules": cfp.Rules(max_change={"income": 45_000})}
    return audit(train, Formula("income >= 50000"), rows, ["income"], budget=20_000, **options)


def test_one_persons_many_rows_do_not_make_their_value_common(people, repeated):
    page = repeated.to_html()
    assert f"{len(people) * COPIES} rows (" in repeated.subgroups.description[1]
    shown = " ".join([re.sub('base64,[^"]+', "", page), *picture_text(page)])
    assert "<h2>Subgroups</h2>" in page
    assert [income for income in people.income if f"{income:,}" in shown] == []


@pytest.mark.parametrize(("person_id", "is_found"), [(None, True), ("customer", False)])
def test_an_uneven_action_is_tested_on_people_and_not_on_rows(repeated, person_id, is_found):
    """20 of 40 against 14 of 40 could be chance. Twelve times as many people could not."""
    record = repeated.select(share="actions", max_subgroups=1)._record
    effects = record.action_effects.assign(
        n_affected=40 * COPIES, n_works=[20 * COPIES, 14 * COPIES], share=[0.5, 0.35]
    )
    rows = record.rows if person_id else record.rows.assign(person=record.rows.index)
    info = dataclasses.replace(record.info, person_id=person_id)
    record = dataclasses.replace(record, action_effects=effects, rows=rows, info=info)
    assert (") works for 240 of" in " ".join(str(cfp.Audit(record)).split())) == is_found
