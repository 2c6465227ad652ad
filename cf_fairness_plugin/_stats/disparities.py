"""The tables that compare each two groups of a feature: `gaps` and `disparities`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import IntArray, slices
from cf_fairness_plugin._core.groups import FEWEST, Groups, key_index
from cf_fairness_plugin._stats import uncertainty
from cf_fairness_plugin._stats.sample import Measure, Sample

UNADJUSTED = "unadjusted_"

Columns = dict[str, Any]


def compare_groups(sample: Sample) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`gaps` and `disparities`, under one correction.

    With strata the columns compare like with like, and each has an ``unadjusted_`` twin.
    """
    one, other = pairs(sample.groups)
    tables = _compared(sample, one, other, sample.stratum)
    if sample.stratum is not None:
        for name, columns in _compared(sample, one, other, None).items():
            tables[name] |= {UNADJUSTED + column: values for column, values in columns.items()}
    keys = key_index(sample.groups.keys, ["feature", "group"])
    feature, label = keys.codes
    index = pd.MultiIndex(
        [*keys.levels, keys.levels[1]],
        [feature[one], label[one], label[other]],
        names=["feature", "group", "other"],
    )
    affected = sample.groups.take(sample.affected).sizes
    gaps = pd.DataFrame(tables.pop(sample.level), index).assign(
        n_affected_group=affected[one], n_affected_other=affected[other]
    )
    count = len(tables)
    disparities = pd.DataFrame(
        {
            column: np.column_stack([table[column] for table in tables.values()]).ravel()
            for column in tables["burden"]
        },
        pd.MultiIndex(
            [*index.levels, pd.Index(list(tables), dtype=object)],
            [*(codes.repeat(count) for codes in index.codes), np.tile(range(count), len(one))],
            names=[*index.names, "measure"],
        ),
    )
    approval = disparities.index.codes[-1] == 0
    for prefix in ("", UNADJUSTED)[: 1 if sample.stratum is None else 2]:
        rates = disparities[[f"{prefix}value_group", f"{prefix}value_other"]]
        impact = (rates.min(axis=1) / rates.max(axis=1)).where(approval)
        disparities[f"{prefix}adverse_impact_ratio"] = impact
    return gaps, disparities


def pairs(groups: Groups) -> tuple[IntArray, IntArray]:
    """Each two groups of each feature, as positions in `groups.keys`."""
    own = [np.unique(column) for column in groups.member.T]
    one, other = np.hstack([at[np.array(np.triu_indices(len(at), 1))] for at in own])
    return one, other


def _compared(
    sample: Sample, one: IntArray, other: IntArray, stratum: IntArray | None
) -> dict[str, Columns]:
    tables = {
        name: _one_measure(sample, name, measure, one, other, stratum)
        for name, measure in sample.measures(stratum).items()
    }
    p_values = np.array([np.where(t["small"], np.nan, t["p_value"]) for t in tables.values()])
    corrected = uncertainty.holm(p_values.ravel()).reshape(p_values.shape)
    for (name, table), p in zip(tables.items(), corrected, strict=True):
        # Where nearly all have the same value there is nothing to find, and so nothing to correct.
        tested = ~table["small"] & (np.minimum(table["n_group"], table["n_other"]) > 0)
        table["p_value"] = np.where(tested & np.isnan(p), 1, p)
        table["significant"] = table["p_value"] < 1 - sample.confidence
        if name not in ("burden", sample.level):
            table["significant"] &= (table["low"] > 0) | (table["high"] < 0)
    return tables


def _one_measure(
    sample: Sample,
    name: str,
    measure: Measure,
    one: IntArray,
    other: IntArray,
    stratum: IntArray | None,
) -> Columns:
    is_rate, is_approval = measure.scores is None, name == "approval_rate"
    scores = measure.values if measure.scores is None else measure.scores
    shown = sample.tally(measure.values, stratum)
    tested = shown if is_rate else sample.tally(scores, stratum)
    test = uncertainty.exact_test if is_rate and stratum is None else uncertainty.score_test
    counted = sample.head_count(~np.isnan(scores), stratum)
    present = counted if is_approval else sample.head_count(sample.eligible, stratum)
    valued = counted if is_rate else sample.head_count(~np.isnan(measure.values), stratum)
    overall = uncertainty.mean(shown, measure.top, sample.confidence)

    def columns(a: IntArray, b: IntArray) -> Columns:
        ours, theirs = overall.take(a), overall.take(b)
        if stratum is not None:
            weights = uncertainty.stratum_weights(shown.take(a), shown.take(b))
            # A figure among people alike is one person's own if only they have any like them.
            behind = np.minimum(*((valued[at] * (weights > 0)).sum(axis=1) for at in (a, b)))
            weights[behind.round(6) < FEWEST] = 0
            ours, theirs = (
                uncertainty.mean(shown.take(at), measure.top, sample.confidence, weights)
                for at in (a, b)
            )
        gap, times = uncertainty.difference(ours, theirs), uncertainty.quotient(ours, theirs)
        excess, p = test(tested.take(a), tested.take(b))
        shared = (present[a] > 0) & (present[b] > 0) | (stratum is None)
        n_group, n_other, *compared = (
            (heads[at] * shared).sum(axis=1).round(6).astype(np.int64)
            for heads in (counted, present)
            for at in (a, b)
        )
        return {
            "value_group": ours.value,
            "value_other": theirs.value,
            **dict(zip(("difference", "low", "high"), gap, strict=True)),
            **dict(zip(("ratio", "ratio_low", "ratio_high"), times, strict=True)),
            "p_value": p,
            "significant": np.zeros(len(a), dtype=bool),
            "group_worse_off": (excess < 0 if is_approval else excess > 0) & ~np.isnan(p),
            "n_group": n_group,
            "n_other": n_other,
            "small": np.minimum(*compared) < sample.min_group_size,
        }

    blocks = slices(max(len(one), 1), shown.count.shape[1], 500_000)
    parts = [columns(one[block], other[block]) for block in blocks]
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
