"""Refuse what a plot or the report cannot show, and say where the right thing comes from."""

from __future__ import annotations

from typing import Any

import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._results.audit import AuditTables
from cf_fairness_plugin._results.comparison import Comparison
from cf_fairness_plugin._results.debiasing import Debiasing
from cf_fairness_plugin._results.model_comparison import ModelTables
from cf_fairness_plugin._results.sensitivity import Sensitivity
from cf_fairness_plugin._results.shap_context import ShapContext

_RESULTS = {
    AuditTables: "cfp.audit(...)",
    Sensitivity: "audit.sensitivity()",
    ShapContext: "cfp.shap_context(audit)",
    Comparison: "cfp.compare(...)",
    ModelTables: "cfp.compare_models(...)",
    Debiasing: "cfp.debias(...)",
}


def check_result(argument: str, value: Any, kind: type) -> None:
    """Refuse anything but a result of this class."""
    if not isinstance(value, kind):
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
