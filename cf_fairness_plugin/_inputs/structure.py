"""Read the user's model as a function of the encoded features, for the exact search."""

from __future__ import annotations

from typing import Any

from cf_fairness_plugin._inputs.problem import Problem
from cf_fairness_plugin._inputs.scorer import ModelScorer


def read_structure(problem: Problem, scorer: ModelScorer) -> Any:
    """The model's structure, or None where it cannot be read."""
    return None
