"""A special value is a code, so leaving it has no direction and no size."""

import numpy as np
import pandas as pd

import cf_fairness_plugin as cfp
from builders import Formula, audit, explainer

TRAIN = pd.DataFrame({"late": np.resize([0, 1, 2, 3, 4, 999], 60), "y": np.resize([1, 0], 60)})
ROWS = pd.DataFrame({"late": [999, 999, 999, 4], "sex": list("fmfm"), "y": 1})
MODEL, RULES = Formula("late <= 0"), cfp.Rules(special_values={"late": [999]})
LEFT, LOWERED = (
    f"To get y = 1, {how} to 0." for how in ("change late from 999", "lower late from 4")
)


def test_an_audit_words_the_leaving_of_a_code_as_a_change(tmp_path):
    audit(TRAIN, MODEL, ROWS, ["late"], rules=RULES).save(tmp_path / "audit.json")
    result = cfp.Audit.load(tmp_path / "audit.json")
    asked = "change late from the code 999 (3 people) and lower late by about 4 (1 person)"
    assert asked in " ".join(str(result).split())
    assert [result.advice_for(0), result.advice_for(3)] == [LEFT, LOWERED]
    assert cfp.advice_for(result.explanations, 0) == LEFT
    assert result.subgroups.changes.tolist() == ["change late to 0"]


def test_so_does_dices_call():
    dice = explainer("counterfair", TRAIN, MODEL, ["late"], rules=RULES)
    result = dice.generate_counterfactuals(ROWS[["late"]], total_CFs=1)
    assert [cfp.advice_for(result, 0), cfp.advice_for(result, 3)] == [LEFT, LOWERED]
