import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cf_fairness_plugin as cfp
from builders import AUTHORS, FEATURES, NUMBERS, Formula, global_random_state, jobs, pipeline, wrap
from cf_fairness_plugin._baselines.job import Clock
from cf_fairness_plugin._baselines.mining import frequent
from cf_fairness_plugin.plots import comparison
from oracle import Oracle

# A coded category makes DiCE's own methods fail, unless they are given the types they need.
TABLE = jobs().assign(job=lambda t: t.job.factorize()[0])
MODEL = pipeline(TABLE)
RULES = {"immutable": ["sex"], "increase_only": ["age"]}
ROWS = TABLE[:70]
PEOPLE = ROWS[(ROWS.y == 1) & (MODEL.predict(ROWS) == 0)][FEATURES]


def compare(methods, table=TABLE, fitted=MODEL, rows=ROWS, numbers=NUMBERS, **options):
    options = {
        "sensitive_features": ["sex"],
        "rules": cfp.Rules(**RULES),
        "budget": 4_000,
        "progress": False,
    } | options
    return cfp.compare(
        *wrap(table, fitted, numbers), rows, methods=methods, favorable_label=1, **options
    )


def test_all_eight_methods_get_a_row_that_an_independent_judge_confirms():
    state = global_random_state()
    names = ["counterfair", "pymoo", "random", "genetic", "kdtree", "nearest", "facts", "ares"]
    result, oracle = compare(names), Oracle(TABLE, NUMBERS, RULES)
    assert state == global_random_state()
    table = result.table
    assert table.index.tolist() == names
    assert (table.usable > 0).all(), table.note
    assert (table.usable.max(), table.common_burden.min()) == (
        1,
        pytest.approx(table.common_burden["counterfair"]),
    )
    for name, new in result.counterfactuals.items():
        assert MODEL.predict(new).all()
        assert all(oracle.feasible(PEOPLE.loc[at], new.loc[[at]]) for at in new.index)
        burdens = [oracle.burden(PEOPLE.loc[at], new.loc[[at]])[0] for at in new.index]
        assert (table.mean_burden[name], table.usable[name]) == pytest.approx(
            (np.mean(burdens), len(new) / len(PEOPLE))
        )
    accepted = TABLE[FEATURES][MODEL.predict(TABLE) == 1]
    assert result.burdens.nearest.tolist() == pytest.approx(
        [oracle.least_burden(p, accepted) for _, p in PEOPLE.iterrows()]
    )
    bars = comparison(result, ax=Figure().subplots()).patches
    assert sorted(bar.get_height() for bar in bars) == sorted(result.by_group.to_numpy().ravel())


def test_the_judge_tells_valid_from_feasible_and_a_failure_keeps_its_row():
    def broken(people):
        people["age"] = 0
        raise RuntimeError("out of ideas")

    best = PEOPLE.assign(age=69, income=TABLE.income.max())
    methods = {
        "good": best,
        "cheats": lambda people: best.assign(sex=people.sex.map({"f": "m", "m": "f"})),
        "idle": lambda people: people,
        "unknown": best.assign(job=9),
        "broken": broken,
        "half": best[::2],
    }
    result = compare(methods, rules=cfp.Rules(**RULES, **AUTHORS))
    shares = result.table[["valid", "feasible", "usable"]].to_numpy().tolist()
    assert shares[:4] == [[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert result.table.attempted["broken"] == 0
    assert np.isnan([*shares[4], *result.by_group.loc["broken"]]).all()
    assert result.table.note["broken"] == "failed: RuntimeError: out of ideas"
    assert result.table.n_common["good"] == len(best[::2])
    assert result.table.common_burden["good"] == result.table.mean_burden["half"]
    assert result.by_group.loc["idle"].sum() == pytest.approx(
        (2 * PEOPLE.sex.value_counts() / ROWS.query("y == 1").sex.value_counts()).sum()
    )


def test_dices_endless_loop_and_a_time_limit_are_bounded_and_told(monkeypatch):
    monkeypatch.setattr("cf_fairness_adapters.native.CALLS_A_PERSON", 30)
    rows = ROWS.query("y == 1")[:1]
    stuck = compare(
        ["genetic", "counterfair"], fitted=Formula("(sex == 'x') | (age < 21)"), rows=rows
    ).table
    assert "1 failed: WorkLimit" in stuck.note["genetic"]
    assert stuck.attempted["genetic"] == 0
    late = compare(["random", "facts"], time_limit=0)
    assert late.table.attempted["random"] == 1
    assert late.table.note.str.contains("time limit").all()
    assert late.by_group.isna().all(axis=None)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (["fact"], "Did you mean 'facts'"),
        (["ares", "ares"], "repeat none"),
        ([3], "holds a int"),
        ([PEOPLE.drop(columns="age")], "no column 'age'"),
    ],
)
def test_bad_methods_are_refused(methods, message):
    with pytest.raises(cfp.InputError, match=message):
        compare(methods)


