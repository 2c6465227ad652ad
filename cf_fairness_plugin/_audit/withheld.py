"""The one pass that removes what a report may not show.

`withhold` turns an audit's record into what is `Shown`. The report and its plots read only that,
so they hold no threshold of their own. Tables and columns are withheld unless they are listed here.
docs/report.md states the rules.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.record import (
    Record,
    above_max_burden,
    affected_groups,
    compared_figures,
)
from cf_fairness_plugin._audit.shap_tables import ShapTables
from cf_fairness_plugin._audit.subgroups.tables import sizes_and_burdens
from cf_fairness_plugin._audit.tiers import TIERS, Tiers, as_rows, persons_of, sets_of
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._core.groups import FEWEST, MISSING_GROUP
from cf_fairness_plugin._core.words import counted, number
from cf_fairness_plugin._stats.disparities import UNADJUSTED
from cf_fairness_plugin._stats.measures import MEASURES, Tier

# A value that this many of the affected have tells nothing about any one of them.
_COMMON = 10
# A typical value is rounded to this many significant digits.
_ROUGH_DIGITS = 2
# A threshold with at most this many significant digits is a round number, and no one's own.
_ROUND_THRESHOLD_DIGITS = 3
_EXACT_DIGITS = 12

_ALWAYS_SHOWN = ("n_people", "small", "is_reference", "alpha", "n_subgroups")
# A measure's columns have its own tier. Any other column that is not here has the strictest.
_TIER_OF_COLUMNS: dict[str, Tier] = {
    **dict.fromkeys(["n_positives", "adverse_impact_ratio", "shortfall"], "people"),
    **dict.fromkeys(["swapped_in", "swapped_out"], "people"),
    **dict.fromkeys(["n_affected", "rejection_rate", "n_no_recourse"], "eligible"),
    **{one.column + end: one.tier for one in MEASURES.values() for end in ("", "_low", "_high")},
}


@dataclass(frozen=True)
class Shown:
    """What may be shown of one audit."""

    published: Record
    """What a report may print. Withheld figures are NaN, and the tables of people are empty."""
    whole: Record
    """The same with the tables of people whole, to describe the groups and subgroups allowed."""
    smallest: int
    """The fewest people behind a subgroup, a change, a curve, a list of reasons or SHAP."""
    groups: pd.DataFrame
    """For each row of `by_group`, whether it may have figures in the tiers `people`, `eligible`
    and `served`, a `curve` and `reasons`, and whether a subgroup's description may `name` it."""
    subgroups: pd.DataFrame
    """The `size` and `mean_burden` of the subgroups that may be described."""
    totals: Record | None
    """What to count from over all groups together, or None if no such count may be given."""
    mean_burden: bool
    """Whether a selection's mean burden over all groups together may be given."""

    @property
    def has_outlier(self) -> bool:
        """Whether one person can decide a mean burden, so that a ratio of two would mislead."""
        return bool(above_max_burden(self.whole).any())

    @property
    def lacks_reasons(self) -> bool:
        """Whether people are affected, but the audit holds none of their reasons."""
        return self.whole.reasons.empty and not self.whole.people.empty

    def sweep(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table from `Audit.sweep`, with NaN for what is withheld."""
        return of_groups(table, self.groups)

    def main_reasons(self) -> pd.DataFrame:
        """The share of each group's affected people who have each reason as their first.

        It has a row for each group that may be shown, and a column for each reason that is the
        first of enough people. A reason goes by its feature, since its words hold a person's value.
        """
        first = self.whole.reasons[self.whole.reasons["rank"] == 1]
        names = first["feature"].where(first["effect"].notna(), first["reason"]).astype(str)
        groups, shares = affected_groups(self.whole), {}
        has = {
            name: np.isin(np.arange(len(self.whole.rows)), people)
            for name, people in first["person"].groupby(names)
        }
        sizes = _sizes(self.whole, list(has.values()))
        for (name, rows), size in zip(has.items(), sizes, strict=True):
            if size >= self.smallest:
                shares[name] = groups.mean(rows[: len(self.whole.people)].astype(np.float64))
        return pd.DataFrame(shares, self.groups.index)[self.groups["reasons"]].dropna()

    def shap(self, tables: ShapTables) -> ShapTables:
        """Only the columns that rest on enough people, in an order that they alone decide."""
        if self.smallest == 1:
            return tables
        gaps = tables.score_gaps.index
        few = set(self.groups.index[sets_of(self.whole).too_small(self.smallest)[:-1]])
        of_few = [bool({(name, one), (name, other)} & few) for name, one, other in tables.pairs]
        # The rows that were explained may belong to the people who have the most rows.
        rows_each = np.sort(np.bincount(self.whole.rows["person"]))[::-1][: self.smallest - 1]
        enough = tables.counts["n"] >= self.smallest + (rows_each - 1).clip(0).sum()
        counts = tables.counts[enough & ~tables.counts.index.isin(gaps[of_few])]
        table, notes, is_gap = tables.table, tables.notes, counts.index.isin(gaps)
        if not self.totals:
            # All but the gaps count the affected of all groups, and so do some of the notes.
            counts = counts.assign(n=counts["n"].where(is_gap))
            notes = tuple(note for note in notes if not any(map(str.isdigit, note)))
        if left_out := len(tables.counts) - len(counts):
            table = table[counts.index].sort_index(key=lambda names: names.map(str))
            leading = counts.index[is_gap & ~counts["small"]]
            weight = table[leading if len(leading) else counts.index[:1]].abs().max(axis=1)
            table = table.loc[weight.sort_values(ascending=False, kind="stable").index]
            columns = counted(left_out, "column")
            notes += (f"Not shown: {columns} of fewer than {self.smallest} people.",)
        kept = gaps.isin(counts.index)
        return replace(
            tables,
            table=table,
            score_gaps=tables.score_gaps[kept],
            pairs=tuple(compress(tables.pairs, kept)),
            counts=counts,
            notes=notes,
        )


def withhold(record: Record, smallest: int, largest: int | None = None) -> Shown:
    """What may be shown if no list may describe fewer than `smallest` people.

    At most the `largest` subgroups are described. A `smallest` of 1 withholds no figure.
    """
    subgroups = sizes_and_burdens(record)[:largest]
    if smallest == 1:
        groups = pd.DataFrame(True, record.by_group.index, [*TIERS, "curve", "reasons"])
        eligible = sets_of(record).among(record.rows["eligible"].to_numpy())
        groups["name"] = ~eligible.too_small(FEWEST)[:-1]
        return Shown(record, record, 1, groups, subgroups, totals=record, mean_burden=True)

    number_of = record.people["subgroup"].fillna(0)
    members = [as_rows(record, number_of == at) for at in subgroups.index]
    is_large = _sizes(record, members) >= smallest
    in_the_mean = number_of > 0
    if record.info.share == "actions":
        in_the_mean &= ~above_max_burden(record)
    tiers = Tiers(record, [*compress(members, is_large), as_rows(record, in_the_mean)], smallest)
    flags = tiers.groups | tiers.lists(smallest) | {"name": tiers.groups["eligible"]}
    groups, totals = pd.DataFrame(flags, record.by_group.index), tiers.totals
    subgroups = subgroups.loc[is_large].copy()
    subgroups["mean_burden"] = subgroups["mean_burden"].where(tiers.subgroups[:-1])
    subgroups["size"] = subgroups["size"].where(np.full(len(subgroups), totals))
    changes = record.common_changes[record.common_changes["n_effective"] >= smallest]
    info = record.info
    if not totals:
        # The search may say for how many people it gave way, and a solver's gap rests on everyone.
        info = replace(info, accuracy=None, search_reason="", solver_gap=np.nan)
    compared = compared_figures(record.least_by_group, record.groups.columns, info.measure)
    if not groups["served"][groups.index.isin(compared.index)].all():
        info = replace(info, gap_before=np.nan, gap_after=np.nan)
    gaps, disparities = _gap_keys(record), list(record.disparities.index)
    tables = {
        "by_group": of_groups(record.by_group, groups),
        "least_by_group": of_groups(record.least_by_group, groups),
        "gaps": _of_pairs(record.gaps, gaps, tiers),
        "least_gaps": _of_pairs(record.least_gaps, gaps, tiers),
        "disparities": _of_pairs(record.disparities, disparities, tiers),
        "common_changes": changes.assign(n_people=changes["n_people"] if totals else np.nan),
        "knockouts": record.knockouts.where(
            pd.Series(tiers.knockouts(), record.knockouts.index), axis=0
        ),
        "actions": record.actions[record.actions.index.isin(subgroups.index, level="subgroup")],
        "action_effects": _of_action_effects(record, groups, subgroups.index, smallest),
    }
    whole = replace(record, info=info, **tables)
    emptied = {
        name: own.iloc[:0] for name, own in vars(record).items() if name not in ("info", *tables)
    }
    return Shown(
        published=replace(whole, **emptied),
        whole=whole,
        smallest=smallest,
        groups=groups,
        subgroups=subgroups,
        totals=whole if totals else None,
        mean_burden=bool(tiers.subgroups[-1]),
    )


def withheld_comparisons(record: Record) -> BoolArray:
    """Which rows of `disparities`, and then of `least_gaps`, a report withholds."""
    keys = [*record.disparities.index, *_gap_keys(record)]
    return Tiers(record).withholds(keys)


def _gap_keys(record: Record) -> list[tuple[Any, ...]]:
    """The (feature, group, other, measure) of each row of `gaps` and `least_gaps`."""
    return [(*pair, record.info.measure) for pair in record.least_gaps.index]


def _sizes(record: Record, members: Sequence[BoolArray]) -> FloatArray:
    """The effective number of people in each of these sets of the record's `rows`."""
    return sets_of(record).with_columns(members).effective_sizes[len(record.by_group) + 1 :]


def _allowed(table: pd.DataFrame, flags: pd.Series) -> pd.Series:
    """Each row's flag, for a table whose index has the levels feature and group."""
    allowed = set(flags.index[flags])
    keys = zip(*(table.index.get_level_values(name) for name in ("feature", "group")), strict=True)
    return pd.Series([key in allowed for key in keys], table.index, bool)


def only(table: pd.DataFrame, allowed: Mapping[str, Any], otherwise: Any = False) -> pd.DataFrame:
    """The table with NaN in every cell that is not `allowed`.

    Each column has one flag, or one for each row. A column that is not listed has `otherwise`.
    """
    flags = {name: np.broadcast_to(allowed.get(name, otherwise), len(table)) for name in table}
    return table.assign(**{name: table[name].where(rows) for name, rows in flags.items()})


def of_groups(table: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    """A table with the columns of `by_group`, with NaN for what is withheld."""
    if groups["served"].all():
        return table
    allowed = {tier: _allowed(table, groups[tier]) for tier in TIERS}
    by_tier = {name: allowed[tier] for name, tier in _TIER_OF_COLUMNS.items()}
    table = only(table, by_tier | dict.fromkeys(_ALWAYS_SHOWN, True), allowed["served"])
    if "is_reference" in table:
        # A ratio to the reference would give the reference's own rate away.
        hidden = (table["is_reference"] & ~allowed["people"]).groupby(level="feature")
        table.loc[hidden.transform("any"), ["adverse_impact_ratio", "shortfall"]] = np.nan
    return table


def _of_pairs(table: pd.DataFrame, keys: list[tuple[Any, ...]], tiers: Tiers) -> pd.DataFrame:
    """A table of pairs, with NaN for what is withheld and a column `withheld` that marks it.

    A pair that is large enough to test keeps its verdict, so that no finding is lost.
    """
    table, twins = table.copy(), table.columns.str.startswith(UNADJUSTED)
    sides = {"": table.columns[~twins]} | (
        {UNADJUSTED: table.columns[twins]} if twins.any() else {}
    )
    for prefix, names in sides.items():
        rows = tiers.withholds(keys, adjusted=not prefix)
        table[f"{prefix}withheld"] = rows
        if rows.any():
            verdicts = [prefix + name for name in ("significant", "open", "group_worse_off")]
            table.loc[rows & table[f"{prefix}small"], verdicts] = False
            for name in table[names].select_dtypes("number"):
                table[name] = table[name].mask(rows)
    return table


def _of_action_effects(
    record: Record, groups: pd.DataFrame, subgroups: pd.Index, smallest: int
) -> pd.DataFrame:
    """The rows of the actions and groups that are shown.

    An action has mean burdens for all of its groups or for none, since the last would follow from
    the others.
    """
    table = record.action_effects
    allowed = _allowed(table, groups["served"])
    behind = table["share"] * effective_affected(record)
    is_safe = allowed & ~behind.round(6).between(0, smallest, inclusive="neither")
    burden = table["mean_burden"].where(is_safe.groupby(level="subgroup").transform("all"))
    return table.assign(mean_burden=burden)[allowed & table.index.isin(subgroups, level="subgroup")]


def effective_affected(record: Record) -> list[float]:
    """For each row of `action_effects`, the effective number of its group's affected people."""
    sets = sets_of(record).among(np.arange(len(record.rows)) < len(record.people))
    sizes = dict(zip(record.by_group.index, sets.effective_sizes[:-1], strict=True))
    return [sizes[key[1:]] for key in record.action_effects.index]


class ValueWriter:
    """Write the values in a subgroup's description so that none is one person's.

    A value is rare if some of the affected have it, but fewer than ten. No rare value is written.
    """

    def __init__(self, record: Record) -> None:
        self._record = record

    def is_rare(self, feature: Any, value: Any) -> bool:
        return 0 < self._holders[feature].get(value, 0) < _COMMON

    def number(self, feature: Any, value: float) -> str | None:
        """A common number exactly, any other rounded to two digits, and None if that is rare."""
        if self._holders[feature].get(value, 0) >= _COMMON:
            return number(value, _EXACT_DIGITS)
        rough = float(f"{value:.{_ROUGH_DIGITS}g}")
        if self.is_rare(feature, rough):
            return None
        return ("" if rough == value else "about ") + number(rough, _EXACT_DIGITS)

    def threshold(self, feature: Any, value: float) -> str | None:
        """An action's threshold comes from the model, so it is exact unless it is rare and odd."""
        is_round = float(f"{value:.{_ROUND_THRESHOLD_DIGITS}g}") == value
        if is_round or not self.is_rare(feature, value):
            return number(value, _EXACT_DIGITS)
        return self.number(feature, value)

    @cached_property
    def _holders(self) -> dict[Any, dict[Any, float]]:
        """For each feature, how many different people have each value."""
        before, (person, copies) = self._record.before, persons_of(self._record)
        owner, holders = pd.Series(person[: len(before)]), {}
        for name, column in before.items():
            values = column if column.dtype.kind == "f" else column.fillna(MISSING_GROUP)
            holders[name] = (owner.groupby(values.to_numpy()).nunique() / copies).to_dict()
        return holders
