"""The audit as a web page that needs no network and runs no script.

Everything on it comes from what `withhold` leaves, and is in the user's own words.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._audit import plots, words
from cf_fairness_plugin._audit.labels import relabelled
from cf_fairness_plugin._audit.record import AuditInfo, Origin, Record, origin_of
from cf_fairness_plugin._audit.report import tables
from cf_fairness_plugin._audit.report.rendering import render, svg
from cf_fairness_plugin._audit.shap_tables import ShapTables, draw_score_gaps, labelled_tables
from cf_fairness_plugin._audit.subgroups import plots as subgroup_plots
from cf_fairness_plugin._audit.subgroups import selection_words
from cf_fairness_plugin._audit.subgroups import words as subgroup_words
from cf_fairness_plugin._audit.subgroups.tables import profiles
from cf_fairness_plugin._audit.verdict import findings, summary
from cf_fairness_plugin._audit.verdict.sensitivity import AS_AUDITED, Sensitivity
from cf_fairness_plugin._audit.withheld import Shown
from cf_fairness_plugin._core.plotting import check_result, rows_height

MOST_SUBGROUPS = 10
# This many rows of a plot fit on a printed page, and this many subgroups fit side by side.
_ROWS_A_PICTURE, _PROFILES_ACROSS = 25, 6
_MOST_FEATURES = 14


@dataclass(frozen=True)
class Contents:
    """What the user asks to have on the page, beside the audit itself."""

    title: str
    details: Mapping[Any, Any] | None
    sensitivity: Sensitivity | None
    shap: ShapTables | None
    sweep: pd.DataFrame | None
    individuals: bool

    def check(self, record: Record) -> None:
        """Refuse anything of the wrong kind, and a section that is of another audit."""
        if self.details is not None:
            check_details(self.details)
        if self.shap is not None:
            check_result("shap", self.shap, ShapTables, "cfp.shap_context(audit)")
            _check_origin("shap", self.shap.origin, record)
        if self.sweep is not None:
            plots.check_sweep(self.sweep)
            _check_origin("sweep", self.sweep.attrs.get("origin"), record)
        if self.sensitivity is not None:
            _check_sensitivity(self.sensitivity, record)


def report(shown: Shown, contents: Contents) -> str:
    """The whole page."""
    record, info = shown.published, shown.published.info
    shap = None if contents.shap is None else shown.shap(labelled_tables(contents.shap))
    has_people = (record.least_by_group["n_affected"] > 0).any()
    return render(
        "report.html",
        title=contents.title,
        details=contents.details or {},
        info=info,
        shown=shown,
        model=_model_name(info),
        units=words.units(info)[1],
        rejected=words.rejected(info),
        level=words.measure_name(info.measure),
        enough_people=words.enough_people(info),
        findings=findings.sentences(record, has_outlier=shown.has_outlier),
        caveats=summary.caveats(record),
        legend=words.legend(info),
        against_references=tables.against_references(shown),
        totals=shown.totals and _totals(shown.totals, shown),
        knockouts=tables.knockouts(shown),
        reasons=tables.reasons(shown),
        groups=tables.groups(shown),
        intervals=tables.intervals(shown) if has_people else None,
        changes=tables.changes(record),
        pairs=tables.pairs(record),
        sensitivity=contents.sensitivity,
        selection=None if info.is_least_burden else _selection(shown),
        subgroups=_subgroups(shown) if len(shown.subgroups) else None,
        shap=shap,
        shap_table=None if shap is None else tables.shap(shap, info),
        individuals=tables.individuals(record) if contents.individuals and has_people else None,
        rules=tables.rules(info),
        pictures={
            "burden": _burden_pictures(record),
            "curves": _curve_pictures(shown),
            "sensitivity": _sensitivity_pictures(contents.sensitivity),
            "sweep": _sweep_pictures(contents.sweep, shown),
            "shap": [svg(partial(draw_score_gaps, shap), 5)] if shap and shap.pairs else [],
        },
    )


def _model_name(info: AuditInfo) -> str | None:
    """The model's name, without the parts that only Python gives to a local function."""
    name = info.model and info.model.rpartition("<locals>.")[2]
    return "a function without a name" if name == "<lambda>" else name


