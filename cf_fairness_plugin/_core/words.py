"""Numbers and lists in plain words."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import pandas as pd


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


def counted(count: int, one: str, many: str | None = None) -> str:
    """A count with its noun."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(items: Iterable[Any]) -> str:
    """Items with commas, and "and" before the last."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def whole(count: float) -> str:
    return "-" if pd.isna(count) else f"{count:,.0f}"
