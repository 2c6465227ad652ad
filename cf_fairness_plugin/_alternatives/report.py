"""A comparison of models as a web page that needs no network and runs no script."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from cf_fairness_plugin._alternatives import findings as model_comparison
from cf_fairness_plugin._alternatives.findings import ModelTables
from cf_fairness_plugin._alternatives.plots import accuracy_and_disparity
from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.record import AuditInfo
from cf_fairness_plugin._audit.report.rendering import render, svg
from cf_fairness_plugin._core.words import whole

_MOST_GAPS = 60


def page(result: ModelTables, infos: Sequence[AuditInfo], title: str) -> str:
    """The whole page. `infos` are those of the models' audits, in order."""
    gaps = result.gaps[~result.gaps["small"]]
    strongest = np.sort(np.argsort(gaps["p_value"].to_numpy(), kind="stable")[:_MOST_GAPS])
    height = max(4.0, 0.3 * len(result.table))
    return render(
        "models.html",
        title=title,
        info=infos[0],
        findings=model_comparison.findings(result),
        legend=[*model_comparison.legend(result), words.legend(infos[0])],
        tables=model_comparison.readable(result),
        pictures=[
            svg(partial(accuracy_and_disparity, result, disparity=disparity), height)
            for disparity in ("approval", "burden")
        ],
        gaps=_gap_table(result, gaps.iloc[strongest]),
        left_out=len(result.gaps) - len(strongest),
        models=_model_table(result, infos),
    )


def _model_table(result: ModelTables, infos: Sequence[AuditInfo]) -> pd.DataFrame:
    columns = {
        "model": result.table.index,
        "type": [info.model for info in infos],
        "fingerprint": [info.model_fingerprint for info in infos],
        "cut-off": ["-" if info.cutoff is None else f"{info.cutoff:.4g}" for info in infos],
        "search": [info.search for info in infos],
        "proven minimal": [whole(info.least_proven) for info in infos],
    }
    return pd.DataFrame(columns)


def _gap_table(result: ModelTables, gaps: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (
            name,
            f"{words.measure_name(measure)}, {words.group_name(feature, group)} less {other}",
            model_comparison.signed(measure, row.first_gap),
            model_comparison.signed(measure, row.gap),
            model_comparison.change(measure, row.difference, row.low, row.high),
            row.trend,
            row.relative_trend,
        )
        for row in gaps.itertuples()
        for name, feature, group, other, measure in [row.Index]
    ]
    first = f"in {result.table.index[0]}"
    columns = ["model", "gap", first, "in this model", "difference", "in itself", "as a ratio"]
    return pd.DataFrame(rows, columns=columns)
