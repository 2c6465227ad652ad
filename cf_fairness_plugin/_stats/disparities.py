"""An audit's tables of groups: `by_group`, and `gaps` and `disparities` for pairs of them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio, slices
from cf_fairness_plugin._core.groups import FEWEST, key_index
from cf_fairness_plugin._stats import uncertainty
from cf_fairness_plugin._stats.comparison import PAIRS_TIMES_STRATA_AT_ONCE, compare, group_means
from cf_fairness_plugin._stats.measures import APPROVAL, FNR, NO_RECOURSE, Measure
from cf_fairness_plugin._stats.sample import Sample

UNADJUSTED = "unadjusted_"
FOUR_FIFTHS = 0.8
"""The usual line for adverse impact."""

Columns = dict[str, Any]


def by_group(sample: Sample) -> pd.DataFrame:
    """Each group's counts, rates and burdens, with their intervals."""
    groups, labelled = sample.groups, sample.positive is not None
    columns: Columns = {"n_people": groups.sizes}
    if labelled:
        columns["n_positives"] = groups.take(sample.eligible).sizes
    columns["n_affected"] = groups.take(sample.affected).sizes
    for measure in sample.table_of_measures:
        if measure is NO_RECOURSE:
            # These two have no interval or test. They stand beside the rates that they go with.
            if not labelled:
                columns["rejection_rate"] = groups.mean(sample.values(FNR).values)
            columns["n_no_recourse"] = groups.take(sample.unserved).sizes
        names = (measure.column + end for end in ("", "_low", "_high"))
        columns.update(zip(names, group_means(sample, sample.values(measure)), strict=True))
    columns[sample.gap_measure] = sample.awb
    columns["small"] = sample.small
    table = pd.DataFrame(columns, index=key_index(groups.keys, ["feature", "group"]))
    return against_references(table, sample.references)


def against_references(table: pd.DataFrame, references: IntArray) -> pd.DataFrame:
    """`by_group` with each group's adverse impact ratio and shortfall."""
    rate = table[APPROVAL.column].to_numpy()
    return table.assign(
        adverse_impact_ratio=ratio(rate, rate[references]),
        shortfall=table["n_people"].to_numpy() * (rate[references] - rate),
        is_reference=references == np.arange(len(table)),
    )


def compare_groups(sample: Sample) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`gaps` and `disparities`, under one correction.

    With strata the columns compare like with like, and each has an ``unadjusted_`` twin.
    """
    one, other = sample.pairs
    strata = {"": sample.stratum} | ({} if sample.stratum is None else {UNADJUSTED: None})
    parts = {}
    for prefix, stratum in strata.items():
        # A group's size is its number of eligible people, except for a measure over everyone.
        everyone = sample.effective_count(sample.rows("people"), stratum)
        eligible = sample.effective_count(sample.eligible, stratum)
        for measure in sample.table_of_measures:
            present = everyone if measure.among == "people" else eligible
            parts[measure, prefix] = _one_measure(sample, measure, stratum, present)
    _correct(list(parts.values()), sample.confidence)
    tables: dict[str, Columns] = {measure.name: {} for measure in sample.table_of_measures}
    for (measure, prefix), columns in parts.items():
        tables[measure.name] |= {prefix + name: values for name, values in columns.items()}

    keys = key_index(sample.groups.keys, ["feature", "group"])
    feature, label = keys.codes
    index = pd.MultiIndex(
        [*keys.levels, keys.levels[1]],
        [feature[one], label[one], label[other]],
        names=["feature", "group", "other"],
    )
    affected = sample.groups.take(sample.affected).sizes
    gaps = tables.pop(sample.gap_measure) | {
        "n_affected_group": affected[one],
        "n_affected_other": affected[other],
        **{f"{prefix}open": False for prefix in strata},
    }
    # The other measures take turns, so that each pair's rows stay together.
    count = len(tables)
    disparities = {
        column: np.column_stack([table[column] for table in tables.values()]).ravel()
        for column in tables[APPROVAL.name]
    }
    approval = np.tile([name == APPROVAL.name for name in tables], len(one)).astype(bool)
    for prefix in strata:
        rates = disparities[f"{prefix}value_group"], disparities[f"{prefix}value_other"]
        impact = ratio(np.minimum(*rates), np.maximum(*rates))
        disparities[f"{prefix}adverse_impact_ratio"] = np.where(approval, impact, np.nan)
    for prefix in strata:
        is_open = open_gaps(disparities, prefix, sample, one.repeat(count), other.repeat(count))
        disparities[f"{prefix}open"] = approval & is_open
    by_measure = pd.MultiIndex(
        [*index.levels, pd.Index(list(tables), dtype=object)],
        [*(codes.repeat(count) for codes in index.codes), np.tile(range(count), len(one))],
        names=[*index.names, "measure"],
    )
    return pd.DataFrame(gaps, index), pd.DataFrame(disparities, by_measure)


def open_gaps(
    columns: Columns, prefix: str, sample: Sample, one: IntArray, other: IntArray
) -> BoolArray:
    """Which gaps in approval, between these groups, are not found but may not be passed over.

    That is a gap with the reference which is under four fifths either way, by either estimate, or
    which is significant before the correction. One or two people make no open gap.
    """
    with_reference = (sample.references[one] == one) | (sample.references[other] == other)
    enough = sample.effective_count(sample.rows("people"))[:, 0].round(6) >= FEWEST
    weighted, linear, p_value, significant = (
        columns[prefix + name] for name in ("ratio", "linear_ratio", "p_uncorrected", "significant")
    )
    stands_out = under_four_fifths(weighted) | under_four_fifths(linear)
    stands_out |= p_value < 1 - sample.confidence
    is_open: BoolArray = with_reference & enough[one] & enough[other] & stands_out & ~significant
    return is_open


def without_controls(table: pd.DataFrame) -> pd.DataFrame:
    """A table of pairs in which each column's ``unadjusted_`` twin has taken its place."""
    twins = [name for name in table if name.startswith(UNADJUSTED)]
    return table.assign(**{name.removeprefix(UNADJUSTED): table[name] for name in twins})


