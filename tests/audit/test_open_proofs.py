"""Advice that does not hold is the least burden only once it is proven that none does."""

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import audit

TRAIN = pd.DataFrame({"x": range(21), "y": [int(x == 5 or x >= 15) for x in range(21)]})
PERSON = pd.DataFrame({"x": [2], "sex": ["f"], "y": [1]})


def audited(requirement, budget=None):
    tree = DecisionTreeClassifier().fit(TRAIN[["x"]], TRAIN.y)
    return audit(TRAIN, tree, PERSON, ["x"], rules=cfp.Rules(require=requirement), budget=budget)


def test_awb_max_allows_for_dearer_advice_that_holds():
    # The exact search cannot see into a function, so the proof stays open.
    poor, full = (audited(lambda rows: rows.x != 15, budget) for budget in (1, None))
    assert (poor.counterfactuals.x.item(), full.counterfactuals.x.item()) == (5, 16)
    assert not poor.people.proven_minimal.item()
    assert poor.by_group.awb_max.item() >= full.by_group.awb.item()


def test_where_nothing_holds_the_cheapest_accepted_point_is_proven():
    result = audited("x < 15")
    assert result.people[["holds", "proven_minimal"]].iloc[0].tolist() == [False, True]
    assert result.by_group.awb_max.item() == pytest.approx(3 / 21)
