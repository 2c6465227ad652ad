"""A cost and a rule that no search has heard of, plugged in from outside, against brute force."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest

from cf_fairness_plugin._rules.cost import CategoryCost
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.methods import searcher_for
from cf_fairness_plugin._search.recourse import Request

SIZES = (9, 7, 3)
GRID = np.array(list(product(*map(range, SIZES))), dtype=float)


@dataclass(frozen=True)
class Uphill:
    """Each step up is dearer than the last, and every step down costs the same."""

    up: float
    down: float

    def cost(self, own, new):
        return np.where(new > own, self.up * (new - own) ** 2, self.down * (own - new))

    def reach(self, own, budget):
        return own - budget / self.down, own + np.sqrt(budget / self.up)


class InStep:
    """The second feature rises by at least half as much as the first."""

    features = (0, 1)

    def obeyed(self, people, points):
        return self.gap(people, points) >= 0

    def gap(self, people, points):
        return (points - people) @ [-1, 2, 0]


@dataclass(frozen=True)
class Lookup:
    scores: np.ndarray

    def margin(self, points):
        return self.scores[tuple(points.astype(int).T)]

    def accepts(self, points):
        return self.margin(points) > 0


@pytest.mark.parametrize("requirements", [(), (InStep(),)], ids=["cost", "cost and rule"])
@pytest.mark.parametrize("seed", range(3))
def test_optima_and_proofs_are_those_of_brute_force(method, seed, requirements):
    rng = np.random.default_rng(seed)
    costs = Uphill(3, 0.5), Uphill(0.2, 2), CategoryCost(4)
    features = tuple(
        Feature(str(j), j == 2, 0, size - 1, costs[j], np.arange(float(size)))
        for j, size in enumerate(SIZES)
    )
    space = FeatureSpace(features, requirements=requirements)
    model = Lookup(rng.normal(size=SIZES) + GRID[:, 0].reshape(SIZES) / 3 - 3.3)
    people, accepted = rng.permutation(GRID[~model.accepts(GRID)])[:40], GRID[model.accepts(GRID)]

    def burden(person, points):
        total = sum(cost.cost(person[j], points[:, j]) for j, cost in enumerate(costs))
        obeys = np.all([rule.obeyed(person, points) for rule in requirements], axis=0)
        return np.where(obeys, total, np.inf)

    truth = np.array([burden(person, accepted).min() for person in people])
    got = searcher_for(method, "batched")(Request(space, model, people, GRID, Effort())).recourse
    paid = np.array([burden(*pair)[0] for pair in zip(people, got.points[:, None], strict=True)])
    assert model.accepts(got.points[got.found]).all()
    assert (got.found == np.isfinite(truth)).all()
    assert np.isfinite(paid[got.found]).all()
    np.testing.assert_allclose(paid[got.proven & got.found], truth[got.proven & got.found])
    assert (got.lower_bound <= truth + 1e-12).all()
    assert got.proven.all() or method == "pymoo"
    assert paid[got.found].sum() <= 1.05 * truth[got.found].sum()
