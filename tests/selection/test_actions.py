"""Shared actions against enumeration, and against the user's own model and rules."""

from itertools import product

import numpy as np
import pandas as pd
import pulp
import pytest

import cf_fairness_plugin as cfp
from builders import AUTHORS, Formula, audit, explainer, found, jobs, pipeline, rejected

GRID = pd.DataFrame(product(range(5), range(4), "pq"), columns=["a", "b", "job"])
# Accepted in a pocket too, where advice does not hold.
MODEL = "(a + b + 2 * (job == 'q') >= 6) | ((a == 2) & (b == 0)) | ((a == 0) & (b == 3))"
SEARCH = "cf_fairness_plugin._selection.actions.search"


def carry_out(rows, action):
    """`action` holds (feature, relation, value)."""
    rows = rows.copy()
    for name, relation, value in action:
        ends = {"at least": (value, None), "at most": (None, value)}.get(relation)
        rows[name] = value if ends is None else rows[name].clip(*ends)
    return rows


def actions_of(result):
    return [
        [(name, *change) for (_, name), *change in own.itertuples()]
        for _, own in result.actions.groupby("subgroup")
    ]


class Small:
    """Every action on the grid, and each person's burden under it, worked out by hand."""

    def __init__(self, seed, overshoot):
        model = Formula(MODEL)
        train = GRID.assign(y=model.predict(GRID))
        self.accepted = set(train[train.y == 1].drop(columns="y").itertuples(index=False))
        self.overshoot, self.rows = overshoot, GRID[train.y == 0].sample(9, random_state=seed)
        self.weight = np.repeat([1 / 3, 1 / 6], [3, 6])
        rules = cfp.Rules(cost="range", overshoot=overshoot, max_change={"a": 3})
        table = self.rows.assign(sex=list("fffmmmmmm"), y=1)
        self.least = audit(train, model, table, ["a", "b"], rules=rules)
        changes = [
            [None, *product([0], [max, min], range(5))],
            [None, *product([1], [max, min], range(4))],
            [None, *((2, lambda own, new: new, job) for job in "pq")],
        ]
        actions = [list(filter(None, one)) for one in product(*changes)]
        people = list(self.rows.itertuples(index=False))
        table = [
            [self.burden(one, action) for one in people] for action in actions if len(action) < 3
        ]
        self.burdens = np.unique(table, axis=0)

    def burden(self, person, action):
        new = list(person)
        for at, rule, value in action:
            new[at] = rule(new[at], value)
        spans = []
        for own, now, low, high in zip(
            person, new, (max(person[0] - 3, 0), 0), (min(person[0] + 3, 4), 3), strict=False
        ):
            far = min(max(now + self.overshoot * (now - own), low), high)
            spans.append(range(min(now, far), max(now, far) + 1))
        works = abs(new[0] - person[0]) <= 3 and self.accepted >= set(product(*spans, new[2]))
        moved = abs(new[0] - person[0]) / 4 + abs(new[1] - person[1]) / 3
        return (2 * moved + (new[2] != person[2])) / 3 if works else np.inf

    def minimum(self, alpha, most):
        opening, least = (1 - alpha) / 9, self.least.people.burden.to_numpy()
        alone = (
            alpha * self.weight * least + opening if most is None else alpha * self.weight * 5 / 3
        )
        # The least cost of each subset of the people, with one more action in each round.
        subsets = np.array(list(product([False, True], repeat=9)))[:, ::-1]
        paid = np.minimum(alpha * self.weight * self.burdens, 1e9)
        with_one, best = (subsets @ paid.T).min(axis=1) + opening, subsets @ alone
        whole, part = np.nonzero(np.arange(512)[:, None] & np.arange(512) == np.arange(512))
        for _ in range(most or 9):
            np.minimum.at(best, whole, with_one[part] + best[whole ^ part])
        return best[-1]


@pytest.fixture(scope="module", params=[(0, 0), (1, 1), (2, 1)], ids=str)
def small(request):
    return Small(*request.param)


