"""One far row decides no ratio in the summary, which says that it is there."""

import numpy as np
import pandas as pd
import pytest

from builders import Formula, audit

TRAIN = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
ROWS = pd.DataFrame({"x": np.repeat([2, 8], 40), "sex": np.repeat(["f", "m"], 40), "y": 1})


def test_a_burden_beyond_the_cap_is_counted_and_kept_out_of_ratios():
    far = pd.concat([ROWS, ROWS[:1].assign(x=-20_000)])
    plain, bent = (
        " ".join(str(result.select(share="actions", max_subgroups=1)).split())
        for result in (audit(TRAIN, Formula("x >= 10"), rows, ["x"]) for rows in (ROWS, far))
    )
    cost = f"at a mean burden of {5 / 21:.3g}, or 1.00 times their least"
    assert f"{cost}." in plain
    assert f"{cost} (without 1 whose least is above 2)." in bent
    ratio, warning = "against 0.0952, 4.0 times as much", "For 1 it is above 2"
    assert (ratio in plain, warning in plain) == (True, False)
    assert ("against 0.0952. " in bent, warning in bent) == (True, True)


@pytest.mark.parametrize(
    ("sizes", "said"),
    [
        ([110, 120, 130, 140] * 3, "by about 120 (12 people)"),
        ([15] * 6 + [830] * 6, "typically by 10 to 900 (12 people)"),
        ([1, *[120] * 10, 990], "by about 120 (12 people)"),
    ],
)
def test_the_size_of_a_change_is_one_that_people_are_asked(sizes, said):
    train = pd.DataFrame({"x": [0, 2_000], "y": [0, 1]})
    rows = pd.DataFrame({"x": [1_000 - size for size in sizes], "sex": "f", "y": 1})
    result = audit(train, Formula("x >= 1000"), rows, ["x"])
    assert f"raise x {said}" in " ".join(str(result).split())
