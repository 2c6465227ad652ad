"""Measure effort as a count of changes (Stefanache and Visovan, 2022) in place of burden."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import check_number
from cf_fairness_plugin._rules.cost import CategoryCost, Cost, SpecialValueCost, StepCost
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.fields import Number


def counting_changes(
    space: FeatureSpace, codec: Codec, steps: Mapping[str, float] | None
) -> FeatureSpace:
    """One change for each category, and for each step of a number. A part of a step is one."""
    if not isinstance(steps, Mapping | None):
        raise InputError(f"steps={steps!r} cannot be used. Give a dict of feature: step size.")
    steps = steps or {}
    for name, step in steps.items():
        check_number(f"steps[{name!r}]", step, 1e-100, 1e100)
        if not isinstance(codec.fields[codec.field_of("steps", name)], Number):
            raise InputError(f"steps names {name!r}, which is not numeric. Leave it out.")
    if unstated := nominal_steps(space, steps):
        raise InputError(
            f"steps has no size for one change of {', '.join(map(repr, unstated))}, whose values "
            f"are not whole numbers. State one, as in steps={unstated}."
        )
    features = []
    for feature in space.features:
        pricing: Cost = StepCost(float(steps.get(feature.name, feature.step or 1)))
        if feature.special:
            pricing = SpecialValueCost(pricing, feature.special, 1.0)
        if feature.categorical or feature.derived:
            pricing = CategoryCost(float(not feature.derived))
        features.append(replace(feature, pricing=pricing))
    return replace(space, features=tuple(features))


def nominal_steps(space: FeatureSpace, steps: Mapping[str, float] | None) -> dict[str, float]:
    """About a hundredth of the range, for each feature that needs a step and has none."""
    return {
        feature.name: _hundredth(feature)
        for feature in space.features
        if _needs_step(feature) and feature.name not in (steps or {})
    }


def _needs_step(feature: Feature) -> bool:
    return feature.mutable and feature.step is None and (feature.decimals != 0 or feature.unrounded)


def _hundredth(feature: Feature) -> float:
    return float(f"{(feature.high - feature.low) / 100 or 1:.1g}")
