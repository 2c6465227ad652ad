"""Least burdens, bounds and proofs on tables small enough to try every point."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import cf_fairness_plugin as cfp
from builders import AUTHORS, audit, pipeline
from oracle import Oracle, small_world

MORE_RULES = [
    AUTHORS,
    AUTHORS | {"weights": {"a": 3}},
    {},
    {},
    {"overshoot": 0},
    {"overshoot": 0.5, "max_features": 1},
    {"max_features": 2},
    {"steps": {"a": 3}},
    {"special_values": {"b": [-3, 0]}, "max_relative_change": {"a": 0.5}},
    {"require": ["a - @before.a == b - @before.b"], "overshoot": 0},
    {"require": ["a >= 2 * b", "(kind != 'q') | (a > 6)"]},
    {"derived": {"total": "a + 2 * b"}},
    {"derived": {"total": "a + 2 * b"}, "require": ["total <= @before.total"], "max_features": 2},
]
SEARCHES = {"auto": {}, "batched": {"search": "batched"}, "pymoo": {"method": "pymoo"}}


@cache
def world(seed):
    """What to audit, its oracle, the points that the model rejects, and the true least burdens."""
    table, rules = small_world(seed)
    rules |= MORE_RULES[seed % len(MORE_RULES)]
    if "steps" in rules:
        rules["allowed_values"] = {}
    derived = rules.get("derived", {})
    table = table.assign(**{name: table.eval(text) for name, text in derived.items()})
    numbers = ["a", "b", *derived]
    fitted = pipeline(table, RandomForestClassifier(7, max_depth=4, random_state=0), numbers)
    oracle = Oracle(table, numbers, rules)
    grid, rows = oracle.grid(), table.drop(columns="y")[:40]
    accepted, refused = (grid[fitted.predict(grid) == label] for label in (1, 0))
    people = rows[fitted.predict(rows) == 0]
    truth = {at: oracle.least_burden(person, accepted, refused) for at, person in people.iterrows()}
    return (table, fitted, rows, numbers), oracle, refused, pd.Series(truth)


def assert_sound(result, seed):
    (_, fitted, rows, _), oracle, refused, truth = world(seed)
    people, new = result.people, result.counterfactuals
    assert not len(new) or fitted.predict(new).all()
    for at in new.index:
        assert oracle.feasible(rows.loc[at], new.loc[[at]])
        assert oracle.burden(rows.loc[at], new.loc[[at]]) == pytest.approx(people.burden[at])
        assert oracle.holds(rows.loc[at], new.loc[[at]], refused) == people.holds[at]
    assert np.isinf(truth[people.status == "impossible"]).all()
    assert (people.lower_bound <= truth + 1e-9).all()
    proven = people.proven_minimal
    np.testing.assert_allclose(people.burden[proven], truth[proven], rtol=1e-3)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("seed", range(len(MORE_RULES)))
def test_the_least_burden_its_proof_and_impossible_agree_with_brute_force(search, seed):
    inputs, oracle, _, truth = world(seed)
    result = audit(*inputs, rules=cfp.Rules(**oracle.rules), **SEARCHES[search])
    assert_sound(result, seed)
    people = result.people
    assert ((people.status == "impossible") == np.isinf(truth)).all()
    assert people.burden.sum() <= 1.05 * truth[np.isfinite(truth)].sum()
    assert search == "pymoo" or people.proven_minimal.equals(people.status == "found")


@pytest.mark.parametrize("seed", range(len(MORE_RULES)))
def test_a_small_budget_claims_no_more_than_it_showed(method, seed):
    inputs, oracle, _, _ = world(seed)
    options = {"rules": cfp.Rules(**oracle.rules), "method": method, "search": "batched"}
    for budget in (1_500, 60):
        result = audit(*inputs, budget=budget, **options)
        assert_sound(result, seed)
        assert result.info.model_rows <= budget


@pytest.mark.parametrize("seed", range(2, len(MORE_RULES)))
def test_every_selection_obeys_the_rules_and_holds(seed):
    inputs, oracle, _, _ = world(seed)
    least = audit(*inputs, rules=cfp.Rules(**oracle.rules))
    for goal in (
        {"alpha": 0.2},
        {"objective": "parity", "alpha": [1, 0.5][seed % 2]},
        {"objective": "effectiveness"},
        {"share": "actions", "max_subgroups": 2},
    ):
        chosen = least.select(**goal)
        assert_sound(chosen, seed)
        assert (chosen.people.holds >= least.people.holds).all()
