"""Merge `Rules` with DiCE's own constraints into one feature space."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.checks import as_names
from cf_fairness_plugin._rules.cost import (
    FREE,
    CategoryCost,
    Cost,
    PercentileCost,
    RangeCost,
    SpecialValueCost,
)
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.rules import Rules, as_ends, as_values
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.fields import LARGEST, Number, OneHot
from cf_fairness_plugin._table.labels import position_of
from cf_fairness_plugin._table.precision import as_written, is_discrete, precision_of
from cf_fairness_plugin._table.training import Training

_OTHER_CATEGORY = 0.5
"""Under the percentile cost. It is what flipping a number between 0 and 1 costs."""
_TRAINED_VALUES_KEPT = 2_048


def build_space(
    codec: Codec,
    training: Training,
    rows: FloatArray,
    rules: Rules,
    *,
    frozen: Sequence[int],
    features_to_vary: Any = "all",
    permitted_range: Any = None,
) -> FeatureSpace:
    """The space in which every given constraint holds.

    `rows` is the encoded training data, and `frozen` the positions of the immutable fields.
    """
    rules_by_feature = [
        FeatureRules(field, values, training.decimals.get(field.name))
        for field, values in zip(codec.fields, rows.T, strict=True)
    ]

    def rules_of(argument: str, name: str) -> FeatureRules:
        return rules_by_feature[codec.field_of(argument, name)]

    for position in frozen:
        rules_by_feature[position].mutable = False
    for name in rules.derived:
        rules_of("rules.derived", name).derive(name)
    for kind, direction in (("increase_only", 1), ("decrease_only", -1)):
        for name in getattr(rules, kind):
            rules_of(f"rules.{kind}", name).ordered(f"rules.{kind}", name).direction = direction
    for name, far in rules.max_change.items():
        rules_of("rules.max_change", name).ordered("rules.max_change", name).limit(far)
    for name, share in rules.max_relative_change.items():
        rules_of("rules.max_relative_change", name).numeric(
            "rules.max_relative_change"
        ).max_relative_change = share
    for name, step in rules.steps.items():
        rules_of("rules.steps", name).numeric("rules.steps").step_by(step)
    for name, values in rules.special_values.items():
        rules_of("rules.special_values", name).set_special(
            f"rules.special_values[{name!r}]", values
        )
    for name, weight in rules.weights.items():
        rules_of("rules.weights", name).weight = weight
    for name, pair in rules.bounds.items():
        bounded = rules_of("rules.bounds", name).ordered("rules.bounds", name)
        bounded.bound(f"rules.bounds[{name!r}]", pair)
    for name, values in rules.allowed_values.items():
        rules_of("rules.allowed_values", name).allow(
            f"rules.allowed_values[{name!r}]", name, values
        )

    if not isinstance(permitted_range, Mapping | None):
        raise InputError(f"permitted_range={permitted_range!r} cannot be used. Give a dict.")
    ranges = {
        "data's permitted_range": training.permitted_range,
        "permitted_range": permitted_range,
    }
    for argument, given in ranges.items():
        for name, values in (given or {}).items():
            where = f"{argument}[{name!r}]"
            rules_of(argument, name).permit(where, name, values, name in training.continuous)
    if (names := varied_names(features_to_vary)) != "all":
        for name in names:
            rules_of("features_to_vary", name)
        for one in rules_by_feature:
            one.vary_only(names)

    categories, count = sum(one.categorical for one in rules_by_feature), len(rules_by_feature)
    features = (
        one.feature(
            _pricing(one, rules.cost, categories, count, training.has_rows), training.has_rows
        )
        for one in rules_by_feature
    )
    return FeatureSpace(
        tuple(features),
        overshoot=rules.overshoot,
        max_burden=rules.max_burden if rules.cost == "percentile" else None,
        max_features=rules.max_features,
    )


def _pricing(own: FeatureRules, cost: str, categories: int, count: int, has_rows: bool) -> Cost:
    """One feature's cost, where `categories` of the `count` features are categories."""
    if own.derived:
        return FREE
    # The authors weigh categories by their share. With none, a special value counts as the one.
    other_category = own.weight * (
        max(categories, 1) / count if cost == "range" else _OTHER_CATEGORY
    )
    if own.categorical:
        return CategoryCost(other_category)
    ordinary: Cost
    if cost == "percentile" and has_rows and len(own.known):
        ordinary = PercentileCost.of(own.known, own.weight)
    else:
        span = float(np.ptp(own.known)) if len(own.known) else 0
        share = 1 - categories / count if cost == "range" else 1
        ordinary = RangeCost(own.weight * share / (span or 1))
    return SpecialValueCost(ordinary, own.special, other_category) if own.special else ordinary


