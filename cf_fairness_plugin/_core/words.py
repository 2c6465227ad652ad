"""Numbers and lists in plain words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import suggestion


def number(value: float, digits: int = 3) -> str:
    """A number to about this many significant digits, or a dash for none."""
    if pd.isna(value):
        return "-"
    if 10 <= abs(value) < 1e15:
        rounded = Decimal(f"{value:.{digits}g}")
        return f"{rounded:,f}"
    return f"{value + 0.0:.{digits}g}"


def percent(value: float) -> str:
    return "-" if pd.isna(value) else f"{value:.0%}"


def counted(count: float, one: str, many: str | None = None) -> str:
    """A count with its noun. An expected count is rounded."""
    return f"{whole(count)} {one if whole(count) == '1' else many or one + 's'}"


def listed(items: Iterable[Any], conjunction: str = "and") -> str:
    """Items with commas, and the conjunction before the last."""
    *first, last = map(str, items)
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def whole(count: float) -> str:
    return "-" if pd.isna(count) else f"{count:,.0f}"


def checked_labels(given: Any, names: Iterable[Any]) -> dict[str, str]:
    """The user's `labels`: the words to show in place of some of these column names."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(
            f"labels is a {type(given).__name__}. Give a dict from the names of columns to their "
            "words, such as {'dti': 'Debt to income'}."
        )
    shown = {name: str(name) for name in names}
    for name, text in given.items():
        if name not in shown:
            raise InputError(
                f"labels names {name!r}, which is not a column. {suggestion(name, shown)}"
            )
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"labels[{name!r}] is {text!r}. Give the column's words as text.")
        shown[name] = " ".join(text.split())
    for name in given:
        if alike := [other for other in shown if other != name and shown[other] == shown[name]]:
            raise InputError(
                f"labels would show both {name!r} and {alike[0]!r} as {shown[name]!r}. "
                "Give each column words of its own."
            )
    return {str(name): shown[name] for name in given}
