"""Nothing that the report withholds can be worked out from what it shows.

The reader here knows who is in which groups, and solves for the rest from the page's tables.
"""

import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from scipy.optimize import linprog

import cf_fairness_plugin as cfp
from builders import Formula, audit, page_tables, page_text, picture_text, wrap
from cf_fairness_plugin._audit.disclosure import Sets, release
from cf_fairness_plugin._stats.measures import MEASURES, NO_RECOURSE, Measure

TRAIN = pd.DataFrame({"x": range(0, 2_001, 10)}).assign(y=lambda rows: 1 * (rows.x >= 1_000))


def crowd(seed=0, **sizes):
    """People whose burden is their distance to x = 1,000, in groups of these sizes by feature."""
    rng = np.random.default_rng(seed)
    columns = {
        name: rng.permutation(np.repeat(list(own), list(own.values())))
        for name, own in sizes.items()
    }
    count = len(next(iter(columns.values())))
    x, y = rng.integers(500, 1_600, count), 1 * (rng.random(count) < 0.8)
    return pd.DataFrame({"x": x, "y": y, **columns})


def audited(rows, features=("sex",), decline_if=None, **options):
    data, _ = wrap(TRAIN, Formula(""), ["x"])
    policy = cfp.as_model(lambda rows: rows.x, cutoff=1_000, decline_if=decline_if)
    options |= {"sensitive_features": features, "favorable_label": 1, "progress": False}
    return cfp.audit(data, policy, rows, budget=3_000, **options)


def members(rows, name):
    """Who is in the group that the page calls, for instance, "sex & town = f & north"."""
    features, labels = (side.split(" & ") for side in name.removesuffix(" (small)").split(" = "))
    return (rows[features] == labels).all(axis=1).to_numpy()


def published(page, rows, heading):
    """The groups that have a figure under this heading, and those for which it is withheld."""
    table = next(one for one in page_tables(page) if heading in one and "group" in one)
    sets = [members(rows, name) for name in table["group"]]
    hidden = (table[heading] == "*").to_numpy()
    return [
        [own for own, h in zip(sets, hidden, strict=True) if h == side] for side in (False, True)
    ]


def is_pinned(shown, values, target):
    """Whether these sums of values from 0 to 1 leave only one possible sum over the target."""
    known = np.array(shown, dtype=float)
    low, high = (
        sign * linprog(sign * target, A_eq=known, b_eq=known @ values, bounds=(0, 1)).fun
        for sign in (1.0, -1.0)
    )
    return high - low < 1e-6


def assert_nothing_follows(page, rows):
    everybody = np.ones(len(rows), dtype=bool)
    qualified, approved = (rows.y == 1).to_numpy(), (rows.x >= 1_000).to_numpy()
    has_totals = "whose true outcome is y = 1." in page_text(page)
    assert has_totals == ("accuracy is withheld" not in page)
    for heading, among, values in (
        *([("Too low", everybody, rows.x < 800)] if "Too low" in page else []),
        ("approved", everybody, approved),
        ("qualified", everybody, qualified),
        ("wrongly rejected", qualified, ~approved),
        ("mean burden", qualified & ~approved, rows.x.to_numpy() / 1_000),
    ):
        shown, withheld = published(page, rows, heading)
        assert not any(0 < own[among].sum() < 3 for own in shown)
        shown += [everybody] * (has_totals and heading != "mean burden")
        for own in withheld:
            if 0 < own[among].sum() < 3:
                known = [one[among] for one in shown] or [~everybody[among]]
                assert not is_pinned(known, values[among], own[among]), heading


def test_the_solver_finds_a_group_that_only_its_own_row_hides():
    rows = crowd(sex={"f": 40, "m": 50, "x": 1})
    f, m, lone = (members(rows, f"sex = {label}") for label in "fmx")
    approved = (rows.x >= 1_000).to_numpy()
    assert is_pinned([f, m, f | m | lone], approved, lone)
    assert not is_pinned([f, m], approved, lone)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"sex": {"f": 60, "m": 70, "u": 4, "v": 1, "w": 1}}, {}),
        ({"sex": {"f": 60, "m": 70, "x": 1}, "town": {"a": 70, "b": 45, "c": 16}}, {}),
        (
            {"sex": {"f": 60, "m": 70}, "town": {"a": 70, "b": 45, "c": 10, "d": 5}},
            {"intersections": True},
        ),
    ],
    ids=["one feature", "two features", "intersections"],
)
def test_no_withheld_cell_can_be_solved_for(sizes, options, seed):
    rows = crowd(seed, **sizes)
    page = audited(rows, list(sizes), **options).to_html()
    assert ">*<" in page
    assert_nothing_follows(page, rows)
    assert len(published(page, rows, "approved")[0]) >= 2


