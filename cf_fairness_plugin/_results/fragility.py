"""What `fragility` returns."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from cf_fairness_plugin._results.notebook import notebook_html
from cf_fairness_plugin._results.words import counted


@dataclass(frozen=True, eq=False, repr=False)
class Fragility:
    """How easily a model's decisions flip.

    Attributes
    ----------
    share
        The share of decisions that flip within `max_changes`.
    by_group
        For each (feature, group): `fragile`, and `sensitive_flips`, the exact share of decisions
        that flip when that feature alone changes. It is NaN if the model is not given the feature.
    people
        For each row: the fewest `changes` found, the `change` in words, whether it is `fragile`,
        whether that is `certain`, and whether a sensitive feature alone flips it.
    counterfactuals
        The flipping row of everyone for whom one was found.
    features
        How many solutions change each feature: all `generated`, and those `accepted` as fragile.
    """

    share: float
    max_changes: int
    by_group: pd.DataFrame
    people: pd.DataFrame
    counterfactuals: pd.DataFrame
    features: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self._finding}\n\n{self.by_group.round(3)}\n\n{self.features}"

    def _repr_html_(self) -> str:
        tables = {"By group": self.by_group, "Solutions that change each feature": self.features}
        return notebook_html(tables, lead=[self._finding])

    @property
    def _finding(self) -> str:
        doubt = int((~self.people["certain"]).sum())
        return (
            f"{self.share:.1%} of {len(self.people):,} decisions flip within "
            f"{counted(self.max_changes, 'change')}."
            + (f" For {doubt:,} more, a flip is not ruled out." if doubt else "")
        )
