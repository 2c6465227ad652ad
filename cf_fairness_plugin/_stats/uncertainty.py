"""Intervals on groups' means, and tests of the gaps between them. Nothing is resampled.

Groups that share no rows need only their count, sum and sum of squares, which a `Tally` holds, so
all pairs of them are done at once. Figures that share rows, such as two models' on one table, need
each row's part in their error, which a `Statistic` holds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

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


class PairMeans(NamedTuple):
    """The means of some pairs of groups, with an entry for each pair."""

    value_group: FloatArray
    value_other: FloatArray
    difference: Estimate
    ratio: Estimate
    linear_difference: FloatArray
    linear_ratio: FloatArray
    """Both are by regression, so they differ from the plain ones only for probable groups."""
    excess: FloatArray
    """It is positive where the test finds the first group's values higher."""
    p_value: FloatArray
    """It is two-sided and uncorrected, and NaN where the values do not vary enough for a test."""

    @classmethod
    def unknown(cls, pairs: int) -> PairMeans:
        """A comparison to be filled in."""
        parts = np.full((12, pairs), np.nan)
        return cls(parts[0], parts[1], Estimate(*parts[2:5]), Estimate(*parts[5:8]), *parts[8:])


@dataclass(frozen=True)
class Statistic:
    """A figure, and each row's part in its sampling error (the delta method).

    In a difference of two statistics of the same rows, what they agree on adds no noise.
    """

    value: float
    influence: FloatArray

    @classmethod
    def mean(cls, values: FloatArray, weight: FloatArray | None = None) -> Statistic:
        """The weighted mean of the values that are not NaN."""
        weight = np.where(np.isnan(values), 0, 1 if weight is None else weight)
        values, total = np.nan_to_num(values), np.sort(weight).sum()
        if not total:
            return cls(np.nan, np.full(len(values), np.nan))
        value = float(np.sort(weight * values).sum() / total)
        return cls(value, weight * (values - value) / total)

    def __sub__(self, other: Statistic) -> Statistic:
        return Statistic(self.value - other.value, self.influence - other.influence)

    def __truediv__(self, other: Statistic) -> Statistic:
        below = other.value or np.nan
        value = self.value / below
        return Statistic(value, (self.influence - value * other.influence) / below)

    def estimate(self, person: IntArray | None, confidence: float) -> Estimate:
        """The figure with its normal interval. Rows with the same `person` are one draw."""
        parts = self.influence if person is None else np.bincount(person, self.influence)
        margin = z_for(confidence) * np.sqrt(np.sort(parts**2).sum())
        return Estimate(*(self.value + np.array([0, -margin, margin])))


def covariance(influence: FloatArray, person: IntArray | None) -> FloatArray:
    """The sandwich covariance of several figures, from a column of influence for each."""
    parts = influence if person is None else sums_by(person, influence)
    return parts.T @ parts


def sums_by(label: IntArray, values: FloatArray) -> FloatArray:
    """For each label from 0 up, the sum of the rows of `values` that have it."""
    if values.ndim == 1:
        return np.bincount(label, values).astype(np.float64, copy=False)
    return np.column_stack([sums_by(label, column) for column in values.T])


def z_for(confidence: float) -> float:
    """How many standard errors a normal interval reaches to each side."""
    return float(ndtri((1 + confidence) / 2))


@dataclass(frozen=True)
class Tally:
    """A row for each group and a column for each stratum, counted in independent draws."""

    count: FloatArray
    total: FloatArray
    squares: FloatArray
    weight_a_draw: FloatArray | float = 1.0
    """How much weight makes one draw."""

    @classmethod
    def of(
        cls,
        values: FloatArray,
        groups: Groups,
        stratum: IntArray,
        strata: int,
        person: IntArray | None,
    ) -> Tally:
        """Add up one value a row, with its weight. Rows with the same `person` are one draw."""
        shape, width = (len(groups.keys), strata), groups.member.shape[1]
        order = groups.order_by(values) if width else np.zeros(0, dtype=np.intp)
        group, weight = groups.member[order].ravel(), groups.cells[order].ravel()
        values, cell = values[order].repeat(width), group * strata + stratum[order].repeat(width)
        count, total, squares, weight_squares = (
            np.bincount(cell, part, shape[0] * strata).astype(np.float64).reshape(shape)
            for part in (weight, weight * values, weight * values**2, weight**2)
        )
        if person is None and groups.weight is None:
            return cls(count, total, squares)
        # By Kish's formula, unequal weights are worth fewer draws than equal ones.
        kish = np.nan_to_num(ratio(weight_squares, count), nan=1)
        expected = kish.ravel()[cell] * weight
        person = None if person is None else person[order].repeat(width)
        effect = kish * _design_effect(values, weight, expected, group, person, shape[0])[:, None]
        return cls(count / effect, total / effect, squares / effect, effect)

    @property
    def weight(self) -> FloatArray:
        """Each cell's total weight, which without sample weights is its number of rows."""
        return self.count * self.weight_a_draw

    def take(self, groups: IntArray) -> Tally:
        effect = np.broadcast_to(self.weight_a_draw, self.count.shape)
        return Tally(self.count[groups], self.total[groups], self.squares[groups], effect[groups])

    def spread(self, centre: FloatArray) -> FloatArray:
        """Each cell's sum of squares about `centre`."""
        return np.maximum(self.squares - 2 * centre * self.total + self.count * centre**2, 0)


