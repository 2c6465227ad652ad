"""The audit as a web page that needs no network and runs no script."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit import plots, words
from cf_fairness_plugin._audit import withheld as privacy
from cf_fairness_plugin._audit.plots import MOST_SERIES, burden_of
from cf_fairness_plugin._audit.record import Origin, Record, origin_of
from cf_fairness_plugin._audit.report import subgroups, tables
from cf_fairness_plugin._audit.report.rendering import render, svg
from cf_fairness_plugin._audit.shap_tables import ShapTables, draw_score_gaps
from cf_fairness_plugin._audit.tables import AuditTables
from cf_fairness_plugin._audit.verdict import summary
from cf_fairness_plugin._audit.verdict.findings import comparisons
from cf_fairness_plugin._audit.verdict.sensitivity import AS_AUDITED, Sensitivity
from cf_fairness_plugin._core.plotting import check_result, rows_height
from cf_fairness_plugin._core.words import counted, number, percent

# As many rows of a plot as fit on a printed page.
_ROWS_A_PICTURE = 25
_SHAP_HEADINGS = {
    "rejection": "why rejected",
    "recourse": "work of the change",
    "burden_share": "share of burden",
}


def report(
    audit: AuditTables,
    record: Record,
    sensitivity: Sensitivity | None,
    shap: ShapTables | None,
    sweep: pd.DataFrame | None,
    title: str,
    smallest: int,
    individuals: bool,
) -> str:
    """The whole page. What describes fewer than `smallest` people is only counted."""
    info, few = record.info, privacy.too_few(record, smallest)
    shown, findings = privacy.withheld(record, smallest), summary.sentences(record, smallest)
    smallest = privacy.rows_for(record, smallest)
    least, selected = shown.least_by_group, None if info.is_least_burden else shown.by_group
    shap = None if shap is None else _disclosable(shap, smallest, words.units(info)[1])
    if sensitivity is not None:
        sensitivity = replace(sensitivity, table=privacy.of_pairs(sensitivity.table, few))
    served = least["n_affected"] - least["n_no_recourse"]
    curves = served[served >= smallest].index.unique("feature")
    pictures = {
        "burden": _burden_pictures(least, record),
        "selected": [] if selected is None else _burden_pictures(selected, record),
        "curves": [
            svg(partial(plots.recourse_curve, audit, feature=name, min_size=smallest), 3)
            for name in record.groups
            if name in curves
        ],
        "sensitivity": _sensitivity_pictures(sensitivity, record),
        "sweep": [] if sweep is None else [svg(partial(plots.tradeoff, _largest(sweep, few)), 3.8)],
        "shap": [svg(partial(draw_score_gaps, shap), 5)] if shap and len(shap.score_gaps) else [],
    }
    return render(
        "report.html",
        title=title,
        info=info,
        findings=findings,
        legend=words.legend(info),
        level=words.measure_name(info.measure),
        groups=words.group_table(info, least),
        withheld=few.to_numpy().any(),
        intervals=tables.intervals(info, least) if len(record.people) else None,
        pairs=tables.pairs(shown),
        changes=tables.changes(record, smallest),
        rules=tables.rules(info),
        obstacles=tables.obstacles(record),
        sensitivity=sensitivity,
        selected=None if selected is None else words.group_table(info, selected, True),
        subgroups=subgroups.section(audit, record, smallest),
        smallest=smallest,
        served=len(record.counterfactuals),
        shap=shap,
        shap_table=None if shap is None else _shap_table(shap),
        people=tables.individuals(record) if individuals and len(record.people) else None,
        pictures=pictures,
    )


def _burden_pictures(by_group: pd.DataFrame, record: Record) -> list[str]:
    table = by_group[by_group[record.info.measure].notna()]
    if not len(record.people) or table.empty:
        return []
    parts = np.array_split(np.arange(len(table)), -(-len(table) // _ROWS_A_PICTURE))

    draw = partial(burden_of, table, record.info)
    return [svg(partial(draw, rows), rows_height(len(rows))) for rows in parts]


def _sensitivity_pictures(sensitivity: Sensitivity | None, record: Record) -> list[str]:
    if sensitivity is None or not len(record.after) or not len(record.gaps):
        return []
    height = rows_height(2 * len(sensitivity.definitions))
    return [svg(partial(plots.sensitivity, sensitivity), height)]


def _largest(sweep: pd.DataFrame, few: pd.DataFrame) -> pd.DataFrame:
    """A sweep's largest groups, as many as one plot can tell apart."""
    place = sweep["n_affected"].groupby(level="selection").rank(method="first", ascending=False)
    return privacy.of_groups(sweep[place <= MOST_SERIES], few)


def _disclosable(shap: ShapTables, smallest: int, whom: str) -> ShapTables:
    """Only the columns of at least `smallest` people, in an order that they alone decide."""
    counts = shap.counts[shap.counts["n"] >= smallest]
    if not (left_out := len(shap.counts) - len(counts)):
        return shap
    table, gaps = shap.table[counts.index].sort_index(), counts.index.isin(shap.score_gaps.index)
    leading = counts.index[gaps & ~counts["small"]]
    weight = table[leading if len(leading) else counts.index[:1]].abs().max(axis=1)
    note = f"Not shown: {counted(left_out, 'column')} of fewer than {smallest} {whom}."
    return replace(
        shap,
        table=table.loc[weight.sort_values(ascending=False, kind="stable").index],
        score_gaps=shap.score_gaps[counts.index[gaps]],
        counts=counts,
        notes=(*shap.notes, note),
    )


def _shap_table(shap: ShapTables) -> pd.DataFrame:
    columns = {}
    for name, n, small in shap.counts.drop(shap.score_gaps.index[4:]).itertuples():
        heading = f"{_SHAP_HEADINGS.get(name, name)} (n={n:,}{', small' * small})"
        show = percent if name == "burden_share" else number
        columns[heading] = shap.table[name].map(show)
    return pd.DataFrame(columns)[:25].reset_index()


def check_sections(record: Record, sensitivity: Any, shap: Any, sweep: Any) -> None:
    """Refuse a section for the report that is of the wrong kind, or of another audit."""
    if shap is not None:
        check_result("shap", shap, ShapTables, "cfp.shap_context(audit)")
        _check_origin("shap", shap.origin, record)
    if sweep is not None:
        plots.check_sweep(sweep)
        _check_origin("sweep", sweep.attrs.get("origin"), record)
    if sensitivity is not None:
        check_result("sensitivity", sensitivity, Sensitivity, "audit.sensitivity()")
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
