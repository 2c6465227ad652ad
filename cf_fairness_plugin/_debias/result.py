"""What `debias` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from cf_fairness_plugin._core.notebook import notebook_html


@dataclass(frozen=True, eq=False, repr=False)
class Debiasing:
    """The result of `debias`.

    Attributes
    ----------
    estimator
        The retrained copy.
    added
        The rows that were added to training, with their labels. The index is their round.
    history
        One row for each round from 0. Of the batch's rows that were `searched`, `generated` and
        `accepted` count those with a flip found and with one within `max_changes`. Correlations
        are in the training rows with those added so far. All else is measured on the held-out rows.
    changed_features
        By (round, feature): how many generated and accepted solutions change it.
    correlations_before, correlations_after
        Between all features and the label, in the training rows.
    notes
        What the result does and does not show.
    """

    estimator: Any
    added: pd.DataFrame
    history: pd.DataFrame
    changed_features: pd.DataFrame
    correlations_before: pd.DataFrame
    correlations_after: pd.DataFrame
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = self.history.loc[:, :"approval_rate"].to_string(float_format="{:.3f}".format)
        return "\n".join([table, "", *self.notes])

    def _repr_html_(self) -> str:
        return notebook_html({"": self.history.loc[:, :"approval_rate"]}, notes=self.notes)
