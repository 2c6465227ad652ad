"""The lender's policy in an audit: its cut-off, its knock-out rules, and whom they decline."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._core.groups import Groups, key_index
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._prepare import Problem

_SCORE_NOISE = 1e-5
"""How far a probability may move with the size of the batch."""


def describe_policy(
    model: Model, rows: FloatArray, scores: FloatArray, accepted: BoolArray
) -> dict[str, Any]:
    """The fields of `AuditInfo` that state the policy, checked on some rows and their scores."""
    by_score = ~model.knocked_out(rows).any(axis=1)
    cutoff, kind = _cutoff(model, scores[by_score], accepted[by_score])
    return {
        "model": model.name,
        "cutoff": cutoff,
        "cutoff_kind": None if cutoff is None else kind,
        "knockouts": dict(model.knockouts),
        "unfavorable_labels": [
            label for at, label in enumerate(model.classes) if at not in model.favorable
        ],
    }


def _cutoff(model: Model, scores: FloatArray, accepted: BoolArray) -> tuple[float | None, str]:
    """The model's own cut-off, or else a probability of one half if its decisions agree."""
    high_is_good = model.favorable == (1,)
    if not model.has_probabilities or len(model.classes) != 2:
        return model.cutoff, "score at least" if high_is_good else "score below"
    own = 0.5 if model.cutoff is None else model.cutoff
    below, above = scores[~accepted].max(initial=0), scores[accepted].min(initial=1)
    # A model's cut-off is on one class, which need not be the favourable one.
    cutoffs = (own, 1 - own) if high_is_good else (1 - own, own)
    fitting = (c for c in cutoffs if below - _SCORE_NOISE <= c <= above + _SCORE_NOISE)
    return next((round(cutoff, 12) for cutoff in fitting), None), "probability"


def count_knockouts(problem: Problem, groups: Groups) -> pd.DataFrame:
    """By (rule, feature, group): how many rows a rule declines, and how many it alone declines."""
    model = problem.model
    if not model.knockouts:
        return no_knockouts()
    applies = model.knocked_out(problem.rows)
    has_the_score = model.is_favorable(model.without_knockouts().predict(problem.rows))
    alone = applies & (has_the_score & (applies.sum(axis=1) == 1))[:, None]
    declined, only = (
        np.concatenate([groups.take(rows).sizes for rows in flags.T]) for flags in (applies, alone)
    )
    keys = [(rule, *key) for rule in model.knockouts for key in groups.keys]
    share = np.concatenate([groups.mean(1.0 * rows) for rows in applies.T])
    index = key_index(keys, ["rule", "feature", "group"])
    return pd.DataFrame({"n_declined": declined, "share": share, "n_only": only}, index)


def no_knockouts() -> pd.DataFrame:
    """The table of a model that has no knock-out rules."""
    index = pd.MultiIndex.from_tuples([], names=["rule", "feature", "group"])
    counts = np.zeros(0, dtype=np.int64)
    return pd.DataFrame({"n_declined": counts, "share": np.zeros(0), "n_only": counts}, index)
