"""One feature: the values that it may take, and what moving it costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray
from cf_fairness_plugin._rules.cost import Cost, Interval

if TYPE_CHECKING:
    from cf_fairness_plugin._rules.words import Rule


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What rules allow one feature. Each rule gives one of these, and `&` joins two."""

    mutable: bool = True
    derived: bool = False
    """Whether it follows other features. The `Feature` is then not `mutable`."""
    direction: int = 0
    max_change: float = np.inf
    reaches: tuple[Callable[[FloatArray], Interval], ...] = ()
    """Each takes people's own values, and gives how far those may fall and how far they may rise.

    Spaces are pickled for workers, so none may be a lambda.
    """
    values: FloatArray | None = None
    """If set, the only values that it may change to, sorted."""
    step: Fraction | None = None
    """If set, it may change only to multiples of this."""
    special: tuple[float, ...] = ()
    """Codes that may stay, or be left for any other value, and are never changed to."""
    required: tuple[float, float] = (-np.inf, np.inf)
    required_values: FloatArray | None = None
    """With `required`: explicit bounds, outside which even a person's own value may not stay."""

    def __and__(self, other: Limits) -> Limits:
        (low, high), (other_low, other_high) = self.required, other.required
        return Limits(
            mutable=self.mutable and other.mutable,
            derived=self.derived or other.derived,
            direction=self.direction or other.direction,
            max_change=min(self.max_change, other.max_change),
            reaches=self.reaches + other.reaches,
            values=_shared(self.values, other.values),
            step=self.step or other.step,
            special=self.special + other.special,
            required=(max(low, other_low), min(high, other_high)),
            required_values=_shared(self.required_values, other.required_values),
        )

    @property
    def one_way_or_limited(self) -> bool:
        """Whether people differ in which values they can change to."""
        return self.direction != 0 or self.is_limited

    @property
    def is_limited(self) -> bool:
        """Whether it may move only so far from a person's own value."""
        return self.max_change < np.inf or bool(self.reaches)

    @property
    def is_bounded(self) -> bool:
        """Whether some people's own values may not stay."""
        return self.required != (-np.inf, np.inf) or self.required_values is not None

    @property
    def picks_values(self) -> bool:
        """Whether it may change only to listed values, or to multiples of a step."""
        return self.values is not None or self.step is not None


def _shared(one: FloatArray | None, other: FloatArray | None) -> FloatArray | None:
    if one is None or other is None:
        return other if one is None else one
    return np.intersect1d(one, other)