def under_four_fifths(ratios: Any) -> Any:
    """Whether the lower of two rates is under four fifths of the higher, given their ratio."""
    ratios = np.round(ratios, 12)
    return (ratios < FOUR_FIFTHS) | (ratios > 1 / FOUR_FIFTHS)


def _correct(tables: list[Columns], confidence: float) -> None:
    """Correct the p-values of all the tables together, and keep the findings that survive."""
    raw = np.array([table["p_value"] for table in tables])
    corrected = uncertainty.holm(raw.ravel()).reshape(raw.shape)
    for table, p_value in zip(tables, corrected, strict=True):
        table["p_value"] = np.where(np.isnan(p_value), table["p_uncorrected"], p_value)
        table["significant"] &= table["p_value"] < 1 - confidence


def _one_measure(
    sample: Sample, measure: Measure, stratum: IntArray | None, present: FloatArray
) -> Columns:
    """One measure's columns before the correction. `present` is each group's size in each stratum.

    `p_value` is NaN where no test was made, and `significant` is False where none could count.
    """
    (one, other), values = sample.pairs, sample.values(measure, stratum)
    result = compare(sample, values, one, other, stratum)
    tested_rows = ~np.isnan(values.values if values.scores is None else values.scores)
    shared = None if stratum is None else present > 0
    n_group, n_other = _in_both(sample.head_count(tested_rows, stratum), shared, one, other)
    small = small_pairs(sample, present, stratum)
    figures = {
        "value_group": result.value_group,
        "value_other": result.value_other,
        **dict(zip(("difference", "low", "high"), result.difference, strict=True)),
        **dict(zip(("ratio", "ratio_low", "ratio_high"), result.ratio, strict=True)),
    }
    linear = {"linear_difference": result.linear_difference, "linear_ratio": result.linear_ratio}
    if stratum is not None:
        # Only strata that hold both groups count. If those hold just one or two people of either
        # group, the figure would be theirs, so none is given.
        valued = sample.effective_count(~np.isnan(values.values), stratum)
        few = np.minimum(*_in_both(valued, valued > 0, one, other)) < FEWEST
        figures, linear = (
            {name: np.where(few, np.nan, figure) for name, figure in part.items()}
            for part in (figures, linear)
        )
    p_value = np.where(small, np.nan, result.p_value)
    # Where nearly all have the same value there is nothing to find, and so nothing to correct.
    has_figures = _known(sample) | ~np.isnan(result.linear_difference)
    nothing_to_find = ~small & (np.minimum(n_group, n_other) > 0) & has_figures & np.isnan(p_value)
    if measure.is_rate:
        agrees = np.where(result.excess > 0, figures["low"] > 0, figures["high"] < 0)
    else:
        agrees = _known(sample) | (linear["linear_difference"] * figures["difference"] > 0)
    worse = result.excess < 0 if measure.higher_is_better else result.excess > 0
    return figures | {
        "p_value": p_value,
        "significant": agrees,
        "group_worse_off": worse & ~np.isnan(result.p_value),
        "n_group": np.rint(n_group).astype(np.int64),
        "n_other": np.rint(n_other).astype(np.int64),
        "small": small,
        "p_uncorrected": np.where(nothing_to_find, 1, p_value),
        **linear,
    }


def _known(sample: Sample) -> BoolArray:
    """Which pairs are of groups that are known, and not probable."""
    groups = sample.groups
    return np.array([feature not in groups.probable for feature, _ in groups.keys])[sample.pairs[0]]


def small_pairs(sample: Sample, present: FloatArray, stratum: IntArray | None) -> BoolArray:
    """Which pairs have too few people to test. `present` is an `effective_count` by `stratum`."""
    shared = None if stratum is None else present > 0
    small: BoolArray = np.minimum(*_in_both(present, shared, *sample.pairs)) < sample.min_group_size
    return small


def _in_both(
    counts: FloatArray, present: BoolArray | None, one: IntArray, other: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Each pair's two sums of `counts`, over the strata in which both groups are `present`."""
    sums = np.zeros((2, len(one)))
    for block in slices(len(one), counts.shape[1], PAIRS_TIMES_STRATA_AT_ONCE):
        a, b = one[block], other[block]
        shared = True if present is None else present[a] & present[b]
        sums[:, block] = [(counts[at] * shared).sum(axis=1) for at in (a, b)]
    ours, theirs = sums.round(6)
    return ours, theirs
