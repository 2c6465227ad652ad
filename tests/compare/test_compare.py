import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cf_fairness_plugin as cfp
from builders import FEATURES, NUMBERS, Formula, global_random_state, jobs, pipeline, wrap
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
    bars = cfp.plots.comparison(result, ax=Figure().subplots()).patches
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
    result = compare(methods)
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


def test_dices_endless_loop_and_a_time_limit_are_bounded_and_told():
    rows = ROWS.query("y == 1")[:2]
    stuck = compare(
        ["genetic", "counterfair"], fitted=Formula("(sex == 'x') | (age < 21)"), rows=rows
    ).table
    assert "2 failed: WorkLimit" in stuck.note["genetic"]
    assert stuck.attempted["genetic"] == 0
    late = compare(["random", "facts"], time_limit=0)
    assert late.table.attempted["random"] == 1
    assert late.table.note.str.contains("time limit").all()
    assert late.by_group.loc["random"].isna().all()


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
        [cfp.Facts(support=0.3, max_cost=1)], WORLD, WORLD_MODEL, WORLD, [], rules=None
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
