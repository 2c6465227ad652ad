"""Ask the model behind a `dice_ml.Model` about whole frames, whatever its back end."""

from __future__ import annotations

import copy
import re
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.model_interfaces.base_model import BaseModel
from joblib import parallel_config
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from cf_fairness_adapters.errors import InputError, ModelError, plain, some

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


class HostModel:
    """A loaded `dice_ml.Model`. Whatever it raises becomes a `ModelError`."""

    def __init__(self, model: Any):
        self._model = model
        self.is_network = model.backend in _NETWORKS
        self.is_regressor = model.model_type == "regressor"
        # Unless the user wrote their own `get_output`, the estimator is asked directly.
        self.is_direct = not self.is_network and (
            getattr(model.get_output, "__func__", None) is BaseModel.get_output
        )

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The estimator's classes, where it tells them."""
        if self.is_network or not hasattr(self._model.model, "classes_"):
            return None
        return tuple(map(plain, self._model.model.classes_))

    def has(self, method: str) -> bool:
        """Whether the estimator is asked directly, and has this method."""
        return self.is_direct and hasattr(self._model.model, method)

    def call(self, method: str, frame: pd.DataFrame) -> NDArray[Any]:
        """The answer of the estimator's method, or of its counterpart in `get_output`."""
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
        if not self.is_direct:
            if method == "predict":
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
