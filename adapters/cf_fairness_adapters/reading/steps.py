"""Follow each column through scikit-learn's transformers.

Steps are known by their type, since a proof must not rest on a sample of their outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.estimators import declared, steps_of
from cf_fairness_adapters.reading.binned import bin_edges, binnings_of, is_numeric
from cf_fairness_adapters.reading.forms import Floats, Input, Unreadable, kind_of

Inputs = list[Input]

_EVERYWHERE = (np.arcsinh, np.cbrt, np.exp, np.expm1, np.tanh, np.arctan, np.negative)
_ABOVE_A_FLOOR = (np.log, np.log1p, np.log2, np.log10, np.sqrt)
_LIBRARIES = {
    "Pipeline": ("sklearn", "imblearn"),
    "BinningProcess": ("optbinning",),
    "LeaveOut": ("cf_fairness_adapters",),
}
"""Where the steps come from that are not scikit-learn's alone."""


def trace(step: Any, inputs: Inputs) -> Inputs:
    """How each output of a fitted step depends on the user's columns."""
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return inputs
    if isinstance(step, str):
        return []
    library, _, name = kind_of(step).partition(".")
    if name not in _STEPS or library not in _LIBRARIES.get(name, ("sklearn",)):
        raise Unreadable(f"its step {name} is not known to treat each column on its own")
    if (declared(step, "n_features_in_") or len(inputs)) != len(inputs):
        raise Unreadable(f"its step {name} was fitted on other columns than it is given")
    return [replace(one, name=None) for one in _STEPS[name](step, inputs)]


def unordered(one: Input) -> Input:
    """Any function of this input."""
    return replace(one, monotone=False, line=None)


def as_categories(one: Input, numbers: Floats | None) -> Input:
    """Any function of this input that is constant between `numbers`, if those are known."""
    # A single number would be missed if a step had rounded it on the way.
    return unordered(_stepped(one, numbers) if numbers is not None and one.line == (1, 0) else one)


def _curved(one: Input) -> Input:
    return replace(one, line=None)


def _stepped(one: Input, edges: Any) -> Input:
    """A rising function of this input that is constant between `edges`."""
    if one.line is None or one.line[0] == 0:
        return _curved(one)
    return replace(one, line=None, knots=(np.asarray(edges, float) - one.line[1]) / one.line[0])


def _scaled(inputs: Inputs, centre: Any, scale: Any) -> Inputs:
    centre = np.broadcast_to(0.0 if centre is None else centre, len(inputs))
    scale = np.broadcast_to(1.0 if scale is None else scale, len(inputs))
    return [
        one if one.line is None else replace(one, line=(one.line[0] / s, (one.line[1] - c) / s))
        for one, c, s in zip(inputs, centre, scale, strict=True)
    ]


def _clipped(step: Any, inputs: Inputs) -> Inputs:
    return list(map(_curved, inputs)) if getattr(step, "clip", False) else inputs


def _spread(inputs: Inputs, widths: Iterable[int]) -> Inputs:
    return [unordered(one) for one, n in zip(inputs, widths, strict=True) for _ in range(n)]


def _pipeline(step: Any, inputs: Inputs) -> Inputs:
    for inner in steps_of(step):
        inputs = trace(inner, inputs)
    return inputs


def _side_by_side(step: Any, parts: Iterable[tuple[Any, Inputs]]) -> Inputs:
    outputs = [one for inner, inputs in parts if inputs for one in trace(inner, inputs)]
    return list(map(_curved, outputs)) if step.transformer_weights else outputs


def _columns(step: Any, inputs: Inputs) -> Inputs:
    chosen = step._transformer_to_input_indices
    parts = ((inner, [inputs[at] for at in chosen[name]]) for name, inner, _ in step.transformers_)
    return _side_by_side(step, parts)


def _function(step: Any, inputs: Inputs) -> Inputs:
    if step.func is None:
        return inputs
    partial = any(step.func is known for known in _ABOVE_A_FLOOR)
    if step.kw_args or not (partial or any(step.func is known for known in _EVERYWHERE)):
        name = getattr(step.func, "__name__", "function")
        raise Unreadable(f"its step {name} is not known to treat each column on its own")
    return [replace(_curved(one), partial=one.partial or partial) for one in inputs]


