"""Means and gaps of groups that are known only as each person's probabilities.

There are two estimates (Chen and others, 2019; Elzayn and others, 2023). The weighted one takes the
probabilities as weights, and is right if the outcome is unrelated to the true group given them. The
linear one regresses the outcome on the probabilities, and is right if the outcome is unrelated to
them given the true group. Intervals span both, and the test is of the regression.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._stats import uncertainty
from cf_fairness_plugin._stats.uncertainty import Estimate, PairMeans, covariance, sums_by

# Probabilities that vary by less than the square root of this tell no groups apart.
_LEAST_VARIANCE = 1e-9
_SAME = 1e-6
_ROUNDING = 1e-20


class _Fit(NamedTuple):
    """One estimate of some groups' means."""

    value: FloatArray
    covariances: FloatArray
    """Two matrices of groups by groups: the sandwich covariance, and the pooled one.

    The larger variance is always taken, since skewed values make each alone too small in one tail.
    """
    leverage: FloatArray
    """How much one influential person counts towards each mean."""

    def variance_of_gap(self, one: IntArray, other: IntArray) -> FloatArray:
        both = self.covariances
        variance: FloatArray = both[:, one, one] + both[:, other, other] - 2 * both[:, one, other]
        return np.maximum(variance.max(axis=0), 0)

    def means(self, top: float | None, z: float) -> Estimate:
        """Each interval also allows for unseen values at 0 and at `top`, as Wilson's does."""
        margin = z * np.sqrt(self._variance)
        if top is None:
            return Estimate(self.value, self.value - margin, self.value + margin)
        inside = np.clip(self.value, 0, top)
        down, up = (z**2 / 2 * self.leverage * room for room in (inside, top - inside))
        low, high = (
            self.value + sign * (shift + np.hypot(margin, shift))
            for sign, shift in ((-1, down), (1, up))
        )
        return Estimate(self.value, low, high)

    def gaps(
        self, one: IntArray, other: IntArray, top: float | None, z: float
    ) -> tuple[Estimate, Estimate]:
        """The difference and the ratio. Where a mean is unknown, they could be anything."""
        means, own = self.means(top, z), self._variance
        shared = (own[one] + own[other] - self.variance_of_gap(one, other)) / 2
        correlation = np.nan_to_num(ratio(shared, np.sqrt(own[one] * own[other]))).clip(-1, 1)
        gap = uncertainty.difference(means.take(one), means.take(other), correlation)
        possible = _within(means, 0, np.inf if top is None else top)
        times = uncertainty.quotient(possible.take(one), possible.take(other), correlation)
        most = np.fmax(np.inf if top is None else top, np.abs(gap.value))
        return _within(gap, -most, most), _within(times, 0, np.inf)

    @property
    def _variance(self) -> FloatArray:
        variance: FloatArray = self.covariances.diagonal(axis1=1, axis2=2).max(axis=0)
        return variance


class _Column(NamedTuple):
    """One value a row, in the order of a `ProbableGroups`."""

    counts: FloatArray
    """1 for a row that counts, and otherwise 0."""
    values: FloatArray
    """They are 0 where the row does not count, as are the next two."""
    centred: FloatArray
    """The values less the mean of their stratum."""
    spread: FloatArray
    """The standard deviation in the row's stratum."""


