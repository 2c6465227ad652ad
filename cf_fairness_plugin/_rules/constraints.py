"""Merge `Rules` with DiCE's own constraints into one feature space."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray, IntArray
from cf_fairness_plugin._core.checks import as_names
from cf_fairness_plugin._rules.cost import (
    FREE,
    CategoryCost,
    Cost,
    PercentileCost,
    RangeCost,
    SpecialValueCost,
)
from cf_fairness_plugin._rules.feature import Feature, Limits
from cf_fairness_plugin._rules.kinds import KINDS, Subject
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._rules.words import Rule
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.fields import Field, Number
from cf_fairness_plugin._table.precision import as_written, is_discrete, precision_of
from cf_fairness_plugin._table.training import Training

_OTHER_CATEGORY = 0.5
"""Under the percentile cost. It is what flipping a number between 0 and 1 costs."""
_TRAINED_VALUES_KEPT = 2_048


@dataclass(frozen=True)
class ValueCounts:
    """A feature's distinct training values, sorted, and how many rows have each."""

    values: FloatArray
    counts: IntArray

    @classmethod
    def of(cls, column: FloatArray) -> ValueCounts:
        return cls(*np.unique(column, return_counts=True)).without([MISSING])

    def without(self, values: Sequence[float]) -> ValueCounts:
        if not values:
            return self
        kept = ~np.isin(self.values, values)
        return ValueCounts(self.values[kept], self.counts[kept])

    @cached_property
    def precision(self) -> tuple[int, bool]:
        return precision_of(self.values, self.counts)


class _Applied(NamedTuple):
    """One rule on one feature."""

    source: str
    """The argument and its value, to name in an error."""
    rule: Rule
    limits: Limits


class _Scale(NamedTuple):
    """What another category costs, and a number's whole range unless percentiles price it."""

    category: float
    whole_range: float
    by_percentile: bool


def build_space(
    codec: Codec,
    training: Training,
    value_counts: Sequence[ValueCounts],
    rules: Rules,
    *,
    frozen: Sequence[int],
    features_to_vary: Any = "all",
    permitted_range: Any = None,
) -> FeatureSpace:
    """The space in which every given constraint holds.

    `value_counts` has one item for each field, and `frozen` the positions of the immutable ones.
    """
    given = [
        (f"rules.{kind}", (name, kind, value))
        for name, kind, value in rules.on_features()
        if kind != "immutable"
    ]
    ranges = {
        "data's permitted_range": training.permitted_range,
        "permitted_range": permitted_range,
    }
    for argument, by_name in ranges.items():
        given += [(argument, rule) for rule in permitted(argument, by_name, training)]
    applied: list[list[_Applied]] = [[] for _ in codec.fields]
    for argument, (name, kind, value) in given:
        j = codec.field_of(argument, name)
        applied[j].append(_applied(argument, name, kind, value, codec.fields[j]))
    if (varied := varied_names(features_to_vary)) != "all":
        for name in varied:
            codec.field_of("features_to_vary", name)
    weights = {codec.field_of("rules.weights", name): w for name, w in rules.weights.items()}

    scale = _Scale(_OTHER_CATEGORY, 1, by_percentile=training.has_rows)
    if rules.cost == "range":
        # The authors weigh categories by their share. With none, a special value counts as the one.
        categories, count = sum(map(_is_categorical, codec.fields)), len(codec.fields)
        scale = _Scale(max(categories, 1) / count, 1 - categories / count, by_percentile=False)
    features = []
    for j, field in enumerate(codec.fields):
        limits = reduce(and_, (rule.limits for rule in applied[j]), Limits())
        if limits.derived and j in frozen:
            # Its parts may then move only in ways that leave it as it is.
            limits &= Limits(max_change=0)
        if limits.derived or j in frozen or not _is_varied(field, varied):
            limits &= Limits(mutable=False)
        known = value_counts[j].without(limits.special)
        pricing = _pricing(field, known, limits, weights.get(j, 1.0), scale)
        features.append(_feature(field, known, training, limits, applied[j], pricing))
    return FeatureSpace(
        tuple(features),
        overshoot=rules.overshoot,
        max_burden=rules.max_burden if rules.cost == "percentile" else None,
        max_features=rules.max_features,
    )


def permitted(argument: str, ranges: Any, training: Training) -> Iterator[tuple[str, str, Any]]:
    """DiCE's `permitted_range`, in the form of `Rules.on_features`."""
    if not isinstance(ranges, Mapping | None):
        raise InputError(f"{argument}={ranges!r} cannot be used. Give a dict.")
    for name, values in (ranges or {}).items():
        kind = "permitted_range" if name in training.continuous else "permitted_values"
        check = KINDS[kind].check
        assert check is not None
        yield name, kind, check(f"{argument}[{name!r}]", values)


def varied_names(features_to_vary: Any) -> str | tuple[str, ...]:
    """`features_to_vary` as a tuple of names, or "all"."""
    if isinstance(features_to_vary, str) and features_to_vary == "all":
        return "all"
    return as_names("features_to_vary", features_to_vary)


