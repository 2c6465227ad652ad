import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import Formula, audit, jobs, pipeline


def test_each_person_counts_once_and_members_share_their_counterfactual(shared):
    people, table = shared.people, shared.subgroups
    assert table["size"].to_dict() == people.subgroup.value_counts().to_dict()
    assert table["size"].is_monotonic_decreasing
    assert table.mean_burden.tolist() == pytest.approx(
        people.groupby("subgroup").burden.mean().tolist()
    )
    theirs = shared.subgroup_counterfactuals.loc[people.subgroup]
    assert theirs.to_numpy().tolist() == shared.counterfactuals.to_numpy().tolist()
    assert not shared.subgroup_counterfactuals.duplicated().any()


def test_both_sides_of_each_analysis_come_from_the_same_selection(lending, shared):
    people = shared.people.join(lending[0][2])
    for (number, feature, group), row in shared.subgroups_against_groups.iterrows():
        members, fellows = people.subgroup == number, people[feature] == group
        expected = (
            (members & fellows).sum(),
            people.burden[members].mean(),
            people.burden[fellows].mean(),
        )
        assert (row.n, row.subgroup_burden, row.group_burden) == pytest.approx(expected)
    burdens = shared.subgroups.mean_burden
    assert shared.subgroup_gaps(largest=3).difference.to_dict() == pytest.approx(
        {(a, b): burdens[a] - burdens[b] for a, b in ((1, 2), (1, 3), (2, 3))}
    )
    income = shared.subgroup_profiles.xs("income", level="feature")
    assert income.typical.tolist() == people.groupby("subgroup").income.median().tolist()


@pytest.fixture(scope="module")
def two_kinds():
    train = pd.DataFrame({"pay": [0, 10_000], "town": ["north", "south"], "y": [0, 1]})
    rows = pd.DataFrame(
        {
            "pay": [1_000, 1_200, 1_400, 5_000, 5_200],
            "town": ["north"] * 3 + ["south"] * 2,
            "sex": list("ffmmm"),
            "y": 1,
        }
    )
    rules = cfp.Rules(immutable=["town"], max_change={"pay": 5_000})
    return audit(train, Formula("pay >= 6000"), rows, ["pay"], rules=rules).select(alpha=0.1)


def test_the_sentence_says_who_they_are_and_what_they_would_change(two_kinds):
    assert two_kinds.subgroups.description.tolist() == [
        "3 people (sex 2 f / 1 m; town north) would raise pay to 6,000.",
        "2 people (sex m; pay about 5,100, town south) would raise pay to 6,000.",
    ]


def test_new_people_are_matched_only_to_what_they_can_reach(two_kinds):
    new = pd.DataFrame(
        {"town": ["south", "north", "north", "south"], "pay": [4_000, 2_000, 500, 7_000]}
    )
    matched = two_kinds.match(new)
    assert matched.status.tolist() == ["matched", "matched", "unmatched", "accepted"]
    assert matched.subgroup.tolist() == [2, 1, pd.NA, pd.NA]
    np.testing.assert_allclose(matched.burden, [0.1, 0.2, np.nan, np.nan])


def test_nothing_is_handed_out_or_explained_once_the_model_was_refitted():
    table = jobs(100)
    fitted = pipeline(table)
    result = audit(table, fitted, budget=2_000)
    fitted.fit(table.drop(columns="y"), table.y * (table.income > 85))
    for call in (lambda: result.match(table), lambda: cfp.shap_context(result)):
        with pytest.raises(cfp.ModelError, match="changed its answer"):
            call()


def test_a_sweep_trades_burden_for_subgroups(least, shared):
    sweep = least.sweep([0.3, 1])
    assert sweep.loc["alpha 0.3"].awb.tolist() == shared.by_group.awb.tolist()
    assert (sweep.loc["alpha 0.3"].awb > sweep.loc["alpha 1"].awb).all()
    assert sweep.n_subgroups.unique().tolist() == [len(shared.subgroups), len(least.subgroups)]
