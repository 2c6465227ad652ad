"""One feature's rules, gathered from `Rules` and from DiCE's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._rules.cost import Cost
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.rules import as_ends, as_values
from cf_fairness_plugin._table.fields import LARGEST, Number, OneHot
from cf_fairness_plugin._table.labels import position_of
from cf_fairness_plugin._table.precision import is_discrete, precision_of

_TRAINED_VALUES_KEPT = 2_048


@dataclass
class Draft:
    """One feature's constraints, as they are gathered."""

    field: Any
    trained: FloatArray
    ordinal: bool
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

    @property
    def categorical(self) -> bool:
        return not self.ordinal and not isinstance(self.field, Number)

    def ordered(self, argument: str, name: str) -> Draft:
        if self.categorical:
            raise InputError(
                f"{argument} names {name!r}, a category with no order. Give its order in "
                "rules.ordinal, or limit it with rules.allowed_values."
            )
        return self

    def numeric(self, argument: str) -> Draft:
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

    def reserve(self, argument: str, values: Sequence[Any]) -> None:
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
        known: FloatArray = self.trained[self.trained != MISSING]
        return known

    def feature(self, pricing: Cost, has_rows: bool) -> Feature:
        ordinary = self.known[~np.isin(self.known, self.special)] if self.special else self.known
        if not len(ordinary):
            ordinary, self.mutable = np.zeros(1), False
        seen, counts = np.unique(ordinary, return_counts=True)
        number = isinstance(self.field, Number)
        decimals, unrounded = (self.decimals or 0, False)
        values, step, discrete = self.allowed, self.step, not number
        if number and self.decimals is None:
            decimals, unrounded = precision_of(seen, counts)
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
