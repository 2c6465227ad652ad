"""Refuse what a plot or the report cannot show, and say where the right thing comes from."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError

# Results are known by their class's name, since `workflows` imports this package.
_RESULTS = {
    "Audit": "cfp.audit(...)",
    "ShapContext": "cfp.shap_context(audit)",
    "Comparison": "cfp.compare(...)",
    "Debiasing": "cfp.debias(...)",
}


def check_result(argument: str, value: Any, kind: str) -> None:
    """Refuse anything but a result of this class."""
    if all(own.__name__ != kind for own in type(value).__mro__):
        raise InputError(
            f"{argument} is a {type(value).__name__}. Give the result of {_RESULTS[kind]}."
        )


def check_frame(argument: str, value: Any, names: set[str], source: str) -> None:
    """Refuse anything but a frame with these columns or index levels, as `source` gives."""
    if not isinstance(value, pd.DataFrame):
        raise InputError(f"{argument} is a {type(value).__name__}. Give {source}.")
    if value.empty or not names <= {*value.columns, *value.index.names}:
        raise InputError(f"{argument} is empty or has other columns or levels. Give {source}.")


def check_sweep(sweep: Any) -> None:
    """Refuse anything but a table from `Audit.sweep`."""
    names = {"selection", "feature", "group", "n_affected", "n_counterfactuals"}
    check_frame("sweep", sweep, names, "the table from audit.sweep([0.1, 1])")


def check_flag(argument: str, value: Any) -> None:
    """Refuse anything but True or False, since text such as "no" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{argument}={value!r} cannot be used. Give True or False.")
