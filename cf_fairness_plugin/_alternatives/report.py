"""A comparison of models, or a search for one, as a page that needs no network and no script."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._alternatives import candidates, findings, plots
from cf_fairness_plugin._alternatives.candidates import SearchTables
from cf_fairness_plugin._alternatives.figures import (
    IMPACT_RATIO,
    Figure,
    change,
    figures_for,
    gap_in,
    signed,
)
from cf_fairness_plugin._alternatives.findings import ModelTables
from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.labels import info_in_users_words
from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._audit.report import tables
from cf_fairness_plugin._audit.report.page import check_details
from cf_fairness_plugin._audit.report.rendering import render, svg
from cf_fairness_plugin._audit.tiers import TIERS, Tiers
from cf_fairness_plugin._audit.withheld import of_groups, only
from cf_fairness_plugin._core.files import write_atomically
from cf_fairness_plugin._core.words import whole
from cf_fairness_plugin._stats.measures import MEASURES

Path = str | os.PathLike[str] | None

_MOST_ROWS = 60
_SWAPS = ["swapped_in", "swapped_out"]
# Findings are never withheld. The p-values only put them in order, and are not printed.
_VERDICTS = ["fairer", "fairer_at_no_cost", "verdict"]
_FINDINGS = ["small", "trend", "relative_trend", "p_value", "relative_p_value"]
_WITHHELD = (
    "A dash stands for a figure that is withheld, because it rests on very few people, or because "
    "theirs would follow from it by subtraction."
)


def comparison_page(
    result: ModelTables, records: list[Record], path: Path, title: str, details: Any
) -> str:
    """The page of `compare_models`, which is also written to `path` if there is one."""
    shown, height = _withheld(result, records), max(4.0, 0.3 * len(result.table))
    drawn: dict[Any, str] = {"approval": IMPACT_RATIO.name, "burden": gap_in(shown.measure).name}
    pictures = [
        svg(partial(plots.accuracy_and_disparity, shown, disparity=disparity), height)
        for disparity, column in drawn.items()
        if shown.table[["accuracy", column]].notna().all(axis=1).any()
    ]
    own = {"findings": findings.findings(shown), "pictures": pictures}
    return _page("models.html", shown, records, path, details, title=title, **own)


def search_page(
    search: SearchTables, records: list[Record], path: Path, title: str, details: Any
) -> str:
    """The page of `find_fairer_model`, which is also written to `path` if there is one."""
    shown = _withheld(search.comparison, records)
    own = {
        "search": search,
        "findings": candidates.summary(search, shown),
        "measure": MEASURES[search.narrow].words,
        "candidates": candidates.readable(search),
        "pictures": [
            svg(partial(plots.candidates, search, quality=quality), 4.0)
            for quality in ("accuracy", "auc")
        ],
    }
    return _page("search.html", shown, records, path, details, title=title, **own)


def _withheld(result: ModelTables, records: list[Record]) -> ModelTables:
    """The tables, with NaN for what the report of any of the models' audits would withhold.

    As in an audit's report, a pair of groups whose figures are withheld keeps its finding.
    """
    audits, gaps = [Tiers(record) for record in records], result.gaps
    hidden = np.any([one.withholds([key[1:] for key in gaps.index]) for one in audits], axis=0)
    totals = all(one.totals for one in audits)
    groups = {tier: np.all([one.groups[tier] for one in audits], axis=0) for tier in TIERS}

    def is_shown(figure: Figure) -> bool:
        if isinstance(figure.shown_with, str):
            return totals or figure.shown_with == "always"
        # The worst pair is one of those that are tested, unless none is.
        own = gaps.index.get_level_values("measure") == figure.shown_with.name
        tested = own & ~gaps["small"].to_numpy()
        return not hidden[tested if tested.any() else own].any()

    figures = figures_for(result.measure)
    shown = [figure.name for figure in figures if is_shown(figure)]
    counts = [*_SWAPS, "swapped_unlabelled"] if totals else []
    differences = result.differences
    return replace(
        result,
        table=only(result.table, dict.fromkeys([*_VERDICTS, *shown, *counts], True)),
        differences=only(differences, {}, differences.index.isin(shown, level="measure")),
        gaps=only(gaps, dict.fromkeys(_FINDINGS, True), ~hidden),
        by_group=of_groups(result.by_group, pd.DataFrame(groups, records[0].by_group.index)),
        withholds=len(shown) < len(figures) or bool(hidden[~gaps["small"]].any()),
    )


def _page(
    template: str, shown: ModelTables, records: list[Record], path: Path, details: Any, **own: Any
) -> str:
    """Fill in what both pages say of the models that were compared."""
    if details is not None:
        check_details(details)
    infos = [info_in_users_words(record.info) for record in records]
    gaps = shown.gaps[~shown.gaps["small"]]
    strongest = np.sort(np.argsort(gaps["p_value"].to_numpy(), kind="stable")[:_MOST_ROWS])
    models = {
        "model": shown.table.index,
        "type": [info.model for info in infos],
        "fingerprint": [info.model_fingerprint for info in infos],
        "cut-off": ["-" if info.cutoff is None else f"{info.cutoff:.6g}" for info in infos],
        "search": [info.search for info in infos],
        "proven minimal": ["-" if shown.withholds else whole(i.least_proven) for i in infos],
    }
    page = render(
        template,
        details=details or {},
        info=infos[0],
        rules=tables.rules(infos[0]),
        legend=[
            *findings.legend(shown),
            words.burden_legend(infos[0]),
            *[_WITHHELD] * shown.withholds,
        ],
        tables=findings.readable(shown),
        gaps=_gap_table(shown, gaps.iloc[strongest]),
        left_out=len(shown.gaps) - len(strongest),
        swaps=_swap_table(shown),
        models=pd.DataFrame(models),
        **own,
    )
    if path is not None:
        write_atomically(path, page)
    return page


def _gap_table(result: ModelTables, gaps: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for row in gaps.itertuples():
        name, feature, group, other, measure = row.Index
        pair = f"{findings.group_name(result, feature, group)} less {other}"
        rows.append(
            (
                name,
                f"{MEASURES[measure].words}, {pair}",
                signed(MEASURES[measure], row.first_gap),
                signed(MEASURES[measure], row.gap),
                change(MEASURES[measure], row.difference, row.low, row.high),
                row.trend,
                row.relative_trend,
            )
        )
    first = f"in {result.table.index[0]}"
    columns = ["model", "gap", first, "in this model", "difference", "in itself", "as a ratio"]
    return pd.DataFrame(rows, columns=columns)


def _swap_table(result: ModelTables) -> pd.DataFrame:
    """The swap set of each later model in the largest groups."""
    table = result.by_group.drop(result.table.index[0], level="model")
    table = table[~table["small"] & table["swapped_in"].notna()]
    largest = np.sort(np.argsort(-table["n_people"].to_numpy(), kind="stable")[:_MOST_ROWS])
    rows = [
        (name, findings.group_name(result, feature, group), *map(whole, counts))
        for (name, feature, group), *counts in table[["n_people", *_SWAPS]]
        .iloc[largest]
        .itertuples()
    ]
    return pd.DataFrame(rows, columns=["model", "group", "rows", "swapped in", "swapped out"])
