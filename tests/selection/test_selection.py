"""Each objective against the paper's equations 9 to 19, written out literally in PuLP."""

from itertools import product

import numpy as np
import pandas as pd
import pulp
import pytest

import cf_fairness_plugin as cfp
from builders import AUTHORS, Formula, audit, jobs, pipeline
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._rules.cost import CategoryCost, RangeCost
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.cloud import recourse_among
from cf_fairness_plugin._selection import partition
from cf_fairness_plugin._selection.master import Demand
from cf_fairness_plugin._selection.parity.select import select_parity
from cf_fairness_plugin._selection.points.effectiveness import select_effective
from cf_fairness_plugin._selection.points.idle import without_idle_changes
from cf_fairness_plugin._selection.points.sharing import select_shared
from cf_fairness_plugin._selection.task import Task
from oracle import Oracle


class Paper:
    """The paper's program, from the burden and feasibility of every person and point.

    `cells` has a row for each person and a column for each group, and `counts` are sample weights.
    """

    def __init__(self, distance, feasible, cells, positives, counts=None):
        self.d, self.f, self.cells, self.positives = distance, feasible, cells, positives
        self.counts = np.ones(len(cells)) if counts is None else counts
        self.reach = np.average(feasible, axis=0, weights=self.counts)  # 18

    def minimum(self, objective, alpha=1.0, gap=None, by="awb"):
        people, points = map(range, self.d.shape)
        problem = pulp.LpProblem("paper")
        p = {
            (i, n): problem.add_variable(f"p_{i}_{n}", 0, 1, "Integer")
            for i, n in product(people, points)
        }
        limiter = [problem.add_variable(f"l_{n}", 0, 1, "Integer") for n in points]
        for i, n in p:
            problem += p[i, n] <= int(self.f[i, n])  # 11
            problem += p[i, n] <= limiter[n]  # 13
        for i in people:
            problem += pulp.lpSum(p[i, n] for n in points) == 1  # 12
        sums = [
            pulp.lpSum(float(self.d[i, n] * column[i]) * p[i, n] for i, n in p)
            for column in self.cells.T
        ]
        awb = [total / float(size) for total, size in zip(sums, self.positives, strict=True)]  # 7
        sizes = self.positives if by == "awb" else self.cells.sum(axis=0)
        low, high = problem.add_variable("low", 0), problem.add_variable("high", 0)
        for total, size in zip(sums, sizes, strict=True):  # 16
            problem += total / float(size) >= low
            problem += total / float(size) <= high
        if gap is not None:
            problem += high - low <= gap
        problem += {
            "z1": alpha * pulp.lpSum(awb) + (1 - alpha) / len(people) * pulp.lpSum(limiter),  # 9
            "z2": high - low,  # 17
            "z3": pulp.lpSum(-float(self.counts[i] * self.reach[n]) * p[i, n] for i, n in p),  # 19
        }[objective]
        problem.solve(pulp.HiGHS(msg=False, gapRel=0, gapAbs=0))
        return pulp.value(problem.objective)


def problem(seed, size=9, points=14, solver=None):
    """The features are an immutable flag, a number that only rises, and a free one.

    From seed 10 people have weights, of which one is zero. From seed 12 groups are probable too.
    """
    rng, ends = np.random.default_rng(seed), np.array([0.0, 20.0])
    space = FeatureSpace(
        (
            Feature(
                "flag", True, 0, 1, CategoryCost(1 / 3), ends / 20, values=ends / 20, mutable=False
            ),
            Feature("up", False, 0, 20, RangeCost(1 / 30), ends, direction=1),
            Feature("free", False, 0, 20, RangeCost(1 / 30), ends),
        )
    )
    people = rng.integers(0, [2, 15, 21], (size, 3)).astype(float)
    pool = np.unique(
        [[0, 20, 0], [1, 20, 20], *rng.integers(0, [2, 21, 21], (points, 3))], axis=0
    ).astype(float)
    member = np.column_stack([np.arange(size) % 2, 2 + (np.arange(size) % 3 == 0)])[
        :, : 1 + seed % 2
    ]
    positives = np.bincount(member.ravel()) + rng.integers(0, 6, member.max() + 1)
    chance, weight = None, None
    if seed >= 10:
        weight = np.append(0, rng.lognormal(size=size - 1))
    if seed >= 12:
        member, positives = np.tile([0, 1], (size, 1)), positives[:2]
        chance = rng.dirichlet([0.5, 0.5], size)
    groups = Groups(tuple(("s", at) for at in range(len(positives))), member, chance, weight)
    cells = np.zeros((size, len(positives)))
    np.put_along_axis(cells, member, 1 if chance is None else chance, axis=1)
    cells *= 1 if weight is None else weight[:, None]
    task = Task(
        space, people, recourse_among(space, people, pool), pool, groups, positives, solver=solver
    )
    distance = np.abs(people[:, None, 1:] - pool[:, 1:]).sum(axis=2) / 30
    feasible = (people[:, None, 0] == pool[:, 0]) & (people[:, None, 1] <= pool[:, 1])
    return task, Paper(distance, feasible, cells, positives, weight)


