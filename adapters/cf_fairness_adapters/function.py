"""A function that scores frames, as both a `dice_ml.Model` and an estimator."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.model_interfaces.base_model import BaseModel
from numpy.typing import NDArray
from scipy.special import logit

from cf_fairness_adapters.errors import ModelError
from cf_fairness_adapters.estimators import ask_in_own_order, declared, is_a, is_regressor

_METHODS = ("predict", "predict_proba", "decision_function", "score")
_LEAST_PROBABILITY = 1e-12
"""Keeps log-odds finite."""


class FunctionModel(BaseModel):  # type: ignore[misc]
    """A function and its cut-off. Without `classes` it answers 0 or 1."""

    model_type = "classifier"

    def __init__(
        self,
        function: Callable[[pd.DataFrame], Any],
        cutoff: float,
        classes: tuple[Any, ...] | None,
    ) -> None:
        super().__init__(model=self, backend="sklearn")
        self.function, self.cutoff, self.classes = function, cutoff, classes
        self.classes_ = pd.Series(classes or (0, 1)).to_numpy()

    def predict(self, rows: pd.DataFrame) -> NDArray[Any]:
        """Each row's class."""
        labels: NDArray[Any] = self.classes_[(self.scores(rows) >= self.cutoff).astype(np.intp)]
        return labels

    @property
    def predict_proba(self) -> Callable[[pd.DataFrame], NDArray[np.float64]]:
        """Each class's probability. As in scikit-learn, a model that has none lacks the method."""
        if not self.gives_probabilities:
            raise AttributeError("This model's scores are not probabilities.")
        return self._probabilities

    def decision_function(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        """How far each score is above the cutoff, in log-odds if it is a probability."""
        scores = self.scores(rows)
        if not self.gives_probabilities:
            return scores - self.cutoff
        inside = np.clip(scores, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        lead: NDArray[np.float64] = logit(inside) - logit(self.cutoff) + (scores - inside)
        return lead

    def scores(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        """The function's score for each row."""
        output = _as_array(self._output(rows))
        shapes = [(len(rows),), (len(rows), 1), (len(rows), 2)]
        if output.dtype.kind not in "biuf" or output.shape not in shapes:
            raise ModelError(
                f"as_model's function returned {output.dtype} values of shape {output.shape} for "
                f"{len(rows):,} rows. It must return one number for each row, such as the "
                "probability of the favourable class. Of ONNX's outputs, return only that one."
            )
        own = output if output.ndim == 1 else output[:, -1]
        # As in the user's own `scores >= cutoff`, float32's 0.7 reaches a cutoff of 0.7.
        scores = np.where(own == self.cutoff, self.cutoff, own.astype(np.float64))
        if np.isnan(scores).any():
            raise ModelError(
                f"as_model's function returned NaN for {np.isnan(scores).sum():,} of {len(rows):,} "
                "rows. Make it answer for every row that the rules allow."
            )
        return scores

    @property
    def owner(self) -> Any:
        """The fitted model whose own method the function is, or None."""
        owner, name = declared(self.function, "__self__"), declared(self.function, "__name__")
        return owner if name in _METHODS and declared(owner, name) == self.function else None

    @property
    def gives_probabilities(self) -> bool:
        """Whether the scores count as probabilities, as a cut-off between 0 and 1 suggests."""
        owner = self.owner
        is_raw = owner is not None and self.function.__name__ == "decision_function"
        is_points = is_a(owner, "optbinning", "Scorecard") and self.function.__name__ == "score"
        return 0 < self.cutoff < 1 and not (is_raw or is_points or is_regressor(owner))

    def _probabilities(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        high = np.clip(self.scores(rows), 0, 1)
        return np.column_stack([1 - high, high])

    def _output(self, rows: pd.DataFrame) -> Any:
        """A fitted model's own method gets its own columns, since Boosters go by position."""
        method = self.function.func if isinstance(self.function, partial) else self.function
        owner = getattr(method, "__self__", None)
        if is_a(owner, "xgboost", "Booster") and method.__name__ == "predict":
            from xgboost import DMatrix

            return ask_in_own_order(
                owner, lambda own: self.function(DMatrix(own, enable_categorical=True)), rows
            )
        return ask_in_own_order(owner, self.function, rows)


def _as_array(output: Any) -> NDArray[Any]:
    """Numbers in whatever holds them, such as ONNX's one dict of probabilities for each row."""
    array = np.atleast_1d(np.asarray(output, dtype=object if isinstance(output, list) else None))
    if array.dtype != object or array.ndim > 2:
        return array
    if any(isinstance(cell, list | np.ndarray) for cell in array.flat[:1]):
        return array
    table: NDArray[Any] = pd.DataFrame(array.tolist()).infer_objects().to_numpy()
    return table
