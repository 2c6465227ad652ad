"""The held-out rows of debiasing: keep them out of training, and measure each round on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, in_32_bits
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._debias.twins import Twins
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._stats.overlap import copies_of
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.labels import positions
from cf_fairness_plugin._table.outcomes import read_labels
from cf_fairness_plugin._table.sensitive import read_groups

_RARE_REPEATS = 0.05
"""If this share of held-out rows equal one another, about as many other people equal one of them
by chance. Up to this share, dropping those people does less harm than training on a copy."""


def held_out(
    rows: FloatArray, index: pd.Index, held: FloatArray, held_index: pd.Index
) -> BoolArray:
    """Which rows are copies of the `held` rows."""
    theirs, ours = pd.DataFrame(in_32_bits(held), held_index), pd.DataFrame(in_32_bits(rows), index)
    return copies_of(theirs, ours, rare=_RARE_REPEATS)


def without_holdout(
    problem: Problem, holdout: pd.DataFrame, held: FloatArray, notes: list[str]
) -> Problem:
    """The same input, less the training rows that are held out. `held` is `holdout` encoded."""
    training = problem.training
    if training.labels is None:
        return problem
    classes = list(training.labels.dropna().unique())
    labels = positions(training.labels, classes)
    shared = held_out(
        np.column_stack([problem.training_rows, labels]),
        training.frame.index,
        np.column_stack([held, positions(holdout[training.outcome], classes)]),
        holdout.index,
    )
    if not shared.any():
        return problem
    said = f"{shared.sum():,} rows of data are also in holdout"
    if len(np.unique(labels[~shared])) < len(classes):
        raise InputError(
            f"{said}, which leaves too few to train on. Give dice_ml.Data only the training rows, "
            "and hold out others."
        )
    notes.append(
        f"{said}, judging by their values, and were not used. If they are the same people and the "
        "estimator was fitted on them, the figures flatter it: pass it unfitted."
    )
    rest = replace(training, frame=training.frame[~shared], labels=training.labels[~shared])
    return replace(problem, training=rest, training_rows=problem.training_rows[~shared])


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
