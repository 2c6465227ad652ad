"""Recognise the 0/1 features that encode another column, such as `sex_m` for `sex`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cf_fairness_plugin._table.labels import ABSENT, UNKNOWN, positions
from cf_fairness_plugin._table.training import Training


def find_dummies(training: Training, table: pd.DataFrame) -> dict[str, list[str]]:
    """The dummies of each column that is a categorical feature, or that only `table` has.

    A dummy's name starts with the column's. Either it ends with one of the column's values, or
    the column decides the dummy in every row, which finds `sex_m` in a table of women too.
    """
    sources: dict[str, list[str]] = {}
    for name in table.columns.drop_duplicates(keep=False):
        if name not in training.continuous:
            sources.setdefault(str(name).casefold(), []).append(name)
    found: dict[str, list[str]] = {}
    for column in training.frame.columns:
        for start, rest in _splits(str(column)):
            for name in sources.get(start, ()):
                rows = training.frame if name in training.frame.columns else table
                if _is_flag(training.frame[column]) and _encodes(rows[column], rows[name], rest):
                    found.setdefault(name, []).append(column)
    return found


def complete_dummies(rows: pd.DataFrame, column: str) -> list[str]:
    """The 0/1 columns, `column` among them, of which exactly one is set in every row.

    They are those with a prefix in common, or else a pair. Empty if there are none.
    """
    if not _is_flag(rows[column]) or rows[column].nunique() < 2:
        return []
    rows = rows[rows[column].notna()]
    flags = {name: positions(rows[name], (0, 1)) for name in rows if _is_flag(rows[name])}
    starts = {name: {start for start, _ in _splits(str(name))} for name in flags}
    sets = [[name for name in flags if start in starts[name]] for start in sorted(starts[column])]
    sets += [[name for name in flags if name in (column, other)] for other in flags]
    return next((names for names in sets if np.all(sum(flags[n] for n in names) == 1)), [])


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read a name as a column and a value: `sex_m`, `sex=m`, `sexM`, `cat__sex_m`."""
    for text in dict.fromkeys((name, name.rpartition("__")[2])):
        for at in range(1, len(text)):
            if not text[at].islower():
                yield text[:at].casefold(), text[at + (not text[at].isalnum()) :]


def _is_flag(column: pd.Series) -> bool:
    return bool((positions(column, (0, 1)) != UNKNOWN).all())


def _encodes(dummy: pd.Series, source: pd.Series, suffix: str) -> bool:
    pairs = pd.DataFrame({"value": source.astype(str).to_numpy(), "flag": positions(dummy, (0, 1))})
    pairs = pairs[source.notna().to_numpy() & (pairs["flag"] != ABSENT)].drop_duplicates()
    named = (pairs["value"].map(str.casefold) == suffix.casefold()).any()
    return bool(named or pairs["value"].is_unique)