# Moving to the city is enough for men. Women need a degree too, and one of four has it.
WORLD = pd.DataFrame(
    [("f", "village", "no")] * 6
    + [("f", "village", "yes")] * 2
    + [("m", "village", "no")] * 8
    + [("m", "city", "no")] * 4
    + [("f", "city", "yes")] * 4,
    columns=["sex", "home town", "degree"],
).assign(y=1)
WORLD_MODEL = Formula("(`home town` == 'city') & ((sex == 'm') | (degree == 'yes'))")


def test_facts_measures_each_subgroup_as_worked_out_by_hand():
    result = compare(
        [cfp.Facts(support=0.3, max_cost=1)],
        WORLD,
        WORLD_MODEL,
        WORLD,
        [],
        rules=cfp.Rules(**AUTHORS),
    )
    rules = result.rules["facts"].set_index(["if", "then", "group"]).sort_index()
    move = rules.loc[("home town = village", "home town = city")]
    assert move[["size", "effectiveness", "cost"]].to_numpy().tolist() == [[8, 0.25, 1], [8, 1, 1]]
    ranked = result.subgroups["facts"].set_index(["if", "group"])
    village = ranked.loc["home town = village"]
    assert village.effectiveness_gap.tolist() == [0.75, 0.75]
    assert village.effectiveness_rank.tolist() == [1, 1]
    assert village.choice.tolist() == [0, 1]
    assert village.cost_of_effectiveness.tolist() == [np.inf, 1]
    assert ranked.loc[
        "home town = village and degree = no"
    ].effectiveness_within_budget.tolist() == [0, 1]
    assert result.burdens.facts.tolist() == [2] * 6 + [1] * 10


def test_one_blank_sensitive_cell_does_not_decide_what_facts_finds():
    odd = pd.DataFrame([(None, "farm", "no", 1)], [99], WORLD.columns).astype(WORLD.dtypes)
    table = pd.concat([WORLD, odd])
    whole, blank = (
        compare([cfp.Facts(support=0.3)], table, WORLD_MODEL, rows, [], rules=None)
        for rows in (WORLD, table)
    )
    assert blank.burdens.facts.drop(99).tolist() == whole.burdens.facts.tolist()
    assert "too few rejected" in blank.table.note["facts"]


def test_ares_keeps_to_its_size_and_the_judge_reports_what_ignoring_rules_costs():
    fixed = cfp.Rules(immutable=["degree"])
    methods = {"all": cfp.Ares(), "one": cfp.Ares(max_rules=1), "narrow": cfp.Ares(max_width=2)}
    result = compare(methods, WORLD, WORLD_MODEL, WORLD, [], rules=fixed)
    assert result.table.loc["all", ["valid", "feasible"]].tolist() == [1, 10 / 16]
    assert result.rules["one"][["then", "group", "size"]].to_numpy().tolist() == [
        ["home town = city", "m", 8]
    ]
    assert not result.rules["narrow"]["if"].str.contains(" and ").any()


def test_holds_tells_a_pocket_from_advice_that_can_be_overshot():
    model = Formula("(41 <= income <= 42) | (income >= 63)")
    people = ROWS[:4].assign(income=30.0, y=1)
    methods = {
        "ours": "counterfair",
        "pocket": people.assign(income=41.0),
        "<b>mixed</b>": people.assign(income=[41.0, 63, 63, 63]),
    }
    result = compare(methods, fitted=model, rows=people)
    assert result.table[["usable", "holds"]].to_numpy().tolist() == [[1, 1], [1, 0], [1, 0.75]]
    assert result.notes[0].startswith("Baselines were not asked to hold (pocket, <b>mixed</b>).")
    assert "not asked to hold" in str(result)
    page = result._repr_html_()
    assert page.count("&lt;b&gt;mixed") == 3
    assert "<b>mixed" not in page
    relaxed = compare(methods, fitted=model, rows=people, rules=cfp.Rules(overshoot=0))
    assert (relaxed.table.holds.tolist(), relaxed.notes) == ([1, 1, 1], ())


