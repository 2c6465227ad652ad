"""Facility location against the enumeration of every set of open points."""

from itertools import product

import numpy as np
import pulp
import pytest

from cf_fairness_plugin._selection.facility import Pairs, ascend, interchange, solve_exactly

POINTS = 9
EVERY_SET = np.array(list(product([False, True], repeat=POINTS)))
NONE_OPEN = EVERY_SET[0]


def instance(seed, opening, most):
    """Sparse pairs whose relaxation is often fractional, and the value of every set of points."""
    rng = np.random.default_rng(seed)
    cost = np.where(rng.random((24, POINTS)) < 0.3, rng.uniform(-0.05, 0.4, (24, POINTS)), np.inf)
    alone = np.ones(24) if most is None else rng.uniform(0.2, 2, 24)
    paid = np.minimum(np.where(EVERY_SET[:, None], cost, np.inf).min(axis=2), alone)
    count = EVERY_SET.sum(axis=1)
    values = np.where(count <= (most or POINTS), paid.sum(axis=1) + opening * count, np.inf)
    person, point = np.nonzero(cost < alone[:, None])
    return Pairs(person, point, cost[person, point], POINTS, alone, opening, most), values


def value_of(opened, values):
    return values[(opened == EVERY_SET).all(axis=1)].item()


@pytest.fixture(params=list(product(range(6), [(1, None), (0, 1), (0, 3), (0.7, 4)])), ids=str)
def case(request):
    return instance(request.param[0], *request.param[1])


def test_no_opening_closing_or_swap_improves_on_interchange(case):
    pairs, values = case
    opened = interchange(pairs, NONE_OPEN)
    near = ((EVERY_SET & ~opened).sum(axis=1) <= 1) & ((~EVERY_SET & opened).sum(axis=1) <= 1)
    assert pairs.value(opened) == pytest.approx(value_of(opened, values))
    assert pairs.value(opened) == pytest.approx(values[near].min())


def test_the_bound_is_valid_for_any_duals_and_ascends_to_near_the_optimum(case):
    pairs, values = case
    guesses = np.random.default_rng(0).random((20, len(pairs.alone))) * pairs.alone
    assert max(map(pairs.bound, guesses)) <= values.min()
    duals, _ = ascend(pairs, guesses[0], values.min(), 200)
    assert 0.85 * values.min() <= pairs.bound(duals) <= values.min() + 1e-9


@pytest.mark.parametrize("most_pairs", [5, 1_000])
def test_the_solver_finds_the_optimum_and_claims_no_more_when_it_sees_few_pairs(case, most_pairs):
    pairs, values = case
    start = interchange(pairs, NONE_OPEN)
    duals, _ = ascend(pairs, pairs.shares(start), pairs.value(start), 30)
    opened, bound = solve_exactly(pairs, start, duals, None, most_pairs)
    assert bound - 1e-7 <= values.min() <= value_of(opened, values) <= pairs.value(start) + 1e-9
    if most_pairs > len(pairs.cost):
        assert (bound, value_of(opened, values)) == pytest.approx((values.min(),) * 2)


@pytest.mark.parametrize("option", [{"mip_abs_gap": 1e3}, {"mip_rel_gap": 9}, {"timeLimit": 1e-9}])
def test_a_pulp_solver_that_stops_early_never_lifts_the_bound_above_the_optimum(option):
    stopped_early = 0
    for seed in range(8):
        pairs, values = instance(seed, 1, None)
        solver = pulp.HiGHS(msg=False, **option)
        opened, bound = solve_exactly(pairs, NONE_OPEN, np.zeros(len(pairs.alone)), solver, 1_000)
        assert bound == pytest.approx(values.min())
        stopped_early += value_of(opened, values) > values.min() + 1e-6
    assert stopped_early