@dataclass(frozen=True)
class ProbableGroups:
    """One feature's groups. Matrices have a row for each of `order` and a column for each group."""

    positions: IntArray
    """The groups' positions among the keys of all features."""
    order: IntArray
    person: IntArray | None
    stratum: IntArray
    weight: FloatArray
    """The sample weights, which add up to 1."""
    cells: FloatArray
    """Each weight times each probability."""
    centred: FloatArray
    """The probabilities less the mean of their stratum."""
    linear: FloatArray
    """The regression's coefficients are the sums of the values with these as weights."""
    unexplained: FloatArray
    """Two groups can be told apart within strata if their rows of this square matrix are equal."""
    z: float

    @classmethod
    def of(
        cls,
        groups: Groups,
        feature: str,
        order: IntArray,
        person: IntArray | None,
        stratum: IntArray | None,
        confidence: float,
    ) -> ProbableGroups:
        """Prepare the regression on a feature's probabilities, with a constant for each stratum."""
        positions, groups = groups.features[feature], groups.take(order)
        own = np.isin(groups.member[0], positions)
        chance = np.zeros((len(order), len(positions)))
        at = groups.member[:, own] - positions[0]
        np.put_along_axis(chance, at, groups.unweighted.cells[:, own], axis=1)
        weight = np.ones(len(order)) if groups.weight is None else groups.weight
        weight = weight / weight.sum()
        stratum = np.zeros(len(order), dtype=np.intp) if stratum is None else stratum[order]
        cells = chance * weight[:, None]
        centred = chance - _mean_by(stratum, cells, weight[:, None])
        weighted = centred * weight[:, None]
        variances, directions = np.linalg.eigh(weighted.T @ centred)
        varies = variances > _LEAST_VARIANCE
        slopes = weighted @ (directions[:, varies] / variances[varies] @ directions[:, varies].T)
        linear = slopes + (weight - slopes @ cells.sum(axis=0))[:, None]
        return cls(
            positions,
            order,
            None if person is None else person[order],
            stratum,
            weight,
            cells,
            centred,
            linear,
            directions[:, ~varies] @ directions[:, ~varies].T,
            uncertainty.z_for(confidence),
        )

    def means(self, values: FloatArray, top: float | None) -> Estimate:
        """Each group's weighted mean, with an interval that also spans the linear one's."""
        column = self._column(values)
        weighted, linear = (
            fit.means(top, self.z) for fit in (self._weighted(column), self._linear(column))
        )
        # The regression has no answer for a group whose probability follows from the others'.
        apart = np.abs(self.unexplained - self.cells.sum(axis=0) @ self.unexplained).max(axis=1)
        linear = _where(apart < _SAME, linear)
        low, high = (-np.inf, np.inf) if top is None else (0, top)
        return _span(_within(weighted, low, high), _within(linear, low, high))

    def compare(
        self,
        values: FloatArray,
        top: float | None,
        scores: FloatArray | None,
        one: IntArray,
        other: IntArray,
    ) -> PairMeans:
        """Pairs of these groups, given as positions among the keys of all features."""
        one, other, column = (
            one - self.positions[0],
            other - self.positions[0],
            self._column(values),
        )
        apart = np.abs(self.unexplained[one] - self.unexplained[other]).max(axis=1) < _SAME
        linear = self._linear(column)
        linear_gap, linear_times = linear.gaps(one, other, top, self.z)
        ours, theirs, gap, times = self._weighted_gaps(column, one, other, top)
        tested_column = column if scores is None else self._column(scores)
        tested = linear if scores is None else self._linear(tested_column)
        excess, variance = (
            tested.value[one] - tested.value[other],
            tested.variance_of_gap(one, other),
        )
        varies = apart & (variance > _ROUNDING * np.abs(tested_column.values).max() ** 2)
        p_value = 2 * ndtr(-ratio(np.abs(excess), np.sqrt(np.where(varies, variance, 0))))
        return PairMeans(
            ours,
            theirs,
            _where(apart, _span(gap, linear_gap)),
            _where(apart, _span(times, linear_times)),
            np.where(apart, linear_gap.value, np.nan),
            np.where(apart, linear_times.value, np.nan),
            excess,
            p_value,
        )

    def _weighted_gaps(
        self, column: _Column, one: IntArray, other: IntArray, top: float | None
    ) -> tuple[FloatArray, FloatArray, Estimate, Estimate]:
        """Both groups' weighted means, and their difference and ratio."""
        if not self.stratum.any():
            fit = self._weighted(column)
            return fit.value[one], fit.value[other], *fit.gaps(one, other, top, self.z)
        # Each pair has its own mix of strata, so each is a fit of its own.
        first, second, parts = np.array([0]), np.array([1]), []
        for pair in zip(one, other, strict=True):
            fit = self._weighted(column, pair)
            gap, times = fit.gaps(first, second, top, self.z)
            parts.append(np.concatenate([fit.value, *gap, *times]))
        figures = np.array(parts).T
        return figures[0], figures[1], Estimate(*figures[2:5]), Estimate(*figures[5:])

    def _column(self, values: FloatArray) -> _Column:
        values = values[self.order]
        counts = (~np.isnan(values) & (self.weight > 0)).astype(np.float64)
        values, weight = np.where(counts, values, 0), counts * self.weight
        centred = counts * (values - _mean_by(self.stratum, weight * values, weight))
        total, squares = (np.bincount(self.stratum, weight**k) for k in (1, 2))
        freedom = total - np.nan_to_num(ratio(squares, total))
        variance = ratio(np.bincount(self.stratum, weight * centred**2), freedom)
        spread = counts * np.sqrt(np.nan_to_num(variance))[self.stratum]
        return _Column(counts, values, centred, spread)

    def _weighted(self, column: _Column, pair: tuple[int, int] | None = None) -> _Fit:
        """All groups' weighted means, or a pair's with Mantel and Haenszel's mix of strata."""
        rows = np.flatnonzero(column.counts)
        cells = self.cells[rows] if pair is None else self.cells[np.ix_(rows, pair)]
        values, stratum = column.values[rows, None], self.stratum[rows]
        share = cells
        if pair is not None:
            mass = sums_by(stratum, cells)
            mix = uncertainty.stratum_weights(*mass.T)[:, None]
            share = cells * np.nan_to_num(ratio(mix, mass))[stratum]
        total = share.sum(axis=0)
        share = share * np.nan_to_num(ratio(np.ones(1), total))
        value = np.where(total > 0, values[:, 0] @ share, np.nan)
        influence = share * (values - _mean_by(stratum, cells * values, cells))
        person = None if self.person is None else self.person[rows]
        pooled = covariance(share * column.spread[rows, None], person)
        return _Fit(
            value, np.stack([covariance(influence, person), pooled]), _leverage(share, person)
        )

    def _linear(self, column: _Column) -> _Fit:
        """The linear means. A mean among some people is a ratio of two regressions over everyone.

        That is because the probabilities are right for everyone, and not for the rejected alone.
        """
        counted, counted_residual = self._regress(column.counts)
        total, residual = self._regress(column.centred)
        # The ratio could be anything unless the regression shows that the group has such people.
        variance = covariance(self.linear * counted_residual[:, None], self.person).diagonal()
        known = counted > self.z * np.sqrt(variance) + _LEAST_VARIANCE
        scale = np.where(known, ratio(np.ones(1), counted), 0)
        share, shift = self.linear * scale, total * scale
        influence = share * (residual[:, None] - counted_residual[:, None] * shift)
        level = ratio(self.weight @ column.values, self.weight @ column.counts)
        pooled = covariance(share * column.spread[:, None], self.person)
        return _Fit(
            np.where(known, level + shift, np.nan),
            np.stack([covariance(influence, self.person), pooled]),
            _leverage(share * column.counts[:, None], self.person),
        )

    def _regress(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each group's coefficient, and each row's residual."""
        coefficients = values @ self.linear
        centred = values - _mean_by(self.stratum, self.weight * values, self.weight)
        return coefficients, centred - self.centred @ coefficients


def _mean_by(stratum: IntArray, totals: FloatArray, weights: FloatArray) -> FloatArray:
    """Each row's stratum's sum of `totals` over its sum of `weights`, or 0 where that is empty."""
    if not stratum.any():
        return np.nan_to_num(ratio(totals.sum(axis=0), weights.sum(axis=0)))
    means: FloatArray = np.nan_to_num(ratio(sums_by(stratum, totals), sums_by(stratum, weights)))
    return means[stratum]


def _leverage(share: FloatArray, person: IntArray | None) -> FloatArray:
    """The mean size of a person's share of each column, weighted by their part in the variance."""
    share = share if person is None else sums_by(person, share)
    squares = share * share
    cubes = np.einsum("ij,ij->j", squares, np.abs(share))
    return np.nan_to_num(ratio(cubes, np.ones(len(share)) @ squares))


def _within(estimate: Estimate, low: float | FloatArray, high: float | FloatArray) -> Estimate:
    """An estimate kept to what is possible. An end that is unknown moves to its limit."""
    value, below, above = (np.clip(part, low, high) for part in estimate)
    return Estimate(
        value, np.where(np.isnan(below), low, below), np.where(np.isnan(above), high, above)
    )


def _span(weighted: Estimate, linear: Estimate) -> Estimate:
    low, high = np.minimum(weighted.low, linear.low), np.maximum(weighted.high, linear.high)
    return _where(~np.isnan(weighted.value), Estimate(weighted.value, low, high))


def _where(known: BoolArray, estimate: Estimate) -> Estimate:
    return Estimate(*(np.where(known, part, np.nan) for part in estimate))
