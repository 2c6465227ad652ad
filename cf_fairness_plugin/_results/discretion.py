"""Write a subgroup's numbers so that they are true, and none is one person's value.

A median is some member's value, and so, often, is a shared target: that of whoever stands furthest.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._results.words import number

COMMON = 10
"""A value that this many of the affected have tells nothing about any of them."""

# Round numbers are multiples of the largest power of ten within this share of a feature's spread.
_OF_SPREAD = 1 / 5
_ROUND_THRESHOLD_DIGITS, _ALL_DIGITS = 3, 12


class Discretion:
    """Figures of the numeric features in `before`, the affected people's rows."""

    def __init__(self, before: pd.DataFrame) -> None:
        self._scales = {
            name: _Scale(column.dropna().to_numpy())
            for name, column in before.items()
            if column.dtype.kind == "f"
        }

    def ends(self, feature: str, value: float) -> list[str]:
        """The value if it is common, or round and nobody's. Otherwise round numbers around it."""
        ends = [value] if np.isnan(value) else self._scales[feature].ends(value)
        return [number(end, _ALL_DIGITS) for end in ends]

    def figure(self, feature: str, value: float) -> str:
        """`ends`, for a sentence."""
        ends = self.ends(feature, value)
        return ends[0] if len(ends) == 1 else f"between {ends[0]} and {ends[1]}"

    def threshold(self, feature: str, value: float) -> str:
        """An action's threshold. A round one comes from a list, and not from anyone's row."""
        if _to_digits(value, _ROUND_THRESHOLD_DIGITS) == value:
            return number(value, _ALL_DIGITS)
        ends = self.ends(feature, value)
        return ends[0] if len(ends) == 1 else f"a level {self.figure(feature, value)}"


class _Scale:
    def __init__(self, values: np.ndarray) -> None:
        distinct, counts = np.unique(values, return_counts=True)
        self._holders = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
        self._spread = float(np.ptp(np.quantile(values, [0.1, 0.9]))) if len(values) else 0.0
        self._whole = bool((distinct == np.rint(distinct)).all())

    def ends(self, value: float) -> list[float]:
        holders = self._holders.get(value, 0)
        unit = 10 ** np.floor(np.log10((self._spread or abs(value) or 1) * _OF_SPREAD))
        unit = max(unit, 1) if self._whole else unit
        if holders >= COMMON or (not holders and _around(value, unit)[0] == value):
            return [value]
        # Two whole numbers in a row would leave nothing between them but the value.
        units = [unit * times for times in (1, 2, 5, 10) if unit * times > 1 or not self._whole]
        bands = [_around(value, unit) for unit in units]
        return next((band for band in bands if 1 not in map(self._holders.get, band)), bands[-1])


def _around(value: float, unit: float) -> list[float]:
    below = np.floor(_to_digits(value / unit, _ALL_DIGITS))
    return [_to_digits(count * unit, _ALL_DIGITS) for count in (below, below + 1)]


def _to_digits(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
