"""One feature: the values that it may take, and what moving it costs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray


@dataclass(frozen=True)
class Feature:
    """A feature's possible values form a grid, and the search moves by its indices.

    The grid is `values` where those are listed, and otherwise the numbers with `decimals`
    places from `low` to `high`. Indices are whole floats. Unless the feature is
    `unrounded`, `low` and `high` are on the grid.
    """

    name: str
    categorical: bool
    low: float
    high: float
    unit_cost: float
    """The burden of a changed category, or of one unit of change."""
    trained: FloatArray
    """The training data's distinct values, sorted and thinned, with both extremes."""
    coded: bool = False
    """Whether values are positions in a list of labels, as for categories and ordinals."""
    values: FloatArray | None = None
    decimals: int = 0
    unrounded: bool = False
    """Whether values off the grid are possible too, so that no list of them is complete."""
    step: float | None = None
    """If set, a change is paid for in whole steps of this size."""
    mutable: bool = True
    direction: int = 0
    max_change: float = np.inf
    required: tuple[float, float] = (-np.inf, np.inf)
    required_values: FloatArray | None = None
    """With `required`: explicit bounds, outside which even a person's own value may not stay."""

    @property
    def one_way_or_limited(self) -> bool:
        """Whether people differ in which values they can change to."""
        return self.direction != 0 or self.max_change < np.inf

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        """This feature's share of the burden."""
        change: FloatArray = 1.0 * (own != new) if self.categorical else np.abs(new - own)
        if self.step is not None:
            change = np.ceil(change / self.step * (1 - 1e-9)) * self.step
        return self.unit_cost * change

    def may_stay(self, own: FloatArray) -> BoolArray:
        """Whether each person's own value may be kept."""
        inside = (own >= self.required[0]) & (own <= self.required[1])
        if self.required_values is not None:
            inside &= np.isin(own, self.required_values)
        stays: BoolArray = inside | (own == MISSING) | (not self.mutable)
        return stays

    def limits(self, own: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The interval that each person may change to. It is empty where low exceeds high."""
        free = (own != MISSING) & self.mutable
        # The margin lets 0.7 + 0.1 reach 0.8.
        reach = self.max_change + 1e-15 * (np.abs(own) + self.max_change)
        low = np.maximum(self.low, own - (0 if self.direction > 0 else reach))
        high = np.minimum(self.high, own + (0 if self.direction < 0 else reach))
        if not self.unrounded:
            first, last = self.index_span(low, high)
            free &= first <= last
            low, high = self.value_at(first), self.value_at(last)
        return np.where(free, low, np.inf), np.where(free, high, -np.inf)

    def possible(self, values: FloatArray) -> BoolArray:
        """Whether anyone at all could change to each value."""
        inside = (values >= self.low) & (values <= self.high)
        if self.unrounded:
            return inside
        on_the_grid: BoolArray = self.value_at(self.nearest_index(values)) == values
        return inside & on_the_grid

    def index_span(self, low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The first and last index of each interval."""
        first, last = self.nearest_index(low), self.nearest_index(high)
        return first + (self.value_at(first) < low), last - (self.value_at(last) > high)

    def nearest_index(self, values: FloatArray) -> FloatArray:
        """The index nearest to each value."""
        if self.values is None:
            return np.rint(np.clip(values, self.low, self.high) * 10.0**self.decimals)
        between = (self.values[1:] + self.values[:-1]) / 2
        return np.searchsorted(between, values).astype(np.float64)

    def value_at(self, index: FloatArray) -> FloatArray:
        """The value of each index."""
        if self.values is not None:
            return self.values[np.clip(index, 0, len(self.values) - 1).astype(np.intp)]
        # Dividing gives the float that the decimal is read as; adding zero clears -0.0.
        scale = 10.0 ** abs(self.decimals)
        return (index / scale if self.decimals >= 0 else index * scale) + 0.0

    def value_among(self, first: FloatArray, last: FloatArray, share: FloatArray) -> FloatArray:
        """One of the grid's values from `first` to `last`, each as likely for a uniform `share`."""
        return self.value_at(np.floor(first + (last + 1 - first) * share))

    def snap(
        self, values: FloatArray, low: FloatArray, high: FloatArray, otherwise: FloatArray
    ) -> FloatArray:
        """The nearest possible value within `limits`, or `otherwise` where there is none."""
        nearest = self.value_at(self.nearest_index(values))
        return np.where(low <= high, np.minimum(np.maximum(nearest, low), high), otherwise)


def precision_of(values: FloatArray) -> tuple[int, bool]:
    """The decimal places that these distinct values have, and whether they are unrounded.

    Unrounded values get enough places for a million steps across their range.
    """
    size = float(np.abs(values).max())
    for decimals in range(23):
        if size * 10.0**decimals > (1e10 if decimals else 2.0**53):
            break
        if (np.round(values, decimals) == values).all():
            return decimals, False
    span = float(values.max() - values.min()) or size
    return min(6 - int(np.floor(np.log10(span))), 290), True
