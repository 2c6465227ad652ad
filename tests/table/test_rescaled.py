"""A count that was rescaled before it reached `Data` is still a count."""

import dice_ml
import numpy as np
import pandas as pd
import pytest
from xgboost import XGBClassifier

import cf_fairness_plugin as cfp
from builders import Formula, audit, found

LATE = np.resize([0, 0, 0, 1, 1, 2, 3, 5], 400)
SCALES = {
    "standardised": lambda late: (late - LATE.mean()) / LATE.std(),
    "and rounded": lambda late: np.round((late - LATE.mean()) / LATE.std(), 3),
    "as float32": lambda late: np.float32((late - LATE.mean()) / LATE.std()),
    "a logarithm": np.log1p,
    "in eighths": lambda late: late / 8,
}
SEARCHES = [{"search": "exact"}, {"search": "batched"}, {"method": "pymoo"}]


def audited(scale, **options):
    """XGBoost splits on the value 2 itself, so it accepts anything below."""
    table = pd.DataFrame({"late": scale(LATE), "y": (LATE < 2) * 1})
    fitted = XGBClassifier(n_estimators=3, n_jobs=1).fit(table[["late"]], table.y)
    return audit(table, fitted, table[5:8].assign(sex="f", y=1), ["late"], **options)


@pytest.mark.parametrize(
    ("scale", "options"),
    [*((name, SEARCHES[0]) for name in SCALES), *(("standardised", s) for s in SEARCHES[1:])],
)
def test_advice_and_burden_are_those_of_the_count(scale, options):
    result = audited(SCALES[scale], **options)
    assert result.counterfactuals.late.tolist() == [SCALES[scale](np.array([1]))[0]] * 3
    # From the middle of each person's own eighth, to the middle of the two eighths with a 1.
    assert result.people.burden.tolist() == pytest.approx([1.5 / 8, 2.5 / 8, 3.5 / 8])


def test_a_rule_is_blamed_and_not_the_list_of_values():
    result = audited(SCALES["standardised"], rules=cfp.Rules(increase_only=["late"]))
    assert set(result.people.obstacles) == {"late may only increase"}


@pytest.mark.parametrize(
    ("rules", "advised"),
    [({"steps": {"late": 0.01}}, 0.24), ({"bounds": {"late": (0.2, None)}}, 0.2)],
)
def test_the_user_can_allow_other_values(rules, advised):
    result = audited(SCALES["in eighths"], rules=cfp.Rules(**rules))
    assert result.counterfactuals.late.tolist() == [advised] * 3


def test_a_range_from_metadata_is_not_two_values():
    towns = [f"town {at}" for at in range(40)]
    data = dice_ml.Data(features={"x": [0.5, 9.5], "town": towns}, outcome_name="y")
    model = dice_ml.Model(model=Formula("x >= 4"), backend="sklearn")
    result = dice_ml.Dice(data, model, method="counterfair").generate_counterfactuals(
        pd.DataFrame({"x": [1.5], "town": towns[:1]}), 1
    )
    assert found(result).x.tolist() == [4]
