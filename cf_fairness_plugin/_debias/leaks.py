"""Keep held-out rows out of training, telling copies of them from rows that are equal by chance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import binom, hypergeom

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    in_32_bits,
    runs,
)
from cf_fairness_plugin._inputs.labels import positions
from cf_fairness_plugin._inputs.problem import Encoded

_RARE_REPEATS = 0.01
"""Where a smaller share of rows repeats within the tables, any row in both counts as a copy."""
_DEVIATIONS = 4
_CHANCE = 1e-4


def without_holdout(
    encoded: Encoded, holdout: pd.DataFrame, held: FloatArray, notes: list[str]
) -> Encoded:
    """The same input, less the training rows that are held out. `held` is `holdout` encoded."""
    training = encoded.training
    if training.labels is None:
        return encoded
    classes = list(training.labels.dropna().unique())
    labels = positions(training.labels, classes)
    shared = held_out(
        np.column_stack([encoded.training_rows, labels]),
        training.frame.index,
        np.column_stack([held, positions(holdout[training.outcome], classes)]),
        holdout.index,
    )
    if not shared.any():
        return encoded
    said = f"{shared.sum():,} rows of data are also in holdout"
    if len(np.unique(labels[~shared])) < len(classes):
        raise InputError(
            f"{said}, which leaves too few to train on. Give dice_ml.Data only the training rows, "
            "and hold out others."
        )
    notes.append(
        f"{said}, and were not used. If the estimator was fitted on them, the figures flatter it: "
        "pass it unfitted."
    )
    rest = replace(training, frame=training.frame[~shared], labels=training.labels[~shared])
    return replace(encoded, training=rest, training_rows=encoded.training_rows[~shared])


def held_out(
    rows: FloatArray, index: pd.Index, held: FloatArray, held_index: pd.Index
) -> BoolArray:
    """Which rows are copies of `held` rows, under the same index label or another."""
    first, kinds = distinct_rows(in_32_bits(np.vstack([rows, held])))
    kind, held_kind = kinds[: len(rows)], kinds[len(rows) :]
    in_holdout = np.bincount(held_kind, minlength=len(first))
    shared = _under_one_label(kind, index, held_kind, held_index, in_holdout[kind] / len(held))
    # Each pass takes one copy of each held-out row, since resampling may have made several.
    while True:
        left = np.flatnonzero(~shared)
        counts = np.bincount(kind[left], minlength=len(first))
        if not _overlap_is_beyond_chance(counts, in_holdout):
            return shared
        own, turn = runs(counts)
        shared[left[np.argsort(kind[left], kind="stable")]] = turn < in_holdout[own]


def _under_one_label(
    kind: IntArray, index: pd.Index, held_kind: IntArray, held_index: pd.Index, chance: FloatArray
) -> BoolArray:
    """Rows with a held-out row's label and values, unless both tables just count from zero."""
    labels, pairs = set(held_index), set(zip(held_index, held_kind.tolist(), strict=True))
    named = np.array([label in labels for label in index])
    same: BoolArray = np.array([pair in pairs for pair in zip(index, kind.tolist(), strict=True)])
    if same.sum() < named.sum():
        same &= binom.sf(same.sum() - 1, named.sum(), chance[named].mean()) < _CHANCE
    return same


def _overlap_is_beyond_chance(one: IntArray, other: IntArray) -> bool:
    """Whether two tables, as counts of each distinct row, share more than a random split would."""
    overlap, both = np.minimum(one, other).sum(), one + other
    if not overlap:
        return False
    repeats = both.sum() - np.count_nonzero(one) - np.count_nonzero(other)
    if repeats < _RARE_REPEATS * both.sum():
        return True
    mean = variance = 0.0
    for copies, kinds in zip(*np.unique(both[both > 1], return_counts=True), strict=True):
        taken = np.arange(copies + 1)
        chance = np.exp(hypergeom.logpmf(taken, both.sum(), copies, other.sum()))
        common = np.minimum(taken, copies - taken)
        mean += kinds * (chance @ common)
        variance += kinds * (chance @ (common - chance @ common) ** 2)
    return bool(overlap > mean + _DEVIATIONS * np.sqrt(variance) + 0.5)