def test_no_knock_out_count_or_reason_follows_from_the_others():
    rows = crowd(sex={"f": 70, "m": 80}, town={"a": 70, "b": 50, "c": 29, "d": 1})
    page = audited(rows, ["sex", "town"], {"Too low": "x < 800"}).to_html()
    assert_nothing_follows(page, rows)
    counts, reasons = (one.set_index("group") for one in page_tables(page) if "Too low" in one)
    assert (counts["Too low"] == "*").tolist() == [False] * 4 + [True] * 2
    assert reasons.index.tolist() == ["sex = f", "sex = m", "town = a", "town = b"]


@pytest.mark.parametrize("limit", [800, 400])
def test_a_knock_out_count_of_none_tells_nothing_of_a_group_of_one(limit):
    """The one person in town c is a woman, and the rule applies to no woman, or to nobody."""
    rows = crowd(sex={"f": 80, "m": 70}, town={"a": 80, "b": 70})
    rows.loc[rows.sex == "f", "x"] = rows.x.clip(lower=800)
    rows.loc[rows.sex.eq("f").idxmax(), "town"] = "c"
    page = audited(rows, ["sex", "town"], {"Too low": f"x < {limit}"}).to_html()
    counts = next(one for one in page_tables(page) if "by it alone" in one).set_index("group")
    assert page_tables(page)[0]["approved"][0] != "*"
    if limit == 400:
        # What is true of the whole table singles nobody out.
        assert counts["Too low"]["sex = f"] == "0 (0.0%)"
    else:
        assert counts.loc["sex = f"].tolist() == ["*", "*"]
        assert_nothing_follows(page, rows)


def test_a_feature_that_nearly_repeats_another_gives_nobody_away():
    rows = crowd(sex={"f": 60, "m": 70})
    rows["title"] = rows.sex.map({"f": "Ms", "m": "Mr"}).mask(
        rows.index == rows.sex.eq("f").idxmax(), "Mr"
    )
    shown, _ = published(audited(rows, ["sex", "title"]).to_html(), rows, "approved")
    assert not any(0 < (one != other).sum() < 3 for one, other in combinations(shown, 2))


@pytest.mark.parametrize("goal", [{}, {"share": "actions", "max_subgroups": 1}], ids=str)
def test_the_page_is_the_same_whatever_happened_to_a_group_of_one(goal):
    rows, pages = crowd(sex={"f": 60, "m": 70, "x": 1}), set()
    for x, y in ((1_500, 0), (700, 1)):
        rows.loc[rows.sex == "x", ["x", "y"]] = x, y
        result = audited(rows, rules=cfp.Rules(steps={"x": 500})).select(**goal)
        shap = None if goal else cfp.shap_context(result, max_people=12, progress=False)
        page = result.to_html(shap=shap)
        assert f" {len(result.people)} people" not in page
        assert f"(n={len(result.people)}" not in page
        page = re.sub("<h2>SHAP context.*?(?=<h2)", "", page, flags=re.S)
        # One person can nudge a rounded typical change, and the p of a test by rank.
        pages.add(re.sub(r"fingerprint \w+|raise x by about \d+|\S+ none", "", page_text(page)))
    assert len(pages) == 1
    assert len(published(page, rows, "approved")[0]) == 2


def test_a_remainder_that_is_all_approved_is_not_published():
    rows = crowd(sex={"f": 60, "m": 70, "u": 6, "x": 1})
    rows.loc[rows.sex.isin(["u", "x"]), "x"] = 1_500
    assert_nothing_follows(audited(rows).to_html(), rows)


def test_a_group_that_is_withheld_for_anothers_sake_keeps_its_finding():
    rows = crowd(sex={"f": 100, "m": 110, "x": 1}, town={"north": 140, "south": 71})
    rows.loc[rows.town == "south", "x"] -= 450
    page = audited(rows, ["sex", "town"]).to_html()
    row = page_tables(page)[0].set_index("group").loc["town = south"]
    assert (row["approved"], row["against the reference"]) == ("*", "gap found: worse off")
    assert "People with town = south are rejected more often than those with town = north" in page
    assert f"{(rows.x[rows.town == 'south'] >= 1_000).mean():.1%}" not in page_text(page)


