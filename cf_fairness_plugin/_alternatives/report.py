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
from cf_fairness_plugin._alternatives.findings import ModelTables
from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.labels import info_in_users_words
from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._audit.report import tables
from cf_fairness_plugin._audit.report.page import check_details
from cf_fairness_plugin._audit.report.rendering import render, svg
from cf_fairness_plugin._audit.saved.file import write_atomically
from cf_fairness_plugin._audit.tiers import Tiers
from cf_fairness_plugin._core.words import whole
from cf_fairness_plugin._stats.measures import MEASURES

Path = str | os.PathLike[str] | None

_MOST_ROWS = 60
_TOTALS = ["accuracy", "bad_rate", "approval_rate"]
_SWAPS = ["swapped_in", "swapped_out"]
_WITHHELD = (
    "A dash stands for a figure that is withheld, because it rests on very few people, or because "
    "theirs would follow from it by subtraction."
)


def comparison_page(
    result: ModelTables, records: list[Record], path: Path, title: str, details: Any
) -> str:
    """The page of `compare_models`, which is also written to `path` if there is one."""
    shown, height = _withheld(result, records), max(4.0, 0.3 * len(result.table))
    drawn: dict[Any, str] = {"approval": "adverse_impact_ratio", "burden": f"{shown.measure}_gap"}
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
    audits = [Tiers(record) for record in records]
    gaps = result.gaps.copy()
    keys = [key[1:] for key in gaps.index]
    hidden = np.any([one.withholds(keys) for one in audits], axis=0)
    figures = ["first_gap", "gap", "difference", "low", "high", "matched_gap"]
    gaps.loc[hidden, figures] = np.nan
    columns = [] if all(one.totals for one in audits) else [*_TOTALS, *_SWAPS, "swapped_unlabelled"]
    disparities = {"adverse_impact_ratio": "approval_rate", f"{result.measure}_gap": result.measure}
    for column, measure in disparities.items():
        # The worst pair is one of those that are tested, unless none is.
        own = gaps.index.get_level_values("measure") == measure
        tested = own & ~gaps["small"].to_numpy()
        if hidden[tested if tested.any() else own].any():
            columns.append(column)
    by_group = result.by_group.copy()
    counted = np.tile(np.all([one.groups["people"] for one in audits], axis=0), len(audits))
    by_group[_SWAPS] = by_group[_SWAPS].where(pd.Series(counted, by_group.index), axis=0)
    differences = result.differences.copy()
    differences[differences.index.isin(columns, level="measure")] = np.nan
    return replace(
        result,
        table=result.table.assign(**dict.fromkeys(columns, np.nan)),
        differences=differences,
        gaps=gaps,
        by_group=by_group,
        withholds=bool(columns) or bool(hidden[~gaps["small"]].any()),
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
                findings.signed(measure, row.first_gap),
                findings.signed(measure, row.gap),
                findings.change(measure, row.difference, row.low, row.high),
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