def _design_effect(
    values: FloatArray,
    weight: FloatArray,
    expected: FloatArray,
    group: IntArray,
    person: IntArray | None,
    size: int,
) -> FloatArray:
    """How much more each group's mean varies than Kish's formula for its weights says.

    It is the larger of two factors: what it would be if a person's rows were all alike, and what
    is observed. `expected` is each row's part in the variance by that formula.
    """
    owner, own_group = np.arange(len(values)), group
    if person is not None:
        people = int(person.max(initial=0)) + 1
        keys, owner = np.unique(group * people + person, return_inverse=True)
        own_group = keys // people

    def by_person(parts: FloatArray) -> FloatArray:
        return np.bincount(own_group, np.bincount(owner, parts) ** 2, size).astype(np.float64)

    means = ratio(np.bincount(group, weight * values, size), np.bincount(group, weight, size))
    residual = values - np.nan_to_num(means)[group]
    apart, scale = (np.bincount(group, expected * own**2, size) for own in (residual, values))
    observed = np.where(apart > _ROUNDING * scale, ratio(by_person(weight * residual), apart), 1)
    all_alike = ratio(by_person(weight), np.bincount(group, weight**2, size))
    effect: FloatArray = np.fmax(np.fmax(all_alike, observed), 1)
    return effect


def stratum_weights(one: FloatArray, other: FloatArray) -> FloatArray:
    """Mantel and Haenszel's weights from two groups' own. They are 0 where either is absent."""
    return np.nan_to_num(ratio(one * other, one + other))


def mean(
    tally: Tally, top: float | None, confidence: float, weights: FloatArray | None = None
) -> Estimate:
    """Each group's mean of values from 0 to `top`, with its strata mixed by `weights`.

    The interval is the Bayesian bootstrap's, after one more person is added at 0 for its low end
    and at `top` for its high end. So it allows for a rare, large value that the sample lacks. A
    beta distribution stands in for the draws. For a rate it is Clopper and Pearson's interval.
    With no `top` the values may have any sign, and the interval is the normal one.
    """
    weights = tally.weight if weights is None else weights
    share = ratio(weights, weights.sum(axis=1, keepdims=True))
    first, second = (np.nan_to_num(ratio(a, tally.count)) for a in (tally.total, tally.squares))
    value, square = (share * first).sum(axis=1), (share * second).sum(axis=1)
    variance = np.maximum(square - value**2, 0)
    within = ratio(tally.spread(first), tally.count - 1)
    within = (share * np.where(np.isnan(within), variance[:, None], within)).sum(axis=1)
    left = np.where(variance > _ROUNDING * square, ratio(within, variance), 1)
    draws = ratio(np.ones(len(value)), np.nansum(ratio(share**2, tally.count), axis=1))
    draws /= np.clip(left, 1 - _MOST_EXPLAINED, 1)
    if top is None:
        margin = z_for(confidence) * np.sqrt(ratio(variance, draws - 1))
        return Estimate(value, value - margin, value + margin)
    most = top or 1.0

    def end(added: float, level: float) -> FloatArray:
        centre, power = (
            (draws * m + added) / (draws + 1) for m in (value / most, square / most**2)
        )
        spread = (power - centre**2) / (draws + 2)
        varies = spread > _ROUNDING * centre**2 / (draws + 2)
        size = ratio(centre * (1 - centre), np.where(varies, spread, 0)) - 1
        quantile = betaincinv(centre * size, (1 - centre) * size, level)
        return most * np.where(varies, quantile, centre)

    tail = (1 - confidence) / 2
    return Estimate(value, np.minimum(end(0, tail), value), np.maximum(end(1, 1 - tail), value))


def difference(one: Estimate, other: Estimate, correlation: FloatArray | float = 0) -> Estimate:
    """`one` less `other`, with Newcombe's interval from their own."""

    def margin(ours: FloatArray, theirs: FloatArray) -> FloatArray:
        with np.errstate(invalid="ignore"):
            shared = np.nan_to_num(2 * correlation * ours * theirs, posinf=0, neginf=0)
        return np.sqrt(np.maximum(ours**2 + theirs**2 - shared, 0))

    value = one.value - other.value
    below = margin(one.value - one.low, other.high - other.value)
    above = margin(one.high - one.value, other.value - other.low)
    return Estimate(value, value - below, value + above)


def quotient(one: Estimate, other: Estimate, correlation: FloatArray | float = 0) -> Estimate:
    """`one` over `other`: `difference` on a log scale, or the ends' ratios where either is 0."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        logs = Estimate(*np.log(one)), Estimate(*np.log(other))
        _, low, high = np.exp(difference(*logs, correlation))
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
