"""Least burdens, bounds and proofs on tables small enough to try every point."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import AUTHORS, audit, black_box, explainer, pipeline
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
    {
        "special_values": {"a": [2, 11], "level": ["mid"]},
        "ordinal": {"level": ["low", "top"]},
        "bounds": {"a": (2, 11)},
        "allowed_values": {},
        "require": ["a >= b"],
    },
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

    def run(search, ways=None, **options):
        model, options = readable if search == "auto" else fitted, options | SEARCHES[search]
        if ways is None:
            return audit(table, model, rows, numbers, rules=cfp.Rules(**rules), **options)
        method = options.pop("method", "counterfair")
        dice = explainer(method, table, model, numbers, rules=cfp.Rules(**rules), **options)
        served = [at for at, burden in truth.items() if burden < np.inf]
        return dice.generate_counterfactuals(people.loc[served[:3]], ways).cf_examples_list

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
        assert people.burden.sum() <= 1.05 * truth[np.isfinite(truth)].sum()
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


@pytest.mark.parametrize("seed", range(len(MORE_RULES)))
def test_ways_are_the_cheapest_that_differ_and_then_points_along_them(seed):
    run, _, fitted, oracle, refused, _ = world(seed)
    grid = oracle.grid()
    accepted = grid[fitted.predict(grid) == 1]
    for search in ("auto", ("batched", "pymoo")[seed % 3 == 2]):
        for one in run(search, ways=6):
            person, new = one.test_instance_df.iloc[0], one.final_cfs_df[grid.columns]
            advice = oracle.advice(person, accepted, refused)
            cells = {tuple(row) for row in advice[oracle.parts].to_numpy(object)}
            rows, changes = new[oracle.parts].to_numpy(object), oracle.changed(person, new)
            assert len(cells & set(map(tuple, rows))) == len(new)
            assert one.holds == oracle.holds(person, new, refused).tolist()
            for at, name in zip(*np.nonzero(changes), strict=True):
                undone = rows[at].copy()
                undone[name] = person[oracle.parts[name]]
                assert tuple(undone) not in cells, "a change is idle"

            left, paid = oracle.burden(person, advice), oracle.burden(person, new)
            for at in range(6):
                if np.isinf(left).all():
                    assert not any(one.proven_minimal[at:])
                    break
                assert not (changes[at] >= changes[:at]).all(axis=1).any()
                assert one.proven_minimal[at] or search == "pymoo"
                assert paid[at] <= left.min() * (1.001 if one.proven_minimal[at] else 1.05)
                left[(oracle.changed(person, advice) >= changes[at]).all(axis=1)] = np.inf


# Each requirement, and what it means on a table of plain integers and text.
FORMS = {
    "working + studying <= 1": lambda new, _: new.working + new.studying <= 1,
    "not studying or working == 0": lambda new, _: (new.studying == 0) | (new.working == 0),
    "working - studying - @before.working < 1": lambda new, old: (
        new.working - new.studying - old.working < 1
    ),
    "0 <= size - @before.size <= 2": lambda new, old: (new["size"] - old["size"]).between(0, 2),
    "band in ['size', 'low'] or `size` > 3": lambda new, _: (new.band != "top") | (new["size"] > 3),
    "band <= @before.band or ~working": lambda new, old: (
        (new.band.map(BANDS.index) <= old.band.map(BANDS.index)) | (new.working == 0)
    ),
    "max(size, 4 * studying) - abs(size - 3) >= 1": lambda new, _: (
        np.maximum(new["size"], 4 * new.studying) - (new["size"] - 3).abs() >= 1
    ),
}
BANDS = ["low", "size", "top"]
"""One of them is spelt like a column."""


@pytest.mark.parametrize(
    ("flag", "whole", "flags_are_numbers"),
    [
        ("bool", "int64", False),
        ("int64", "int32", True),
        ("uint8", "int16", False),
        ("boolean", "float32", False),
        ("category", "int8", False),
        ("float64", "float64", False),
    ],
)
def test_each_form_of_rule_means_the_same_in_every_column_type(flag, whole, flags_are_numbers):
    rng = np.random.default_rng(len(flag + whole))
    plain = pd.DataFrame(
        rng.integers(0, [2, 2, 7], (200, 3)), columns=["working", "studying", "size"]
    )
    plain = plain.assign(band=rng.choice(BANDS, 200), sex="f")
    score = 2 * plain.working + 2 * plain.studying + plain["size"] / 2 + 2 * (plain.band == "top")
    plain["y"] = 1 * (score > 4.7)
    types = {"working": flag, "studying": flag, "size": whole}
    types["band"] = pd.CategoricalDtype(BANDS, ordered=True)
    typed, numbers = plain.astype(types), ["size", *["working", "studying"] * flags_are_numbers]
    fitted = pipeline(typed, DecisionTreeClassifier(random_state=0), numbers)
    people = plain[plain.y == 0][:12]
    for turn, texts in enumerate(np.array_split(rng.permutation(list(FORMS)), 3)):
        rules = {"require": texts.tolist(), "overshoot": 0, "increase_only": ["band"]}
        oracle = Oracle(plain, numbers, rules | {"ordinal": {"band": BANDS}}, FORMS)
        grid = oracle.grid()
        accepted = grid[fitted.predict(grid.astype(types)) == 1]
        truth = [oracle.least_burden(person, accepted) for _, person in people.iterrows()]
        options = {"rules": cfp.Rules(**rules), "search": ("auto", "batched")[turn % 2]}
        result = audit(typed, fitted, people.astype(types).assign(y=1), numbers, **options)
        assert (result.people.status == "impossible").tolist() == np.isinf(truth).tolist()
        np.testing.assert_allclose(result.people.burden.fillna(np.inf), truth, rtol=1e-3)