def _is_varied(field: Field, varied: str | tuple[str, ...]) -> bool:
    if isinstance(varied, str) or field.name in varied:
        return True
    left_out = [column for column in field.columns if column not in varied]
    if 0 < len(left_out) < len(field.columns):
        raise InputError(
            f"features_to_vary leaves out {left_out}, but rules.one_hot makes "
            f"{list(field.columns)} one feature. List all of them or none, and limit "
            "its values with rules.allowed_values."
        )
    return not left_out


def _is_categorical(field: Field) -> bool:
    return not isinstance(field, Number) and not field.ranked


def _applied(argument: str, name: str, kind: str, value: Any, field: Field) -> _Applied:
    """A rule's limits on its feature, or an error if it does not suit the feature."""
    if KINDS[kind].needs == "order" and _is_categorical(field):
        raise InputError(
            f"{argument} names {name!r}, a category with no order. Give its order in "
            "rules.ordinal, or limit it with rules.allowed_values."
        )
    if KINDS[kind].needs == "number" and not isinstance(field, Number):
        raise InputError(
            f"{argument} names {field.name!r}, which is not numeric. List it in "
            "continuous_features, or limit it with rules.allowed_values."
        )
    subject = Subject(f"{argument}[{name!r}]", name, field)
    return _Applied(
        f"{subject.argument}={list(value) if isinstance(value, tuple) else value}",
        Rule.of(str(field.name), kind, value),
        KINDS[kind].limits(value, subject),
    )


def _pricing(
    field: Field, known: ValueCounts, limits: Limits, weight: float, scale: _Scale
) -> Cost:
    if limits.derived:
        return FREE
    if _is_categorical(field):
        return CategoryCost(weight * scale.category)
    ordinary: Cost
    if scale.by_percentile and len(known.values):
        ordinary = PercentileCost.of(known.values, weight, known.counts)
    else:
        span = float(np.ptp(known.values)) if len(known.values) else 0
        ordinary = RangeCost(weight * scale.whole_range / (span or 1))
    if limits.special:
        return SpecialValueCost(ordinary, limits.special, weight * scale.category)
    return ordinary


def _feature(
    field: Field,
    known: ValueCounts,
    training: Training,
    limits: Limits,
    rules: Sequence[_Applied],
    pricing: Cost,
) -> Feature:
    """The feature that the rules leave, or an error if they leave it no value."""
    if not len(known.values):
        known, limits = ValueCounts.of(np.zeros(1)), replace(limits, mutable=False)
    seen, is_number = known.values, isinstance(field, Number)
    stated = training.decimals.get(field.name)
    decimals, unrounded, discrete = stated or 0, False, not is_number
    if is_number and stated is None:
        written = ValueCounts(as_written(seen), known.counts) if limits.derived else known
        decimals, unrounded = written.precision
        if training.has_rows and not limits.picks_values and not limits.derived:
            discrete = is_discrete(seen, known.counts, decimals)
    if not is_number:
        limits &= Limits(values=seen)
    elif discrete:
        limits &= Limits(values=np.union1d(seen, [e for e in limits.required if np.isfinite(e)]))
    if (step := limits.step) is not None and not unrounded:
        # The multiples of the step that the data's precision can write.
        limits = replace(limits, step=step * (step * Fraction(10) ** decimals).denominator)
    # An explicit bound replaces the training range on its side, as in DiCE.
    low, high = limits.required
    kept = np.linspace(0, len(seen) - 1, min(len(seen), _TRAINED_VALUES_KEPT)).astype(np.intp)
    feature = Feature(
        name=field.name,
        categorical=_is_categorical(field),
        low=low if np.isfinite(low) else min(seen[0], high),
        high=high if np.isfinite(high) else max(seen[-1], low),
        pricing=pricing,
        trained=seen[kept],
        coded=not is_number,
        decimals=decimals,
        unrounded=unrounded and not limits.picks_values,
        discrete=discrete,
        rules=tuple((one.rule, one.limits) for one in rules),
        **vars(limits),
    )
    low, high, values = _grid_of(feature)
    if low <= high:
        if feature.step is not None and values is None:
            lowest, highest, _ = _grid_of(feature.without_step)
            ends = float(min(low, lowest)), float(max(high, highest))
            feature = replace(feature, ends_without_step=ends)
        return replace(feature, low=float(low), high=float(high), values=values)
    if sources := [r.source for r in rules if r.limits.picks_values or r.limits.is_bounded]:
        raise InputError(
            f"No value of {field.name!r} meets {' and '.join(sources)} at the data's "
            "precision. Give ranges as (low, high), and widen or drop one."
        )
    return replace(feature, mutable=False, values=None)


def _grid_of(feature: Feature) -> tuple[float, float, FloatArray | None]:
    """The lowest and highest value that obeys every limit, and all of them if they are listed."""
    if (values := feature.values) is not None:
        if feature.step is not None:
            values = values[[Fraction(f"{v:.15g}") % feature.step == 0 for v in values]]
        is_inside = (values >= feature.required[0]) & (values <= feature.required[1])
        values = values[is_inside & ~feature.is_special(values)]
        return values.min(initial=np.inf), values.max(initial=-np.inf), values
    low, high = np.array([[feature.low], [feature.high]])
    if not feature.unrounded and low <= high:
        low, high = map(feature.value_at, feature.index_span(low, high))
    low, high = feature.without_special_ends(low, high)
    return low[0], high[0], None
