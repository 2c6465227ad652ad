"""The scale on which SHAP context explains a model."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from cf_fairness_plugin._core.arrays import FloatArray, unique_rows
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem

_ROWS_PROBED = 5_000


def scale_of(
    scorer: Model, output: str, problem: Problem
) -> tuple[Callable[[FloatArray], FloatArray], str]:
    """The score for `output`, and the words for it."""
    if scorer.is_regressor:
        return scorer.score, "value"
    if not scorer.has_probabilities:
        return scorer.score, "decision value of the desired outcome"
    if output == "probability":
        return scorer.score, "probability of the desired outcome"

    words = "log-odds of the desired outcome"
    rows = unique_rows(np.vstack([problem.rows, problem.training_rows]))
    rows = rows[:: -(-len(rows) // _ROWS_PROBED)]
    seen = scorer.score(rows)
    # A logistic model's margin is its log-odds, and stays exact where a probability rounds to 1.
    if np.allclose(expit(scorer.margin(rows)), seen, rtol=1e-6, atol=1e-12):
        return scorer.margin, words
    doubt = np.minimum(seen, 1 - seen)
    edge = max(float(doubt[doubt > 0].min(initial=0.01)) / 2, 1e-15)

    def log_odds(points: FloatArray) -> FloatArray:
        p = scorer.score(points)
        values: FloatArray = logit(np.select([p <= 0, p >= 1], [edge, 1 - edge], p))
        return values

    return log_odds, f"{words}, with a probability of 0 or 1 moved inwards by {edge:.2g}"
