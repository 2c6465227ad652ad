"""Intervals on groups' means, and tests of the gaps between them.

Every figure is a mean of one value a row, so all that follows needs only each group's count, sum
and sum of squares. Nothing is resampled, and all pairs of groups are done at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtr

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, ratio
from cf_fairness_plugin._core.groups import Groups

# A rate is higher only on at least this many people, so that no single row is a finding.
_FEWEST_CASES = 3
# Small strata understate their own spread, so they may remove no more variance than this share.
_MOST_EXPLAINED = 0.75
_ROUNDING = 1e-12


class Estimate(NamedTuple):
    """A figure and its interval."""

    value: FloatArray
    low: FloatArray
    high: FloatArray

    def take(self, at: IntArray) -> Estimate:
        return Estimate(*(part[at] for part in self))


@dataclass(frozen=True)
class Tally:
    """A row for each group and a column for each stratum, counted in independent draws."""

    count: FloatArray
    total: FloatArray
    squares: FloatArray

    @classmethod
    def of(
        cls, values: FloatArray, groups: Groups, stratum: IntArray, strata: int, person: IntArray
    ) -> Tally:
        """Add up one value a row. Rows with the same `person` are one draw."""
        # Summed in sorted order, so that the order of rows cannot move the last digit.
        order, width = np.argsort(values, kind="stable"), groups.member.shape[1]
        group = groups.member[order].ravel()
        values = values[order].repeat(width)
        stratum, person = stratum[order].repeat(width), person[order].repeat(width)
        shape = len(groups.keys), strata
        worth = 1 / _design_effect(values, group, person, shape[0])[:, None]
        sums = (
            np.bincount(group * strata + stratum, values**power, shape[0] * strata)
            for power in range(3)
        )
        return cls(*(worth * part.reshape(shape) for part in sums))

    def take(self, groups: IntArray) -> Tally:
        return Tally(self.count[groups], self.total[groups], self.squares[groups])

    def spread(self, centre: FloatArray) -> FloatArray:
        """Each cell's sum of squares about `centre`."""
        return np.maximum(self.squares - 2 * centre * self.total + self.count * centre**2, 0)


