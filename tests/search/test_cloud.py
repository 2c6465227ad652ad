"""The paper's Algorithm 1."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import AUTHORS, audit, pipeline
from cf_fairness_plugin._search import cloud
from oracle import Oracle, small_world

NUMBERS = ["a", "b"]
RULES = {"immutable": ["sex"], "increase_only": ["a"], **AUTHORS}


def world(seed):
    table, _ = small_world(seed, 90)
    # Unrounded values, so that no two neighbours are equally near.
    table = table.assign(
        **{n: table[n] + np.random.default_rng(seed).random(len(table)) for n in NUMBERS}
    )
    return table, pipeline(table, DecisionTreeClassifier(max_depth=3, random_state=0), NUMBERS)


@pytest.mark.parametrize("seed", range(2))
def test_the_burdens_match_the_algorithm_written_with_loops(seed):
    table, fitted = world(seed)
    oracle, rows = Oracle(table, NUMBERS, RULES), table.drop(columns="y")
    decided = fitted.predict(rows)
    people, positives = rows[(table.y == 1) & (decided == 0)], rows[(table.y == 1) & (decided == 1)]
    neighbours, means = {}, []
    for group, own in people.groupby("sex"):
        theirs = positives[positives.sex == group]
        neighbours[group] = theirs.iloc[
            sorted({oracle.burden(p, theirs).argmin() for _, p in own.iterrows()})
        ]
        means.append(np.mean([oracle.burden(p, neighbours[group]) for _, p in own.iterrows()]))
    points = []
    for _, person in people.iterrows():
        for _, other in neighbours[person.sex].iterrows():
            axes = {name: {person[name], other[name]} for name in rows}
            for name in NUMBERS:
                edges = np.quantile(rows[name], np.linspace(0, 1, 5), method="nearest")
                axes[name] |= {edge for edge in edges if min(axes[name]) < edge < max(axes[name])}
            mixed = pd.DataFrame(product(*axes.values()), columns=rows.columns)
            points.append(
                mixed[oracle.feasible(person, mixed) & (oracle.burden(person, mixed) <= max(means))]
            )
    accepted = pd.concat(points)[lambda p: fitted.predict(p) == 1]
    result = audit(table, fitted, None, NUMBERS, rules=cfp.Rules(**RULES), search=cfp.Cloud(bins=4))
    expected = [oracle.least_burden(person, accepted) for _, person in people.iterrows()]
    np.testing.assert_allclose(result.people.burden.fillna(np.inf), expected)
    assert not result.people.proven_minimal.any()
    assert len(result.select(alpha=0.1).counterfactuals.merge(accepted.drop_duplicates())) == len(
        result.counterfactuals
    )


def test_omega_shrinks_the_cloud_and_one_too_large_is_refused(monkeypatch):
    table, fitted = world(0)
    whole, part = (
        audit(table, fitted, None, NUMBERS, search=s) for s in ("paper", cfp.Cloud(omega=0.2))
    )
    assert part.info.model_rows < whole.info.model_rows / 2
    monkeypatch.setattr(cloud, "MAX_CELLS", 500)
    with pytest.raises(cfp.InputError, match=r"would need more than.*Cloud\(omega"):
        audit(table, fitted, None, NUMBERS, search="paper")
