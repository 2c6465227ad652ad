"""Which groups may have figures in a report.

A group's figures come in three tiers, by whom they rest on: all of its `people`, the `eligible`,
and those who are `served` with recourse. A tier that is withheld takes the later ones with it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.disclosure import Sets, release
from cf_fairness_plugin._audit.record import Record, groups_of
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio
from cf_fairness_plugin._core.groups import FEWEST
from cf_fairness_plugin._stats.measures import MEASURES, Tier

TIERS: tuple[Tier, ...] = get_args(Tier)

# Of the comparisons among people alike, only this many of the strongest are tried for each tier.
_MOST_ADJUSTED = 100
# A row without weight is still counted, so it gets this share of the mean weight.
_LEAST_WEIGHT = 1e-6


class Tiers:
    """What may be published of one audit, decided for one tier after another.

    `subgroups` are further sets of the served whose mean burden is wanted. The last of them is
    everyone in a selection's mean, and the people outside the others must number `smallest`.
    """

    def __init__(
        self, record: Record, subgroups: Sequence[BoolArray] = (), smallest: int = FEWEST
    ) -> None:
        self._record, self._sets = record, sets_of(record)
        self._refused_pairs: set[tuple[Any, ...]] = set()
        accepted, eligible = (record.rows[name].to_numpy() for name in ("accepted", "eligible"))
        self._affected = eligible & ~accepted
        self._served = as_rows(record, record.people["status"] == "found")
        everybody = len(record.by_group)

        order = _by_priority(record)
        people, _ = self._release("people", np.ones_like(accepted), order, [accepted, eligible])
        counts, _ = self._release("eligible", eligible, order[people[order]], [accepted])
        self._order = order[order != everybody]
        burdens, more = self._release(
            "served", self._served, self._in_turn(counts), [], subgroups, smallest
        )
        self.groups = dict(zip(TIERS, (people[:-1], counts[:-1], burdens[:-1]), strict=True))
        """For each tier, which rows of `by_group` may have figures."""
        self.totals = bool(counts[everybody])
        """Whether anything may be counted over all groups together."""
        # Without the totals, whether these are shown would tell what happened to a withheld group.
        self.subgroups = more & self.totals
        """Which of the `subgroups` may have a mean burden."""

    def lists(self, smallest: int) -> dict[str, BoolArray]:
        """Which groups may have a `curve`, and which `reasons`. Both need `smallest` people."""
        rejected, served = self._sets.among(self._affected), self._sets.among(self._served)
        has_enough = rejected.effective_sizes >= smallest
        released = {
            "curve": release(served, self._in_turn(self.groups["served"]), smallest),
            "reasons": release(rejected, self._in_turn(self.groups["eligible"]), smallest),
        }
        return {name: (own & has_enough)[:-1] for name, own in released.items()}

    def knockouts(self) -> BoolArray:
        """For each knock-out rule and then each group, whether its counts may be shown."""
        people, rules = self.groups["people"], self._record.row_knockouts.to_numpy(dtype=bool).T
        if not self._sets.too_small(FEWEST).any():
            return np.tile(people, len(rules))
        # The table of obstacles can give a rule's count over everybody, so that is taken as known.
        order = [*[len(people)] * self.totals, *self._in_turn(people)]
        released = [release(self._sets, order, FEWEST, [applies])[:-1] for applies in rules]
        return np.array(released, dtype=bool).ravel()

    def withholds(self, keys: Sequence[tuple[Any, ...]], *, adjusted: bool = True) -> BoolArray:
        """For each (feature, group, other, measure), whether its figures are withheld.

        With controls, those that are `adjusted` can be withheld while the plain ones are shown.
        """
        position = {key: at for at, key in enumerate(self._record.by_group.index)}
        refused = self._refused_pairs if adjusted else set()

        def is_shown(feature: Any, one: Any, other: Any, measure: str) -> bool:
            tier = MEASURES[measure].tier
            sides = (self.groups[tier][position[feature, label]] for label in (one, other))
            return all(sides) and (feature, one, other, tier) not in refused

        return np.array([not is_shown(*key) for key in keys], dtype=bool)

    def _in_turn(self, allowed: BoolArray) -> IntArray:
        """The groups that are `allowed`, in the order in which they are tried."""
        order: IntArray = self._order[allowed[self._order]]
        return order

    def _release(
        self,
        tier: str,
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
        pairs, adjusted = self._adjusted(rows)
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
        self._refused_pairs |= {
            (*pair, tier) for at, pair in enumerate(pairs) if at >= len(both) or not both[at]
        }
        return released[:first], released[more[len(adjusted) :]]

    def _adjusted(self, rows: BoolArray) -> tuple[list[Any], list[FloatArray]]:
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


def as_rows(record: Record, flags: pd.Series) -> BoolArray:
    """A flag for each of the record's `people`, as one for each of its `rows`."""
    rows = np.zeros(len(record.rows), dtype=bool)
    rows[: len(flags)] = flags.to_numpy(dtype=bool)
    return rows


def sets_of(record: Record) -> Sets:
    """A set for each group of `by_group`, and a last one for everybody."""
    weight = record.rows["weight"].to_numpy(dtype=np.float64)
    sets = Sets(
        groups_of(record).unweighted.matrix,
        np.maximum(weight / weight.mean(), _LEAST_WEIGHT),
        *persons_of(record),
    )
    return sets.with_columns([np.ones(len(weight))])


def persons_of(record: Record) -> tuple[IntArray, int]:
    """Whose row each is, and how many of these may really be one person.

    A file from before format 3 says how many rows people have, but not which.
    """
    person = record.rows["person"].to_numpy(dtype=np.intp)
    if record.info.first_format < 3:
        return np.arange(len(person)), int(np.bincount(person).max())
    return person, 1


def _by_priority(record: Record) -> IntArray:
    """The order in which `sets_of` are tried, so that what is withheld is what matters least.

    First come the groups that are large enough to test, then everybody, and then the
    intersections and the small groups. Within each, references and larger groups come first.
    """
    table = record.least_by_group
    size, is_reference, small = (table[n].to_numpy() for n in ("n_people", "is_reference", "small"))
    is_main = np.array([feature in record.groups for feature, _ in table.index]) & ~small
    order = np.lexsort((-size, ~is_reference, small, ~is_main))
    return np.insert(order, is_main.sum(), len(table))