def varied_names(features_to_vary: Any) -> str | tuple[str, ...]:
    """`features_to_vary` as a tuple of names, or "all"."""
    if isinstance(features_to_vary, str) and features_to_vary == "all":
        return "all"
    return as_names("features_to_vary", features_to_vary)


@dataclass
class FeatureRules:
    """One feature's constraints, as they are gathered."""

    field: Any
    trained: FloatArray
    """Its encoded column in the training rows."""
    decimals: int | None
    mutable: bool = True
    direction: int = 0
    max_change: float = np.inf
    max_relative_change: float = np.inf
    step: Fraction | None = None
    special: tuple[float, ...] = ()
    derived: bool = False
    weight: float = 1.0
    required: tuple[float, float] = (-np.inf, np.inf)
    required_values: FloatArray | None = None
    allowed: FloatArray | None = None
    sources: tuple[str, ...] = ()
    """The arguments that limit its values, to name in an error."""

    @property
    def categorical(self) -> bool:
        return not self.ordinal and not isinstance(self.field, Number)

    @property
    def ordinal(self) -> bool:
        return isinstance(self.field, Category) and self.field.ranked

    def ordered(self, argument: str, name: str) -> FeatureRules:
        if self.categorical:
            raise InputError(
                f"{argument} names {name!r}, a category with no order. Give its order in "
                "rules.ordinal, or limit it with rules.allowed_values."
            )
        return self

    def numeric(self, argument: str) -> FeatureRules:
        if not isinstance(self.field, Number):
            raise InputError(
                f"{argument} names {self.field.name!r}, which is not numeric. List it in "
                "continuous_features, or limit it with rules.allowed_values."
            )
        return self

    def limit(self, far: float) -> None:
        self.max_change = min(self.max_change, far)

    def derive(self, name: str) -> None:
        if isinstance(self.field, OneHot):
            raise InputError(f"rules lists {name!r} in both derived and one_hot. Keep one.")
        # If it is immutable too, its parts may move only in ways that leave it as it is.
        self.max_change = np.inf if self.mutable else 0
        self.derived, self.mutable = True, False

    def step_by(self, step: float) -> None:
        self.step = Fraction(f"{step:.15g}")
        self.sources += (f"rules.steps[{self.field.name!r}]={step}",)

    def set_special(self, argument: str, values: Sequence[Any]) -> None:
        self.special = tuple(self._code(argument, value) for value in values)

    def vary_only(self, names: Sequence[str]) -> None:
        left_out = [column for column in self.field.columns if column not in names]
        if self.field.name in names or not left_out:
            return
        if self.mutable and len(left_out) < len(self.field.columns):
            raise InputError(
                f"features_to_vary leaves out {left_out}, but rules.one_hot makes "
                f"{list(self.field.columns)} one feature. List all of them or none, and limit "
                "its values with rules.allowed_values."
            )
        self.mutable = False

    def bound(self, argument: str, pair: Sequence[Any]) -> None:
        low, high = _ends(pair, partial(self._code, argument))
        self.required = max(self.required[0], low), min(self.required[1], high)
        self.sources += (f"{argument}={list(pair)}",)

    def allow(self, argument: str, name: str, values: Sequence[Any]) -> FloatArray:
        if isinstance(self.field, OneHot) and name != self.field.name:
            flags = [position_of(argument, value, (0, 1), "0 or 1") for value in values]
            is_set = np.array(self.field.labels) == name
            codes = np.flatnonzero(np.isin(is_set, flags)).astype(np.float64)
        else:
            codes = np.unique([self._code(argument, value) for value in values])
        self.allowed = codes if self.allowed is None else np.intersect1d(self.allowed, codes)
        self.sources += (f"{argument}={list(values)}",)
        return codes

    def permit(self, argument: str, name: str, given: Any, continuous: bool) -> None:
        """DiCE's `permitted_range` is two ends for a continuous column, and otherwise a list."""
        values: Sequence[Any] = (as_ends if continuous else as_values)(argument, given)
        if isinstance(self.field, Number):
            self.bound(argument, values)
            return
        if continuous:
            known = (0, 1) if isinstance(self.field, OneHot) else self.field.labels
            low, high = _ends(values, partial(_number, argument))
            values = [value for value in known if low <= float(value) <= high]
        codes = self.allow(argument, name, values)
        before = codes if self.required_values is None else self.required_values
        self.required_values = np.intersect1d(before, codes)

    @cached_property
    def known(self) -> FloatArray:
        """The training values that are neither missing nor special."""
        known: FloatArray = self.trained[~np.isin(self.trained, (MISSING, *self.special))]
        return known

    def feature(self, pricing: Cost, has_rows: bool) -> Feature:
        """The feature that these rules leave, or an error if they leave it no value."""
        ordinary = self.known
        if not len(ordinary):
            ordinary, self.mutable = np.zeros(1), False
        seen, counts = np.unique(ordinary, return_counts=True)
        number = isinstance(self.field, Number)
        decimals, unrounded = (self.decimals or 0, False)
        values, step, discrete = self.allowed, self.step, not number
        if number and self.decimals is None:
            decimals, unrounded = precision_of(as_written(seen) if self.derived else seen, counts)
            if has_rows and values is None and step is None and not self.derived:
                discrete = is_discrete(seen, counts, decimals)
        if not number:
            values = seen if values is None else np.intersect1d(values, seen)
        elif discrete:
            values = np.union1d(seen, [end for end in self.required if np.isfinite(end)])
        if step is not None and not unrounded:
            # The multiples of the step that the data's precision can write.
            step *= (step * Fraction(10) ** decimals).denominator
        # An explicit bound replaces the training range on its side, as in DiCE.
        low, high = self.required
        low, high = (
            low if np.isfinite(low) else min(seen[0], high),
            high if np.isfinite(high) else max(seen[-1], low),
        )
        kept = np.linspace(0, len(seen) - 1, min(len(seen), _TRAINED_VALUES_KEPT)).astype(np.intp)
        feature = Feature(
            name=self.field.name,
            categorical=self.categorical,
            low=low,
            high=high,
            pricing=pricing,
            trained=seen[kept],
            coded=not number,
            decimals=decimals,
            unrounded=unrounded and values is None and step is None,
            discrete=discrete,
            step=step,
            special=self.special,
            derived=self.derived,
            max_relative_change=self.max_relative_change,
            mutable=self.mutable,
            direction=self.direction,
            max_change=self.max_change,
            required=self.required,
            required_values=self.required_values,
        )
        if values is not None:
            if step is not None:
                values = values[[Fraction(f"{v:.15g}") % step == 0 for v in values]]
            values = np.setdiff1d(values, self.special)
            values = values[(values >= self.required[0]) & (values <= self.required[1])]
            low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        elif not feature.unrounded and low <= high:
            low, high = feature.value_at(
                np.concatenate(feature.index_span(*np.array([[low], [high]])))
            )
        if values is None:
            low, high = np.concatenate(feature.without_special_ends(*np.array([[low], [high]])))
        if low > high and self.sources:
            raise InputError(
                f"No value of {feature.name!r} meets {' and '.join(self.sources)} at the data's "
                "precision. Give ranges as (low, high), and widen or drop one."
            )
        if low > high:
            return replace(feature, mutable=False)
        return replace(feature, low=float(low), high=float(high), values=values)

    def _code(self, argument: str, value: Any) -> float:
        if not isinstance(self.field, Number):
            source = "rules.ordinal" if self.ordinal else "the training data"
            kind = f"a value of {self.field.name!r} in {source}"
            return float(position_of(argument, value, self.field.labels, kind))
        return _number(argument, value)


def _ends(pair: Sequence[Any], code: Callable[[Any], float]) -> list[float]:
    """The coded ends of a range, where None leaves a side open."""
    return [
        end if value is None or value == end else code(value)
        for value, end in zip(pair, (-np.inf, np.inf), strict=True)
    ]


def _number(argument: str, value: Any) -> float:
    if not isinstance(value, Real) or not abs(float(value)) < LARGEST:
        raise InputError(f"{argument} holds {value!r}. The feature is numeric: give numbers.")
    return float(value)
