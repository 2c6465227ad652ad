"""Least burdens, bounds and proofs on tables small enough to try every point."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import cf_fairness_plugin as cfp
from builders import AUTHORS, audit, black_box, pipeline
from oracle import Oracle, small_world

MORE_RULES = [
    AUTHORS | {"weights": {"a": 3}},
    {},
    {"overshoot": 0.5, "max_features": 1},
    {"steps": {"a": 3}},
    {"special_values": {"b": [-3, 0]}, "max_relative_change": {"a": 0.5}},
    {"require": ["a - @before.a == b - @before.b"], "overshoot": 0},
    {"require": ["a >= 2 * b", "(kind != 'q') | (a > 6)"]},
    {"derived": {"total": "a + 2 * b"}, "require": ["total <= @before.total"], "max_features": 2},
]
GOALS = [
    {"alpha": 0.2},
    {"objective": "parity"},
    {"objective": "effectiveness"},
    {"share": "actions", "max_subgroups": 2},
]
SEARCHES = {"auto": {}, "batched": {"search": "batched"}, "pymoo": {"method": "pymoo"}}


@cache
def world(seed):
    """A way to audit, the people, the model, the oracle, what is rejected and the least burdens."""
    table, rules = small_world(seed)
    rules |= MORE_RULES[seed % len(MORE_RULES)]
    if "steps" in rules:
        rules["allowed_values"] = {}
    derived = rules.get("derived", {})
    table = table.assign(**{name: table.eval(text) for name, text in derived.items()})
    numbers = ["a", "b", *derived]
    forest = RandomForestClassifier(5, max_depth=4, random_state=0)
    fitted, readable = (build(table, forest, numbers) for build in (black_box, pipeline))
    oracle = Oracle(table, numbers, rules)
    grid, rows = oracle.grid(), table.drop(columns="y")[:24]
    accepted, refused = (grid[fitted.predict(grid) == label] for label in (1, 0))
    people = rows[fitted.predict(rows) == 0]
    truth = {at: oracle.least_burden(person, accepted, refused) for at, person in people.iterrows()}

    def run(search, **options):
        model, options = readable if search == "auto" else fitted, options | SEARCHES[search]
        return audit(table, model, rows, numbers, rules=cfp.Rules(**rules), **options)

    return run, people, fitted, oracle, refused, pd.Series(truth)


@cache
def judged(seed, at, point):
    """Whether a person's point is feasible, its burden, and whether it holds."""
    _, rows, _, oracle, refused, _ = world(seed)
    pair = rows.loc[at], pd.DataFrame([point], columns=rows.columns)
    return oracle.feasible(*pair)[0], oracle.burden(*pair)[0], oracle.holds(*pair, refused)[0]


def assert_sound(result, seed):
    _, _, fitted, _, _, truth = world(seed)
    people, new = result.people, result.counterfactuals
    assert not len(new) or fitted.predict(new).all()
    for at, *point in new.itertuples():
        assert judged(seed, at, tuple(point)) == (
            True,
            pytest.approx(people.burden[at]),
            people.holds[at],
        )
    assert np.isinf(truth[people.status == "impossible"]).all()
    assert (people.lower_bound <= truth + 1e-9).all()
    proven = people.proven_minimal
    np.testing.assert_allclose(people.burden[proven], truth[proven], rtol=1e-3)


@pytest.mark.parametrize("seed", range(len(MORE_RULES)))
def test_every_search_and_selection_agrees_with_brute_force(seed):
    run, *_, truth = world(seed)
    for search in SEARCHES:
        result = run(search)
        assert_sound(result, seed)
        people = result.people
        assert ((people.status == "impossible") == np.isinf(truth)).all()
        assert people.burden.sum() <= 1.2 * truth[np.isfinite(truth)].sum()
        assert search == "pymoo" or people.proven_minimal.equals(people.status == "found")

    # A small budget claims no more than it showed.
    for search, budget in zip(
        ("batched", "pymoo"), np.roll([1_500, 60], seed).tolist(), strict=True
    ):
        result = run(search, budget=budget)
        assert_sound(result, seed)
        assert result.info.model_rows <= budget

    least = run("batched", budget=3_000)
    for goal in GOALS[seed % 2 :: 2]:
        chosen = least.select(**goal)
        assert_sound(chosen, seed)
        assert (chosen.people.holds >= least.people.holds).all()