def _imputer(step: Any, inputs: Inputs) -> Inputs:
    # Filling in a code such as -1, or the NaN of a logarithm, breaks the order of the values.
    by_code = not pd.isna(step.missing_values)
    inputs = [unordered(one) if by_code or one.partial else one for one in inputs]
    if hasattr(step, "features_"):
        return [_curved(inputs[at]) for at in step.features_]
    dropped = len(step.get_feature_names_out()) < len(inputs) + _flag_count(step)
    kept = [
        one
        for one, filling in zip(inputs, step.statistics_, strict=True)
        if not (dropped and pd.isna(filling))
    ]
    return kept + (_imputer(step.indicator_, inputs) if step.add_indicator else [])


def _flag_count(imputer: Any) -> int:
    return len(imputer.indicator_.features_) if imputer.add_indicator else 0


def _bins(step: Any, inputs: Inputs) -> Inputs:
    binned = [_stepped(one, at[1:-1]) for one, at in zip(inputs, step.bin_edges_, strict=True)]
    return binned if step.encode == "ordinal" else _spread(binned, step.n_bins_)


def _optimal_bins(step: Any, inputs: Inputs) -> Inputs:
    """optbinning picks its variables from a frame by name, and from an array by position."""
    named = {one.name: one for one in inputs}
    if not set(step.get_support(names=True)) <= set(named):
        named = dict(zip(step.variable_names, inputs, strict=True))
    return [
        as_categories(named[name], bin_edges(binning) if is_numeric(binning) else None)
        for name, binning in binnings_of(step).items()
    ]


def _target(step: Any, inputs: Inputs) -> Inputs:
    width = len(step.classes_) if step.target_type_ == "multiclass" else 1
    return _spread(inputs, [width] * len(inputs))


def _left_out(step: Any, inputs: Inputs) -> Inputs:
    constant = set(step.positions)
    return [
        replace(one, line=None, knots=np.zeros(0)) if at in constant else one
        for at, one in enumerate(inputs)
    ]


def _selected(step: Any, inputs: Inputs) -> Inputs:
    return [inputs[at] for at in step.get_support(indices=True)]


_STEPS: dict[str, Callable[[Any, Inputs], Inputs]] = {
    "Pipeline": _pipeline,
    "FrozenEstimator": lambda step, inputs: trace(step.estimator, inputs),
    "ColumnTransformer": _columns,
    "FeatureUnion": lambda step, inputs: _side_by_side(
        step, ((inner, inputs) for _, inner in step.transformer_list)
    ),
    "FunctionTransformer": _function,
    "LeaveOut": _left_out,
    "StandardScaler": lambda step, inputs: _scaled(
        inputs, step.mean_ if step.with_mean else None, step.scale_
    ),
    "RobustScaler": lambda step, inputs: _scaled(inputs, step.center_, step.scale_),
    "MaxAbsScaler": lambda step, inputs: _clipped(step, _scaled(inputs, None, step.scale_)),
    "MinMaxScaler": lambda step, inputs: _clipped(
        step, _scaled(inputs, -step.min_ / step.scale_, 1 / step.scale_)
    ),
    "PowerTransformer": lambda _, inputs: list(map(_curved, inputs)),
    "QuantileTransformer": lambda _, inputs: list(map(_curved, inputs)),
    "SimpleImputer": _imputer,
    "MissingIndicator": _imputer,
    "KBinsDiscretizer": _bins,
    "BinningProcess": _optimal_bins,
    "Binarizer": lambda step, inputs: [_stepped(one, [step.threshold]) for one in inputs],
    "OneHotEncoder": lambda step, inputs: _spread(inputs, step._n_features_outs),
    "OrdinalEncoder": lambda _, inputs: list(map(unordered, inputs)),
    "TargetEncoder": _target,
    "SplineTransformer": lambda step, inputs: _spread(
        inputs, [step.n_features_out_ // len(inputs)] * len(inputs)
    ),
    **dict.fromkeys(
        (
            "VarianceThreshold SelectKBest SelectPercentile SelectFromModel SelectFpr SelectFdr "
            "SelectFwe GenericUnivariateSelect RFE RFECV SequentialFeatureSelector"
        ).split(),
        _selected,
    ),
}
