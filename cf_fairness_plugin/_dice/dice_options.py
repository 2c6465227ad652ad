"""The options of DiCE's other methods, which are accepted so that existing calls keep working."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import check_number, suggestion
from cf_fairness_plugin._rules.rules import Rules

_DICES = (
    "algorithm categorical_penalty diversity_loss_type diversity_weight "
    "init_near_query_instance initialization learning_rate limit_steps_ls loss_converge_maxiter "
    "loss_diff_thres max_iter maxiterations min_iter optimizer project_iter proximity_weight "
    "sample_size sparsity_weight thresh tie_random yloss_type"
).split()
_UNSET = {
    "posthoc_sparsity_param": 0.1,
    "posthoc_sparsity_algorithm": "linear",
    "verbose": False,
    "feature_weights": "inverse_mad",
}
_HEEDED = (
    "random_seed desired_class desired_range permitted_range features_to_vary stopping_threshold"
).split()


def check_options(options: Mapping[str, Any], warned: set[str]) -> None:
    """Refuse an unknown option. Warn of those that have no effect, unless `warned` has them."""
    for name in options:
        if name not in _DICES and name not in _UNSET:
            raise InputError(
                f"generate_counterfactuals has no option {name!r}. "
                f"{suggestion(name, [*_HEEDED, *_UNSET, *_DICES])} "
                "The plugin's own options, such as rules and alpha, go to dice_ml.Dice."
            )
    idle = {
        name: f"{name}={value!r}"
        for name, value in options.items()
        if name not in {"feature_weights", *warned}
        and value is not None
        and (name not in _UNSET or value != _UNSET[name])
    }
    warned.update(idle)
    if idle:
        warnings.warn(
            f"This method has no use for {', '.join(idle.values())}, so that has no effect. It "
            "finds the least burden; to steer it, give dice_ml.Dice rules=cfp.Rules(...).",
            stacklevel=3,
        )


def weighted(rules: Rules, weights: Any, features: list[str]) -> Rules:
    """The rules, with DiCE's `feature_weights` as further factors on the burden."""
    if weights is None or (isinstance(weights, str) and weights == _UNSET["feature_weights"]):
        return rules
    if not isinstance(weights, Mapping):
        raise InputError(
            f"feature_weights={weights!r} cannot be used. Give a dict of feature: weight."
        )
    for name, weight in weights.items():
        if name not in features:
            raise InputError(
                f"feature_weights names {name!r}, which is not a feature. "
                f"{suggestion(name, features)}"
            )
        check_number(f"feature_weights[{name!r}]", weight, 1e-9, 1e100)
    own = {
        name: weight * rules.weights.get(name, 1)
        for name, weight in weights.items()
        if name not in rules.derived
    }
    return replace(rules, weights={**rules.weights, **own})
