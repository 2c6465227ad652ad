"""What DiCE's `desired_class`, `desired_range` and `stopping_threshold` ask for."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError, some
from cf_fairness_plugin._core.arrays import IntArray
from cf_fairness_plugin._core.checks import check_number
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem
from cf_fairness_plugin._rules.rules import as_ends


def read_targets(
    problem: Problem, desired_class: Any, desired_range: Any, threshold: float | None
) -> list[tuple[Model, IntArray]]:
    """A scorer for each outcome that is wanted, with the rows that want it."""
    model, everyone = problem.model, np.arange(len(problem.predicted))
    if model.is_regressor:
        return [(problem.aimed_at(read_range(desired_range)), everyone)]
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
    else:
        wanted = np.full(len(everyone), _class(problem, desired_class))
    return [(problem.aimed_at(int(c), threshold), everyone[wanted == c]) for c in np.unique(wanted)]


def read_range(desired_range: Any) -> tuple[float, float]:
    """The ends of `desired_range`, where None leaves a side open."""
    low, high = as_ends("desired_range", desired_range)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    for end in (low, high):
        check_number("An end of desired_range", end, -np.inf, np.inf)
    return float(low), float(high)


def _class(problem: Problem, desired: Any) -> int:
    classes = problem.model.classes
    if not isinstance(desired, Integral) or isinstance(desired, bool):
        return problem.class_of("desired_class", desired)
    if not 0 <= int(desired) < len(classes):
        raise InputError(
            f"desired_class={desired} is out of range. As in DiCE, an integer is a position in "
            f"the model's classes [{some(classes)}]: give 0 to {len(classes) - 1}."
        )
    return int(desired)
