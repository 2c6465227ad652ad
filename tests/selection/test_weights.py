"""Sample weights and probable groups in an audit's selections, against plain audits and by hand."""

import numpy as np
import pandas as pd
import pytest

import cf_fairness_plugin as cfp
from builders import AUTHORS, Formula, audit

TRAIN = pd.DataFrame({"x": range(101), "y": [0] * 50 + [1] * 51})
MODEL = Formula("x >= 50")
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": [*RNG.integers(15, 45, 40), *RNG.integers(30, 50, 40)], "y": 1}).assign(
    sex=np.repeat(["f", "m"], 40),
    weight=RNG.uniform(0.8, 1.6, 80),
    p_f=np.append(RNG.uniform(0.6, 1, 40), RNG.uniform(0, 0.4, 40)),
)
GOALS = [
    {"alpha": 0.5},
    {"share": "actions", "max_subgroups": 1},
    {"objective": "parity"},
    {"objective": "effectiveness"},
]
PROBABLE = {"group_probabilities": {"sex": {"f": "p_f", "m": "p_m"}}}


def least(rows=ROWS, model=MODEL, train=TRAIN, rules=None, **options):
    if "group_probabilities" in options:
        rows = rows.assign(p_m=1 - rows.p_f).drop(columns="sex")
    rules = cfp.Rules(**AUTHORS, **(rules or {}))
    return audit(train, model, rows, list(train.drop(columns="y")), rules=rules, **options)


@pytest.fixture(scope="module")
def alike():
    certain = ROWS.assign(weight=7.0, p_f=1.0 * (ROWS.sex == "f"))
    return least(), least(certain, sample_weight="weight"), least(certain, **PROBABLE)


@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_equal_weights_and_certain_groups_give_the_plain_selection(alike, goal):
    plain, *others = (one.select(**goal) for one in alike)
    for other in others:
        assert other.info.objective_value == pytest.approx(plain.info.objective_value)
        pd.testing.assert_frame_equal(other.people, plain.people)
        np.testing.assert_allclose(
            other.action_effects.to_numpy(float), plain.action_effects.to_numpy(float)
        )


@pytest.mark.parametrize("options", [{"sample_weight": "weight"}, PROBABLE], ids=["weights", "b"])
def test_parity_closes_the_weighted_gap(options):
    before = least(**options)
    equal = before.select(objective="parity")
    cells = np.column_stack([ROWS.p_f, 1 - ROWS.p_f])
    if "sample_weight" in options:
        cells = pd.get_dummies(ROWS.sex).to_numpy() * ROWS[["weight"]].to_numpy()
    awb = (equal.counterfactuals.x - ROWS.x).to_numpy() / 100 @ cells / cells.sum(axis=0)
    np.testing.assert_allclose(equal.by_group.awb, awb)
    assert np.ptp(awb) <= 0.01001 * before.by_group.awb.max() < np.ptp(before.by_group.awb)


def test_the_one_action_goes_to_those_who_weigh_most_and_its_effects_are_weighted():
    train = pd.DataFrame({"a": [0, 10], "b": [0, 10], "y": [0, 1]})
    # The first three lack only `a`, and the last two only `b`.
    rows = pd.DataFrame({"a": [0, 2, 4, 9, 9], "b": [9, 9, 9, 1, 3], "sex": "m", "y": 1})

    def effects(weight):
        given = rows.assign(weight=weight), Formula("(a >= 5) & (b >= 5)"), train
        result = least(*given, sample_weight="weight")
        result = result.select(share="actions", max_subgroups=1, max_changes=1)
        return result.actions.index[0][1], result.action_effects

    assert effects(1)[0] == "a"
    feature, table = effects([1, 1, 0, 6, 2])
    assert feature == "b"
    assert table.iloc[0].tolist() == pytest.approx([5, 2, 8 / 10, (6 * 0.4 + 2 * 0.2) / 8, 2])


def test_effectiveness_counts_those_who_can_reach_a_point_by_their_weight():
    rows = pd.DataFrame({"x": [40, 45, 49], "sex": "f", "y": 1})
    model, rules = Formula("(x == 36) | (x == 54)"), {"max_change": {"x": 9}}
    # The second person can reach both points, and joins whichever neighbour weighs more.
    for weight, point, reach in (([1, 3, 4], 54, [4, 7, 7]), ([4, 3, 1], 36, [7, 7, 4])):
        given = least(rows.assign(weight=weight), model, rules=rules, sample_weight="weight")
        result = given.select(objective="effectiveness")
        assert result.counterfactuals.x[1] == point
        expected = np.average(reach, weights=weight) / 8
        assert result.by_group.effectiveness.item() == pytest.approx(expected)
