"""Say which model, policy and data an audit was of, without showing any row."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_adapters.errors import ModelError
from cf_fairness_plugin._advice.advice import row_hashes
from cf_fairness_plugin._audit.population import Population
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, row_keys
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._stats.uncertainty import Statistic

# Enough rows to tell two models apart and to check a cut-off, and few enough to cost nothing.
_SCORED_ROWS = 2_000
# The digits of a score that the size of a batch leaves alone.
_SCORE_DIGITS = 5
# The digits of a weight that scaling all weights leaves alone.
_CELL_DIGITS = 7
# How far a probability may move with the size of the batch.
_SCORE_NOISE = 1e-5


class Identity(NamedTuple):
    """Which model and data an audit was of."""

    info: dict[str, Any]
    """The fields of `AuditInfo` that describe them."""
    check_unchanged: Callable[[], None]
    """Raises after a refit in place, even one that leaves all the advice valid."""


def identify(population: Population) -> Identity:
    """The identity of this population's model and data, as they are now."""
    model, labels, groups = population.model, population.true_class, population.groups
    accepted, known = population.accepted, labels >= 0
    features = row_hashes(population, population.rows)
    # These rows do not depend on the table's order.
    scored = np.argsort(features, kind="stable")[:_SCORED_ROWS]
    scores = model.score(population.rows[scored])
    fingerprint = _digest(np.append(scores.round(_SCORE_DIGITS) + 0, accepted[scored]))
    names = pd.util.hash_array(np.array([f"{f}={label}" for f, label in groups.keys], dtype=object))
    whole = pd.DataFrame(
        {"row": features, "groups": names[groups.member].sum(axis=1), "label": labels}
    )
    if groups.chance is not None or groups.weight is not None:
        whole["cells"] = row_keys(groups.cells.round(_CELL_DIGITS))
    right = np.where(known, accepted == model.is_favorable(labels), np.nan)
    accuracy = Statistic.mean(right, groups.weight).value
    training = row_hashes(population, population.training_rows)
    info = {
        **_describe_policy(model, population.rows[scored], scores, accepted[scored]),
        "accuracy": None if np.isnan(accuracy) else accuracy,
        "n_labelled": int(known.sum()),
        "n_labelled_rejected": int((known & ~accepted).sum()),
        "n_training": len(training),
        "model_fingerprint": fingerprint,
        "table_fingerprint": _digest(np.sort(pd.util.hash_pandas_object(whole, index=False))),
        "training_fingerprint": _digest(np.sort(training)) if len(training) else None,
    }
    return Identity(info, partial(_check_unchanged, population, scored, scores))


def _describe_policy(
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


def _check_unchanged(population: Population, scored: IntArray, scores: FloatArray) -> None:
    model, rows = population.model, population.rows
    is_same = np.array_equal(model.predict(rows), population.predicted) and np.allclose(
        model.score(rows[scored]), scores, _SCORE_NOISE, _SCORE_NOISE, equal_nan=True
    )
    if not is_same:
        raise ModelError(
            "The model's answers have changed since this audit, so new results would not be of "
            "the same model. Run cfp.audit again."
        )


def _digest(values: NDArray[Any]) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]
