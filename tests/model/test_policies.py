"""A lender's policy: several favourable classes, cut-offs in points, and knock-out rules."""

import dice_ml
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import cf_fairness_plugin as cfp

FEATURES = ["income", "debt", "loans"]


@pytest.fixture(scope="module")
def applicants():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "income": rng.integers(20, 90, 200),
            "debt": rng.integers(0, 30, 200),
            "loans": rng.integers(0, 6, 200),
        }
    )
    worth = rows.income - 2 * rows.debt + rng.normal(0, 4, 200)
    tier = pd.cut(worth, [-999, 5, 30, 999], labels=["decline", "refer", "approve"]).astype(str)
    return rows.assign(tier=tier, good=1 * (worth > 15), sex=np.resize(["f", "m"], 200))


def as_data(rows, outcome):
    table = rows[[*FEATURES, outcome]]
    return dice_ml.Data(dataframe=table, continuous_features=FEATURES, outcome_name=outcome)


def audited(data, model, rows, label=1, **options):
    table = rows[[*FEATURES, "sex"]]
    return cfp.audit(
        data, model, table, sensitive_features=["sex"], favorable_label=label, **options
    )


@pytest.fixture(scope="module")
def tiers(applicants):
    fitted = LogisticRegression(max_iter=999).fit(applicants[FEATURES], applicants.tier)
    return as_data(applicants, "tier"), dice_ml.Model(model=fitted, backend="sklearn")


def test_several_favourable_labels_leave_only_the_others_affected(applicants, tiers, tmp_path):
    rows, fitted = applicants[:60], tiers[1].model
    audit = audited(*tiers, rows, ["refer", "approve"])
    assert audit.people.index.equals(rows.index[fitted.predict(rows[FEATURES]) == "decline"])
    audit.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    assert loaded.info.favorable_label == ["approve", "refer"]
    assert loaded.info.unfavorable_labels == ["decline"]
    shown = pd.concat(one.final_cfs_df for one in loaded.explanations.cf_examples_list)
    assert list(shown.tier) == list(fitted.predict(shown[FEATURES])) == ["refer"] * len(shown)
    assert "tier = approve or refer" in loaded.to_html()


def test_dice_takes_several_desired_classes(applicants, tiers):
    rows = applicants[FEATURES][:12]
    explainer = dice_ml.Dice(*tiers, method="counterfair")
    result = explainer.generate_counterfactuals(rows, 1, desired_class=["approve", "refer"])
    shown = pd.concat(one.final_cfs_df for one in result.cf_examples_list)
    before = tiers[1].model.predict(rows)
    assert list(shown.tier) == list(np.where(before == "decline", "refer", before))
    assert type(result).from_json(result.to_json()).cf_examples_list


@pytest.mark.parametrize(
    ("labels", "words"),
    [([], "names none"), (["approve", "refer", "decline"], "names all"), (["aprove"], "'aprove'")],
)
def test_favourable_labels_must_be_some_of_the_classes(applicants, tiers, labels, words):
    with pytest.raises(cfp.InputError, match=words):
        audited(*tiers, applicants, labels)
