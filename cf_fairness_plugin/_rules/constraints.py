"""Merge `Rules` with DiCE's own constraints into one feature space."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.checks import as_names
from cf_fairness_plugin._rules.cost import FREE, CategoryCost, Cost, PercentileCost, RangeCost
from cf_fairness_plugin._rules.draft import Draft
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.training import Training

_OTHER_CATEGORY = 0.5
"""Under the percentile cost. It is what flipping a number between 0 and 1 costs."""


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
        Draft(field, values, field.name in rules.ordinal, training.decimals.get(field.name))
        for field, values in zip(codec.fields, rows.T, strict=True)
    ]

    def draft(argument: str, name: str) -> Draft:
        return drafts[codec.field_of(argument, name)]

    for position in frozen:
        drafts[position].mutable = False
    for name in rules.derived:
        draft("rules.derived", name).derive(name)
    for kind, direction in (("increase_only", 1), ("decrease_only", -1)):
        for name in getattr(rules, kind):
            draft(f"rules.{kind}", name).ordered(f"rules.{kind}", name).direction = direction
    for name, far in rules.max_change.items():
        draft("rules.max_change", name).ordered("rules.max_change", name).limit(far)
    for name, share in rules.max_relative_change.items():
        draft("rules.max_relative_change", name).numeric(
            "rules.max_relative_change"
        ).max_relative_change = share
    for name, step in rules.steps.items():
        draft("rules.steps", name).numeric("rules.steps").step_by(step)
    for name, values in rules.special_values.items():
        draft("rules.special_values", name).reserve(f"rules.special_values[{name!r}]", values)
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

    categorical = sum(one.categorical for one in drafts) / len(drafts)
    features = (
        one.feature(_pricing(one, rules.cost, categorical, training.has_rows), training.has_rows)
        for one in drafts
    )
    return FeatureSpace(
        tuple(features),
        overshoot=rules.overshoot,
        max_burden=rules.max_burden if rules.cost == "percentile" else None,
        max_features=rules.max_features,
    )


def _pricing(draft: Draft, cost: str, categorical: float, has_rows: bool) -> Cost:
    """One feature's cost. `categorical` is the share of the features that are categories."""
    if draft.derived:
        return FREE
    if draft.categorical:
        return CategoryCost(draft.weight * (categorical if cost == "range" else _OTHER_CATEGORY))
    if cost == "percentile" and has_rows and len(draft.known):
        return PercentileCost.of(draft.known, draft.weight)
    span = float(np.ptp(draft.known)) if len(draft.known) else 0
    return RangeCost(draft.weight * (1 - categorical if cost == "range" else 1) / (span or 1))


def varied_names(features_to_vary: Any) -> str | tuple[str, ...]:
    """`features_to_vary` as a tuple of names, or "all"."""
    if isinstance(features_to_vary, str) and features_to_vary == "all":
        return "all"
    return as_names("features_to_vary", features_to_vary)
