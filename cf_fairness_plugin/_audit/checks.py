"""Refuse what a plot or the report cannot show, and say where the right thing comes from."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._alternatives.findings import ModelTables
from cf_fairness_plugin._audit.record import Origin, Record, origin_of
from cf_fairness_plugin._audit.tables import AuditTables
from cf_fairness_plugin._audit.verdict.findings import comparisons
from cf_fairness_plugin._audit.verdict.sensitivity import AS_AUDITED, Sensitivity
from cf_fairness_plugin._baselines.result import Comparison
from cf_fairness_plugin._debias.result import Debiasing
from cf_fairness_plugin._shap.result import ShapContext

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


def check_sections(record: Record, sensitivity: Any, shap: Any, sweep: Any) -> None:
    """Refuse a section for the report that is of the wrong kind, or of another audit."""
    if shap is not None:
        check_result("shap", shap, ShapContext)
        _check_origin("shap", shap.origin, record)
    if sweep is not None:
        check_sweep(sweep)
        _check_origin("sweep", sweep.attrs.get("origin"), record)
    if sensitivity is not None:
        check_result("sensitivity", sensitivity, Sensitivity)
        _check_origin("sensitivity", sensitivity.origin, record)
        table, figures = sensitivity.table, ["value_group", "value_other", "p_value"]
        theirs = table[table.index.get_level_values("definition") == AS_AUDITED]
        if not np.array_equal(theirs[figures], comparisons(record)[figures], equal_nan=True):
            raise InputError(
                "sensitivity is of an audit with other options. Make it from this one."
            )


def _check_origin(argument: str, origin: Origin | None, record: Record) -> None:
    """A DiCE result's context has no origin, and an audit saved as version 1 no fingerprints."""
    own = origin_of(record.info)
    if origin is None or None in own:
        return
    for theirs, ours, what in zip(
        origin, own, ("another model or table", "another table", "other rules"), strict=True
    ):
        if theirs != ours:
            raise InputError(f"{argument} is of an audit with {what}. Make it from this one.")
