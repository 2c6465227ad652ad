"""Read the true labels from the user's table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import IntArray
from cf_fairness_plugin._core.checks import suggestion
from cf_fairness_plugin._table.labels import ABSENT, cell, positions


def read_labels(
    argument: str, column: pd.Series, classes: Sequence[Any], *, otherwise: str = ""
) -> IntArray:
    """Each row's true label, as a position in the model's classes.

    `otherwise` is one more way out of missing labels, for the error to offer.
    """
    codes = positions(column, classes)
    if (codes == ABSENT).any():
        raise InputError(
            f"{argument} has a missing label: {cell(column, codes == ABSENT)}. "
            f"Drop those rows, or fill them in. {otherwise}".strip()
        )
    if (codes < 0).any():
        raise InputError(
            f"{argument} has {cell(column, codes < 0)}, which is not one of the model's classes. "
            f"{suggestion(column.iloc[int(np.argmax(codes < 0))], classes)}"
        )
    return codes
