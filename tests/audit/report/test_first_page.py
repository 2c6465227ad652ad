"""The report of a lender's policy, in the lender's own words."""

import datetime

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cf_fairness_plugin as cfp
from builders import Formula, audit, explainer, page_tables, page_text, wrap

LABELS = {
    "inc_x9": "Yearly <income>",
    "unver": "Income unverified",
    "rec_n": "Public records",
    "term_m": "Term",
    "grp": "Group",
    "rgn": "Region",
    "y": "Loan repaid",
}


def points(rows):
    return 600 + rows.inc_x9 - 30 * rows.unver


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = np.repeat(["a", "b", "c"], [160, 100, 40])
    columns = {
        "inc_x9": rng.integers(20, 100, 300) - 20 * (group == "b"),
        "unver": 1 * (rng.random(300) < 0.3),
        "rec_n": 2 * (rng.random(300) < np.where(group == "c", 0.35, 0.05)),
        "term_m": rng.choice([180, 240, 360], 300),
        "y": 1 * (rng.random(300) < 0.9),
    }
    return pd.DataFrame(columns).assign(grp=group, rgn=rng.choice(["n", "s"], 300))


@pytest.fixture(scope="module")
def result(table):
    train = table.drop(columns=["grp", "rgn"])
    data, _ = wrap(train, Formula(""), train.columns.drop("y"))
    policy = cfp.as_model(points, cutoff=645, decline_if={"Public record": "rec_n > 0"})
    rules = cfp.Rules(immutable=["rec_n"], require=["inc_x9 <= @before.inc_x9 + 40"])
    options = {"labels": LABELS, "intersections": True, "progress": False, "budget": 20_000}
    return cfp.audit(
        data,
        policy,
        table,
        sensitive_features=["grp", "rgn"],
        favorable_label=1,
        rules=rules,
        **options,
    )


@pytest.fixture(scope="module")
def page(result):
    sections = {
        "sensitivity": result.sensitivity(leading_features=1),
        "shap": cfp.shap_context(result, max_people=12, progress=False),
        "sweep": result.sweep([1]),
    }
    details = {"Period": "<b>Third</b> quarter", "Signed": datetime.date(2026, 10, 1)}
    actions = result.select(share="actions", max_subgroups=2)
    return actions.to_html(details=details, **sections)


def test_the_first_page_says_what_was_audited_and_when_and_holds_no_method(result, page):
    first = page_text(page.split("</section>")[0])
    for fact in (
        "Period <b>Third</b> quarter Signed 2026-10-01",
        f"Date of the audit {result.info.date}",
        "approves a score of at least 645, behind 1 knock-out rule",
        "300 people, for the favourable outcome Loan repaid = yes",
        "People with Group = b are rejected more often than those with Group = a",
    ):
        assert fact in first
    assert "<b>" not in page
    assert page.index("Tukey") > page.index("Appendix")


def test_every_group_stands_against_its_reference(table, page):
    approved = ((points(table) >= 645) & (table.rec_n == 0)).groupby(table.grp).mean()
    rows = page_tables(page)[0].set_index("group")
    assert len(rows) == 3 + 2 + 6
    assert rows.loc["Group = b"].drop("mean burden").tolist() == [
        "100",
        f"{approved.b:.1%}",
        f"{approved.b / approved.a:.2f}",
        f"{100 * (approved.a - approved.b):.0f}",
        "gap found: worse off",
    ]


def test_each_group_has_one_of_the_outcomes():
    approved = {"a": (160, 200), "b": (22, 35), "c": (79, 100), "d": (100, 100), "e": (4, 5)}
    rows = pd.DataFrame(
        [(sex, 1 * (at < yes)) for sex, (yes, size) in approved.items() for at in range(size)],
        columns=["sex", "x"],
    )
    result = audit(pd.DataFrame({"x": [0, 1], "y": [0, 1]}), Formula("x > 0"), rows, ["x"])
    assert page_tables(result.to_html())[0]["against the reference"].tolist() == [
        "the reference",
        "open gap",
        "no gap seen",
        "gap found: better off",
        "too few to test",
    ]


def test_each_knock_out_is_stated_and_counted_by_group(table, page):
    assert "Public record Public records > 0" in page_text(page)
    row = next(one for one in page_tables(page) if "by it alone" in one).iloc[2]
    own = table[table.grp == "c"]
    declined, alone = own.rec_n > 0, (own.rec_n > 0) & (points(own) >= 645)
    assert row.tolist() == [
        "Group = c",
        f"{declined.sum()} ({declined.mean():.1%})",
        str(alone.sum()),
    ]


def test_each_groups_first_reasons_are_counted(table, result, page):
    reasons = next(one for one in page_tables(page) if "Yearly <income>" in one).set_index("group")
    affected = table.loc[result.people.index]
    shares = (affected.rec_n > 0).groupby(affected.grp).mean()
    assert reasons["Public record"][:3].tolist() == [f"{share:.0%}" for share in shares]


def test_no_sentence_table_or_plot_has_a_columns_own_name(result, page):
    text = " ".join(
        [page_text(page), str(result), result._repr_html_(), *result.subgroups.description]
    )
    assert [name for name in LABELS if name != "y" and name in text.replace("unverified", "")] == []
    assert "y = 1" not in text
    assert "Group & Region = b & n" in text
    assert "Term: only values that the training data has" in text
    assert "change Income unverified to no" in text
    curve = cfp.plots.recourse_curve(result, feature="rgn", ax=Figure().subplots())
    assert curve.get_legend().get_texts()[0].get_text().startswith("Region = n")
    assert result.by_group.index[0] == ("grp", "a")


def test_advice_is_in_the_same_words(result):
    person = result.advice.query("feature == 'unver'").person.iloc[0]
    for said in (
        result.advice_for(person),
        cfp.advice_for(result.explanations, person, labels=LABELS),
    ):
        assert said.startswith("To get Loan repaid = ")
        assert "change Income unverified from yes to no" in said


def test_one_hot_columns_go_by_their_labels():
    train = pd.DataFrame({"job_a": [1, 0], "job_b": [0, 1], "y": [0, 1]})
    rules, labels = cfp.Rules(one_hot=[["job_a", "job_b"]]), {"job_a": "clerk", "job_b": "smith"}
    dice = explainer("counterfair", train, Formula("job_b == 1"), ["job_a", "job_b"], rules=rules)
    found = dice.generate_counterfactuals(train[:1].drop(columns="y"), 1)
    assert (
        cfp.advice_for(found, 0, labels=labels) == "To get y = 1, change job from clerk to smith."
    )
    rows = train[:1].assign(sex="f", y=1)
    options = {"sensitive_features": "sex", "favorable_label": 1, "labels": labels, "rules": rules}
    result = cfp.audit(dice.data_interface, dice.model, rows, **options)
    assert "change job to smith" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("details", "message"),
    [(["Period"], "details is a list"), ({"Period": None}, r"details\['Period'\] is None")],
)
def test_details_of_the_wrong_kind_are_refused(result, details, message):
    with pytest.raises(cfp.InputError, match=message):
        result.to_html(details=details)