@pytest.mark.parametrize(
    ("alpha", "most"), [(1, 1), (1, 2), (1, 4), (0.2, 3), (0.1, None), (0.6, None)]
)
def test_the_choice_is_the_best_of_every_action(small, alpha, most):
    solver = pulp.HiGHS(msg=False, gapRel=0) if most == 2 else None
    options = {"alpha": alpha, "max_subgroups": most, "max_changes": 2, "solver": solver}
    result = small.least.select(share="actions", **options)
    assert result.info.objective_value == pytest.approx(small.minimum(alpha, most))
    assert result.info.solver_status == "optimal"
    inside = result.people.subgroup.notna()
    charged = result.people.burden.where(inside | (most is None), 5 / 3)
    openings = len(result.subgroups) + (0 if most else (~inside).sum())
    z1 = alpha * small.weight @ charged + (1 - alpha) * openings / 9
    assert z1 == pytest.approx(result.info.objective_value)


def test_proposals_alone_reach_the_optimum_too(small, monkeypatch):
    monkeypatch.setattr(f"{SEARCH}._MOST_LISTED_ACTIONS", 0)
    result = small.least.select(share="actions", max_subgroups=2, max_changes=2)
    best, least = small.minimum(1, 2), small.weight @ small.least.people.burden
    assert result.info.objective_value == pytest.approx(best)
    # Not every action was tried, so only everyone's least burden bounds the choice.
    assert result.info.solver_gap == pytest.approx(max(1 - least / best, 0))


@pytest.fixture(scope="module")
def quick():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{SEARCH}._DESIGN_ROUNDS", 4)
        patch.setattr(f"{SEARCH}._ADJUSTING_ROUNDS", 1)
        patch.setattr(f"{SEARCH}._MOST_PROPOSALS", 60)
        patch.setattr(f"{SEARCH}._SAMPLE_SIZE", 30)
        yield


@pytest.fixture(scope="module")
def ruled():
    """A derived column, a requirement, steps, a relative limit and missing values."""
    table = jobs(260).assign(income=lambda t: t.income.where(t.index % 25 > 0))
    table = table.assign(ratio=table.income / table.age)
    model = Formula("(age + 25 * (job == 'manager') > 75) | (ratio + age / 40 > 2.9)")
    rules = cfp.Rules(
        increase_only=["age"],
        steps={"income": 2.5},
        max_relative_change={"income": 0.8},
        derived={"ratio": "income / age"},
        require=["(job == @before.job) | (age >= 40)"],
    )
    return (
        table,
        model,
        lambda rows=table, **options: audit(
            table, model, rows, ["age", "income", "ratio"], rules=rules, **options
        ),
    )


@pytest.fixture(scope="module")
def least_ruled(ruled):
    return ruled[2](budget=60_000)


@pytest.mark.parametrize(
    "goal", [{"max_subgroups": 3}, {"alpha": 0.5}, {"alpha": 0.99}, {}], ids=str
)
def test_members_do_just_what_their_action_says_within_every_rule(quick, ruled, least_ruled, goal):
    table, model, _ = ruled
    result = least_ruled.select(share="actions", max_changes=2, **goal)
    people, new = result.people, result.counterfactuals
    old, names = table.loc[new.index], ["age", "income", "job"]
    for number, action in enumerate(actions_of(result), 1):
        members = people.index[people.subgroup.eq(number).fillna(False)]
        assert 1 <= len(action) <= 2
        expected = carry_out(old.loc[members, names], action)
        pd.testing.assert_frame_equal(new.loc[members, names], expected, check_dtype=False)
        assert people.holds[members].all()
        assert new.loc[members, [name for name, *_ in action]].notna().all(axis=None)
    moved = (new.income - old.income).abs() > 0
    assert model.predict(new).all()
    assert (new.age >= old.age).all()
    assert (new.income[moved] % 2.5 == 0).all()
    assert ((new.income / old.income - 1)[moved].abs() <= 0.8 + 1e-9).all()
    assert ((new.job == old.job) | (new.age >= 40)).all()
    np.testing.assert_allclose(new.ratio, new.income / new.age)
    outside = new.index[people.subgroup[new.index].isna()]
    pd.testing.assert_frame_equal(new.loc[outside], least_ruled.counterfactuals.loc[outside])
    assert len(outside) < len(new) / 2
    assert result.subgroups["size"].is_monotonic_decreasing
    assert result.people.status.equals(least_ruled.people.status)
    if "max_subgroups" in goal:
        assert len(result.subgroups) <= goal["max_subgroups"]
        assert (people.burden > people.least_burden + 1e-9).any()
    else:
        # Nobody pays more for sharing than an action of their own would cost. At alpha 1 that is 0.
        alpha, positives = goal.get("alpha", 1), old.sex.map(table.groupby("sex").y.sum())
        extra = (people.burden - people.least_burden)[new.index]
        assert (alpha * extra / positives <= (1 - alpha) / len(people) + 1e-12).all()
    members = people.dropna(subset="subgroup")
    assert (result.match(table.loc[members.index]).burden >= members.burden - 1e-9).all()


