import numpy as np
import pytest

from cf_fairness_plugin._rules.cost import (
    CategoryCost,
    PercentileCost,
    RangeCost,
    StepCost,
    cost_matrix,
)

SKEWED = np.random.default_rng(0).lognormal(size=500).round(1)
COSTS = [PercentileCost.of(SKEWED, 3), RangeCost(0.3), StepCost(0.7), CategoryCost(0.5)]


def test_percentile_cost_by_hand():
    # 1, 2 and 6 stand at 0.25, 0.625 and 0.875. The 99th percentile rounds inwards to 2.
    cost = PercentileCost.of(np.array([1.0, 1, 2, 6])).cost
    new = np.array([1, 1.5, 2, 6, 8, -1])
    np.testing.assert_allclose(cost(np.ones(6), new), [0, 0.1875, 0.375, 4.625, 6.625, 2])


def test_flipping_a_flag_costs_a_half_however_rare_it_is():
    for share in (0.03, 0.5):
        flags = (np.arange(1_000) < 1_000 * share) * 1.0
        assert PercentileCost.of(flags).cost(np.zeros(1), np.ones(1)) == pytest.approx(0.5)


def test_one_outlier_barely_moves_a_percentile_cost():
    own, new = np.quantile(SKEWED, [[0.2, 0.5, 0.9], [0.4, 0.95, 0.05]])
    clean, spoilt = (PercentileCost.of(x).cost(own, new) for x in (SKEWED, [*SKEWED, 1e9]))
    np.testing.assert_allclose(spoilt, clean, rtol=0.01)


@pytest.mark.parametrize("cost", COSTS, ids=lambda cost: type(cost).__name__)
def test_reach_holds_every_value_that_the_budget_buys(cost):
    own, new = np.random.default_rng(1).uniform(-5, 40, (2, 2_000)).round(1)
    low, high = cost.reach(own, cost.cost(own, new))
    assert ((low <= new) & (new <= high)).all()
    assert not cost.cost(own, own).any()


def test_the_matrix_is_the_sum_of_the_costs():
    people, points = np.random.default_rng(2).integers(0, 4, (2, 9, 4)).astype(float)
    parts = [cost.cost(people[:, j, None], points[:, j]) for j, cost in enumerate(COSTS)]
    np.testing.assert_allclose(cost_matrix(COSTS, people, points), sum(parts))
