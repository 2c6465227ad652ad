import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cf_fairness_plugin as cfp
from builders import AUTHORS, Formula, audit, jobs, page_text, pipeline


def section(page):
    """The words of a report's section on subgroups."""
    return page_text(
        "</style>" + re.search("<h2>(Subgroups|Shared actions).*?<h2", page, re.S)[0][:-3]
    )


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
    rules = cfp.Rules(immutable=["town"], max_change={"pay": 5_000}, **AUTHORS)
    return audit(train, Formula("pay >= 6000"), rows, ["pay"], rules=rules).select(alpha=0.1)


def test_the_sentence_says_who_they_are_and_what_they_would_change(two_kinds):
    assert two_kinds.subgroups.description.tolist() == [
        "3 people (1 with sex = m, 2 others) would raise pay to 6,000.",
        "2 people (all with sex = m; median pay 5,100) would raise pay to 6,000.",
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
        with pytest.raises(cfp.ModelError, match="changed since this audit"):
            call()


def test_a_sweep_trades_burden_for_subgroups():
    least = audit(jobs(60), Formula("age + income >= 110"), budget=5_000)
    sweep, shared = least.sweep([0.3, 1]), least.select(alpha=0.3)
    assert sweep.loc["alpha 0.3"].awb.tolist() == shared.by_group.awb.tolist()
    assert (sweep.loc["alpha 0.3"].awb > sweep.loc["alpha 1"].awb).all()
    assert sweep.n_subgroups.unique().tolist() == [len(shared.subgroups), len(least.subgroups)]


@pytest.mark.parametrize(
    "goal", [{"alpha": 0.1}, {"share": "actions", "max_subgroups": 1}], ids=str
)
def test_match_gives_nothing_that_fails_to_hold_or_breaks_a_joint_rule(goal):
    train = pd.DataFrame({"pay": [0, 100], "y": [0, 1]})
    model, rules = Formula("60 <= pay <= 80"), cfp.Rules(require=["pay - @before.pay != 13"])
    rows = pd.DataFrame({"pay": [50, 52, 55], "sex": list("ffm"), "y": 1})
    shared = audit(train, model, rows, ["pay"], rules=rules).select(**goal)
    assert set(shared.counterfactuals.pay) == {60}
    # From 30, going twice as far ends at 90.
    matched = shared.match(pd.DataFrame({"pay": [45, 30, 47, 70, 45]}, index=list("aabcd")))
    assert matched.status.tolist() == ["matched", "unmatched", "unmatched", "accepted", "matched"]


def test_match_serves_an_unseen_category_where_the_model_copes():
    table = jobs(80)
    least = audit(table, Formula("age >= 50"), rules=cfp.Rules(immutable=["income"]), budget=5_000)
    shared = least.select(share="actions", max_subgroups=1, max_changes=1)
    matched = shared.match(table[:2].assign(age=[30, 60], job="astronaut"))
    assert matched.status.tolist() == ["matched", "accepted"]


def test_match_asks_no_margin_of_someone_whom_the_model_accepts():
    table = jobs(80)
    fitted, rows = pipeline(table), table.drop(columns="y")
    rules, accepted = cfp.Rules(min_probability=0.8), fitted.predict(rows) == 1
    matched = audit(table, fitted, rules=rules, search="batched", budget=3_000).match(rows)
    assert (fitted.predict_proba(rows)[accepted, 1] < 0.8).any()
    assert (matched.status == "accepted").tolist() == accepted.tolist()


@pytest.fixture(scope="module")
def two_ways():
    """Those with SEX 1 mostly lack savings, and the others mostly have too much debt."""
    rng, sex = np.random.default_rng(0), np.repeat([1, 2], 40)
    indebted = np.r_[[False] * 36, [True] * 42, [False] * 2]
    rows = pd.DataFrame(
        {
            "savings": np.where(
                indebted, rng.integers(5_000, 9_000, 80), rng.integers(1, 5_000, 80)
            ),
            "debt": np.where(indebted, rng.integers(3_001, 9_000, 80), rng.integers(1, 3_000, 80)),
            "y": 1,
        }
    )
    train = pd.DataFrame({"savings": [0, 10_000], "debt": [10_000, 0], "y": [0, 1]})
    model, table = Formula("(savings >= 5000) & (debt <= 3000)"), rows.assign(SEX=sex)
    least = audit(
        train,
        model,
        table,
        ["savings", "debt"],
        sensitive_features=["SEX"],
        rules=cfp.Rules(cost="range"),
        budget=60_000,
    )
    return table, least.select(share="actions", max_subgroups=2, max_changes=1)


def test_actions_read_as_sentences_and_show_for_whom_they_work(two_ways):
    table, result = two_ways
    assert result.subgroups.changes.to_dict() == {
        1: "lower debt to 3,000",
        2: "raise savings to 5,000",
    }
    assert result.subgroups.make_up[1] == "38 with SEX = 2, 4 with SEX = 1"
    assert result.subgroup_counterfactuals.fillna(0).to_numpy().tolist() == [[0, 3_000], [5_000, 0]]
    effects, indebted = result.action_effects, table[table.debt > 3_000]
    assert effects.n_works.tolist() == effects.n_members.tolist() == [4, 38, 36, 2]
    expected = ((indebted.debt - 3_000) / 10_000).groupby(indebted.SEX).mean()
    assert effects.mean_burden[1].tolist() == pytest.approx(expected.tolist())
    said = " ".join(str(result).split())
    assert "2 shared actions serve all 80 people" in said
    assert "Action 1, which 42 take, is to lower debt to 3,000." in said
    assert "3,000) works for 38 of the 40 with SEX = 2 (95%), but for 4 of the 40" in said
    bars = cfp.plots.action_effects(result, ax=Figure().subplots()).patches
    assert [bar.get_width() for bar in bars] == [10, 90, 95, 5]


def test_match_gives_an_audits_own_people_their_actions(two_ways):
    table, result = two_ways
    columns = ["subgroup", "burden"]
    pd.testing.assert_frame_equal(result.match(table)[columns], result.people[columns])


def test_the_report_shows_actions_and_a_loaded_audit_gives_the_same(two_ways, tmp_path):
    _, result = two_ways
    page = result.to_html()
    assert page.index("<h2>This selection") < page.index("<h2>Shared actions")
    assert "Lower debt to 3,000. Taken by 42 people (38 with SEX = 2, " in page
    # The burden of four people is not given, and nor is that of the rest, from which it follows.
    assert "<td>4 (10%)</td>" in page
    assert "<td>38 (95%)</td>" in page
    assert "<td>38 (95%) at 0." in result.to_html(min_subgroup_size=4)
    result.save(tmp_path / "audit.json")
    loaded = cfp.Audit.load(tmp_path / "audit.json")
    for name in ("actions", "action_effects", "subgroups", "subgroup_profiles"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))
    assert loaded.to_html() == page


