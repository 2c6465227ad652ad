"""Measure effort as a count of changes (Stefanache and Visovan, 2022) in place of burden."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from cf_fairness_adapters.errors import InputError, check_number
from cf_fairness_adapters.fields import Number
from cf_fairness_plugin.core.space import FeatureSpace
from cf_fairness_plugin.engine.problem import Encoded


def counting_changes(encoded: Encoded, steps: Mapping[str, float] | None) -> Encoded:
    """One change for each category, and for each step of a number. A part of a step is one."""
    if not isinstance(steps, Mapping | None):
        raise InputError(f"steps={steps!r} cannot be used. Give a dict of feature: step size.")
    steps = steps or {}
    for name, step in steps.items():
        check_number(f"steps[{name!r}]", step, 1e-100, 1e100)
        if not isinstance(encoded.codec.fields[encoded.codec.field_of("steps", name)], Number):
            raise InputError(f"steps names {name!r}, which is not numeric. Leave it out.")
    features = []
    for feature in encoded.space.features:
        whole = feature.decimals == 0 and not feature.unrounded
        if feature.mutable and not whole and feature.name not in steps:
            raise InputError(
                f"{feature.name!r} is not a whole number, so one change of it has no size. "
                f"State one, as in steps={{{feature.name!r}: "
                f"{(feature.high - feature.low) / 100:.1g}}}."
            )
        size = None if feature.categorical else float(steps.get(feature.name, 1))
        features.append(replace(feature, step=size, unit_cost=1 / (size or 1)))
    return replace(encoded, space=FeatureSpace(tuple(features)))
