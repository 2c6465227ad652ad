"""Intervals on a group's figures, and a test of the gap between two groups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.metrics import ratio

_REPLICATES = 2_000
_BINS = 32


@dataclass(frozen=True)
class Sample:
    """One group: the charged burdens of its affected people, among `size` actual positives."""

    charged: FloatArray
    served: BoolArray
    size: int

    @property
    def moments(self) -> tuple[float, float]:
        """The sum and the sum of squares. Positives who were accepted count as zero."""
        charged = np.sort(self.charged)
        return float(charged.sum()), float((charged**2).sum())


def resample(
    sample: Sample, typical: float, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Bootstrap replicates of AWB and of the mean burden, drawn from all actual positives.

    Near-equal burdens are merged, so that the cost does not grow with the group. A group with
    nobody affected gets half a person of `typical` burden: seeing none does not prove none.
    """
    if not sample.size:
        return np.full(_REPLICATES, np.nan), np.full(_REPLICATES, np.nan)
    (served, served_count), (other, other_count) = (
        _merged(sample.charged[which]) for which in (sample.served, ~sample.served)
    )
    values = np.concatenate([served, other, [typical, 0]])
    unseen = 0.5 * (not len(sample.charged))
    counts = np.concatenate(
        [served_count, other_count, [unseen, sample.size - len(sample.charged)]]
    )
    drawn = rng.multinomial(sample.size, counts / counts.sum(), size=_REPLICATES)
    totals, helped = drawn * values, slice(len(served))
    mean = ratio(totals[:, helped].sum(axis=1), drawn[:, helped].sum(axis=1))
    return totals.sum(axis=1) / sample.size, mean if sample.served.sum() > 1 else mean * np.nan


def interval(replicates: FloatArray, confidence: float) -> tuple[float, float]:
    """The percentile interval, or NaN where there are no replicates."""
    known = replicates[~np.isnan(replicates)]
    if not len(known):
        return np.nan, np.nan
    low, high = np.quantile(known, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)


def wilson(count: IntArray, size: IntArray, confidence: float) -> tuple[FloatArray, FloatArray]:
    """The Wilson interval for a rate. Unlike the bootstrap's, it has width at a count of 0."""
    z = ndtri((1 + confidence) / 2)
    spread = z * np.sqrt(ratio(count * (size - count), size) + z**2 / 4)
    low, high = ((count + z**2 / 2 + side * spread) / (size + z**2) for side in (-1, 1))
    return np.clip(low, 0, ratio(count, size)), np.clip(high, ratio(count, size), 1)


def p_value(one: Sample, other: Sample) -> float:
    """A two-sided t-test of equal AWB, with the larger of the pooled and Welch variances.

    Burdens are mostly zero and very skewed. Each variance alone is then too small in one tail.
    """
    sizes = np.array([one.size, other.size])
    if sizes.min() < 2:
        return np.nan
    sums, squares = np.array([one.moments, other.moments]).T
    welch = ((squares - sums**2 / sizes) / (sizes - 1) / sizes).sum()
    pooled = (squares.sum() - sums.sum() ** 2 / sizes.sum()) / (sizes.sum() - 1) * (1 / sizes).sum()
    variance, difference = max(welch, pooled), abs(sums[0] / sizes[0] - sums[1] / sizes[1])
    if variance <= 1e-14 * squares.sum() / sizes.sum():
        return 1.0
    return float(2 * stdtr(sizes.min() - 1, -difference / np.sqrt(variance)))


def holm(p_values: FloatArray) -> FloatArray:
    """Holm's correction for the number of comparisons. NaN is no comparison."""
    made = np.flatnonzero(~np.isnan(p_values))
    order = made[np.argsort(p_values[made], kind="stable")]
    adjusted = p_values.copy()
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def _merged(values: FloatArray) -> tuple[FloatArray, IntArray]:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2 * _BINS:
        return distinct, counts
    shares = np.linspace(0, 1, _BINS + 1)[1:-1]
    edges = np.union1d(np.quantile(values, shares), distinct[0] + np.ptp(distinct) * shares)
    label = np.unique(np.searchsorted(edges, distinct), return_inverse=True)[1]
    sizes = np.bincount(label, counts)
    return np.bincount(label, distinct * counts) / sizes, sizes.astype(np.intp)
