"""With controls, what was not compared is never said not to be found."""

import numpy as np
import pandas as pd
import pytest

from builders import Formula, audit

TRAIN = pd.DataFrame({"x": range(21), "y": [0] * 10 + [1] * 11})
# Four in five women are in the low band, against one in five men, and the band decides.
LOW = np.repeat([True, False, True, False], [160, 40, 40, 160])
ROWS = pd.DataFrame({"x": np.where(LOW, 5, 15), "sex": np.repeat(["f", "m"], 200), "band": LOW})


@pytest.mark.parametrize(
    ("rows", "summary", "sensitivity"),
    [
        (ROWS, "controls is not found among", "Nothing is found among people alike in band"),
        (ROWS.assign(band=ROWS.sex), "could not be tested among", "Nothing could be compared"),
        (ROWS[::20], "Nothing could be compared by sex", "Nothing could be compared"),
    ],
)
def test_the_summary_and_sensitivity_say_what_was_compared(rows, summary, sensitivity):
    result = audit(TRAIN, Formula("x >= 10"), rows, ["x"], controls=["band"])
    assert summary in " ".join(str(result).split())
    first, second, *_ = result.sensitivity(leading_features=0).sentences()
    assert first.startswith(sensitivity)
    assert "only without controls was not repeated" in second