@pytest.mark.parametrize("goal", [{"share": "actions", "max_subgroups": 1}, {"alpha": 0}], ids=str)
@pytest.mark.parametrize("code", [-9, 999])
def test_a_special_value_meets_no_threshold_and_is_nobodys_advice(goal, code):
    train = pd.DataFrame({"months": [*range(0, 61), code]})
    model = Formula("(months >= 30) & (months <= 60)")
    rows = pd.DataFrame({"months": [10, 20, 25, code], "sex": list("fmfm"), "y": 1})
    rules = cfp.Rules(special_values={"months": [code]}, increase_only=["months"])
    least = audit(train.assign(y=model.predict(train)), model, rows, ["months"], rules=rules)
    result = least.select(**goal)
    assert result.counterfactuals.months.tolist() == [30] * 4
    assert result.people.subgroup.tolist() == [1] * 4
    assert result.people.burden[3] == 0.5
    matched = result.match(pd.DataFrame({"months": [code, 45, 29]}))
    assert matched.status.tolist() == ["matched", "accepted", "matched"]
    assert matched.burden[0] == 0.5


def test_row_order_does_not_matter(quick, ruled, least_ruled):
    one, other = (
        least.select(share="actions", max_subgroups=2)
        for least in (least_ruled, ruled[2](ruled[0][::-1], budget=60_000))
    )
    pd.testing.assert_frame_equal(one.action_effects, other.action_effects)
    pd.testing.assert_frame_equal(one.people, other.people.sort_index())


@pytest.mark.parametrize("budget", [300, 3_000, 15_000])
def test_a_small_budget_is_kept_and_claims_nothing(budget):
    table = jobs(200)
    fitted = pipeline(table)
    least = audit(table, fitted, table.drop(columns="y"), budget=budget)
    result = least.select(share="actions", max_subgroups=3)
    assert result.info.model_rows - least.info.model_rows <= budget
    assert result.info.solver_status == "feasible"
    assert fitted.predict(result.counterfactuals).all()
    assert result.action_effects.n_works.notna().all()
    assert "shared action" in str(result)
    # Checking one action for all of these people takes about 3,000 rows.
    assert bool(len(result.subgroups)) == (budget > 3_000)


@pytest.mark.parametrize("model", ["age > 0", "age > 200"])
def test_a_selection_for_nobody_has_no_actions(model, tmp_path):
    result = audit(jobs(40), Formula(model), budget=500).select(share="actions", max_subgroups=2)
    assert (len(result.actions), len(result.action_effects), len(result.subgroups)) == (0, 0, 0)
    assert result.match(jobs(5)).subgroup.isna().all()
    assert "Shared actions" not in result.to_html()
    result.save(tmp_path / "audit.json")


def test_dices_call_shares_actions_after_the_papers_search_too(quick):
    table = jobs(150)
    fitted = pipeline(table)
    queries = rejected(table, fitted, 12)
    for search in ("auto", "paper"):
        options = {"share": "actions", "max_subgroups": 1, "max_changes": 1, "search": search}
        dice = explainer("counterfair", table, fitted, rules=cfp.Rules(**AUTHORS), **options)
        new = found(dice.generate_counterfactuals(queries, total_CFs=1, desired_class=1))
        changed = (new != queries.reset_index(drop=True)).sum()
        assert fitted.predict(new).all()
        assert new[changed.idxmax()].value_counts().max() >= 9


def test_too_many_people_times_actions_are_refused(least_ruled, monkeypatch):
    monkeypatch.setattr("cf_fairness_plugin._selection.actions.select.MAX_PAIRS", 100)
    with pytest.raises(cfp.InputError, match=r"max_subgroups=50 is too many.*Ask for fewer"):
        least_ruled.select(share="actions", max_subgroups=50)
