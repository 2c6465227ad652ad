"""Read the options of DiCE's call: the desired outcome, and those meant for its other methods."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError, some
from cf_fairness_plugin._core.arrays import IntArray
from cf_fairness_plugin._core.checks import check_number, suggestion
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.kinds import as_ends
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._table.labels import positions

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


def read_targets(
    problem: Problem, desired_class: Any, desired_range: Any, threshold: float | None
) -> tuple[Problem, list[tuple[Model, IntArray]]]:
    """A scorer for each outcome that is wanted, with the rows that want it.

    The problem comes back too, since a named class decides which class a knock-out gives.
    """
    model, everyone = problem.model, np.arange(len(problem.predicted))
    if model.is_regressor:
        return problem, [(problem.model_with_target(read_range(desired_range)), everyone)]
    if threshold is not None and not model.has_probabilities:
        if threshold != 0.5:
            raise InputError(
                f"stopping_threshold={threshold} needs probabilities, but model has no "
                "predict_proba. Leave it out, or wrap the model in CalibratedClassifierCV."
            )
        threshold = None
    if isinstance(desired_class, str) and desired_class == "opposite":
        if len(model.classes) != 2:
            raise InputError(
                f"desired_class='opposite' needs two classes, but the model has "
                f"[{some(model.classes)}]. Name the one that you want; for a regressor, set "
                "model_type='regressor'."
            )
        wanted = 1 - problem.predicted
        return problem, [
            (problem.model_with_target(int(c), threshold), everyone[wanted == c])
            for c in np.unique(wanted)
        ]
    target = model.target_of("desired_class", desired_class, lambda _, one: _class(problem, one))
    problem = problem.with_target(target, threshold)
    return problem, [(problem.model, everyone)]


def read_range(desired_range: Any) -> tuple[float, float]:
    """The ends of `desired_range`, where None leaves a side open."""
    low, high = as_ends("desired_range", desired_range)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    for end in (low, high):
        check_number("An end of desired_range", end, -np.inf, np.inf)
    return float(low), float(high)


def _class(problem: Problem, desired: Any) -> int:
    """The position of the desired class. As in DiCE, an integer is a position itself."""
    classes = problem.model.classes
    if not isinstance(desired, Integral) or isinstance(desired, bool):
        return problem.class_of("desired_class", desired)
    position, as_label = int(desired), int(positions(np.array([desired]), classes)[0])
    if not 0 <= position < len(classes):
        if as_label >= 0:
            return as_label
        raise InputError(
            f"desired_class={desired} is out of range. As in DiCE, an integer is a position in "
            f"the model's classes [{some(classes)}]: give 0 to {len(classes) - 1}."
        )
    if as_label >= 0 and as_label != position:
        label, other = classes[as_label], classes[position]
        raise InputError(
            f"desired_class={desired} is ambiguous among the model's classes [{some(classes)}]. "
            f"It is the label {label!r}, but DiCE takes an integer for a position, and the class "
            f"at position {position} is {other!r}. Give the label as text: "
            f"desired_class={str(label)!r} or desired_class={str(other)!r}."
        )
    return position