def test_a_margin_and_joint_rules_bind_every_method():
    rules = cfp.Rules(min_probability=0.7, max_features=1, require="age - @before.age <= 5")
    rich = PEOPLE.assign(income=TABLE.income.max())
    methods = {name: name for name in ("batched", "facts")}
    methods |= {"rich": rich, "older": rich.assign(age=69), "both": rich.assign(age=rich.age + 1)}
    result = compare(methods, rules=rules, budget=500)
    likely = MODEL.predict_proba(rich)[:, 1] >= 0.7
    assert 0 < likely.mean() < 1
    assert result.table.loc["rich", ["valid", "feasible"]].tolist() == [likely.mean(), 1]
    assert result.table.feasible[["older", "both"]].tolist() == [0, 0]
    for new in (result.counterfactuals[name] for name in ("batched", "facts")):
        assert (MODEL.predict_proba(new)[:, 1] >= 0.7).all()
        assert ((new != PEOPLE.loc[new.index]).sum(axis=1) == 1).all()
        assert (new.age - PEOPLE.age[new.index] <= 5).all()


def test_everyone_rejected_can_be_compared_on():
    result = compare(["nearest"], affected="rejected")
    assert result.burdens.index.equals(ROWS.index[MODEL.predict(ROWS) == 0])
    assert result.measure == "burden_per_person"


def test_baselines_get_derived_columns_worked_out_and_numbers_in_steps():
    table = TABLE.assign(per_year=TABLE.income / TABLE.age)
    rules = cfp.Rules(immutable=["age"], derived={"per_year": "income / age"}, steps={"income": 2})
    model = Formula("per_year >= 1")
    rows = table[(table.per_year < 1) & (table.age < 60)][:4].assign(y=1)
    methods = ["random", "nearest", "facts", "ares", lambda people: people.assign(income=98.0)]
    result = compare(methods, table, model, rows, [*NUMBERS, "per_year"], rules=rules)
    assert (result.table.usable > 0).all(), result
    assert result.table.loc["<lambda>", ["usable", "features_changed"]].tolist() == [1, 1]
    for new in result.counterfactuals.values():
        assert np.allclose(new.per_year, new.income / new.age)
        assert (new.income % 2 == 0).all()
        assert (new.income >= new.age).all()


def test_carried_columns_gaps_and_unseen_categories_reach_the_model_as_they_are():
    table = jobs().assign(note=[f"note {n}" for n in range(len(TABLE))])
    rows = table[table.income < 50][:3].assign(y=1, note=["x", "y", "z"], job="pilot")
    rows = rows.assign(age=rows.age.where(rows.note != "z"))
    model = Formula("(income >= 60) & ((note != 'z') | (age != age))")
    rules = cfp.Rules(immutable=["note", "job"])
    result = compare(["random", "genetic", "facts", "ares"], table, model, rows, rules=rules)
    assert result.table.usable.tolist() == [1, 1, 1, 1], result
    for new in result.counterfactuals.values():
        assert new.note.tolist() == ["x", "y", "z"]
    for mined in result.rules.values():
        assert not mined["if"].str.contains("note|job").any()


@pytest.mark.parametrize(("count", "support"), [(7, 0.07), (14, 0.14), (28, 0.28), (55, 0.55)])
def test_an_itemset_exactly_at_the_support_is_kept(count, support):
    binned = np.repeat([[0, 0], [1, 1]], [count, 100 - count], axis=0)
    pair = ((0, 0), (1, 0))
    assert pair in frequent(binned, [0, 1], support, 2, Clock(np.inf))
    assert pair not in frequent(binned, [0, 1], support + 0.001, 2, Clock(np.inf))


def test_a_column_that_is_mostly_zero_still_has_a_bin_to_move_to():
    table = TABLE.assign(income=TABLE.income.where(TABLE.income > 85, 0))
    result = compare(["facts"], table, Formula("income > 80"), table[:70])
    assert result.table.usable["facts"] == 1
