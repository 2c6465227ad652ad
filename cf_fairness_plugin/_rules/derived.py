"""A column that follows others, checked against the user's tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._rules.expression import Expression
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.linked import agrees
from cf_fairness_plugin._table.fields import LARGEST, Number
from cf_fairness_plugin._table.labels import positions


@dataclass(frozen=True)
class Derived:
    """The expression's value, rounded to `decimals` where the tables have it rounded."""

    feature: int
    expression: Expression
    decimals: int | None = None
    tolerance: float = 0.0

    @classmethod
    def of(
        cls, j: int, feature: Feature, expression: Expression, tables: Mapping[str, FloatArray]
    ) -> Derived:
        exact = cls(j, expression)
        unit = 0 if feature.coded else 10.0**-feature.decimals
        is_exact = True
        for argument, rows in tables.items():
            given, due = rows[:, j], exact.values(rows) if len(rows) else rows[:, j]
            known = (given != MISSING) & (due != MISSING) & ~np.isin(given, feature.special)
            if feature.coded:
                known = (given != MISSING) & (rows[:, expression.reads] != MISSING).all(axis=1)
            if (wrong := np.flatnonzero(known & ~agrees(given, due, unit / 2))).size:
                shown = expression.codec.decode(rows[wrong[:1]])[feature.name].tolist()[0]
                raise InputError(
                    f"{expression.argument} disagrees with {argument} in {len(wrong):,} of its "
                    f"rows. At position {wrong[0]}, {feature.name!r} is {shown!r} and the rule "
                    f"gives {expression(rows[wrong[:1]]).tolist()[0]!r}. Correct the column, or "
                    "write the rule as the column was made."
                )
            is_exact &= bool((given == due)[known].all())
        if is_exact or feature.unrounded:
            return exact
        # A half may have been rounded either way.
        return replace(exact, decimals=feature.decimals, tolerance=unit)

    def values(self, points: FloatArray) -> FloatArray:
        result, field = self.expression(points), self.expression.codec.fields[self.feature]
        if not isinstance(field, Number):
            codes = positions(result, field.labels)
            return np.where(codes < 0, MISSING, codes)
        if isinstance(result.dtype, pd.CategoricalDtype):
            # Mapping an ordinal column to numbers gives categories.
            result = result.astype(object).infer_objects()
        if result.dtype.kind not in "biuf":
            raise InputError(
                f"{self.expression.argument} gives {result.dtype} values, but the column is "
                "numeric. Give an expression of numbers."
            )
        values = result.to_numpy(np.float64, na_value=np.nan)
        values = np.where(np.abs(values) < LARGEST, values, np.nan)
        rounded = values if self.decimals is None else np.round(values, self.decimals)
        return np.where(np.isnan(values), MISSING, rounded + 0.0)
