"""The tables of shared actions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from cf_fairness_plugin._core.groups import key_index

AT_LEAST, AT_MOST, EQUAL = "at least", "at most", "equal to"

_CHANGES = {"relation": object, "value": object, "code": "float64"}
_EFFECTS = {
    "n_affected": "int64",
    "n_works": "Int64",
    "share": "float64",
    "mean_burden": "float64",
    "n_members": "int64",
}


def tables(
    changes: Sequence[tuple[Any, ...]],
    effects: Sequence[tuple[Any, ...]],
    *,
    expected: bool = False,
) -> dict[str, pd.DataFrame]:
    """A record's `actions` and `action_effects`, from rows that start with their index.

    A change's `code` is its `value` as the search knows it: a number, or a label's position.
    The counts of probable groups are `expected` numbers, and so not whole.
    """
    types = dict.fromkeys(_EFFECTS, "float64") if expected else _EFFECTS
    return {
        "actions": _frame(changes, ["subgroup", "feature"], _CHANGES),
        "action_effects": _frame(effects, ["subgroup", "feature", "group"], types),
    }


def no_actions() -> dict[str, pd.DataFrame]:
    """The same tables, for a selection of points."""
    return tables([], [])


def _frame(
    rows: Sequence[tuple[Any, ...]], levels: list[str], types: dict[str, Any]
) -> pd.DataFrame:
    columns = {
        name: pd.Series([row[at] for row in rows], dtype=kind)
        for at, (name, kind) in enumerate(types.items(), len(levels))
    }
    return pd.DataFrame(columns).set_axis(key_index(rows, levels))
