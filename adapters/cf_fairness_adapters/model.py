"""Ask the model behind a `dice_ml.Model` about whole frames, whatever its back end."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import Any

import dice_ml
import numpy as np
import pandas as pd
from dice_ml.model_interfaces.base_model import BaseModel
from joblib import parallel_config
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_adapters.estimators import (
    ask_in_own_order,
    classes_of,
    cutoff_of,
    declared,
    match_columns,
    name_of,
)
from cf_fairness_adapters.function import FunctionModel
from cf_fairness_adapters.quick_steps import Columns, QuickPipeline, with_quick_steps
from cf_fairness_adapters.reading.fitted import Reading, read_fitted, read_method
from cf_fairness_adapters.reading.forms import Unreadable, any_doubt

USE_AS_MODEL = (
    "For a native Booster, statsmodels, ONNX or a plain function, use "
    "cfp.as_model(function, cutoff=...)."
)
_NETWORKS = ("PYT", "TF1", "TF2")
# XGBoostModel's would cut every input to an integer, and so disagree with its own estimator.
_DICES_OWN_OUTPUTS = ("BaseModel.get_output", "XGBoostModel.get_output")
_MODES = RLock()
"""Held while a PyTorch module's layers are out of the mode that their owner left them in."""


def _loaded(model: Any, data: Any) -> Any:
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
            f"Wrap it in dice_ml.Model(model=..., backend='sklearn'). {USE_AS_MODEL}"
        )


def dice_model(argument: str, model: Any) -> Any:
    """A `dice_ml.Model` as it is, or one around anything that has `predict`."""
    if isinstance(model, BaseModel):
        return model
    if not hasattr(model, "predict"):
        raise InputError(
            f"{argument} is a {type(model).__name__}. Give a fitted classifier or a "
            "dice_ml.Model. cfp.as_model makes one from any function that scores rows."
        )
    return dice_ml.Model(model=model, backend="sklearn")


class HostModel:
    """A loaded copy of a `dice_ml.Model`. Whatever it raises becomes a `ModelError`."""

    quick: QuickPipeline | None = None
    """If set, this `quick_pipeline` answers in the estimator's place, and calls take `Columns`."""

    def __init__(self, model: Any, data: Any):
        self._model = model = _loaded(model, data)
        self.is_network = model.backend in _NETWORKS
        self.is_regressor = getattr(model, "model_type", None) == "regressor"
        # Unless the user wrote their own `get_output`, the estimator is asked directly.
        output = model.get_output
        self.is_direct = (
            not self.is_network
            and getattr(output, "__qualname__", None) in _DICES_OWN_OUTPUTS
            and output.__module__.startswith("dice_ml.")
        )
        self._function = model.model if isinstance(model.model, FunctionModel) else None

    @property
    def estimator(self) -> Any:
        """The fitted estimator or native Booster, if frames go straight to it, or else None."""
        if not self.gets_frames:
            return None
        return self._model.model if self._function is None else self._function.owner

    @property
    def gets_frames(self) -> bool:
        """Whether the estimator is asked directly, with no `func` before it."""
        return self.is_direct and self._model.transformer.func is None

    def quick_pipeline(self, example: pd.DataFrame) -> QuickPipeline | None:
        """A pipeline that gives the estimator's answers sooner, or None if there is none."""
        is_plain = self.gets_frames and self._function is None
        return with_quick_steps(self.estimator, example) if is_plain else None

    def read(self, example: pd.DataFrame) -> Reading:
        """The insides of `estimator`, which takes frames like `example`, or `Unreadable`."""
        if self.estimator is None:
            raise Unreadable(
                "it is a network, or a function stands between the data and its estimator"
            )
        with any_doubt():
            if self._function is None:
                return read_fitted(self.estimator, example)
            return read_method(self._function.function, example, self._function.cutoff)

    @property
    def name(self) -> str:
        """What to call the model. It is never a repr, which may hold data."""
        if self._function is None:
            return name_of(self._model.model)
        function, owner = self._function.function, self._function.owner
        if owner is not None:
            return f"{name_of(owner)}.{function.__name__}"
        return str(getattr(function, "__qualname__", type(function).__name__))

    @property
    def cutoff(self) -> float | None:
        """The probability or the score from which the model gives its positive class, if known."""
        if not self.is_direct or self.is_regressor:
            return None
        if self._function is not None:
            return self._function.cutoff
        cutoff, by_chance = cutoff_of(self._model.model) or (None, False)
        return cutoff if by_chance else None

    @property
    def declared_classes(self) -> tuple[Any, ...] | None:
        """The estimator's classes, where it tells them."""
        if self.is_network or self.answers_by_position:
            return None
        return classes_of(self._model.model)

    @property
    def answers_by_position(self) -> bool:
        """Whether `predict` says 0 and 1 for two classes whose labels it was never told."""
        function = self._function
        return function is not None and function.classes is None and not self.is_regressor

    def columns(self, given: Sequence[str]) -> list[str]:
        """Those of the `given` columns that `estimator` gets, in its order."""
        return match_columns(self.estimator, given)[0]

    def has(self, method: str) -> bool:
        """Whether the estimator is asked directly, and has this method."""
        return self.is_direct and declared(self._model.model, method) is not None

    def call(self, method: str, frame: pd.DataFrame | Columns) -> NDArray[Any]:
        """The answer of the estimator's method, or of its counterpart in `get_output`."""
        model = self._model
        try:
            if model.backend == "PYT":
                with _evaluating(model.model):
                    return np.asarray(model.get_output(frame))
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
            foreign = self.estimator is not None and classes_of(model.model) is None
            raise ModelError(
                f"model raised {type(error).__name__}: {error}\n"
                "It must accept a frame with the columns and types of data's dataframe, even "
                "one with a single row or a constant column."
                + (f" {USE_AS_MODEL}" if foreign else "")
            ) from error

    def _output(self, method: str, frame: pd.DataFrame | Columns) -> Any:
        model = self._model
        if self.quick is not None:
            return self.quick.ask(method, frame)
        if not self.is_direct:
            if method == "predict":
                return model.get_output(frame, model_score=False)
            return model.get_output(frame)
        scores = self._function is not None and self.is_regressor
        ask = getattr(model.model, "scores" if scores else method)
        if model.transformer.func is not None:
            return ask(model.transformer.transform(frame))
        return ask_in_own_order(model.model, ask, frame)


def own_columns(estimator: Any, frame: pd.DataFrame) -> list[str] | None:
    """The estimator's columns, where it was fitted on fewer than `Data` has or in another order."""
    columns, _ = match_columns(estimator, list(frame.columns))
    return None if columns == list(frame.columns) else columns


@contextmanager
def _evaluating(network: Any) -> Iterator[None]:
    """Turn off a PyTorch module's gradients, dropout and batch statistics, then restore them.

    A frozen module has no mode, and an exported one refuses `eval()`, so the flags are set by hand.
    """
    import torch

    with torch.no_grad():
        with _MODES:
            layers = network.modules() if isinstance(network, torch.nn.Module) else ()
            if training := [layer for layer in layers if getattr(layer, "training", False)]:
                try:
                    for layer in training:
                        layer.training = False
                    yield
                finally:
                    for layer in training:
                        layer.training = True
                return
        yield
