"""Problems too large to enumerate, against an integer program that HiGHS solves."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.optimize import Bounds, LinearConstraint, milp
from sklearn.linear_model import LogisticRegression

from oracle import Oracle
from worlds import World

WIDTH, VALUES = 9, 16
NAMES = [f"x{j}" for j in range(WIDTH)]


def leaves(node, allowed):
    """Each leaf's value, and for each feature the values that lead to it."""
    if "leaf_value" in node:
        yield node["leaf_value"], allowed
        return
    left = np.arange(VALUES) <= node["threshold"]
    for child, side in (("left_child", left), ("right_child", ~left)):
        narrower = allowed.copy()
        narrower[node["split_feature"]] &= side
        yield from leaves(node[child], narrower)


def score_and_links(model):
    """The variables choose a value for each feature, and then a leaf for each tree."""
    if isinstance(model, LogisticRegression):
        return np.outer(model.coef_, np.arange(VALUES)).ravel(), model.intercept_[0], []
    whole = np.ones((WIDTH, VALUES), dtype=bool)
    trees = [t["tree_structure"] for t in model.booster_.dump_model()["tree_info"]]
    found = [(at, *leaf) for at, root in enumerate(trees) for leaf in leaves(root, whole)]
    tree, value, allowed = map(np.array, zip(*found, strict=True))
    # A value is chosen only with a leaf that it leads to, and each tree has one leaf.
    choices, links = np.eye(WIDTH * VALUES), []
    for at in range(len(trees)):
        leading = allowed.reshape(len(tree), -1).T * (tree == at)
        links.append(LinearConstraint(np.hstack([choices, -1.0 * leading]), ub=0))
        links.append(LinearConstraint(np.append(np.zeros(len(choices)), tree == at), 1, 1))
    return np.append(np.zeros(len(choices)), value), 0, links


@pytest.mark.parametrize("rules", [{}, {"cost": "range", "max_features": 3}])
@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=14, num_leaves=6, learning_rate=0.3, verbose=-1, n_jobs=1),
        LogisticRegression(),
    ],
    ids=["trees", "linear"],
)
def test_least_burdens_are_those_of_an_integer_program(model, rules):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame((rng.beta(1, 1.5, (900, WIDTH)) * VALUES).astype(int), columns=NAMES)
    strength = rows @ rng.choice([-1, -0.6, 0.8, 1], WIDTH) + rng.normal(0, 3, len(rows))
    table = rows.assign(y=(strength > strength.quantile(0.7)) * 1)
    model.fit(rows, table.y)
    people = rows[model.predict(rows) == 0][:5]
    world = World.of(table, model, people, rules | {"overshoot": 0}, numbers=NAMES)
    result, oracle = world.search().recourse, Oracle(table, NAMES, rules)
    score, bias, links = score_and_links(model)

    def padded(matrix):
        return np.pad(np.atleast_2d(matrix), [(0, 0), (0, len(score) - WIDTH * VALUES)])

    one_each = LinearConstraint(padded(np.kron(np.eye(WIDTH), np.ones(VALUES))), 1, 1)
    for (_, person), point, bound in zip(
        people.iterrows(), result.points, result.lower_bound, strict=True
    ):
        moves = pd.DataFrame([{**person, name: v} for name in NAMES for v in range(VALUES)])
        cost = oracle.burden(person, moves)
        few = LinearConstraint(padded(1.0 * (cost > 0)), ub=rules.get("max_features", WIDTH))
        solved = milp(
            padded(cost)[0],
            constraints=[*links, one_each, few, LinearConstraint(score, -bias)],
            integrality=1,
            bounds=Bounds(0, 1),
        )
        least = solved.fun if solved.success else np.inf
        assert bound == pytest.approx(least, rel=2e-4)
        if solved.success:
            burden = oracle.burden(person, pd.DataFrame([point], columns=NAMES))
            assert burden == pytest.approx(least, rel=2e-4)