def _design_effect(values: FloatArray, group: IntArray, person: IntArray, size: int) -> FloatArray:
    """How many of a group's rows make one draw: by Kish's formula, or as observed if more."""
    people = int(person.max(initial=0)) + 1
    keys, owner, rows = np.unique(group * people + person, return_inverse=True, return_counts=True)
    if len(keys) == len(values):
        return np.ones(size)
    count = np.bincount(group, minlength=size)
    residual = values - ratio(np.bincount(group, values, size), count)[group]
    together = np.bincount(owner, residual) ** 2
    order, apart = np.argsort(together, kind="stable"), np.bincount(group, residual**2, size)
    observed = ratio(np.bincount(keys[order] // people, together[order], size), apart)
    kish = ratio(np.bincount(keys // people, rows**2, size), count)
    effect: FloatArray = np.fmax(np.fmax(kish, np.where(apart > _ROUNDING, observed, 1)), 1)
    return effect


def stratum_weights(one: Tally, other: Tally) -> FloatArray:
    """Mantel and Haenszel's weights, which are 0 where a stratum lacks either group."""
    return np.nan_to_num(ratio(one.count * other.count, one.count + other.count))


def mean(
    tally: Tally, top: float, confidence: float, weights: FloatArray | None = None
) -> Estimate:
    """Each group's mean of values from 0 to `top`, with its strata mixed by `weights`.

    The interval is the Bayesian bootstrap's, after one more person is added at 0 for its low end
    and at `top` for its high end. So it allows for a rare, large value that the sample lacks. A
    beta distribution stands in for the draws. For a rate it is Clopper and Pearson's interval.
    """
    weights = tally.count if weights is None else weights
    share = ratio(weights, weights.sum(axis=1, keepdims=True))
    first, second = (np.nan_to_num(ratio(a, tally.count)) for a in (tally.total, tally.squares))
    value, square = (share * first).sum(axis=1), (share * second).sum(axis=1)
    variance = np.maximum(square - value**2, 0)
    within = ratio(tally.spread(first), tally.count - 1)
    within = (share * np.where(np.isnan(within), variance[:, None], within)).sum(axis=1)
    left = np.where(variance > _ROUNDING * square, ratio(within, variance), 1)
    draws = ratio(np.ones(len(value)), np.nansum(ratio(share**2, tally.count), axis=1))
    draws /= np.clip(left, 1 - _MOST_EXPLAINED, 1)
    top = top or 1.0

    def end(added: float, level: float) -> FloatArray:
        centre, power = ((draws * m + added) / (draws + 1) for m in (value / top, square / top**2))
        spread = (power - centre**2) / (draws + 2)
        varies = spread > _ROUNDING * centre**2 / (draws + 2)
        size = ratio(centre * (1 - centre), np.where(varies, spread, 0)) - 1
        return top * np.where(varies, betaincinv(centre * size, (1 - centre) * size, level), centre)

    tail = (1 - confidence) / 2
    return Estimate(value, np.minimum(end(0, tail), value), np.maximum(end(1, 1 - tail), value))


def difference(one: Estimate, other: Estimate) -> Estimate:
    """`one` less `other`, with Newcombe's interval from their own."""
    value = one.value - other.value
    below = np.hypot(one.value - one.low, other.high - other.value)
    above = np.hypot(one.high - one.value, other.value - other.low)
    return Estimate(value, value - below, value + above)


def quotient(one: Estimate, other: Estimate) -> Estimate:
    """`one` over `other`: `difference` on a log scale, or the ends' ratios where either is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        _, low, high = np.exp(difference(Estimate(*np.log(one)), Estimate(*np.log(other))))
        positive = (one.value > 0) & (other.value > 0)
        return Estimate(
            one.value / other.value,
            np.where(positive, low, one.low / other.high),
            np.where(positive, high, one.high / other.low),
        )


def score_test(one: Tally, other: Tally) -> tuple[FloatArray, FloatArray]:
    """How far `one`'s values are above `other`'s within strata, and the two-sided p-value.

    It is Cochran, Mantel and Haenszel's test on 0s and 1s, and van Elteren's on ranks. It takes
    the larger of their variance and the sandwich one: skewed values in groups of unequal size
    make each alone too small in one tail.
    """
    size = one.count + other.count
    centre, share = (np.nan_to_num(ratio(a, size)) for a in (one.total + other.total, one.count))
    excess = (one.total - one.count * centre).sum(axis=1)
    ours, theirs = one.spread(centre), other.spread(centre)
    unbiased = 1 + 1 / np.maximum(size - 1, 1)
    pooled = (unbiased * share * (1 - share) * (ours + theirs)).sum(axis=1)
    sandwich = (unbiased * ((1 - share) ** 2 * ours + share**2 * theirs)).sum(axis=1)
    variance = np.maximum(pooled, sandwich)
    varies = variance > _ROUNDING * (one.squares + other.squares).sum(axis=1)
    z = ratio(np.abs(excess), np.sqrt(np.where(varies, variance, 0)))
    return excess, np.where(varies, 2 * ndtr(-z), np.nan)


def exact_test(one: Tally, other: Tally) -> tuple[FloatArray, FloatArray]:
    """`score_test` for two rates in one stratum, by Fisher's exact test with Lancaster's mid-p.

    With too few cases in both groups together nothing could be found, so there is no test.
    """
    from scipy.stats import hypergeom

    excess, p = score_test(one, other)
    higher, varies = excess > 0, ~np.isnan(p)
    cases, rest, size, others = (
        np.rint(np.where(higher, a[:, 0], b[:, 0])[varies]).astype(np.int64)
        for a, b in (
            (one.total, other.total),
            (other.total, one.total),
            (one.count, other.count),
            (other.count, one.count),
        )
    )
    everyone, together = size + others, cases + rest
    doubled = hypergeom.sf([cases - 1, cases], everyone, together, size).sum(axis=0)
    p[varies] = np.select(
        [
            np.minimum(together, everyone - together) < _FEWEST_CASES,
            np.minimum(cases, others - rest) < _FEWEST_CASES,
        ],
        [np.nan, 1],
        np.minimum(doubled, 1),
    )
    return excess, p


def holm(p_values: FloatArray) -> FloatArray:
    """Holm's correction for the number of comparisons. NaN is no comparison."""
    made = np.flatnonzero(~np.isnan(p_values))
    order = made[np.argsort(p_values[made], kind="stable")]
    adjusted = p_values.copy()
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted
