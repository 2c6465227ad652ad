"""The one pass that removes what a report may not show.

`withhold` turns an audit's record into what is `Shown`. The report and its plots read only that,
so they hold no threshold of their own. docs/report.md states the rules.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.disclosure import Sets, release
from cf_fairness_plugin._audit.record import (
    Record,
    affected_groups,
    beyond_the_cap,
    compared_levels,
    groups_of,
)
from cf_fairness_plugin._audit.shap_tables import ShapTables
from cf_fairness_plugin._audit.subgroups.tables import sizes_and_burdens
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio
from cf_fairness_plugin._core.groups import FEWEST
from cf_fairness_plugin._core.words import counted, number
from cf_fairness_plugin._stats.disparities import UNADJUSTED
from cf_fairness_plugin._stats.measures import MEASURES
from cf_fairness_plugin._table.sensitive import MISSING_GROUP

# A value that this many of the affected have tells nothing about any one of them.
_COMMON = 10
# A typical value is rounded to this many significant digits.
_ROUGH_DIGITS = 2
# A threshold with at most this many significant digits is a round number, and no one's own.
_ROUND_THRESHOLD_DIGITS = 3
_EXACT_DIGITS = 12
# Of the comparisons among people alike, only this many of the strongest are tried for each level.
_MOST_ADJUSTED = 100
# A row without weight is still counted, so it gets this share of the mean weight.
_LEAST_WEIGHT = 1e-6

# A group's figures come at three levels, and one that is withheld takes the later ones with it.
# A column of `by_group` is at the level "served", which holds the burdens, unless it is named here.
_ALWAYS_SHOWN = ("n_people", "small", "is_reference", "alpha", "n_subgroups")
_LEVEL_OF_COLUMNS = {
    "people": ("approval_rate", "n_positives", "adverse_impact_ratio", "shortfall"),
    "eligible": ("n_affected", "fnr", "rejection_rate", "n_no_recourse", "no_recourse_rate"),
}


@dataclass(frozen=True)
class Shown:
    """What may be shown of one audit."""

    record: Record
    """Its tables of groups have NaN for what is withheld. The tables of people are whole."""
    smallest: int
    """The fewest people behind a subgroup, a change, a curve, a list of reasons or SHAP."""
    groups: pd.DataFrame
    """For each row of `by_group`, whether it may have figures at the levels `people`, `eligible`
    and `served`, a `curve` and `reasons`, and whether a subgroup's description may `name` it."""
    subgroups: pd.DataFrame
    """The `size` and `mean_burden` of the subgroups that may be described."""
    totals: bool
    """Whether anything may be counted over all groups together."""
    mean_burden: bool
    """Whether a selection's mean burden over all groups together may be given."""

    def sweep(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table from `Audit.sweep`, with NaN for what is withheld."""
        return _of_groups(table, self.groups)

    def main_reasons(self) -> pd.DataFrame:
        """The share of each group's affected people who have each reason as their first.

        It has a row for each group that may be shown, and a column for each reason that is the
        first of enough people. A reason goes by its feature, since its words hold a person's value.
        """
        first = self.record.reasons[self.record.reasons["rank"] == 1]
        names = first["feature"].where(first["effect"].notna(), first["reason"]).astype(str)
        groups, shares = affected_groups(self.record), {}
        has = {
            name: np.isin(np.arange(len(self.record.rows)), people)
            for name, people in first["person"].groupby(names)
        }
        sizes = _sets(self.record).with_columns(list(has.values())).effective_sizes
        for (name, rows), size in zip(has.items(), sizes[len(self.groups) + 1 :], strict=True):
            if size >= self.smallest:
                shares[name] = groups.mean(rows[: len(self.record.people)].astype(np.float64))
        return pd.DataFrame(shares, self.groups.index)[self.groups["reasons"]].dropna()

    def shap(self, tables: ShapTables) -> ShapTables:
        """Only the columns that rest on enough people, in an order that they alone decide."""
        if self.smallest == 1:
            return tables
        gaps = tables.score_gaps.index
        few = set(self.groups.index[_sets(self.record).too_small(self.smallest)[:-1]])
        of_few = [bool({(name, one), (name, other)} & few) for name, one, other in tables.pairs]
        # The rows that were explained may belong to the people who have the most rows.
        rows_each = np.sort(np.bincount(self.record.rows["person"]))[::-1][: self.smallest - 1]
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
    subgroups = sizes_and_burdens(record)
    if smallest == 1:
        columns = ["people", "eligible", "served", "curve", "reasons"]
        groups = pd.DataFrame(True, record.by_group.index, columns)
        eligible = _sets(record).among(record.rows["eligible"].to_numpy())
        groups["name"] = ~eligible.too_small(FEWEST)[:-1]
        return Shown(record, 1, groups, subgroups[:largest], totals=True, mean_burden=True)

    levels = _Levels(record, smallest, subgroups.index[:largest])
    groups, totals = levels.groups, levels.totals
    subgroups = subgroups.loc[levels.subgroups.index]
    subgroups["mean_burden"] = subgroups["mean_burden"].where(levels.subgroups)
    subgroups["size"] = subgroups["size"].where(np.full(len(subgroups), totals))
    changes = record.common_changes[record.common_changes["n_effective"] >= smallest]
    info = record.info
    if not totals:
        # The search may say for how many people it gave way, and a solver's gap rests on everyone.
        info = replace(info, accuracy=None, search_reason="", solver_gap=np.nan)
    level = info.measure
    compared = compared_levels(record.least_by_group, record.groups.columns, level)
    if not groups["served"][groups.index.isin(compared.index)].all():
        info = replace(info, gap_before=np.nan, gap_after=np.nan)
    shown = replace(
        record,
        info=info,
        by_group=_of_groups(record.by_group, groups),
        least_by_group=_of_groups(record.least_by_group, groups),
        gaps=_of_pairs(record.gaps, groups, levels.refused_pairs, level),
        least_gaps=_of_pairs(record.least_gaps, groups, levels.refused_pairs, level),
        disparities=_of_pairs(record.disparities, groups, levels.refused_pairs),
        common_changes=changes.assign(n_people=changes["n_people"] if totals else np.nan),
        knockouts=record.knockouts.where(_allowed(record.knockouts, groups["people"]), axis=0),
        actions=record.actions[record.actions.index.isin(subgroups.index, level="subgroup")],
        action_effects=_of_action_effects(record, groups, subgroups.index, smallest),
    )
    return Shown(shown, smallest, groups, subgroups, totals, levels.mean_burden)


def withheld_comparisons(record: Record) -> BoolArray:
    """Which rows of `disparities`, and then of `least_gaps`, a report withholds."""
    shown = withhold(record, FEWEST, largest=0).record
    return np.append(shown.disparities["withheld"], shown.least_gaps["withheld"])


class _Levels:
    """The release of each level's sets, from the people in the table down to those served."""

    def __init__(self, record: Record, smallest: int, subgroups: pd.Index) -> None:
        self._record, self._sets = record, _sets(record)
        self.refused_pairs: set[tuple[Any, ...]] = set()
        """The (feature, group, other, level) that may have no figures among people alike."""
        accepted, eligible = (record.rows[name].to_numpy() for name in ("accepted", "eligible"))
        affected = eligible & ~accepted
        served = self._of_people(record.people["status"] == "found")
        everybody = len(record.by_group)

        order = _by_priority(record)
        people, _ = self._release("people", np.ones_like(affected), order, [accepted, eligible])
        order = order[people[order]]
        counts, _ = self._release("eligible", eligible, order, [accepted])
        self.totals = bool(counts[everybody])

        order = order[counts[order] & (order != everybody)]
        subgroup = record.people["subgroup"].fillna(0)
        members = [self._of_people(subgroup == at) for at in subgroups]
        sizes = self._sets.with_columns(members).effective_sizes[everybody + 1 :]
        members = [own for own, size in zip(members, sizes, strict=True) if size >= smallest]
        in_the_mean = subgroup > 0
        if record.info.share == "actions":
            in_the_mean &= ~beyond_the_cap(record)
        others = [*members, self._of_people(in_the_mean)]
        burdens, more = self._release("served", served, order, [], others, smallest)
        # Whether these can be shown would itself tell what happened to a withheld group.
        more &= self.totals
        self.subgroups = pd.Series(more[:-1], subgroups[sizes >= smallest])
        """For each subgroup that is large enough, whether its mean burden may be shown."""
        self.mean_burden = bool(more[-1])

        rejected = self._sets.among(affected)
        has_enough = rejected.effective_sizes >= smallest
        curves = release(self._sets.among(served), order[burdens[order]], smallest)
        columns = {
            "people": people,
            "eligible": counts,
            "served": burdens,
            "curve": curves & has_enough,
            "reasons": release(rejected, order, smallest) & has_enough,
            "name": counts,
        }
        self.groups = pd.DataFrame(
            {name: flags[:everybody] for name, flags in columns.items()}, record.by_group.index
        )

    def _of_people(self, flags: pd.Series) -> BoolArray:
        """A flag for each of the record's `people`, as one for each of its `rows`."""
        rows = np.zeros(len(self._record.rows), dtype=bool)
        rows[: len(flags)] = flags.to_numpy(dtype=bool)
        return rows

    def _release(
        self,
        level: str,
        rows: BoolArray,
        order: IntArray,
        answers: Sequence[BoolArray],
        subgroups: Sequence[BoolArray] = (),
        smallest: int = FEWEST,
    ) -> tuple[BoolArray, BoolArray]:
        """Which groups have figures over these rows, and then which of the `subgroups`.

        The figures among people alike are tried in between, and those refused are noted.
        """
        first = self._sets.member.shape[1]
        pairs, adjusted = self._adjusted(level, rows)
        more = np.arange(first, first + len(adjusted) + len(subgroups))
        candidates, given = [*order, *more], [own[rows] for own in answers]
        sets = self._sets.with_columns([*adjusted, *subgroups])
        released = release(sets.among(rows), candidates, FEWEST, given)
        if len(subgroups) > 1:
            # The people outside the subgroups that are shown must not follow either, if they are
            # fewer than `smallest`. That may cost a subgroup its figure, but never a group.
            with_rest = sets.with_columns([~np.any(subgroups[:-1], axis=0)]).among(rows)
            fewest = np.append(np.full(len(released), FEWEST), smallest)
            stricter = release(with_rest, candidates, fewest)[:-1]
            if (stricter == released)[: -len(subgroups)].all():
                released = stricter
        both = released[more[: len(adjusted)]].reshape(-1, 2).all(axis=1)
        self.refused_pairs |= {
            (*pair, level) for at, pair in enumerate(pairs) if at >= len(both) or not both[at]
        }
        return released[:first], released[more[len(adjusted) :]]

    def _adjusted(self, level: str, rows: BoolArray) -> tuple[list[Any], list[FloatArray]]:
        """The pairs that are compared among people alike, and two columns for each one tried.

        A figure among people alike weights each stratum by the other group's share of the two.
        """
        record = self._record
        if not record.info.controls:
            return [], []
        strongest = record.disparities["p_value"].groupby(level=[0, 1, 2], sort=False).min()
        pairs = strongest.sort_values(kind="stable").index.tolist()
        position = {key: at for at, key in enumerate(record.by_group.index)}
        stratum, columns = record.rows["stratum"].to_numpy(), []
        for feature, *labels in pairs[:_MOST_ADJUSTED]:
            sides = self._sets.member[:, [position[feature, label] for label in labels]].toarray().T
            totals = [np.bincount(stratum, side * self._sets.weight * rows) for side in sides]
            for side, others in zip(sides, totals[::-1], strict=True):
                columns.append(side * np.nan_to_num(ratio(others, totals[0] + totals[1]))[stratum])
        return pairs, columns


def _sets(record: Record) -> Sets:
    """A set for each group of `by_group`, and a last one for everybody."""
    weight = record.rows["weight"].to_numpy(dtype=np.float64)
    sets = Sets(
        groups_of(record).unweighted.matrix,
        np.maximum(weight / weight.mean(), _LEAST_WEIGHT),
        *_persons(record),
    )
    return sets.with_columns([np.ones(len(weight))])


def _persons(record: Record) -> tuple[IntArray, int]:
    """Whose row each is, and how many of these may really be one person.

    A file from before format 3 says how many rows people have, but not which.
    """
    person = record.rows["person"].to_numpy(dtype=np.intp)
    if record.info.first_format < 3:
        return np.arange(len(person)), int(np.bincount(person).max())
    return person, 1


def _by_priority(record: Record) -> IntArray:
    """The order in which `_sets` are tried, so that what is withheld is what matters least.

    First come the groups that are large enough to test, then everybody, and then the
    intersections and the small groups. Within each, references and larger groups come first.
    """
    table = record.least_by_group
    is_main = table.index.get_level_values("feature").isin(record.groups) & ~table["small"]
    order = np.lexsort((-table["n_people"], ~table["is_reference"], table["small"], ~is_main))
    return np.insert(order, is_main.sum(), len(table))


def _allowed(table: pd.DataFrame, flags: pd.Series, side: str = "group") -> pd.Series:
    """Each row's flag, for a table whose index has the levels feature and `side`."""
    allowed = set(flags.index[flags])
    keys = zip(*(table.index.get_level_values(name) for name in ("feature", side)), strict=True)
    return pd.Series([key in allowed for key in keys], table.index, bool)


def _of_groups(table: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    """A table with the columns of `by_group`, with NaN for what is withheld."""
    if groups["served"].all():
        return table
    allowed = {level: _allowed(table, groups[level]) for level in (*_LEVEL_OF_COLUMNS, "served")}
    table = table.copy()
    for name in table.columns.difference(_ALWAYS_SHOWN):
        own = (level for level, starts in _LEVEL_OF_COLUMNS.items() if name.startswith(starts))
        table[name] = table[name].where(allowed[next(own, "served")])
    if "is_reference" in table:
        # A ratio to the reference would give the reference's own rate away.
        hidden = (table["is_reference"] & ~allowed["people"]).groupby(level="feature")
        table.loc[hidden.transform("any"), ["adverse_impact_ratio", "shortfall"]] = np.nan
    return table


def level_of(measure: str) -> str:
    """The column of `Shown.groups` that says which groups may show this measure."""
    own = MEASURES[measure]
    return "served" if not own.is_rate else "people" if own.among == "people" else "eligible"


def _of_pairs(
    table: pd.DataFrame,
    groups: pd.DataFrame,
    refused: set[tuple[Any, ...]],
    measure: str | None = None,
) -> pd.DataFrame:
    """A table of pairs, with NaN for what is withheld and a column `withheld` that marks it.

    A pair that is large enough to test keeps its verdict, so that no finding is lost.
    """
    allowed = {level: set(groups.index[groups[level]]) for level in (*_LEVEL_OF_COLUMNS, "served")}
    keys = [(*key[:3], level_of(measure or key[3])) for key in table.index]
    hidden = np.array(
        [not {(name, one), (name, other)} <= allowed[level] for name, one, other, level in keys],
        dtype=bool,
    )
    table, twins = table.copy(), table.columns.str.startswith(UNADJUSTED)
    sides = [("", table.columns[~twins], hidden | np.array([key in refused for key in keys], bool))]
    if twins.any():
        sides.append((UNADJUSTED, table.columns[twins], hidden))
    for prefix, names, rows in sides:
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
    sets = _sets(record).among(np.arange(len(record.rows)) < len(record.people))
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
        before, (person, copies) = self._record.before, _persons(self._record)
        owner, holders = pd.Series(person[: len(before)]), {}
        for name, column in before.items():
            values = column if column.dtype.kind == "f" else column.fillna(MISSING_GROUP)
            holders[name] = (owner.groupby(values.to_numpy()).nunique() / copies).to_dict()
        return holders