def test_a_figure_among_people_alike_less_the_plain_one_is_not_one_persons():
    rows = crowd(sex={"f": 60, "m": 70}).assign(band="a")
    rows.loc[rows.sex.eq("f").idxmax(), "band"] = "b"
    pair = next(t for t in page_tables(audited(rows, controls=["band"]).to_html()) if "p" in t)
    alike, plain = pair["sex = f"][:2]
    assert (alike, plain) == ("*", f"{(rows.x[rows.sex == 'f'] >= 1_000).mean():.1%}")


def test_a_comparison_of_models_withholds_that_figure_too():
    rows = crowd(sex={"f": 60, "m": 70}).assign(band="a")
    rows.loc[rows.sex.eq("f").idxmax(), "band"] = "b"
    models = {cutoff: cfp.as_model(lambda rows: rows.x, cutoff) for cutoff in (1_000, 1_100)}
    options = {"sensitive_features": ["sex"], "favorable_label": 1, "budget": 3_000}
    data = wrap(TRAIN, Formula(""), ["x"])[0]
    page = cfp.compare_models(data, models, rows, controls=["band"], **options).to_html()
    gaps = next(one for one in page_tables(page) if "in this model" in one).set_index("gap")
    assert gaps["in this model"]["approval rate, sex = f less m"] == "-"


@pytest.mark.parametrize(("heavy", "is_withheld"), [(60, True), (5, False)])
def test_a_group_is_withheld_if_one_person_has_half_of_its_weight(heavy, is_withheld):
    rows = crowd(sex={"f": 60, "m": 70}).assign(w=1.0)
    rows.loc[rows.sex.eq("f").idxmax(), "w"] = heavy
    page = audited(rows, sample_weight="w").to_html()
    assert (page_tables(page)[0]["approved"] == "*").tolist() == [is_withheld, False]
    assert ("accuracy is withheld" in page) == is_withheld


def test_a_probable_group_that_is_likely_only_for_one_person_is_withheld():
    rows = crowd(sex={"f": 60, "m": 70})
    rare, a = np.where(rows.index == 0, 0.9, 0.001), np.linspace(0.05, 0.95, len(rows))
    rows = rows.assign(a=a * (1 - rare), b=(1 - a) * (1 - rare), c=rare)
    chances = {"race": {name: name for name in "abc"}}
    page = audited(rows, ["race"], group_probabilities=chances).to_html()
    assert (page_tables(page)[0]["approved"] == "*").tolist() == [False, False, True]


def test_a_subgroups_burden_less_a_groups_is_not_one_persons():
    rows = crowd(sex={"f": 60, "m": 70}).assign(y=1)
    rows.loc[rows.sex == "f", "x"] = [700] + [1_500] * 59
    result = audited(rows).select(alpha=0.5)
    page = result.to_html()
    assert [t["mean burden"].tolist() for t in page_tables(page) if "subgroup" in t] == [["*"]]
    assert f"{result.people.burden.mean():.3g}" not in page_text(page).split()


@pytest.mark.parametrize(("apart", "is_withheld"), [("f", False), ("fm", True)])
def test_the_burden_of_a_subgroup_too_small_to_show_does_not_follow(apart, is_withheld):
    """Four people cannot share the others' advice. If they are one group, it has their burden."""
    rows = crowd(sex={"f": 40, "m": 70}).assign(y=1, z=0)
    if apart == "f":
        rows.loc[rows.sex == "f", "x"] = [700] * 4 + [1_500] * 36
    rejected = rows[rows.x < 1_000]
    rows.loc[rejected[rejected.sex.isin(list(apart))].index[:4], "z"] = 1
    train, rules = TRAIN.assign(z=TRAIN.y), cfp.Rules(immutable=["z"])
    page = audit(train, Formula("x >= 1000"), rows, ["x", "z"], rules=rules, budget=3_000).to_html()
    groups, *_, subgroups = (
        one["mean burden"] for one in page_tables(page) if "mean burden" in one
    )
    assert "*" not in groups.tolist()
    assert (subgroups == "*").tolist() == [is_withheld]


