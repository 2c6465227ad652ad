"""The user's model as classes and scores, with every answer checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from cf_fairness_adapters.errors import ModelError, plain, some
from cf_fairness_adapters.model import USE_AS_MODEL, HostModel
from cf_fairness_plugin._table.labels import in_order, positions

_NO_VOTES = 0.004
"""Stands for a probability of zero, which in a forest means few votes, not impossibility."""


class UserModel:
    """The user's model. Every failure, NaN included, becomes a `ModelError`.

    `model` must be loaded. `example` gives a new frame of rows that the model can read.
    """

    def __init__(self, model: Any, labels: pd.Series | None, example: Callable[[], pd.DataFrame]):
        self._host = host = HostModel(model)
        self.is_network, self.is_regressor = host.is_network, host.is_regressor
        self._has_labels = self._host.has("predict")
        self.has_probabilities = self.is_network or self._host.has("predict_proba")
        if not (host.is_direct or self.is_network or self.is_regressor):
            self._try_own_output(example)
        self.classes: tuple[Any, ...] = () if self.is_regressor else self._classes(labels, example)

    @property
    def estimator(self) -> Any:
        """The fitted estimator or native Booster, if frames go straight to it, or else None."""
        return self._host.estimator

    @property
    def cutoff_on_output(self) -> float | None:
        """For a function: the output from which it gives its second class."""
        return self._host.cutoff_on_output

    @property
    def name(self) -> str:
        """What to call the model in a report."""
        return self._host.name

    @property
    def cutoff(self) -> float | None:
        """The probability from which the model gives its positive class, where it declares one."""
        return self._host.cutoff

    @property
    def answers_by_position(self) -> bool:
        """Whether the model is a function whose high scores are taken to mean the last class."""
        return self._host.answers_by_position and not self.is_regressor

    def columns(self, given: Sequence[str]) -> list[str]:
        """Those of the `given` columns that `estimator` gets, in its order."""
        return self._host.columns(given)

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        """Each row's position in `classes`, or a regressor's value."""
        if self.is_regressor:
            return self._numbers("predict", frame).reshape(len(frame))
        if self.has_probabilities and not self._has_labels:
            best: NDArray[np.intp] = self.probabilities(frame).argmax(axis=1)
            return best
        labels = self._call("predict", frame).reshape(-1)
        found = positions(labels, (0, 1) if self.answers_by_position else self.classes)
        if len(found) != len(frame) or (found < 0).any():
            raise ModelError(
                f"model's predict returned {plain(labels[np.argmin(found)])!r} among "
                f"{len(found):,} answers for {len(frame):,} rows. It must return one of "
                f"[{some(self.classes)}] for each row; for a regressor, set model_type='regressor'."
                f" {USE_AS_MODEL}"
            )
        return found

    def probabilities(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """One column for each class. A network's per-class outputs are taken as they come."""
        output = self._numbers("predict_proba", frame)
        if output.shape[1] > 1:
            return output
        if ((output < 0) | (output > 1)).any():
            raise ModelError(
                f"model returned {output.flat[np.abs(output - 0.5).argmax()]:g}, but a "
                "classifier's single output must be a probability. End the network with a sigmoid."
            )
        return np.hstack([1 - output, output])

    def chances(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """`probabilities`, with a network's raw outputs scaled to add up to 1."""
        scores = self.probabilities(frame)
        return softmax(scores, axis=1) if self._are_raw(scores) else scores

    def strengths(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """One column for each class, on the scale where features add up best: log-odds."""
        if len(self.classes) == 2 and self._host.has("decision_function"):
            half = self._numbers("decision_function", frame) / 2
            return np.hstack([-half, half]) if half.shape[1] == 1 else 2 * half
        if self.has_probabilities:
            scores = self.probabilities(frame)
            if self._are_raw(scores):
                return scores
            return np.log(np.where(scores > 0, scores, _NO_VOTES))
        if self._host.has("decision_function"):
            scores = self._numbers("decision_function", frame)
            if scores.shape[1] == len(self.classes):
                return scores
        votes: NDArray[np.float64] = np.eye(len(self.classes))[self.predict(frame)]
        return votes

    def _are_raw(self, scores: NDArray[np.float64]) -> bool:
        return self.is_network and not np.allclose(scores.sum(axis=1), 1, atol=1e-3)

    def _try_own_output(self, example: Callable[[], pd.DataFrame]) -> None:
        """Learn what the user's `get_output` gives, since it may lack or ignore `model_score`."""
        self._has_labels, answers = True, {}
        for method in ("predict_proba", "predict"):
            with suppress(ModelError):
                answers[method] = self._call(method, example())
        scores, labels = answers.get("predict_proba"), answers.get("predict")
        if scores is not None:
            self.has_probabilities = scores.dtype.kind == "f" or scores.size > len(scores)
        self._has_labels = (
            labels is not None
            and labels.size == len(labels)
            and (scores is None or not np.array_equal(labels, scores))
        )

    def _classes(self, labels: pd.Series | None, example: Callable[[], pd.DataFrame]) -> Any:
        if (declared := self._host.classes) is not None:
            return declared
        seen = [] if labels is None else in_order(labels.dropna().unique())
        if self.answers_by_position:
            return tuple(seen) if len(seen) == 2 else (0, 1)
        count = self.probabilities(example()).shape[1] if self.has_probabilities else len(seen)
        return tuple(seen if len(seen) == count > 1 else range(max(count, 2)))

    def _numbers(self, method: str, frame: pd.DataFrame) -> NDArray[np.float64]:
        output = self._call(method, frame)
        if output.dtype.kind not in "biuf" or output.shape[:1] != (len(frame),):
            raise ModelError(
                f"model's {method} returned {output.dtype} values of shape {output.shape} for "
                f"{len(frame):,} rows. It must return numbers for each row."
            )
        numbers = output.astype(np.float64, copy=False).reshape(len(frame), -1)
        if np.isnan(numbers).any():
            raise ModelError(
                f"model returned NaN for {np.isnan(numbers).any(axis=1).sum():,} of "
                f"{len(frame):,} rows. Make it answer for every row that the rules allow, "
                "or narrow them with Rules(bounds=...)."
            )
        return np.clip(numbers, -1e200, 1e200)

    def _call(self, method: str, frame: pd.DataFrame) -> NDArray[Any]:
        return self._host.call(
            method if self._has_labels or self._host.is_direct else "predict_proba", frame
        )
