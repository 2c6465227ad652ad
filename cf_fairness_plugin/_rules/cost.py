"""What a change of one feature costs. Burden is the sum, and nothing else knows a formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.spatial.distance import cdist

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, bulk_of

Interval = tuple[FloatArray, FloatArray]
_FURTHEST = 1e101
"""Beyond any number that is read, and near enough for a missing cell not to overflow."""
_ROUNDING = 1e-12


class Cost(Protocol):
    """The price of changing one feature. Arguments broadcast, and it need not be symmetric."""

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        """0 at `own`. For an ordered feature, it never falls as `new` moves away."""

    def reach(self, own: FloatArray, budget: FloatArray) -> Interval:
        """An interval around `own` that holds every value that costs at most `budget`."""


@dataclass(frozen=True)
class CategoryCost:
    """One price for any other value."""

    price: float

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        paid: FloatArray = self.price * (own != new)
        return paid

    def reach(self, own: FloatArray, budget: FloatArray) -> Interval:
        distance = np.where(budget >= self.price, np.inf, 0)
        return own - distance, own + distance


@dataclass(frozen=True)
class StepCost:
    """1 for each step begun (Stefanache and Visovan, 2022)."""

    size: float

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        steps: FloatArray = np.ceil(np.abs(new - own) / self.size * (1 - 1e-9))
        return steps

    def reach(self, own: FloatArray, budget: FloatArray) -> Interval:
        distance = budget * self.size * (1 + 2e-9)
        return own - distance, own + distance


@dataclass(frozen=True)
class RangeCost:
    """One price for each unit of change (Kuratomi et al., 2025)."""

    unit: float

    def position(self, values: FloatArray) -> FloatArray:
        return np.maximum(values, -_FURTHEST) * self.unit

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        paid: FloatArray = self.unit * np.abs(new - own)
        return paid

    def reach(self, own: FloatArray, budget: FloatArray) -> Interval:
        distance = budget / self.unit
        distance = distance + _ROUNDING * (np.minimum(np.abs(own), _FURTHEST) + distance)
        return own - distance, own + distance


@dataclass(frozen=True, eq=False)
class PercentileCost:
    """The share of the training rows that a change passes (after Ustun, Spangher and Liu, 2019).

    Beyond the `bulk` of the rows, distance is paid for too, or the tails would be free.
    """

    values: FloatArray
    shares: FloatArray
    bulk: tuple[float, float]
    span: float
    weight: float

    @classmethod
    def of(
        cls, values: FloatArray, weight: float = 1.0, counts: IntArray | None = None
    ) -> PercentileCost:
        """The scale of these training values. With `counts`, they are distinct and sorted."""
        if counts is None:
            values, counts = np.unique(values, return_counts=True)
        shares = (np.cumsum(counts) - counts / 2) / counts.sum()
        low, high = bulk_of(values, counts)
        return cls(values, shares, (low, high), high - low or float(np.ptp(values)) or 1, weight)

    def position(self, values: FloatArray) -> FloatArray:
        values = np.maximum(values, -_FURTHEST)
        beyond = values - np.minimum(np.maximum(values, self.bulk[0]), self.bulk[1])
        share: FloatArray = np.interp(values, self.values, self.shares)
        return self.weight * (share + beyond / self.span)

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        paid: FloatArray = np.abs(self.position(new) - self.position(own))
        return paid

    def reach(self, own: FloatArray, budget: FloatArray) -> Interval:
        here = self.position(own)
        budget = budget + _ROUNDING * (np.abs(here) + budget)
        low, high = self._value_at(here - budget), self._value_at(here + budget)
        return np.minimum(low, own), np.maximum(high, own)

    def _value_at(self, position: FloatArray) -> FloatArray:
        known = self._positions
        beyond = position - np.minimum(np.maximum(position, known[0]), known[-1])
        inside: FloatArray = np.interp(position, known, self.values)
        inside += beyond * (self.span / self.weight)
        return inside

    @cached_property
    def _positions(self) -> FloatArray:
        return self.position(self.values)


@dataclass(frozen=True)
class SpecialValueCost:
    """The `ordinary` cost between quantities, and one price to or from a special value."""

    ordinary: Cost
    special: tuple[float, ...]
    price: float

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        is_code = np.isin(own, self.special) | np.isin(new, self.special)
        return np.where(is_code, self.price * (own != new), self.ordinary.cost(own, new))

    def reach(self, own: FloatArray, budget: FloatArray) -> Interval:
        is_code, flat = np.isin(own, self.special), CategoryCost(self.price).reach(own, budget)
        low, high = self.ordinary.reach(own, budget)
        return np.where(is_code, flat[0], low), np.where(is_code, flat[1], high)


FREE = CategoryCost(0.0)
"""For a column that follows others."""


def cost_matrix(costs: Sequence[Cost], people: FloatArray, points: FloatArray) -> FloatArray:
    """The summed cost between each person and each point."""
    total = np.zeros((len(people), len(points)))
    if not total.size:
        return total
    # Distances along a line and changed categories are summed in compiled code.
    positions, categories, prices = [], [], []
    varies = (people != people[0]).any(axis=0) | (points != people[0]).any(axis=0)
    for j in np.flatnonzero(varies).tolist():
        cost = costs[j]
        if isinstance(cost, RangeCost | PercentileCost):
            positions.append(cost.position(np.concatenate([people[:, j], points[:, j]])))
        elif not isinstance(cost, CategoryCost):
            total += cost.cost(people[:, j, None], points[None, :, j])
        elif cost.price:
            categories.append(j)
            prices.append(cost.price)
    if positions:
        rows = np.column_stack(positions)
        total += cdist(rows[: len(people)], rows[len(people) :], "cityblock")
    if categories:
        total += sum(prices) * cdist(
            people[:, categories], points[:, categories], "hamming", w=prices
        )
    return total
