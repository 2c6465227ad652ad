"""The audit as a web page that needs no network and runs no script."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import pandas as pd

from cf_fairness_plugin import plots
from cf_fairness_plugin._report import subgroups
from cf_fairness_plugin._report.rendering import render, svg
from cf_fairness_plugin._results import summary, words
from cf_fairness_plugin._results.audit import AuditTables
from cf_fairness_plugin._results.record import Record
from cf_fairness_plugin._results.shap_context import ShapContext
from cf_fairness_plugin.plots._style import rows_height

_MOST_GAPS = 100
_SHAP_HEADINGS = {
    "rejection": "why rejected",
    "recourse": "work of the change",
    "burden_share": "share of burden",
}


def fragment(record: Record) -> str:
    """The findings and the group table, for a notebook."""
    table = words.group_table(record.info, record.by_group, added=not record.info.is_least_burden)
    legend = words.legend(record.info)
    return render("notebook.html", findings=summary.findings(record), groups=table, legend=legend)


def report(
    audit: AuditTables,
    record: Record,
    shap: ShapContext | None,
    sweep: pd.DataFrame | None,
    title: str,
    smallest: int,
    individuals: bool,
) -> str:
    """The whole page. Subgroups and SHAP figures of fewer than `smallest` are only counted."""
    info, least = record.info, record.least_by_group
    shap = None if shap is None else _disclosable(shap, smallest)
    gaps = record.least_gaps
    if len(gaps) > _MOST_GAPS:
        gaps = gaps.sort_values("p_value", kind="stable")[:_MOST_GAPS]
    detail = words.group_table(info, least)[["group"]].assign(
        **{
            "mean burden": words.spans(least, "mean_burden_"),
            "share with no recourse": words.spans(least, "no_recourse_rate_", words.percent),
        }
    )
    pictures = {
        "burden": [svg(partial(plots.burden, audit, least=True), rows_height(len(least)))],
        "selected": []
        if info.is_least_burden
        else [svg(partial(plots.burden, audit), rows_height(len(least)))],
        "curves": [
            svg(partial(plots.recourse_curve, audit, feature=name), 3.4)
            for name in (record.groups.columns if len(record.after) else [])
        ],
        "sweep": [] if sweep is None else [svg(partial(plots.tradeoff, sweep), 3.8)],
        "shap": [svg(partial(plots.score_gap, shap), 5)] if shap and len(shap.score_gaps) else [],
    }
    return render(
        "report.html",
        title=title,
        info=info,
        findings=summary.findings(record),
        legend=words.legend(info),
        groups=words.group_table(info, least),
        detail=detail,
        gaps=words.gap_table(info, gaps),
        gaps_left_out=len(record.least_gaps) - len(gaps),
        selected=None if info.is_least_burden else words.group_table(info, record.by_group, True),
        subgroups=subgroups.section(audit, record, smallest),
        served=len(record.counterfactuals),
        shap=shap,
        shap_table=None if shap is None else _shap_table(shap),
        people=_people_table(record) if individuals else None,
        pictures=pictures,
    )


def _disclosable(shap: ShapContext, smallest: int) -> ShapContext:
    """Only the columns of at least `smallest` people, in an order that they alone decide."""
    counts = shap.counts[shap.counts["n"] >= smallest]
    if not (left_out := len(shap.counts) - len(counts)):
        return shap
    table, gaps = shap.table[counts.index].sort_index(), counts.index.isin(shap.score_gaps.index)
    leading = counts.index[gaps & ~counts["small"]]
    weight = table[leading if len(leading) else counts.index[:1]].abs().max(axis=1)
    note = f"Not shown: {words.counted(left_out, 'column')} of fewer than {smallest} people."
    return replace(
        shap,
        table=table.loc[weight.sort_values(ascending=False, kind="stable").index],
        score_gaps=shap.score_gaps[counts.index[gaps]],
        counts=counts,
        notes=(*shap.notes, note),
    )


def _shap_table(shap: ShapContext) -> pd.DataFrame:
    columns = {}
    for name, n, small in shap.counts.drop(shap.score_gaps.index[4:]).itertuples():
        heading = f"{_SHAP_HEADINGS.get(name, name)} (n={n:,}{', small' * small})"
        show = words.percent if name == "burden_share" else words.number
        columns[heading] = shap.table[name].map(show)
    return pd.DataFrame(columns)[:25].reset_index()


def _people_table(record: Record) -> pd.DataFrame:
    def cells(frame: pd.DataFrame) -> list[list[str]]:
        return [[str(value) for value in row] for row in frame.astype(object).to_numpy()]

    after, names = iter(cells(record.after)), record.before.columns
    rows = []
    for label, own, person in zip(
        record.people.index, cells(record.before), record.people.itertuples(), strict=True
    ):
        new = next(after) if person.status == "found" else own
        values = [
            f"{name}: {old}" + ("" if old == now else f" → {now}")
            for name, old, now in zip(names, own, new, strict=True)
        ]
        rows.append((str(label), "; ".join(values), person.status, words.number(person.burden)))
    return pd.DataFrame(rows, columns=["row", "features and changes", "status", "burden"])
