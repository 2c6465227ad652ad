"""Each group's mean of any values, and the gaps between groups, whether known or probable."""

from __future__ import annotations

from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import IntArray, slices
from cf_fairness_plugin._stats import uncertainty
from cf_fairness_plugin._stats.sample import Sample, Values
from cf_fairness_plugin._stats.uncertainty import Estimate, PairMeans

PAIRS_TIMES_STRATA_AT_ONCE = 500_000


def group_means(sample: Sample, values: Values) -> Estimate:
    """Each group's weighted mean, with its interval."""
    means = uncertainty.mean(sample.tally(values.values), values.top, sample.confidence)
    for feature in sample.probable():
        _put(means, feature.positions, feature.means(values.values, values.top))
    return means


def compare(
    sample: Sample, values: Values, one: IntArray, other: IntArray, stratum: IntArray | None = None
) -> PairMeans:
    """Each of the groups `one` against the matching one of `other`, within any strata."""
    result = _of_known_groups(sample, values, one, other, stratum)
    for feature in sample.probable(stratum):
        if len(at := np.flatnonzero(np.isin(one, feature.positions))):
            own = feature.compare(values.values, values.top, values.scores, one[at], other[at])
            _put(result, at, own)
    return result


def _of_known_groups(
    sample: Sample, values: Values, one: IntArray, other: IntArray, stratum: IntArray | None
) -> PairMeans:
    shown = sample.tally(values.values, stratum)
    tested = shown if values.scores is None else sample.tally(values.scores, stratum)
    test = uncertainty.exact_test if values.is_rate and stratum is None else uncertainty.score_test
    overall = uncertainty.mean(shown, values.top, sample.confidence)
    result = PairMeans.unknown(len(one))
    for block in slices(len(one), shown.count.shape[1], PAIRS_TIMES_STRATA_AT_ONCE):
        a, b = one[block], other[block]
        ours, theirs = overall.take(a), overall.take(b)
        if stratum is not None:
            mix = uncertainty.stratum_weights(shown.weight[a], shown.weight[b])
            ours, theirs = (
                uncertainty.mean(shown.take(at), values.top, sample.confidence, mix)
                for at in (a, b)
            )
        gap, times = uncertainty.difference(ours, theirs), uncertainty.quotient(ours, theirs)
        excess, p_value = test(tested.take(a), tested.take(b))
        # A regression on groups that are known gives the plain difference.
        linear = gap.value, times.value
        own = PairMeans(ours.value, theirs.value, gap, times, *linear, excess, p_value)
        _put(result, block, own)
    return result


def _put(whole: Any, at: IntArray | slice, part: Any) -> None:
    """Write an array, or each of a tuple's, into its place in `whole`."""
    if isinstance(whole, np.ndarray):
        whole[at] = part
    else:
        for into, own in zip(whole, part, strict=True):
            _put(into, at, own)
