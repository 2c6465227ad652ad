"""The sweep and the knapsack, against listing every point."""

from itertools import product

import numpy as np
import pytest

from cf_fairness_plugin._rules.cost import CategoryCost, PercentileCost, RangeCost
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.batched.effects import HEADROOM, Options
from cf_fairness_plugin._search.batched.knapsack import combine
from cf_fairness_plugin._search.batched.sweep import count_points, enumerate_points
from cf_fairness_plugin._search.regions import Regions

SIZES = (8, 6, 4, 5)
GRID = np.array(list(product(*map(range, SIZES))), dtype=float)


def world(seed, max_features, **rules):
    rng = np.random.default_rng(seed)
    skewed = PercentileCost.of(np.append(rng.binomial(7, 0.2, 200), [0.0, 7.0]))
    costs = skewed, RangeCost(0.13), CategoryCost(0.5), RangeCost(0.21)
    features = tuple(
        Feature(str(j), j == 2, 0, n - 1, costs[j], np.arange(float(n)), **rules.get(f"x{j}", {}))
        for j, n in enumerate(SIZES)
    )
    return rng, FeatureSpace(features, max_features=max_features), rng.permutation(GRID)[:12]


@pytest.mark.parametrize("max_features", [None, 2])
@pytest.mark.parametrize("seed", range(4))
def test_the_sweep_lists_each_cheaper_point_once_and_never_counts_too_few(seed, max_features):
    rng, space, people = world(seed, max_features, x1={"direction": 1}, x3={"max_change": 2})
    regions, bound = Regions.alone(space, people), rng.uniform(0.1, 1.6, len(people))
    owner, points = enumerate_points(regions, bound)
    count = count_points(regions, bound, np.inf)
    for at, burden in enumerate(space.burden_matrix(people, GRID)):
        cheaper = GRID[burden < bound[at]]
        assert sorted(points[owner == at].tolist()) == cheaper.tolist()
        assert len(cheaper) <= count[at] <= 1.2 * len(cheaper) + 2


@pytest.mark.parametrize("max_features", [None, 2])
@pytest.mark.parametrize("seed", range(4))
def test_the_knapsack_finds_the_cheapest_plan_to_within_its_buckets(seed, max_features):
    rng, space, people = world(seed, max_features)
    regions, tables = Regions.alone(space, people), [rng.normal(size=size) for size in SIZES]

    def score(points):
        return sum(table[points[:, j].astype(int)] for j, table in enumerate(tables))

    options = []
    for j, table in enumerate(tables):
        values = np.tile(np.arange(float(len(table))), (len(people), 1))
        gain = table - table[people[:, j, None].astype(int)]
        options.append(Options(j, values, regions.feature_cost(j, values), gain))
    margins = score(GRID) - score(people)[:, None] - 0.7
    truth = np.where(margins >= 0, space.burden_matrix(people, GRID), np.inf).min(axis=1)
    plans = combine(regions, options, np.full(len(people), -0.7), np.full(len(people), 3.0), 400)

    owner, plan = np.nonzero(np.isfinite(plans.cost))
    points = plans.points(regions, options, owner, plan)
    assert space.feasible(people[owner], points).all()
    np.testing.assert_allclose(plans.cost[owner, plan], space.burden(people[owner], points))
    np.testing.assert_allclose(
        plans.margin[owner, plan], score(points) - score(people)[owner] - 0.7
    )
    cheapest = np.where(plans.margin >= 0, plans.cost, np.inf).min(axis=1)
    np.testing.assert_allclose(cheapest, truth, atol=len(SIZES) * 3 * HEADROOM / 400)
