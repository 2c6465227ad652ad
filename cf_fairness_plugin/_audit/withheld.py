"""Keep figures that would describe one person out of what is passed around."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._core.arrays import BoolArray, IntArray
from cf_fairness_plugin._core.groups import FEWEST

_BURDENS = ("burden", "awb", "burden_per_person")
_PAIR_FIGURES = "value_|difference|ratio|low$|high$"


def repeats(person: IntArray | None) -> pd.DataFrame:
    """A record's `repeats`, from the owner of each row."""
    rows = np.zeros(0, dtype=np.intp) if person is None else np.bincount(person)
    sizes, counts = np.unique(rows, return_counts=True)
    return pd.DataFrame({"rows": sizes[::-1], "n_people": counts[::-1]}, dtype=np.int64)


def rows_for(record: Record, people: int) -> int:
    """The fewest rows that cannot all belong to fewer than this many people."""
    most = np.repeat(*record.repeats.to_numpy().T)[: people - 1]
    return people + int((most - 1).sum())


def rows_a_draw(record: Record) -> float:
    """How many rows make one independent draw, by Kish's formula over the whole table."""
    rows, people = record.repeats.to_numpy().T
    return float(people @ rows**2 / (people @ rows)) if len(rows) else 1.0


def withheld(record: Record, smallest: int) -> Record:
    """The record with NaN for each group's figure that rests on one or two people.

    A `smallest` below `FEWEST` lowers that threshold, and 1 withholds nothing.
    """
    if smallest == 1:
        return record
    few, level = too_few(record, smallest), record.info.measure
    return replace(
        record,
        by_group=of_groups(record.by_group, few),
        least_by_group=of_groups(record.least_by_group, few),
        gaps=of_pairs(record.gaps, few, level),
        least_gaps=of_pairs(record.least_gaps, few, level),
        disparities=of_pairs(record.disparities, few),
    )


def too_few(record: Record, smallest: int) -> pd.DataFrame:
    """Which groups have too few `people`, `eligible` people and people `served` to show."""
    table = record.least_by_group
    counts = pd.DataFrame(
        {
            "people": table["n_people"],
            "eligible": table.get("n_positives", table["n_people"]),
            "served": table["n_affected"] - table["n_no_recourse"],
        }
    )
    return (counts > 0) & (counts < rows_for(record, min(smallest, FEWEST)))


def of_groups(table: pd.DataFrame, few: pd.DataFrame) -> pd.DataFrame:
    """A table whose index has the levels feature and group, less what `few` rules out."""
    flags, table = _flags(table, few, "group"), table.copy()
    for name in table.columns.difference(["n_people", "small", "alpha", "n_subgroups"]):
        hidden = flags["people"]
        if not name.startswith(("approval_rate", "n_positives")):
            hidden = hidden | flags["eligible"]
        if any(word in name for word in _BURDENS):
            hidden = hidden | flags["served"]
        table[name] = table[name].mask(hidden)
    return table


def of_pairs(table: pd.DataFrame, few: pd.DataFrame, measure: str | None = None) -> pd.DataFrame:
    """The same for a table of pairs, which has a level for the measure unless one is given."""
    one, other = _flags(table, few, "group"), _flags(table, few, "other")
    flags = {name: one[name] | other[name] for name in one}
    measures = pd.Index([measure] * len(table)) if measure else table.index.get_level_values(-1)
    hidden = (
        flags["people"]
        | (flags["eligible"] & (measures != "approval_rate"))
        | (flags["served"] & measures.isin(_BURDENS))
    )
    table = table.copy()
    table.loc[hidden, table.filter(regex=_PAIR_FIGURES).columns] = np.nan
    return table


def _flags(table: pd.DataFrame, few: pd.DataFrame, level: str) -> dict[str, BoolArray]:
    keys = pd.MultiIndex.from_arrays([table.index.get_level_values(n) for n in ("feature", level)])
    return {name: keys.isin(few.index[flagged].tolist()) for name, flagged in few.items()}