def test_the_sensitivity_picture_leaves_out_a_burden_of_one_person():
    """With x frozen, only one woman is near enough to the other way out."""
    rows = crowd(sex={"f": 60, "m": 70}).assign(y=1)
    rows["z"] = np.where(rows.sex == "m", 60, 0)
    rows.loc[(rows.sex.eq("f") & (rows.x < 1_000)).idxmax(), "z"] = 51
    train = TRAIN.assign(z=np.resize(range(101), len(TRAIN)))
    model, rules = Formula("(x >= 1000) | (z >= 100)"), cfp.Rules(max_change={"z": 50})
    result = audit(train, model, rows, ["x", "z"], rules=rules, budget=9_000)
    sensitivity = result.sensitivity(leading_features=1)
    ratios = sensitivity.table.xs("burden", level="measure").ratio.droplevel([1, 2, 3])
    assert ratios.notna().all()
    drawn = cfp.plots.sensitivity(sensitivity, ax=Figure().subplots()).lines[0].get_xdata()
    assert np.isnan(drawn).tolist() == (ratios.index == "x frozen").tolist()


def test_no_curve_follows_from_the_others():
    rows = crowd(sex={"f": 70, "m": 80}, town={"a": 75, "b": 60, "c": 15}).assign(y=1)
    assert 3 <= (rows.x[rows.town == "c"] < 1_000).sum() < 10
    affected, texts = rows[rows.x < 1_000], picture_text(audited(rows, ["sex", "town"]).to_html())
    curves = [
        name
        for name in ("sex = f", "sex = m", "town = a", "town = b", "town = c")
        if f"{name} (n={members(affected, name).sum()})" in texts
    ]
    assert curves == ["sex = f", "sex = m", "town = a"]


@pytest.mark.parametrize("seed", range(20))
def test_no_combination_of_released_sets_is_one_or_two_people(seed):
    """Every set of one or two people is tried, by the rank of the released sets without them."""
    rng = np.random.default_rng(seed)
    member = 1.0 * (rng.random((14, 9)) < rng.uniform(0.1, 0.9, 9))
    released = release(Sets(sparse.csc_array(member), np.ones(14), np.arange(14)), range(9), 3)
    known = member[:, released]
    assert released.any()
    for people in combinations(range(14), 2):
        rest = np.delete(known, people, axis=0)
        assert np.linalg.matrix_rank(rest) == np.linalg.matrix_rank(known)


@pytest.mark.parametrize("seed", range(12))
def test_no_answer_in_a_small_cell_is_fixed_by_the_bounds_on_the_others(seed):
    """Nearly everybody is approved, so many cells of this cross-table are all yes."""
    rng = np.random.default_rng(seed)
    row, column, approved = rng.choice(3, 45), rng.choice(4, 45), np.arange(45) >= 6
    margins = [side == at for side in (row, column) for at in np.unique(side)]
    cells = [(row == i) & (column == j) for i in range(3) for j in range(4)]
    member = 1.0 * np.column_stack([*margins, *cells])
    sets = Sets(sparse.csc_array(member), np.ones(45), np.arange(45))
    known = member.T[release(sets, range(member.shape[1]), 3, [approved])]
    assert len(known) > 3
    assert not any(is_pinned(known, approved, own) for own in cells if 0 < own.sum() < 3)


def test_a_new_rate_among_the_served_is_reported_and_withheld_with_the_burdens(monkeypatch):
    far = Measure(
        "far_rate",
        among="served",
        value=lambda sample: sample.burden > 0.1,
        test="rate",
        words="far rate",
        claim="have far to go more often",
    )
    monkeypatch.setitem(MEASURES, far.name, far)
    rows = crowd(sex={"f": 200, "m": 200, "x": 40}).assign(y=1)
    rows.loc[(rows.sex == "m") & (rows.x < 1_000), "x"] = 990
    rows.loc[rows.sex == "x", "x"] = [500, *[1_200] * 39]
    result = audited(rows)
    expected = (result.people.burden > 0.1).groupby(result.groups.sex, observed=True).mean()
    assert result.by_group.far_rate.tolist() == pytest.approx(expected.tolist())
    page = result.to_html()
    assert "have far to go more often" in page_text(page)
    table = next(one for one in page_tables(page) if "far rate" in one)
    assert table["far rate"].tolist() == [f"{expected['f']:.0%}", "0%", "*"]
    assert "*" not in table["wrongly rejected"].tolist()
    with pytest.raises(ValueError, match="tier"):
        replace(NO_RECOURSE, among="served")


def test_what_a_report_prints_from_has_no_table_of_people():
    result = audited(crowd(sex={"f": 60, "m": 70}))
    published = vars(result._shown(10).published)
    for name in ("people", "rows", "queries", "before", "after", "counterfactuals", "groups"):
        assert len(getattr(result._record, name)) > len(published[name]) == 0
