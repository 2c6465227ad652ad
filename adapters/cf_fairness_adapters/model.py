"""Ask the model behind a `dice_ml.Model` about whole frames, whatever its back end."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.model_interfaces.base_model import BaseModel
from joblib import parallel_config
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.exceptions import NotFittedError

from cf_fairness_adapters.errors import InputError, ModelError, plain, some
from cf_fairness_adapters.labels import in_order, positions

_NETWORKS = ("PYT", "TF1", "TF2")
# What libraries call the columns of an array.
_DEFAULT_NAME = re.compile(r"(?:Column_|f|x)?(\d+)")


def prepared(model: Any, data: Any) -> Any:
    """A loaded copy of a `dice_ml.Model`, set up as DiCE's explainers set up the original."""
    check_model(model)
    model = copy.copy(model)
    model.transformer = copy.copy(model.transformer)
    model.transformer.kw_args = copy.copy(model.transformer.kw_args)
    model.load_model()
    model.transformer.feed_data_params(data)
    model.transformer.initialize_transform_func()
    return model


def check_model(model: Any) -> None:
    """Refuse anything but a `dice_ml.Model`."""
    if not isinstance(model, BaseModel):
        raise InputError(
            f"model is a {type(model).__name__}. "
            "Wrap it in dice_ml.Model(model=..., backend='sklearn')."
        )


class UserModel:
    """The user's model. Every failure, NaN included, becomes a `ModelError`.

    `model` must be loaded. `example` gives a new frame of rows that the model can read.
    """

    def __init__(self, model: Any, labels: pd.Series | None, example: Callable[[], pd.DataFrame]):
        self._model = model
        self.is_network = model.backend in _NETWORKS
        self.is_regressor = model.model_type == "regressor"
        # Unless the user wrote their own `get_output`, the estimator is asked directly.
        self._direct = not self.is_network and (
            getattr(model.get_output, "__func__", None) is BaseModel.get_output
        )
        self._has_labels = self._has("predict")
        self.has_probabilities = self.is_network or self._has("predict_proba")
        if not (self._direct or self.is_network or self.is_regressor):
            self._try_own_output(example)
        self.classes: tuple[Any, ...] = () if self.is_regressor else self._classes(labels, example)

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        """Each row's position in `classes`, or a regressor's value."""
        if self.is_regressor:
            return self._numbers("predict", frame).reshape(len(frame))
        if self.has_probabilities and not self._has_labels:
            best: NDArray[np.intp] = self.probabilities(frame).argmax(axis=1)
            return best
        labels = self._call("predict", frame).reshape(-1)
        found = positions(labels, self.classes)
        if len(found) != len(frame) or (found < 0).any():
            raise ModelError(
                f"model's predict returned {plain(labels[np.argmin(found)])!r} among "
                f"{len(found):,} answers for {len(frame):,} rows. It must return one of "
                f"[{some(self.classes)}] for each row; for a regressor, set model_type='regressor'."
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
        if len(self.classes) == 2 and self._has("decision_function"):
            half = self._numbers("decision_function", frame) / 2
            return np.hstack([-half, half]) if half.shape[1] == 1 else 2 * half
        if self.has_probabilities:
            scores = self.probabilities(frame)
            if self._are_raw(scores):
                return scores
            # A forest's zero means few votes, not log-odds of minus infinity.
            return np.log(np.where(scores > 0, scores, 0.004))
        if self._has("decision_function"):
            scores = self._numbers("decision_function", frame)
            if scores.shape[1] == len(self.classes):
                return scores
        votes: NDArray[np.float64] = np.eye(len(self.classes))[self.predict(frame)]
        return votes

    def _are_raw(self, scores: NDArray[np.float64]) -> bool:
        return self.is_network and not np.allclose(scores.sum(axis=1), 1, atol=1e-3)

    def _has(self, method: str) -> bool:
        return self._direct and hasattr(self._model.model, method)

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
        if not self.is_network and hasattr(self._model.model, "classes_"):
            return tuple(map(plain, self._model.model.classes_))
        seen = [] if labels is None else in_order(labels.dropna().unique())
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
        model = self._model
        try:
            if model.backend == "PYT":
                return _torch_output(model, frame)
            if self.is_network:
                return np.asarray(model.get_output(frame))
            # Inside a Dask configuration, a pipeline would send each of its steps to the cluster.
            with parallel_config(backend="threading", n_jobs=1):
                return np.asarray(self._output(method, frame))
        except ModelError:
            raise
        except NotFittedError as error:
            raise ModelError(
                f"model raised NotFittedError: {error}\nFit it before giving it to dice_ml.Model."
            ) from error
        except Exception as error:
            raise ModelError(
                f"model raised {type(error).__name__}: {error}\n"
                "It must accept a frame with the columns and types of data's dataframe."
            ) from error

    def _output(self, method: str, frame: pd.DataFrame) -> Any:
        model = self._model
        if not self._direct:
            if method == "predict" and self._has_labels:
                return model.get_output(frame, model_score=False)
            return model.get_output(frame)
        ask = getattr(model.model, method)
        if model.transformer.func is not None:
            return ask(model.transformer.transform(frame))
        columns, lacking = _match_columns(model.model, frame)
        try:
            # With too few columns, only a model that picks them by name can answer.
            return ask(frame if columns == list(frame.columns) else frame[columns])
        except Exception as error:
            if not lacking:
                raise
            raise ModelError(
                f"model was fitted on the columns [{some(lacking)}], which are not among data's "
                f"[{some(list(frame.columns))}]. Name them alike, or give dice_ml.Model a func "
                "that makes the model's columns."
            ) from error


def own_columns(estimator: Any, frame: pd.DataFrame) -> list[str] | None:
    """The estimator's columns, where it was fitted on fewer than `Data` has or in another order."""
    columns, _ = _match_columns(estimator, frame)
    return None if columns == list(frame.columns) else columns


def _match_columns(estimator: Any, frame: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The frame's columns in the estimator's order, and the estimator's names that it lacks."""
    fitted = getattr(estimator, "feature_names_in_", None)
    names, columns = [] if fitted is None else list(map(plain, fitted)), list(frame.columns)
    if not names or names == columns:
        return columns, []
    # Boosters keep names as text, and LightGBM turns their spaces into underscores.
    known = {str(column).replace(" ", "_"): column for column in columns}
    known |= {str(column): column for column in columns}
    lacking = [name for name in names if str(name) not in known]
    numbered = (_DEFAULT_NAME.fullmatch(str(name)) for name in names)
    if lacking and all(match and int(match[1]) == at for at, match in enumerate(numbered)):
        return columns, []
    return [known[str(name)] for name in names if str(name) in known], lacking


def _torch_output(model: Any, frame: pd.DataFrame) -> NDArray[Any]:
    """The output with dropout and batch statistics off, leaving each layer's mode as it was."""
    import torch

    modes = [(layer, layer.training) for layer in model.model.modules()]
    model.model.eval()
    try:
        with torch.no_grad():
            return np.asarray(model.get_output(frame))
    finally:
        for layer, training in modes:
            layer.training = training