def measures(task, paper, points, alpha, by="awb"):
    """Z1, the groups' levels and Z3 of a choice of points."""
    n = (points[:, None] == task.pool).all(axis=2).argmax(axis=1)
    i = np.arange(len(n))
    assert paper.f[i, n].all()
    assert (task.pool[n] == points).all()
    sums = paper.d[i, n] @ paper.cells
    z1 = alpha * (sums / paper.positives).sum() + (1 - alpha) * len(set(n)) / len(n)
    sizes = paper.positives if by == "awb" else paper.cells.sum(axis=0)
    return z1, sums / sizes, -paper.counts @ paper.reach[n]


@pytest.mark.parametrize("seed", [*range(6), 11, 12])
@pytest.mark.parametrize("alpha", [0, 0.1, 0.5, 0.9, 1])
def test_burden_with_sharing_is_the_papers_optimum(seed, alpha):
    task, paper = problem(seed, 20, 30, pulp.HiGHS(msg=False, gapRel=0) if seed == 5 else None)
    chosen, best = select_shared(task, alpha), paper.minimum("z1", alpha)
    assert measures(task, paper, chosen.points, alpha)[0] == pytest.approx(best)
    assert (chosen.value, chosen.status) == (pytest.approx(best), "optimal")
    assert chosen.bound <= best + 1e-8


@pytest.mark.parametrize("seed", [*range(4), 10, 12])
@pytest.mark.parametrize(
    ("alpha", "by", "tolerance"),
    [(1, "awb", 0.01), (1, "distance", 0.05), (0.5, "awb", 0.05), (1, "awb", 0)],
)
def test_parity_is_the_least_z1_within_the_gap_or_else_the_least_gap(seed, alpha, by, tolerance):
    task, paper = problem(seed, 7, 9, pulp.HiGHS(msg=False, gapRel=0) if seed == 3 else None)
    allowed = tolerance * measures(task, paper, task.least.points, alpha, by)[1].max()
    gap = max(allowed, paper.minimum("z2", by=by))
    z1, levels, _ = measures(
        task, paper, select_parity(task, alpha, by, tolerance).points, alpha, by
    )
    assert np.ptp(levels) <= gap + 1e-6
    assert z1 == pytest.approx(paper.minimum("z1", alpha, gap + 1e-7, by), rel=1e-4)


@pytest.mark.parametrize("seed", [*range(6), 11, 12])
def test_effectiveness_is_the_papers_optimum_with_ties_to_the_lower_burden(seed):
    task, paper = problem(seed)
    points = select_effective(task).points
    assert measures(task, paper, points, 1)[2] == pytest.approx(paper.minimum("z3"))
    reach = np.where(paper.f, paper.reach, 0)
    cheapest = np.where(reach == reach.max(axis=1, keepdims=True), paper.d, np.inf).min(axis=1)
    np.testing.assert_allclose(task.space.burden(task.people, points), cheapest)


