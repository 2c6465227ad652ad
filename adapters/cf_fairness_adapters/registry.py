"""Add methods to DiCE, which has no registry. No other module changes it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import dice_ml.dice
from dice_ml.data_interfaces.public_data_interface import PublicData
from raiutils.exceptions import UserConfigValidationException

from cf_fairness_adapters.data import forget_removed_rows, note_what_is_lost
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.model import check_model

_METHODS: dict[str, type] = {}


def register(methods: Mapping[str, type]) -> None:
    """Make `dice_ml.Dice(..., method=name)` build the given explainer classes."""
    if not _METHODS:
        _extend_methods()
        _keep_what_is_lost()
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

    choose = dice_ml.Dice.decide_implementation_type

    @functools.wraps(choose)
    def check_and_choose(self: Any, data: Any, model: Any, method: Any, **options: Any) -> None:
        # DiCE reads the model's back end before any explainer can say that it has none.
        if isinstance(method, str) and method in _METHODS:
            check_model(model)
        choose(self, data, model, method, **options)

    dice_ml.dice.decide = decide
    dice_ml.Dice.decide_implementation_type = check_and_choose


def _keep_what_is_lost() -> None:
    """Have `Data` keep what its 32-bit copy loses, for as long as it has the rows."""
    original = PublicData.__init__

    @functools.wraps(original)
    def initialise(self: Any, params: dict[str, Any]) -> None:
        original(self, params)
        note_what_is_lost(self, params)

    def set_attribute(self: Any, name: str, value: Any) -> None:
        super(PublicData, self).__setattr__(name, value)
        if name == "data_df":
            forget_removed_rows(vars(self))

    def get_state(self: Any) -> dict[str, Any]:
        # Rows that were dropped in place have passed no other hook.
        state = dict(vars(self))
        forget_removed_rows(state)
        return state

    PublicData.__init__ = initialise
    PublicData.__setattr__ = set_attribute
    PublicData.__getstate__ = get_state
