"""All that an audit found, as plain tables. Nothing here needs the model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from cf_fairness_plugin._core.groups import comparable


@dataclass(frozen=True)
class AuditInfo:
    """How an audit was made.

    Attributes
    ----------
    measure
        ``"awb"``, or ``"burden_per_person"`` for a table without labels.
    solver_status, solver_gap
        ``"optimal"`` or ``"feasible"``, and how far above the best choice the selection may be,
        as a share of its objective. Both speak of the candidates found, not of all points.
    gap_before, gap_after
        The highest group's level less the lowest's, at the least burden and in this selection.
        The level is the `measure`, or the mean burden for ``parity_by="distance"``.
        Small groups are left out, unless no feature has two others.
    model_rows
        The rows that the search and this selection showed to the model.
    """

    outcome: str
    favorable_label: str | int | float
    measure: str
    n_rows: int
    n_eligible: int
    rules: str
    search: str
    budget: int | None
    random_state: int
    confidence: float
    min_group_size: int
    objective: str
    alpha: float
    parity_by: str
    parity_tolerance: float
    objective_value: float
    solver: str
    solver_status: str
    solver_gap: float
    gap_before: float
    gap_after: float
    least_proven: int
    model_rows: int
    versions: dict[str, str]

    @property
    def is_least_burden(self) -> bool:
        return self.objective == "burden" and self.alpha == 1


@dataclass(frozen=True)
class Record:
    """The tables from `people` on have a row for each affected person, in the user's order.

    `counterfactuals` and `after` have only those with recourse. `before` and `after` hold
    features, so a one-hot group is one column; `queries` and `counterfactuals` hold the user's.
    """

    info: AuditInfo
    by_group: pd.DataFrame
    gaps: pd.DataFrame
    least_by_group: pd.DataFrame
    least_gaps: pd.DataFrame
    people: pd.DataFrame
    groups: pd.DataFrame
    """Positions in `by_group`, with a column for each sensitive feature."""
    queries: pd.DataFrame
    counterfactuals: pd.DataFrame
    before: pd.DataFrame
    after: pd.DataFrame
    feature_burden: pd.DataFrame


def compared_levels(by_group: pd.DataFrame, features: Iterable[str], level: str) -> pd.Series:
    """The `level` of each group that parity equalises. Intersections are never among them."""
    own = by_group[by_group.index.get_level_values("feature").isin(list(features))]
    return own[level][comparable(own.index, own[level].notna().to_numpy(), own["small"].to_numpy())]
