"""Which features each derived column follows, known well enough for a proof to rest on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._rules.derived import Derived
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.cells import every_value

_ROWS_TRIED = 300


@dataclass(frozen=True)
class Sources:
    parts: dict[int, tuple[int, ...]]
    """For each derived column, the features that are not derived and that it may follow."""
    restated: tuple[Derived, ...]
    """Those that only say one feature in other words, such as a band of income, in order."""

    @classmethod
    def of(cls, space: FeatureSpace, rows: FloatArray) -> Sources:
        """`rows` are everyone whom a search may be asked about."""
        found = cls({}, ())
        for rule in space.derivations:
            assert isinstance(rule, Derived)
            reads = _reads(rule, rows[:: len(rows) // _ROWS_TRIED + 1])
            if reads is None:
                found.parts[rule.feature] = tuple(np.flatnonzero(~space.derived).tolist())
                continue
            parts = tuple({k for j in reads for k in found.parts.get(j, (j,))})
            found.parts[rule.feature] = parts
            known = {*parts, *(one.feature for one in found.restated)}
            more = replace(found, restated=(*found.restated, rule))
            if len(parts) == 1 and known >= set(reads) and more._is_exact(space, rows, *parts):
                found = more
        return found

    def source_of(self, j: int) -> int:
        """The feature whose value alone decides column `j`."""
        return self.parts[j][0] if any(rule.feature == j for rule in self.restated) else j

    def worked_out(self, points: FloatArray) -> FloatArray:
        """The points with their restated columns made to match."""
        points = points.copy() if self.restated else points
        for rule in self.restated:
            points[:, rule.feature] = rule.values(points)
        return points

    def _is_exact(self, space: FeatureSpace, rows: FloatArray, j: int) -> bool:
        """Whether everyone has just what is due, and something is due for each value of `j`."""
        feature = space.features[j]
        values = every_value(feature) if feature.mutable else np.zeros(0)
        if values is None or (self.worked_out(rows) != rows).any():
            return False
        points = np.tile(rows[0], (len(values), 1))
        points[:, j] = values
        due = self.worked_out(points)[:, self.restated[-1].feature] if len(values) else values
        return bool((due != MISSING).all())


def _reads(rule: Derived, rows: FloatArray) -> list[int] | None:
    """The fields that a rule can do with. A function shows that by working without the others."""
    expression, due = rule.expression, rule.values(rows)
    if isinstance(expression.given, str):
        return expression.reads
    function, fields = expression.given, expression.codec.fields

    def works(kept: list[int]) -> bool:
        columns = [name for j in kept for name in fields[j].columns]
        narrow = replace(expression, given=partial(_on_columns, function, columns))
        try:
            return bool((replace(rule, expression=narrow).values(rows) == due).all())
        except InputError:
            return False

    everything = range(len(fields))
    needed = [j for j in everything if not works([k for k in everything if k != j])]
    return needed if works(needed) else None


def _on_columns(function: Callable[..., Any], columns: list[str], rows: pd.DataFrame) -> Any:
    return function(rows[columns])
