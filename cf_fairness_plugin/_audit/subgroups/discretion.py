"""Write a subgroup's traits so that they are true, and none is one person's value.

A median is some member's value, and so, often, is a shared target: that of whoever stands furthest.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._audit.withheld import rows_for, too_few
from cf_fairness_plugin._core.words import number

COMMON = 10
"""A value that this many of the affected have tells nothing about any of them."""

# Round numbers are multiples of the largest power of ten within this share of a feature's spread.
_OF_SPREAD = 1 / 5
_ROUND_THRESHOLD_DIGITS, _ALL_DIGITS = 3, 12


def of_enough_people(table: pd.DataFrame, record: Record, smallest: int) -> pd.DataFrame:
    """A table by (subgroup, feature, group) as columns, less the groups with `too_few` people."""
    few = too_few(record, smallest).any(axis=1)
    return table[~table.index.droplevel("subgroup").isin(few.index[few].tolist())].reset_index()


def is_one_members(record: Record, profile: pd.DataFrame, size: pd.Series) -> pd.Series:
    """Whether each commonest label of a profile may be just one member's, and so is not named.

    A subgroup of one person keeps the labels that are common among the affected.
    """
    share = profile["share"]
    holders = ((share - profile["contrast"]) * len(record.before)).round()
    is_common = (share == 1) & (holders >= rows_for(record, COMMON))
    return ((share * size).round() < rows_for(record, 2)) & ~is_common


class Discretion:
    """Figures of the numeric features in `before`, the affected people's rows.

    A value in fewer than `several` rows may be one person's, and one in `common` rows is common.
    """

    def __init__(self, before: pd.DataFrame, several: int = 2, common: int = COMMON) -> None:
        self._scales = {
            name: _Scale(column.dropna().to_numpy(), several, common)
            for name, column in before.items()
            if column.dtype.kind == "f"
        }

    @classmethod
    def of(cls, record: Record) -> Discretion:
        """For an audit, in which a person may have several rows."""
        return cls(record.before, rows_for(record, 2), rows_for(record, COMMON))

    def ends(self, feature: str, value: float) -> list[str]:
        """The value if it is common, or round and nobody's. Otherwise round numbers around it."""
        ends = [value] if np.isnan(value) else self._scales[feature].ends(value)
        return [number(end, _ALL_DIGITS) for end in ends]

    def figure(self, feature: str, value: float) -> str:
        """`ends`, for a sentence."""
        ends = self.ends(feature, value)
        return ends[0] if len(ends) == 1 else f"between {ends[0]} and {ends[1]}"

    def threshold(self, feature: str, value: float) -> str:
        """An action's threshold, which is chosen for the model and not taken from anyone's row.

        So it is exact, unless it is not round and happens to be the value of a few.
        """
        scale, is_round = self._scales[feature], _to_digits(value, _ROUND_THRESHOLD_DIGITS) == value
        if is_round or not 0 < scale.holders(value) < scale.common:
            return number(value, _ALL_DIGITS)
        return f"a level {self.figure(feature, value)}"


class _Scale:
    def __init__(self, values: np.ndarray, several: int, common: int) -> None:
        self.several, self.common = several, common
        distinct, counts = np.unique(values, return_counts=True)
        self._holders = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
        self._spread = float(np.ptp(np.quantile(values, [0.1, 0.9]))) if len(values) else 0.0
        self._whole = bool((distinct == np.rint(distinct)).all())

    def holders(self, value: float) -> int:
        return int(self._holders.get(value, 0))

    def ends(self, value: float) -> list[float]:
        unit = 10 ** np.floor(np.log10((self._spread or abs(value) or 1) * _OF_SPREAD))
        # Two whole numbers in a row would leave nothing between them but the value.
        unit = max(unit, 2) if self._whole else unit
        below = np.floor(_to_digits(value / unit, _ALL_DIGITS))

        def first_discreet(start: float, way: int) -> float:
            # There are more steps than values, so one of them is nobody's alone.
            steps = range(len(self._holders) + 1)
            ends = (_to_digits((start + way * step) * unit, _ALL_DIGITS) for step in steps)
            safe = (end for end in ends if not 0 < self.holders(end) < self.several)
            return next(safe, way * np.inf)

        low, holders = first_discreet(below, -1), self.holders(value)
        if holders >= self.common or (not holders and low == value):
            return [value]
        return [low, first_discreet(below + 1, 1)]


def _to_digits(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
