"""Add methods to DiCE, which has no registry. These are the only two changes made to it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import dice_ml.dice
from dice_ml.data_interfaces.public_data_interface import PublicData
from raiutils.exceptions import UserConfigValidationException

from cf_fairness_adapters.data import EXACT_ROWS, GIVEN_RANGES
from cf_fairness_adapters.errors import InputError

_METHODS: dict[str, type] = {}


def register(methods: Mapping[str, type]) -> None:
    """Make `dice_ml.Dice(..., method=name)` build the given explainer classes."""
    if not _METHODS:
        _extend_methods()
        _keep_exact_rows()
    _METHODS.update(methods)


def _extend_methods() -> None:
    original = dice_ml.dice.decide

    @functools.wraps(original)
    def decide(model_interface: Any, method: Any) -> Any:
        if isinstance(method, str) and method in _METHODS:
            return _METHODS[method]
        try:
            return original(model_interface, method)
        except UserConfigValidationException as error:
            raise InputError(f"{error}, or {' or '.join(_METHODS)}") from None

    dice_ml.dice.decide = decide


def _keep_exact_rows() -> None:
    """DiCE wraps integers at 32 bits, which nothing can undo, so keep the rows as they came.

    It also mixes the user's ranges with those that it infers, so note which were given.
    """
    original = PublicData._validate_and_set_dataframe

    @functools.wraps(original)
    def set_dataframe(self: Any, params: dict[str, Any]) -> None:
        original(self, params)
        setattr(self, EXACT_ROWS, self.data_df.copy())
        setattr(self, GIVEN_RANGES, tuple(params.get("permitted_range", ())))

    PublicData._validate_and_set_dataframe = set_dataframe
