"""Merge `Rules` with DiCE's own constraints into one feature space."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._core.checks import as_names
from cf_fairness_plugin._core.feature import Feature, precision_of
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._inputs.codec import Codec
from cf_fairness_plugin._inputs.fields import LARGEST, Number, OneHot
from cf_fairness_plugin._inputs.labels import position_of
from cf_fairness_plugin._inputs.rules import Rules, as_ends, as_values
from cf_fairness_plugin._inputs.training import Training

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
    drafts = [
        _Draft(field, values, field.name in rules.ordinal, training.decimals.get(field.name))
        for field, values in zip(codec.fields, rows.T, strict=True)
    ]

    def draft(argument: str, name: str) -> _Draft:
        return drafts[codec.field_of(argument, name)]

    for position in frozen:
        drafts[position].mutable = False
    for kind, direction in (("increase_only", 1), ("decrease_only", -1)):
        for name in getattr(rules, kind):
            draft(f"rules.{kind}", name).ordered(f"rules.{kind}", name).direction = direction
    for name, far in rules.max_change.items():
        draft("rules.max_change", name).ordered("rules.max_change", name).max_change = far
    for name, weight in rules.weights.items():
        draft("rules.weights", name).weight = weight
    for name, pair in rules.bounds.items():
        bounded = draft("rules.bounds", name).ordered("rules.bounds", name)
        bounded.bound(f"rules.bounds[{name!r}]", pair)
    for name, values in rules.allowed_values.items():
        draft("rules.allowed_values", name).allow(f"rules.allowed_values[{name!r}]", name, values)

    if not isinstance(permitted_range, Mapping | None):
        raise InputError(f"permitted_range={permitted_range!r} cannot be used. Give a dict.")
    ranges = {
        "data's permitted_range": training.permitted_range,
        "permitted_range": permitted_range,
    }
    for argument, given in ranges.items():
        for name, values in (given or {}).items():
            where = f"{argument}[{name!r}]"
            draft(argument, name).permit(where, name, values, name in training.continuous)
    if (names := varied_names(features_to_vary)) != "all":
        for name in names:
            draft("features_to_vary", name)
        for one in drafts:
            one.vary_only(names)

    categorical = sum(one.categorical for one in drafts)
    shares = {True: categorical / len(drafts), False: 1 - categorical / len(drafts)}
    return FeatureSpace(tuple(one.feature(shares[one.categorical]) for one in drafts))


def varied_names(features_to_vary: Any) -> str | tuple[str, ...]:
    """`features_to_vary` as a tuple of names, or "all"."""
    if isinstance(features_to_vary, str) and features_to_vary == "all":
        return "all"
    return as_names("features_to_vary", features_to_vary)


@dataclass
class _Draft:
    """One feature's constraints, as they are gathered."""

    field: Any
    trained: FloatArray
    ordinal: bool
    decimals: int | None
    mutable: bool = True
    direction: int = 0
    max_change: float = np.inf
    weight: float = 1.0
    required: tuple[float, float] = (-np.inf, np.inf)
    required_values: FloatArray | None = None
    allowed: FloatArray | None = None
    sources: tuple[str, ...] = ()

    @property
    def categorical(self) -> bool:
        return not self.ordinal and not isinstance(self.field, Number)

    def ordered(self, argument: str, name: str) -> _Draft:
        if self.categorical:
            raise InputError(
                f"{argument} names {name!r}, a category with no order. Give its order in "
                "rules.ordinal, or limit it with rules.allowed_values."
            )
        return self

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

    def feature(self, share: float) -> Feature:
        seen = np.unique(self.trained[self.trained != MISSING])
        if not len(seen):
            seen, self.mutable = np.zeros(1), False
        number = isinstance(self.field, Number)
        decimals, unrounded = (
            precision_of(seen) if self.decimals is None else (self.decimals, False)
        )
        span = 1.0 if self.categorical else float(seen[-1] - seen[0]) or 1.0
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
            unit_cost=self.weight * share / span,
            trained=seen[kept],
            coded=not number,
            decimals=decimals,
            unrounded=unrounded and self.allowed is None,
            mutable=self.mutable,
            direction=self.direction,
            max_change=self.max_change,
            required=self.required,
            required_values=self.required_values,
        )
        values = self.allowed
        if not number:
            values = seen if values is None else np.intersect1d(values, seen)
        if values is not None:
            values = values[(values >= self.required[0]) & (values <= self.required[1])]
            low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        elif not unrounded and low <= high:
            low, high = feature.value_at(
                np.concatenate(feature.index_span(*np.array([[low], [high]])))
            )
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
