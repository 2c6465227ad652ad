import html

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import cf_fairness_plugin as cfp
from builders import audit, jobs, pipeline


@pytest.fixture(scope="module")
def case():
    """Both groups are rejected as often. Only women have used up `a`, the cheap way out."""
    a, b = np.mgrid[:11, :11].reshape(2, -1)
    train = pd.DataFrame({"a": a, "b": b, "y": 1 * (4 * a + b > 44)})
    model = LogisticRegression().fit(train[["a", "b"]], train.y)
    model.coef_, model.intercept_ = np.array([[1, 0.25]]), np.array([-11.1])
    rows = pd.DataFrame(
        {"a": [10, 9, 10, 10] * 40, "b": [1, 4, 10, 10] * 40, "sex": ["f", "m"] * 80, "y": 1}
    )
    return train, model, rows, ["a", "b"]


@pytest.fixture(scope="module")
def least(case):
    return audit(*case)


@pytest.fixture(scope="module")
def result(least):
    return least.sensitivity()


def test_each_definition_gives_what_an_audit_under_it_gives(case, result):
    rules = {
        "as audited": {},
        "range cost": {"cost": "range"},
        "no overshoot": {"overshoot": 0},
        "probability at least 0.6": {"min_probability": 0.6},
        "b frozen": {"immutable": ["b"]},
        "a frozen": {"immutable": ["a"]},
    }
    assert result.definitions == list(rules)
    for name, given in rules.items():
        direct, own = audit(*case, rules=cfp.Rules(**given)), result.table.xs(name)
        for column in ("difference", "p_value", "significant"):
            expected = [*direct.disparities[column], *direct.gaps[column]]
            np.testing.assert_array_equal(own[column], expected)


def test_freezing_a_feature_serves_those_who_could_not_reach_its_bounds():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 20, (400, 2)), columns=["a", "b"])
    table = rows.assign(y=(2 * rows.a + rows.b > 42) * 1)
    fitted = LogisticRegression().fit(rows, table.y)
    people, limits = table.assign(sex=np.resize(["f", "m"], 400), y=1), {"max_change": {"a": 2}}

    def audited(**more):
        rules = cfp.Rules(bounds={"a": (0, 12)}, **limits, **more)
        return audit(table, fitted, people, ["a", "b"], rules=rules)

    before, frozen = audited(), audited(immutable=["a"])
    assert ((before.people.status == "impossible") & (frozen.people.status == "found")).any()
    differences = before.sensitivity().table.loc["a frozen", "difference"]
    assert np.allclose(differences[frozen.disparities.index], frozen.disparities["difference"])


def test_no_definition_changes_a_finding_about_who_is_rejected(case):
    # This gap in rejections passes the correction only beside a finding on burden.
    women = pd.DataFrame({"a": 10, "b": [1] * 60 + [10] * 90, "sex": "f", "y": 1})
    men = pd.DataFrame({"a": [9] * 41 + [10] * 109, "b": [4] * 41 + [10] * 109, "sex": "m", "y": 1})
    inputs = *case[:2], pd.concat([women, men], ignore_index=True), case[3]
    free, frozen = (audit(*inputs, rules=cfp.Rules(immutable=names)) for names in ([], ["a", "b"]))
    fnr = "sex", "f", "m", "fnr"
    assert [one.disparities.significant[fnr] for one in (free, frozen)] == [True, False]
    both = cfp.Sensitivity.of({"as audited": free._record, "frozen": frozen._record}, [])
    assert both.findings.stands[fnr]
    # It stands by construction, so it is not offered as evidence.
    assert not [said for said in both.sentences() if "rate stands" in said]
    assert "false-negative rate are not tested here" in both.sentences()[-1]
    assert not both.grid().finding.str.startswith(("approval", "false-neg")).any()


def test_any_rules_and_a_lone_feature_can_be_varied(case):
    result = audit(*case, rules=cfp.Rules(immutable=["a"], max_burden=3, overshoot=0)).sensitivity()
    assert result.definitions[1:] == [
        "range cost",
        "with overshoot",
        "probability at least 0.6",
        "b frozen",
    ]


def test_a_finding_stands_only_if_every_definition_shows_it_in_one_direction(result):
    table = result.table
    side = (table.significant * np.where(table.group_worse_off, 1, -1)).groupby("measure").sum()
    assert table.stands.groupby("measure").all().equals(side.abs() == 6)
    burden = result.findings.loc[("sex", "f", "m", "burden")]
    assert burden.index[~burden].tolist() == ["b frozen", "a frozen", "stands"]
    said = (
        "sex = f fares worse than sex = m in burden and AWB is not found with: b frozen; a frozen."
    )
    assert said in " ".join(str(result).split())
    assert said in html.unescape(result._repr_html_())


def test_the_plot_and_the_report_show_it(case, least, result):
    hollow, filled = cfp.plots.sensitivity(result, ax=Figure().subplots()).lines[:2]
    burden = result.table.xs("burden", level="measure")
    np.testing.assert_array_equal(hollow.get_xdata(), burden.ratio)
    np.testing.assert_array_equal(filled.get_xdata(), burden.ratio.where(burden.significant))
    assert "is not found with: b frozen" in least.to_html(sensitivity=result)
    other = audit(*case[:2], case[2][:100], case[3])
    with pytest.raises(cfp.InputError, match="another model or table"):
        other.to_html(sensitivity=result)


def test_a_model_that_was_refitted_since_is_refused(case):
    train, _, rows, numbers = case
    model = LogisticRegression().fit(train[numbers], train.y)
    before = audit(train, model, rows, numbers)
    model.fit(train[numbers], 1 - train.y)
    with pytest.raises(cfp.ModelError, match="changed since this audit"):
        before.sensitivity()


def test_the_margin_lies_above_a_cutoff_that_is_not_given_as_a_probability():
    table = jobs(400)
    strict = FixedThresholdClassifier(
        LogisticRegression(), threshold=1.5, response_method="decision_function"
    )
    definitions = audit(table, pipeline(table, strict), budget=20_000).sensitivity().definitions
    # The log-odds 1.5 are a probability of 0.82, and halfway from there to 1 is 0.91.
    assert "probability at least 0.91" in definitions