def test_proposed_points_reach_the_optimum_over_every_accepted_point():
    table = jobs().assign(age=lambda t: t.age // 8, income=lambda t: (t.income // 12).astype(int))
    fitted, rules = pipeline(table), {"immutable": ["sex"], "increase_only": ["age"], **AUTHORS}
    least = audit(table, fitted, table[:130], rules=cfp.Rules(**rules))
    oracle, people = Oracle(table, ["age", "income"], rules), table.loc[least.people.index]
    accepted = oracle.grid()[lambda grid: fitted.predict(grid) == 1]
    tables = (
        np.array([judge(person, accepted) for _, person in people.iterrows()])
        for judge in (oracle.burden, oracle.feasible)
    )
    paper = Paper(
        *tables, pd.get_dummies(people.sex).to_numpy() * 1, least.by_group.n_positives.to_numpy()
    )
    for alpha in (0.1, 0.7):
        assert least.select(alpha=alpha).info.objective_value == pytest.approx(
            paper.minimum("z1", alpha)
        )
    widest = least.select(objective="effectiveness")
    assert widest.info.objective_value == pytest.approx(paper.minimum("z3"))


def test_a_block_that_is_split_stays_near_the_optimum_with_a_true_gap(monkeypatch):
    task, paper = problem(0, 120, 60)
    whole = select_shared(task, 0.7)
    monkeypatch.setattr(partition, "LARGEST_PART", 25)
    split = select_shared(task, 0.7)
    assert measures(task, paper, split.points, 0.7)[0] == pytest.approx(split.value)
    assert split.bound <= split.value <= 1.1 * whole.value


def test_a_solver_that_is_stopped_claims_no_more_than_it_showed():
    task, paper = problem(1, 20, 30, pulp.HiGHS(msg=False, timeLimit=1e-9))
    chosen = select_parity(task, 0.5, "awb", 0.001)
    assert measures(task, paper, chosen.points, 0.5)[0] == pytest.approx(chosen.value)
    assert chosen.status == "feasible"
    assert chosen.gap > 0.01


@pytest.mark.parametrize("goal", [{}, {"alpha": 0.5}, {"parity_by": "distance"}])
def test_parity_closes_the_gap_of_a_real_audit_and_shows_its_price(lending, goal):
    (data, model, test), options = lending
    least = cfp.audit(data, model, test[:250], **options | {"sensitive_features": ["sex"]})
    equal = least.select(objective="parity", **goal)
    level = "mean_burden" if "parity_by" in goal else "awb"
    before, after = least.by_group[level], equal.by_group[level]
    assert np.ptp(after) <= 0.01001 * before.max()
    assert (equal.info.gap_before, equal.info.gap_after) == (np.ptp(before), np.ptp(after))
    pd.testing.assert_series_equal(
        equal.by_group.added_burden,
        equal.by_group.mean_burden - least.by_group.mean_burden,
        check_names=False,
    )
    assert "before parity" in str(equal)


@pytest.mark.parametrize("by", ["awb", "distance"])
def test_parity_leaves_small_groups_out_unless_there_are_no_others(by):
    train, level = (
        pd.DataFrame({"x": [0, 1_000], "y": [0, 1]}),
        {"distance": "mean_burden"}.get(by, by),
    )
    rows = pd.DataFrame({"x": [480] * 30 + [490] * 30 + [0], "sex": [*"f" * 30, *"m" * 30, None]})

    def parity(**options):
        least = audit(
            train,
            Formula("x >= 500"),
            rows.assign(y=1),
            ["x"],
            rules=cfp.Rules(**AUTHORS),
            **options,
        )
        return least.select(objective="parity", parity_by=by)

    equal = parity()
    assert equal.by_group[level].tolist() == pytest.approx([0.02, 0.02, 0.5], rel=0.011)
    assert equal.info.gap_before == pytest.approx(0.01)
    assert equal.info.gap_after <= 0.000201
    assert "leave out 1 small group" in str(equal)
    everyone = parity(min_group_size=31)
    assert everyone.by_group[level].tolist() == pytest.approx([0.5] * 3, rel=0.011)
    assert "leave out" not in str(everyone)


def test_each_selection_keeps_to_the_budget():
    least = audit(jobs(), pipeline(jobs()), budget=2_000)
    for goal in (
        {"alpha": 0.2},
        {"objective": "parity", "alpha": 0.2},
        {"objective": "effectiveness"},
    ):
        assert least.select(**goal).info.model_rows <= least.info.model_rows + 2_000


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"alpha": 1.5}, "alpha=1.5"),
        ({"objective": "fair"}, "objective='fair'"),
        ({"objective": "effectiveness", "alpha": 0.5}, "has no part"),
        ({"solver": "gurobi"}, "solver='gurobi'"),
    ],
)
def test_a_bad_goal_is_refused(least, goal, message):
    with pytest.raises(cfp.InputError, match=message):
        least.select(**goal)


@pytest.mark.parametrize(
    "goal",
    [{"alpha": 0}, {"alpha": 0.3}, {"share": "actions", "max_subgroups": 4}],
    ids=str,
)
def test_no_change_is_idle_for_a_whole_subgroup(goal):
    rng, names = np.random.default_rng(0), list("abcdef")
    table = pd.DataFrame(rng.integers(0, 4, (300, 6)), columns=names)
    model = Formula("(a * b + c >= 10) | ((d == 3) & (e + f >= 6))")
    table = table.assign(y=model.predict(table))
    rows = table[table.y == 0][:60].assign(y=1, sex=list("fm") * 30)
    rules = cfp.Rules(immutable=["f"], increase_only=["a", "e"], **AUTHORS)
    result = audit(table, model, rows, names, rules=rules).select(**goal)
    assert result.subgroups["size"].max() > 2
    for members in result.people.groupby("subgroup").groups.values():
        old, new = rows.loc[members, names], result.counterfactuals.loc[members, names]
        for name in names:
            undone = new.assign(**{name: old[name]})
            still_shared = "share" in goal or len(undone.drop_duplicates()) == 1
            if still_shared and not undone.equals(new):
                assert not model.predict(undone).all()


def test_a_shared_point_gives_back_only_what_all_its_members_have_and_none_needs():
    train = pd.DataFrame({"a": [0, 9], "b": [0, 9], "c": [0, 9], "y": [0, 1]})
    rows = pd.DataFrame({"a": [1, 2], "b": [3, 3], "c": [4, 5], "sex": list("fm"), "y": 1})
    least = audit(train, Formula("a >= 8"), rows, list("abc"), rules=cfp.Rules(**AUTHORS))
    task = least._run.searched.task
    given = np.array([[8.0, 7, 7]] * 2)
    points = without_idle_changes(task.gate(100), Demand.of(task, 0.5)[0], given)
    assert points.tolist() == [[8, 3, 7]] * 2