def test_shap_context_explains_an_actions_members(two_ways):
    _, result = two_ways
    assert len(cfp.shap_context(result).subgroup(1)) == 42


def test_the_plot_of_actions_says_how_to_get_some(two_kinds):
    with pytest.raises(cfp.InputError, match="share='actions'"):
        cfp.plots.action_effects(two_kinds)


@pytest.mark.parametrize("goal", [{}, {"share": "actions", "max_subgroups": 1}], ids=str)
def test_the_section_says_nothing_of_a_group_of_one(goal):
    train = pd.DataFrame({"pay": [0, 100], "y": [0, 1]})
    rows = pd.DataFrame({"pay": range(30, 43), "sex": [*"fm" * 6, "lone"], "y": 1})
    result = audit(train, Formula("pay >= 60"), rows, ["pay"], budget=2_000).select(**goal)
    assert "6 with sex = f, 6 with sex = m, 1 other" in result.subgroups.description[1]
    text = section(result.to_html())
    # With both of the others named, the total would give the last one away.
    assert "13 people (6 with sex = f, 7 others)" in text
    assert "lone" not in text


def test_the_report_has_no_section_without_a_subgroup_to_show(two_kinds):
    assert "Subgroups" not in two_kinds.to_html()


def test_no_figure_in_the_section_or_its_plots_is_one_persons_value():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(
        {
            "pay": rng.uniform(1_000, 5_000, 31).round(2),
            "age": 101 + 3 * rng.permutation(31),
            "rate": rng.uniform(0.2, 0.9, 31).round(3),
            "sex": np.resize(["f", "m"], 31),
        }
    )
    train = pd.DataFrame({"pay": [0.01, 9_000], "age": [0, 250], "rate": [0.001, 1], "y": [0, 1]})
    numbers, rules = ["pay", "age", "rate"], cfp.Rules(increase_only=["age"], **AUTHORS)
    least = audit(train, Formula("pay >= 6000"), rows, numbers, rules=rules, budget=20_000)
    shared = least.select(alpha=0)
    assert shared.subgroup_counterfactuals.age.tolist() == [rows.age.max()]
    text = section(shared.to_html())
    printed = {float(one.replace(",", "")) for one in re.findall(r"\d[\d,]*(?:\.\d+)?", text)}
    assert "raise age to about 190" in text
    assert not (printed - {float(f"{shared.people.burden.mean():.3g}")}) & set(
        rows[numbers].stack()
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_description_holds_no_value_that_only_a_few_have(seed):
    rng = np.random.default_rng(seed)
    values = (rng.lognormal(size=41) * 10.0**seed).round(seed % 2)
    rows = pd.DataFrame({"x": [*values, *[values[0]] * 10], "pay": 0, "sex": "f", "y": 1})
    train = pd.DataFrame({"x": [0, 1e5], "pay": [0, 7e6], "y": [0, 1]})
    result = audit(train, Formula("pay > 0"), rows, ["x", "pay"], rules=cfp.Rules(immutable=["x"]))
    counts, medians = rows.x.value_counts(), result.subgroup_counterfactuals.x
    written = result.subgroups.description.str.extract(r"median x (about )?([\d,.]*\d)").dropna(
        subset=1
    )
    assert len(written) or "higher x" in " ".join(result.subgroups.description)
    for at, about, text in written.itertuples():
        figure = float(text.replace(",", ""))
        assert not 0 < counts.get(figure, 0) < 10
        assert figure == pytest.approx(medians[at], rel=0 if pd.isna(about) else 0.05)


def test_weights_reach_each_subgroup_table_and_curve_as_repeated_rows_would():
    rows = jobs(60).assign(w=np.resize([1, 4, 2], 60), y=1)
    options = {"rules": cfp.Rules(immutable=["job"]), "budget": 5_000}
    weighted, repeated = (
        audit(jobs(60), Formula("age >= 50"), own, **options, **more).select(
            share="actions", max_subgroups=1, max_changes=1
        )
        for own, more in ((rows, {"sample_weight": "w"}), (rows.loc[rows.index.repeat(rows.w)], {}))
    )
    assert weighted.subgroups["size"].tolist() == [(rows.age < 50).sum()]
    for name, columns in {
        "subgroups": ["mean_burden", "profile"],
        "subgroup_profiles": slice(None),
        "subgroups_against_groups": ["subgroup_burden", "group_burden"],
        "action_effects": ["share", "mean_burden"],
        "common_changes": ["low", "high", "burden_share"],
    }.items():
        ours, theirs = (getattr(one, name).loc[:, columns] for one in (weighted, repeated))
        pd.testing.assert_frame_equal(ours, theirs)
    ours = cfp.plots.recourse_curve(weighted, ax=Figure().subplots()).lines[0]
    women = weighted.people.join(rows).query("sex == 'f'")
    allowed, share = ours.get_xydata()[90]
    assert share == pytest.approx(100 * np.average(women.least_burden <= allowed, weights=women.w))


def test_a_subgroup_holds_the_expected_number_of_a_probable_group():
    rows = jobs(60).assign(a=np.linspace(0, 0.6, 60), y=1).assign(b=lambda t: 1 - t.a)
    options = {
        "sensitive_features": ["race"],
        "group_probabilities": {"race": {"a": "a", "b": "b"}},
    }
    result = audit(jobs(60), Formula("age >= 50"), rows, budget=5_000, **options)
    result = result.select(share="actions", max_subgroups=1, max_changes=1)
    a, b = rows.loc[rows.age < 50, ["a", "b"]].sum()
    assert result.subgroups_against_groups.n.tolist() == pytest.approx([a, b])
    assert result.action_effects.n_members.tolist() == pytest.approx([a, b])
    assert (
        result.subgroups.make_up[1] == f"about {b:.0f} with race = b, about {a:.0f} with race = a"
    )
