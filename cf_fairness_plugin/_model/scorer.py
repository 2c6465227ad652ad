"""The user's model and one desired outcome, as functions of encoded points."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._model.model import UserModel
from cf_fairness_plugin._table.codec import Codec

# Small enough that Ctrl-C is soon heard, large enough to hide the cost of a call.
_CELLS_PER_CALL = 600_000
# A float32 network's output moves by this much with the size of the batch.
_NETWORK_NOISE = 1e-6


def in_batches(
    ask: Callable[[pd.DataFrame], NDArray[Any]], codec: Codec, points: FloatArray
) -> NDArray[Any]:
    """Ask about encoded points, in frames of bounded size."""
    size = max(2_000, _CELLS_PER_CALL // len(codec.columns))
    parts = [ask(codec.decode(points[at : at + size])) for at in range(0, len(points), size)]
    return np.concatenate(parts) if parts else np.zeros(0)


@dataclass(frozen=True)
class ModelScorer:
    """`target` is a position in the model's classes, or a regressor's (low, high)."""

    codec: Codec
    model: UserModel
    target: int | tuple[float, float]
    threshold: float | None = None
    """The least probability of the target, where the user asks for one."""

    def accepts(self, points: FloatArray) -> NDArray[np.bool_]:
        """Whether the model's own `predict` gives each point the desired outcome."""
        return in_batches(self._accepts, self.codec, points).astype(bool, copy=False)

    def margin(self, points: FloatArray) -> FloatArray:
        """A guide for the search that rises with acceptance. It never decides."""
        return in_batches(self._margin, self.codec, points)

    def score(self, points: FloatArray) -> FloatArray:
        """What to show a reader: the target's probability, a regressor's value, or the margin."""
        if self.model.is_regressor:
            return in_batches(self.model.predict, self.codec, points)
        if not self.model.has_probabilities:
            return self.margin(points)
        return in_batches(self._probability, self.codec, points)

    def _probability(self, frame: pd.DataFrame) -> FloatArray:
        scores = self.model.chances(frame)
        assert isinstance(self.target, int)
        return scores[:, self.target]

    def _accepts(self, frame: pd.DataFrame) -> NDArray[np.bool_]:
        if isinstance(self.target, tuple):
            return self._margin(frame) >= 0
        likely: Any = True
        if self.threshold is not None:
            likely = self._probability(frame.copy()) >= self.threshold
        if self.model.is_network:
            chosen = self._lead(self.model.probabilities(frame)) > _NETWORK_NOISE
        else:
            chosen = self.model.predict(frame) == self.target
        accepted: NDArray[np.bool_] = chosen & likely
        return accepted

    def _margin(self, frame: pd.DataFrame) -> FloatArray:
        if isinstance(self.target, tuple):
            values = self.model.predict(frame)
            inside: FloatArray = np.minimum(values - self.target[0], self.target[1] - values)
            return inside
        return self._lead(self.model.strengths(frame))

    def _lead(self, scores: FloatArray) -> FloatArray:
        assert isinstance(self.target, int)
        lead: FloatArray = scores[:, self.target] - np.delete(scores, self.target, axis=1).max(
            axis=1
        )
        return lead
