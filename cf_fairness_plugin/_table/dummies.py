"""Recognise the 0/1 features that encode another column, such as `sex_m` for `sex`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._table.labels import ABSENT, UNKNOWN, positions
from cf_fairness_plugin._table.training import Training

_ROWS_A_VALUE = 10
"""With this many rows for each value, a column does not decide a flag by chance."""
_SEXES = ("f", "m", "female", "male", "woman", "man")
"""Endings that always count as values. A lone woman's row has no "m" to explain `sex_m`."""


def find_dummies(
    training: Training, table: pd.DataFrame, names: Sequence[str]
) -> dict[str, list[str]]:
    """The dummies of each of these columns, among the 0/1 features whose names start with its own.

    A dummy's name ends with one of the column's values, or the column decides it in every row.
    """
    found: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        if name in training.continuous or list(table.columns).count(name) != 1:
            continue
        endings = {
            flag: ending
            for flag, ending in named_after(name, training.frame.columns).items()
            if _is_flag(training.frame[flag])
        }
        if name in training.frame.columns:
            for flag, ending in endings.items():
                pairs = _pairs(training.frame[name], training.frame[flag])
                if _is_among(ending, pairs["value"]) or pairs["value"].is_unique:
                    found.setdefault(name, []).append(flag)
            continue
        flags = [positions(training.frame[flag], (0, 1)) == 1 for flag in endings]
        exclusive = len(flags) > 1 and np.sum(flags, axis=0).max() == 1
        for flag, ending in endings.items():
            if _encodes_hidden(table[name], table[flag], ending, exclusive, flag in names):
                found.setdefault(name, []).append(flag)
    return found


def named_after(name: str, features: Iterable[str]) -> dict[str, str]:
    """The features whose names start with this column's, and the rest of each name."""
    return {
        feature: ending
        for feature in features
        for start, ending in _splits(str(feature))
        if start == str(name).casefold()
    }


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


def _encodes_hidden(
    column: pd.Series, flag: pd.Series, ending: str, exclusive: bool, is_fixed: bool
) -> bool:
    """Whether a flag encodes a column that only the user's table has.

    No answer may depend on who else is in that table, so too few rows to tell are an error.
    `exclusive` says that training never has two of the column's flags set together, and
    `is_fixed` that the flag is immutable anyway.
    """
    pairs = _pairs(column, flag)
    if _is_among(ending, [*pairs["value"], *getattr(column.dtype, "categories", ()), *_SEXES]):
        return True
    # The values of numbers and bands have digits, so `age_verified` is no dummy of `age`.
    name_fits = _has_digit(ending) or not all(map(_has_digit, pairs["value"]))
    if name_fits and exclusive:
        return True
    if not pairs["value"].is_unique:
        # Two rows with one value differ in the flag, so the column does not decide it.
        return False
    rows_show_it = pairs["flag"].nunique() == 2 and len(column) >= _ROWS_A_VALUE * len(pairs)
    if not name_fits and not rows_show_it:
        return False
    if (name_fits and rows_show_it) or is_fixed:
        return True
    raise InputError(
        f"The feature {flag.name!r} may be a dummy of the column {column.name!r}: its name starts "
        "alike, and no row says otherwise. If it is, list it in rules.immutable. If it is not, "
        f"give the column {column.name!r} another name."
    )


def _pairs(column: pd.Series, flag: pd.Series) -> pd.DataFrame:
    """The distinct pairs of a value, as text, and a flag."""
    pairs = pd.DataFrame({"value": column.astype(str).to_numpy(), "flag": positions(flag, (0, 1))})
    return pairs[column.notna().to_numpy() & (pairs["flag"] != ABSENT)].drop_duplicates()


def _is_among(ending: str, values: Iterable[object]) -> bool:
    return ending.casefold() in {str(value).casefold() for value in values}


def _has_digit(text: str) -> bool:
    return any(letter.isdigit() for letter in text)
