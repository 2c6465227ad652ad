"""Each kind of rule is named where it alone keeps someone from recourse."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import pipeline, wrap

TABLE = pd.DataFrame({"pay": np.repeat(range(10), 2), "job": ["clerk", "smith"] * 10})
TABLE = TABLE.assign(twice=2 * TABLE.pay, y=1 * ((TABLE.pay == 7) & (TABLE.job == "smith")))
NUMBERS = ["pay", "twice"]


@pytest.mark.parametrize(
    ("rules", "ranges", "words"),
    [
        ({}, {"pay": [0, 5]}, "Pay must lie within its permitted range"),
        ({}, {"job": ["clerk"]}, "job must take one of its permitted values"),
        ({"bounds": {"pay": (0, 8)}}, {"pay": [0, 5]}, "Pay must lie within its permitted range"),
        ({"bounds": {"pay": (0, 5)}}, {"pay": [0, 8]}, "Pay must lie within its bounds"),
        ({"steps": {"pay": 2}, "increase_only": ["pay"]}, {}, "Pay must be a multiple of 2"),
        ({"steps": {"pay": 2}, "max_change": {"pay": 3}}, {}, "Pay may change by at most 3"),
        ({"bounds": {"twice": (0, 9)}}, {}, "Double may not pass its upper limit"),
    ],
)
def test_the_obstacle_is_the_users_own_rule_in_their_words(rules, ranges, words):
    fitted = pipeline(TABLE, DecisionTreeClassifier(random_state=0), NUMBERS)
    result = cfp.audit(
        *wrap(TABLE, fitted, NUMBERS, {"permitted_range": ranges}),
        TABLE[2:3].assign(sex="f", y=1),
        sensitive_features=["sex"],
        favorable_label=1,
        rules=cfp.Rules(derived={"twice": "2 * pay"}, **rules),
        labels={"pay": "Pay", "twice": "Double"},
        progress=False,
    )
    assert f"in the way of 1 person: {words}." in " ".join(str(result).split())
