"""Keep held-out rows out of training."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, distinct_rows, in_32_bits
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._table.labels import positions

_RARE_REPEATS = 0.05
"""The share of held-out rows that equal another is also about the share of other people who
equal one of them by chance. Up to this, losing those people is the lesser harm."""


def held_out(
    rows: FloatArray, index: pd.Index, held: FloatArray, held_index: pd.Index
) -> BoolArray:
    """Which rows are copies of `held` rows.

    Every equal row is, unless held-out rows often equal each other: then it takes the same index
    label too, or a table that has all of them.
    """
    first, kinds = distinct_rows(in_32_bits(np.vstack([rows, held])))
    kind, held_kind = kinds[: len(rows)], kinds[len(rows) :]
    in_holdout = np.bincount(held_kind, minlength=len(first))
    if np.mean(in_holdout[held_kind] > 1) <= _RARE_REPEATS:
        equal: BoolArray = in_holdout[kind] > 0
        return equal
    pairs, labels = set(zip(held_index, held_kind.tolist(), strict=True)), set(held_index)
    same = np.array([pair in pairs for pair in zip(index, kind.tolist(), strict=True)])
    # Where most shared labels hold other values, both tables just count from zero.
    if 2 * same.sum() > sum(label in labels for label in index):
        return same
    has_all = (np.bincount(kind, minlength=len(first)) >= in_holdout).all()
    turn = pd.Series(kind).groupby(kind).cumcount().to_numpy()
    copies: BoolArray = has_all & (turn < in_holdout[kind])
    return copies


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