def _totals(everyone: Record, shown: Shown) -> dict[str, Any]:
    """All that the page says over all groups together."""
    return {
        "info": everyone.info,
        "accuracy": words.accuracy(everyone.info),
        "people": summary.people(everyone),
        "served": len(everyone.after),
        "obstacles": tables.obstacles(everyone),
        "selection": selection_words.overview(everyone, with_burden=shown.mean_burden),
        "other_subgroups": everyone.people["subgroup"].nunique() - len(shown.subgroups),
    }


def _selection(shown: Shown) -> dict[str, Any]:
    return {"sentences": selection_words.of_groups(shown.whole), "groups": tables.selected(shown)}


def _subgroups(shown: Shown) -> dict[str, Any]:
    record, count = shown.published, len(shown.subgroups)
    typical = profiles(shown.whole, shown.subgroups.index)
    by_group, by_feature = [], []
    if len(record.action_effects):
        draw = partial(subgroup_plots.draw_action_effects, shown)
        by_group.append(svg(draw, rows_height(max(2 * count, 5))))
    elif shown.subgroups["mean_burden"].notna().any():
        by_group.append(
            svg(partial(subgroup_plots.draw_burdens, shown), rows_height(max(count, 4)))
        )
    if shown.totals:
        # Each subgroup is drawn beside all of the affected.
        across = typical.loc[shown.subgroups.index[:_PROFILES_ACROSS]]
        draw = partial(subgroup_plots.draw_profiles, shown, across, _MOST_FEATURES)
        by_feature.append(svg(draw, rows_height(min(record.before.shape[1], _MOST_FEATURES))))
    return {
        "table": tables.subgroups(record.info, subgroup_words.summary(shown, typical)),
        "most": MOST_SUBGROUPS,
        "effects": tables.action_effects(record),
        "pictures": by_group,
        "profiles": by_feature,
    }


def _burden_pictures(record: Record) -> list[str]:
    table = record.least_by_group.dropna(subset=record.info.measure)
    if not (table["n_affected"] > 0).any():
        return []
    parts = np.array_split(np.arange(len(table)), -(-len(table) // _ROWS_A_PICTURE))
    draw = partial(plots.draw_burden, table, record.info)
    return [svg(partial(draw, rows), rows_height(len(rows))) for rows in parts]


def _curve_pictures(shown: Shown) -> list[str]:
    drawable = shown.groups["curve"] & shown.published.least_by_group["mean_burden"].notna()
    features = drawable.index[drawable].unique("feature")
    return [
        svg(partial(plots.draw_curves, shown, name, plots.MOST_SERIES), 3)
        for name in shown.published.groups
        if name in features
    ]


def _sensitivity_pictures(sensitivity: Sensitivity | None) -> list[str]:
    if sensitivity is None or not plots.drawable_ratios(sensitivity).any():
        return []
    height = rows_height(2 * len(sensitivity.definitions))
    return [svg(partial(plots.sensitivity, sensitivity), height)]


def _sweep_pictures(sweep: pd.DataFrame | None, shown: Shown) -> list[str]:
    """A sweep's largest groups, as many as one plot can tell apart."""
    if sweep is None:
        return []
    table = shown.sweep(relabelled(sweep, sweep.attrs.get("labels", {})))
    table.attrs = {}
    sizes = table["n_affected"].fillna(0).groupby(level="selection")
    largest = sizes.rank(method="first", ascending=False) <= plots.MOST_SERIES
    return [svg(partial(plots.tradeoff, table[largest]), 3.8)]


def check_details(details: Any) -> None:
    """Refuse `details` that are not single values by name."""
    example = "such as {'Period': 'Third quarter'}"
    if not isinstance(details, Mapping):
        raise InputError(f"details is a {type(details).__name__}. Give a dict, {example}.")
    for name, value in details.items():
        if not pd.api.types.is_scalar(value) or pd.isna(value):
            raise InputError(
                f"details[{name!r}] is {plain(value)!r}. Give text, a number or a date, {example}."
            )


def _check_sensitivity(sensitivity: Sensitivity, record: Record) -> None:
    check_result("sensitivity", sensitivity, Sensitivity, "audit.sensitivity()")
    _check_origin("sensitivity", sensitivity.origin, record)
    table, figures = sensitivity.table, ["value_group", "value_other", "p_value"]
    theirs = table[table.index.get_level_values("definition") == AS_AUDITED]
    if not np.array_equal(theirs[figures], findings.comparisons(record)[figures], equal_nan=True):
        raise InputError("sensitivity is of an audit with other options. Make it from this one.")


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