@dataclass(frozen=True)
class Feature(Limits):
    """A feature's possible values form a grid, and the search moves by its indices.

    The grid is `values` where those are listed. Otherwise it is the multiples of `step`, or the
    numbers with `decimals` places, from `low` to `high`. Indices are whole floats. Unless the
    feature is `unrounded`, `low` and `high` are on the grid.
    """

    name: str
    categorical: bool
    low: float
    high: float
    pricing: Cost
    trained: FloatArray
    """The training data's distinct values, sorted and thinned, with both extremes."""
    coded: bool = False
    """Whether values are positions in a list of labels, as for categories and ordinals."""
    decimals: int = 0
    unrounded: bool = False
    """Whether values off the grid are possible too, so that no list of them is complete."""
    discrete: bool = False
    """Whether the data itself has no values between the `trained` ones, whatever the rules."""
    ends_without_step: tuple[float, float] | None = None
    """`low` and `high` before they were moved inwards to multiples of the step."""
    rules: tuple[tuple[Rule, Limits], ...] = ()
    """The rules that its limits come from, so that one can be named as an obstacle."""

    def under(self, limits: Limits, **changes: Any) -> Feature:
        """The feature with these limits in place of its own. It keeps its special values."""
        changes = {**vars(limits), "special": self.special, "rules": (), **changes}
        return replace(self, **changes)

    @cached_property
    def without_step(self) -> Feature:
        """The grid of the values that people can have, which is finer than that of advice."""
        if self.step is None:
            return self
        low, high = self.ends_without_step or (self.low, self.high)
        return replace(self, step=None, low=low, high=high)

    def is_special(self, values: FloatArray) -> BoolArray:
        """Whether each value is a code, and not a quantity."""
        return np.isin(values, self.special) if self.special else np.zeros(np.shape(values), bool)

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        """This feature's part of the burden."""
        return self.pricing.cost(own, new)

    def reach(self, own: FloatArray, budget: FloatArray) -> Interval:
        """An interval that holds every value that costs at most `budget`."""
        return self.pricing.reach(own, budget)

    def allows(self, own: FloatArray, new: FloatArray) -> BoolArray:
        """Whether each person may have each value."""
        same: BoolArray = own == new
        if not self.mutable:
            return same
        low, high = self.limits(own)
        return (same & self.may_stay(own)) | ((new >= low) & (new <= high) & self.possible(new))

    def overshot(self, own: FloatArray, new: FloatArray, times: float) -> FloatArray:
        """Where each person ends up, within their limits, by making a change `times` more."""
        fine, change = self.without_step, new - own
        low, high = fine.limits(own)
        # The margin lets twice 0.1 from 0.1 reach 0.3.
        wanted = np.minimum(np.maximum(new + change * times * (1 + 1e-9), low), high)
        first, last = fine.index_span(wanted, wanted)
        far = fine.value_at(np.where(change > 0, last, first))
        is_further = (np.sign(far - new) == np.sign(change)) & (low <= high)
        return np.where(is_further & ~self.is_special(own), far, new)

    def furthest(self, own: FloatArray) -> Interval:
        """How far each person's value may move, by its direction and its limits of change."""
        fall: FloatArray | float = self.max_change
        rise = fall
        for reach in self.reaches:
            down, up = reach(np.where(own == MISSING, 0.0, own))
            fall, rise = np.minimum(fall, down), np.minimum(rise, up)
        # The margin lets 0.7 + 0.1 reach 0.8.
        low = own if self.direction > 0 else own - (fall + 1e-15 * (np.abs(own) + fall))
        high = own if self.direction < 0 else own + (rise + 1e-15 * (np.abs(own) + rise))
        # A code may be left for any value, unless nothing may move at all.
        if self.special and self.max_change:
            is_code = self.is_special(own)
            return np.where(is_code, -np.inf, low), np.where(is_code, np.inf, high)
        return low, high

    def may_stay(self, own: FloatArray) -> BoolArray:
        """Whether each person's own value may be kept."""
        inside = (own >= self.required[0]) & (own <= self.required[1])
        if self.required_values is not None:
            inside &= np.isin(own, self.required_values)
        stays: BoolArray = inside | np.isin(own, (MISSING, *self.special)) | (not self.mutable)
        return stays

    def limits(self, own: FloatArray) -> Interval:
        """The interval that each person may change to. It is empty where low exceeds high."""
        free = (own != MISSING) & self.mutable
        low, high = self.furthest(own)
        low, high = np.maximum(self.low, low), np.minimum(self.high, high)
        if not self.unrounded:
            first, last = self.index_span(low, high)
            free &= first <= last
            low, high = self.value_at(first), self.value_at(last)
        if self.special:
            low, high = self.without_special_ends(low, high)
            free &= low <= high
        return np.where(free, low, np.inf), np.where(free, high, -np.inf)

    def without_special_ends(self, low: FloatArray, high: FloatArray) -> Interval:
        """The intervals, with each end that is a code moved inwards to the next value."""
        for code in sorted(self.special):
            low = np.where(low == code, self.value_at(self.nearest_index(low) + 1), low)
        for code in sorted(self.special, reverse=True):
            high = np.where(high == code, self.value_at(self.nearest_index(high) - 1), high)
        return low, high

    def possible(self, values: FloatArray) -> BoolArray:
        """Whether anyone at all could change to each value."""
        inside = (values >= self.low) & (values <= self.high)
        if self.special:
            inside &= ~self.is_special(values)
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
            numerator, denominator = self.spacing
            return np.rint(np.clip(values, self.low, self.high) * (denominator / numerator))
        between = (self.values[1:] + self.values[:-1]) / 2
        return np.searchsorted(between, values).astype(np.float64)

    def value_at(self, index: FloatArray) -> FloatArray:
        """The value of each index."""
        if self.values is not None:
            return self.values[np.clip(index, 0, len(self.values) - 1).astype(np.intp)]
        # Dividing gives the float that the decimal is read as; adding zero clears -0.0.
        numerator, denominator = self.spacing
        return index * numerator / denominator + 0.0

    @cached_property
    def spacing(self) -> tuple[float, float]:
        """The distance between neighbours on a regular grid, as a numerator and a denominator."""
        step = self.step or Fraction(10) ** -self.decimals
        return float(step.numerator), float(step.denominator)

    def value_among(self, first: FloatArray, last: FloatArray, share: FloatArray) -> FloatArray:
        """One of the grid's values from `first` to `last`, each as likely for a uniform `share`."""
        return self.value_at(np.floor(first + (last + 1 - first) * share))

    def snap(
        self, values: FloatArray, low: FloatArray, high: FloatArray, otherwise: FloatArray
    ) -> FloatArray:
        """The nearest possible value within `limits`, or `otherwise` where there is none."""
        nearest = self.value_at(self.nearest_index(values))
        if self.special:
            nearest = self.without_special_ends(nearest, nearest)[0]
        return np.where(low <= high, np.minimum(np.maximum(nearest, low), high), otherwise)
