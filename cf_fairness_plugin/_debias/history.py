"""What debiasing measures in each round."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._debias.twins import Twins
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.outcomes import read_labels
from cf_fairness_plugin._table.sensitive import read_groups


@dataclass(frozen=True)
class Holdout:
    """Labelled rows that are only ever measured on."""

    codec: Codec
    rows: FloatArray
    labels: IntArray
    groups: Groups
    twins: Twins
    target: int

    @classmethod
    def of(
        cls, pool: Problem, table: pd.DataFrame, sensitive: Sequence[str], twins: Twins, target: int
    ) -> Holdout:
        """Read the user's table, which may have categories that the pool and training lack."""
        held = pool.read("holdout", table)
        labels = read_labels("holdout", table[held.training.outcome], held.model.classes)
        groups = read_groups(held.codec, held.argument, table, sensitive)
        return cls(held.codec, held.rows, labels, groups, replace(twins, space=held.space), target)

    def measure(self, model: Model) -> dict[str, float]:
        """Flips, accuracy and approval rates."""
        model = model.with_codec(self.codec)
        decided = model.predict(self.rows)
        right, approved = decided == self.labels, decided == self.target
        flips = (self.twins.decisions(model, self.rows) != decided[:, None]).any(axis=1)
        recalls = [right[self.labels == label].mean() for label in np.unique(self.labels)]
        rates = self.groups.total(approved) / self.groups.sizes
        return {
            "flips": flips.mean() if self.twins.features else np.nan,
            "accuracy": right.mean(),
            "balanced_accuracy": float(np.mean(recalls)),
            "approval_rate": approved.mean(),
            **{
                f"approval_rate: {feature}={group}": rate
                for (feature, group), rate in zip(self.groups.keys, rates, strict=True)
            },
        }


def correlations(
    space: FeatureSpace, rows: FloatArray, favoured: BoolArray, outcome: str
) -> pd.DataFrame:
    """Pearson's r between the features and the favourable label, which comes last.

    A category is scored by its share of favourable labels. Its r with the label is then the
    correlation ratio, which is never negative and needs no order.
    """
    columns = []
    for feature, own in zip(space.features, rows.T, strict=True):
        if feature.categorical:
            code = np.unique(own, return_inverse=True)[1]
            own = (np.bincount(code, favoured) / np.bincount(code))[code]
        columns.append(np.where(own == MISSING, np.nan, own))
    names = [*(feature.name for feature in space.features), outcome]
    return pd.DataFrame(np.column_stack([*columns, favoured]), columns=names).corr()
