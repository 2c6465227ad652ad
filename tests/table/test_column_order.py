"""The order of `Data`'s columns changes how tables are laid out, and nothing in them."""

import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import cf_fairness_plugin as cfp
from builders import FEATURES, audit, jobs, pipeline

TABLE = jobs(300)[["income", "sex", "age", "job", "y"]]
FITTED = pipeline(TABLE, GaussianNB())


@pytest.fixture(scope="module", params=["counterfair", "pymoo"])
def audits(request):
    options = {"method": request.param, "budget": 8_000}
    return [audit(table, FITTED, TABLE[:90], **options) for table in (TABLE, TABLE.iloc[:, ::-1])]


@pytest.mark.parametrize("goal", [{}, {"alpha": 0.3}, {"share": "actions", "max_subgroups": 2}])
def test_searches_and_selections_give_the_same_advice(audits, goal):
    one, other = (result.select(**goal) for result in audits)
    assert len(one.counterfactuals) > 5
    pd.testing.assert_frame_equal(one.people, other.people)
    pd.testing.assert_frame_equal(one.counterfactuals[FEATURES], other.counterfactuals[FEATURES])


def test_each_feature_keeps_its_place_and_its_own_figures(audits):
    result, columns = audits[0], ["income", "sex", "age", "job"]
    assert list(result.feature_burden) == list(result.counterfactuals) == columns
    changed = result.counterfactuals != TABLE.loc[result.counterfactuals.index, columns]
    pd.testing.assert_frame_equal(result.feature_burden.loc[changed.index] > 0, changed)
    one, other = (cfp.shap_context(own) for own in audits)
    assert one.recourse.feature_names == columns
    assert ((one.recourse.values != 0) == changed).all(axis=None)
    pd.testing.assert_frame_equal(one.table, other.table)


def test_a_rule_that_is_a_function_gets_the_columns_in_the_users_order():
    rules = cfp.Rules(require=[lambda after: after.iloc[:, 0] <= 70])
    result = audit(TABLE, FITTED, TABLE[TABLE.income < 60][:40], rules=rules, budget=4_000)
    assert 60 < result.counterfactuals.income.max() <= 70
